//! A quota of Google's that has refused a create. Only one request at a time then tries it.

use jiff::{SignedDuration, Timestamp};

use super::entry::Promise;
use crate::api::{key::ObjectKey, time::after};

/// The first in line may be larger than the whole quota, and Google's answer does not say.
const REFUSALS_BEFORE_THE_SMALLEST_TRIES: u32 = 30;
/// How long it is believed that the project has none of the quota. A full `ChipQuota` allows no try that would tell.
const POLLS_OF_BELIEF: i32 = 30;
/// The same, once chips have been taken back in vain.
const BELIEF_AFTER_AN_EVICTION: SignedDuration = SignedDuration::from_hours(24);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shortage {
    InUse,
    NoQuota,
}

pub struct Refusal {
    pub shortage: Shortage,
    /// Until then, only chips that we have freed are worth a try.
    pub next_try: Timestamp,
    /// Until then, nobody gives way to a request that the project has no quota for.
    pub believed_until: Timestamp,
    freed_chips: i64,
    trying: Option<Try>,
    /// Of the first in line, in a row.
    refusals: u32,
    smallest_is_next: bool,
}

struct Try {
    key: ObjectKey,
    is_the_smallest: bool,
    /// The freed chips that were left when it began. A refusal shows that they are gone too.
    freed_before: i64,
}

impl Refusal {
    /// With a try due at once.
    pub fn new(shortage: Shortage) -> Self {
        let (next_try, believed_until) = (Timestamp::MIN, Timestamp::MIN);
        Self { shortage, next_try, believed_until, freed_chips: 0, trying: None, refusals: 0, smallest_is_next: false }
    }

    /// Google has refused a request that had this promise.
    pub fn believe(&mut self, shortage: Shortage, promise: Promise, now: Timestamp, poll: SignedDuration) {
        self.shortage = shortage;
        if shortage == Shortage::NoQuota {
            let span = if promise == Promise::Spent { BELIEF_AFTER_AN_EVICTION } else { poll * POLLS_OF_BELIEF };
            self.believed_until = self.believed_until.max(after(now, span));
        }
    }

    pub fn is_being_tried(&self) -> bool {
        self.trying.is_some()
    }

    pub fn is_tried_by(&self, key: &ObjectKey) -> bool {
        self.trying.as_ref().is_some_and(|it| it.key == *key)
    }

    pub fn is_worth_a_try(&self, chips: i64, now: Timestamp) -> bool {
        !self.is_being_tried() && (now >= self.next_try || chips.max(1) <= self.freed_chips)
    }

    pub fn wants_the_smallest(&self) -> bool {
        self.smallest_is_next
    }

    pub fn record_freed(&mut self, chips: i64) {
        self.freed_chips = self.freed_chips.saturating_add(chips);
    }

    pub fn begin_try(&mut self, key: &ObjectKey, chips: i64) {
        self.freed_chips = (self.freed_chips - chips).max(0);
        let is_the_smallest = std::mem::take(&mut self.smallest_is_next);
        self.trying = Some(Try { key: key.clone(), is_the_smallest, freed_before: self.freed_chips });
    }

    pub fn record_accepted(&mut self, key: &ObjectKey) {
        let Some(accepted) = self.take_try(key) else { return };
        // So the project has this quota after all, and chips that are taken back can be used.
        self.shortage = Shortage::InUse;
        if !accepted.is_the_smallest {
            self.refusals = 0;
        }
    }

    pub fn record_refused(&mut self, key: &ObjectKey, now: Timestamp, poll: SignedDuration) {
        self.next_try = after(now, poll);
        let Some(refused) = self.take_try(key) else { return };
        self.freed_chips = (self.freed_chips - refused.freed_before).max(0);
        if !refused.is_the_smallest {
            self.refusals = self.refusals.saturating_add(1);
            self.smallest_is_next = self.refusals >= REFUSALS_BEFORE_THE_SMALLEST_TRIES;
        }
    }

    /// The try has ended with no word on the quota.
    pub fn abandon_try(&mut self, key: &ObjectKey) {
        self.take_try(key);
    }

    fn take_try(&mut self, key: &ObjectKey) -> Option<Try> {
        self.trying.take_if(|it| it.key == *key)
    }
}
