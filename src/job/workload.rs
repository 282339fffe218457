//! What a Job asks of tpuq.

use k8s_openapi::api::{batch::v1::Job, core::v1::PodSpec};

use super::{GATE, TEMPLATE_LABEL};
use crate::api::is_deleting;

/// The template that the Job's Pods name.
pub fn template_name(job: &Job) -> Option<&String> {
    job.spec.as_ref()?.template.metadata.as_ref()?.labels.as_ref()?.get(TEMPLATE_LABEL)
}

pub fn gates_its_pods(job: &Job) -> bool {
    job.spec.as_ref().and_then(|spec| spec.template.spec.as_ref()).is_some_and(has_the_gate)
}

pub fn has_the_gate(pod: &PodSpec) -> bool {
    pod.scheduling_gates.iter().flatten().any(|gate| gate.name == GATE)
}

/// Kubernetes sets these conditions once the Pods have stopped, so a driver can shut down with its TPU still there.
pub fn has_ended(job: &Job) -> bool {
    let mut conditions = job.status.iter().flat_map(|status| status.conditions.iter().flatten());
    is_deleting(job) || conditions.any(|it| matches!(it.type_.as_str(), "Complete" | "Failed") && it.status == "True")
}

/// A Job with no parallelism runs no Pod either.
pub fn is_suspended(job: &Job) -> bool {
    job.spec.as_ref().is_some_and(|spec| spec.suspend == Some(true) || spec.parallelism == Some(0))
}
