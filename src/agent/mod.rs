//! The program on the VMs, and the protocol between it and the operator. `docs/agent.md` describes both.
//!
//! An agent runs for as long as its TPU does, through upgrades of the operator. So what the two tell each other can be
//! added to, but not changed.

pub mod message;
pub mod report;
pub mod startup;
