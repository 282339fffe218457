//! Who is admitted now, and whose chips are taken back. Pure: it tries each step on a copy of the sums.

mod line;
mod snapshot;
mod trial;
mod victims;

use std::collections::BTreeMap;

use jiff::Timestamp;

pub use self::snapshot::Snapshot;
use self::{
    line::{Line, Pass, Waiter},
    trial::Trial,
};
use super::{
    entries::Rank,
    entry::Promise,
    rules::QuotaId,
    sets::{Earmark, ReplicaId},
};
use crate::api::{
    eviction::{Eviction, EvictionReason},
    key::ObjectKey,
    time::after,
};

/// How long a zone that cannot be listed holds up the others.
const POLLS_TO_COUNT: i32 = 3;

#[derive(Debug, Default, PartialEq)]
pub struct Plan {
    pub admit: Vec<ObjectKey>,
    pub victims: BTreeMap<ObjectKey, Victim>,
    /// For each quota, the namespace that its free chips are kept for.
    pub turns: Vec<Option<String>>,
    /// The replicas that have taken over the chips of their last request, with the request that has, or no longer can.
    pub spent_earmarks: Vec<(ReplicaId, Option<ObjectKey>)>,
    /// When the plan may change, though nothing else does.
    pub next_check: Option<Timestamp>,
}

/// A holder that has to give its chips up.
#[derive(Clone, Debug, PartialEq)]
pub struct Victim {
    /// `None` for an idle TPU, which its pool gives back.
    pub eviction: Option<Eviction>,
    /// The request that gets the chips.
    pub waiter: Option<ObjectKey>,
}

pub fn plan(snapshot: Snapshot, now: Timestamp) -> Plan {
    let mut trial = Trial::new(snapshot, now);
    evict_overdue(&mut trial);
    serve_promised(&mut trial);
    pass_on_earmarks(&mut trial);
    try_the_smallest(&mut trial);
    serve_line(&mut trial, Pass::Owed);
    serve_line(&mut trial, Pass::All);
    trial.finish()
}

/// The first waiters of one quota, in the order in which they would be admitted as it gets room.
pub fn forecast(snapshot: Snapshot<'_>, quota: QuotaId, count: usize, now: Timestamp) -> Vec<&Rank> {
    let mut trial = Trial::new(snapshot, now);
    let mut order = Vec::new();
    for waiter in snapshot.promised().filter(|waiter| waiter.group.scope.has(quota)).take(count) {
        trial.provide_for(&waiter);
        order.push(waiter.rank);
    }
    for pass in [Pass::Owed, Pass::All] {
        let groups = snapshot.entries.groups().values().filter(|group| group.scope.has(quota));
        let mut line = Line::new(&trial, groups, pass);
        while order.len() < count
            && let Some(waiter) = line.first()
        {
            let can_be_next = !trial.is_held_by_a_cap(&waiter, quota);
            if can_be_next {
                trial.provide_for(&waiter);
                order.push(waiter.rank);
            }
            line.advance(&trial, can_be_next);
        }
    }
    order
}

fn evict_overdue(trial: &mut Trial) {
    let entries = trial.snapshot.entries;
    for group in entries.groups().values() {
        let Some((limit, quota)) = group.scope.time_limit else { continue };
        for (since, key) in group.holders.iter().filter_map(|(since, key)| Some(((*since)?, key))) {
            if !trial.has_come(after(since, limit)) {
                break;
            }
            if let Some(entry) = entries.get(key).filter(|entry| entry.may_be_evicted()) {
                let eviction = Eviction {
                    quota: trial.quota(quota).name.to_string(),
                    reason: EvictionReason::MaxActiveDuration,
                    for_namespace: None,
                    for_name: None,
                    for_uid: None,
                };
                trial.add_returning(group, entry.used_chips());
                trial.take(key, Some(Victim { eviction: Some(eviction), waiter: None }));
            }
        }
    }
}

fn serve_promised(trial: &mut Trial) {
    for waiter in trial.snapshot.promised() {
        if !trial.yields_to_its_replica(&waiter) {
            serve(trial, &waiter);
        }
    }
}

/// The next request of a replica gets the chips of its last, if it then fits at once. Otherwise it waits like any other.
fn pass_on_earmarks(trial: &mut Trial) {
    let snapshot = trial.snapshot;
    for (replica, earmark) in snapshot.earmarks {
        let mut heirs: Vec<_> =
            snapshot.entries.of_replica(replica).filter_map(|(key, _)| snapshot.waiter(key)).collect();
        heirs.retain(|heir| !trial.has_handled(heir));
        heirs.sort_by_key(|heir| (!heir.is_fallback(), heir.rank));
        let is_to_come = match heirs.first() {
            Some(heir) => {
                !snapshot.is_counted(heir.group) && !trial.has_come(earmark.until.max(patience_ends(trial, heir)))
            }
            None => !(trial.has_come(earmark.until) || (earmark.has_failed && snapshot.is_degraded(replica))),
        };
        if is_to_come && snapshot.is_seeking(replica) {
            continue;
        }
        trial.free(&snapshot.entries.groups()[&earmark.class], earmark.chips);
        let heir = heirs.iter().find(|heir| trial.may_start(heir) && jumps_no_line(snapshot, heir, earmark));
        trial.plan.spent_earmarks.push((replica.clone(), heir.map(|heir| heir.rank.key.clone())));
        if let Some(heir) = heir {
            trial.admit(heir);
        }
    }
}

/// Whether the heir takes no more than its replica had, wherever another namespace waits. A fallback is of the same size.
fn jumps_no_line(snapshot: Snapshot, heir: &Waiter, earmark: &Earmark) -> bool {
    let had = &snapshot.entries.groups()[&earmark.class].scope;
    let is_fair = |id: &QuotaId| {
        (heir.chips() <= earmark.chips && had.has(*id)) || !snapshot.has_other_waiters(*id, heir.namespace())
    };
    heir.is_fallback() || heir.group.scope.quotas.iter().all(is_fair)
}

/// The first in line may be larger than the whole of Google's quota, so now and then the smallest gets the try.
fn try_the_smallest(trial: &mut Trial) {
    let snapshot = trial.snapshot;
    for (quota, _) in snapshot.refusals.iter().filter(|(_, refusal)| refusal.wants_the_smallest()) {
        let groups = snapshot.entries.groups().values().filter(|group| group.class.google_quota == *quota);
        let waiters = groups.flat_map(|group| &group.line).filter_map(|rank| snapshot.waiter(&rank.key));
        let able =
            waiters.filter(|it| trial.may_start(it) && !trial.has_handled(it) && !trial.yields_to_its_replica(it));
        if let Some(smallest) = able.min_by_key(Waiter::chips) {
            trial.admit(&smallest);
        }
    }
}

fn serve_line(trial: &mut Trial, pass: Pass) {
    let mut line = Line::new(trial, trial.snapshot.entries.groups().values(), pass);
    while let Some(waiter) = line.first() {
        let is_provided_for = serve(trial, &waiter);
        line.advance(trial, is_provided_for);
    }
}

/// Returns whether the waiter has its chips, or soon will, so that the next of its class may follow.
fn serve<'a>(trial: &mut Trial<'a>, waiter: &Waiter<'a>) -> bool {
    if trial.may_start(waiter) {
        trial.admit(waiter);
        return true;
    }
    let (is_counted, may_ask_google) = (trial.snapshot.is_counted(waiter.group), trial.may_ask_google(waiter));
    let has_lost_patience = !is_counted && trial.has_come(patience_ends(trial, waiter));
    if has_lost_patience || !(may_ask_google || waiter.entry.promise == Promise::Open) {
        trial.pass_over(waiter);
        return false;
    }
    let is_provided_for =
        is_counted && may_ask_google && (trial.fits_later(waiter) || victims::make_room(trial, waiter));
    trial.keep_chips_for(waiter, is_provided_for);
    is_provided_for && !trial.snapshot.refusals.contains_key(&waiter.group.class.google_quota)
}

fn patience_ends(trial: &Trial, waiter: &Waiter) -> Timestamp {
    after(waiter.entry.created.max(trial.snapshot.settled_at), trial.snapshot.poll * POLLS_TO_COUNT)
}
