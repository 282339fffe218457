//! How the ledger follows the cluster's objects and the zones' lists.

use std::sync::Arc;

use jiff::Timestamp;
use kube::ResourceExt;

use super::{
    Ledger, Quota, QuotaKnowledge,
    census::{Census, Unheld},
    class::{Class, QuotaPool},
    entries::{Entry, Holds, Place, ReplicaId, SetTerms},
    refusals::{RefusedPool, Shortage},
};
use crate::api::{
    chips::Family,
    is_deleting,
    key::ObjectKey,
    names::{Project, Zone},
    quota::ChipQuota,
    reason::Reason,
    resource::{Management, QueuedResource},
    set::QueuedResourceSet,
    status::{Intent, Status},
};

impl Ledger {
    /// Versions may come out of order, so what an object holds only ever moves forward here.
    pub fn observe(&mut self, object: &QueuedResource) {
        let key = ObjectKey::of(object);
        let Some(class) = self.class_of(object) else { return };
        let blank = Status::default();
        let status = object.status.as_ref().unwrap_or(&blank);
        let known = self.entries.get(&key).cloned();
        let mut entry = Entry {
            class: Arc::new(class),
            chips: object.chips(),
            priority: object.spec.priority,
            created: object.creation_timestamp().map(|time| time.0).unwrap_or_default(),
            replica: ReplicaId::of(object),
            intent: known.as_ref().and_then(|known| known.intent.clone()),
            place: known.as_ref().map_or(Place::Outside, |known| known.place),
            holds: known.as_ref().map_or(Holds::Nothing, |known| known.holds),
            live_since: status.create_time.or(known.as_ref().and_then(|known| known.live_since)),
        };
        if let Some(intent) = status.claim() {
            let is_new = entry.intent.replace(intent.clone()).is_none();
            if status.name.is_some() && matches!(entry.holds, Holds::Nothing | Holds::Perhaps) {
                entry.holds = Holds::Request;
                self.census.remove(intent);
                if let Some(pool) = self.refused.get_mut(&entry.class.pool) {
                    pool.record_accepted(&key);
                }
                entry.place = Place::Outside;
            } else if is_new && entry.holds == Holds::Nothing {
                entry.holds = Holds::Perhaps;
            }
        }
        let is_over = status.has_ended() || is_deleting(object);
        if is_over {
            entry.live_since = None;
        }
        self.store(&key, entry);
        if status.release_time.is_some() {
            self.record_released(&key);
        } else if is_over {
            self.leave(&key);
        } else if known.is_none() && status.name.is_none() {
            self.restore_place(&key, status);
        }
    }

    /// A new leader has every line in order before the first reconcile.
    fn restore_place(&mut self, key: &ObjectKey, status: &Status) {
        let Some(reason) = status.conditions.reason().filter(|reason| reason.is_about_quota()) else { return };
        let shortage = match reason {
            Reason::QuotaInUse => Some(Shortage::InUse),
            Reason::NoQuota => Some(Shortage::NoQuota),
            _ => None,
        };
        if let Some((shortage, entry)) = shortage.zip(self.entries.get(key)) {
            self.refused.entry(entry.class.pool.clone()).or_insert_with(|| RefusedPool::new(shortage));
        }
        self.put_in_line(key);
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
        let family = object.accelerator().as_deref().and_then(Family::of);
        let pool = QuotaPool { project: project.clone(), zone: zone.clone(), family, tier: object.tier() };
        Some(Class { namespace: object.namespace().unwrap_or_default(), pool })
    }

    /// A request that the object leaves behind counts until a list of its zone says otherwise. In a zone that is not
    /// being listed it would count for ever, so there it is left for the first list to find.
    pub(in super::super) fn forget(&mut self, key: &ObjectKey, now: Timestamp) {
        self.leave(key);
        let Some(entry) = self.entries.remove(key) else { return };
        if let Some(id) = entry.intent.clone()
            && matches!(entry.holds, Holds::Perhaps | Holds::Request)
            && self.has_quotas()
            && self.census.counted_at(&id.project, &id.zone).is_some()
        {
            self.census.insert(id, Unheld { chips: entry.used_chips(), class: entry.class, since: now });
        }
        self.plan_soon();
    }

    pub fn observe_set(&mut self, set: &QueuedResourceSet) {
        if self.entries.set_terms(&set.uid().unwrap_or_default(), Some(SetTerms::of(set))) {
            self.plan_soon();
        }
    }

    pub fn forget_set(&mut self, key: &ObjectKey) {
        self.entries.set_terms(key.uid(), None);
        self.plan_soon();
    }

    /// Replaces all quotas with these, which are the ones that match this installation.
    pub fn set_quotas<'a>(&mut self, quotas: impl IntoIterator<Item = &'a ChipQuota>) {
        let mut before = std::mem::take(&mut self.quotas);
        let mut changed = Vec::new();
        for quota in quotas {
            let old = before.remove(&quota.name_any());
            if old.as_ref().is_none_or(|old| old.spec != quota.spec) {
                changed.push(quota.spec.clone());
                changed.extend(old.as_ref().map(|old| old.spec.clone()));
            }
            let turn = old.map_or_else(|| quota.status.as_ref()?.turn.clone(), |old| old.turn);
            self.quotas.insert(quota.name_any(), Quota { spec: quota.spec.clone(), turn });
        }
        changed.extend(before.into_values().map(|deleted| deleted.spec));
        if !self.has_quotas() {
            self.census = Census::default();
        }
        if !changed.is_empty() {
            self.reconsider(|class| changed.iter().any(|spec| class.matches(spec)));
        }
    }

    pub fn set_knowledge(&mut self, knowledge: QuotaKnowledge) {
        if self.knowledge != knowledge {
            self.knowledge = knowledge;
            self.reconsider(|_| true);
        }
    }

    pub fn has_quotas(&self) -> bool {
        !self.quotas.is_empty()
    }

    /// Takes in the requests with our mark that a list of the zone has shown, and that no object holds.
    pub fn record_census(&mut self, project: &Project, zone: &Zone, started: Timestamp, unheld: Vec<(Intent, Unheld)>) {
        let was_counted = self.has_count_of(project, zone);
        self.census.replace(project, zone, started, unheld);
        self.plan_soon();
        if !was_counted && started >= self.settled_at {
            // Those that were told of the count now learn what they wait for.
            self.wake_those_waiting_in(project, zone);
        }
    }

    /// The zone has requests that no object holds, and what they asked for could not be read. `why` is for status.
    pub fn record_census_failure(&mut self, project: &Project, zone: &Zone, why: String) {
        if self.census.failure(project, zone).is_none() {
            self.plan_soon();
            self.wake_those_waiting_in(project, zone);
        }
        self.census.record_failure(project, zone, why);
    }

    fn wake_those_waiting_in(&mut self, project: &Project, zone: &Zone) {
        let in_zone = |pool: &QuotaPool| pool.project == *project && pool.zone == *zone;
        self.to_wake.extend(self.entries.keys_where(|it| it.place == Place::Waiting && in_zone(&it.class.pool)));
    }

    /// Whether the zone's poller may stop. It may not while the zone has requests that only its lists tell of.
    pub fn release_zone(&mut self, project: &Project, zone: &Zone) -> bool {
        let is_needed = self.census.has_any_in(project, zone);
        if !is_needed {
            self.census.forget_zone(project, zone);
        }
        !is_needed
    }
}
