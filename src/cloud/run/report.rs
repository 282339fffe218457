//! What the wrapper on a worker says of its script. Any process on the VM can write it, so none of it is trusted.

use base64::{Engine, prelude::BASE64_STANDARD};
use jiff::Timestamp;
use serde::Deserialize;

use crate::{api::script::LOG_TAIL_BYTES, text::plain_text};

pub const NAMESPACE: &str = "tpuq";
const KEY: &str = "report";
/// A wrapper's report has about 3 kB.
const LONGEST_REPORT: usize = 16 * 1024;

/// Google's answer to `getGuestAttributes`.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct GuestAttributes {
    guest_attributes: Vec<WorkerEntry>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WorkerEntry {
    query_value: Items,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Items {
    items: Vec<Item>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Item {
    namespace: String,
    key: String,
    value: String,
}

/// No `Debug`: the tail is the script's output.
#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct WorkerReport {
    /// Google's answer tells workers apart only by position, and may leave out one that has written nothing.
    pub worker: u16,
    #[serde(with = "jiff::fmt::serde::timestamp::second::required")]
    pub start_time: Timestamp,
    /// It differs from one report to the next.
    #[serde(with = "jiff::fmt::serde::timestamp::second::required")]
    pub time: Timestamp,
    pub exit_code: Option<u8>,
    #[serde(default, with = "jiff::fmt::serde::timestamp::second::optional")]
    pub end_time: Option<Timestamp>,
    /// In base64.
    #[serde(default)]
    tail: String,
}

impl GuestAttributes {
    /// At most one report from each worker. One that cannot be read counts as none.
    pub fn reports(&self) -> Vec<WorkerReport> {
        self.guest_attributes.iter().filter_map(WorkerEntry::report).collect()
    }
}

impl WorkerEntry {
    fn report(&self) -> Option<WorkerReport> {
        let item = self.query_value.items.iter().find(|item| item.namespace == NAMESPACE && item.key == KEY)?;
        if item.value.len() > LONGEST_REPORT {
            return None;
        }
        serde_json::from_str(&item.value).ok()
    }
}

impl WorkerReport {
    /// The end of the script's output, as text that is safe to show. It may be longer than [`LOG_TAIL_BYTES`].
    pub fn output(&self) -> String {
        plain_text(&String::from_utf8_lossy(&BASE64_STANDARD.decode(&self.tail).unwrap_or_default()))
    }
}

/// The part of the output that status keeps.
pub fn log_tail(output: &str) -> &str {
    &output[output.ceil_char_boundary(output.len().saturating_sub(LOG_TAIL_BYTES))..]
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn reports(values: &[String]) -> Vec<WorkerReport> {
        let entry = |value| json!({"queryValue": {"items": [{"namespace": "tpuq", "key": "report", "value": value}]}});
        let entries: Value = values.iter().map(entry).collect();
        from_value::<GuestAttributes>(json!({"guestAttributes": entries})).unwrap().reports()
    }

    #[test]
    fn a_value_that_is_no_report_counts_as_none() {
        let good = json!({"worker": 1, "startTime": 5, "time": 6, "exitCode": 0, "addedLater": true});
        let with = |field: &str, value: Value| {
            let mut report = good.clone();
            report[field] = value;
            report.to_string()
        };
        let garbage = [
            String::new(),
            "0".into(),
            "[".repeat(10_000),
            with("worker", json!(-1)),
            with("exitCode", json!(256)),
            with("exitCode", json!("0")),
            with("time", json!(i64::MAX)),
            with("tail", json!("A".repeat(LONGEST_REPORT))),
        ];
        assert!(reports(&garbage).is_empty());
        assert_eq!(reports(&[good.to_string()])[0].exit_code, Some(0));
    }

    #[test]
    fn output_becomes_plain_text_and_is_cut_between_characters() {
        let tail = BASE64_STANDARD.encode(b"\x1b[31mred\x1b[0m\r\n10%\r20%\x07\xff\xc2\x9b\xe2\x80\xae\ttab");
        let report = json!({"worker": 0, "startTime": 5, "time": 6, "tail": tail}).to_string();
        assert_eq!(reports(&[report])[0].output(), "red\n10%\n20%\u{fffd}\ttab");
        assert_eq!(log_tail(&"€".repeat(1000)), "€".repeat(LOG_TAIL_BYTES / 3));
    }
}
