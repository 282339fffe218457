//! Manifests from what people already have: gcloud commands, Google's JSON, and requests in the cloud.
//!
//! Each source makes [`Draft`]s, and says in [`Notes`] all that it changed or left out.

mod echo;
pub mod existing;
pub mod file;
pub mod gcloud;
mod input;
mod manifest;
mod names;
mod schema;
mod tidy;

use std::collections::BTreeMap;

pub use manifest::{Style, render};

use crate::api::resource::QueuedResourceSpec;

#[derive(Default)]
pub struct Draft {
    /// What to name the object after. Any text will do.
    pub title: String,
    pub spec: QueuedResourceSpec,
    /// VM metadata that goes into a ConfigMap.
    pub files: BTreeMap<String, String>,
}

pub type Notes = Vec<String>;
