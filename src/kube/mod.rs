//! The Kubernetes side: the client, watches, the controller runner and the Lease. It imports no controller.

pub mod cache;
pub mod client;
pub mod error;
#[cfg(test)]
mod fence_tests;
pub mod leader;
mod merge_patch;
pub mod object_api;
pub mod retry;
pub mod runner;
pub mod watch;
pub mod work_queue;
