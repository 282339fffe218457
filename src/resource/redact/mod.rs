//! Keeps sourced values out of status, Events and logs. Google may quote the value that it objects to.

mod unescaped;

use std::{collections::HashMap, ops::Range};

use self::unescaped::Unescaped;
use super::metadata::SourcedValues;
use crate::run::sources::SourceError;

pub const WITHHELD: &str = "Google's text is withheld, as it may quote VM metadata; gcloud's describe shows it";

/// To mask a shorter line, or a shorter start of one, would garble the text and hide nothing.
const SHORTEST_LINE: usize = 4;
/// A quote may be any part of a value, so every run of this many of a Secret's bytes is masked.
const SECRET_FRAGMENT: usize = 8;
/// A ConfigMap is often a script, which has short runs in common with any text.
const CONFIG_MAP_FRAGMENT: usize = 32;

/// `sent` is the digest of the Secrets as they were sent, if this process sent them. Unless they are still the same,
/// the values to look for are not known, and none of the text is shown.
pub fn redact(text: &str, current: &Result<SourcedValues, SourceError>, sent: Option<&str>) -> String {
    let Ok(values) = current else { return WITHHELD.into() };
    if values.secrets_digest().is_some_and(|digest| Some(digest.as_str()) != sent) {
        return WITHHELD.into();
    }
    let mut quotes = find_quotes(text, values.secrets(), SECRET_FRAGMENT);
    quotes.extend(find_quotes(text, values.config_maps(), CONFIG_MAP_FRAGMENT));
    mask(text, &quotes)
}

/// For text that is worth showing even if a Secret has changed since, such as a script's output, which the agent has
/// masked already.
pub fn redact_secrets(output: &str, current: &SourcedValues) -> String {
    mask(output, &find_quotes(output, current.secrets(), SECRET_FRAGMENT))
}

/// The places in `text` that quote a value, plainly or escaped. Programs trim, indent and prefix lines, so each line
/// of a value is looked for by itself.
fn find_quotes(text: &str, values: &[String], fragment: usize) -> Vec<Range<usize>> {
    let lines = values.iter().flat_map(|value| value.lines()).map(|line| line.trim().as_bytes());
    let lines: Vec<_> = lines.filter(|line| line.len() >= SHORTEST_LINE).collect();
    let mut quotes = Vec::new();
    for form in Unescaped::all(text) {
        let mut found = find_fragments(&form.bytes, &lines, fragment);
        found.extend(find_cut_starts(&form.bytes, &lines));
        quotes.extend(found.into_iter().map(|range| form.origin_of(&range)));
    }
    quotes
}

/// Finds each run of `fragment` bytes of a line, and each shorter line. The text is short, and the lines may be many.
fn find_fragments(text: &[u8], lines: &[&[u8]], fragment: usize) -> Vec<Range<usize>> {
    let mut indexes = HashMap::new();
    let mut found = Vec::new();
    for line in lines {
        let width = line.len().min(fragment);
        let index =
            indexes.entry(width).or_insert_with(|| index(text, (width..=text.len()).map(|end| end - width..end)));
        found.extend(line.windows(width).filter_map(|window| index.remove(window)).flatten());
    }
    found
}

/// Finds the start of a line, too short for a fragment, where the text ends or shows that it was cut.
fn find_cut_starts(text: &[u8], lines: &[&[u8]]) -> Vec<Range<usize>> {
    let is_cut = |rest: &[u8]| rest.is_empty() || rest.starts_with(b"...") || rest.starts_with("…".as_bytes());
    let cuts = (0..=text.len()).filter(|&at| is_cut(&text[at..]));
    let widths = || SHORTEST_LINE..SECRET_FRAGMENT;
    let mut index = index(text, cuts.flat_map(|cut| widths().map(move |width| cut.saturating_sub(width)..cut)));
    let starts = lines.iter().flat_map(|line| widths().filter_map(|width| line.get(..width)));
    starts.filter_map(|start| index.remove(start)).flatten().collect()
}

/// Groups places in the text by what stands there.
fn index(text: &[u8], places: impl Iterator<Item = Range<usize>>) -> HashMap<&[u8], Vec<Range<usize>>> {
    let mut index: HashMap<_, Vec<_>> = HashMap::new();
    for place in places {
        index.entry(&text[place.clone()]).or_default().push(place);
    }
    index
}

/// Masks all quotes at once. One after another, the mask of one value would keep another from being recognized.
fn mask(text: &str, quotes: &[Range<usize>]) -> String {
    let mut covered = vec![false; text.len()];
    for quote in quotes {
        covered[quote.clone()].fill(true);
    }
    let mut masked = String::new();
    let mut follows_a_mask = false;
    for (at, character) in text.char_indices() {
        let is_covered = covered[at..at + character.len_utf8()].contains(&true);
        if !is_covered {
            masked.push(character);
        } else if !follows_a_mask {
            masked.push_str("[redacted]");
        }
        follows_a_mask = is_covered;
    }
    masked
}

#[cfg(test)]
mod tests {
    use super::*;

    const URL: &str = "postgres://administrator:hunter2@db";

    /// As Google's error and as a script's output, whichever Secret was read first.
    #[track_caller]
    fn assert_masked(secrets: &[&str], text: &str, expected: &str) {
        for order in [secrets.to_vec(), secrets.iter().rev().copied().collect()] {
            let values = SourcedValues::of(&order, &[]);
            assert_eq!(redact_secrets(text, &values), expected);
            let digest = values.secrets_digest();
            assert_eq!(redact(text, &Ok(values), digest.as_deref()), expected);
        }
    }

    #[test]
    fn secrets_that_hold_or_overlap_each_other_are_masked_whole() {
        assert_masked(&["administrator", URL], &format!("bad '{URL}'"), "bad '[redacted]'");
        assert_masked(&["abc123", "123xyz"], "bad abc123xyz.", "bad [redacted].");
        assert_masked(&["abab"], "bad ababab.", "bad [redacted].");
    }

    #[test]
    fn a_secret_is_not_looked_for_in_the_mask_of_another() {
        assert_masked(&["hunter2", "redact"], "bad hunter2", "bad [redacted]");
    }

    #[test]
    fn a_quote_that_is_cut_is_masked() {
        assert_masked(&[URL], "bad 'postgres://administrator:hunt' here", "bad '[redacted]' here");
        assert_masked(&[URL], "near 'tor:hunter2@d'", "near '[redacted]'");
        assert_masked(&["hunter2"], "bad 'hunte...' and hunt…", "bad '[redacted]...' and [redacted]…");
        assert_masked(&["hunter2"], "bad hunter", "bad [redacted]");
    }

    #[test]
    fn an_escaped_quote_is_masked() {
        for quote in [
            r#"a\"b\\c <é😀"#,
            r#"a\"b\\c \u003c\u00e9\ud83d\ude00"#,
            r#"a\\\"b\\\\c <é😀"#,
            r#"a\"b\\c <\303\251\xf0\x9f\x98\x80"#,
            "a%22b%5Cc%20%3C%C3%A9%F0%9F%98%80",
            "a%22b%5cc+%3c%c3%a9%f0%9f%98%80",
        ] {
            assert_masked(&["a\"b\\c <é😀"], &format!("bad ({quote})"), "bad ([redacted])");
        }
    }

    #[test]
    fn a_mask_ends_between_characters() {
        assert_masked(&["1234567é"], "bad 1234567è.", "bad [redacted].");
    }

    #[test]
    fn words_that_a_config_map_shares_with_googles_text_stay() {
        let values = Ok(SourcedValues::of(&[], &["echo the request has started\nexit 1"]));
        assert_eq!(
            redact("the request has failed at 'exit 1'", &values, None),
            "the request has failed at '[redacted]'"
        );
    }
}
