//! Leader election on a Lease.
//!
//! Each side goes by its own monotonic clock. The leader stops two thirds of the duration after it last
//! began a renewal that succeeded. A candidate takes over nine tenths of it after it last saw the Lease
//! change, so that with its polling it leads within the duration.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use k8s_openapi::{
    api::coordination::v1::{Lease, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::MicroTime,
};
use kube::{
    Api,
    api::{ObjectMeta, PostParams},
};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};

use super::{
    client::{KubeClient, with_timeout},
    cluster::KubeError,
};
use crate::api::names::Installation;

/// Until when this process may change the cloud. Always, if there is no election.
#[derive(Clone, Default)]
pub struct LeaseDeadline(Arc<Mutex<Option<Instant>>>);

impl LeaseDeadline {
    pub fn holds(&self) -> bool {
        self.0.lock().is_none_or(|until| Instant::now() < until)
    }

    fn set(&self, until: Instant) {
        *self.0.lock() = Some(until);
    }
}

pub struct Election {
    api: Api<Lease>,
    name: String,
    candidate: String,
    duration: Duration,
    lease_deadline: LeaseDeadline,
}

impl Election {
    pub fn new(kube: &KubeClient, namespace: Option<&str>, installation: &Installation, duration: Duration) -> Self {
        kube.lease_deadline.set(Instant::now());
        Self {
            api: kube.api(namespace.unwrap_or(kube.client.default_namespace())),
            name: format!("tpuq-{}-leader", installation.as_str().replace('_', "-")),
            candidate: kube.instance.to_string(),
            duration,
            lease_deadline: kube.lease_deadline.clone(),
        }
    }

    /// Returns once this process leads.
    pub async fn win(&self) {
        let mut seen = (None, Instant::now());
        loop {
            let mut next = Instant::now() + (self.duration / 15).min(Duration::from_secs(1));
            match self.try_to_win(&mut seen).await {
                Ok(None) => return,
                Ok(Some(expiry)) => next = next.min(expiry),
                Err(KubeError::Conflict) => {}
                Err(error) => tracing::warn!(%error, lease = self.name, "cannot take part in the election"),
            }
            sleep_until(next).await;
        }
    }

    /// Returns when the present holder's time is up, or `None` if the Lease is now ours.
    async fn try_to_win(&self, seen: &mut (Option<String>, Instant)) -> Result<Option<Instant>, KubeError> {
        let lease = self.read().await?;
        // A Lease that was deleted under its holder is waited out like one that was left to expire.
        if let Some(lease) = lease.as_ref().filter(|lease| lease.metadata.resource_version != seen.0) {
            *seen = (lease.metadata.resource_version.clone(), Instant::now());
        }
        let theirs = lease.as_ref().and_then(|it| it.spec.as_ref()?.lease_duration_seconds?.try_into().ok());
        let expiry = seen.1 + theirs.map_or(self.duration, Duration::from_secs) * 9 / 10;
        let taken = lease.as_ref().map_or(seen.0.is_some(), |it| holder(it).is_some_and(|who| who != self.candidate));
        if taken && Instant::now() < expiry {
            return Ok(Some(expiry));
        }
        self.hold(lease).await.map(|()| None)
    }

    /// Renews the Lease, and returns when it is lost.
    pub async fn keep(&self) {
        loop {
            let until = self.lease_deadline.0.lock().unwrap_or_else(Instant::now);
            let renewal = async {
                sleep(self.duration / 8).await;
                match self.read().await? {
                    Some(lease) if holder(&lease) != Some(&self.candidate) => Ok(false),
                    lease => self.hold(lease).await.map(|()| true),
                }
            };
            match timeout_at(until, renewal).await {
                Ok(Ok(true)) => {}
                Ok(Err::<_, KubeError>(error)) => tracing::warn!(%error, "cannot renew the Lease"),
                Ok(Ok(false)) | Err(_) => return self.lease_deadline.set(Instant::now()),
            }
        }
    }

    /// Lets the next leader start at once.
    pub async fn resign(&self) {
        self.lease_deadline.set(Instant::now());
        let release = async {
            while let Ok(Some(mut lease)) = self.read().await
                && holder(&lease) == Some(&self.candidate)
            {
                lease.spec.get_or_insert_default().holder_identity = None;
                // A renewal that was cut short may land first.
                let written = with_timeout(self.api.replace(&self.name, &PostParams::default(), &lease)).await;
                if !matches!(written, Err(KubeError::Conflict)) {
                    break;
                }
            }
        };
        drop(timeout(Duration::from_secs(2), release).await);
    }

    async fn read(&self) -> Result<Option<Lease>, KubeError> {
        with_timeout(self.api.get_opt(&self.name)).await
    }

    async fn hold(&self, stored: Option<Lease>) -> Result<(), KubeError> {
        let (began, now, exists) = (Instant::now(), Some(MicroTime(Timestamp::now())), stored.is_some());
        let metadata = ObjectMeta { name: Some(self.name.clone()), ..ObjectMeta::default() };
        let mut lease = stored.unwrap_or(Lease { metadata, spec: None });
        let ours = holder(&lease) == Some(&self.candidate);
        let old = lease.spec.take().unwrap_or_default();
        lease.spec = Some(LeaseSpec {
            holder_identity: Some(self.candidate.clone()),
            lease_duration_seconds: self.duration.as_secs().try_into().ok(),
            acquire_time: if ours { old.acquire_time.clone() } else { now.clone() },
            lease_transitions: Some(old.lease_transitions.map_or(0, |count| count.saturating_add((!ours).into()))),
            renew_time: now,
            ..old
        });
        if exists {
            with_timeout(self.api.replace(&self.name, &PostParams::default(), &lease)).await?;
        } else {
            with_timeout(self.api.create(&PostParams::default(), &lease)).await?;
        }
        self.lease_deadline.set(began + self.duration * 2 / 3);
        Ok(())
    }
}

fn holder(lease: &Lease) -> Option<&str> {
    lease.spec.as_ref()?.holder_identity.as_deref().filter(|holder| !holder.is_empty())
}
