//! What the emulated agents' scripts really did, whatever has been read of it.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::Serialize;

use super::state::ResourceName;

const RECORDS_KEPT: usize = 50_000;

/// One assignment that has started on at least one worker of a request.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ScriptRecord {
    #[serde(flatten)]
    pub request: ResourceName,
    /// Tells the request from an earlier one of the same name.
    pub create_time: Timestamp,
    pub task: String,
    pub number: u64,
    pub assignment_id: String,
    pub script: String,
    /// Those of the first worker that started.
    pub variables: BTreeMap<String, String>,
    pub start: Timestamp,
    /// Unset while it runs on any worker.
    pub end: Option<Timestamp>,
    /// Known once one worker has ended otherwise than with 0, or all have ended with 0.
    pub result: Option<EmulatedResult>,
    pub result_time: Option<Timestamp>,
    /// Those that any worker has exited with.
    pub exit_codes: BTreeSet<u8>,
    #[serde(skip)]
    pub(super) workers: WorkerTally,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct WorkerTally {
    pub running: u64,
    /// How many have yet to start before the script can succeed.
    pub awaited: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum EmulatedResult {
    Succeeded,
    /// A worker exited with this code.
    Failed(u8),
    /// An assignment ended it.
    Stopped,
    /// A VM went down under it.
    Killed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct RunEnd {
    pub time: Timestamp,
    pub result: EmulatedResult,
}

/// The records by serial number, oldest first.
#[derive(Default)]
pub struct ScriptJournal(BTreeMap<u64, ScriptRecord>);

impl ScriptJournal {
    pub fn records(&self) -> impl DoubleEndedIterator<Item = &ScriptRecord> {
        self.0.values()
    }

    /// Notes that one worker starts, and returns the record's serial. `of_request` has those of its request so far.
    pub(super) fn start(&mut self, of_request: &mut Vec<u64>, new: ScriptRecord) -> u64 {
        let is_same = |it: &ScriptRecord| it.number == new.number && it.assignment_id == new.assignment_id;
        let known = of_request.iter().rfind(|serial| self.0.get(serial).is_some_and(is_same)).copied();
        let serial = known.unwrap_or_else(|| self.0.last_key_value().map_or(0, |(last, _)| last + 1));
        if known.is_none() {
            of_request.push(serial);
        }
        let record = self.0.entry(serial).or_insert(new);
        record.workers.running += 1;
        record.workers.awaited = record.workers.awaited.saturating_sub(1);
        record.end = None;
        if self.0.len() > RECORDS_KEPT {
            self.0.pop_first();
        }
        serial
    }

    /// Notes how the script ends on one worker.
    pub(super) fn end(&mut self, serial: u64, result: EmulatedResult, now: Timestamp) {
        let Some(record) = self.0.get_mut(&serial) else { return };
        record.workers.running -= 1;
        if record.workers.running == 0 {
            record.end = Some(now);
        }
        match result {
            EmulatedResult::Succeeded => record.exit_codes.insert(0),
            EmulatedResult::Failed(code) => record.exit_codes.insert(code),
            EmulatedResult::Stopped | EmulatedResult::Killed => false,
        };
        let is_last = record.workers.running + record.workers.awaited == 0;
        if record.result.is_none() && (is_last || result != EmulatedResult::Succeeded) {
            (record.result, record.result_time) = (Some(result), Some(now));
        }
    }

    /// How the last of these scripts has ended.
    pub(super) fn last_end(&self, serials: &[u64]) -> Option<RunEnd> {
        let record = self.0.get(serials.last()?)?;
        Some(RunEnd { time: record.result_time?, result: record.result? })
    }
}
