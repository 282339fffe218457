//! Giving a request back: for an object that is being deleted, or one whose request has ended.

use super::{
    errors::is_news,
    eviction,
    inputs::{Inputs, Presence},
    ownership::{Ownership, ownership},
    settle::{is_settled, operation_state, running_create, settled_at},
    status::{record_released, record_request, set_phase},
    step::{Next, Pace, Step},
    work::{self, kept_until},
};
use crate::{
    api::{
        conditions::SYNCED,
        is_deleting,
        reason::Reason,
        status::{CloudState, Phase, Status},
    },
    cloud::{
        Mutation,
        error::{CloudError, ErrorKind},
        lifecycle::Lifecycle,
        remote::RemoteResource,
    },
    inventory::FAILURES_TO_REPORT,
    resource::memory::OperationState,
};

const WAY_OUT: &str = "To let this object go and leave the request as it is, set spec.deletionPolicy to Retain.";

pub fn release(inputs: &Inputs, status: &mut Status) -> Step {
    status.nodes.clear();
    if is_deleting(inputs.object) && status.phase != Some(Phase::Deleting) {
        report_progress(inputs, status, &Reason::Deleting, "Asking Google to delete the request.");
    }
    if inputs.view.is_kept_by_another || (inputs.view.other_claimant.is_some() && !inputs.may_have_created()) {
        return record_released(inputs, status);
    }
    if kept_until(inputs, status).is_some() {
        eviction::store(inputs, status);
    }
    if let Some(step) = work::wind_up(inputs, status) {
        return step;
    }
    match inputs.presence() {
        Presence::NotRead if list_has_news(inputs, status) => Step::Now(Next::Get),
        Presence::NotRead => kept_until(inputs, status).map_or(Step::GetBefore(Mutation::Delete), Step::WatchUntil),
        Presence::ReadFailed(error) => on_error(inputs, status, error),
        Presence::Absent => on_absent(inputs, status),
        Presence::Present(remote) => match ownership(inputs, status, remote) {
            Ownership::Ours => delete(inputs, status, remote),
            Ownership::Unknown if inputs.may_have_created() && running_create(inputs, status).is_none() => {
                on_unproven(inputs, status)
            }
            Ownership::Unknown | Ownership::Foreign => on_absent(inputs, status),
        },
    }
}

fn list_has_news(inputs: &Inputs, status: &Status) -> bool {
    let Some(entry) = inputs.listed() else { return false };
    let Some(listed) = &entry.request else { return true };
    status.state.as_ref() != Some(&listed.state) && !keeps_dead_state(status, listed)
}

/// Google's first reason for the end is worth more in the record than what our deletes make of it.
fn keeps_dead_state(status: &Status, remote: &RemoteResource) -> bool {
    (remote.lifecycle() == Lifecycle::BeingDeleted || is_dead(&remote.state))
        && status.state.as_ref().is_some_and(is_dead)
}

/// Repeats until a GET finds nothing: a delete can be refused in its operation, or end in FAILED.
fn delete(inputs: &Inputs, status: &mut Status, remote: &RemoteResource) -> Step {
    if !keeps_dead_state(status, remote) {
        record_request(inputs, status, remote);
    }
    if let Some(time) = kept_until(inputs, status) {
        status.conditions.remove(SYNCED);
        return Step::WatchUntil(time);
    }
    if let Some(error) = refusal_to_report(inputs, remote) {
        report_error(inputs, status, "Google has not deleted it.", error);
    } else if remote.lifecycle() == Lifecycle::Starting {
        let message =
            "Google may refuse to delete a request that is PROVISIONING, which can last hours. tpuq keeps asking.";
        report_problem(inputs, status, Reason::WaitingForProvisioning, message);
    } else {
        let message = format!("Waiting for Google to delete the request, which is {}.", remote.state_name());
        report_progress(inputs, status, &Reason::Deleting, &message);
    }

    let observations = inputs.observations;
    let running =
        inputs.memory.delete.as_ref().is_some_and(|it| operation_state(inputs, it) == OperationState::Running);
    if remote.lifecycle().is_in_transition() || observations.has_tried(Mutation::Delete) {
        Step::BackOff(Pace::Retry)
    } else if !running {
        // The last leader may still run. It must not free the ID for another request while this delete is on its way.
        if inputs.now < inputs.policy.settled_at() {
            status.leader_time = status.leader_time.max(Some(inputs.policy.leader_since));
        }
        Step::Now(Next::Mutate(Mutation::Delete))
    } else if observations.operation_read {
        Step::BackOff(Pace::Retry)
    } else {
        Step::Now(Next::GetOperation(Mutation::Delete))
    }
}

fn refusal_to_report<'a>(inputs: &Inputs<'a>, remote: &RemoteResource) -> Option<&'a CloudError> {
    let error = inputs.memory.delete_refusal.as_ref()?;
    match error.kind {
        // A forced delete of an ACTIVE request should work, and the TPU bills until it does.
        ErrorKind::WrongState if remote.lifecycle() == Lifecycle::Running => Some(error),
        ErrorKind::WrongState | ErrorKind::Preempted | ErrorKind::NotFound => None,
        // A delete that ends back in FAILED each time looks well while it runs, so this report stays.
        ErrorKind::Failed => Some(error),
        _ if remote.lifecycle().is_in_transition() => None,
        _ => Some(error),
    }
}

/// Nothing of ours is at the ID now. That counts once nothing can still be on its way.
fn on_absent(inputs: &Inputs, status: &mut Status) -> Step {
    status.state.take_if(|state| !is_dead(state));
    if running_create(inputs, status).is_some() {
        if !inputs.observations.operation_read {
            return Step::Now(Next::GetOperation(Mutation::Create));
        }
        let message = "Google is still admitting the request, and it is deleted after that.";
        report_progress(inputs, status, &Reason::WaitingForCreate, message);
        return Step::BackOff(Pace::Soon);
    }
    if is_settled(inputs, status) {
        return record_released(inputs, status);
    }
    let message =
        "Google shows no request of this object's. tpuq waits out --settle-time, in case a call is still on its way.";
    report_progress(inputs, status, &Reason::Settling, message);
    Step::SleepUntil(settled_at(inputs, status))
}

fn on_unproven(inputs: &Inputs, status: &mut Status) -> Step {
    let message = format!(
        "A request named {} exists that this object may have made, but no label proves it, so tpuq leaves it alone. If \
         it is yours, delete it with gcloud, or let this object go and take the request over with \
         \"management: Adopt\".",
        inputs.identity.target.id
    );
    report_problem(inputs, status, Reason::OwnerUnknown, &message);
    Step::BackOff(Pace::Slow)
}

fn on_error(inputs: &Inputs, status: &mut Status, error: &CloudError) -> Step {
    // A mistyped zone or project can never be read, and must not make an object undeletable.
    let granted = inputs.policy.serves(inputs.namespace(), &inputs.identity.target.location.project);
    let never_readable = error.kind == ErrorKind::UnknownZone || (!granted && error.needs_user_action());
    if never_readable && !inputs.may_have_created() {
        return record_released(inputs, status);
    }
    if error.needs_user_action() || inputs.memory.failed_reads >= FAILURES_TO_REPORT {
        report_error(inputs, status, "tpuq cannot confirm that the request is gone.", error);
    }
    Step::BackOff(if error.needs_user_action() { Pace::Slow } else { Pace::Retry })
}

/// An object that has an outcome keeps it as its phase while the dead request is removed.
fn report_progress(inputs: &Inputs, status: &mut Status, reason: &Reason, message: &str) {
    status.conditions.remove(SYNCED);
    if is_deleting(inputs.object) {
        set_phase(status, Phase::Deleting, reason, message, inputs.now);
    }
}

fn report_error(inputs: &Inputs, status: &mut Status, context: &str, error: &CloudError) {
    let shown = if is_deleting(inputs.object) { status.conditions.primary() } else { status.conditions.get(SYNCED) };
    if is_news(inputs, shown, error) {
        report_problem(inputs, status, error.reason(), &format!("{context} {}", error.advice()));
    }
}

fn report_problem(inputs: &Inputs, status: &mut Status, reason: Reason, message: &str) {
    if is_deleting(inputs.object) {
        set_phase(status, Phase::Deleting, &reason, &format!("{message} {WAY_OUT}"), inputs.now);
    } else {
        let message = format!("The request has ended, but may still hold quota or bill. {message}");
        status.conditions.set_false(SYNCED, reason, &message, inputs.now);
    }
}

fn is_dead(state: &CloudState) -> bool {
    Lifecycle::of(state).is_dead()
}
