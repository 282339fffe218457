//! The `QueuedResource` controller: all the code that can leak a TPU or delete the wrong one.
//!
//! [`decide`] is a pure function that names the next step. [`shell`] carries steps out against a
//! [`shell::World`], and [`live`] is the world of a running operator.

pub mod controller;
pub mod decide;
pub mod identity;
pub mod memory;
mod metadata;
mod metrics;
pub mod orphan;
pub mod shell;
