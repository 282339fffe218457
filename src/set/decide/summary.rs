//! From the replicas to the set's phase, counts and conditions.

use std::{cmp::Reverse, sync::Arc};

use jiff::Timestamp;
use kube::ResourceExt;

use super::{Halt, Replicas, SetInputs, effects::Effects, replica::Replica, stop, stored, update};
use crate::{
    api::{
        conditions::{Condition, FINISHED, SYNCED},
        event::Event,
        lenient::Unreadable,
        reason::Reason,
        set::QueuedResourceSet,
        set_status::{ReplicaStatus, SetPhase, SetStatus},
        size::{json_size, room_for_status},
        time::after,
    },
    set::{
        SET_LABEL,
        child::{Child, Progress},
    },
};

pub fn set_deleting(set: &QueuedResourceSet, status: &mut SetStatus, now: Timestamp) {
    set_phase(set, status, SetPhase::Waiting, &Reason::Deleting, "The set is being deleted.", now);
}

pub fn summarize(
    inputs: &SetInputs,
    replicas: &Replicas,
    children: &[Arc<Child>],
    status: &mut SetStatus,
    effects: &mut Effects,
) {
    status.slots = replicas.values().map(|replica| describe(inputs, replica)).collect();
    let ready = status.slots.iter().filter(|slot| slot.phase == Some(SetPhase::Ready)).count();
    let updated = replicas.values().filter(|replica| !update::is_outdated(inputs, replica)).count();
    status.replicas = replicas.len().try_into().ok();
    status.ready_replicas = ready.try_into().ok();
    status.updated_replicas = updated.try_into().ok();
    count_runs(inputs, replicas, status);
    status.selector = Some(format!("{SET_LABEL}={}", inputs.set.name_any()));

    let first_in =
        |phase| status.slots.iter().find(|slot| slot.phase == Some(phase)).map(|slot| &replicas[&slot.replica]);
    let holds_anything = children.iter().any(|child| child.may_hold_a_request());
    let is_scaling_down = children.iter().any(|it| it.may_hold_a_request() && !replicas.contains_key(&it.replica));
    let count = match status.succeeded.zip(status.failed) {
        Some((succeeded, failed)) => {
            format!(
                "Of {} runs, {succeeded} have succeeded, {failed} have failed and {ready} are going.",
                replicas.len()
            )
        }
        None => format!("{ready} of {} replicas are ready.", replicas.len()),
    };
    let (phase, reason, message) = if let Some((reason, message)) = explain_halt(inputs) {
        (SetPhase::Degraded, reason, message)
    } else if inputs.spec.is_suspended() && !holds_anything {
        (SetPhase::Suspended, Reason::Suspended, "The set is suspended, and holds nothing.".into())
    } else if let Some((reason, message)) = first_in(SetPhase::Degraded).and_then(|replica| problem(inputs, replica)) {
        (SetPhase::Degraded, reason, if inputs.spec.has_run() { format!("{count} {message}") } else { message })
    } else if let Some(child) = unhealthy_child(replicas) {
        let why = child.status.message.as_deref().unwrap_or_default();
        let message = format!("{count} Replica {} is unhealthy ({}): {why}", child.replica, child.name);
        if status.conditions.reason() != Some(&Reason::Unhealthy) {
            effects.events.push(Event::warning(Reason::Unhealthy, &message));
        }
        (SetPhase::Waiting, Reason::Unhealthy, message)
    } else if let Some(replica) = first_in(SetPhase::Waiting) {
        (SetPhase::Waiting, Reason::Waiting, format!("{count} {}", describe_wait(inputs, replica)))
    } else if is_scaling_down {
        (SetPhase::Waiting, Reason::Waiting, format!("{count} Replicas that were scaled away are being given back."))
    } else if ready > 0 {
        (SetPhase::Ready, Reason::Ready, count)
    } else if inputs.spec.has_run() {
        (SetPhase::Completed, Reason::Completed, count)
    } else {
        (SetPhase::Completed, Reason::Completed, "No replica is left to run.".into())
    };
    match phase {
        _ if status.phase == Some(phase) => {}
        SetPhase::Waiting => {}
        SetPhase::Degraded => effects.events.push(Event::warning(phase.into(), &message)),
        _ => effects.events.push(Event::normal(phase.into(), &message)),
    }
    update_synced(inputs, children, status, effects);
    let has_come_to_rest = matches!(phase, SetPhase::Completed | SetPhase::Degraded) && inputs.halt.is_none();
    if has_come_to_rest && replicas.values().all(|replica| replica.stop().is_some()) {
        status.conditions.set_true(FINISHED, phase.into(), "Nothing more will run.", inputs.now);
    } else {
        status.conditions.remove(FINISHED);
    }
    set_phase(inputs.set, status, phase, &reason, &message, inputs.now);
}

fn count_runs(inputs: &SetInputs, replicas: &Replicas, status: &mut SetStatus) {
    let count = |test: fn(&Replica) -> bool| {
        let count = replicas.values().filter(|replica| test(replica)).count();
        count.try_into().ok().filter(|_| inputs.spec.has_run())
    };
    status.succeeded = count(Replica::has_succeeded);
    status.failed = count(|replica| replica.stop().is_some() && !replica.has_finished());
}

fn unhealthy_child(replicas: &Replicas) -> Option<Arc<Child>> {
    replicas.values().filter_map(Replica::serving_child).find(|child| child.progress() == Progress::Unhealthy)
}

/// An outage is written once, however many children come to report it.
fn update_synced(inputs: &SetInputs, children: &[Arc<Child>], status: &mut SetStatus, effects: &mut Effects) {
    let reports: Vec<_> = children.iter().filter_map(|child| Some((child, outage(inputs, child, effects)?))).collect();
    let Some((child, report)) = reports.first() else {
        return status.conditions.set_true(SYNCED, Reason::Synced, "Status follows Google's.", inputs.now);
    };
    let describe = |child: &Child, report: &Condition| format!("In {}: {}", child.zone, report.message);
    let shown = status.conditions.get(SYNCED).filter(|shown| !shown.is_true());
    if shown.is_some_and(|shown| reports.iter().any(|(child, report)| describe(child, report) == shown.message)) {
        return;
    }
    let message = describe(child, report);
    if shown.is_none() {
        effects.events.push(Event::warning(Reason::NotSynced, &message));
    }
    status.conditions.set_false(SYNCED, report.reason.clone(), &message, inputs.now);
}

/// The condition in which a child reports that Google cannot be read. One without a request has no `Synced`.
fn outage<'a>(inputs: &SetInputs, child: &'a Child, effects: &mut Effects) -> Option<&'a Condition> {
    if child.is_out_of_sync() {
        return child.status.conditions.get(SYNCED);
    }
    let condition = child.status.conditions.primary()?;
    if child.progress() != Progress::Pending || condition.reason != Reason::CloudUnavailable {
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
    let room = room_for_status(set, &set.spec);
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

fn explain_halt(inputs: &SetInputs) -> Option<(Reason, String)> {
    Some(match inputs.halt? {
        Halt::Unreadable => {
            let Unreadable { fields, error } = inputs.spec.unreadable.as_deref()?;
            let fields = fields.join(", ");
            (Reason::Unreadable, format!("This version of tpuq cannot read {fields}: {error}. {}", Unreadable::FIX))
        }
        Halt::TooLarge => {
            let message = "The spec leaves no room for the status of these replicas, so tpuq asks for no TPU. Move \
                           large scripts from metadata to metadataFrom, or keep fewer replicas.";
            (Reason::TooLarge, message.into())
        }
    })
}

fn set_phase(
    set: &QueuedResourceSet,
    status: &mut SetStatus,
    phase: SetPhase,
    reason: &Reason,
    message: &str,
    now: Timestamp,
) {
    let generation = set.metadata.generation.unwrap_or_default();
    status.phase = Some(phase);
    status.observed_generation = Some(generation);
    status.conditions.summarize(phase.summary(), reason, message, now);
    status.conditions.set_observed_generation(generation);
    status.message = status.conditions.primary().map(|condition| condition.message.clone());
}

fn describe(inputs: &SetInputs, replica: &Replica) -> ReplicaStatus {
    let mut slot = stored::write(replica);
    slot.phase = Some(replica_phase(inputs, replica));
    if let Some(child) = current_child(replica) {
        slot.current = Some(child.name.clone());
        slot.zone = Some(child.zone.clone());
        slot.node = child.status.nodes.first().map(|node| node.name.clone());
    }
    slot
}

/// The one that is furthest along, and of those the most preferred.
fn current_child(replica: &Replica) -> Option<Arc<Child>> {
    replica.wanted_children().into_iter().min_by_key(|child| Reverse(child.progress()))
}

fn replica_phase(inputs: &SetInputs, replica: &Replica) -> SetPhase {
    let idle = replica.stop().is_some() || inputs.spec.is_suspended();
    let has_failed = replica.record().is_some() && !replica.has_finished();
    // To give up is to cancel and to confirm. Only a failure is reported at once.
    if idle && replica.may_hold_a_request() && !has_failed {
        SetPhase::Waiting
    } else if replica.has_finished() {
        SetPhase::Completed
    } else if problem(inputs, replica).is_some() {
        SetPhase::Degraded
    } else if idle {
        SetPhase::Suspended
    } else if replica.serving_child().is_some_and(|child| child.is_ready()) {
        SetPhase::Ready
    } else {
        SetPhase::Waiting
    }
}

/// Why the replica needs a person: it has stopped, or each of its candidates is blocked, refused or over.
fn problem(inputs: &SetInputs, replica: &Replica) -> Option<(Reason, String)> {
    if let Some((reason, why)) = stop::explain(replica) {
        return Some((reason, format!("Replica {} {why}", replica.number)));
    }
    let can_still_win = replica.candidates().iter().any(|candidate| match replica.child(candidate.serial) {
        Some(child) => child.is_live() && !child.is_blocked(),
        None => !inputs.refusals.contains_key(&candidate.serial),
    });
    if can_still_win {
        return None;
    }
    if let Some(refusal) = describe_refusal(inputs, replica) {
        return Some((Reason::CannotCreate, refusal));
    }
    let blocked = super::attempt::candidate_children(replica).into_iter().find(|child| child.is_blocked())?;
    let why = blocked.status.conditions.primary()?;
    Some((why.reason.clone(), format!("Replica {} is blocked ({}): {}", replica.number, blocked.name, why.message)))
}

fn describe_refusal(inputs: &SetInputs, replica: &Replica) -> Option<String> {
    let mut uncreated = replica.candidates().into_iter().filter(|it| replica.child(it.serial).is_none());
    let refusal = uncreated.find_map(|candidate| inputs.refusals.get(&candidate.serial))?;
    Some(format!("A QueuedResource cannot be created: {refusal}"))
}

fn describe_wait(inputs: &SetInputs, replica: &Replica) -> String {
    let is_backing_off = replica.attempt().is_some_and(|attempt| attempt.retry_at.is_some());
    let what = if let Some(child) = current_child(replica).filter(|child| child.is_live()) {
        let phase = child.status.phase.map_or_else(|| "new".into(), |phase| format!("{phase:?}"));
        match child.status.message.as_ref().filter(|_| child.is_stuck()) {
            Some(why) => format!("waits for {} in {}, which is {phase}: {why}", child.name, child.zone),
            None => format!("waits for {} in {}, which is {phase}.", child.name, child.zone),
        }
    } else if is_backing_off && let Some(outcome) = &replica.last_outcome {
        let (requeues, reason) = (replica.requeues, outcome.reason);
        format!("backs off after {requeues} requeues. It last ended as {reason:?}: {}", outcome.message)
    } else if replica.attempt().is_none() && !replica.may_hold_a_request() && inputs.spec.parallelism.is_some() {
        "waits for its turn under parallelism.".into()
    } else if replica.candidates().is_empty() {
        "is giving its TPU back.".into()
    } else {
        "is about to ask for a TPU.".into()
    };
    match describe_refusal(inputs, replica) {
        Some(refusal) => format!("Replica {} {what} {refusal}", replica.number),
        None => format!("Replica {} {what}", replica.number),
    }
}
