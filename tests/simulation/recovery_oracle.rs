//! Requests that have lost their objects, and the promise that a set neither buys twice nor leaves one of its own behind.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::Timestamp;
use kube::ResourceExt;

use super::{
    api::path,
    exceptions::Exception,
    once::RunHistory,
    oracle::Unheld,
    set_oracle::{named, replica_of, set_path, slots},
    truth::{is_live, maker, recorded},
    world::World,
};
use crate::{
    api::{
        is_deleting,
        resource::QueuedResource,
        run::Run,
        run_status::RunPhase,
        set::{QueuedResourceSet, UpdateType},
    },
    emulator::state::{EmulatedRequest, EmulatedState, ResourceName},
};

pub const IGNORE: &str = "tpuq.dev/ignore-leftovers";

#[derive(Default)]
pub struct RecoveryHistory {
    /// By UID, the objects that went with a cluster.
    pub lost: BTreeMap<String, Arc<QueuedResource>>,
    /// The UIDs of the children that a set had when it was deleted with `Retain`.
    pub retained: BTreeSet<String>,
    /// Those that a person may have meant to retain: by deleting the child itself, or its set before the policy held.
    pub may_be_retained: BTreeSet<String>,
    /// By UID, when each retained child went, and the UID of the set that owned it.
    pub left: BTreeMap<String, (Timestamp, Option<String>)>,
    /// By the path of each set, the last time that one of that name left requests behind.
    losses: BTreeMap<String, Loss>,
    /// By the UID of a set that is being deleted with `Retain`, the loss that it had searched after.
    earlier_losses: BTreeMap<String, Loss>,
}

impl RecoveryHistory {
    pub fn has_had_a_loss(&self, set: &str) -> bool {
        self.losses.contains_key(set)
    }
}

#[derive(Clone, Copy)]
struct Loss {
    time: Timestamp,
    /// A read has failed since, or a child was refused. A set then goes on in its other zones.
    was_hindered: bool,
    /// A person has told a set of the name to leave them.
    is_ignored: bool,
}

/// The manual says to wait for this before deleting the set.
pub fn is_known_to_retain(set: &QueuedResourceSet) -> bool {
    let seen = set.status.as_ref().map(|status| (&status.observed_uid, status.observed_generation));
    set.spec.retains() && seen == Some((&set.metadata.uid, set.metadata.generation))
}

impl World {
    pub fn record_lost_cluster(&self) {
        for object in self.all::<QueuedResource>() {
            let (mut oracle, uid) = (self.oracle.borrow_mut(), object.uid().unwrap());
            oracle.unheld.insert(uid.clone(), Unheld::LostCluster);
            oracle.recovery.lost.insert(uid, object);
        }
        let sets: Vec<_> = self.oracle.borrow().sets.keys().cloned().collect();
        for set in sets {
            self.record_loss(set);
        }
    }

    pub fn record_loss(&self, set: String) {
        let loss = Loss { time: self.now(), was_hindered: self.api.borrow().refusal.is_some(), is_ignored: false };
        self.oracle.borrow_mut().recovery.losses.insert(set, loss);
    }

    /// At each write of a set.
    pub fn record_manifest(&self, old: Option<&QueuedResourceSet>, new: Option<&QueuedResourceSet>) {
        let set = new.or(old).unwrap();
        let is_being_deleted = old.is_some_and(|old| !is_deleting(old)) && new.is_none_or(is_deleting);
        if is_being_deleted && set.spec.retains() && !self.is_destroying.get() {
            for child in self.children_of(&path(set)).iter().filter(|child| !is_deleting(&***child)) {
                let is_owned = child.owner_references().iter().any(|it| Some(&it.uid) == set.metadata.uid.as_ref());
                let is_promised =
                    is_owned && old.is_some_and(is_known_to_retain) && !self.history_of(&path(&**child)).dropped;
                let recovery = &mut self.oracle.borrow_mut().recovery;
                if is_promised { &mut recovery.retained } else { &mut recovery.may_be_retained }.extend(child.uid());
            }
            let earlier = self.oracle.borrow().recovery.losses.get(&path(set)).copied();
            self.oracle.borrow_mut().recovery.earlier_losses.extend(set.uid().zip(earlier));
            self.record_loss(path(set));
        }
        // The person has changed their mind before the set has gone.
        if old.is_some_and(|old| is_deleting(old) && old.spec.retains()) && !set.spec.retains() {
            for uid in self.children_of(&path(set)).iter().filter_map(|child| child.uid()) {
                let recovery = &mut self.oracle.borrow_mut().recovery;
                recovery.may_be_retained.extend(recovery.retained.take(&uid));
            }
        }
        if let Some(loss) = self.oracle.borrow_mut().recovery.losses.get_mut(&path(set)) {
            loss.is_ignored |= set.annotations().contains_key(IGNORE);
        }
    }

    /// When a person deletes a child. If its set says `Retain` before it has gone, the set has to take the request back.
    pub fn record_deleted_child(&self, child: &QueuedResource) {
        let recovery = &mut self.oracle.borrow_mut().recovery;
        recovery.may_be_retained.extend(set_path(child).and(child.uid()));
    }

    /// The copy answers for the request that its status records, and for any that its original had when it was lost.
    pub fn record_restored(&self, original: &QueuedResource, copy: &QueuedResource) {
        let (old, new, cloud) = (original.uid().unwrap(), copy.uid().unwrap(), self.cloud.borrow());
        let oracle = &mut *self.oracle.borrow_mut();
        let is_owner =
            copy.status.as_ref().is_some_and(|status| !status.is_observer() && !copy.finalizers().is_empty());
        let found = copy.status.as_ref().filter(|_| is_owner).and_then(|status| recorded(&cloud, status));
        if let Some((name, request)) = found {
            if oracle.unheld.contains_key(oracle.heir(&oracle.owners[name])) {
                oracle.owners.insert(name.clone(), new.clone());
                oracle.request_of.insert(new, (name.clone(), request.created));
            }
        } else if copy.spec.queued_resource_id.is_none() && oracle.unheld.get(&old) == Some(&Unheld::LostCluster) {
            oracle.unheld.remove(&old);
            oracle.request_of.extend(oracle.request_of.get(&old).cloned().map(|request| (new.clone(), request)));
            oracle.successors.insert(old, new);
        }
    }

    pub fn record_restored_run(&self, copy: &Run, at_the_backup: &RunHistory) {
        let mut oracle = self.oracle.borrow_mut();
        let history = oracle.work.runs.get_mut(&copy.uid().unwrap()).unwrap();
        if copy.status.is_some() {
            *history = RunHistory { created: history.created, changed_at: history.changed_at, ..at_the_backup.clone() };
            history.finished_in_backup_at = copy.is_finished().then_some(at_the_backup.changed_at);
            history.was_restored_as_a_success = copy.phase() == Some(RunPhase::Succeeded);
        }
    }

    pub fn hinder_recovery(&self) {
        self.oracle.borrow_mut().recovery.losses.values_mut().for_each(|loss| loss.was_hindered = true);
    }

    /// The requests that a lost cluster has left without an object, each with the UID of its last one.
    pub fn orphans(&self) -> Vec<(ResourceName, String)> {
        let (cloud, oracle) = (self.cloud.borrow(), self.oracle.borrow());
        let owners = cloud.requests.keys().map(|name| (name.clone(), oracle.heir(&oracle.owners[name]).to_owned()));
        owners.filter(|(_, owner)| oracle.unheld.get(owner) == Some(&Unheld::LostCluster)).collect()
    }

    /// Whether its object went with a cluster, or with a set that said `Retain`.
    pub fn is_left_behind(&self, name: &ResourceName) -> bool {
        let oracle = self.oracle.borrow();
        let unheld = oracle.unheld.get(oracle.heir(&oracle.owners[name]));
        matches!(unheld, Some(Unheld::LostCluster | Unheld::RetainedBySet))
    }

    /// Whether Google shows its labels, on itself or on its nodes.
    pub fn shows_its_labels(&self, request: &EmulatedRequest) -> bool {
        use EmulatedState::{Accepted, Active, Creating, Provisioning, WaitingForResources};
        let open = self.cloud.borrow().settings.open.clone();
        open.shows_labels_when_active
            || matches!(request.state, Creating | Accepted | WaitingForResources | Provisioning)
            || (request.state == Active && open.shows_node_labels)
    }

    /// Whether Google shows nothing on it that names its set.
    fn is_unprovable(&self, request: &EmulatedRequest) -> bool {
        let names_its_set = request.order.node["metadata"].get("tpuq-parent").is_some();
        !(self.shows_its_labels(request) || (request.state == EmulatedState::Active && names_its_set))
    }

    fn loss_of(&self, request: &EmulatedRequest) -> Option<Loss> {
        self.oracle.borrow().recovery.losses.get(&maker(request)?.0).copied()
    }

    /// Whether a request that was left behind may still be without an object.
    pub fn may_stay_lost(&self, name: &ResourceName, request: &EmulatedRequest) -> bool {
        let set = maker(request).and_then(|(set, _)| self.stored::<QueuedResourceSet>(&set));
        let loss = self.loss_of(request).filter(|loss| !loss.is_ignored);
        let Some((set, loss)) = set.filter(|set| !is_deleting(&**set)).zip(loss) else {
            return self.excuse(Exception::NotInManifest, true);
        };
        let was_edited = self.oracle.borrow().sets[&path(&*set)].has_had_another_template;
        let was_misled = self.oracle.borrow().truth.had_a_false_list_since(&name.zone, loss.time);
        self.excuse(Exception::FalseList, was_misled)
            || self.excuse(Exception::DeadAndUnproven, !is_live(request) && was_edited && self.is_unprovable(request))
    }

    pub fn may_not_be_found_yet(&self, request: &EmulatedRequest) -> bool {
        self.excuse(Exception::UnreadableZone, self.loss_of(request).is_some_and(|loss| loss.was_hindered))
    }

    /// When a person reads that a set has stopped for a request, and perhaps a command that deletes it.
    pub fn judge_unproven_request(&self, set: &QueuedResourceSet, message: &str, offered: Option<&ResourceName>) {
        let cloud = self.cloud.borrow();
        let is_anothers = offered.is_some_and(|name| maker(&cloud.requests[name]).is_none_or(|it| it.0 != path(set)));
        self.require(!is_anothers, || format!("no harm: {} offers to delete another set's request", path(set)));
        let is_plainly_anothers = |(name, request): (&ResourceName, &EmulatedRequest)| {
            message.contains(&name.id) && is_live(request) && cloud.settings.open.shows_labels_when_active
        };
        self.require(!cloud.requests.iter().any(is_plainly_anothers), || {
            format!("no lie: {} cannot prove a request that shows whose it is", path(set))
        });
    }

    /// When a child first answers for a request.
    pub fn judge_recovery(&self, child: &QueuedResource, name: &ResourceName) {
        let (Some(set), Some((maker, _))) = (set_path(child), maker(&self.cloud.borrow().requests[name])) else {
            return;
        };
        self.require(set == maker, || format!("no harm: {set} takes {name}, which {maker} made"));
    }

    /// The live requests that the set has to find, and has not.
    fn unrecovered(&self, set: &QueuedResourceSet) -> Vec<(ResourceName, EmulatedRequest)> {
        let cloud = self.cloud.borrow();
        let is_wanted = |(name, request): &(&ResourceName, &EmulatedRequest)| {
            maker(request).is_some_and(|(maker, _)| maker == path(set))
                && is_live(request)
                && self.is_left_behind(name)
                && self.loss_of(request).is_some_and(|loss| !loss.is_ignored)
        };
        cloud.requests.iter().filter(is_wanted).map(|(name, request)| (name.clone(), request.clone())).collect()
    }

    /// When a replica turns `Completed` because a child of it has ended.
    pub fn judge_completion_after_loss(&self, set: &QueuedResourceSet, replica: i32) {
        for (name, request) in self.unrecovered(set) {
            let is_another_replicas = maker(&request).is_some_and(|(_, own)| own != replica);
            self.require(is_another_replicas || self.may_stay_lost(&name, &request), || {
                format!("no lie: replica {replica} of {} is complete, and {name} still serves it", path(set))
            });
        }
    }

    /// When a create of the operator's has made a request.
    pub fn judge_request_after_loss(&self, new: &ResourceName, sender: &str) {
        let Some(buyer) = self.by_uid(sender) else { return };
        let Some(set) = set_path(&buyer).and_then(|set| self.stored::<QueuedResourceSet>(&set)) else { return };
        let (cloud, oracle) = (self.cloud.borrow(), self.oracle.borrow());
        let earlier = set.uid().and_then(|uid| oracle.recovery.earlier_losses.get(&uid));
        let loss = earlier.or(oracle.recovery.losses.get(&path(&*set)));
        let Some(loss) = loss.filter(|loss| !loss.is_ignored) else { return };
        let could_serve = |(name, request): &(&ResourceName, &EmulatedRequest)| {
            let Some((_, replica)) = maker(request).filter(|(maker, _)| *maker == path(&*set)) else { return false };
            if !is_live(request) {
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
            // A set that stays owes only the child's own replica a search, and only from when the child has gone.
            let is_no_matter = oracle.recovery.left.get(owner).is_some_and(|(time, its_set)| {
                *its_set == set.uid() && (!is_its_replicas || buyer.creation_timestamp().unwrap().0 <= *time)
            });
            let is_lost = self.is_left_behind(name) && !is_no_matter;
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
}
