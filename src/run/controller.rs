//! The controller in a running operator: the shell, connected to the API server and the caches.

use std::{collections::HashMap, sync::Arc};

use jiff::Timestamp;
use kube::{ResourceExt, runtime::reflector::ObjectRef};
use parking_lot::Mutex;

use super::{
    decide::record::sweep_digest,
    index::RunIndex,
    metrics::RunMetrics,
    shell::{self, RunEnvironment},
};
use crate::{
    api::{
        is_deleting, key::ObjectKey, pool::PoolObstacle, resource::QueuedResource, run::Run, set::QueuedResourceSet,
    },
    bucket::{BucketEnvironment, BucketLink, Outages, Storage, StorageHttp},
    kube::{
        cache::{Cache, Observer},
        cached::ObjectReconciler,
        client::KubeClient,
        error::KubeError,
        runner::ReconcileSlot,
    },
    metrics::Metrics,
    policy::Policy,
};

/// What the controllers of scripts share: the watched objects of the three kinds, and the way to the bucket.
#[derive(Clone)]
pub struct Caches {
    pub resources: Cache<QueuedResource>,
    pub sets: Cache<QueuedResourceSet>,
    pub runs: Cache<Run>,
    pub run_index: Arc<RunIndex>,
    pub bucket: Arc<BucketLink>,
}

impl Caches {
    pub async fn wait_until_loaded(&self) {
        self.resources.wait_until_loaded().await;
        self.sets.wait_until_loaded().await;
        self.runs.wait_until_loaded().await;
    }

    /// The Runs that a change to this TPU is news for.
    pub fn runs_of(&self, tpu: &QueuedResource) -> Vec<ObjectRef<Run>> {
        let holders = self.run_index.holders(tpu.metadata.uid.as_deref().unwrap_or_default());
        holders.iter().map(|run| ObjectRef::from_obj(&**run)).collect()
    }
}

/// The TPU that a change to this Run is news for.
pub fn tpu_of(run: &Run) -> Option<ObjectRef<QueuedResource>> {
    Some(ObjectRef::new(&run.open_attempt()?.tpu).within(&run.namespace()?))
}

/// The set that a change to this Run is news for.
pub fn pool_of(run: &Run) -> Option<ObjectRef<QueuedResourceSet>> {
    Some(ObjectRef::new(run.pool()).within(&run.namespace()?))
}

pub struct RunContext {
    kube: KubeClient,
    policy: Policy,
    caches: Caches,
    metrics: Mutex<RunMetrics>,
    /// What the Runs of each set were last woken for.
    pools: Mutex<HashMap<ObjectKey, PoolNews>>,
}

/// All that a Run reads of its set. The rest of a set's status changes far more often.
#[derive(PartialEq)]
pub struct PoolNews {
    generation: Option<i64>,
    is_deleting: bool,
    has_entries: bool,
    script_digest: Option<String>,
    obstacle: Option<PoolObstacle>,
}

impl PoolNews {
    pub fn of(set: &QueuedResourceSet) -> Self {
        let status = set.status.as_ref();
        Self {
            generation: set.metadata.generation,
            is_deleting: is_deleting(set),
            has_entries: status.is_some_and(|status| status.sweep.is_some()),
            script_digest: sweep_digest(set).map(Into::into),
            obstacle: status.and_then(|status| status.pool.as_ref()?.obstacle.clone()),
        }
    }
}

impl RunContext {
    pub fn new(kube: KubeClient, policy: Policy, caches: Caches, metrics: Arc<Metrics>) -> Self {
        Self { kube, policy, caches, metrics: Mutex::new(RunMetrics::new(metrics)), pools: Mutex::default() }
    }

    fn wake_runs(&self, set: &ObjectKey) {
        for run in self.caches.run_index.of_pool(set.namespace(), set.name()) {
            self.caches.runs.wake(&ObjectKey::of(&*run));
        }
    }
}

impl ObjectReconciler for RunContext {
    type Object = Run;
    type Memory = ();

    /// A Run on a TPU does not wait behind the thousands that a sweep has just made.
    fn group(run: &Run) -> String {
        format!("{:?}", (run.namespace(), run.pool(), run.open_attempt().is_some()))
    }

    async fn reconcile(
        &self,
        run: &mut Arc<Run>,
        (): &mut (),
        _slot: ReconcileSlot,
    ) -> Result<Option<Timestamp>, KubeError> {
        self.caches.wait_until_loaded().await;
        let result = shell::reconcile(self, run).await;
        if run.status.as_ref().is_some_and(|status| status.outputs.is_some() || status.result.is_some()) {
            *run = Arc::new(super::trim(Run::clone(run)));
        }
        result
    }
}

impl Observer<Run> for RunContext {
    fn on_apply(&self, run: &Run) {
        self.metrics.lock().update(run);
    }

    fn on_delete(&self, key: &ObjectKey) {
        self.metrics.lock().remove(key);
        self.caches.run_index.remove(key);
    }
}

impl Observer<QueuedResourceSet> for RunContext {
    fn on_apply(&self, set: &QueuedResourceSet) {
        let (key, news) = (ObjectKey::of(set), PoolNews::of(set));
        let mut pools = self.pools.lock();
        if pools.get(&key) != Some(&news) {
            self.wake_runs(&key);
            pools.insert(key, news);
        }
    }

    fn on_delete(&self, key: &ObjectKey) {
        self.pools.lock().remove(key);
        self.wake_runs(key);
    }
}

impl BucketEnvironment for RunContext {
    type Storage = StorageHttp;

    fn storage(&self) -> &Storage<StorageHttp> {
        &self.caches.bucket.storage
    }

    fn outages(&self) -> &Outages {
        &self.caches.bucket.outages
    }
}

impl RunEnvironment for RunContext {
    type Kube = KubeClient;

    fn kube(&self) -> &KubeClient {
        &self.kube
    }

    fn policy(&self) -> &Policy {
        &self.policy
    }

    fn now(&self) -> Timestamp {
        Timestamp::now()
    }

    fn cached_set(&self, namespace: &str, name: &str) -> Option<Arc<QueuedResourceSet>> {
        self.caches.sets.find(namespace, name)
    }

    fn cached_tpu(&self, namespace: &str, name: &str) -> Option<Arc<QueuedResource>> {
        self.caches.resources.find(namespace, name)
    }

    async fn read_set(&self, namespace: &str, name: &str) -> Result<QueuedResourceSet, KubeError> {
        self.kube.get(namespace, name).await
    }

    async fn read_tpu(&self, namespace: &str, name: &str) -> Result<QueuedResource, KubeError> {
        self.kube.get(namespace, name).await
    }

    async fn delete(&self, run: &Run) -> Result<(), KubeError> {
        self.kube.delete_unchanged(run).await.map(drop)
    }
}
