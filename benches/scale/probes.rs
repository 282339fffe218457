//! How long single things take, while everything else is at rest.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context, Result};
use jiff::Timestamp;
use kube::ResourceExt;
use serde::{Deserialize, Serialize};
use tokio::time::sleep;

use crate::{
    api::status::{Intent, Phase},
    journal::{entered, ready_and_newer_than},
    rig::{POLL, PROJECT, Rig, ZONES, for_each_concurrently, object, seconds},
};

const SAMPLES: usize = 200;

/// Seconds.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Percentiles {
    pub median: f64,
    pub p99: f64,
    pub most: f64,
}

impl Percentiles {
    /// From each start to the end of the same name.
    fn between(starts: &BTreeMap<String, Timestamp>, ends: &BTreeMap<String, Timestamp>) -> Result<Self> {
        let span = |(name, start)| Ok(seconds(start, *ends.get(name).with_context(|| format!("{name} has no end"))?));
        Ok(Self::of(starts.iter().map(|(name, start)| span((name, *start))).collect::<Result<_>>()?))
    }

    pub fn of(mut spans: Vec<f64>) -> Self {
        spans.sort_by(f64::total_cmp);
        let rank = |percent: usize| spans[(spans.len() * percent).div_ceil(100) - 1];
        Self { median: rank(50), p99: rank(99), most: rank(100) }
    }
}

/// From just before each apply until its create has reached the emulator, that call's 50 ms included.
pub async fn applies(rig: &Rig) -> Result<Percentiles> {
    paced_applies(rig, PROJECT, Duration::from_millis(200), |done| done < SAMPLES).await
}

pub async fn paced_applies(
    rig: &Rig,
    project: &str,
    gap: Duration,
    more: impl Fn(usize) -> bool,
) -> Result<Percentiles> {
    let mut starts = BTreeMap::new();
    while more(starts.len()) {
        let object = object("probe", starts.len(), project)?;
        starts.insert(object.name_any(), Timestamp::now());
        rig.apply(&object).await?;
        sleep(gap).await;
    }
    Percentiles::between(&starts, &created(rig, "probe", starts.len()).await?)
}

/// Waits for the objects to be Ready, and returns when the request of each was created.
async fn created(rig: &Rig, prefix: &str, count: usize) -> Result<BTreeMap<String, Timestamp>> {
    let requests = rig.journal.ready(prefix, count).await?;
    let times: BTreeMap<_, _> = rig.creates().await?.into_iter().map(|create| (create.id, create.time)).collect();
    Ok(requests
        .into_iter()
        .filter_map(|(name, it)| Some((name, *times.get(it.queued_resource_id.as_str())?)))
        .collect())
}

/// Acts on each Ready object, in random order and evenly over two polls, and returns when.
async fn act_on_each(
    rig: &Rig,
    prefix: &str,
    act: impl AsyncFn(&Intent) -> Result<()>,
) -> Result<BTreeMap<String, Timestamp>> {
    let mut targets: Vec<_> = rig.journal.ready(prefix, SAMPLES).await?.into_iter().collect();
    fastrand::shuffle(&mut targets);
    let mut ticks = tokio::time::interval((POLL * 2).div_f64(SAMPLES as f64));
    let mut starts = BTreeMap::new();
    for (name, request) in targets {
        ticks.tick().await;
        starts.insert(name, Timestamp::now());
        act(&request).await?;
    }
    Ok(starts)
}

/// From a node's turning unhealthy until a watch shows that. It uses the objects of [`applies`].
pub async fn changes(rig: &Rig) -> Result<Percentiles> {
    let starts = act_on_each(rig, "probe", async |request| rig.set_health(request, "TIMEOUT").await).await?;
    Percentiles::between(&starts, &rig.journal.wait_for("probe", SAMPLES, entered(Phase::Unhealthy)).await?)
}

/// From a replica's preemption until its replacement's create has reached the emulator.
pub async fn preemptions(rig: &Rig) -> Result<Percentiles> {
    for_each_concurrently(0..ZONES, async |index| rig.apply_set(&format!("set-{index}"), index, SAMPLES / ZONES).await)
        .await?;
    let starts = act_on_each(rig, "set", async |request| rig.preempt(request).await).await?;
    rig.journal.wait_for("set", SAMPLES, ready_and_newer_than(starts.values().min().copied())).await?;
    Percentiles::between(&by_replica(starts), &by_replica(created(rig, "set", SAMPLES).await?))
}

/// A child is named SET-REPLICA-SERIAL.
fn by_replica(children: BTreeMap<String, Timestamp>) -> BTreeMap<String, Timestamp> {
    children.into_iter().filter_map(|(name, time)| Some((name.rsplit_once('-')?.0.to_owned(), time))).collect()
}
