//! What each TPU of a pool is doing.

use std::{collections::HashMap, sync::Arc};

use jiff::Timestamp;
use kube::ResourceExt;

use super::{Binding, PoolInputs};
use crate::{
    api::{
        assignment::{EndReason, Task},
        is_deleting,
        run::Run,
        run_status::RunPhase,
        time::after,
    },
    run::{
        orders::{awaits_take_up, holds, may_take_up},
        terms::Terms,
    },
    set::{child::Child, demand::TpuUse},
};

/// A TPU that was made with a script of its own is for that one Run.
#[derive(Clone, Debug)]
pub struct Reservation {
    /// `None` if its entry has been edited away.
    pub run: Option<String>,
    pub script_digest: String,
    /// Whether `keepOnFailure` may be holding it.
    pub is_kept: bool,
}

pub enum TpuState {
    /// It is on its way, being set up, or idle. Since when it has had no work, if it has had a TPU.
    Spare {
        idle_since: Option<Timestamp>,
    },
    Busy,
    /// It is kept after this Run's failure.
    Kept(Arc<Run>),
    /// It was taken over, and its agents have not been heard yet.
    Unknown,
    WithoutAgent,
    /// It will run nothing more.
    Spent,
}

pub struct PoolTpu {
    pub child: Arc<Child>,
    pub state: TpuState,
    /// The Run whose open attempt names it.
    pub holder: Option<Arc<Run>>,
    /// A Run that it has or may get without a binding, and that must start nowhere else.
    pub may_be_running: Option<String>,
    /// When its state changes by itself.
    pub next_check: Option<Timestamp>,
    /// The Run that it was found running, until that has it as an attempt.
    found: Option<Arc<Run>>,
}

/// The Runs that bear on a TPU.
#[derive(Default)]
struct Lookups<'a> {
    /// By the TPU's UID.
    holders: HashMap<&'a str, &'a Arc<Run>>,
    keepers: HashMap<&'a str, &'a Arc<Run>>,
    by_name: HashMap<&'a str, &'a Arc<Run>>,
}

pub fn judge(inputs: &PoolInputs) -> Vec<PoolTpu> {
    let mut lookups = Lookups::default();
    for run in inputs.runs {
        lookups.by_name.insert(run.metadata.name.as_deref().unwrap_or_default(), run);
        let Some((status, last)) = run.status.as_ref().and_then(|it| Some((it, it.attempts.last()?))) else { continue };
        if last.holds_tpu {
            lookups.holders.insert(&last.tpu_uid, run);
        }
        if status.kept_until > Some(inputs.now) && !is_deleting(&**run) {
            lookups.keepers.insert(&last.tpu_uid, run);
        }
    }
    let judge = |child: &Arc<Child>| match inputs.reservations.get(&child.key) {
        Some(reservation) => reserved(inputs, &lookups, child, reservation),
        None => ordinary(inputs, &lookups, child),
    };
    inputs.children.iter().map(judge).collect()
}

fn ordinary(inputs: &PoolInputs, lookups: &Lookups, child: &Arc<Child>) -> PoolTpu {
    let (holder, keeper) = (lookups.holders.get(child.key.uid()), lookups.keepers.get(child.key.uid()));
    let assignment = child.assignment().filter(|assignment| assignment.task == Task::Run);
    let open = assignment.filter(|assignment| !assignment.is_clear());
    let named = assignment.and_then(|assignment| lookups.by_name.get(assignment.run.as_deref()?));
    let is_found = assignment.is_some_and(|it| awaits_take_up(it, inputs.set, named.map(|run| &***run)));
    let agent = child.status.agent.as_deref();
    let is_unheard = !child.has_been_looked_up() || (child.is_running() && agent.is_none());
    // Without `pool`, each attempt gets a fresh TPU.
    let is_used_up = inputs.set.spec.pool.is_none() && agent.is_some_and(|agent| agent.runs > 0);
    let is_out_of_time = open.and_then(|it| it.end.as_ref()).is_some_and(|end| is_a_limit(end.reason));

    let state = if !child.is_live() {
        TpuState::Spent
    } else if !child.has_agent {
        TpuState::WithoutAgent
    } else if (child.takes_over.is_some() || child.is_taken_back) && is_unheard {
        TpuState::Unknown
    } else if let Some(run) = keeper {
        TpuState::Kept(Arc::clone(run))
    } else if is_used_up {
        let is_undecided =
            holder.map_or(open.is_some_and(|it| it.end.is_none()), |run| run.phase() == Some(RunPhase::Running));
        if is_found || (is_undecided && !is_out_of_time) { TpuState::Busy } else { TpuState::Spent }
    } else if holder.is_some() || open.is_some() || is_found {
        TpuState::Busy
    } else {
        // A request that was taken over waits for the Runs that are applied with its set.
        let taken_over_at = child.takes_over.and(inputs.set.creation_timestamp()).map(|time| time.0);
        TpuState::Spare {
            idle_since: agent.and_then(|it| it.idle_since).max(child.status.active_time).max(taken_over_at),
        }
    };
    PoolTpu {
        child: child.clone(),
        state,
        holder: holder.copied().cloned(),
        may_be_running: assignment.filter(|it| !it.is_clear() || is_found).and_then(|it| it.run.clone()),
        next_check: keeper.and_then(|run| run.status.as_ref()?.kept_until),
        found: named.filter(|_| is_found).copied().cloned(),
    }
}

fn is_a_limit(reason: EndReason) -> bool {
    matches!(reason, EndReason::MaxActiveDuration | EndReason::ActiveUntil)
}

/// Such a TPU may take no message, so its script is stopped by giving it back.
fn reserved(inputs: &PoolInputs, lookups: &Lookups, child: &Arc<Child>, reservation: &Reservation) -> PoolTpu {
    let run = reservation.run.as_deref().and_then(|name| lookups.by_name.get(name)).copied();
    let (assignment, spec) = (child.assignment(), &inputs.set.spec);
    let mut slots = inputs.set.status.iter().flat_map(|status| &status.slots);
    let has_won = slots.any(|slot| slot.winner == Some(child.serial.to_stored()));
    let is_news = run.zip(assignment).is_some_and(|(run, assignment)| may_take_up(run, assignment));
    let is_held = run.zip(assignment).is_some_and(|(run, it)| holds(run, it) && run.phase() == Some(RunPhase::Running));
    let has_a_result = assignment.and_then(|it| it.verdict()).is_some_and(|end| end.exit_code.is_some());

    let time_left =
        run.and_then(|run| Terms::of(run, Some(inputs.set)).time_left(run.status.as_ref()?.spent.unwrap_or_default()));
    let unheard_until = child
        .status
        .active_time
        .zip(time_left)
        .filter(|_| assignment.is_none())
        .map(|(since, left)| after(since, left));
    let is_wanted = match run {
        Some(run) => !(run.is_finished() || run.is_cancelled() || is_deleting(&**run)),
        None => reservation.run.is_some(),
    };
    let may_keep = !spec.is_suspended() && spec.active_until.as_ref().is_none_or(|time| time.get() > inputs.now);
    let is_busy = if child.is_live() {
        is_wanted && assignment.is_none_or(|it| it.end.is_none()) && unheard_until.is_none_or(|time| time > inputs.now)
    } else {
        let is_kept = reservation.is_kept && may_keep && run.is_some_and(|run| run.phase() == Some(RunPhase::Failed));
        !child.deleting && (is_kept || (has_a_result && (is_news || is_held || (is_wanted && run.is_none()))))
    };
    let may_run = child.may_hold_a_request() && assignment.map_or(!child.status.has_ended(), |it| !it.is_clear());
    PoolTpu {
        child: child.clone(),
        state: if is_busy { TpuState::Busy } else { TpuState::Spent },
        holder: lookups.holders.get(child.key.uid()).copied().cloned(),
        may_be_running: reservation.run.clone().filter(|_| may_run || is_busy),
        next_check: unheard_until.filter(|time| *time > inputs.now),
        found: run.filter(|_| is_news && has_won).cloned(),
    }
}

impl PoolTpu {
    pub fn usage(&self) -> TpuUse {
        match self.state {
            TpuState::Spare { idle_since } => TpuUse::Spare { is_idle: self.is_idle(), since: idle_since },
            TpuState::Busy | TpuState::Kept(_) | TpuState::Unknown => TpuUse::Busy,
            TpuState::WithoutAgent => TpuUse::Unmanaged,
            TpuState::Spent => TpuUse::Spent,
        }
    }

    pub fn is_occupied(&self) -> bool {
        !matches!(self.state, TpuState::Spare { .. } | TpuState::Spent)
    }

    /// Whether it could take a Run now.
    pub fn is_idle(&self) -> bool {
        matches!(self.state, TpuState::Spare { .. } | TpuState::Kept(_))
            && self.holder.is_none()
            && self.child.status.agent.as_ref().is_some_and(|agent| agent.idle)
    }

    pub fn idle_since(&self) -> Option<Timestamp> {
        if let TpuState::Spare { idle_since } = self.state { idle_since } else { None }
    }

    pub fn kept_for(&self) -> Option<Arc<Run>> {
        if let TpuState::Kept(run) = &self.state { Some(run.clone()) } else { None }
    }

    /// Whether a pending Run needs no other TPU than this one.
    pub fn is_in_use_for(&self, run: &Run) -> bool {
        match &self.state {
            TpuState::Kept(keeper) => keeper.uid() == run.uid(),
            TpuState::Busy => self.may_be_running == run.metadata.name,
            _ => false,
        }
    }

    pub fn has_a_fault(&self) -> bool {
        self.child.status.agent.as_ref().is_some_and(|agent| agent.fault.is_some())
    }

    pub(super) fn take_up(&self, inputs: &PoolInputs) -> Option<Binding> {
        let (run, assignment) = (self.found.as_ref()?, self.child.assignment()?);
        let is_checked = run.spec.entry.is_some() || run.status.as_ref().is_some_and(|it| it.script_digest.is_some());
        let script_digest = inputs.reservations.get(&self.child.key).map(|it| it.script_digest.clone());
        (run.phase() == Some(RunPhase::Pending) && run.open_attempt().is_none() && is_checked).then(|| Binding {
            run: run.clone(),
            tpu: self.child.clone(),
            after: assignment.after,
            script_digest,
        })
    }
}
