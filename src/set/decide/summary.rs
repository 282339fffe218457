//! From the replicas to the set's phase, counts and conditions.

use std::sync::Arc;

use jiff::Timestamp;
use kube::ResourceExt;

use super::{
    Replicas, SetInputs,
    adoption::Adoptions,
    effects::Effects,
    explain, fallback,
    replica::Replica,
    rollout::{self, Rollout},
    stored, update,
};
use crate::{
    api::{
        conditions::{Condition, FINISHED, STALLED, SYNCED, Summary},
        event::Event,
        reason::Reason,
        set::QueuedResourceSet,
        set_status::{ReplicaStatus, SetPhase, SetStatus},
        size::{json_size, room_for_status},
        sweep::ENTRY_BYTES,
        time::after,
    },
    set::{
        SET_LABEL,
        child::{Child, Origin, Progress},
        demand::WorkProgress,
    },
};

pub fn set_deleting(set: &QueuedResourceSet, status: &mut SetStatus, now: Timestamp) {
    set_phase(set, status, SetPhase::Waiting, &Reason::Deleting, "The set is being deleted.", None, now);
}

pub fn summarize(
    inputs: &SetInputs,
    replicas: &Replicas,
    adoptions: &Adoptions,
    children: &[Arc<Child>],
    status: &mut SetStatus,
    effects: &mut Effects,
) {
    status.slots = replicas.values().map(|replica| describe(inputs, adoptions, replica)).collect();
    count_replicas(inputs, replicas, status);
    status.selector = Some(format!("{SET_LABEL}={}", inputs.set.name_any()));

    let (phase, reason, message) = judge(inputs, replicas, adoptions, children, status);
    if reason == Reason::Unhealthy && status.conditions.reason() != Some(&Reason::Unhealthy) {
        effects.events.push(Event::warning(Reason::Unhealthy, &message));
    }
    match phase {
        _ if status.phase == Some(phase) => {}
        SetPhase::Waiting => {}
        SetPhase::Degraded => effects.events.push(Event::warning(phase.into(), &message)),
        _ => effects.events.push(Event::normal(phase.into(), &message)),
    }
    update_synced(inputs, children, status, effects);
    let has_come_to_rest = matches!(phase, SetPhase::Completed | SetPhase::Degraded) && inputs.halt.is_none();
    let have_all_stopped = replicas.values().all(|replica| replica.stop().is_some());
    let is_finished = match inputs.demand.map(|demand| demand.work.progress) {
        None => have_all_stopped,
        Some(WorkProgress::Finished) => true,
        Some(WorkProgress::Waiting) => have_all_stopped && !replicas.is_empty(),
        Some(WorkProgress::Open | WorkProgress::Running) => false,
    };
    if has_come_to_rest && is_finished {
        status.conditions.set_true(FINISHED, phase.into(), "Nothing more will run.", inputs.now);
    } else {
        status.conditions.remove(FINISHED);
    }
    let rollout = match phase {
        SetPhase::Ready => {
            rollout::stalled(inputs, adoptions, replicas).or_else(|| rollout::under_way(inputs, replicas))
        }
        SetPhase::Waiting => rollout::stalled(inputs, adoptions, replicas),
        SetPhase::Suspended | SetPhase::Degraded | SetPhase::Completed => None,
    };
    if let Some(Rollout { summary: Summary::Stalled, reason, message }) = &rollout
        && status.conditions.get(STALLED).is_none_or(|shown| shown.reason != *reason)
    {
        effects.events.push(Event::warning(reason.clone(), message));
    }
    set_phase(inputs.set, status, phase, &reason, &message, rollout, inputs.now);
}

/// The first phase that fits.
fn judge(
    inputs: &SetInputs,
    replicas: &Replicas,
    adoptions: &Adoptions,
    children: &[Arc<Child>],
    status: &SetStatus,
) -> (SetPhase, Reason, String) {
    let first_in =
        |phase| status.slots.iter().find(|slot| slot.phase == Some(phase)).map(|slot| &replicas[&slot.replica]);
    let holds_anything = children.iter().any(|child| child.may_hold_a_request());
    let is_scaling_down = replicas.len() > inputs.wanted()
        || children.iter().any(|it| it.may_hold_a_request() && !replicas.contains_key(&it.replica));
    let work = inputs.demand.map(|demand| &demand.work);
    let count = work.map_or_else(|| explain::counts(status), |work| work.counts.clone());
    let problem = work.and_then(|work| work.problem.clone()).map(|problem| (problem.reason, problem.message));
    let problem = problem.or_else(|| explain::problem(inputs, adoptions, first_in(SetPhase::Degraded)?));
    if let Some((reason, message)) = explain::halt(inputs) {
        (SetPhase::Degraded, reason, message)
    } else if let Some(message) = inputs.rebuild.explain_unproven() {
        (SetPhase::Degraded, Reason::UnprovenRequest, message)
    } else if inputs.rebuild.is_searching && first_in(SetPhase::Ready).is_none() && problem.is_none() {
        let message = "Before it asks for a TPU, tpuq looks for the requests of an earlier set of this name.";
        (SetPhase::Waiting, Reason::Waiting, message.into())
    } else if inputs.spec.is_suspended() && !holds_anything {
        (SetPhase::Suspended, Reason::Suspended, "The set is suspended, and holds nothing.".into())
    } else if let Some((reason, message)) = problem {
        (SetPhase::Degraded, reason, if work.is_some() { format!("{count} {message}") } else { message })
    } else if let Some(child) = unhealthy_child(replicas) {
        let why = child.status.message.as_deref().unwrap_or_default();
        let message = format!("{count} Replica {} is unhealthy ({}): {why}", child.replica, child.name);
        (SetPhase::Waiting, Reason::Unhealthy, message)
    } else if let Some(replica) = first_in(SetPhase::Waiting) {
        let mut sentences = vec![count, explain::wait(inputs, adoptions, replica)];
        sentences.extend(explain::unassigned_adoption(inputs, adoptions));
        (SetPhase::Waiting, Reason::Waiting, sentences.join(" "))
    } else if let Some(work) = work {
        match work.progress {
            WorkProgress::Open | WorkProgress::Running => (SetPhase::Ready, Reason::Ready, count),
            WorkProgress::Waiting => (SetPhase::Waiting, Reason::Waiting, count),
            WorkProgress::Finished if is_scaling_down || gives_any_back(replicas) => {
                (SetPhase::Waiting, Reason::Waiting, format!("{count} The TPUs are being given back."))
            }
            WorkProgress::Finished => (SetPhase::Completed, Reason::Completed, count),
        }
    } else if is_scaling_down {
        (SetPhase::Waiting, Reason::Waiting, format!("{count} Replicas that were scaled away are being given back."))
    } else if first_in(SetPhase::Ready).is_some() {
        let sentences: Vec<_> = [count].into_iter().chain(explain::remarks(inputs, adoptions, replicas)).collect();
        (SetPhase::Ready, Reason::Ready, sentences.join(" "))
    } else {
        (SetPhase::Completed, Reason::Completed, explain::completion(replicas))
    }
}

fn count_replicas(inputs: &SetInputs, replicas: &Replicas, status: &mut SetStatus) {
    let count = |test: &dyn Fn(&Replica) -> bool| replicas.values().filter(|it| test(it)).count().try_into().ok();
    let is_a_fallback = |child: Arc<Child>| fallback::origin_of(inputs, &child) == Origin::Fallback;
    let is_undecided = inputs.rebuild.is_searching && replicas.is_empty();
    status.replicas = if is_undecided { inputs.wanted().try_into().ok() } else { count(&|_| true) };
    status.ready_replicas =
        status.slots.iter().filter(|slot| slot.phase == Some(SetPhase::Ready)).count().try_into().ok();
    status.updated_replicas = count(&|replica| !update::is_outdated(inputs, replica));
    status.fallback_replicas =
        count(&|replica| replica.serving_child().is_some_and(is_a_fallback)).filter(|count| *count > 0);
}

fn gives_any_back(replicas: &Replicas) -> bool {
    replicas
        .values()
        .any(|replica| replica.children.iter().any(|it| it.may_hold_a_request() && !replica.wants(it.serial)))
}

fn unhealthy_child(replicas: &Replicas) -> Option<Arc<Child>> {
    let mut serving = replicas.values().filter_map(Replica::serving_child);
    serving.find(|child| child.progress() == Progress::Unhealthy && child.reason() != Some(&Reason::Rebooting))
}

/// An outage is written once, however many children come to report it.
fn update_synced(inputs: &SetInputs, children: &[Arc<Child>], status: &mut SetStatus, effects: &mut Effects) {
    let of_children = children.iter().filter_map(|child| {
        outage(inputs, child, effects).map(|condition| (&child.zone, &condition.reason, &condition.message))
    });
    let outages = inputs.rebuild.unreadable_zones().filter(|(_, obstacle)| !obstacle.needs_a_person);
    let of_zones = outages.map(|(zone, obstacle)| (zone, &obstacle.reason, &obstacle.message));
    let reports: Vec<_> =
        of_children.chain(of_zones).map(|(zone, reason, message)| (reason, format!("In {zone}: {message}"))).collect();
    let Some((reason, message)) = reports.first() else {
        return status.conditions.set_true(SYNCED, Reason::Synced, "Status follows Google's.", inputs.now);
    };
    let shown = status.conditions.get(SYNCED).filter(|shown| !shown.is_true());
    if shown.is_some_and(|shown| reports.iter().any(|(_, message)| *message == shown.message)) {
        return;
    }
    if shown.is_none() {
        effects.events.push(Event::warning(Reason::NotSynced, message));
    }
    status.conditions.set_false(SYNCED, (*reason).clone(), message, inputs.now);
}

/// The condition in which a child reports that Google cannot be read. One that has no request, or is being deleted,
/// has no `Synced`.
fn outage<'a>(inputs: &SetInputs, child: &'a Child, effects: &mut Effects) -> Option<&'a Condition> {
    if child.is_out_of_sync() {
        return child.status.conditions.get(SYNCED);
    }
    let condition = child.status.conditions.primary()?;
    if !(child.deleting || child.progress() == Progress::Pending) || condition.reason != Reason::CloudUnavailable {
        return None;
    }
    let lasting_at = after(condition.last_transition_time, inputs.policy.poll_interval * 3);
    if lasting_at > inputs.now {
        effects.requeue_at(lasting_at);
        return None;
    }
    Some(condition)
}

/// Leaves out what only describes the replicas, if status would not fit otherwise. Returns whether it fits now.
pub fn shrink_to_fit(set: &QueuedResourceSet, status: &mut SetStatus) -> bool {
    let room = room_for_status(set, &set.spec).saturating_sub(json_size(&status.adoptions));
    // Listing the entries of a large sweep on every pass would cost more than the rest of the decision.
    let room = room.saturating_sub(status.sweep.as_ref().map_or(0, |sweep| sweep.entries.len() * ENTRY_BYTES));
    if json_size(&status.slots) <= room {
        return true;
    }
    for slot in &mut status.slots {
        slot.node = None;
        slot.zone = None;
        if let Some(outcome) = &mut slot.last_outcome {
            outcome.message.clear();
        }
    }
    json_size(&status.slots) <= room
}

fn set_phase(
    set: &QueuedResourceSet,
    status: &mut SetStatus,
    phase: SetPhase,
    reason: &Reason,
    message: &str,
    rollout: Option<Rollout>,
    now: Timestamp,
) {
    let generation = set.metadata.generation.unwrap_or_default();
    status.phase = Some(phase);
    status.observed_generation = Some(generation);
    status.conditions.set_ready(phase.summary(), reason, message, now);
    match rollout {
        Some(rollout) => status.conditions.set_progress(rollout.summary, &rollout.reason, &rollout.message, now),
        None => status.conditions.set_progress(phase.summary(), reason, message, now),
    }
    status.conditions.set_observed_generation(generation);
    status.message = status.conditions.primary().map(|condition| condition.message.clone());
}

fn describe(inputs: &SetInputs, adoptions: &Adoptions, replica: &Replica) -> ReplicaStatus {
    let mut slot = stored::write(replica);
    slot.phase = Some(replica_phase(inputs, adoptions, replica));
    if let Some(child) = replica.current_child() {
        slot.current = Some(child.name.clone());
        slot.zone = Some(child.zone.clone());
        slot.node = child.status.nodes.first().map(|node| node.name.clone());
    }
    slot
}

fn replica_phase(inputs: &SetInputs, adoptions: &Adoptions, replica: &Replica) -> SetPhase {
    let idle = replica.stop().is_some() || inputs.spec.is_suspended();
    let has_failed = replica.record().is_some() && !replica.has_finished();
    // To give up is to cancel and to confirm. Only a failure is reported at once.
    if idle && replica.may_hold_a_request() && !has_failed {
        SetPhase::Waiting
    } else if replica.has_finished() {
        SetPhase::Completed
    } else if explain::problem(inputs, adoptions, replica).is_some() {
        SetPhase::Degraded
    } else if idle {
        SetPhase::Suspended
    } else if replica.serving_child().is_some_and(|child| child.is_ready()) {
        SetPhase::Ready
    } else {
        SetPhase::Waiting
    }
}
