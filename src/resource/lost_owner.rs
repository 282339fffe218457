//! Tells a child that was restored with a reference to a set which no longer exists from one whose set was deleted.
//!
//! The garbage collector deletes both. The first has to leave its request for the restored set to take back.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ManagedFieldsEntry;
use kube::{Resource, ResourceExt};

use crate::{
    api::{resource::QueuedResource, set::QueuedResourceSet},
    kube::{
        cache::Cache,
        client::{KubeClient, MANAGER, with_timeout},
        error::{KubeError, if_found},
    },
};

/// Whether the object's set is gone, tpuq did not give it that owner, and it has never tracked a request.
pub async fn is_restored_with_a_lost_owner(
    kube: &KubeClient,
    sets: &Cache<QueuedResourceSet>,
    object: &QueuedResource,
) -> Result<bool, KubeError> {
    let has_tracked = object.status.as_ref().is_some_and(|status| status.observed_uid == object.metadata.uid);
    let mut owners = object.owner_references().iter();
    let owner = owners.find(|it| it.controller == Some(true) && it.kind == QueuedResourceSet::kind(&()));
    let Some(owner) = owner.filter(|_| !has_tracked) else { return Ok(false) };
    let namespace = object.namespace().unwrap_or_default();
    let is_the_owner = |set: &QueuedResourceSet| set.metadata.uid.as_ref() == Some(&owner.uid);
    if sets.find(&namespace, &owner.name).is_some_and(|set| is_the_owner(&set)) {
        return Ok(false);
    }
    // The cache drops the record of who wrote each field.
    let stored = with_timeout(kube.api_of(object).get_metadata(&object.name_any())).await?;
    if stored.managed_fields().iter().any(is_our_write_of_an_owner) {
        return Ok(false);
    }
    Ok(!if_found(kube.get(&namespace, &owner.name).await)?.is_some_and(|set| is_the_owner(&set)))
}

fn is_our_write_of_an_owner(entry: &ManagedFieldsEntry) -> bool {
    entry.manager.as_deref() == Some(MANAGER)
        && entry.fields_v1.as_ref().is_some_and(|fields| fields.0.pointer("/f:metadata/f:ownerReferences").is_some())
}
