//! A TPU that was made with a script of its own, and so is for that one Run.
//!
//! It may take no message, so its script is stopped by giving it back. It ends by itself with the script's result.

use std::sync::Arc;

use jiff::Timestamp;

use super::{
    PoolInputs,
    tpus::{Lookups, PoolTpu, TpuState},
};
use crate::{
    api::{is_deleting, run::Run, run_status::RunPhase, time::after},
    run::{
        orders::{holds, may_take_up},
        terms::Terms,
    },
    set::child::Child,
};

#[derive(Clone, Debug)]
pub struct Reservation {
    /// `None` if its entry has been edited away.
    pub run: Option<String>,
    pub script_digest: String,
    /// Whether `keepOnFailure` may be holding it.
    pub is_kept: bool,
}

pub fn judge(inputs: &PoolInputs, lookups: &Lookups, child: &Arc<Child>, reservation: &Reservation) -> PoolTpu {
    let run = reservation.run.as_deref().and_then(|name| lookups.by_name.get(name)).copied();
    let assignment = child.assignment();
    let silent_until = run.and_then(|run| silent_until(inputs, child, run));
    let is_busy = match run {
        _ if child.deleting || reservation.run.is_none() => false,
        // The sweep has yet to make it.
        None => child.is_live() || has_a_result(child),
        Some(run) if child.is_live() => {
            let is_stopped =
                assignment.is_some_and(|it| it.end.is_some()) || silent_until.is_some_and(|it| it <= inputs.now);
            !(is_stopped || run.is_finished() || run.is_cancelled() || is_deleting(&**run))
        }
        Some(run) => is_kept(inputs, reservation, run) || has_news_for(child, run),
    };
    let may_run = child.may_hold_a_request() && assignment.map_or(!child.status.has_ended(), |it| !it.is_clear());
    let mut slots = inputs.set.status.iter().flat_map(|status| &status.slots);
    let has_won = slots.any(|slot| slot.winner == Some(child.serial.to_stored()));
    PoolTpu {
        child: child.clone(),
        state: if is_busy { TpuState::Busy } else { TpuState::Spent },
        holder: lookups.holders.get(child.key.uid()).copied().cloned(),
        may_be_running: if may_run || is_busy { reservation.run.clone() } else { None },
        next_check: silent_until.filter(|time| *time > inputs.now),
        found: run.filter(|run| has_won && assignment.is_some_and(|it| may_take_up(run, it))).cloned(),
    }
}

/// When `maxActiveDuration` ends a script that has never been heard.
fn silent_until(inputs: &PoolInputs, child: &Child, run: &Run) -> Option<Timestamp> {
    if child.assignment().is_some() {
        return None;
    }
    let spent = run.status.as_ref()?.spent.unwrap_or_default();
    Some(after(child.status.active_time?, Terms::of(run, Some(inputs.set)).time_left(spent)?))
}

fn is_kept(inputs: &PoolInputs, reservation: &Reservation, run: &Run) -> bool {
    let spec = &inputs.set.spec;
    let may_keep = !spec.is_suspended() && spec.active_until.as_ref().is_none_or(|time| time.get() > inputs.now);
    reservation.is_kept && may_keep && run.phase() == Some(RunPhase::Failed)
}

fn has_a_result(child: &Child) -> bool {
    child.assignment().and_then(|assignment| assignment.verdict()).is_some_and(|end| end.exit_code.is_some())
}

/// Whether the child has a result that the Run has yet to record.
fn has_news_for(child: &Child, run: &Run) -> bool {
    let Some(assignment) = child.assignment().filter(|_| has_a_result(child)) else { return false };
    may_take_up(run, assignment) || (holds(run, assignment) && run.phase() == Some(RunPhase::Running))
}
