//! Why one replica is where it is, in sentences for the set's message.

use crate::{
    api::{problem::Problem, reason::Reason},
    set::{
        child::Child,
        decide::{inputs::Inputs, life::stop, replica::Replica},
    },
};

/// Why the replica needs a person: it has stopped, or each of its ways to a TPU is blocked, refused or over.
pub fn problem(inputs: &Inputs, replica: &Replica) -> Option<Problem> {
    if let Some((reason, why)) = stop::explain(&replica.state, &replica.history) {
        return Some(Problem::new(reason, format!("Replica {} {why}", replica.number)));
    }
    if can_still_win(inputs, replica) || is_backing_off(replica) || replica.state.serving().is_some() {
        return None;
    }
    blockage(inputs, replica)
}

/// Whether one of the replica's candidates may become Ready by itself.
pub fn can_still_win(inputs: &Inputs, replica: &Replica) -> bool {
    let mut candidates = replica.state.candidates().iter().filter(|candidate| candidate.refusal(inputs).is_none());
    let can_win = |child: &Child| child.is_live() && !child.is_blocked() && !is_held(inputs, child);
    candidates.any(|candidate| candidate.child.as_deref().is_none_or(can_win))
}

/// A restored child asks for no TPU until its set has finished searching.
fn is_held(inputs: &Inputs, child: &Child) -> bool {
    let holds = inputs.view.holds;
    child.reason() == Some(&Reason::Waiting)
        && (holds.replicas.contains_key(&child.replica) || holds.zones.contains_key(&child.zone))
}

fn is_backing_off(replica: &Replica) -> bool {
    replica.state.attempt().is_some_and(|attempt| attempt.retry_at.is_some())
}

/// What a person has to clear away, after which the replica goes on by itself.
pub fn blockage(inputs: &Inputs, replica: &Replica) -> Option<Problem> {
    if let Some(refusal) = refusal(inputs, replica) {
        return Some(Problem::new(Reason::CannotCreate, refusal));
    }
    let mut children = replica.state.candidates().iter().filter_map(|candidate| candidate.child.as_ref());
    let (reason, what) = if let Some(blocked) = children.find(|child| child.is_blocked()) {
        let why = blocked.status.conditions.primary()?;
        (why.reason.clone(), format!("is blocked ({}): {}", blocked.name, why.message))
    } else {
        hold(inputs, replica).filter(|hold| hold.needs_a_person).map(|hold| (hold.reason, hold.message))?
    };
    Some(Problem::new(reason, format!("Replica {} {what}", replica.number)))
}

/// Its message is the rest of a sentence that begins with the replica.
fn hold(inputs: &Inputs, replica: &Replica) -> Option<Problem> {
    let holds = inputs.view.holds;
    if let Some(own) = holds.replicas.get(&replica.number) {
        return Some(own.clone());
    }
    let (zone, hold) = holds.zones.first_key_value()?;
    let message = format!("does not ask in {zone} while it may have a request there: {}", hold.message);
    (replica.state.attempt().is_some() || !inputs.may_ask_somewhere()).then(|| Problem { message, ..hold.clone() })
}

pub fn refusal(inputs: &Inputs, replica: &Replica) -> Option<String> {
    let refusal = replica.state.candidates().iter().find_map(|candidate| candidate.refusal(inputs))?;
    Some(format!("A QueuedResource cannot be created: {refusal}"))
}

pub fn wait(inputs: &Inputs, replica: &Replica) -> String {
    let has_not_begun = replica.state.attempt().is_none() && !replica.may_hold_a_request();
    let what = if let Some(child) = replica.state.current_child().filter(|child| child.is_live()) {
        format!("waits for {}", child_and_cause(&child))
    } else if let Some(outcome) = &replica.history.last_outcome
        && is_backing_off(replica)
    {
        let (requeues, reason) = (replica.history.requeues, outcome.reason);
        format!("backs off after {requeues} requeues. It last ended as {reason:?}: {}", outcome.message)
    } else if let Some(hold) = hold(inputs, replica) {
        hold.message
    } else if has_not_begun && inputs.spec.parallelism.is_some() {
        "waits for its turn under parallelism.".into()
    } else if has_not_begun && inputs.is_pool() {
        "waits until another TPU has been given back.".into()
    } else if replica.state.candidates().is_empty() && replica.may_hold_a_request() {
        "is giving its TPU back.".into()
    } else {
        "is about to ask for a TPU.".into()
    };
    let refusal = refusal(inputs, replica).map(|refusal| format!(" {refusal}")).unwrap_or_default();
    format!("Replica {} {what}{refusal}", replica.number)
}

/// The rest of a sentence, in the child's own words.
pub fn child_and_cause(child: &Child) -> String {
    match &child.status.message {
        Some(cause) => format!("{} in {}: {cause}", child.name, child.zone),
        None => format!("{} in {}.", child.name, child.zone),
    }
}
