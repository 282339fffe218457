//! The changes to status that several stages make.

use jiff::Timestamp;

use super::{
    errors::is_news,
    inputs::Inputs,
    outcome::{self, Verdict},
    step::{Pace, Step},
    validate, work,
};
use crate::{
    api::{
        conditions::{SYNCED, Summary},
        problem::Problem,
        reason::Reason,
        resource::QueuedResourceSpec,
        script::ScriptState,
        status::{Outcome, Phase, Status},
        time::whole_seconds,
    },
    cloud::{
        error::{CloudError, ErrorKind},
        remote::RemoteResource,
    },
};

pub fn set_phase(status: &mut Status, phase: Phase, reason: &Reason, message: &str, now: Timestamp) {
    show(status, phase, phase.summary(), reason, message, now);
}

fn show(status: &mut Status, phase: Phase, summary: Summary, reason: &Reason, message: &str, now: Timestamp) {
    status.phase = Some(phase);
    status.conditions.summarize(summary, reason, message, now);
    status.message = status.conditions.primary().map(|condition| condition.message.clone());
}

/// A person has to act.
pub fn set_blocked(inputs: &Inputs, status: &mut Status, problem: &Problem) -> Step {
    set_phase(status, Phase::Blocked, &problem.reason, &problem.message, inputs.now);
    Step::BackOff(Pace::Slow)
}

/// A call has failed for an object that follows no request yet.
pub fn set_call_failed(inputs: &Inputs, status: &mut Status, error: &CloudError) -> Step {
    if let Some(problem) = validate::validate(inputs) {
        return set_blocked(inputs, status, &problem);
    }
    // That something is missing or exists already does not pass by itself either.
    let blocks = error.needs_user_action() || matches!(error.kind, ErrorKind::NotFound | ErrorKind::Exists);
    let (phase, pace) = if blocks { (Phase::Blocked, Pace::Slow) } else { (Phase::Pending, Pace::Retry) };
    if is_news(inputs, status.conditions.primary(), error) {
        set_phase(status, phase, &error.reason(), &error.advice(), inputs.now);
    }
    Step::BackOff(pace)
}

/// Takes a request that a GET has shown to be ours as the object's one request.
pub fn record_request(inputs: &Inputs, status: &mut Status, remote: &RemoteResource) {
    status.intent = Some(inputs.identity.intent());
    status.name = Some(remote.name.clone());
    if status.create_time != remote.create_time {
        // A backup's times are those of an earlier request with this ID.
        (status.active_time, status.provision_time) = (None, None);
    }
    status.create_time = remote.create_time;
    status.state = Some(remote.state.clone());
}

/// The outcome is final. The same write drops the addresses, because Google reuses them.
pub fn record_outcome(inputs: &Inputs, status: &mut Status, verdict: Verdict) -> Step {
    let Verdict { reason, message } = verdict;
    let while_queued = outcome::was_seen_queued(inputs, status).then_some(true);
    let mut outcome =
        Outcome { while_queued, ..Outcome::new(reason, message, inputs.now, inputs.object.spec.run.is_some()) };
    if outcome.run_unfinished.is_some() {
        outcome.message.push_str(" The script had not succeeded.");
    }
    show_outcome(&inputs.object.spec, status, &outcome, inputs.now);
    status.outcome = Some(outcome);
    if let Some(run) = &mut status.run
        && !matches!(run.state, ScriptState::Succeeded | ScriptState::Failed)
    {
        run.state = ScriptState::Unknown;
        run.message = Some("The request ended before the script had a result.".into());
    }
    status.conditions.remove(SYNCED);
    status.nodes.clear();
    Step::Continue
}

pub fn show_outcome(spec: &QueuedResourceSpec, status: &mut Status, outcome: &Outcome, now: Timestamp) {
    let (phase, mut message) = (outcome.reason.phase(), outcome.message.clone());
    if outcome.is_loss(spec.may_delete_itself()) {
        message.push_str(
            " tpuq knows of no start-up script that ran and could have done so. To ask again, delete this object and, \
             unless a set owns it, apply a new request.",
        );
    }
    show(status, phase, outcome.summary(spec.may_delete_itself()), &phase.into(), &message, now);
}

/// Nothing of the object's is in the cloud, and nothing can still appear there.
pub fn record_released(inputs: &Inputs, status: &mut Status) -> Step {
    work::on_released(inputs, status);
    status.release_time = Some(whole_seconds(inputs.now));
    status.conditions.remove(SYNCED);
    Step::Continue
}

/// The request is no longer followed, so what was read of it must not be shown. `createTime` stays pinned.
pub fn clear_cloud_view(status: &mut Status) {
    status.state = None;
    status.nodes.clear();
    status.conditions.remove(SYNCED);
}
