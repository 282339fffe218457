//! The controller in a running operator: the shell, connected to the API server, Google, the pollers and admission.

use std::{collections::HashSet, sync::Arc};

use jiff::{SignedDuration, Timestamp};
use kube::{ResourceExt, api::Patch};
use parking_lot::Mutex;

use super::{
    identity::foreign_mark,
    lost_owner::is_restored_with_a_lost_owner,
    memory::ResourceMemory,
    metrics::{UsageMetrics, refresh_zone_metrics},
    retained::RetainedChildren,
    shell::{self, ResourceEnvironment},
};
use crate::{
    admission::{Admission, SharedAdmission, calls::MOST_CALLS},
    api::{SET_LABEL, is_deleting},
    api::{
        key::ObjectKey, publish::PublishResult, resource::QueuedResource, run::Run, set::QueuedResourceSet,
        status::Status, time::time_until,
    },
    bucket::{BucketEnvironment, Outages, Storage, StorageHttp},
    cloud::{client::Client, http::Http},
    inventory::{
        Inventory,
        poller::{self, PollerEnvironment},
    },
    kube::client::{patch_params, trim_metadata},
    kube::{cache::Observer, cached::ObjectReconciler, client::KubeClient, error::KubeError, runner::ReconcileSlot},
    metrics::Metrics,
    policy::Policy,
    publish::Publisher,
    run::controller::Caches,
    run::index::RunIndex,
    set::child::Amendment,
};

pub struct ResourceContext {
    /// It has to observe the cache of sets.
    pub retained: Arc<RetainedChildren>,
    kube: KubeClient,
    cloud: Client<Http>,
    policy: Policy,
    caches: Caches,
    publisher: Arc<Publisher>,
    admission: Arc<SharedAdmission>,
    metrics: Arc<Metrics>,
    usage: Mutex<UsageMetrics>,
    /// The marks of other installations that have been warned of.
    foreign_marks: Mutex<HashSet<String>>,
}

impl ResourceContext {
    pub fn new(
        kube: KubeClient,
        cloud: Http,
        policy: Policy,
        caches: Caches,
        publisher: Arc<Publisher>,
        admission: Arc<SharedAdmission>,
        metrics: Arc<Metrics>,
    ) -> Self {
        Self {
            retained: Arc::default(),
            admission,
            usage: Mutex::new(UsageMetrics::new(metrics.clone())),
            foreign_marks: Mutex::default(),
            kube,
            cloud: Client(cloud),
            policy,
            caches,
            publisher,
            metrics,
        }
    }

    /// Wakes each waiting object when it may go on, and starts each read of the inventory. Runs until it is dropped.
    pub async fn serve_admission(self: &Arc<Self>) {
        loop {
            let now = Timestamp::now();
            let (objects, sets, reads, next_due) = self
                .admission
                .with(|it| (it.take_due(now), it.take_sets_to_wake(), it.inventory.take_due(now), it.next_due()));
            for key in &objects {
                self.caches.resources.wake(key);
            }
            for key in &sets {
                self.caches.sets.wake(key);
            }
            for read in reads {
                let context = self.clone();
                tokio::spawn(async move {
                    poller::run_guarded(&*context, &read).await;
                    context.meter_orphans();
                });
            }
            let pause = time_until(next_due.unwrap_or(Timestamp::MAX), Timestamp::now());
            drop(tokio::time::timeout(pause, self.admission.changed.notified()).await);
        }
    }

    fn meter_orphans(&self) {
        let mut usage = self.usage.lock();
        self.admission.with(|admission| usage.update_orphans(&admission.inventory));
    }

    /// Updates the metrics that depend on the time or on the last lists.
    pub fn refresh_metrics(&self) {
        self.meter_orphans();
        self.usage.lock().accrue();
        self.admission.with(|it| refresh_zone_metrics(&self.metrics, &it.inventory));
    }
}

impl ObjectReconciler for ResourceContext {
    type Object = QueuedResource;
    type Memory = ResourceMemory;

    /// Room for many groups, even while every call to Google that may be under way hangs.
    const AT_ONCE: usize = 256 + MOST_CALLS;

    fn group(object: &QueuedResource) -> String {
        format!("{:?}", (object.namespace(), &object.spec.project, &object.spec.zone))
    }

    async fn reconcile(
        &self,
        object: &mut Arc<QueuedResource>,
        memory: &mut ResourceMemory,
        slot: ReconcileSlot,
    ) -> Result<Option<Timestamp>, KubeError> {
        // A loser of a race would be taken for a TPU without a pool.
        let is_a_deleted_child = is_deleting(&**object) && object.labels().contains_key(SET_LABEL);
        if object.spec.has_agent() || is_a_deleted_child {
            self.caches.sets.wait_until_loaded().await;
        }
        let has_a_lost_owner = Box::pin(is_restored_with_a_lost_owner(&self.kube, &self.caches.sets, object)).await?;
        if (is_a_deleted_child && self.retained.is_untold(object)) || (has_a_lost_owner && !object.spec.retains()) {
            let (api, name, mut patch) =
                (self.kube.api_of(&**object), object.name_any(), Amendment::Retain(true).merge_patch());
            patch["metadata"]["resourceVersion"] = object.resource_version().into();
            let write = self.kube.write(async || api.patch(&name, &patch_params(), &Patch::Merge(&patch)).await);
            *object = Arc::new(trim_metadata(Box::pin(write).await?));
        }
        // The garbage collector is about to delete it, so it must neither make a request nor take one up.
        if has_a_lost_owner && !is_deleting(&**object) {
            return Ok(None);
        }
        shell::reconcile(self, object, memory, slot).await
    }
}

impl Observer<QueuedResource> for ResourceContext {
    fn on_apply(&self, object: &QueuedResource) {
        self.usage.lock().update(object);
        if let Some(mark) = foreign_mark(object, &self.policy.installation)
            && self.foreign_marks.lock().insert(mark.into())
        {
            tracing::warn!(
                example = %ObjectKey::of(object),
                "objects here were made under another --installation-id. They keep their requests, but would not find \
                 them again after a restore. Change the ID back, unless this is meant"
            );
        }
        self.admission.with(|admission| admission.observe(object, Timestamp::now()));
    }

    fn on_delete(&self, key: &ObjectKey) {
        self.usage.lock().remove(key);
        self.with_admission(|admission| admission.forget(key, Timestamp::now()));
    }
}

impl PollerEnvironment for ResourceContext {
    type Transport = Http;

    fn cloud(&self) -> &Client<Http> {
        &self.cloud
    }

    fn now(&self) -> Timestamp {
        Timestamp::now()
    }

    fn with_inventory<T>(&self, change: impl FnOnce(&mut Inventory) -> T) -> T {
        self.admission.with(|admission| change(&mut admission.inventory))
    }
}

impl BucketEnvironment for ResourceContext {
    type Storage = StorageHttp;

    fn storage(&self) -> &Storage<StorageHttp> {
        &self.caches.bucket.storage
    }

    fn outages(&self) -> &Outages {
        &self.caches.bucket.outages
    }
}

impl ResourceEnvironment for ResourceContext {
    type Kube = KubeClient;
    type Transport = Http;

    fn kube(&self) -> &KubeClient {
        &self.kube
    }

    fn cloud(&self) -> &Client<Http> {
        &self.cloud
    }

    fn policy(&self) -> &Policy {
        &self.policy
    }

    fn now(&self) -> Timestamp {
        Timestamp::now()
    }

    async fn sleep(&self, duration: SignedDuration) {
        tokio::time::sleep(duration.unsigned_abs()).await;
    }

    fn new_request_id(&self) -> String {
        uuid::Uuid::new_v4().to_string()
    }

    fn with_admission<T>(&self, change: impl FnOnce(&mut Admission) -> T) -> T {
        self.admission.with(change)
    }

    fn unlisted_namespace(&self) -> Option<String> {
        self.caches.resources.unlisted_namespace().map(Into::into)
    }

    fn published(&self, key: &ObjectKey) -> Option<PublishResult> {
        self.publisher.result(key)
    }

    fn withdraw_addresses(&self, key: &ObjectKey, stale: &Status) {
        self.publisher.withdraw(key, stale);
    }

    fn reinstate_addresses(&self, key: &ObjectKey) {
        self.publisher.reinstate(key);
    }

    fn runs(&self) -> &RunIndex {
        &self.caches.run_index
    }

    fn cached_set(&self, namespace: &str, name: &str) -> Option<Arc<QueuedResourceSet>> {
        self.caches.sets.find(namespace, name)
    }

    fn cached_resource(&self, namespace: &str, name: &str) -> Option<Arc<QueuedResource>> {
        self.caches.resources.find(namespace, name)
    }

    async fn read_run(&self, namespace: &str, name: &str) -> Result<Run, KubeError> {
        self.kube.get(namespace, name).await
    }
}
