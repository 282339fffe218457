//! Scripts that print nothing, and workers that do not report. Neither proves anything, so by itself neither ends a run.

use jiff::{SignedDuration, Timestamp};

use super::workers::{self, Worker, workers_per_slice};
use crate::{
    api::{
        assignment::{Assignment, AssignmentWarning},
        reason::Reason,
        status::Status,
        time::after,
    },
    cloud::error::{CloudError, ErrorKind},
    resource::{decide::inputs::Inputs, reports::DeliveryResult},
};

const SILENT_POLLS: i32 = 90;
/// Workers report once a minute, however short the polls are.
const SHORTEST_SILENCE: SignedDuration = SignedDuration::from_mins(5);
/// A report that is older than this at a read has not been replaced by one with more output.
const REPORT_AGE: SignedDuration = SignedDuration::from_mins(2);
const LONG_QUIET: SignedDuration = SignedDuration::from_mins(30);

pub struct Silence<'a> {
    pub message: String,
    /// Why the worker's reports cannot be read.
    pub error: Option<&'a CloudError>,
}

/// What is wrong, if a worker has not been heard for too long.
pub fn silence<'a>(inputs: &Inputs<'a>, status: &Status) -> Option<Silence<'a>> {
    let limit = (inputs.policy.poll_interval * SILENT_POLLS).max(SHORTEST_SILENCE);
    let active_time = status.active_time?;
    let ended: Vec<_> = workers::open(status).map(|it| workers::of_assignment(inputs, it)).unwrap_or_default();
    for (position, node) in status.nodes.iter().enumerate() {
        let Some(slice) = inputs.memory.agent.slice(&node.name) else { continue };
        // If no read has worked in this process, an earlier one may have heard from every worker.
        let never = if slice.read_at.is_some() { active_time } else { active_time.max(inputs.policy.leader_since) };
        let is_silent = |number: &usize| {
            let heard_at = slice.worker(*number).map_or(never, |worker| worker.heard_at);
            let has_ended = || ended.iter().any(|it| (it.slice, it.number) == (position, *number) && it.has_ended());
            // As of the last read, so that a wait in the rate limiter is not taken for silence.
            slice.asked_at >= Some(after(heard_at, limit)) && !has_ended()
        };
        let Some(worker) = (0..workers_per_slice(status)).find(is_silent) else { continue };
        let cause = match &slice.error {
            Some(error) => format!("Its reports cannot be read: {}", error.advice()),
            None if inputs.memory.agent.workers().next().is_none() => {
                "The constraint compute.disableGuestAttributesAccess may be on, or the VM may not have started its \
                 start-up script, which needs Python 3.8."
                    .into()
            }
            None => "Its VM may hang, or be out of memory.".into(),
        };
        let message = format!("Worker {worker} of {} has not reported for {limit:#}. {cause}", node.name);
        return Some(Silence { message, error: slice.error.as_deref() });
    }
    None
}

/// For how long no worker is known to have printed anything.
pub fn quiet_for(inputs: &Inputs, assignment: &Assignment, workers: &[Worker]) -> Option<SignedDuration> {
    let (mut last_output, mut known_until) = (Timestamp::MIN, inputs.now);
    for worker in workers {
        last_output = last_output.max(worker.script?.output_time?);
        if !worker.has_ended() {
            let read_at = inputs.memory.agent.slice(&assignment.slices[worker.slice].node)?.read_at?;
            known_until = known_until.min(worker.memory?.report.time.max(after(read_at, -REPORT_AGE)));
        }
    }
    Some(known_until.duration_since(last_output))
}

/// Why Google refuses to send this assignment, if it does and will go on doing so.
pub fn refusal<'a>(inputs: &Inputs<'a>, assignment: &Assignment) -> Option<&'a CloudError> {
    refusal_since(inputs, assignment, Timestamp::MIN)
}

/// The same, by a try at this time or later.
pub fn refusal_since<'a>(inputs: &Inputs<'a>, assignment: &Assignment, time: Timestamp) -> Option<&'a CloudError> {
    assignment.slices.iter().find_map(|slice| {
        let delivery = inputs.memory.agent.slice(&slice.node)?.delivery.as_ref()?;
        let DeliveryResult::Refused(error) = &delivery.result else { return None };
        let lasts = error.needs_user_action() || error.kind == ErrorKind::Invalid;
        (lasts && delivery.number == assignment.number && delivery.time >= time).then_some(&**error)
    })
}

pub fn describe_refusal(error: &CloudError) -> String {
    let need =
        if error.kind == ErrorKind::Invalid { "" } else { " The operator needs the permission tpu.nodes.update." };
    format!("Google refuses to change the node's metadata, which is how a script gets to it.{need} {}", error.advice())
}

pub fn unsaved_output(workers: &[Worker]) -> Option<String> {
    let error = workers.iter().find_map(|worker| worker.script?.bucket_error())?;
    Some(format!("Not all of its output is in the bucket. {error}"))
}

pub fn update_warning(inputs: &Inputs, status: &mut Status) {
    let Some(assignment) = workers::open(status) else { return };
    let workers = workers::of_assignment(inputs, assignment);
    let warning = if let Some(error) = refusal(inputs, assignment) {
        Some((error.reason(), describe_refusal(error)))
    } else if let Some(silence) = silence(inputs, status) {
        Some((Reason::AgentSilent, format!("{} The TPU is kept, and bills.", silence.message)))
    } else if quiet_for(inputs, assignment, &workers).is_some_and(|quiet| quiet >= LONG_QUIET) {
        let fix = "It may hang, and its TPU bills. A stallTimeout would stop it.";
        Some((Reason::NoOutput, format!("No worker has printed anything for {LONG_QUIET:#}. {fix}")))
    } else if let Some(message) = unsaved_output(&workers) {
        Some((Reason::OutputNotSaved, message))
    } else if workers.iter().any(|worker| worker.memory.is_none()) {
        // As after a restart. Nothing has been read that could correct what is shown.
        return;
    } else {
        None
    };
    // A warning is written once, however its cause varies.
    if let Some(assignment) = &mut status.assignment
        && assignment.warning.as_ref().map(|shown| &shown.reason) != warning.as_ref().map(|(reason, _)| reason)
    {
        assignment.warning = warning.map(|(reason, message)| AssignmentWarning { reason, message });
    }
}
