//! Calls to the API server, each bounded in time and tried once.

use std::{fmt::Debug, path::Path, sync::Arc, time::Duration};

use anyhow::Context;
use futures::FutureExt;
use k8s_openapi::NamespaceResourceScope;
use kube::{
    Api, Resource, ResourceExt,
    api::{DeleteParams, Patch, PatchParams, Preconditions},
    config::{KubeConfigOptions, Kubeconfig},
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::json;
use tokio::sync::Semaphore;

use super::{error::KubeError, leader::LeaseDeadline};
use crate::api::{FINALIZER, conditions::clip, is_deleting, resource::QueuedResource, size::drop_foreign_annotations};

pub const MANAGER: &str = "tpuq";
const CALL_TIMEOUT: Duration = Duration::from_secs(15);
/// Each call at once takes a connection of its own, with its buffers.
const WRITES_AT_ONCE: usize = 16;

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
    writes: Arc<Semaphore>,
}

impl KubeClient {
    /// As for kubectl, `file` takes the place of `KUBECONFIG`, and `context` that of the current one.
    pub async fn connect(file: Option<&Path>, context: Option<&str>) -> anyhow::Result<Self> {
        let options = KubeConfigOptions { context: context.map(Into::into), ..KubeConfigOptions::default() };
        let bad_context = || match context {
            Some(context) => format!("cannot use {context:?}; see `kubectl config get-contexts`"),
            None => "cannot use the kubeconfig's current context; name one with --context".into(),
        };
        let config = match (file, context) {
            (Some(file), _) => {
                let unreadable = || format!("cannot read the kubeconfig {}; see --kubeconfig", file.display());
                let kubeconfig = Kubeconfig::read_from(file).map_err(first_line).with_context(unreadable)?;
                kube::Config::from_custom_kubeconfig(kubeconfig, &options).await.with_context(bad_context)?
            }
            (None, Some(_)) => {
                kube::Config::from_kubeconfig(&options).await.map_err(first_line).with_context(bad_context)?
            }
            (None, None) => kube::Config::infer().await.map_err(first_line).context(
                "cannot load a cluster's configuration; set KUBECONFIG or run in a Pod, and check any proxy variables",
            )?,
        };
        Self::with_loaded(config)
    }

    fn with_loaded(mut config: kube::Config) -> anyhow::Result<Self> {
        // To kubectl and curl, a proxy without a scheme speaks HTTP.
        if let Some(proxy) = config.proxy_url.take_if(|proxy| proxy.scheme().is_none()) {
            config.proxy_url = Some(format!("http://{proxy}").parse()?);
        }
        Self::new(config).context("cannot use the cluster's configuration; check the kubeconfig and HTTPS_PROXY")
    }

    pub fn new(mut config: kube::Config) -> kube::Result<Self> {
        // A write that is retried out of sight could land long after the decision that it came from.
        config.default_retry = false;
        // Longer than a quiet watch lasts.
        config.read_timeout = Some(Duration::from_mins(6));
        let host = std::env::var("HOSTNAME").unwrap_or_else(|_| MANAGER.into());
        let instance = format!("{}_{:08x}", clip(&host, 100), fastrand::u32(..)).into();
        Ok(Self {
            server: config.cluster_url.to_string().trim_end_matches('/').into(),
            client: config.try_into()?,
            instance,
            lease_deadline: LeaseDeadline::default(),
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

    /// Runs a write. It takes a closure, so that a write which waits for a connection holds no request body yet.
    pub async fn write<T>(&self, call: impl AsyncFnOnce() -> kube::Result<T>) -> Result<T, KubeError> {
        let _slot = self.writes.acquire().await;
        with_timeout(call()).await
    }

    pub async fn add_finalizer<K: Kind>(&self, object: &K) -> Result<K, KubeError> {
        let mut finalizers = other_finalizers(object);
        finalizers.push(FINALIZER);
        self.set_finalizers(object, finalizers).await
    }

    pub async fn remove_finalizer<K: Kind>(&self, object: &K) -> Result<K, KubeError> {
        let written = self.set_finalizers(object, other_finalizers(object)).await?;
        // The write that lets an object go is answered with its last stored version, finalizer and all.
        if is_deleting(object) { Err(KubeError::NotFound) } else { Ok(written) }
    }

    async fn set_finalizers<K: Kind>(&self, object: &K, finalizers: Vec<&str>) -> Result<K, KubeError> {
        let patch = json!({"metadata": {"resourceVersion": object.meta().resource_version, "finalizers": finalizers}});
        let api = self.api_of(object);
        let written = self.write(async || api.patch(&object.name_any(), &patch_params(), &Patch::Merge(&patch)).await);
        written.await.map(trim_metadata)
    }

    /// Deletes only this very version. Returns what is left of it, if a finalizer keeps it.
    pub async fn delete_unchanged<K: Kind>(&self, object: &K) -> Result<Option<K>, KubeError> {
        let unchanged = Preconditions { uid: object.uid(), resource_version: object.resource_version() };
        let (api, options) = (self.api_of(object), DeleteParams::default().preconditions(unchanged));
        Ok(self.write(async || api.delete(&object.name_any(), &options).await).await?.left().map(trim_metadata))
    }

    pub fn api_of<K: Kind>(&self, object: &K) -> Api<K> {
        self.api(object.meta().namespace.as_deref().unwrap_or_default())
    }
}

/// The further lines of a parser's error quote the file, which holds credentials.
fn first_line(error: impl std::error::Error) -> anyhow::Error {
    anyhow::anyhow!("{}", error.to_string().lines().next().unwrap_or_default())
}

fn other_finalizers(object: &impl Resource) -> Vec<&str> {
    object.finalizers().iter().map(String::as_str).filter(|name| *name != FINALIZER).collect()
}

/// The scopes that cover these namespaces: each of them, or with none, the whole cluster.
pub fn scopes(namespaces: &[String]) -> impl Iterator<Item = Option<&str>> {
    let scopes =
        if namespaces.is_empty() { vec![None] } else { namespaces.iter().map(|name| Some(name.as_str())).collect() };
    scopes.into_iter()
}

/// The call is boxed at once, so that its size is not part of every future that may come to make it.
pub fn with_timeout<T>(call: impl Future<Output = kube::Result<T>>) -> impl Future<Output = Result<T, KubeError>> {
    Box::pin(tokio::time::timeout(CALL_TIMEOUT, call)).map(|answer| match answer {
        Ok(result) => result.map_err(KubeError::from),
        Err(_) => Err(KubeError::Unreachable(format!("the API server did not answer within {CALL_TIMEOUT:?}"))),
    })
}

/// Drops what we never read, which is about half of an object.
pub fn trim_metadata<K: Kind>(mut object: K) -> K {
    let metadata = object.meta_mut();
    metadata.managed_fields = None;
    if let Some(annotations) = &mut metadata.annotations {
        annotations.remove("kubectl.kubernetes.io/last-applied-configuration");
        // A set gives its template's annotations to every child. Objects of other kinds may be written back whole.
        if K::kind(&()) == QueuedResource::kind(&()) {
            drop_foreign_annotations(annotations);
        }
    }
    // An emptied map keeps its allocation.
    metadata.annotations.take_if(|annotations| annotations.is_empty());
    object
}

pub fn patch_params() -> PatchParams {
    PatchParams { field_manager: Some(MANAGER.into()), ..PatchParams::default() }
}
