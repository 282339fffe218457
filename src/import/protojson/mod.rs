//! Reads a request in any of the JSON spellings that Google's parser accepts. The CRD's schema says which
//! fields exist and what type each has.

mod scalars;

use std::collections::BTreeSet;

use anyhow::{Result, anyhow, bail, ensure};
pub use scalars::timestamp;
use serde_json::{Map, Value, json};

use super::{
    Notes, OutputKind,
    schema::{self, field_path},
};
use crate::api::{request::Request, resource::QueuedResourceSpec};

/// The fields of the CRD that are not part of Google's request.
const TPUQ_ONLY: [&str; 6] = ["management", "deletionPolicy", "maxActiveDuration", "activeUntil", "publish", "run"];
/// The messages that have a meaning even when they are empty.
const TIERS: [&str; 3] = ["spot", "bestEffort", "guaranteed"];

/// The fields that only Google sets, in the message that this field holds. The request itself is `None`.
fn output_only_fields(field: Option<&str>) -> &'static [&'static str] {
    match field {
        None => &["createTime", "name", "state", "trcEnabled"],
        Some("node") => &[
            "apiVersion",
            "bootDisk",
            "createTime",
            "healthDescription",
            "id",
            "multisliceNode",
            "name",
            "networkEndpoints",
            "protectionTier",
            "queuedResource",
            "state",
            "symptoms",
            "upcomingMaintenance",
            "useTpuVm",
        ],
        Some("schedulingConfig") => &["terminationTimestamp"],
        Some(_) => &[],
    }
}

/// Reads a request, and leaves out the values that are Google's defaults.
pub fn read_spec(request: &Value, notes: &mut Notes) -> Result<QueuedResourceSpec> {
    let spec_schema = &schema::of_kind(OutputKind::Resource)?["properties"]["spec"];
    let mut normalizer = Normalizer { notes, output_only: BTreeSet::new() };
    let fields = normalizer.value(request, spec_schema, "", None)?;
    if !normalizer.output_only.is_empty() {
        let names = Vec::from_iter(normalizer.output_only);
        notes.push(format!("left out what only Google sets: {}", names.join(", ")));
    }
    // The spec's own parser would name only the top-level field in which a bad value is.
    serde_path_to_error::deserialize::<_, Request>(&fields).map_err(|error| anyhow!("{error}"))?;
    let spec: QueuedResourceSpec = serde_json::from_value(fields)?;
    match &spec.unreadable {
        Some(unreadable) => bail!("{}: {}", unreadable.fields.join(", "), unreadable.error),
        None => Ok(spec),
    }
}

/// Rewrites a request in the CRD's spelling, and reports the fields that it leaves out.
struct Normalizer<'a> {
    notes: &'a mut Notes,
    output_only: BTreeSet<String>,
}

impl Normalizer<'_> {
    /// `field` is the name of the message's field that holds the value, or the list that it is in. It is `None` for
    /// the request itself, and in a map such as `labels`, whose keys are the user's own words.
    fn value(&mut self, value: &Value, schema: &Value, path: &str, field: Option<&str>) -> Result<Value> {
        match (schema["type"].as_str().unwrap_or_default(), value) {
            ("object", Value::Object(entries)) if let Some(entry_schema) = schema.get("additionalProperties") => {
                let mut map = Map::new();
                for (key, entry) in entries {
                    map.insert(key.clone(), self.value(entry, entry_schema, &field_path(path, key), None)?);
                }
                Ok(map.into())
            }
            ("object", Value::Object(fields)) => Ok(self.message(fields, schema, path, field)?.into()),
            ("object", _)
                if let Some(tier) = field
                    && TIERS.contains(&tier) =>
            {
                bail!("{path} must be a message; write \"{tier}: {{}}\"")
            }
            ("object", _) => bail!("{path} must be a map, such as {{\"key\": \"value\"}}"),
            ("array", Value::Array(items)) => self.list(items, schema, path, field),
            // Google takes a single value for a list of one.
            ("array", item) => self.list(std::slice::from_ref(item), schema, path, field),
            _ => scalars::normalize(value, schema, field).map_err(|why| anyhow!("{path} {why}")),
        }
    }

    fn list(&mut self, items: &[Value], schema: &Value, path: &str, field: Option<&str>) -> Result<Value> {
        let mut list = Vec::new();
        for (index, item) in items.iter().enumerate() {
            if !item.is_null() {
                list.push(self.value(item, &schema["items"], &format!("{path}[{index}]"), field)?);
            }
        }
        Ok(list.into())
    }

    fn message(
        &mut self,
        fields: &Map<String, Value>,
        schema: &Value,
        path: &str,
        field: Option<&str>,
    ) -> Result<Map<String, Value>> {
        let mut message = Map::new();
        let mut boot_disk = None;
        for (key, value) in fields {
            let name = camel_case(key);
            if scalars::is_default(&name, value) {
                continue;
            }
            if field == Some("node") && name == "bootDisk" && *value != json!({}) {
                ensure!(boot_disk.replace(value).is_none(), "{path}.bootDisk is there in two spellings; keep one");
                continue;
            }
            let field_schema = &schema["properties"][&name];
            if field_schema.is_null() || TPUQ_ONLY.contains(&name.as_str()) {
                if output_only_fields(field).contains(&name.as_str()) {
                    self.output_only.insert(name);
                } else {
                    self.note_unknown_field(key, schema, path);
                }
                continue;
            }
            let value = self.value(value, field_schema, &field_path(path, &name), Some(&name))?;
            // A default may show only now, as when "false" was in quotes.
            let is_empty_message = value == json!({}) && !TIERS.contains(&name.as_str());
            if is_empty_message || scalars::is_default(&name, &value) {
                continue;
            }
            let earlier = message.insert(name, value);
            ensure!(earlier.is_none(), "{} is there in two spellings; keep one", field_path(path, key));
        }
        if let Some(boot_disk) = boot_disk {
            self.merge_boot_disk(boot_disk, &mut message, schema, path)?;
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

    /// `bootDisk` is not in Google's published schema, but people send an image and a size in it. The published
    /// `bootDiskConfig` has fields of the same names.
    fn merge_boot_disk(
        &mut self,
        boot_disk: &Value,
        node: &mut Map<String, Value>,
        node_schema: &Value,
        node_path: &str,
    ) -> Result<()> {
        let path = field_path(node_path, "bootDisk");
        let settings = self.value(boot_disk, &node_schema["properties"]["bootDiskConfig"], &path, Some("bootDisk"))?;
        for (name, value) in settings.as_object().into_iter().flatten() {
            let setting = &mut node.entry("bootDiskConfig").or_insert(json!({}))[name];
            ensure!(
                setting.is_null() || setting == value,
                "{path}.{name} differs from bootDiskConfig.{name}; keep one"
            );
            *setting = value.clone();
            self.notes.push(format!("{path}.{name} is written as bootDiskConfig.{name}, which Google documents"));
        }
        Ok(())
    }

    fn note_unknown_field(&mut self, key: &str, schema: &Value, path: &str) {
        let hint = match similar_field(key, schema) {
            Some(similar) => format!("; did you mean {similar}?"),
            None => String::new(),
        };
        self.notes.push(format!("cannot carry over {:?}, which tpuq does not know{hint}", field_path(path, key)));
    }
}

/// The field of Google's that this key may be a misspelling of.
fn similar_field<'a>(key: &str, schema: &'a Value) -> Option<&'a str> {
    let key = camel_case(key).to_lowercase();
    let is_similar = |name: &&str| {
        // A short name allows fewer edits. Comparing the lengths first keeps a huge key cheap.
        let most_edits = (name.len() / 4).min(2);
        key.len().abs_diff(name.len()) <= most_edits && strsim::osa_distance(&key, &name.to_lowercase()) <= most_edits
    };
    let names = schema["properties"].as_object()?.keys().map(String::as_str);
    names.filter(|name| !TPUQ_ONLY.contains(name)).find(is_similar)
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
