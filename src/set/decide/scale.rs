//! Which replicas there are.

use std::{cmp::Reverse, sync::Arc};

use super::{Replicas, SetInputs, effects::Effects, replica::Replica};
use crate::{
    api::{event::Event, reason::Reason},
    set::child::{Child, Progress},
};

pub fn scale(inputs: &SetInputs, replicas: &mut Replicas, children: &[Arc<Child>], effects: &mut Effects) {
    let (present, wanted) = (replicas.len(), inputs.spec.wanted());
    if inputs.spec.parameters.is_some() {
        replicas.retain(|number, _| inputs.spec.entry(*number).is_some());
    } else if inputs.spec.has_run() {
        // Work goes by number, so a replica that has succeeded must not make way for a higher one.
        while replicas.len() > wanted {
            replicas.pop_last();
        }
    } else if present > wanted {
        remove_surplus(replicas, present - wanted);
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
    if present != wanted && !inputs.rebuild.is_open() {
        effects.events.push(Event::normal(Reason::Scaled, format!("Scaled from {present} to {wanted} replicas.")));
    }
}

/// Removes those that would lose the least. Finished work ranks above none, as it must not run again.
fn remove_surplus(replicas: &mut Replicas, surplus: usize) {
    let rank = |replica: &Replica| {
        (progress(replica), replica.has_finished(), !pays_on_demand(replica), Reverse(replica.number))
    };
    let mut ranked: Vec<_> = replicas.values().map(rank).collect();
    ranked.sort();
    for (.., Reverse(number)) in ranked.into_iter().take(surplus) {
        replicas.remove(&number);
    }
}

fn pays_on_demand(replica: &Replica) -> bool {
    replica.serving_child().is_some_and(|child| child.on_demand)
}

fn progress(replica: &Replica) -> Progress {
    replica.wanted_children().iter().map(|child| child.progress()).max().unwrap_or_default()
}
