//! Sweeps from their apply to their end, beside the time that an operator with no delay at all would take.

use std::{collections::HashSet, time::Duration};

use anyhow::{Result, ensure};
use jiff::Timestamp;
use reqwest::Method;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{
    Bench,
    api::set_status::SetPhase,
    progress,
    rig::{OTHER_PROJECT, PROJECT, Rig, seconds, until},
};

pub const RUNS: usize = 200;
pub const PARALLELISM: usize = 20;
/// Every time in these parts is a tenth of what it stands for.
pub const TEN_TIMES_AS_FAST: &[&str] = &["--poll-interval", "1s", "--settle-time", "6s", "--creates-per-minute", "600"];
/// The emulator's steps from a delete to the request's end.
const DELETE_SECONDS: f64 = 1.0;

#[derive(Serialize, Deserialize)]
pub struct Sweep {
    pub seconds: f64,
    pub ideal_seconds: f64,
    /// Of the time from a TPU's first boot to its delete call.
    pub share_in_scripts: f64,
}

#[derive(Serialize, Deserialize)]
pub struct PoolAndNot {
    pub pool: Sweep,
    pub fresh: Sweep,
}

/// In seconds.
#[derive(Clone, Copy)]
struct Times {
    /// From a create until the VMs have booted.
    arrival: f64,
    patch: f64,
    setup: f64,
    run: f64,
}

/// Runs of five minutes, on TPUs that come at once.
pub async fn fresh_tpus(bench: &Bench) -> Result<Sweep> {
    let times = Times { arrival: 3.0, patch: 0.1, setup: 0.0, run: 30.0 };
    let rig = start(bench, "sweep", times).await?;
    let operator = rig.operator(TEN_TIMES_AS_FAST)?;
    operator.wait_for_line("leading").await?;
    sweep(&rig, PROJECT, times, false).await
}

/// Runs of two minutes, on TPUs that take six to come and three to set up. The two sweeps go side by side.
pub async fn pool_and_not(bench: &Bench) -> Result<PoolAndNot> {
    let times = Times { arrival: 36.0, patch: 1.0, setup: 18.0, run: 12.0 };
    let rig = start(bench, "pool", times).await?;
    let operator = rig.operator(TEN_TIMES_AS_FAST)?;
    operator.wait_for_line("leading").await?;
    let (pool, fresh) = tokio::try_join!(sweep(&rig, PROJECT, times, true), sweep(&rig, OTHER_PROJECT, times, false))?;
    Ok(PoolAndNot { pool, fresh })
}

async fn start(bench: &Bench, part: &str, times: Times) -> Result<Rig> {
    let rig = Rig::start(bench, part).await?;
    let steps = json!({
        "creating": 0.5, "accepted": 0.5, "provisioning": times.arrival - 2.0, "booting": 1, "patching": times.patch,
        "suspending": 0.5, "deleting": 0.5,
    });
    let settings = json!({"seconds": steps, "reports": {"setupSeconds": times.setup}});
    rig.control::<Value>(Method::PATCH, "settings", &settings).await?;
    Ok(rig)
}

/// The set is named as its project. Without a pool, each script does the set-up itself.
async fn sweep(rig: &Rig, project: &str, times: Times, has_pool: bool) -> Result<Sweep> {
    progress(format_args!("sweeping {RUNS} runs in {project}, {PARALLELISM} at a time"));
    let own_setup = if has_pool { 0.0 } else { times.setup };
    let fields = if has_pool { json!({"pool": {"setup": "pip install jax"}}) } else { json!({}) };
    let start = Timestamp::now();
    rig.apply_sweep(project, (RUNS, PARALLELISM), own_setup + times.run, fields).await?;

    preempt_a_tenth(rig, project, own_setup + times.run / 2.0).await?;
    let status = until("the sweep to end", Duration::from_millis(500), async || {
        Ok(rig.sets().get(project).await?.status.filter(|status| status.phase == Some(SetPhase::Completed)))
    });
    let status = status.await?;
    let elapsed = seconds(start, Timestamp::now());
    let scripts = rig.scripts(project).await?;
    ensure!(status.succeeded == Some(RUNS.try_into()?), "not every run succeeded");
    ensure!(scripts.len() == RUNS + RUNS / 10, "a run was repeated without a cause");

    let in_scripts: f64 = scripts.iter().filter_map(|it| Some(seconds(it.start, it.end?) - own_setup)).sum();
    let (creates, mut deleted, mut held) = (rig.creates().await?, HashSet::new(), 0.0);
    for delete in rig.deletes().await?.into_iter().filter(|it| it.project == project && deleted.insert(it.id.clone())) {
        let create = creates.iter().find(|create| create.id == delete.id);
        held += create.map_or(0.0, |create| (seconds(create.time, delete.time) - times.arrival).max(0.0));
    }
    Ok(Sweep { seconds: elapsed, ideal_seconds: ideal_seconds(times, has_pool), share_in_scripts: in_scripts / held })
}

fn is_preempted(number: usize) -> bool {
    number % 10 == 5
}

/// Each of them once, this long after its start.
async fn preempt_a_tenth(rig: &Rig, project: &str, after_seconds: f64) -> Result<()> {
    let mut preempted = HashSet::new();
    while preempted.len() < RUNS / 10 {
        tokio::time::sleep(Duration::from_millis(250)).await;
        for script in rig.scripts(project).await? {
            let number = script.variables["TPUQ_REPLICA"].parse()?;
            if is_preempted(number)
                && seconds(script.start, Timestamp::now()) >= after_seconds
                && preempted.insert(number)
            {
                rig.preempt(&script.request()?).await?;
            }
        }
    }
    Ok(())
}

/// The lowest run that waits takes the place that is free first, and only Google's steps and the scripts take time.
fn ideal_seconds(times: Times, has_pool: bool) -> f64 {
    let Times { arrival, patch, setup, run } = times;
    // From a create to the first assignment of a run, and from a run's end to the next one.
    let (first, between) = if has_pool { (arrival + patch + setup, 0.0) } else { (arrival, DELETE_SECONDS + arrival) };
    let own_setup = if has_pool { 0.0 } else { setup };
    let mut free_at = [first; PARALLELISM];
    // Each with when it can start, and whether it is yet to be preempted.
    let mut waiting: Vec<_> = (0..RUNS).map(|number| (0.0, is_preempted(number))).collect();
    let mut last_end = 0.0_f64;
    while !waiting.is_empty() {
        free_at.sort_by(f64::total_cmp);
        let earliest = waiting.iter().map(|(time, _)| *time).fold(f64::INFINITY, f64::min);
        let now = free_at[0].max(earliest);
        let place = waiting.iter().position(|(time, _)| *time <= now).unwrap_or_default();
        if waiting[place].1 {
            let lost_at = now + patch + own_setup + run / 2.0;
            (waiting[place], free_at[0]) = ((lost_at, false), lost_at + first);
        } else {
            waiting.remove(place);
            last_end = last_end.max(now + patch + own_setup + run);
            free_at[0] = now + patch + own_setup + run + between;
        }
    }
    last_end + DELETE_SECONDS
}
