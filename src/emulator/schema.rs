//! Reads a request body as a protobuf JSON parser does: snake_case and integer enums are taken,
//! unknown fields are refused, and default values vanish.

use jiff::Timestamp;
use serde_json::{Map, Value};

use super::{error::ApiError, route::ApiVersion};

#[derive(Clone, Copy)]
enum ProtoType {
    Text,
    Flag,
    Int32,
    Int64,
    Duration,
    Time,
    TextMap,
    OutputOnly,
    Enum(&'static [(&'static str, u64)]),
    List(&'static ProtoType),
    Message(&'static [ProtoField]),
}

/// A name, the only version that has it, and its type.
type ProtoField = (&'static str, Option<ApiVersion>, ProtoType);

use ProtoType::{Duration, Enum, Flag, Int32, Int64, List, Message, OutputOnly, Text, TextMap, Time};

const BOTH: Option<ApiVersion> = None;
const ALPHA: Option<ApiVersion> = Some(ApiVersion::V2Alpha1);
const STABLE: Option<ApiVersion> = Some(ApiVersion::V2);

const QUEUED_RESOURCE: ProtoType = Message(&[
    ("name", BOTH, OutputOnly),
    ("createTime", BOTH, OutputOnly),
    ("state", BOTH, OutputOnly),
    ("tpu", BOTH, Message(&[("nodeSpec", BOTH, List(&NODE_SPEC))])),
    ("spot", BOTH, Message(&[])),
    ("bestEffort", ALPHA, Message(&[])),
    ("guaranteed", BOTH, Message(&[("minDuration", BOTH, Duration), ("reserved", ALPHA, Flag)])),
    ("provisioningModel", ALPHA, Enum(&[("STANDARD", 1), ("SPOT", 2), ("RESERVATION_BOUND", 3), ("FLEX_START", 4)])),
    ("reservationName", BOTH, Text),
    ("runDuration", ALPHA, Message(&[("maxRunDuration", BOTH, Duration), ("terminationTime", BOTH, Time)])),
    ("queueingPolicy", BOTH, QUEUEING_POLICY),
]);

const QUEUEING_POLICY: ProtoType = Message(&[
    ("validUntilDuration", BOTH, Duration),
    ("validUntilTime", BOTH, Time),
    ("validAfterDuration", BOTH, Duration),
    ("validAfterTime", BOTH, Time),
    ("validInterval", BOTH, Message(&[("startTime", BOTH, Time), ("endTime", BOTH, Time)])),
]);

const SLICES: ProtoType = Message(&[
    ("nodeCount", BOTH, Int32),
    ("nodeIdPrefix", BOTH, Text),
    ("workloadType", ALPHA, Enum(&[("THROUGHPUT_OPTIMIZED", 1), ("AVAILABILITY_OPTIMIZED", 2)])),
]);

const NODE_SPEC: ProtoType = Message(&[
    ("parent", BOTH, Text),
    ("nodeId", BOTH, Text),
    ("multisliceParams", STABLE, SLICES),
    ("multiNodeParams", ALPHA, SLICES),
    ("node", BOTH, NODE),
]);

const GENERATION: ProtoType = Enum(&[("V2", 2), ("V3", 4), ("V4", 7), ("V5LITE_POD", 9), ("V5P", 10), ("V6E", 11)]);
const HEALTH: ProtoType =
    Enum(&[("HEALTHY", 1), ("TIMEOUT", 3), ("UNHEALTHY_TENSORFLOW", 4), ("UNHEALTHY_MAINTENANCE", 5)]);

const NODE: ProtoType = Message(&[
    ("acceleratorType", BOTH, Text),
    ("acceleratorConfig", BOTH, Message(&[("type", BOTH, GENERATION), ("topology", BOTH, Text)])),
    ("runtimeVersion", BOTH, Text),
    ("description", BOTH, Text),
    ("cidrBlock", BOTH, Text),
    ("health", BOTH, HEALTH),
    ("labels", BOTH, TextMap),
    ("metadata", BOTH, TextMap),
    ("tags", BOTH, List(&Text)),
    ("autocheckpointEnabled", ALPHA, Flag),
    ("networkConfig", BOTH, NETWORK),
    ("networkConfigs", BOTH, List(&NETWORK)),
    ("serviceAccount", BOTH, Message(&[("email", BOTH, Text), ("scope", BOTH, List(&Text))])),
    ("shieldedInstanceConfig", BOTH, Message(&[("enableSecureBoot", BOTH, Flag)])),
    ("schedulingConfig", BOTH, SCHEDULING),
    ("bootDiskConfig", BOTH, BOOT_DISK),
    ("dataDisks", BOTH, List(&DISK)),
    // Undocumented, but the service shows them, so they come back in requests that were copied.
    ("useTpuVm", BOTH, OutputOnly),
    ("bootDisk", BOTH, OutputOnly),
    ("queuedResource", BOTH, OutputOnly),
]);

const NETWORK: ProtoType = Message(&[
    ("network", BOTH, Text),
    ("subnetwork", BOTH, Text),
    ("enableExternalIps", BOTH, Flag),
    ("canIpForward", BOTH, Flag),
    ("queueCount", BOTH, Int32),
]);

const SCHEDULING: ProtoType = Message(&[
    ("preemptible", BOTH, Flag),
    ("reserved", BOTH, Flag),
    ("spot", BOTH, Flag),
    ("provisioningModel", ALPHA, Enum(&[("STANDARD", 1), ("SPOT", 2), ("RESERVATION_BOUND", 3)])),
    ("reservationName", ALPHA, Text),
]);

const BOOT_DISK: ProtoType = Message(&[
    ("customerEncryptionKey", BOTH, Message(&[("kmsKeyName", BOTH, Text)])),
    ("diskSizeGb", ALPHA, Int64),
    ("provisionedIops", ALPHA, Int64),
    ("provisionedThroughput", ALPHA, Int64),
    ("enableConfidentialCompute", ALPHA, Flag),
    ("sourceImage", ALPHA, Text),
    ("storagePool", ALPHA, Text),
]);

const DISK: ProtoType = Message(&[
    ("sourceDisk", BOTH, Text),
    ("mode", BOTH, Enum(&[("READ_WRITE", 1), ("READ_ONLY", 2)])),
    ("workerIds", ALPHA, List(&Text)),
]);

pub fn parse(body: &Value, version: ApiVersion) -> Result<Value, ApiError> {
    Ok(read(body, QUEUED_RESOURCE, version, "queued_resource")?.unwrap_or_else(|| Map::new().into()))
}

/// Removes from a parsed request the fields that v2 does not have.
pub fn hide_alpha_fields(request: &mut Value) {
    fn hide(value: &mut Value, kind: ProtoType) {
        match (value, kind) {
            (Value::Array(items), List(item)) => {
                for value in items {
                    hide(value, *item);
                }
            }
            (Value::Object(object), Message(fields)) => {
                for (name, only, kind) in fields {
                    if *only == ALPHA {
                        object.remove(*name);
                    } else if let Some(value) = object.get_mut(*name) {
                        hide(value, *kind);
                    }
                }
            }
            _ => {}
        }
    }
    hide(request, QUEUED_RESOURCE);
}

pub fn seconds(duration: &Value) -> Option<f64> {
    let number = duration.as_str()?.strip_suffix('s')?;
    if number.bytes().all(|b| b.is_ascii_digit() || b == b'.') { number.parse().ok() } else { None }
}

pub fn time(value: &Value) -> Option<Timestamp> {
    value.as_str()?.parse().ok()
}

/// `None` for a value that is its type's default.
fn read(value: &Value, kind: ProtoType, version: ApiVersion, path: &str) -> Result<Option<Value>, ApiError> {
    let wrong = || ApiError::invalid(format!("Invalid value at '{path}'"));
    let integer = || value.as_i64().or_else(|| value.as_str()?.parse().ok()).ok_or_else(wrong);
    match (kind, value) {
        (OutputOnly, _) | (_, Value::Null) | (Flag, Value::Bool(false)) => Ok(None),
        (Text, Value::String(text)) if text.is_empty() => Ok(None),
        (TextMap, Value::Object(map)) if map.is_empty() => Ok(None),
        (Text, Value::String(_)) | (Flag, Value::Bool(true)) => Ok(Some(value.clone())),
        (Int32, _) => Ok(Some(i32::try_from(integer()?).map_err(|_| wrong())?).filter(|n| *n != 0).map(Value::from)),
        (Int64, _) => Ok(Some(integer()?).filter(|n| *n != 0).map(|n| n.to_string().into())),
        (Duration, _) if seconds(value).is_some() => Ok(Some(value.clone())),
        (Time, _) => Ok(Some(time(value).ok_or_else(wrong)?.to_string().into())),
        (TextMap, Value::Object(map)) if map.values().all(Value::is_string) => Ok(Some(value.clone())),
        (Enum(_), _) if *value == 0 || value.as_str().is_some_and(|name| name.ends_with("_UNSPECIFIED")) => Ok(None),
        (Enum(names), _) => {
            let found = names.iter().find(|(name, number)| value == name || value == number);
            Ok(Some(found.ok_or_else(wrong)?.0.into()))
        }
        (List(item), Value::Array(items)) => {
            let each = items.iter().filter_map(|value| read(value, *item, version, path).transpose());
            let items = each.collect::<Result<Vec<_>, _>>()?;
            Ok((!items.is_empty()).then_some(items.into()))
        }
        (Message(fields), Value::Object(object)) => {
            let mut parsed = Map::new();
            for (key, value) in object {
                let wanted = camel_case(key);
                let field = fields.iter().find(|(name, only, _)| *name == wanted && only.is_none_or(|v| v == version));
                let (_, _, kind) = field.ok_or_else(|| {
                    ApiError::invalid(format!("Invalid JSON payload received. Unknown name \"{key}\" at '{path}'"))
                })?;
                if let Some(value) = read(value, *kind, version, &format!("{path}.{key}"))? {
                    parsed.insert(wanted, value);
                }
            }
            Ok(Some(parsed.into()))
        }
        _ => Err(wrong()),
    }
}

pub fn camel_case(name: &str) -> String {
    let mut words = name.split('_');
    let mut camel = words.next().unwrap_or_default().to_owned();
    for mut letters in words.map(str::chars) {
        camel.extend(letters.next().map(|first| first.to_ascii_uppercase()));
        camel.extend(letters);
    }
    camel
}
