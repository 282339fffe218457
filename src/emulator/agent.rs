//! tpuq's agent on one VM, without a process: it takes assignments and makes reports, as a function of the time.

use std::{collections::BTreeSet, num::NonZeroU32};

use base64::{Engine, prelude::BASE64_STANDARD};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{
    agent_storage::AgentUploads,
    assignment::{EmulatedAction, EmulatedAssignment},
    journal::{EmulatedResult, ScriptJournal},
    later,
    settings::{ReportSettings, RunPlan, WorkerIndex},
};

const REPORT_SECONDS: i64 = 60;
const LARGEST_RESULT: usize = 2048;

/// It is all on the VM's disk, but for `boot`.
#[derive(Clone, Debug, Default)]
pub(super) struct EmulatedAgent {
    /// Unset while the agent is not running.
    boot: Option<String>,
    pub highest_number: u64,
    succeeded_once: BTreeSet<String>,
    last: Option<EmulatedScript>,
    /// The `time` of the report of the last change.
    changed: i64,
    repeat_seconds: Option<NonZeroU32>,
    pub uploads: AgentUploads,
    pub next_upload: Option<Timestamp>,
    pub bucket_error: Option<String>,
}

#[derive(Clone, Debug)]
struct EmulatedScript {
    assignment: EmulatedAssignment,
    start: Option<Timestamp>,
    is_silent: bool,
    progress: ScriptProgress,
}

#[derive(Clone, Copy, Debug)]
enum ScriptProgress {
    /// `record` is its serial in the journal. It hangs if it has no `ending`.
    Running {
        record: u64,
        ending: Option<(Timestamp, EmulatedResult)>,
        stop_seconds: f64,
    },
    Ended(Timestamp, EmulatedResult),
    /// It has no code, for this cause.
    Unstarted(Timestamp, &'static str),
}

fn exit(code: u8) -> EmulatedResult {
    if code == 0 { EmulatedResult::Succeeded } else { EmulatedResult::Failed(code) }
}

impl EmulatedAgent {
    pub fn is_up(&self) -> bool {
        self.boot.is_some()
    }

    pub fn power_on(&mut self, serial: u64, now: Timestamp) {
        self.boot = Some(format!("{:08x}", serial.wrapping_mul(0x9e37_79b9) & 0xffff_ffff));
        self.note_change(now);
    }

    pub fn power_off(&mut self, journal: &mut ScriptJournal, now: Timestamp) {
        self.end(EmulatedResult::Killed, journal, now);
        (self.boot, self.next_upload) = (None, None);
    }

    /// The number of the assignment whose script is running.
    pub fn running(&self) -> Option<u64> {
        let last = self.last.as_ref()?;
        matches!(last.progress, ScriptProgress::Running { .. }).then_some(last.assignment.number)
    }

    pub fn has_succeeded(&self, number: u64) -> bool {
        let last = self.last.as_ref().filter(|last| last.assignment.number == number);
        last.is_some_and(|last| matches!(last.progress, ScriptProgress::Ended(_, EmulatedResult::Succeeded)))
    }

    fn ending(&self) -> Option<(Timestamp, EmulatedResult)> {
        if let ScriptProgress::Running { ending, .. } = self.last.as_ref()?.progress { ending } else { None }
    }

    pub fn next_due(&self) -> Option<Timestamp> {
        self.ending().map(|(time, _)| time).into_iter().chain(self.next_upload).min()
    }

    pub fn end_if_due(&mut self, journal: &mut ScriptJournal, now: Timestamp) {
        if let Some((time, result)) = self.ending()
            && time <= now
        {
            self.end(result, journal, now);
        }
    }

    fn end(&mut self, result: EmulatedResult, journal: &mut ScriptJournal, now: Timestamp) {
        let Some(last) = &mut self.last else { return };
        let ScriptProgress::Running { record, .. } = last.progress else { return };
        journal.end(record, result, now);
        last.progress = ScriptProgress::Ended(now, result);
        if last.assignment.once && result == EmulatedResult::Succeeded {
            self.succeeded_once.insert(last.assignment.digest.clone());
        }
        self.note_change(now);
    }

    /// Does what the assignment asks, short of starting its script. True if that is to start now.
    pub fn follow(&mut self, assignment: &EmulatedAssignment, worker: usize, now: Timestamp) -> bool {
        let is_new = assignment.number > self.highest_number;
        let applies = match assignment.action {
            EmulatedAction::Start => is_new && assignment.boots.get(worker) == self.boot.as_ref(),
            EmulatedAction::Stop => assignment.number >= self.highest_number,
            EmulatedAction::Keep => false,
        };
        if !applies {
            return false;
        }
        if self.running().is_some() {
            self.terminate(now);
            return false;
        }
        if !is_new {
            return false;
        }
        self.highest_number = assignment.number;
        let (start, result) = if assignment.action == EmulatedAction::Stop {
            (None, EmulatedResult::Stopped)
        } else if assignment.once && self.succeeded_once.contains(&assignment.digest) {
            (Some(now), EmulatedResult::Succeeded)
        } else {
            return true;
        };
        let progress = ScriptProgress::Ended(now, result);
        self.last = Some(EmulatedScript { assignment: assignment.clone(), start, is_silent: true, progress });
        self.note_change(now);
        false
    }

    fn terminate(&mut self, now: Timestamp) {
        if let Some(EmulatedScript { progress: ScriptProgress::Running { ending, stop_seconds, .. }, .. }) =
            &mut self.last
            && !matches!(ending, Some((_, EmulatedResult::Stopped)))
        {
            *ending = Some((later(now, *stop_seconds), EmulatedResult::Stopped));
        }
    }

    /// The script hangs until it is given a plan.
    pub fn start(&mut self, assignment: &EmulatedAssignment, record: u64, settings: ReportSettings, now: Timestamp) {
        let progress = ScriptProgress::Running { record, ending: None, stop_seconds: settings.stop_seconds };
        self.repeat_seconds = settings.repeat_seconds;
        self.last =
            Some(EmulatedScript { assignment: assignment.clone(), start: Some(now), is_silent: false, progress });
        self.note_change(now);
    }

    pub fn leave_unstarted(&mut self, assignment: &EmulatedAssignment, cause: &'static str, now: Timestamp) {
        let progress = ScriptProgress::Unstarted(now, cause);
        self.last = Some(EmulatedScript { assignment: assignment.clone(), start: None, is_silent: true, progress });
        self.note_change(now);
    }

    pub fn has_storage(&self) -> bool {
        self.next_upload.is_some() || self.last.as_ref().is_some_and(|last| last.assignment.storage.is_some())
    }

    /// The bucket, the name and the text of each object that its last assignment calls for by now.
    pub fn objects(&self, index: WorkerIndex, report: &str) -> Vec<(String, String, String)> {
        let Some((last, storage)) = self.last.as_ref().and_then(|it| Some((it, it.assignment.storage.as_ref()?)))
        else {
            return vec![];
        };
        let chunk = last.output(index).map(|text| ("log/00000000", text));
        let report = self.running().is_none().then(|| ("report", report.to_owned()));
        let object =
            |(name, text)| (storage.bucket.clone(), format!("{}/{}/{name}", storage.output, index.worker), text);
        chunk.into_iter().chain(report).map(object).collect()
    }

    /// Decides how the running script ends, unless it is being stopped. If it should have exited already, it exits now.
    pub fn plan(&mut self, plan: RunPlan, index: WorkerIndex, now: Timestamp) {
        if let Some(EmulatedScript {
            start: Some(start),
            is_silent,
            progress: ScriptProgress::Running { ending, .. },
            ..
        }) = &mut self.last
            && !matches!(ending, Some((_, EmulatedResult::Stopped)))
        {
            let exits = plan.failing_worker.is_none_or(|failing| failing == index);
            *ending = exits.then(|| (later(*start, plan.seconds).max(now), exit(plan.exit_code)));
            *is_silent = plan.silent;
        }
    }

    fn note_change(&mut self, now: Timestamp) {
        self.changed = now.as_second().max(self.changed + 1);
    }

    /// The latest report of an agent that is up.
    pub fn report(&self, index: WorkerIndex, now: Timestamp) -> Option<String> {
        let period = self.repeat_seconds.map_or(REPORT_SECONDS, |seconds| seconds.get().into());
        let time = self.changed + (now.as_second() - self.changed).max(0) / period * period;
        let mut report = json!({"worker": index.worker, "boot": self.boot.as_ref()?, "time": time});
        if let Some(last) = &self.last {
            report["assignment"] = last.report(index, time);
            if let Some(error) = &self.bucket_error {
                report["assignment"]["bucketError"] = error.as_str().into();
            }
        }
        Some(report.to_string())
    }
}

impl EmulatedScript {
    /// All that it prints, which it does as it starts.
    fn output(&self, index: WorkerIndex) -> Option<String> {
        self.start?;
        let usual = || format!("emulated output of slice {}, worker {}\n", index.slice, index.worker);
        Some(self.assignment.variables.get("EMULATED_OUTPUT").cloned().unwrap_or_else(usual))
            .filter(|it| !it.is_empty())
    }

    fn report(&self, index: WorkerIndex, time: i64) -> Value {
        let EmulatedAssignment { number, id, task, digest, variables, .. } = &self.assignment;
        let (state, end, exit_code) = match self.progress {
            ScriptProgress::Running { .. } => ("running", None, None),
            ScriptProgress::Ended(end, EmulatedResult::Succeeded) => ("exited", Some(end), Some(0)),
            ScriptProgress::Ended(end, EmulatedResult::Failed(code)) => ("exited", Some(end), Some(code)),
            ScriptProgress::Ended(end, EmulatedResult::Stopped) => ("stopped", Some(end), None),
            ScriptProgress::Ended(_, EmulatedResult::Killed) => ("lost", None, None),
            ScriptProgress::Unstarted(end, _) => ("unstarted", Some(end), None),
        };
        let mut report = json!({"number": number, "id": id, "task": task, "digest": digest, "state": state});
        if let Some(start) = self.start {
            let last_output = match self.progress {
                _ if self.is_silent => start.as_second(),
                ScriptProgress::Running { .. } => time,
                ScriptProgress::Ended(end, _) | ScriptProgress::Unstarted(end, _) => end.as_second(),
            };
            report["startTime"] = start.as_second().into();
            report["outputTime"] = last_output.into();
            report["tail"] = BASE64_STANDARD.encode(self.output(index).unwrap_or_default()).into();
        }
        if let Some(end) = end {
            report["endTime"] = end.as_second().into();
            if self.assignment.storage.is_some() {
                report["chunks"] = self.output(index).iter().len().into();
            }
        }
        if let ScriptProgress::Unstarted(_, cause) = self.progress {
            report["cause"] = cause.into();
            report["note"] = format!("The archive is {cause}. The VM needs roles/storage.objectViewer on it.").into();
        }
        let Some(exit_code) = exit_code else { return report };
        report["exitCode"] = exit_code.into();
        if let Some(result) = variables.get("EMULATED_RESULT") {
            if result.len() <= LARGEST_RESULT && serde_json::from_str(result).is_ok_and(|it: Value| it.is_object()) {
                report["result"] = result.as_str().into();
            } else {
                report["resultError"] = "$TPUQ_RESULT is not a JSON object of at most 2048 bytes.".into();
            }
        }
        report
    }
}
