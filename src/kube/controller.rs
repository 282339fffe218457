//! Runs a reconciler on kube-runtime, and adds what that lacks: memory and backoff for each object,
//! a view that includes our own writes, and a panic that ends one reconcile and not the process.

use std::{collections::HashMap, convert::Infallible, panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures::{FutureExt, StreamExt, TryStreamExt, future::BoxFuture};
use jiff::Timestamp;
use kube::{
    Resource,
    runtime::{Controller, WatchStreamExt, controller::Action, reflector, watcher},
};
use parking_lot::Mutex;

use super::{
    backlog::Backlog,
    cache::{Cache, Feed, ObjectKey},
    client::{Kind, KubeClient, trim_metadata},
    cluster::KubeError,
    lanes::{Lanes, Tenant},
};
use crate::{metrics::METRICS, process::time_until, text::error_chain};

/// A page is parsed whole, `managedFields` and all, so its size sets the peak of memory at start-up.
const PAGE_SIZE: u32 = 100;

pub trait Reconciler: Send + Sync + 'static {
    type Kind: Kind + Tenant;
    type Memory: Default + Send;

    /// Returns when to run again at the latest, and leaves `object` at the newest version that it saw.
    fn reconcile(
        &self,
        object: &mut Arc<Self::Kind>,
        memory: &mut Self::Memory,
    ) -> impl Future<Output = Result<Option<Timestamp>, KubeError>> + Send;
}

/// Keeps something of its own up to date with a watch.
pub trait Observer<K>: Send + Sync {
    /// Called for each watch event, and for every object before the first reconcile of any.
    fn seen(&self, object: &K);

    fn forget(&self, key: &ObjectKey);
}

struct Slot<R: Reconciler> {
    memory: R::Memory,
    /// Our own last write, until the watch catches up with it.
    newest: Option<Arc<R::Kind>>,
    failures: u32,
}

struct Runner<R: Reconciler> {
    reconciler: Arc<R>,
    observers: Vec<Arc<dyn Observer<R::Kind>>>,
    cache: Cache<R::Kind>,
    lanes: Arc<Lanes>,
    backlog: Arc<Backlog>,
    /// Has every known object. The value is `None` before and during a reconcile.
    slots: Mutex<HashMap<ObjectKey, Option<Box<Slot<R>>>>>,
}

/// Runs until it is dropped.
pub async fn run<R: Reconciler>(
    kube: &KubeClient,
    reconciler: Arc<R>,
    observers: Vec<Arc<dyn Observer<R::Kind>>>,
    cache: Cache<R::Kind>,
    feeds: Vec<Feed<R::Kind>>,
) {
    let woken = cache.clone();
    let backlog = Backlog::new(move |key| woken.wake(key));
    let runner =
        Arc::new(Runner { reconciler, observers, cache, lanes: kube.lanes.clone(), backlog, slots: Mutex::default() });
    futures::future::join_all(feeds.into_iter().map(|feed| runner.clone().serve(kube, feed))).await;
}

impl<R: Reconciler> Runner<R> {
    async fn serve(self: Arc<Self>, kube: &KubeClient, feed: Feed<R::Kind>) {
        let Feed { namespace, writer, wakes } = feed;
        let api = kube.scoped(namespace.as_deref());
        let store = writer.as_reader();
        let events =
            watcher(api, watcher::Config::default().page_size(PAGE_SIZE)).default_backoff().map_ok(
                |event| match event {
                    watcher::Event::Apply(object) => watcher::Event::Apply(trim_metadata(object)),
                    watcher::Event::InitApply(object) => watcher::Event::InitApply(trim_metadata(object)),
                    other => other,
                },
            );
        let runner = self.clone();
        let mut loading = true;
        // The controller's own backoff would hold up every other trigger too, so errors end here.
        let triggers = reflector(writer, events).filter_map(move |event| {
            // A namespace that we may not read holds nothing that we could act on, so none waits for it.
            let loaded = event.as_ref().map_or_else(is_forbidden, |event| matches!(event, watcher::Event::InitDone));
            let trigger = runner.note(namespace.as_deref(), event);
            if loaded && std::mem::take(&mut loading) {
                runner.cache.note_loaded();
            }
            std::future::ready(trigger.map(Ok))
        });
        // It wakes nothing. That it is polled at all shows that the controller's loop turns.
        let pulse = futures::stream::unfold(self.cache.clone(), |cache| async {
            cache.note_pulse();
            tokio::time::sleep(Duration::from_secs(5)).await;
            Some((None, cache))
        });
        // No bound on concurrency: a reconcile may wait long in a limiter, and must not hold up others.
        // Calls are bounded where they are made.
        Controller::for_stream(triggers, store)
            .reconcile_on(wakes)
            .reconcile_on(pulse.filter_map(std::future::ready))
            .run(|object, runner| runner.reconcile(&object), |_, _, _| Action::await_change(), self)
            .for_each(|_| std::future::ready(()))
            .await;
    }

    /// Takes in a watch event, and returns the object to reconcile for it.
    fn note(&self, namespace: Option<&str>, event: watcher::Result<watcher::Event<R::Kind>>) -> Option<R::Kind> {
        match event {
            Ok(watcher::Event::Apply(object)) => {
                self.cache.note_change(&self.register(&object));
                return Some(object);
            }
            Ok(watcher::Event::InitApply(object)) => drop(self.register(&object)),
            Ok(watcher::Event::Delete(object)) => self.forget(&ObjectKey::of(&object)),
            Ok(watcher::Event::Init) => {}
            // Only now does the store hold the new list, and show which deletions were missed.
            Ok(watcher::Event::InitDone) => {
                let in_scope = |key: &&ObjectKey| namespace.is_none_or(|name| name == key.namespace());
                let known: Vec<_> = self.slots.lock().keys().filter(in_scope).cloned().collect();
                for key in known {
                    if self.cache.get(&key).is_some() {
                        self.cache.note_change(&key);
                        self.cache.wake(&key);
                    } else {
                        self.forget(&key);
                    }
                }
            }
            Err(error) => {
                let (kind, error) = (R::Kind::kind(&()), error_chain(&error));
                tracing::warn!(%kind, namespace, error, "cannot watch; check that the CRDs are installed, and RBAC");
            }
        }
        None
    }

    fn register(&self, object: &R::Kind) -> ObjectKey {
        let key = ObjectKey::of(object);
        if let Some(slot) = self.slots.lock().entry(key.clone()).or_default() {
            slot.newest.take_if(|ours| !is_newer(&**ours, object));
        }
        self.observers.iter().for_each(|observer| observer.seen(object));
        key
    }

    fn forget(&self, key: &ObjectKey) {
        self.slots.lock().remove(key);
        self.observers.iter().for_each(|observer| observer.forget(key));
        self.cache.note_change(key);
    }

    fn reconcile(self: Arc<Self>, woken: &R::Kind) -> BoxFuture<'static, Result<Action, Infallible>> {
        let (key, lane) = (ObjectKey::of(woken), self.lanes.of(woken));
        Box::pin(async move {
            self.cache.loaded().await;
            let admitted = self.backlog.admit(&lane, &key).await;
            Ok(if admitted { Box::pin(self.attempt(key)).await } else { Action::await_change() })
        })
    }

    async fn attempt(&self, key: ObjectKey) -> Action {
        let Some(cached) = self.cache.get(&key) else { return Action::await_change() };
        let taken = self.slots.lock().get_mut(&key).and_then(Option::take);
        let new = || Box::new(Slot { memory: R::Memory::default(), newest: None, failures: 0 });
        let mut slot = taken.unwrap_or_else(new);
        let mut object = slot.newest.take().filter(|ours| is_newer(&**ours, &*cached)).unwrap_or(cached);

        let attempt = AssertUnwindSafe(self.reconciler.reconcile(&mut object, &mut slot.memory)).catch_unwind();
        let result = attempt.await.unwrap_or_else(|_| Err(KubeError::Failed("the reconcile panicked".into())));
        slot.failures = if result.is_ok() { 0 } else { slot.failures.saturating_add(1) };
        let action = next_action(&R::Kind::kind(&()), result, slot.failures);

        slot.newest = self.cache.get(&key).is_some_and(|cached| is_newer(&*object, &*cached)).then_some(object);
        self.slots.lock().insert(key.clone(), Some(slot));
        // It may have been forgotten while this ran, and what this registered would then stay for ever.
        if self.cache.get(&key).is_none() {
            self.forget(&key);
        }
        action
    }
}

fn next_action(kind: &str, result: Result<Option<Timestamp>, KubeError>, failures: u32) -> Action {
    let error = match result {
        Ok(Some(time)) => return Action::requeue(time_until(time)),
        Ok(None) => return Action::await_change(),
        Err(error) => error,
    };
    // A 404 can also come from an API server that is starting, so even this is tried again.
    if !matches!(error, KubeError::NotFound | KubeError::Conflict) {
        METRICS.reconcile_errors.get_or_create(&vec![("kind", kind.into())]).inc();
        tracing::warn!(%error, "the reconcile failed, and will be tried again");
    }
    let delay = Duration::from_millis(125 << failures.min(7));
    Action::requeue(delay.mul_f64(0.5 + fastrand::f64()))
}

fn is_forbidden(error: &watcher::Error) -> bool {
    matches!(error, watcher::Error::InitialListFailed(kube::Error::Api(status)) if status.code == 403)
}

/// If the versions cannot be compared the cache is used, which costs a conflict at worst.
pub fn is_newer(ours: &impl Resource, cached: &impl Resource) -> bool {
    let number = |version: &Option<String>| version.as_ref()?.parse::<u128>().ok();
    number(&ours.meta().resource_version).zip(number(&cached.meta().resource_version)).is_some_and(|(a, b)| a > b)
}
