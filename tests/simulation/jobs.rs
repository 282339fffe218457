//! A Job: its user, a model of Kubernetes' Job controller, and the promises that are made to it.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::{batch::v1::Job, core::v1::Pod};
use kube::{Resource, ResourceExt};
use serde_json::{from_value, json};

use super::{
    api::{Api, Stored, Table},
    world::{SETTLE, SLOWEST_DECISION, World},
};
use crate::api::{
    is_deleting, resource::QueuedResource, set::QueuedResourceSet, set_status::SetPhase,
    set_template::QueuedResourceSetTemplate, status::Phase,
};

/// The path of the Job, and of its set.
const JOB: &str = "n/s";
const ADDRESSES: &str = "tpuq.dev/worker-ips";
const NODE: &str = "tpuq.dev/tpu-name";

/// The name of a TPU's first node, and its addresses.
type Tpu = (String, String);

#[derive(Default)]
pub struct JobHistory {
    /// When status last stopped showing each TPU as Ready.
    withdrawn_at: BTreeMap<Tpu, Timestamp>,
    /// When status last stopped showing each TPU's addresses at all.
    unlisted_at: BTreeMap<Tpu, Timestamp>,
    /// By UID.
    ended_at: BTreeMap<String, Timestamp>,
    /// The UIDs of the Jobs that have had a Pod.
    with_pods: BTreeSet<String>,
    /// The UID of the child that each Pod was started on.
    given: BTreeMap<String, String>,
    /// The last Pod that failed: its Job's UID, the UID of the child that it was given, and when.
    last_failure: Option<(Option<String>, Option<String>, Timestamp)>,
}

impl JobHistory {
    pub fn record(&mut self, old: Option<&QueuedResource>, new: Option<&QueuedResource>, now: Timestamp) {
        if let Some(tpu) = old.and_then(shown_tpu).filter(|tpu| new.and_then(shown_tpu).as_ref() != Some(tpu)) {
            self.unlisted_at.insert(tpu, now);
        }
        self.withdrawn_at.extend(old.filter(|old| is_ready(old)).and_then(shown_tpu).map(|tpu| (tpu, now)));
    }
}

fn is_ready(child: &QueuedResource) -> bool {
    !is_deleting(child) && child.status.as_ref().is_some_and(|status| status.phase == Some(Phase::Ready))
}

fn shown_tpu(child: &QueuedResource) -> Option<Tpu> {
    let node = child.status.as_ref()?.nodes.first()?;
    Some((node.name.clone(), node.internal_ips.join(",")))
}

fn given_tpu(pod: &Pod) -> Option<Tpu> {
    Some((pod.annotations().get(NODE)?.clone(), pod.annotations().get(ADDRESSES)?.clone()))
}

fn is_active(pod: &Pod) -> bool {
    pod.status.as_ref().is_none_or(|status| status.phase.as_deref() == Some("Running"))
}

fn is_owned_by(object: &impl Resource, job: &Job) -> bool {
    object.owner_references().iter().any(|owner| Some(&owner.uid) == job.metadata.uid.as_ref())
}

fn is_suspended(job: &Job) -> bool {
    job.spec.as_ref().unwrap().suspend == Some(true)
}

fn wants_a_pod(job: &Job) -> bool {
    let runs_elsewhere = job.spec.as_ref().unwrap().managed_by.is_some();
    job.status.is_none() && !is_suspended(job) && !runs_elsewhere
}

impl World {
    pub fn apply_template(&self) {
        let mut spec = self.set_spec();
        spec["replicas"] = 1.into();
        self.log(|| format!("user: the template is {spec}"));
        self.api.borrow_mut().template = Some(QueuedResourceSetTemplate::new("t", from_value(spec).unwrap()));
    }

    pub fn apply_job(&self) {
        if self.stored::<Job>(JOB).is_none() {
            self.log(|| "user: apply the Job".into());
            let spec = json!({"schedulingGates": [{"name": "tpuq.dev/tpu"}], "containers": []});
            let template = json!({"metadata": {"labels": {"tpuq.dev/template": "t"}}, "spec": spec});
            let mut job = json!({"metadata": {"namespace": "n", "name": "s"}, "spec": {"template": template}});
            self.maybe(&mut job["spec"], 100, "managedBy", "example.com/elsewhere".into());
            self.store::<Job>(from_value(job).unwrap());
        }
    }

    fn active_job(&self) -> Option<Arc<Job>> {
        self.stored::<Job>(JOB).filter(|job| job.status.is_none())
    }

    pub fn job_acts(&self) {
        let Some(job) = self.stored::<Job>(JOB) else { return self.apply_job() };
        let running = self.all::<Pod>().into_iter().find(|pod| is_active(pod) && given_tpu(pod).is_some());
        let choice = self.up_to(11);
        self.log(|| format!("job: act {choice}"));
        match (choice, running) {
            (0..=3, Some(pod)) => self.fail_pod(&pod),
            (4, _) if job.status.is_none() => {
                // A Job with a Pod on a lost node gets no further than the last of these.
                let kind = self.one_of(["Complete", "Failed", "FailureTarget"]);
                let status =
                    json!({"conditions": [{"type": kind, "status": "True", "lastTransitionTime": self.now()}]});
                self.edit(&*job, |job| job.status = from_value(status).unwrap());
            }
            (5 | 6, _) => self.edit(&*job, |it| it.spec.as_mut().unwrap().suspend = Some(!is_suspended(&job))),
            (7 | 8, _) => {
                self.delete_job();
                if self.chance(600) {
                    self.apply_job();
                }
            }
            (9, _) => self.apply_template(),
            (10, _) => self.api.borrow_mut().template = None,
            _ => {}
        }
    }

    fn fail_pod(&self, pod: &Pod) {
        let ended = json!({"type": "Ready", "status": "False", "lastTransitionTime": self.now()});
        let status = json!({"phase": "Failed", "conditions": [ended]});
        self.edit(pod, |pod| pod.status = from_value(status).unwrap());
        let job = pod.owner_references().first().map(|owner| owner.uid.clone());
        let child = self.oracle.borrow().jobs.given.get(&pod.name_any()).cloned();
        self.oracle.borrow_mut().jobs.last_failure = Some((job, child, self.now()));
    }

    /// Half of the time, without its dependents.
    pub fn delete_job(&self) {
        let Some(job) = self.stored::<Job>(JOB) else { return };
        if self.chance(500) {
            self.orphan::<Pod>(&*job);
            self.orphan::<QueuedResourceSet>(&*job);
        }
        self.delete(&*job);
    }

    /// What Kubernetes does for a Job: one Pod at a time while it runs, and none otherwise.
    pub fn run_the_job(&self) {
        let Some(job) = self.stored::<Job>(JOB) else { return };
        let pod = self.all::<Pod>().into_iter().find(|pod| is_active(pod) && is_owned_by(&**pod, &job));
        match (pod, wants_a_pod(&job)) {
            (None, true) => {
                let template = job.spec.clone().unwrap().template;
                let mut pod = Pod { metadata: template.metadata.unwrap(), spec: template.spec, status: None };
                pod.metadata.namespace = job.namespace();
                pod.metadata.name = Some(format!("pod-{}", self.api.borrow().version));
                pod.labels_mut().insert("batch.kubernetes.io/job-name".into(), job.name_any());
                pod.owner_references_mut().extend(job.controller_owner_ref(&()));
                self.oracle.borrow_mut().jobs.with_pods.extend(job.uid());
                self.store(pod);
            }
            (Some(pod), true) if given_tpu(&pod).is_some() && pod.status.is_none() => {
                self.edit(&*pod, |pod| pod.status = from_value(json!({"phase": "Running"})).unwrap());
            }
            (Some(pod), false) => self.delete(&*pod),
            _ => {}
        }
    }

    fn child_showing(&self, tpu: Option<&Tpu>) -> Option<Arc<QueuedResource>> {
        self.children_of(JOB)
            .into_iter()
            .find(|child| tpu.is_some() && shown_tpu(child).as_ref() == tpu && !is_deleting(&**child))
    }

    fn was_lately(&self, time: Option<&Timestamp>) -> bool {
        time.is_some_and(|time| self.now().duration_since(*time) <= SLOWEST_DECISION)
    }

    fn judge_start(&self, pod: &Pod) {
        let (tpu, name) = (given_tpu(pod), pod.name_any());
        let child = self.child_showing(tpu.as_ref());
        let oracle = self.oracle.borrow();
        let is_shown = child.as_ref().is_some_and(|child| is_ready(child))
            || self.was_lately(tpu.and_then(|tpu| oracle.jobs.withdrawn_at.get(&tpu)));
        let is_too_soon = oracle.jobs.last_failure.as_ref().is_some_and(|(job, failed_on, time)| {
            job.as_ref() == pod.owner_references().first().map(|owner| &owner.uid)
                && child.is_some_and(|child| child.uid() == *failed_on)
                && self.now() < *time + SignedDuration::from_millis(SETTLE)
        });
        drop(oracle);
        self.require(is_shown, || format!("no lie: {name} starts with an address that status has withdrawn"));
        self.require(!is_too_soon, || format!("no lie: {name} starts on a TPU that may have killed its predecessor"));
    }

    pub fn judge_eviction(&self, pod: &Pod) {
        let set = self.stored::<QueuedResourceSet>(JOB);
        let slot = set.as_ref().and_then(|set| set.status.as_ref()?.slots.first());
        let winner = slot.and_then(|slot| Some(format!("s-0-{}", slot.winner?)));
        let tpu = given_tpu(pod);
        let serves = self.child_showing(tpu.as_ref()).is_some_and(|child| {
            let was_given = self.oracle.borrow().jobs.given.get(&pod.name_any()) == child.metadata.uid.as_ref();
            was_given && is_ready(&child) && child.metadata.name == winner
        });
        let is_wanted = self.active_job().is_some_and(|job| is_owned_by(pod, &job));
        // Two leaders can disagree for a moment, so addresses may be back by the time that the eviction is stored.
        let was_unlisted = self
            .was_lately(tpu.as_ref().and_then(|tpu| self.oracle.borrow().jobs.unlisted_at.get(tpu).copied()).as_ref());
        self.require(tpu.is_some() && (was_unlisted || !(serves && is_wanted)), || {
            format!("no harm: {} has its TPU", pod.name_any())
        });
    }

    pub fn judge_new_set(&self, set: &QueuedResourceSet) {
        let has_had_a_pod = self.oracle.borrow().jobs.with_pods.contains(&set.owner_references()[0].uid);
        self.require(has_had_a_pod, || "no waste: a set is made for a Job that has no Pod".into());
        let ended_at = self.oracle.borrow().jobs.ended_at.get(&set.owner_references()[0].uid).copied();
        self.require(ended_at.is_none() || self.was_lately(ended_at.as_ref()), || {
            "no waste: a set is made for a Job that has ended".into()
        });
    }

    pub fn judge_set_deletion(&self, set: &QueuedResourceSet) {
        let has_ended = self.oracle.borrow().jobs.ended_at.contains_key(&set.labels()["tpuq.dev/job-uid"]);
        self.require(has_ended, || "no harm: the set of a running Job is deleted".into());
    }

    /// What has yet to follow from the Job.
    pub fn unsettled_job(&self) -> Option<String> {
        let (job, set) = (self.active_job(), self.stored::<QueuedResourceSet>(JOB));
        let is_ready = set.as_ref().and_then(|set| set.status.as_ref()?.phase) == Some(SetPhase::Ready);
        for pod in self.all::<Pod>().iter().filter(|pod| is_active(pod)) {
            let tpu = given_tpu(pod);
            if tpu.is_some() && self.child_showing(tpu.as_ref()).is_none() {
                return Some(format!("{} runs with dead addresses", pod.name_any()));
            }
            if tpu.is_some() && pod.status.is_none() && job.as_ref().is_some_and(|job| is_owned_by(&**pod, job)) {
                return Some(format!("{} is about to run", pod.name_any()));
            }
            if tpu.is_none() && is_ready && job.as_ref().is_some_and(|job| is_owned_by(&**pod, job)) {
                return Some(format!("{} does not start", pod.name_any()));
            }
        }
        let has_a_pod = |job: &Job| self.all::<Pod>().iter().any(|pod| is_active(pod) && is_owned_by(&**pod, job));
        let what = match (job, set) {
            (Some(job), _) if has_a_pod(&job) != wants_a_pod(&job) => "the Job's Pod has yet to come or go",
            (Some(job), None) if has_a_pod(&job) && self.api.borrow().template.is_some() => "the Job has no set",
            (job, Some(set)) => match set.labels().get("tpuq.dev/job-uid") {
                Some(uid) if job.as_ref().and_then(|job| job.metadata.uid.as_ref()) != Some(uid) => {
                    "a set has outlived its Job"
                }
                Some(_)
                    if job.is_some_and(|job| {
                        is_suspended(&job) != set.spec.is_suspended() && (is_suspended(&job) || has_a_pod(&job))
                    }) =>
                {
                    "the set does not follow suspend"
                }
                _ => return None,
            },
            _ => return None,
        };
        Some(what.into())
    }
}

impl Stored for Job {
    fn table(api: &mut Api) -> &mut Table<Self> {
        &mut api.jobs
    }

    fn judge(world: &World, old: Option<&Self>, new: Option<&Self>) {
        if let Some(old) = old
            && new.is_none_or(|new| new.status.is_some())
        {
            world.oracle.borrow_mut().jobs.ended_at.entry(old.uid().unwrap()).or_insert(world.now());
        }
    }
}

impl Stored for Pod {
    fn table(api: &mut Api) -> &mut Table<Self> {
        &mut api.pods
    }

    fn judge(world: &World, old: Option<&Self>, new: Option<&Self>) {
        world.oracle.borrow_mut().activity += 1;
        world.log(|| {
            format!("cluster: {} {:?}", old.or(new).unwrap().name_any(), new.map(|it| (given_tpu(it), is_active(it))))
        });
        if let Some(pod) = new.filter(|new| given_tpu(new).is_some() && old.and_then(given_tpu).is_none()) {
            world.judge_start(pod);
            let child = world.child_showing(given_tpu(pod).as_ref()).and_then(|child| child.uid());
            world.oracle.borrow_mut().jobs.given.extend(child.map(|child| (pod.name_any(), child)));
        }
    }
}
