//! Rebooting the VMs once for each new value of an annotation.

use kube::ResourceExt;

use super::{
    inputs::Inputs,
    stage::is_owner,
    step::{Next, Pace, Step},
};
use crate::{
    api::{RESET_ANNOTATION, digest, status::Status},
    cloud::{Mutation, wire::RequestState},
};

const RESETS_REMEMBERED: usize = 64;

/// Status records the value before Google is called, so a crash loses a reboot but never repeats one.
pub fn reset(inputs: &Inputs, status: &mut Status) -> Option<Step> {
    if unseen_value(inputs, status).is_none() && !inputs.memory.reset_owed {
        return None;
    }
    // A value that was there before the TPU was, as after a restore, asks for nothing.
    let was_active = inputs.object.status.as_ref().is_some_and(|stored| stored.active_time.is_some());
    let is_active = status.state.as_ref().map(RequestState::of) == Some(RequestState::Active);
    if !(was_active && is_active && is_owner(inputs.object, status)) {
        record_seen(inputs, status);
        return None;
    }
    if inputs.observations.has_tried(Mutation::Reset) {
        return Some(Step::BackOff(Pace::Soon));
    }
    if inputs.observations.lookup.is_none() {
        return Some(Step::GetBefore(Mutation::Reset));
    }
    record_seen(inputs, status);
    Some(Step::Now(Next::Mutate(Mutation::Reset)))
}

pub fn record_seen(inputs: &Inputs, status: &mut Status) {
    if let Some(value) = unseen_value(inputs, status) {
        status.seen_resets.push(value);
    }
    let surplus = status.seen_resets.len().saturating_sub(RESETS_REMEMBERED);
    status.seen_resets.drain(..surplus);
}

fn unseen_value(inputs: &Inputs, status: &Status) -> Option<String> {
    let value = digest(inputs.object.annotations().get(RESET_ANNOTATION)?, 12);
    (!status.seen_resets.contains(&value)).then_some(value)
}
