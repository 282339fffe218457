//! What follows when a request ends: the replica asks again, at once or after a back-off, or it stops.

use jiff::SignedDuration;

use super::{
    SetInputs,
    attempt::candidate_children,
    effects::Effects,
    placement,
    replica::{Attempt, Replica, Role},
    stop, timeout, usage,
};
use crate::{
    api::{
        reason::Reason,
        set_status::{Stop, StopReason},
        status::{Outcome, OutcomeReason},
        time::{after, earliest},
    },
    backoff::backoff,
    set::child::{Child, Origin},
};

/// The child that served the replica has an outcome.
pub fn on_serving_ended(inputs: &SetInputs, replica: &mut Replica, child: &Child, effects: &mut Effects) {
    let Some(outcome) = child.outcome() else { return };
    replica.let_go(inputs, child.serial);
    replica.record_child_outcome(outcome);
    // Whether the work goes on is judged for each Run. A TPU is sought for as long as any wants one.
    if inputs.demand.is_some() {
        replica.requeues = 0;
        if child.has_agent {
            effects.requeues = effects.requeues.saturating_add(1);
            let what = format!("asks again: {} ended as {:?}.", child.name, outcome.reason);
            effects.warning(replica.number, Reason::Requeued, &what);
        }
        return;
    }
    match reason_to_stop(inputs, replica, outcome.reason) {
        Some(reason) => stop_with_record(inputs, replica, reason, child, effects),
        None => ask_again(replica, child, outcome, "asks again", effects),
    }
}

/// No candidate is left that could win, and this child's outcome is the round's.
pub fn on_round_failed(inputs: &SetInputs, replica: &mut Replica, child: &Child, effects: &mut Effects) {
    let Some(outcome) = child.outcome() else { return };
    let waiting_since = replica.attempt().and_then(|attempt| attempt.waiting_since);
    let was_preempted_in_this_wait = replica.last_outcome.as_ref().is_some_and(|last| {
        last.reason == OutcomeReason::Preempted && waiting_since.is_some_and(|since| last.time > since)
    });
    if let Some(attempt) = replica.attempt_mut() {
        attempt.end_round();
    }
    usage::count(inputs, replica);
    replica.record_child_outcome(outcome);
    if let Some(reason) = reason_to_stop(inputs, replica, outcome.reason) {
        return stop_with_record(inputs, replica, reason, child, effects);
    }
    let Some(attempt) = replica.attempt_mut() else { return };
    // Preemptions before Ready that keep coming are failures like any other.
    if outcome.reason == OutcomeReason::Preempted && !was_preempted_in_this_wait {
        attempt.failures = 0;
        return ask_again(replica, child, outcome, "asks again", effects);
    }
    let delay = retry_delay(inputs, attempt);
    attempt.failures = attempt.failures.saturating_add(1);
    // A timeout that falls into the back-off must not be kept waiting by it.
    let timeout = timeout::deadline(inputs, attempt).filter(|time| *time > inputs.now);
    attempt.retry_at = earliest([Some(after(inputs.now, delay)), timeout]);
    ask_again(replica, child, outcome, &format!("asks again in {delay:#}"), effects);
}

/// While a rival stays queued the round goes on, perhaps for days. A candidate that failed then frees
/// its place after a back-off, once all of its kind have had their turn.
pub fn retry_failed_candidates(inputs: &SetInputs, replica: &mut Replica, origin: Origin, effects: &mut Effects) {
    let Some(attempt) = replica.attempt() else { return };
    let all_have_joined = inputs.variants.with_origin(origin).iter().all(|variant| {
        attempt.has(Role::Variant(origin, variant.index)) || !placement::may_join(inputs, replica, variant)
    });
    if !all_have_joined || !candidate_children(replica).iter().any(|child| child.is_accepted()) {
        return;
    }
    for candidate in replica.candidates() {
        let Some(child) = replica.child(candidate.serial) else { continue };
        let Some(outcome) = child.outcome() else { continue };
        let is_of_this_kind = matches!(candidate.role, Role::Variant(own, _) if own == origin);
        if !is_of_this_kind || reason_to_stop(inputs, replica, outcome.reason).is_some() {
            continue;
        }
        let Some(attempt) = replica.attempt_mut() else { return };
        let due = after(outcome.time, retry_delay(inputs, attempt));
        if due > inputs.now {
            effects.requeue_at(due);
            continue;
        }
        attempt.remove(child.serial);
        attempt.failures = attempt.failures.saturating_add(1);
        count(replica, effects);
        replica.record_child_outcome(outcome);
        let what = format!("asks again in {}: {} ended as {:?}.", child.zone, child.name, outcome.reason);
        effects.warning(replica.number, Reason::Requeued, &what);
    }
}

/// Why the replica may not ask again after this outcome.
pub fn reason_to_stop(inputs: &SetInputs, replica: &Replica, outcome: OutcomeReason) -> Option<StopReason> {
    if inputs.spec.requeues_on(outcome) { exhausted(inputs, replica) } else { Some(StopReason::NotRequeued) }
}

/// Why the replica may not ask again after any outcome.
pub fn exhausted(inputs: &SetInputs, replica: &Replica) -> Option<StopReason> {
    let limit = inputs.spec.requeue.as_ref().and_then(|requeue| requeue.limit);
    window_closed(inputs).or(limit.filter(|limit| replica.requeues >= *limit).map(|_| StopReason::RequeueLimit))
}

fn window_closed(inputs: &SetInputs) -> Option<StopReason> {
    let request = &inputs.spec.template.spec.request;
    let run_ends = request.run_duration.as_ref().and_then(|run| Some(run.termination_time.as_ref()?.get()));
    let has_closed = earliest([request.window_closes(), run_ends]).is_some_and(|end| end <= inputs.now);
    has_closed.then_some(StopReason::WindowClosed)
}

pub fn count(replica: &mut Replica, effects: &mut Effects) {
    replica.requeues = replica.requeues.saturating_add(1);
    effects.requeues = effects.requeues.saturating_add(1);
}

pub fn retry_delay(inputs: &SetInputs, attempt: &Attempt) -> SignedDuration {
    let poll = inputs.policy.poll_interval;
    backoff(poll, poll * 60, attempt.failures)
}

fn ask_again(replica: &mut Replica, child: &Child, outcome: &Outcome, when: &str, effects: &mut Effects) {
    count(replica, effects);
    let what = format!("{when} (requeue {}): {} ended as {:?}.", replica.requeues, child.name, outcome.reason);
    effects.warning(replica.number, Reason::Requeued, &what);
}

fn stop_with_record(
    inputs: &SetInputs,
    replica: &mut Replica,
    reason: StopReason,
    record: &Child,
    effects: &mut Effects,
) {
    stop::stop(inputs, replica, Stop { record: Some(record.serial.to_stored()), ..Stop::new(reason) }, effects);
}
