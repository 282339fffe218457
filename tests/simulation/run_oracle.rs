//! What Runs, sweeps and a `QueuedResource` with a run say, checked against how each script really ended.

use std::{collections::BTreeSet, sync::Arc};

use jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;

use super::{
    api::{Api, Stored, Table, path},
    once::{RunHistory, entries, request_of},
    set_oracle::winner,
    truth::{recorded, recorded_key},
    world::World,
};
use crate::{
    api::{
        assignment::EndReason,
        is_deleting,
        resource::QueuedResource,
        retry_request,
        run::Run,
        run_status::{RunPhase, RunStatus},
        script::ScriptState,
        set::QueuedResourceSet,
        set_status::{SetPhase, SetStatus},
        status::{OutcomeReason, Status},
    },
    emulator::{
        journal::{EmulatedResult, ScriptRecord},
        state::EmulatedState,
    },
};

fn has_failed_with(record: &ScriptRecord, code: Option<i32>) -> bool {
    record.exit_codes.iter().any(|it| *it != 0 && Some(i32::from(*it)) == code)
}

impl World {
    /// When an object records its outcome.
    pub fn judge_result(&self, object: &QueuedResource, status: &Status) {
        let key = recorded_key(status);
        let last = self.scripts(|_, it| it.task == "own" && Some(request_of(it)) == key).pop().map(|(_, it)| it);
        let truth = last.as_ref().and_then(|it| it.result);
        let run = status.run.as_deref().cloned().unwrap_or_default();
        let reason = status.assignment.as_ref().and_then(|it| it.end.as_ref()).map(|end| end.reason);
        let is_true = match status.outcome.as_ref().map(|outcome| outcome.reason) {
            Some(OutcomeReason::Succeeded) => {
                run.state == ScriptState::Succeeded && truth == Some(EmulatedResult::Succeeded)
            }
            Some(OutcomeReason::RunFailed) if reason == Some(EndReason::ExitCode) => {
                run.state == ScriptState::Failed && last.is_some_and(|it| has_failed_with(&it, run.exit_code))
            }
            Some(OutcomeReason::RunFailed) => run.state == ScriptState::Failed,
            _ => run.state != ScriptState::Succeeded || truth == Some(EmulatedResult::Succeeded),
        };
        self.require(is_true, || format!("no lie: the run of {} is {run:?}, and was {truth:?}", object.name_any()));
    }

    /// When the operator sends a delete.
    pub fn judge_keep(&self, object: &QueuedResource, status: &Status) {
        let Some(keep) = object.spec.run.as_ref().and_then(|run| run.keep_on_failure.as_ref()) else { return };
        let Some(outcome) = status.outcome.as_ref().filter(|it| it.reason == OutcomeReason::RunFailed) else { return };
        let has_passed = |time: Timestamp| time <= self.now();
        let is_over = has_passed(outcome.time + keep.get())
            || object.spec.limits().deadline(status.active_time).is_some_and(has_passed)
            || status.eviction.is_some()
            || is_deleting(object);
        let cloud = self.cloud.borrow();
        let is_active = recorded(&cloud, status).is_some_and(|(_, it)| it.state == EmulatedState::Active);
        let seems_active = status.state.as_ref().is_some_and(|state| state.state == "ACTIVE");
        self.require(is_over || !(is_active && seems_active), || {
            format!("no harm: {} is deleted during keepOnFailure", object.name_any())
        });
    }

    /// At each write of a set's status.
    pub fn judge_pool_status(&self, set: &QueuedResourceSet, status: &SetStatus) {
        let winners = status.slots.iter().filter_map(|slot| self.history_of(&winner(set, slot)?).uid);
        for uid in winners {
            let oracle = &mut *self.oracle.borrow_mut();
            oracle.work.winners.extend(oracle.request_of.get(&uid).cloned());
        }
        if set.spec.takes_runs() && status.phase == Some(SetPhase::Completed) {
            self.require(set.spec.has_run(), || format!("no lie: the pool {} is complete", path(set)));
            self.judge_complete_sweep(set);
        }
    }

    /// When a sweep's status says that it is complete. Each entry has succeeded, and one at least with the present script.
    fn judge_complete_sweep(&self, set: &QueuedResourceSet) {
        let prefix = format!("{}-", path(set));
        let successes = self.scripts(|start, record| {
            start.run.as_ref().is_some_and(|run| run.starts_with(&prefix))
                && record.result == Some(EmulatedResult::Succeeded)
        });
        for (value, count) in entries(set) {
            let of_value = successes.iter().filter(|(_, record)| record.variables.get("LR") == value.as_ref());
            let runs: BTreeSet<_> = of_value.map(|(start, _)| &start.run).collect();
            self.require(runs.len() >= count, || format!("no lie: {} is complete without LR={value:?}", path(set)));
        }
        let script = set.spec.template.spec.run.as_ref().and_then(|run| run.script.as_deref());
        let has_run_it = successes.iter().any(|(_, record)| Some(&record.script) == script);
        self.require(has_run_it || entries(set).values().all(|count| *count == 0), || {
            format!("no lie: {} is complete, and its script has never succeeded", path(set))
        });
    }

    /// When a Run's status first says that it has finished.
    fn judge_finish(&self, run: &Run, status: &RunStatus, history: &RunHistory) {
        let scripts = self.scripts(|start, it| start.run == Some(path(run)) && it.start >= history.restarted_at);
        // A restored Run's attempt may be older than the last script of its name.
        let output = serde_json::json!(status.attempts.last())["output"].to_string();
        // Without a bucket, only its TPU and its start tell which script it was.
        let is_found_by_its_start = |it: &ScriptRecord| {
            status.attempts.last().is_some_and(|attempt| {
                attempt.output.is_none()
                    && it.request.id.starts_with(&format!("{}-tq", attempt.tpu))
                    && attempt.start_time.is_some_and(|time| time.as_second() == it.start.as_second())
            })
        };
        let own = scripts.iter().rfind(|(_, it)| output.contains(&it.assignment_id) || is_found_by_its_start(it));
        let last = own.or(scripts.last()).map(|(_, record)| record);
        let own_script = self.pool_of(run).and_then(|set| set.spec.template.spec.run.clone());
        let script = own_script.as_deref().filter(|_| run.spec.entry.is_some()).unwrap_or(&run.spec.script);
        let is_true = match (status.phase, status.reason) {
            (Some(RunPhase::Succeeded), _) => {
                last.is_some_and(|it| it.result == Some(EmulatedResult::Succeeded)) || self.may_be_recorded(run, script)
            }
            (Some(RunPhase::Cancelled), _) => history.was_cancelled || is_deleting(run),
            (_, Some(EndReason::ExitCode)) => {
                let failures = scripts.iter().filter(|(_, it)| it.result != Some(EmulatedResult::Succeeded)).count();
                last.is_some_and(|it| has_failed_with(it, status.exit_code))
                    && failures > run.spec.retries.unwrap_or_default().try_into().unwrap()
            }
            (_, Some(EndReason::TimedOut)) if run.spec.entry.is_none() => {
                // Reports give times in whole seconds.
                let limit = script.timeout.as_ref().map(|it| it.get() - SignedDuration::from_secs(1));
                last.zip(limit).is_some_and(|(it, limit)| it.start + limit <= self.now())
            }
            _ => true,
        };
        self.require(is_true, || {
            format!("no lie: {} is {:?} for {:?}, after {last:?}", path(run), status.phase, status.reason)
        });
    }

    fn is_retained(&self, tpu_uid: &str) -> bool {
        self.oracle.borrow().recovery.retained.contains(tpu_uid)
    }

    /// A person has asked for `Retain`, if too late for it to be certain, and the TPU has got it.
    fn has_got_retain(&self, tpu_uid: &str) -> bool {
        let was_asked_for = self.oracle.borrow().recovery.may_be_retained.contains(tpu_uid);
        was_asked_for && self.by_uid(tpu_uid).is_none_or(|tpu| tpu.spec.retains())
    }

    /// At each write of a TPU's status. A set that is deleted with `Retain` stops no script.
    pub fn judge_stop(&self, tpu: &QueuedResource, old: &Status, new: &Status) {
        let is_stopped = |status: &Status| status.assignment.as_ref().is_some_and(|it| it.stop_time.is_some());
        let Some(assignment) = new.assignment.as_ref().filter(|_| is_stopped(new) && !is_stopped(old)) else { return };
        let Some(run) = assignment.run_uid.as_ref().map(|uid| self.oracle.borrow().work.runs[uid].clone()) else {
            return;
        };
        let is_called_off = assignment
            .end
            .as_ref()
            .is_some_and(|end| matches!(end.reason, EndReason::Cancelled | EndReason::GivenBack));
        let was_asked = run.was_cancelled || run.was_deleted_by_hand || run.was_deleted_by_its_sweep;
        self.require(!is_called_off || was_asked || !self.is_retained(&tpu.uid().unwrap()), || {
            format!("no harm: {} is retained, and stops its script", path(tpu))
        });
    }

    fn judge_run_removal(&self, run: &Run) {
        let running = self.scripts(|start, record| start.run_uid == run.uid() && record.end.is_none());
        let running: Vec<_> = running
            .iter()
            .filter(|(start, _)| !self.is_retained(&start.tpu_uid) && !self.has_got_retain(&start.tpu_uid))
            .collect();
        self.require(running.is_empty(), || format!("once: {} is gone, and its script still runs", path(run)));
    }
}

impl Stored for Run {
    fn table(api: &mut Api) -> &mut Table<Self> {
        &mut api.runs
    }

    fn cached(run: Arc<Self>) -> Arc<Self> {
        Arc::new(crate::run::trim(Arc::unwrap_or_clone(run)))
    }

    fn keep_unseen(&mut self, saw: &Self, stored: &Self) {
        if let (Some(new), Some(saw), Some(stored)) = (&mut self.status, &saw.status, &stored.status)
            && new.outputs == saw.outputs
        {
            new.outputs.clone_from(&stored.outputs);
        }
    }

    fn judge(world: &World, old: Option<&Self>, new: Option<&Self>) {
        world.oracle.borrow_mut().activity += 1;
        let Some(run) = new else {
            let old = old.unwrap();
            world.log(|| format!("cluster: Run {} is gone", path(old)));
            if !world.is_destroying.get() {
                world.judge_run_removal(old);
            }
            return;
        };
        let (old, now) = (old.filter(|old| old.uid() == run.uid()), world.now());
        let mut oracle = world.oracle.borrow_mut();
        let new_history = RunHistory { created: now, ..RunHistory::default() };
        let history = oracle.work.runs.entry(run.uid().unwrap()).or_insert(new_history);
        if old.and_then(Run::phase) == Some(RunPhase::Running) {
            history.time_running += now.duration_since(history.changed_at);
        }
        history.changed_at = now;
        history.was_cancelled |= run.is_cancelled();
        if is_deleting(run) && old.is_some_and(|old| !is_deleting(old)) {
            history.was_deleted_by_its_sweep = world.pool_of(run).is_some_and(|set| !is_deleting(&*set));
        }
        if old.is_some_and(|old| retry_request(old) != retry_request(run)) {
            history.retried_at = Some(now);
        }
        let was_finished = old.is_some_and(Run::is_finished);
        if was_finished && !run.is_finished() {
            history.restarted_at = history.finished_in_backup_at.take().unwrap_or(now);
        }
        let history = history.clone();
        drop(oracle);
        world.record_safe_success(old, run);
        world.log(|| {
            let status = run.status.clone().unwrap_or_default();
            let (reason, attempt) = (status.conditions.reason(), serde_json::json!(status.attempts.last()));
            let deleting = if is_deleting(run) { " deleting" } else { "" };
            format!("cluster: Run {} {:?}{deleting} {:?} {reason:?} {attempt}", path(run), run.uid(), status.phase)
        });
        if let Some(status) = run.status.as_ref().filter(|_| run.is_finished() && !was_finished && old.is_some()) {
            world.judge_finish(run, status, &history);
        }
    }
}
