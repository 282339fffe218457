//! All that a plan is made from.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use jiff::{SignedDuration, Timestamp};

use super::line::Waiter;
use crate::{
    api::{
        key::ObjectKey,
        names::{Project, Zone},
        time::after,
    },
    inventory::tally::ZoneCount,
    quota::{
        class::GoogleQuota,
        entries::{Entries, Group},
        entry::{Entry, Fate, Place},
        refusals::Refusal,
        rules::{LineMemory, QuotaId},
        sets::{Earmark, IdleTpu, ReplicaId, Seekers},
    },
};

/// A view of the `Usage`, which describes each field.
#[derive(Clone, Copy)]
pub struct Snapshot<'a> {
    pub entries: &'a Entries,
    pub lines: &'a [LineMemory],
    pub zone_counts: &'a BTreeMap<(Project, Zone), ZoneCount>,
    pub refusals: &'a BTreeMap<GoogleQuota, Refusal>,
    pub seekers: &'a HashMap<Arc<str>, Seekers>,
    pub earmarks: &'a BTreeMap<ReplicaId, Earmark>,
    pub idle_tpus: &'a BTreeMap<Arc<str>, BTreeMap<ObjectKey, IdleTpu>>,
    pub poll: SignedDuration,
    pub settled_at: Timestamp,
}

impl<'a> Snapshot<'a> {
    /// Only a class that is under a quota needs a count of its zone.
    pub fn is_counted(self, group: &Group) -> bool {
        group.scope.quotas.is_empty() || self.zone_counts.get(&group.class.location()) == Some(&ZoneCount::Counted)
    }

    pub fn is_seeking(self, replica: &ReplicaId) -> bool {
        self.seekers.get(&replica.set).is_some_and(|seekers| seekers.replicas.contains(&replica.number))
    }

    pub fn is_degraded(self, replica: &ReplicaId) -> bool {
        self.seekers.get(&replica.set).is_some_and(|seekers| seekers.degraded.contains(&replica.number))
    }

    /// Whether the next request of its replica gets its chips. That is so if its set has deleted it for a newer template or
    /// for a fallback. It is also so if they were taken back for it in vain, or they would be lent and taken back again.
    pub fn passes_its_chips_on(self, entry: &Entry, now: Timestamp) -> bool {
        let Some(member) = entry.member.as_ref().filter(|it| self.is_seeking(&it.replica)) else { return false };
        let is_outdated = self.seekers.get(&member.replica.set).is_some_and(|it| *it.revision != *member.revision);
        let has_a_fallback = self
            .entries
            .of_replica(&member.replica)
            .any(|(_, other)| other.place == Place::Waiting && other.member.as_ref().is_some_and(|it| it.is_fallback));
        let has_no_other = self.entries.live_siblings(entry).next().is_none();
        let is_rolled_out = is_outdated && has_no_other && !self.has_overstayed(entry, now);
        (entry.fate == Fate::Deleted && (has_a_fallback || is_rolled_out))
            || (entry.has_failed_with_promised_chips() && has_no_other)
    }

    /// Whether its namespace has held these chips past a `maxActiveDuration`, from one TPU to the next, while another waits.
    pub fn has_overstayed(self, entry: &Entry, now: Timestamp) -> bool {
        let time_limit = self.entries.groups().get(&entry.class).and_then(|group| group.scope.time_limit);
        time_limit.zip(entry.chain_start()).is_some_and(|((limit, quota), since)| {
            after(since, limit) <= now && self.has_other_waiters(quota, &entry.class.namespace)
        })
    }

    pub fn has_other_waiters(self, quota: QuotaId, namespace: &str) -> bool {
        let mut groups = self.entries.groups().values();
        groups.any(|group| !group.line.is_empty() && group.class.namespace != namespace && group.scope.has(quota))
    }

    pub fn offer_of(self, key: &ObjectKey, entry: &Entry) -> Option<IdleTpu> {
        self.idle_tpus.get(&entry.member.as_ref()?.replica.set)?.get(key).copied()
    }

    /// `None` unless the object is in line.
    pub(super) fn waiter(self, key: &ObjectKey) -> Option<Waiter<'a>> {
        let entry = self.entries.get(key)?;
        let group = self.entries.groups().get(&entry.class)?;
        Some(Waiter { rank: group.line.get(&self.entries.rank(key, entry))?, entry, group })
    }

    pub(super) fn promised(self) -> impl Iterator<Item = Waiter<'a>> {
        self.entries.promised().iter().filter_map(move |rank| self.waiter(&rank.key))
    }
}
