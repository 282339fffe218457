//! Following the script of a request that is ACTIVE, until it has a result.

mod failure;
mod silence;

use jiff::Timestamp;

pub use self::failure::kept_until;
use super::{
    inputs::Inputs,
    outcome::Verdict,
    status::record_outcome,
    step::{Next, Step},
};
use crate::{
    api::{
        script::{ScriptState, ScriptStatus},
        status::{NodeStatus, OutcomeReason, Status},
        time::{after, earliest},
    },
    cloud::zone_cache::FAILURES_TO_REPORT,
    resource::{reports::SliceMemory, shows_active},
};

const POLLS_BETWEEN_READS: i32 = 2;
/// How long a limit waits for a read of reports to work.
const POLLS_TO_TRY: i32 = 3;

/// For an object with `run` whose request is known to be ACTIVE.
pub fn follow(inputs: &Inputs, status: &mut Status) -> Step {
    update_progress(inputs, status);
    if let Some(step) = failure::confirm(inputs, status) {
        return step;
    }
    let verdict_due = failure::next_check(inputs, status);
    match next_read(inputs, status) {
        Some((node, due)) if due <= inputs.now => read(inputs, status, node),
        next => earliest([next.map(|(_, due)| due), verdict_due]).map_or(Step::Watch, Step::WatchUntil),
    }
}

/// Ends the object if every worker has been seen to exit with 0. What has become of the request since does not matter.
pub fn record_success(inputs: &Inputs, status: &mut Status) -> Option<Step> {
    let slices = || inputs.memory.run.slices();
    let succeeded = slices().filter(|slice| slice.has_succeeded()).count();
    if succeeded == 0 || succeeded < inputs.object.spec.request.slices()? {
        return None;
    }
    status.run = Some(Box::new(ScriptStatus {
        state: ScriptState::Succeeded,
        start_time: start_time(inputs, status),
        end_time: slices().filter_map(SliceMemory::end_time).max(),
        ..ScriptStatus::default()
    }));
    let message = "The script has succeeded on every worker, and the TPU is given back.";
    Some(record_outcome(inputs, status, Verdict::new(OutcomeReason::Succeeded, message)))
}

/// The script may have succeeded before a limit ran out, as while the operator was away. So each slice is asked once
/// more before the limit ends the run.
pub fn read_before_limit(inputs: &Inputs, status: &Status) -> Option<Step> {
    inputs.object.spec.run.as_ref()?;
    let deadline = inputs.deadline(status).filter(|deadline| *deadline <= inputs.now)?;
    let poll = inputs.policy.poll_interval;
    let is_patient = awaits_last_read(inputs, status);
    let is_due = |node: &NodeStatus| match inputs.memory.run.slice(&node.name) {
        Some(slice) if slice.asked_at >= deadline => {
            is_patient && slice.error.is_some() && after(slice.asked_at, poll) <= inputs.now
        }
        Some(_) | None => true,
    };
    let (node, _) = unfinished_slices(inputs, status).find(|(node, _)| is_due(node))?;
    Some(read(inputs, status, node))
}

/// Whether a limit that has run out still waits for the nodes to be known, or for a read of each to work.
pub fn awaits_last_read(inputs: &Inputs, status: &Status) -> bool {
    let Some(deadline) = inputs.deadline(status) else { return false };
    if inputs.object.spec.run.is_none() || inputs.now < deadline {
        return false;
    }
    let is_active = shows_active(status);
    let was_read = |node: &NodeStatus| {
        let slice = inputs.memory.run.slice(&node.name);
        slice.is_some_and(|it| it.has_succeeded() || (it.asked_at >= deadline && it.error.is_none()))
    };
    let has_read_all = !status.nodes.is_empty() && status.nodes.iter().all(was_read);
    let zone = &inputs.view.zone;
    let awaits_a_list = status.nodes.is_empty()
        && inputs.listed().is_none()
        && zone.failing.as_ref().is_none_or(|(_, failures)| *failures < FAILURES_TO_REPORT);
    let tries_end = after(deadline.max(inputs.policy.leader_since), inputs.policy.poll_interval * POLLS_TO_TRY);
    is_active && !has_read_all && (awaits_a_list || inputs.now < tries_end)
}

/// Until when every unfinished slice has been heard.
pub fn reports_read_at(inputs: &Inputs, status: &Status) -> Option<Timestamp> {
    inputs.object.spec.run.as_ref()?;
    let heard_at = |node: &NodeStatus| match inputs.memory.run.slice(&node.name) {
        Some(slice) if slice.error.is_none() => slice.asked_at,
        Some(_) | None => Timestamp::MIN,
    };
    unfinished_slices(inputs, status).map(|(node, _)| heard_at(node)).min()
}

/// One slice a reconcile, so that a large request leaves the others their turns.
fn read(inputs: &Inputs, status: &Status, node: &NodeStatus) -> Step {
    if inputs.observations.reports_read {
        return Step::WatchUntil(inputs.now);
    }
    Step::ReadReports(Next::ReadReports { node: node.name.clone(), workers: workers_per_slice(status) })
}

/// The slice that has waited longest, and when it is due.
fn next_read<'a>(inputs: &Inputs, status: &'a Status) -> Option<(&'a NodeStatus, Timestamp)> {
    let (node, asked_at) = unfinished_slices(inputs, status).min_by_key(|(_, asked_at)| *asked_at)?;
    let pause = inputs.policy.poll_interval * POLLS_BETWEEN_READS;
    Some((node, asked_at.map_or(inputs.now, |time| after(time, pause))))
}

/// The slices whose VMs exist and have not all succeeded, with when each was last asked.
fn unfinished_slices<'a>(
    inputs: &Inputs,
    status: &'a Status,
) -> impl Iterator<Item = (&'a NodeStatus, Option<Timestamp>)> {
    let have_vms = status.nodes.iter().filter(|node| workers_per_slice(status) > 0 && !is_being_created(node));
    have_vms.filter_map(|node| match inputs.memory.run.slice(&node.name) {
        Some(slice) if slice.has_succeeded() => None,
        slice => Some((node, slice.map(|slice| slice.asked_at))),
    })
}

/// Until then Google may show only some of a node's workers.
fn is_being_created(node: &NodeStatus) -> bool {
    node.state.as_deref() == Some("CREATING")
}

/// All slices of a request are alike, and status may have had no room for the addresses of some.
fn workers_per_slice(status: &Status) -> usize {
    status.nodes.iter().map(|node| node.internal_ips.len().max(node.external_ips.len())).max().unwrap_or_default()
}

fn start_time(inputs: &Inputs, status: &Status) -> Option<Timestamp> {
    let recorded = status.run.as_ref().and_then(|run| run.start_time);
    recorded.or_else(|| earliest(inputs.memory.run.slices().map(SliceMemory::start_time)))
}

/// Says whether the script has started, and whether a worker has failed or fallen silent.
fn update_progress(inputs: &Inputs, status: &mut Status) {
    let start_time = start_time(inputs, status);
    let going = if start_time.is_some() { ScriptState::Running } else { ScriptState::Starting };
    let has_read = |node: &NodeStatus| inputs.memory.run.slice(&node.name).is_some_and(|it| !it.workers.is_empty());
    let has_read_all = !status.nodes.is_empty() && status.nodes.iter().all(has_read);
    let shown = status.run.as_deref().cloned().unwrap_or_default();

    let (state, message) = if let Some(message) = failure::describe_unconfirmed(inputs, status) {
        (going, Some(message))
    } else if let Some(message) = silence::describe(inputs, status) {
        // A silence is written once, however its cause varies.
        (ScriptState::Unknown, if shown.state == ScriptState::Unknown { shown.message } else { Some(message) })
    } else if has_read_all || shown.state == ScriptState::Starting {
        (going, None)
    } else {
        // As after a restart. Nothing has been learnt that could correct what is shown.
        (shown.state, shown.message)
    };
    status.run = Some(Box::new(ScriptStatus { state, message, start_time, ..ScriptStatus::default() }));
}
