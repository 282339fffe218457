//! A cluster that is lost, the sets that are applied to the next one, and the promise that they neither buy twice nor
//! leave anything behind.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::Timestamp;
use kube::ResourceExt;
use serde_json::{from_value, json};

use super::{
    api::{Stored, path},
    exceptions::Exception,
    oracle::Unheld,
    set_oracle::{named, replica_of, set_path, slots, zones},
    truth::{is_live, maker},
    world::World,
};
use crate::{
    api::{
        is_deleting,
        reason::Reason,
        resource::QueuedResource,
        run::Run,
        set::{QueuedResourceSet, UpdateType},
        set_status::SetPhase,
    },
    emulator::state::{EmulatedRequest, ResourceName},
    set::child::Child,
};

const IGNORE: &str = "tpuq.dev/ignore-leftovers";

pub struct Loss {
    time: Timestamp,
    /// By the path of each set, the zones in which it has to find its requests: those that it names in every version
    /// until it has searched them.
    zones: BTreeMap<String, BTreeSet<String>>,
    /// A read has failed since, or a child was refused. A set then goes on in its other zones.
    was_hindered: bool,
}

impl Loss {
    fn must_find(&self, name: &ResourceName, request: &EmulatedRequest) -> bool {
        maker(request).and_then(|(set, _)| self.zones.get(&set)).is_some_and(|zones| zones.contains(&name.zone))
    }
}

impl World {
    /// Only the manifests of the sets and of the Runs that people made are applied to the next cluster.
    pub fn lose_cluster(&self) {
        self.log(|| "user: lose the cluster".into());
        for object in self.all::<QueuedResource>() {
            self.oracle.borrow_mut().unheld.insert(object.uid().unwrap(), Unheld::LostCluster);
            self.destroy(&*object);
        }
        let runs = self.all::<Run>();
        for run in &runs {
            self.destroy(&**run);
        }
        let sets = self.all::<QueuedResourceSet>();
        for set in &sets {
            self.destroy(&**set);
        }
        self.oracle.borrow_mut().loss = Some(Loss {
            time: self.now(),
            zones: sets.iter().map(|set| (path(&**set), zones(&set.spec).into_iter().collect())).collect(),
            was_hindered: self.api.borrow().refusal.is_some(),
        });
        for set in sets {
            self.create(&set.namespace().unwrap(), QueuedResourceSet::new(&set.name_any(), set.spec.clone()));
        }
        for run in runs.iter().filter(|run| run.spec.entry.is_none()) {
            self.create(&run.namespace().unwrap(), Run::new(&run.name_any(), run.spec.clone()));
        }
    }

    fn destroy<K: Stored>(&self, object: &K) {
        self.is_destroying.set(true);
        self.edit(object, |object| {
            object.meta_mut().finalizers = None;
            object.meta_mut().deletion_timestamp = from_value(json!(self.now())).unwrap();
        });
        self.is_destroying.set(false);
    }

    /// At each write of a set. One that is deleted, or told to ignore them, no longer asks for its requests.
    pub fn follow_manifest(&self, path: &str, set: Option<&QueuedResourceSet>) {
        let mut oracle = self.oracle.borrow_mut();
        let Some(to_search) = oracle.loss.as_mut().and_then(|loss| loss.zones.get_mut(path)) else { return };
        match set {
            Some(set) if !set.annotations().contains_key(IGNORE) => {
                to_search.retain(|zone| zones(&set.spec).contains(zone));
            }
            Some(_) | None => to_search.clear(),
        }
    }

    pub fn hinder_rebuild(&self) {
        if let Some(loss) = &mut self.oracle.borrow_mut().loss {
            loss.was_hindered = true;
        }
    }

    /// Whether a request that went with its cluster may still be without an object.
    pub fn may_stay_lost(&self, name: &ResourceName, request: &EmulatedRequest) -> bool {
        let oracle = self.oracle.borrow();
        let loss = oracle.loss.as_ref().unwrap();
        self.excuse(Exception::NotInManifest, !loss.must_find(name, request))
            || self.excuse(Exception::FalseList, oracle.truth.had_a_false_list_since(&name.zone, loss.time))
            || self.excuse(Exception::DeadAndUnproven, !is_live(request) && !self.is_as_in_the_manifest(name, request))
    }

    pub fn may_not_be_found_yet(&self) -> bool {
        self.excuse(Exception::UnreadableZone, self.oracle.borrow().loss.as_ref().unwrap().was_hindered)
    }

    /// Whether the set has only ever had one template, and nobody has tried to delete the request.
    fn is_as_in_the_manifest(&self, name: &ResourceName, request: &EmulatedRequest) -> bool {
        let oracle = self.oracle.borrow();
        let (set, _) = maker(request).unwrap();
        let (key, was_edited) = ((name.clone(), request.created), oracle.sets[&set].has_had_another_template);
        !was_edited && !oracle.deleted.contains(&key)
    }

    /// When a create of the operator's has made a request.
    pub fn judge_request_after_loss(&self, new: &ResourceName, sender: &str) {
        let Some(buyer) = self.by_uid(sender) else { return };
        let Some(set) = set_path(&buyer).and_then(|set| self.stored::<QueuedResourceSet>(&set)) else { return };
        let (cloud, oracle) = (self.cloud.borrow(), self.oracle.borrow());
        let Some(loss) = &oracle.loss else { return };
        let could_serve = |(name, request): &(&ResourceName, &EmulatedRequest)| {
            let Some((_, replica)) = maker(request).filter(|(maker, _)| *maker == path(&*set)) else { return false };
            let is_to_be_adopted = set.spec.adoptees().iter().any(|entry| entry.queued_resource_id.as_str() == name.id);
            if is_to_be_adopted || !is_live(request) || !loss.must_find(name, request) {
                return false;
            }
            // Whether its child was deleted for a cause is judged at that deletion.
            let is_given_up = |child: &Arc<QueuedResource>| {
                is_deleting(&**child) && name.id.starts_with(&format!("{}-tq", child.name_any()))
            };
            if self.children_of(&path(&*set)).iter().any(is_given_up) {
                return false;
            }
            let (owner, is_its_replicas) = (oracle.heir(&oracle.owners[*name]), replica == replica_of(&buyer));
            let has_served = oracle.truth.latest(name).is_some_and(|it| it.has_stayed_usable_since(loss.time));
            let is_lost = oracle.unheld.get(owner) == Some(&Unheld::LostCluster);
            let is_a_rival = is_lost || (is_its_replicas && has_served && self.is_kept_for_good(&set, owner));
            let is_elsewhere = !is_lost || !is_its_replicas || name.zone != new.zone;
            is_a_rival
                && !self.excuse(Exception::UnreadableZone, loss.was_hindered && is_elsewhere)
                && !self.excuse(Exception::FalseList, oracle.truth.had_a_false_list_since(&name.zone, loss.time))
        };
        let rival = cloud.requests.iter().find(could_serve).map(|(name, _)| name.clone());
        drop(oracle);
        self.require(rival.is_none(), || format!("no duplicate: {new} is made, and {rival:?} could serve"));
    }

    fn is_kept_for_good(&self, set: &QueuedResourceSet, child: &str) -> bool {
        let child = self.by_uid(child).map(|child| path(&*child)).unwrap_or_default();
        let is_named = slots(set).iter().any(|slot| named(set, slot).contains(&child));
        let may_renew = set.spec.return_after().is_some() || set.spec.update_type() == UpdateType::Surge;
        is_named && !may_renew && set.metadata.generation == Some(1)
    }

    /// Does one of the things that a set's message asks for.
    pub fn answer_the_set(&self, set: &QueuedResourceSet) {
        let is_foreign = |child: Child| child.reason() == Some(&Reason::AnotherInstallation) && !child.deleting;
        let lists_it = set.spec.adoptees().iter().any(|entry| entry.queued_resource_id.as_str() == "chosen");
        match set.status.as_ref().and_then(|status| status.conditions.reason()) {
            Some(Reason::UnprovenRequest) => self.deal_with_a_leftover(set),
            _ if lists_it && self.children_of(&path(set)).iter().filter_map(|it| Child::of(it)).any(is_foreign) => {
                self.log(|| "user: remove the stranger's request from adopt".into());
                self.edit(set, |set| {
                    set.spec.adopt.get_or_insert_default().retain(|it| it.queued_resource_id.as_str() != "chosen");
                });
            }
            _ if set.spec.takes_runs() => self.answer_the_pool(set),
            _ => self.give_up_on_adoptions(set),
        }
    }

    /// Deletes by hand the leftovers in `adopt` that no replica is free for.
    fn give_up_on_adoptions(&self, set: &QueuedResourceSet) {
        let Some(status) = set.status.as_ref().filter(|status| status.phase != Some(SetPhase::Waiting)) else { return };
        for entry in set.spec.adoptees() {
            let name = ResourceName {
                project: "p".into(),
                zone: entry.zone.to_string(),
                id: entry.queued_resource_id.to_string(),
            };
            let oracle = self.oracle.borrow();
            let is_lost = oracle
                .owners
                .get(&name)
                .is_some_and(|it| oracle.unheld.get(oracle.heir(it)) == Some(&Unheld::LostCluster));
            drop(oracle);
            let is_assigned =
                status.adoptions.iter().any(|it| it.queued_resource_id == name.id && it.zone == name.zone);
            let is_current = status.observed_generation == set.metadata.generation;
            if is_lost && is_current && !is_assigned && self.cloud.borrow().requests.contains_key(&name) {
                self.outsider("DELETE", &name, &["queuedResources", &name.id], &[("force", "true")], json!({}));
            }
        }
    }

    fn deal_with_a_leftover(&self, set: &QueuedResourceSet) {
        let message = set.status.as_ref().and_then(|status| status.message.clone()).unwrap_or_default();
        let cloud = self.cloud.borrow();
        let is_meant = |name: &ResourceName| message.contains(&format!("{} --zone {}", name.id, name.zone));
        let Some((name, request)) = cloud.requests.iter().find(|(name, _)| is_meant(name)) else { return };
        let (name, created) = (name.clone(), request.created);
        // A careful user leaves the request of another namespace alone.
        let choice = if maker(request).is_some_and(|(maker, _)| maker == path(set)) { self.up_to(2) } else { 2 };
        drop(cloud);
        self.log(|| format!("user: answer {choice} to {name}"));
        match choice {
            0 if !set.spec.takes_runs() => self.edit(set, |set| {
                let entry = json!({"zone": name.zone, "queuedResourceId": name.id, "createTime": created});
                let entries = set.spec.adopt.get_or_insert_default();
                entries
                    .retain(|entry| entry.queued_resource_id.as_str() != name.id || entry.zone.as_str() != name.zone);
                entries.push(from_value(entry).unwrap());
            }),
            1 => self.outsider("DELETE", &name, &["queuedResources", &name.id], &[("force", "true")], json!({})),
            _ => {
                let mut set = set.clone();
                set.annotations_mut().insert(IGNORE.into(), "true".into());
                self.store(set);
            }
        }
    }
}
