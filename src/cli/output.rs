//! Files in, text out. All text goes through [`print`] or [`note`], which escape control characters.

use std::{
    fmt::Display,
    io::{self, Write},
    path::Path,
};

use anyhow::Context;
use serde::{Serialize, de::DeserializeOwned};

use super::Exit;
use crate::text::error_chain;

/// Writes a result to stdout. A reader that has seen enough, such as `head`, is not an error.
pub fn print(text: &str) -> anyhow::Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(escape_controls(text).as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result.context("cannot write to stdout"),
    }
}

/// Writes a line to stderr. Unlike `eprintln!`, it does not panic if that is closed.
pub fn note(line: impl Display) {
    drop(io::stderr().write_all(escape_controls(&format!("{line}\n")).as_bytes()));
}

/// Keeps text from Google, a VM or a file from commanding the terminal. Line feeds and tabs stay. The form
/// `\u001b` means the same character in a quoted string of JSON or YAML, so such output keeps its meaning.
fn escape_controls(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() && !matches!(character, '\n' | '\t') {
            escaped.extend(format!("\\u{:04x}", u32::from(character)).chars());
        } else {
            escaped.push(character);
        }
    }
    escaped
}

pub(super) fn fail(error: &anyhow::Error, exit: Exit) -> Exit {
    note(format_args!("error: {}", error_chain(error.as_ref())));
    exit
}

/// A table as kubectl prints one.
pub fn columns<const N: usize>(rows: &[[String; N]]) -> String {
    let widths: [usize; N] =
        std::array::from_fn(|at| rows.iter().map(|row| row[at].len() + 3).max().unwrap_or_default());
    let line = |row: &[String; N]| {
        let cells: Vec<_> = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}")).collect();
        cells.concat().trim_end().to_owned() + "\n"
    };
    rows.iter().map(line).collect()
}

pub fn yaml_documents(documents: &[impl Serialize]) -> anyhow::Result<String> {
    let each: Result<Vec<_>, _> = documents.iter().map(serde_saphyr::to_string).collect();
    Ok(each?.join("---\n"))
}

pub fn read_yaml<T: DeserializeOwned>(path: &Path) -> anyhow::Result<T> {
    let file = std::fs::File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
    serde_saphyr::from_reader(file).with_context(|| format!("{} is not valid", path.display()))
}
