//! The world of a running operator: the API server, Google, the pollers and the limiter.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use jiff::Timestamp;
use parking_lot::Mutex;

use super::{
    decide::CachedView,
    identity::Identity,
    memory::Memory,
    metadata,
    metrics::UsageMetrics,
    orphan::Orphan,
    shell::{self, Metadata, Rested, World},
};
use crate::{
    admission::{claims::Claims, rate_limiter::Limiter},
    api::{
        names::Project,
        resource::{Management, QueuedResource},
        status::Intent,
        time::earliest,
    },
    cloud::{Location, Mutation, Target, client::Client, http::Http, poller::Pollers, wire::RemoteResource},
    kube::{
        cache::{Cache, ObjectKey},
        client::KubeClient,
        cluster::KubeError,
        controller::{Observer, Reconciler},
    },
    metrics::METRICS,
    policy::Policy,
    process::time_until,
    publish::Publisher,
};

pub struct Live {
    kube: KubeClient,
    cloud: Arc<Client<Http>>,
    policy: Policy,
    limiter: Limiter,
    cache: Cache<QueuedResource>,
    publisher: Arc<Publisher>,
    pollers: Arc<Pollers<ObjectKey>>,
    watching: Mutex<HashMap<ObjectKey, Location>>,
    claims: Mutex<Claims>,
    ledger: Mutex<UsageMetrics>,
    quota: Mutex<HashMap<Project, Quota>>,
}

/// Lets an object that found its quota in use ask again the moment that we free some.
#[derive(Default)]
struct Quota {
    freed_at: Option<Timestamp>,
    waiting: HashSet<ObjectKey>,
}

impl Live {
    pub fn new(
        kube: KubeClient,
        cloud: Http,
        policy: Policy,
        limiter: Limiter,
        cache: Cache<QueuedResource>,
        publisher: Arc<Publisher>,
    ) -> Self {
        let cloud = Arc::new(Client(cloud));
        let woken = cache.clone();
        let pollers = Pollers::new(cloud.clone(), policy.poll_interval.unsigned_abs(), move |key| woken.wake(&key));
        let (watching, claims, ledger, quota) = Default::default();
        Self { kube, cloud, policy, limiter, cache, publisher, pollers, watching, claims, ledger, quota }
    }

    pub fn refresh_metrics(&self) {
        self.ledger.lock().settle();
        self.pollers.refresh_metrics();
        self.count_orphans();
    }

    fn count_orphans(&self) {
        let claims = self.claims.lock();
        METRICS.orphans.clear();
        self.pollers.each_board(|Location { project, zone, .. }, board| {
            let is_held = |found: &&RemoteResource| {
                let intent = |id| Intent { project: project.clone(), zone: zone.clone(), queued_resource_id: id };
                found.id().parse().is_ok_and(|id| claims.is_held(&intent(id)))
            };
            let unheld = board.requests().filter(|found| !is_held(found));
            let orphans: Vec<_> = unheld.filter_map(|found| Orphan::of(found, &self.policy.installation)).collect();
            for kind in [Orphan::Live, Orphan::Dead] {
                let labels =
                    vec![("project", project.to_string()), ("zone", zone.to_string()), ("state", kind.as_str().into())];
                let count = orphans.iter().filter(|orphan| **orphan == kind).count();
                METRICS.orphans.get_or_create(&labels).set(count.try_into().unwrap_or(i64::MAX));
            }
        });
    }

    /// Arranges for the object to be woken by what it waits for.
    fn await_news(&self, key: &ObjectKey, rested: Rested, memory: &Memory) {
        let Some(target) = rested.target else { return };
        if rested.rest.watch {
            self.watching.lock().insert(key.clone(), target.location.clone());
            self.pollers.watch(key.clone(), &target, rested.seen);
        } else {
            self.unwatch(key);
        }
        if memory.quota_full_at.is_some() && rested.rest.retry_at.is_some() {
            let mut projects = self.quota.lock();
            let quota = projects.entry(target.location.project).or_default();
            if quota.freed_at >= memory.quota_full_at {
                self.cache.wake(key);
            } else {
                quota.waiting.insert(key.clone());
            }
        }
    }

    fn unwatch(&self, key: &ObjectKey) {
        if let Some(location) = self.watching.lock().remove(key) {
            self.pollers.unwatch(key, &location);
        }
    }
}

impl Reconciler for Live {
    type Kind = QueuedResource;
    type Memory = Memory;

    async fn reconcile(
        &self,
        object: &mut Arc<QueuedResource>,
        memory: &mut Memory,
    ) -> Result<Option<Timestamp>, KubeError> {
        let rested = shell::reconcile(self, object, memory).await?;
        let key = ObjectKey::of(&**object);
        self.claims.lock().set(&key, object.claim());
        let wake_at = earliest([rested.rest.retry_at, rested.rest.deadline]);
        self.await_news(&key, rested, memory);
        Ok(wake_at)
    }
}

impl Observer<QueuedResource> for Live {
    // Only a reconcile gives a claim up, since an event can be older than a claim that was just taken.
    fn seen(&self, object: &QueuedResource) {
        self.ledger.lock().note(object);
        if let Some(intent) = object.claim() {
            self.claims.lock().set(&ObjectKey::of(object), Some(intent));
        }
    }

    fn forget(&self, key: &ObjectKey) {
        self.ledger.lock().forget(key);
        self.claims.lock().set(key, None);
        self.unwatch(key);
        for quota in self.quota.lock().values_mut() {
            quota.waiting.remove(key);
        }
    }
}

impl World for Live {
    type Cluster = KubeClient;
    type Transport = Http;

    fn cluster(&self) -> &KubeClient {
        &self.kube
    }

    fn cloud(&self) -> &Client<Http> {
        &self.cloud
    }

    fn policy(&self) -> &Policy {
        &self.policy
    }

    fn now(&self) -> Timestamp {
        Timestamp::now()
    }

    fn new_request_id(&self) -> String {
        uuid::Uuid::new_v4().to_string()
    }

    fn surroundings(&self, object: &QueuedResource, identity: &Identity) -> CachedView {
        let holder =
            self.claims.lock().other_holder(&identity.intent(), &ObjectKey::of(object)).map(ObjectKey::to_string);
        let quota_freed_at = self.quota.lock().get(&identity.target.location.project).and_then(|quota| quota.freed_at);
        let adopts = object.spec.management() == Management::Adopt;
        CachedView {
            zone: self.pollers.view(&identity.target),
            holder,
            unread_namespace: adopts.then(|| self.cache.unread_namespace()).flatten().map(Into::into),
            quota_freed_at,
            published: self.publisher.report(&ObjectKey::of(object)),
        }
    }

    fn claim(&self, object: &QueuedResource, intent: &Intent) -> bool {
        self.claims.lock().take(&ObjectKey::of(object), intent)
    }

    fn quota_freed(&self, project: &Project) {
        let mut projects = self.quota.lock();
        let quota = projects.entry(project.clone()).or_default();
        quota.freed_at = Some(Timestamp::now());
        quota.waiting.drain().for_each(|key| self.cache.wake(&key));
    }

    fn slow_down(&self, project: &Project, change: Mutation) {
        self.limiter.slow_down(project, change, self.policy.poll_interval.unsigned_abs());
    }

    async fn turn(&self, object: &QueuedResource, target: &Target, change: Mutation, until: Option<Timestamp>) -> bool {
        let namespace = object.metadata.namespace.as_deref().unwrap_or_default();
        tokio::select! {
            biased;
            () = self.limiter.turn(&target.location.project, change, namespace) => true,
            () = self.cache.edited(object) => false,
            () = tokio::time::sleep(until.map(time_until).unwrap_or_default()), if until.is_some() => false,
        }
    }

    async fn metadata(&self, object: &QueuedResource) -> Result<Metadata, KubeError> {
        metadata::resolve(&self.kube, object).await
    }
}
