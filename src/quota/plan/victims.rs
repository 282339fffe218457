//! Whose chips go to a waiter. Holders are taken out until it fits, and then those that need not go are put back.

use std::cmp::Reverse;

use jiff::{SignedDuration, Timestamp};

use super::{Victim, line::Waiter, trial::Trial};
use crate::{
    api::{
        eviction::{Eviction, EvictionReason},
        key::ObjectKey,
        time::after,
    },
    quota::{
        entries::Group,
        entry::{Activity, Entry, Holding, Promise},
        refusals::Shortage,
        rules::QuotaId,
        sets::IdleTpu,
    },
};

/// How long pools hand nothing more to a request that Google has refused after it was given chips.
const PAUSE_AFTER_REFUSAL: SignedDuration = SignedDuration::from_hours(1);

#[derive(Clone, Copy)]
struct Holder<'a> {
    key: &'a ObjectKey,
    entry: &'a Entry,
    group: &'a Group,
    offer: Option<IdleTpu>,
}

/// Why a holder has to give way.
#[derive(Clone, Copy, PartialEq)]
enum Ground {
    /// Its pool has no work for it.
    Spare,
    /// It is a pool's TPU, and takes no further Run while the waiter's namespace is owed its chips.
    HandOver,
    Guarantee(QuotaId),
    Priority(QuotaId),
}

/// What a holder loses. The least goes first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Loss {
    NothingAtAll,
    IdleTpu,
    Booking,
    PlaceInQueue,
    Work,
}

/// One waiter's rights to the chips of others.
struct Rights<'a> {
    waiter: Waiter<'a>,
    /// The quotas that lack room for it, even with the chips that are on their way back.
    lacking: Vec<QuotaId>,
    /// Its quotas in which its namespace would stay within its guarantee.
    guaranteed: Vec<QuotaId>,
    /// Its quotas that let it take chips from lower priorities.
    preempting: Vec<QuotaId>,
    /// Idle chips are for the first in line.
    is_first: bool,
    /// Whether it counts on pools' TPUs that have yet to finish a Run. It then evicts nothing, since that may take days.
    is_patient: bool,
}

/// Returns whether the waiter fits once the victims have gone. If not, there are none.
pub fn make_room<'a>(trial: &mut Trial<'a>, waiter: &Waiter<'a>) -> bool {
    if !may_take_chips(trial, waiter) {
        return false;
    }
    let rights = Rights::of(trial, waiter);
    let may_evict = !rights.guaranteed.is_empty() || !rights.preempting.is_empty();
    let mut offered = offered(trial);
    offered.retain(|holder| rights.ground(trial, holder).is_some());
    if !may_evict && offered.is_empty() {
        return false;
    }
    let rivals = if rights.guaranteed.is_empty() { Some(waiter.namespace()) } else { None };
    let mut candidates = holders(trial, &rights, rivals);
    candidates.retain(|holder| may_evict && holder.offer.is_none());
    candidates.extend(&offered);
    if take(trial, &rights, candidates) {
        return true;
    }
    let candidates = if offered.is_empty() { vec![] } else { holders(trial, &rights, None) };
    take(trial, &Rights { guaranteed: vec![], preempting: vec![], is_patient: true, ..rights }, candidates)
}

/// Nobody gives way to a request that could not use the chips now, or that may have its own already.
fn may_take_chips(trial: &Trial, waiter: &Waiter) -> bool {
    let is_a_booking =
        matches!(waiter.entry.activity, Activity::Queued { opens_at: Some(time) } if !trial.has_come(time));
    let is_refused = trial.snapshot.refusals.get(&waiter.group.class.google_quota).is_some_and(|refusal| {
        let last_try = waiter.entry.since.filter(|_| waiter.entry.promise == Promise::Spent);
        (refusal.shortage == Shortage::NoQuota && !trial.has_come(refusal.believed_until))
            || last_try.is_some_and(|time| !trial.has_come(after(time, PAUSE_AFTER_REFUSAL)))
    });
    let may_have_its_own = waiter.entry.holding == Holding::Unconfirmed;
    !(is_a_booking || is_refused || may_have_its_own || trial.has_a_sibling_in_front(waiter))
}

fn take<'a>(trial: &mut Trial<'a>, rights: &Rights<'a>, mut candidates: Vec<Holder<'a>>) -> bool {
    let waiter = &rights.waiter;
    candidates.retain(|holder| holder.entry.may_be_evicted() && !trial.is_taken(holder.key));
    candidates.sort_by_cached_key(|holder| holder.order(trial));
    let mut taken = Vec::new();
    for holder in candidates {
        let helps =
            rights.lacking.iter().any(|id| trial.rooms[*id].later < waiter.chips() && holder.group.scope.has(*id));
        if helps && let Some(ground) = rights.ground(trial, &holder) {
            trial.add_returning(holder.group, holder.entry.used_chips());
            taken.push((holder, ground));
        }
    }
    let fits = trial.fits_later(waiter);
    for (holder, ground) in taken.into_iter().rev() {
        trial.add_returning(holder.group, -holder.entry.used_chips());
        if fits && !trial.fits_later(waiter) {
            trial.add_returning(holder.group, holder.entry.used_chips());
            trial.take(holder.key, victim(trial, &holder, ground, waiter));
        }
    }
    fits
}

/// `None` for a pool's TPU that has yet to finish its Run.
fn victim(trial: &Trial, holder: &Holder, ground: Ground, waiter: &Waiter) -> Option<Victim> {
    let key = &waiter.rank.key;
    let eviction = |quota, reason| Eviction {
        quota: trial.quota(quota).name.to_string(),
        reason,
        for_namespace: Some(key.namespace().into()),
        for_name: (key.namespace() == holder.key.namespace()).then(|| key.name().into()),
        for_uid: Some(key.uid().into()),
    };
    let eviction = match (holder.offer, ground) {
        (Some(_), _) => None,
        (None, Ground::Guarantee(quota)) => Some(eviction(quota, EvictionReason::Guarantee)),
        (None, Ground::Priority(quota)) => Some(eviction(quota, EvictionReason::Priority)),
        (None, Ground::Spare | Ground::HandOver) => return None,
    };
    Some(Victim { eviction, waiter: Some(key.clone()) })
}

/// The TPUs that pools have idle.
fn offered<'a>(trial: &Trial<'a>) -> Vec<Holder<'a>> {
    let entries = trial.snapshot.entries;
    let holder = |(key, offer): (&'a ObjectKey, &IdleTpu)| {
        let entry = entries.get(key).filter(|entry| entry.may_be_evicted())?;
        Some(Holder { key, entry, group: entries.groups().get(&entry.class)?, offer: Some(*offer) })
    };
    trial.snapshot.idle_tpus.values().flatten().filter_map(holder).collect()
}

/// Those of one namespace, or of all, that hold chips which the waiter lacks.
fn holders<'a>(trial: &Trial<'a>, rights: &Rights, namespace: Option<&str>) -> Vec<Holder<'a>> {
    let snapshot = trial.snapshot;
    let groups =
        namespace.map_or_else(|| snapshot.entries.groups().values().collect(), |it| trial.groups_of(it).to_vec());
    let mut holders = Vec::new();
    for group in groups.into_iter().filter(|group| group.scope.has_any(&rights.lacking)) {
        let entries = group.holders.iter().filter_map(|(_, key)| Some((key, snapshot.entries.get(key)?)));
        holders.extend(entries.map(|(key, entry)| Holder { key, entry, group, offer: snapshot.offer_of(key, entry) }));
    }
    holders
}

impl<'a> Holder<'a> {
    fn order(&self, trial: &Trial) -> (Loss, i32, Reverse<Option<Timestamp>>, &'a ObjectKey) {
        let loss = match self.entry.activity {
            _ if self.offer == Some(IdleTpu::Spare) => Loss::NothingAtAll,
            _ if self.offer.is_some() => Loss::IdleTpu,
            Activity::Idle { .. } => Loss::IdleTpu,
            Activity::Queued { opens_at } if opens_at > Some(trial.now) => Loss::Booking,
            Activity::Queued { .. } => Loss::PlaceInQueue,
            Activity::Provisioning | Activity::Working { .. } => Loss::Work,
        };
        // A request that has no TPU yet is younger than any that has.
        let began = match self.entry.activity {
            Activity::Provisioning => Some(Timestamp::MAX),
            _ => self.entry.active_since().or(self.entry.since),
        };
        (loss, trial.snapshot.entries.priority(self.entry).unwrap_or_default(), Reverse(began), self.key)
    }
}

impl<'a> Rights<'a> {
    fn of(trial: &Trial<'a>, waiter: &Waiter<'a>) -> Self {
        let is_lacking = |id: &QuotaId| trial.rooms[*id].later < waiter.chips();
        let lacking: Vec<_> = waiter.group.scope.quotas.iter().copied().filter(is_lacking).collect();
        let guaranteed = trial.guarantees_for(waiter.group, waiter.chips());
        let may_evict = |id: &QuotaId| waiter.entry.promise != Promise::Spent && trial.quota(*id).may_evict();
        Self {
            waiter: *waiter,
            guaranteed: guaranteed.filter(may_evict).collect(),
            preempting: waiter
                .group
                .scope
                .quotas
                .iter()
                .copied()
                .filter(|id| may_evict(id) && trial.quota(*id).preempts())
                .collect(),
            is_first: lacking.iter().all(|id| !trial.rooms[*id].is_contested),
            is_patient: false,
            lacking,
        }
    }

    /// By the use that is left after the victims so far.
    fn ground(&self, trial: &Trial<'a>, holder: &Holder<'a>) -> Option<Ground> {
        let (waiter, entries, scope) = (&self.waiter, trial.snapshot.entries, &holder.group.scope);
        let set_of = |entry: &'a Entry| entry.member.as_ref().map(|member| &member.replica.set);
        let is_of_the_same_set = set_of(holder.entry).is_some() && set_of(holder.entry) == set_of(waiter.entry);
        if is_of_the_same_set || !scope.has_any(&self.lacking) {
            return None;
        }
        if holder.offer == Some(IdleTpu::Spare) && self.is_first {
            return Some(Ground::Spare);
        }
        let among = |quotas: &[QuotaId]| quotas.iter().copied().find(|id| scope.has(*id));
        if holder.group.class.namespace == waiter.namespace() {
            let is_lower = entries.priority(holder.entry).is_some_and(|it| Some(it) < entries.priority(waiter.entry));
            let may_go = is_lower && !trial.snapshot.has_overstayed(holder.entry, trial.now);
            return among(&self.preempting).filter(|_| may_go).map(Ground::Priority);
        }
        let is_finishing = self.is_patient
            && matches!(holder.entry.activity, Activity::Working { .. })
            && entries.terms(holder.entry).is_some_and(|terms| terms.reuses_tpus);
        let ground = among(&self.guaranteed).map(Ground::Guarantee).or_else(|| {
            ((holder.offer.is_some() || is_finishing) && self.is_owed_by(trial, holder)).then_some(Ground::HandOver)
        });
        // A guarantee in any of its quotas protects a holder, or two guarantees could take the same chips back and forth.
        let owner = &holder.group.class.namespace;
        let is_borrowed = |id: &QuotaId| trial.held_by(owner, *id) > trial.quota(*id).guarantee(owner);
        ground.filter(|_| scope.quotas.iter().all(is_borrowed))
    }

    /// Whether the waiter's use for its weight would not exceed the giver's after the hand-over. So an odd slice stays.
    fn is_owed_by(&self, trial: &Trial, giver: &Holder) -> bool {
        let (taker, owner) = (self.waiter.namespace(), &giver.group.class.namespace);
        let takers_use = trial.used_by(taker);
        let common = || self.lacking.iter().copied().filter(|id| giver.group.scope.has(*id));
        let only_weighted = common().any(|id| trial.quota(id).has_weights());
        common().filter(|id| !only_weighted || trial.quota(*id).has_weights()).all(|id| {
            let (quota, wanted) = (trial.quota(id), takers_use[id] + self.waiter.chips());
            let left = trial.held_by(owner, id) - giver.entry.used_chips();
            wanted <= quota.guarantee(taker) || wanted * quota.spec.weight(owner) <= left * quota.spec.weight(taker)
        })
    }
}
