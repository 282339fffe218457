//! Stays with what was submitted until it has finished, and turns that into an exit code.

use std::time::Duration;

use anyhow::{Result, ensure};
use kube::ResourceExt;
use serde_json::json;
use tokio::time::{Instant, timeout_at};

use crate::{
    api::{conditions::STALLED, run::Run, run_status::RunPhase},
    cli::{
        Exit,
        cluster::Connection,
        output,
        progress::ProgressReport,
        runs::{SweepWatch, current_phase},
        status::print_sweep,
    },
};

const REFRESH: Duration = Duration::from_secs(1);

pub fn of_run(run: &Run) -> Exit {
    let status = run.status.clone().unwrap_or_default();
    let name = format!("run/{}", run.name_any());
    if status.phase == Some(RunPhase::Succeeded) {
        let result = status.result.map(|result| format!("Its result is {}", json!(result)));
        output::note(format_args!("{name} has succeeded. {}", result.or(status.message).unwrap_or_default()));
        return Exit::Done;
    }
    if status.phase == Some(RunPhase::Cancelled) {
        output::note(format_args!("{name} was cancelled."));
    } else {
        output::note(format_args!("{name} has failed. {}", status.message.unwrap_or_default()));
    }
    let code = status.exit_code.and_then(|code| u8::try_from(code).ok()).filter(|code| *code != 0);
    code.map_or(Exit::GoalLost, Exit::OfScript)
}

/// Unlike `tpuq wait`, it goes on after a failure, since the table of all results is what a grid is for.
pub async fn of_sweep(cluster: &Connection, name: &str, submitted: usize) -> Result<Exit> {
    let (mut watch, mut progress) = (SweepWatch::load(cluster, name).await?, ProgressReport::new()?);
    loop {
        let sweep = watch.objects();
        ensure!(sweep.exists(), "sweep/{name} was deleted");
        let count =
            |is: fn(RunPhase) -> bool| sweep.runs.iter().filter(|run| current_phase(run).is_some_and(is)).count();
        let (finished, succeeded) = (count(RunPhase::is_final), count(|phase| phase == RunPhase::Succeeded));
        if finished == sweep.runs.len() {
            progress.clear();
            print_sweep(&cluster.namespace, &sweep)?;
            return Ok(if succeeded == finished && succeeded >= submitted { Exit::Done } else { Exit::GoalLost });
        }
        let mut unfinished = sweep.runs.iter().filter(|run| !run.is_finished());
        let obstacle = unfinished.find_map(|run| run.status.as_ref()?.conditions.get(STALLED));
        let summary = format!(
            "sweep/{name}: {succeeded} of {} succeeded, {} failed, {} running. {}",
            sweep.runs.len(),
            finished - succeeded,
            count(|phase| phase == RunPhase::Running),
            obstacle.map_or("", |condition| &condition.message)
        );
        progress.show(summary.trim_end(), Some((finished as u64, sweep.runs.len() as u64)));
        let next_look = Instant::now() + REFRESH;
        while let Ok(change) = timeout_at(next_look, watch.changed()).await {
            if let Err(error) = change {
                progress.show(&format!("{error}. Trying again."), None);
            }
        }
    }
}
