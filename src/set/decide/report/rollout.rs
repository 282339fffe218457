//! Whether the TPUs that serve have yet to be replaced, and whether that needs a person. The phase shows neither.

use std::cmp::Reverse;

use super::explain;
use crate::{
    api::{problem::Problem, reason::Reason, set::UpdateType},
    quota::SiblingObstacle,
    set::{
        child::Child,
        decide::{
            inputs::Inputs,
            life::renewal::{self, Cause},
            replica::{Replica, Replicas, State},
        },
    },
};

/// A child that Kubernetes does not let the set change, a renewal that has no way left to its TPU, or a second request that
/// a replica cannot take back.
pub fn stalled(inputs: &Inputs, replicas: &Replicas) -> Option<Problem> {
    let refused = inputs.view.refused_changes.values().next().map(|why| Problem::new(Reason::CannotChange, why));
    refused.or_else(|| {
        replicas.values().find_map(|replica| failure(inputs, replica).or_else(|| lasting_hold(inputs, replica)))
    })
}

/// The request may be billing, and the replica starts no renewal meanwhile.
fn lasting_hold(inputs: &Inputs, replica: &Replica) -> Option<Problem> {
    replica.state.serving()?;
    let hold = inputs.view.holds.replicas.get(&replica.number).filter(|hold| hold.needs_a_person)?;
    Some(Problem::new(hold.reason.clone(), format!("Replica {} {}", replica.number, hold.message)))
}

/// A return to the cheap tier is no rollout: the spec is met however long that waits.
pub fn under_way(inputs: &Inputs, replicas: &Replicas) -> Option<String> {
    let outdated = replicas.values().filter(|replica| replica.is_outdated(inputs)).count();
    (outdated > 0 && inputs.spec.update_type() != UpdateType::OnDelete)
        .then(|| format!("{outdated} of {} replicas have yet to follow the new template.", replicas.len()))
}

fn failure(inputs: &Inputs, replica: &Replica) -> Option<Problem> {
    let State::Renewing(tpu, attempt) = &replica.state else { return None };
    let children = attempt.children();
    let will_ask_again = children.iter().filter_map(|it| it.outcome()).any(|it| inputs.spec.requeues_on(it.reason));
    let lasting_obstacle = |child: &Child| {
        inputs.view.obstacles.get(&child.key).filter(|obstacle| obstacle.is_lasting && obstacle.sibling == tpu.key)
    };
    let mut hopeful =
        attempt.candidates.iter().filter_map(|it| it.child.as_deref()).filter(|it| it.is_live() && !it.is_blocked());
    let too_small =
        hopeful.next().and_then(lasting_obstacle).filter(|_| hopeful.all(|it| lasting_obstacle(it).is_some()));
    if will_ask_again || (too_small.is_none() && explain::can_still_win(inputs, replica)) {
        return None;
    }
    let (failed, goal) = match renewal::cause(inputs, &replica.history, tpu)? {
        Cause::Surge => (Reason::UpdateFailed, "follow the new template"),
        Cause::Return => (Reason::ReturnFailed, "return to a cheaper tier"),
    };
    let lead = format!("Replica {} keeps {}, and cannot {goal}.", replica.number, tpu.name);
    if let Some(SiblingObstacle { quota, .. }) = too_small {
        let message = format!(
            "{lead} The ChipQuota {} has {} chips, which is too few for the old TPU and the new one. Raise it, or delete \
             qr/{} to give up the old one first.",
            quota.name, quota.chips, tpu.name
        );
        return Some(Problem::new(Reason::ExceedsQuota, message));
    }
    if let Some(blockage) = explain::blockage(inputs, replica) {
        return Some(Problem::new(blockage.reason, format!("{lead} {}", blockage.message)));
    }
    let (name, outcome) = children.iter().find_map(|child| Some((&child.name, child.outcome()?)))?;
    let message = format!(
        "{lead} Edit the template, or delete qr/{name} to ask again. That ended as {:?}: {}",
        outcome.reason, outcome.message
    );
    Some(Problem::new(failed, message))
}

/// What the replica's renewal waits for.
pub fn progress(inputs: &Inputs, replica: &Replica) -> Option<String> {
    let State::Renewing(tpu, attempt) = &replica.state else { return None };
    let progress = match attempt.children().into_iter().min_by_key(|child| Reverse(child.progress())) {
        Some(child) => format!("It waits for {}", explain::child_and_cause(&child)),
        None => explain::refusal(inputs, replica)?,
    };
    let awaited = match renewal::cause(inputs, &replica.history, tpu)? {
        Cause::Surge => "a TPU from the new template",
        Cause::Return => "a cheaper TPU",
    };
    Some(format!("Replica {} keeps {} until {awaited} is Ready. {progress}", replica.number, tpu.name))
}
