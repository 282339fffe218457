//! Whether the TPU is free, and what it is given next: the pool's setup, a Run, or the object's own script.

use kube::ResourceExt;

use super::workers::{self, Worker, WorkerState};
use crate::{
    agent::message::parse_task,
    api::{
        assignment::{AgentStatus, AssignedSlice, Assignment, EndReason, ScriptEnd, Task},
        bucket::StorageUrl,
        conditions::READY,
        digest,
        pool::FaultKind,
        status::{Phase, Status},
        time::after,
    },
    resource::{
        decide::{
            inputs::Inputs,
            step::{Next, Step},
        },
        memory::ScriptFacts,
    },
    run::orders::setup_revision,
};

pub const SETUP_TRIES: i32 = 2;

/// What a backup's status says of the agents may be long out of date.
pub fn forget_a_backups_work(inputs: &Inputs, status: &mut Status) {
    let tpu_uid = inputs.object.metadata.uid.as_deref().unwrap_or_default();
    status.assignment.take_if(|assignment| assignment.tpu_uid != tpu_uid);
    if let Some(agent) = status.agent.as_mut().filter(|agent| !agent.tpu_uid.is_empty() && agent.tpu_uid != tpu_uid) {
        // It stays present, which tells the pool that the TPU has a past.
        **agent = AgentStatus::default();
    }
}

/// An object that was restored, or that took its request over, learns from the reports what its agents were last given.
pub fn take_up(inputs: &Inputs, status: &mut Status) {
    if status.assignment.as_deref().is_some_and(|assignment| !is_found(assignment)) {
        return;
    }
    let reported = inputs.memory.agent.workers().filter_map(|worker| worker.report.assignment.as_ref());
    let Some(last) = reported.max_by_key(|script| script.number) else { return };
    // A patch from the lost cluster may land after the script before it was taken up.
    if status.assignment.as_ref().is_some_and(|found| found.number >= last.number.into()) {
        return;
    }
    let Some((slices, (task, run))) = workers::present(inputs, status).zip(parse_task(&last.task)) else { return };
    let reads = slices.iter().filter_map(|slice| inputs.memory.agent.slice(&slice.node)?.read_at);
    status.assignment = Some(Box::new(Assignment {
        number: last.number.into(),
        id: last.id.clone(),
        tpu_uid: inputs.object.uid().unwrap_or_default(),
        task,
        run: run.map(Into::into),
        script_digest: last.digest.clone(),
        time: reads.min().unwrap_or(inputs.now),
        slices,
        output: output(inputs, run, &last.id),
        ..Assignment::default()
    }));
    let agent = status.agent.get_or_insert_default();
    agent.idle = false;
    agent.runs = (task != Task::Setup).into();
    agent.has_had_secrets = !workers::are_single_use(inputs);
}

/// Whether it was taken up from the reports, and not made by this object.
fn is_found(assignment: &Assignment) -> bool {
    match assignment.task {
        Task::Run => assignment.run_uid.is_none(),
        Task::Setup | Task::Own => !assignment.was_made_here(),
    }
}

/// Where an assignment's output goes, if there is a bucket.
fn output(inputs: &Inputs, run: Option<&str>, id: &str) -> Option<StorageUrl> {
    let bucket = inputs.policy.bucket_of(inputs.object).filter(|_| !workers::are_single_use(inputs))?;
    bucket.output(inputs.namespace(), run.unwrap_or(&inputs.object.name_any()), id)
}

pub fn update_idle(inputs: &Inputs, status: &mut Status) {
    let present = workers::present(inputs, status);
    let is_free = is_free(inputs, status);
    let Some(slices) = present else {
        // As after a restart. Nothing has been read that could correct what is shown.
        status.agent.iter_mut().for_each(|agent| agent.idle &= is_free);
        return;
    };
    if !have_all_reported(&slices) || may_have_a_patch_coming(inputs, status, &slices) {
        status.agent.iter_mut().for_each(|agent| agent.idle = false);
        return;
    }
    let setup = wanted_setup(inputs, &slices);
    let agent = status.agent.get_or_insert_default();
    agent.idle_since.get_or_insert(inputs.now);
    agent.idle = is_free && (setup.is_none() || setup == agent.setup);
    if setup != agent.tried_setup {
        agent.fault.take_if(|fault| fault.kind == FaultKind::SetupFailed);
    }
}

fn is_free(inputs: &Inputs, status: &Status) -> bool {
    // What made the TPU decline a Run may still hold, so it is not offered the next at once.
    let has_just_declined = status
        .assignment
        .as_ref()
        .is_some_and(|last| last.was_declined() && inputs.now < after(last.time, inputs.policy.poll_interval));
    status.phase == Some(Phase::Ready)
        && workers::open(status).is_none()
        && !has_just_declined
        && !awaits_a_list(inputs, status)
        && !may_know_an_old_boot(inputs, status)
        && !is_unread_since_its_recovery(inputs, status)
        && !inputs.memory.agent.workers().any(|worker| worker.report.dirty || worker.report.is_single_use)
}

/// The phase comes from lists, so it may still be Ready after a read of the nodes has found one unusable.
fn awaits_a_list(inputs: &Inputs, status: &Status) -> bool {
    let Some(last) = &status.assignment else { return false };
    let listed_at = inputs.view.zone.listed.as_ref().map(|(started, _)| *started);
    last.end.as_ref().is_some_and(|end| end.reason == EndReason::NodeUnhealthy)
        && status.agent.as_ref().is_some_and(|agent| !agent.idle)
        && listed_at <= last.stop_time
}

/// A report outlasts its VM's boot. A script that was sent for that boot would count as a second fault of the TPU.
fn may_know_an_old_boot(inputs: &Inputs, status: &Status) -> bool {
    let Some(last) = &status.assignment else { return false };
    let is_from_before = |worker: &Worker| {
        // Any read counts. An old leader may have made none since the assignment, which the new one has ended.
        let read = inputs.memory.agent.slice(&last.slices[worker.slice].node);
        read.and_then(|read| read.worker(worker.number)).is_some_and(|memory| {
            let has_its_old_boot = last.slices[worker.slice].boots[worker.number] == memory.report.boot;
            has_its_old_boot && worker.state != WorkerState::Stopped && Some(memory.report.time) < last.stop_time
        })
    };
    last.end.as_ref().is_some_and(|end| matches!(end.reason, EndReason::Rebooted | EndReason::NodeUnhealthy))
        && workers::of_assignment(inputs, last).iter().any(is_from_before)
}

/// A TPU that is usable again may have rebooted since its last read, and lost its setup.
fn is_unread_since_its_recovery(inputs: &Inputs, status: &Status) -> bool {
    let Some((last, ready)) = status.assignment.as_ref().zip(status.conditions.get(READY)) else { return false };
    let mut last_reads = status.nodes.iter().filter_map(|node| inputs.memory.agent.slice(&node.name)?.read_at);
    last.time < ready.last_transition_time && last_reads.any(|time| time < ready.last_transition_time)
}

fn have_all_reported(slices: &[AssignedSlice]) -> bool {
    slices.iter().flat_map(|slice| &slice.boots).all(|boot| !boot.is_empty())
}

/// An assignment that no status shows may still be on its way to the agents, from an earlier leader or from an earlier
/// object that had this request.
fn may_have_a_patch_coming(inputs: &Inputs, status: &Status, slices: &[AssignedSlice]) -> bool {
    let has_been_heard = status.agent.as_ref().is_some_and(|agent| agent.idle_since.is_some())
        && !status.assignment.as_deref().is_some_and(is_found);
    let made_at = inputs.object.creation_timestamp().map(|time| time.0).unwrap_or_default();
    let in_charge_since = made_at.max(inputs.policy.leader_since);
    let is_from_before = status.create_time.is_some_and(|time| time < in_charge_since);
    let settled_at = after(in_charge_since, inputs.policy.settle_time);
    let was_read_since =
        |slice: &AssignedSlice| inputs.memory.agent.slice(&slice.node).is_some_and(|it| it.read_at >= Some(settled_at));
    is_from_before && !has_been_heard && !slices.iter().all(was_read_since)
}

/// A worker that has rebooted may have lost its disk. One that has not answers the setup at once.
fn wanted_setup(inputs: &Inputs, slices: &[AssignedSlice]) -> Option<String> {
    let set = inputs.view.orders.pool.as_ref()?;
    set.spec.pool.as_ref()?.setup.as_ref()?;
    Some(digest(&format!("{} {}", setup_revision(set), serde_json::json!(slices)), 8))
}

/// Returns a step if something has to be read first.
pub fn next(inputs: &Inputs, status: &mut Status) -> Option<Step> {
    let slices = workers::present(inputs, status)
        .filter(|slices| have_all_reported(slices) && !may_have_a_patch_coming(inputs, status, slices));
    let task = wanted_task(inputs, status, slices.as_deref())?;
    match await_closed_attempt(inputs, status) {
        Some(read @ Step::Now(_)) => return Some(read),
        Some(_) => return None,
        None => {}
    }
    let orders = &inputs.view.orders;
    let is_idle = status.agent.as_ref().is_some_and(|agent| agent.idle);
    if orders.offer.as_ref().is_some_and(|run| !is_idle || orders.stop_rules(run, inputs.now).now.is_some()) {
        decline(inputs, status);
        return None;
    }
    let slices = slices?;
    match &inputs.observations.script {
        None => return Some(Step::Now(Next::ReadScript(task))),
        Some((read, _)) if *read != task => return Some(Step::WatchUntil(inputs.now)),
        Some((_, Ok(facts))) => store(inputs, status, task, slices, facts),
        Some((_, Err(_))) if task == Task::Run => decline(inputs, status),
        Some((_, Err(_))) => {}
    }
    None
}

/// Nothing goes to the loser of a race. A pool offers Runs only to winners.
fn wanted_task(inputs: &Inputs, status: &Status, slices: Option<&[AssignedSlice]>) -> Option<Task> {
    let orders = &inputs.view.orders;
    if workers::open(status).is_some() {
        return None;
    }
    if orders.offer.is_some() {
        return Some(Task::Run);
    }
    let agent = status.agent.as_ref()?;
    if inputs.object.spec.run.is_some() {
        return (agent.idle && (orders.has_won || orders.pool.is_none())).then_some(Task::Own);
    }
    let setup = Some(wanted_setup(inputs, slices?)?);
    let needs_setup = setup != agent.setup && (setup != agent.tried_setup || agent.setup_failures < SETUP_TRIES);
    (needs_setup && orders.has_won && !orders.awaits_take_up && is_free(inputs, status)).then_some(Task::Setup)
}

/// The result of a Run's attempt stays in status until the Run has it. The cache may not show the attempt at all.
pub fn await_closed_attempt(inputs: &Inputs, status: &Status) -> Option<Step> {
    let assignment = status.assignment.as_ref()?;
    if inputs.view.orders.holder.is_some() {
        return Some(Step::Idle);
    }
    assignment.run.as_ref()?;
    match inputs.observations.is_attempt_open {
        None => Some(Step::Now(Next::ReadAssignedRun)),
        Some(true) => Some(Step::SleepUntil(after(inputs.now, inputs.policy.poll_interval / 10))),
        Some(false) => None,
    }
}

fn new_assignment(inputs: &Inputs, status: &Status, task: Task) -> Assignment {
    let after = status.assignment.as_ref().map_or(0, |last| last.number);
    let (tpu_uid, number) = (inputs.object.uid().unwrap_or_default(), after.saturating_add(1));
    let run = inputs.view.orders.offer.as_ref();
    Assignment {
        number,
        after,
        id: Assignment::id_for(&tpu_uid, number),
        tpu_uid,
        task,
        run: run.map(|run| run.name_any()),
        run_uid: run.and_then(|run| run.uid()),
        time: inputs.now,
        ..Assignment::default()
    }
}

fn store(inputs: &Inputs, status: &mut Status, task: Task, slices: Vec<AssignedSlice>, facts: &ScriptFacts) {
    let setup = wanted_setup(inputs, &slices);
    let new = new_assignment(inputs, status, task);
    let output = output(inputs, new.run.as_deref(), &new.id);
    let assignment = Assignment { script_digest: facts.digest.clone(), slices, output, ..new };
    status.assignment = Some(Box::new(assignment));
    status.outputs = Some(vec![]);
    let agent = status.agent.get_or_insert_default();
    agent.idle = false;
    agent.has_had_secrets |= facts.has_secrets;
    if task == Task::Setup && agent.tried_setup != setup {
        (agent.tried_setup, agent.setup_failures) = (setup, 0);
    }
    agent.runs = agent.runs.saturating_add((task != Task::Setup).into());
}

/// An assignment for no slice is never sent. It tells the Run that its attempt will not be taken.
fn decline(inputs: &Inputs, status: &mut Status) {
    let end = ScriptEnd::new(EndReason::Withdrawn, "The TPU did not take it.", inputs.now);
    let declined =
        Assignment { end: Some(end), clear_time: Some(inputs.now), ..new_assignment(inputs, status, Task::Run) };
    status.assignment = Some(Box::new(declined));
    status.agent.get_or_insert_default().idle = false;
}

/// Whether the pool no longer wants the setup that this assignment runs.
pub fn is_setup_edited(inputs: &Inputs, assignment: &Assignment) -> bool {
    let tried = inputs.object.status.as_ref().and_then(|status| status.agent.as_ref()?.tried_setup.as_ref());
    inputs.view.orders.pool.is_some() && tried.is_some() && wanted_setup(inputs, &assignment.slices).as_ref() != tried
}
