//! A Kubernetes operator for Google Cloud TPU queued resources. `docs/architecture.md` is the map.

mod admission;
mod api;
mod backoff;
mod cli;
mod cloud;
mod emulator;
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

fn main() -> std::process::ExitCode {
    cli::main()
}
