//! Whole reconciles, of a Job that has its TPU.

use std::cell::RefCell;

use futures::FutureExt;
use k8s_openapi::api::core::v1::ObjectReference;

use super::*;
use crate::{
    admission::Admission,
    api::{event::Event, set_template::QueuedResourceSetTemplate},
    job::{
        JobName,
        shell::{JobEnvironment, JobMemory, WatchedKind, reconcile},
    },
    kube::error::KubeError,
};

struct FakeCluster {
    policy: Policy,
    now: i64,
    pod_phase: &'static str,
    /// A read of this kind finds nothing.
    missing: Option<WatchedKind>,
    watch_agrees: bool,
    events: RefCell<Vec<Reason>>,
}

impl FakeCluster {
    fn new() -> Self {
        let policy = Policy::for_tests(at(0));
        Self { policy, now: 100, pod_phase: "Running", missing: None, watch_agrees: true, events: RefCell::default() }
    }

    /// Returns the reasons of the Events, which announce each eviction and deletion too.
    fn reconcile(&self, memory: &mut JobMemory) -> Result<Vec<Reason>, KubeError> {
        let result = reconcile(self, &JobName::of(&job("j")), memory).now_or_never().unwrap();
        result.map(|_| self.events.take())
    }

    fn answer<K>(&self, kind: WatchedKind, object: K) -> impl Future<Output = Result<K, KubeError>> {
        std::future::ready(if self.missing == Some(kind) { Err(KubeError::NotFound) } else { Ok(object) })
    }
}

impl JobEnvironment for FakeCluster {
    fn policy(&self) -> &Policy {
        &self.policy
    }

    fn with_admission<T>(&self, change: impl FnOnce(&mut Admission) -> T) -> T {
        Admission::new(&self.policy, 0).change(change)
    }

    fn now(&self) -> Timestamp {
        at(self.now)
    }

    fn cached_pods(&self, _: &JobName) -> Vec<Arc<DriverPod>> {
        vec![given_the_first_tpu(&json!({"phase": self.pod_phase}))]
    }

    fn is_cached(&self, kind: WatchedKind, _: &str, _: &str) -> bool {
        self.missing != Some(kind) || !self.watch_agrees
    }

    async fn read_job(&self, _: &JobName) -> Result<Job, KubeError> {
        self.answer(WatchedKind::Job, job("j")).await
    }

    async fn read_set(&self, _: &JobName) -> Result<QueuedResourceSet, KubeError> {
        self.answer(WatchedKind::Set, ready_set()).await
    }

    async fn read_template(&self, _: &str, _: &str) -> Result<QueuedResourceSetTemplate, KubeError> {
        Err(KubeError::NotFound)
    }

    async fn read_child(&self, _: &str, _: &str) -> Result<QueuedResource, KubeError> {
        self.answer(WatchedKind::Child, child(&json!({}))).await
    }

    async fn apply(&self, _: &JobName, _: &JobAction) -> Result<(), KubeError> {
        Ok(())
    }

    async fn record_event(&self, _: &ObjectReference, event: Event) {
        self.events.borrow_mut().push(event.reason);
    }
}

#[test]
fn an_absence_counts_only_once_the_watch_agrees() {
    for kind in [WatchedKind::Job, WatchedKind::Set, WatchedKind::Child] {
        let mut cluster = FakeCluster { missing: Some(kind), watch_agrees: false, ..FakeCluster::new() };
        assert_eq!(cluster.reconcile(&mut JobMemory::default()), Err(KubeError::Conflict), "{kind:?}");
        assert_eq!(*cluster.events.borrow(), []);
        cluster.watch_agrees = true;
        assert!(cluster.reconcile(&mut JobMemory::default()).unwrap().contains(&Reason::TpuLost), "{kind:?}");
    }
}

#[test]
fn a_tpu_on_which_no_pod_has_run_for_ten_minutes_is_warned_of_once() {
    let (mut cluster, mut memory) = (FakeCluster::new(), JobMemory::default());
    for (now, pod_phase, warns) in [
        (0, "Pending", false),
        (500, "Running", false),
        (1000, "Failed", false),
        (1599, "Pending", false),
        (1600, "Pending", true),
        (1700, "Pending", false),
    ] {
        (cluster.now, cluster.pod_phase) = (now, pod_phase);
        assert_eq!(cluster.reconcile(&mut memory).unwrap() == [Reason::TpuIdle], warns, "at {now}");
    }
}
