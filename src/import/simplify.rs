//! Turns a request as Google has it into a spec as a person would write it for tpuq.

use jiff::Timestamp;

use super::{Notes, OutputKind};
use crate::api::{
    cloud_id::mark_in,
    node::Node,
    request::{ProvisioningModel, Request, TierFields},
    resource::QueuedResourceSpec,
    time::{DurationSpec, TimeSpec},
};

/// Leaves out what is implied and what tpuq must choose for itself, and warns of what may surprise.
pub fn simplify(spec: &mut QueuedResourceSpec, kind: OutputKind, notes: &mut Notes) {
    name_the_tier(&mut spec.request.tier, notes);
    for duration in spec.request.durations_mut() {
        if let Some(readable) = DurationSpec::tidy(duration.get()) {
            *duration = readable;
        }
    }
    warn_of_fixed_times(&spec.request, kind, notes);
    if spec.project.is_none() {
        notes.push("no project is named, so the operator's default applies; --project names one".into());
    }
    if let Some(entry) = spec.request.node_spec_mut() {
        remove_operator_labels(&mut entry.node, notes);
    }
    remove_cloud_names(spec, kind, notes);
}

fn warn_of_fixed_times(request: &Request, kind: OutputKind, notes: &mut Notes) {
    let run_ends = request.run_duration.as_ref().and_then(|run| run.termination_time.as_ref()).map(TimeSpec::get);
    for time in [request.window_closes(), run_ends].into_iter().flatten() {
        if time < Timestamp::now() {
            notes.push(format!("{time} has passed, so the request would end at once; write a later time"));
        } else if kind == OutputKind::Set {
            notes.push(format!("the set stops asking at {time}; only a duration starts again with each request"));
        }
    }
}

fn remove_operator_labels(node: &mut Node, notes: &mut Notes) {
    let Some(labels) = &mut node.labels else { return };
    let removed: Vec<_> = labels.extract_if(.., |key, _| key.starts_with("tpuq-")).map(|(key, _)| key).collect();
    if !removed.is_empty() {
        notes.push(format!("left out the labels that tpuq sets itself: {}", removed.join(", ")));
    }
    if labels.is_empty() {
        node.labels = None;
    }
}

/// Removes the names that tpuq generates, and a node's name that only repeats the request's ID.
fn remove_cloud_names(spec: &mut QueuedResourceSpec, kind: OutputKind, notes: &mut Notes) {
    let original_id = spec.queued_resource_id.clone();
    let mut lost_names = Vec::new();
    let is_generated = original_id.as_ref().is_some_and(|id| mark_in(id.as_str()).is_some());
    if kind == OutputKind::Set || is_generated {
        lost_names.extend(spec.queued_resource_id.take());
    }
    if let Some(entry) = spec.request.node_spec_mut() {
        let alpha_slices = entry.multi_node_params.as_mut().map(|params| &mut params.slices);
        let slices = entry.multislice_params.as_mut().or(alpha_slices);
        // The operator sends a prefix only if it is written, so one that was sent stays for as long as the ID does.
        let keeps_prefix = slices.is_some() && spec.queued_resource_id.is_some();
        let node_name = match slices {
            Some(slices) => &mut slices.node_id_prefix,
            None => &mut entry.node_id,
        };
        if *node_name == original_id && !keeps_prefix {
            *node_name = None;
        }
        if kind == OutputKind::Set {
            lost_names.extend(node_name.take());
        }
    }
    for name in lost_names {
        notes.push(format!("cannot carry over the name {name}: tpuq generates one for each request"));
    }
}

fn name_the_tier(tier: &mut TierFields, notes: &mut Notes) {
    // gcloud's alpha track sends STANDARD beside any tier.
    if tier.provisioning_model == Some(ProvisioningModel::Standard)
        && (tier.spot.is_some() || tier.best_effort.is_some())
    {
        tier.provisioning_model = None;
        notes.push("left out provisioningModel: STANDARD, which contradicts the cheaper tier beside it".into());
    }
    if tier.named().is_none() {
        tier.provisioning_model = Some(ProvisioningModel::Standard);
        notes.push("no tier is named, so this is on-demand: provisioningModel: STANDARD".into());
    }
}
