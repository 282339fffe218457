//! `tpuq retry`: starts finished Runs again, and lets a pool that has stopped buying try again.

use anyhow::{Result, anyhow, bail, ensure};
use clap::Args;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{
    Exit,
    cluster::{ClusterFlags, Connection, ObjectName},
    edit::{edit, edit_each},
    liveness, output,
    runs::{SweepObjects, SweepWatch},
};
use crate::api::{
    RETRY_ANNOTATION, is_deleting, run::Run, run_status::RunPhase, set::QueuedResourceSet, sweep::RETRY_ALL,
};

const POOL_TRIES_AGAIN: &str = "the pool tries again";

#[derive(Args)]
pub struct RetryRuns {
    /// run/NAME, sweep/NAME, or the qrset/NAME of a pool
    #[arg(value_name = "KIND/NAME")]
    object: ObjectName,
    /// Also start again what has succeeded
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    cluster: ClusterFlags,
}

impl RetryRuns {
    pub async fn run(self) -> Result<Exit> {
        if let Err(error) = self.cluster.check(&self.object, None) {
            return Ok(output::fail(&error, Exit::BadInput));
        }
        let cluster = self.cluster.connect().await?;
        liveness::keep_watch(&cluster).await;
        let done = match &self.object {
            ObjectName::Resource(name) => {
                let error =
                    anyhow!("write run/NAME or sweep/NAME; qr/{name} is made once, so delete and apply it again");
                return Ok(output::fail(&error, Exit::BadInput));
            }
            ObjectName::Run(name) => self.retry_run(&cluster, name).await?,
            ObjectName::Sweep(name) => self.retry_sweep(&cluster, name).await?,
            ObjectName::Set(name) => self.retry_set(&cluster, name).await?,
        };
        output::print(&format!("{}: {done}\n", self.object))?;
        Ok(Exit::Done)
    }

    fn restart(&self, run: &Run) -> Option<Value> {
        let is_wanted = run.is_finished() && (self.all || run.phase() != Some(RunPhase::Succeeded));
        let mut patch = retry_patch();
        patch["spec"] = json!({"cancel": null});
        (is_wanted && !is_deleting(run)).then_some(patch)
    }

    async fn retry_run(&self, cluster: &Connection, name: &str) -> Result<String> {
        if edit(cluster, &cluster.get(name).await?, &|run| self.restart(run)).await? {
            return Ok("it starts again".into());
        }
        let run: Run = cluster.get(name).await?;
        ensure!(!is_deleting(&run), "run/{name} is being deleted");
        ensure!(run.phase() != Some(RunPhase::Succeeded), "run/{name} has succeeded; add --all to start it again");
        ensure!(!run.is_cancelled(), "run/{name} is still being stopped; try again once it is Cancelled");
        bail!("run/{name} has not finished; see `tpuq status run/{name}`")
    }

    async fn retry_set(&self, cluster: &Connection, name: &str) -> Result<String> {
        let set: QueuedResourceSet = cluster.get(name).await?;
        if set.spec.has_run() {
            return self.retry_sweep(cluster, name).await;
        }
        ensure!(
            set.spec.takes_runs(),
            "qrset/{name} is no pool or sweep; `tpuq status qrset/{name}` says what it needs"
        );
        ensure!(!self.all, "--all is for run/NAME and sweep/NAME; a pool's retry starts none of its Runs again");
        edit(cluster, &set, &|_| Some(retry_patch())).await?;
        Ok(POOL_TRIES_AGAIN.into())
    }

    async fn retry_sweep(&self, cluster: &Connection, name: &str) -> Result<String> {
        let sweep = SweepWatch::load(cluster, name).await?.objects();
        let deleted = sweep.entries_without_a_run().iter().filter(|entry| entry.succeeded_with.is_some()).count();
        let has_fault = has_fault(&sweep);
        let mut restarted = edit_each(cluster, &sweep.runs, &|run| self.restart(run)).await?;
        if let Some(set) = sweep.set.as_deref().filter(|_| self.all || has_fault) {
            let value = format!("{}{}", if self.all { RETRY_ALL } else { "" }, Timestamp::now());
            edit(cluster, set, &|_| Some(json!({"metadata": {"annotations": {RETRY_ANNOTATION: value}}}))).await?;
            restarted += if self.all { deleted } else { 0 };
        }
        let stopping = sweep.runs.iter().filter(|run| run.is_cancelled() && !run.is_finished()).count();
        ensure!(
            stopping == 0,
            "{restarted} Runs start again, but {stopping} are still being stopped; try again once they are Cancelled"
        );
        Ok(match (restarted, has_fault) {
            (0, true) => POOL_TRIES_AGAIN.into(),
            (0, false) if self.all => "no Run has finished".into(),
            (0, false) => "no Run has failed; add --all to start those again that have succeeded".into(),
            _ => format!("{restarted} of {} Runs start again", sweep.runs.len() + deleted),
        })
    }
}

fn has_fault(sweep: &SweepObjects) -> bool {
    sweep.set.as_ref().and_then(|set| set.status.as_ref()?.pool.as_ref()).is_some_and(|pool| pool.fault.is_some())
}

/// Any value that is new will do.
fn retry_patch() -> Value {
    json!({"metadata": {"annotations": {RETRY_ANNOTATION: Timestamp::now()}}})
}
