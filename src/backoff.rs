//! Exponential back-off, for everything that tries again.

use jiff::SignedDuration;

/// `first`, doubled for each earlier retry, and at most `longest`.
pub fn backoff(first: SignedDuration, longest: SignedDuration, retries: u32) -> SignedDuration {
    first.saturating_mul(1 << retries.min(20)).min(longest)
}

/// From 75 to 100 percent of `delay`, so that things which failed together do not try again together.
pub fn jitter(delay: SignedDuration, random: u64) -> SignedDuration {
    let percent = 75 + i32::try_from(random % 26).unwrap_or_default();
    delay * percent / 100
}
