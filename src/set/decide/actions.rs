//! The difference between the children that the replicas name and those that exist.

use std::{collections::BTreeSet, sync::Arc};

use jiff::SignedDuration;

use super::{
    inputs::{Inputs, Snapshot},
    replica::Replicas,
};
use crate::{
    api::{
        has_finalizer,
        limits::{InheritedLimits, TimeLimits},
        set::QueuedResourceSet,
        set_status::SetStatus,
        time::DurationSpec,
    },
    set::{
        child::{Amendment, Child, reset_digest},
        children::named,
        template::NewChild,
    },
};

#[derive(Debug)]
pub enum ChildAction {
    Create(NewChild),
    /// Gives a child that has no owner the set as its owner.
    Own(Arc<Child>),
    Amend(Arc<Child>, Amendment),
    Delete(Arc<Child>),
}

impl ChildAction {
    /// The version that the child must still have. A cache that lags could otherwise have the set both delete a child and
    /// give it `Retain`, in either order, and its TPU would be left behind.
    pub fn required_version(&self, set: &QueuedResourceSet) -> Option<&str> {
        match self {
            Self::Amend(child, Amendment::Retain(true)) => child.version.as_deref(),
            Self::Delete(child) if has_finalizer(set) => child.version.as_deref(),
            _ => None,
        }
    }
}

pub fn creations(inputs: &Inputs, replicas: &Replicas) -> Vec<ChildAction> {
    let mut actions = Vec::new();
    for replica in replicas.values() {
        for candidate in replica.state.candidates().iter().filter(|candidate| candidate.child.is_none()) {
            if let Some(variant) =
                candidate.role.index().and_then(|it| inputs.variants.get(candidate.role.origin(), it))
            {
                actions.push(ChildAction::Create(inputs.variants.child(replica.number, candidate.serial, variant)));
            }
        }
    }
    actions
}

/// The set's `deletionPolicy: Retain` is for the children that it wants. One that it lets go gives its TPU back.
pub fn deletions(inputs: &Inputs, replicas: &Replicas) -> Vec<ChildAction> {
    let mut actions = Vec::new();
    for child in inputs.view.children.iter().filter(|child| !child.deleting) {
        let is_wanted = replicas.get(&child.replica).is_some_and(|replica| replica.state.wants(child));
        if let Some(amendment) = child.retention(is_wanted && inputs.spec.retains()) {
            actions.push(ChildAction::Amend(child.clone(), amendment));
        } else if !is_wanted {
            actions.push(ChildAction::Delete(child.clone()));
        }
    }
    let stale = inputs.view.children.iter().filter(|child| child.has_a_stale_retain(inputs.set));
    actions.extend(stale.map(|child| ChildAction::Amend(child.clone(), Amendment::Retain(false))));
    actions
}

/// A set that is being deleted passes its deletion policy on, but not to the children that it was giving back.
pub fn before_deletion(set: &QueuedResourceSet, status: &SetStatus, view: Snapshot<'_>) -> Vec<ChildAction> {
    let wanted: BTreeSet<_> = named(status).chain(view.newcomers.iter().map(|child| child.id())).collect();
    let amend = |child: &Arc<Child>| {
        let retains = set.spec.retains() && (wanted.contains(&child.id()) || child.is_leaving_its_request());
        Some(ChildAction::Amend(child.clone(), child.retention(retains)?))
    };
    view.children.iter().filter_map(amend).collect()
}

/// A set enforces its time limits itself. Each child carries what is left of them, for when it is orphaned.
pub fn limits(inputs: &Inputs, replicas: &Replicas) -> Vec<ChildAction> {
    // In a set that takes Runs, the budget is each Run's.
    let budget = inputs.spec.max_active_duration.as_ref().filter(|_| !inputs.is_pool());
    let mut actions = Vec::new();
    for replica in replicas.values() {
        let used = SignedDuration::from_secs(replica.history.active_seconds);
        let left = budget.and_then(|budget| DurationSpec::tidy(budget.get().saturating_sub(used)));
        let limits = TimeLimits { max_active_duration: left, active_until: inputs.spec.active_until.clone() };
        for child in replica.state.children().into_iter().filter(|child| child.is_live() && child.limits != limits) {
            let inherited = InheritedLimits { uid: child.key.uid().into(), limits: limits.clone() };
            actions.push(ChildAction::Amend(child, Amendment::Limit(inherited)));
        }
    }
    actions
}

/// Each new value of `tpuq.dev/reset` reboots each child once. The value that the set is first seen with asks for nothing.
pub fn resets(inputs: &Inputs, replicas: &Replicas, status: &mut SetStatus) -> Vec<ChildAction> {
    let value = reset_digest(inputs.set);
    let initial = status.initial_reset.get_or_insert_with(|| value.clone().unwrap_or_else(|| "none".into()));
    let Some(value) = value.filter(|value| value != initial) else { return vec![] };
    let children = replicas.values().flat_map(|replica| replica.state.children());
    let due = children.filter(|child| child.is_live() && child.reset.as_ref() != Some(&value));
    due.map(|child| ChildAction::Amend(child, Amendment::Reset(value.clone()))).collect()
}
