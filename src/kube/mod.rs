//! The Kubernetes side: the client, watches, the controller runner and the Lease. It imports no controller.

mod backlog;
pub mod cache;
pub mod client;
pub mod cluster;
pub mod controller;
pub mod lanes;
pub mod leader;
