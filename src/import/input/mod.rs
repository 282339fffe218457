//! Reads files as people, editors and shells save them, within limits that keep a bad file from using up memory.

mod json;

use std::{fs::File, io::Read, path::Path};

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

pub const MIB: usize = 1024 * 1024;
/// The most bytes in a file of requests, and the most text that its YAML aliases may expand to.
pub const LARGEST_FILE: usize = 64 * MIB;
/// The most keys and values in a file, with its YAML aliases expanded. A described request has about 100.
const MOST_VALUES: usize = 1_000_000;
const DEEPEST_NESTING: usize = 64;

/// A file, or stdin for `-`. It is `None` if there are more than `limit` bytes, and the rest is then not read.
pub fn read(path: &Path, limit: usize) -> Result<Option<Vec<u8>>> {
    let context = || format!("cannot read {}", path.display());
    let source: Box<dyn Read> =
        if path == "-" { Box::new(std::io::stdin()) } else { Box::new(File::open(path).with_context(context)?) };
    let mut bytes = Vec::new();
    source.take(limit as u64 + 1).read_to_end(&mut bytes).with_context(context)?;
    Ok((bytes.len() <= limit).then_some(bytes))
}

/// Decodes UTF-8, or UTF-16 with its byte-order mark.
pub fn decode(bytes: &[u8]) -> Result<String> {
    let (text, _, malformed) = encoding_rs::UTF_8.decode(bytes);
    ensure!(!malformed && !text.contains('\0'), "it is not UTF-8 text; save it as UTF-8");
    Ok(text.into_owned())
}

/// Every document of a JSON or YAML text.
pub fn documents(text: &str) -> Result<Vec<Value>> {
    if is_json(text) { json::documents(text) } else { yaml_documents(text) }
}

/// Whether the text opens with a brace and a quoted key, and is not a stream of YAML documents.
///
/// YAML's parser must not get such a text: it would keep the `\n` in a single-quoted script as two characters, and
/// join the lines of a string, where Google's parser does neither.
fn is_json(text: &str) -> bool {
    let mut start = text.trim_start();
    while start.starts_with("//") {
        start = start.split_once('\n').map_or("", |(_comment, rest)| rest.trim_start());
    }
    let in_lists = start.trim_start_matches(|c: char| c == '[' || c.is_whitespace());
    let has_quoted_key = in_lists.strip_prefix('{').is_some_and(|rest| rest.trim_start().starts_with(['"', '\'']));
    has_quoted_key && !text.lines().any(|line| line.trim_end() == "---")
}

fn yaml_documents(text: &str) -> Result<Vec<Value>> {
    let options = serde_saphyr::options! {
        strict_booleans: true,
        // An error must not quote the text, which may hold a start-up script's secrets.
        with_snippet: false,
        budget: serde_saphyr::budget! {
            max_total_scalar_bytes: LARGEST_FILE,
            max_nodes: MOST_VALUES,
            // A list or a map has a start event and an end event.
            max_events: 2 * MOST_VALUES,
            // `gcloud ... list --format=yaml` prints a document for each request.
            max_documents: MOST_VALUES,
            max_depth: DEEPEST_NESTING,
            // Hundreds of requests may share one anchor. The limits above count what the aliases expand to.
            enforce_alias_anchor_ratio: false,
        },
    };
    match serde_saphyr::from_multiple_with_options(text, options) {
        Ok(documents) => Ok(documents),
        Err(error) if is_over_budget(&error) => bail!(
            "with its aliases expanded it is over a limit ({} MiB of text, {MOST_VALUES} keys and values, \
             {DEEPEST_NESTING} levels); split it into several files ({error})",
            LARGEST_FILE / MIB
        ),
        Err(error) => bail!("it is not valid JSON or YAML: {error}"),
    }
}

fn is_over_budget(error: &serde_saphyr::Error) -> bool {
    match error {
        serde_saphyr::Error::AliasError { error, .. } => is_over_budget(error),
        serde_saphyr::Error::Budget { .. } | serde_saphyr::Error::AliasReplayLimitExceeded { .. } => true,
        _ => false,
    }
}
