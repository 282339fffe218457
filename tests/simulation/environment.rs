//! What the shells of requests and sets run in: a process, at work for one object.

use std::{rc::Rc, sync::Arc};

use jiff::{SignedDuration, Timestamp};
use kube::{Resource, ResourceExt};

use super::{
    api::{ChildRefusal, path},
    link::Link,
    operator::Process,
    world::World,
};
use crate::{
    admission::Admission,
    api::{
        key::ObjectKey, publish::PublishResult, resource::QueuedResource, run::Run, set::QueuedResourceSet,
        status::Status,
    },
    cloud::{client::Client, storage::Storage},
    inventory::{Inventory, poller::PollerEnvironment},
    kube::error::KubeError,
    policy::Policy,
    resource::shell::ResourceEnvironment,
    run::index::RunIndex,
    set::{child::Child, decide::ChildAction, shell::SetEnvironment},
};

pub struct Environment {
    pub process: Rc<Process>,
    pub cloud: Client<Link>,
    pub storage: Storage<Link>,
}

impl Environment {
    /// `sender` is the UID of the object that answers for changes to the cloud.
    pub fn new(process: &Rc<Process>, sender: Option<String>) -> Self {
        let link = Link { world: process.world.clone(), sender: sender.unwrap_or_default() };
        Self { process: process.clone(), storage: Storage(link.clone()), cloud: Client(link) }
    }
}

impl PollerEnvironment for Environment {
    type Transport = Link;

    fn cloud(&self) -> &Client<Link> {
        &self.cloud
    }

    fn now(&self) -> Timestamp {
        self.process.world.now()
    }

    fn with_inventory<T>(&self, change: impl FnOnce(&mut Inventory) -> T) -> T {
        self.process.with_admission(|admission| change(&mut admission.inventory))
    }
}

impl ResourceEnvironment for Environment {
    type Kube = Link;
    type Transport = Link;

    fn kube(&self) -> &Link {
        &self.cloud.0
    }

    fn cloud(&self) -> &Client<Link> {
        &self.cloud
    }

    fn policy(&self) -> &Policy {
        &self.process.policy
    }

    fn now(&self) -> Timestamp {
        self.process.world.now()
    }

    async fn sleep(&self, duration: SignedDuration) {
        self.process.world.sleep(duration.as_millis().try_into().unwrap()).await;
    }

    fn new_request_id(&self) -> String {
        self.process.world.up_to(i64::MAX).to_string()
    }

    fn with_admission<T>(&self, change: impl FnOnce(&mut Admission) -> T) -> T {
        self.process.with_admission(change)
    }

    fn unlisted_namespace(&self) -> Option<String> {
        None
    }

    fn published(&self, _: &ObjectKey) -> Option<PublishResult> {
        None
    }

    fn withdraw_addresses(&self, _: &ObjectKey, _: &Status) {}

    fn reinstate_addresses(&self, _: &ObjectKey) {}

    fn runs(&self) -> &RunIndex {
        &self.process.run_index
    }

    fn cached_set(&self, namespace: &str, name: &str) -> Option<Arc<QueuedResourceSet>> {
        self.process.sets.borrow().find(&format!("{namespace}/{name}"))
    }

    fn cached_resource(&self, namespace: &str, name: &str) -> Option<Arc<QueuedResource>> {
        self.process.resources.borrow().find(&format!("{namespace}/{name}"))
    }

    async fn read_run(&self, namespace: &str, name: &str) -> Result<Run, KubeError> {
        self.read(namespace, name).await
    }
}

impl SetEnvironment for Environment {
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

    fn with_admission<T>(&self, change: impl FnOnce(&mut Admission) -> T) -> T {
        self.process.with_admission(change)
    }

    fn cached_children(&self, set: &QueuedResourceSet) -> Vec<Arc<Child>> {
        let (children, prefix) = (self.process.children.borrow(), format!("{}-", path(set)));
        children.iter().filter(|(path, _)| path.starts_with(&prefix)).map(|(_, child)| child.clone()).collect()
    }

    async fn read_child(&self, set: &QueuedResourceSet, name: &str) -> Result<QueuedResource, KubeError> {
        self.read(&set.namespace().unwrap(), name).await
    }

    async fn apply(&self, set: &QueuedResourceSet, action: &ChildAction) -> Result<(), KubeError> {
        self.cloud.0.call(|| apply(&self.process.world, set, action)).await
    }

    fn published(&self, _: &QueuedResourceSet) -> Option<PublishResult> {
        None
    }

    fn publish(&self, _: &QueuedResourceSet, _: &[Arc<Child>]) {}
}

fn apply(world: &World, set: &QueuedResourceSet, action: &ChildAction) -> Result<(), KubeError> {
    let find = |child: &Child| {
        let stored = world.stored::<QueuedResource>(&child.key.to_string());
        let stored = stored.filter(|stored| ObjectKey::of(&**stored) == child.key).ok_or(KubeError::NotFound)?;
        match action.required_version(set) {
            Some(version) if stored.metadata.resource_version.as_deref() != Some(version) => Err(KubeError::Conflict),
            _ => Ok(stored),
        }
    };
    match action {
        ChildAction::Create(child) => {
            let child = child.to_object(set);
            // Admission comes before the check of the name.
            if world.refuses_child(&child) {
                return Err(KubeError::Forbidden("refused".into()));
            }
            if world.stored::<QueuedResource>(&path(&child)).is_some() {
                return Err(KubeError::Conflict);
            }
            world.store(child);
        }
        ChildAction::Own(_) if world.api.borrow().refusal == Some(ChildRefusal::NewOwner) => {
            return Err(KubeError::Forbidden("refused".into()));
        }
        ChildAction::Own(child) => {
            let mut stored = Arc::unwrap_or_clone(find(child)?);
            stored.metadata.owner_references.get_or_insert_with(|| set.controller_owner_ref(&()).into_iter().collect());
            stored.annotations_mut().insert(crate::api::TAKEN_BACK_ANNOTATION.into(), "true".into());
            world.store(stored);
        }
        ChildAction::Amend(child, amendment) => {
            let mut stored = serde_json::json!(*find(child)?);
            json_patch::merge(&mut stored, &amendment.merge_patch());
            world.store(serde_json::from_value::<QueuedResource>(stored).unwrap());
        }
        ChildAction::Delete(child) => {
            let stored = find(child)?;
            world.judge_child_deletion(set, &stored);
            world.delete(&*stored);
        }
    }
    Ok(())
}
