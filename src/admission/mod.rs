//! Who may go next. Nothing here waits or does I/O: an object asks, and if the answer is no, its reconcile
//! ends. [`Admission::take_due`] later names it, and it is woken to ask again.

pub mod calls;
pub mod rate_limiter;
pub mod readings;

use std::collections::BTreeSet;

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::Notify;

use self::{
    calls::{CallKind, CallSlots},
    rate_limiter::{PacedCall, RateLimiter},
    readings::Readings,
};
use crate::{
    api::{
        eviction::Eviction, key::ObjectKey, quota::ChipQuota, resource::QueuedResource, status::Status, time::earliest,
    },
    inventory::Inventory,
    policy::Policy,
    quota::{Usage, UsageEvent},
};

/// All that stands between a decision to change the cloud and the call.
pub struct Admission {
    pub calls: CallSlots,
    pub inventory: Inventory,
    pub quotas: Usage,
    pub rate_limiter: RateLimiter,
    pub readings: Readings,
}

impl Admission {
    /// `seed` is for the jitter of the rate limiter.
    pub fn new(policy: &Policy, seed: u64) -> Self {
        Self {
            calls: CallSlots::default(),
            inventory: Inventory::new(policy),
            quotas: Usage::new(policy),
            rate_limiter: RateLimiter::new(policy.calls_per_minute, seed),
            readings: Readings::new(policy),
        }
    }

    /// Makes a change, and then tells the quotas what the inventory has learnt from it.
    pub fn change<T>(&mut self, change: impl FnOnce(&mut Self) -> T) -> T {
        let result = change(self);
        if let Some(tally) = self.inventory.take_tally() {
            self.quotas.set_tally(tally);
        }
        result
    }

    /// The objects that may go on, or have news. The caller wakes them.
    pub fn take_due(&mut self, now: Timestamp) -> Vec<ObjectKey> {
        let mut due = self.quotas.take_due(now);
        due.extend(self.rate_limiter.take_due(now));
        due.extend(self.readings.take_due());
        due.extend(self.calls.take_due());
        due.extend(self.inventory.take_objects_to_wake());
        due
    }

    /// The sets that have news. The caller wakes them.
    pub fn take_sets_to_wake(&mut self) -> Vec<ObjectKey> {
        let mut sets = self.inventory.take_sets_to_wake();
        sets.extend(self.quotas.take_sets_to_wake());
        sets
    }

    /// When [`Self::take_due`] may next name an object, or the inventory has a read due, if nothing changes meanwhile.
    pub fn next_due(&self) -> Option<Timestamp> {
        earliest([
            self.calls.next_due(),
            self.readings.next_due(),
            self.quotas.next_due(),
            self.rate_limiter.next_due(),
            self.inventory.next_due(),
        ])
    }

    /// The paced call for which the object waits, be it for the rate limit or for a slot.
    pub fn queued_for(&self, key: &ObjectKey) -> Option<PacedCall> {
        match self.calls.queued_for(key) {
            Some(CallKind::Mutation(mutation)) => Some(PacedCall::Mutation(mutation)),
            Some(CallKind::ReportRead) => Some(PacedCall::ReportRead),
            Some(CallKind::Message) => Some(PacedCall::Message),
            Some(CallKind::Get | CallKind::NodeRead | CallKind::OperationRead) | None => {
                self.rate_limiter.queued_for(key)
            }
        }
    }

    /// Takes in what a watch shows. That can be older than what a reconcile has just done, so it gives no claim up.
    pub fn observe(&mut self, object: &QueuedResource, now: Timestamp) {
        if let Some(intent) = object.claim() {
            self.inventory.set_claim(&ObjectKey::of(object), Some(intent), now);
        }
        self.quotas.observe(object, now);
    }

    /// A request that exists already stops being unheld once it is claimed, so from then on it counts as the object's.
    /// `status` is the one that the object is about to store.
    pub fn try_claim(&mut self, object: &QueuedResource, status: &Status, now: Timestamp) -> bool {
        let key = ObjectKey::of(object);
        let is_taken = status.claim().is_some_and(|id| self.inventory.try_claim(&key, id, now));
        if is_taken && (status.name.is_some() || !self.quotas.is_admitted(&key)) {
            // Without the name it counts as unconfirmed, since the write may yet fail.
            let status = Status { name: None, ..status.clone() };
            self.quotas.observe(&QueuedResource { status: Some(status), ..object.clone() }, now);
        }
        is_taken
    }

    /// Replaces all quotas. `others` are the names of those that match no request of this installation.
    pub fn set_quotas(&mut self, quotas: &[&ChipQuota], others: &BTreeSet<String>) {
        self.quotas.set_quotas(quotas, others);
        self.inventory.set_quotas(&quotas.iter().map(|quota| &quota.spec).collect::<Vec<_>>());
    }

    /// The last check before a create is sent.
    pub fn begin_create(&mut self, key: &ObjectKey, now: Timestamp) -> bool {
        let may_begin = self.readings.wanted_since(key, now).is_none() && self.quotas.is_admitted(key);
        if may_begin {
            self.quotas.apply(key, UsageEvent::CreateSent, now);
            self.readings.revoke(key);
        }
        may_begin
    }

    /// The last check before an eviction is stored.
    pub fn begin_eviction(&mut self, key: &ObjectKey, eviction: &Eviction, now: Timestamp) -> bool {
        let may_begin = self.quotas.eviction(key) == Some(eviction);
        if may_begin {
            self.quotas.apply(key, UsageEvent::EvictionBegun, now);
        }
        may_begin
    }

    /// The object no longer exists.
    pub fn forget(&mut self, key: &ObjectKey, now: Timestamp) {
        self.inventory.set_claim(key, None, now);
        self.inventory.unwatch(key);
        self.rate_limiter.leave(key);
        self.readings.forget(key);
        self.calls.release(key, |_| true);
        if let Some((id, chips)) = self.quotas.forget(key) {
            self.inventory.leave_behind(id, chips, now);
        }
    }
}

/// An [`Admission`] that reconciles, pollers and watches all use.
pub struct SharedAdmission {
    admission: Mutex<Admission>,
    /// Signalled when the next object is due at another time.
    pub changed: Notify,
}

impl SharedAdmission {
    pub fn new(policy: &Policy, seed: u64) -> Self {
        Self { admission: Mutex::new(Admission::new(policy, seed)), changed: Notify::new() }
    }

    pub fn with<T>(&self, change: impl FnOnce(&mut Admission) -> T) -> T {
        let mut admission = self.admission.lock();
        let due_before = admission.next_due();
        let result = admission.change(change);
        if admission.next_due() != due_before {
            self.changed.notify_one();
        }
        result
    }
}
