//! The controller in a running operator: the shell, connected to the API server and the watches.
//!
//! Of Jobs, only the names of those that ask for a TPU are kept. Of Pods, only those with the label are watched.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use futures::{StreamExt, future::ready, stream};
use jiff::Timestamp;
use k8s_openapi::api::{
    batch::v1::Job,
    core::v1::{ObjectReference, Pod},
};
use kube::{
    api::{DeleteParams, EvictParams, Patch, PostParams, Preconditions},
    runtime::watcher,
};
use parking_lot::Mutex;
use serde_json::json;

use super::{
    GATE, JobName, TEMPLATE_LABEL,
    decide::JobAction,
    pod::{DriverPod, PodState},
    shell::{self, JobEnvironment, JobMemory, WatchedKind},
    workload,
};
use crate::{
    admission::{Admission, SharedAdmission},
    api::{
        event::Event, job_mark::job_uid, key::ObjectKey, resource::QueuedResource, set::QueuedResourceSet,
        set_template::QueuedResourceSetTemplate,
    },
    kube::{
        cache::{Cache, Reflector},
        client::{KubeClient, MANAGER, patch_params},
        error::KubeError,
        runner::{self, ReconcileResult, ReconcileSlot, Reconciler},
        watch::watch,
        work_queue::WorkQueue,
    },
    metrics::Metrics,
    policy::Policy,
    set::child::set_name,
};

type Pods = HashMap<ObjectKey, Arc<DriverPod>>;

/// The Job controller of one namespace, or of the cluster.
pub struct JobContext {
    kube: KubeClient,
    policy: Policy,
    sets: Cache<QueuedResourceSet>,
    children: Cache<QueuedResource>,
    admission: Arc<SharedAdmission>,
    metrics: Arc<Metrics>,
    queue: WorkQueue,
    /// The Jobs that ask for a TPU and have not ended.
    jobs: Mutex<HashSet<JobName>>,
    pods: Mutex<Pods>,
    /// The Jobs and Pods that a new list has shown so far.
    listed_jobs: Mutex<HashSet<JobName>>,
    listed_pods: Mutex<Pods>,
    /// A Pod that has succeeded on its eviction is deleted at once, and is kept here until a reconcile has seen it.
    departed_pods: Mutex<HashMap<JobName, Arc<DriverPod>>>,
    /// The Jobs that have a set. A new list of Jobs does not show which have gone, so it wakes all of these.
    with_a_set: Mutex<HashSet<JobName>>,
    /// The Jobs for which the control loop keeps a memory, which their end has to clear.
    remembered: Mutex<HashSet<JobName>>,
}

impl JobContext {
    pub fn new(
        kube: &KubeClient,
        policy: &Policy,
        sets: &Cache<QueuedResourceSet>,
        children: &Cache<QueuedResource>,
        admission: &Arc<SharedAdmission>,
        metrics: &Arc<Metrics>,
    ) -> Arc<Self> {
        Arc::new(Self {
            kube: kube.clone(),
            policy: policy.clone(),
            sets: sets.clone(),
            children: children.clone(),
            admission: admission.clone(),
            metrics: metrics.clone(),
            queue: WorkQueue::default(),
            jobs: Mutex::default(),
            pods: Mutex::default(),
            listed_jobs: Mutex::default(),
            listed_pods: Mutex::default(),
            departed_pods: Mutex::default(),
            with_a_set: Mutex::default(),
            remembered: Mutex::default(),
        })
    }

    /// Serves the namespace of these two watches, until the future is dropped.
    pub fn run(
        self: Arc<Self>,
        sets: &mut Reflector<QueuedResourceSet>,
        children: &mut Reflector<QueuedResource>,
    ) -> impl Future<Output = ()> + use<> {
        let (for_sets, for_children, namespace) = (self.clone(), self.clone(), sets.namespace());
        sets.on_change(move |set| for_sets.wake(for_sets.on_set(set)));
        children.on_change(move |child| for_children.wake(for_children.on_child(child)));
        async move {
            let namespace = namespace.as_deref();
            let jobs = watch(self.kube.scoped(namespace), watcher::Config::default());
            let pods = watch(self.kube.scoped(namespace), watcher::Config::default().labels(TEMPLATE_LABEL));
            let changes = stream::select(
                jobs.filter_map(|event| ready(event.ok())).map(|event| self.on_job(event)),
                pods.filter_map(|event| ready(event.ok())).map(|event| self.on_pod(event)),
            );
            let watches = changes.map(|names| self.wake(names)).collect::<()>();
            tokio::join!(watches, runner::run(self.clone(), self.queue.clone(), &self.metrics.reconciles));
        }
    }

    fn wake(&self, names: Vec<JobName>) {
        for name in names {
            self.queue.wake(&ObjectKey::named(&name.namespace, &name.name));
        }
    }

    fn on_job(&self, event: watcher::Event<Job>) -> Vec<JobName> {
        let asks = |job: &Job| {
            (workload::template_name(job).is_some() || workload::gates_its_pods(job)) && !workload::has_ended(job)
        };
        let (name, is_asking, mut names) = match event {
            watcher::Event::Apply(job) => (JobName::of(&job), asks(&job), self.jobs.lock()),
            watcher::Event::Delete(job) => (JobName::of(&job), false, self.jobs.lock()),
            watcher::Event::InitApply(job) => (JobName::of(&job), asks(&job), self.listed_jobs.lock()),
            watcher::Event::Init => {
                self.listed_jobs.lock().clear();
                return vec![];
            }
            watcher::Event::InitDone => {
                *self.jobs.lock() = std::mem::take(&mut self.listed_jobs.lock());
                return self.with_a_set.lock().iter().cloned().collect();
            }
        };
        let was_asking = names.remove(&name);
        if is_asking {
            names.insert(name.clone());
        }
        let is_known = self.with_a_set.lock().contains(&name) || self.remembered.lock().contains(&name);
        if is_known || was_asking || is_asking { vec![name] } else { vec![] }
    }

    /// A set that is not a Job's is news only for a Job that wants its name.
    fn on_set(&self, changed: &QueuedResourceSet) -> Vec<JobName> {
        let name = JobName::of(changed);
        if self.sets.find(&name.namespace, &name.name).is_some_and(|set| job_uid(&set).is_some()) {
            self.with_a_set.lock().insert(name.clone());
        } else {
            self.with_a_set.lock().remove(&name);
        }
        let is_news = job_uid(changed).is_some() || self.jobs.lock().contains(&name);
        if is_news { vec![name] } else { vec![] }
    }

    fn on_child(&self, child: &QueuedResource) -> Vec<JobName> {
        let name = set_name(child).map(|set| JobName { name: set.clone(), ..JobName::of(child) });
        name.into_iter().filter(|name| self.with_a_set.lock().contains(name)).collect()
    }

    fn on_pod(&self, event: watcher::Event<Pod>) -> Vec<JobName> {
        let mut pods = self.pods.lock();
        let (old, new): (Vec<_>, Vec<_>) = match event {
            watcher::Event::Apply(pod) => {
                let new = Arc::new(DriverPod::of(&pod));
                (pods.insert(ObjectKey::of(&pod), new.clone()).into_iter().collect(), vec![new])
            }
            watcher::Event::Delete(pod) => {
                let last = Arc::new(DriverPod::of(&pod));
                let old = pods.remove(&ObjectKey::of(&pod)).into_iter().collect();
                if last.state == PodState::SucceededOnEviction {
                    self.departed_pods.lock().insert(last.job.clone(), last.clone());
                    (old, vec![last])
                } else {
                    (old, vec![])
                }
            }
            watcher::Event::Init => {
                self.listed_pods.lock().clear();
                return vec![];
            }
            watcher::Event::InitApply(pod) => {
                self.listed_pods.lock().insert(ObjectKey::of(&pod), Arc::new(DriverPod::of(&pod)));
                return vec![];
            }
            watcher::Event::InitDone => {
                let old = std::mem::replace(&mut *pods, std::mem::take(&mut self.listed_pods.lock()));
                (old.into_values().collect(), pods.values().cloned().collect())
            }
        };
        self.metrics.gated_pods.inc_by(count_gated(&new) - count_gated(&old));
        let is_news = |pod: &&Arc<DriverPod>| !matches!(pod.state, PodState::FailedAt(_) | PodState::Over);
        old.iter().chain(&new).filter(is_news).map(|pod| pod.job.clone()).collect()
    }

    async fn write(&self, name: &JobName, action: &JobAction) -> kube::Result<()> {
        let (sets, pods) = (self.kube.api::<QueuedResourceSet>(&name.namespace), self.kube.api::<Pod>(&name.namespace));
        match action {
            JobAction::CreateSet(set) => {
                let options = PostParams { field_manager: Some(MANAGER.into()), ..PostParams::default() };
                sets.create(&options, set).await.map(drop)
            }
            JobAction::DeleteSet { uid } => {
                let this_set = Preconditions { uid: Some(uid.clone()), resource_version: None };
                sets.delete(&name.name, &DeleteParams::background().preconditions(this_set)).await.map(drop)
            }
            JobAction::MarkSet(metadata) => {
                sets.patch(&name.name, &patch_params(), &Patch::Merge(json!({"metadata": metadata}))).await.map(drop)
            }
            JobAction::SuspendSet { uid, suspend } => {
                let patch = json!({"metadata": {"uid": uid}, "spec": {"suspend": suspend}});
                sets.patch(&name.name, &patch_params(), &Patch::Merge(patch)).await.map(drop)
            }
            JobAction::StartPod(pod, annotations) => {
                let patch = json!({
                    "metadata": {"resourceVersion": pod.resource_version, "annotations": annotations},
                    "spec": {"schedulingGates": [{"name": GATE, "$patch": "delete"}]},
                });
                pods.patch(&pod.name, &patch_params(), &Patch::Strategic(patch)).await.map(drop)
            }
            JobAction::EvictPod(pod) => {
                // A Pod that has ended meanwhile keeps its result. The dry run asks its PodDisruptionBudget.
                let unchanged =
                    Preconditions { uid: Some(pod.uid.clone()), resource_version: Some(pod.resource_version.clone()) };
                let delete_options = Some(DeleteParams::default().preconditions(unchanged));
                let post_options = PostParams { dry_run: true, ..PostParams::default() };
                pods.evict(&pod.name, &EvictParams { delete_options, post_options }).await?;
                let patch = Patch::Strategic(pod.eviction_patch(Timestamp::now()));
                pods.patch_status(&pod.name, &patch_params(), &patch).await.map(drop)
            }
        }
    }
}

fn count_gated(pods: &[Arc<DriverPod>]) -> i64 {
    pods.iter().map(|pod| i64::from(pod.state == PodState::Gated)).sum()
}

impl Reconciler for JobContext {
    type Memory = JobMemory;

    fn kind(&self) -> String {
        "Job".into()
    }

    async fn reconcile(
        &self,
        key: &ObjectKey,
        memory: &mut Option<JobMemory>,
        _slot: ReconcileSlot,
    ) -> ReconcileResult {
        let name = JobName { namespace: key.namespace().into(), name: key.name().into() };
        let shows_a_departed_pod = self.departed_pods.lock().contains_key(&name);
        let result = Box::pin(shell::reconcile(self, &name, memory.get_or_insert_default())).await;
        if shows_a_departed_pod && result.is_ok() {
            self.departed_pods.lock().remove(&name);
        }
        if memory.take_if(|memory| memory.is_empty()).is_some() {
            self.remembered.lock().remove(&name);
        } else {
            self.remembered.lock().insert(name);
        }
        result
    }
}

impl JobEnvironment for JobContext {
    fn policy(&self) -> &Policy {
        &self.policy
    }

    fn now(&self) -> Timestamp {
        Timestamp::now()
    }

    fn with_admission<T>(&self, change: impl FnOnce(&mut Admission) -> T) -> T {
        self.admission.with(change)
    }

    fn cached_pods(&self, name: &JobName) -> Vec<Arc<DriverPod>> {
        let departed = self.departed_pods.lock().get(name).cloned();
        self.pods.lock().values().filter(|pod| pod.job == *name).cloned().chain(departed).collect()
    }

    fn is_cached(&self, kind: WatchedKind, namespace: &str, name: &str) -> bool {
        match kind {
            WatchedKind::Job => self.jobs.lock().contains(&JobName { namespace: namespace.into(), name: name.into() }),
            WatchedKind::Set => self.sets.find(namespace, name).is_some(),
            WatchedKind::Child => self.children.find(namespace, name).is_some(),
        }
    }

    async fn read_job(&self, name: &JobName) -> Result<Job, KubeError> {
        self.kube.get(&name.namespace, &name.name).await
    }

    async fn read_set(&self, name: &JobName) -> Result<QueuedResourceSet, KubeError> {
        self.kube.get(&name.namespace, &name.name).await
    }

    async fn read_template(&self, namespace: &str, name: &str) -> Result<QueuedResourceSetTemplate, KubeError> {
        self.kube.get(namespace, name).await
    }

    async fn read_child(&self, namespace: &str, name: &str) -> Result<QueuedResource, KubeError> {
        self.kube.get(namespace, name).await
    }

    async fn apply(&self, name: &JobName, action: &JobAction) -> Result<(), KubeError> {
        self.kube.write(async || self.write(name, action).await).await?;
        if let JobAction::EvictPod(pod) = action {
            self.metrics.pod_evictions.inc();
            // Otherwise the Pod would be evicted, and counted, again until the watch catches up.
            if let Some(cached) = self.pods.lock().get_mut(&ObjectKey::new(&name.namespace, &pod.name, &pod.uid))
                && cached.state.is_started()
            {
                Arc::make_mut(cached).state = PodState::Over;
            }
        }
        Ok(())
    }

    async fn record_event(&self, object: &ObjectReference, event: Event) {
        self.kube.record_event_on(object, event).await;
    }
}
