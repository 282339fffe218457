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
    error::{KubeError, if_found},
};
use crate::api::names::Installation;

/// Until when this process may change the cloud. Always, if there is no election.
#[derive(Clone, Default)]
pub struct LeaseDeadline(Arc<Mutex<Option<Instant>>>);

impl LeaseDeadline {
    pub fn holds(&self) -> bool {
        self.0.lock().is_none_or(|until| Instant::now() < until)
    }

    pub(super) fn set(&self, until: Instant) {
        *self.0.lock() = Some(until);
    }
}

/// When a candidate last saw the Lease change, by its own clock.
struct LastChange {
    version: Option<String>,
    at: Instant,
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
    pub async fn acquire(&self) {
        let mut seen = LastChange { version: None, at: Instant::now() };
        loop {
            let mut next = Instant::now() + (self.duration / 15).min(Duration::from_secs(1));
            match self.try_acquire(&mut seen).await {
                Ok(None) => return,
                Ok(Some(expiry)) => next = next.min(expiry),
                Err(KubeError::Conflict) => {}
                Err(error) => tracing::warn!(%error, lease = self.name, "cannot take part in the election"),
            }
            sleep_until(next).await;
        }
    }

    /// Returns when the present holder's time is up, or `None` if the Lease is now ours.
    async fn try_acquire(&self, seen: &mut LastChange) -> Result<Option<Instant>, KubeError> {
        let lease = self.read().await?;
        if let Some(lease) = &lease
            && lease.metadata.resource_version != seen.version
        {
            *seen = LastChange { version: lease.metadata.resource_version.clone(), at: Instant::now() };
        }
        let holders_seconds = lease.as_ref().and_then(|it| it.spec.as_ref()?.lease_duration_seconds?.try_into().ok());
        let expiry = seen.at + holders_seconds.map_or(self.duration, Duration::from_secs) * 9 / 10;
        let taken = match &lease {
            Some(lease) => holder(lease).is_some_and(|holder| holder != self.candidate),
            // A Lease that was deleted under its holder is waited out like one that was left to expire.
            None => seen.version.is_some(),
        };
        if taken && Instant::now() < expiry {
            return Ok(Some(expiry));
        }
        self.write_as_holder(lease).await.map(|()| None)
    }

    /// Renews the Lease, and returns when it is lost.
    pub async fn renew_until_lost(&self) {
        loop {
            let until = self.lease_deadline.0.lock().unwrap_or_else(Instant::now);
            let renewal = async {
                sleep(self.duration / 8).await;
                match self.read().await? {
                    Some(lease) if holder(&lease) != Some(&self.candidate) => Ok(false),
                    lease => self.write_as_holder(lease).await.map(|()| true),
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
    pub async fn release(&self) {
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
        if_found(with_timeout(self.api.get(&self.name)).await)
    }

    async fn write_as_holder(&self, stored: Option<Lease>) -> Result<(), KubeError> {
        let began = Instant::now();
        let now = Some(MicroTime(Timestamp::now()));
        let exists = stored.is_some();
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
