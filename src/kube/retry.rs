//! When to call the API server again after an error.

use std::time::Duration;

use jiff::SignedDuration;

use super::error::KubeError;
use crate::backoff::{backoff, jitter};

const FIRST_DELAY: SignedDuration = SignedDuration::from_millis(250);
/// While the API server is away, addresses go stale, so its return has to be noticed soon.
const LONGEST_IN_AN_OUTAGE: SignedDuration = SignedDuration::from_secs(2);
const LONGEST_OTHERWISE: SignedDuration = SignedDuration::from_secs(16);

/// The failures in a row of one call.
#[derive(Clone, Copy, Default)]
pub struct Retry {
    failures: u32,
    in_outage: bool,
}

impl Retry {
    pub fn record(&mut self, error: &KubeError) {
        let in_outage = matches!(error, KubeError::Unreachable(_));
        // A server that is starting answers with errors for a moment. That must not inherit the outage's count.
        if in_outage != self.in_outage {
            self.failures = 0;
        }
        self.in_outage = in_outage;
        self.failures = self.failures.saturating_add(1);
    }

    pub fn failures(self) -> u32 {
        self.failures
    }

    pub fn delay(self) -> Duration {
        let longest = if self.in_outage { LONGEST_IN_AN_OUTAGE } else { LONGEST_OTHERWISE };
        jitter(backoff(FIRST_DELAY, longest, self.failures.saturating_sub(1)), fastrand::u64(..)).unsigned_abs()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_end_of_a_long_outage_is_noticed_within_seconds_and_a_lasting_refusal_is_not_hammered() {
        let mut retry = Retry::default();
        for _ in 0..100 {
            retry.record(&KubeError::Unreachable("connection refused".into()));
        }
        assert!(retry.delay() <= Duration::from_secs(2));
        retry.record(&KubeError::Forbidden("starting".into()));
        assert!(retry.delay() <= Duration::from_millis(250));
        for _ in 0..10 {
            retry.record(&KubeError::Forbidden("no rights".into()));
        }
        assert!(retry.delay() > Duration::from_secs(10));
    }
}
