//! Paces calls that change the cloud, to stay under Google's limits for each project.

use std::{
    collections::{BTreeMap, HashMap},
    num::NonZeroU32,
};

use jiff::{SignedDuration, Timestamp};

use super::fair_queue::FairQueue;
use crate::{
    api::{key::ObjectKey, names::Project, time::after},
    cloud::Mutation,
};

/// Permits are issued evenly, but each is used a little later, after a GET. Calls may bunch by this much for that.
const BURST: SignedDuration = SignedDuration::from_secs(1);

pub struct RateLimiter {
    interval: SignedDuration,
    random: fastrand::Rng,
    buckets: BTreeMap<BucketId, Bucket>,
    tickets: HashMap<ObjectKey, Ticket>,
}

/// Creates have a limit of their own in each project, so that they never delay giving a TPU back.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct BucketId {
    project: Project,
    for_creates: bool,
}

impl BucketId {
    fn of(project: &Project, mutation: Mutation) -> Self {
        Self { project: project.clone(), for_creates: mutation == Mutation::Create }
    }
}

#[derive(Default)]
struct Bucket {
    waiting: FairQueue,
    next_permit: Timestamp,
    /// When the next call would be made, had all earlier ones kept an even pace.
    next_call: Timestamp,
}

/// An object that has asked, and not yet made its call.
struct Ticket {
    bucket: BucketId,
    mutation: Mutation,
    has_permit: bool,
}

impl RateLimiter {
    pub fn new(calls_per_minute: NonZeroU32, seed: u64) -> Self {
        let interval = SignedDuration::from_mins(1) / i32::try_from(calls_per_minute.get()).unwrap_or(i32::MAX);
        Self { interval, random: fastrand::Rng::with_seed(seed), buckets: BTreeMap::new(), tickets: HashMap::new() }
    }

    /// Whether the object may make its call now. If not, it is in the queue, and is woken in its turn.
    pub fn try_acquire(&mut self, key: &ObjectKey, project: &Project, mutation: Mutation, now: Timestamp) -> bool {
        let id = BucketId::of(project, mutation);
        if self.tickets.get(key).is_some_and(|ticket| ticket.bucket != id) {
            self.leave(key);
        }
        let had_permit = self.tickets.remove(key).is_some_and(|ticket| ticket.has_permit);
        let gap = self.gap();
        let bucket = self.buckets.entry(id.clone()).or_default();
        let is_next = had_permit || (bucket.waiting.is_empty() && now >= bucket.next_permit);
        if is_next && after(now, BURST) >= bucket.next_call {
            if !had_permit {
                bucket.next_permit = after(now, gap);
            }
            bucket.next_call = after(bucket.next_call.max(now), self.interval);
            return true;
        }
        if had_permit {
            bucket.waiting.push_front(key);
        } else {
            bucket.waiting.push_back(key);
        }
        self.tickets.insert(key.clone(), Ticket { bucket: id, mutation, has_permit: false });
        false
    }

    /// The call for which the object is waiting in the queue.
    pub fn queued_for(&self, key: &ObjectKey) -> Option<Mutation> {
        self.tickets.get(key).filter(|ticket| !ticket.has_permit).map(|ticket| ticket.mutation)
    }

    /// Gives up the object's place or permit.
    pub fn leave(&mut self, key: &ObjectKey) {
        if let Some(ticket) = self.tickets.remove(key)
            && let Some(bucket) = self.buckets.get_mut(&ticket.bucket)
        {
            bucket.waiting.remove(key);
        }
    }

    /// Google says that we are too fast, perhaps because others use the project too.
    pub fn pause_until(&mut self, project: &Project, mutation: Mutation, until: Timestamp) {
        let bucket = self.buckets.entry(BucketId::of(project, mutation)).or_default();
        bucket.next_permit = bucket.next_permit.max(until);
    }

    /// Issues the permits that are due, and returns who has got them.
    pub(super) fn take_due(&mut self, now: Timestamp) -> Vec<ObjectKey> {
        let next_permit = after(now, self.gap());
        let mut admitted = Vec::new();
        for bucket in self.buckets.values_mut() {
            if bucket.due().is_some_and(|due| due <= now)
                && let Some(key) = bucket.waiting.pop()
                && let Some(ticket) = self.tickets.get_mut(&key)
            {
                bucket.next_permit = next_permit;
                ticket.has_permit = true;
                admitted.push(key);
            }
        }
        admitted
    }

    pub(super) fn next_due(&self) -> Option<Timestamp> {
        self.buckets.values().filter_map(Bucket::due).min()
    }

    /// The time between two permits. The jitter only lengthens it.
    fn gap(&mut self) -> SignedDuration {
        self.interval + self.interval * self.random.i32(0..=100) / 1000
    }
}

impl Bucket {
    fn due(&self) -> Option<Timestamp> {
        if self.waiting.is_empty() {
            return None;
        }
        Some(self.next_permit.max(after(self.next_call, -BURST)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(seconds: i64) -> Timestamp {
        Timestamp::from_second(2_000_000_000 + seconds).unwrap()
    }

    fn key(namespace: &str, name: usize) -> ObjectKey {
        ObjectKey::new(namespace, &name.to_string(), "")
    }

    /// One call in ten seconds.
    fn limiter() -> RateLimiter {
        RateLimiter::new(NonZeroU32::new(6).unwrap(), 1)
    }

    fn create(limiter: &mut RateLimiter, key: &ObjectKey, now: Timestamp) -> bool {
        limiter.try_acquire(key, &"p".parse().unwrap(), Mutation::Create, now)
    }

    #[test]
    fn namespaces_are_woken_in_turn_at_an_even_pace() {
        let mut limiter = limiter();
        limiter.pause_until(&"p".parse().unwrap(), Mutation::Create, at(100));
        for key in [key("a", 1), key("a", 2), key("a", 3), key("b", 1), key("b", 2)] {
            assert!(!create(&mut limiter, &key, at(0)));
        }
        assert!(limiter.take_due(at(99)).is_empty());

        let (mut order, mut times) = (Vec::new(), Vec::new());
        while let Some(now) = limiter.next_due() {
            let woken = limiter.take_due(now).remove(0);
            assert!(create(&mut limiter, &woken, now));
            order.push(woken.to_string());
            times.push(now);
        }
        assert_eq!(order, ["a/1", "b/1", "a/2", "b/2", "a/3"]);
        assert_eq!(times[0], at(100));
        for pair in times.windows(2) {
            assert!((10..=11).contains(&pair[1].duration_since(pair[0]).as_secs()), "{pair:?}");
        }
    }

    #[test]
    fn a_queue_of_creates_delays_neither_deletes_nor_other_projects() {
        let mut limiter = limiter();
        assert!(create(&mut limiter, &key("a", 1), at(0)));
        assert!(!create(&mut limiter, &key("a", 2), at(0)));
        assert!(limiter.try_acquire(&key("a", 3), &"p".parse().unwrap(), Mutation::Delete, at(0)));
        assert!(limiter.try_acquire(&key("a", 4), &"q".parse().unwrap(), Mutation::Create, at(0)));
    }

    #[test]
    fn nobody_passes_the_queue_and_one_that_leaves_uses_no_turn() {
        let mut limiter = limiter();
        assert!(create(&mut limiter, &key("a", 1), at(0)));
        assert!(!create(&mut limiter, &key("a", 2), at(0)));
        assert!(!create(&mut limiter, &key("a", 3), at(20)));
        assert_eq!(limiter.queued_for(&key("a", 2)), Some(Mutation::Create));
        limiter.leave(&key("a", 2));
        assert_eq!(limiter.take_due(at(20)), [key("a", 3)]);
        assert_eq!(limiter.queued_for(&key("a", 3)), None);
    }

    #[test]
    fn permits_that_are_used_late_do_not_make_a_burst() {
        let mut limiter = limiter();
        for name in 0..4 {
            create(&mut limiter, &key("a", name), at(0));
        }
        assert_eq!(limiter.take_due(at(20)), [key("a", 1)]);
        assert_eq!(limiter.take_due(at(40)), [key("a", 2)]);
        assert!(create(&mut limiter, &key("a", 1), at(45)));
        assert!(!create(&mut limiter, &key("a", 2), at(45)));
        assert_eq!(limiter.take_due(at(55)), [key("a", 2)], "it is still ahead of the one that has had no permit");
    }
}
