//! The next call to a TPU's agents: a message that has to be sent, or a read of their reports.

use jiff::Timestamp;

use super::workers::{self, Worker, WorkerState, workers_per_slice};
use crate::{
    agent::message::Command,
    api::{
        assignment::Assignment,
        conditions::READY,
        status::Status,
        time::{after, earliest},
    },
    cloud::error::ErrorKind,
    resource::{
        decide::{
            inputs::Inputs,
            reset::reboot_deadline,
            step::{Next, Step},
        },
        reports::DeliveryResult,
    },
};

/// Between reads of a TPU that is idle, and between looks for a Secret that someone's ssh has brought back.
const POLLS_AT_REST: i32 = 6;
/// When a first call is due, which puts it before any that is repeated.
const AT_ONCE: Timestamp = Timestamp::UNIX_EPOCH;

/// `next_check` is when the caller has to decide again in any case.
pub fn next(inputs: &Inputs, status: &Status, next_check: Option<Timestamp>) -> Step {
    let (message, read) = (next_message(inputs, status), next_read(inputs, status));
    let next_due = earliest([message.as_ref().map(|it| it.1), read.as_ref().map(|it| it.1), next_check]);
    // One call of each kind a reconcile, so that a large request leaves the others their turns.
    let calls =
        [message.filter(|_| !inputs.observations.message_sent), read.filter(|_| !inputs.observations.reports_read)];
    // An object has a place in one queue only. If a repeated message always went first, the read that would end the
    // repeats would lose its place each poll.
    match calls.into_iter().flatten().filter(|(_, due)| *due <= inputs.now).min_by_key(|(_, due)| *due) {
        Some((call, _)) => Step::Paced(call),
        None => next_due.map_or(Step::Watch, |time| Step::WatchUntil(time.max(inputs.now))),
    }
}

/// Each node that has VMs, with how many.
fn nodes(status: &Status) -> Vec<(&String, usize)> {
    match workers::open(status) {
        Some(assignment) => assignment.slices.iter().map(|slice| (&slice.node, slice.boots.len())).collect(),
        None if workers_per_slice(status) == 0 => vec![],
        None => status.nodes.iter().map(|node| (&node.name, workers_per_slice(status))).collect(),
    }
}

/// A read of a slice that has not been read since this time, if there is one. One that fails is repeated each poll.
pub fn read_since(inputs: &Inputs, status: &Status, time: Timestamp) -> Option<Step> {
    let unread = nodes(status).into_iter().filter_map(|(node, workers)| {
        let slice = inputs.memory.agent.slice(node);
        let due = match slice.and_then(|slice| slice.asked_at) {
            _ if slice.is_some_and(|slice| slice.read_at >= Some(time)) => return None,
            Some(asked_at) if asked_at >= time => after(asked_at, inputs.policy.poll_interval),
            Some(_) | None => inputs.now,
        };
        Some((Next::ReadReports { node: node.clone(), workers }, due))
    });
    let (read, due) = unread.min_by_key(|(_, due)| *due)?;
    let is_due = due <= inputs.now && !inputs.observations.reports_read;
    Some(if is_due { Step::Paced(read) } else { Step::WatchUntil(due.max(inputs.now)) })
}

/// Before a script is taken for interrupted or unknown, the bucket is asked whether it has succeeded.
pub fn read_last_reports(inputs: &Inputs, status: &Status) -> Option<Step> {
    let assignment = workers::open(status)?;
    let may_show_a_success = assignment.output.is_some() && assignment.verdict().is_none();
    (may_show_a_success && !inputs.observations.last_reports_read).then_some(Step::Now(Next::ReadLastReports))
}

/// The slice that has waited longest, and when it is due.
fn next_read(inputs: &Inputs, status: &Status) -> Option<(Next, Timestamp)> {
    // A reset or maintenance gives the workers new boots, and a script that is sent for the old ones is interrupted.
    let is_at_rest = status.agent.as_ref().is_some_and(|agent| agent.idle)
        && inputs.object.spec.run.is_none()
        && reboot_deadline(inputs, status).is_none()
        && !has_just_recovered(inputs, status);
    let pause = inputs.policy.poll_interval * if is_at_rest { POLLS_AT_REST } else { 1 };
    let asked_at = |node: &str| inputs.memory.agent.slice(node)?.asked_at;
    let (node, workers) = nodes(status).into_iter().min_by_key(|(node, _)| asked_at(node))?;
    Some((Next::ReadReports { node: node.clone(), workers }, asked_at(node).map_or(AT_ONCE, |time| after(time, pause))))
}

/// Whether the TPU was unusable while it was idle, and its agents may be yet to report again.
fn has_just_recovered(inputs: &Inputs, status: &Status) -> bool {
    let Some(ready_since) = status.conditions.get(READY).map(|ready| ready.last_transition_time) else { return false };
    status.agent.as_ref().and_then(|agent| agent.idle_since).is_some_and(|idle_since| idle_since < ready_since)
        && inputs.now < after(ready_since, inputs.policy.poll_interval * POLLS_AT_REST)
}

fn next_message(inputs: &Inputs, status: &Status) -> Option<(Next, Timestamp)> {
    let assignment = status.assignment.as_deref().filter(|_| !workers::are_single_use(inputs))?;
    let all = workers::of_assignment(inputs, assignment);
    let has_had_secrets = status.agent.as_ref().is_some_and(|agent| agent.has_had_secrets);
    let messages = nodes(status).into_iter().enumerate().filter_map(|(slice, (node, _))| {
        // After a restart the reports say what is still needed. A stop must not wait for them.
        if assignment.stop_time.is_none() {
            inputs.memory.agent.slice(node)?.read_at?;
        }
        let workers: Vec<_> = all.iter().filter(|worker| worker.slice == slice).collect();
        let command = command(inputs, assignment, &workers).filter(|it| *it != Command::Keep || has_had_secrets)?;
        Some((Next::Send { node: node.clone(), slice, command }, due(inputs, assignment, node, command)))
    });
    messages.min_by_key(|(_, due)| *due)
}

fn command(inputs: &Inputs, assignment: &Assignment, workers: &[&Worker]) -> Option<Command> {
    if assignment.is_clear() || workers.iter().all(|worker| worker.has_ended()) {
        Some(Command::Keep)
    } else if assignment.stop_time.is_some() {
        Some(Command::Stop)
    } else if workers.iter().all(|worker| worker.state != WorkerState::Waiting) {
        Some(Command::Keep)
    } else if !assignment.was_made_here() {
        None
    } else if super::is_overdue(inputs, assignment.time, super::POLLS_OF_PATIENCE) {
        // A Secret does not stay for a worker that cannot be heard.
        Some(Command::Keep)
    } else {
        Some(Command::Start)
    }
}

/// Until the workers show that they have a message, the node is read back each poll: someone's ssh may have undone it.
fn due(inputs: &Inputs, assignment: &Assignment, node: &str, command: Command) -> Timestamp {
    let last = inputs.memory.agent.slice(node).and_then(|slice| slice.delivery.as_ref());
    let Some(last) = last.filter(|last| (last.number, last.command) == (assignment.number, command)) else {
        return AT_ONCE;
    };
    let poll = inputs.policy.poll_interval;
    let pause = match &last.result {
        DeliveryResult::Shown if command == Command::Keep => poll * POLLS_AT_REST,
        // Another patch is under way.
        DeliveryResult::Refused(error) if matches!(error.kind, ErrorKind::Exists | ErrorKind::WrongState) => poll / 4,
        _ => poll,
    };
    after(last.time, pause)
}
