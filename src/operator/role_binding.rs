//! Keeps the operator's access to a namespace for as long as the namespace holds TPUs.
//!
//! Deleting a namespace deletes its RoleBindings along with everything else. An operator whose rights
//! come from one would then be locked out, with the TPUs still billing and the deletion stuck on their
//! finalizers. So the binding carries our finalizer too, while there is any object beside it.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use k8s_openapi::api::rbac::v1::RoleBinding;

use crate::{
    api::{has_finalizer, is_deleting},
    kube::{client::KubeClient, error::KubeError},
    run::controller::Caches,
};

/// A binding may be deleted and made again, as by a reinstall, and the new one has no finalizer.
const RECHECK: Duration = Duration::from_secs(3);

pub async fn hold(kube: &KubeClient, binding: &str, namespaces: &[String], caches: &Caches) {
    let mut checked: HashMap<&String, (bool, Instant)> = HashMap::new();
    loop {
        for namespace in namespaces {
            let Some(has_tpus) = caches.resources.has_any(namespace) else { continue };
            // Runs have our finalizer too.
            let in_use = has_tpus || caches.runs.has_any(namespace) == Some(true);
            let is_current =
                |(was_in_use, at): &(bool, Instant)| *was_in_use == in_use && (!in_use || at.elapsed() < RECHECK);
            if checked.get(namespace).is_some_and(is_current) {
                continue;
            }
            match update(kube, binding, namespace, in_use).await {
                // With no binding, or no right to read it, there is no access left to keep.
                Ok(()) | Err(KubeError::NotFound | KubeError::Forbidden(_)) => {
                    checked.insert(namespace, (in_use, Instant::now()));
                }
                Err(error) => tracing::warn!(%error, namespace, binding, "cannot update the RoleBinding"),
            }
        }
        tokio::time::sleep(Duration::from_millis(250)).await;
    }
}

async fn update(kube: &KubeClient, name: &str, namespace: &str, in_use: bool) -> Result<(), KubeError> {
    let binding: RoleBinding = kube.get(namespace, name).await?;
    if in_use && !has_finalizer(&binding) && !is_deleting(&binding) {
        kube.add_finalizer(&binding).await?;
    } else if !in_use && has_finalizer(&binding) {
        kube.remove_finalizer(&binding).await?;
    }
    Ok(())
}
