//! Watches what is published, to put right what someone else edits, deletes or orphans.

use futures::{FutureExt, StreamExt};
use k8s_openapi::api::{
    core::v1::{ConfigMap, Endpoints, Service},
    discovery::v1::EndpointSlice,
};
use kube::{Api, ResourceExt, core::PartialObjectMeta, runtime::watcher};

use super::{
    Publisher,
    content::Published,
    objects::OWNER_LABEL,
    sync::{is_original, remove},
};
use crate::{
    api::is_deleting,
    kube::{client::scopes, error::KubeError, watch::watch},
};

impl Publisher {
    /// Runs until it is dropped.
    pub async fn repair(&self, namespaces: &[String]) {
        let mut watches = Vec::new();
        for namespace in scopes(namespaces) {
            watches.push(self.watch_kind::<ConfigMap>(namespace).boxed());
            watches.push(self.watch_kind::<Service>(namespace).boxed());
            watches.push(self.watch_kind::<EndpointSlice>(namespace).boxed());
            watches.push(self.watch_kind::<Endpoints>(namespace).boxed());
        }
        futures::future::join_all(watches).await;
    }

    async fn watch_kind<K: Published>(&self, namespace: Option<&str>) {
        let api: Api<PartialObjectMeta<K>> = self.kube.scoped(namespace);
        let mut events = watch(api, watcher::Config::default().labels(OWNER_LABEL)).boxed();
        while let Some(event) = events.next().await {
            match event {
                Ok(watcher::Event::Apply(object)) => {
                    self.remove_if_abandoned(&object).await;
                    self.sync_owner_of(&object);
                }
                Ok(watcher::Event::InitApply(object)) => self.remove_if_abandoned(&object).await,
                Ok(watcher::Event::Delete(object)) => self.sync_owner_of(&object),
                // After a gap in the watch, anything may have been deleted.
                Ok(watcher::Event::InitDone) => {
                    for publication in self.publications.lock().values() {
                        publication.sync_again();
                    }
                }
                Ok(watcher::Event::Init) | Err(_) => {}
            }
        }
    }

    fn sync_owner_of(&self, object: &impl ResourceExt) {
        let publications = self.publications.lock();
        if let Some(publication) = object.labels().get(OWNER_LABEL).and_then(|uid| publications.get(uid)) {
            publication.sync_again();
        }
    }

    /// Nobody keeps its addresses true after `--cascade=orphan`, or while a finalizer holds it past its owner.
    async fn remove_if_abandoned<K: Published>(&self, seen: &PartialObjectMeta<K>) {
        let has_a_worker = seen.labels().get(OWNER_LABEL).is_some_and(|uid| self.publications.lock().contains_key(uid));
        let abandoned = seen.owner_references().is_empty() || (is_deleting(seen) && !has_a_worker);
        if !abandoned || !is_original(seen) {
            return;
        }
        let name = seen.name_any();
        let removed = match self.kube.get::<K>(&seen.namespace().unwrap_or_default(), &name).await {
            Ok(object) if object.uid() == seen.uid() => remove(&self.kube, object).await,
            other => other.map(drop),
        };
        // After a conflict the watch shows the object again.
        if let Err(error) = removed
            && !matches!(error, KubeError::Conflict | KubeError::NotFound)
        {
            tracing::warn!(%error, name, "cannot remove what a former owner published");
        }
    }
}
