//! One decision for a set that takes Runs, from those of its three parts. Pure.

mod bucket;
mod counts;
mod obstacles;
mod writes;

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use jiff::Timestamp;

use self::counts::Counting;
use super::memory::WorkMemory;
use crate::{
    api::{
        event::Event,
        key::ObjectKey,
        pool::PoolStatus,
        reason::Reason,
        run::Run,
        run_status::RunStatus,
        set::QueuedResourceSet,
        set_status::SetStatus,
        sweep::ENTRY_BYTES,
        time::{after, earliest},
    },
    policy::Policy,
    quota::IdleTpu,
    recovery::{self, proof::Findings},
    run::{
        decide::record::BucketGate,
        dispatch::{self, PoolInputs, Reservation},
        terms::Terms,
    },
    set::{
        decide::{SetDecision, Snapshot},
        demand::Demand,
    },
    sweep::{self, RunAction, SweepInputs, SweepPlan},
};

/// The bytes of status for each TPU.
const TPU_BYTES: usize = 400;

pub struct WorkView<'a> {
    /// All that name the set as their pool.
    pub runs: &'a [Arc<Run>],
    pub reservations: &'a HashMap<ObjectKey, Reservation>,
    /// The idle TPUs that go back, because a request waits for their chips.
    pub given_back: &'a [ObjectKey],
    pub findings: &'a Findings,
    pub memory: &'a WorkMemory,
}

/// What follows once the set's status is stored.
#[derive(Default)]
pub struct WorkDecision {
    /// Each Run with its next status.
    pub writes: Vec<(Arc<Run>, RunStatus)>,
    pub actions: Vec<RunAction>,
    pub stores_counts: bool,
    /// The TPUs that it would give back if a quota needed their chips.
    pub idle: BTreeMap<ObjectKey, IdleTpu>,
}

pub fn decide(
    set: &QueuedResourceSet,
    view: Snapshot<'_>,
    work: &WorkView<'_>,
    policy: &Policy,
    now: Timestamp,
) -> (SetDecision, WorkDecision) {
    let memory = work.memory;
    let room = memory.room_for_status.saturating_sub(memory.entry_ids.len() * ENTRY_BYTES) / TPU_BYTES;
    let fits = room > 0 || memory.entry_ids.is_empty();
    let (sweep, actions) = if fits { plan_sweep(set, work, now) } else { (None, vec![]) };
    if !set.spec.takes_runs() {
        let mut decision = recovery::decide(set, view, work.findings, policy, now);
        (decision.status.pool, decision.status.bucket) = (None, None);
        bucket::show(None, &mut decision, now);
        forget_sweep(&mut decision.status, &actions);
        return (decision, WorkDecision { actions, ..WorkDecision::default() });
    }

    let served: Vec<_> = match &sweep {
        Some(sweep) => sweep.runs.clone(),
        None => work.runs.iter().filter(|run| Terms::of(run, Some(set)).is_served()).cloned().collect(),
    };
    let to_starting = obstacles::to_starting(set, work, sweep.as_ref(), fits);
    let awaits_numbers = sweep.as_ref().is_some_and(|sweep| sweep.awaits_numbers);
    let most_tpus = set.spec.most_tpus().min(room);
    let plan = dispatch::plan(&PoolInputs {
        set,
        revision: &memory.revision,
        children: view.children,
        runs: &served,
        reservations: work.reservations,
        given_back: work.given_back,
        may_start: to_starting.is_none()
            && !awaits_numbers
            && !set.spec.is_suspended()
            && set.spec.unreadable.is_none(),
        gate: BucketGate {
            has_bucket: policy.bucket_of_set(set).is_some(),
            holds_up_the_sweep: memory.bucket.has_failed_to_read(),
            sweep_digest: memory.script_digest(),
        },
        expects_more: sweep.as_ref().is_some_and(|sweep| sweep.expects_more)
            || (awaits_numbers && to_starting.is_none()),
        has_an_unsearched_zone: recovery::may_find_more(work.findings),
        most_tpus,
        now,
    });

    let counting = match &sweep {
        Some(sweep) => Counting::of(set, sweep, after(memory.counted_at, policy.poll_interval), now),
        None => Counting::of_pool(&served),
    };
    let (counts, to_growing) = (counting.shown(), obstacles::to_growing(set, work, &plan));
    let demand = Demand {
        tpus: plan.wanted,
        most_tpus,
        uses: plan.uses.clone(),
        failed_searches_taken: if sweep.is_some() { plan.startable.len() } else { 0 },
        work: obstacles::summarize(set, sweep.as_ref(), counts, to_growing.clone(), to_starting.as_ref()),
    };
    let mut decision = recovery::decide(set, Snapshot { demand: Some(&demand), ..view }, work.findings, policy, now);

    decision.status.bucket = policy.bucket_of_set(set).cloned();
    decision.status.pool = Some(Box::new(PoolStatus {
        pending: counts.pending.try_into().unwrap_or_default(),
        running: counts.running.try_into().unwrap_or_default(),
        obstacle: to_starting.or_else(|| obstacles::to_every_run(set, &plan, to_growing, &decision)),
        fault: plan.fault.clone(),
        unfit: plan.unfit.clone(),
    }));
    decision.requeue_at = earliest([decision.requeue_at, plan.next_check]);
    bucket::show(sweep.as_ref().and_then(|sweep| bucket::problem(work, &sweep.runs)), &mut decision, now);
    if let Some(sweep) = sweep {
        match counting {
            Counting::Keep(_, until) => decision.requeue_at = earliest([decision.requeue_at, Some(until)]),
            Counting::Current(_) | Counting::Store(_) => decision.status.sweep = Some(Box::new(sweep.status)),
        }
        counts.store(&mut decision.status);
    } else if !set.spec.has_run() {
        forget_sweep(&mut decision.status, &actions);
    }
    let writes = writes::writes(set, &plan, &decision, memory, now);
    decision.events.extend(announce_give_backs(set, work.given_back));
    // A set that cannot be read scales nothing away.
    let idle = if set.spec.unreadable.is_none() { plan.idle } else { BTreeMap::new() };
    (decision, WorkDecision { writes, actions, stores_counts: matches!(counting, Counting::Store(_)), idle })
}

fn announce_give_backs(set: &QueuedResourceSet, tpus: &[ObjectKey]) -> impl Iterator<Item = Event> {
    let slots = || set.status.iter().flat_map(|status| &status.slots);
    let held = tpus.iter().filter(move |tpu| slots().any(|slot| slot.current.as_deref() == Some(tpu.name())));
    held.map(|tpu| {
        let message = format!(
            "{} is idle and is given back, because another request waits for its chips in a ChipQuota.",
            tpu.name()
        );
        Event::normal(Reason::Scaled, message)
    })
}

pub fn is_or_was_a_sweep(set: &QueuedResourceSet) -> bool {
    set.spec.has_run() || set.status.as_ref().is_some_and(|status| status.sweep.is_some())
}

/// Of a set whose run was taken away, there are only the Runs to delete.
fn plan_sweep(set: &QueuedResourceSet, work: &WorkView, now: Timestamp) -> (Option<SweepPlan>, Vec<RunAction>) {
    if !is_or_was_a_sweep(set) {
        return (None, vec![]);
    }
    let mut plan = sweep::plan(&SweepInputs {
        set,
        entry_ids: &work.memory.entry_ids,
        template_digest: &work.memory.template_digest,
        run_digest: &work.memory.run_digest,
        script_digest: work.memory.script_digest(),
        runs: work.runs,
        numbers: work.memory.bucket.numbers(),
        now,
    });
    let actions = std::mem::take(&mut plan.actions);
    (set.spec.has_run().then_some(plan), actions)
}

/// `status.sweep` stays until its Runs are deleted.
fn forget_sweep(status: &mut SetStatus, actions: &[RunAction]) {
    (status.succeeded, status.failed) = (None, None);
    if actions.is_empty() {
        status.sweep = None;
    }
}
