//! The search for a TPU: placements join, fallbacks follow a timeout, and the first candidate that is Ready wins.

use std::sync::Arc;

use super::{
    SetInputs,
    effects::Effects,
    placement,
    replica::{Replica, ReplicaState, Role},
    requeue, timeout,
};
use crate::{
    api::reason::Reason,
    set::child::{Child, Origin},
};

/// A candidate whose job has ended before it was seen Ready wins too, or the job would run again elsewhere.
pub fn pick_winner(replica: &mut Replica, effects: &mut Effects) {
    let candidates = candidate_children(replica);
    let done = candidates.iter().find(|child| child.has_done_its_job());
    let ready = || candidates.iter().find(|child| child.is_ready());
    let failed = || candidates.iter().find(|child| child.has_failed_its_run());
    let Some(winner) = done.or_else(ready).or_else(failed) else { return };
    replica.state = ReplicaState::Active { serving: Some(winner.serial), attempt: None };
    replica.updating = false;

    let losers = candidates.iter().filter(|child| child.is_live() && child.serial != winner.serial).count();
    let rest = if losers == 0 { String::new() } else { format!(" Its other requests ({losers}) are deleted.") };
    effects.normal(replica.number, Reason::Won, &format!("has its TPU: {} in {}.{rest}", winner.name, winner.zone));
}

/// Moves a replica that has no TPU towards one.
pub fn seek(inputs: &SetInputs, replica: &mut Replica, effects: &mut Effects) {
    // Recreate means that the old TPU is gone before the new one is asked for.
    if replica.updating && replica.candidates().is_empty() && replica.may_hold_a_request() {
        return;
    }
    let Some(attempt) = replica.open_attempt() else { return };
    attempt.waiting_since.get_or_insert(inputs.now);
    let retry_at = attempt.retry_at.filter(|time| *time > inputs.now);
    attempt.retry_at = retry_at;

    timeout::leave_out_quota_wait(inputs, replica);
    let timed_out = timeout::has_run_out(inputs, replica, effects);
    if timed_out && !inputs.spec.falls_back() {
        return timeout::give_up(inputs, replica, effects);
    }
    if let Some(retry_at) = retry_at {
        return effects.requeue_at(retry_at);
    }
    requeue::retry_failed_candidates(inputs, replica, Origin::Placement, effects);
    requeue::retry_failed_candidates(inputs, replica, Origin::Fallback, effects);
    forget_deleted_candidates(inputs, replica);
    placement::join(inputs, replica, Origin::Placement, effects);
    if timed_out {
        placement::join(inputs, replica, Origin::Fallback, effects);
    }
    if let Some(child) = terminal_child(inputs, replica) {
        requeue::on_round_failed(inputs, replica, &child, effects);
        // The next round has only new candidates, so this goes no deeper.
        seek(inputs, replica, effects);
    }
}

pub fn candidate_children(replica: &Replica) -> Vec<Arc<Child>> {
    replica.candidates().iter().filter_map(|candidate| replica.child(candidate.serial)).collect()
}

/// A request that someone deletes frees its place, to be asked for again under a new name.
fn forget_deleted_candidates(inputs: &SetInputs, replica: &mut Replica) {
    for candidate in replica.candidates() {
        let deleted = match replica.child(candidate.serial) {
            Some(child) => child.deleting,
            // Any other is about to be created.
            None => candidate.role == Role::Leftover,
        };
        if deleted {
            replica.let_go(inputs, candidate.serial);
        }
    }
}

/// The child whose outcome is the round's, once no candidate is left that could win.
fn terminal_child(inputs: &SetInputs, replica: &Replica) -> Option<Arc<Child>> {
    let mut ended = Vec::new();
    let mut any_held_up = false;
    for candidate in replica.candidates() {
        match replica.child(candidate.serial) {
            Some(child) if child.outcome().is_some() => ended.push(child),
            Some(child) if child.is_blocked() => any_held_up = true,
            None if inputs.refusals.contains_key(&candidate.serial) => any_held_up = true,
            Some(_) | None => return None,
        }
    }
    let is_requeued = |child: &&Arc<Child>| child.outcome().is_some_and(|it| inputs.spec.requeues_on(it.reason));
    if let Some(child) = ended.iter().find(is_requeued) {
        return Some(child.clone());
    }
    // What is blocked or refused may clear by itself, so it keeps a replica going that would otherwise stop.
    if any_held_up { None } else { ended.first().cloned() }
}
