//! A Pod that has the label, reduced to what decisions need.

use jiff::Timestamp;
use k8s_openapi::api::{
    batch::v1::Job,
    core::v1::{ObjectReference, Pod, PodStatus},
};
use kube::{Resource, ResourceExt};
use serde_json::{Value, json};

use super::{
    JobName,
    job_set::{TPU_ID_ANNOTATION, TPU_UIDS_ANNOTATION},
    workload::{grace_period, has_the_gate},
};
use crate::api::{is_deleting, time::after};

/// On a Pod that tpuq has evicted. A kubelet acts at once on a new annotation, and not on a new status alone.
const EVICTED_ANNOTATION: &str = "tpuq.dev/evicted-at";
const DISRUPTION_TARGET: &str = "DisruptionTarget";

/// Kubernetes leaves it on a Pod whose Job was deleted without its dependents.
const JOB_NAME_LABEL: &str = "batch.kubernetes.io/job-name";

#[derive(Clone, Debug, PartialEq)]
pub struct DriverPod {
    pub name: String,
    pub uid: String,
    pub resource_version: String,
    /// The Job that it has or had. For a Pod that never had one, its own name.
    pub job: JobName,
    /// The UID of the Job that owns it.
    pub owner: Option<String>,
    /// Which TPUs and addresses it was given.
    pub tpu_id: Option<String>,
    /// Which TPUs, whatever their addresses.
    pub tpu_uids: Option<String>,
    pub state: PodState,
    /// If it is being deleted, when its grace period is over.
    pub grace_ends: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PodState {
    Gated,
    /// The Pod is past the gate, and may yet wait for a node or an image.
    Starting,
    Running,
    /// tpuq has evicted the Pod, and a container still runs. Its grace period ends at this time.
    StoppingUntil(Timestamp),
    FailedAt(Timestamp),
    /// The Pod exited with 0 when someone else evicted it, which Kubernetes counts as success.
    SucceededOnEviction,
    /// The Pod has succeeded, or is being deleted.
    Over,
}

impl PodState {
    pub fn is_started(self) -> bool {
        matches!(self, Self::Starting | Self::Running)
    }

    pub fn is_active(self) -> bool {
        self == Self::Gated || self.is_started()
    }
}

impl DriverPod {
    pub fn of(pod: &Pod) -> Self {
        let is_a_job = |api_version: &str, kind: &str| api_version == Job::api_version(&()) && kind == Job::kind(&());
        let owner = pod.owner_references().iter().find(|owner| is_a_job(&owner.api_version, &owner.kind));
        let job = owner.map(|owner| &owner.name).or(pod.labels().get(JOB_NAME_LABEL)).cloned();
        Self {
            name: pod.name_any(),
            uid: pod.uid().unwrap_or_default(),
            resource_version: pod.resource_version().unwrap_or_default(),
            job: JobName {
                namespace: pod.namespace().unwrap_or_default(),
                name: job.unwrap_or_else(|| pod.name_any()),
            },
            owner: owner.map(|owner| owner.uid.clone()),
            tpu_id: pod.annotations().get(TPU_ID_ANNOTATION).cloned(),
            tpu_uids: pod.annotations().get(TPU_UIDS_ANNOTATION).cloned(),
            state: state_of(pod),
            grace_ends: pod.metadata.deletion_timestamp.as_ref().map(|time| time.0),
        }
    }

    /// The write to its status that evicts it. A kubelet stops a `Failed` Pod and keeps that phase, whereas a Pod that
    /// is deleted succeeds if it exits with 0.
    pub fn eviction_patch(&self, now: Timestamp) -> Value {
        let now = format!("{now:.0}");
        let (reason, message) = ("TpuLost", "Its TPU was lost or replaced.");
        let condition = json!({
            "type": DISRUPTION_TARGET, "status": "True", "reason": reason, "message": message, "lastTransitionTime": now,
        });
        json!({
            "metadata": {"resourceVersion": self.resource_version, "annotations": {EVICTED_ANNOTATION: now}},
            "status": {"phase": "Failed", "reason": reason, "message": message, "conditions": [condition]},
        })
    }

    pub fn reference(&self) -> ObjectReference {
        ObjectReference {
            api_version: Some(Pod::api_version(&()).into()),
            kind: Some(Pod::kind(&()).into()),
            namespace: Some(self.job.namespace.clone()),
            name: Some(self.name.clone()),
            uid: Some(self.uid.clone()),
            ..ObjectReference::default()
        }
    }
}

fn state_of(pod: &Pod) -> PodState {
    if let Some(time) = stops_by(pod) {
        return PodState::StoppingUntil(time);
    }
    match pod.status.as_ref().and_then(|status| status.phase.as_deref()) {
        Some("Failed") => {
            let created = pod.creation_timestamp().map(|time| time.0);
            PodState::FailedAt(pod.status.as_ref().and_then(last_change).or(created).unwrap_or_default())
        }
        Some("Succeeded") if is_being_evicted(pod) => PodState::SucceededOnEviction,
        Some("Succeeded") => PodState::Over,
        _ if is_deleting(pod) => PodState::Over,
        _ if pod.spec.as_ref().is_some_and(has_the_gate) => PodState::Gated,
        Some("Running") => PodState::Running,
        _ => PodState::Starting,
    }
}

fn stops_by(pod: &Pod) -> Option<Timestamp> {
    let evicted_at = pod.annotations().get(EVICTED_ANNOTATION)?.parse().ok()?;
    let status = pod.status.as_ref().filter(|status| status.phase.as_deref() == Some("Failed"))?;
    let mut containers = status.container_statuses.iter().flatten().filter_map(|container| container.state.as_ref());
    containers.any(|state| state.running.is_some()).then(|| after(evicted_at, grace_period(pod.spec.as_ref())))
}

fn is_being_evicted(pod: &Pod) -> bool {
    let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
    is_deleting(pod) && conditions.any(|it| it.type_ == DISRUPTION_TARGET && it.status == "True")
}

/// When its last container ended. A Pod whose node was lost has only conditions to go by.
fn last_change(status: &PodStatus) -> Option<Timestamp> {
    let containers = status.container_statuses.iter().chain(&status.init_container_statuses).flatten();
    let ends = containers.filter_map(|container| container.state.as_ref()?.terminated.as_ref()?.finished_at.as_ref());
    let transitions = status.conditions.iter().flatten().filter_map(|it| it.last_transition_time.as_ref());
    ends.map(|time| time.0).max().or(transitions.map(|time| time.0).max())
}
