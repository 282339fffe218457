//! The workers of a TPU, and what each has reported of the assignment.

use jiff::Timestamp;

use crate::{
    agent::report::{ReportedState, ScriptReport},
    api::{
        assignment::{AssignedSlice, Assignment},
        status::Status,
    },
    cloud::lifecycle::shows_all_workers,
    resource::{decide::inputs::Inputs, reports::WorkerMemory},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WorkerState {
    /// It has not been seen to start.
    Waiting,
    Running,
    Exited(u8),
    Stopped,
    /// It could not put the code in place.
    Unstarted,
    /// It is in a later boot than the assignment was made for.
    Rebooted,
}

pub struct Worker<'a> {
    pub slice: usize,
    pub number: usize,
    pub state: WorkerState,
    /// From a read since the assignment was made.
    pub memory: Option<&'a WorkerMemory>,
    /// Its report on this assignment.
    pub script: Option<&'a ScriptReport>,
}

impl Worker<'_> {
    pub fn has_ended(&self) -> bool {
        !matches!(self.state, WorkerState::Waiting | WorkerState::Running)
    }

    pub fn is_dirty(&self) -> bool {
        self.memory.is_some_and(|memory| memory.report.dirty)
    }

    pub fn end_time(&self) -> Option<Timestamp> {
        self.script?.end_time.or(self.memory.map(|memory| memory.report.time))
    }

    pub fn name(&self, assignment: &Assignment) -> String {
        let of_slice = if assignment.slices.len() > 1 { format!(" of slice {}", self.slice) } else { String::new() };
        format!("worker {}{of_slice}", self.number)
    }
}

/// In order of slice and number.
pub fn of_assignment<'a>(inputs: &Inputs<'a>, assignment: &Assignment) -> Vec<Worker<'a>> {
    let mut workers = Vec::new();
    for (slice, AssignedSlice { node, boots }) in assignment.slices.iter().enumerate() {
        // An older read may show an earlier boot, which must not be taken for a later one.
        let read = inputs.memory.agent.slice(node).filter(|read| read.read_at >= Some(assignment.time));
        for (number, boot) in boots.iter().enumerate() {
            let memory = read.and_then(|read| read.worker(number));
            let script = memory.and_then(|it| it.report.assignment.as_ref()).filter(|it| it.id == assignment.id);
            let has_rebooted = memory.is_some_and(|memory| !boot.is_empty() && memory.report.boot != *boot);
            let state = match script.map(|script| (script.state, script.exit_code)) {
                Some((ReportedState::Exited, Some(0))) => WorkerState::Exited(0),
                _ if has_rebooted => WorkerState::Rebooted,
                Some((ReportedState::Lost, _)) => WorkerState::Rebooted,
                Some((ReportedState::Exited, Some(code))) => WorkerState::Exited(code),
                Some((ReportedState::Stopped, _)) => WorkerState::Stopped,
                Some((ReportedState::Unstarted, _)) => WorkerState::Unstarted,
                Some((ReportedState::Running, _)) => WorkerState::Running,
                Some((ReportedState::Exited, None)) | None => WorkerState::Waiting,
            };
            workers.push(Worker { slice, number, state, memory, script });
        }
    }
    workers
}

/// A worker that is known not to have started. One that cannot be heard may be running the script.
pub fn first_heard_waiting<'a, 'b>(
    inputs: &Inputs,
    assignment: &Assignment,
    workers: &'b [Worker<'a>],
) -> Option<&'b Worker<'a>> {
    workers.iter().find(|worker| {
        let slice = inputs.memory.agent.slice(&assignment.slices[worker.slice].node);
        worker.state == WorkerState::Waiting && worker.memory.is_some() && slice.is_some_and(|it| it.error.is_none())
    })
}

/// The other workers often fail because one has, so the first is the one to show.
pub fn first_failure<'a, 'b>(workers: &'b [Worker<'a>]) -> Option<(&'b Worker<'a>, u8)> {
    let failures = workers.iter().filter_map(|worker| match worker.state {
        WorkerState::Exited(code) if code != 0 => Some((worker, code)),
        _ => None,
    });
    failures.min_by_key(|(worker, _)| worker.end_time())
}

/// The slices with the boot that each worker was last seen in, once every slice is there and has been read. The boot of
/// a worker that has not reported is empty.
pub fn present(inputs: &Inputs, status: &Status) -> Option<Vec<AssignedSlice>> {
    // The spec of an object that adopts does not say how many there are.
    let wanted = inputs.object.spec.request.slices().or_else(|| status.slices?.try_into().ok());
    if Some(status.nodes.len()) < wanted || workers_per_slice(status) == 0 {
        return None;
    }
    let mut slices = Vec::new();
    for node in &status.nodes {
        let read = inputs.memory.agent.slice(&node.name).filter(|read| read.read_at.is_some())?;
        let boot = |number| read.worker(number).map(|worker| worker.report.boot.clone()).unwrap_or_default();
        slices
            .push(AssignedSlice { node: node.name.clone(), boots: (0..workers_per_slice(status)).map(boot).collect() });
    }
    Some(slices)
}

/// All slices of a request are alike, and status may have had no room for the addresses of some.
pub fn workers_per_slice(status: &Status) -> usize {
    let created = status.nodes.iter().filter(|node| shows_all_workers(node));
    created.map(|node| node.internal_ips.len().max(node.external_ips.len())).max().unwrap_or_default()
}

pub fn are_single_use(inputs: &Inputs) -> bool {
    inputs.memory.agent.workers().any(|worker| worker.report.is_single_use)
}

/// The assignment, unless it is clear.
pub fn open(status: &Status) -> Option<&Assignment> {
    status.assignment.as_deref().filter(|assignment| !assignment.is_clear())
}
