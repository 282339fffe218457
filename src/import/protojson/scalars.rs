//! The spellings that Google's parser accepts for text, numbers, booleans, enums, durations and times.

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use crate::api::time::{DurationSpec, TimeSpec};

/// Google's clients can write an enum as its number.
const ENUM_NUMBERS: [(&str, &[(u64, &str)]); 5] = [
    ("provisioningModel", &[(1, "STANDARD"), (2, "SPOT"), (3, "RESERVATION_BOUND"), (4, "FLEX_START")]),
    ("mode", &[(1, "READ_WRITE"), (2, "READ_ONLY")]),
    ("workloadType", &[(1, "THROUGHPUT_OPTIMIZED"), (2, "AVAILABILITY_OPTIMIZED")]),
    ("health", &[(1, "HEALTHY"), (3, "TIMEOUT"), (4, "UNHEALTHY_TENSORFLOW"), (5, "UNHEALTHY_MAINTENANCE")]),
    ("type", &[(2, "V2"), (4, "V3"), (7, "V4"), (9, "V5LITE_POD"), (10, "V5P"), (11, "V6E")]),
];

/// Writes the value as the CRD does. An error is the rest of a sentence that starts with the field's path.
pub fn normalize(value: &Value, schema: &Value, field: Option<&str>) -> Result<Value, String> {
    let field = field.unwrap_or_default();
    match schema["type"].as_str().unwrap_or_default() {
        "integer" => Ok(integer(value).ok_or("must be a whole number")?.into()),
        "boolean" => Ok(boolean(value).ok_or("must be true or false")?.into()),
        _ if field.ends_with("Duration") => Ok(duration(value)?.to_string().into()),
        _ if field.ends_with("Time") => Ok(time(value)?.to_string().into()),
        _ if let Some(names) = enum_names(field) => Ok(enum_name(value, names, schema)?.into()),
        _ if value.is_string() => Ok(value.clone()),
        _ => Err("must be text; put it in quotes".into()),
    }
}

/// Whether Google takes this value to mean that the field is not set.
pub fn is_default(field: &str, value: &Value) -> bool {
    match value {
        Value::Null | Value::Bool(false) => true,
        Value::Number(number) => number.as_u64() == Some(0),
        Value::String(text) if enum_names(field).is_some() => {
            text.is_empty() || text == "0" || text.to_uppercase().ends_with("_UNSPECIFIED")
        }
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        _ => false,
    }
}

/// `2`, `"2"` or `2.0`.
fn integer(value: &Value) -> Option<i64> {
    let text = match value {
        Value::String(text) => text.clone(),
        Value::Number(number) => number.to_string(),
        _ => return None,
    };
    text.strip_suffix(".0").unwrap_or(&text).parse().ok()
}

/// `true` or `"true"`.
fn boolean(value: &Value) -> Option<bool> {
    match value {
        Value::Bool(value) => Some(*value),
        Value::String(text) => text.to_lowercase().parse().ok(),
        _ => None,
    }
}

/// The numbers and names of the field's values, if it is an enum.
fn enum_names(field: &str) -> Option<&'static [(u64, &'static str)]> {
    ENUM_NUMBERS.iter().find(|(name, _)| *name == field).map(|(_, names)| *names)
}

/// `FLEX_START`, `flex-start`, `4` or `"4"`.
fn enum_name(value: &Value, names: &[(u64, &str)], schema: &Value) -> Result<String, String> {
    let name = if let Some(number) = integer(value) {
        let known = names.iter().find(|(known, _)| u64::try_from(number) == Ok(*known));
        let (_, name) = known.ok_or(format!("is not valid: tpuq does not know the value {number}; write its name"))?;
        (*name).to_owned()
    } else {
        value.as_str().ok_or("must be the name of a value")?.replace('-', "_").to_uppercase()
    };
    match schema["enum"].as_array() {
        Some(allowed) if !allowed.iter().any(|allowed| *allowed == name) => {
            Err(format!("cannot be {value}; write one of {}", schema["enum"]))
        }
        _ => Ok(name),
    }
}

/// `"3600s"` or `{seconds: 3600}`.
fn duration(value: &Value) -> Result<DurationSpec, String> {
    match value {
        Value::String(text) => text.parse().map_err(|why| format!("is not a duration: {why}")),
        Value::Number(_) => Err("needs its unit, as in 3600s".into()),
        _ => seconds_and_nanos(value)
            .and_then(DurationSpec::tidy)
            .ok_or_else(|| "must be a duration of up to 9999 days, such as \"3600s\" or {\"seconds\": 3600}".into()),
    }
}

/// `"2030-05-02T07:00:00Z"`, or `{seconds: N}` since 1970.
fn time(value: &Value) -> Result<TimeSpec, String> {
    let Some(instant) = timestamp(value) else {
        return Err("is not a time; write one with its offset, such as 2030-05-02T07:00:00Z".into());
    };
    match value {
        Value::String(text) if is_strict_rfc_3339(text) => text.parse(),
        _ => instant.to_string().parse(),
    }
}

/// Whether a valid time is spelled as the CRD wants it, and not, say, with a space or with `+0200`.
fn is_strict_rfc_3339(time: &str) -> bool {
    let has_seconds = matches!(time.as_bytes().get(10..17), Some([b'T', _, _, b':', _, _, b':']));
    has_seconds && matches!(time.as_bytes(), [.., b'Z'] | [.., b'+' | b'-', _, _, b':', _, _])
}

/// The instant that any spelling of a time stands for.
pub fn timestamp(value: &Value) -> Option<Timestamp> {
    if let Value::String(text) = value {
        return text.parse().ok();
    }
    if let Some(since_1970) = seconds_and_nanos(value) {
        return Timestamp::from_duration(since_1970).ok();
    }
    // An example in Google's guide has a whole RFC 3339 time under `seconds`.
    match value.as_object() {
        Some(fields) if fields.len() == 1 => fields.get("seconds")?.as_str()?.parse().ok(),
        _ => None,
    }
}

/// A duration or a time that is written as the protobuf message that it is.
fn seconds_and_nanos(value: &Value) -> Option<SignedDuration> {
    let mut total = SignedDuration::ZERO;
    for (key, part) in value.as_object()? {
        let part = match key.as_str() {
            "seconds" => SignedDuration::from_secs(integer(part)?),
            "nanos" => SignedDuration::from_nanos(integer(part)?),
            _ => return None,
        };
        total = total.checked_add(part)?;
    }
    Some(total)
}
