//! The search for a TPU: placements join, fallbacks follow a timeout, and the first candidate that is Ready wins.

use std::sync::Arc;

use super::{
    SetInputs, confirm, demand,
    effects::Effects,
    placement, renewal,
    replica::{Attempt, Replica, ReplicaState, Role},
    requeue, timeout,
};
use crate::{
    api::{reason::Reason, set::UpdateType},
    set::child::{Child, Origin},
};

pub fn pick_winner(inputs: &SetInputs, replica: &mut Replica, effects: &mut Effects) {
    let candidates = candidate_children(replica);
    let replaced = replica.serving_child();
    let winner = match replica.serving() {
        None => first_to_win(inputs, &candidates, effects),
        // A TPU that works is given up only for one that is known to work.
        Some(_) => candidates.iter().find(|child| is_known_to_be_ready(inputs, child, effects)),
    };
    let Some(winner) = winner else { return };
    let attempt = return_attempt(inputs, replica, winner);
    replica.state = ReplicaState::Active { serving: Some(winner.serial), attempt };
    replica.updating = false;
    replica.last_zone = (inputs.spec.zones().len() > 1).then(|| winner.zone.clone());

    let losers = candidates.iter().filter(|child| child.is_live() && !replica.wants(child.serial)).count();
    let mut what = format!("has its TPU: {} in {}.", winner.name, winner.zone);
    if let Some(replaced) = replaced {
        what = format!("{what} It takes over from {}, which is deleted.", replaced.name);
    }
    if losers > 0 {
        what = format!("{what} Its other requests ({losers}) are deleted.");
    }
    effects.normal(replica.number, Reason::Won, &what);
}

/// A candidate whose job has ended before it was seen Ready wins too, or the job would run again elsewhere.
fn first_to_win<'a>(inputs: &SetInputs, candidates: &'a [Arc<Child>], effects: &mut Effects) -> Option<&'a Arc<Child>> {
    // A pool's TPU runs nothing before it has won, so its end is no reason to give up a rival.
    let has_a_live_one = candidates.iter().any(|child| child.is_live());
    if let Some(done) = candidates.iter().find(|child| child.has_done_its_job() && !(child.has_agent && has_a_live_one))
    {
        Some(done)
    } else if candidates.iter().any(|child| child.is_ready()) {
        candidates.iter().find(|child| is_known_to_be_ready(inputs, child, effects))
    } else {
        candidates.iter().find(|child| child.status.has_ended() && demand::is_busy(inputs, child))
    }
}

fn is_known_to_be_ready(inputs: &SetInputs, candidate: &Child, effects: &mut Effects) -> bool {
    candidate.is_ready() && confirm::by_this_leader(inputs, candidate, effects)
}

/// The cheaper requests keep their places in the queue if a return is due at once, or may have begun under an earlier set.
fn return_attempt(inputs: &SetInputs, replica: &Replica, winner: &Child) -> Option<Attempt> {
    if renewal::return_time(inputs, winner)? > inputs.now && winner.takes_over.is_none() {
        return None;
    }
    let mut attempt = Attempt::default();
    for candidate in replica.candidates() {
        if let Some(child) = replica.child(candidate.serial).filter(|child| child.is_accepted() && !child.on_demand) {
            placement::add_existing(inputs, &mut attempt, &child, candidate.role);
        }
    }
    (!attempt.candidates().is_empty()).then_some(attempt)
}

/// Moves a replica towards its next TPU.
pub fn seek(inputs: &SetInputs, replica: &mut Replica, effects: &mut Effects) {
    if replica.serving().is_some() {
        return renewal::seek(inputs, replica, effects);
    }
    // Recreate means that the old TPU is gone before the new one is asked for.
    let recreates = replica.updating && inputs.spec.update_type() == UpdateType::Recreate;
    if recreates && replica.candidates().is_empty() && replica.may_hold_a_request() {
        return;
    }
    // A TPU that was taken over has most likely won before, and only its nodes are yet to be read.
    if candidate_children(replica).iter().any(|child| child.takes_over.is_some() && child.may_be_running()) {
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
    if let Some(child) = terminal_child(inputs, replica, effects) {
        requeue::on_round_failed(inputs, replica, &child, effects);
        // The next round has only new candidates, so this goes no deeper.
        seek(inputs, replica, effects);
    }
}

pub fn candidate_children(replica: &Replica) -> Vec<Arc<Child>> {
    replica.candidates().iter().filter_map(|candidate| replica.child(candidate.serial)).collect()
}

/// A request that someone deletes frees its place, to be asked for again under a new name.
pub fn forget_deleted_candidates(inputs: &SetInputs, replica: &mut Replica) {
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
fn terminal_child(inputs: &SetInputs, replica: &Replica, effects: &mut Effects) -> Option<Arc<Child>> {
    let mut ended = Vec::new();
    let mut any_held_up = inputs.rebuild.first_obstacle(replica.number).is_some();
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
        // The round's end takes the blocked candidates with it.
        let has_no_request = |other: &Arc<Child>| confirm::has_no_request(inputs, other, effects);
        return candidate_children(replica).iter().all(has_no_request).then(|| child.clone());
    }
    // What is blocked or refused may clear by itself, so it keeps a replica going that would otherwise stop.
    if any_held_up { None } else { ended.first().cloned() }
}
