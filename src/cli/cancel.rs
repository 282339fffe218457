//! `tpuq cancel`: stops a Run, or all of a sweep, for good.

use std::{collections::HashSet, time::Duration};

use anyhow::{Result, anyhow, bail, ensure};
use clap::Args;
use kube::ResourceExt;
use serde_json::{Value, json};

use super::{
    Exit,
    cluster::{ClusterFlags, Connection, ObjectName},
    edit::{edit, edit_each},
    liveness, output,
    runs::{SweepWatch, current_phase},
};
use crate::api::{run::Run, run_status::RunPhase, set::QueuedResourceSet};

/// An operator that runs has made the next Run of a sweep by then.
const NEXT_RUN_WITHIN: Duration = Duration::from_secs(15);

#[derive(Args)]
pub struct CancelRuns {
    /// run/NAME or sweep/NAME
    #[arg(value_name = "KIND/NAME")]
    object: ObjectName,
    #[command(flatten)]
    cluster: ClusterFlags,
}

impl CancelRuns {
    pub async fn run(self) -> Result<Exit> {
        if let Err(error) = self.cluster.check(&self.object, None) {
            return Ok(output::fail(&error, Exit::BadInput));
        }
        let cluster = self.cluster.connect().await?;
        liveness::keep_watch(&cluster).await;
        let done = match &self.object {
            ObjectName::Resource(name) => {
                let error = anyhow!("write run/NAME or sweep/NAME; to stop qr/{name} and give its TPU back, delete it");
                return Ok(output::fail(&error, Exit::BadInput));
            }
            ObjectName::Run(name) => cancel_run(&cluster, name).await?,
            ObjectName::Sweep(name) => cancel_sweep(&cluster, name).await?,
            ObjectName::Set(name) => {
                ensure!(
                    cluster.get::<QueuedResourceSet>(name).await?.spec.has_run(),
                    "qrset/{name} is no sweep; cancel a run/NAME, or give its TPUs back with `suspend: true`"
                );
                cancel_sweep(&cluster, name).await?
            }
        };
        output::print(&format!("{}: {done}\n", self.object))?;
        Ok(Exit::Done)
    }
}

fn cancellation(run: &Run) -> Option<Value> {
    let keeps_a_tpu = run.status.as_ref().is_some_and(|status| status.kept_until.is_some());
    let is_over = current_phase(run).is_some_and(RunPhase::is_final) && !keeps_a_tpu;
    (!is_over && !run.is_cancelled()).then(|| json!({"spec": {"cancel": true}}))
}

async fn cancel_run(cluster: &Connection, name: &str) -> Result<String> {
    if edit(cluster, &cluster.get(name).await?, &cancellation).await? {
        return Ok("cancelled".into());
    }
    Ok(match cluster.get::<Run>(name).await?.phase() {
        Some(phase) if phase.is_final() => format!("it has already finished, as {phase:?}"),
        _ => "it is already being cancelled".into(),
    })
}

/// It goes on until the set has made its last Run, since one that came later would start.
async fn cancel_sweep(cluster: &Connection, name: &str) -> Result<String> {
    let mut watch = SweepWatch::load(cluster, name).await?;
    let (mut handled, mut cancelled) = (HashSet::new(), 0);
    loop {
        let sweep = watch.objects();
        let new = sweep.runs.iter().filter(|run| handled.insert(run.uid())).cloned();
        // A TPU that is freed first would start a Run that waits.
        let (running, others): (Vec<_>, Vec<_>) = new.partition(|run| run.open_attempt().is_some());
        cancelled += edit_each(cluster, &others, &cancellation).await?;
        cancelled += edit_each(cluster, &running, &cancellation).await?;
        if sweep.has_all_runs() {
            return Ok(format!("cancelled {cancelled} of {} Runs", sweep.runs.len()));
        }
        let Ok(change) = tokio::time::timeout(NEXT_RUN_WITHIN, watch.changed()).await else {
            bail!(
                "cancelled {cancelled} Runs, but qrset/{name} has not made all of its Runs, and the rest would start; \
                 give it `suspend: true`, or delete it"
            );
        };
        change?;
    }
}
