//! Keeps the operator's access to a namespace for as long as the namespace holds TPUs.
//!
//! Deleting a namespace deletes its RoleBindings along with everything else. An operator whose rights
//! come from one would then be locked out, with the TPUs still billing and the deletion stuck on their
//! finalizers. So the binding carries our finalizer too, while there is any object beside it.

use std::{collections::HashMap, time::Duration};

use k8s_openapi::api::rbac::v1::RoleBinding;

use crate::{
    api::{has_finalizer, is_deleting},
    kube::{client::KubeClient, cluster::KubeError},
};

pub async fn hold(kube: &KubeClient, binding: &str, namespaces: &[String], in_use: impl Fn(&str) -> Option<bool>) {
    let mut held = HashMap::new();
    loop {
        for namespace in namespaces {
            let Some(wanted) = in_use(namespace).filter(|wanted| held.get(namespace) != Some(wanted)) else { continue };
            match set(kube, binding, namespace, wanted).await {
                // With no binding, or no right to read it, there is no access left to keep.
                Ok(()) | Err(KubeError::NotFound | KubeError::Forbidden(_)) => drop(held.insert(namespace, wanted)),
                Err(error) => tracing::warn!(%error, namespace, binding, "cannot update the RoleBinding"),
            }
        }
        tokio::time::sleep(Duration::from_millis(250)).await;
    }
}

async fn set(kube: &KubeClient, name: &str, namespace: &str, wanted: bool) -> Result<(), KubeError> {
    let binding: RoleBinding = kube.get(namespace, name).await?;
    if has_finalizer(&binding) != wanted && !(wanted && is_deleting(&binding)) {
        kube.guard(&binding, wanted).await?;
    }
    Ok(())
}
