//! The world of a running set controller, and its index of children.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use jiff::Timestamp;
use kube::{
    Resource, ResourceExt,
    api::{DeleteParams, Patch, PostParams, Preconditions},
};
use parking_lot::Mutex;
use serde_json::json;

use super::{
    child::Child,
    decide::Effect,
    shell::{self, Memory, World},
};
use crate::{
    api::{blocking, publish::PublishResult, resource::QueuedResource, set::QueuedResourceSet, set_status::SetPhase},
    kube::{
        cache::{Cache, ObjectKey},
        client::{KubeClient, MANAGER, as_manager},
        cluster::KubeError,
        controller::{Observer, Reconciler},
    },
    metrics::{METRICS, phase_labels},
    policy::Policy,
    publish::{
        Publisher,
        objects::{Addresses, Listing},
    },
};

/// A namespace and the name of a set.
type Parent = (String, String);

pub struct Live {
    kube: KubeClient,
    policy: Policy,
    sets: Cache<QueuedResourceSet>,
    resources: Cache<QueuedResource>,
    publisher: Arc<Publisher>,
    index: Mutex<Index>,
    /// Each set's phase and requeues, as the metrics have counted them.
    counted: Mutex<HashMap<ObjectKey, (Option<SetPhase>, i64)>>,
}

#[derive(Default)]
struct Index {
    children: HashMap<Parent, BTreeMap<ObjectKey, Arc<Child>>>,
    parents: HashMap<ObjectKey, Parent>,
}

impl Live {
    pub fn new(
        kube: KubeClient,
        policy: Policy,
        sets: Cache<QueuedResourceSet>,
        resources: Cache<QueuedResource>,
        publisher: Arc<Publisher>,
    ) -> Self {
        Self { kube, policy, sets, resources, publisher, index: Mutex::default(), counted: Mutex::default() }
    }

    /// In one step, so that a reconcile never finds a child missing that has only changed.
    fn file(&self, key: &ObjectKey, child: Option<Child>) {
        let mut index = self.index.lock();
        if let Some(parent) = index.parents.remove(key) {
            let mut siblings = index.children.remove(&parent).unwrap_or_default();
            siblings.remove(key);
            self.sets.wake_named(&parent.0, &parent.1);
            index.children.extend((!siblings.is_empty()).then_some((parent, siblings)));
        }
        if let Some(child) = child {
            let parent = (key.namespace().to_owned(), child.set.clone());
            self.sets.wake_named(&parent.0, &parent.1);
            index.children.entry(parent.clone()).or_default().insert(key.clone(), Arc::new(child));
            index.parents.insert(key.clone(), parent);
        }
    }

    /// With a `resourceVersion` check, so that two would-be owners cannot both succeed.
    async fn adopt(&self, set: &QueuedResourceSet, child: &Child) -> Result<(), KubeError> {
        let stored = self.read_child(set, &child.name).await?;
        if Child::of(&stored).is_none_or(|now| now.owner.is_some() || now.set != child.set) {
            return Ok(());
        }
        let mut owners = stored.owner_references().to_vec();
        owners.extend(set.controller_owner_ref(&()).map(blocking));
        let patch = json!({"metadata": {"resourceVersion": stored.resource_version(), "ownerReferences": owners}});
        let api = self.kube.api::<QueuedResource>(&set.namespace().unwrap_or_default());
        self.kube
            .write_for(set, async || api.patch(&child.name, &as_manager(), &Patch::Merge(&patch)).await)
            .await
            .map(drop)
    }

    async fn create(&self, set: &QueuedResourceSet, child: &QueuedResource) -> Result<(), KubeError> {
        let api = self.kube.api(&set.namespace().unwrap_or_default());
        let options = PostParams { field_manager: Some(MANAGER.into()), ..PostParams::default() };
        let name = child.name_any();
        match self.kube.write_for(set, async || api.create(&options, child).await).await {
            Err(KubeError::Conflict) if Child::of(&self.read_child(set, &name).await?).is_none() => {
                Err(KubeError::Invalid(format!("{name} exists and is not this set's. Delete it, or rename the set.")))
            }
            result => result.map(drop),
        }
    }

    fn count(&self, key: &ObjectKey, now: Option<(Option<SetPhase>, i64)>) {
        let gauge = |phase| METRICS.objects.get_or_create_owned(&phase_labels("QueuedResourceSet", phase));
        let mut counted = self.counted.lock();
        let before = counted.remove(key);
        if let Some((phase, _)) = before {
            gauge(phase).dec();
        }
        if let Some((phase, requeues)) = now {
            gauge(phase).inc();
            METRICS.requeues.inc_by(before.and_then(|(_, old)| (requeues - old).try_into().ok()).unwrap_or_default());
            counted.insert(key.clone(), (phase, requeues));
        }
    }
}

impl Observer<QueuedResource> for Live {
    fn seen(&self, object: &QueuedResource) {
        self.file(&ObjectKey::of(object), Child::of(object));
    }

    fn forget(&self, key: &ObjectKey) {
        self.file(key, None);
    }
}

impl Observer<QueuedResourceSet> for Live {
    fn seen(&self, set: &QueuedResourceSet) {
        let status = set.status.as_ref();
        let requeues = status.and_then(|it| it.requeues).unwrap_or_default().max(0);
        self.count(&ObjectKey::of(set), Some((status.and_then(|it| it.phase), requeues)));
    }

    fn forget(&self, key: &ObjectKey) {
        self.count(key, None);
        self.publisher.forget(key);
    }
}

impl Reconciler for Live {
    type Kind = QueuedResourceSet;
    type Memory = Memory;

    async fn reconcile(
        &self,
        set: &mut Arc<QueuedResourceSet>,
        memory: &mut Memory,
    ) -> Result<Option<Timestamp>, KubeError> {
        self.resources.loaded().await;
        // In a namespace whose children could not be listed, it would take every child for missing.
        if self.resources.has_any(&set.namespace().unwrap_or_default()).is_none() {
            return Err(KubeError::Failed("the namespace's QueuedResources have not been listed".into()));
        }
        shell::reconcile(self, set, memory).await
    }
}

impl World for Live {
    type Cluster = KubeClient;

    fn cluster(&self) -> &KubeClient {
        &self.kube
    }

    fn policy(&self) -> &Policy {
        &self.policy
    }

    fn now(&self) -> Timestamp {
        Timestamp::now()
    }

    fn children(&self, set: &QueuedResourceSet) -> Vec<Arc<Child>> {
        let parent = (set.namespace().unwrap_or_default(), set.name_any());
        self.index.lock().children.get(&parent).into_iter().flat_map(BTreeMap::values).cloned().collect()
    }

    fn published(&self, set: &QueuedResourceSet) -> Option<PublishResult> {
        self.publisher.report(&ObjectKey::of(set))
    }

    fn publish(&self, set: &QueuedResourceSet, ready: &[Arc<Child>]) {
        let Some(status) = &set.status else { return };
        let addresses = || Addresses {
            ready: status.phase == Some(SetPhase::Ready),
            replicas: ready.iter().filter_map(|child| Listing::of(child.replica, &child.status)).collect(),
        };
        self.publisher.want(set, set.spec.publish.as_deref(), &status.conditions, addresses, &self.sets);
    }

    async fn read_child(&self, set: &QueuedResourceSet, name: &str) -> Result<QueuedResource, KubeError> {
        self.kube.get(&set.namespace().unwrap_or_default(), name).await
    }

    async fn apply(&self, set: &QueuedResourceSet, effect: &Effect) -> Result<(), KubeError> {
        match effect {
            Effect::Create(child) => self.create(set, child).await,
            Effect::Adopt(child) => self.adopt(set, child).await,
            Effect::Delete(child) => {
                let api = self.kube.api::<QueuedResource>(&set.namespace().unwrap_or_default());
                let same = Preconditions { uid: Some(child.uid.clone()), resource_version: None };
                let options = DeleteParams::default().preconditions(same);
                self.kube.write_for(set, async || api.delete(&child.name, &options).await).await.map(drop)
            }
        }
    }
}
