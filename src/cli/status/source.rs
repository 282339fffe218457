//! The objects that a report is made from.

use std::{fmt::Debug, sync::Arc, time::Duration};

use anyhow::Result;
use kube::{Api, Resource, runtime::watcher::Config};
use serde::de::DeserializeOwned;
use tokio::time::Instant;

use crate::{
    api::{SET_LABEL, quota::ChipQuota, resource::QueuedResource, set::QueuedResourceSet},
    cli::{
        cluster::ObjectName,
        mirror::{Mirror, named},
        output,
    },
    kube::client::KubeClient,
};

/// A watch that is back says nothing until something changes, and one that is not fails again within this time.
const OUTAGE_SHOWN_FOR: Duration = Duration::from_secs(10);

pub struct Source {
    resources: Mirror<QueuedResource>,
    sets: Option<Mirror<QueuedResourceSet>>,
    quotas: Option<Mirror<ChipQuota>>,
    last_error: Option<(Instant, String)>,
}

pub struct ClusterObjects {
    pub resources: Vec<Arc<QueuedResource>>,
    pub sets: Vec<Arc<QueuedResourceSet>>,
    pub quotas: Vec<Arc<ChipQuota>>,
}

impl Source {
    pub async fn load(kube: &KubeClient, namespace: Option<&str>, object: Option<&ObjectName>) -> Result<Self> {
        let (resources, sets) = match object {
            None => (Config::default(), Some(Config::default())),
            Some(ObjectName::Resource(name)) => (named(name), None),
            Some(ObjectName::Set(name)) => {
                (Config::default().labels(&format!("{SET_LABEL}={name}")), Some(named(name)))
            }
        };
        let resources = Mirror::load(kube.scoped(namespace), resources).await?;
        let mut source = Self { resources, sets: None, quotas: None, last_error: None };
        if let Some(config) = sets {
            source.sets = Some(Mirror::load(kube.scoped(namespace), config).await?);
        }
        // Rights in a namespace do not reach quotas, and the rest is worth showing without them.
        if object.is_none() {
            match Mirror::load(Api::all(kube.client.clone()), Config::default()).await {
                Ok(quotas) => source.quotas = Some(quotas),
                Err(error) => output::note(format_args!("note: quotas are left out: {error}")),
            }
        }
        Ok(source)
    }

    pub fn objects(&self) -> ClusterObjects {
        ClusterObjects {
            resources: self.resources.objects(),
            sets: self.sets.as_ref().map(Mirror::objects).unwrap_or_default(),
            quotas: self.quotas.as_ref().map(Mirror::objects).unwrap_or_default(),
        }
    }

    /// Takes in changes for this long. Returns a warning if the objects may be out of date.
    pub async fn follow(&mut self, duration: Duration) -> Option<String> {
        let end = Instant::now() + duration;
        loop {
            let result = tokio::select! {
                biased;
                () = tokio::time::sleep_until(end) => break,
                result = changed(self.quotas.as_mut()) => result,
                result = changed(self.sets.as_mut()) => result,
                result = self.resources.changed() => result,
            };
            if let Err(error) = result {
                self.last_error = Some((Instant::now(), format!("warning: this may be out of date: {error}")));
            }
        }
        self.last_error.take_if(|(time, _)| time.elapsed() > OUTAGE_SHOWN_FOR);
        self.last_error.as_ref().map(|(_, warning)| warning.clone())
    }
}

async fn changed<K>(mirror: Option<&mut Mirror<K>>) -> Result<()>
where
    K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug + Send + Sync + 'static,
{
    match mirror {
        Some(mirror) => mirror.changed().await,
        None => std::future::pending().await,
    }
}
