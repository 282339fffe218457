//! Rewrites gcloud's command-line syntax into a form that clap can parse.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use clap::{Arg, ArgAction, Command, error::ContextKind};
use serde_json::Value;

use crate::import::{
    Notes,
    input::{self, MIB},
};

/// The flags of gcloud itself that take no value. They do not affect the request.
const GLOBAL_SWITCHES: [&str; 5] = ["async", "quiet", "log-http", "user-output-enabled", "q"];
/// The flags of gcloud itself that take a value. They do not affect the request.
const GLOBAL_OPTIONS: [&str; 10] = [
    "access-token-file",
    "account",
    "billing-project",
    "configuration",
    "flatten",
    "format",
    "impersonate-service-account",
    "trace-token",
    "verbosity",
    "http-timeout",
];
const MOST_FLAGS_FILES: usize = 100;
const LARGEST_FLAGS_FILE: usize = MIB;
/// A flag that only one of the two commands has, and the nearest that the other has.
const COUNTERPARTS: [(&str, &str); 4] = [
    ("version", "runtime-version"),
    ("runtime-version", "version"),
    ("preemptible", "spot"),
    ("best-effort", "preemptible"),
];

/// Writes each flag as `--flag` or `--flag=value`, expands `--flags-file`, and leaves out gcloud's global flags.
/// `group` is the word before `create`, for messages.
pub fn normalize(arguments: &[String], command: &Command, group: &str, notes: &mut Notes) -> Result<Vec<String>> {
    let action = |name: &str| command.get_arguments().find(|arg| arg.get_long() == Some(name)).map(Arg::get_action);
    let is_switch =
        |name: &str| GLOBAL_SWITCHES.contains(&name) || action(name).is_some_and(|action| !action.takes_values());
    // A stack, with the next argument on top.
    let mut pending: Vec<_> = arguments.iter().rev().cloned().collect();
    let mut normalized = Vec::<String>::new();
    let mut files_read = 0;
    while let Some(argument) = pending.pop() {
        if !argument.starts_with('-') {
            normalized.push(argument);
            continue;
        }
        let (written, mut value) = match argument.split_once('=') {
            Some((written, value)) => (written, Some(value.to_owned())),
            None => (argument.as_str(), None),
        };
        let name = written.strip_prefix("--").unwrap_or(&written[1..]);
        let (name, is_negated) = match name.strip_prefix("no-") {
            Some(switch) if is_switch(switch) => (switch, true),
            _ => (name, false),
        };
        let is_global = GLOBAL_SWITCHES.contains(&name) || GLOBAL_OPTIONS.contains(&name);
        if !is_global && action(name).is_none() && name != "flags-file" {
            bail!("gcloud's {group} create has no flag {written}; {}", suggestion(name, command));
        }
        if value.is_none() && !is_switch(name) {
            match pending.pop() {
                Some(next) if !next.starts_with("--") => value = Some(next),
                _ => bail!("--{name} needs a value"),
            }
        }

        if name == "flags-file" {
            files_read += 1;
            ensure!(files_read < MOST_FLAGS_FILES, "--flags-file includes itself");
            pending.extend(read_flags_file(Path::new(&value.unwrap_or_default()))?.into_iter().rev());
        } else if is_global {
            let hint = match name {
                "impersonate-service-account" => "; the operator takes that from a grant's impersonate",
                "configuration" => "; if it sets the project, add --project",
                _ => "",
            };
            notes.push(format!("{written} is not part of the request, and is left out{hint}"));
        } else {
            let flag = format!("--{name}");
            let may_repeat = matches!(action(name), Some(ArgAction::Append));
            if !may_repeat
                && let Some(earlier) = normalized.iter().position(|other| other.split('=').next() == Some(&flag))
            {
                normalized.remove(earlier);
                notes.push(format!("{flag} is given twice; as in gcloud, the last one counts"));
            }
            match value {
                _ if is_negated => {}
                Some(value) => normalized.push(format!("{flag}={value}")),
                None => normalized.push(flag),
            }
        }
    }
    Ok(normalized)
}

/// What to do about a flag that the command does not have.
fn suggestion(unknown: &str, command: &Command) -> String {
    if let Some((_, counterpart)) = COUNTERPARTS.iter().find(|(flag, _)| *flag == unknown) {
        return format!("did you mean --{counterpart}?");
    }
    let error = command.clone().try_get_matches_from([format!("--{unknown}")]).err();
    let similar = error.as_ref().and_then(|error| error.get(ContextKind::SuggestedArg));
    match (unknown, similar) {
        ("set", _) => "write it before the --".into(),
        (_, Some(similar)) => format!("did you mean {similar}?"),
        (_, None) => "remove it".into(),
    }
}

/// The file holds a YAML map of flags, or a list of such maps.
fn read_flags_file(path: &Path) -> Result<Vec<String>> {
    let context = || format!("cannot use {}", path.display());
    let Some(bytes) = input::read(path, LARGEST_FLAGS_FILE)? else {
        bail!("{}: a flags file may have {} MiB at most", context(), LARGEST_FLAGS_FILE / MIB);
    };
    let text = input::decode(&bytes).with_context(context)?;
    let mut arguments = Vec::new();
    for document in input::documents(&text).with_context(context)? {
        let groups = match document {
            Value::Array(groups) => groups,
            group => vec![group],
        };
        for group in groups {
            let flags = group.as_object().with_context(|| format!("{} is not a map of flags", path.display()))?;
            for (flag, value) in flags {
                arguments.push(as_argument(flag, value).with_context(context)?);
            }
        }
    }
    Ok(arguments)
}

fn as_argument(flag: &str, value: &Value) -> Result<String> {
    // Only a string is sure to keep its spelling: YAML turns 1.10 into 1.1.
    let text =
        |value: &Value| value.as_str().map(String::from).with_context(|| format!("put the values of {flag} in quotes"));
    let mut items = Vec::new();
    match value {
        Value::Null | Value::Bool(true) => return Ok(flag.into()),
        Value::Bool(false) => bail!("gcloud takes \"{flag}: false\" for true; remove it"),
        Value::Number(count) if flag == "--node-count" => return Ok(format!("{flag}={count}")),
        Value::Number(_) | Value::String(_) => return Ok(format!("{flag}={}", text(value)?)),
        Value::Array(list) => {
            for item in list {
                items.push(text(item)?);
            }
        }
        Value::Object(entries) => {
            for (key, entry) in entries {
                let entry = entry.as_str().with_context(|| format!("put the value of {key:?} in {flag} in quotes"))?;
                items.push(format!("{key}={entry}"));
            }
        }
    }
    // The items may hold commas, so they are joined with ASCII's unit separator.
    Ok(format!("{flag}=^\u{1f}^{}", items.join("\u{1f}")))
}
