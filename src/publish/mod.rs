//! Publishes addresses, for both kinds.
//!
//! It works beside the controllers and not inside a reconcile, because a reconcile can wait long for
//! Google, and a lost address must go at once.

pub mod objects;
mod sync;

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures::{FutureExt, StreamExt, future::BoxFuture};
use k8s_openapi::api::{
    core::v1::{ConfigMap, Service},
    discovery::v1::EndpointSlice,
};
use kube::{Api, ResourceExt, core::PartialObjectMeta, runtime::watcher};
use objects::{Addresses, Listing, OWNER_LABEL, Plan};
use parking_lot::Mutex;
use tokio::sync::{Semaphore, watch};

use crate::{
    api::{
        conditions::{Conditions, PUBLISHED},
        is_deleting,
        key::ObjectKey,
        publish::{Publish, PublishResult},
        resource::QueuedResource,
        status::Phase,
    },
    kube::{
        cache::{Cache, Observer},
        client::{Kind, KubeClient, scopes},
    },
};

const SYNCS_AT_ONCE: usize = 8;

pub struct Publisher {
    kube: KubeClient,
    syncs: Semaphore,
    /// By the owner's UID. Dropping an entry ends its worker.
    owners: Mutex<HashMap<String, Publication>>,
}

struct Publication {
    plan: watch::Sender<Arc<Plan>>,
    report: Option<PublishResult>,
}

impl Publisher {
    pub fn new(kube: KubeClient) -> Arc<Self> {
        Arc::new(Self { kube, syncs: Semaphore::new(SYNCS_AT_ONCE), owners: Mutex::default() })
    }

    /// Says what an object should have published. It is woken when its report changes.
    pub fn update<K: Kind>(
        self: &Arc<Self>,
        object: &K,
        publish: Option<&Publish>,
        conditions: &Conditions,
        addresses: impl FnOnce() -> Addresses,
        cache: &Cache<K>,
    ) {
        let Some(owner) = object.controller_owner_ref(&()) else { return };
        let mut owners = self.owners.lock();
        // The condition outlasts a restart, and shows that there may be something to remove.
        if publish.is_none() && conditions.get(PUBLISHED).is_none() && !owners.contains_key(&owner.uid) {
            return;
        }
        let publish = publish.filter(|_| !is_deleting(object)).cloned();
        let plan = Arc::new(Plan { owner, publish, addresses: addresses() });
        let entry = owners.entry(plan.owner.uid.clone()).or_insert_with(|| {
            let (sender, plans) = watch::channel(plan.clone());
            let (key, cache) = (ObjectKey::of(object), cache.clone());
            tokio::spawn(self.clone().work(key.clone(), plans, move || cache.wake(&key)));
            Publication { plan: sender, report: None }
        });
        entry.plan.send_if_modified(|current| std::mem::replace(current, plan.clone()) != plan);
    }

    pub fn result(&self, key: &ObjectKey) -> Option<PublishResult> {
        self.owners.lock().get(key.uid())?.report.clone()
    }

    /// The garbage collector removes what the object published.
    pub fn forget(&self, key: &ObjectKey) {
        self.owners.lock().remove(key.uid());
    }

    async fn work(self: Arc<Self>, key: ObjectKey, mut plans: watch::Receiver<Arc<Plan>>, wake: impl Fn()) {
        let mut failures = 0_u32;
        loop {
            let slot = self.syncs.acquire().await;
            let plan = plans.borrow_and_update().clone();
            let result = Box::pin(sync::Sync { kube: &self.kube, namespace: key.namespace(), plan: &plan }.run()).await;
            drop(slot);
            failures = if result.is_ok() { 0 } else { failures.saturating_add(1) };
            let fine = if plan.publish.is_some() { PublishResult::Current } else { PublishResult::Off };
            let report = result.map_or_else(|fault| fault.report(), |()| Some(fine));
            if let Some(owner) =
                self.owners.lock().get_mut(key.uid()).filter(|it| report.is_some() && it.report != report)
            {
                owner.report = report;
                wake();
            }
            tokio::select! {
                biased;
                changed = plans.changed() => if changed.is_err() { return },
                () = tokio::time::sleep(Duration::from_millis(125 << failures.min(8))), if failures > 0 => {}
            }
        }
    }

    /// Puts right what someone else edits or deletes. Runs until it is dropped.
    pub async fn repair(&self, namespaces: &[String]) {
        let watches = scopes(namespaces)
            .flat_map(|it| [self.watch::<ConfigMap>(it), self.watch::<Service>(it), self.watch::<EndpointSlice>(it)]);
        futures::future::join_all(watches).await;
    }

    fn watch<K: Kind>(&self, namespace: Option<&str>) -> BoxFuture<'_, ()> {
        let api: Api<PartialObjectMeta<K>> = self.kube.scoped(namespace);
        let events = crate::kube::watch::watch(api, watcher::Config::default().labels(OWNER_LABEL));
        // After a gap in the watch, anything may have been deleted.
        let relisted = move || self.owners.lock().values().for_each(|owner| owner.plan.send_modify(|_| {}));
        let each = events.for_each(move |event| async move {
            match event {
                // `--cascade=orphan` or a restore has left it with no one to keep its addresses true.
                Ok(watcher::Event::Apply(object) | watcher::Event::InitApply(object))
                    if object.owner_references().is_empty() =>
                {
                    if let Err(error) = sync::delete::<K>(&self.kube, &object.metadata).await {
                        tracing::warn!(%error, name = object.name_any(), "cannot delete what a former owner published");
                    }
                }
                Ok(watcher::Event::Apply(object) | watcher::Event::Delete(object)) => {
                    let owners = self.owners.lock();
                    if let Some(owner) = object.labels().get(OWNER_LABEL).and_then(|uid| owners.get(uid)) {
                        owner.plan.send_modify(|_| {});
                    }
                }
                Ok(watcher::Event::InitDone) => relisted(),
                Ok(_) | Err(_) => {}
            }
        });
        each.boxed()
    }
}

/// Publishes for each `QueuedResource` as soon as the watch shows its status.
pub struct ResourcePublisher {
    pub publisher: Arc<Publisher>,
    pub cache: Cache<QueuedResource>,
}

impl Observer<QueuedResource> for ResourcePublisher {
    fn on_apply(&self, object: &QueuedResource) {
        let Some(status) = &object.status else { return };
        let ready = status.phase == Some(Phase::Ready);
        let addresses =
            || Addresses { ready, replicas: Listing::of(0, status).filter(|_| ready).into_iter().collect() };
        self.publisher.update(object, object.spec.publish.as_deref(), &status.conditions, addresses, &self.cache);
    }

    fn on_delete(&self, key: &ObjectKey) {
        self.publisher.forget(key);
    }
}
