//! What an edit of the template or the placements does to requests that exist.

use std::sync::Arc;

use super::{
    Replicas, SetInputs, attempt, confirm, demand,
    effects::Effects,
    fallback, placement,
    replica::{Candidate, Replica, Role},
    usage,
};
use crate::{
    api::{reason::Reason, set::UpdateType},
    set::child::{Child, Origin},
};

/// Candidates that may have a request stay, and all others start again from the new template.
pub fn follow_edit(inputs: &SetInputs, replica: &mut Replica, effects: &mut Effects) {
    if replica.revision == inputs.variants.revision {
        return;
    }
    replica.revision.clone_from(&inputs.variants.revision);
    if replica.stop().is_some() {
        return;
    }
    let mut candidates = replica.candidates();
    candidates
        .sort_by_key(|it| !replica.child(it.serial).is_some_and(|child| placement::matches_exactly(inputs, &child)));
    if let Some(attempt) = replica.attempt_mut() {
        for candidate in &candidates {
            attempt.remove(candidate.serial);
        }
    }
    for candidate in candidates {
        let Some(child) = replica.child(candidate.serial) else { continue };
        if !child.may_have_a_live_request() && !child.has_done_its_job() {
            continue;
        }
        let Some(attempt) = replica.attempt_mut() else { return };
        let origin = child.origin.unwrap_or(candidate.role.origin());
        match placement::matching_role(inputs, attempt, &child, origin) {
            Some(role) => placement::add_existing(inputs, attempt, &child, role),
            None if origin == Origin::Fallback && candidate.role != Role::Leftover && child.is_live() => {
                fallback::cancel(inputs, replica, candidate, effects);
            }
            None => placement::add_existing(inputs, attempt, &child, Role::Leftover),
        }
    }
    close_attempt_if_empty(inputs, replica);
}

/// A candidate from an older template starts again too, once it is known that Google has not accepted it.
pub fn drop_outdated_without_a_request(inputs: &SetInputs, replica: &mut Replica, effects: &mut Effects) {
    for child in attempt::candidate_children(replica) {
        if child.revision == inputs.variants.revision || child.status.name.is_some() || child.has_done_its_job() {
            continue;
        }
        if confirm::has_no_request(inputs, &child, effects) {
            replica.let_go(inputs, child.serial);
            close_attempt_if_empty(inputs, replica);
        } else if child.is_blocked()
            && child.origin != Some(Origin::Fallback)
            && let Some(attempt) = replica.attempt_mut()
        {
            // It may never be known, as in a project that can no longer be read. The edit must not wait for that.
            attempt.remove(child.serial);
            attempt.add(Candidate { serial: child.serial, role: Role::Leftover });
        }
    }
}

fn close_attempt_if_empty(inputs: &SetInputs, replica: &mut Replica) {
    if replica.candidates().is_empty() {
        replica.close_attempt();
        usage::count(inputs, replica);
    }
}

/// Whether it has a queued or running request from an older template.
pub fn is_outdated(inputs: &SetInputs, replica: &Replica) -> bool {
    let is_old = |child: &Arc<Child>| child.is_live() && child.revision != inputs.variants.revision;
    // A cache that lags may still show a stopped replica's record as live.
    replica.stop().is_none() && replica.wanted_children().iter().any(is_old)
}

/// Under `Recreate` and `Surge`, outdated requests that only wait are all replaced at once, and running ones one at a time.
pub fn roll_out(inputs: &SetInputs, replicas: &mut Replicas, effects: &mut Effects) {
    let mut one_is_updating = replicas.values().any(|replica| replica.updating);
    for replica in
        replicas.values_mut().filter(|replica| is_outdated(inputs, replica) && !replica.has_an_ownerless_child())
    {
        match inputs.spec.update_type() {
            UpdateType::OnDelete => return,
            UpdateType::Recreate => recreate(inputs, replica, !one_is_updating, effects),
            UpdateType::Surge => surge(inputs, replica, !one_is_updating, effects),
        }
        one_is_updating |= replica.updating;
    }
}

fn recreate(inputs: &SetInputs, replica: &mut Replica, has_turn: bool, effects: &mut Effects) {
    let outdated = outdated_children(inputs, replica);
    if outdated.iter().any(|child| child.may_be_running() && demand::is_busy(inputs, child)) {
        return;
    }
    if outdated.iter().any(|child| child.may_be_running()) {
        // An outdated TPU of a pool takes no Run, so nothing is gained by its waiting for a turn.
        if !has_turn && inputs.demand.is_none() {
            return;
        }
        replica.updating = true;
    } else if !confirm::all_since(inputs, &outdated, inputs.edited_at, effects) {
        return;
    }
    effects.normal(replica.number, Reason::Recreating, "is replaced, to follow the new template.");
    replace(inputs, replica, &outdated, effects);
}

fn surge(inputs: &SetInputs, replica: &mut Replica, has_turn: bool, effects: &mut Effects) {
    let mut outdated = outdated_children(inputs, replica);
    if let Some(serving) = outdated.iter().find(|child| Some(child.serial) == replica.serving())
        && has_turn
    {
        replica.updating = true;
        let what = format!("asks for a TPU from the new template. {} serves until that is Ready.", serving.name);
        effects.normal(replica.number, Reason::Surging, &what);
    }
    // While nothing serves, a TPU that is about to be Ready is worth more than the new template.
    outdated.retain(|child| match replica.serving() {
        Some(serving) => child.serial != serving,
        None => !child.may_be_running() && confirm::since(inputs, child, inputs.edited_at, effects),
    });
    replace(inputs, replica, &outdated, effects);
}

fn outdated_children(inputs: &SetInputs, replica: &Replica) -> Vec<Arc<Child>> {
    replica.wanted_children().into_iter().filter(|child| child.revision != inputs.variants.revision).collect()
}

fn replace(inputs: &SetInputs, replica: &mut Replica, children: &[Arc<Child>], effects: &mut Effects) {
    for child in children {
        replica.let_go(inputs, child.serial);
    }
    close_attempt_if_empty(inputs, replica);
    attempt::seek(inputs, replica, effects);
}
