//! Publishes addresses, for both kinds.
//!
//! It works beside the controllers and not inside a reconcile, because a reconcile can wait long for
//! Google, and a lost address must go at once.

mod content;
pub mod objects;
mod repair;
mod sync;

use std::{collections::HashMap, panic::AssertUnwindSafe, sync::Arc};

use futures::FutureExt;
use parking_lot::Mutex;
use tokio::sync::{Semaphore, watch};

use self::{
    objects::{Addresses, Listing, Plan},
    sync::SyncError,
};
use crate::{
    api::{
        conditions::{Conditions, PUBLISHED},
        is_deleting,
        key::ObjectKey,
        publish::{Publish, PublishResult},
        resource::QueuedResource,
        status::{Phase, Status},
    },
    kube::{
        cache::{Cache, Observer},
        client::{Kind, KubeClient},
        error::KubeError,
        retry::Retry,
    },
};

const SYNCS_AT_ONCE: usize = 8;

pub struct Publisher {
    kube: KubeClient,
    syncs: Semaphore,
    /// By the owner's UID. Dropping an entry ends its worker.
    publications: Mutex<HashMap<String, Publication>>,
    /// Addresses that are known to be lost, though their `QueuedResource`'s stored status still shows them.
    withdrawn: Mutex<HashMap<ObjectKey, Listing>>,
}

struct Publication {
    plan: watch::Sender<Arc<Plan>>,
    result: Option<PublishResult>,
}

impl Publisher {
    pub fn new(kube: KubeClient) -> Arc<Self> {
        let syncs = Semaphore::new(SYNCS_AT_ONCE);
        Arc::new(Self { kube, syncs, publications: Mutex::default(), withdrawn: Mutex::default() })
    }

    /// Says what an object should have published. It is woken when the result changes.
    pub fn update<K: Kind>(
        self: &Arc<Self>,
        object: &K,
        publish: Option<&Publish>,
        conditions: &Conditions,
        addresses: impl FnOnce() -> Addresses,
        cache: &Cache<K>,
    ) {
        let Some(owner) = object.controller_owner_ref(&()) else { return };
        let mut publications = self.publications.lock();
        // The condition outlasts a restart, and shows that there may be something to remove.
        if publish.is_none() && conditions.get(PUBLISHED).is_none() && !publications.contains_key(&owner.uid) {
            return;
        }
        let publish = if is_deleting(object) { None } else { publish.cloned() };
        let plan = Arc::new(Plan { owner, publish, addresses: addresses() });
        let publication = publications.entry(plan.owner.uid.clone()).or_insert_with(|| {
            let (sender, plans) = watch::channel(plan.clone());
            let (key, cache) = (ObjectKey::of(object), cache.clone());
            tokio::spawn(self.clone().work(key.clone(), plans, move || cache.wake(&key)));
            Publication { plan: sender, result: None }
        });
        publication.plan.send_if_modified(|current| std::mem::replace(current, plan.clone()) != plan);
    }

    pub fn result(&self, key: &ObjectKey) -> Option<PublishResult> {
        self.publications.lock().get(key.uid())?.result.clone()
    }

    /// The garbage collector removes what the object published.
    pub fn forget(&self, key: &ObjectKey) {
        self.publications.lock().remove(key.uid());
        self.withdrawn.lock().remove(key);
    }

    /// Takes the addresses in this status out of whatever publishes them, the object's set included.
    pub fn withdraw(&self, key: &ObjectKey, stale: &Status) {
        let Some(listing) = Listing::of(0, stale) else { return };
        if self.withdrawn.lock().insert(key.clone(), listing.clone()).is_none_or(|earlier| earlier != listing) {
            self.sync_those_with(&listing);
        }
    }

    /// Undoes [`Self::withdraw`], for an object whose stored status is true again.
    pub fn reinstate(&self, key: &ObjectKey) {
        let listing = self.withdrawn.lock().remove(key);
        if let Some(listing) = listing {
            self.sync_those_with(&listing);
        }
    }

    fn sync_those_with(&self, listing: &Listing) {
        for publication in self.publications.lock().values() {
            let has_it = publication.plan.borrow().addresses.replicas.iter().any(|own| own.is_same_tpu(listing));
            if has_it {
                publication.sync_again();
            }
        }
    }

    async fn work(self: Arc<Self>, key: ObjectKey, mut plans: watch::Receiver<Arc<Plan>>, wake: impl Fn()) {
        let mut retry = Retry::default();
        loop {
            let permit = self.syncs.acquire().await;
            let plan = plans.borrow_and_update().clone();
            let plan = self.without_withdrawn(Arc::unwrap_or_clone(plan));
            // A worker that died would leave its addresses standing.
            let sync = AssertUnwindSafe(Box::pin(sync::sync(&self.kube, key.namespace(), &plan))).catch_unwind();
            let synced = sync.await.unwrap_or_else(|_| Err(KubeError::Failed("publishing panicked".into()).into()));
            drop(permit);

            let result = match &synced {
                Ok(()) if plan.publish.is_some() => Some(PublishResult::Current),
                Ok(()) => Some(PublishResult::Off),
                Err(error) => error.to_result(),
            };
            if let Some(publication) = self.publications.lock().get_mut(key.uid())
                && result.is_some()
                && publication.result != result
            {
                publication.result = result;
                wake();
            }
            match &synced {
                Ok(()) => retry = Retry::default(),
                Err(SyncError::Kube(error)) => retry.record(error),
                Err(SyncError::NameTaken(_)) => retry.record(&KubeError::Conflict),
            }
            tokio::select! {
                biased;
                changed = plans.changed() => if changed.is_err() { return },
                () = tokio::time::sleep(retry.delay()), if synced.is_err() => {}
            }
        }
    }

    fn without_withdrawn(&self, mut plan: Plan) -> Plan {
        let withdrawn = self.withdrawn.lock();
        let count = plan.addresses.replicas.len();
        plan.addresses.replicas.retain(|listing| !withdrawn.values().any(|lost| lost.is_same_tpu(listing)));
        plan.addresses.ready &= plan.addresses.replicas.len() == count;
        plan
    }
}

impl Publication {
    fn sync_again(&self) {
        self.plan.send_modify(|_| {});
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
        let addresses = || {
            if status.phase != Some(Phase::Ready) {
                return Addresses::default();
            }
            Addresses { ready: true, replicas: Listing::of(0, status).into_iter().collect() }
        };
        self.publisher.update(object, object.spec.publish.as_deref(), &status.conditions, addresses, &self.cache);
    }

    fn on_delete(&self, key: &ObjectKey) {
        self.publisher.forget(key);
    }
}
