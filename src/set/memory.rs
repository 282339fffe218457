//! Which of a decision's actions to carry out now, going by what became of earlier ones. A restart may lose all of it.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::{SignedDuration, Timestamp};

use super::{
    child::{Amendment, Child, Serial},
    children::ChildId,
    decide::ChildAction,
    template::NewChild,
};
use crate::{api::time::after, kube::error::KubeError};

/// How long the cache gets to show a write to a child before the write is repeated.
const PATIENCE: SignedDuration = SignedDuration::from_secs(2);
/// Enough to keep the API server busy. The rest follow in the next reconcile.
const MOST_OF_A_KIND: usize = 64;
/// How many refused creates of one placement are tried again in a poll, beside the first.
const RETRIES_PER_VARIANT: usize = 3;

#[derive(Default)]
pub struct SetMemory {
    /// Writes that the cache may not show yet, and when to make them again.
    recent: BTreeMap<(Verb, Serial), Timestamp>,
    /// Why the API server refused each child that is still wanted.
    pub refusals: BTreeMap<Serial, String>,
    /// A message for each child that it has refused to let the set own, change or delete.
    pub refused_changes: BTreeMap<Serial, String>,
    last_refused: BTreeMap<Serial, Timestamp>,
    retry_refused_at: Timestamp,
    /// The children that were created to take a request over, until the cache shows them. Status does not name them.
    pub unseen_takeovers: BTreeSet<ChildId>,
    /// The children that would have left their requests behind, had they gone at the last pass.
    pub retained: Vec<Arc<Child>>,
    /// The values of `Retain` that children were sent, until the cache shows them.
    unseen_policies: BTreeSet<(ChildId, bool)>,
    /// The set's generation, and when it was first seen.
    generation: Option<(Option<i64>, Timestamp)>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Verb {
    Create,
    Own,
    Reset,
    Retain(bool),
    Limit,
    Delete,
}

fn identify(action: &ChildAction) -> (Verb, Serial) {
    match action {
        ChildAction::Create(child) => (Verb::Create, child.serial),
        ChildAction::Own(child) => (Verb::Own, child.serial),
        ChildAction::Amend(child, Amendment::Reset(_)) => (Verb::Reset, child.serial),
        ChildAction::Amend(child, Amendment::Retain(retains)) => (Verb::Retain(*retains), child.serial),
        ChildAction::Amend(child, Amendment::Limit(_)) => (Verb::Limit, child.serial),
        ChildAction::Delete(child) => (Verb::Delete, child.serial),
    }
}

impl SetMemory {
    /// When this process first saw the generation.
    pub fn first_saw(&mut self, generation: Option<i64>, now: Timestamp) -> Timestamp {
        self.generation.take_if(|(known, _)| *known != generation);
        self.generation.get_or_insert((generation, now)).1
    }

    /// The children that the cache may show with a deletion policy which they no longer have.
    pub fn with_unseen_policies(&mut self, cached: &[Arc<Child>]) -> Vec<ChildId> {
        let policies: BTreeSet<_> = cached.iter().map(|child| (child.id(), child.retains)).collect();
        self.unseen_policies.retain(|(id, sent)| policies.contains(&(*id, !sent)));
        self.unseen_policies.iter().map(|(id, _)| *id).collect()
    }

    /// Forgets what the decision no longer calls for, and returns the actions that are due.
    pub fn select(&mut self, actions: Vec<ChildAction>, now: Timestamp) -> Vec<ChildAction> {
        let wanted: BTreeSet<_> = actions.iter().map(identify).collect();
        self.recent.retain(|write, until| *until > now && wanted.contains(write));
        self.refusals.retain(|serial, _| wanted.contains(&(Verb::Create, *serial)));
        self.refused_changes
            .retain(|refused, _| wanted.iter().any(|(verb, serial)| *verb != Verb::Create && serial == refused));
        self.last_refused.retain(|serial, _| self.refusals.contains_key(serial));

        let (mut due, mut refused) = (Vec::new(), Vec::new());
        let mut counts = BTreeMap::<Verb, usize>::new();
        for action in actions {
            let (verb, serial) = identify(&action);
            let count = counts.entry(verb).or_default();
            match action {
                ChildAction::Create(child) if self.refusals.contains_key(&serial) => refused.push(child),
                _ if self.recent.contains_key(&(verb, serial)) || *count == MOST_OF_A_KIND => {}
                action => {
                    *count += 1;
                    due.push(action);
                }
            }
        }
        if now >= self.retry_refused_at {
            due.extend(self.retries(refused).into_iter().map(ChildAction::Create));
        }
        due
    }

    /// A policy or a quota refuses children of one placement alike, so a few of each show whether it still does. They
    /// are the first, whose refusal status shows, and those that have waited longest. The best placement comes first.
    fn retries(&self, refused: Vec<NewChild>) -> Vec<NewChild> {
        let mut by_variant = BTreeMap::<_, Vec<_>>::new();
        for child in refused {
            by_variant.entry((child.variant.origin, child.variant.index)).or_default().push(child);
        }
        let mut retries = Vec::new();
        for mut children in by_variant.into_values() {
            children[1..].sort_by_key(|child| self.last_refused.get(&child.serial));
            retries.extend(children.into_iter().take(1 + RETRIES_PER_VARIANT));
        }
        retries
    }

    /// `poll` is how long a refusal is believed.
    pub fn record(&mut self, results: &[(ChildAction, Result<(), KubeError>)], now: Timestamp, poll: SignedDuration) {
        let mut one_has_cleared = false;
        for (action, result) in results {
            let (verb, serial) = identify(action);
            if let ChildAction::Amend(child, Amendment::Retain(retains)) = action
                && *result != Err(KubeError::Conflict)
                && refusal(result).is_none()
            {
                self.unseen_policies.insert((child.id(), *retains));
            }
            match (action, refusal(result)) {
                (ChildAction::Create(_), Some(why)) => {
                    // Only a retry puts off the next, or new refusals could do that for ever.
                    if self.refusals.is_empty() || self.refusals.contains_key(&serial) {
                        self.retry_refused_at = after(now, poll);
                    }
                    self.refusals.insert(serial, why.into());
                    self.last_refused.insert(serial, now);
                }
                (ChildAction::Create(child), None) => {
                    one_has_cleared |= self.refusals.remove(&serial).is_some();
                    self.recent.insert((verb, serial), after(now, PATIENCE));
                    if child.takes_over.is_some() {
                        self.unseen_takeovers.insert((child.replica, serial));
                    }
                }
                (ChildAction::Own(child) | ChildAction::Amend(child, _) | ChildAction::Delete(child), Some(why)) => {
                    let message = format!("The set cannot change or delete {}, and keeps trying: {why}", child.name);
                    self.refused_changes.insert(serial, message);
                    self.recent.insert((verb, serial), after(now, poll));
                }
                // The child's own write got in first. Were the set deleted during a pause, the child would keep its TPU.
                (_, None) if *result == Err(KubeError::Conflict) => {}
                (_, None) => drop(self.recent.insert((verb, serial), after(now, PATIENCE))),
            }
        }
        if one_has_cleared {
            self.retry_refused_at = now;
        }
    }

    /// When an action that is being held back is due.
    pub fn next_due(&self) -> Option<Timestamp> {
        let retry = if self.refusals.is_empty() { None } else { Some(self.retry_refused_at) };
        self.recent.values().copied().chain(retry).min()
    }
}

/// Why the API server will not have the write, as opposed to failing for the moment.
pub fn refusal(result: &Result<(), KubeError>) -> Option<&str> {
    match result {
        Err(KubeError::Forbidden(why) | KubeError::Invalid(why)) => Some(why),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::set::decide::tests::{Story, at};

    #[test]
    fn a_childs_policy_is_in_doubt_until_the_cache_shows_the_one_that_it_was_sent() {
        let old = Arc::new(Story::new(&json!({"deletionPolicy": "Retain"})).children[&1].clone());
        let (id, new) = (old.id(), Arc::new(Child { retains: false, ..Child::clone(&old) }));
        let mut memory = SetMemory::default();
        memory.record(&[(ChildAction::Amend(old.clone(), Amendment::Retain(false)), Ok(()))], at(0), PATIENCE);
        assert_eq!(memory.with_unseen_policies(&[old]), [id]);
        assert_eq!(memory.with_unseen_policies(&[new]), []);
    }
}
