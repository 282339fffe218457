//! Turns requests that no object holds, the children of a restored set, and `adopt` into ordinary children. Pure.
//!
//! Recovery decides before `set` does. A child is hidden from `set` until its request has been looked up, and is then handed over as a
//! newcomer. Meanwhile holds keep the set from buying what it may have already.

mod adoption;
mod arrivals;
mod backup;
mod hash;
mod inputs;
pub mod proof;
mod search;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use jiff::Timestamp;

pub use self::search::{may_find_more, unsearched_zones};
use self::{adoption::Adoptions, inputs::Inputs, proof::Findings, search::Search};
use crate::{
    api::{is_deleting, set::QueuedResourceSet, set_status::SetStatus},
    policy::Policy,
    set::{
        child::{Child, Serial},
        confirm::Confirmations,
        decide::{self as set, ChildAction, SetDecision, Snapshot},
    },
};

/// `findings` are those of [`unsearched_zones`].
pub fn decide(
    set: &QueuedResourceSet,
    view: Snapshot<'_>,
    findings: &Findings,
    policy: &Policy,
    now: Timestamp,
) -> SetDecision {
    let is_ours = |child: &&Arc<Child>| child.owner.is_none() || child.owner == set.metadata.uid;
    let mut children: Vec<_> = view.children.iter().filter(is_ours).cloned().collect();
    adoption::assume_template_script(set, &mut children);
    let mut status = set.status.clone().unwrap_or_default();
    if is_deleting(set) {
        let is_hidden =
            |child: &&Arc<Child>| status.rebuild.is_some() || child.adopts.is_some() || child.owner.is_none();
        let newcomers: Vec<_> = children.iter().filter(|child| !child.deleting).filter(is_hidden).cloned().collect();
        return set::decide(set, &status, Snapshot { children: &children, newcomers: &newcomers, ..view }, policy, now);
    }
    backup::open_search_if_due(set, &children, &mut status, policy.leader_since);
    let last_recorded = last_recorded(&status);
    let inputs = Inputs { set, children: &children, refusals: view.refusals, last_recorded, demand: view.demand, now };
    // A child of an earlier set of this name may still be there, and its name with it.
    status.last_serial = view.children.iter().map(|child| child.serial).max().max(last_recorded).map(Serial::to_stored);

    let mut confirm = Confirmations { freshness: view.freshness, leader_since: policy.leader_since, requests: vec![] };
    let search = Search::of(&inputs, &status, findings, &mut confirm);
    // Status may still name an earlier child of that name, and the new one would then not be hidden.
    for new in &search.creations {
        if let Some(slot) = status.slots.iter_mut().find(|slot| slot.replica == new.replica) {
            slot.forget_candidate(new.serial.to_stored());
        }
    }
    let mut adoptions = Adoptions::read(&inputs, std::mem::take(&mut status.adoptions));
    adoptions.let_go_of_spares(&mut status);
    let mut arrivals = arrivals::sort(&inputs, &search, &adoptions, &mut status);
    arrivals.events.extend(adoptions.conclude(&inputs, &status));
    let mut holds = search.holds(&inputs, view.children);
    if search.allows_adopting(set) {
        adoptions.assign(&inputs, &mut status, &holds, &arrivals.newcomers, &mut confirm);
    }
    adoptions.hold(&inputs, &mut holds);

    let ownerless = children.iter().filter(|child| child.owner.is_none() && !child.deleting);
    let mut actions: Vec<_> = ownerless.cloned().map(ChildAction::Own).collect();
    if set.spec.unreadable.is_none() {
        actions.extend(search.creations.iter().cloned().chain(adoptions.creations(&inputs)).map(ChildAction::Create));
    }
    actions.extend(search.in_the_way.iter().cloned().map(ChildAction::Delete));
    let amend = |child: &Arc<Child>| Some(ChildAction::Amend(child.clone(), child.retention(set.spec.retains())?));
    actions.extend(arrivals.hidden.iter().filter_map(amend));
    (status.rebuild, status.adoptions) = (search.next_status(set), adoptions.records);

    let view = Snapshot { children: &arrivals.visible, newcomers: &arrivals.newcomers, holds: &holds, ..view };
    let mut decision = set::decide(set, &status, view, policy, now);
    decision.actions.splice(..0, actions);
    decision.events.splice(..0, arrivals.events);
    decision.read_requests.extend(confirm.requests);
    decision
}

fn last_recorded(status: &SetStatus) -> Option<Serial> {
    if status.unreadable.as_ref().is_some_and(|unreadable| unreadable.includes("slots")) {
        return None;
    }
    Serial::from_stored(status.last_serial?)
}
