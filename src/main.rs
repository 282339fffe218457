//! A Kubernetes operator for Google Cloud TPU queued resources. `docs/architecture.md` is the map.

#![cfg_attr(feature = "fuzz", no_main, allow(dead_code))]

mod admission;
mod api;
mod backoff;
mod cli;
mod cloud;
mod emulator;
#[cfg(any(test, feature = "fuzz"))]
#[path = "../tests/fuzz/mod.rs"]
mod fuzz;
mod import;
mod job;
mod kube;
mod metrics;
mod operator;
mod policy;
mod process;
mod publish;
mod resource;
mod set;
#[cfg(test)]
#[path = "../tests/simulation/mod.rs"]
mod simulation;
mod text;

#[cfg(not(feature = "fuzz"))]
fn main() -> std::process::ExitCode {
    cli::main()
}
