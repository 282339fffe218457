//! How many TPUs a pool wants: those that are occupied, and spare ones for the Runs that wait or may come.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashSet},
    sync::Arc,
};

use jiff::{SignedDuration, Timestamp};

use super::{
    PoolInputs,
    tpus::{PoolTpu, TpuState},
};
use crate::{
    api::{
        assignment::AttemptOutcome,
        conditions::{BUCKET_USABLE, STALLED},
        is_deleting,
        key::ObjectKey,
        reason::Reason,
        run::Run,
        run_status::RunPhase,
        set::QueuedResourceSetSpec,
        time::{DurationSpec, after},
    },
    quota::IdleTpu,
    run::{decide::needs_sources, terms::Terms},
};

const DEFAULT_IDLE_TIMEOUT: SignedDuration = SignedDuration::from_mins(10);

pub struct PoolSize {
    pub wanted: usize,
    pub occupied: usize,
    pub idle: BTreeMap<ObjectKey, IdleTpu>,
    /// When the next spare TPU has been idle for long enough.
    pub next_expiry: Option<Timestamp>,
}

/// `waiting` are the Runs that wish to start. While the pool `is_blind`, any Run may turn out to.
pub fn of(inputs: &PoolInputs, tpus: &[PoolTpu], waiting: &[&Arc<Run>], is_blind: bool, has_a_fault: bool) -> PoolSize {
    let occupied = count_replicas(tpus.iter().filter(|tpu| tpu.is_occupied()));
    let spare: Vec<_> = tpus.iter().filter(|tpu| matches!(tpu.state, TpuState::Spare { .. })).collect();

    // Runs that are yet to be made or looked at buy nothing. But places in Google's queue are kept for them, and for a
    // while TPUs too.
    let expects_more = inputs.expects_more
        || is_blind
        || inputs.runs.iter().any(|run| is_unchecked(run) || looks_for_its_record(inputs, run));
    let timeout = idle_timeout(&inputs.set.spec);
    let patience = if expects_more { timeout.max(DEFAULT_IDLE_TIMEOUT) } else { timeout };
    let expiry = |tpu: &PoolTpu| tpu.idle_since().map(|since| after(since, patience));
    let needs_places = expects_more || inputs.runs.iter().any(|run| waits_for_the_bucket(inputs, run));
    let is_worth_keeping = |tpu: &&PoolTpu| {
        let is_a_needed_place = tpu.child.status.active_time.is_none() && needs_places && !has_a_fault;
        is_a_needed_place || expiry(tpu).is_some_and(|time| time > inputs.now)
    };
    let kept = count_replicas(spare.iter().copied().filter(is_worth_keeping));

    let (seekers, reserve) = (seekers(inputs, tpus, waiting), min_replicas(inputs).saturating_sub(occupied));
    let idle = idle_tpus(&spare, seekers, if expects_more { usize::MAX } else { reserve });
    let mut needed = seekers.max(reserve);
    if has_a_fault {
        needed = needed.min(spare.iter().filter(|tpu| tpu.works()).count());
    }
    let wanted = if inputs.set.spec.is_suspended() { 0 } else { (occupied + needed.max(kept)).min(inputs.most_tpus) };
    let next_expiry = spare.iter().filter_map(|tpu| expiry(tpu)).filter(|time| *time > inputs.now).min();
    PoolSize { wanted, occupied, idle, next_expiry }
}

/// The first `runs` idle TPUs have a Run to take, and none of the first `reserve` is spare. A new TPU takes its first Run in any case.
fn idle_tpus(spare: &[&PoolTpu], runs: usize, reserve: usize) -> BTreeMap<ObjectKey, IdleTpu> {
    let mut idle: Vec<_> = spare.iter().filter(|tpu| tpu.is_idle()).collect();
    idle.sort_by_key(|tpu| Reverse(tpu.idle_since()));
    let offers = idle.into_iter().enumerate().filter_map(|(index, tpu)| {
        let has_worked = tpu.child.agent().is_some_and(|agent| agent.runs > 0);
        let offer = if index < runs {
            has_worked.then_some(IdleTpu::BetweenRuns)
        } else {
            (index >= reserve).then_some(IdleTpu::Spare)
        };
        Some((tpu.child.key.clone(), offer?))
    });
    offers.collect()
}

/// The requests of a race count as one.
fn count_replicas<'a>(tpus: impl Iterator<Item = &'a PoolTpu>) -> usize {
    tpus.map(|tpu| tpu.child.replica).collect::<HashSet<_>>().len()
}

pub fn idle_timeout(spec: &QueuedResourceSetSpec) -> SignedDuration {
    let default = if spec.has_run() { SignedDuration::ZERO } else { DEFAULT_IDLE_TIMEOUT };
    spec.pool.as_ref().and_then(|pool| pool.idle_timeout.as_ref()).map_or(default, DurationSpec::get)
}

fn min_replicas(inputs: &PoolInputs) -> usize {
    let spec = &inputs.set.spec;
    let is_over = spec.has_run() && inputs.runs.iter().all(|run| run.is_finished());
    if is_over || !inputs.may_start {
        return 0;
    }
    spec.pool.as_ref().and_then(|pool| pool.min_replicas?.try_into().ok()).unwrap_or_default()
}

/// Whether the Run's controller has yet to say if its script can be used.
pub fn is_unchecked(run: &Run) -> bool {
    needs_sources(run) && !is_stalled(run) && !is_deleting(run)
}

/// The pool serves the Run, so a status that says otherwise is about to change.
fn is_stalled(run: &Run) -> bool {
    let stalled = run.status.as_ref().and_then(|status| status.conditions.get(STALLED));
    stalled.is_some_and(|it| !matches!(it.reason, Reason::PoolMissing | Reason::NotAPool))
}

/// Whether the Run's controller has yet to try the bucket.
fn looks_for_its_record(inputs: &PoolInputs, run: &Run) -> bool {
    let has_tried = run.status.as_ref().is_some_and(|status| status.conditions.get(BUCKET_USABLE).is_some());
    let has_a_problem = has_tried || is_stalled(run);
    run.phase().is_none_or(|phase| phase == RunPhase::Pending) && !inputs.gate.lets_start(run) && !has_a_problem
}

/// Such a Run keeps no TPU billing. A place in Google's queue costs nothing, and may have taken days.
fn waits_for_the_bucket(inputs: &PoolInputs, run: &Run) -> bool {
    // A Run that has yet to look for its record may still show its sweep's failure.
    let is_the_buckets =
        |reason: &Reason| matches!(reason, Reason::BucketForbidden | Reason::BucketMissing | Reason::BucketUnusable);
    let has_a_problem = run.status.as_ref().is_some_and(|status| {
        status.conditions.is_false(BUCKET_USABLE) || status.conditions.reason().is_some_and(is_the_buckets)
    });
    let is_held_up = inputs.gate.holds_up_the_sweep || (has_a_problem && !inputs.gate.lets_start(run));
    is_held_up && run.phase() == Some(RunPhase::Pending) && !is_deleting(run)
}

/// How many Runs need a TPU that is not occupied yet.
fn seekers(inputs: &PoolInputs, tpus: &[PoolTpu], waiting: &[&Arc<Run>]) -> usize {
    let provided: HashSet<_> = tpus.iter().filter_map(PoolTpu::provides_for).collect();
    let waiting = waiting.iter().filter(|run| run.metadata.name.as_ref().is_none_or(|name| !provided.contains(name)));
    waiting.count() + tpus.iter().filter(|tpu| inputs.may_start && is_being_lost(inputs, tpu)).count()
}

/// Whether a Run will go again once its TPU is down. The next TPU is asked for meanwhile.
fn is_being_lost(inputs: &PoolInputs, tpu: &PoolTpu) -> bool {
    let Some(run) = tpu.holder.as_ref().filter(|run| run.phase() == Some(RunPhase::Running)) else { return false };
    let end = tpu.child.assignment().and_then(|assignment| assignment.end.as_ref());
    let terms = Terms::of(run, Some(inputs.set));
    let requeues = run.status.as_ref().and_then(|status| status.spent).unwrap_or_default().requeues;
    !(tpu.child.is_live() || run.is_cancelled() || is_deleting(&**run))
        && terms.active_until().is_none_or(|time| time > inputs.now)
        && terms.is_within_requeue_limit(requeues + i64::from(tpu.child.status.eviction.is_none()))
        && end.is_none_or(|end| end.reason.outcome() == AttemptOutcome::Interrupted && terms.requeues_on(end.reason))
}
