//! The lower bounds: a bare client that makes the operator's writes, and a bare cache of its objects.

use std::time::Instant;

use anyhow::Result;
use futures::TryStreamExt;
use k8s_openapi::api::events::v1::Event;
use kube::{
    Api, Client, ResourceExt,
    api::{Patch, PatchParams, PostParams},
    runtime::{WatchStreamExt, reflector, watcher},
};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{
    api::{FINALIZER, resource::QueuedResource, status::Status},
    progress,
    rig::for_each_concurrently,
};

/// All that was written for one object on its way to Ready.
#[derive(Serialize, Deserialize)]
pub struct Writes {
    pub object: QueuedResource,
    pub statuses: Vec<Status>,
    pub events: Vec<Event>,
}

/// The seconds that it takes to make these writes, with no watch, no read and no cloud.
pub async fn replay(all: &[Writes]) -> Result<f64> {
    progress(format_args!("the floor for {} objects", all.len()));
    let client = Client::try_default().await?;
    let objects = Api::<QueuedResource>::default_namespaced(client.clone());
    let events = Api::<Event>::default_namespaced(client);
    let (create, patch) = (PostParams::default(), PatchParams::default());
    let start = Instant::now();
    for_each_concurrently(all, async |writes| {
        let name = objects.create(&create, &writes.object).await?.name_any();
        objects.patch(&name, &patch, &Patch::Merge(json!({"metadata": {"finalizers": [FINALIZER]}}))).await?;
        for status in &writes.statuses {
            objects.patch_status(&name, &patch, &Patch::Merge(json!({"status": status}))).await?;
        }
        for event in &writes.events {
            events.create(&create, event).await?;
        }
        Ok(())
    })
    .await?;
    Ok(start.elapsed().as_secs_f64())
}

/// Runs until it is killed.
pub async fn cache() -> Result<()> {
    let api = Api::<QueuedResource>::all(Client::try_default().await?);
    let (store, writer) = reflector::store();
    let events = watcher(api, watcher::Config::default()).modify(|object| object.metadata.managed_fields = None);
    let fill = reflector(writer, events).try_for_each(|event| {
        if matches!(event, watcher::Event::InitDone) {
            println!("loaded {}", store.len());
        }
        std::future::ready(Ok(()))
    });
    Ok(fill.await?)
}
