//! A command's copy of some objects, which a watch keeps current.

use std::{fmt::Debug, sync::Arc, time::Duration};

use anyhow::{Result, anyhow, bail};
use futures::{StreamExt, stream::BoxStream};
use kube::{
    Api, Resource,
    runtime::{
        WatchStreamExt,
        reflector::{self, Store},
        watcher::{self, Event},
    },
};
use serde::de::DeserializeOwned;

use crate::kube::{
    error::KubeError,
    watch::{classify, watch},
};

const PAGE_TIMEOUT: Duration = Duration::from_secs(20);

pub struct Mirror<K: Resource<DynamicType = ()> + 'static> {
    store: Store<K>,
    events: BoxStream<'static, watcher::Result<Event<K>>>,
}

impl<K> Mirror<K>
where
    K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug + Send + Sync + 'static,
{
    /// Lists the objects, and fails if it cannot.
    pub async fn load(api: Api<K>, config: watcher::Config) -> Result<Self> {
        let (store, writer) = reflector::store();
        let events = watch(api, config).modify(|object| object.meta_mut().managed_fields = None);
        let mut events = events.reflect(writer).boxed();
        loop {
            match tokio::time::timeout(PAGE_TIMEOUT, events.next()).await {
                Ok(Some(Ok(Event::InitDone))) => return Ok(Self { store, events }),
                Ok(Some(Ok(_))) => {}
                Ok(Some(Err(error))) => return Err(Self::explain(&error)),
                Ok(None) | Err(_) => bail!("the API server does not answer; check the kubeconfig, or see --context"),
            }
        }
    }

    /// Waits for the next change. An error is only news: the watch goes on, and catches up when it can.
    pub async fn changed(&mut self) -> Result<()> {
        loop {
            match self.events.next().await {
                Some(Ok(Event::Init | Event::InitApply(_))) => {}
                Some(Ok(Event::InitDone | Event::Apply(_) | Event::Delete(_))) => return Ok(()),
                Some(Err(error)) => return Err(Self::explain(&error)),
                None => std::future::pending().await,
            }
        }
    }

    /// By namespace and name.
    pub fn objects(&self) -> Vec<Arc<K>> {
        let mut objects = self.store.state();
        objects.sort_by_cached_key(|object| (object.meta().namespace.clone(), object.meta().name.clone()));
        objects
    }

    fn explain(error: &watcher::Error) -> anyhow::Error {
        match classify(error) {
            KubeError::NotServed(_) => {
                anyhow!("the cluster has no kind {}; install tpuq, or see --context", K::kind(&()))
            }
            error @ KubeError::Unreachable(_) => {
                anyhow::Error::new(error).context(format!("cannot list {}", K::plural(&())))
            }
            error => anyhow!("cannot list {}: {error}", K::plural(&())),
        }
    }
}

pub fn named(name: &str) -> watcher::Config {
    watcher::Config::default().fields(&format!("metadata.name={name}"))
}
