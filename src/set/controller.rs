//! The controller in a running operator: the shell, connected to the API server and the caches.

use std::{collections::HashMap, sync::Arc};

use jiff::Timestamp;
use kube::{
    Api, Resource, ResourceExt,
    api::{DeleteParams, Patch, PostParams, Preconditions},
};
use parking_lot::Mutex;
use serde_json::json;

use super::{
    TAKEN_BACK_ANNOTATION,
    child::Child,
    decide::ChildAction,
    garbage,
    index::ChildIndex,
    memory::SetMemory,
    metrics::SetMetrics,
    shell::{self, SetEnvironment},
};
use crate::{
    admission::{Admission, SharedAdmission},
    api::{
        SET_RESET_ANNOTATION, block_owner_deletion, key::ObjectKey, publish::PublishResult, resource::QueuedResource,
        set::QueuedResourceSet, set_status::SetPhase,
    },
    kube::{
        cache::{Cache, Observer},
        client::{KubeClient, MANAGER, patch_params},
        error::KubeError,
        runner::{ReconcileSlot, Reconciler},
    },
    metrics::Metrics,
    policy::Policy,
    publish::{
        Publisher,
        objects::{Addresses, Listing},
    },
};

pub struct SetContext {
    kube: KubeClient,
    policy: Policy,
    sets: Cache<QueuedResourceSet>,
    resources: Cache<QueuedResource>,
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
        sets: Cache<QueuedResourceSet>,
        resources: Cache<QueuedResource>,
        publisher: Arc<Publisher>,
        admission: Arc<SharedAdmission>,
        metrics: Arc<Metrics>,
    ) -> Self {
        let metrics = Mutex::new(SetMetrics::new(metrics));
        Self { kube, policy, sets, resources, children: Arc::default(), publisher, admission, metrics }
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
    async fn adopt(&self, set: &QueuedResourceSet, child: &Child) -> Result<(), KubeError> {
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

    async fn reset(&self, set: &QueuedResourceSet, child: &Child, value: &str) -> Result<(), KubeError> {
        let patch = json!({"metadata": {"uid": child.key.uid(), "annotations": {SET_RESET_ANNOTATION: value}}});
        let api = self.child_api(set);
        self.kube.write(async || api.patch(&child.name, &patch_params(), &Patch::Merge(&patch)).await).await.map(drop)
    }

    async fn delete(&self, set: &QueuedResourceSet, child: &Child) -> Result<(), KubeError> {
        let api = self.child_api(set);
        let same_object = Preconditions { uid: Some(child.key.uid().into()), resource_version: None };
        let options = DeleteParams::default().preconditions(same_object);
        self.kube.write(async || api.delete(&child.name, &options).await).await.map(drop)
    }
}

impl Reconciler for SetContext {
    type Object = QueuedResourceSet;
    type Memory = SetMemory;

    fn group(set: &QueuedResourceSet) -> String {
        format!("{:?}", (set.namespace(), &set.spec.template.spec.project))
    }

    async fn reconcile(
        &self,
        set: &mut Arc<QueuedResourceSet>,
        memory: &mut SetMemory,
        _slot: ReconcileSlot,
    ) -> Result<Option<Timestamp>, KubeError> {
        self.resources.wait_until_loaded().await;
        // In a namespace whose children could not be listed, it would take every child for missing.
        if !self.resources.is_listed(&set.namespace().unwrap_or_default()) {
            return Err(KubeError::Failed("the namespace's QueuedResources have not been listed".into()));
        }
        let requeue_at = shell::reconcile(self, set, memory).await?;
        garbage::collect(&self.kube, set, &self.children.children(set)).await?;
        Ok(requeue_at)
    }
}

impl Observer<QueuedResourceSet> for SetContext {
    fn on_apply(&self, set: &QueuedResourceSet) {
        self.metrics.lock().update(set);
    }

    fn on_delete(&self, key: &ObjectKey) {
        self.metrics.lock().remove(key);
        self.publisher.forget(key);
        self.admission.with(|admission| admission.surveys.forget(key));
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
        match action {
            ChildAction::Create(child) => self.create(set, child.to_object(set)).await,
            ChildAction::Adopt(child) => self.adopt(set, child).await,
            ChildAction::Reset(child, value) => self.reset(set, child, value).await,
            ChildAction::Delete(child) => self.delete(set, child).await,
        }
    }

    fn published(&self, set: &QueuedResourceSet) -> Option<PublishResult> {
        self.publisher.result(&ObjectKey::of(set))
    }

    fn publish(&self, set: &QueuedResourceSet, ready: &[Arc<Child>]) {
        let Some(status) = &set.status else { return };
        let addresses = || {
            let ready: HashMap<_, _> =
                ready.iter().map(|child| ((child.replica, child.serial.to_stored()), child)).collect();
            let mut addresses = Addresses { ready: status.phase == Some(SetPhase::Ready), replicas: vec![] };
            // Only a win that is stored is published.
            for slot in &status.slots {
                match slot.winner.and_then(|serial| ready.get(&(slot.replica, serial))) {
                    Some(child) => addresses.replicas.extend(Listing::of(child.replica, &child.status)),
                    None => addresses.ready &= slot.phase != Some(SetPhase::Ready),
                }
            }
            addresses
        };
        self.publisher.update(set, set.spec.publish.as_deref(), &status.conditions, addresses, &self.sets);
    }
}
