//! Files in, text out. Control characters and invisible ones are escaped in all text that is not tpuq's own.

use std::{
    fmt::Display,
    io::{self, Write},
    path::Path,
};

use anyhow::Context;
use comfy_table::{Table, presets::NOTHING};
use jiff::SignedDuration;
use serde::{Serialize, de::DeserializeOwned};

use super::Exit;
use crate::{
    kube::error::KubeError,
    text::{error_chain, escape_unprintable},
};

/// Writes a result to stdout. A reader that has seen enough, such as `head`, is not an error.
pub fn print(text: &str) -> anyhow::Result<()> {
    write_stdout(&escape_unprintable(text)).map(drop)
}

/// For text whose only control characters are tpuq's own. Returns whether anyone still reads.
pub fn write_stdout(text: &str) -> anyhow::Result<bool> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(false),
        result => result.map(|()| true).context("cannot write to stdout"),
    }
}

pub const IF_SERVED: &str = "If scripts/serve runs it, start that again: its TPUs bill meanwhile.";

/// Writes a line to stderr. Unlike `eprintln!`, it does not panic if that is closed.
pub fn note(line: impl Display) {
    drop(io::stderr().write_all(escape_unprintable(&format!("{line}\n")).as_bytes()));
}

/// For a cell or a status line, which text must not break out of.
pub fn one_line(text: &str) -> String {
    escape_unprintable(&text.replace(['\n', '\t'], " "))
}

pub(super) fn fail(error: &anyhow::Error, exit: Exit) -> Exit {
    note(format_args!("error: {}", error_chain(error.as_ref())));
    if error.chain().any(|cause| matches!(cause.downcast_ref(), Some(KubeError::Unreachable(_)))) {
        note(format_args!(
            "The cluster does not answer. {IF_SERVED} Otherwise see --context, and `kubectl cluster-info`."
        ));
    }
    exit
}

/// A table as kubectl prints one.
pub fn columns(rows: &[impl AsRef<[String]>]) -> String {
    let mut table = Table::new();
    table.load_style(NOTHING);
    for row in rows {
        table.add_row(row.as_ref().iter().map(|cell| one_line(cell)));
    }
    for column in table.column_iter_mut() {
        column.set_padding((0, 3));
    }
    table.trim_fmt() + "\n"
}

/// A length of time in its two largest units, such as `3d4h`.
pub fn age(age: SignedDuration) -> String {
    let seconds = age.as_secs().max(0);
    let (minutes, hours, days) = (seconds / 60, seconds / 3600, seconds / 86_400);
    if days > 0 {
        format!("{days}d{}h", hours % 24)
    } else if hours > 0 {
        format!("{hours}h{}m", minutes % 60)
    } else if minutes > 0 {
        format!("{minutes}m{}s", seconds % 60)
    } else {
        format!("{seconds}s")
    }
}

pub fn yaml_documents(documents: &[impl Serialize]) -> anyhow::Result<String> {
    let each: Result<Vec<_>, _> = documents.iter().map(serde_saphyr::to_string).collect();
    Ok(each?.join("---\n"))
}

pub fn read_yaml<T: DeserializeOwned>(path: &Path) -> anyhow::Result<T> {
    let file = std::fs::File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
    serde_saphyr::from_reader(file).with_context(|| format!("{} is not valid", path.display()))
}
