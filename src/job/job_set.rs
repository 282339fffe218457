//! A Job's set: how it is made, the proof that it is the Job's, and the TPUs that it has to give.

use std::collections::BTreeMap;

use k8s_openapi::api::batch::v1::Job;
use kube::{Resource, ResourceExt};

use super::{JobName, TEMPLATE_LABEL, pod::DriverPod};
use crate::{
    api::{digest, set::QueuedResourceSet, set_template::QueuedResourceSetTemplate},
    set::child::Child,
};

/// On a set. Unlike the owner reference, it stays when the Job is deleted without its dependents.
const JOB_UID_LABEL: &str = "tpuq.dev/job-uid";
/// On a set: its own namespace and name, which a copy does not have.
const JOB_ANNOTATION: &str = "tpuq.dev/job";
/// On a Pod: a digest of the TPUs and addresses that it was given. Running Pods carry it, so it is a stored format.
pub const TPU_ID_ANNOTATION: &str = "tpuq.dev/tpu-id";
/// On a Pod: a digest of the TPUs alone, for when their addresses are not shown. A stored format too.
pub const TPU_UIDS_ANNOTATION: &str = "tpuq.dev/tpu-uids";

pub fn new_set(job: &Job, template: &QueuedResourceSetTemplate) -> QueuedResourceSet {
    let name = JobName::of(job);
    let mut spec = template.spec.set.clone();
    if let Some(publish) = &mut spec.publish {
        if let Some(config_map) = &mut publish.config_map {
            config_map.name.clone_from(&name.name);
        }
        if let Some(service) = &mut publish.service {
            service.name = service_name(&name.name);
        }
    }
    let mut set = QueuedResourceSet::new(&name.name, spec);
    set.metadata.namespace = job.namespace();
    set.labels_mut().insert(JOB_UID_LABEL.into(), job.uid().unwrap_or_default());
    set.labels_mut().insert(TEMPLATE_LABEL.into(), template.name_any());
    set.annotations_mut().insert(JOB_ANNOTATION.into(), name.to_string());
    // It does not block the Job's deletion, which would need a right to write Jobs.
    set.owner_references_mut().extend(job.controller_owner_ref(&()));
    set
}

/// Unlike a Job's name, a Service's has no dots and starts with a letter.
fn service_name(job: &str) -> String {
    let lead = if job.starts_with(|c: char| c.is_ascii_lowercase()) { "" } else { "job-" };
    let name: String = format!("{lead}{job}").replace('.', "-").chars().take(63).collect();
    name.trim_end_matches('-').into()
}

/// The UID of the Job that tpuq made this set for. `None` for any other set.
pub fn job_uid(set: &QueuedResourceSet) -> Option<&String> {
    let is_the_original = set.annotations().get(JOB_ANNOTATION) == Some(&JobName::of(set).to_string());
    set.labels().get(JOB_UID_LABEL).filter(|_| is_the_original)
}

/// Changes when one of the TPUs ends, is replaced or has other addresses. It stays while one is merely unhealthy.
pub fn tpu_id(winners: &[Child]) -> String {
    let live = winners.iter().filter(|child| child.is_live());
    let tpus: Vec<_> = live
        .map(|child| (child.key.uid(), child.status.nodes.iter().map(|node| &node.internal_ips).collect::<Vec<_>>()))
        .collect();
    digest(&serde_json::json!(tpus).to_string(), 16)
}

fn tpu_uids(winners: &[Child]) -> String {
    let uids: Vec<_> = winners.iter().filter(|child| child.is_live()).map(|child| child.key.uid()).collect();
    digest(&uids.join(","), 16)
}

/// Whether a TPU that the Pod was given has ended, has been replaced or has other addresses.
pub fn has_lost_a_tpu(pod: &DriverPod, winners: &[Child]) -> bool {
    if winners.iter().filter(|child| child.is_live()).all(shows_its_addresses) {
        pod.tpu_id.as_ref().is_some_and(|given| *given != tpu_id(winners))
    } else {
        pod.tpu_uids.as_ref().is_some_and(|given| *given != tpu_uids(winners))
    }
}

/// A node that is down may show some of its addresses or none, and come back with the same.
fn shows_its_addresses(child: &Child) -> bool {
    child.is_ready() && child.status.nodes.iter().all(|node| !node.internal_ips.is_empty())
}

/// What a Pod is told. As in the published ConfigMap, it describes the first slice of the first replica.
pub fn annotations(winners: &[Child]) -> Option<BTreeMap<String, String>> {
    let first = winners.first()?;
    let (intent, node) = (first.status.intent.as_ref()?, first.status.nodes.first()?);
    if node.internal_ips.is_empty() {
        return None;
    }
    Some(BTreeMap::from([
        ("tpuq.dev/worker-ips".into(), node.internal_ips.join(",")),
        ("tpuq.dev/tpu-name".into(), node.name.clone()),
        ("tpuq.dev/zone".into(), intent.zone.to_string()),
        ("tpuq.dev/project".into(), intent.project.to_string()),
        (TPU_ID_ANNOTATION.into(), tpu_id(winners)),
        (TPU_UIDS_ANNOTATION.into(), tpu_uids(winners)),
    ]))
}
