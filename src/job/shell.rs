//! Reads all that has one Job's name, and carries out the decision.

use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::api::{batch::v1::Job, core::v1::ObjectReference};
use kube::{Resource, ResourceExt};

use super::{
    JobName,
    decide::{JobAction, JobDecision, JobView, decide},
    pod::DriverPod,
    workload,
};
use crate::{
    admission::Admission,
    api::{
        event::Event,
        job_mark::job_uid,
        reason::Reason,
        resource::QueuedResource,
        set::QueuedResourceSet,
        set_template::QueuedResourceSetTemplate,
        set_view::SetView,
        time::{after, earliest},
    },
    kube::error::{KubeError, if_found},
    policy::Policy,
    set::child::Child,
};

/// So that a Pod starts soon after the read that allowed it. Each write wakes the next reconcile.
const MOST_ACTIONS: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WatchedKind {
    Job,
    Set,
    Child,
}

/// Everything that a reconcile uses. The operator has one, and the simulation another. Reads go past any cache.
pub trait JobEnvironment {
    fn policy(&self) -> &Policy;
    fn now(&self) -> Timestamp;
    fn with_admission<T>(&self, change: impl FnOnce(&mut Admission) -> T) -> T;
    fn cached_pods(&self, name: &JobName) -> Vec<Arc<DriverPod>>;
    /// Whether the watch still shows an object of this name.
    fn is_cached(&self, kind: WatchedKind, namespace: &str, name: &str) -> bool;
    async fn read_job(&self, name: &JobName) -> Result<Job, KubeError>;
    async fn read_set(&self, name: &JobName) -> Result<QueuedResourceSet, KubeError>;
    async fn read_template(&self, namespace: &str, name: &str) -> Result<QueuedResourceSetTemplate, KubeError>;
    async fn read_child(&self, namespace: &str, name: &str) -> Result<QueuedResource, KubeError>;
    async fn apply(&self, name: &JobName, action: &JobAction) -> Result<(), KubeError>;
    async fn record_event(&self, object: &ObjectReference, event: Event);
}

#[derive(Default)]
pub struct JobMemory {
    /// The warnings that have been recorded and still hold, by the UID of their object.
    warnings: Vec<(Option<String>, Reason)>,
    idle_since: Option<Timestamp>,
}

impl JobMemory {
    pub fn is_empty(&self) -> bool {
        self.warnings.is_empty() && self.idle_since.is_none()
    }
}

/// Returns when to run again at the latest.
pub async fn reconcile(
    environment: &impl JobEnvironment,
    name: &JobName,
    memory: &mut JobMemory,
) -> Result<Option<Timestamp>, KubeError> {
    let view = JobView { idle_since: memory.idle_since, ..read(environment, name).await? };
    let JobDecision { actions, mut warnings, read_requests, requeue_at, idle_since } =
        decide(&view, environment.policy(), environment.now());
    memory.idle_since = idle_since;
    let look_again_at = environment.with_admission(|it| it.readings.ask(&read_requests, environment.now()));
    let mut requeue_at = earliest([requeue_at, look_again_at]);
    let job = view.job.as_ref().map(|job| job.object_ref(&()));
    let next_poll = after(environment.now(), environment.policy().poll_interval);

    let mut result = Ok(());
    let mut done = 0;
    for action in &actions {
        let subject = match action {
            JobAction::StartPod(pod, _) | JobAction::EvictPod(pod) => Some(pod.reference()),
            _ => job.clone(),
        };
        match environment.apply(name, action).await {
            Ok(()) => {
                if let Some((subject, event)) = subject.zip(announce(name, action)) {
                    environment.record_event(&subject, event).await;
                }
                done += 1;
            }
            // The watch is about to show what has changed.
            Err(KubeError::Conflict | KubeError::NotFound) if !matches!(action, JobAction::CreateSet(_)) => {}
            Err(error) => match explain_refusal(action, &error) {
                Some(warning) => {
                    warnings.extend(subject.map(|subject| (subject, warning)));
                    requeue_at = earliest([requeue_at, Some(next_poll)]);
                }
                None => result = Err(error),
            },
        }
        if done == MOST_ACTIONS {
            // An eviction may wake nothing, so the rest would otherwise wait for some other change.
            requeue_at = Some(environment.now());
        }
        if done == MOST_ACTIONS || result.is_err() {
            break;
        }
    }

    let recorded = std::mem::take(&mut memory.warnings);
    for (subject, warning) in warnings {
        let key = (subject.uid.clone(), warning.reason.clone());
        if !recorded.contains(&key) {
            environment.record_event(&subject, warning).await;
        }
        memory.warnings.push(key);
    }
    result.map(|()| requeue_at)
}

/// The Pods come first, so that nothing else is older than they are. The set comes before the Job, so that a Job which
/// is newer than its set is never taken for missing.
async fn read(environment: &impl JobEnvironment, name: &JobName) -> Result<JobView, KubeError> {
    let pods = environment.cached_pods(name);
    let is_cached = |kind| environment.is_cached(kind, &name.namespace, &name.name);
    let set = unless_gone(environment.read_set(name).await, is_cached(WatchedKind::Set))?;
    let job = unless_gone(environment.read_job(name).await, is_cached(WatchedKind::Job))?;
    let mut view = JobView { pods, ..JobView::default() };
    match (&set, job.as_ref().filter(|job| !workload::has_ended(job))) {
        (None, Some(job)) => {
            if let Some(template) = workload::template_name(job).filter(|template| !template.is_empty()) {
                view.template = if_found(environment.read_template(&name.namespace, template).await)?;
            }
        }
        (Some(set), Some(_)) if job_uid(set).is_some() && !view.pods.is_empty() => {
            view.winners = read_winners(environment, name, set).await?;
            view.freshness = environment.with_admission(|admission| {
                view.winners.iter().map(|child| admission.readings.freshness(&child.key, &child.status)).collect()
            });
        }
        _ => {}
    }
    Ok(JobView { job, set, ..view })
}

async fn read_winners(
    environment: &impl JobEnvironment,
    name: &JobName,
    set: &QueuedResourceSet,
) -> Result<Vec<Child>, KubeError> {
    let mut winners = Vec::new();
    for child_name in SetView::of(set).replicas.into_iter().filter_map(|replica| replica.winner) {
        let read = environment.read_child(&name.namespace, &child_name).await;
        let child = unless_gone(read, environment.is_cached(WatchedKind::Child, &name.namespace, &child_name))?;
        winners.extend(child.as_ref().and_then(Child::of).filter(|child| child.owner == set.uid()));
    }
    Ok(winners)
}

/// An absence evicts Pods or deletes a set, so it counts only once the watch agrees. Until then the read is repeated.
fn unless_gone<K>(read: Result<K, KubeError>, is_cached: bool) -> Result<Option<K>, KubeError> {
    match if_found(read)? {
        None if is_cached => Err(KubeError::Conflict),
        found => Ok(found),
    }
}

fn announce(name: &JobName, action: &JobAction) -> Option<Event> {
    let set = &name.name;
    Some(match action {
        JobAction::CreateSet(_) => Event::normal(Reason::SetCreated, format!("Asking for TPUs through qrset/{set}.")),
        JobAction::DeleteSet { .. } => {
            Event::normal(Reason::SetDeleted, format!("Giving back the TPUs of qrset/{set}, whose Job has ended."))
        }
        JobAction::MarkSet(_) | JobAction::SuspendSet { .. } => return None,
        JobAction::StartPod(..) => {
            Event::normal(Reason::TpuAssigned, format!("qrset/{set} is Ready, so the Pod starts."))
        }
        JobAction::EvictPod(_) => {
            Event::warning(Reason::TpuLost, "The Pod is evicted, because its TPU was lost or replaced.")
        }
    })
}

/// A warning, if the API server will not have the action, as opposed to failing for the moment.
fn explain_refusal(action: &JobAction, error: &KubeError) -> Option<Event> {
    match (action, error) {
        (JobAction::CreateSet(_), KubeError::Forbidden(why) | KubeError::Invalid(why)) => {
            Some(Event::warning(Reason::CannotCreate, format!("The Job's QueuedResourceSet cannot be created: {why}")))
        }
        // With two budgets for one Pod, the API server answers 500.
        (
            JobAction::EvictPod(_),
            KubeError::TooManyRequests(why) | KubeError::Forbidden(why) | KubeError::Failed(why),
        ) => {
            let message = format!(
                "The Pod's TPU is gone, and it cannot be evicted: {why} Delete the Pod, or take it out of its \
                 PodDisruptionBudget. tpuq keeps trying."
            );
            Some(Event::warning(Reason::EvictionRefused, message))
        }
        _ => None,
    }
}
