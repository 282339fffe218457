//! A cluster that is lost, the set that is applied to the next one, and the promise that it does not buy twice.

use std::{collections::BTreeSet, sync::Arc};

use kube::ResourceExt;
use serde_json::{from_value, json};

use super::{
    api::Stored,
    oracle::{RequestKey, is_live, is_usable},
    set_oracle::{named, zones},
    world::World,
};
use crate::{
    api::{
        is_deleting,
        reason::Reason,
        resource::QueuedResource,
        set::{QueuedResourceSet, UpdateType},
    },
    emulator::state::{EmulatedRequest, ResourceName},
    set::child::Child,
};

const IGNORE: &str = "tpuq.dev/ignore-leftovers";

#[derive(Default)]
pub struct Loss {
    /// The UIDs of the objects that went with their cluster.
    objects: BTreeSet<String>,
    /// The zones that every version of the set has asked in since.
    zones: BTreeSet<String>,
    /// The requests that were usable then.
    serving: BTreeSet<RequestKey>,
    /// A zone may have been unreadable, or a child refused. The set then goes on in its other zones.
    was_hindered: bool,
    /// Google does not say so, and nothing can make up for it.
    pub a_list_was_partial: bool,
    is_ignored: bool,
}

impl World {
    /// Only the set's manifest is applied to the next cluster.
    pub fn lose_cluster(&self) {
        self.log(|| "user: lose the cluster".into());
        let earlier = self.oracle.borrow_mut().loss.take().unwrap_or_default();
        let mut loss = Loss { objects: earlier.objects, ..Loss::default() };
        loss.was_hindered = self.weather.get().cloud_faults > 0 || self.api.borrow().refusal.is_some();
        let cloud = self.cloud.borrow();
        let usable = cloud.requests.iter().filter(|(_, request)| is_usable(request, self.now()));
        loss.serving = usable.map(|(name, request)| (name.clone(), request.created)).collect();
        drop(cloud);
        for object in self.all::<QueuedResource>() {
            loss.objects.extend(object.uid());
            self.oracle.borrow_mut().excused.extend(object.uid());
            self.destroy(&*object);
        }
        let set = self.stored::<QueuedResourceSet>("s");
        loss.zones = set.iter().flat_map(|set| zones(&set.spec)).collect();
        self.oracle.borrow_mut().loss = Some(loss);
        if let Some(set) = set {
            self.destroy(&*set);
            self.create(QueuedResourceSet::new("s", set.spec.clone()));
        }
    }

    fn destroy<K: Stored>(&self, object: &K) {
        self.edit(object, |object| {
            object.meta_mut().finalizers = None;
            object.meta_mut().deletion_timestamp = from_value(json!(self.now())).unwrap();
        });
    }

    /// At each write of the set.
    pub fn follow_set_after_loss(&self, set: &QueuedResourceSet) {
        if let Some(loss) = &mut self.oracle.borrow_mut().loss {
            loss.zones.retain(|zone| zones(&set.spec).contains(zone));
            loss.is_ignored |= set.annotations().contains_key(IGNORE);
        }
    }

    pub fn hinder_rebuild(&self) {
        if let Some(loss) = &mut self.oracle.borrow_mut().loss {
            loss.was_hindered = true;
        }
    }

    /// When a create of the operator's has made a request.
    pub fn judge_request_after_loss(&self, new: &ResourceName, sender: &str) {
        let Some(buyer) = self.by_uid(sender).and_then(|object| Child::of(&object)) else { return };
        let Some(set) = self.stored::<QueuedResourceSet>("s") else { return };
        let (cloud, oracle) = (self.cloud.borrow(), self.oracle.borrow());
        let Some(loss) = oracle.loss.as_ref().filter(|loss| !loss.a_list_was_partial && !loss.is_ignored) else {
            return;
        };
        let could_serve = |(name, request): &(&ResourceName, &EmulatedRequest)| {
            let is_its_replicas = name.id.starts_with(&format!("s-{}-", buyer.replica));
            let is_adopted = set.spec.adoptees().iter().any(|entry| entry.queued_resource_id.as_str() == name.id);
            if !name.id.starts_with("s-") || is_adopted || !is_live(request) || !loss.zones.contains(&name.zone) {
                return false;
            }
            // Whether its child was deleted for a cause is judged at that deletion.
            let is_given_up = |child: &Arc<QueuedResource>| {
                is_deleting(&**child) && name.id.starts_with(&format!("{}-tq", child.name_any()))
            };
            if self.all::<QueuedResource>().iter().any(is_given_up) {
                return false;
            }
            let owner = &oracle.owners[*name];
            if loss.objects.contains(owner) {
                return !loss.was_hindered || (is_its_replicas && name.zone == new.zone);
            }
            let has_served =
                loss.serving.contains(&((*name).clone(), request.created)) && is_usable(request, self.now());
            is_its_replicas && has_served && !loss.was_hindered && self.is_kept_for_good(&set, owner)
        };
        let rival = cloud.requests.iter().find(could_serve).map(|(name, _)| name.clone());
        drop(oracle);
        self.require(rival.is_none(), || format!("no duplicate: {new} is made, and {rival:?} could serve"));
    }

    fn is_kept_for_good(&self, set: &QueuedResourceSet, child: &str) -> bool {
        let name = self.by_uid(child).map(|child| child.name_any()).unwrap_or_default();
        let is_named = set.status.iter().flat_map(|status| &status.slots).any(|slot| named(slot).contains(&name));
        let may_renew = set.spec.return_after().is_some() || set.spec.update_type() == UpdateType::Surge;
        is_named && !may_renew && set.metadata.generation == Some(1)
    }

    /// Does one of the things that a set's message asks for.
    pub fn answer_the_set(&self) {
        let Some(set) = self.stored::<QueuedResourceSet>("s") else { return };
        let is_foreign = |child: Child| child.reason() == Some(&Reason::AnotherInstallation) && !child.deleting;
        match set.status.as_ref().and_then(|status| status.conditions.reason()) {
            Some(Reason::UnprovenRequest) => self.deal_with_a_leftover(&set),
            _ if self.all::<QueuedResource>().iter().filter_map(|it| Child::of(it)).any(is_foreign) => {
                self.log(|| "user: remove the stranger's request from adopt".into());
                self.edit(&*set, |set| {
                    set.spec
                        .adopt
                        .get_or_insert_default()
                        .retain(|it| it.queued_resource_id.as_str().starts_with("s-"));
                });
            }
            _ => {}
        }
    }

    fn deal_with_a_leftover(&self, set: &Arc<QueuedResourceSet>) {
        let message = set.status.as_ref().and_then(|status| status.message.clone()).unwrap_or_default();
        let cloud = self.cloud.borrow();
        let is_meant = |name: &ResourceName| message.contains(&format!("{} --zone {}", name.id, name.zone));
        let Some((name, created)) =
            cloud.requests.iter().find(|(name, _)| is_meant(name)).map(|(name, it)| (name.clone(), it.created))
        else {
            return;
        };
        drop(cloud);
        let choice = self.up_to(2);
        self.log(|| format!("user: answer {choice} to {name}"));
        match choice {
            0 if !set.spec.has_run() => self.edit(&**set, |set| {
                let entry = json!({"zone": name.zone, "queuedResourceId": name.id, "createTime": created});
                let entries = set.spec.adopt.get_or_insert_default();
                entries
                    .retain(|entry| entry.queued_resource_id.as_str() != name.id || entry.zone.as_str() != name.zone);
                entries.push(from_value(entry).unwrap());
            }),
            1 => self.outsider("DELETE", &name, &["queuedResources", &name.id], &[("force", "true")], json!({})),
            _ => {
                let mut set = QueuedResourceSet::clone(set);
                set.annotations_mut().insert(IGNORE.into(), "true".into());
                self.store(set);
            }
        }
    }
}
