//! What a Job asks of tpuq.

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::{
    batch::v1::{Job, JobCondition},
    core::v1::PodSpec,
};
use kube::ResourceExt;

use super::{GATE, TEMPLATE_LABEL};
use crate::api::{is_deleting, time::after};

/// Kubernetes' default.
const GRACE_SECONDS: i64 = 30;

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
    is_deleting(job) || true_condition(job, ["Complete", "Failed"]).is_some()
}

/// For a Job whose result is decided, when its Pods should have stopped. One on a lost node never does.
pub fn grace_ends(job: &Job) -> Option<Timestamp> {
    let decided_at = true_condition(job, ["SuccessCriteriaMet", "FailureTarget"])?.last_transition_time.as_ref()?.0;
    Some(after(decided_at, grace_period(job.spec.as_ref().and_then(|spec| spec.template.spec.as_ref()))))
}

pub fn grace_period(pod: Option<&PodSpec>) -> SignedDuration {
    SignedDuration::from_secs(pod.and_then(|pod| pod.termination_grace_period_seconds).unwrap_or(GRACE_SECONDS))
}

fn true_condition<'a>(job: &'a Job, kinds: [&str; 2]) -> Option<&'a JobCondition> {
    let conditions = job.status.as_ref()?.conditions.as_ref()?;
    conditions.iter().find(|it| kinds.contains(&it.type_.as_str()) && it.status == "True")
}

/// A Job with no parallelism runs no Pod either.
pub fn is_suspended(job: &Job) -> bool {
    job.spec.as_ref().is_some_and(|spec| spec.suspend == Some(true) || spec.parallelism == Some(0))
}

/// Kubernetes deletes such a Job when it has ended, and Flux then applies it again.
pub fn is_repeated_by_flux(job: &Job) -> bool {
    expires_without_an_owner(job) && job.labels().contains_key("kustomize.toolkit.fluxcd.io/name")
}

/// Argo CD does so only with self-heal, which the Job does not show, and never for a hook.
pub fn may_be_repeated_by_argo_cd(job: &Job) -> bool {
    let has = |key| job.annotations().contains_key(key);
    let is_tracked = has("argocd.argoproj.io/tracking-id") || job.labels().contains_key("argocd.argoproj.io/instance");
    expires_without_an_owner(job) && is_tracked && !has("argocd.argoproj.io/hook") && !has("helm.sh/hook")
}

fn expires_without_an_owner(job: &Job) -> bool {
    job.owner_references().is_empty() && job.spec.as_ref().is_some_and(|spec| spec.ttl_seconds_after_finished.is_some())
}
