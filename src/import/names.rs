//! Names for the imported objects. A name must never suggest another request, or a user could delete the wrong TPU.

use std::collections::{HashMap, HashSet};

use super::{Draft, Notes};

/// A set's name may have 63 characters. This leaves room for a numeric suffix.
const LONGEST_NAME: usize = 59;

/// A name for each draft. It is the draft's title if that is legal and unique, and never another draft's title.
pub fn for_objects(drafts: &[Draft], notes: &mut Notes) -> Vec<String> {
    let mut title_counts = HashMap::<&str, usize>::new();
    for draft in drafts {
        *title_counts.entry(&draft.title).or_default() += 1;
    }
    let mut taken: HashSet<_> = drafts.iter().map(|draft| draft.title.clone()).collect();
    let mut last_suffixes = HashMap::<String, usize>::new();
    let mut names = Vec::new();
    for Draft { title, spec, .. } in drafts {
        let is_unique = title_counts[title.as_str()] == 1;
        if is_unique && legal_name(title) == *title {
            names.push(title.clone());
            continue;
        }
        let base = match &spec.zone {
            Some(zone) if !is_unique => legal_name(&format!("{title}-{zone}")),
            _ => legal_name(title),
        };
        let mut name = base.clone();
        // Each search goes on from the last one for this base, or thousands of nameless requests would take minutes.
        let suffix = last_suffixes.entry(base.clone()).or_insert(1);
        while !taken.insert(name.clone()) {
            *suffix += 1;
            name = format!("{base}-{suffix}");
        }
        notes.push(format!("the object for {title:?} is named {name}"));
        names.push(name);
    }
    names
}

fn legal_name(title: &str) -> String {
    let letters = title.chars().map(|c| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '-' });
    let name: String = letters.skip_while(|c| *c == '-').take(LONGEST_NAME).collect();
    match name.trim_end_matches('-') {
        "" => "tpu".into(),
        name => name.into(),
    }
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, Instant};

    use super::*;

    #[test]
    fn naming_many_nameless_requests_does_not_take_quadratic_time() {
        let drafts: Vec<_> = (0..30_000).map(|_| Draft { title: "tpu".into(), ..Draft::default() }).collect();
        let began = Instant::now();
        let names = for_objects(&drafts, &mut Notes::new());
        // It takes a fraction of a second. Searching from the start for each name takes minutes.
        assert!(began.elapsed() < Duration::from_secs(10));
        assert_eq!(names.iter().collect::<HashSet<_>>().len(), drafts.len());
    }
}
