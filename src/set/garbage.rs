//! The children of a deleted set that Kubernetes' garbage collector has missed.
//!
//! If a set is deleted and made again while the collector's watch is down, as after a restart of the API server,
//! the collector sees only an update. The old set's children would then keep their TPUs until it restarts.

use std::sync::Arc;

use kube::{Resource, ResourceExt};

use super::child::Child;
use crate::{
    api::{resource::QueuedResource, set::QueuedResourceSet},
    kube::{client::KubeClient, error::KubeError, object_api::ObjectApi},
};

/// Deletes those of `children` whose controller was an earlier set of this name.
pub async fn collect(kube: &KubeClient, set: &QueuedResourceSet, children: &[Arc<Child>]) -> Result<(), KubeError> {
    let suspects: Vec<_> =
        children.iter().filter(|child| child.is_of_another_set_than(set) && !child.deleting).collect();
    if suspects.is_empty() {
        return Ok(());
    }
    // If this set has the name now, then any other that was seen to have it is gone.
    kube.confirm(set).await?;
    for child in suspects {
        match delete_if_still_owned(kube, set, child).await {
            Ok(()) | Err(KubeError::Conflict | KubeError::NotFound) => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

/// The cache may not yet show that the earlier set was deleted with its dependents orphaned.
async fn delete_if_still_owned(kube: &KubeClient, set: &QueuedResourceSet, child: &Child) -> Result<(), KubeError> {
    let namespace = set.namespace().unwrap_or_default();
    let stored: QueuedResource = kube.get(&namespace, &child.name).await?;
    let [only_owner] = stored.owner_references() else { return Ok(()) };
    if only_owner.kind != QueuedResourceSet::kind(&()) || Some(&only_owner.uid) != child.owner.as_ref() {
        return Ok(());
    }
    kube.delete_unchanged(&stored).await.map(drop)
}
