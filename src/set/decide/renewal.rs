//! An attempt beside a TPU that serves: to follow a new template under `Surge`, or to return from a fallback.
//!
//! Nothing here can cost the replica its TPU. Failures stop nothing and count as no requeue, and no timeout runs.

use jiff::Timestamp;

use super::{
    SetInputs,
    attempt::{candidate_children, forget_deleted_candidates},
    effects::Effects,
    fallback, placement,
    replica::{Replica, Role},
    requeue,
};
use crate::{
    api::{reason::Reason, set::UpdateType, time::after},
    set::child::{Child, Origin},
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Cause {
    Surge,
    Return,
}

/// Why the replica may have an attempt while it serves.
pub fn cause(inputs: &SetInputs, replica: &Replica) -> Option<Cause> {
    let serving = replica.serving_child()?;
    let is_outdated = serving.revision != inputs.variants.revision;
    if inputs.spec.update_type() == UpdateType::Surge && replica.updating && is_outdated {
        return Some(Cause::Surge);
    }
    return_time(inputs, &serving).map(|_| Cause::Return)
}

/// When the cheaper placements queue again, if this child is a fallback and the spec asks for that.
pub fn return_time(inputs: &SetInputs, serving: &Child) -> Option<Timestamp> {
    let patience = inputs.spec.return_after()?.get();
    let has_a_cheaper_way = inputs.variants.with_origin(Origin::Placement).iter().any(|it| !it.is_on_demand());
    if !has_a_cheaper_way || fallback::origin_of(inputs, serving) != Origin::Fallback {
        return None;
    }
    Some(after(serving.status.active_time?, patience))
}

/// Lets go of the candidates that the spec no longer calls for.
pub fn cancel_unwanted(inputs: &SetInputs, replica: &mut Replica, effects: &mut Effects) {
    // One that was restored without its status does not show yet how long it has served.
    if replica.serving_child().is_none_or(|child| !child.is_running()) {
        return;
    }
    let cause = cause(inputs, replica);
    replica.updating = cause == Some(Cause::Surge);
    for candidate in replica.candidates() {
        let child = replica.child(candidate.serial);
        let is_on_demand = match (&child, candidate.role) {
            (Some(child), _) => child.on_demand,
            (None, Role::Variant(origin, index)) => {
                inputs.variants.get(origin, index).is_none_or(|it| it.is_on_demand())
            }
            (None, Role::Leftover) => true,
        };
        if cause.is_none() || (cause == Some(Cause::Return) && is_on_demand) {
            replica.let_go(inputs, candidate.serial);
            if let Some(child) = child.filter(|child| child.is_live()) {
                let what = format!("keeps its TPU and cancels {}, which the spec no longer calls for.", child.name);
                effects.normal(replica.number, Reason::RenewalCancelled, &what);
            }
        }
    }
    if replica.candidates().is_empty() {
        replica.close_attempt();
    }
}

pub fn seek(inputs: &SetInputs, replica: &mut Replica, effects: &mut Effects) {
    let (Some(cause), Some(serving)) = (cause(inputs, replica), replica.serving_child()) else { return };
    let begins = replica.attempt().is_none();
    if begins
        && cause == Cause::Return
        && let Some(due) = return_time(inputs, &serving).filter(|due| *due > inputs.now)
    {
        return effects.requeue_at(due);
    }
    replica.open_renewal();
    forget_deleted_candidates(inputs, replica);
    retry_failed_candidates(inputs, replica, effects);
    placement::join(inputs, replica, Origin::Placement, effects);
    if begins && cause == Cause::Return && !replica.candidates().is_empty() {
        let what = format!("asks for a cheaper TPU again. The fallback {} serves until one is Ready.", serving.name);
        effects.normal(replica.number, Reason::Returning, &what);
    }
}

/// A candidate whose outcome is not in `requeue.when` stays, and the set's message shows it.
fn retry_failed_candidates(inputs: &SetInputs, replica: &mut Replica, effects: &mut Effects) {
    for child in candidate_children(replica) {
        let Some(outcome) = child.outcome().filter(|outcome| inputs.spec.requeues_on(outcome.reason)) else { continue };
        let Some(attempt) = replica.attempt_mut() else { return };
        let due = after(outcome.time, requeue::retry_delay(inputs, attempt));
        if due > inputs.now {
            effects.requeue_at(due);
        } else {
            attempt.remove(child.serial);
            attempt.failures = attempt.failures.saturating_add(1);
        }
    }
}
