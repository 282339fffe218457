//! What the shells of Runs and pools run in, and which objects a change wakes.

use std::sync::Arc;

use jiff::Timestamp;
use kube::{Resource, ResourceExt};

use super::{api::path, environment::Environment, link::Link, operator::Process};
use crate::{
    api::{REPLICA_LABEL, key::ObjectKey, resource::QueuedResource, run::Run, set::QueuedResourceSet},
    kube::error::KubeError,
    policy::Policy,
    pool::{controller::waits_for_its_pool, shell::PoolEnvironment},
    run::{
        controller::PoolNews,
        index::RunIndex,
        shell::RunEnvironment,
        sources::{KeySource, SourceApi},
    },
};

impl SourceApi for Link {
    async fn read_key(&self, _: &str, _: KeySource<'_>) -> Result<Option<Vec<u8>>, KubeError> {
        self.call(|| Ok(Some(b"a token".into()))).await
    }
}

impl RunEnvironment for Environment {
    type Kube = Link;

    fn kube(&self) -> &Link {
        &self.cloud.0
    }

    fn policy(&self) -> &Policy {
        &self.process.policy
    }

    fn now(&self) -> Timestamp {
        self.process.world.now()
    }

    fn cached_set(&self, namespace: &str, name: &str) -> Option<Arc<QueuedResourceSet>> {
        self.process.sets.borrow().find(&format!("{namespace}/{name}"))
    }

    fn cached_tpu(&self, namespace: &str, name: &str) -> Option<Arc<QueuedResource>> {
        self.process.resources.borrow().find(&format!("{namespace}/{name}"))
    }

    async fn read_set(&self, namespace: &str, name: &str) -> Result<QueuedResourceSet, KubeError> {
        self.read(namespace, name).await
    }

    async fn read_tpu(&self, namespace: &str, name: &str) -> Result<QueuedResource, KubeError> {
        self.read(namespace, name).await
    }

    async fn delete(&self, run: &Run) -> Result<(), KubeError> {
        self.delete_run(run).await.map(drop)
    }
}

impl PoolEnvironment for Environment {
    fn runs(&self) -> &RunIndex {
        &self.process.run_index
    }

    fn find_resource(&self, namespace: &str, name: &str) -> Option<Arc<QueuedResource>> {
        self.process.resources.borrow().find(&format!("{namespace}/{name}"))
    }

    async fn create_run(&self, run: &Run) -> Result<Run, KubeError> {
        let world = &self.process.world;
        let create = || match world.stored::<Run>(&path(run)) {
            Some(_) => Err(KubeError::Conflict),
            None => Ok(Arc::unwrap_or_clone(world.store(run.clone()).unwrap())),
        };
        self.cloud.0.call(create).await
    }

    async fn adopt_run(&self, set: &QueuedResourceSet, run: &Run, number: u32) -> Result<Run, KubeError> {
        let owners = set.controller_owner_ref(&()).into_iter().collect();
        let adopt = |run: &mut Run| {
            run.metadata.owner_references = Some(owners);
            run.labels_mut().insert(REPLICA_LABEL.into(), number.to_string());
        };
        self.cloud.0.update(run, adopt).await
    }

    async fn delete_run(&self, run: &Run) -> Result<Option<Run>, KubeError> {
        let (link, world) = (&self.cloud.0, &self.process.world);
        link.call(|| {
            world.delete(&*link.current(run)?);
            Ok(world.stored(&path(run)).map(Arc::unwrap_or_clone))
        })
        .await
    }
}

impl Process {
    pub fn observe_run(&self, old: Option<&Arc<Run>>, new: Option<&Arc<Run>>) {
        if let Some(old) = old.filter(|old| new.is_none_or(|new| new.uid() != old.uid())) {
            self.run_index.remove(&ObjectKey::of(&**old));
        }
        if let Some(new) = new {
            self.run_index.insert(new.clone());
        }
        for run in old.into_iter().chain(new) {
            let namespace = run.namespace().unwrap();
            self.sets.borrow_mut().wake(&format!("{namespace}/{}", run.pool()));
            if let Some(attempt) = run.open_attempt() {
                self.resources.borrow_mut().wake(&format!("{namespace}/{}", attempt.tpu));
            }
        }
    }

    pub fn wake_holders(&self, tpu: &QueuedResource) {
        for run in self.run_index.holders(&tpu.uid().unwrap()) {
            self.runs.borrow_mut().wake(&path(&*run));
        }
    }

    pub fn observe_pool(&self, old: Option<&QueuedResourceSet>, new: Option<&QueuedResourceSet>) {
        let Some(set) = new.or(old) else { return };
        let news = |set: Option<&QueuedResourceSet>| set.map(|set| (set.uid(), PoolNews::of(set)));
        if news(old) != news(new) {
            for run in self.run_index.of_pool(&set.namespace().unwrap(), &set.name_any()) {
                self.runs.borrow_mut().wake(&path(&*run));
            }
        }
        if new.is_some_and(|set| set.spec.takes_runs()) {
            let (children, prefix) = (self.children.borrow(), format!("{}-", path(set)));
            for (path, _) in children.iter().filter(|(path, it)| path.starts_with(&prefix) && waits_for_its_pool(it)) {
                self.resources.borrow_mut().wake(path);
            }
        }
    }
}
