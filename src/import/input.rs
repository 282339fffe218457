//! Reading files as people, editors and shells save them.

use std::{io::Read, path::Path};

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

/// A file, or stdin for `-`.
pub fn read(path: &Path) -> Result<Vec<u8>> {
    let context = || format!("cannot read {}", path.display());
    if path != "-" {
        return std::fs::read(path).with_context(context);
    }
    let mut bytes = Vec::new();
    std::io::stdin().read_to_end(&mut bytes).with_context(context)?;
    Ok(bytes)
}

/// Every document of a JSON or YAML text that is in UTF-8, or in UTF-16 with its byte-order mark.
pub fn documents(bytes: &[u8]) -> Result<Vec<Value>> {
    let (text, _, malformed) = encoding_rs::UTF_8.decode(bytes);
    ensure!(!malformed && !text.contains('\0'), "it is not UTF-8 text; save it as UTF-8");
    // YAML's parser would accept a Python dict, and read its None as a word.
    ensure!(
        !text.trim_start_matches(['[', ' ', '\n', '\r']).starts_with("{'"),
        "it is a Python dict; write it with json.dumps"
    );
    // No snippet in errors: the text may hold a start-up script's secrets.
    let options = serde_saphyr::options! { strict_booleans: true, with_snippet: false, budget: None };
    let yaml = serde_saphyr::from_multiple_with_options::<Value>(&text, options);
    // YAML's parser notices a repeated key, which JSON's lets pass. JSON's knows all of JSON's escapes.
    let repeats = matches!(yaml, Err(serde_saphyr::Error::DuplicateMappingKey { .. }));
    let json: Result<Vec<Value>, _> = serde_json::Deserializer::from_str(&text).into_iter().collect();
    match (json, yaml) {
        (Ok(documents), _) if !repeats => Ok(documents),
        (_, Ok(documents)) => Ok(documents),
        (Err(error), _) if text.trim_start().starts_with(['{', '[']) => bail!("it is not valid JSON: {error}"),
        (_, Err(error)) => bail!("it is not valid JSON or YAML: {error}"),
    }
}
