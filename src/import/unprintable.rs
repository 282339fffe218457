//! YAML for a manifest that has unprintable characters. Only between double quotes can YAML escape one.

use serde::{Serialize, Serializer};
use serde_json::Value;
use serde_saphyr::DoubleQuoted;

use crate::text::is_unprintable;

/// Puts each string that has an unprintable character between double quotes.
pub struct Quoted<'a>(pub &'a Value);

impl Serialize for Quoted<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Value::String(text) if text.contains(is_unprintable) => DoubleQuoted(text).serialize(serializer),
            Value::Array(items) => serializer.collect_seq(items.iter().map(Quoted)),
            Value::Object(fields) => serializer.collect_map(fields.iter().map(|(key, value)| (key, Quoted(value)))),
            other => other.serialize(serializer),
        }
    }
}

/// Escapes what the library has left as it is. YAML has no pairs of surrogates, which JSON's form would need.
pub fn escape(yaml: &str) -> String {
    let escape = |character: char| {
        if is_unprintable(character) { format!("\\U{:08x}", u32::from(character)) } else { character.into() }
    };
    yaml.chars().map(escape).collect()
}
