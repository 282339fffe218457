//! Following a recorded request from the queue to Ready, and on until it ends.

use super::{
    errors::is_news,
    eviction,
    inputs::{Inputs, Presence},
    nodes::{self, NodeList},
    outcome,
    ownership::{Ownership, ownership},
    reading, reset,
    status::{record_outcome, record_request, set_phase},
    step::{Next, Pace, Step},
    work,
};
use crate::{
    api::{
        conditions::SYNCED,
        reason::Reason,
        status::{Phase, Status},
        time::{after, whole_seconds},
    },
    cloud::{
        error::CloudError,
        lifecycle::{Lifecycle, is_a_step_up, is_usable},
        remote::RemoteResource,
    },
    inventory::FAILURES_TO_REPORT,
    resource::shows_active,
};

pub fn track(inputs: &Inputs, status: &mut Status) -> Step {
    if let Some(step) = work::record_reports(inputs, status) {
        return step;
    }
    let remote = match inputs.presence() {
        Presence::ReadFailed(error) => return on_error(inputs, status, error),
        Presence::Present(remote) if ownership(inputs, status, remote) == Ownership::Ours => {
            record_request(inputs, status, remote);
            if let Some(verdict) = outcome::from_state(inputs, status, remote) {
                return work::read_last_reports(inputs, status)
                    .unwrap_or_else(|| record_outcome(inputs, status, verdict));
            }
            if let Some(step) = work::read_before_limit(inputs, status) {
                return step;
            }
            if !work::awaits_last_read(inputs, status)
                && let Some(verdict) = outcome::from_limits(inputs, status, remote)
            {
                return record_outcome(inputs, status, verdict);
            }
            if let Some(step) = eviction::evict(inputs, status, remote) {
                return step;
            }
            Some(remote)
        }
        Presence::Present(_) | Presence::Absent => {
            let verdict = outcome::vanished(inputs, status);
            return work::read_last_reports(inputs, status).unwrap_or_else(|| record_outcome(inputs, status, verdict));
        }
        Presence::NotRead if eviction::is_due(inputs, status) => return Step::WhenDue(Next::Get),
        Presence::NotRead => match inputs.listed().map(|entry| &entry.request) {
            None => None,
            Some(Some(listed)) if is_believable(inputs, status, listed) => Some(listed),
            Some(_) => return Step::WhenDue(Next::Get),
        },
    };
    if let Some(remote) = remote {
        status.observed_uid.clone_from(&inputs.object.metadata.uid);
        status.state = Some(remote.state.clone());
        if remote.lifecycle() != Lifecycle::Running {
            on_not_active(inputs, status, remote);
        } else if let Some(step) = on_active(inputs, status, remote) {
            return step;
        }
    }
    // The nodes in a backup's status may be those of a later request with the same ID.
    let is_from_a_backup = status.observed_uid.is_some() && status.observed_uid != inputs.object.metadata.uid;
    if !is_from_a_backup && work::awaits_last_read(inputs, status) {
        update_synced(inputs, status);
        let next_try = after(inputs.now, inputs.policy.poll_interval);
        return work::read_before_limit(inputs, status).unwrap_or(Step::WatchUntil(next_try));
    }
    if inputs.is_past_deadline(status) || reading::needs_a_get(inputs, status) {
        return Step::WhenDue(Next::Get);
    }
    if let Some(step) = reset::reset(inputs, status) {
        return step;
    }
    update_synced(inputs, status);
    if inputs.object.spec.has_agent() && shows_active(status) {
        return if is_from_a_backup { Step::WhenDue(Next::Get) } else { work::follow(inputs, status) };
    }
    Step::Watch
}

/// A list can be stale or partial. It is believed when it shows the same request standing still or
/// moving forward; anything else is only a reason for a GET.
fn is_believable(inputs: &Inputs, status: &Status, listed: &RemoteResource) -> bool {
    let Some(known) = &status.state else { return false };
    let moved_forward = is_a_step_up(known, &listed.state);
    listed.create_time == status.create_time
        && (moved_forward || *known == listed.state)
        && outcome::from_state(inputs, status, listed).is_none()
}

/// Returns a step if the nodes cannot be judged without one.
fn on_active(inputs: &Inputs, status: &mut Status, remote: &RemoteResource) -> Option<Step> {
    status.active_time.get_or_insert(inputs.now);
    let step = match nodes::current(inputs, status) {
        NodeList::Unknown => None,
        NodeList::Known(current) => {
            nodes::record(inputs, status, &current);
            None
        }
        NodeList::Lacks(names) => Some(Step::WhenDue(Next::GetNodes(names))),
        NodeList::ReadFailed(error) => Some(on_error(inputs, status, error)),
    };
    nodes::set_readiness(inputs, status, inputs.object.spec.request.slices().unwrap_or(remote.slices));
    step
}

fn on_not_active(inputs: &Inputs, status: &mut Status, remote: &RemoteResource) {
    status.nodes.clear();
    let state = remote.state_name();
    let (phase, reason, message) = match remote.lifecycle() {
        _ if status.has_been_ready() => (
            Phase::Unhealthy,
            Reason::NotActive,
            format!("Google reports the state {state:?}. tpuq waits to see what becomes of the request."),
        ),
        Lifecycle::Submitted | Lifecycle::Queued => match inputs.booked_until(status) {
            Some(time) => {
                let start = whole_seconds(time);
                let message = format!(
                    "The request is booked. Google starts it no sooner than {start}, and it holds quota meanwhile."
                );
                (Phase::Queued, Reason::Booked, message)
            }
            None => (Phase::Queued, Reason::Queued, "The request is in Google's queue, waiting for capacity.".into()),
        },
        Lifecycle::Starting => (Phase::Provisioning, Reason::Provisioning, "Google is setting up the TPU.".into()),
        Lifecycle::Ending(_) => (
            Phase::Provisioning,
            Reason::Suspending,
            "Google is taking the TPU down before it was ready, and has not yet said why.".into(),
        ),
        _ => (
            if status.phase == Some(Phase::Provisioning) { Phase::Provisioning } else { Phase::Queued },
            Reason::UnknownState,
            format!("Google reports the state {state:?}, which tpuq does not know. It waits."),
        ),
    };
    set_phase(status, phase, &reason, &message, inputs.now);
}

/// A list cannot give an outcome, but it is enough to stop calling the TPU usable.
fn show_listed_end(inputs: &Inputs, status: &mut Status) {
    if let Some(listed) = inputs.listed().and_then(|entry| entry.request.as_ref())
        && listed.lifecycle().may_be_over()
        && status.has_been_ready()
    {
        on_not_active(inputs, status, listed);
    }
}

/// Takes Ready away if the zone's list shows that the request has ended, or that a node is down.
pub fn show_listed_loss(inputs: &Inputs, status: &mut Status) {
    show_listed_end(inputs, status);
    if status.phase == Some(Phase::Ready)
        && let NodeList::Known(current) = nodes::current(inputs, status)
        && current.iter().any(|node| !is_usable(&node.status))
    {
        nodes::record(inputs, status, &current);
        nodes::set_readiness(inputs, status, current.len());
    }
}

fn on_error(inputs: &Inputs, status: &mut Status, error: &CloudError) -> Step {
    show_listed_end(inputs, status);
    if inputs.memory.failed_reads >= FAILURES_TO_REPORT {
        set_not_synced(inputs, status, error);
    }
    Step::BackOff(Pace::Soon)
}

fn update_synced(inputs: &Inputs, status: &mut Status) {
    let zone = &inputs.view.zone;
    if let Some((error, failures)) = &zone.failing {
        if *failures >= FAILURES_TO_REPORT {
            set_not_synced(inputs, status, error);
        }
        return;
    }
    let has_read = inputs.observations.lookup.is_some() || inputs.listed().is_some();
    // One good GET does not undo the report of a zone that cannot be listed.
    let has_recovered = zone.listed.is_some() || status.conditions.get(SYNCED).is_none();
    if has_read && has_recovered {
        status.conditions.set_true(SYNCED, Reason::Synced, "Status follows Google's.", inputs.now);
    }
}

/// An outage is written once, however Google's text varies.
fn set_not_synced(inputs: &Inputs, status: &mut Status, error: &CloudError) {
    let shown = status.conditions.get(SYNCED);
    if shown.is_none_or(|shown| shown.reason != error.reason()) && is_news(inputs, shown, error) {
        let message = format!("Google cannot be read, so this status may be out of date. {}", error.advice());
        status.conditions.set_false(SYNCED, error.reason(), &message, inputs.now);
    }
}
