//! JSON as Google's API accepts it: also with single quotes, bare keys and trailing commas, as in JSON5.

use std::fmt;

use anyhow::{Result, bail, ensure};
use jiff::Timestamp;
use serde::de::{self, Deserialize, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value, error::Category};

use super::{DEEPEST_NESTING, MOST_VALUES};

pub fn documents(text: &str) -> Result<Vec<Value>> {
    // Only strict JSON can be a stream of several documents, as `jq` prints one.
    let mut documents = Vec::new();
    let mut size = 0;
    for document in serde_json::Deserializer::from_str(text).into_iter::<JsonDocument>() {
        let document = match document {
            Ok(document) => document,
            Err(error) if error.classify() == Category::Syntax && documents.is_empty() => {
                return Ok(vec![lenient_document(text)?]);
            }
            Err(error) if error.classify() == Category::Data => bail!("{error}"),
            Err(error) => bail!("it is not valid JSON: {error}"),
        };
        size += document.size;
        ensure!(size <= MOST_VALUES, "{}", too_many_values());
        documents.push(document.value);
    }
    Ok(documents)
}

fn lenient_document(text: &str) -> Result<Value> {
    match json5::from_str::<JsonDocument>(&quote_bare_times(text)) {
        Ok(document) => Ok(document.value),
        Err(error) if ["': None", "': True", "': False"].iter().any(|python| text.contains(python)) => {
            bail!("it is a Python dict; write it with json.dumps ({error})")
        }
        Err(error) => bail!("it is not valid JSON: {error}"),
    }
}

/// An example in Google's guide has the line `'seconds': 2022-12-14T09:00:00Z`. That is not JSON, but it can mean
/// only one thing.
fn quote_bare_times(text: &str) -> String {
    let mut quoted = String::with_capacity(text.len());
    for line in text.split_inclusive('\n') {
        if let Some(value) = line.trim().strip_prefix("'seconds':")
            && let time = value.trim_matches([' ', ','])
            && time.parse::<Timestamp>().is_ok()
        {
            quoted.push_str(&line.replace(time, &format!("'{time}'")));
        } else {
            quoted.push_str(line);
        }
    }
    quoted
}

fn too_many_values() -> String {
    format!("it holds more than {MOST_VALUES} keys and values; split it into several files")
}

/// A `Value` that was read within the limits, and has no repeated key. `Value`'s own parser would keep the last one.
struct JsonDocument {
    value: Value,
    /// How many keys and values it holds.
    size: usize,
}

impl<'de> Deserialize<'de> for JsonDocument {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut size = 0;
        let value = CheckedValue { size: &mut size, depth: 0 }.deserialize(deserializer)?;
        Ok(Self { value, size })
    }
}

/// Reads one value of a [`JsonDocument`], and adds to its size.
struct CheckedValue<'a> {
    size: &'a mut usize,
    depth: usize,
}

impl CheckedValue<'_> {
    fn child(&mut self) -> CheckedValue<'_> {
        CheckedValue { size: self.size, depth: self.depth + 1 }
    }
}

impl<'de> DeserializeSeed<'de> for CheckedValue<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        *self.size += 1;
        if *self.size > MOST_VALUES {
            return Err(de::Error::custom(too_many_values()));
        }
        if self.depth > DEEPEST_NESTING {
            return Err(de::Error::custom(format!("it is nested more than {DEEPEST_NESTING} levels deep")));
        }
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for CheckedValue<'_> {
    type Value = Value;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a JSON value")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut access: A) -> Result<Value, A::Error> {
        let mut fields = Map::new();
        while let Some(key) = access.next_key::<String>()? {
            if fields.contains_key(&key) {
                return Err(de::Error::custom(format!("remove the duplicate key {key:?}")));
            }
            *self.size += 1;
            fields.insert(key, access.next_value_seed(self.child())?);
        }
        Ok(fields.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut access: A) -> Result<Value, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = access.next_element_seed(self.child())? {
            items.push(item);
        }
        Ok(items.into())
    }

    fn visit_str<E>(self, text: &str) -> Result<Value, E> {
        Ok(text.into())
    }

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_i64<E>(self, number: i64) -> Result<Value, E> {
        Ok(number.into())
    }

    fn visit_u64<E>(self, number: u64) -> Result<Value, E> {
        Ok(number.into())
    }

    fn visit_f64<E: de::Error>(self, number: f64) -> Result<Value, E> {
        // `Value` would turn NaN and Infinity into null, which means that a field is not set.
        if !number.is_finite() {
            return Err(E::custom(format!("{number} is not a number that a request can hold")));
        }
        Ok(number.into())
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }
}
