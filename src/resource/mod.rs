//! The `QueuedResource` controller: all the code that can leak a TPU or delete the wrong one.
//!
//! [`decide`] is a pure function that names the next step. [`shell`] carries steps out in a
//! [`shell::ResourceEnvironment`], and [`controller`] is the environment of a running operator.

pub mod controller;
mod decide;
mod events;
pub mod identity;
mod lost_owner;
pub mod memory;
pub mod metadata;
mod metrics;
pub mod redact;
mod reports;
mod retained;
pub mod shell;
mod zone_metrics;

use crate::{api::status::Status, cloud::lifecycle::Lifecycle};

/// Whether the request was ACTIVE when its state was last recorded.
fn shows_active(status: &Status) -> bool {
    status.state.as_ref().map(Lifecycle::of) == Some(Lifecycle::Running)
}
