//! What to do for one Job's name. Pure: the shell supplies the objects and the time.
//!
//! Nothing is stored. The actions are the difference between the Job, its set and its Pods, so they can be repeated or
//! cut short at any point.

use std::{collections::BTreeMap, sync::Arc};

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::{batch::v1::Job, core::v1::ObjectReference};
use kube::{Resource, ResourceExt, api::ObjectMeta};

use super::{
    GATE, TEMPLATE_LABEL,
    job_set::{self, SetOwner},
    pod::{DriverPod, PodState},
    workload,
};
use crate::{
    admission::readings::{Freshness, ReadRequest},
    api::{
        event::Event,
        is_deleting,
        job_mark::has_a_lost_owner,
        lenient::Unreadable,
        reason::Reason,
        set::QueuedResourceSet,
        set_status::SetPhase,
        set_template::QueuedResourceSetTemplate,
        set_view::SetView,
        time::{after, earliest},
    },
    policy::Policy,
    set::child::Child,
};

/// For this long a TPU may bill with no Pod running, before the Job is warned.
const LONGEST_IDLE: SignedDuration = SignedDuration::from_mins(10);

/// The objects that share a Job's name. Only the Pods are from a cache.
#[derive(Default)]
pub struct JobView {
    pub job: Option<Job>,
    pub set: Option<QueuedResourceSet>,
    /// Read only while there is no set.
    pub template: Option<QueuedResourceSetTemplate>,
    /// The children that serve the set's replicas, in order.
    pub winners: Vec<Child>,
    /// How fresh the status of each winner is.
    pub freshness: Vec<Freshness>,
    pub pods: Vec<Arc<DriverPod>>,
    /// The last decision's `idle_since`.
    pub idle_since: Option<Timestamp>,
}

impl JobView {
    fn pods_of<'a>(&'a self, job: &'a Job) -> impl Iterator<Item = &'a Arc<DriverPod>> {
        self.pods.iter().filter(|pod| pod.owner == job.metadata.uid)
    }

    /// A TPU is bought only for a Pod that exists: Kubernetes may refuse the Job's Pods, or leave them to another cluster.
    fn awaits_a_tpu(&self, job: &Job) -> bool {
        let may_run = !workload::is_suspended(job) && workload::grace_ends(job).is_none();
        may_run && self.pods_of(job).any(|pod| pod.state == PodState::Gated)
    }
}

#[derive(Debug, Default)]
pub struct JobDecision {
    pub actions: Vec<JobAction>,
    /// What needs a person. The shell records each as an Event once.
    pub warnings: Vec<(ObjectReference, Event)>,
    pub read_requests: Vec<ReadRequest>,
    pub requeue_at: Option<Timestamp>,
    /// Since when the Job's set has held a TPU with no Pod running.
    pub idle_since: Option<Timestamp>,
}

#[derive(Debug)]
pub enum JobAction {
    CreateSet(Box<QueuedResourceSet>),
    DeleteSet {
        uid: String,
    },
    /// Merges this into the metadata of the set that has its UID.
    MarkSet(Box<ObjectMeta>),
    SuspendSet {
        uid: String,
        suspend: bool,
    },
    /// Adds the annotations and lifts the gate, in one write.
    StartPod(Arc<DriverPod>, BTreeMap<String, String>),
    EvictPod(Arc<DriverPod>),
}

pub fn decide(view: &JobView, policy: &Policy, now: Timestamp) -> JobDecision {
    let mut decision = JobDecision::default();
    let job = view.job.as_ref().filter(|job| !workload::has_ended(job));
    let give_up_at = job.and_then(|job| give_up_time(view, job, policy));
    let job = if give_up_at.is_some_and(|time| time <= now) { None } else { job };
    if let Some(time) = give_up_at.filter(|time| *time > now) {
        decision.requeue_by(time);
    }
    let next_poll = after(now, policy.poll_interval);
    let mut winners: &[Child] = &[];
    match (job, &view.set) {
        (None, None) => {}
        (Some(job), None) => create_set(view, job, next_poll, &mut decision),
        (job, Some(set)) => match (job_set::owner_of(set, view.job.as_ref(), policy, now), job) {
            (SetOwner::Nobody, None) => {}
            (SetOwner::Nobody, Some(job)) => warn_of_a_foreign_set(job, &mut decision),
            (SetOwner::ThisJob, Some(job)) if !is_deleting(set) => {
                winners = &view.winners;
                follow_job(view, job, set, &mut decision);
                start_pods(view, job, set, policy, now, &mut decision);
                warn_of_an_idle_tpu(view, job, set, now, &mut decision);
                decision.actions.extend(job_set::mark_for(set, job).map(|mark| JobAction::MarkSet(mark.into())));
            }
            (SetOwner::AwaitedJob(deadline), _) if !is_deleting(set) => await_job(set, deadline, &mut decision),
            _ => {
                if !is_deleting(set) {
                    decision.actions.push(JobAction::DeleteSet { uid: set.uid().unwrap_or_default() });
                }
                // A set that comes and goes while the watch is down wakes nothing, so the Job looks again by itself.
                if job.is_some() {
                    decision.requeue_by(next_poll);
                }
            }
        },
    }
    evict_pods(view, winners, &mut decision);
    warn_of_pods_without_a_job(view, &mut decision);
    warn_of_a_false_success(view, &mut decision);
    decision
}

/// When a Job whose result is decided counts as ended, though a Pod has not stopped.
fn give_up_time(view: &JobView, job: &Job, policy: &Policy) -> Option<Timestamp> {
    let of_pods = view.pods_of(job).filter_map(|pod| pod.grace_ends);
    Some(after(of_pods.fold(workload::grace_ends(job)?, Timestamp::max), policy.poll_interval))
}

fn create_set(view: &JobView, job: &Job, next_poll: Timestamp, decision: &mut JobDecision) {
    // Deleting the templates is how an uninstall stops Jobs from buying, and a finalizer must not undo that.
    let template = view.template.as_ref().filter(|template| !is_deleting(*template));
    let (reason, message) = match (workload::template_name(job), workload::gates_its_pods(job), template) {
        (None, false, _) => return,
        (None, true, _) => (
            Reason::TemplateMissing,
            format!(
                "The Pods wait for a TPU, and name no template. Create the Job again with the label {TEMPLATE_LABEL} \
                 in spec.template.metadata.labels."
            ),
        ),
        (Some(_), false, _) => (
            Reason::GateMissing,
            format!(
                "The Pods would start without a TPU, so none is asked for. Create the Job again with \
                 \"schedulingGates: [{{name: {GATE}}}]\" in spec.template.spec."
            ),
        ),
        (Some(_), true, _) if workload::is_repeated_by_flux(job) => (
            Reason::MadeAgainByGitOps,
            "Flux would apply this Job again each time that it has expired, so no TPU is asked for. Remove \
             spec.ttlSecondsAfterFinished in Git, and the Job goes on."
                .into(),
        ),
        (Some(name), true, template) => {
            let template = template.map(|template| (template, &template.spec.set.unreadable));
            if matches!(template, Some((_, None))) && !view.awaits_a_tpu(job) {
                return;
            }
            // Templates are not watched.
            decision.requeue_by(next_poll);
            match template {
                Some((template, None)) => {
                    return decision.actions.push(JobAction::CreateSet(job_set::new_set(job, template).into()));
                }
                Some((_, Some(unreadable))) => {
                    let fields = unreadable.fields.join(", ");
                    let what = format!("This version of tpuq cannot read {fields} of the template {name}.");
                    (Reason::Unreadable, format!("{what} {}", Unreadable::FIX))
                }
                None => (
                    Reason::TemplateMissing,
                    format!(
                        "This namespace has no QueuedResourceSetTemplate named {name:?}. Apply one, and the Job goes on."
                    ),
                ),
            }
        }
    };
    decision.warn(job, reason, message);
}

fn await_job(set: &QueuedResourceSet, deadline: Timestamp, decision: &mut JobDecision) {
    if has_a_lost_owner(set) {
        decision.actions.push(JobAction::MarkSet(job_set::with_owner(set, None).into()));
    }
    let message = format!(
        "This set was restored without its Job. Restore the Job by {deadline:.0}, or the set and its TPUs are deleted."
    );
    decision.warnings.push((set.object_ref(&()), Event::warning(Reason::NoJob, message)));
    decision.requeue_by(deadline);
}

fn warn_of_a_foreign_set(job: &Job, decision: &mut JobDecision) {
    if workload::template_name(job).is_some() {
        let message = "A QueuedResourceSet has this Job's name and is not the Job's, so tpuq leaves it alone. Delete it, \
                       or create the Job under another name.";
        decision.warn(job, Reason::NameTaken, message);
    }
}

fn follow_job(view: &JobView, job: &Job, set: &QueuedResourceSet, decision: &mut JobDecision) {
    // Between two Pods, as in a retry's back-off, the set stays as it is.
    let suspend = if set.spec.is_suspended() { !view.awaits_a_tpu(job) } else { workload::is_suspended(job) };
    if set.spec.is_suspended() != suspend {
        decision.actions.push(JobAction::SuspendSet { uid: set.uid().unwrap_or_default(), suspend });
    }
    if workload::may_be_repeated_by_argo_cd(job) {
        let message = "With self-heal, Argo CD applies this Job again each time that it has expired, and each buys a \
                       TPU. Remove spec.ttlSecondsAfterFinished in Git.";
        decision.warn(job, Reason::MadeAgainByGitOps, message);
    }
    if let Some(status) = &set.status
        && matches!(status.phase, Some(SetPhase::Degraded | SetPhase::Completed))
        && !suspend
    {
        let message = format!(
            "The Job's QueuedResourceSet has stopped, so its Pods get no TPU. Edit qrset/{}, delete it to start again \
             from the template, or delete the Job. The set says: {}",
            set.name_any(),
            status.message.as_deref().unwrap_or_default()
        );
        decision.warn(job, Reason::SetStopped, message);
    }
}

fn start_pods(
    view: &JobView,
    job: &Job,
    set: &QueuedResourceSet,
    policy: &Policy,
    now: Timestamp,
    decision: &mut JobDecision,
) {
    if !view.awaits_a_tpu(job) || set.spec.is_suspended() || !is_ready(set, &view.winners) {
        return;
    }
    // Kubernetes replaces an evicted Pod at once, while its driver may still be writing a checkpoint.
    let stops = view.pods_of(job).filter_map(|pod| match pod.state {
        PodState::StoppingUntil(time) if now < time => Some(time),
        _ => None,
    });
    if let Some(time) = stops.max() {
        return decision.requeue_by(time);
    }
    let tpu_id = job_set::tpu_id(&view.winners);
    let failures = view.pods_of(job).filter_map(|pod| match pod.state {
        PodState::FailedAt(time) if pod.tpu_id.as_ref() == Some(&tpu_id) => Some(time),
        _ => None,
    });
    // A driver may have died of a preemption that Google has yet to report. Its successor would spend another retry.
    // Kubernetes rounds the time down to a second.
    let reported_by = failures.max().map(|time| after(time, policy.settle_time + SignedDuration::from_secs(1)));
    let since = reported_by.unwrap_or(policy.leader_since);
    if now < since {
        decision.requeue_by(since);
    } else if !view.freshness.iter().all(|freshness| freshness.is_read_since(since)) {
        decision.read_requests.extend(view.winners.iter().map(|child| ReadRequest { child: child.key.clone(), since }));
    } else if let Some(annotations) = job_set::annotations(&view.winners) {
        let gated = view.pods_of(job).filter(|pod| pod.state == PodState::Gated);
        decision.actions.extend(gated.map(|pod| JobAction::StartPod(pod.clone(), annotations.clone())));
    }
}

/// The set's status may be a step behind its children's.
fn is_ready(set: &QueuedResourceSet, winners: &[Child]) -> bool {
    set.status.as_ref().is_some_and(|status| {
        let is_current = status.observed_generation == set.metadata.generation;
        let is_whole = status.ready_replicas == winners.len().try_into().ok();
        status.phase == Some(SetPhase::Ready) && is_current && is_whole && winners.iter().all(Child::is_ready)
    })
}

/// Google reuses addresses, so this applies to a Pod that has outlived its Job too.
fn evict_pods(view: &JobView, winners: &[Child], decision: &mut JobDecision) {
    // Which children serve is then not known.
    if view.set.as_ref().is_some_and(|set| SetView::of(set).has_unreadable_replicas) {
        return;
    }
    for pod in &view.pods {
        if pod.state.is_started() && job_set::has_lost_a_tpu(pod, winners) {
            decision.actions.push(JobAction::EvictPod(pod.clone()));
        }
    }
}

fn warn_of_an_idle_tpu(view: &JobView, job: &Job, set: &QueuedResourceSet, now: Timestamp, decision: &mut JobDecision) {
    let holds_a_tpu = SetView::of(set).replicas.iter().any(|replica| replica.is_billing);
    if !holds_a_tpu || view.pods_of(job).any(|pod| pod.state == PodState::Running) {
        return;
    }
    let since = view.idle_since.unwrap_or(now);
    decision.idle_since = Some(since);
    let due = after(since, LONGEST_IDLE);
    if now < due {
        return decision.requeue_by(due);
    }
    let message = format!(
        "qrset/{0} holds a TPU, which bills, and no Pod has started for ten minutes. For the cause, see `kubectl describe \
         job/{0} qrset/{0}` and the Job's Pods. Suspend or delete the Job to give the TPU back.",
        set.name_any()
    );
    decision.warn(job, Reason::TpuIdle, message);
}

/// The warning is the Job's, since the Pod is about to go.
fn warn_of_a_false_success(view: &JobView, decision: &mut JobDecision) {
    if let Some(job) = &view.job
        && let Some(pod) = view.pods_of(job).find(|pod| pod.state == PodState::SucceededOnEviction)
    {
        let message = format!(
            "The Pod {} exited with 0 when it was evicted, so Kubernetes counts its work as done and does not run it \
             again. If it was cut short, run the Job again, and have the driver exit with another code on SIGTERM.",
            pod.name
        );
        decision.warn(job, Reason::EvictedPodSucceeded, message);
    }
}

fn warn_of_pods_without_a_job(view: &JobView, decision: &mut JobDecision) {
    for pod in &view.pods {
        if pod.owner.is_none() && pod.tpu_id.is_none() && pod.state.is_active() {
            let message = "No Job owns this Pod, so it gets no TPU. Run it as a Job, or use a QueuedResourceSet with \
                           spec.publish.";
            decision.warnings.push((pod.reference(), Event::warning(Reason::NoJob, message)));
        }
    }
}

impl JobDecision {
    fn requeue_by(&mut self, time: Timestamp) {
        self.requeue_at = earliest([self.requeue_at, Some(time)]);
    }

    fn warn(&mut self, job: &Job, reason: Reason, message: impl Into<String>) {
        self.warnings.push((job.object_ref(&()), Event::warning(reason, message)));
    }
}
