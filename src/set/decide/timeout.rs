//! `wait.timeout`.

use jiff::Timestamp;

use super::{
    SetInputs,
    attempt::candidate_children,
    confirm,
    effects::Effects,
    replica::{Attempt, Replica},
    stop,
};
use crate::api::{
    set_status::{Stop, StopReason},
    status::OutcomeReason,
    time::after,
};

/// It counts from when the replica began to wait, or from when its time window opens.
pub fn deadline(inputs: &SetInputs, attempt: &Attempt) -> Option<Timestamp> {
    let (timeout, _) = inputs.spec.timeout()?;
    let since = attempt.waiting_since?;
    let window_opens = inputs.spec.template.spec.request.window_opens(since).unwrap_or(since);
    let deadline = after(since.max(window_opens), timeout.get());
    attempt.quota_wait_since.is_none_or(|paused| deadline <= paused).then_some(deadline)
}

/// Stops the clock while the replica waits only for a `ChipQuota`, and starts it again afterwards.
pub fn leave_out_quota_wait(inputs: &SetInputs, replica: &mut Replica) {
    let mut hopefuls = candidate_children(replica);
    // A child that is new has yet to say what it waits for.
    hopefuls.retain(|child| child.is_live() && !child.is_blocked() && child.status.phase.is_some());
    let has_a_new_child = replica.candidates().iter().any(|candidate| match replica.child(candidate.serial) {
        Some(child) => child.status.phase.is_none(),
        None => !inputs.refusals.contains_key(&candidate.serial),
    });
    let Some(attempt) = replica.attempt_mut() else { return };
    if hopefuls.is_empty() && has_a_new_child {
        return;
    }
    if !hopefuls.is_empty() && hopefuls.iter().all(|child| child.waits_for_a_chip_quota()) {
        attempt.quota_wait_since.get_or_insert(inputs.now);
    } else if let Some(paused) = attempt.quota_wait_since.take() {
        attempt.waiting_since = attempt.waiting_since.map(|since| after(since, inputs.now.duration_since(paused)));
    }
}

/// If it has not yet, this asks for another decision when it does.
pub fn has_run_out(inputs: &SetInputs, replica: &Replica, effects: &mut Effects) -> bool {
    let Some(attempt) = replica.attempt() else { return false };
    let Some(deadline) = deadline(inputs, attempt) else { return false };
    if deadline > inputs.now {
        effects.requeue_at(deadline);
        return false;
    }
    // A request that looks queued may have been Ready for hours. Neither a cancellation nor the on-demand price may
    // follow from that. But a zone that cannot be read is no reason to hold up a fallback that has begun.
    attempt.last_fallback_joined.is_some()
        || confirm::all_since(inputs, &candidate_children(replica), deadline.max(inputs.edited_at), effects)
}

pub fn give_up(inputs: &SetInputs, replica: &mut Replica, effects: &mut Effects) {
    let Some((timeout, _)) = inputs.spec.timeout() else { return };
    let message =
        format!("No TPU was Ready within wait.timeout ({timeout}). Raise it, or edit the template, to go on.");
    replica.record_outcome(inputs, OutcomeReason::Expired, &message);
    let timeout_seconds = Some(timeout.get().as_secs());
    stop::stop(inputs, replica, Stop { timeout_seconds, ..Stop::new(StopReason::TimedOut) }, effects);
}
