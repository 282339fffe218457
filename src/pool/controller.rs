//! The loop in a running operator: the shell, connected to the API server and the caches.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use kube::{
    Api, Resource, ResourceExt,
    api::{DeleteParams, Patch, PostParams, Preconditions},
};
use parking_lot::Mutex;
use serde_json::json;

use super::{
    PoolMemory,
    shell::{self, PoolEnvironment},
};
use crate::{
    admission::{Admission, SharedAdmission},
    api::{
        REPLICA_LABEL, TAKEN_BACK_ANNOTATION, assignment::Task, block_owner_deletion, job_mark::has_a_lost_owner,
        key::ObjectKey, publish::PublishResult, resource::QueuedResource, run::Run, set::QueuedResourceSet,
        set_view::SetView,
    },
    bucket::{BucketEnvironment, Outages, Storage, StorageHttp},
    kube::{
        cache::Observer,
        cached::ObjectReconciler,
        client::{KubeClient, MANAGER, patch_params, trim_metadata},
        error::KubeError,
        runner::ReconcileSlot,
    },
    metrics::Metrics,
    policy::Policy,
    publish::{Publisher, objects::Addresses},
    run::{controller::Caches, index::RunIndex},
    set::{
        child::{Amendment, Child},
        decide::ChildAction,
        garbage,
        index::ChildIndex,
        metrics::SetMetrics,
        shell::SetEnvironment,
    },
};

pub struct SetContext {
    kube: KubeClient,
    policy: Policy,
    caches: Caches,
    /// It has to observe the cache of `QueuedResource`s.
    pub children: Arc<ChildIndex>,
    publisher: Arc<Publisher>,
    admission: Arc<SharedAdmission>,
    metrics: Mutex<SetMetrics>,
}

impl SetContext {
    pub fn new(
        kube: KubeClient,
        policy: Policy,
        caches: Caches,
        publisher: Arc<Publisher>,
        admission: Arc<SharedAdmission>,
        metrics: Arc<Metrics>,
    ) -> Self {
        let metrics = Mutex::new(SetMetrics::new(metrics));
        Self { kube, policy, caches, children: Arc::default(), publisher, admission, metrics }
    }

    fn child_api(&self, set: &QueuedResourceSet) -> Api<QueuedResource> {
        self.kube.api(&set.namespace().unwrap_or_default())
    }

    async fn create(&self, set: &QueuedResourceSet, child: QueuedResource) -> Result<(), KubeError> {
        let (api, name) = (self.child_api(set), child.name_any());
        let options = PostParams { field_manager: Some(MANAGER.into()), ..PostParams::default() };
        let result = self.kube.write(async || api.create(&options, &child).await).await.map(drop);
        if result == Err(KubeError::Conflict) {
            let stored = Child::of(&self.read_child(set, &name).await?);
            if stored.is_none() {
                let message = format!("{name} exists and is not this set's. Delete it, or rename the set.");
                return Err(KubeError::Invalid(message));
            }
        }
        result
    }

    /// With a `resourceVersion` check, so that two would-be owners cannot both succeed.
    async fn own(&self, set: &QueuedResourceSet, child: &Child) -> Result<(), KubeError> {
        let stored = self.read_child(set, &child.name).await?;
        if Child::of(&stored).is_none_or(|now| now.owner.is_some() || now.set != child.set) {
            return Ok(());
        }
        let mut owners = stored.owner_references().to_vec();
        owners.extend(set.controller_owner_ref(&()).map(block_owner_deletion));
        let patch = json!({"metadata": {
            "resourceVersion": stored.resource_version(),
            "ownerReferences": owners,
            "annotations": {TAKEN_BACK_ANNOTATION: "true"},
        }});
        let api = self.child_api(set);
        self.kube.write(async || api.patch(&child.name, &patch_params(), &Patch::Merge(&patch)).await).await.map(drop)
    }

    async fn amend(
        &self,
        set: &QueuedResourceSet,
        child: &Child,
        amendment: &Amendment,
        version: Option<&str>,
    ) -> Result<(), KubeError> {
        let mut patch = amendment.merge_patch();
        patch["metadata"]["uid"] = child.key.uid().into();
        if let Some(version) = version {
            patch["metadata"]["resourceVersion"] = version.into();
        }
        let api = self.child_api(set);
        self.kube.write(async || api.patch(&child.name, &patch_params(), &Patch::Merge(&patch)).await).await.map(drop)
    }

    async fn delete(&self, set: &QueuedResourceSet, child: &Child, version: Option<&str>) -> Result<(), KubeError> {
        let api = self.child_api(set);
        let same_object =
            Preconditions { uid: Some(child.key.uid().into()), resource_version: version.map(Into::into) };
        let options = DeleteParams::default().preconditions(same_object);
        self.kube.write(async || api.delete(&child.name, &options).await).await.map(drop)
    }
}

impl ObjectReconciler for SetContext {
    type Object = QueuedResourceSet;
    type Memory = PoolMemory;

    fn group(set: &QueuedResourceSet) -> String {
        format!("{:?}", (set.namespace(), &set.spec.template.spec.project))
    }

    async fn reconcile(
        &self,
        set: &mut Arc<QueuedResourceSet>,
        memory: &mut PoolMemory,
        _slot: ReconcileSlot,
    ) -> Result<Option<Timestamp>, KubeError> {
        if has_a_lost_owner(set) {
            return Ok(None);
        }
        self.caches.resources.wait_until_loaded().await;
        // In a namespace whose children could not be listed, it would take every child for missing.
        if !self.caches.resources.is_listed(&set.namespace().unwrap_or_default()) {
            return Err(KubeError::Failed("the namespace's QueuedResources have not been listed".into()));
        }
        if set.spec.takes_runs() && !self.caches.runs.is_listed(&set.namespace().unwrap_or_default()) {
            drop(tokio::time::timeout(Duration::from_secs(5), self.caches.runs.wait_until_loaded()).await);
            if !self.caches.runs.is_listed(&set.namespace().unwrap_or_default()) {
                return Err(KubeError::Failed(
                    "the namespace's Runs have not been listed; check the CRDs and RBAC".into(),
                ));
            }
        }
        let requeue_at = shell::reconcile(self, set, memory).await?;
        garbage::collect(&self.kube, set, &self.children.children(set)).await?;
        Ok(requeue_at)
    }
}

/// A TPU starts the setup once it has won, and again after an edit.
pub fn waits_for_its_pool(child: &Child) -> bool {
    child.is_ready() && child.assignment().is_none_or(|it| it.is_clear() || it.task == Task::Setup)
}

impl Observer<QueuedResourceSet> for SetContext {
    fn on_apply(&self, set: &QueuedResourceSet) {
        self.metrics.lock().update(set);
        if set.spec.takes_runs() {
            for child in self.children.children(set).iter().filter(|child| waits_for_its_pool(child)) {
                self.caches.resources.wake(&child.key);
            }
        }
    }

    fn on_delete(&self, key: &ObjectKey) {
        self.metrics.lock().remove(key);
        self.publisher.forget(key);
        self.admission.with(|admission| admission.inventory.forget_search(key));
    }
}

impl SetEnvironment for SetContext {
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

    fn with_admission<T>(&self, change: impl FnOnce(&mut Admission) -> T) -> T {
        self.admission.with(change)
    }

    fn cached_children(&self, set: &QueuedResourceSet) -> Vec<Arc<Child>> {
        self.children.children(set)
    }

    async fn read_child(&self, set: &QueuedResourceSet, name: &str) -> Result<QueuedResource, KubeError> {
        self.kube.get(&set.namespace().unwrap_or_default(), name).await
    }

    async fn apply(&self, set: &QueuedResourceSet, action: &ChildAction) -> Result<(), KubeError> {
        let version = action.required_version(set);
        match action {
            ChildAction::Create(child) => self.create(set, child.to_object(set)).await,
            ChildAction::Own(child) => self.own(set, child).await,
            ChildAction::Amend(child, amendment) => self.amend(set, child, amendment, version).await,
            ChildAction::Delete(child) => self.delete(set, child, version).await,
        }
    }

    fn published(&self, set: &QueuedResourceSet) -> Option<PublishResult> {
        self.publisher.result(&ObjectKey::of(set))
    }

    fn publish(&self, set: &QueuedResourceSet, ready: &[Arc<Child>]) {
        let Some(status) = &set.status else { return };
        let addresses = || {
            let ready = ready.iter().map(|child| (child.name.as_str(), &child.status)).collect();
            Addresses::of_set(&SetView::of(set), &ready)
        };
        self.publisher.update(set, set.spec.publish.as_deref(), &status.conditions, addresses, &self.caches.sets);
    }
}

impl BucketEnvironment for SetContext {
    type Storage = StorageHttp;

    fn storage(&self) -> &Storage<StorageHttp> {
        &self.caches.bucket.storage
    }

    fn outages(&self) -> &Outages {
        &self.caches.bucket.outages
    }
}

impl PoolEnvironment for SetContext {
    fn runs(&self) -> &RunIndex {
        &self.caches.run_index
    }

    fn find_resource(&self, namespace: &str, name: &str) -> Option<Arc<QueuedResource>> {
        self.caches.resources.find(namespace, name)
    }

    async fn create_run(&self, run: &Run) -> Result<Run, KubeError> {
        let (api, options) =
            (self.kube.api_of(run), PostParams { field_manager: Some(MANAGER.into()), ..PostParams::default() });
        self.kube.write(async || api.create(&options, run).await).await.map(trim_metadata)
    }

    async fn adopt_run(&self, set: &QueuedResourceSet, run: &Run, number: u32) -> Result<Run, KubeError> {
        let owners: Vec<_> = set.controller_owner_ref(&()).map(block_owner_deletion).into_iter().collect();
        let labels = json!({REPLICA_LABEL: number.to_string()});
        let patch = json!({"metadata": {"resourceVersion": run.resource_version(), "ownerReferences": owners, "labels": labels}});
        let api = self.kube.api_of(run);
        self.kube
            .write(async || api.patch(&run.name_any(), &patch_params(), &Patch::Merge(&patch)).await)
            .await
            .map(trim_metadata)
    }

    async fn delete_run(&self, run: &Run) -> Result<Option<Run>, KubeError> {
        self.kube.delete_unchanged(run).await
    }
}
