//! The phase of a replica and of the set: the first that fits.

use super::{explain, rollout};
use crate::{
    api::{
        problem::Problem,
        reason::Reason,
        set_status::{SetPhase, SetStatus},
    },
    set::{
        child::Progress,
        decide::{
            inputs::Inputs,
            life::stop,
            replica::{Replica, Replicas, State},
        },
        demand::WorkProgress,
    },
};

pub fn of_replica(inputs: &Inputs, replica: &Replica) -> SetPhase {
    let is_idle = replica.state.is_stopped() || inputs.spec.is_suspended();
    let has_failed = matches!(replica.state, State::Stopped(_, Some(_))) && !replica.has_finished();
    // To give up is to cancel and to confirm. Only a failure is reported at once.
    if is_idle && replica.may_hold_a_request() && !has_failed {
        SetPhase::Waiting
    } else if replica.has_finished() {
        // A search may yet find that it has run again since its backup. Until then, what status shows stands.
        if inputs.pause().is_some() && !is_shown_completed(inputs, replica) {
            SetPhase::Waiting
        } else {
            SetPhase::Completed
        }
    } else if explain::problem(inputs, replica).is_some() {
        SetPhase::Degraded
    } else if is_idle {
        SetPhase::Suspended
    } else if replica.state.serving().is_some_and(|child| child.is_ready()) {
        SetPhase::Ready
    } else {
        SetPhase::Waiting
    }
}

fn is_shown_completed(inputs: &Inputs, replica: &Replica) -> bool {
    let mut slots = inputs.set.status.iter().flat_map(|status| &status.slots);
    slots.any(|slot| slot.replica == replica.number && slot.phase == Some(SetPhase::Completed))
}

/// What keeps the whole set from asking until a person acts.
pub fn blocker(inputs: &Inputs) -> Option<Problem> {
    inputs.halt.clone().or_else(|| inputs.view.holds.all.clone().filter(|hold| hold.needs_a_person))
}

/// `status` has the replicas' phases and counts already.
pub fn of_set(inputs: &Inputs, replicas: &Replicas, status: &SetStatus) -> (SetPhase, Reason, String) {
    let first_in = |phase| replicas.get(&status.slots.iter().find(|slot| slot.phase == Some(phase))?.replica);
    let holders: Vec<_> = inputs.view.children.iter().filter(|child| child.may_hold_a_request()).collect();
    let is_scaling_down =
        replicas.len() > inputs.wanted() || holders.iter().any(|it| !replicas.contains_key(&it.replica));
    let gives_any_back = || holders.iter().any(|child| !replicas[&child.replica].state.wants(child));
    let work = inputs.view.demand.map(|demand| &demand.work);
    let (all, ready) = (status.replicas.unwrap_or_default(), status.ready_replicas.unwrap_or_default());
    let count = work.map_or_else(|| format!("{ready} of {all} replicas are ready."), |work| work.counts.clone());
    let problem = work.and_then(|work| work.problem.clone());
    let problem = problem.or_else(|| explain::problem(inputs, first_in(SetPhase::Degraded)?));
    let mut serving = replicas.values().filter_map(|replica| replica.state.serving());
    let with_remarks = |remark: Option<String>| {
        [Some(count.clone()), remark, inputs.view.holds.remark.clone()]
            .into_iter()
            .flatten()
            .collect::<Vec<_>>()
            .join(" ")
    };
    let plain = |phase: SetPhase, message| (phase, phase.into(), message);

    if let Some(blocker) = blocker(inputs) {
        (SetPhase::Degraded, blocker.reason, blocker.message)
    } else if let Some(pause) = inputs.pause().filter(|_| ready == 0 && problem.is_none()) {
        plain(SetPhase::Waiting, pause.message.clone())
    } else if inputs.spec.is_suspended() && holders.is_empty() {
        suspended(inputs)
    } else if let Some(Problem { reason, message, .. }) = problem {
        (SetPhase::Degraded, reason, if work.is_some() { format!("{count} {message}") } else { message })
    } else if let Some(child) = serving.find(|it| it.progress() == Progress::Unhealthy && !it.is_rebooting()) {
        let why = child.status.message.as_deref().unwrap_or_default();
        let message = format!("{count} Replica {} is unhealthy ({}): {why}", child.replica, child.name);
        (SetPhase::Waiting, Reason::Unhealthy, message)
    } else if let Some(replica) = first_in(SetPhase::Waiting) {
        plain(SetPhase::Waiting, with_remarks(Some(explain::wait(inputs, replica))))
    } else if let Some(work) = work {
        match work.progress {
            WorkProgress::Open | WorkProgress::Running => plain(SetPhase::Ready, count),
            WorkProgress::Waiting => plain(SetPhase::Waiting, count),
            WorkProgress::Finished if is_scaling_down || gives_any_back() => {
                plain(SetPhase::Waiting, format!("{count} The TPUs are being given back."))
            }
            WorkProgress::Finished => plain(SetPhase::Completed, count),
        }
    } else if is_scaling_down {
        plain(SetPhase::Waiting, format!("{count} Replicas that were scaled away are being given back."))
    } else if ready > 0 {
        let stalled = rollout::stalled(inputs, replicas).map(|problem| problem.message);
        plain(
            SetPhase::Ready,
            with_remarks(stalled.or_else(|| replicas.values().find_map(|it| rollout::progress(inputs, it)))),
        )
    } else {
        plain(SetPhase::Completed, completion(replicas))
    }
}

/// A request that the set has yet to take back has not been given back.
fn suspended(inputs: &Inputs) -> (SetPhase, Reason, String) {
    let holds = inputs.view.holds.replicas.iter();
    let Some((replica, hold)) = holds.min_by_key(|(_, hold)| !hold.needs_a_person) else {
        return (SetPhase::Suspended, SetPhase::Suspended.into(), "The set is suspended, and holds nothing.".into());
    };
    let message = format!("Replica {replica} {}", hold.message);
    if hold.needs_a_person {
        (SetPhase::Degraded, hold.reason.clone(), message)
    } else {
        (SetPhase::Waiting, SetPhase::Waiting.into(), message)
    }
}

fn completion(replicas: &Replicas) -> String {
    let first = replicas.values().find_map(|it| Some((it.number, stop::explain(&it.state, &it.history)?.1)));
    match (first, replicas.len()) {
        (None, _) => "The set has no replicas.".into(),
        (Some((number, why)), 1) => format!("Replica {number} {why}"),
        (Some((number, why)), count) => format!("All {count} replicas have finished. Replica {number} {why}"),
    }
}
