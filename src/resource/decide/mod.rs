//! What to do next for one object. Pure: the shell supplies what was observed, and the time.

mod acquire;
mod attach;
mod ending;
mod ownership;
mod release;
#[cfg(test)]
mod tests;
mod track;

use std::hash::{DefaultHasher, Hash, Hasher};

use jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;

use super::{
    identity::Identity,
    memory::{Accepted, Memory, Observations, Progress},
};
use crate::{
    api::{
        FINALIZER,
        conditions::SYNCED,
        has_finalizer, is_deleting,
        node::Node,
        publish::PublishResult,
        resource::{Management, QueuedResource},
        status::{Outcome, OutcomeReason, Phase, Status},
        time::{after, earliest},
    },
    cloud::{
        Mutation,
        wire::RemoteResource,
        zone_cache::{Entry, ZoneView},
    },
    policy::Policy,
};

/// What other parts of the operator know that bears on this object.
#[derive(Clone, Debug, Default)]
pub struct CachedView {
    pub zone: ZoneView,
    /// Another object that holds the same cloud ID.
    pub holder: Option<String>,
    /// A namespace that is served but cannot be listed, and so may hide a holder. Only for `Adopt`.
    pub unread_namespace: Option<String>,
    /// When a request of ours in this project last went, and so freed quota.
    pub quota_freed_at: Option<Timestamp>,
    pub published: Option<PublishResult>,
}

#[derive(Clone, Copy)]
pub struct Observed<'a> {
    pub memory: &'a Memory,
    pub pass: &'a Observations,
    pub around: &'a CachedView,
}

/// The shell writes the status first, and takes the next step only if that succeeds.
#[derive(Debug)]
pub struct Decision {
    pub status: Status,
    pub next: Next,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Next {
    AddFinalizer,
    RemoveFinalizer,
    /// GET the request.
    Look,
    /// The same, with the terms that it was made on.
    Examine,
    LookAtNodes(Vec<String>),
    ReadOperation(Mutation),
    Mutation(Mutation),
    Rest(Rest),
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Rest {
    /// When to call Google again.
    pub retry_at: Option<Timestamp>,
    /// When a limit in the spec runs out.
    pub deadline: Option<Timestamp>,
    /// Whether the zone's poller should wake the object.
    pub watch: bool,
}

pub fn decide(
    object: &QueuedResource,
    identity: Option<&Identity>,
    observed: Observed<'_>,
    policy: &Policy,
    now: Timestamp,
) -> Decision {
    let mut status = starting_status(object, now);
    let deleting = is_deleting(object);
    let finished = status.release_time.is_some();
    let owner = is_owner(object, &status);
    let leaves_it = object.spec.retains() || !owner || identity.is_none() || !has_finalizer(object);
    let next = match identity {
        _ if finished || (deleting && leaves_it) => {
            if has_finalizer(object) {
                Next::RemoveFinalizer
            } else {
                Next::Rest(Rest::default())
            }
        }
        None => nowhere_to_ask(object, &mut status, now),
        Some(_) if !has_finalizer(object) && object.spec.management() != Management::Observe => Next::AddFinalizer,
        Some(identity) => {
            let Observed { memory, pass, around } = observed;
            let mut step = Step { object, identity, memory, pass, around, policy, now, status: &mut status };
            if !owner {
                step.attach()
            } else if deleting || step.status.outcome.is_some() {
                step.release()
            } else if step.status.name.is_some() {
                step.track()
            } else {
                step.acquire()
            }
        }
    };
    let letting_go = deleting && (next == Next::RemoveFinalizer || !has_finalizer(object));
    if letting_go && object.finalizers().iter().all(|finalizer| finalizer == FINALIZER) {
        // The object is about to go, so a write would be wasted.
        return Decision { status: object.status.clone().unwrap_or_default(), next };
    }
    if letting_go {
        enter(&mut status, Phase::Deleting, "Deleting", "tpuq has let go. The object waits for other finalizers.", now);
        status.conditions.remove(SYNCED);
        (status.state, status.nodes) = (None, vec![]);
    }
    if status.phase.is_some() {
        if let Some(report) = observed.around.published.as_ref().filter(|_| !deleting) {
            report.show(&mut status.conditions, now);
        }
        describe(object, &mut status);
        if let Some(identity) = identity.filter(|_| status.intent.is_some() && !finished) {
            status.impersonate = identity.target.location.impersonate.as_deref().map(Into::into);
        }
    }
    Decision { status, next }
}

/// Whether the object may change its request. An edit to `Adopt` is only a wish until status records it.
fn is_owner(object: &QueuedResource, status: &Status) -> bool {
    match object.spec.management() {
        Management::Create => true,
        Management::Adopt => status.management == Some(Management::Adopt),
        Management::Observe => false,
    }
}

fn starting_status(object: &QueuedResource, now: Timestamp) -> Status {
    let mut status = object.status.clone().unwrap_or_default();
    // An outcome is final even if this version cannot read which one it was.
    if status.unreadable.take().is_some_and(|unreadable| unreadable.fields.iter().any(|field| field == "outcome")) {
        end(
            &mut status,
            OutcomeReason::Failed,
            "The request ended in a way that this version of tpuq does not know.",
            now,
        );
    }
    status
}

fn describe(object: &QueuedResource, status: &mut Status) {
    let generation = object.metadata.generation.unwrap_or_default();
    status.observed_generation = Some(generation);
    status.conditions.observe(generation);
    let request = &object.spec.request;
    status.tier = request.tier.named().or(status.tier);
    status.accelerator_type = request.node().and_then(Node::accelerator).or(status.accelerator_type.take());
}

fn nowhere_to_ask(object: &QueuedResource, status: &mut Status, now: Timestamp) -> Next {
    let no_project = || {
        let fix = "The object names no project, and the operator has no default. Delete it, and apply it with \
                   spec.project.";
        ("NoProject", fix.to_owned())
    };
    let (reason, message) = acquire::unreadable(object).unwrap_or_else(no_project);
    if status.outcome.is_none() {
        enter(status, Phase::Blocked, reason, &message, now);
    }
    Next::Rest(Rest::default())
}

fn enter(status: &mut Status, phase: Phase, reason: &str, message: &str, now: Timestamp) {
    status.phase = Some(phase);
    status.conditions.summarize(phase.summary(), reason, message, now);
    status.message = status.conditions.leading().map(|condition| condition.message.clone());
}

fn end(status: &mut Status, ending: OutcomeReason, message: &str, now: Timestamp) {
    enter(status, ending.phase(), &format!("{ending:?}"), message, now);
    status.outcome = Some(Outcome { reason: ending, message: message.into(), time: now, while_queued: None });
    status.conditions.remove(SYNCED);
    status.nodes.clear();
}

/// One decision in the making. Its methods are the stages of an object's life.
struct Step<'a> {
    object: &'a QueuedResource,
    identity: &'a Identity,
    memory: &'a Memory,
    pass: &'a Observations,
    around: &'a CachedView,
    policy: &'a Policy,
    now: Timestamp,
    status: &'a mut Status,
}

/// How patiently to back off. Each pace doubles from its first delay to its last.
#[derive(Clone, Copy)]
enum Pace {
    /// Google is about to finish something.
    Soon,
    /// Something that passes by itself is in the way.
    Retry,
    /// A person has to act first.
    Slow,
}

impl<'a> Step<'a> {
    fn enter(&mut self, phase: Phase, reason: &str, message: &str) {
        enter(self.status, phase, reason, message, self.now);
    }

    fn is_owner(&self) -> bool {
        is_owner(self.object, self.status)
    }

    /// Writes the outcome, and goes on to remove what is left, if it is ours.
    fn conclude(&mut self, ending: OutcomeReason, message: &str) -> Next {
        let while_queued = self.was_seen_queued().then_some(true);
        end(self.status, ending, message, self.now);
        self.status.outcome.iter_mut().for_each(|outcome| outcome.while_queued = while_queued);
        if self.is_owner() { self.release() } else { Next::Rest(Rest::default()) }
    }

    /// Takes a request that a GET has shown to be ours as the object's one request.
    fn record(&mut self, found: &RemoteResource) {
        self.status.intent = Some(self.identity.intent());
        self.status.name = Some(found.name.clone());
        self.status.create_time = found.create_time;
        self.status.state = Some(found.state.clone());
    }

    /// The zone's last list, unless it began before we last read or changed the request ourselves.
    fn listed(&self) -> Option<&'a Entry> {
        let (started, entry) = self.around.zone.listed.as_ref()?;
        (Some(*started) > self.memory.touched_at).then_some(entry)
    }

    /// `call`, unless the object is still backing off.
    fn when_due(&self, call: Next) -> Next {
        let quota_freed = self.memory.quota_full_at.is_some_and(|full| self.around.quota_freed_at >= Some(full));
        match self.memory.retry_at {
            Some(retry_at) if self.now < retry_at && !quota_freed => self.rest(Some(retry_at)),
            _ => call,
        }
    }

    fn back_off(&self, pace: Pace) -> Next {
        let poll = self.policy.poll_interval;
        let (first, last) = match pace {
            Pace::Soon => (poll / 20, poll),
            Pace::Retry => (poll / 10, poll * 6),
            Pace::Slow => (poll / 2, poll * 30),
        };
        let delay = first.saturating_mul(1 << self.memory.retries.min(16)).min(last);
        // Jitter from a hash keeps objects that failed together apart, and this function pure.
        let mut hasher = DefaultHasher::new();
        (&self.identity.fingerprint, self.memory.retries).hash(&mut hasher);
        let percent = 75 + i32::try_from(hasher.finish() % 26).unwrap_or_default();
        self.rest(Some(after(self.now, delay * percent / 100)))
    }

    fn rest(&self, retry_at: Option<Timestamp>) -> Next {
        let running = self.status.outcome.is_none() && !is_deleting(self.object);
        let deadline = self.deadline().filter(|deadline| running && *deadline > self.now);
        Next::Rest(Rest {
            retry_at: retry_at.and(earliest([retry_at, deadline])),
            deadline,
            watch: self.status.name.is_some() && (self.is_owner() || self.status.state.is_some()),
        })
    }

    fn namespace(&self) -> &str {
        self.object.metadata.namespace.as_deref().unwrap_or_default()
    }

    fn deadline(&self) -> Option<Timestamp> {
        self.object.spec.deadline(self.status.active_time)
    }

    fn is_past_deadline(&self) -> bool {
        self.deadline().is_some_and(|deadline| deadline <= self.now)
    }

    /// From when on a GET that finds nothing proves that nothing will appear. A call without a clear
    /// answer may still land, and so may any call of the previous leader.
    fn settled_at(&self) -> Timestamp {
        let unseen_create = self.memory.create.as_ref().filter(|_| self.status.name.is_none());
        let doubts = [self.memory.unclear_at, unseen_create.map(|create| create.at), self.last_chance_to_create()];
        let last = doubts.into_iter().flatten().fold(self.policy.leader_since, Timestamp::max);
        after(last, self.policy.settle_time)
    }

    /// If two processes lead for a moment, neither knows the other's calls. But the object shows until
    /// when a create could have been sent.
    fn last_chance_to_create(&self) -> Option<Timestamp> {
        self.object.intent()?;
        // It is rounded down to the second.
        let deleted =
            self.object.metadata.deletion_timestamp.as_ref().map(|time| after(time.0, SignedDuration::from_secs(1)));
        earliest([self.status.create_time, self.status.outcome.as_ref().map(|outcome| outcome.time), deleted])
    }

    /// How an operation is going. One that never ends, or cannot be read, must not hold us for ever.
    fn progress_of(&self, call: &Accepted) -> Progress {
        let patience = (self.policy.poll_interval * 60).max(self.policy.settle_time);
        let overdue = call.progress == Progress::Running && self.now >= after(call.at, patience);
        if overdue { Progress::Forgotten } else { call.progress }
    }

    /// Our create, while its operation runs and its request has not been recorded.
    fn running_create(&self) -> Option<&'a Accepted> {
        self.memory.create.as_ref().filter(|it| self.status.name.is_none() && self.progress_of(it) == Progress::Running)
    }

    fn is_settled(&self) -> bool {
        self.pass.look.as_ref().is_some_and(|look| look.started >= self.settled_at())
    }
}
