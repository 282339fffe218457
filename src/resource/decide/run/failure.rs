//! Telling a script's own failure from the end of its VM. A preemption kills scripts before Google reports it.

use jiff::Timestamp;

use super::start_time;
use crate::{
    api::{
        is_deleting,
        script::{ScriptState, ScriptStatus},
        status::{NodeStatus, OutcomeReason, Status},
        time::{after, earliest, whole_seconds},
    },
    cloud::{
        ssh::gcloud_arguments,
        wire::{RemoteNode, is_usable},
    },
    resource::{
        decide::{
            inputs::Inputs,
            outcome::Verdict,
            status::record_outcome,
            step::{Next, Step},
        },
        reports::WorkerFailure,
        shows_active,
    },
};

/// A node that stays unhealthy delays the verdict by this much at most.
const POLLS_WHILE_UNHEALTHY: i32 = 60;

/// The failure that came first, and where.
struct FirstFailure<'a> {
    slice: usize,
    node: &'a NodeStatus,
    failure: &'a WorkerFailure,
}

impl<'a> FirstFailure<'a> {
    fn find(inputs: &Inputs<'a>, status: &'a Status) -> Option<Self> {
        let failures = status.nodes.iter().enumerate().filter_map(|(position, node)| {
            let failure = inputs.memory.run.slice(&node.name)?.failure.as_deref()?;
            Some(Self { slice: slice_number(inputs, node).unwrap_or(position), node, failure })
        });
        failures.min_by_key(|found| found.failure.exit.time)
    }

    /// From then it counts if the request is ACTIVE and its nodes are healthy.
    fn settled_at(&self, inputs: &Inputs) -> Timestamp {
        after(self.failure.seen_at, inputs.policy.settle_time)
    }

    /// From then it counts if the request is ACTIVE at all.
    fn overdue_at(&self, inputs: &Inputs) -> Timestamp {
        after(self.failure.seen_at, inputs.policy.poll_interval * POLLS_WHILE_UNHEALTHY).max(self.settled_at(inputs))
    }

    fn describe(&self, inputs: &Inputs) -> String {
        let WorkerFailure { worker, exit, .. } = self.failure;
        let of_slice = if is_multislice(inputs) { format!(" of slice {}", self.slice) } else { String::new() };
        format!("The script exited with {} on worker {worker}{of_slice}.", exit.code)
    }
}

/// Returns a step if a failure is due to be checked, or has been.
pub fn confirm(inputs: &Inputs, status: &mut Status) -> Option<Step> {
    let first = FirstFailure::find(inputs, status)?;
    let overdue = inputs.now >= first.overdue_at(inputs);
    let looks_healthy = is_whole(inputs, status.nodes.iter());
    if inputs.now < first.settled_at(inputs) || !(overdue || looks_healthy) {
        return None;
    }
    // A list can be stale, so both the request and its nodes are read afresh.
    let Some(lookup) = &inputs.observations.lookup else { return Some(Step::WhenDue(Next::Get)) };
    if lookup.started < first.settled_at(inputs) {
        return Some(Step::WatchUntil(inputs.now));
    }
    if !overdue {
        let Some(read) = &inputs.observations.nodes else {
            return Some(Step::Now(Next::GetNodes(status.nodes.iter().map(|node| node.name.clone()).collect())));
        };
        let nodes: &[RemoteNode] = read.as_deref().ok()?;
        if !is_whole(inputs, nodes.iter().map(|node| &node.status)) {
            return None;
        }
    }
    let run = ScriptStatus {
        state: ScriptState::Failed,
        message: None,
        start_time: start_time(inputs, status),
        end_time: Some(first.failure.exit.time),
        exit_code: Some(first.failure.exit.code.into()),
        slice: first.slice.try_into().ok(),
        worker: Some(first.failure.worker.into()),
        log_tail: Some(first.failure.log_tail.clone()),
    };
    let message = format!("{} {}", first.describe(inputs), what_follows(inputs, status, &first));
    status.run = Some(Box::new(run));
    Some(record_outcome(inputs, status, Verdict::new(OutcomeReason::RunFailed, message)))
}

/// When a failure next comes closer to counting.
pub fn next_check(inputs: &Inputs, status: &Status) -> Option<Timestamp> {
    let first = FirstFailure::find(inputs, status)?;
    [first.settled_at(inputs), first.overdue_at(inputs)].into_iter().find(|time| *time > inputs.now)
}

pub fn describe_unconfirmed(inputs: &Inputs, status: &Status) -> Option<String> {
    let what = FirstFailure::find(inputs, status)?.describe(inputs);
    Some(format!("{what} tpuq waits to see whether a preemption was the cause."))
}

/// Until when the TPU of a failed run is kept for debugging, if it still is.
pub fn kept_until(inputs: &Inputs, status: &Status) -> Option<Timestamp> {
    let outcome = status.outcome.as_ref().filter(|outcome| outcome.reason == OutcomeReason::RunFailed)?;
    let is_active = shows_active(status);
    end_of_keep(inputs, status, outcome.time)
        .filter(|time| is_active && !is_deleting(inputs.object) && *time > inputs.now)
}

/// The object's limits hold for a TPU that is kept, too.
fn end_of_keep(inputs: &Inputs, status: &Status, failed_at: Timestamp) -> Option<Timestamp> {
    let keep = inputs.object.spec.run.as_ref()?.keep_on_failure.as_ref()?.get();
    earliest([Some(after(failed_at, keep)), inputs.deadline(status)])
}

fn what_follows(inputs: &Inputs, status: &Status, first: &FirstFailure) -> String {
    let Some(until) = end_of_keep(inputs, status, inputs.now).filter(|time| *time > inputs.now) else {
        return "status.run.logTail has its last output. The TPU is given back.".into();
    };
    let (location, tunnels) = (&inputs.identity.target.location, !inputs.object.has_public_addresses());
    let arguments = gcloud_arguments(&first.node.name, &location.project, &location.zone, tunnels).join(" ");
    format!("The TPU is kept until {}: `gcloud {arguments} --worker={}`.", whole_seconds(until), first.failure.worker)
}

/// Whether every slice is there and healthy.
fn is_whole<'a>(inputs: &Inputs, nodes: impl Iterator<Item = &'a NodeStatus>) -> bool {
    Some(nodes.filter(|node| is_usable(node)).count()) >= inputs.object.spec.request.slices()
}

fn is_multislice(inputs: &Inputs) -> bool {
    inputs.object.spec.request.slices() > Some(1)
}

/// Google ends the ID of each of several slices with its number.
fn slice_number(inputs: &Inputs, node: &NodeStatus) -> Option<usize> {
    if is_multislice(inputs) { node.name.rsplit('-').next()?.parse().ok() } else { Some(0) }
}
