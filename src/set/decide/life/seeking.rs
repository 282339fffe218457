//! `Idle` and `Seeking`: placements join, fallbacks follow a timeout, and the first candidate that is Ready wins.

use std::sync::Arc;

use super::{context::Context, fallback, limits, placement, requeue, swap, timeout, update, winner};
use crate::{
    api::set::UpdateType,
    set::{
        child::{Child, Origin, Progress},
        decide::replica::{Attempt, State},
    },
};

pub fn start(cx: &mut Context) -> State {
    match limits::give_everything_back(cx) {
        Some(next) => next,
        None if cx.allowance.may_ask && !awaits_the_old_tpu(cx) => State::Seeking(Attempt::default()),
        None => State::Idle,
    }
}

pub fn seek(cx: &mut Context, mut attempt: Attempt) -> State {
    update::drop_outdated_without_a_request(cx, &mut attempt);
    fallback::cancel_unwanted(cx, &mut attempt);
    update::recreate_before_a_win(cx, &mut attempt);
    // A win comes before the limits, so that a job which has just ended by itself is recorded as that.
    if let Some(next) = winner::of_a_search(cx, &attempt).or_else(|| limits::give_everything_back(cx)) {
        return next;
    }
    requeue::forget_evicted(cx, &mut attempt);
    for child in attempt.children() {
        if requeue::replaces_unhealthy(cx, &child) {
            attempt.remove(child.serial);
        }
    }
    if cx.allowance.may_ask {
        update::replace_candidates(cx, &mut attempt);
    }
    let is_empty = attempt.candidates.is_empty();
    // A TPU that was taken over or restored has most likely won before, and only its nodes are yet to be read.
    let is_from_before =
        |child: &Child| child.takes_over.is_some() || (child.is_taken_back && child.progress() != Progress::Unhealthy);
    let is_about_to_win = attempt.children().iter().any(|child| is_from_before(child) && child.may_be_running());
    if !cx.allowance.may_ask || is_about_to_win || (is_empty && awaits_the_old_tpu(cx)) {
        return if is_empty && attempt.waiting_since.is_none() { State::Idle } else { State::Seeking(attempt) };
    }
    ask(cx, attempt)
}

/// Under `Recreate`, the old TPU is gone before the new one is asked for.
fn awaits_the_old_tpu(cx: &Context) -> bool {
    let recreates = cx.history.updating && cx.inputs.spec.update_type() == UpdateType::Recreate;
    recreates && cx.children.iter().any(|child| child.may_hold_a_request())
}

fn ask(cx: &mut Context, mut attempt: Attempt) -> State {
    attempt.waiting_since.get_or_insert(cx.inputs.now);
    timeout::leave_out_quota_wait(cx.inputs, &mut attempt);
    let timed_out = timeout::has_run_out(cx, &attempt);
    if timed_out && !cx.inputs.spec.falls_back() {
        return timeout::give_up(cx);
    }
    if attempt.retry_at.is_some_and(|time| !cx.has_come(time)) {
        return State::Seeking(attempt);
    }
    attempt.retry_at = None;
    requeue::retry_failed_candidates(cx, &mut attempt, Origin::Placement);
    requeue::retry_failed_candidates(cx, &mut attempt, Origin::Fallback);
    attempt.forget_deleted();
    placement::join(cx, &mut attempt, Origin::Placement, None);
    if timed_out {
        placement::join(cx, &mut attempt, Origin::Fallback, None);
        swap::make_way_for_a_fallback(cx, &mut attempt);
    }
    let Some(child) = last_to_fail(cx, &attempt) else { return State::Seeking(attempt) };
    match requeue::after_a_failed_round(cx, &attempt, child) {
        // The next round has only new candidates, so this goes no deeper.
        State::Seeking(next_round) => ask(cx, next_round),
        stopped => stopped,
    }
}

/// The child whose outcome is the round's, once no candidate is left that could win.
fn last_to_fail(cx: &mut Context, attempt: &Attempt) -> Option<Arc<Child>> {
    let inputs = cx.inputs;
    let mut ended = Vec::new();
    let mut any_held_up = !inputs.view.holds.zones.is_empty();
    for candidate in &attempt.candidates {
        match &candidate.child {
            Some(child) if child.outcome().is_some() => ended.push(child.clone()),
            Some(child) if child.is_blocked() => any_held_up = true,
            None if candidate.refusal(inputs).is_some() => any_held_up = true,
            Some(_) | None => return None,
        }
    }
    let is_requeued = |child: &&Arc<Child>| child.outcome().is_some_and(|it| inputs.spec.requeues_on(it.reason));
    if let Some(child) = ended.iter().find(is_requeued) {
        // The round's end takes the blocked candidates with it.
        return attempt.children().iter().all(|other| cx.effects.confirm.has_no_request(other)).then(|| child.clone());
    }
    // What is blocked or refused may clear by itself, so it keeps a replica going that would otherwise stop.
    if any_held_up { None } else { ended.first().cloned() }
}
