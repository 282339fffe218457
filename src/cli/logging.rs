//! The operator's log, on stderr.

use std::io::{self, Write};

use clap::ValueEnum;
use tracing_subscriber::EnvFilter;

use super::output;

#[derive(Clone, Copy, ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

pub fn start_logging(format: LogFormat) {
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| EnvFilter::new("info,kube_client=off"));
    let logs = tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(|| LogWriter)
        .with_target(false)
        // The writer could not tell our colours from an escape sequence in Google's text.
        .with_ansi(false)
        // The library would report them with `eprintln!`, which panics when stderr cannot be written.
        .log_internal_errors(false);
    match format {
        LogFormat::Text => logs.init(),
        LogFormat::Json => logs.json().flatten_event(true).with_span_list(false).init(),
    }
}

/// Writes each event as one line without control characters, and drops one that cannot be written.
struct LogWriter;

impl Write for LogWriter {
    /// The library passes a whole event in each call.
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        output::note(String::from_utf8_lossy(event).trim_end_matches('\n').replace('\n', "\\n"));
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
