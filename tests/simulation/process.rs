//! One operator process: its caches, queues and pollers, around the real shells.

use std::{
    cell::{Cell, RefCell},
    collections::{BTreeMap, VecDeque},
    pin::Pin,
    rc::Rc,
    sync::Arc,
};

use jiff::Timestamp;
use kube::{Resource, ResourceExt};

use super::{
    api::Stored,
    link::Link,
    world::{POLL, World, clock_at},
};
use crate::{
    admission::claims::Claims,
    api::{
        names::Project, publish::PublishResult, resource::QueuedResource, set::QueuedResourceSet, status::Intent,
        time::earliest,
    },
    cloud::{
        Location, Mutation, Target,
        client::Client,
        poller::poll,
        zone_cache::{Poll, ZoneCache},
    },
    kube::{cache::ObjectKey, cluster::KubeError, controller::is_newer},
    policy::Policy,
    resource::{self, decide::CachedView, identity::Identity, shell::Metadata},
    set::{self, child::Child, decide::Effect},
};

pub type Task = Pin<Box<dyn Future<Output = ()>>>;

/// One object, as the controller's loop holds it.
struct Held<K, M> {
    cached: Arc<K>,
    newest: Option<Arc<K>>,
    /// `None` during a reconcile.
    memory: Option<M>,
    due: i64,
}

/// A watch that lags, and the objects that it has shown.
struct Watch<K, M> {
    held: BTreeMap<String, Held<K, M>>,
    read_to: usize,
    pending: VecDeque<(i64, String, Option<Arc<K>>)>,
}

impl<K: Stored, M: Default> Watch<K, M> {
    fn new(world: &World) -> Self {
        let pending = world.all::<K>().into_iter().map(|it| (0, it.name_any(), Some(it))).collect();
        Self { held: BTreeMap::new(), read_to: K::table(&mut world.api.borrow_mut()).history.len(), pending }
    }

    /// Returns each old and new version that it shows now.
    fn deliver(&mut self, world: &World) -> Vec<[Option<Arc<K>>; 2]> {
        let now = world.clock.get();
        for (name, object) in &K::table(&mut world.api.borrow_mut()).history[self.read_to..] {
            self.read_to += 1;
            // A watch that broke lists again, and never shows the versions in between.
            if world.chance(world.weather.get().delays) {
                self.pending.retain(|(_, other, _)| other != name);
            }
            let at = self.pending.back().map_or(0, |(at, ..)| *at).max(now + world.delay(30_000));
            self.pending.push_back((at, name.clone(), object.clone()));
        }
        let mut changes = vec![];
        while let Some((_, name, new)) = self.pending.pop_front_if(|(at, ..)| *at <= now) {
            let old = self.held.remove(&name);
            changes.push([old.as_ref().map(|it| it.cached.clone()), new.clone()]);
            let Some(cached) = new else { continue };
            let same = old.filter(|old| old.cached.meta().uid == cached.meta().uid);
            let (newest, memory) = same.map_or((None, Some(M::default())), |it| (it.newest, it.memory));
            self.held.insert(name, Held { cached, newest, memory, due: now });
        }
        changes
    }

    fn next_event(&self) -> i64 {
        let idle = self.held.values().filter(|it| it.memory.is_some());
        idle.map(|it| it.due).chain(self.pending.front().map(|(at, ..)| *at)).min().unwrap_or(i64::MAX)
    }

    fn wake(&mut self, name: &str) {
        self.held.get_mut(name).into_iter().for_each(|held| held.due = 0);
    }

    fn take_due(&mut self, now: i64) -> Vec<(Arc<K>, M)> {
        let each = self.held.values_mut().filter(|held| held.due <= now).filter_map(|held| {
            let memory = held.memory.take()?;
            held.due = i64::MAX;
            Some((
                held.newest.take().filter(|ours| is_newer(&**ours, &*held.cached)).unwrap_or(held.cached.clone()),
                memory,
            ))
        });
        each.collect()
    }

    /// False if the object has gone meanwhile.
    fn put_back(
        &mut self,
        world: &World,
        object: Arc<K>,
        memory: M,
        result: &Result<Option<Timestamp>, KubeError>,
    ) -> bool {
        let Some(held) = self.held.get_mut(&object.name_any()).filter(|it| it.cached.meta().uid == object.meta().uid)
        else {
            return false;
        };
        let due = result.as_ref().map_or(world.clock.get() + 2000, |time| time.map_or(i64::MAX, clock_at));
        (held.newest, held.memory, held.due) = (Some(object), Some(memory), held.due.min(due));
        true
    }
}

struct Zone {
    board: ZoneCache<ObjectKey>,
    /// `i64::MAX` during a poll.
    due: i64,
    /// The last poll that worked, and what the zone was like then.
    last: Option<(u64, Poll)>,
}

pub struct Process {
    world: Rc<World>,
    policy: Policy,
    resources: RefCell<Watch<QueuedResource, resource::memory::Memory>>,
    sets: RefCell<Watch<QueuedResourceSet, set::shell::Memory>>,
    children: RefCell<BTreeMap<String, Arc<Child>>>,
    claims: RefCell<Claims>,
    zones: RefCell<BTreeMap<Location, Zone>>,
    quota_freed_at: Cell<Option<Timestamp>>,
}

impl Process {
    pub fn start(world: &Rc<World>, project: &str) -> Rc<Self> {
        let grants = ["p", "q"].map(|project| serde_json::json!({"namespaces": ["n"], "project": project}));
        let config = serde_json::from_value(serde_json::json!({"grants": grants})).unwrap();
        let policy = Policy { config, default_project: project.parse().ok(), ..Policy::for_tests(world.now()) };
        let (resources, sets) = (Watch::new(world).into(), Watch::new(world).into());
        let (children, claims, zones, quota_freed_at) = Default::default();
        Rc::new(Self { world: world.clone(), policy, resources, sets, children, claims, zones, quota_freed_at })
    }

    /// Takes in what the watches show, and starts what is due.
    pub fn tick(self: &Rc<Self>, mut spawn: impl FnMut(Task)) {
        let now = self.world.clock.get();
        self.sets.borrow_mut().deliver(&self.world);
        let changes = self.resources.borrow_mut().deliver(&self.world);
        for [old, new] in changes {
            self.note(old.as_deref(), new.as_deref());
        }
        for (object, memory) in self.resources.borrow_mut().take_due(now) {
            spawn(Box::pin(self.clone().reconcile_resource(object, memory)));
        }
        for (object, memory) in self.sets.borrow_mut().take_due(now) {
            spawn(Box::pin(self.clone().reconcile_set(object, memory)));
        }
        let mut zones = self.zones.borrow_mut();
        zones.retain(|_, zone| zone.due > now || zone.board.is_watched());
        for (location, zone) in zones.iter_mut().filter(|(_, zone)| zone.due <= now) {
            zone.due = i64::MAX;
            spawn(Box::pin(self.clone().poll(location.clone())));
        }
    }

    pub fn next_event(&self) -> i64 {
        let polls = self.zones.borrow().values().map(|zone| zone.due).min().unwrap_or(i64::MAX);
        polls.min(self.resources.borrow().next_event()).min(self.sets.borrow().next_event())
    }

    /// Whether its watches have shown everything.
    pub fn is_current(&self) -> bool {
        self.resources.borrow().pending.is_empty() && self.sets.borrow().pending.is_empty()
    }

    fn note(&self, old: Option<&QueuedResource>, new: Option<&QueuedResource>) {
        if let Some(old) = old.filter(|old| new.is_none_or(|new| new.metadata.uid != old.metadata.uid)) {
            self.forget(&ObjectKey::of(old));
        }
        if let Some((object, intent)) = new.and_then(|it| Some((it, it.claim()?))) {
            self.claims.borrow_mut().set(&ObjectKey::of(object), Some(intent));
        }
        let mut children = self.children.borrow_mut();
        let (before, child) =
            (old.and_then(|old| children.remove(&old.name_any())), new.and_then(Child::of).map(Arc::new));
        before.iter().chain(&child).for_each(|child| self.sets.borrow_mut().wake(&child.set));
        children.extend(child.map(|child| (child.name.clone(), child)));
    }

    fn forget(&self, key: &ObjectKey) {
        self.claims.borrow_mut().set(key, None);
        self.zones.borrow_mut().values_mut().for_each(|zone| zone.board.unwatch(key));
    }

    fn acting_for(self: &Rc<Self>, uid: Option<String>) -> Acting {
        Acting {
            process: self.clone(),
            cloud: Client(Link { world: self.world.clone(), sender: uid.unwrap_or_default() }),
        }
    }

    async fn reconcile_resource(self: Rc<Self>, mut object: Arc<QueuedResource>, mut memory: resource::memory::Memory) {
        let key = ObjectKey::of(&*object);
        let result = resource::shell::reconcile(&self.acting_for(object.uid()), &mut object, &mut memory).await;
        let result = result.map(|rested| {
            self.claims.borrow_mut().set(&key, object.claim());
            let mut zones = self.zones.borrow_mut();
            zones.values_mut().for_each(|zone| zone.board.unwatch(&key));
            if let Some(Target { location, id }) = rested.target.filter(|_| rested.rest.watch) {
                let zone =
                    zones.entry(location).or_insert_with(|| Zone { board: ZoneCache::default(), due: 0, last: None });
                zone.board.watch(key.clone(), id, rested.seen);
            }
            earliest([rested.rest.retry_at, rested.rest.deadline])
        });
        if !self.resources.borrow_mut().put_back(&self.world, object, memory, &result) {
            self.forget(&key);
        }
    }

    async fn reconcile_set(self: Rc<Self>, mut object: Arc<QueuedResourceSet>, mut memory: set::shell::Memory) {
        let result = set::shell::reconcile(&self.acting_for(None), &mut object, &mut memory).await;
        self.sets.borrow_mut().put_back(&self.world, object, memory, &result);
    }

    async fn poll(self: Rc<Self>, location: Location) {
        let (world, began) = (&self.world, self.world.clock.get());
        let (weather, state) = (world.weather.get(), world.zone_digest(&location));
        let faulty = weather.outage || weather.cloud_faults > 0;
        // The last list again: as a stale answer, or to save time when the answer would be the same.
        let reuse =
            |then: u64| if faulty { !weather.outage && world.chance(weather.cloud_faults / 2) } else { then == state };
        let last = self.zones.borrow_mut().get_mut(&location).and_then(|zone| zone.last.take());
        let (state, result) = if let Some((then, last)) = last.filter(|(then, _)| reuse(*then)) {
            (then, Ok(Poll { started: world.now(), ..last }))
        } else {
            let result = poll(&self.acting_for(None).cloud, &location, world.now()).await;
            (if faulty || world.zone_digest(&location) != state { 0 } else { state }, result)
        };
        let mut zones = self.zones.borrow_mut();
        let zone = zones.get_mut(&location).unwrap();
        (zone.due, zone.last) = (began + POLL, result.clone().ok().map(|poll| (state, poll)));
        zone.board.post(result).iter().for_each(|key| self.resources.borrow_mut().wake(key.name()));
    }
}

/// A process, at work for one object.
struct Acting {
    process: Rc<Process>,
    cloud: Client<Link>,
}

impl resource::shell::World for Acting {
    type Cluster = Link;
    type Transport = Link;

    fn cluster(&self) -> &Link {
        &self.cloud.0
    }

    fn cloud(&self) -> &Client<Link> {
        &self.cloud
    }

    fn policy(&self) -> &Policy {
        &self.process.policy
    }

    fn now(&self) -> Timestamp {
        self.process.world.now()
    }

    fn new_request_id(&self) -> String {
        self.process.world.up_to(i64::MAX).to_string()
    }

    fn surroundings(&self, object: &QueuedResource, identity: &Identity) -> CachedView {
        let Process { zones, claims, quota_freed_at, .. } = &*self.process;
        CachedView {
            unread_namespace: None,
            zone: zones
                .borrow()
                .get(&identity.target.location)
                .map(|it| it.board.view(&identity.target.id))
                .unwrap_or_default(),
            holder: claims.borrow().other_holder(&identity.intent(), &ObjectKey::of(object)).map(ObjectKey::to_string),
            quota_freed_at: quota_freed_at.get(),
            published: None,
        }
    }

    fn claim(&self, object: &QueuedResource, intent: &Intent) -> bool {
        self.process.claims.borrow_mut().take(&ObjectKey::of(object), intent)
    }

    fn quota_freed(&self, _: &Project) {
        self.process.quota_freed_at.set(Some(self.process.world.now()));
    }

    fn slow_down(&self, _: &Project, _: Mutation) {}

    async fn turn(&self, _: &QueuedResource, _: &Target, _: Mutation, _: Option<Timestamp>) -> bool {
        self.process.world.sleep(self.process.world.delay(150_000)).await;
        true
    }

    async fn metadata(&self, _: &QueuedResource) -> Result<Metadata, KubeError> {
        Ok(Ok(BTreeMap::new()))
    }
}

impl set::shell::World for Acting {
    type Cluster = Link;

    fn cluster(&self) -> &Link {
        &self.cloud.0
    }

    fn policy(&self) -> &Policy {
        &self.process.policy
    }

    fn now(&self) -> Timestamp {
        self.process.world.now()
    }

    fn children(&self, set: &QueuedResourceSet) -> Vec<Arc<Child>> {
        self.process
            .children
            .borrow()
            .values()
            .filter(|child| Some(&child.set) == set.metadata.name.as_ref())
            .cloned()
            .collect()
    }

    fn published(&self, _: &QueuedResourceSet) -> Option<PublishResult> {
        None
    }

    fn publish(&self, _: &QueuedResourceSet, _: &[Arc<Child>]) {}

    async fn read_child(&self, _: &QueuedResourceSet, name: &str) -> Result<QueuedResource, KubeError> {
        self.cloud.0.call(|| self.process.world.stored(name).map(Arc::unwrap_or_clone).ok_or(KubeError::NotFound)).await
    }

    async fn apply(&self, set: &QueuedResourceSet, effect: &Effect) -> Result<(), KubeError> {
        let world = &self.process.world;
        let find = |child: &Child| {
            let stored = world.stored::<QueuedResource>(&child.name);
            stored.filter(|it| it.metadata.uid.as_ref() == Some(&child.uid)).ok_or(KubeError::NotFound)
        };
        let write = || match effect {
            Effect::Create(child) if world.stored::<QueuedResource>(&child.name_any()).is_some() => {
                Err(KubeError::Conflict)
            }
            Effect::Create(child) if world.refuses_child(child) => Err(KubeError::Forbidden("refused".into())),
            Effect::Create(child) => world.store(*child.clone()).map(drop).ok_or(KubeError::NotFound),
            Effect::Adopt(child) => find(child).map(Arc::unwrap_or_clone).map(|mut stored| {
                stored
                    .metadata
                    .owner_references
                    .get_or_insert_with(|| set.controller_owner_ref(&()).into_iter().collect());
                world.store(stored);
            }),
            Effect::Delete(child) => find(child).map(|stored| {
                world.judge_child_deletion(&stored);
                world.delete(&*stored);
            }),
        };
        self.cloud.0.call(write).await
    }
}
