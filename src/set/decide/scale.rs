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
    let mut number = 0;
    while replicas.len() < wanted {
        replicas.entry(number).or_insert_with(|| Replica {
            children: children.iter().filter(|child| child.replica == number).cloned().collect(),
            ..Replica::new(inputs, number)
        });
        number += 1;
    }
    let is_new = inputs.set.status.as_ref().is_none_or(|status| status.phase.is_none());
    if present != wanted && !is_new {
        effects.events.push(Event::normal(Reason::Scaled, format!("Scaled from {present} to {wanted} replicas.")));
    }
}

/// Removes those that would lose the least. Finished work ranks above none, as it must not run again.
fn remove_surplus(replicas: &mut Replicas, surplus: usize) {
    let mut ranked: Vec<_> =
        replicas.values().map(|replica| (progress(replica), replica.has_finished(), Reverse(replica.number))).collect();
    ranked.sort();
    for (_, _, Reverse(number)) in ranked.into_iter().take(surplus) {
        replicas.remove(&number);
    }
}

fn progress(replica: &Replica) -> Progress {
    replica.wanted_children().iter().map(|child| child.progress()).max().unwrap_or_default()
}
