//! The flags of `gcloud [alpha] compute tpus queued-resources create`, as of version 588.

use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::{Args, CommandFactory, Parser, error::ContextKind};
use serde_json::Value;

use super::values::{Dictionary, List, Time, dictionary, duration, list, time};
use crate::{
    api::{
        names::{CloudId, Project, Zone},
        time::DurationSpec,
    },
    import::{Notes, input},
};

const COMMAND: [&str; 4] = ["compute", "tpus", "queued-resources", "create"];
/// gcloud's own flags, which do not bear on the request. The first few take no value.
const SWITCHES: [&str; 5] = ["async", "quiet", "log-http", "user-output-enabled", "q"];
const SETTINGS: [&str; 10] = [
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

#[derive(Parser)]
#[command(no_binary_name = true, disable_help_flag = true, args_override_self = true)]
pub struct Flags {
    words: Vec<String>,
    #[arg(long)]
    pub project: Option<Project>,
    #[arg(long)]
    pub zone: Option<Zone>,
    #[arg(long, conflicts_with = "node_count")]
    pub node_id: Option<CloudId>,
    #[arg(long)]
    pub node_count: Option<i32>,
    #[arg(long, requires = "node_count", conflicts_with = "node_id")]
    pub node_prefix: Option<CloudId>,
    #[arg(long, requires = "node_count", conflicts_with = "node_id")]
    pub workload_type: Option<String>,
    #[command(flatten)]
    pub tier: Tier,
    #[command(flatten)]
    pub window: Window,
    #[command(flatten)]
    pub node: Node,
    #[arg(long, value_parser = duration)]
    pub max_run_duration: Option<DurationSpec>,
}

#[derive(Args)]
#[expect(clippy::struct_excessive_bools, reason = "gcloud's flags")]
pub struct Tier {
    #[arg(long)]
    pub spot: bool,
    #[arg(long)]
    pub best_effort: bool,
    #[arg(long)]
    pub guaranteed: bool,
    #[arg(long)]
    pub reserved: bool,
    #[arg(long, value_parser = duration)]
    pub min_duration: Option<DurationSpec>,
    #[arg(long)]
    pub provisioning_model: Option<String>,
    #[arg(long, group = "source")]
    pub reservation: Option<String>,
    #[arg(long, group = "source")]
    pub reservation_host_project: Option<String>,
    #[arg(long, group = "source")]
    pub reservation_host_folder: Option<String>,
    #[arg(long, group = "source")]
    pub reservation_host_organization: Option<String>,
}

#[derive(Args)]
#[expect(clippy::struct_field_names, reason = "gcloud's flags")]
pub struct Window {
    #[arg(long, value_parser = duration, conflicts_with = "valid_after_time")]
    pub valid_after_duration: Option<DurationSpec>,
    #[arg(long, value_parser = time)]
    pub valid_after_time: Option<Time>,
    #[arg(long, value_parser = duration, conflicts_with = "valid_until_time")]
    pub valid_until_duration: Option<DurationSpec>,
    #[arg(long, value_parser = time)]
    pub valid_until_time: Option<Time>,
}

#[derive(Args)]
pub struct Node {
    #[arg(long, required_unless_present = "type", conflicts_with_all = ["type", "topology"])]
    pub accelerator_type: Option<String>,
    #[arg(long, requires = "topology")]
    pub r#type: Option<String>,
    #[arg(long)]
    pub topology: Option<String>,
    #[arg(long)]
    pub runtime_version: String,
    #[arg(long)]
    pub description: Option<String>,
    #[arg(long)]
    pub network: Option<String>,
    #[arg(long)]
    pub subnetwork: Option<String>,
    #[arg(long)]
    pub internal_ips: bool,
    #[arg(long, value_parser = dictionary, conflicts_with_all = ["network", "subnetwork", "internal_ips"])]
    pub network_config: Vec<Dictionary>,
    #[arg(long)]
    pub range: Option<String>,
    #[arg(long)]
    pub service_account: Option<String>,
    #[arg(long, value_parser = list)]
    pub scopes: Option<List>,
    #[arg(long, value_parser = list)]
    pub tags: Option<List>,
    #[arg(long, value_parser = dictionary)]
    pub labels: Option<Dictionary>,
    #[arg(long, value_parser = dictionary)]
    pub metadata: Option<Dictionary>,
    #[arg(long, value_parser = dictionary)]
    pub metadata_from_file: Option<Dictionary>,
    #[arg(long, value_parser = dictionary)]
    pub data_disk: Vec<Dictionary>,
    #[arg(long, value_parser = dictionary)]
    pub boot_disk: Option<Dictionary>,
    #[arg(long)]
    pub shielded_secure_boot: bool,
    #[arg(long)]
    pub autocheckpoint_enabled: bool,
}

impl Flags {
    pub fn read(arguments: &[String], notes: &mut Notes) -> Result<Self> {
        // First, since another command's flags would only be called unknown.
        ensure!(COMMAND.iter().all(|word| arguments.iter().any(|it| it == word)), "{}", only_create());
        let setting = |(flag, variable)| {
            std::env::var(variable).ok().filter(|it| !it.is_empty()).map(|it| format!("{flag}={it}"))
        };
        let settings = [("--project", "CLOUDSDK_CORE_PROJECT"), ("--zone", "CLOUDSDK_COMPUTE_ZONE")]
            .into_iter()
            .filter_map(setting);
        let flags = Self::try_parse_from(settings.chain(plain(arguments, notes)?)).map_err(|error| {
            let text = error.to_string();
            let cause = text.trim_start_matches("error: ").split("\n\nUsage:").next().unwrap_or_default();
            let cause = cause.split("\n\nFor more").next().unwrap_or_default().split_whitespace().collect::<Vec<_>>();
            anyhow!("{}", cause.join(" "))
        })?;
        flags.id()?;
        Ok(flags)
    }

    pub fn is_alpha(&self) -> bool {
        self.words.iter().rev().skip(1).any(|word| word == "alpha")
    }

    /// The request's ID, or its full name.
    pub fn id(&self) -> Result<&str> {
        let is_lead =
            |word: &&String| matches!(word.rsplit('/').next(), Some("gcloud" | "gcloud.cmd" | "alpha" | "beta"));
        let words: Vec<_> = self.words.iter().skip_while(is_lead).map(String::as_str).collect();
        match words.strip_prefix(&COMMAND[..]) {
            Some([id]) => Ok(id),
            Some([]) => bail!("the command names no request; write its ID after \"create\""),
            Some(several) => bail!("the command has several IDs, {several:?}; is a flag or a pair of quotes missing?"),
            None => bail!("{}", only_create()),
        }
    }
}

fn only_create() -> String {
    format!(
        "only `gcloud [alpha] {} ID ...` can be imported; write it after --, without quotes around it",
        COMMAND.join(" ")
    )
}

/// The arguments as clap can take them: each flag as `--flag` or `--flag=value`, and none of gcloud's own.
fn plain(arguments: &[String], notes: &mut Notes) -> Result<Vec<String>> {
    let command = Flags::command();
    let action = |name: &str| command.get_arguments().find(|it| it.get_long() == Some(name)).map(clap::Arg::get_action);
    let is_switch = |name: &str| SWITCHES.contains(&name) || action(name).is_some_and(|it| !it.takes_values());
    let mut pending: Vec<_> = arguments.iter().rev().cloned().collect();
    let (mut plain, mut files_read) = (Vec::<String>::new(), 0);
    while let Some(argument) = pending.pop() {
        let Some(flag) = argument.strip_prefix("--").or(argument.strip_prefix('-')) else {
            plain.push(argument);
            continue;
        };
        let (name, value) = flag.split_once('=').map_or((flag, None), |(name, value)| (name, Some(value.to_owned())));
        let given = argument.split('=').next().unwrap_or_default();
        let negated = name.strip_prefix("no-").filter(|name| is_switch(name));
        let name = negated.unwrap_or(name);
        let ignored = SWITCHES.contains(&name) || SETTINGS.contains(&name);
        if !ignored && action(name).is_none() && name != "flags-file" {
            bail!("gcloud's create has no flag {given}; {}", instead_of(name));
        }
        let value = if is_switch(name) || value.is_some() {
            value
        } else {
            Some(
                pending
                    .pop()
                    .filter(|next| !next.starts_with("--"))
                    .with_context(|| format!("--{name} needs a value"))?,
            )
        };
        if name == "flags-file" {
            files_read += 1;
            ensure!(files_read < 100, "--flags-file includes itself");
            pending.extend(flags_file(Path::new(&value.unwrap_or_default()))?.into_iter().rev());
        } else if ignored {
            let hint = match name {
                "impersonate-service-account" => "; the operator takes that from a grant's impersonate",
                "configuration" => "; if it sets the project, add --project",
                _ => "",
            };
            notes.push(format!("{given} is not part of the request, and is left out{hint}"));
        } else {
            let repeats = matches!(action(name), Some(clap::ArgAction::Append));
            let before = plain.len();
            plain.retain(|earlier| repeats || earlier.split('=').next() != Some(&format!("--{name}")));
            notes.extend(
                (plain.len() < before).then(|| format!("--{name} is given twice; as in gcloud, the last one counts")),
            );
            let flag = value.map_or_else(|| format!("--{name}"), |value| format!("--{name}={value}"));
            plain.extend(negated.is_none().then_some(flag));
        }
    }
    Ok(plain)
}

fn instead_of(unknown: &str) -> String {
    let error = Flags::try_parse_from([format!("--{unknown}")]).err();
    match (unknown, error.as_ref().and_then(|error| error.get(ContextKind::SuggestedArg))) {
        ("set", _) => "write it before the --".into(),
        ("preemptible", _) => "did you mean --spot?".into(),
        (_, Some(alike)) => format!("did you mean {alike}?"),
        (_, None) => "remove it".into(),
    }
}

/// A YAML map of flags, or a list of such maps.
fn flags_file(path: &Path) -> Result<Vec<String>> {
    let documents = input::documents(&input::read(path)?).with_context(|| format!("cannot use {}", path.display()))?;
    let mut arguments = Vec::new();
    for group in documents.iter().flat_map(|it| it.as_array().map_or(std::slice::from_ref(it), Vec::as_slice)) {
        for (flag, value) in group.as_object().with_context(|| format!("{} is not a map of flags", path.display()))? {
            arguments.push(as_argument(flag, value).with_context(|| format!("cannot use {}", path.display()))?);
        }
    }
    Ok(arguments)
}

fn as_argument(flag: &str, value: &Value) -> Result<String> {
    // YAML would have changed the spelling of anything else, such as 1.10.
    let text =
        |value: &Value| value.as_str().map(String::from).with_context(|| format!("put the values of {flag} in quotes"));
    // With a separator that no value holds.
    let joined = |items: Result<Vec<String>>| Ok(format!("{flag}=^\u{1f}^{}", items?.join("\u{1f}")));
    match value {
        Value::Null | Value::Bool(true) => Ok(flag.into()),
        Value::Bool(false) => bail!("gcloud takes \"{flag}: false\" for true; remove it"),
        Value::Number(count) if flag == "--node-count" => Ok(format!("{flag}={count}")),
        Value::Array(items) => joined(items.iter().map(text).collect()),
        Value::Object(entries) => joined(entries.iter().map(|(key, it)| Ok(format!("{key}={}", text(it)?))).collect()),
        _ => Ok(format!("{flag}={}", text(value)?)),
    }
}
