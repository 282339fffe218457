//! Telling how a request ended from the little that Google says. Nothing here changes status.

use jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;

use super::inputs::Inputs;
use crate::{
    api::{
        SET_LABEL,
        conditions::SYNCED,
        status::{OutcomeReason, Status},
        time::after,
    },
    cloud::{
        Mutation,
        error::{CloudError, ErrorKind},
        lifecycle::{EndedBy, Lifecycle},
        remote::RemoteResource,
    },
    migrate,
};

/// How far our clock may be behind Google's when a deadline of Google's is judged.
const CLOCK_SKEW: SignedDuration = SignedDuration::from_secs(2);

pub struct Verdict {
    pub reason: OutcomeReason,
    pub message: String,
}

impl Verdict {
    pub fn new(reason: OutcomeReason, message: impl Into<String>) -> Self {
        Self { reason, message: message.into() }
    }
}

/// The outcome, if the request's state is one that it never comes back from.
pub fn from_state(inputs: &Inputs, status: &Status, remote: &RemoteResource) -> Option<Verdict> {
    let ended_by = match remote.lifecycle() {
        Lifecycle::Failed => return Some(failed(inputs, status, remote)),
        Lifecycle::BeingDeleted => return Some(vanished(inputs, status)),
        // A failed start is taken down too, and only the state that follows tells it from a preemption.
        Lifecycle::Ending(EndedBy::Google) if status.active_time.is_none() => return None,
        Lifecycle::Ending(by @ (EndedBy::User | EndedBy::Google)) | Lifecycle::Ended(by) => by,
        _ => return None,
    };
    Some(run_duration_over(inputs, status).unwrap_or_else(|| taken_down(inputs, ended_by)))
}

/// The outcome of a request that is gone, or going, without our having asked.
pub fn vanished(inputs: &Inputs, status: &Status) -> Verdict {
    if let Some(verdict) = run_duration_over(inputs, status) {
        return verdict;
    }
    match inputs.stored_state().map(Lifecycle::of) {
        Some(Lifecycle::Ending(EndedBy::Google)) => taken_down(inputs, EndedBy::Google),
        _ if is_from_a_backup(inputs, status) => {
            let message =
                "This object was restored from a backup, and its request has gone since. Nothing shows how it ended.";
            Verdict::new(OutcomeReason::Failed, message)
        }
        _ => Verdict::new(OutcomeReason::Released, "Someone else deleted the request, as jobs do when they end."),
    }
}

fn is_from_a_backup(inputs: &Inputs, status: &Status) -> bool {
    match &status.observed_uid {
        Some(uid) => Some(uid) != inputs.object.metadata.uid.as_ref(),
        None => migrate::backup::predates(&status.conditions, inputs.object),
    }
}

/// Only a deletion gives a request back without an outcome, and a restore forgets that deletion.
pub fn deleted_in_a_backup() -> Verdict {
    let message =
        "This object was restored from a backup that was taken while it was being deleted. Its request is gone.";
    Verdict::new(OutcomeReason::Failed, message)
}

pub fn nothing_to_take_over() -> Verdict {
    Verdict::new(
        OutcomeReason::Expired,
        "The request to take over is gone, or the one of that name has another createTime.",
    )
}

/// The outcome, if `maxActiveDuration` or `activeUntil` has run out.
pub fn from_limits(inputs: &Inputs, status: &Status, remote: &RemoteResource) -> Option<Verdict> {
    let spec = inputs.object.limits();
    let mut active_since = status.active_time;
    if remote.lifecycle() == Lifecycle::Running {
        active_since.get_or_insert(inputs.now);
    }
    let deadline = spec.deadline(active_since).filter(|deadline| *deadline <= inputs.now)?;
    let limit = match &spec.active_until {
        Some(until) if until.get() == deadline => format!("activeUntil ({until})"),
        _ => format!("maxActiveDuration ({})", spec.max_active_duration.as_ref()?),
    };
    Some(if active_since.is_some() {
        Verdict::new(OutcomeReason::Completed, format!("The TPU has run until {limit}, and is given back."))
    } else {
        Verdict::new(OutcomeReason::Expired, format!("No TPU came before {limit}, so the request is withdrawn."))
    })
}

/// Whether the request was still in the queue a moment ago, so that nothing can have run on it.
pub fn was_seen_queued(inputs: &Inputs, status: &Status) -> bool {
    let Some(state) = inputs.stored_state() else {
        // It went before a GET had ever shown it, which is too soon for a TPU unless we could not look.
        let patience = inputs.policy.settle_time + inputs.policy.poll_interval * 3;
        let create = inputs.memory.create.as_ref();
        return status.name.is_none() && create.is_some_and(|create| inputs.now <= after(create.answered_at, patience));
    };
    let queued = Lifecycle::of(state).is_queued();
    queued && status.active_time.is_none() && !status_may_be_old(inputs, status)
}

fn taken_down(inputs: &Inputs, by: EndedBy) -> Verdict {
    if by == EndedBy::User {
        let message = "Someone else deleted the request or its nodes, as jobs do when they end.";
        Verdict::new(OutcomeReason::Released, message)
    } else if inputs.object.labels().contains_key(SET_LABEL) {
        Verdict::new(OutcomeReason::Preempted, "Google took the TPU back.")
    } else {
        Verdict::new(OutcomeReason::Preempted, "Google took the TPU back. Only a QueuedResourceSet asks again.")
    }
}

fn failed(inputs: &Inputs, status: &Status, remote: &RemoteResource) -> Verdict {
    let error = remote
        .failure
        .as_deref()
        .cloned()
        .or_else(|| inputs.observations.refusal(Mutation::Create).cloned())
        .unwrap_or_else(|| CloudError::new(ErrorKind::Failed, "The request failed, and Google gave no reason"));
    if !matches!(error.kind, ErrorKind::Invalid | ErrorKind::Preempted) && expired_in_queue(inputs, status, remote) {
        let said = error.text.trim_end_matches('.');
        let message = format!("{said}. No TPU came before the queueing policy's deadline.");
        return Verdict::new(OutcomeReason::Expired, message);
    }
    match error.kind {
        ErrorKind::NoCapacity => Verdict::new(OutcomeReason::NoCapacity, error.advice()),
        ErrorKind::Preempted => Verdict::new(OutcomeReason::Preempted, error.advice()),
        ErrorKind::Invalid => Verdict::new(OutcomeReason::Rejected, error.advice()),
        // Their own hints promise another try, which a failed request does not get.
        ErrorKind::Unavailable | ErrorKind::WrongState | ErrorKind::Exists => {
            Verdict::new(OutcomeReason::Failed, error.as_kind(ErrorKind::Failed).advice())
        }
        _ => Verdict::new(OutcomeReason::Failed, error.advice()),
    }
}

/// What Google says when a queue deadline passes is not documented, so this goes by the time.
fn expired_in_queue(inputs: &Inputs, status: &Status, remote: &RemoteResource) -> bool {
    let left_the_queue = inputs.stored_state().is_some_and(|state| !Lifecycle::of(state).is_queued());
    let own_deadline = remote.create_time.and_then(|created| inputs.object.spec.request.queue_deadline(created));
    let deadline = own_deadline.or(status.queue_deadline);
    !left_the_queue && !is_first_sight(inputs, status) && deadline.is_some_and(|time| has_passed(inputs, time))
}

/// The end of a limited run looks like a preemption or a deletion. Only the time tells them apart.
fn run_duration_over(inputs: &Inputs, status: &Status) -> Option<Verdict> {
    let run = inputs.object.spec.request.run_duration.as_ref().or(status.run_duration.as_deref())?;
    let end = match &run.termination_time {
        Some(time) => time.get(),
        None => after(earliest_start(inputs, status)?, run.max_run_duration.as_ref()?.get()),
    };
    // Google does not say when a request ended.
    let message = if status_may_be_old(inputs, status) {
        "Its runDuration is over, but tpuq did not see the run end, so it may have been cut short. Check its results."
    } else {
        "The run has lasted its runDuration."
    };
    has_passed(inputs, end).then(|| Verdict::new(OutcomeReason::Completed, message))
}

fn earliest_start(inputs: &Inputs, status: &Status) -> Option<Timestamp> {
    if let Some(start) = status.provision_time.or(status.active_time) {
        return Some(start);
    }
    if matches!(inputs.stored_state().map(Lifecycle::of), Some(Lifecycle::Ending(_))) {
        return None;
    }
    // It was never seen running, so a whole run would have to fit into the time that we could not see.
    let created = status.create_time?;
    if status_may_be_old(inputs, status) {
        return Some(created);
    }
    Some(created.max(after(inputs.now, inputs.policy.poll_interval * -3)))
}

/// Whether the stored status may be older than a few polls.
fn status_may_be_old(inputs: &Inputs, status: &Status) -> bool {
    !inputs.memory.has_followed || status.conditions.is_false(SYNCED) || is_first_sight(inputs, status)
}

/// Whether this is the first sight of a request that someone else made, and that may have had a whole life.
fn is_first_sight(inputs: &Inputs, status: &Status) -> bool {
    status.management.is_some() && inputs.stored_state().is_none()
}

fn has_passed(inputs: &Inputs, deadline: Timestamp) -> bool {
    deadline <= after(inputs.now, CLOCK_SKEW)
}
