//! Workers that do not report. Silence proves nothing about the script, so it never ends a run.

use jiff::{SignedDuration, Timestamp};

use crate::{
    api::{
        status::{NodeStatus, Status},
        time::after,
    },
    resource::{decide::inputs::Inputs, reports::SliceMemory},
};

const SILENT_POLLS: i32 = 90;
/// Workers report once a minute, however short the polls are.
const SHORTEST_SILENCE: SignedDuration = SignedDuration::from_mins(5);

/// What is wrong, if a worker has been silent for too long.
pub fn describe(inputs: &Inputs, status: &Status) -> Option<String> {
    let limit = (inputs.policy.poll_interval * SILENT_POLLS).max(SHORTEST_SILENCE);
    let active_time = status.active_time?;
    let silent = |node: &NodeStatus| {
        let slice = inputs.memory.run.slice(&node.name)?;
        let (worker, since) = longest_silent(inputs, slice, active_time)?;
        // As of the last read, so that a wait in the rate limiter is not taken for silence.
        (slice.asked_at >= after(since, limit)).then(|| (node.name.clone(), worker, slice))
    };
    let (node, worker, slice) = status.nodes.iter().find_map(silent)?;
    let cause = match &slice.error {
        Some(error) => format!("Google does not give its guest attributes: {}", error.advice()),
        None if slice.workers.iter().all(Option::is_none) => {
            "The constraint compute.disableGuestAttributesAccess may be on, or the VM may not have started its \
             start-up script."
                .into()
        }
        None => "Its VM may hang, or be out of memory.".into(),
    };
    Some(format!(
        "Worker {worker} of {node} has not reported for {limit:#}. {cause} The TPU is kept, and bills; look with ssh, \
         or delete this object."
    ))
}

/// The unfinished worker that was heard from longest ago, and when that was.
fn longest_silent(inputs: &Inputs, slice: &SliceMemory, active_time: Timestamp) -> Option<(usize, Timestamp)> {
    // No read has worked in this process. An earlier one may have heard from every worker.
    if slice.workers.is_empty() {
        return Some((0, active_time.max(inputs.policy.leader_since)));
    }
    let unfinished = slice.workers.iter().enumerate().filter(|(_, worker)| worker.is_none_or(|it| it.exit.is_none()));
    let heard = unfinished.map(|(number, worker)| (number, worker.map_or(active_time, |it| it.heard_at)));
    heard.min_by_key(|(_, time)| *time)
}
