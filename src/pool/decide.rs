//! One decision for a set that takes Runs, from those of its three parts. Pure.

use std::{collections::HashMap, sync::Arc};

use jiff::Timestamp;

use super::memory::WorkMemory;
use crate::{
    api::{
        assignment::EndReason,
        key::ObjectKey,
        pool::{PoolObstacle, PoolStatus},
        reason::Reason,
        run::Run,
        run_status::{RunPhase, RunStatus},
        set::{QueuedResourceSet, UpdateType},
        set_status::StopReason,
        sweep::ENTRY_BYTES,
        time::{after, earliest},
    },
    policy::Policy,
    run::{
        decide::finish,
        dispatch::{self, PoolInputs, PoolPlan, Reservation},
        terms::Terms,
    },
    set::{
        decide::{self as set, SetDecision, SetView},
        demand::{Demand, FailedSearch, WorkProgress, WorkSummary},
    },
    sweep::{
        self, RunAction, SweepInputs, SweepPlan,
        sum::{Counts, too_many_failures},
    },
};

/// The bytes of status for each TPU.
const TPU_BYTES: usize = 400;

pub struct WorkView<'a> {
    /// All that name the set as their pool.
    pub runs: &'a [Arc<Run>],
    pub reservations: &'a HashMap<ObjectKey, Reservation>,
    pub memory: &'a WorkMemory,
}

/// What follows once the set's status is stored.
#[derive(Default)]
pub struct WorkDecision {
    /// Each Run with its next status.
    pub writes: Vec<(Arc<Run>, RunStatus)>,
    pub actions: Vec<RunAction>,
    pub stores_counts: bool,
}

pub fn decide(
    set: &QueuedResourceSet,
    view: SetView<'_>,
    work: &WorkView<'_>,
    policy: &Policy,
    now: Timestamp,
) -> (SetDecision, WorkDecision) {
    let memory = work.memory;
    let room = memory.room_for_status.saturating_sub(memory.entry_ids.len() * ENTRY_BYTES) / TPU_BYTES;
    let fits = room > 0 || memory.entry_ids.is_empty();
    let mut sweep = (fits && is_or_was_a_sweep(set)).then(|| {
        let (entry_ids, template_digest, script_digest) =
            (&memory.entry_ids, &memory.template_digest, memory.script_digest());
        sweep::plan(&SweepInputs { set, entry_ids, template_digest, script_digest, runs: work.runs, now })
    });
    let actions = sweep.as_mut().map(|plan| std::mem::take(&mut plan.actions)).unwrap_or_default();
    // Of a set whose run was taken away, only the Runs are left to delete.
    let sweep = sweep.filter(|_| set.spec.has_run());
    if !set.spec.takes_runs() {
        let mut decision = set::decide(set, view, policy, now);
        (decision.status.pool, decision.status.succeeded, decision.status.failed) = (None, None, None);
        decision.status.sweep.take_if(|_| actions.is_empty());
        return (decision, WorkDecision { actions, ..WorkDecision::default() });
    }

    let served: Vec<_> = match &sweep {
        Some(sweep) => sweep.runs.clone(),
        None => work.runs.iter().filter(|run| Terms::of(run, Some(set)).is_served()).cloned().collect(),
    };
    let hold = hold(set, work, sweep.as_ref(), fits);
    let most_tpus = set.spec.most_tpus().min(room);
    let plan = dispatch::plan(&PoolInputs {
        set,
        children: view.children,
        runs: &served,
        reservations: work.reservations,
        may_start: hold.is_none(),
        expects_more: sweep.as_ref().is_some_and(|sweep| sweep.expects_more),
        most_tpus,
        now,
    });

    let count_at = after(memory.counted_at, policy.poll_interval);
    let held_back = sweep.as_ref().filter(|_| now < count_at).and_then(|sweep| stored_counts_that_will_do(set, sweep));
    let counts = held_back.or(sweep.as_ref().map(|sweep| sweep.counts)).unwrap_or_else(|| count(&served));
    let trouble = trouble(set, work, &plan);
    let summary = summarize(set, sweep.as_ref(), counts, trouble.clone(), hold.as_ref());
    let uses = plan.uses.clone();
    let demand = Demand { tpus: plan.wanted, most_tpus, uses, takes_failed_searches: sweep.is_some(), work: summary };
    let mut decision = set::decide(set, SetView { demand: Some(&demand), ..view }, policy, now);

    let obstacle = hold.or_else(|| obstacle(set, &plan, trouble, &decision));
    let is_outdated = held_back.is_some() && sweep.as_ref().is_some_and(|sweep| !is_stored(set, sweep));
    decision.requeue_at = earliest([decision.requeue_at, plan.next_check, is_outdated.then_some(count_at)]);
    let stores_counts = held_back.is_none() && sweep.as_ref().is_some_and(|sweep| !is_stored(set, sweep));
    let (pending, running) =
        (counts.pending.try_into().unwrap_or_default(), counts.running.try_into().unwrap_or_default());
    decision.status.pool = Some(Box::new(PoolStatus { pending, running, obstacle, fault: plan.fault.clone() }));
    if let Some(sweep) = sweep {
        if held_back.is_none() {
            decision.status.sweep = Some(Box::new(sweep.status));
        }
        counts.store(&mut decision.status);
    } else if !set.spec.has_run() {
        (decision.status.succeeded, decision.status.failed) = (None, None);
        decision.status.sweep.take_if(|_| actions.is_empty());
    }
    let writes = writes(set, &plan, &decision, memory, now);
    (decision, WorkDecision { writes, actions, stores_counts })
}

pub fn is_or_was_a_sweep(set: &QueuedResourceSet) -> bool {
    set.spec.has_run() || set.status.as_ref().is_some_and(|status| status.sweep.is_some())
}

fn count(runs: &[Arc<Run>]) -> Counts {
    let running = runs.iter().filter(|run| run.phase() == Some(RunPhase::Running)).count();
    Counts { running, pending: runs.iter().filter(|run| !run.is_finished()).count() - running, ..Counts::default() }
}

fn is_stored(set: &QueuedResourceSet, sweep: &SweepPlan) -> bool {
    let Some(status) = &set.status else { return false };
    Counts::stored(status) == Some(sweep.counts)
        && status.sweep.as_ref().is_some_and(|it| it.entries == sweep.status.entries)
}

/// Every write of status stores the whole set, so mere progress waits for the next poll. Nothing waits that a person
/// has asked for, that a new Run depends on, or that begins or ends the sweep.
fn stored_counts_that_will_do(set: &QueuedResourceSet, sweep: &SweepPlan) -> Option<Counts> {
    let status = set.status.as_ref()?;
    let (stored, old, new) = (status.sweep.as_ref()?, Counts::stored(status)?, sweep.counts);
    let is_mere_progress = status.observed_generation == set.metadata.generation
        && (&stored.seen_retry, &stored.script_digest) == (&sweep.status.seen_retry, &sweep.status.script_digest)
        && !(old.is_finished(set) || new.is_finished(set))
        && old.has_failed_too_often(set) == new.has_failed_too_often(set)
        && (old.total, true, true) == (new.total, new.failed >= old.failed, new.succeeded >= old.succeeded);
    is_mere_progress.then_some(old)
}

/// Why a sweep starts no run, even on a TPU that is idle.
fn hold(set: &QueuedResourceSet, work: &WorkView, sweep: Option<&SweepPlan>, fits: bool) -> Option<PoolObstacle> {
    if !fits {
        let message = "The spec leaves no room for the status of its runs, so none starts. Kubernetes stores <, > and & \
                       as six bytes each, and other alphabets as up to four. Put large values in a bucket, or split the sweep.";
        return Some(PoolObstacle { reason: Reason::TooLarge, message: message.into() });
    }
    let counts = sweep?.counts;
    if let Some(Err(why)) = work.memory.script().filter(|_| counts.pending > 0) {
        return Some(PoolObstacle { reason: Reason::MissingSource, message: why.clone() });
    }
    counts.has_failed_too_often(set).then(|| too_many_failures(set))
}

/// What is wrong with the set's TPUs or Runs, beyond what `set` knows of.
fn trouble(set: &QueuedResourceSet, work: &WorkView, plan: &PoolPlan) -> Option<PoolObstacle> {
    if let Some(fault) = &plan.fault {
        return Some(PoolObstacle { reason: fault.kind.into(), message: fault.message.clone() });
    }
    if let Some((why, _)) = &work.memory.refusal {
        return Some(PoolObstacle {
            reason: Reason::CannotCreate,
            message: format!("A Run cannot be made or changed: {why}"),
        });
    }
    let tpu = &plan.without_agent.as_ref().filter(|_| set.spec.update_type() == UpdateType::OnDelete)?.name;
    let message = format!(
        "{tpu} was made before the set took Runs, so it has no agent and can run none. Delete it, with `kubectl delete qr \
         {tpu}`, or set updateStrategy to Recreate."
    );
    Some(PoolObstacle { reason: Reason::NoAgent, message })
}

fn summarize(
    set: &QueuedResourceSet,
    sweep: Option<&SweepPlan>,
    counts: Counts,
    trouble: Option<PoolObstacle>,
    hold: Option<&PoolObstacle>,
) -> WorkSummary {
    let Some(sweep) = sweep else {
        let counts = format!("Runs: {} running, {} pending.", counts.running, counts.pending);
        return WorkSummary { counts, problem: hold.cloned().or(trouble), progress: WorkProgress::Open };
    };
    let progress = match counts.pending {
        _ if counts.is_finished(set) => WorkProgress::Finished,
        0 => WorkProgress::Running,
        _ => WorkProgress::Waiting,
    };
    // A fault that keeps TPUs from being bought is no problem once no run needs one.
    let trouble = trouble.filter(|it| progress != WorkProgress::Finished || it.reason == Reason::NoAgent);
    let missing = hold.filter(|hold| hold.reason == Reason::MissingSource).cloned();
    let problem = missing.or(trouble).or_else(|| counts.problem(set, sweep.first_failure.as_deref()));
    WorkSummary { counts: counts.describe(), problem, progress }
}

/// Why no pending Run will get a TPU without a person.
fn obstacle(
    set: &QueuedResourceSet,
    plan: &PoolPlan,
    trouble: Option<PoolObstacle>,
    decision: &SetDecision,
) -> Option<PoolObstacle> {
    if set.spec.is_suspended() {
        return Some(PoolObstacle { reason: Reason::Suspended, message: "It is suspended.".into() });
    }
    if set.spec.most_tpus() == 0 && !set.spec.has_run() {
        return Some(PoolObstacle { reason: Reason::Scaled, message: "It has 0 replicas. Raise that.".into() });
    }
    let is_seeking = decision.status.slots.len() > usize::from(plan.without_agent.is_some()) && plan.fault.is_none();
    let trouble = trouble.filter(|_| !plan.has_a_working_tpu && !is_seeking);
    trouble.or_else(|| decision.dead_end.clone())
}

fn writes(
    set: &QueuedResourceSet,
    plan: &PoolPlan,
    decision: &SetDecision,
    memory: &WorkMemory,
    now: Timestamp,
) -> Vec<(Arc<Run>, RunStatus)> {
    let revision = set.spec.has_run().then_some(memory.template_digest.as_str());
    let new = if decision.is_searching { vec![] } else { plan.bindings(&decision.ready) };
    let mut writes: Vec<_> =
        plan.take_ups.iter().chain(&new).map(|it| (it.run.clone(), it.status(revision, now))).collect();
    if !decision.failed_searches.is_empty() {
        let mut queue = plan.queue();
        queue.retain(|run| !writes.iter().any(|(bound, _)| Arc::ptr_eq(bound, run)));
        for (run, search) in queue.into_iter().zip(&decision.failed_searches) {
            let status = after_failed_search(&run, search, &memory.template_digest, now);
            writes.push((run, status));
        }
    }
    writes
}

fn after_failed_search(run: &Run, search: &FailedSearch, revision: &str, now: Timestamp) -> RunStatus {
    let mut status = run.status.clone().unwrap_or_default();
    let spent = status.spent.get_or_insert_default();
    status.revision = Some(revision.into());
    if search.stop.reason == StopReason::TimedOut {
        spent.timeout_seconds = search.stop.timeout_seconds;
        finish(&mut status, EndReason::WaitTimedOut, &search.message, now);
    } else {
        spent.requeues = spent.requeues.max(search.requeues + 1);
        let message =
            format!("It has used up requeue.limit; raise that to go on. Its last request ended so: {}", search.message);
        finish(&mut status, EndReason::RequeueLimit, &message, now);
    }
    status
}
