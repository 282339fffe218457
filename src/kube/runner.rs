//! Runs a reconciler on kube-runtime, and adds what that lacks: memory and back-off for each object, a view that
//! includes our own writes, fairness among tenants, and a panic that ends one reconcile and not the process.

use std::{collections::HashMap, panic::AssertUnwindSafe, sync::Arc, time::Instant};

use futures::{FutureExt, StreamExt};
use jiff::Timestamp;
use kube::{
    Resource,
    runtime::{Config, Controller, controller::Action},
};
use parking_lot::Mutex;

use super::{
    cache::{Cache, Observer},
    client::Kind,
    error::KubeError,
    retry::Retry,
};
use crate::{
    admission::{calls::MOST_CALLS, concurrency::ConcurrencyLimiter},
    api::key::ObjectKey,
    metrics::Metrics,
    process::time_until,
};

/// Few enough that the API server still answers other groups promptly.
const RECONCILES_PER_GROUP: usize = 8;
/// Room for many groups, even while every call to Google that may be under way hangs.
const RECONCILES_PER_WATCH: usize = 256 + MOST_CALLS;

/// A reconcile's place among those of its group. Dropping it lets the next one begin.
#[derive(Default)]
pub struct ReconcileSlot(Option<Box<dyn FnOnce() + Send + Sync>>);

impl Drop for ReconcileSlot {
    fn drop(&mut self) {
        if let Some(release) = self.0.take() {
            release();
        }
    }
}

pub trait Reconciler: Observer<Self::Object> + 'static {
    type Object: Kind;
    /// Kept for each object from one reconcile to the next.
    type Memory: Default + Send;

    /// Objects of one group share a limit on reconciles at once, so that they cannot crowd out the others.
    fn group(object: &Self::Object) -> String;

    /// Returns when to run again at the latest, and leaves `object` at the newest version that it saw.
    fn reconcile(
        &self,
        object: &mut Arc<Self::Object>,
        memory: &mut Self::Memory,
        slot: ReconcileSlot,
    ) -> impl Future<Output = Result<Option<Timestamp>, KubeError>> + Send;
}

pub struct Runner<R: Reconciler> {
    reconciler: Arc<R>,
    cache: Cache<R::Object>,
    metrics: Arc<Metrics>,
    limiter: Mutex<ConcurrencyLimiter>,
    /// A reconcile takes its object's state out, and puts it back.
    states: Mutex<HashMap<ObjectKey, Box<ObjectState<R>>>>,
}

struct ObjectState<R: Reconciler> {
    memory: R::Memory,
    /// Our own last write, until the watch catches up with it.
    last_write: Option<Arc<R::Object>>,
    retry: Retry,
}

impl<R: Reconciler> Runner<R> {
    /// The runner must observe the cache, and passes what it sees on to the reconciler.
    pub fn new(reconciler: Arc<R>, cache: Cache<R::Object>, metrics: Arc<Metrics>) -> Arc<Self> {
        let limiter = Mutex::new(ConcurrencyLimiter::new(RECONCILES_PER_GROUP));
        Arc::new(Self { reconciler, cache, metrics, limiter, states: Mutex::default() })
    }

    /// Runs until it is dropped.
    pub async fn run(self: Arc<Self>, controller: Controller<R::Object>) {
        controller
            .with_config(Config::default().concurrency(RECONCILES_PER_WATCH.try_into().unwrap_or(u16::MAX)))
            .run(|object, runner| runner.reconcile(object), Self::error_policy, self)
            .for_each(|_| std::future::ready(()))
            .await;
    }

    async fn reconcile(self: Arc<Self>, object: Arc<R::Object>) -> Result<Action, KubeError> {
        self.cache.wait_until_loaded().await;
        let key = ObjectKey::of(&*object);
        let has_slot = self.limiter.lock().try_acquire(&key, &R::group(&object));
        let mut result = Ok(None);
        if has_slot {
            let began = Instant::now();
            let (runner, holder) = (self.clone(), key.clone());
            let slot = ReconcileSlot(Some(Box::new(move || runner.release_slot(&holder))));
            result = Box::pin(self.reconcile_with_state(&key, slot)).await;
            self.metrics.record_reconcile(&R::Object::kind(&()), began);
        }
        // If it was deleted meanwhile, what this reconcile has registered would stay for ever.
        if self.cache.get(&key).is_none() {
            self.on_delete(&key);
        }
        Ok(result?.map_or_else(Action::await_change, |time| Action::requeue(time_until(time))))
    }

    async fn reconcile_with_state(&self, key: &ObjectKey, slot: ReconcileSlot) -> Result<Option<Timestamp>, KubeError> {
        let stored_state = self.states.lock().remove(key);
        let mut state = stored_state.unwrap_or_else(|| {
            Box::new(ObjectState { memory: R::Memory::default(), last_write: None, retry: Retry::default() })
        });
        let Some(cached) = self.cache.get(key) else { return Ok(None) };
        let mut object = state.last_write.take().filter(|written| is_newer(&**written, &*cached)).unwrap_or(cached);

        let reconcile = AssertUnwindSafe(self.reconciler.reconcile(&mut object, &mut state.memory, slot));
        let result = reconcile.catch_unwind().await;
        let result = result.unwrap_or_else(|_| Err(KubeError::Failed("the reconcile panicked".into())));

        match &result {
            Ok(_) => state.retry = Retry::default(),
            Err(error) => state.retry.record(error),
        }
        if self.cache.get(key).is_some_and(|cached| is_newer(&*object, &*cached)) {
            state.last_write = Some(object);
        }
        self.states.lock().insert(key.clone(), state);
        result
    }

    /// Every error is tried again, until the watch shows that the object is gone.
    #[expect(clippy::needless_pass_by_value, reason = "kube-runtime sets the signature")]
    fn error_policy(object: Arc<R::Object>, error: &KubeError, runner: Arc<Self>) -> Action {
        let (kind, key) = (R::Object::kind(&()), ObjectKey::of(&*object));
        if !matches!(error, KubeError::NotFound | KubeError::Conflict) {
            runner.metrics.reconcile_errors.get_or_create(&vec![("kind", kind.to_string())]).inc();
            tracing::warn!(%kind, object = %key, %error, "the reconcile failed, and will be tried again");
        }
        Action::requeue(runner.states.lock().get(&key).map(|state| state.retry).unwrap_or_default().delay())
    }

    fn release_slot(&self, key: &ObjectKey) {
        let next = self.limiter.lock().release(key);
        if let Some(next) = next {
            self.cache.wake(&next);
        }
    }
}

impl<R: Reconciler> Observer<R::Object> for Runner<R> {
    fn on_apply(&self, object: &R::Object) {
        if let Some(state) = self.states.lock().get_mut(&ObjectKey::of(object)) {
            state.last_write.take_if(|written| !is_newer(&**written, object));
        }
        self.reconciler.on_apply(object);
    }

    fn on_delete(&self, key: &ObjectKey) {
        self.states.lock().remove(key);
        self.release_slot(key);
        self.reconciler.on_delete(key);
    }
}

/// If the versions cannot be compared the cache is used, which costs a conflict at worst.
pub fn is_newer(ours: &impl Resource, cached: &impl Resource) -> bool {
    match (version_number(ours), version_number(cached)) {
        (Some(ours), Some(cached)) => ours > cached,
        _ => false,
    }
}

fn version_number(object: &impl Resource) -> Option<u128> {
    object.meta().resource_version.as_ref()?.parse().ok()
}
