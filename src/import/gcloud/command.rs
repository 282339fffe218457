//! Tells which gcloud command the arguments are, and parses them.

use anyhow::{Result, anyhow, bail, ensure};
use clap::Parser;

use super::{
    arguments,
    flags::{CreateFlags, VmCreateFlags},
};
use crate::import::Notes;

const QUEUED_RESOURCES: &str = "queued-resources";
const TPU_VM: &str = "tpu-vm";
const WRONG_COMMAND: &str = "only `gcloud [alpha] compute tpus queued-resources create ID ...` and `tpu-vm create ID \
                             ...` can be imported; write the command after --, without quotes around it";

/// gcloud's stable track calls the API's v2, and its alpha track calls v2alpha1.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ReleaseTrack {
    Stable,
    Alpha,
}

pub struct CreateCommand {
    /// The ID of the request or node, or its full name.
    pub name: String,
    pub track: ReleaseTrack,
    pub flags: CreateFlags,
}

impl CreateCommand {
    pub fn parse(arguments: &[String], notes: &mut Notes) -> Result<Self> {
        // This is checked first, because the flags of another command would only be reported as unknown.
        let has = |word: &str| arguments.iter().any(|argument| argument == word);
        ensure!(has("compute") && has("tpus") && has("create"), WRONG_COMMAND);
        let mut after_tpus = arguments.iter().map(String::as_str).skip_while(|argument| *argument != "tpus");
        let (group, flags) = match after_tpus.find(|argument| [QUEUED_RESOURCES, TPU_VM].contains(argument)) {
            Some(TPU_VM) => (TPU_VM, parse_flags::<VmCreateFlags>(arguments, TPU_VM, notes)?.into_queued(notes)),
            Some(group) => (group, parse_flags::<CreateFlags>(arguments, group, notes)?),
            None => bail!(WRONG_COMMAND),
        };

        let words: Vec<_> = flags.target.words.iter().map(String::as_str).collect();
        let lead_length = words.iter().take_while(|word| is_program_or_track(word)).count();
        let (lead, words) = words.split_at(lead_length);
        let name = match words.strip_prefix(&["compute", "tpus", group, "create"]) {
            Some([name]) => (*name).to_owned(),
            Some([]) => bail!("the command names no request; write its ID after \"create\""),
            Some(several) => bail!("the command has several IDs, {several:?}; is a flag or a pair of quotes missing?"),
            None => bail!(WRONG_COMMAND),
        };
        ensure!(
            flags.node.accelerator_type.is_some() || flags.node.r#type.is_some(),
            "the command names no accelerator; add --accelerator-type, or --type and --topology"
        );
        let track = if lead.contains(&"alpha") { ReleaseTrack::Alpha } else { ReleaseTrack::Stable };
        Ok(Self { name, track, flags })
    }
}

fn is_program_or_track(word: &str) -> bool {
    matches!(word.rsplit('/').next(), Some("gcloud" | "gcloud.cmd" | "alpha" | "beta"))
}

fn parse_flags<F: Parser>(arguments: &[String], group: &str, notes: &mut Notes) -> Result<F> {
    // The environment comes first, so that the command's own flags override it.
    let mut normalized = Vec::new();
    for (flag, variable) in [("--project", "CLOUDSDK_CORE_PROJECT"), ("--zone", "CLOUDSDK_COMPUTE_ZONE")] {
        if let Ok(value) = std::env::var(variable)
            && !value.is_empty()
        {
            normalized.push(format!("{flag}={value}"));
        }
    }
    normalized.extend(arguments::normalize(arguments, &F::command(), group, notes)?);
    F::try_parse_from(normalized).map_err(|error| anyhow!("{}", without_usage(&error)))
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
