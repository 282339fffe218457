//! Which children the set gets to see. One that takes a request over is hidden until the operator has looked that request up,
//! so that no step has to judge a child that may have been running for a month and looks new.

use std::{collections::HashSet, sync::Arc};

use jiff::Timestamp;
use kube::ResourceExt;

use super::{adoption::Adoptions, inputs::Inputs, search::Search};
use crate::{
    api::{
        event::Event,
        reason::Reason,
        set_status::{SetStatus, StopReason},
    },
    set::{child::Child, children},
};

#[derive(Default)]
pub struct Arrivals {
    pub hidden: Vec<Arc<Child>>,
    /// Those that are neither named in status nor newcomers are deleted, and their dead requests with them.
    pub visible: Vec<Arc<Child>>,
    pub newcomers: Vec<Arc<Child>>,
    pub events: Vec<Event>,
}

pub fn sort(inputs: &Inputs, search: &Search, adoptions: &Adoptions, status: &mut SetStatus) -> Arrivals {
    let named: HashSet<_> = children::named(status).collect();
    let mut arrivals = Arrivals::default();
    for child in inputs.children {
        let (is_named, is_adopted) = (named.contains(&child.id()), adoptions.awaits(child));
        if !is_named && (is_adopted || search.covers(inputs.set, child)) {
            let is_known = if is_adopted { child.has_been_looked_up() } else { !search.awaits(child) };
            let is_wanted = is_worth_keeping(inputs, search, child);
            // The children of a search come all at once, so that a race is taken up whole.
            if !is_known || (is_wanted && !is_adopted && search.is_pending) {
                arrivals.hidden.push(child.clone());
                continue;
            }
            if is_wanted {
                lift_stop(inputs, child, status);
                arrivals.newcomers.push(child.clone());
                arrivals.events.extend(recovered(child));
            }
        } else if !is_named
            && inputs.is_unrecorded(child)
            && !was_given_back(inputs, search, child)
            && !adoptions.is_a_spare(child)
        {
            arrivals.newcomers.push(child.clone());
        }
        arrivals.visible.push(child.clone());
    }
    arrivals
}

/// A request that had ended before it was found is not the replica's outcome, unless a job was seen to run on it.
fn is_worth_keeping(inputs: &Inputs, search: &Search, child: &Child) -> bool {
    let Some(outcome) = child.outcome() else { return true };
    // A backup that shows a TPU running says nothing of how that ended.
    let is_a_guess = search.is_after_a_restore() && !predates_the_set(inputs, outcome.time);
    child.has_done_its_job() && child.status.active_time.is_some() && !is_a_guess
}

/// A set lets go of the children that are not worth keeping, and a suspended one of all that it knows, even if they have
/// no owner yet. A cache that lags shows them as they were.
fn was_given_back(inputs: &Inputs, search: &Search, child: &Child) -> bool {
    (inputs.set.spec.is_suspended() || !is_worth_keeping(inputs, search, child))
        && Some(child.serial) <= inputs.last_recorded
}

/// The replica gave up while the child's zone could not be read, or has run again since the backup that shows it stopped.
fn lift_stop(inputs: &Inputs, child: &Child, status: &mut SetStatus) {
    let Some(slot) = status.slots.iter_mut().find(|slot| slot.replica == child.replica) else { return };
    let is_from_a_backup = slot.last_outcome.as_ref().is_some_and(|last| predates_the_set(inputs, last.time));
    let is_newer = is_from_a_backup && child.is_live() && !child.is_taken_back;
    // A cache that lags also shows the children that the timeout itself has deleted.
    let is_from_before = is_from_a_backup || child.takes_over.is_some() || child.is_taken_back;
    slot.stop.take_if(|stop| (stop.reason == StopReason::TimedOut && is_from_before) || is_newer);
}

fn predates_the_set(inputs: &Inputs, time: Timestamp) -> bool {
    inputs.set.creation_timestamp().is_some_and(|created| time < created.0)
}

fn recovered(child: &Child) -> Option<Event> {
    let Child { replica, name, zone, .. } = child;
    let message = format!("Replica {replica} takes back {name} in {zone}, from an earlier set of this name.");
    (child.adopts.is_none()).then(|| Event::normal(Reason::Recovered, message))
}
