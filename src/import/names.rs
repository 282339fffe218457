//! Names for the objects. Deleting by a misleading one would cost the wrong TPU.

use std::collections::{HashMap, HashSet};

use super::{Draft, Notes};

/// Leaves room for a number in the 63 characters that a set's name may have.
const LONGEST: usize = 59;

/// A name for each draft: its title if that is legal and its own, and otherwise one that is no other's title.
pub fn for_objects(drafts: &[Draft], notes: &mut Notes) -> Vec<String> {
    let mut bearers = HashMap::<&str, usize>::new();
    for draft in drafts {
        *bearers.entry(&draft.title).or_default() += 1;
    }
    let mut taken: HashSet<_> = drafts.iter().map(|draft| draft.title.clone()).collect();
    let name = |draft: &Draft| {
        let (title, shared) = (&draft.title, bearers[draft.title.as_str()] > 1);
        if !shared && legal(title) == *title {
            return title.clone();
        }
        let zone = draft.spec.zone.as_ref().filter(|_| shared);
        let base = legal(&zone.map_or_else(|| title.clone(), |zone| format!("{title}-{zone}")));
        let numbered = (2..=taken.len() + 1).map(|number| format!("{base}-{number}"));
        let name = std::iter::once(base.clone()).chain(numbered).find(|name| !taken.contains(name)).unwrap_or_default();
        taken.insert(name.clone());
        notes.push(format!("the object for {title:?} is named {name}"));
        name
    };
    drafts.iter().map(name).collect()
}

fn legal(title: &str) -> String {
    let letters = title.chars().map(|c| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '-' });
    let name: String = letters.skip_while(|c| *c == '-').take(LONGEST).collect();
    Some(name.trim_end_matches('-')).filter(|name| !name.is_empty()).unwrap_or("tpu").into()
}
