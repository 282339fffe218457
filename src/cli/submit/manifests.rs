//! The objects that `tpuq submit` makes.

use std::collections::{BTreeMap, HashSet};

use anyhow::{Result, bail, ensure};
use clap::Args;
use kube::ResourceExt;
use serde_json::Value;

use super::values::{self, Axis};
use crate::{
    api::{
        ALPHABET, REPLICA_LABEL, RETRY_ANNOTATION, SWEEP_LABEL, SWEEP_SIZE_ANNOTATION,
        entries::{entry_id, run_name},
        run::{Run, RunSpec},
        script::{Code, Script, Variable},
        set::Parameters,
        sweep::MOST_RUNS,
        time::DurationSpec,
    },
    cli::output,
    import::unprintable,
};

const KEPT_FOR: &str = "30d";

#[derive(Args)]
pub struct RunFlags {
    /// The name of the Run, or with --grid of the sweep [default: the script's, with a random end]
    #[arg(long, value_parser = values::name)]
    pub name: Option<String>,
    /// A variable for the command; may be repeated. Whoever can read the Run can read it
    #[arg(long, short, value_name = "NAME=VALUE", value_parser = values::variable)]
    env: Vec<Variable>,
    /// A variable from a key of a Kubernetes Secret, which is masked in the output; may be repeated
    #[arg(long, value_name = "NAME=SECRET:KEY", value_parser = values::secret)]
    secret: Vec<Variable>,
    /// Make a Run for each value of a variable. Repeat it for every combination
    #[arg(long, value_name = "NAME=VALUE,...", value_parser = values::axis)]
    grid: Vec<Axis>,
    /// Among the pool's Runs, the highest goes first [default: 0]
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    priority: Option<i32>,
    /// Fail an attempt that has run for this long, such as 90m or 2d [default: never]
    #[arg(long, value_name = "DURATION", value_parser = values::limit)]
    timeout: Option<DurationSpec>,
    /// Fail an attempt that has printed nothing for this long [default: never]
    #[arg(long, value_name = "DURATION", value_parser = values::limit)]
    stall_timeout: Option<DurationSpec>,
    /// How often to run it again after a failure. A preemption is no failure [default: 0]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(i32).range(0..=1000))]
    retries: Option<i32>,
}

impl RunFlags {
    pub fn is_sweep(&self) -> bool {
        !self.grid.is_empty()
    }

    pub fn check(&self) -> Result<()> {
        let mut seen = HashSet::new();
        let names = self.env.iter().chain(&self.secret).map(|variable| &variable.name);
        if let Some(name) = names.chain(self.grid.iter().map(|axis| &axis.name)).find(|name| !seen.insert(*name)) {
            bail!("the variable {name} is given twice; keep one");
        }
        let runs = self.grid.iter().fold(1_usize, |runs, axis| runs.saturating_mul(axis.values.len()));
        ensure!(runs <= MOST_RUNS, "--grid makes more than 10,000 runs; split it into several sweeps");
        Ok(())
    }

    pub fn runs(&self, name: &str, pool: &str, script: &str, code: Option<&Code>) -> Result<Vec<Run>> {
        let script = Script {
            script: Some(script.to_owned().into()),
            code: code.cloned(),
            timeout: self.timeout.clone(),
            stall_timeout: self.stall_timeout.clone(),
            ..Script::default()
        };
        let shared = RunSpec {
            pool: Some(pool.into()),
            script,
            retries: self.retries,
            priority: self.priority,
            ttl_after_finished: Some(KEPT_FOR.parse().map_err(anyhow::Error::msg)?),
            ..RunSpec::default()
        };
        let entries = self.entries();
        let size = entries.len();
        let run = |(number, entry): (usize, Parameters)| {
            let mut run = Run::new(name, shared.clone());
            if self.is_sweep() {
                run.metadata.name = Some(run_name(name, &entry_id(&entry)));
                run.labels_mut()
                    .extend([(SWEEP_LABEL.into(), name.into()), (REPLICA_LABEL.into(), number.to_string())]);
                run.annotations_mut().insert(SWEEP_SIZE_ANNOTATION.into(), size.to_string());
            }
            let own = entry.into_iter().map(|(name, value)| Variable { name, value: Some(value), value_from: None });
            let env: Vec<_> = self.env.iter().chain(&self.secret).cloned().chain(own).map(Into::into).collect();
            run.spec.script.env = (!env.is_empty()).then_some(env);
            run
        };
        Ok(entries.into_iter().enumerate().map(run).collect())
    }

    /// Every combination. The last `--grid` changes fastest.
    fn entries(&self) -> Vec<Parameters> {
        let mut entries = vec![BTreeMap::new()];
        for axis in &self.grid {
            let with = |entry: &Parameters, value: &String| {
                entry.clone().into_iter().chain([(axis.name.clone(), value.clone())]).collect()
            };
            entries =
                entries.iter().flat_map(|entry| axis.values.iter().map(move |value| with(entry, value))).collect();
        }
        entries
    }
}

/// Keeps the bucket's record of an earlier success from counting for these Runs.
pub fn mark_as_new(runs: &mut [Run]) {
    let mark = random_name("submit");
    for run in runs {
        run.annotations_mut().insert(RETRY_ANNOTATION.into(), mark.clone());
    }
}

pub fn as_yaml(manifests: &[Value]) -> Result<String> {
    let quoted: Vec<_> = manifests.iter().map(unprintable::Quoted).collect();
    Ok(unprintable::escape(&output::yaml_documents(&quoted)?))
}

pub fn random_name(stem: &str) -> String {
    let end: String = (0..6).map(|_| char::from(ALPHABET[fastrand::usize(..ALPHABET.len())])).collect();
    format!("{stem}-{end}")
}
