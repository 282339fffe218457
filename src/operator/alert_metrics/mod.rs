//! The gauges that the alerts read: what is wrong in each namespace, and for how long.
//!
//! They are worked out from the caches at each scrape, so a series goes when its cause does.

#[cfg(test)]
mod tests;

use std::{collections::HashMap, sync::Arc};

use jiff::Timestamp;
use kube::{Resource, ResourceExt};

use crate::{
    api::{
        conditions::{BUCKET_USABLE, Condition, QUIET, READY, STALLED, SYNCED},
        has_finalizer, is_deleting,
        key::ObjectKey,
        reason::Reason,
        resource::{Management, QueuedResource},
        run::Run,
        script::ScriptState,
        set::QueuedResourceSet,
        set_status::{SetPhase, SetStatus},
        status::{OutcomeReason, Phase, Status},
        time::{after, earliest},
    },
    metrics::{Labels, Metrics, zone_labels},
};

/// Values of the label `problem`.
#[derive(Clone, Copy, Debug)]
enum ProblemLabel {
    Blocked,
    NotSynced,
    Silent,
    BucketUnusable,
}

/// Values of the label `state`. Each is normal for a while, so its age is measured, and not its count.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum StateLabel {
    Waiting,
    Releasing,
    Unhealthy,
    Idle,
    Quiet,
    BelowReplicas,
    Updating,
}

#[derive(Default)]
pub struct AlertMetrics {
    /// Since when each replica that a rollout replaces has been seen so. Status has that time only for `Recreate`.
    updating_since: HashMap<(ObjectKey, i32), Timestamp>,
    /// When each set that is not Ready was last seen with the replicas that it promises. A pool is not Ready while any
    /// replica waits, even one above `minReplicas`.
    had_its_replicas_at: HashMap<ObjectKey, Timestamp>,
    /// Since when each object's script has been seen with the warning `NoOutput`. Only a Run's status has that time.
    quiet_since: HashMap<ObjectKey, Timestamp>,
}

impl AlertMetrics {
    pub fn refresh(
        &mut self,
        metrics: &Metrics,
        resources: &[Arc<QueuedResource>],
        sets: &[Arc<QueuedResourceSet>],
        runs: &[Arc<Run>],
        now: Timestamp,
    ) {
        metrics.problems.clear();
        metrics.oldest_age.clear();
        metrics.zone_oldest_wait.clear();
        metrics.namespace_fallback_replicas.clear();
        let mut scrape = Scrape { metrics, oldest: HashMap::new(), now };
        let last = std::mem::take(self);
        for object in resources {
            scrape.resource(object);
            scrape.age(object.as_ref(), StateLabel::Quiet, self.quiet_since(&last, object, now));
        }
        for run in runs {
            scrape.run(run);
        }
        for set in sets.iter().map(Arc::as_ref).filter(|set| !is_deleting(*set)) {
            let Some(status) = &set.status else { continue };
            scrape.set(set, status);
            if !set.spec.is_suspended() {
                scrape.age(set, StateLabel::Updating, self.updating_since(&last, set, status, now));
                scrape.age(set, StateLabel::BelowReplicas, self.below_its_replicas_since(&last, set, status, now));
            }
        }
        for ((namespace, state), since) in scrape.oldest {
            let labels = vec![("namespace", namespace.into()), ("state", format!("{state:?}"))];
            metrics.oldest_age.get_or_create(&labels).set(now.duration_since(since).as_secs());
        }
    }

    fn quiet_since(&mut self, last: &Self, object: &QueuedResource, now: Timestamp) -> Option<Timestamp> {
        let assignment = object.status.as_ref()?.assignment.as_deref().filter(|it| it.end.is_none())?;
        assignment.warning.as_ref().filter(|warning| warning.reason == Reason::NoOutput)?;
        let key = ObjectKey::of(object);
        let since = last.quiet_since.get(&key).copied().unwrap_or(now);
        self.quiet_since.insert(key, since);
        Some(since)
    }

    fn updating_since(
        &mut self,
        last: &Self,
        set: &QueuedResourceSet,
        status: &SetStatus,
        now: Timestamp,
    ) -> Option<Timestamp> {
        let mut oldest = None;
        for slot in status.slots.iter().filter(|slot| slot.updating == Some(true)) {
            let replica = (ObjectKey::of(set), slot.replica);
            let since = last.updating_since.get(&replica).copied().or(slot.waiting_since).unwrap_or(now);
            self.updating_since.insert(replica, since);
            oldest = earliest([oldest, Some(since)]);
        }
        oldest
    }

    fn below_its_replicas_since(
        &mut self,
        last: &Self,
        set: &QueuedResourceSet,
        status: &SetStatus,
        now: Timestamp,
    ) -> Option<Timestamp> {
        let not_ready_since = status.conditions.get(READY).filter(|it| !it.is_true())?.last_transition_time;
        let key = ObjectKey::of(set);
        if !is_below_its_replicas(set, status) {
            self.had_its_replicas_at.insert(key, now);
            return None;
        }
        let since = last.had_its_replicas_at.get(&key).map_or(not_ready_since, |time| not_ready_since.max(*time));
        self.had_its_replicas_at.insert(key, since);
        Some(since).max(set.spec.template.spec.request.window_opens(not_ready_since))
    }
}

struct Scrape<'a> {
    metrics: &'a Metrics,
    /// By namespace.
    oldest: HashMap<(&'a str, StateLabel), Timestamp>,
    now: Timestamp,
}

impl<'a> Scrape<'a> {
    fn resource(&mut self, object: &'a QueuedResource) {
        let Some(status) = &object.status else { return };
        let is_observer = status.is_observer() || object.spec.management() == Management::Observe;
        if !is_observer && has_finalizer(object) && status.release_time.is_none() {
            self.age(object, StateLabel::Releasing, release_due(object, status));
        }
        if status.outcome.is_some() {
            return;
        }
        self.problem(object, ProblemLabel::NotSynced, status.conditions.get(SYNCED).filter(|it| !it.is_true()));
        if is_deleting(object) {
            return;
        }
        match status.phase {
            Some(Phase::Blocked) => self.problem(object, ProblemLabel::Blocked, status.conditions.primary()),
            Some(Phase::Unhealthy) => {
                self.age(object, StateLabel::Unhealthy, status.conditions.get(READY).map(|it| it.last_transition_time));
            }
            Some(Phase::Pending | Phase::Queued | Phase::Provisioning) if !is_observer => self.wait(object, status),
            _ => {}
        }
        if status.run.as_ref().is_some_and(|run| run.state == ScriptState::Unknown) {
            self.count(object, ProblemLabel::Silent, &Reason::AgentSilent);
        }
        self.age(object, StateLabel::Idle, status.agent.as_ref().filter(|it| it.idle).and_then(|it| it.idle_since));
    }

    fn wait(&mut self, object: &'a QueuedResource, status: &Status) {
        let Some(made) = object.creation_timestamp().map(|time| time.0) else { return };
        if let Some(active) = status.active_time {
            // Its nodes have never been usable, and it bills already.
            return self.age(object, StateLabel::Unhealthy, Some(active));
        }
        let opens = object.spec.request.window_opens(status.create_time.unwrap_or(made));
        self.age(object, StateLabel::Waiting, earliest([Some(made), status.create_time]).max(opens));
        if let (Some(created), Some(intent), Some(accelerator)) =
            (status.create_time, &status.intent, &status.accelerator_type)
        {
            let waited = self.now.duration_since(created.max(opens.unwrap_or(created))).as_secs();
            let labels = zone_labels(intent.zone.as_str(), accelerator, status.tier);
            let oldest = self.metrics.zone_oldest_wait.get_or_create(&labels);
            oldest.set(oldest.get().max(waited));
        }
    }

    fn set(&mut self, set: &'a QueuedResourceSet, status: &SetStatus) {
        self.problem(set, ProblemLabel::Blocked, status.conditions.get(STALLED));
        if let Some(replicas) = status.fallback_replicas {
            self.metrics.namespace_fallback_replicas.get_or_create(&namespace_label(set)).inc_by(replicas.into());
        }
        if set.spec.is_suspended() {
            return;
        }
        // A replica that Google keeps refusing has only young children.
        let seeking = status.slots.iter().filter(|slot| slot.winner.is_none() && slot.failures.is_some());
        for since in seeking.filter_map(|slot| slot.waiting_since) {
            self.age(set, StateLabel::Waiting, Some(since).max(set.spec.template.spec.request.window_opens(since)));
        }
    }

    fn run(&mut self, run: &'a Run) {
        let Some(conditions) = run.status.as_ref().map(|status| &status.conditions) else { return };
        if !run.is_finished() {
            self.problem(run, ProblemLabel::Blocked, conditions.get(STALLED));
        }
        let quiet = conditions.get(QUIET);
        let quiet_since = quiet.filter(|it| it.reason == Reason::NoOutput).map(|it| it.last_transition_time);
        self.age(run, StateLabel::Quiet, quiet_since);
        self.problem(run, ProblemLabel::Silent, quiet.filter(|it| it.reason == Reason::AgentSilent));
        self.problem(run, ProblemLabel::BucketUnusable, conditions.get(BUCKET_USABLE).filter(|it| !it.is_true()));
    }

    fn problem(&self, object: &impl Resource, problem: ProblemLabel, shown: Option<&Condition>) {
        if let Some(condition) = shown {
            self.count(object, problem, &condition.reason);
        }
    }

    fn count(&self, object: &impl Resource, problem: ProblemLabel, reason: &Reason) {
        // A backup's status can hold any text.
        let reason = if matches!(reason, Reason::Other(_)) { "Other".into() } else { reason.to_string() };
        let mut labels = namespace_label(object);
        labels.extend([("problem", format!("{problem:?}")), ("reason", reason)]);
        self.metrics.problems.get_or_create(&labels).inc();
    }

    /// A state that begins in the future has no age yet.
    fn age(&mut self, object: &'a impl Resource, state: StateLabel, since: Option<Timestamp>) {
        if let Some(since) = since.filter(|since| *since <= self.now) {
            let namespace = object.meta().namespace.as_deref().unwrap_or_default();
            let oldest = self.oldest.entry((namespace, state)).or_insert(since);
            *oldest = since.min(*oldest);
        }
    }
}

fn namespace_label(object: &impl Resource) -> Labels {
    vec![("namespace", object.namespace().unwrap_or_default())]
}

/// Since when the request should be gone. A TPU that `keepOnFailure` holds is due only when that has run out.
fn release_due(object: &QueuedResource, status: &Status) -> Option<Timestamp> {
    let ended = status.outcome.as_ref().map(|outcome| {
        let keep = object.spec.run.as_ref().and_then(|run| run.keep_on_failure.as_ref());
        match keep {
            Some(keep) if outcome.reason == OutcomeReason::RunFailed => {
                let limit = object.deadline(status.active_time).unwrap_or(Timestamp::MAX);
                after(outcome.time, keep.get()).min(limit).max(outcome.time)
            }
            _ => outcome.time,
        }
    });
    earliest([ended, object.metadata.deletion_timestamp.as_ref().map(|time| time.0)])
}

/// A pool promises only `minReplicas`, and a sweep no number of TPUs at all.
fn is_below_its_replicas(set: &QueuedResourceSet, status: &SetStatus) -> bool {
    if set.spec.has_run() {
        return false;
    }
    match &set.spec.pool {
        Some(pool) => {
            let most = i32::try_from(set.spec.most_tpus()).unwrap_or(i32::MAX);
            status.ready_replicas.unwrap_or_default() < pool.min_replicas.unwrap_or_default().min(most)
        }
        None => status.slots.iter().any(|slot| matches!(slot.phase, Some(SetPhase::Waiting | SetPhase::Degraded))),
    }
}
