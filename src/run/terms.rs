//! The script and the limits of a Run: its own, and those that come from its set.

use jiff::{SignedDuration, Timestamp};

use crate::api::{
    assignment::EndReason,
    run::Run,
    run_status::Spent,
    script::Script,
    set::{QueuedResourceSet, QueuedResourceSetSpec},
    status::OutcomeReason,
    time::{DurationSpec, TimeSpec},
};

#[derive(Clone, Copy)]
pub struct Terms<'a> {
    run: &'a Run,
    /// `None` if there is no such set.
    set: Option<&'a QueuedResourceSetSpec>,
}

impl<'a> Terms<'a> {
    pub fn of(run: &'a Run, set: Option<&'a QueuedResourceSet>) -> Self {
        Self { run, set: set.map(|set| &set.spec) }
    }

    /// The set, if the Run is one of its entries.
    pub fn sweep(self) -> Option<&'a QueuedResourceSetSpec> {
        self.set.filter(|set| set.has_run() && self.run.spec.entry.is_some())
    }

    /// Whether the set takes this Run. A sweep is the pool of its own Runs, and of no others.
    pub fn is_served(self) -> bool {
        self.set.is_some_and(|set| set.takes_runs() && set.has_run() == self.run.spec.entry.is_some())
    }

    pub fn script(self) -> &'a Script {
        self.sweep().and_then(|set| set.template.spec.run.as_deref()).unwrap_or(&self.run.spec.script)
    }

    /// Whether a script that has failed so, for the `failures`th time, runs again.
    pub fn retries(self, failures: i32, exit_code: Option<i32>) -> bool {
        let allowed = match self.sweep() {
            Some(set) => set.requeue.as_ref().and_then(|requeue| requeue.run_failures),
            None => self.run.spec.retries,
        };
        let is_picked = |codes: &Vec<i32>| exit_code.is_some_and(|code| codes.contains(&code));
        failures <= allowed.unwrap_or_default() && self.script().retry_on.as_ref().is_none_or(is_picked)
    }

    /// Whether `requeue.when` lets the Run go again after an interruption.
    pub fn requeues_on(self, reason: EndReason) -> bool {
        let Some(set) = self.set else { return true };
        let has_a_list = set.requeue.as_ref().is_some_and(|requeue| requeue.when.is_some());
        match reason {
            EndReason::Preempted => set.requeues_on(OutcomeReason::Preempted),
            // A script that deletes its own TPU would do so again.
            EndReason::Released => set.requeues_on(OutcomeReason::Released),
            // In a pool the TPU's time was not all this Run's.
            EndReason::Completed => set.requeues_on(OutcomeReason::Completed) || (!has_a_list && set.pool.is_some()),
            _ => true,
        }
    }

    pub fn is_within_requeue_limit(self, requeues: i64) -> bool {
        self.set.and_then(|set| set.requeue.as_ref()?.limit).is_none_or(|limit| requeues <= limit)
    }

    pub fn active_until(self) -> Option<Timestamp> {
        self.sweep()?.active_until.as_ref().map(TimeSpec::get)
    }

    /// What is left of a sweep's `maxActiveDuration`.
    pub fn time_left(self, spent: Spent) -> Option<SignedDuration> {
        let budget = self.sweep()?.max_active_duration.as_ref().map(DurationSpec::get)?;
        Some(budget.saturating_sub(SignedDuration::from_secs(spent.active_seconds)))
    }

    /// The time limit of a sweep that keeps the Run from starting.
    pub fn limit_reached(self, spent: Spent, now: Timestamp) -> Option<EndReason> {
        // Time is counted in whole seconds, so less than one is not worth a TPU.
        if spent.active_seconds > 0 && self.time_left(spent).is_some_and(|left| left.as_secs() < 1) {
            return Some(EndReason::MaxActiveDuration);
        }
        self.active_until().is_some_and(|time| time <= now).then_some(EndReason::ActiveUntil)
    }
}
