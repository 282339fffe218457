//! Which replicas there are.

use std::cmp::Reverse;

use super::{
    inputs::{Effects, Inputs},
    replica::{Replica, Replicas},
};
use crate::{
    admission::readings::Freshness,
    api::{event::Event, reason::Reason},
    set::demand::{Demand, TpuUse},
};

pub fn scale(inputs: &Inputs, replicas: &mut Replicas, effects: &mut Effects) {
    let (wanted, children) = (inputs.wanted(), inputs.view.children);
    if let Some(demand) = inputs.view.demand {
        // A replica whose TPU has ended stays, and remembers where it won.
        let is_live = |replica: &Replica| replica.state.children().iter().any(|child| child.is_live());
        replicas.retain(|_, replica| use_of(demand, replica) != Some(TpuUse::Spent) || !is_live(replica));
    }
    if replicas.len() > wanted {
        let ranked = least_useful_first(inputs, replicas);
        let (surplus, kept) = ranked.split_at(ranked.len().min(replicas.len() - wanted));
        let removed = confirm_removal(inputs, surplus, kept, effects);
        replicas.retain(|number, _| !removed.contains(number));
    }

    let children_of = |number: i32| children.iter().filter(move |child| child.replica == number);
    // A pool's new TPU does not share a number with one that is still being given back.
    let is_free = |number: &i32| !inputs.is_pool() || !children_of(*number).any(|it| it.may_hold_a_request());
    // A replica that is held is about to have a TPU, so it must not find its place taken.
    let mut numbers = inputs.view.holds.replicas.keys().copied().chain((0..).filter(is_free));
    while replicas.len() < wanted
        && let Some(number) = numbers.next()
    {
        replicas.entry(number).or_insert_with(|| Replica::new(inputs, number, children_of(number).cloned().collect()));
    }

    if let Some(before) = inputs.set.status.as_ref().and_then(|status| status.replicas)
        && usize::try_from(before) != Ok(wanted)
        && replicas.len() == wanted
        && !inputs.is_pool()
    {
        effects.events.push(Event::normal(Reason::Scaled, format!("Scaled from {before} to {wanted} replicas.")));
    }
}

/// The replicas that scaling down may take. Finished work ranks above none, as it must not run again.
fn least_useful_first<'a>(inputs: &Inputs, replicas: &'a Replicas) -> Vec<&'a Replica> {
    let mut ranked: Vec<_> = replicas.values().collect();
    if let Some(demand) = inputs.view.demand {
        ranked.retain(|replica| use_of(demand, replica) < Some(TpuUse::Unmanaged));
        ranked.sort_by_cached_key(|it| {
            (it.state.progress(), !it.state.is_stopped(), use_of(demand, it), Reverse(it.number))
        });
    } else {
        let is_cheap = |replica: &Replica| replica.state.serving().is_none_or(|child| !child.on_demand);
        // A TPU that has yet to win may still be given up, as a fallback that an edit has called off.
        ranked.sort_by_cached_key(|it| {
            (it.state.progress(), it.state.serving().is_some(), it.has_finished(), is_cheap(it), Reverse(it.number))
        });
    }
    ranked
}

fn use_of(demand: &Demand, replica: &Replica) -> Option<TpuUse> {
    replica.state.children().iter().filter_map(|child| demand.uses.get(&child.key).copied()).max()
}

/// The numbers of those in `surplus` that are known to be worth no more than those that are kept.
fn confirm_removal(inputs: &Inputs, surplus: &[&Replica], kept: &[&Replica], effects: &mut Effects) -> Vec<i32> {
    let confirm = &mut effects.confirm;
    // What is kept may be worth less than it looks, and what goes more. A zone that cannot be read holds up no other.
    let mut rest: Vec<_> = kept.iter().flat_map(|replica| replica.state.children()).collect();
    rest.retain(|child| child.is_accepted() && confirm.freshness(child) != Freshness::Failing);
    let is_rest_confirmed = confirm.all_since(&rest, inputs.policy.leader_since);
    let mut removed = Vec::new();
    for replica in surplus {
        let mut children = replica.state.children();
        let holds_nothing = !children.iter().any(|child| child.may_have_a_live_request());
        children.retain(|child| !child.is_ready());
        let is_ranked_right = is_rest_confirmed && confirm.all_since(&children, inputs.view.edited_at);
        if kept.is_empty() || holds_nothing || is_ranked_right {
            removed.push(replica.number);
        }
    }
    removed
}
