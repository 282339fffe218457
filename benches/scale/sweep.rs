//! A sweep from its apply to its end, beside the time that an operator with no delay at all would take.

use std::{collections::HashSet, time::Duration};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use kube::api::PostParams;
use reqwest::Method;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{
    Bench,
    api::{set::QueuedResourceSet, set_status::SetPhase},
    journal::Version,
    progress,
    rig::{PROJECT, Rig, request, seconds, until},
};

pub const RUNS: usize = 200;
pub const PARALLELISM: usize = 20;
/// The operator's times are a tenth of their defaults, so this stands for a run of five minutes.
const RUN_SECONDS: f64 = 30.0;
const TEN_TIMES_AS_FAST: &[&str] = &["--poll-interval", "1s", "--settle-time", "6s", "--creates-per-minute", "600"];
/// The emulator's steps from a create to the script's start, and from a delete to the request's end.
const START_SECONDS: f64 = 3.0;
const DELETE_SECONDS: f64 = 1.0;

#[derive(Serialize, Deserialize)]
pub struct Sweep {
    pub seconds: f64,
    pub ideal_seconds: f64,
}

pub async fn run(bench: &Bench) -> Result<Sweep> {
    let rig = Rig::start(bench, "sweep").await?;
    let steps =
        json!({"creating": 0.5, "accepted": 0.5, "provisioning": 1, "booting": 1, "suspending": 0.5, "deleting": 0.5});
    let settings = json!({"seconds": steps, "reports": {"seconds": RUN_SECONDS}});
    rig.control::<Value>(Method::PATCH, "settings", &settings).await?;
    let operator = rig.operator(TEN_TIMES_AS_FAST)?;
    operator.wait_for_line("leading").await?;

    progress(format_args!("sweeping {RUNS} runs, {PARALLELISM} at a time"));
    let mut template = request(0, PROJECT);
    template["run"] = json!({"script": "python3 train.py --seed $SEED"});
    let parameters: Value = (0..RUNS).map(|seed| json!({"SEED": seed.to_string()})).collect();
    let spec = json!({"parameters": parameters, "parallelism": PARALLELISM, "template": {"spec": template}});
    let start = Timestamp::now();
    rig.sets().create(&PostParams::default(), &QueuedResourceSet::new("sweep", serde_json::from_value(spec)?)).await?;

    preempt_a_tenth(&rig).await?;
    let status = until("the sweep to end", Duration::from_millis(500), async || {
        Ok(rig.sets().get("sweep").await?.status.filter(|status| status.phase == Some(SetPhase::Completed)))
    });
    let status = status.await?;
    let elapsed = seconds(start, Timestamp::now());
    ensure!(status.succeeded == Some(RUNS.try_into()?), "not every run succeeded");
    ensure!(rig.creates().await?.len() == RUNS + RUNS / 10, "a run was repeated without a cause");
    Ok(Sweep { seconds: elapsed, ideal_seconds: ideal_seconds() })
}

fn is_preempted(replica: usize) -> bool {
    replica % 10 == 5
}

/// Each of them once, half way through its run.
async fn preempt_a_tenth(rig: &Rig) -> Result<()> {
    let half_way = |versions: &[Version]| {
        let status = &versions.last()?.status;
        let has_run = seconds(status.run.as_ref()?.start_time?, Timestamp::now());
        status.intent.clone().filter(|_| status.outcome.is_none() && has_run >= RUN_SECONDS / 2.0)
    };
    let mut preempted = HashSet::new();
    while preempted.len() < RUNS / 10 {
        tokio::time::sleep(Duration::from_millis(100)).await;
        for (name, request) in rig.journal.pick("sweep", half_way) {
            let replica: usize = name.split('-').nth(1).context("a child's name has no replica")?.parse()?;
            if is_preempted(replica) && preempted.insert(replica) {
                rig.preempt(&request).await?;
            }
        }
    }
    Ok(())
}

/// Each replica in turn takes the place that is free first, and only Google's steps and the scripts take time.
fn ideal_seconds() -> f64 {
    let mut free_at = [0.0_f64; PARALLELISM];
    for replica in 0..RUNS {
        free_at.sort_by(f64::total_cmp);
        let lost = if is_preempted(replica) { START_SECONDS + RUN_SECONDS / 2.0 } else { 0.0 };
        free_at[0] += lost + START_SECONDS + RUN_SECONDS + DELETE_SECONDS;
    }
    free_at.into_iter().fold(0.0, f64::max)
}
