//! What each object asks for and holds, from one plan to the next.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use jiff::{SignedDuration, Timestamp};

use super::{
    class::{Class, GoogleQuota},
    entries::Entries,
    entry::{Entry, Fate, Holding, Place, Promise},
    plan::{Plan, Snapshot, Victim, plan},
    refusals::{Refusal, Shortage},
    rules::LineMemory,
    sets::{Earmark, IdleTpu, ReplicaId, Seekers},
};
use crate::{
    api::{
        eviction::Eviction,
        key::ObjectKey,
        names::{Project, Zone},
        time::{after, earliest},
    },
    inventory::tally::ZoneCount,
    policy::Policy,
};

/// How long a namespace that has left is remembered as served.
const SERVED_MEMORY: SignedDuration = SignedDuration::from_hours(24);
const POLLS_OF_BACK_OFF: i32 = 60;
/// How long a replica has to ask for the chips of its last request. After a failure its longest back-off comes on top.
const TIME_TO_INHERIT: SignedDuration = SignedDuration::from_mins(1);

pub struct Usage {
    pub(super) default_project: Option<Project>,
    pub(super) poll: SignedDuration,
    /// Before this, a create of an earlier leader may still land.
    settled_at: Timestamp,
    pub(super) knowledge: QuotaKnowledge,
    pub(super) entries: Entries,
    /// For each quota.
    pub(super) lines: Vec<LineMemory>,
    pub(super) zone_counts: BTreeMap<(Project, Zone), ZoneCount>,
    pub(super) refusals: BTreeMap<GoogleQuota, Refusal>,
    /// By the UID of the set.
    pub(super) seekers: HashMap<Arc<str>, Seekers>,
    pub(super) earmarks: BTreeMap<ReplicaId, Earmark>,
    /// By the UID of the pool.
    pub(super) idle_tpus: BTreeMap<Arc<str>, BTreeMap<ObjectKey, IdleTpu>>,
    /// From the last plan, and so may be called off by the next.
    pub(super) victims: BTreeMap<ObjectKey, Victim>,
    /// The UIDs that stored evictions name, while the objects are still being loaded.
    pub(super) awaited: BTreeSet<String>,
    /// When to plan again. A change sets it to the past.
    plan_at: Option<Timestamp>,
    /// Grows with each plan.
    pub(super) version: u64,
    pub(super) to_wake: Vec<ObjectKey>,
    sets_to_wake: Vec<ObjectKey>,
}

/// Until it is known which quotas there are, nothing is admitted.
#[derive(Clone, Debug, PartialEq)]
pub enum QuotaKnowledge {
    Loading,
    /// With the API server's refusal.
    Forbidden(String),
    Known,
}

/// What a reconcile has done or learnt.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum UsageEvent {
    /// The object has found no request of its own, and wants to make one.
    Asked,
    /// It gives up its place in line, or its admission.
    Left,
    /// From now on its chips count, whatever becomes of its place.
    CreateSent,
    /// Its create has failed, and not for quota.
    CreateFailed,
    /// Google has refused its create for quota.
    Refused(Shortage),
    /// A GET has proved that it has made no request, and that none can still appear.
    Absent,
    /// A GET has found its request gone.
    Vanished,
    /// It has nothing in the cloud, and never will again.
    Released,
    /// Its eviction is about to be stored, so no other is evicted in its place.
    EvictionBegun,
    /// Its reconcile has ended, and status shows no eviction.
    NotEvicted,
}

impl Usage {
    pub fn new(policy: &Policy) -> Self {
        Self {
            default_project: policy.default_project.clone(),
            poll: policy.poll_interval,
            settled_at: policy.settled_at(),
            knowledge: QuotaKnowledge::Loading,
            entries: Entries::default(),
            lines: Vec::new(),
            zone_counts: BTreeMap::new(),
            refusals: BTreeMap::new(),
            seekers: HashMap::new(),
            earmarks: BTreeMap::new(),
            idle_tpus: BTreeMap::new(),
            victims: BTreeMap::new(),
            awaited: BTreeSet::new(),
            plan_at: None,
            version: 0,
            to_wake: Vec::new(),
            sets_to_wake: Vec::new(),
        }
    }

    pub fn apply(&mut self, key: &ObjectKey, event: UsageEvent, now: Timestamp) {
        let Some(entry) = self.entries.get(key).cloned() else { return };
        match (event, entry.holding) {
            (UsageEvent::Asked, _) => {
                if entry.place == Place::Outside || (entry.place == Place::Admitted && !self.is_admitted(key)) {
                    self.put_in_line(key);
                }
                self.plan_if_due(now);
                // The object is being reconciled, and sees the answer.
                self.to_wake.retain(|other| other != key);
            }
            (UsageEvent::Left, _) => self.move_to(key, Place::Outside),
            (UsageEvent::CreateSent, Holding::Nothing | Holding::Unconfirmed) => {
                self.store(key, Entry { holding: Holding::Unconfirmed, ..entry });
                self.update(key, Entry::spend_promise);
            }
            (UsageEvent::CreateFailed, _) => self.abandon_try(key, &entry.class),
            (UsageEvent::Refused(shortage), _) => self.record_refusal(key, &entry, shortage, now),
            (UsageEvent::Absent, Holding::Unconfirmed) => self.store(key, Entry { holding: Holding::Nothing, ..entry }),
            (UsageEvent::Vanished, Holding::Recorded) => {
                if let Some(refusal) = self.refusals.get_mut(&entry.class.google_quota) {
                    refusal.record_freed(entry.used_chips());
                }
                self.store(key, Entry { holding: Holding::Vanished, ..entry });
            }
            (UsageEvent::Released, _) => {
                self.earmark(&entry, now);
                self.move_to(key, Place::Outside);
                self.update(key, |entry| entry.holding = Holding::Released);
            }
            (UsageEvent::EvictionBegun, _) => self.begin_round(key),
            (UsageEvent::NotEvicted, _) if entry.fate == Fate::Yielding && self.eviction(key).is_some() => {
                self.store(key, Entry { fate: Fate::Staying, ..entry });
            }
            _ => {}
        }
    }

    /// The eviction that the object is to store.
    pub fn eviction(&self, key: &ObjectKey) -> Option<&Eviction> {
        self.victims.get(key)?.eviction.as_ref()
    }

    /// Takes in all TPUs that a pool has idle, and returns those that it has to give back.
    pub fn offer(&mut self, pool: &ObjectKey, idle: BTreeMap<ObjectKey, IdleTpu>, now: Timestamp) -> Vec<ObjectKey> {
        let before = self.idle_tpus.remove(pool.uid()).unwrap_or_default();
        for key in before.keys().filter(|key| !idle.contains_key(key)) {
            if self.eviction(key).is_none() && self.entries.get(key).is_some_and(|it| it.fate == Fate::Yielding) {
                self.update(key, |entry| entry.fate = Fate::Staying);
            }
        }
        if before != idle {
            self.plan_soon();
        }
        if idle.is_empty() {
            return vec![];
        }
        let mut keys: Vec<_> = idle.keys().cloned().collect();
        self.idle_tpus.insert(pool.uid().into(), idle);
        self.plan_if_due(now);
        keys.retain(|key| self.victims.get(key).is_some_and(|victim| victim.eviction.is_none()));
        for key in &keys {
            self.take_from(key);
        }
        keys
    }

    /// The objects whose answer has changed, or that are to be evicted.
    pub fn take_due(&mut self, now: Timestamp) -> Vec<ObjectKey> {
        self.plan_if_due(now);
        std::mem::take(&mut self.to_wake)
    }

    /// The pools that have a TPU to give back.
    pub fn take_sets_to_wake(&mut self) -> Vec<ObjectKey> {
        std::mem::take(&mut self.sets_to_wake)
    }

    pub fn next_due(&self) -> Option<Timestamp> {
        if self.to_wake.is_empty() && self.sets_to_wake.is_empty() { self.plan_at } else { Some(Timestamp::UNIX_EPOCH) }
    }

    pub(super) fn snapshot(&self) -> Snapshot<'_> {
        Snapshot {
            entries: &self.entries,
            lines: &self.lines,
            zone_counts: &self.zone_counts,
            refusals: &self.refusals,
            seekers: &self.seekers,
            earmarks: &self.earmarks,
            idle_tpus: &self.idle_tpus,
            poll: self.poll,
            settled_at: self.settled_at,
        }
    }

    fn plan_if_due(&mut self, now: Timestamp) {
        if self.plan_at.take_if(|time| *time <= now).is_some() && self.knowledge == QuotaKnowledge::Known {
            // A new turn changes the order, so it takes one more plan to come to rest.
            for _ in 0..2 {
                let plan = plan(self.snapshot(), now);
                let has_same_turns = plan.turns.iter().eq(self.lines.iter().map(|line| &line.turn));
                self.carry_out(plan, now);
                if has_same_turns {
                    break;
                }
            }
        }
    }

    fn carry_out(&mut self, plan: Plan, now: Timestamp) {
        let Plan { admit, mut victims, turns, spent_earmarks, next_check } = plan;
        (self.plan_at, self.version) = (next_check, self.version + 1);
        for (line, turn) in self.lines.iter_mut().zip(turns) {
            line.turn = turn;
        }
        for (replica, heir) in spent_earmarks {
            let Some(earmark) = self.earmarks.remove(&replica) else { continue };
            self.entries.count(&earmark.class, -earmark.chips);
            self.plan_soon();
            if let Some(heir) = heir {
                self.update(&heir, |entry| {
                    entry.held_since = earmark.held_since;
                    // Its create spends the promise. Should it stand aside before that, it can get the chips back.
                    entry.promise = entry.promise.max(if earmark.has_failed { Promise::Open } else { Promise::None });
                });
            }
        }
        for key in admit {
            self.update(&key, |entry| (entry.place, entry.since) = (Place::Admitted, Some(now)));
            if let Some(entry) = self.entries.get(&key)
                && let Some(refusal) = self.refusals.get_mut(&entry.class.google_quota)
            {
                refusal.begin_try(&key, entry.used_chips());
            }
            self.to_wake.push(key);
        }

        self.call_off(|entries, victim| {
            let has_stopped_waiting = |waiter| entries.get(waiter).is_none_or(|entry| entry.place != Place::Waiting);
            victim.eviction.is_some() && victim.waiter.as_ref().is_some_and(has_stopped_waiting)
        });
        let mut before = std::mem::take(&mut self.victims);
        let news: Vec<_> = victims.keys().filter(|key| before.get(key) != victims.get(key)).cloned().collect();
        before.retain(|key, _| self.entries.get(key).is_some_and(|entry| entry.fate == Fate::Yielding));
        victims.extend(before);
        self.victims = victims;
        for key in &news {
            self.tell_victim(key);
        }

        let waiting = self.entries.groups().values().filter(|group| !group.line.is_empty());
        let waiting: BTreeSet<_> = waiting.map(|group| &group.class.google_quota).collect();
        self.refusals.retain(|quota, refusal| refusal.is_being_tried() || waiting.contains(quota));
        self.entries.forget_groups_before(after(now, -SERVED_MEMORY));
    }

    /// An eviction that is being written goes ahead all the same, and counts again once the watch shows it.
    pub(super) fn call_off(&mut self, has_lost_its_cause: impl Fn(&Entries, &Victim) -> bool) {
        let lapsed = self.victims.extract_if(.., |_, victim| has_lost_its_cause(&self.entries, victim));
        for key in lapsed.map(|(key, _)| key).collect::<Vec<_>>() {
            self.update(&key, |entry| {
                if entry.fate == Fate::Yielding {
                    entry.fate = Fate::Staying;
                }
            });
        }
    }

    fn tell_victim(&mut self, key: &ObjectKey) {
        let Some(entry) = self.entries.get(key) else { return };
        if self.eviction(key).is_none() {
            self.sets_to_wake.extend(self.entries.terms(entry).map(|terms| terms.key.clone()));
            return;
        }
        // An admission that has led to no request yet is simply taken back.
        if entry.place == Place::Admitted {
            self.promise_chips_of(key);
            self.update(key, Entry::spend_promise);
            self.put_in_line(key);
        }
        self.to_wake.push(key.clone());
    }

    /// One of a waiter's victims is of no use without the others, so all of them go.
    fn begin_round(&mut self, victim: &ObjectKey) {
        let waiter = self.victims.get(victim).and_then(|victim| victim.waiter.clone());
        let is_recorded = |key: &ObjectKey| self.entries.get(key).is_some_and(|it| it.holding == Holding::Recorded);
        let others = self
            .victims
            .iter()
            .filter(|(key, it)| it.eviction.is_some() && waiter.is_some() && it.waiter == waiter && is_recorded(key));
        for key in others.map(|(key, _)| key.clone()).chain([victim.clone()]).collect::<Vec<_>>() {
            self.take_from(&key);
        }
    }

    /// The victim's chips count as on their way back, to the request that the plan took them for.
    fn take_from(&mut self, key: &ObjectKey) {
        if self.victims.contains_key(key) {
            self.update(key, |entry| entry.fate = entry.fate.max(Fate::Yielding));
            self.promise_chips_of(key);
        }
    }

    fn promise_chips_of(&mut self, victim: &ObjectKey) {
        if let Some(waiter) = self.victims.get(victim).and_then(|victim| victim.waiter.clone()) {
            self.promise(&waiter);
            if waiter.namespace() == victim.namespace() {
                let since = self.entries.get(victim).and_then(Entry::chain_start);
                self.update(&waiter, |entry| entry.held_since = earliest([entry.held_since, since]));
            }
        }
    }

    pub(super) fn promise(&mut self, waiter: &ObjectKey) {
        if self.entries.get(waiter).is_some_and(|entry| entry.promise == Promise::None) {
            self.update(waiter, |entry| entry.promise = Promise::Open);
            self.to_wake.push(waiter.clone());
        }
    }

    fn earmark(&mut self, entry: &Entry, now: Timestamp) {
        let Some(member) = entry.member.as_ref().filter(|_| self.snapshot().passes_its_chips_on(entry, now)) else {
            return;
        };
        if entry.used_chips() > 0 && !self.earmarks.contains_key(&member.replica) {
            let (class, chips) = (entry.class.clone(), entry.used_chips());
            self.entries.count(&class, chips);
            let (has_failed, held_since) = (entry.has_failed_with_promised_chips(), entry.chain_start());
            let until = after(now, TIME_TO_INHERIT + self.poll * if has_failed { POLLS_OF_BACK_OFF } else { 0 });
            self.earmarks.insert(member.replica.clone(), Earmark { class, chips, until, has_failed, held_since });
        }
    }

    /// All that were about to try that quota of Google's wait in line instead.
    fn record_refusal(&mut self, key: &ObjectKey, entry: &Entry, shortage: Shortage, now: Timestamp) {
        let quota = &entry.class.google_quota;
        let shortage_before = self.refusals.get(quota).map(|refusal| refusal.shortage);
        let refusal = self.refusals.entry(quota.clone()).or_insert_with(|| Refusal::new(shortage));
        refusal.believe(shortage, entry.promise, now, self.poll);
        refusal.record_refused(key, now, self.poll);
        self.put_in_line(key);
        if shortage_before != Some(shortage) {
            self.reconsider(|class| class.google_quota == *quota);
        }
        self.plan_soon();
    }

    fn abandon_try(&mut self, key: &ObjectKey, class: &Class) {
        if let Some(refusal) = self.refusals.get_mut(&class.google_quota).filter(|it| it.is_tried_by(key)) {
            refusal.abandon_try(key);
            self.plan_soon();
        }
    }

    pub fn is_admitted(&self, key: &ObjectKey) -> bool {
        self.entries.get(key).is_some_and(|entry| {
            let refusal = self.refusals.get(&entry.class.google_quota);
            entry.place == Place::Admitted && refusal.is_none_or(|it| it.is_tried_by(key))
        })
    }

    pub(super) fn put_in_line(&mut self, key: &ObjectKey) {
        let Some(entry) = self.entries.get(key) else { return };
        if matches!(entry.holding, Holding::Nothing | Holding::Unconfirmed) {
            self.move_to(key, if self.excluding(entry).is_some() { Place::Excluded } else { Place::Waiting });
        }
    }

    pub(super) fn move_to(&mut self, key: &ObjectKey, place: Place) {
        let Some(entry) = self.entries.get(key).filter(|entry| entry.place != place).cloned() else { return };
        self.abandon_try(key, &entry.class);
        self.store(key, Entry { place, ..entry });
    }

    /// Has every object of these classes that is asking wait for a new answer, even one that had been admitted.
    pub(super) fn reconsider(&mut self, is_affected: impl Fn(&Class) -> bool) {
        for key in self.entries.keys_where(|_, entry| entry.place != Place::Outside && is_affected(&entry.class)) {
            self.put_in_line(&key);
            self.to_wake.push(key);
        }
        self.plan_soon();
    }

    pub(super) fn update(&mut self, key: &ObjectKey, change: impl FnOnce(&mut Entry)) {
        let Some(mut entry) = self.entries.get(key).cloned() else { return };
        change(&mut entry);
        self.store(key, entry);
    }

    pub(super) fn store(&mut self, key: &ObjectKey, mut entry: Entry) {
        let before = self.entries.get(key);
        if before == Some(&entry) {
            return;
        }
        // It was chosen for what it was doing.
        let has_changed = before.is_some_and(|before| before.activity != entry.activity);
        if has_changed && entry.fate <= Fate::Yielding && self.eviction(key).is_some() {
            self.victims.remove(key);
            entry.fate = Fate::Staying;
        }
        // The requests of its replica that wait say so if it is in their way.
        if let Some(member) = entry.member.as_ref().filter(|_| before.is_some_and(Entry::is_live) != entry.is_live()) {
            let waiting = self.entries.of_replica(&member.replica).filter(|(_, it)| it.place == Place::Waiting);
            self.to_wake.extend(waiting.map(|(sibling, _)| sibling.clone()).filter(|sibling| sibling != key));
        }
        self.entries.insert(key, entry);
        self.plan_soon();
    }

    pub(super) fn plan_soon(&mut self) {
        self.plan_at = Some(Timestamp::UNIX_EPOCH);
    }
}
