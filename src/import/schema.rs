//! The CRDs' own schema, as the judge of what an import can carry and of whether its result will apply.

use std::{collections::BTreeSet, sync::LazyLock};

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Map, Value};

use super::Notes;
use crate::api::{crd, resource::QueuedResourceSpec};

static CRDS: LazyLock<Vec<Value>> = LazyLock::new(crd::all);

/// What only Google sets, at any depth.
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
const NOT_GOOGLES: [&str; 5] = ["management", "deletionPolicy", "maxActiveDuration", "activeUntil", "publish"];
const TIERS: [&str; 3] = ["spot", "bestEffort", "guaranteed"];

/// Google's clients can write an enum as its number.
const NUMBERED: [(&str, &[(u64, &str)]); 5] = [
    ("provisioningModel", &[(1, "STANDARD"), (2, "SPOT"), (3, "RESERVATION_BOUND"), (4, "FLEX_START")]),
    ("mode", &[(1, "READ_WRITE"), (2, "READ_ONLY")]),
    ("workloadType", &[(1, "THROUGHPUT_OPTIMIZED"), (2, "AVAILABILITY_OPTIMIZED")]),
    ("health", &[(1, "HEALTHY"), (3, "TIMEOUT"), (4, "UNHEALTHY_TENSORFLOW"), (5, "UNHEALTHY_MAINTENANCE")]),
    ("type", &[(2, "V2"), (4, "V3"), (7, "V4"), (9, "V5LITE_POD"), (10, "V5P"), (11, "V6E")]),
];

fn of_kind(kind: &str) -> Result<&'static Value> {
    let crd = CRDS.iter().find(|crd| crd["spec"]["names"]["kind"] == kind).context("there is no such CRD")?;
    Ok(&crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"])
}

/// Reads a request in any of protobuf's JSON spellings, without its default values.
pub fn read_spec(request: &Value, notes: &mut Notes) -> Result<QueuedResourceSpec> {
    let mut dropped = Dropped::default();
    let spelt = dropped.spell(request, &of_kind("QueuedResource")?["properties"]["spec"], "")?;
    notes.extend(dropped.unknown.iter().map(|path| format!("cannot carry over {path:?}, which tpuq does not know")));
    if !dropped.output_only.is_empty() {
        notes.push(format!("left out what only Google sets: {}", Vec::from_iter(dropped.output_only).join(", ")));
    }
    let spec: QueuedResourceSpec = serde_json::from_value(spelt)?;
    match &spec.unreadable {
        Some(unreadable) => bail!("{}: {}", unreadable.fields.join(", "), unreadable.error),
        None => Ok(spec),
    }
}

/// The fields that were left out in spelling a request as the CRD does.
#[derive(Default)]
struct Dropped {
    output_only: BTreeSet<String>,
    unknown: Vec<String>,
}

impl Dropped {
    fn spell(&mut self, value: &Value, schema: &Value, path: &str) -> Result<Value> {
        let field = path.rsplit('.').next().unwrap_or_default();
        let numbered = NUMBERED.iter().find(|(name, _)| *name == field && path.split('.').all(|step| !is_map(step)));
        Ok(match (schema["type"].as_str().unwrap_or_default(), value) {
            ("object", Value::Object(fields)) if schema.get("additionalProperties").is_none() => {
                self.spell_message(fields, schema, path)?.into()
            }
            ("object", Value::Object(entries)) => {
                let mut each =
                    |key: &String, value| self.spell(value, &schema["additionalProperties"], &join(path, key));
                entries
                    .iter()
                    .map(|(key, value)| Ok((key.clone(), each(key, value)?)))
                    .collect::<Result<Map<_, _>>>()?
                    .into()
            }
            ("array", Value::Array(items)) => {
                let each = items.iter().enumerate();
                each.map(|(index, item)| self.spell(item, &schema["items"], &format!("{path}[{index}]")))
                    .collect::<Result<_>>()?
            }
            ("string", Value::Number(number)) if let Some((_, names)) = numbered => {
                let name = names.iter().find(|(known, _)| number.as_u64() == Some(*known));
                name.with_context(|| format!("{path}: tpuq does not know the value {number}; write its name"))?.1.into()
            }
            ("integer", Value::String(text)) if let Ok(number) = text.parse::<i64>() => number.into(),
            ("integer", Value::Number(number)) if number.is_i64() => value.clone(),
            ("string", Value::String(text))
                if let Some(known) = schema["enum"].as_array().filter(|it| !it.contains(value)) =>
            {
                bail!("{path} cannot be {text}; write one of {}", Value::from(known.clone()))
            }
            ("string", Value::Number(_)) if field.ends_with("Duration") => bail!("{path} needs its unit, as in 3600s"),
            ("object", _) if TIERS.contains(&field) => bail!("{path} must be a message; write \"{field}: {{}}\""),
            ("string", Value::String(_)) | ("boolean", Value::Bool(_)) => value.clone(),
            ("string", Value::Number(_) | Value::Bool(_) | Value::Null) => {
                bail!("{path} must be text; put it in quotes")
            }
            (wanted, _) => bail!("{path} must be of the type {wanted}"),
        })
    }

    fn spell_message(&mut self, fields: &Map<String, Value>, schema: &Value, path: &str) -> Result<Map<String, Value>> {
        let mut spelt = Map::new();
        for (key, value) in fields {
            let name = camel_case(key);
            if is_default(&name, value) {
                continue;
            }
            let Some(inner) = schema["properties"].get(&name).filter(|_| !NOT_GOOGLES.contains(&name.as_str())) else {
                if OUTPUT_ONLY.contains(&name.as_str()) {
                    self.output_only.insert(name);
                } else {
                    self.unknown.push(join(path, key));
                }
                continue;
            };
            let value = self.spell(value, inner, &join(path, &name))?;
            if !value.as_object().is_some_and(Map::is_empty) || TIERS.contains(&name.as_str()) {
                ensure!(spelt.insert(name, value).is_none(), "{} is there in two spellings; keep one", join(path, key));
            }
        }
        let required = schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str);
        // Google shows empty messages, which stand for none.
        for name in required.filter(|_| !fields.is_empty() || path.ends_with(']')) {
            ensure!(spelt.contains_key(name), "{} is missing, empty or 0; give it a value", join(path, name));
        }
        Ok(spelt)
    }
}

fn is_map(field: &str) -> bool {
    matches!(field, "labels" | "metadata")
}

/// To Google, these are the same as no value.
fn is_default(field: &str, value: &Value) -> bool {
    match value {
        Value::Null | Value::Bool(false) => true,
        Value::Number(number) => number.as_u64() == Some(0),
        Value::String(text) => {
            text.is_empty() || (text.ends_with("_UNSPECIFIED") && NUMBERED.iter().any(|(name, _)| *name == field))
        }
        Value::Array(items) => items.is_empty(),
        _ => false,
    }
}

pub fn camel_case(key: &str) -> String {
    let mut words = key.split('_');
    let first = words.next().unwrap_or_default().to_owned();
    words.fold(first, |mut name, word| {
        let mut letters = word.chars();
        name.extend(letters.next().map(|letter| letter.to_ascii_uppercase()).into_iter().chain(letters));
        name
    })
}

fn join(path: &str, key: &str) -> String {
    if path.is_empty() { key.into() } else { format!("{path}.{key}") }
}

/// One kind's rules. Compiling them takes far longer than running them, so it is done once for an import.
pub struct Admission {
    pub kind: &'static str,
    schema: &'static Value,
    rules: kube_cel::CompiledSchema,
}

impl Admission {
    pub fn of(kind: &'static str) -> Result<Self> {
        let schema = of_kind(kind)?;
        Ok(Self { kind, schema, rules: kube_cel::compile_schema(schema) })
    }

    /// Refuses what the API server would, in the same words.
    pub fn admit(&self, manifest: &Value) -> Result<()> {
        within_bounds(manifest, self.schema, "")?;
        let Err(refusals) = kube_cel::validate_compiled(&self.rules, manifest, None) else { return Ok(()) };
        let each =
            refusals.into_vec().into_iter().map(|refusal| format!("{}: {}", refusal.field_path, refusal.message));
        bail!("{}", each.collect::<Vec<_>>().join("; "))
    }
}

fn within_bounds(value: &Value, schema: &Value, path: &str) -> Result<()> {
    let (size, most, unit) = match value {
        Value::String(text) => (text.chars().count(), "maxLength", "characters"),
        Value::Array(items) => (items.len(), "maxItems", "entries"),
        Value::Object(fields) => (fields.len(), "maxProperties", "entries"),
        _ => (0, "", ""),
    };
    if let Some(most) = schema[most].as_u64() {
        ensure!(size as u64 <= most, "{path} has {size} {unit}; the most is {most}");
    }
    if let (Some(number), Some(least), Some(most)) =
        (value.as_i64(), schema["minimum"].as_i64(), schema["maximum"].as_i64())
    {
        ensure!((least..=most).contains(&number), "{path} must be from {least} to {most}");
    }
    for (key, field) in value.as_object().into_iter().flatten() {
        within_bounds(
            field,
            schema["properties"].get(key).unwrap_or(&schema["additionalProperties"]),
            &join(path, key),
        )?;
    }
    value.as_array().into_iter().flatten().try_for_each(|item| within_bounds(item, &schema["items"], path))
}
