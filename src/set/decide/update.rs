//! What an edit of the template or the placements does to requests that exist.

use std::sync::Arc;

use super::{
    Replicas, SetInputs, attempt,
    effects::Effects,
    fallback, placement,
    replica::{Replica, Role},
};
use crate::{
    api::reason::Reason,
    set::child::{Child, Origin},
};

/// Candidates that Google has accepted stay, and all others start again from the new template.
pub fn follow_edit(inputs: &SetInputs, replica: &mut Replica, effects: &mut Effects) {
    if replica.revision == inputs.variants.revision {
        return;
    }
    replica.revision.clone_from(&inputs.variants.revision);
    if replica.serving().is_some() || replica.stop().is_some() {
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
        if !child.is_accepted() && !child.has_done_its_job() {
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
    if replica.candidates().is_empty() {
        replica.start_over(inputs);
    }
}

/// Whether it has a queued or running request from an older template.
pub fn is_outdated(inputs: &SetInputs, replica: &Replica) -> bool {
    let is_old = |child: &Arc<Child>| child.is_live() && child.revision != inputs.variants.revision;
    // A cache that lags may still show a stopped replica's record as live.
    replica.stop().is_none() && replica.wanted_children().iter().any(is_old)
}

/// Under `Recreate`, outdated requests that only wait are all replaced at once, and running ones one at a time.
pub fn recreate(inputs: &SetInputs, replicas: &mut Replicas, effects: &mut Effects) {
    if !inputs.spec.recreates() {
        return;
    }
    let mut one_is_updating = replicas.values().any(|replica| replica.updating);
    for replica in replicas.values_mut().filter(|replica| is_outdated(inputs, replica)) {
        if replica.wanted_children().iter().any(|child| child.is_running()) {
            if one_is_updating {
                continue;
            }
            one_is_updating = true;
            replica.updating = true;
        }
        effects.normal(replica.number, Reason::Recreating, "is replaced, to follow the new template.");
        for child in replica.wanted_children() {
            if child.revision != inputs.variants.revision {
                replica.let_go(inputs, child.serial);
            }
        }
        if replica.candidates().is_empty() {
            replica.start_over(inputs);
        }
        attempt::seek(inputs, replica, effects);
    }
}
