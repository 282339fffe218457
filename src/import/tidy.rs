//! From a request as Google has it to one as tpuq takes it.

use jiff::Timestamp;

use super::{Notes, Style};
use crate::{
    api::{
        names::CloudId,
        request::{ProvisioningModel, TierFields},
        resource::QueuedResourceSpec,
        time::{DurationSpec, TimeSpec},
    },
    resource::identity::mark_in,
};

/// Leaves out what goes without saying, and what tpuq must choose for itself.
pub fn tidy(spec: &mut QueuedResourceSpec, style: Style, notes: &mut Notes) {
    name_the_tier(&mut spec.request.tier, notes);
    for span in spec.request.durations_mut() {
        *span = DurationSpec::tidy(span.get()).unwrap_or_else(|| span.clone());
    }
    let run_ends = spec.request.run_duration.as_ref().and_then(|run| run.termination_time.as_ref()).map(TimeSpec::get);
    for time in [spec.request.window_closes(), run_ends].into_iter().flatten() {
        if time < Timestamp::now() {
            notes.push(format!("{time} has passed, so the request would end at once; write a later time"));
        } else if style == Style::Set {
            notes.push(format!("the set stops asking at {time}; only a duration starts again with each request"));
        }
    }
    if spec.project.is_none() {
        notes.push("no project is named, so the operator's default applies; --project names one".into());
    }

    let id = spec.queued_resource_id.clone();
    let mut names = Vec::new();
    let generated = |id: &mut CloudId| mark_in(id.as_str()).is_some();
    names.extend(spec.queued_resource_id.take_if(|id| style == Style::Set || generated(id)));
    if let Some(entry) = spec.request.node_spec_mut() {
        let slices = entry.multislice_params.as_mut().or(entry.multi_node_params.as_mut().map(|it| &mut it.slices));
        // A prefix is sent only if it is written, so one that was is kept for as long as the ID is.
        let implied = slices.is_none() || spec.queued_resource_id.is_none();
        let node_name = slices.map_or(&mut entry.node_id, |slices| &mut slices.node_id_prefix);
        node_name.take_if(|name| implied && Some(&*name) == id.as_ref());
        names.extend(node_name.take_if(|_| style == Style::Set));

        let labels =
            entry.node.labels.iter_mut().flat_map(|labels| labels.extract_if(.., |key, _| key.starts_with("tpuq-")));
        let ours: Vec<_> = labels.map(|(key, _)| key).collect();
        notes.extend(
            (!ours.is_empty()).then(|| format!("left out the labels that tpuq sets itself: {}", ours.join(", "))),
        );
        entry.node.labels.take_if(|labels| labels.is_empty());
    }
    notes.extend(
        names.iter().map(|name| format!("cannot carry over the name {name}: tpuq generates one for each request")),
    );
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
