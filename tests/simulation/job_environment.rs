//! What the Job controller's shell runs in.

use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::api::{
    batch::v1::Job,
    core::v1::{ObjectReference, Pod},
};
use kube::ResourceExt;
use serde_json::{from_value, json};

use super::{
    api::{Stored, path},
    environment::Environment,
    world::World,
};
use crate::{
    admission::Admission,
    api::{event::Event, resource::QueuedResource, set::QueuedResourceSet, set_template::QueuedResourceSetTemplate},
    job::{
        JobName,
        decide::JobAction,
        pod::DriverPod,
        shell::{JobEnvironment, WatchedKind},
    },
    kube::error::KubeError,
    policy::Policy,
};

impl Environment {
    pub async fn read<K: Stored>(&self, namespace: &str, name: &str) -> Result<K, KubeError> {
        let path = format!("{namespace}/{name}");
        self.cloud
            .0
            .call(|| self.process.world.stored(&path).map(Arc::unwrap_or_clone).ok_or(KubeError::NotFound))
            .await
    }
}

impl JobEnvironment for Environment {
    fn policy(&self) -> &Policy {
        &self.process.policy
    }

    fn now(&self) -> Timestamp {
        self.process.world.now()
    }

    fn with_admission<T>(&self, change: impl FnOnce(&mut Admission) -> T) -> T {
        self.process.with_admission(change)
    }

    fn cached_pods(&self, _: &JobName) -> Vec<Arc<DriverPod>> {
        self.process.pods.borrow().cached().map(|pod| Arc::new(DriverPod::of(pod))).collect()
    }

    fn is_cached(&self, kind: WatchedKind, namespace: &str, name: &str) -> bool {
        let wanted = format!("{namespace}/{name}");
        match kind {
            WatchedKind::Job => self.process.jobs.borrow().cached().any(|job| path(job) == wanted),
            WatchedKind::Set => self.process.sets.borrow().cached().any(|set| path(set) == wanted),
            WatchedKind::Child => self.process.children.borrow().contains_key(&wanted),
        }
    }

    async fn read_job(&self, name: &JobName) -> Result<Job, KubeError> {
        self.read(&name.namespace, &name.name).await
    }

    async fn read_set(&self, name: &JobName) -> Result<QueuedResourceSet, KubeError> {
        self.read(&name.namespace, &name.name).await
    }

    async fn read_template(&self, _: &str, _: &str) -> Result<QueuedResourceSetTemplate, KubeError> {
        self.cloud.0.call(|| self.process.world.api.borrow().template.clone().ok_or(KubeError::NotFound)).await
    }

    async fn read_child(&self, namespace: &str, name: &str) -> Result<QueuedResource, KubeError> {
        self.read(namespace, name).await
    }

    async fn apply(&self, name: &JobName, action: &JobAction) -> Result<(), KubeError> {
        self.cloud.0.call(|| apply(&self.process.world, &name.to_string(), action)).await
    }

    async fn record_event(&self, object: &ObjectReference, event: Event) {
        let world = &self.process.world;
        world.oracle.borrow_mut().activity += 1;
        world.log(|| format!("event: {:?} {}: {}", object.name, event.reason, event.note));
    }
}

fn apply(world: &World, name: &str, action: &JobAction) -> Result<(), KubeError> {
    match action {
        JobAction::CreateSet(_) if world.stored::<QueuedResourceSet>(name).is_some() => {
            return Err(KubeError::Conflict);
        }
        JobAction::CreateSet(set) => {
            world.judge_new_set(set);
            world.store(QueuedResourceSet::clone(set));
        }
        JobAction::DeleteSet { uid } => {
            let set: QueuedResourceSet = find(world, name, uid)?;
            world.judge_set_deletion(&set);
            world.delete(&set);
        }
        JobAction::MarkSet(mark) => {
            let mut set: QueuedResourceSet = find(world, name, mark.uid.as_ref().unwrap())?;
            set.labels_mut().extend(mark.labels.clone().unwrap_or_default());
            set.annotations_mut().extend(mark.annotations.clone().unwrap_or_default());
            set.metadata.owner_references.clone_from(&mark.owner_references);
            world.store(set);
        }
        JobAction::SuspendSet { uid, suspend } => {
            world.edit(&find(world, name, uid)?, |set: &mut QueuedResourceSet| set.spec.suspend = Some(*suspend));
        }
        JobAction::StartPod(cached, annotations) => {
            let mut pod = find_unchanged(world, cached)?;
            pod.annotations_mut().extend(annotations.clone());
            pod.spec.as_mut().unwrap().scheduling_gates = None;
            world.store(pod);
        }
        JobAction::EvictPod(cached) => {
            let pod = find_unchanged(world, cached)?;
            world.judge_eviction(&pod);
            let mut evicted = json!(pod);
            json_patch::merge(&mut evicted, &cached.eviction_patch(world.now()));
            world.store::<Pod>(from_value(evicted).unwrap());
        }
    }
    Ok(())
}

fn find<K: Stored>(world: &World, name: &str, uid: &str) -> Result<K, KubeError> {
    let stored = world.stored::<K>(name).filter(|stored| stored.meta().uid.as_deref() == Some(uid));
    stored.map(Arc::unwrap_or_clone).ok_or(KubeError::NotFound)
}

fn find_unchanged(world: &World, cached: &DriverPod) -> Result<Pod, KubeError> {
    let pod: Pod = find(world, &format!("{}/{}", cached.job.namespace, cached.name), &cached.uid)?;
    if pod.resource_version().as_ref() != Some(&cached.resource_version) {
        return Err(KubeError::Conflict);
    }
    Ok(pod)
}
