//! A TPU that can run nothing more is given back. One that is running a script never is, however ill it looks.

use kube::ResourceExt;

use super::{POLLS_OF_PATIENCE, due_at, is_overdue, progress, workers};
use crate::{
    agent::report::CodeFailure,
    api::{
        RETRY_ANNOTATION, as_argument,
        assignment::{EndReason, MOST_FAULTS},
        conditions::READY,
        pool::{FaultKind, PoolFault},
        status::{OutcomeReason, Phase, Status},
    },
    resource::decide::{
        inputs::{Inputs, Presence},
        outcome::Verdict,
        status::record_outcome,
        step::{Next, Step},
    },
    run::orders::edit_revision,
};

/// A new role can take minutes to work.
const POLLS_OF_REFUSAL: i32 = 30;

pub fn give_back_if_unfit(inputs: &Inputs, status: &mut Status) -> Option<Step> {
    update_refusal(inputs, status);
    update_code_fault(inputs, status);
    let why = why_unfit(inputs, status)?;
    if matches!(inputs.presence(), Presence::NotRead) {
        return Some(Step::WhenDue(Next::Get));
    }
    // A TPU that was never heard shows what is wrong with all of them.
    if inputs.memory.agent.workers().next().is_none() && status.agent.is_none() {
        set_fault(inputs, status, FaultKind::AgentSilent, &why);
    }
    Some(record_outcome(inputs, status, Verdict::new(OutcomeReason::Failed, format!("{why} The TPU is given back."))))
}

fn why_unfit(inputs: &Inputs, status: &Status) -> Option<String> {
    let last_end = status.assignment.as_ref().and_then(|assignment| assignment.end.as_ref());
    if let Some(end) = last_end
        && (end.reason == EndReason::BadHost || (end.reason.is_fault_of_the_tpu() && workers::are_single_use(inputs)))
    {
        return Some(end.message.clone());
    }
    let is_dirty = inputs.memory.agent.workers().any(|worker| worker.report.dirty);
    let dirty = || "A worker has not come clean: something of the last script still runs, or holds its devices.".into();
    let Some(assignment) = workers::open(status) else {
        return if is_dirty { Some(dirty()) } else { why_unfit_while_idle(inputs, status) };
    };
    // No try is made while the request is not ACTIVE, so the last refusal may be an old one.
    if let Some(error) = progress::refusal_since(inputs, assignment, due_at(inputs, assignment.time, POLLS_OF_REFUSAL))
        && assignment.start_time.is_none()
        && error.needs_user_action()
        && workers::first_heard_waiting(inputs, assignment, &workers::of_assignment(inputs, assignment)).is_some()
    {
        return Some(progress::describe_refusal(error));
    }
    let stop_time = assignment.stop_time?;
    if is_dirty {
        return Some(dirty());
    }
    is_overdue(inputs, stop_time, POLLS_OF_PATIENCE)
        .then(|| "A worker has not confirmed that its script has stopped.".into())
}

fn why_unfit_while_idle(inputs: &Inputs, status: &Status) -> Option<String> {
    let agent = status.agent.as_deref().cloned().unwrap_or_default();
    if agent.faults >= MOST_FAULTS {
        return Some(format!("The TPU has interrupted {MOST_FAULTS} scripts in a row."));
    }
    let ready = status.conditions.get(READY)?;
    let unusable_since = ready.last_transition_time.max(agent.idle_since.unwrap_or_default());
    // Only a list that is newer than status can confirm it.
    let is_confirmed = inputs.listed().is_some_and(|entry| entry.nodes.is_some());
    if status.phase == Some(Phase::Unhealthy) && is_confirmed && is_overdue(inputs, unusable_since, POLLS_OF_PATIENCE) {
        return Some("The TPU has not become usable again.".into());
    }
    if inputs.object.spec.run.is_some() {
        let (_, Err(why)) = inputs.observations.script.as_ref()? else { return None };
        return is_overdue(inputs, agent.idle_since?, POLLS_OF_PATIENCE).then(|| why.clone());
    }
    // Maintenance can wipe the reports just before a new leader's first read.
    let has_listened = is_overdue(inputs, inputs.policy.leader_since, POLLS_OF_PATIENCE);
    let silence = progress::silence(inputs, status).filter(|_| has_listened)?;
    silence.error.is_none_or(|error| !error.is_passing()).then_some(silence.message)
}

/// The pool hears of a refusal at once, so that it buys no more.
fn update_refusal(inputs: &Inputs, status: &mut Status) {
    let Some(assignment) = &status.assignment else { return };
    if assignment.start_time.is_some() {
        if let Some(agent) = &mut status.agent {
            agent.fault.take_if(|fault| fault.kind == FaultKind::PermissionDenied);
        }
    } else if let Some(error) = progress::refusal(inputs, assignment).filter(|error| error.needs_user_action())
        && status.agent.as_ref().is_some_and(|agent| agent.fault.is_none())
    {
        set_fault(inputs, status, FaultKind::PermissionDenied, &progress::describe_refusal(error));
    }
}

/// A VM that may not read the code, or has twice failed to reach it, shows what every Run of the pool would meet.
fn update_code_fault(inputs: &Inputs, status: &mut Status) {
    let Some(assignment) = &status.assignment else { return };
    let Some(end) = &assignment.end else {
        if let Some(agent) = &mut status.agent {
            agent.fault.take_if(|fault| fault.kind == FaultKind::CodeUnreachable);
        }
        return;
    };
    let is_news = inputs.object.assignment().is_some_and(|stored| stored.end.is_none());
    let attempts = inputs.view.orders.holder.iter().flat_map(|run| &run.status).flat_map(|it| &it.attempts);
    let has_failed_before = attempts.rev().nth(1).is_some_and(|last| last.reason == Some(EndReason::NotStarted));
    let is_lasting =
        workers::of_assignment(inputs, assignment).iter().any(|worker| match worker.script.and_then(|it| it.cause) {
            Some(CodeFailure::Forbidden) => true,
            Some(CodeFailure::Unavailable) => has_failed_before,
            _ => false,
        });
    if is_news && is_lasting {
        let cause = end.message.clone();
        set_fault(inputs, status, FaultKind::CodeUnreachable, &cause);
    }
}

fn set_fault(inputs: &Inputs, status: &mut Status, kind: FaultKind, cause: &str) {
    let Some(set) = &inputs.view.orders.pool else { return };
    let message = format!(
        "{cause} The set asks for no more TPUs. Once that is mended, give the set's annotation {RETRY_ANNOTATION} a new \
         value, as `tpuq retry {}` does.",
        as_argument("qrset", &**set)
    );
    let fault = PoolFault { kind, message, tpu: inputs.object.name_any(), until: edit_revision(set) };
    status.agent.get_or_insert_default().fault = Some(fault);
}
