//! Carries out the decision for one Run.

use std::sync::Arc;

use jiff::Timestamp;
use kube::ResourceExt;

use super::{
    bucket_calls,
    decide::{
        RunDecision, RunStep, RunView, decide, for_change, needs_sources,
        record::{BucketAnswers, BucketCall},
    },
    sources::{ResolvedScript, SourceApi, usable},
};
use crate::{
    api::{is_deleting, resource::QueuedResource, run::Run, run_status::RunStatus, set::QueuedResourceSet},
    bucket::{BucketEnvironment, Purpose, Store},
    kube::{
        error::{KubeError, if_found},
        object_api::ObjectApi,
    },
    policy::Policy,
};

/// Everything outside the Run that a reconcile uses. The operator has one, and the simulation another.
pub trait RunEnvironment: BucketEnvironment {
    type Kube: ObjectApi<Run> + SourceApi;

    fn kube(&self) -> &Self::Kube;
    fn policy(&self) -> &Policy;
    fn now(&self) -> Timestamp;
    fn cached_set(&self, namespace: &str, name: &str) -> Option<Arc<QueuedResourceSet>>;
    fn cached_tpu(&self, namespace: &str, name: &str) -> Option<Arc<QueuedResource>>;
    /// Past the cache.
    async fn read_set(&self, namespace: &str, name: &str) -> Result<QueuedResourceSet, KubeError>;
    /// Past the cache, and with its outputs.
    async fn read_tpu(&self, namespace: &str, name: &str) -> Result<QueuedResource, KubeError>;
    /// Only this very version.
    async fn delete(&self, run: &Run) -> Result<(), KubeError>;
}

/// Returns when to run again at the latest. `run` is left at the newest version that was seen, even on an error.
pub async fn reconcile(environment: &impl RunEnvironment, run: &mut Arc<Run>) -> Result<Option<Timestamp>, KubeError> {
    let result = reconcile_once(environment, run).await;
    if result == Err(KubeError::Conflict) {
        *run = Arc::new(environment.kube().read(run).await?);
        return reconcile_once(environment, run).await;
    }
    result
}

async fn reconcile_once(environment: &impl RunEnvironment, run: &mut Arc<Run>) -> Result<Option<Timestamp>, KubeError> {
    let kube = environment.kube();
    let (RunDecision { status, step }, has_a_bad_result) = Box::pin(decide_in_full(environment, run)).await?;
    let old = run.status.clone().unwrap_or_default();
    if old != status {
        *run = Arc::new(kube.write_status(run, &status).await?);
        for event in for_change(&old, &status, has_a_bad_result) {
            kube.record_event(run, event).await;
        }
    }
    match step {
        RunStep::AddFinalizer => *run = Arc::new(kube.add_finalizer(run).await?),
        RunStep::RemoveFinalizer => *run = Arc::new(kube.remove_finalizer(run).await?),
        RunStep::Delete => environment.delete(run).await?,
        RunStep::Ask(_) => return Ok(Some(environment.now())),
        RunStep::Wait(until) => return Ok(until),
    }
    Ok(None)
}

/// Decides from the caches, and again from the API server if the decision touches what they leave out.
async fn decide_in_full(
    environment: &impl RunEnvironment,
    run: &mut Arc<Run>,
) -> Result<(RunDecision, bool), KubeError> {
    let namespace = run.namespace().unwrap_or_default();
    let mut set = environment.cached_set(&namespace, run.pool());
    // The Run keeps its record if it goes with its set, whose `Retain` and deletion the cache may not show yet.
    let is_retained = run.status.as_ref().and_then(|status| status.record.as_ref()).is_some_and(|it| it.retained);
    if is_deleting(&**run)
        && set.as_ref().is_some_and(|set| (is_retained || set.spec.retains()) && !is_deleting(&**set))
    {
        set = if_found(environment.read_set(&namespace, run.pool()).await)?.map(Arc::new);
    }
    let mut sources = None;
    if needs_sources(run) {
        let request = set.as_ref().map(|set| set.spec.template.spec.request.clone()).unwrap_or_default();
        let read = ResolvedScript::read(environment.kube(), &namespace, &run.spec.script, &request).await;
        sources = Some(usable(read)?.map(|script| script.digest));
    }
    let is_its_tpu =
        |run: &Run, tpu: &QueuedResource| run.open_attempt().map(|it| &it.tpu_uid) == tpu.metadata.uid.as_ref();
    let mut tpu = run.open_attempt().and_then(|attempt| environment.cached_tpu(&namespace, &attempt.tpu));
    let (mut answers, mut is_whole) = (BucketAnswers::default(), false);
    // One time for all decisions, so that a record says just what the status will.
    let now = environment.now();
    // Each kind of call is made once, and the Run is read once.
    loop {
        tpu.take_if(|tpu| !is_its_tpu(run, tpu));
        let view = RunView { set: set.as_deref(), tpu: tpu.as_deref(), sources: sources.as_ref(), bucket: &answers };
        let decision = decide(run, view, environment.policy(), now);
        let saved_at = if let RunStep::Ask(BucketCall::Save(url, _)) = &decision.step { Some(url) } else { None };
        let store = Store::new(environment, &namespace, environment.policy(), environment.now());
        if let Some(error) = saved_at.and_then(|url| store.outage(url, Purpose::WriteRecord)) {
            answers.saved = Some(Err(error));
        } else if !is_whole && (saved_at.is_some() || needs_the_whole(run.status.as_ref(), &decision.status)) {
            (*run, tpu, is_whole) = (Arc::new(environment.kube().read(run).await?), None, true);
            if let Some(attempt) = run.open_attempt() {
                tpu = if_found(environment.read_tpu(&namespace, &attempt.tpu).await)?.map(Arc::new);
            }
        } else if let RunStep::Ask(call) = decision.step {
            Box::pin(bucket_calls::make(environment, run, call, &mut answers)).await?;
        } else {
            let end = tpu.as_ref().and_then(|tpu| tpu.assignment()?.end.as_ref());
            return Ok((decision, end.is_some_and(|end| end.result_error.is_some())));
        }
    }
}

/// Whether an attempt ends or lets go of its TPU, or a result is taken back.
fn needs_the_whole(old: Option<&RunStatus>, new: &RunStatus) -> bool {
    let milestones = |status: &RunStatus| {
        let last = status.attempts.last().map(|last| (last.number, last.outcome, last.holds_tpu));
        (last, status.exit_code)
    };
    old.is_some_and(|old| milestones(old) != milestones(new))
}
