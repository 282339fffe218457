//! The Job controller. It keeps a `QueuedResourceSet` for each Job that asks for one, and starts and evicts the Job's
//! Pods as the set's TPUs come and go. It never writes a Job, and never imports `cloud`.

pub mod controller;
pub mod decide;
pub mod job_set;
pub mod pod;
pub mod shell;
#[cfg(test)]
mod tests;
pub mod workload;

use std::fmt;

/// On a Pod: the name of the `QueuedResourceSetTemplate`.
pub const TEMPLATE_LABEL: &str = "tpuq.dev/template";
/// The scheduling gate that keeps a Pod from starting before it has a TPU.
pub const GATE: &str = "tpuq.dev/tpu";

/// The name that a Job and its set share. It is reconciled even when neither exists any more.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct JobName {
    pub namespace: String,
    pub name: String,
}

impl JobName {
    pub fn of(object: &impl kube::ResourceExt) -> Self {
        Self { namespace: object.namespace().unwrap_or_default(), name: object.name_any() }
    }
}

impl fmt::Display for JobName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}
