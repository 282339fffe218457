//! The `QueuedResourceSet` controller. It gets TPUs only by creating and deleting `QueuedResource`
//! objects, and never imports `cloud`.

pub mod child;
mod children;
pub mod controller;
pub mod decide;
mod garbage;
pub mod index;
pub mod leftovers;
pub mod memory;
mod metrics;
pub mod shell;
pub mod template;

pub use crate::api::SET_LABEL;

/// On a set: with the value `true`, it asks for TPUs even while an earlier set's requests cannot be proven.
const IGNORE_LEFTOVERS_ANNOTATION: &str = "tpuq.dev/ignore-leftovers";
const REVISION_ANNOTATION: &str = "tpuq.dev/revision";
/// Says why a child was made, so that a fallback stays known as one if the set's status is lost.
const ORIGIN_ANNOTATION: &str = "tpuq.dev/origin";
/// On a child that its set found without an owner, as after a restore. It may have a request that its status does not show.
pub const TAKEN_BACK_ANNOTATION: &str = "tpuq.dev/taken-back";
