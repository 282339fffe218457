//! Lists a zone for the new sets that wait to know what an earlier set of their name has left there.

use super::identity::{Mark, mark_of};
use crate::{
    admission::{SharedAdmission, survey::UnheldRequest},
    api::{key::ObjectKey, names::Installation, status::Intent},
    cloud::{
        Location,
        client::{Client, Transport},
        error::ErrorKind,
        wire::{RemoteResource, RequestState},
    },
};

/// Returns the sets to wake.
pub async fn survey_zone(
    cloud: &Client<impl Transport>,
    admission: &SharedAdmission,
    installation: &Installation,
    location: &Location,
) -> Vec<ObjectKey> {
    let result = match cloud.labelled_requests(location).await {
        Ok(requests) => Ok(requests.iter().filter_map(|remote| describe(remote, installation, location)).collect()),
        // A zone that does not exist holds nothing, and the set's child there reports the mistake.
        Err(error) if error.kind == ErrorKind::UnknownZone => Ok(vec![]),
        Err(error) => Err(error),
    };
    admission.with(|admission| admission.surveys.record(location, result, &admission.claims))
}

/// `None` for a request that is not ours, or is about to go.
fn describe(remote: &RemoteResource, installation: &Installation, location: &Location) -> Option<UnheldRequest> {
    if mark_of(remote, installation) != Mark::Ours || remote.state() == RequestState::Deleting {
        return None;
    }
    let queued_resource_id = remote.id().parse().ok()?;
    let spec = remote.spec.as_deref();
    Some(UnheldRequest {
        id: Intent { project: location.project.clone(), zone: location.zone.clone(), queued_resource_id },
        create_time: remote.create_time.unwrap_or_default(),
        is_dead: remote.state().is_dead() || remote.state() == RequestState::Suspending,
        namespace: spec.and_then(|spec| spec.namespace.clone()),
        name: spec.and_then(|spec| spec.object_name.clone()),
    })
}
