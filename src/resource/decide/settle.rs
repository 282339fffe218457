//! Calls that may still take effect. Until they have settled, a GET that finds nothing proves nothing.

use jiff::{SignedDuration, Timestamp};

use super::inputs::Inputs;
use crate::{
    api::{
        status::Status,
        time::{after, earliest},
    },
    resource::memory::{AcceptedCall, OperationState},
};

/// Whether this reconcile's GET began late enough to prove that nothing will appear.
pub fn is_settled(inputs: &Inputs, status: &Status) -> bool {
    inputs.observations.lookup.as_ref().is_some_and(|lookup| lookup.started >= settled_at(inputs, status))
}

/// A call without a clear answer may still land, and so may any call of the previous leader.
pub fn settled_at(inputs: &Inputs, status: &Status) -> Timestamp {
    let create_sent = unrecorded_create(inputs, status).map(|create| create.answered_at);
    let doubts = [inputs.memory.unclear_at, create_sent, status.leader_time, last_chance_to_create(inputs, status)];
    let last_doubt = doubts.into_iter().flatten().fold(inputs.policy.leader_since, Timestamp::max);
    after(last_doubt, inputs.policy.settle_time)
}

/// If two processes lead for a moment, neither knows the other's calls. But the object shows until
/// when a create could have been sent.
fn last_chance_to_create(inputs: &Inputs, status: &Status) -> Option<Timestamp> {
    if !inputs.may_have_created() {
        return None;
    }
    // The deletion time is rounded down to the second.
    let deletion = inputs.object.metadata.deletion_timestamp.as_ref();
    let deleted_by = deletion.map(|time| after(time.0, SignedDuration::from_secs(1)));
    earliest([status.create_time, status.outcome.as_ref().map(|outcome| outcome.time), deleted_by])
}

/// An operation that never ends, or cannot be read, must not hold us for ever.
pub fn operation_state(inputs: &Inputs, call: &AcceptedCall) -> OperationState {
    let patience = (inputs.policy.poll_interval * 60).max(inputs.policy.settle_time);
    if call.state == OperationState::Running && inputs.now >= after(call.answered_at, patience) {
        return OperationState::Forgotten;
    }
    call.state
}

/// Our create, while its operation runs and its request has not been recorded.
pub fn running_create<'a>(inputs: &Inputs<'a>, status: &Status) -> Option<&'a AcceptedCall> {
    unrecorded_create(inputs, status).filter(|create| operation_state(inputs, create) == OperationState::Running)
}

fn unrecorded_create<'a>(inputs: &Inputs<'a>, status: &Status) -> Option<&'a AcceptedCall> {
    if status.name.is_some() { None } else { inputs.memory.create.as_ref() }
}
