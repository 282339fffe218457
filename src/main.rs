//! A Kubernetes operator for Google Cloud TPU queued resources. `docs/architecture.md` is the map.

mod api;
mod cli;
mod cloud;
mod emulator;
mod import;
mod publish;
mod resource;
mod runtime;
mod set;
#[cfg(test)]
#[path = "../tests/simulation/mod.rs"]
mod simulation;

fn main() -> std::process::ExitCode {
    cli::main()
}
