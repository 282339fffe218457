//! When this leader last confirmed the status of each child with Google.
//!
//! A stored status may be hours old: the operator was down, or a list hangs. So before a set gives a TPU up, or a Job
//! starts a Pod, it looks here. If the reading is too old it asks for a new one, and looks again soon.

use std::{
    collections::HashMap,
    hash::{DefaultHasher, Hash, Hasher},
};

use jiff::{SignedDuration, Timestamp};

use crate::{
    api::{conditions::SYNCED, key::ObjectKey, status::Status, time::after},
    policy::Policy,
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Freshness {
    /// This leader has not seen Google show what the status says.
    #[default]
    Unread,
    Read(Reading),
    /// Google cannot be read, and the status says so.
    Failing,
}

/// For a status without a request, a reading proves that there is none and that none is on its way.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reading {
    /// When the read began.
    pub at: Timestamp,
}

impl Freshness {
    pub fn is_read_since(self, time: Timestamp) -> bool {
        matches!(self, Self::Read(reading) if reading.at >= time)
    }
}

/// The status of `child` is wanted as of `since`, or later.
#[derive(Clone, Debug, PartialEq)]
pub struct ReadRequest {
    pub child: ObjectKey,
    pub since: Timestamp,
}

pub struct Readings {
    poll: SignedDuration,
    /// Each with the digest of the status that it confirms.
    confirmed: HashMap<ObjectKey, (u64, Reading)>,
    /// The time that is asked for, and when the request lapses.
    requests: HashMap<ObjectKey, (Timestamp, Timestamp)>,
    to_wake: Vec<ObjectKey>,
}

impl Readings {
    pub fn new(policy: &Policy) -> Self {
        Self { poll: policy.poll_interval, confirmed: HashMap::new(), requests: HashMap::new(), to_wake: Vec::new() }
    }

    /// Of this version of the child's status. A cache may show an older one than was confirmed.
    pub fn freshness(&self, child: &ObjectKey, status: &Status) -> Freshness {
        match self.confirmed.get(child) {
            _ if status.conditions.is_false(SYNCED) => Freshness::Failing,
            Some((confirmed, reading)) if *confirmed == digest(status) => Freshness::Read(*reading),
            Some(_) | None => Freshness::Unread,
        }
    }

    pub fn record(&mut self, child: &ObjectKey, status: &Status, reading: Reading) {
        self.confirmed.insert(child.clone(), (digest(status), reading));
    }

    /// A create is about to be sent, so it is no longer known that the child has no request.
    pub(super) fn revoke(&mut self, child: &ObjectKey) {
        self.confirmed.remove(child);
    }

    /// Returns when to look again. A request that is not repeated by then soon lapses.
    pub fn ask(&mut self, requests: &[ReadRequest], now: Timestamp) -> Option<Timestamp> {
        for ReadRequest { child, since } in requests {
            let earlier = self.wanted_since(child, now);
            if earlier < Some(*since) {
                self.to_wake.push(child.clone());
            }
            self.requests.insert(child.clone(), (earlier.unwrap_or(*since).max(*since), after(now, self.poll * 2)));
        }
        if requests.is_empty() { None } else { Some(after(now, self.poll / 5)) }
    }

    pub fn wanted_since(&self, child: &ObjectKey, now: Timestamp) -> Option<Timestamp> {
        let (since, lapses_at) = self.requests.get(child)?;
        (now < *lapses_at).then_some(*since)
    }

    pub(super) fn forget(&mut self, child: &ObjectKey) {
        self.confirmed.remove(child);
        self.requests.remove(child);
    }

    pub(super) fn take_due(&mut self) -> Vec<ObjectKey> {
        std::mem::take(&mut self.to_wake)
    }

    pub fn next_due(&self) -> Option<Timestamp> {
        if self.to_wake.is_empty() { None } else { Some(Timestamp::UNIX_EPOCH) }
    }
}

/// Of what the status says about the cloud.
fn digest(status: &Status) -> u64 {
    let mut hasher = DefaultHasher::new();
    if let Some(state) = &status.state {
        (status.create_time, &state.state, status.phase).hash(&mut hasher);
    }
    for node in &status.nodes {
        (&node.state, &node.health, &node.internal_ips).hash(&mut hasher);
    }
    hasher.finish()
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    fn at(seconds: i64) -> Timestamp {
        Timestamp::from_second(seconds).unwrap()
    }

    #[test]
    fn a_reading_confirms_only_the_status_that_it_was_made_for() {
        let in_state = |state: &str| from_value::<Status>(json!({"state": {"state": state}})).unwrap();
        let (child, reading) = (ObjectKey::new("n", "a", "u"), Reading { at: at(5) });
        let mut readings = Readings::new(&Policy::for_tests(at(0)));
        readings.record(&child, &in_state("ACTIVE"), reading);
        assert_eq!(readings.freshness(&child, &in_state("ACTIVE")), Freshness::Read(reading));
        assert_eq!(readings.freshness(&child, &in_state("ACCEPTED")), Freshness::Unread);
        assert_eq!(readings.freshness(&ObjectKey::new("n", "a", "next"), &in_state("ACTIVE")), Freshness::Unread);
    }

    #[test]
    fn a_request_wakes_its_child_once_and_lapses_unless_it_is_repeated() {
        let child = ObjectKey::new("n", "a", "u");
        let requests = [ReadRequest { child: child.clone(), since: at(1) }];
        let mut readings = Readings::new(&Policy::for_tests(at(0)));
        assert_eq!(readings.ask(&requests, at(1)), Some(at(3)));
        readings.ask(&requests, at(3));
        assert_eq!(readings.take_due(), std::slice::from_ref(&child));
        assert_eq!(readings.wanted_since(&child, at(22)), Some(at(1)));
        assert_eq!(readings.wanted_since(&child, at(23)), None);
    }
}
