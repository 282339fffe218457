//! Who may go next. Nothing here waits or does I/O: an object asks, and if the answer is no, its reconcile
//! ends. [`Admission::take_due`] later names it, and it is woken to ask again.

pub mod claims;
pub mod concurrency;
mod fair_queue;
mod quota_waiters;
pub mod rate_limiter;

use std::num::NonZeroU32;

use jiff::Timestamp;

use self::{claims::Claims, quota_waiters::QuotaWaiters, rate_limiter::RateLimiter};
use crate::api::key::ObjectKey;

/// All that stands between a decision to change the cloud and the call.
pub struct Admission {
    pub claims: Claims,
    pub rate_limiter: RateLimiter,
    pub quota_waiters: QuotaWaiters,
}

impl Admission {
    /// `seed` is for the jitter of the rate limiter.
    pub fn new(calls_per_minute: NonZeroU32, seed: u64) -> Self {
        Self {
            claims: Claims::default(),
            rate_limiter: RateLimiter::new(calls_per_minute, seed),
            quota_waiters: QuotaWaiters::default(),
        }
    }

    /// The objects whose turn has come. The caller wakes them.
    pub fn take_due(&mut self, now: Timestamp) -> Vec<ObjectKey> {
        let mut due = self.quota_waiters.take_due();
        due.extend(self.rate_limiter.take_due(now));
        due
    }

    /// When [`Self::take_due`] will next name an object, if nothing changes meanwhile.
    pub fn next_due(&self) -> Option<Timestamp> {
        if self.quota_waiters.any_due() { Some(Timestamp::UNIX_EPOCH) } else { self.rate_limiter.next_due() }
    }

    /// The object no longer exists.
    pub fn forget(&mut self, key: &ObjectKey) {
        self.claims.set(key, None);
        self.rate_limiter.leave(key);
        self.quota_waiters.leave(key);
    }
}
