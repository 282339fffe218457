//! The watched objects of one kind, across the namespaces that the operator serves.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use futures::{
    Stream, StreamExt,
    channel::mpsc::{UnboundedReceiver, UnboundedSender, unbounded},
};
use kube::runtime::{
    Controller,
    reflector::{ObjectRef, Store, store::Writer},
    watcher,
};
use parking_lot::Mutex;

use super::{
    client::{Kind, KubeClient, scopes, trim_metadata},
    watch::watch,
};
use crate::api::key::ObjectKey;

const HEARTBEAT: Duration = Duration::from_secs(5);

/// Keeps something of its own, such as an index, up to date with a watch.
pub trait Observer<K>: Send + Sync {
    /// Called for each new version of an object, and for every object before the first reconcile of any.
    fn on_apply(&self, object: &K);

    fn on_delete(&self, key: &ObjectKey);
}

#[derive(Clone)]
pub struct Cache<K: Kind> {
    shards: Arc<[Shard<K>]>,
    /// How many watches have yet to load.
    loading: tokio::sync::watch::Sender<usize>,
    last_heartbeat: Arc<Mutex<Option<Instant>>>,
}

/// The objects of one watch.
struct Shard<K: Kind> {
    /// `None` for all namespaces.
    namespace: Option<String>,
    store: Store<K>,
    listed: Arc<AtomicBool>,
    wake: UnboundedSender<ObjectRef<K>>,
}

impl<K: Kind> Shard<K> {
    fn is_listed(&self) -> bool {
        self.listed.load(Ordering::Acquire)
    }
}

impl<K: Kind> Cache<K> {
    /// A cache, and the reflectors that fill it: one for each namespace, or with none, one for the cluster.
    pub fn new(namespaces: &[String]) -> (Self, Vec<Reflector<K>>) {
        let loading = tokio::sync::watch::Sender::new(scopes(namespaces).count());
        let last_heartbeat = Arc::<Mutex<_>>::default();
        let (mut shards, mut reflectors) = (Vec::new(), Vec::new());
        for namespace in scopes(namespaces) {
            let namespace = namespace.map(String::from);
            let writer = Writer::default();
            let listed = Arc::<AtomicBool>::default();
            let (wake, wakes) = unbounded();
            shards.push(Shard {
                namespace: namespace.clone(),
                store: writer.as_reader(),
                listed: listed.clone(),
                wake,
            });
            let sink = EventSink {
                writer,
                listed,
                loading: Some(loading.clone()),
                trim: std::convert::identity,
                share: Box::new(|_| ()),
                observers: vec![],
                subscribers: vec![],
            };
            reflectors.push(Reflector { namespace, sink, wakes, last_heartbeat: last_heartbeat.clone() });
        }
        (Self { shards: shards.into(), loading, last_heartbeat }, reflectors)
    }

    pub fn get(&self, key: &ObjectKey) -> Option<Arc<K>> {
        let object = self.find(key.namespace(), key.name())?;
        (object.meta().uid.as_deref() == Some(key.uid())).then_some(object)
    }

    /// Whichever object has this name.
    pub fn find(&self, namespace: &str, name: &str) -> Option<Arc<K>> {
        self.shard(namespace)?.store.get(&ObjectRef::new(name).within(namespace))
    }

    /// Whether the namespace's objects are known. They are not if the operator may not list them.
    pub fn is_listed(&self, namespace: &str) -> bool {
        self.shard(namespace).is_some_and(Shard::is_listed)
    }

    /// Whether the watch that covers a namespace has any object. `None` until that is known.
    pub fn has_any(&self, namespace: &str) -> Option<bool> {
        self.shard(namespace).filter(|shard| shard.is_listed()).map(|shard| !shard.store.is_empty())
    }

    /// A namespace that the operator was told to serve, and whose objects are not known.
    pub fn unlisted_namespace(&self) -> Option<&str> {
        self.shards.iter().find(|shard| !shard.is_listed())?.namespace.as_deref()
    }

    /// Asks for a reconcile.
    pub fn wake(&self, key: &ObjectKey) {
        if let Some(shard) = self.shard(key.namespace()) {
            // It fails only during shutdown.
            drop(shard.wake.unbounded_send(reference(key)));
        }
    }

    pub async fn wait_until_loaded(&self) {
        drop(self.loading.subscribe().wait_for(|loading| *loading == 0).await);
    }

    pub fn is_loaded(&self) -> bool {
        *self.loading.borrow() == 0
    }

    /// How long ago the controller's loop last ran. `None` before it starts.
    pub fn idle_for(&self) -> Option<Duration> {
        self.last_heartbeat.lock().map(|time| time.elapsed())
    }

    fn shard(&self, namespace: &str) -> Option<&Shard<K>> {
        self.shards.iter().find(|shard| shard.namespace.as_deref().is_none_or(|name| name == namespace))
    }
}

fn reference<K: Kind>(key: &ObjectKey) -> ObjectRef<K> {
    ObjectRef::new(key.name()).within(key.namespace())
}

/// One watch that has not started yet.
pub struct Reflector<K: Kind> {
    namespace: Option<String>,
    sink: EventSink<K>,
    wakes: UnboundedReceiver<ObjectRef<K>>,
    last_heartbeat: Arc<Mutex<Option<Instant>>>,
}

impl<K: Kind> Reflector<K> {
    /// `None` for all.
    pub fn namespace(&self) -> Option<String> {
        self.namespace.clone()
    }

    pub fn add_observer(&mut self, observer: Arc<dyn Observer<K>>) {
        self.sink.observers.push(observer);
    }

    /// Drops the parts of each object that are large, and that are read past the cache when they are needed.
    pub fn trim_with(&mut self, trim: fn(K) -> K) {
        self.sink.trim = trim;
    }

    /// Calls `share` with the cache's own copy of each new version, before the observers.
    pub fn share_with(&mut self, share: impl Fn(&Arc<K>) + Send + 'static) {
        self.sink.share = Box::new(share);
    }

    /// The old and the new version of each object that changes, for a controller of another kind to watch. Unlike
    /// kube's shared store, it includes deletions. The observers have seen each change first.
    pub fn subscribe(&mut self) -> impl Stream<Item = Arc<K>> + use<K> {
        let (sender, receiver) = unbounded();
        self.sink.subscribers.push(sender);
        receiver
    }

    /// A controller that fills the cache, and reconciles an object when it changes or is woken.
    pub fn into_controller(self, kube: &KubeClient) -> Controller<K> {
        let Self { namespace, mut sink, wakes, last_heartbeat } = self;
        let store = sink.writer.as_reader();
        let events = watch(kube.scoped(namespace.as_deref()), watcher::Config::default());
        let changed = events.flat_map(move |event| futures::stream::iter(sink.apply(event)));
        // It wakes nothing. That it is polled at all shows that the controller's loop runs.
        let heartbeat = futures::stream::unfold(last_heartbeat, |last_heartbeat| async {
            *last_heartbeat.lock() = Some(Instant::now());
            tokio::time::sleep(HEARTBEAT).await;
            Some((None, last_heartbeat))
        });
        Controller::for_shared_stream(changed, store)
            .reconcile_on(wakes)
            .reconcile_on(heartbeat.filter_map(std::future::ready))
    }
}

type Share<K> = Box<dyn Fn(&Arc<K>) + Send>;

/// Where the events of one watch go.
struct EventSink<K: Kind> {
    writer: Writer<K>,
    listed: Arc<AtomicBool>,
    /// Until this watch has loaded.
    loading: Option<tokio::sync::watch::Sender<usize>>,
    trim: fn(K) -> K,
    share: Share<K>,
    observers: Vec<Arc<dyn Observer<K>>>,
    subscribers: Vec<UnboundedSender<Arc<K>>>,
}

impl<K: Kind> EventSink<K> {
    /// Returns the objects to reconcile.
    fn apply(&mut self, event: watcher::Result<watcher::Event<K>>) -> Vec<Arc<K>> {
        let event = match event {
            Ok(watcher::Event::Apply(object)) => watcher::Event::Apply((self.trim)(trim_metadata(object))),
            Ok(watcher::Event::InitApply(object)) => watcher::Event::InitApply((self.trim)(trim_metadata(object))),
            Ok(event) => event,
            // A namespace that we may not read holds nothing that we could act on, so nobody waits for it.
            Err(watcher::Error::InitialListFailed(kube::Error::Api(status))) if status.code == 403 => {
                self.finish_loading();
                return vec![];
            }
            Err(_) => return vec![],
        };
        let before = self.affected_by(&event);
        self.writer.apply_watcher_event(&event);
        let after = self.affected_by(&event);
        self.notify(&before, &after);
        if matches!(event, watcher::Event::InitDone) {
            self.listed.store(true, Ordering::Release);
            self.finish_loading();
        }
        after
    }

    /// The stored objects that the event replaces or has replaced. A new list takes effect only when it is complete.
    fn affected_by(&self, event: &watcher::Event<K>) -> Vec<Arc<K>> {
        let store = self.writer.as_reader();
        match event {
            watcher::Event::Apply(object) | watcher::Event::Delete(object) => {
                store.get(&ObjectRef::from_obj(object)).into_iter().collect()
            }
            watcher::Event::InitDone => store.state(),
            watcher::Event::Init | watcher::Event::InitApply(_) => vec![],
        }
    }

    fn notify(&self, before: &[Arc<K>], after: &[Arc<K>]) {
        let store = self.writer.as_reader();
        for old in before {
            let still_exists = store.get(&ObjectRef::from_obj(old)).is_some_and(|new| new.meta().uid == old.meta().uid);
            if !still_exists {
                let key = ObjectKey::of(&**old);
                self.observers.iter().for_each(|observer| observer.on_delete(&key));
            }
        }
        for new in after {
            (self.share)(new);
            self.observers.iter().for_each(|observer| observer.on_apply(new));
        }
        for subscriber in &self.subscribers {
            for object in before.iter().chain(after) {
                // It fails only during shutdown.
                drop(subscriber.unbounded_send(object.clone()));
            }
        }
    }

    fn finish_loading(&mut self) {
        if let Some(loading) = self.loading.take() {
            loading.send_modify(|count| *count = count.saturating_sub(1));
        }
    }
}
