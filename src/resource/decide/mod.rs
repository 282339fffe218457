//! What to do next for one object. Pure: the shell supplies what was observed, and the time.
//!
//! [`Stage::of`] says where an object is in its life, and each stage has a function. That function updates the status
//! that it is given, and returns a [`Step`].

mod acquire;
mod attach;
mod errors;
mod eviction;
mod inputs;
mod nodes;
mod outcome;
mod ownership;
mod quota;
mod reading;
mod release;
mod reset;
mod settle;
mod stage;
mod status;
mod step;
#[cfg(test)]
mod tests;
mod track;
mod validate;
mod work;

use jiff::Timestamp;
use kube::ResourceExt;

use self::{
    inputs::Inputs,
    stage::Stage,
    status::set_phase,
    step::{Pace, Step},
};
pub use self::{
    inputs::{CachedView, Knowledge},
    quota::QuotaNews,
    step::{Next, Requeue},
};
use super::identity::Identity;
use crate::{
    admission::readings::Reading,
    api::{
        FINALIZER,
        conditions::FINISHED,
        has_finalizer, is_deleting,
        node::Node,
        reason::Reason,
        resource::QueuedResource,
        status::{Phase, Status},
    },
    migrate,
    policy::Policy,
};

/// The shell writes the status first, and takes the next step only if that succeeds.
#[derive(Debug)]
pub struct ResourceDecision {
    pub status: Status,
    pub next: Next,
    /// What wakes the object, if the reconcile ends here.
    pub requeue: Requeue,
    pub quota: QuotaNews,
    /// Present if Google has confirmed `status`.
    pub reading: Option<Reading>,
}

/// `identity` is `None` if the object has no project or zone to ask in.
pub fn decide(
    object: &QueuedResource,
    identity: Option<&Identity>,
    knowledge: Knowledge<'_>,
    policy: &Policy,
    now: Timestamp,
) -> ResourceDecision {
    let mut status = object.status.clone().unwrap_or_default();
    let inputs = identity.map(|identity| Inputs::new(object, identity, knowledge, policy, now));
    let (next, requeue, quota) = match &inputs {
        Some(inputs) => run_stages(inputs, &mut status),
        None => (without_a_location(object, &mut status, now), Requeue::default(), QuotaNews::default()),
    };
    let reading = inputs.and_then(|inputs| reading::of(&inputs, &status, quota));

    let letting_go = is_deleting(object) && (next == Next::RemoveFinalizer || !has_finalizer(object));
    if letting_go && object.finalizers().iter().all(|finalizer| finalizer == FINALIZER) {
        // The object is about to go, so a write would be wasted.
        return ResourceDecision { status: object.status.clone().unwrap_or_default(), next, requeue, quota, reading };
    }
    if letting_go {
        let message = "tpuq has let go. The object waits for other finalizers.";
        set_phase(&mut status, Phase::Deleting, &Reason::Deleting, message, now);
        status::clear_cloud_view(&mut status);
    }
    if status.phase.is_some() {
        fill_in(object, identity, knowledge.view, &mut status, now);
    }
    ResourceDecision { status, next, requeue, quota, reading }
}

/// For an object that Google keeps waiting: its next status, if it is Ready and the zone's list shows otherwise.
pub fn decide_while_waiting(
    object: &QueuedResource,
    identity: &Identity,
    knowledge: Knowledge<'_>,
    policy: &Policy,
    now: Timestamp,
) -> Option<Status> {
    let mut status = object.status.as_ref().filter(|status| status.phase == Some(Phase::Ready))?.clone();
    track::show_listed_loss(&Inputs::new(object, identity, knowledge, policy, now), &mut status);
    fill_in(object, Some(identity), knowledge.view, &mut status, now);
    (status.phase != Some(Phase::Ready)).then_some(status)
}

/// The life of an object. A stage that returns [`Step::Continue`] has moved it to a later one.
fn run_stages(inputs: &Inputs, status: &mut Status) -> (Next, Requeue, QuotaNews) {
    work::forget_a_backups_work(inputs, status);
    loop {
        let step = match Stage::of(inputs.object, status) {
            Stage::New => Step::Now(Next::AddFinalizer),
            Stage::Acquiring => acquire::acquire(inputs, status),
            Stage::Adopting => attach::adopt(inputs, status),
            Stage::Observing => attach::observe(inputs, status),
            Stage::Tracking => track::track(inputs, status),
            Stage::Releasing => release::release(inputs, status),
            Stage::Done if !is_deleting(inputs.object) && !status.has_ended() => {
                status::record_outcome(inputs, status, outcome::deleted_in_a_backup())
            }
            Stage::Done if inputs.view.has_a_stale_retain => Step::BackOff(Pace::Soon),
            Stage::Done => match work::await_closed_attempt(inputs, status)
                .filter(|_| has_finalizer(inputs.object) && status.release_time.is_some())
            {
                Some(step) => step,
                None => return (let_go(inputs.object), Requeue::default(), QuotaNews::default()),
            },
        };
        let is_in_line = matches!(step, Step::InLine(_));
        if let Some((next, requeue)) = step.schedule(inputs, status) {
            return (next, requeue, quota::news(inputs, status, is_in_line));
        }
    }
}

fn let_go(object: &QueuedResource) -> Next {
    if has_finalizer(object) { Next::RemoveFinalizer } else { Next::Requeue }
}

fn without_a_location(object: &QueuedResource, status: &mut Status, now: Timestamp) -> Next {
    if is_deleting(object) || status.release_time.is_some() {
        return let_go(object);
    }
    if !status.has_ended() {
        let problem = validate::unreadable_spec(object).unwrap_or_else(validate::no_project);
        set_phase(status, Phase::Blocked, &problem.reason, &problem.message, now);
    }
    Next::Requeue
}

/// The fields of status that are the same in every stage.
fn fill_in(
    object: &QueuedResource,
    identity: Option<&Identity>,
    view: &CachedView,
    status: &mut Status,
    now: Timestamp,
) {
    if let Some(published) = &view.published
        && !is_deleting(object)
    {
        published.set_condition(&mut status.conditions, now);
    }
    // A backup can be of an object that was being deleted.
    let is_no_longer_deleted = status.phase == Some(Phase::Deleting) && !is_deleting(object);
    let outcome = status.outcome.clone().filter(|_| is_no_longer_deleted);
    if let Some(outcome) = outcome.or_else(|| migrate::resource::misjudged_outcome(status)) {
        status::show_outcome(&object.spec, status, &outcome, now);
    }
    if let Some(outcome) = &status.outcome {
        status.conditions.set_true(FINISHED, outcome.reason.phase().into(), "Nothing more will run.", outcome.time);
    }
    if let Some(agent) = status.agent.as_mut().filter(|agent| agent.tpu_uid.is_empty()) {
        agent.tpu_uid = object.uid().unwrap_or_default();
    }
    let generation = object.metadata.generation.unwrap_or_default();
    status.observed_generation = Some(generation);
    status.conditions.set_observed_generation(generation);

    // An object that adopts or observes has no request in its spec, and keeps what Google showed.
    let request = &object.spec.request;
    if let Some(tier) = request.tier.named() {
        status.tier = Some(tier);
    }
    if let Some(accelerator) = request.node().and_then(Node::accelerator) {
        status.accelerator_type = Some(accelerator);
    }
    if let Some(identity) = identity
        && status.intent.is_some()
        && status.release_time.is_none()
    {
        status.impersonate = identity.target.location.impersonate.as_deref().map(Into::into);
    }
}
