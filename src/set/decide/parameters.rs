//! What an edit of one entry of `parameters` does to its replica.

use super::{SetInputs, confirm, effects::Effects, replica::Replica, usage::Usage};
use crate::api::reason::Reason;

/// A run that is going is left to end. If it then fails or is preempted, the edit takes effect.
pub fn follow_edit(inputs: &SetInputs, replica: &mut Replica, effects: &mut Effects) {
    if !edit_is_pending(inputs, replica) || replica.has_finished() || may_have_begun(inputs, replica, effects) {
        return;
    }
    if replica.stop().is_some() || !replica.candidates().is_empty() {
        effects.normal(replica.number, Reason::Resumed, "starts again, because its parameters were edited.");
    }
    replica.start_over(inputs);
    replica.parameters = inputs.spec.entry_digest(replica.number);
    replica.requeues = 0;
    replica.run_failures = 0;
    replica.usage = Usage { counted_until: Some(inputs.now), ..Usage::default() };
}

/// Meanwhile it gets no new child, which would run the new entry and be recorded as the old.
pub fn edit_is_pending(inputs: &SetInputs, replica: &Replica) -> bool {
    replica.parameters != inputs.spec.entry_digest(replica.number)
}

/// A request that looks queued may have been running for hours, if the operator was away or Google cannot be read.
fn may_have_begun(inputs: &SetInputs, replica: &Replica, effects: &mut Effects) -> bool {
    let children = replica.wanted_children();
    replica.stop().is_none()
        && (children.iter().any(|child| child.may_be_running())
            || !confirm::all_since(inputs, &children, inputs.edited_at, effects))
}
