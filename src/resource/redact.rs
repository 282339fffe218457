//! Keeps sourced values out of status, Events and logs. Google may quote the value that it objects to.

use super::metadata::{SourceError, SourcedValues};

pub const WITHHELD: &str = "Google's text is withheld, as it may quote VM metadata; gcloud's describe shows it";

/// `sent` is the digest of the Secrets as they were sent, if this process sent them. Unless they are still the same,
/// the values to look for are not known, and none of the text is shown.
pub fn redact(text: &str, current: &Result<SourcedValues, SourceError>, sent: Option<&str>) -> String {
    let Ok(values) = current else { return WITHHELD.into() };
    if values.secrets_digest().is_some_and(|digest| Some(digest.as_str()) != sent) {
        return WITHHELD.into();
    }
    mask(text, values.all())
}

/// For a script's output. The wrapper has masked the values that it was sent, so a Secret that has changed or gone
/// since is no reason to withhold it.
pub fn redact_output(output: &str, current: &SourcedValues) -> String {
    // `set -x` rewrites the quotes in a value, and a script may print one string of a JSON key.
    let pieces = current.secrets().flat_map(|secret| secret.split(['\'', '"'])).filter(|piece| piece.len() >= 8);
    mask(output, current.secrets().chain(pieces))
}

/// Line by line, as a quote may be cut short. Lines of under four bytes would garble the text and hide nothing.
fn mask<'a>(text: &str, values: impl Iterator<Item = &'a str>) -> String {
    let mut text = text.to_owned();
    for line in values.flat_map(str::lines).map(str::trim).filter(|line| line.len() >= 4) {
        text = text.replace(line, "[redacted]");
        let start = &line[..line.floor_char_boundary(32)];
        if start != line
            && let Some((before, _)) = text.split_once(start)
        {
            text = format!("{before}[redacted]");
        }
    }
    text
}
