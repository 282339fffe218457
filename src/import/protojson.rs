//! Reads a request in any of the JSON spellings that Google's parser accepts. The CRD's schema says which
//! fields exist and what type each has.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Map, Value};

use super::{
    Notes, OutputKind,
    schema::{self, field_path},
};
use crate::api::resource::QueuedResourceSpec;

/// The fields that only Google sets, at any depth.
const OUTPUT_ONLY: [&str; 15] = [
    "apiVersion",
    "bootDisk",
    "createTime",
    "healthDescription",
    "id",
    "multisliceNode",
    "name",
    "networkEndpoints",
    "queuedResource",
    "state",
    "symptoms",
    "terminationTimestamp",
    "trcEnabled",
    "upcomingMaintenance",
    "useTpuVm",
];
/// The fields of the CRD that are not part of Google's request.
const TPUQ_ONLY: [&str; 5] = ["management", "deletionPolicy", "maxActiveDuration", "activeUntil", "publish"];
/// The messages that have a meaning even when they are empty.
const TIERS: [&str; 3] = ["spot", "bestEffort", "guaranteed"];

/// Google's clients can write an enum as its number.
const ENUM_NUMBERS: [(&str, &[(u64, &str)]); 5] = [
    ("provisioningModel", &[(1, "STANDARD"), (2, "SPOT"), (3, "RESERVATION_BOUND"), (4, "FLEX_START")]),
    ("mode", &[(1, "READ_WRITE"), (2, "READ_ONLY")]),
    ("workloadType", &[(1, "THROUGHPUT_OPTIMIZED"), (2, "AVAILABILITY_OPTIMIZED")]),
    ("health", &[(1, "HEALTHY"), (3, "TIMEOUT"), (4, "UNHEALTHY_TENSORFLOW"), (5, "UNHEALTHY_MAINTENANCE")]),
    ("type", &[(2, "V2"), (4, "V3"), (7, "V4"), (9, "V5LITE_POD"), (10, "V5P"), (11, "V6E")]),
];

/// Reads a request, and leaves out the values that are Google's defaults.
pub fn read_spec(request: &Value, notes: &mut Notes) -> Result<QueuedResourceSpec> {
    let spec_schema = &schema::of_kind(OutputKind::Resource)?["properties"]["spec"];
    let mut normalizer = Normalizer::default();
    let normalized = normalizer.value(request, spec_schema, "", None)?;
    for path in normalizer.unknown_paths {
        notes.push(format!("cannot carry over {path:?}, which tpuq does not know"));
    }
    if !normalizer.output_only_fields.is_empty() {
        let fields = Vec::from_iter(normalizer.output_only_fields);
        notes.push(format!("left out what only Google sets: {}", fields.join(", ")));
    }
    let spec: QueuedResourceSpec = serde_json::from_value(normalized)?;
    match &spec.unreadable {
        Some(unreadable) => bail!("{}: {}", unreadable.fields.join(", "), unreadable.error),
        None => Ok(spec),
    }
}

/// Rewrites a request in the CRD's spelling, and remembers the fields that it left out.
#[derive(Default)]
struct Normalizer {
    output_only_fields: BTreeSet<String>,
    unknown_paths: Vec<String>,
}

impl Normalizer {
    /// `field` is the name of the message's field that holds the value. It is `None` in a list, and in a map
    /// such as `labels`, whose keys are the user's own words.
    fn value(&mut self, value: &Value, schema: &Value, path: &str, field: Option<&str>) -> Result<Value> {
        match (schema["type"].as_str().unwrap_or_default(), value) {
            ("object", Value::Object(entries)) if let Some(entry_schema) = schema.get("additionalProperties") => {
                let mut map = Map::new();
                for (key, entry) in entries {
                    map.insert(key.clone(), self.value(entry, entry_schema, &field_path(path, key), None)?);
                }
                Ok(map.into())
            }
            ("object", Value::Object(fields)) => Ok(self.message(fields, schema, path)?.into()),
            ("object", _)
                if let Some(tier) = field
                    && TIERS.contains(&tier) =>
            {
                bail!("{path} must be a message; write \"{tier}: {{}}\"")
            }
            ("array", Value::Array(items)) => {
                let mut list = Vec::new();
                for (index, item) in items.iter().enumerate() {
                    list.push(self.value(item, &schema["items"], &format!("{path}[{index}]"), None)?);
                }
                Ok(list.into())
            }
            ("string", Value::Null | Value::Bool(_) | Value::Number(_) | Value::String(_)) => {
                string(value, schema, path, field)
            }
            ("integer", Value::String(text)) if let Ok(number) = text.parse::<i64>() => Ok(number.into()),
            ("integer", Value::Number(number)) if number.is_i64() => Ok(value.clone()),
            ("boolean", Value::Bool(_)) => Ok(value.clone()),
            (wanted, _) => bail!("{path} must be of the type {wanted}"),
        }
    }

    fn message(&mut self, fields: &Map<String, Value>, schema: &Value, path: &str) -> Result<Map<String, Value>> {
        let mut message = Map::new();
        for (key, value) in fields {
            let name = camel_case(key);
            if is_default(&name, value) {
                continue;
            }
            let field_schema = &schema["properties"][&name];
            if field_schema.is_null() || TPUQ_ONLY.contains(&name.as_str()) {
                if OUTPUT_ONLY.contains(&name.as_str()) {
                    self.output_only_fields.insert(name);
                } else {
                    self.unknown_paths.push(field_path(path, key));
                }
                continue;
            }
            let value = self.value(value, field_schema, &field_path(path, &name), Some(&name))?;
            if value.as_object().is_some_and(Map::is_empty) && !TIERS.contains(&name.as_str()) {
                continue;
            }
            let earlier = message.insert(name, value);
            ensure!(earlier.is_none(), "{} is there in two spellings; keep one", field_path(path, key));
        }

        // Google shows a message that is not set as an empty one. An entry of a list is always set.
        let is_set = !fields.is_empty() || path.ends_with(']');
        if is_set && let Some(required) = schema["required"].as_array() {
            for name in required.iter().filter_map(Value::as_str) {
                let path = field_path(path, name);
                ensure!(message.contains_key(name), "{path} is missing, empty or 0; give it a value");
            }
        }
        Ok(message)
    }
}

/// Reads a value that the CRD has as a string: text, an enum, a duration or a time.
fn string(value: &Value, schema: &Value, path: &str, field: Option<&str>) -> Result<Value> {
    match value {
        Value::String(text) => {
            if let Some(allowed) = schema["enum"].as_array() {
                ensure!(allowed.contains(value), "{path} cannot be {text}; write one of {}", schema["enum"]);
            }
            Ok(value.clone())
        }
        Value::Number(number) if let Some(names) = field.and_then(enum_names) => {
            let known = names.iter().find(|(known, _)| number.as_u64() == Some(*known));
            let (_, name) =
                known.with_context(|| format!("{path}: tpuq does not know the value {number}; write its name"))?;
            Ok((*name).into())
        }
        Value::Number(_) if field.is_some_and(|name| name.ends_with("Duration")) => {
            bail!("{path} needs its unit, as in 3600s")
        }
        _ => bail!("{path} must be text; put it in quotes"),
    }
}

/// The numbers and names of the field's values, if it is an enum.
fn enum_names(field: &str) -> Option<&'static [(u64, &'static str)]> {
    ENUM_NUMBERS.iter().find(|(name, _)| *name == field).map(|(_, names)| *names)
}

/// Whether Google takes this value to mean that the field is not set.
fn is_default(field: &str, value: &Value) -> bool {
    match value {
        Value::Null | Value::Bool(false) => true,
        Value::Number(number) => number.as_u64() == Some(0),
        Value::String(text) => text.is_empty() || (text.ends_with("_UNSPECIFIED") && enum_names(field).is_some()),
        Value::Array(items) => items.is_empty(),
        _ => false,
    }
}

pub fn camel_case(key: &str) -> String {
    let mut words = key.split('_');
    let mut name = words.next().unwrap_or_default().to_owned();
    for word in words {
        let mut letters = word.chars();
        if let Some(first) = letters.next() {
            name.push(first.to_ascii_uppercase());
            name.push_str(letters.as_str());
        }
    }
    name
}
