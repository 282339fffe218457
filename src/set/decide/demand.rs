//! The steps of a set whose number of TPUs follows a [`Demand`].

use std::cmp::Reverse;

use super::{Replicas, SetInputs, effects::Effects, replica::Replica, scale};
use crate::{
    api::{set_status::StopReason, status::OutcomeReason},
    set::{
        child::Child,
        demand::{Demand, FailedSearch, TpuUse},
    },
};

pub fn is_busy(inputs: &SetInputs, child: &Child) -> bool {
    inputs.demand.is_some_and(|demand| demand.uses.get(&child.key) == Some(&TpuUse::Busy))
}

/// Such a replica is left as it is, until what its child has to tell has been heard.
pub fn holds_an_ended_child(inputs: &SetInputs, replica: &Replica) -> bool {
    replica.serving_child().is_some_and(|child| !child.is_live() && is_busy(inputs, &child))
}

/// Removes the replicas whose TPUs are spent, and then the least useful of those that are not needed.
pub fn remove_surplus(inputs: &SetInputs, demand: &Demand, replicas: &mut Replicas, effects: &mut Effects) {
    let usage =
        |replica: &Replica| replica.wanted_children().iter().filter_map(|it| demand.uses.get(&it.key).copied()).max();
    // One whose TPU has ended keeps its turn, and remembers where it won.
    replicas.retain(|_, replica| {
        usage(replica) != Some(TpuUse::Spent) || !replica.wanted_children().iter().any(|child| child.is_live())
    });
    let mut spare: Vec<_> = replicas.values().filter(|replica| usage(replica) < Some(TpuUse::Unmanaged)).collect();
    spare.sort_by_cached_key(|replica| {
        (scale::progress(replica), replica.stop().is_none(), usage(replica), Reverse(replica.number))
    });
    let surplus = replicas.len().saturating_sub(demand.tpus).min(spare.len());
    let removed = scale::confirm_removal(inputs, spare.split_at(surplus), effects);
    replicas.retain(|number, _| !removed.contains(number));
}

/// The replica is then free to search for the next Run.
pub fn hand_back_failed_search(inputs: &SetInputs, replica: &mut Replica, effects: &mut Effects) {
    let Some((stop, outcome)) = replica.stop().zip(replica.last_outcome.as_ref()) else { return };
    let is_of_one_search = match stop.reason {
        StopReason::TimedOut | StopReason::RequeueLimit => true,
        // What Google has rejected, it would reject for each Run.
        StopReason::NotRequeued => outcome.reason != OutcomeReason::Rejected,
        StopReason::WindowClosed | StopReason::MaxActiveDuration | StopReason::ActiveUntil => false,
    };
    if is_of_one_search && inputs.demand.is_some_and(|it| effects.failed_searches.len() < it.failed_searches_taken) {
        let search = FailedSearch { stop: stop.clone(), requeues: replica.requeues, outcome: outcome.clone() };
        effects.failed_searches.push(search);
        replica.requeues = 0;
        replica.start_over(inputs);
    }
}
