//! Calls to the API server, each bounded in time and tried once.

use std::{fmt::Debug, sync::Arc, time::Duration};

use anyhow::Context;
use futures::FutureExt;
use jiff::Timestamp;
use k8s_openapi::{
    NamespaceResourceScope, api::events::v1::Event as KubeEvent, apimachinery::pkg::apis::meta::v1::MicroTime,
};
use kube::{
    Api, Resource, ResourceExt,
    api::{ObjectMeta, Patch, PatchParams, PostParams},
    core::object::HasStatus,
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::json;
use tokio::sync::Semaphore;

use super::{
    cluster::{Cluster, Event, KubeError},
    lanes::{Lanes, Tenant},
    leader::LeaseDeadline,
};
use crate::{
    api::{FINALIZER, conditions::clip},
    text::error_chain,
};

pub const MANAGER: &str = "tpuq";
const CALL_TIMEOUT: Duration = Duration::from_secs(15);
const WRITES_AT_ONCE: usize = 16;
/// The API server refuses a longer note.
const NOTE_LIMIT: usize = 1024;

/// A namespaced kind with a fixed type.
pub trait Kind:
    Resource<DynamicType = (), Scope = NamespaceResourceScope>
    + Clone
    + Debug
    + DeserializeOwned
    + Serialize
    + Send
    + Sync
    + 'static
{
}

impl<K> Kind for K where
    K: Resource<DynamicType = (), Scope = NamespaceResourceScope>
        + Clone
        + Debug
        + DeserializeOwned
        + Serialize
        + Send
        + Sync
        + 'static
{
}

#[derive(Clone)]
pub struct KubeClient {
    pub client: kube::Client,
    /// The API server's URL.
    pub server: Arc<str>,
    /// This process, as Events name it.
    pub instance: Arc<str>,
    pub lease_deadline: LeaseDeadline,
    pub lanes: Arc<Lanes>,
    writes: Arc<Semaphore>,
}

impl KubeClient {
    pub async fn connect() -> anyhow::Result<Self> {
        let fix = "no Kubernetes cluster is configured; set KUBECONFIG, or run in a Pod";
        let mut config = kube::Config::infer().await.context(fix)?;
        // A write that is retried out of sight could land long after the decision that it came from.
        config.default_retry = false;
        // Longer than a quiet watch lasts.
        config.read_timeout = Some(Duration::from_mins(6));
        let host = std::env::var("HOSTNAME").unwrap_or_else(|_| MANAGER.into());
        let instance = format!("{}_{:08x}", clip(&host, 100), fastrand::u32(..)).into();
        Ok(Self {
            server: config.cluster_url.to_string().trim_end_matches('/').into(),
            client: config.try_into().context(fix)?,
            instance,
            lease_deadline: LeaseDeadline::default(),
            lanes: Arc::default(),
            writes: Semaphore::new(WRITES_AT_ONCE).into(),
        })
    }

    pub fn api<K: Kind>(&self, namespace: &str) -> Api<K> {
        Api::namespaced(self.client.clone(), namespace)
    }

    /// For one namespace, or for all.
    pub fn scoped<K: Resource<DynamicType = (), Scope = NamespaceResourceScope>>(
        &self,
        namespace: Option<&str>,
    ) -> Api<K> {
        namespace.map_or_else(|| Api::all(self.client.clone()), |name| Api::namespaced(self.client.clone(), name))
    }

    /// Reads do not queue behind writes: one stands between the limiter and each cloud change.
    pub async fn get<K: Kind>(&self, namespace: &str, name: &str) -> Result<K, KubeError> {
        with_timeout(self.api::<K>(namespace).get(name)).await.map(trim_metadata)
    }

    /// Runs a write. `call` is made only when its turn has come, so that a queue of them is small.
    pub async fn write<T>(&self, call: impl AsyncFnOnce() -> kube::Result<T>) -> Result<T, KubeError> {
        let _slot = self.writes.acquire().await;
        with_timeout(call()).await
    }

    /// Runs a write in the lane of the object that it is made for.
    pub async fn write_for<T>(
        &self,
        tenant: &impl Tenant,
        call: impl AsyncFnOnce() -> kube::Result<T>,
    ) -> Result<T, KubeError> {
        let lane = self.lanes.of(tenant);
        let _slot = lane.writes.acquire().await;
        self.write(call).await
    }

    /// Adds or removes our finalizer.
    pub async fn guard<K: Kind>(&self, object: &K, present: bool) -> Result<K, KubeError> {
        let others = object.finalizers().iter().map(String::as_str).filter(|name| *name != FINALIZER);
        let finalizers: Vec<_> = others.chain(present.then_some(FINALIZER)).collect();
        let patch = json!({"metadata": {"resourceVersion": object.meta().resource_version, "finalizers": finalizers}});
        let api = self.api_of(object);
        let written = self.write(async || api.patch(&object.name_any(), &as_manager(), &Patch::Merge(&patch)).await);
        let written = written.await?;
        // The write that lets an object go is answered with its last stored version, finalizer and all.
        if !present && crate::api::is_deleting(object) { Err(KubeError::NotFound) } else { Ok(trim_metadata(written)) }
    }

    fn api_of<K: Kind>(&self, object: &K) -> Api<K> {
        self.api(object.meta().namespace.as_deref().unwrap_or_default())
    }
}

/// The scopes that cover these namespaces: each of them, or with none, the whole cluster.
pub fn scopes(namespaces: &[String]) -> impl Iterator<Item = Option<&str>> {
    namespaces.iter().map(|name| Some(name.as_str())).chain(namespaces.is_empty().then_some(None))
}

/// The call is boxed at once, so that its size is not part of every future that may come to make it.
pub fn with_timeout<T>(call: impl Future<Output = kube::Result<T>>) -> impl Future<Output = Result<T, KubeError>> {
    Box::pin(tokio::time::timeout(CALL_TIMEOUT, call)).map(|answer| match answer {
        Ok(Ok(value)) => Ok(value),
        Ok(Err(kube::Error::Api(status))) => Err(match status.code {
            403 => KubeError::Forbidden(status.message),
            404 => KubeError::NotFound,
            409 => KubeError::Conflict,
            400 | 413 | 422 => KubeError::Invalid(status.message),
            _ => KubeError::Failed(status.message),
        }),
        Ok(Err(error)) => Err(KubeError::Failed(error_chain(&error))),
        Err(_) => Err(KubeError::Failed(format!("the API server did not answer within {CALL_TIMEOUT:?}"))),
    })
}

/// Drops what we never read, which is about half of an object.
pub fn trim_metadata<K: Kind>(mut object: K) -> K {
    let metadata = object.meta_mut();
    metadata.managed_fields = None;
    metadata.annotations.take_if(|annotations| {
        annotations.remove("kubectl.kubernetes.io/last-applied-configuration");
        annotations.is_empty()
    });
    object
}

pub fn as_manager() -> PatchParams {
    PatchParams { field_manager: Some(MANAGER.into()), ..PatchParams::default() }
}

impl<K: Kind + Tenant + HasStatus<Status: Serialize>> Cluster<K> for KubeClient {
    async fn read(&self, object: &K) -> Result<K, KubeError> {
        let stored: K = self.get(&object.namespace().unwrap_or_default(), &object.name_any()).await?;
        if stored.meta().uid == object.meta().uid { Ok(stored) } else { Err(KubeError::NotFound) }
    }

    async fn confirm(&self, object: &K) -> Result<(), KubeError> {
        let stored = with_timeout(self.api_of(object).get_metadata(&object.name_any())).await?;
        if !self.lease_deadline.holds() {
            return Err(KubeError::Failed("this process no longer holds the Lease".into()));
        }
        let same = stored.metadata.resource_version == object.meta().resource_version;
        if same { Ok(()) } else { Err(KubeError::Conflict) }
    }

    async fn write_status(&self, object: &K, status: &K::Status) -> Result<K, KubeError> {
        let written = self.write_for(object, async || {
            // Replacing the resourceVersion makes the API server check it, and answer 409.
            let operations = json!([
                {"op": "replace", "path": "/metadata/resourceVersion", "value": object.meta().resource_version},
                {"op": "add", "path": "/status", "value": status},
            ]);
            let patch = Patch::<()>::Json(serde_json::from_value(operations).map_err(kube::Error::SerdeError)?);
            self.api_of(object).patch_status(&object.name_any(), &as_manager(), &patch).await
        });
        written.await.map(trim_metadata)
    }

    async fn set_finalizer(&self, object: &K, present: bool) -> Result<K, KubeError> {
        let lane = self.lanes.of(object);
        let _slot = lane.writes.acquire().await;
        self.guard(object, present).await
    }

    // Not kube's recorder, which merges Events that differ only in their text, and does not cut a long one.
    async fn record_event(&self, object: &K, event: Event) {
        tracing::info!(reason = event.reason, "{}", event.note);
        let written = self.write_for(object, async || {
            let event = KubeEvent {
                metadata: ObjectMeta {
                    name: Some(format!("{}.{:016x}", object.uid().unwrap_or_default(), fastrand::u64(..))),
                    ..ObjectMeta::default()
                },
                event_time: Some(MicroTime(Timestamp::now())),
                regarding: Some(object.object_ref(&())),
                type_: Some(if event.warning { "Warning" } else { "Normal" }.into()),
                action: Some("Reconcile".into()),
                reason: Some(event.reason),
                note: Some(clip(&event.note, NOTE_LIMIT)),
                reporting_controller: Some(MANAGER.into()),
                reporting_instance: Some(self.instance.to_string()),
                ..KubeEvent::default()
            };
            self.api(&object.namespace().unwrap_or_default()).create(&PostParams::default(), &event).await
        });
        // A namespace that is being deleted takes no new Events.
        if let Err(error) = written.await {
            tracing::debug!(%error, "cannot record the Event");
        }
    }
}
