//! How many TPUs a pool needs, and which Run goes to which. Pure.

mod fault;
mod tpus;

use std::{
    cmp::Reverse,
    collections::{HashMap, HashSet},
    sync::Arc,
};

use jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;

pub use self::tpus::Reservation;
use self::tpus::{PoolTpu, TpuState};
use super::{
    decide::{needs_sources, show},
    terms::Terms,
};
use crate::{
    api::{
        assignment::AttemptOutcome,
        chips::chips_in_request,
        conditions::STALLED,
        has_finalizer, is_deleting,
        key::ObjectKey,
        pool::PoolFault,
        run::Run,
        run_status::{RunAttempt, RunPhase, RunStatus},
        set::{QueuedResourceSet, UpdateType},
        time::{DurationSpec, after, earliest},
    },
    set::{child::Child, demand::TpuUse},
};

const DEFAULT_IDLE_TIMEOUT: SignedDuration = SignedDuration::from_mins(10);
const ATTEMPTS_KEPT: usize = 10;

pub struct PoolInputs<'a> {
    pub set: &'a QueuedResourceSet,
    pub children: &'a [Arc<Child>],
    /// Those that the set serves.
    pub runs: &'a [Arc<Run>],
    /// The children that can run only the script that they were made with.
    pub reservations: &'a HashMap<ObjectKey, Reservation>,
    /// False while a sweep may start no run.
    pub may_start: bool,
    /// Whether a sweep has Runs that are yet to be made, or to start again.
    pub expects_more: bool,
    pub most_tpus: usize,
    pub now: Timestamp,
}

pub struct PoolPlan {
    pub wanted: usize,
    pub uses: HashMap<ObjectKey, TpuUse>,
    pub fault: Option<PoolFault>,
    /// A TPU that is the set's, and has no agent.
    pub without_agent: Option<Arc<Child>>,
    /// Whether any TPU runs a script, or could.
    pub has_a_working_tpu: bool,
    /// Runs that a TPU was found running.
    pub take_ups: Vec<Binding>,
    /// When a TPU has been idle or kept for long enough.
    pub next_check: Option<Timestamp>,
    /// The Runs that may start, in no order.
    queue: Vec<Arc<Run>>,
    /// The idle TPUs, each with the Run that it is kept for.
    free: Vec<(Arc<Child>, Option<Arc<Run>>)>,
    /// How many more TPUs may be busy.
    room: usize,
}

/// A Run's next attempt.
pub struct Binding {
    pub run: Arc<Run>,
    tpu: Arc<Child>,
    after: i64,
    /// Of a script that the TPU runs already, if its reports cannot say.
    script_digest: Option<String>,
}

pub fn plan(inputs: &PoolInputs) -> PoolPlan {
    let (spec, now) = (&inputs.set.spec, inputs.now);
    let tpus = tpus::judge(inputs);
    let fault = fault::current(inputs);
    let spoken_for: HashSet<_> = tpus.iter().filter_map(|tpu| tpu.may_be_running.as_deref()).collect();
    let is_spoken_for = |run: &Run| run.metadata.name.as_deref().is_some_and(|name| spoken_for.contains(name));
    let may_start = inputs.may_start && !spec.is_suspended() && spec.unreadable.is_none();

    let wishing: Vec<_> = inputs.runs.iter().filter(|run| may_start && wishes_to_start(inputs, run)).collect();
    let has_its_tpu = |run: &Run| tpus.iter().any(|tpu| tpu.is_in_use_for(run));
    let seeking = wishing.iter().filter(|run| !((is_spoken_for(run) || was_kept(run)) && has_its_tpu(run))).count()
        + if may_start { tpus.iter().filter(|tpu| is_being_lost(inputs, tpu)).count() } else { 0 };

    let live = || tpus.iter().filter(|tpu| !tpu.child.deleting);
    let occupied = live().filter(|tpu| tpu.is_occupied()).map(|tpu| tpu.child.replica).collect::<HashSet<_>>().len();
    let spare = || live().filter(|tpu| tpu.child.is_live() && matches!(tpu.state, TpuState::Spare { .. }));
    let warm_until =
        |tpu: &PoolTpu| Some(after(tpu.idle_since()?, idle_timeout(inputs.set))).filter(|time| *time > now);
    let warm = spare().filter_map(warm_until).count();
    let working = spare().filter(|tpu| tpu.child.is_running() && !tpu.has_a_fault()).count();

    let is_over = spec.has_run() && !inputs.expects_more && inputs.runs.iter().all(|run| run.is_finished());
    let least = spec.pool.as_ref().and_then(|pool| pool.min_replicas).filter(|_| !is_over && may_start);
    let mut needed =
        seeking.max(usize::try_from(least.unwrap_or_default()).unwrap_or_default().saturating_sub(occupied));
    // Runs that nobody has looked at yet buy nothing, but a place in Google's queue is kept for them.
    if inputs.expects_more || inputs.runs.iter().any(|run| is_unchecked(run)) {
        needed = needed.max(spare().map(|tpu| tpu.child.replica).collect::<HashSet<_>>().len());
    }
    if fault.is_some() {
        needed = needed.min(working);
    }

    // Until a TPU that was taken over has been heard, it may be running any of them.
    let is_blind = tpus.iter().any(|tpu| matches!(tpu.state, TpuState::Unknown));
    let may_take_runs = |tpu: &&PoolTpu| {
        tpu.is_idle() && (spec.update_type() == UpdateType::OnDelete || tpu.child.revision == spec.revision())
    };
    let is_free_to_go =
        |run: &Run| !is_blind && run.phase().is_some() && run.open_attempt().is_none() && !is_spoken_for(run);
    PoolPlan {
        wanted: if spec.is_suspended() { 0 } else { (occupied + needed.max(warm)).min(inputs.most_tpus) },
        uses: tpus.iter().map(|tpu| (tpu.child.key.clone(), tpu.usage())).collect(),
        without_agent: live().find(|tpu| matches!(tpu.state, TpuState::WithoutAgent)).map(|tpu| tpu.child.clone()),
        has_a_working_tpu: working > 0 || live().any(|tpu| matches!(tpu.state, TpuState::Busy) && !tpu.has_a_fault()),
        take_ups: tpus.iter().filter_map(|tpu| tpu.take_up(inputs)).collect(),
        next_check: earliest(spare().map(warm_until).chain(tpus.iter().map(|tpu| tpu.next_check))),
        queue: wishing.into_iter().filter(|run| is_free_to_go(run)).cloned().collect(),
        free: live().filter(may_take_runs).map(|tpu| (tpu.child.clone(), tpu.kept_for())).collect(),
        room: inputs.most_tpus.saturating_sub(occupied),
        fault,
    }
}

fn idle_timeout(set: &QueuedResourceSet) -> SignedDuration {
    let default = if set.spec.has_run() { SignedDuration::ZERO } else { DEFAULT_IDLE_TIMEOUT };
    set.spec.pool.as_ref().and_then(|pool| pool.idle_timeout.as_ref()).map_or(default, DurationSpec::get)
}

fn wishes_to_start(inputs: &PoolInputs, run: &Run) -> bool {
    let status = run.status.as_ref();
    let has_a_script = run.spec.entry.is_some() || status.is_some_and(|status| status.script_digest.is_some());
    let spent = status.and_then(|status| status.spent).unwrap_or_default();
    run.phase().is_none_or(|phase| phase == RunPhase::Pending)
        && has_a_script
        && has_finalizer(run)
        && !(run.is_cancelled() || is_deleting(run) || run.spec.unreadable.is_some())
        && Terms::of(run, Some(inputs.set)).limit_reached(spent, inputs.now).is_none()
}

/// Whether the Run's controller has yet to say if its script can be used.
fn is_unchecked(run: &Run) -> bool {
    let is_stalled = run.status.as_ref().is_some_and(|it| it.conditions.get(STALLED).is_some());
    needs_sources(run) && !is_stalled && !is_deleting(run)
}

fn was_kept(run: &Run) -> bool {
    run.status.as_ref().is_some_and(|status| status.kept_until.is_some())
}

/// Whether a Run will go again once its TPU is down. The next TPU is asked for meanwhile.
fn is_being_lost(inputs: &PoolInputs, tpu: &PoolTpu) -> bool {
    let Some(run) = tpu.holder.as_ref().filter(|run| run.phase() == Some(RunPhase::Running)) else { return false };
    let end = tpu.child.assignment().and_then(|assignment| assignment.end.as_ref());
    let terms = Terms::of(run, Some(inputs.set));
    let requeues = run.status.as_ref().and_then(|status| status.spent).unwrap_or_default().requeues;
    !(tpu.child.is_live() || run.is_cancelled() || is_deleting(&**run))
        && terms.active_until().is_none_or(|time| time > inputs.now)
        && terms.is_within_requeue_limit(requeues + 1)
        && end.is_none_or(|end| end.reason.outcome() == AttemptOutcome::Interrupted && terms.requeues_on(end.reason))
}

impl PoolPlan {
    /// The Runs that may start, first to last.
    pub fn queue(&self) -> Vec<Arc<Run>> {
        let mut queue = self.queue.clone();
        // A sweep makes its Runs side by side, so among those age says nothing.
        queue.sort_by_cached_key(|run| {
            let age = run.creation_timestamp().filter(|_| run.spec.entry.is_none());
            (Reverse(run.spec.priority.unwrap_or_default()), age, run.number(), run.name_any())
        });
        queue
    }

    /// `serving` are the children that have won their races and are Ready, in the status that the set has just stored.
    pub fn bindings(&self, serving: &[Arc<Child>]) -> Vec<Binding> {
        let mut free: Vec<_> = self.free.iter().filter(|(tpu, _)| serving.iter().any(|it| it.key == tpu.key)).collect();
        if free.is_empty() {
            return vec![];
        }
        let (mut queue, mut bindings) = (self.queue(), Vec::new());
        for (tpu, kept_for) in free.extract_if(.., |(_, kept_for)| kept_for.is_some()) {
            if let Some(place) = queue.iter().position(|run| kept_for.as_ref().is_some_and(|it| it.uid() == run.uid()))
            {
                bindings.push(Binding::next_on(tpu, queue.remove(place)));
            }
        }
        // The one that worked last goes first, so that the others reach their idleTimeout.
        free.sort_by_key(|(tpu, _)| Reverse(tpu.status.agent.as_ref().and_then(|agent| agent.idle_since)));
        bindings.extend(free.into_iter().zip(queue).take(self.room).map(|((tpu, _), run)| Binding::next_on(tpu, run)));
        bindings
    }
}

impl Binding {
    fn next_on(tpu: &Arc<Child>, run: Arc<Run>) -> Self {
        let after = tpu.assignment().map_or(0, |last| last.number);
        Self { run, tpu: tpu.clone(), after, script_digest: None }
    }

    /// The Run's status with the attempt open. `revision` is that of a sweep's template.
    pub fn status(&self, revision: Option<&str>, now: Timestamp) -> RunStatus {
        let mut status = self.run.status.clone().unwrap_or_default();
        let accelerator_type = self.tpu.status.accelerator_type.clone();
        let chips =
            accelerator_type.as_ref().and_then(|name| chips_in_request(name, self.tpu.status.nodes.len().max(1)));
        let number = status.attempt_count.unwrap_or_default() + 1;
        status.attempts.push(RunAttempt {
            number,
            tpu: self.tpu.name.clone(),
            tpu_uid: self.tpu.key.uid().into(),
            after: self.after,
            holds_tpu: true,
            zone: self.tpu.zone.clone(),
            accelerator_type,
            chips: chips.and_then(|chips| chips.try_into().ok()),
            script_digest: self.script_digest.clone(),
            ..RunAttempt::default()
        });
        status.attempts.drain(..status.attempts.len().saturating_sub(ATTEMPTS_KEPT));
        status.attempt_count = Some(number);
        status.phase = Some(RunPhase::Running);
        status.kept_until = None;
        status.revision = revision.map(Into::into);
        show::starting(&self.run, &mut status, now);
        status
    }
}
