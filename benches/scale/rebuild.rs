//! A large set's cluster is lost, and its manifest is applied again.

use std::time::{Duration, Instant};

use anyhow::Result;
use kube::{
    ResourceExt,
    api::{DeleteParams, ListParams, Patch, PatchParams},
};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::time::sleep;

use crate::{
    Bench,
    api::{resource::QueuedResource, set_status::SetPhase},
    progress,
    rig::{LIMIT_LIFTED, POLL, Rig, SHORT_SETTLE_TIME, for_each_concurrently, until},
};

pub const REPLICAS: usize = 1000;

#[derive(Serialize, Deserialize)]
pub struct Rebuilt {
    pub cloud_changes: f64,
    /// From the apply until the set is Ready.
    pub seconds: f64,
    /// What a bare client takes to create the same children, with no operator running.
    pub creation_seconds: f64,
}

pub async fn run(bench: &Bench) -> Result<Rebuilt> {
    progress(format_args!("filling a set of {REPLICAS}"));
    let rig = Rig::start(bench, "rebuild").await?;
    let flags = [LIMIT_LIFTED, SHORT_SETTLE_TIME].concat();
    let operator = rig.unelected_operator(&flags)?;
    apply_until_ready(&rig).await?;
    operator.terminate()?;
    let children = rig.objects().list(&ListParams::default()).await?.items;
    empty_the_cluster(&rig).await?;

    let start = Instant::now();
    for_each_concurrently(&children, async |child| {
        rig.apply(&QueuedResource::new(&child.name_any(), child.spec.clone())).await
    })
    .await?;
    let creation_seconds = start.elapsed().as_secs_f64();
    empty_the_cluster(&rig).await?;

    progress("rebuilding it");
    let _operator = rig.unelected_operator(&flags)?;
    sleep(POLL / 2).await;
    let before = rig.traffic().await?;
    let seconds = apply_until_ready(&rig).await?;
    sleep(POLL * 2).await;
    Ok(Rebuilt { cloud_changes: (rig.traffic().await? - before).changes, seconds, creation_seconds })
}

async fn apply_until_ready(rig: &Rig) -> Result<f64> {
    let start = Instant::now();
    rig.apply_set("pool", 0, REPLICAS).await?;
    let is_ready = async || Ok(rig.sets().get("pool").await?.status.filter(|it| it.phase == Some(SetPhase::Ready)));
    until("the set to be Ready", Duration::from_millis(250), is_ready).await?;
    Ok(start.elapsed().as_secs_f64())
}

async fn empty_the_cluster(rig: &Rig) -> Result<()> {
    let (objects, all) = (rig.objects(), ListParams::default());
    let let_go = Patch::Merge(json!({"metadata": {"finalizers": null}}));
    for_each_concurrently(objects.list(&all).await?, async |child| {
        objects.patch(&child.name_any(), &PatchParams::default(), &let_go).await?;
        objects.delete(&child.name_any(), &DeleteParams::default()).await?;
        Ok(())
    })
    .await?;
    rig.sets().delete_collection(&DeleteParams::default(), &all).await?;
    Ok(())
}
