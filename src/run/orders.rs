//! What a TPU's pool and its Runs want of it. The TPU's controller reads this, and only that controller calls Google.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;

use super::{index::RunIndex, terms::Terms};
use crate::api::{
    assignment::{Assignment, EndReason, Task},
    digest,
    entries::run_name,
    is_deleting,
    resource::QueuedResource,
    retry_request,
    run::Run,
    run_status::RunAttempt,
    script::Script,
    set::{QueuedResourceSet, UpdateType},
    time::{DurationSpec, after},
};

/// From the caches, which may lag.
#[derive(Clone, Debug, Default)]
#[expect(clippy::struct_excessive_bools, reason = "independent facts")]
pub struct Orders {
    pub pool: Option<Arc<QueuedResourceSet>>,
    /// Whether the pool's status names the TPU as the winner of its race.
    pub has_won: bool,
    /// The Run that waits for the TPU to take it.
    pub offer: Option<Arc<Run>>,
    /// The Run that has the TPU's last assignment as its open attempt.
    pub holder: Option<Arc<Run>>,
    /// Whether the TPU was found with an assignment that its Run has yet to hear of.
    pub awaits_take_up: bool,
    /// Whether it was found running a script whose Run has finished since, or is now another script.
    pub is_superseded: bool,
    /// Whether its pool has been deleted under `Retain`. The Runs that go with the pool then stop no script.
    pub is_left_running: bool,
}

/// When to stop a script.
#[derive(Clone, Copy, Debug, Default)]
pub struct StopRules {
    /// Stop it now.
    pub now: Option<EndReason>,
    pub timeout: Option<SignedDuration>,
    pub stall_timeout: Option<SignedDuration>,
    pub max_active_until: Option<Timestamp>,
    pub active_until: Option<Timestamp>,
}

impl StopRules {
    pub fn of(script: &Script) -> Self {
        let (timeout, stall_timeout) = (script.timeout.as_ref(), script.stall_timeout.as_ref());
        Self {
            timeout: timeout.map(DurationSpec::get),
            stall_timeout: stall_timeout.map(DurationSpec::get),
            ..Self::default()
        }
    }
}

impl Orders {
    pub fn for_tpu(tpu: &QueuedResource, pool: Option<Arc<QueuedResourceSet>>, runs: &RunIndex) -> Self {
        let assignment = tpu.assignment();
        let pool =
            pool.filter(|set| tpu.owner_references().iter().all(|it| Some(&it.uid) == set.metadata.uid.as_ref()));
        let is_left_running = tpu.spec.retains() && pool.as_ref().is_none_or(|set| is_deleting(&**set));
        let mut orders = Self { pool, is_left_running, ..Self::default() };
        for run in runs.holders(tpu.metadata.uid.as_deref().unwrap_or_default()) {
            if assignment.is_some_and(|assignment| holds(&run, assignment)) {
                orders.holder = Some(run);
            } else if run.open_attempt().is_some_and(|it| it.after == assignment.map_or(0, |last| last.number)) {
                orders.offer = Some(run);
            }
        }
        if let Some(set) = &orders.pool {
            let mut slots = set.status.iter().flat_map(|status| &status.slots);
            orders.has_won = slots.any(|slot| slot.winner.is_some() && slot.current == tpu.metadata.name);
            let name = assignment.and_then(|assignment| assignment.run.as_deref());
            let mut run = name.and_then(|name| runs.find(&tpu.namespace().unwrap_or_default(), name));
            // Such a Run is about to be deleted and made again, and its end says nothing about the script.
            run.take_if(|run| run.spec.entry.is_some() && run.is_of_another_set_than(set));
            orders.awaits_take_up = assignment.is_some_and(|it| awaits_take_up(it, set, run.as_deref()));
            orders.is_superseded =
                run.is_some() && !orders.awaits_take_up && assignment.is_some_and(|it| it.run_uid.is_none());
        }
        orders
    }

    /// The script of the pool's setup.
    pub fn setup(&self) -> Option<Script> {
        let text = self.pool.as_ref()?.spec.pool.as_ref()?.setup.clone()?;
        Some(Script { script: Some(text.into()), ..Script::default() })
    }

    /// For a Run's attempt whose assignment was made at this time.
    pub fn stop_rules(&self, run: &Run, assigned_at: Timestamp) -> StopRules {
        let terms = Terms::of(run, self.pool.as_deref());
        let status = run.status.as_ref();
        let is_outdated = terms.sweep().is_some_and(|set| {
            set.update_type() == UpdateType::Recreate
                && status.and_then(|status| status.revision.as_ref()).is_some_and(|it| *it != set.template_digest())
        });
        let now = if run.is_cancelled() || (is_deleting(run) && !self.is_left_running) {
            Some(EndReason::Cancelled)
        } else {
            is_outdated.then_some(EndReason::Withdrawn)
        };
        let time_left = terms.time_left(status.and_then(|status| status.spent).unwrap_or_default());
        StopRules {
            now,
            max_active_until: time_left.map(|left| after(assigned_at, left)),
            active_until: terms.active_until(),
            ..StopRules::of(terms.script())
        }
    }
}

/// Whether the assignment is the Run's open attempt.
pub fn holds(run: &Run, assignment: &Assignment) -> bool {
    let is_named = assignment.run.is_none() || assignment.run == run.metadata.name;
    is_named && run.open_attempt().is_some_and(|attempt| assignment.is_attempt(&run.uid().unwrap_or_default(), attempt))
}

/// Whether a TPU that was found running a Run, as after a lost cluster, has to keep the result until that Run has it.
pub fn awaits_take_up(assignment: &Assignment, set: &QueuedResourceSet, run: Option<&Run>) -> bool {
    if assignment.task != Task::Run || assignment.run_uid.is_some() {
        return false;
    }
    let Some(run) = run else {
        // A sweep may not have made the Run yet.
        let Some(sweep) = set.status.as_ref().and_then(|status| status.sweep.as_ref()) else {
            return set.spec.has_run();
        };
        let mut unfinished = sweep.entries.iter().filter(|entry| entry.succeeded_with.is_none());
        return unfinished.any(|entry| Some(run_name(&set.name_any(), &entry.id)) == assignment.run);
    };
    may_take_up(run, assignment) && Terms::of(run, Some(set)).is_served()
}

/// A Run of the same name may be another script. In a sweep the name comes from the values, and the set counts the rest.
pub fn may_take_up(run: &Run, assignment: &Assignment) -> bool {
    let status = run.status.as_ref();
    let mut attempts = status.iter().flat_map(|status| &status.attempts);
    let digest = status.and_then(|status| status.script_digest.as_ref());
    // An earlier Run of this name has taken it up, and was cancelled.
    let is_cancelled = assignment.end.as_ref().is_some_and(|end| end.reason == EndReason::Cancelled);
    let is_known = attempts.any(|attempt| {
        (&attempt.tpu_uid, attempt.after) == (&assignment.tpu_uid, assignment.after)
            || has_the_end_of(attempt, assignment)
    });
    !(run.is_finished() || is_cancelled || is_known)
        && (run.spec.entry.is_some() || digest.is_none_or(|digest| *digest == assignment.script_digest))
}

/// Whether the attempt has recorded how this script ended, from an earlier object of the TPU. `GivenBack` may only mean that
/// the object went.
fn has_the_end_of(attempt: &RunAttempt, found: &Assignment) -> bool {
    // An attempt that was itself taken up does not give the script's ID.
    let is_the_same = Assignment::id_for(&attempt.tpu_uid, attempt.after.saturating_add(1)) == found.id
        || (attempt.start_time.is_some() && attempt.start_time == found.start_time);
    is_the_same && attempt.reason.is_some_and(|reason| reason != EndReason::GivenBack)
}

/// Changes when the setup is to be tried anew.
pub fn setup_revision(set: &QueuedResourceSet) -> String {
    let script = set.spec.pool.as_ref().and_then(|pool| pool.setup.as_deref());
    digest(&format!("{script:?} {:?}", retry_request(set)), 8)
}

/// Changes with any edit, and with a request for a retry.
pub fn edit_revision(set: &QueuedResourceSet) -> String {
    digest(&format!("{:?} {:?}", set.metadata.generation, retry_request(set)), 8)
}
