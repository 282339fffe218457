//! The two ways between the operator and a script on the VMs: metadata goes there, and reports come back.
//!
//! `wrapper.sh` is the other end of both. Wrappers of earlier releases may still be running, so what a report says
//! can be added to, but not changed.

pub mod report;

use std::collections::BTreeMap;

use base64::{Engine, prelude::BASE64_STANDARD};

const WRAPPER: &str = include_str!("wrapper.sh");

/// What the wrapper needs. No `Debug`: it may hold values from Secrets.
pub struct WrapperInput {
    pub script: String,
    pub variables: BTreeMap<String, String>,
    /// The names of the variables whose values are masked in the output.
    pub secret_variables: Vec<String>,
    /// The same for keys of the node's own metadata.
    pub secret_keys: Vec<String>,
    pub slices: usize,
}

impl WrapperInput {
    /// The script and its variables are data for the wrapper, and never part of its text.
    pub fn into_metadata(self) -> BTreeMap<String, String> {
        let lines: Vec<_> =
            self.variables.iter().map(|(name, value)| format!("{name}={}", BASE64_STANDARD.encode(value))).collect();
        let entries = [
            ("startup-script", WRAPPER.into()),
            ("tpuq-run-script", self.script),
            ("tpuq-run-env", lines.join("\n")),
            ("tpuq-run-secrets", self.secret_variables.join(" ")),
            ("tpuq-run-secret-keys", self.secret_keys.join(" ")),
            ("tpuq-run-slices", self.slices.to_string()),
        ];
        entries.into_iter().filter(|(_, value)| !value.is_empty()).map(|(key, value)| (key.into(), value)).collect()
    }
}
