//! A large set loses every TPU at once, under the default limits, while another project goes on.

use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{
    Bench,
    journal::ready_and_newer_than,
    probes::{Percentiles, paced_applies},
    progress,
    rig::{LIMIT_LIFTED, OTHER_PROJECT, POLL, PROJECT, Rig, for_each_concurrently, seconds},
};

pub const REPLICAS: usize = 500;
/// The operator's default.
pub const CREATES_PER_MINUTE: usize = 60;

#[derive(Serialize, Deserialize)]
pub struct Storm {
    /// The most creates in any 60 seconds.
    pub busiest_minute: usize,
    pub recovery_seconds: f64,
    /// From an apply in the other project to its create. The namespace is the same.
    pub bystander: Percentiles,
}

pub async fn run(bench: &Bench) -> Result<Storm> {
    progress(format_args!("filling a set of {REPLICAS}"));
    let rig = Rig::start(bench, "storm").await?;
    let operator = rig.operator(LIMIT_LIFTED)?;
    rig.apply_set("storm", 0, REPLICAS).await?;
    let requests = rig.journal.ready("storm", REPLICAS).await?;
    operator.terminate()?;
    let _operator = rig.operator(&[])?;
    tokio::time::sleep(POLL * 2).await;

    progress("preempting all of it");
    let start = Timestamp::now();
    for_each_concurrently(requests.values(), async |request| rig.preempt(request).await).await?;
    let recovering = |_| rig.journal.pick("storm", ready_and_newer_than(Some(start))).len() < REPLICAS;
    // Just slow enough that the other project's own limit never holds one up.
    let bystander = paced_applies(&rig, OTHER_PROJECT, Duration::from_millis(1500), recovering).await?;

    let creates = rig.creates().await?.into_iter().filter(|create| create.project == PROJECT && create.time > start);
    let times: Vec<_> = creates.map(|create| seconds(start, create.time)).collect();
    let minute_from = |from: &f64| times.iter().filter(|time| (*from..from + 60.0).contains(time)).count();
    Ok(Storm {
        busiest_minute: times.iter().map(minute_from).max().unwrap_or_default(),
        recovery_seconds: times.last().copied().unwrap_or_default(),
        bystander,
    })
}
