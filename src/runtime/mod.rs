//! What the controllers run on: configuration, the API server, leader election, metrics and shutdown.

pub mod access;
mod backlog;
pub mod cache;
pub mod cluster;
pub mod controller;
pub mod grants;
pub mod kube;
pub mod lanes;
pub mod leader;
pub mod metrics;
pub mod operator;
pub mod policy;
pub mod server;

use std::time::Duration;

use jiff::Timestamp;
use tokio::signal::unix::{SignalKind, signal};

/// Makes ring the TLS provider of every client in the process.
#[allow(deprecated, reason = "ring lacks post-quantum key exchange, but aws-lc would add minutes to each build")]
pub fn install_tls() {
    // It fails only if this was done before.
    drop(rustls::crypto::ring::default_provider().install_default());
}

/// A future that ends on SIGTERM or SIGINT.
pub fn termination() -> std::io::Result<impl Future<Output = ()>> {
    let (mut term, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = term.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

/// How long to sleep for `time`. At most an hour: timers do not follow the wall clock, and tokio's
/// cannot reach a date years away.
pub fn time_until(time: Timestamp) -> Duration {
    Duration::try_from(time.duration_since(Timestamp::now())).unwrap_or_default().min(Duration::from_hours(1))
}

/// An error with its causes, which is where libraries say what went wrong.
pub fn error_chain(error: &dyn std::error::Error) -> String {
    let mut text = error.to_string();
    for cause in std::iter::successors(error.source(), |cause| cause.source()).map(ToString::to_string) {
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    text
}
