//! What an edit of one entry of `parameters` does to its replica.

use super::{SetInputs, effects::Effects, replica::Replica, usage::Usage};
use crate::api::reason::Reason;

/// A run that is going is left to end. If it then fails or is preempted, the edit takes effect.
pub fn follow_edit(inputs: &SetInputs, replica: &mut Replica, effects: &mut Effects) {
    let digest = inputs.spec.entry_digest(replica.number);
    if replica.parameters == digest || replica.has_finished() || may_have_begun(inputs, replica, effects) {
        return;
    }
    if replica.stop().is_some() || !replica.candidates().is_empty() {
        effects.normal(replica.number, Reason::Resumed, "starts again, because its parameters were edited.");
    }
    replica.start_over(inputs);
    replica.parameters = digest;
    replica.requeues = 0;
    replica.run_failures = 0;
    replica.usage = Usage { counted_until: Some(inputs.now), ..Usage::default() };
}

/// A request that looks queued may have been running for hours, if the operator was away or Google cannot be read.
fn may_have_begun(inputs: &SetInputs, replica: &Replica, effects: &mut Effects) -> bool {
    let mut accepted = replica.wanted_children();
    accepted.retain(|child| child.is_accepted());
    if replica.stop().is_some() || accepted.is_empty() {
        return false;
    }
    if inputs.now < inputs.policy.informed_at() {
        effects.requeue_at(inputs.policy.informed_at());
        return true;
    }
    accepted.iter().any(|child| child.is_running() || child.is_out_of_sync())
}
