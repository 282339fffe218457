//! A set's children, from the cache. Wherever a decision cannot be undone, they are read past it.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::Timestamp;

use super::child::{Child, Serial};
use crate::{
    api::{
        is_deleting,
        resource::QueuedResource,
        set::QueuedResourceSet,
        set_status::{ReplicaStatus, SetStatus},
    },
    kube::error::KubeError,
};

const READS_AT_ONCE: usize = 8;

/// A replica's number and a serial. Two replicas share a serial if their children come from different earlier sets.
pub type ChildId = (i32, Serial);

pub struct Children {
    known: BTreeMap<ChildId, Arc<Child>>,
    /// Those that have been read past the cache.
    verified: BTreeSet<ChildId>,
}

impl Children {
    pub fn new(cached: Vec<Arc<Child>>) -> Self {
        let known = cached.into_iter().map(|child| (child.id(), child));
        Self { known: known.collect(), verified: BTreeSet::new() }
    }

    /// A retained child can be deleted and go between two passes. A candidate must not then be taken for one that has yet to be
    /// created, or nobody looks for its request. `last_seen` are the set's retained children, from one pass to the next.
    pub fn recall_candidates(&mut self, set: &QueuedResourceSet, last_seen: &mut Vec<Arc<Child>>) {
        if !set.spec.retains() || is_deleting(set) {
            return last_seen.clear();
        }
        let slots = || set.status.iter().flat_map(|status| &status.slots).filter(|slot| slot.stop.is_none());
        let is_a_candidate = |child: &Child| {
            let is_here = |slot: &ReplicaStatus| named_by(slot).any(|id| id == child.id());
            slots().any(|slot| is_here(slot) && slot.winner != Some(child.serial.to_stored()))
        };
        for child in last_seen.iter() {
            if !self.contains(child.id()) && child.owner == set.metadata.uid && is_a_candidate(child) {
                self.known.insert(child.id(), Arc::new(Child { deleting: true, ..Child::clone(child) }));
            }
        }
        let is_retained = |child: &&Arc<Child>| child.is_retained_by_set && child.retains && child.may_hold_a_request();
        *last_seen = self.known.values().filter(is_retained).cloned().collect();
    }

    pub fn all(&self) -> Vec<Arc<Child>> {
        self.known.values().cloned().collect()
    }

    /// Those that an earlier set may have orphaned for this one to take back, as long as this one searches.
    pub fn maybe_orphaned(&self, set: &QueuedResourceSet) -> Vec<ChildId> {
        let is_searching = set.status.as_ref().is_none_or(|status| status.rebuild.is_some());
        self.known
            .values()
            .filter(|it| is_searching && it.is_live() && it.is_of_another_set_than(set))
            .map(|it| it.id())
            .collect()
    }

    /// Those that this set has taken back, and that the cache still shows with their earlier owner.
    pub fn named_but_shown_as_anothers(&self, set: &QueuedResourceSet) -> Vec<ChildId> {
        let is_anothers = |id: &ChildId| self.known.get(id).is_some_and(|child| child.is_of_another_set_than(set));
        let status = set.status.iter().filter(|status| status.observed_uid == set.metadata.uid);
        status.flat_map(named).filter(is_anothers).collect()
    }

    /// The retained children that a search names again. It began because a child was
    /// deleted, which a cache that lags does not show. If status named that one, nobody would look for its request.
    pub fn retained_newcomers(&self, old: &SetStatus, new: &SetStatus) -> Vec<ChildId> {
        if !old.rebuild.as_ref().is_some_and(|search| search.restored) {
            return vec![];
        }
        let named_before: BTreeSet<_> = named(old).collect();
        let is_retained = |id: &ChildId| self.known.get(id).is_some_and(|child| child.is_retained_by_set);
        named(new).filter(|id| !named_before.contains(id) && is_retained(id)).collect()
    }

    /// The candidates of each replica whose status knows of a TPU that the cache does not show yet, as after another leader's write.
    pub fn behind_status(&self, set: &QueuedResourceSet) -> Vec<ChildId> {
        let has_run = |id: ChildId| self.known.get(&id).is_some_and(|child| child.status.active_time.is_some());
        let status = set.status.iter().filter(|status| status.observed_uid == set.metadata.uid);
        let racing = status.flat_map(|it| &it.slots).filter(|it| it.winner.is_none() && it.active_since.is_some());
        racing.filter(|slot| !named_by(slot).any(has_run)).flat_map(named_by).collect()
    }

    pub fn contains(&self, id: ChildId) -> bool {
        self.known.contains_key(&id)
    }

    /// Reads those that have not been read yet. Returns whether any differs from what was known.
    pub async fn verify<Read: Future<Output = Result<QueuedResource, KubeError>>>(
        &mut self,
        read: impl Fn(ChildId) -> Read,
        mut ids: Vec<ChildId>,
    ) -> Result<bool, KubeError> {
        ids.retain(|id| self.verified.insert(*id));
        let mut has_news = false;
        for batch in ids.chunks(READS_AT_ONCE) {
            let read = async |id: &ChildId| match read(*id).await {
                Ok(object) => Ok(Child::of(&object)),
                Err(KubeError::NotFound) => Ok(None),
                Err(error) => Err(error),
            };
            for (id, stored) in batch.iter().zip(futures::future::try_join_all(batch.iter().map(read)).await?) {
                let known = self.known.get(id).map(AsRef::as_ref);
                // One that has gone must not be taken for one that has yet to be created.
                let Some(child) = stored.or_else(|| Some(Child { deleting: true, ..known?.clone() })) else { continue };
                has_news |= known != Some(&child);
                self.known.insert(*id, Arc::new(child));
            }
        }
        Ok(has_news)
    }
}

/// The children of each replica that lets go of one, or begins to fall back. Either depends on them all.
pub fn at_stake(old: &SetStatus, new: &SetStatus) -> Vec<ChildId> {
    let kept: BTreeSet<_> = named(new).collect();
    let falls_back = |slot: &ReplicaStatus| slot.race.as_ref().is_some_and(|race| race.twin_time.is_some());
    let falling_back: BTreeSet<_> = new.slots.iter().filter(|slot| falls_back(slot)).map(|slot| slot.replica).collect();
    let slots = old.slots.iter().filter(|slot| {
        let begins_to_fall_back = falling_back.contains(&slot.replica) && !falls_back(slot);
        begins_to_fall_back || named_by(slot).any(|id| !kept.contains(&id))
    });
    slots.flat_map(named_by).collect()
}

pub fn named(status: &SetStatus) -> impl Iterator<Item = ChildId> {
    status.slots.iter().flat_map(named_by)
}

fn named_by(slot: &ReplicaStatus) -> impl Iterator<Item = ChildId> {
    slot.serials().filter_map(|serial| Some((slot.replica, Serial::from_stored(serial)?)))
}

/// The children that status names and that the set must see, even if the cache lacks them. Once a set is deleted with
/// `Retain` that is all of them, since each has to get the policy before the set goes.
pub fn indispensable(set: &QueuedResourceSet) -> Vec<ChildId> {
    match &set.status {
        None => vec![],
        Some(status) if is_deleting(set) && set.spec.retains() => named(status).collect(),
        Some(status) => irreplaceable(status).collect(),
    }
}

/// Under `Retain`, the candidates that an earlier leader named, in replicas that have had a child. One that is missing may
/// have been deleted, and have left its request behind. It may also never have been made, so no replica that serves is
/// interrupted for a search.
pub fn inherited_candidates(set: &QueuedResourceSet, leader_since: Timestamp) -> Vec<ChildId> {
    let status = set.status.iter().filter(|status| set.spec.retains() && status.observed_uid == set.metadata.uid);
    let mut ids = Vec::new();
    for slot in status.flat_map(|status| &status.slots).filter(|slot| slot.current.is_some() && slot.winner.is_none()) {
        let Some(race) = &slot.race else { continue };
        for (serials, last_joined) in [(&race.entrants, race.join_time), (&race.twins, race.twin_time)] {
            if last_joined.is_some_and(|time| time < leader_since) {
                ids.extend(serials.iter().filter_map(|serial| Some((slot.replica, Serial::from_stored(*serial)?))));
            }
        }
    }
    ids
}

/// The children that status names and that are never made again.
fn irreplaceable(status: &SetStatus) -> impl Iterator<Item = ChildId> {
    status
        .slots
        .iter()
        .flat_map(|slot| slot.irreplaceable().filter_map(|it| Some((slot.replica, Serial::from_stored(it)?))))
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;
    use crate::set::decide::tests::Story;

    #[test]
    fn a_cache_that_lacks_a_tpu_which_status_counts_is_behind() {
        let mut story = Story::new(&json!({}));
        story.set["status"]["observedUID"] = json!("u");
        let behind = |story: &Story| Children::new(vec![]).behind_status(&from_value(story.set.clone()).unwrap());
        assert_eq!(behind(&story), []);
        story.set["status"]["slots"][0]["activeSince"] = json!("2030-01-01T00:00:00Z");
        assert_eq!(behind(&story), [story.children[&1].id()]);
    }

    #[test]
    fn a_new_set_doubts_that_an_earlier_one_still_owns_its_children() {
        let story = Story::new(&json!({}));
        let mut set: QueuedResourceSet = from_value(story.set.clone()).unwrap();
        let children = Children::new(story.children.values().cloned().map(Arc::new).collect());
        set.status = None;
        assert_eq!(children.maybe_orphaned(&set), []);
        set.metadata.uid = Some("next".into());
        assert_eq!(children.maybe_orphaned(&set), [story.children[&1].id()]);
    }

    #[test]
    fn a_set_doubts_that_a_child_which_it_names_is_anothers() {
        let story = Story::new(&json!({}));
        let mut set: QueuedResourceSet = from_value(story.set.clone()).unwrap();
        let children = Children::new(story.children.values().cloned().map(Arc::new).collect());
        for (uid, expected) in [("u", vec![]), ("next", vec![story.children[&1].id()])] {
            set.metadata.uid = Some(uid.into());
            set.status.as_mut().unwrap().observed_uid = Some(uid.into());
            assert_eq!(children.named_but_shown_as_anothers(&set), expected);
        }
    }

    #[test]
    fn a_search_doubts_a_retained_child_before_status_names_it() {
        let story = Story::new(&json!({"deletionPolicy": "Retain"}));
        let children = Children::new(story.children.values().cloned().map(Arc::new).collect());
        let new: SetStatus = from_value(story.set["status"].clone()).unwrap();
        let searching: SetStatus = from_value(json!({"rebuild": {"restored": true}})).unwrap();
        assert_eq!(children.retained_newcomers(&searching, &new), [story.children[&1].id()]);
        assert_eq!(children.retained_newcomers(&SetStatus { slots: new.slots.clone(), ..searching }, &new), []);
    }

    #[test]
    fn a_set_that_is_deleted_with_retain_has_to_see_its_candidates_too() {
        let mut set = Story::new(&json!({"deletionPolicy": "Retain"})).set;
        assert_eq!(indispensable(&from_value(set.clone()).unwrap()).len(), 0);
        set["metadata"]["deletionTimestamp"] = json!("2030-01-01T00:00:00Z");
        assert_eq!(indispensable(&from_value(set).unwrap()).len(), 1);
    }

    #[test]
    fn a_retained_candidate_that_has_gone_unseen_counts_as_deleted_until_status_lets_it_go() {
        let story = Story::new(&json!({"deletionPolicy": "Retain"}));
        let mut set: QueuedResourceSet = from_value(story.set.clone()).unwrap();
        let mut last_seen = vec![];
        let mut leaving = |set: &QueuedResourceSet, cached| {
            let mut children = Children::new(cached);
            children.recall_candidates(set, &mut last_seen);
            children.all().iter().filter(|child| child.is_leaving_its_request()).count()
        };
        assert_eq!(leaving(&set, vec![]), 0);
        assert_eq!(leaving(&set, story.children.values().cloned().map(Arc::new).collect()), 0);
        assert_eq!((leaving(&set, vec![]), leaving(&set, vec![])), (1, 1));
        set.status.as_mut().unwrap().slots[0].forget_attempt();
        assert_eq!(leaving(&set, vec![]), 0);
    }
}
