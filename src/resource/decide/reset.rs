//! Rebooting the VMs once for each new value of an annotation.

use jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;

use super::{
    inputs::Inputs,
    stage::is_owner,
    step::{Next, Pace, Step},
};
use crate::{
    api::{RESET_ANNOTATION, SET_RESET_ANNOTATION, digest, status::Status, time::after},
    cloud::Mutation,
    resource::shows_active,
};

const RESETS_REMEMBERED: usize = 64;
/// For this long after a requested reboot, a node that cannot be used is no cause for alarm.
const LONGEST_REBOOT: SignedDuration = SignedDuration::from_mins(10);

/// Status records the value before Google is called, so a crash loses a reboot but never repeats one.
pub fn reset(inputs: &Inputs, status: &mut Status) -> Option<Step> {
    if unseen_values(inputs, status).is_empty() && !inputs.memory.reset_owed {
        return None;
    }
    // A value that was there before the TPU was, as after a restore, asks for nothing.
    let was_active = inputs.object.status.as_ref().is_some_and(|stored| stored.active_time.is_some());
    let is_active = shows_active(status);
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
    if !unseen_values(inputs, status).is_empty() {
        status.reset_time = Some(inputs.now);
    }
    record_seen(inputs, status);
    Some(Step::Now(Next::Mutate(Mutation::Reset)))
}

pub fn record_seen(inputs: &Inputs, status: &mut Status) {
    let values = unseen_values(inputs, status);
    status.seen_resets.extend(values);
    let surplus = status.seen_resets.len().saturating_sub(RESETS_REMEMBERED);
    status.seen_resets.drain(..surplus);
}

/// When a reboot that may be going on should be over.
pub fn reboot_deadline(inputs: &Inputs, status: &Status) -> Option<Timestamp> {
    Some(after(status.reset_time?, LONGEST_REBOOT)).filter(|deadline| *deadline > inputs.now)
}

fn unseen_values(inputs: &Inputs, status: &Status) -> Vec<String> {
    let annotations = inputs.object.annotations();
    let values = [RESET_ANNOTATION, SET_RESET_ANNOTATION].into_iter().filter_map(|key| annotations.get(key));
    values.map(|value| digest(value, 12)).filter(|value| !status.seen_resets.contains(value)).collect()
}
