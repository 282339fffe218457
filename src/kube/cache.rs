//! The watched objects of one kind, across the namespaces that the operator serves.

use std::{
    collections::HashMap,
    fmt,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::{
    FutureExt,
    channel::mpsc::{UnboundedReceiver, UnboundedSender, unbounded},
};
use kube::runtime::reflector::{ObjectRef, Store, store::Writer};
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

use super::client::{Kind, scopes};

/// One object. A later one of the same name is another.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ObjectKey(Arc<str>);

impl ObjectKey {
    pub fn of(object: &impl kube::Resource) -> Self {
        let meta = object.meta();
        let [namespace, name, uid] = [&meta.namespace, &meta.name, &meta.uid].map(|part| part.as_deref());
        Self::new(namespace.unwrap_or_default(), name.unwrap_or_default(), uid.unwrap_or_default())
    }

    pub fn new(namespace: &str, name: &str, uid: &str) -> Self {
        Self(format!("{namespace}/{name}/{uid}").into())
    }

    fn part(&self, index: usize) -> &str {
        self.0.split('/').nth(index).unwrap_or_default()
    }

    pub fn namespace(&self) -> &str {
        self.part(0)
    }

    pub fn name(&self) -> &str {
        self.part(1)
    }

    pub fn uid(&self) -> &str {
        self.part(2)
    }

    fn reference<K: Kind>(&self) -> ObjectRef<K> {
        ObjectRef::new(self.name()).within(self.namespace())
    }
}

impl fmt::Display for ObjectKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace(), self.name())
    }
}

/// The filling end of one watch.
pub struct Feed<K: Kind> {
    /// `None` for all namespaces.
    pub namespace: Option<String>,
    pub writer: Writer<K>,
    pub wakes: UnboundedReceiver<ObjectRef<K>>,
}

struct Scope<K: Kind> {
    namespace: Option<String>,
    store: Store<K>,
    wake: UnboundedSender<ObjectRef<K>>,
}

impl<K: Kind> Scope<K> {
    fn is_listed(&self) -> bool {
        matches!(self.store.wait_until_ready().now_or_never(), Some(Ok(())))
    }
}

#[derive(Clone)]
pub struct Cache<K: Kind> {
    scopes: Arc<[Scope<K>]>,
    /// How many watches have yet to load.
    loading: watch::Sender<usize>,
    listeners: Arc<Mutex<HashMap<ObjectKey, Arc<Notify>>>>,
    pulse: Arc<Mutex<Option<Instant>>>,
}

impl<K: Kind> Cache<K> {
    /// With no namespaces, it covers the cluster.
    pub fn new(namespaces: &[String]) -> (Self, Vec<Feed<K>>) {
        let (scopes, feeds): (Vec<_>, Vec<_>) = scopes(namespaces)
            .map(|namespace| {
                let namespace = namespace.map(String::from);
                let (writer, (wake, wakes)) = (Writer::default(), unbounded());
                let scope = Scope { namespace: namespace.clone(), store: writer.as_reader(), wake };
                (scope, Feed { namespace, writer, wakes })
            })
            .unzip();
        let loading = watch::Sender::new(feeds.len());
        (Self { scopes: scopes.into(), loading, listeners: Arc::default(), pulse: Arc::default() }, feeds)
    }

    fn scope(&self, namespace: &str) -> Option<&Scope<K>> {
        self.scopes.iter().find(|scope| scope.namespace.as_deref().is_none_or(|name| name == namespace))
    }

    /// Whether the watch that covers a namespace has any object. `None` until that is known.
    pub fn has_any(&self, namespace: &str) -> Option<bool> {
        self.scope(namespace).filter(|scope| scope.is_listed()).map(|scope| !scope.store.is_empty())
    }

    /// A listed namespace whose objects are not known, as when the operator may not read it.
    pub fn unread_namespace(&self) -> Option<&str> {
        self.scopes.iter().find(|scope| !scope.is_listed())?.namespace.as_deref()
    }

    pub fn get(&self, key: &ObjectKey) -> Option<Arc<K>> {
        let object = self.scope(key.namespace())?.store.get(&key.reference())?;
        (object.meta().uid.as_deref() == Some(key.uid())).then_some(object)
    }

    /// Asks for a reconcile.
    pub fn wake(&self, key: &ObjectKey) {
        self.wake_named(key.namespace(), key.name());
    }

    pub fn wake_named(&self, namespace: &str, name: &str) {
        if let Some(scope) = self.scope(namespace) {
            // It fails only during shutdown.
            drop(scope.wake.unbounded_send(ObjectRef::new(name).within(namespace)));
        }
    }

    pub async fn loaded(&self) {
        drop(self.loading.subscribe().wait_for(|loading| *loading == 0).await);
    }

    pub fn is_loaded(&self) -> bool {
        *self.loading.borrow() == 0
    }

    /// How long ago the controller's loop last turned. `None` before it starts.
    pub fn idle_for(&self) -> Option<Duration> {
        self.pulse.lock().map(|time| time.elapsed())
    }

    pub(super) fn note_pulse(&self) {
        *self.pulse.lock() = Some(Instant::now());
    }

    pub(super) fn note_loaded(&self) {
        self.loading.send_modify(|loading| *loading = loading.saturating_sub(1));
    }

    /// Ends when the object's spec is edited or its deletion begins.
    pub async fn edited(&self, object: &K) {
        struct Listening<'a>(&'a Mutex<HashMap<ObjectKey, Arc<Notify>>>, ObjectKey);
        impl Drop for Listening<'_> {
            fn drop(&mut self) {
                self.0.lock().remove(&self.1);
            }
        }
        let listening = Listening(&self.listeners, ObjectKey::of(object));
        let changed = self.listeners.lock().entry(listening.1.clone()).or_default().clone();
        while self.get(&listening.1).is_some_and(|cached| cached.meta().generation <= object.meta().generation) {
            changed.notified().await;
        }
    }

    pub(super) fn note_change(&self, key: &ObjectKey) {
        if let Some(listener) = self.listeners.lock().get(key) {
            listener.notify_one();
        }
    }
}
