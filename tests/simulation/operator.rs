//! One operator process: its caches, admission and inventory, around the real shells.

use std::{
    cell::{Cell, RefCell},
    collections::{BTreeMap, BTreeSet},
    num::NonZeroU32,
    pin::Pin,
    rc::Rc,
    sync::Arc,
};

use k8s_openapi::api::{batch::v1::Job, core::v1::Pod};
use kube::ResourceExt;
use serde_json::{from_value, json};

use super::{
    api::{Stored, path},
    environment::Environment,
    watch::Watch,
    world::{World, clock_at},
};
use crate::{
    admission::Admission,
    api::{
        job_mark::job_uid, key::ObjectKey, quota::ChipQuota, resource::QueuedResource, run::Run, set::QueuedResourceSet,
    },
    bucket::Outages,
    cloud::{Location, client::Listed},
    inventory::{Read, ReadKind, poller, zone_cache::ZoneList},
    job::{self, JobName, shell::JobMemory},
    kube::runner::ReconcileSlot,
    policy::Policy,
    pool::{self, PoolMemory},
    quota::QuotaKnowledge,
    resource::{self, memory::ResourceMemory},
    run::{self, index::RunIndex},
    set::child::Child,
};

pub type Task = Pin<Box<dyn Future<Output = ()>>>;

pub struct Process {
    pub world: Rc<World>,
    pub policy: Policy,
    admission: RefCell<Admission>,
    pub children: RefCell<BTreeMap<String, Arc<Child>>>,
    /// The last poll of each zone that worked, and what the zone was like then.
    last_polls: RefCell<BTreeMap<Location, (u64, ZoneList)>>,
    pub runs: RefCell<Watch<Run, ()>>,
    pub run_index: RunIndex,
    pub outages: Outages,
    pub resources: RefCell<Watch<QueuedResource, ResourceMemory>>,
    pub sets: RefCell<Watch<QueuedResourceSet, PoolMemory>>,
    quotas: RefCell<Watch<ChipQuota, ()>>,
    pub jobs: RefCell<Watch<Job, ()>>,
    pub pods: RefCell<Watch<Pod, ()>>,
    /// When the Job's name is next reconciled, and its memory, which is `None` meanwhile.
    job_due: Cell<i64>,
    job_memory: RefCell<Option<JobMemory>>,
}

impl Process {
    pub fn start(world: &Rc<World>, project: &str) -> Rc<Self> {
        let grants = ["p", "q"].map(|project| json!({"namespaces": ["n", "m"], "project": project}));
        let config = from_value(json!({"grants": grants})).unwrap();
        // The lower rates make objects wait for their turn, as other objects of a large fleet would.
        let calls_per_minute = world.pick([2, 12, 60, 6000]).and_then(NonZeroU32::new).unwrap();
        let default_project = project.parse().ok();
        let bucket = world.has_bucket.then(|| "gs://lab".parse().unwrap());
        let policy = Policy { default_project, config, bucket, calls_per_minute, ..Policy::for_tests(world.now()) };
        Rc::new(Self {
            world: world.clone(),
            admission: Admission::new(&policy, world.up_to(i64::MAX).unsigned_abs()).into(),
            policy,
            quotas: Watch::new(world).into(),
            jobs: Watch::new(world).into(),
            pods: Watch::new(world).into(),
            job_due: i64::MAX.into(),
            job_memory: Some(JobMemory::default()).into(),
            children: RefCell::default(),
            last_polls: RefCell::default(),
            resources: Watch::new(world).into(),
            sets: Watch::new(world).into(),
            runs: Watch::new(world).into(),
            run_index: RunIndex::default(),
            outages: Outages::default(),
        })
    }

    pub fn with_admission<T>(&self, change: impl FnOnce(&mut Admission) -> T) -> T {
        self.admission.borrow_mut().change(change)
    }

    /// Takes in what the watches show, and starts what is due.
    pub fn tick(self: &Rc<Self>, mut spawn: impl FnMut(Task)) {
        let now = self.world.clock.get();
        let changes = self.runs.borrow_mut().deliver(&self.world);
        for [old, new] in changes {
            self.observe_run(old.as_ref(), new.as_ref());
        }
        let changes = self.sets.borrow_mut().deliver(&self.world);
        for [old, new] in changes {
            self.observe_pool(old.as_deref(), new.as_deref());
            if old.iter().chain(&new).any(|set| job_uid(set).is_some()) {
                self.job_due.set(now);
            }
            if let Some(old) = old.as_ref().filter(|old| new.as_ref().is_none_or(|new| new.uid() != old.uid())) {
                self.with_admission(|admission| admission.inventory.forget_search(&ObjectKey::of(&**old)));
            }
            self.with_admission(|admission| match (old, new) {
                (_, Some(set)) => admission.quotas.observe_set(&set),
                (Some(set), None) => admission.quotas.forget_set(&ObjectKey::of(&*set), self.world.now()),
                (None, None) => {}
            });
        }
        let changes = self.resources.borrow_mut().deliver(&self.world);
        for [old, new] in changes {
            self.observe(old.as_deref(), new.as_deref());
        }
        for [_, quota] in self.quotas.borrow_mut().deliver(&self.world) {
            self.with_admission(|admission| admission.set_quotas(quota.as_deref().as_slice(), &BTreeSet::new()));
        }
        // No controller reconciles a quota.
        self.quotas.borrow_mut().take_due(now);
        self.with_admission(|admission| admission.quotas.set_knowledge(QuotaKnowledge::Known));
        for key in self.with_admission(|admission| admission.take_due(self.world.now())) {
            self.resources.borrow_mut().wake(&key.to_string());
        }
        for set in self.with_admission(Admission::take_sets_to_wake) {
            self.sets.borrow_mut().wake(&set.to_string());
        }
        for read in self.with_admission(|admission| admission.inventory.take_due(self.world.now())) {
            spawn(Box::pin(self.clone().read_zone(read)));
        }
        for (object, memory) in self.resources.borrow_mut().take_due(now) {
            spawn(Box::pin(self.clone().reconcile_resource(object, memory)));
        }
        for (object, memory) in self.sets.borrow_mut().take_due(now) {
            spawn(Box::pin(self.clone().reconcile_set(object, memory)));
        }
        for (run, ()) in self.runs.borrow_mut().take_due(now) {
            spawn(Box::pin(self.clone().reconcile_run(run)));
        }
        self.tick_jobs(&mut spawn);
    }

    fn tick_jobs(self: &Rc<Self>, spawn: &mut impl FnMut(Task)) {
        let now = self.world.clock.get();
        let (mut jobs, mut pods) = (self.jobs.borrow_mut(), self.pods.borrow_mut());
        if jobs.deliver(&self.world).len() + pods.deliver(&self.world).len() > 0 {
            self.job_due.set(now);
        }
        // It is the name that is reconciled, and not these objects.
        jobs.take_due(now);
        pods.take_due(now);
        if self.job_due.get() <= now
            && let Some(memory) = self.job_memory.take()
        {
            self.job_due.set(i64::MAX);
            spawn(Box::pin(self.clone().reconcile_job(memory)));
        }
    }

    pub fn next_event(&self) -> i64 {
        let job = if self.job_memory.borrow().is_some() { self.job_due.get() } else { i64::MAX };
        let job = job.min(self.jobs.borrow().next_event()).min(self.pods.borrow().next_event());
        let admission = self.with_admission(|it| it.next_due()).map_or(i64::MAX, clock_at);
        let admission = admission.min(self.quotas.borrow().next_event()).min(job).min(self.runs.borrow().next_event());
        admission.min(self.resources.borrow().next_event()).min(self.sets.borrow().next_event())
    }

    /// Whether its watches have shown everything, and no object waits for its turn.
    pub fn is_current(&self) -> bool {
        self.with_admission(|it| it.quotas.next_due().or(it.rate_limiter.next_due()).or(it.readings.next_due()))
            .is_none()
            && self.quotas.borrow().is_current()
            && self.runs.borrow().is_current()
            && self.jobs.borrow().is_current()
            && self.pods.borrow().is_current()
            && self.resources.borrow().is_current()
            && self.sets.borrow().is_current()
    }

    fn observe(&self, old: Option<&QueuedResource>, new: Option<&QueuedResource>) {
        if self.sets.borrow().cached().any(|set| job_uid(set).is_some()) {
            self.job_due.set(self.world.clock.get());
        }
        old.into_iter().chain(new).for_each(|tpu| self.wake_holders(tpu));
        if let Some(old) = old {
            if new.is_none_or(|new| new.metadata.uid != old.metadata.uid) {
                self.forget(&ObjectKey::of(old));
            }
            if let Some(child) = self.children.borrow_mut().remove(&path(old)) {
                self.sets.borrow_mut().wake(&format!("{}/{}", old.namespace().unwrap(), child.set));
            }
        }
        let Some(new) = new else { return };
        self.with_admission(|admission| admission.observe(new, self.world.now()));
        if let Some(child) = Child::of(new) {
            self.sets.borrow_mut().wake(&format!("{}/{}", new.namespace().unwrap(), child.set));
            self.children.borrow_mut().insert(path(new), Arc::new(child));
        }
    }

    fn forget(&self, key: &ObjectKey) {
        self.with_admission(|admission| admission.forget(key, self.world.now()));
    }

    async fn reconcile_resource(self: Rc<Self>, mut object: Arc<QueuedResource>, mut memory: ResourceMemory) {
        let key = ObjectKey::of(&*object);
        let (environment, slot) = (Environment::new(&self, object.uid()), ReconcileSlot::default());
        let result = resource::shell::reconcile(&environment, &mut object, &mut memory, slot).await;
        if !self.resources.borrow_mut().put_back(&self.world, object, memory, &result) {
            self.forget(&key);
        }
    }

    async fn reconcile_set(self: Rc<Self>, mut object: Arc<QueuedResourceSet>, mut memory: PoolMemory) {
        let key = ObjectKey::of(&*object);
        let result = pool::shell::reconcile(&Environment::new(&self, None), &mut object, &mut memory).await;
        if !self.sets.borrow_mut().put_back(&self.world, object, memory, &result) {
            self.with_admission(|admission| admission.inventory.forget_search(&key));
        }
    }

    async fn reconcile_run(self: Rc<Self>, mut run: Arc<Run>) {
        let result = run::shell::reconcile(&Environment::new(&self, None), &mut run).await;
        self.runs.borrow_mut().put_back(&self.world, Run::cached(run), (), &result);
    }

    async fn reconcile_job(self: Rc<Self>, mut memory: JobMemory) {
        let name = JobName { namespace: "n".into(), name: "s".into() };
        let result = Box::pin(job::shell::reconcile(&Environment::new(&self, None), &name, &mut memory)).await;
        let due = result.map_or(self.world.clock.get() + 2000, |time| time.map_or(i64::MAX, clock_at));
        self.job_due.set(self.job_due.get().min(due));
        self.job_memory.replace(Some(memory));
    }

    async fn read_zone(self: Rc<Self>, read: Read) {
        match read.kind {
            ReadKind::Poll => self.poll(&read).await,
            ReadKind::List | ReadKind::Details => poller::run(&Environment::new(&self, None), &read).await,
        }
    }

    async fn poll(self: &Rc<Self>, read: &Read) {
        let (world, location) = (&self.world, &read.location);
        let (weather, digest) = (world.weather.get(), world.zone_digest(location));
        let faulty = weather.outage || weather.cloud_faults > 0 || weather.slow_method.is_some();
        // The last list again: as a stale answer, or to save time when the answer would be the same.
        let reuse =
            |then: u64| if faulty { !weather.outage && world.chance(weather.cloud_faults / 2) } else { then == digest };
        let last = self.last_polls.borrow_mut().remove(location);
        let (digest, result) = if let Some((then, last)) = last.filter(|(then, _)| reuse(*then)) {
            if then != digest {
                world.record_false_list(location.zone.as_str());
            }
            let listed = Listed { items: last.requests.clone(), unreachable: vec![] };
            self.with_admission(|admission| admission.inventory.record_requests(read, Ok(&listed)));
            (then, Ok(ZoneList { started: read.started, ..last }))
        } else {
            let result = poller::poll(&Environment::new(self, None), read).await;
            let is_exact = !faulty && world.zone_digest(location) == digest;
            (if is_exact { digest } else { 0 }, result)
        };
        if let Ok(list) = &result {
            self.last_polls.borrow_mut().insert(location.clone(), (digest, list.clone()));
        }
        self.with_admission(|admission| admission.inventory.record_poll(read, result, world.now()));
    }
}
