//! The consent to the on-demand price. A fallback that has not won goes as soon as the spec no longer calls for it.

use super::{
    SetInputs, confirm,
    effects::Effects,
    placement,
    replica::{Attempt, Candidate, Replica, Role},
    timeout,
};
use crate::{
    api::{reason::Reason, time::after},
    set::child::{Child, Origin},
};

pub fn cancel_unwanted(inputs: &SetInputs, replica: &mut Replica, effects: &mut Effects) {
    reinstate_leftovers(inputs, replica);
    let Some(attempt) = replica.attempt() else { return };
    let called_for =
        inputs.spec.falls_back() && timeout::deadline(inputs, attempt).is_some_and(|time| time <= inputs.now);
    let has_begun = attempt.last_fallback_joined.is_some();
    for candidate in replica.candidates() {
        let child = replica.child(candidate.serial);
        let unwanted = match (candidate.role, child.as_deref()) {
            (_, Some(child)) if child.has_done_its_job() => false,
            (Role::Variant(Origin::Fallback, _), _) => !called_for,
            // One that was taken back may have won long ago, so it goes only once it is known to be waiting.
            (Role::Leftover, Some(child)) if child.is_known_to_wait() => {
                let is_a_fallback = match child.origin {
                    Some(origin) => origin == Origin::Fallback,
                    // The first release left fallbacks among the leftovers, unmarked.
                    None => child.on_demand && has_begun && !called_for,
                };
                is_a_fallback && confirm::by_this_leader(inputs, child, effects)
            }
            _ => false,
        };
        if unwanted {
            cancel(inputs, replica, candidate, effects);
        }
    }
    if !called_for && let Some(attempt) = replica.attempt_mut() {
        attempt.last_fallback_joined = None;
    }
}

/// A fallback that was taken back while the spec had no place for it gets its place once there is one.
fn reinstate_leftovers(inputs: &SetInputs, replica: &mut Replica) {
    for leftover in replica.candidates().into_iter().filter(|candidate| candidate.role == Role::Leftover) {
        let Some(child) = replica.child(leftover.serial) else { continue };
        let Some(attempt) = replica.attempt_mut() else { return };
        if child.origin == Some(Origin::Fallback)
            && child.is_known_to_wait()
            && let Some(role) = placement::matching_role(inputs, attempt, &child, Origin::Fallback)
        {
            attempt.remove(leftover.serial);
            placement::add_existing(inputs, attempt, &child, role);
            attempt.waiting_since.get_or_insert(inputs.now);
        }
    }
}

pub fn cancel(inputs: &SetInputs, replica: &mut Replica, fallback: Candidate, effects: &mut Effects) {
    if let Some(child) = replica.child(fallback.serial).filter(|child| child.is_live()) {
        let what = format!("cancels the on-demand request {}, which the spec no longer calls for.", child.name);
        effects.normal(replica.number, Reason::FallbackCancelled, &what);
    }
    replica.let_go(inputs, fallback.serial);
}

/// For a child whose role is not known. One without the annotation is a fallback if nothing else explains its tier.
pub fn origin_of(inputs: &SetInputs, child: &Child) -> Origin {
    let is_placed = placement::matches_exactly(inputs, child);
    match child.origin {
        Some(origin) => origin,
        None if child.on_demand && child.revision == inputs.variants.revision && !is_placed => Origin::Fallback,
        None => Origin::Placement,
    }
}

/// A fallback that is taken back shows that the timeout had run out. Counting it anew would cancel the fallback.
pub fn restore_wait(inputs: &SetInputs, attempt: &mut Attempt) {
    let since = *attempt.waiting_since.get_or_insert(inputs.now);
    attempt.quota_wait_since = None;
    attempt.last_fallback_joined.get_or_insert(inputs.now);
    if let Some(deadline) = timeout::deadline(inputs, attempt)
        && deadline > inputs.now
    {
        attempt.waiting_since = Some(after(since, inputs.now.duration_since(deadline)));
    }
}
