//! The rows and reports for Runs. Their JSON is public.

use std::sync::Arc;

use jiff::Timestamp;
use kube::ResourceExt;
use serde::Serialize;
use serde_json::{Map, Value};

use super::{problems::Problem, run_problems};
use crate::{
    api::{
        assignment::EndReason,
        run::Run,
        run_status::{ChipSeconds, RunAttempt, RunPhase},
        set::Parameters,
        sweep::EntryRecord,
    },
    cli::runs::{SweepObjects, submitted_size},
};

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RunRow {
    pub namespace: String,
    /// `None` for an entry of a sweep whose Run is yet to be made, or was deleted after it had succeeded.
    pub object: Option<String>,
    pub pool: String,
    pub replica: Option<u32>,
    pub phase: Option<RunPhase>,
    pub reason: Option<EndReason>,
    pub attempts: i64,
    pub exit_code: Option<i32>,
    /// The `QueuedResource` of its last attempt, and that attempt's times.
    pub tpu: Option<String>,
    pub start_time: Option<Timestamp>,
    pub end_time: Option<Timestamp>,
    /// Of all its attempts that have ended.
    pub chip_seconds: Option<ChipSeconds>,
    /// The variables whose values are written in its spec.
    pub parameters: Parameters,
    pub result: Option<Map<String, Value>>,
    pub message: Option<String>,
}

/// A sweep that no set makes.
#[derive(Default, Serialize)]
pub struct SweepRow {
    pub namespace: String,
    pub object: String,
    pub runs: u32,
    pub pending: u32,
    pub running: u32,
    pub succeeded: u32,
    /// With those that were cancelled.
    pub failed: u32,
    /// Those that were submitted and do not exist: never made, or deleted since.
    pub missing: u32,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RunDetail {
    #[serde(flatten)]
    pub run: RunRow,
    /// Its last ten attempts.
    pub history: Vec<RunAttempt>,
    pub problems: Vec<Problem>,
}

impl RunRow {
    pub fn of(run: &Run) -> Self {
        let variables = run.spec.script.env.iter().flatten().filter(|variable| variable.value_from.is_none());
        let row = Self {
            namespace: run.namespace().unwrap_or_default(),
            object: Some(format!("run/{}", run.name_any())),
            pool: run.pool().into(),
            replica: run.number(),
            parameters: variables.map(|it| (it.name.clone(), it.value.clone().unwrap_or_default())).collect(),
            ..Self::default()
        };
        let Some(status) = &run.status else { return row };
        let attempt = status.attempts.last().filter(|_| status.phase != Some(RunPhase::Pending));
        Self {
            phase: status.phase,
            reason: status.reason,
            attempts: status.attempt_count.unwrap_or_default(),
            exit_code: status.exit_code,
            tpu: attempt.map(|attempt| attempt.tpu.clone()),
            start_time: attempt.and_then(|attempt| attempt.start_time),
            end_time: attempt.and_then(|attempt| attempt.end_time),
            chip_seconds: status.chip_seconds,
            result: status.result.clone(),
            message: status.message.clone(),
            ..row
        }
    }

    /// How long its last attempt has run.
    pub fn seconds(&self, now: Timestamp) -> Option<i64> {
        Some(self.end_time.unwrap_or(now).duration_since(self.start_time?).as_secs().max(0))
    }

    /// By number.
    pub fn of_sweep(sweep: &SweepObjects) -> Vec<Self> {
        let without_a_run = |entry: &EntryRecord| Self {
            namespace: sweep.set.as_ref().and_then(|set| set.namespace()).unwrap_or_default(),
            pool: sweep.name.clone(),
            replica: Some(entry.number),
            phase: Some(if entry.succeeded_with.is_some() { RunPhase::Succeeded } else { RunPhase::Pending }),
            ..Self::default()
        };
        let mut rows: Vec<_> = sweep.runs.iter().map(|run| Self::of(run)).collect();
        rows.extend(sweep.entries_without_a_run().into_iter().map(without_a_run));
        rows.sort_by_key(|row| row.replica);
        rows
    }

    /// Those that are not finished come first, and then the latest.
    pub fn of_each<'a>(runs: impl Iterator<Item = &'a Arc<Run>>) -> Vec<Self> {
        let mut rows: Vec<_> = runs.map(|run| Self::of(run)).collect();
        rows.sort_by_key(|row| match row.phase {
            Some(RunPhase::Running) => (0, None),
            Some(RunPhase::Pending) | None => (1, None),
            Some(_) => (2, Some(std::cmp::Reverse(row.end_time))),
        });
        rows
    }
}

impl SweepRow {
    pub fn of(namespace: &str, name: &str, runs: &[Arc<Run>]) -> Self {
        let mut row = Self { namespace: namespace.into(), object: format!("sweep/{name}"), ..Self::default() };
        for run in runs {
            row.runs += 1;
            match run.phase() {
                Some(RunPhase::Pending) | None => row.pending += 1,
                Some(RunPhase::Running) => row.running += 1,
                Some(RunPhase::Succeeded) => row.succeeded += 1,
                Some(RunPhase::Failed | RunPhase::Cancelled) => row.failed += 1,
            }
        }
        row.missing = submitted_size(runs).unwrap_or_default().saturating_sub(row.runs);
        row.runs += row.missing;
        row
    }
}

impl RunDetail {
    pub fn of(run: &Run, now: Timestamp) -> Self {
        let status = run.status.as_ref();
        Self {
            run: RunRow::of(run),
            history: status.map(|status| status.attempts.clone()).unwrap_or_default(),
            problems: run_problems::of_run(run, now).into_iter().collect(),
        }
    }
}
