//! A long line behind a quota that fits few: a `ChipQuota`, or only Google's.

use std::time::Duration;

use anyhow::{Context, Result};
use jiff::Timestamp;
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, PostParams},
};
use reqwest::Method;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::{
    Bench,
    api::{quota::ChipQuota, resource::QueuedResource, status::Intent},
    journal::{Version, ready},
    probes::Percentiles,
    progress,
    rig::{Change, LIMIT_LIFTED, POLL, PROJECT, Rig, SHORT_SETTLE_TIME, for_each_concurrently, request, seconds},
};

pub const REQUESTS: usize = 1000;
pub const LONGEST_LINE: usize = 10_000;
pub const FITTING: usize = 20;
const SAMPLES: usize = 200;
const PREFIX: &str = "waiter";

#[derive(Serialize, Deserialize)]
pub struct ChipQuotaLine {
    pub refused_creates: usize,
    /// From a request's object being gone, which confirms that the request is, to the next create.
    pub hand_over: Percentiles,
    /// To waiting objects, up to their create, and to the quota's status.
    pub writes_per_admission: f64,
    /// With [`LONGEST_LINE`] waiting.
    pub cpu_percent: f64,
}

#[derive(Serialize, Deserialize)]
pub struct GoogleQuotaLine {
    /// The least time between two refused creates.
    pub closest_refusals_seconds: f64,
    /// From an apply in another zone of the project to its create, after a restart.
    pub other_zone: Percentiles,
}

pub async fn behind_a_chip_quota(bench: &Bench) -> Result<ChipQuotaLine> {
    let rig = start(bench, "chip-quota").await?;
    let quota = ChipQuota::new("grant", serde_json::from_value(json!({"chips": FITTING * 16}))?);
    Api::all(rig.client.clone()).create(&PostParams::default(), &quota).await?;
    let operator = rig.operator(&[LIMIT_LIFTED, SHORT_SETTLE_TIME].concat())?;
    fill(&rig, 0..REQUESTS).await?;
    sleep(POLL * 2).await;

    progress(format_args!("handing over {SAMPLES} places"));
    let writes_before = writes_of_admission(&rig).await?;
    let start = Timestamp::now();
    for _ in 0..SAMPLES / FITTING {
        give_back_all(&rig).await?;
    }
    rig.journal.ready(PREFIX, FITTING).await?;
    let writes = writes_of_admission(&rig).await? - writes_before;
    // The nth place that was freed went to the nth create.
    let creates = rig.creates().await?.into_iter().filter(|create| create.time > start);
    let waits = rig.journal.deletions().into_iter().zip(creates).map(|(gone, create)| seconds(gone, create.time));
    let hand_over = Percentiles::of(waits.collect());

    fill(&rig, REQUESTS..LONGEST_LINE + FITTING + SAMPLES).await?;
    sleep(POLL * 3).await;
    let cpu_before = operator.cpu_seconds()?;
    sleep(POLL * 6).await;
    Ok(ChipQuotaLine {
        cpu_percent: (operator.cpu_seconds()? - cpu_before) / (POLL * 6).as_secs_f64() * 100.0,
        refused_creates: refusals(&rig).await?.len(),
        hand_over,
        writes_per_admission: writes / SAMPLES as f64,
    })
}

pub async fn behind_googles_quota(bench: &Bench) -> Result<GoogleQuotaLine> {
    let rig = start(bench, "google-quota").await?;
    let operator = rig.operator(LIMIT_LIFTED)?;
    fill(&rig, 0..REQUESTS).await?;
    operator.terminate()?;

    progress("restarting, with the default limit on creates");
    let start = Timestamp::now();
    let _operator = rig.operator(&[])?;
    sleep(POLL / 2).await;
    let mut waits = Vec::new();
    for index in 0..30 {
        let object = QueuedResource::new(&format!("elsewhere-{index}"), serde_json::from_value(request(1, PROJECT))?);
        let applied = Timestamp::now();
        rig.apply(&object).await?;
        sleep(Duration::from_millis(2500)).await;
        let is_its = |create: &Change| create.id.starts_with(&format!("{}-", object.name_any()));
        let create = rig.creates().await?.into_iter().find(is_its).context("the other zone was held up")?;
        waits.push(seconds(applied, create.time));
    }
    give_back_all(&rig).await?;
    rig.journal.ready(PREFIX, FITTING).await?;
    sleep(POLL * 2).await;

    let refused: Vec<_> = refusals(&rig).await?.into_iter().filter(|time| *time > start).collect();
    let closest = refused.windows(2).map(|pair| seconds(pair[0], pair[1])).min_by(f64::total_cmp);
    Ok(GoogleQuotaLine {
        closest_refusals_seconds: closest.context("nothing was refused")?,
        other_zone: Percentiles::of(waits),
    })
}

/// Google's quota in the first zone fits as many as the `ChipQuota` does.
async fn start(bench: &Bench, part: &str) -> Result<Rig> {
    let rig = Rig::start(bench, part).await?;
    rig.control::<Value>(Method::PATCH, "settings", &json!({"zones": {"zone-0": {"quotaChips": FITTING * 16}}}))
        .await?;
    Ok(rig)
}

async fn fill(rig: &Rig, indexes: std::ops::Range<usize>) -> Result<()> {
    progress(format_args!("applying {} requests", indexes.len()));
    let count = rig.journal.pick(PREFIX, |_| Some(())).len() + indexes.len();
    for_each_concurrently(indexes, async |index| {
        rig.apply(&QueuedResource::new(&format!("{PREFIX}-{index}"), serde_json::from_value(request(0, PROJECT))?))
            .await
    })
    .await?;
    let is_placed = |versions: &[Version]| {
        let waits = versions.last()?.status.conditions.reason()?.is_about_quota();
        (waits || ready(versions).is_some()).then_some(())
    };
    rig.journal.wait_for(PREFIX, count, is_placed).await.map(drop)
}

/// Deletes those that are Ready, five a second.
async fn give_back_all(rig: &Rig) -> Result<()> {
    let holders: std::collections::BTreeMap<String, Intent> = rig.journal.ready(PREFIX, FITTING).await?;
    for name in holders.keys() {
        rig.objects().delete(name, &DeleteParams::default()).await?;
        sleep(Duration::from_millis(200)).await;
    }
    Ok(())
}

async fn refusals(rig: &Rig) -> Result<Vec<Timestamp>> {
    Ok(rig.creates().await?.into_iter().filter(|create| create.status != 200).map(|create| create.time).collect())
}

/// Versions of objects that had no request yet, and writes of the quota.
async fn writes_of_admission(rig: &Rig) -> Result<f64> {
    Ok(rig.journal.versions_without_a_request() as f64 + rig.traffic().await?.quota_writes)
}
