//! Which candidate wins, and what becomes of the others.

use std::sync::Arc;

use super::{context::Context, renewal};
use crate::{
    api::{reason::Reason, status::OutcomeReason},
    set::{
        child::Child,
        decide::replica::{Attempt, State},
    },
};

/// A candidate whose job has ended before it was seen Ready wins too, or the job would run again elsewhere.
pub fn of_a_search(cx: &mut Context, attempt: &Attempt) -> Option<State> {
    let children = attempt.children();
    let has_a_live_one = children.iter().any(|child| child.is_live());
    // A pool's TPU runs nothing before it has won, so its end is no reason to give up a rival.
    // Nor is the end of one that ran before this wait began. It was restored late, and may have been preempted.
    let is_from_before = |child: &Child| {
        child.is_taken_back && child.status.active_time.is_some_and(|time| Some(time) < attempt.waiting_since)
    };
    // The same goes for a `runDuration` that was never seen to begin, and the search may yet find its successor.
    let is_a_guess = |child: &Child| {
        let has_run_out = child.outcome().is_some_and(|it| it.reason == OutcomeReason::Completed);
        let is_older = attempt.waiting_since.is_none_or(|since| child.status.create_time.is_some_and(|it| it < since));
        child.is_taken_back && has_run_out && child.status.active_time.is_none() && is_older
    };
    let may_get_a_live_one = has_a_live_one || cx.inputs.view.holds.all.is_some();
    let gives_way = |child: &Child| {
        (has_a_live_one && (child.has_agent || is_from_before(child))) || (may_get_a_live_one && is_a_guess(child))
    };
    let done = children.iter().find(|child| child.has_done_its_job() && !gives_way(child));
    let winner = if done.is_some() {
        done.cloned()
    } else if children.iter().any(|child| child.is_ready()) {
        first_ready(cx, attempt)
    } else {
        children.iter().find(|child| child.status.has_ended() && cx.inputs.is_busy(child)).cloned()
    };
    Some(promote(cx, winner?, attempt, ""))
}

/// A TPU that works is given up only for one that is known to work.
pub fn of_a_renewal(cx: &mut Context, attempt: &Attempt, tpu: &Child) -> Option<State> {
    let winner = first_ready(cx, attempt)?;
    Some(promote(cx, winner, attempt, &format!(" It takes over from {}, which is deleted.", tpu.name)))
}

/// After a lost cluster any of a pool's candidates may be running a script, so none wins until the others are known not to be.
fn first_ready(cx: &mut Context, attempt: &Attempt) -> Option<Arc<Child>> {
    let (inputs, children) = (cx.inputs, attempt.children());
    let has_a_busy_rival = |child: &Child| {
        children.iter().any(|it| it.serial != child.serial && it.may_be_running() && inputs.is_busy(it))
    };
    let able: Vec<_> = children.iter().filter(|child| child.is_ready() && !has_a_busy_rival(child)).collect();
    // A search can find both TPUs of a `Surge`.
    let has_a_new_one = able.iter().any(|child| !inputs.is_outdated(child));
    let mut best = able.into_iter().filter(|child| !(has_a_new_one && inputs.is_outdated(child)));
    best.find(|child| cx.effects.confirm.by_this_leader(child)).cloned()
}

fn promote(cx: &mut Context, winner: Arc<Child>, attempt: &Attempt, remark: &str) -> State {
    let now = cx.inputs.now;
    // The cheaper requests keep their places in the queue if a return is due at once, or may have begun already.
    let mut cheaper = Attempt::default();
    if renewal::return_time(cx.inputs, &winner).is_some_and(|time| time <= now || winner.takes_over.is_some()) {
        for candidate in &attempt.candidates {
            if let Some(child) = candidate.child.clone().filter(|child| child.is_accepted() && !child.on_demand) {
                cheaper.add_child(child, candidate.role, now);
            }
        }
    }
    cx.history.updating = false;
    cx.history.last_zone = (cx.inputs.spec.zones().len() > 1).then(|| winner.zone.clone());

    let mut what = format!("has its TPU: {} in {}.{remark}", winner.name, winner.zone);
    let next = if cheaper.candidates.is_empty() { State::Serving(winner) } else { State::Renewing(winner, cheaper) };
    let losers = attempt.children().iter().filter(|child| child.is_live() && !next.wants(child)).count();
    if losers > 0 {
        what = format!("{what} Its other requests ({losers}) are deleted.");
    }
    cx.normal(Reason::Won, &what);
    next
}
