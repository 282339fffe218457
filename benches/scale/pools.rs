//! Large pools and sweeps: how soon a TPU has its next Run, and what a Run costs the API server and the operator.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use anyhow::{Context, Result};
use futures::StreamExt;
use jiff::Timestamp;
use k8s_openapi::api::events::v1::Event;
use kube::{
    Api,
    api::{ApiResource, DynamicObject, PostParams},
    runtime::{WatchStreamExt, watcher},
};
use reqwest::Method;
use serde::{Deserialize, Serialize};
use serde_json::{Value, from_value, json};

use crate::{
    Bench,
    api::{resource::QueuedResource, run::Run, set::QueuedResourceSet},
    probes::Percentiles,
    progress,
    rig::{LIMIT_LIFTED, PROJECT, Rig, request, seconds, until},
    sweep::{PARALLELISM, TEN_TIMES_AS_FAST},
};

pub const SLICES: usize = 100;
pub const ENTRIES: usize = 1000;
pub const PATCH_SECONDS: f64 = 2.0;
pub const MOST_ENTRIES: usize = 10_000;
const SAMPLES: usize = 200;
/// The runs of a sweep without `pool` whose writes are counted.
const FRESH_RUNS: usize = 100;

#[derive(Serialize, Deserialize)]
pub struct HandOver {
    /// From a run's end to the next one's start on that TPU.
    pub between_runs: Percentiles,
    /// From a new Run's apply to the patch call, on an idle TPU.
    pub first_patch: Percentiles,
    pub bytes_per_run: usize,
}

pub async fn hand_over(bench: &Bench) -> Result<HandOver> {
    let rig = Rig::start(bench, "hand-over").await?;
    let settings = json!({"seconds": {"patching": PATCH_SECONDS}, "reports": {"seconds": 1}});
    rig.control::<Value>(Method::PATCH, "settings", &settings).await?;
    let _operator = rig.operator(LIMIT_LIFTED)?;

    progress(format_args!("sweeping {ENTRIES} runs on a pool of {SLICES}"));
    let written = count_written_bytes(&rig);
    rig.apply_sweep(PROJECT, (ENTRIES, SLICES), 13.0, json!({"pool": {}})).await?;
    until_succeeded(&rig, ENTRIES).await?;
    let bytes_per_run = written.load(Ordering::Relaxed) / ENTRIES;
    let (mut last_ends, mut gaps) = (HashMap::new(), Vec::new());
    let mut scripts = rig.scripts(PROJECT).await?;
    scripts.sort_by_key(|script| script.start);
    for script in scripts {
        gaps.extend(last_ends.insert(script.id, script.end).flatten().map(|end| seconds(end, script.start)));
    }
    Ok(HandOver { between_runs: Percentiles::of(gaps), first_patch: time_new_runs(&rig).await?, bytes_per_run })
}

async fn time_new_runs(rig: &Rig) -> Result<Percentiles> {
    progress(format_args!("applying {SAMPLES} Runs to an idle pool of {SLICES}"));
    let spec = json!({"replicas": SLICES, "pool": {"minReplicas": SLICES}, "template": {"spec": request(1, PROJECT)}});
    rig.sets().create(&PostParams::default(), &QueuedResourceSet::new("idle", from_value(spec)?)).await?;
    rig.journal.wait_for("idle", SLICES, |versions| versions.last()?.status.agent.as_ref()?.idle.then_some(())).await?;

    let (runs, mut applied) = (Api::<Run>::default_namespaced(rig.client.clone()), Vec::new());
    let mut pace = tokio::time::interval(Duration::from_millis(300));
    for index in 0..SAMPLES {
        pace.tick().await;
        let run = Run::new(&format!("new-{index}"), from_value(json!({"pool": "idle", "script": "python3 train.py"}))?);
        applied.push((format!("\"run/new-{index}\""), Timestamp::now()));
        runs.create(&PostParams::default(), &run).await?;
    }
    let delays = until("every patch", Duration::from_secs(1), async || {
        let patches = rig.patches().await?;
        let delay = |(task, time): &(String, Timestamp)| {
            let header =
                |body: &Value| body["metadata"]["tpuq-run-assignment"].as_str().is_some_and(|it| it.contains(task));
            patches.iter().find(|patch| header(&patch.body)).map(|patch| seconds(*time, patch.time))
        };
        Ok(applied.iter().map(delay).collect::<Option<Vec<_>>>())
    });
    Ok(Percentiles::of(delays.await?))
}

/// The bytes that each of the first runs costs in a sweep that gives each a fresh TPU, with its share of making the Runs.
pub async fn fresh_writes(bench: &Bench) -> Result<usize> {
    let rig = Rig::start(bench, "fresh-writes").await?;
    let _operator = rig.operator(TEN_TIMES_AS_FAST)?;
    progress(format_args!("sweeping the first {FRESH_RUNS} of {ENTRIES} runs"));
    let written = count_written_bytes(&rig);
    rig.apply_sweep(PROJECT, (ENTRIES, PARALLELISM), 12.0, json!({})).await?;
    let first = until_succeeded(&rig, 2 * PARALLELISM).await?;
    let at_first = written.load(Ordering::Relaxed);
    let last = until_succeeded(&rig, first + FRESH_RUNS).await?;
    Ok((written.load(Ordering::Relaxed) - at_first) / (last - first) + at_first / ENTRIES)
}

/// The operator's peak in MiB, once the first [`ENTRIES`] runs have succeeded, and in a second process after that.
pub async fn large_sweep(bench: &Bench) -> Result<f64> {
    let rig = Rig::start(bench, "large-sweep").await?;
    let operator = rig.operator(TEN_TIMES_AS_FAST)?;
    progress(format_args!("sweeping the first {ENTRIES} of {MOST_ENTRIES} runs"));
    let values: Vec<_> = (0..100).map(|value| value.to_string()).collect();
    let fields = json!({"parameters": null, "matrix": {"LR": values, "SEED": values}, "pool": {}});
    rig.apply_sweep(PROJECT, (0, SLICES), 10.0, fields).await?;
    let runs = Api::<Run>::default_namespaced(rig.client.clone());
    until("every Run", Duration::from_secs(5), async || {
        let page = runs.list_metadata(&kube::api::ListParams::default().limit(1)).await?;
        Ok((page.metadata.remaining_item_count == Some(i64::try_from(MOST_ENTRIES)? - 1)).then_some(()))
    })
    .await?;
    let succeeded = until_succeeded(&rig, ENTRIES).await?;
    let first_peak = operator.memory()?.peak;
    operator.terminate()?;
    let operator = rig.operator(TEN_TIMES_AS_FAST)?;
    until_succeeded(&rig, succeeded + 2 * SLICES).await?;
    Ok(first_peak.max(operator.memory()?.peak))
}

async fn until_succeeded(rig: &Rig, count: usize) -> Result<usize> {
    until(&format!("{count} successes"), Duration::from_secs(1), async || {
        let succeeded = rig.sets().get(PROJECT).await?.status.and_then(|status| status.succeeded).unwrap_or_default();
        Ok(Some(usize::try_from(succeeded).context("a negative count")?).filter(|succeeded| *succeeded >= count))
    })
    .await
}

/// Every write stores its object whole, so this adds up each version that a watch shows, `managedFields` included.
fn count_written_bytes(rig: &Rig) -> Arc<AtomicUsize> {
    let bytes = Arc::<AtomicUsize>::default();
    let kinds = [
        ApiResource::erase::<QueuedResource>(&()),
        ApiResource::erase::<QueuedResourceSet>(&()),
        ApiResource::erase::<Run>(&()),
        ApiResource::erase::<Event>(&()),
    ];
    for kind in kinds {
        let (api, bytes) = (Api::<DynamicObject>::default_namespaced_with(rig.client.clone(), &kind), bytes.clone());
        tokio::spawn(watcher(api, watcher::Config::default()).default_backoff().applied_objects().for_each(
            move |object| {
                match object {
                    Ok(object) => drop(bytes.fetch_add(json!(object).to_string().len(), Ordering::Relaxed)),
                    Err(error) => progress(format_args!("the benchmark's watch failed: {error}")),
                }
                std::future::ready(())
            },
        ));
    }
    bytes
}
