//! Leader election on a Lease, whose place follows from the installation's ID alone.
//!
//! Each side goes by its own clock. The leader stops two thirds of the duration after it last
//! began a renewal that succeeded. A candidate takes over nine tenths of it after it last saw the Lease
//! change, so that with its polling it leads within the duration.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use jiff::Timestamp;
use k8s_openapi::{
    api::coordination::v1::{Lease, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::MicroTime,
};
use kube::{
    Api, ResourceExt,
    api::{ObjectMeta, PostParams},
};
use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};

use super::{
    client::{KubeClient, MANAGER, with_timeout},
    error::{KubeError, if_found},
    local_process::LocalProcess,
};
use crate::api::names::Installation;

/// Every cluster has it, it cannot be deleted, and tenants cannot write to it.
pub const LEASE_NAMESPACE: &str = "kube-public";
/// Marks the Leases of operators.
pub const LEASE_LABEL: &str = "tpuq.dev/operator";
/// An annotation, since an ID may end in a character that a label's value may not.
pub const INSTALLATION: &str = "tpuq.dev/installation";
/// An annotation with a comma between names. An operator that serves all namespaces has none.
pub const SERVED_NAMESPACES: &str = "tpuq.dev/namespaces";
/// The commands take renewals as the sign of life, so a long Lease is renewed often too.
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

/// Until when this process may change the cloud. A command, which takes part in no election, has no deadline.
#[derive(Clone, Default)]
pub struct LeaseDeadline(Arc<Mutex<Option<Moment>>>);

impl LeaseDeadline {
    pub fn holds(&self) -> bool {
        self.0.lock().is_none_or(|until| Instant::now() < until.monotonic && SystemTime::now() < until.wall)
    }

    pub(super) fn set(&self, until: Moment) {
        *self.0.lock() = Some(until);
    }
}

/// A time on both clocks: the monotonic one stands still while the machine sleeps, and the other can be set back.
#[derive(Clone, Copy)]
pub(super) struct Moment {
    pub monotonic: Instant,
    pub wall: SystemTime,
}

impl Moment {
    pub fn after(duration: Duration) -> Self {
        Self { monotonic: Instant::now() + duration, wall: SystemTime::now() + duration }
    }

    pub fn now() -> Self {
        Self::after(Duration::ZERO)
    }
}

/// When a candidate last saw the Lease change, by its own clock.
struct LastChange {
    version: Option<String>,
    at: Instant,
}

/// Where a Lease is stored.
struct LeaseSlot {
    api: Api<Lease>,
    name: String,
}

pub struct Election {
    /// The leader holds them all. The first is the one in `LEASE_NAMESPACE`.
    slots: Vec<LeaseSlot>,
    installation: Installation,
    served_namespaces: Vec<String>,
    candidate: String,
    process: Option<LocalProcess>,
    duration: Duration,
    lease_deadline: LeaseDeadline,
    obstacle: Mutex<Option<String>>,
}

impl Election {
    /// With `extra_namespace`, the leader also holds the Lease that earlier releases elect on.
    pub fn new(
        kube: &KubeClient,
        installation: &Installation,
        served_namespaces: &[String],
        extra_namespace: Option<&str>,
        duration: Duration,
    ) -> Self {
        kube.lease_deadline.set(Moment::now());
        let stem = format!("tpuq-{}", installation.as_str().replace('_', "-"));
        let mut name = format!("{stem}-{}", hex::encode(&Sha256::digest(installation.as_str())[..4]));
        // The tests run many operators with one ID on one API server. A release build has no such way out.
        if cfg!(debug_assertions)
            && let Ok(suffix) = std::env::var("TPUQ_TEST_LEASE_SUFFIX")
        {
            name = format!("{name}-{suffix}");
        }
        let mut slots = vec![LeaseSlot { api: kube.api(LEASE_NAMESPACE), name }];
        slots.extend(extra_namespace.map(|it| LeaseSlot { api: kube.api(it), name: format!("{stem}-leader") }));
        let process = LocalProcess::current();
        Self {
            slots,
            installation: installation.clone(),
            served_namespaces: served_namespaces.to_vec(),
            candidate: match &process {
                Some(process) => format!("{}@{process}", kube.instance),
                None => kube.instance.to_string(),
            },
            process,
            duration,
            lease_deadline: kube.lease_deadline.clone(),
            obstacle: Mutex::default(),
        }
    }

    /// Why this process cannot take part in the election.
    pub fn obstacle(&self) -> Option<String> {
        self.obstacle.lock().clone()
    }

    /// Returns once this process leads.
    pub async fn acquire(&self) {
        let mut seen: Vec<_> = self.slots.iter().map(|_| LastChange { version: None, at: Instant::now() }).collect();
        let mut has_announced = false;
        loop {
            let mut next = Instant::now() + (self.duration / 15).min(Duration::from_secs(1));
            let attempt = self.try_acquire(&mut seen).await;
            self.note_obstacle(attempt.as_ref().err());
            match attempt {
                Ok(None) => return,
                Ok(Some(expiry)) => {
                    next = next.min(expiry);
                    if !std::mem::replace(&mut has_announced, true) {
                        let lease = &self.slots[0].name;
                        tracing::info!(lease, "standing by, since another operator of this installation has the Lease");
                    }
                }
                Err(_) => {}
            }
            sleep_until(next).await;
        }
    }

    fn note_obstacle(&self, error: Option<&KubeError>) {
        let obstacle = match error {
            None | Some(KubeError::Conflict) => None,
            Some(KubeError::Forbidden(why)) => Some(format!("{why}; give it get, create and update on that Lease")),
            Some(error) => Some(error.to_string()),
        };
        let mut last = self.obstacle.lock();
        if let Some(error) = &obstacle
            && obstacle != *last
        {
            tracing::warn!(error, "cannot take the Lease, and does nothing without it");
        }
        *last = obstacle;
    }

    /// Returns when the present holder's time is up, or `None` if this process now leads.
    async fn try_acquire(&self, seen: &mut [LastChange]) -> Result<Option<Instant>, KubeError> {
        let leases = self.read_all().await?;
        let expiry = leases.iter().zip(seen).filter_map(|(lease, seen)| self.taken_until(lease.as_ref(), seen)).max();
        if expiry.is_some_and(|expiry| Instant::now() < expiry) {
            return Ok(expiry);
        }
        self.write_as_holder(leases).await.map(|()| None)
    }

    /// `None` if nobody else can be acting under this Lease.
    fn taken_until(&self, lease: Option<&Lease>, seen: &mut LastChange) -> Option<Instant> {
        if let Some(lease) = lease
            && lease.metadata.resource_version != seen.version
        {
            *seen = LastChange { version: lease.metadata.resource_version.clone(), at: Instant::now() };
        }
        let is_taken = match lease {
            Some(lease) => holder(lease).is_some_and(|holder| holder != self.candidate && !self.has_ended(holder)),
            // A Lease that was deleted under its holder is waited out like one that was left to expire.
            None => seen.version.is_some(),
        };
        let holders_seconds = lease.and_then(|it| it.spec.as_ref()?.lease_duration_seconds?.try_into().ok());
        is_taken.then(|| seen.at + holders_seconds.map_or(self.duration, Duration::from_secs) * 9 / 10)
    }

    fn has_ended(&self, holder: &str) -> bool {
        let theirs = holder.rsplit_once('@').and_then(|(_, process)| LocalProcess::parse(process));
        let (Some(own), Some(theirs)) = (&self.process, theirs) else { return false };
        // An operator that has lost its Lease starts again in the same process.
        *own == theirs || own.knows_dead(&theirs)
    }

    /// Renews the Lease, and returns when it is lost.
    pub async fn renew_until_lost(&self) {
        loop {
            let until = self.lease_deadline.0.lock().unwrap_or_else(Moment::now).monotonic;
            let renewal = async {
                sleep((self.duration / 8).min(LONGEST_PAUSE)).await;
                let leases = self.read_all().await?;
                if leases.iter().flatten().any(|lease| holder(lease) != Some(&self.candidate)) {
                    return Ok(false);
                }
                self.write_as_holder(leases).await.map(|()| true)
            };
            match timeout_at(until, renewal).await {
                Ok(Ok(true)) => {}
                Ok(Err::<_, KubeError>(error)) => tracing::warn!(%error, "cannot renew the Lease"),
                Ok(Ok(false)) | Err(_) => return self.lease_deadline.set(Moment::now()),
            }
        }
    }

    /// Lets the next leader start at once.
    pub async fn release(&self) {
        self.lease_deadline.set(Moment::now());
        let release = futures::future::join_all(self.slots.iter().map(|slot| slot.release(&self.candidate)));
        drop(timeout(Duration::from_secs(2), release).await);
    }

    async fn read_all(&self) -> Result<Vec<Option<Lease>>, KubeError> {
        futures::future::try_join_all(self.slots.iter().map(LeaseSlot::read)).await
    }

    async fn write_as_holder(&self, stored: Vec<Option<Lease>>) -> Result<(), KubeError> {
        let until = Moment::after(self.duration * 2 / 3);
        // The first comes last, since the commands take a write to it as proof that this process leads.
        for (slot, stored) in self.slots.iter().zip(stored).rev() {
            slot.write(&self.as_holder(&slot.name, stored)).await?;
        }
        self.lease_deadline.set(until);
        Ok(())
    }

    fn as_holder(&self, name: &str, stored: Option<Lease>) -> Lease {
        let now = Some(MicroTime(Timestamp::now()));
        let metadata = ObjectMeta { name: Some(name.into()), ..ObjectMeta::default() };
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
        lease.labels_mut().insert(LEASE_LABEL.into(), "true".into());
        let annotations = lease.annotations_mut();
        annotations.insert(INSTALLATION.into(), self.installation.to_string());
        if self.served_namespaces.is_empty() {
            annotations.remove(SERVED_NAMESPACES);
        } else {
            annotations.insert(SERVED_NAMESPACES.into(), self.served_namespaces.join(","));
        }
        lease
    }
}

impl LeaseSlot {
    async fn read(&self) -> Result<Option<Lease>, KubeError> {
        if_found(with_timeout(self.api.get(&self.name)).await)
    }

    async fn write(&self, lease: &Lease) -> Result<(), KubeError> {
        let params = PostParams { field_manager: Some(MANAGER.into()), ..PostParams::default() };
        if lease.metadata.resource_version.is_some() {
            with_timeout(self.api.replace(&self.name, &params, lease)).await.map(drop)
        } else {
            with_timeout(self.api.create(&params, lease)).await.map(drop)
        }
    }

    async fn release(&self, candidate: &str) {
        while let Ok(Some(mut lease)) = self.read().await
            && holder(&lease) == Some(candidate)
        {
            let spec = lease.spec.get_or_insert_default();
            (spec.holder_identity, spec.renew_time) = (None, Some(MicroTime(Timestamp::now())));
            // A renewal that was cut short may land first.
            if self.write(&lease).await != Err(KubeError::Conflict) {
                break;
            }
        }
    }
}

pub fn holder(lease: &Lease) -> Option<&str> {
    lease.spec.as_ref()?.holder_identity.as_deref().filter(|holder| !holder.is_empty())
}
