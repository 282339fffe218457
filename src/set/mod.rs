//! The `QueuedResourceSet` controller. It gets TPUs only by creating and deleting `QueuedResource`
//! objects, and never imports `cloud`.

pub mod child;
mod children;
pub mod decide;
pub mod demand;
pub mod garbage;
pub mod index;
pub mod leftovers;
pub mod memory;
pub mod metrics;
pub mod shell;
pub mod template;

pub use crate::api::SET_LABEL;
use crate::api::{ORIGIN_ANNOTATION, REVISION_ANNOTATION, TAKEN_BACK_ANNOTATION};

/// On a set: with the value `true`, it asks for TPUs even while an earlier set's requests cannot be proven.
const IGNORE_LEFTOVERS_ANNOTATION: &str = "tpuq.dev/ignore-leftovers";
