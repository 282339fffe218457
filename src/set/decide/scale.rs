//! Which replicas there are.

use std::{cmp::Reverse, sync::Arc};

use super::{Replicas, SetInputs, confirm, effects::Effects, replica::Replica};
use crate::{
    admission::readings::Freshness,
    api::{event::Event, reason::Reason},
    set::child::{Child, Progress},
};

pub fn scale(inputs: &SetInputs, replicas: &mut Replicas, children: &[Arc<Child>], effects: &mut Effects) {
    let wanted = inputs.spec.wanted();
    if inputs.spec.parameters.is_some() {
        replicas.retain(|number, _| inputs.spec.entry(*number).is_some());
    } else if inputs.spec.has_run() {
        // Work goes by number, so a replica that has succeeded must not make way for a higher one.
        while replicas.len() > wanted {
            replicas.pop_last();
        }
    } else if replicas.len() > wanted {
        remove_surplus(inputs, replicas, effects);
    }
    // A replica that is about to have its TPU back must not find its place taken.
    let mut numbers = inputs.rebuild.held_up_replicas().filter(|_| !inputs.spec.has_run()).chain(0..);
    while replicas.len() < wanted
        && let Some(number) = numbers.next()
    {
        replicas.entry(number).or_insert_with(|| Replica {
            children: children.iter().filter(|child| child.replica == number).cloned().collect(),
            ..Replica::new(inputs, number)
        });
    }
    let present = inputs.set.status.as_ref().map_or(0, |status| status.slots.len());
    if present != wanted && replicas.len() == wanted && !inputs.rebuild.is_open() {
        effects.events.push(Event::normal(Reason::Scaled, format!("Scaled from {present} to {wanted} replicas.")));
    }
}

/// Removes those that would lose the least. Finished work ranks above none, as it must not run again.
fn remove_surplus(inputs: &SetInputs, replicas: &mut Replicas, effects: &mut Effects) {
    let mut ranked: Vec<_> = replicas.values().collect();
    ranked.sort_by_cached_key(|replica| {
        (progress(replica), replica.has_finished(), !pays_on_demand(replica), Reverse(replica.number))
    });
    let (surplus, kept) = ranked.split_at(replicas.len() - inputs.spec.wanted());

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
        if inputs.spec.wanted() == 0 || holds_nothing || is_ranked_right {
            removed.push(replica.number);
        }
    }
    replicas.retain(|number, _| !removed.contains(number));
}

fn pays_on_demand(replica: &Replica) -> bool {
    replica.serving_child().is_some_and(|child| child.on_demand)
}

fn progress(replica: &Replica) -> Progress {
    replica.wanted_children().iter().map(|child| child.progress()).max().unwrap_or_default()
}
