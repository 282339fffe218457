//! Makes the cluster match a plan, and touches nothing that its owner does not own.

use k8s_openapi::api::{
    core::v1::{ConfigMap, Service},
    discovery::v1::EndpointSlice,
};
use kube::{
    ResourceExt,
    api::{DeleteParams, ListParams, ObjectMeta, PostParams, Preconditions},
};

use super::objects::{OWNER_LABEL, Plan};
use crate::{
    api::{publish::PublishResult, reason::Reason},
    kube::{
        client::{Kind, KubeClient, with_timeout},
        error::KubeError,
    },
};

/// A kind that is published.
trait Content: Kind {
    /// Whether an old version would give out addresses that may now be someone else's.
    const HOLDS_ADDRESSES: bool = true;

    /// Takes over the fields that we set, and says whether that changed anything.
    fn follow(&mut self, wanted: &Self) -> bool;
}

fn follow<T: Clone + PartialEq>(field: &mut T, wanted: &T) -> bool {
    std::mem::replace(field, wanted.clone()) != *wanted
}

impl Content for ConfigMap {
    fn follow(&mut self, wanted: &Self) -> bool {
        follow(&mut self.data, &wanted.data) | follow(&mut self.binary_data, &wanted.binary_data)
    }
}

impl Content for Service {
    const HOLDS_ADDRESSES: bool = false;

    fn follow(&mut self, wanted: &Self) -> bool {
        follow(&mut self.spec.get_or_insert_default().ports, &wanted.spec.as_ref().and_then(|spec| spec.ports.clone()))
    }
}

impl Content for EndpointSlice {
    fn follow(&mut self, wanted: &Self) -> bool {
        follow(&mut self.endpoints, &wanted.endpoints) | follow(&mut self.ports, &wanted.ports)
    }
}

pub enum Fault {
    NameTaken(String),
    Cluster(KubeError),
}

impl From<KubeError> for Fault {
    fn from(error: KubeError) -> Self {
        Self::Cluster(error)
    }
}

impl Fault {
    /// `None` for a race that the next try settles.
    pub fn report(&self) -> Option<PublishResult> {
        let (reason, message) = match self {
            Self::NameTaken(what) => (
                Reason::NameTaken,
                format!("The {what} exists and is not this object's. Delete it, or publish under another name."),
            ),
            Self::Cluster(KubeError::Conflict | KubeError::NotFound) => return None,
            Self::Cluster(error) => (Reason::CannotPublish, error.to_string()),
        };
        Some(PublishResult::Failed { reason, message })
    }
}

pub struct Sync<'a> {
    pub kube: &'a KubeClient,
    pub namespace: &'a str,
    pub plan: &'a Plan,
}

impl Sync<'_> {
    /// Trouble with one part does not keep another from dropping an address.
    pub async fn run(&self) -> Result<(), Fault> {
        let addresses = async {
            let service = self.kind(self.plan.service().into_iter().collect()).await;
            // Endpoints under the name of someone else's Service would take its traffic.
            let slices =
                if service.is_ok() || self.owns_service().await { self.plan.endpoint_slices() } else { vec![] };
            service.and(self.kind(slices).await)
        };
        let (config_map, addresses) = tokio::join!(self.kind(self.plan.config_map().into_iter().collect()), addresses);
        config_map.and(addresses)
    }

    async fn owns_service(&self) -> bool {
        let Some(wanted) = self.plan.service() else { return false };
        self.kube.get::<Service>(self.namespace, &wanted.name_any()).await.is_ok_and(|stored| self.owns(&stored))
    }

    fn owns(&self, object: &impl ResourceExt) -> bool {
        object.owner_references().iter().any(|owner| owner.uid == self.plan.owner.uid)
    }

    async fn kind<K: Content>(&self, wanted: Vec<K>) -> Result<(), Fault> {
        let selector = ListParams::default().labels(&format!("{OWNER_LABEL}={}", self.plan.owner.uid));
        let mut stored = with_timeout(self.kube.api::<K>(self.namespace).list(&selector)).await?.items;
        stored.retain(|object| self.owns(object));
        let mut result = Ok(());
        for object in wanted {
            let existing =
                stored.iter().position(|it| it.name_any() == object.name_any()).map(|at| stored.swap_remove(at));
            result = result.and(self.put(existing, &object).await);
        }
        for object in stored {
            result = result.and(delete::<K>(self.kube, object.meta()).await.map_err(Fault::from));
        }
        result
    }

    async fn put<K: Content>(&self, existing: Option<K>, wanted: &K) -> Result<(), Fault> {
        let (api, name, options) = (self.kube.api::<K>(self.namespace), wanted.name_any(), PostParams::default());
        // It is looked for by name too, since someone may have taken our label off it.
        let mut stored = match existing {
            Some(stored) => stored,
            None => match with_timeout(api.get_opt(&name)).await? {
                Some(stored) if self.owns(&stored) => stored,
                Some(_) => return Err(Fault::NameTaken(format!("{} {name}", K::kind(&())))),
                None => return Ok(self.kube.write(async || api.create(&options, wanted).await).await.map(drop)?),
            },
        };
        let labelled = wanted.labels().iter().all(|(key, value)| stored.labels().get(key) == Some(value));
        stored.labels_mut().extend(wanted.labels().clone());
        if !stored.follow(wanted) && labelled {
            return Ok(());
        }
        let written = self.kube.write(async || api.replace(&name, &options, &stored).await).await;
        if K::HOLDS_ADDRESSES && matches!(written, Err(KubeError::Invalid(_) | KubeError::Forbidden(_))) {
            delete::<K>(self.kube, stored.meta()).await?;
        }
        Ok(written.map(drop)?)
    }
}

pub async fn delete<K: Kind>(kube: &KubeClient, object: &ObjectMeta) -> Result<(), KubeError> {
    let (api, name) =
        (kube.api::<K>(object.namespace.as_deref().unwrap_or_default()), object.name.as_deref().unwrap_or_default());
    let same = DeleteParams::default().preconditions(Preconditions { uid: object.uid.clone(), resource_version: None });
    if object.deletion_timestamp.is_none() {
        kube.write(async || api.delete(name, &same).await).await?;
    }
    Ok(())
}
