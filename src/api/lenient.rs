//! Reading objects that these types do not fully understand, such as those of a newer CRD.
//!
//! One object that fails to deserialise fails the whole list. kube's `DeserializeGuard` would keep
//! only its metadata, which is not enough to give its TPU back, so this keeps each field that parses.

use serde_json::{Map, Value};

/// Fields of an item in a list in status that only another version knows. They are written back unchanged.
/// Outside lists they need no keeping, because a write of status names only the fields that it changes.
pub type UnknownFields = Map<String, Value>;

/// The fields that were left out, and why the first one was.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unreadable {
    pub fields: Vec<String>,
    pub error: String,
}

impl Unreadable {
    pub const FIX: &str =
        "If the value is a mistake, correct it. Otherwise install the CRDs of this version, or upgrade the operator.";

    pub fn includes(&self, field: &str) -> bool {
        self.fields.iter().any(|name| name == field)
    }
}

/// Parses all of `stored`, or else each of its fields that parses.
pub fn salvage<T: Default>(
    stored: &Value,
    parse: impl Fn(&Value) -> serde_json::Result<T>,
) -> (T, Option<Box<Unreadable>>) {
    let error = match parse(stored) {
        Ok(whole) => return (whole, None),
        Err(error) => error.to_string(),
    };
    let mut kept = Map::new();
    let mut fields = Vec::new();
    for (key, field) in stored.as_object().into_iter().flatten() {
        let alone = Map::from_iter([(key.clone(), field.clone())]);
        if parse(&Value::Object(alone)).is_ok() {
            kept.insert(key.clone(), field.clone());
        } else {
            fields.push(key.clone());
        }
    }
    (parse(&Value::Object(kept)).unwrap_or_default(), Some(Box::new(Unreadable { fields, error })))
}

/// The fields of `stored`, at any depth, that were lost in parsing it as `parsed`.
///
/// serde's `deny_unknown_fields` cannot say this, because it does not work beside `flatten`.
pub fn unknown_fields(stored: &Value, parsed: &impl serde::Serialize) -> Option<Box<Unreadable>> {
    let mut fields = Vec::new();
    collect_lost(stored, &serde_json::json!(parsed), &mut Vec::new(), &mut fields);
    (!fields.is_empty()).then(|| Box::new(Unreadable { fields, error: "unknown field".into() }))
}

fn collect_lost<'a>(stored: &'a Value, parsed: &Value, path: &mut Vec<&'a str>, lost: &mut Vec<String>) {
    match (stored, parsed) {
        (Value::Object(stored), Value::Object(parsed)) => {
            for (key, value) in stored {
                path.push(key);
                match parsed.get(key) {
                    Some(kept) => collect_lost(value, kept, path, lost),
                    None if value.is_null() => {}
                    None => lost.push(path.join(".")),
                }
                path.pop();
            }
        }
        (Value::Array(stored), Value::Array(parsed)) => {
            for (value, kept) in stored.iter().zip(parsed) {
                collect_lost(value, kept, path, lost);
            }
        }
        _ => {}
    }
}

/// Implements serde's traits for a struct with `#[serde(remote = "Self")]` and a field `unreadable`.
///
/// In a `spec`, a field that this version does not know is unreadable too: to ignore it would be to ask Google for
/// something other than what the user wrote.
macro_rules! lenient {
    (spec $name:ident) => {
        lenient!($name, $crate::api::lenient::unknown_fields);
    };
    (status $name:ident) => {
        lenient!($name, |_, _| None);
    };
    ($name:ident, $find_unknown:expr) => {
        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                $name::serialize(self, serializer)
            }
        }

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                let stored = <serde_json::Value as serde::Deserialize>::deserialize(deserializer)?;
                let (parsed, unreadable) = $crate::api::lenient::salvage(&stored, |value| $name::deserialize(value));
                let unreadable = unreadable.or_else(|| $find_unknown(&stored, &parsed));
                Ok(Self { unreadable, ..parsed })
            }
        }
    };
}
pub(super) use lenient;

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use crate::api::{resource::QueuedResourceSpec, set::QueuedResourceSetSpec};

    #[test]
    fn an_unknown_field_at_any_depth_makes_a_spec_unreadable() {
        let node = json!({"acceleratorType": "v6e-8", "labels": {"any": "key"}, "liquidCooling": true});
        let spec = json!({"zone": "z", "spot": {}, "lottery": {}, "tpu": {"nodeSpec": [{"node": node}]}});
        let parsed: QueuedResourceSpec = from_value(spec).unwrap();
        let mut fields = parsed.unreadable.unwrap().fields;
        fields.sort();
        assert_eq!(fields, ["lottery", "tpu.nodeSpec.node.liquidCooling"]);
        assert!(parsed.zone.is_some());

        let spec = json!({"placements": [{"zone": "a"}, {"zone": "b", "weight": 2}]});
        let parsed: QueuedResourceSetSpec = from_value(spec).unwrap();
        assert_eq!(parsed.unreadable.unwrap().fields, ["placements.weight"]);
    }

    #[test]
    fn nulls_and_empty_values_of_known_fields_are_readable() {
        let node = json!({"tags": [], "labels": {}, "description": null});
        let spec = json!({"spot": {}, "guaranteed": null, "tpu": {"nodeSpec": [{"node": node}]}});
        assert_eq!(from_value::<QueuedResourceSpec>(spec).unwrap().unreadable, None);
    }
}
