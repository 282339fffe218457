//! Which replicas there are.

use std::{cmp::Reverse, sync::Arc};

use super::{Replicas, SetInputs, confirm, demand, effects::Effects, replica::Replica};
use crate::{
    admission::readings::Freshness,
    api::{event::Event, reason::Reason},
    set::child::{Child, Progress},
};

pub fn scale(inputs: &SetInputs, replicas: &mut Replicas, children: &[Arc<Child>], effects: &mut Effects) {
    let wanted = inputs.wanted();
    if let Some(demand) = inputs.demand {
        demand::remove_surplus(inputs, demand, replicas, effects);
    } else if replicas.len() > wanted {
        remove_surplus(inputs, replicas, effects);
    }
    // A pool's new TPU does not share a turn with one that is still being given back.
    let is_free = |number: &i32| {
        inputs.demand.is_none() || !children.iter().any(|it| it.replica == *number && it.may_hold_a_request())
    };
    // A replica that is about to have its TPU back must not find its place taken.
    let mut numbers = inputs.rebuild.held_up_replicas().chain((0..).filter(is_free));
    while replicas.len() < wanted
        && let Some(number) = numbers.next()
    {
        replicas.entry(number).or_insert_with(|| Replica {
            children: children.iter().filter(|child| child.replica == number).cloned().collect(),
            ..Replica::new(inputs, number)
        });
    }
    let present = inputs.set.status.as_ref().map_or(0, |status| status.slots.len());
    if present != wanted && replicas.len() == wanted && !inputs.rebuild.is_open() && inputs.demand.is_none() {
        effects.events.push(Event::normal(Reason::Scaled, format!("Scaled from {present} to {wanted} replicas.")));
    }
}

/// Removes those that would lose the least. Finished work ranks above none, as it must not run again.
fn remove_surplus(inputs: &SetInputs, replicas: &mut Replicas, effects: &mut Effects) {
    let mut ranked: Vec<_> = replicas.values().collect();
    ranked.sort_by_cached_key(|replica| {
        (progress(replica), replica.has_finished(), !pays_on_demand(replica), Reverse(replica.number))
    });
    let removed = confirm_removal(inputs, ranked.split_at(replicas.len() - inputs.wanted()), effects);
    replicas.retain(|number, _| !removed.contains(number));
}

/// The numbers of those in `surplus` that are known to be worth no more than those that are kept.
pub fn confirm_removal(
    inputs: &SetInputs,
    (surplus, kept): (&[&Replica], &[&Replica]),
    effects: &mut Effects,
) -> Vec<i32> {
    if surplus.is_empty() {
        return vec![];
    }
    let keeps_none = kept.is_empty();
    // What is kept may be worth less than it looks, and what goes more. A zone that cannot be read holds up no other.
    let mut kept: Vec<_> = kept.iter().flat_map(|replica| replica.wanted_children()).collect();
    kept.retain(|child| child.is_accepted() && inputs.freshness(child) != Freshness::Failing);
    let is_rest_confirmed = confirm::all_since(inputs, &kept, inputs.policy.leader_since, effects);
    let mut removed = Vec::new();
    for replica in surplus {
        let mut children = replica.wanted_children();
        let holds_nothing = !children.iter().any(|child| child.may_have_a_live_request());
        children.retain(|child| !child.is_ready());
        let is_ranked_right = is_rest_confirmed && confirm::all_since(inputs, &children, inputs.edited_at, effects);
        if keeps_none || holds_nothing || is_ranked_right {
            removed.push(replica.number);
        }
    }
    removed
}

fn pays_on_demand(replica: &Replica) -> bool {
    replica.serving_child().is_some_and(|child| child.on_demand)
}

pub fn progress(replica: &Replica) -> Progress {
    replica.wanted_children().iter().map(|child| child.progress()).max().unwrap_or_default()
}
