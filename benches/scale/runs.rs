//! Many runs at once: how soon a TPU is given back after its script has succeeded, and what following them costs.

use std::{collections::HashMap, time::Duration};

use anyhow::Result;
use reqwest::Method;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::time::{Instant, interval, sleep};

use crate::{
    Bench,
    api::{
        resource::QueuedResource,
        script::{Script, ScriptState},
        status::Intent,
    },
    journal::Version,
    probes::Percentiles,
    progress,
    rig::{LIMIT_LIFTED, POLL, PROJECT, Rig, for_each_concurrently, object, seconds, until},
};

pub const TIMED_SLICES: usize = 400;
pub const MOST_RUNS: usize = 1000;
const SAMPLES: usize = 200;
const PREFIX: &str = "run";

#[derive(Serialize, Deserialize)]
pub struct Runs {
    /// From the last worker's success to the delete call.
    pub give_back: Percentiles,
    /// In MiB, with [`MOST_RUNS`] going.
    pub peak_memory: f64,
    pub most_reads_in_a_minute: u64,
    /// To Kubernetes, while those runs were going and nothing changed.
    pub writes_at_rest: f64,
}

pub async fn run(bench: &Bench) -> Result<Runs> {
    let rig = Rig::start(bench, "runs").await?;
    rig.control::<Value>(Method::PATCH, "settings", &json!({"reports": {"seconds": 86_400}})).await?;
    let operator = rig.operator(LIMIT_LIFTED)?;

    progress(format_args!("starting {TIMED_SLICES} runs"));
    for_each_concurrently(0..TIMED_SLICES, async |index| rig.apply(&with_a_run(index)?).await).await?;
    let going = rig.journal.wait_for(PREFIX, TIMED_SLICES, running).await?;
    let give_back = time_give_backs(&rig, going.into_values().collect()).await?;

    progress(format_args!("going up to {MOST_RUNS} runs"));
    let more = TIMED_SLICES + SAMPLES..MOST_RUNS + SAMPLES;
    for_each_concurrently(more, async |index| rig.apply(&with_a_run(index)?).await).await?;
    rig.journal.wait_for(PREFIX, MOST_RUNS, running).await?;
    sleep(POLL).await;
    let before = rig.traffic().await?;
    let most_reads_in_a_minute = busiest_minute(&rig).await?;
    let writes_at_rest = (rig.traffic().await? - before).writes;
    Ok(Runs { give_back, peak_memory: operator.memory()?.peak, most_reads_in_a_minute, writes_at_rest })
}

fn with_a_run(index: usize) -> Result<QueuedResource> {
    let mut object = object(PREFIX, index, PROJECT)?;
    object.spec.run =
        Some(Box::new(Script { script: Some(String::from("python3 train.py").into()), ..Script::default() }));
    Ok(object)
}

fn running(versions: &[Version]) -> Option<Intent> {
    let status = &versions.last()?.status;
    if status.run.as_ref()?.state == ScriptState::Running { status.intent.clone() } else { None }
}

/// Ends runs one by one, and starts a new one for each, so that their number does not fall.
async fn time_give_backs(rig: &Rig, mut going: Vec<Intent>) -> Result<Percentiles> {
    fastrand::shuffle(&mut going);
    let mut pace = interval(Duration::from_millis(300));
    for (index, request) in going.iter().take(SAMPLES).enumerate() {
        pace.tick().await;
        rig.end_run(request).await?;
        rig.apply(&with_a_run(TIMED_SLICES + index)?).await?;
    }
    let delays = until("every delete", Duration::from_secs(1), async || {
        let mut delays = HashMap::new();
        for delete in rig.deletes().await? {
            if let Some(end) = delete.run_end {
                delays.entry(delete.id).or_insert(seconds(end.time, delete.time));
            }
        }
        Ok((delays.len() >= SAMPLES).then_some(delays))
    });
    Ok(Percentiles::of(delays.await?.into_values().collect()))
}

/// The most reads of reports in any 60 of 90 seconds.
async fn busiest_minute(rig: &Rig) -> Result<u64> {
    let start = Instant::now();
    let mut counts = Vec::new();
    for second in 0..=90 {
        tokio::time::sleep_until(start + Duration::from_secs(second)).await;
        counts.push(rig.read::<HashMap<String, u64>>("calls").await?["nodes.getGuestAttributes"]);
    }
    Ok(counts.windows(61).map(|minute| minute[60] - minute[0]).max().unwrap_or_default())
}
