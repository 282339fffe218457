//! Whether the TPUs that serve have yet to be replaced, and whether that needs a person. The phase shows neither.

use super::{
    Replicas, SetInputs,
    adoption::Adoptions,
    attempt::candidate_children,
    explain,
    renewal::{self, Cause},
    replica::Replica,
    update,
};
use crate::api::{conditions::Summary, reason::Reason, set::UpdateType};

/// What the condition `Reconciling` or `Stalled` says.
pub struct Rollout {
    pub summary: Summary,
    pub reason: Reason,
    pub message: String,
}

/// A child that Kubernetes does not let the set change, or a renewal that has no way left to its TPU.
pub fn stalled(inputs: &SetInputs, adoptions: &Adoptions, replicas: &Replicas) -> Option<Rollout> {
    let refused = inputs.refused_changes.values().next().map(|message| (Reason::CannotChange, message.clone()));
    let (reason, message) = refused.or_else(|| replicas.values().find_map(|it| failure(inputs, adoptions, it)))?;
    Some(Rollout { summary: Summary::Stalled, reason, message })
}

/// A return to the cheap tier is not one: the spec is met however long that waits.
pub fn under_way(inputs: &SetInputs, replicas: &Replicas) -> Option<Rollout> {
    let outdated = replicas.values().filter(|replica| update::is_outdated(inputs, replica)).count();
    if outdated == 0 || inputs.spec.update_type() == UpdateType::OnDelete {
        return None;
    }
    let message = format!("{outdated} of {} replicas have yet to follow the new template.", replicas.len());
    Some(Rollout { summary: Summary::Reconciling, reason: Reason::Updating, message })
}

fn failure(inputs: &SetInputs, adoptions: &Adoptions, replica: &Replica) -> Option<(Reason, String)> {
    let (cause, serving) = (renewal::cause(inputs, replica)?, replica.serving_child()?);
    let children = candidate_children(replica);
    let will_ask_again = children.iter().filter_map(|it| it.outcome()).any(|it| inputs.spec.requeues_on(it.reason));
    if replica.attempt().is_none() || will_ask_again || explain::can_still_win(inputs, replica) {
        return None;
    }
    let (failed, goal) = match cause {
        Cause::Surge => (Reason::UpdateFailed, "follow the new template"),
        Cause::Return => (Reason::ReturnFailed, "return to a cheaper tier"),
    };
    let lead = format!("Replica {} keeps {}, and cannot {goal}.", replica.number, serving.name);
    if let Some((reason, why)) = explain::blockage(inputs, adoptions, replica) {
        return Some((reason, format!("{lead} {why}")));
    }
    let (name, outcome) = children.iter().find_map(|child| Some((&child.name, child.outcome()?)))?;
    let message = format!(
        "{lead} Edit the template, or delete qr/{name} to ask again. That ended as {:?}: {}",
        outcome.reason, outcome.message
    );
    Some((failed, message))
}
