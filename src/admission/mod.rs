//! Who may go next.

pub mod claims;
pub mod rate_limiter;
