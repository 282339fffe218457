//! Whether memory grows while objects, sets and requests come and go.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use kube::api::DeleteParams;
use serde::{Deserialize, Serialize};

use crate::{
    Bench,
    journal::ready,
    progress,
    rig::{LIMIT_LIFTED, PROJECT, Rig, for_each_concurrently, object},
};

const OBJECTS: usize = 500;
const SETS: usize = 100;
const REPLICAS: usize = 5;
const MINUTES: usize = 60;

#[derive(Serialize, Deserialize)]
pub struct Churn {
    /// Anonymous MiB at the end of each minute.
    pub memory: Vec<f64>,
    /// Cloud requests made after the first thousand.
    pub replacements: usize,
}

/// Each second the oldest object gives way to one with a new name, and a replica is preempted. Every ten
/// seconds the oldest set gives way too.
pub async fn run(bench: &Bench) -> Result<Churn> {
    let rig = Rig::start(bench, "churn").await?;
    let operator = rig.operator(LIMIT_LIFTED)?;
    let add_object = async |index| rig.apply(&object("churn", index, PROJECT)?).await;
    let add_set = async |index| rig.apply_set(&format!("set-{index}"), index, REPLICAS).await;
    let delete_object = async |index| {
        rig.objects().delete(&format!("churn-{index}"), &DeleteParams::default()).await?;
        Ok(())
    };
    let delete_set = async |index| {
        rig.sets().delete(&format!("set-{index}"), &DeleteParams::default()).await?;
        Ok(())
    };
    for_each_concurrently(0..OBJECTS, add_object).await?;
    for_each_concurrently(0..SETS, add_set).await?;
    let filled = rig.journal.ready("", OBJECTS + SETS * REPLICAS).await?.len();

    let mut memory = Vec::new();
    let (start, mut ticks) = (Instant::now(), tokio::time::interval(Duration::from_secs(1)));
    for second in 0..MINUTES * 60 {
        ticks.tick().await;
        with_one_retry(delete_object, second).await?;
        with_one_retry(add_object, OBJECTS + second).await?;
        if let Some(request) = fastrand::choice(rig.journal.pick("set", ready).into_values()) {
            // One that was preempted or deleted a moment ago still looks Ready, and is refused.
            drop(rig.preempt(&request).await);
        }
        if second % 10 == 0 {
            with_one_retry(delete_set, second / 10).await?;
            with_one_retry(add_set, SETS + second / 10).await?;
        }
        if second % 60 == 59 {
            memory.push(operator.anonymous_memory()?);
            progress(format_args!("{:.1} MiB after {:.0?} of churn", operator.anonymous_memory()?, start.elapsed()));
        }
    }
    let replacements = rig.creates().await?.len() - filled;
    ensure!(replacements > MINUTES * 60 * 2, "the operator did not keep up: it made {replacements} requests");
    Ok(Churn { memory, replacements })
}

/// Now and then the API server closes an idle connection just as a call is sent on it.
async fn with_one_retry(call: impl AsyncFn(usize) -> Result<()>, index: usize) -> Result<()> {
    let Err(error) = call(index).await else { return Ok(()) };
    progress(format_args!("trying again after: {error:#}"));
    call(index).await
}
