//! The promises about runs, checked against how each script really ended.

use jiff::Timestamp;
use kube::ResourceExt;

use super::{
    set_oracle::{named, record},
    truth::{recorded, recorded_key},
    world::World,
};
use crate::{
    api::{
        is_deleting,
        resource::QueuedResource,
        script::ScriptState,
        set::QueuedResourceSet,
        set_status::{ReplicaStatus, SetStatus},
        status::{OutcomeReason, Status},
    },
    emulator::{journal::EmulatedResult, state::EmulatedState},
};

fn has_succeeded(slot: &ReplicaStatus) -> bool {
    slot.last_outcome.as_ref().is_some_and(|outcome| outcome.reason == OutcomeReason::Succeeded)
}

fn seeks_or_serves(slot: &ReplicaStatus) -> bool {
    slot.winner.is_some() || slot.race.is_some() || slot.waiting_since.is_some()
}

impl World {
    /// When an object records its outcome.
    pub fn judge_result(&self, object: &QueuedResource, status: &Status) {
        let truth = recorded_key(status).and_then(|key| self.oracle.borrow().truth.of(&key)?.script);
        let run = status.run.as_deref().cloned().unwrap_or_default();
        let is_true = match status.outcome.as_ref().map(|outcome| outcome.reason) {
            Some(OutcomeReason::Succeeded) => {
                run.state == ScriptState::Succeeded && truth == Some(EmulatedResult::Succeeded)
            }
            Some(OutcomeReason::RunFailed) => {
                let code = run.exit_code.and_then(|code| code.try_into().ok());
                run.state == ScriptState::Failed && truth.is_some() && truth == code.map(EmulatedResult::Failed)
            }
            _ => status.run.is_none() || run.state == ScriptState::Unknown,
        };
        self.require(is_true, || format!("no lie: the run of {} is {run:?}, and was {truth:?}", object.name_any()));
    }

    /// When the operator sends a delete.
    pub fn judge_keep(&self, object: &QueuedResource, status: &Status) {
        let Some(keep) = object.spec.run.as_ref().and_then(|run| run.keep_on_failure.as_ref()) else { return };
        let Some(outcome) = status.outcome.as_ref().filter(|it| it.reason == OutcomeReason::RunFailed) else { return };
        let has_passed = |time: Timestamp| time <= self.now();
        let is_over = has_passed(outcome.time + keep.get())
            || object.spec.deadline(status.active_time).is_some_and(has_passed)
            || is_deleting(object);
        let cloud = self.cloud.borrow();
        let is_active = recorded(&cloud, status).is_some_and(|(_, it)| it.state == EmulatedState::Active);
        let seems_active = status.state.as_ref().is_some_and(|state| state.state == "ACTIVE");
        self.require(is_over || !(is_active && seems_active), || {
            format!("no harm: {} is deleted during keepOnFailure", object.name_any())
        });
    }

    /// At each write of a set's status.
    pub fn judge_sweep(&self, set: &QueuedResourceSet, old: &SetStatus, new: &SetStatus) {
        for after in &new.slots {
            let before = old.slots.iter().find(|slot| slot.replica == after.replica);
            if before.is_some_and(has_succeeded) || has_succeeded(after) {
                self.require(has_succeeded(after) && after.stop.is_some() && !seeks_or_serves(after), || {
                    format!("no duplicate: replica {} has succeeded, and runs again", after.replica)
                });
            }
            // A replica that takes a child back has begun before.
            let is_new = named(set, after).iter().all(|child| self.stored::<QueuedResource>(child).is_none());
            if let Some(limit) = set.spec.parallelism
                && seeks_or_serves(after)
                && !before.is_some_and(seeks_or_serves)
                && is_new
            {
                let in_play =
                    new.slots.iter().filter(|slot| seeks_or_serves(slot) || self.record_holds_a_tpu(set, slot));
                self.require(in_play.count() <= limit.try_into().unwrap(), || {
                    format!("no waste: replica {} begins beyond parallelism", after.replica)
                });
            }
        }
        let succeeded = new.slots.iter().filter(|slot| has_succeeded(slot)).count();
        let is_counted = new.succeeded.unwrap_or_default() == i32::try_from(succeeded).unwrap();
        self.require(is_counted, || "no lie: status.succeeded is wrong".into());
    }

    fn record_holds_a_tpu(&self, set: &QueuedResourceSet, slot: &ReplicaStatus) -> bool {
        let record = record(set, slot).and_then(|record| self.stored::<QueuedResource>(&record));
        record.is_some_and(|record| record.status.as_ref().is_some_and(|status| status.release_time.is_none()))
    }
}
