//! What to do next for one Run. Pure: the shell supplies its set, its TPU and the time.

mod attempt;
mod events;
pub mod record;
pub mod restart;
pub mod show;
#[cfg(test)]
mod tests;

use jiff::Timestamp;

pub use self::events::for_change;
use self::record::{BucketAnswers, BucketCall, BucketProblem, Hitch};
use super::terms::Terms;
use crate::{
    api::{
        assignment::EndReason,
        has_finalizer, is_deleting,
        resource::QueuedResource,
        retry_request,
        run::Run,
        run_status::{RunPhase, RunStatus},
        set::QueuedResourceSet,
        sweep::SweepStatus,
        time::{after, earliest},
    },
    policy::Policy,
};

/// What the shell knows beyond the Run itself.
#[derive(Clone, Copy)]
pub struct RunView<'a> {
    pub set: Option<&'a QueuedResourceSet>,
    /// That of its open attempt. `None` only if the API server has said that it is gone.
    pub tpu: Option<&'a QueuedResource>,
    /// If [`needs_sources`]: the digest of its script, or why that cannot be used.
    pub sources: Option<&'a Result<String, String>>,
    pub bucket: &'a BucketAnswers,
}

/// The shell writes the status first, and takes the step only if that succeeds.
#[derive(Debug)]
pub struct RunDecision {
    pub status: RunStatus,
    pub step: RunStep,
}

#[derive(Debug, PartialEq)]
pub enum RunStep {
    AddFinalizer,
    RemoveFinalizer,
    Delete,
    /// The status is not written. The decision is made again with the answer.
    Ask(BucketCall),
    /// Until this time at the latest.
    Wait(Option<Timestamp>),
}

struct RunInputs<'a> {
    run: &'a Run,
    view: RunView<'a>,
    terms: Terms<'a>,
    policy: &'a Policy,
    now: Timestamp,
}

/// Whether it has a script of its own that is not known to be usable. A sweep reads that of its Runs once for all.
pub fn needs_sources(run: &Run) -> bool {
    let is_unread = run.status.as_ref().is_none_or(|status| status.script_digest.is_none());
    is_unread && run.spec.entry.is_none() && run.phase().is_none_or(|phase| phase == RunPhase::Pending)
}

pub fn decide(run: &Run, view: RunView<'_>, policy: &Policy, now: Timestamp) -> RunDecision {
    let mut status = run.status.clone().unwrap_or_default();
    let inputs = RunInputs { run, view, terms: Terms::of(run, view.set), policy, now };
    if !has_finalizer(run) && !is_deleting(run) {
        return RunDecision { status, step: RunStep::AddFinalizer };
    }
    // The sweep may yet give it the record of an earlier release. A phase that cannot be read may be a final one.
    let awaits_its_sweep = run.phase().is_none() && inputs.terms.sweep().is_some() && sweep_status(view).is_none();
    if (awaits_its_sweep || status.unreadable.is_some()) && !is_deleting(run) {
        return RunDecision { status, step: RunStep::Wait(None) };
    }

    status.phase.get_or_insert(RunPhase::Pending);
    attempt::follow(&inputs, &mut status);
    restart::restart_if_asked(&inputs, &mut status);
    status.seen_retry = retry_request(run).or(status.seen_retry);
    if let Some(read) = view.sources.filter(|_| status.phase == Some(RunPhase::Pending)) {
        status.script_digest = read.clone().ok();
    }
    let read = record::read(&inputs, &mut status);
    if status.phase == Some(RunPhase::Pending) {
        wait(&inputs, &mut status);
    }
    let problem = match read.and(record::write(&inputs, &mut status)) {
        Ok(()) => None,
        Err(Hitch::Problem(problem)) => Some(problem),
        Err(Hitch::Call(call)) => return RunDecision { status, step: RunStep::Ask(call) },
    };
    attempt::keep_tpu_if_asked(&inputs, &mut status);
    show::update(&inputs, &mut status, problem.as_ref());

    let step = next_step(&inputs, &status, problem.as_ref());
    if step == RunStep::RemoveFinalizer && run.metadata.finalizers.as_ref().is_some_and(|all| all.len() == 1) {
        // The object is about to go, so a write would be wasted.
        status = run.status.clone().unwrap_or_default();
    }
    RunDecision { status, step }
}

fn wait(inputs: &RunInputs, status: &mut RunStatus) {
    if inputs.run.is_cancelled() || is_deleting(inputs.run) {
        finish(status, EndReason::Cancelled, "It was cancelled.", inputs.now);
    } else if let Some(reason) = inputs.terms.limit_reached(status.spent.unwrap_or_default(), inputs.now) {
        let message = match reason {
            EndReason::MaxActiveDuration => "It has used its maxActiveDuration. Raise that to go on.",
            _ => "Its set has reached activeUntil. Move that to go on.",
        };
        finish(status, reason, message, inputs.now);
    }
}

/// Gives the Run a final phase.
pub fn finish(status: &mut RunStatus, reason: EndReason, message: &str, now: Timestamp) {
    let phase = match reason {
        EndReason::Succeeded => RunPhase::Succeeded,
        EndReason::Cancelled => RunPhase::Cancelled,
        _ => RunPhase::Failed,
    };
    status.phase = Some(phase);
    status.reason = (phase != RunPhase::Succeeded).then_some(reason);
    status.finish_time = Some(now);
    status.kept_until = None;
    show::finished(status, message, now);
}

fn next_step(inputs: &RunInputs, status: &RunStatus, problem: Option<&BucketProblem>) -> RunStep {
    let (run, now) = (inputs.run, inputs.now);
    let soon = Some(after(now, inputs.policy.poll_interval));
    if status.attempts.last().is_some_and(|attempt| attempt.holds_tpu) {
        return RunStep::Wait(problem.and(soon));
    }
    if is_deleting(run) {
        return match has_finalizer(run) {
            true if problem.is_some_and(|problem| problem.holds_up) => RunStep::Wait(soon),
            true if is_unrecorded_success(inputs, status) => RunStep::Wait(soon),
            true => RunStep::RemoveFinalizer,
            false => RunStep::Wait(None),
        };
    }
    if problem.is_some() {
        return RunStep::Wait(soon);
    }
    if status.phase == Some(RunPhase::Pending) {
        let is_unusable = inputs.view.sources.is_some_and(Result::is_err);
        let looks_again = is_unusable || record::awaits_a_retained_tpu(inputs, status);
        return RunStep::Wait(if looks_again { soon } else { inputs.terms.active_until() });
    }
    // A TPU that is kept for it would go with it.
    match expiry(run, status).map(|time| time.max(status.kept_until.unwrap_or(time))) {
        Some(time) if time <= now => RunStep::Delete,
        time => RunStep::Wait(earliest([time, status.kept_until])),
    }
}

/// When its TTL ends. A Run that is made again and finds its record stays that long too, or GitOps would never rest.
fn expiry(run: &Run, status: &RunStatus) -> Option<Timestamp> {
    let since = status.finish_time?.max(run.metadata.creation_timestamp.as_ref().map_or(Timestamp::MIN, |time| time.0));
    Some(after(since, run.spec.ttl_after_finished.as_ref()?.get()))
}

/// Its sweep would run the entry again if the Run went before the set's status has the success.
fn is_unrecorded_success(inputs: &RunInputs, status: &RunStatus) -> bool {
    let is_swept = inputs.terms.sweep().is_some() && inputs.view.set.is_some_and(|set| !is_deleting(set));
    let is_owned = inputs
        .run
        .metadata
        .owner_references
        .iter()
        .flatten()
        .all(|owner| inputs.view.set.is_some_and(|set| set.metadata.uid.as_ref() == Some(&owner.uid)));
    let record = sweep_status(inputs.view).zip(inputs.run.spec.entry.as_ref()).and_then(|(sweep, id)| sweep.entry(id));
    status.phase == Some(RunPhase::Succeeded)
        && is_swept
        && is_owned
        && record.is_some_and(|it| it.succeeded_with.is_none())
}

fn sweep_status(view: RunView<'_>) -> Option<&SweepStatus> {
    view.set?.status.as_ref()?.sweep.as_deref()
}
