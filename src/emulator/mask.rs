//! Partial responses: the `fields` parameter that all of Google's APIs take, as in `a,b/c,d(e,f)`.

use std::collections::BTreeMap;

use serde_json::Value;

/// With no fields, it keeps everything.
#[derive(Default)]
pub struct FieldMask(BTreeMap<String, FieldMask>);

impl FieldMask {
    pub fn parse(mut text: &str) -> Option<Self> {
        let mut mask = Self::default();
        mask.read(&mut text, 0)?;
        text.is_empty().then_some(mask)
    }

    fn read(&mut self, text: &mut &str, depth: usize) -> Option<()> {
        loop {
            let (path, rest) = text.split_at(text.find([',', '(', ')']).unwrap_or(text.len()));
            let depth = depth + path.split('/').count();
            if path.is_empty() || depth > 16 {
                return None;
            }
            let inner = path.split('/').fold(&mut *self, |mask, field| mask.0.entry(field.into()).or_default());
            *text = rest;
            if let Some(rest) = text.strip_prefix('(') {
                *text = rest;
                inner.read(text, depth)?;
                *text = text.strip_prefix(')')?;
            }
            let Some(rest) = text.strip_prefix(',') else { return Some(()) };
            *text = rest;
        }
    }

    pub fn apply(&self, value: &mut Value) {
        match value {
            _ if self.0.is_empty() => {}
            Value::Array(items) => {
                for item in items {
                    self.apply(item);
                }
            }
            Value::Object(fields) => {
                fields.retain(|key, _| self.0.contains_key(key));
                for (key, field) in fields {
                    self.0[key].apply(field);
                }
            }
            _ => {}
        }
    }
}
