//! The assignment of a TPU that has ended, or is being evicted or deleted.
//!
//! A Run's script is stopped, and its reports are read, before the TPU is given back. So it cannot succeed unheard.

use jiff::SignedDuration;

use super::{POLLS_OF_PATIENCE, calls, ending, is_overdue, workers};
use crate::{
    api::{
        assignment::{AttemptOutcome, EndReason, ScriptEnd, Task},
        status::{OutcomeReason, Status},
        time::after,
    },
    cloud::{error::CloudError, lifecycle::Lifecycle},
    resource::decide::{inputs::Inputs, step::Step},
};

/// For the patch, the script's own shutdown, and a read: two minutes by default.
const POLLS_TO_STOP: i32 = 12;
/// How long a last read is tried for, unless its error is one that passes.
const POLLS_TO_READ: i32 = 3;

/// Returns a step while the request has to wait for that.
pub fn wind_up(inputs: &Inputs, status: &mut Status) -> Option<Step> {
    status.agent.iter_mut().for_each(|agent| agent.idle = false);
    workers::open(status)?;
    ending::record_reports(inputs, status);
    record_end(inputs, status);
    let step = await_reports(inputs, status);
    let is_down = status.state.as_ref().is_some_and(|state| matches!(Lifecycle::of(state), Lifecycle::Ended(_)));
    if step.is_none() && is_down && workers::open(status).is_some() {
        ending::clear(inputs, status);
    }
    step
}

/// The request is gone.
pub fn on_released(inputs: &Inputs, status: &mut Status) {
    if workers::open(status).is_some() {
        record_end(inputs, status);
        ending::clear(inputs, status);
    }
}

fn record_end(inputs: &Inputs, status: &mut Status) {
    let Some(assignment) = workers::open(status) else { return };
    let reason = match status.outcome.as_ref().map(|outcome| outcome.reason) {
        None | Some(OutcomeReason::Evicted) if status.eviction.is_some() => EndReason::Evicted,
        None => EndReason::GivenBack,
        Some(OutcomeReason::Preempted) => EndReason::Preempted,
        Some(OutcomeReason::Completed) => EndReason::Completed,
        Some(OutcomeReason::Released) => EndReason::Released,
        // The script never reached the TPU, so it is no fault that the Run could bring upon the next.
        Some(_) if status.agent.as_ref().is_some_and(|agent| agent.fault.is_some()) => EndReason::Withdrawn,
        Some(_) => EndReason::TpuFailed,
    };
    // What looked like a fault of the TPU was the beginning of its preemption.
    let is_explained = |end: &ScriptEnd| end.reason.is_fault_of_the_tpu() && reason == EndReason::Preempted;
    if assignment.end.as_ref().is_none_or(is_explained) {
        let message = match (&status.outcome, &status.eviction) {
            (Some(outcome), _) => outcome.message.clone(),
            (None, Some(eviction)) => eviction.describe(),
            (None, None) => "The TPU was given back.".into(),
        };
        ending::stop(inputs, status, ScriptEnd::new(reason, message, inputs.now));
    }
}

fn await_reports(inputs: &Inputs, status: &Status) -> Option<Step> {
    let assignment = workers::open(status)?;
    let is_being_evicted = status.eviction.is_some() && !status.has_ended();
    let has_a_run = assignment.task == Task::Run || inputs.view.orders.holder.is_some() || is_being_evicted;
    let may_succeed = assignment.verdict().is_none_or(|end| end.reason.outcome() == AttemptOutcome::Interrupted);
    if !has_a_run || !may_succeed {
        return None;
    }
    let stop_time = assignment.stop_time?;
    let ended_at = status.outcome.as_ref().map_or(stop_time, |outcome| outcome.time.max(stop_time));
    let is_gone = status.outcome.as_ref().is_some_and(|outcome| outcome.reason == OutcomeReason::Released);
    let may_be_up = matches!(status.state.as_ref().map(Lifecycle::of), Some(Lifecycle::Running | Lifecycle::Unknown));
    if !may_be_up || is_gone {
        // One try, since the VMs are gone or going.
        let was_asked = |node: &str| inputs.memory.agent.slice(node).is_some_and(|it| it.asked_at >= Some(ended_at));
        let have_all_been_asked = assignment.slices.iter().all(|slice| was_asked(&slice.node));
        return if have_all_been_asked { None } else { calls::read_since(inputs, status, ended_at) };
    }
    // The VMs are no quicker for a short poll.
    let patience = (inputs.policy.poll_interval * POLLS_TO_STOP).max(inputs.policy.settle_time * 2);
    let patience = if workers::are_single_use(inputs) { SignedDuration::ZERO } else { patience };
    let stop_ends = after(stop_time.max(inputs.policy.leader_since), patience);
    if inputs.now < stop_ends {
        return Some(calls::next(inputs, status, Some(stop_ends)));
    }
    let since = stop_ends.max(ended_at);
    // An outage does not use the tries up, since it keeps the TPU from being deleted too.
    let tried_since = since.max(inputs.memory.readable_again_at.unwrap_or(since));
    let mut errors = assignment.slices.iter().filter_map(|it| inputs.memory.agent.slice(&it.node)?.error.as_deref());
    let may_yet_work = errors.any(CloudError::is_passing) && !is_overdue(inputs, since, POLLS_OF_PATIENCE);
    calls::read_since(inputs, status, since).filter(|_| may_yet_work || !is_overdue(inputs, tried_since, POLLS_TO_READ))
}
