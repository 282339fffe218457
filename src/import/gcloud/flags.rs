//! The flags of `gcloud [alpha] compute tpus queued-resources create`, as of version 588.

use anyhow::{Result, anyhow, bail, ensure};
use clap::{Args, CommandFactory, Parser};

use super::{
    arguments,
    values::{Dictionary, ListValue, TimeValue, dictionary, duration, list, time},
};
use crate::{
    api::{
        names::{CloudId, Project, Zone},
        time::DurationSpec,
    },
    import::Notes,
};

const COMMAND: [&str; 4] = ["compute", "tpus", "queued-resources", "create"];

#[derive(Parser)]
#[command(no_binary_name = true, disable_help_flag = true, args_override_self = true)]
pub struct CreateFlags {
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
    pub tier: TierFlags,
    #[command(flatten)]
    pub window: WindowFlags,
    #[command(flatten)]
    pub node: NodeFlags,
    #[arg(long, value_parser = duration)]
    pub max_run_duration: Option<DurationSpec>,
}

#[derive(Args)]
#[expect(clippy::struct_excessive_bools, reason = "gcloud's flags")]
pub struct TierFlags {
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
pub struct WindowFlags {
    #[arg(long, value_parser = duration, conflicts_with = "valid_after_time")]
    pub valid_after_duration: Option<DurationSpec>,
    #[arg(long, value_parser = time)]
    pub valid_after_time: Option<TimeValue>,
    #[arg(long, value_parser = duration, conflicts_with = "valid_until_time")]
    pub valid_until_duration: Option<DurationSpec>,
    #[arg(long, value_parser = time)]
    pub valid_until_time: Option<TimeValue>,
}

#[derive(Args)]
pub struct NodeFlags {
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
    pub scopes: Option<ListValue>,
    #[arg(long, value_parser = list)]
    pub tags: Option<ListValue>,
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

impl CreateFlags {
    pub fn read(arguments: &[String], notes: &mut Notes) -> Result<Self> {
        // This is checked first, because the flags of another command would only be reported as unknown.
        ensure!(COMMAND.iter().all(|word| arguments.iter().any(|argument| argument == word)), "{}", wrong_command());
        // The environment comes first, so that the command's own flags override it.
        let mut normalized = Vec::new();
        for (flag, variable) in [("--project", "CLOUDSDK_CORE_PROJECT"), ("--zone", "CLOUDSDK_COMPUTE_ZONE")] {
            if let Ok(value) = std::env::var(variable)
                && !value.is_empty()
            {
                normalized.push(format!("{flag}={value}"));
            }
        }
        normalized.extend(arguments::normalize(arguments, &Self::command(), notes)?);
        let flags = Self::try_parse_from(normalized).map_err(|error| anyhow!("{}", without_usage(&error)))?;
        flags.id()?;
        Ok(flags)
    }

    pub fn is_alpha(&self) -> bool {
        // The last word is the request's ID, which may be "alpha" too.
        self.words.iter().rev().skip(1).any(|word| word == "alpha")
    }

    /// The request's ID, or its full name.
    pub fn id(&self) -> Result<&str> {
        let is_program_or_track =
            |word: &&String| matches!(word.rsplit('/').next(), Some("gcloud" | "gcloud.cmd" | "alpha" | "beta"));
        let words: Vec<_> = self.words.iter().skip_while(is_program_or_track).map(String::as_str).collect();
        match words.strip_prefix(&COMMAND[..]) {
            Some([id]) => Ok(id),
            Some([]) => bail!("the command names no request; write its ID after \"create\""),
            Some(several) => bail!("the command has several IDs, {several:?}; is a flag or a pair of quotes missing?"),
            None => bail!("{}", wrong_command()),
        }
    }
}

fn wrong_command() -> String {
    format!(
        "only `gcloud [alpha] {} ID ...` can be imported; write it after --, without quotes around it",
        COMMAND.join(" ")
    )
}

/// clap's message on one line, without the usage text, which would describe no real program.
fn without_usage(error: &clap::Error) -> String {
    let text = error.to_string();
    let mut cause = text.trim_start_matches("error: ");
    for trailer in ["\n\nUsage:", "\n\nFor more"] {
        if let Some((before, _)) = cause.split_once(trailer) {
            cause = before;
        }
    }
    cause.split_whitespace().collect::<Vec<_>>().join(" ")
}
