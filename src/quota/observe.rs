//! How the usage follows the cluster's objects and the inventory.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem::{discriminant, take},
    sync::Arc,
};

use jiff::Timestamp;
use kube::ResourceExt;

use super::{
    class::Class,
    entry::{Activity, Entry, Fate, Holding, Place, Promise},
    refusals::{Refusal, Shortage},
    rules::{LineMemory, Quotas},
    sets::{Membership, Seekers, SetTerms},
    usage::{QuotaKnowledge, Usage, UsageEvent},
};
use crate::{
    api::{
        SET_LABEL,
        chips::{Family, chips_in},
        conditions::SYNCED,
        has_finalizer, is_deleting,
        key::ObjectKey,
        quota::ChipQuota,
        reason::Reason,
        resource::{Management, QueuedResource},
        set::QueuedResourceSet,
        status::{Intent, Status},
    },
    cloud::lifecycle::Lifecycle,
    inventory::tally::{Tally, UnheldChips},
};

impl Usage {
    /// Versions may come out of order, so what an object holds only ever moves forward here.
    pub fn observe(&mut self, object: &QueuedResource, now: Timestamp) {
        let key = ObjectKey::of(object);
        let Some(class) = self.class_of(object) else { return };
        let blank = Status::default();
        let status = object.status.as_ref().unwrap_or(&blank);
        let known = self.entries.get(&key);
        let (is_new, fate_before) = (known.is_none(), known.map(|known| known.fate).unwrap_or_default());
        let created = object.creation_timestamp().map(|time| time.0).unwrap_or_default();
        let mut entry = Entry {
            class: Arc::new(class),
            chips: object.chips().and_then(|chips| chips.try_into().ok()),
            priority: object.spec.priority.or((!object.labels().contains_key(SET_LABEL)).then_some(0)),
            created,
            member: Membership::of(object),
            intent: known.and_then(|known| known.intent.clone()),
            place: known.map(|known| known.place).unwrap_or_default(),
            holding: known.map(|known| known.holding).unwrap_or_default(),
            activity: activity(object, status, created),
            fate: fate(object, status, fate_before),
            promise: known.map(|known| known.promise).unwrap_or_default().max(promise(status)),
            since: status.create_time.or(known.and_then(|known| known.since)),
            held_since: known.and_then(|known| known.held_since),
            is_synced: !status.conditions.is_false(SYNCED),
        };
        if let Some(intent) = status.claim() {
            let is_first_intent = entry.intent.replace(intent.clone()).is_none();
            if status.name.is_some() && matches!(entry.holding, Holding::Nothing | Holding::Unconfirmed) {
                (entry.holding, entry.place) = (Holding::Recorded, Place::Outside);
                if let Some(refusal) = self.refusals.get_mut(&entry.class.google_quota) {
                    refusal.record_accepted(&key);
                }
            } else if is_first_intent && entry.holding == Holding::Nothing {
                entry.holding = Holding::Unconfirmed;
            }
        }
        self.store(&key, entry);

        let waiter = status.eviction.as_ref().and_then(|eviction| eviction.for_uid.clone());
        self.awaited.extend(waiter.filter(|_| fate_before < Fate::Evicted));
        self.keep_promises();
        if status.release_time.is_some() {
            self.apply(&key, UsageEvent::Released, now);
        } else if status.has_ended() || is_deleting(object) {
            self.move_to(&key, Place::Outside);
        } else if is_new && status.name.is_none() {
            self.restore_place(&key, status, now);
        }
    }

    /// A new leader has every line in order before the first reconcile.
    fn restore_place(&mut self, key: &ObjectKey, status: &Status, now: Timestamp) {
        let Some(reason) = status.conditions.reason().filter(|reason| reason.is_about_quota()) else { return };
        let shortage = match reason {
            Reason::QuotaInUse => Some(Shortage::InUse),
            Reason::NoQuota => Some(Shortage::NoQuota),
            _ => None,
        };
        if let Some((shortage, entry)) = shortage.zip(self.entries.get(key)) {
            self.refusals.entry(entry.class.google_quota.clone()).or_insert_with(|| {
                let mut refusal = Refusal::new(shortage);
                refusal.believe(shortage, entry.promise, now, self.poll);
                refusal
            });
        }
        self.put_in_line(key);
    }

    /// Stored evictions name whom they were for, in case the last leader did not get to tell those objects.
    fn keep_promises(&mut self) {
        if self.knowledge == QuotaKnowledge::Known && !self.awaited.is_empty() {
            let awaited = take(&mut self.awaited);
            for key in self.entries.keys_where(|key, it| it.holding != Holding::Recorded && awaited.contains(key.uid()))
            {
                self.promise(&key);
            }
        }
    }

    /// `None` for an object that neither holds a request nor can make one.
    fn class_of(&self, object: &QueuedResource) -> Option<Class> {
        let owns = object.status.as_ref().is_some_and(|status| status.management == Some(Management::Adopt));
        if object.spec.management() != Management::Create && !owns {
            return None;
        }
        let (project, zone) = match object.intent() {
            Some(intent) => (&intent.project, &intent.zone),
            None => (object.spec.project.as_ref().or(self.default_project.as_ref())?, object.spec.zone.as_ref()?),
        };
        let accelerator = object.accelerator().unwrap_or_default();
        let (family, chips) = (Family::of(&accelerator), chips_in(&accelerator).unwrap_or_default());
        let namespace = object.namespace().unwrap_or_default();
        Some(Class::new(namespace, (project.clone(), zone.clone()), family, object.tier(), chips.into()))
    }

    /// The object no longer exists. Returns the request that it may have left in the cloud.
    pub fn forget(&mut self, key: &ObjectKey) -> Option<(Intent, UnheldChips)> {
        self.move_to(key, Place::Outside);
        self.update(key, |entry| entry.fate = Fate::Retained);
        let entry = self.entries.remove(key)?;
        self.plan_soon();
        if !matches!(entry.holding, Holding::Unconfirmed | Holding::Recorded) {
            return None;
        }
        let Class { namespace, tier, google_quota } = Class::clone(&entry.class);
        let count = entry.used_chips().unsigned_abs();
        Some((entry.intent?, UnheldChips { namespace, family: google_quota.family, tier, count }))
    }

    pub fn observe_set(&mut self, set: &QueuedResourceSet) {
        let (uid, seekers) = (set.uid().unwrap_or_default(), Seekers::of(set));
        let has_new_terms = self.entries.set_terms(&uid, Some(SetTerms::of(set)));
        if has_new_terms || self.seekers.get(uid.as_str()) != Some(&seekers) {
            self.seekers.insert(uid.into(), seekers);
            self.plan_soon();
        }
    }

    pub fn forget_set(&mut self, key: &ObjectKey, now: Timestamp) {
        self.offer(key, BTreeMap::new(), now);
        self.entries.set_terms(key.uid(), None);
        self.seekers.remove(key.uid());
        self.plan_soon();
    }

    /// Replaces all quotas. `others` are the names of those that match no request of this installation.
    pub fn set_quotas(&mut self, own: &[&ChipQuota], others: &BTreeSet<String>) {
        let (old, new) = (self.entries.quotas(), Quotas::new(own, others));
        if old.all == new.all {
            return;
        }
        let changed = old.all.iter().filter(|it| !new.all.contains(it));
        let changed = changed.chain(new.all.iter().filter(|it| !old.all.contains(it)));
        let changed: Vec<_> = changed.map(|quota| (quota.name.clone(), quota.spec.clone())).collect();
        let mut lines = vec![LineMemory::default(); new.all.len()];
        for quota in own {
            let name = quota.name_any();
            if let Some(id) = new.find(&name) {
                lines[id] = old.find(&name).map_or_else(|| LineMemory::of(quota), |old| take(&mut self.lines[old]));
            }
        }
        self.lines = lines;
        self.entries.set_quotas(new);
        self.call_off(|_, victim| {
            victim.eviction.as_ref().is_some_and(|it| changed.iter().any(|(name, _)| **name == it.quota))
        });
        self.reconsider(|class| changed.iter().any(|(_, spec)| class.matches(spec)));
    }

    pub fn set_knowledge(&mut self, knowledge: QuotaKnowledge) {
        if self.knowledge != knowledge {
            self.knowledge = knowledge;
            self.keep_promises();
            self.reconsider(|_| true);
        }
    }

    /// Takes in what the inventory knows of the requests that no object holds.
    pub fn set_tally(&mut self, tally: Tally) {
        self.entries.set_unheld(tally.requests.into_iter().map(
            |(id, UnheldChips { namespace, family, tier, count })| {
                (
                    Class::new(namespace, (id.project, id.zone), family, tier, count),
                    count.try_into().unwrap_or_default(),
                )
            },
        ));
        let before = std::mem::replace(&mut self.zone_counts, tally.zones);
        if self.entries.quotas().all.is_empty() {
            return;
        }
        self.plan_soon();
        // The objects that were told to wait for a zone's count now learn how it went. Google's texts vary.
        for (zone, count) in &self.zone_counts {
            if before.get(zone).map(discriminant) != Some(discriminant(count)) {
                let here = self.entries.groups().values().filter(|group| group.class.location() == *zone);
                self.to_wake.extend(here.flat_map(|group| &group.line).map(|rank| rank.key.clone()));
            }
        }
    }
}

fn activity(object: &QueuedResource, status: &Status, created: Timestamp) -> Activity {
    let Some(active) = status.active_time else {
        if status.state.as_ref().is_some_and(|state| !Lifecycle::of(state).is_queued()) {
            return Activity::Provisioning;
        }
        return Activity::Queued { opens_at: object.spec.request.window_opens(status.create_time.unwrap_or(created)) };
    };
    // A TPU that is older than its object was taken over, and does not begin its time anew.
    let since = status.provision_time.filter(|time| *time < created).unwrap_or(active);
    let has_no_work = object.spec.run.is_none() && status.agent.as_ref().is_some_and(|agent| agent.idle);
    if has_no_work || is_kept_after_failure(object, status) {
        Activity::Idle { since }
    } else {
        Activity::Working { since }
    }
}

fn is_kept_after_failure(object: &QueuedResource, status: &Status) -> bool {
    object.may_keep_its_tpu() && status.state.as_ref().is_some_and(|state| Lifecycle::of(state).is_running())
}

fn promise(status: &Status) -> Promise {
    match (status.chips_promised, &status.intent) {
        (None, _) => Promise::None,
        (Some(_), None) => Promise::Open,
        (Some(_), Some(_)) => Promise::Spent,
    }
}

fn fate(object: &QueuedResource, status: &Status, before: Fate) -> Fate {
    if is_deleting(object) && (object.spec.retains() || !has_finalizer(object)) {
        return Fate::Retained;
    }
    let shown = if status.eviction.is_some() {
        Fate::Evicted
    } else if status.has_ended() && !is_kept_after_failure(object, status) {
        Fate::Ended
    } else if is_deleting(object) && before == Fate::Yielding {
        Fate::GivenBack
    } else if is_deleting(object) {
        Fate::Deleted
    } else {
        Fate::Staying
    };
    // `Retain` can be edited away, and nothing else can be undone.
    if before == Fate::Retained { shown } else { shown.max(before) }
}
