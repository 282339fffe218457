//! Makes the reads that the [`Inventory`] names. They grow with zones and pages, not with objects.

use std::{collections::HashSet, panic::AssertUnwindSafe};

use futures::{FutureExt, future::join_all};
use jiff::Timestamp;

use super::{
    Inventory, Read, ReadKind,
    unheld::{Details, id_of},
    zone_cache::ZoneList,
};
use crate::{
    api::status::Intent,
    cloud::{
        Location, Target,
        client::{Client, Listed, Transport},
        error::{CloudError, ErrorKind},
        remote::RemoteResource,
    },
};

/// How many unheld requests that a list lacks are looked for.
const MOST_GETS: usize = 16;

/// What a read runs in. The operator has one, and the simulation another.
pub trait PollerEnvironment {
    type Transport: Transport;

    fn cloud(&self) -> &Client<Self::Transport>;
    fn now(&self) -> Timestamp;
    fn with_inventory<T>(&self, change: impl FnOnce(&mut Inventory) -> T) -> T;
}

/// [`run`], with a panic counted as a failed read. So the next read still comes, and status says so if it repeats.
pub async fn run_guarded(environment: &impl PollerEnvironment, read: &Read) {
    if AssertUnwindSafe(run(environment, read)).catch_unwind().await.is_ok() {
        return;
    }
    let error = CloudError::new(ErrorKind::Unclear, "tpuq failed while it listed the zone");
    warn(read, &error);
    environment.with_inventory(|inventory| match read.kind {
        ReadKind::Poll => {
            inventory.record_requests(read, Err(&error));
            inventory.record_poll(read, Err(error), environment.now());
        }
        ReadKind::List => inventory.record_requests(read, Err(&error)),
        ReadKind::Details => inventory.record_details(read, &[], Err(error)),
    });
}

pub async fn run(environment: &impl PollerEnvironment, read: &Read) {
    match read.kind {
        ReadKind::Poll => {
            let result = poll(environment, read).await;
            environment.with_inventory(|inventory| inventory.record_poll(read, result, environment.now()));
        }
        ReadKind::List => drop(list_requests(environment, read).await),
        ReadKind::Details => {
            let wanted = environment.with_inventory(|inventory| inventory.wanting_details(&read.location));
            let result = read_details(environment.cloud(), &read.location, &wanted).await;
            let result = result.inspect_err(|error| warn(read, error));
            environment.with_inventory(|inventory| inventory.record_details(read, &wanted, result));
        }
    }
}

/// Lists the requests of a zone, and its nodes if any request is running.
pub async fn poll(environment: &impl PollerEnvironment, read: &Read) -> Result<ZoneList, CloudError> {
    let requests = list_requests(environment, read).await?.items;
    let any_runs = requests.iter().any(|remote| remote.lifecycle().is_running());
    let nodes = if any_runs { environment.cloud().nodes(&read.location).await } else { Ok(vec![]) };
    Ok(ZoneList { started: read.started, requests, nodes: nodes.inspect_err(|error| warn(read, error)) })
}

async fn list_requests(
    environment: &impl PollerEnvironment,
    read: &Read,
) -> Result<Listed<RemoteResource>, CloudError> {
    let mut result = environment.cloud().requests(&read.location).await.inspect_err(|error| warn(read, error));
    if let Ok(listed) = &mut result {
        let missing = environment.with_inventory(|inventory| inventory.unheld.missing_from(&read.location, listed));
        let found = join_all(missing.into_iter().take(MOST_GETS).map(|id| get(environment.cloud(), read, id))).await;
        listed.items.extend(found.into_iter().flatten());
    }
    environment.with_inventory(|inventory| inventory.record_requests(read, result.as_ref()));
    result
}

/// `None` if it does not contradict the list.
async fn get(cloud: &Client<impl Transport>, read: &Read, id: Intent) -> Option<RemoteResource> {
    let location = Location { zone: id.zone, ..read.location.clone() };
    cloud.request(&Target { location, id: id.queued_resource_id }).await.ok()?
}

/// Lists serve here too, since after a lost cluster every request is wanted.
async fn read_details(
    cloud: &Client<impl Transport>,
    location: &Location,
    wanted: &[Intent],
) -> Result<Details, CloudError> {
    if wanted.is_empty() {
        return Ok(Details { listed: Listed { items: vec![], unreachable: vec![] }, tier_error: None });
    }
    let (mut listed, tier_error) = match cloud.detailed_requests(location).await {
        Ok(listed) => (listed, None),
        // A set can take its requests back without their tiers.
        Err(error) => {
            tracing::warn!(%location, %error, "cannot read the tiers of the requests that no object holds");
            (cloud.detailed_requests_without_tiers(location).await?, Some(error))
        }
    };
    let wanted: HashSet<_> = wanted.iter().collect();
    listed.items.retain(|remote| id_of(location, remote).is_some_and(|id| wanted.contains(&id)));
    if listed.items.iter().any(nodes_may_show_more) {
        listed.unreachable.extend(cloud.add_node_origins(location, &mut listed.items).await?);
    }
    Ok(Details { listed, tier_error })
}

/// Google may stop showing a request's labels and metadata once it has nodes.
pub fn nodes_may_show_more(remote: &RemoteResource) -> bool {
    let origin = remote.spec.as_ref().map(|spec| &spec.origin);
    !remote.lifecycle().is_queued() && origin.is_none_or(|origin| origin.name.is_none() || origin.has_agent.is_none())
}

fn warn(read: &Read, error: &CloudError) {
    tracing::warn!(location = %read.location, %error, "cannot list the zone");
}
