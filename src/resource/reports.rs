//! What has been read of a run, slice by slice. It is part of an object's memory, and is read again after a restart.

use std::collections::BTreeMap;

use jiff::Timestamp;

use crate::{
    api::time::earliest,
    cloud::{error::CloudError, run::report::WorkerReport},
};

#[derive(Clone, Debug, Default)]
pub struct RunMemory {
    /// By node ID.
    slices: BTreeMap<String, SliceMemory>,
}

#[derive(Clone, Debug, Default)]
pub struct SliceMemory {
    /// When the last read began, whether or not it worked.
    pub asked_at: Timestamp,
    /// Why it did not.
    pub error: Option<Box<CloudError>>,
    /// By worker number. It is empty until a read has worked.
    pub workers: Vec<Option<WorkerMemory>>,
    /// The failure that came first, among those of the last read that worked.
    pub failure: Option<Box<WorkerFailure>>,
}

#[derive(Clone, Copy, Debug)]
pub struct WorkerMemory {
    /// When its report was last seen to change, by our clock.
    pub heard_at: Timestamp,
    report_time: Timestamp,
    pub start_time: Timestamp,
    pub exit: Option<ScriptExit>,
}

#[derive(Clone, Copy, Debug)]
pub struct ScriptExit {
    pub code: u8,
    pub time: Timestamp,
}

#[derive(Clone, Debug)]
pub struct WorkerFailure {
    pub worker: u16,
    pub exit: ScriptExit,
    /// Fit to show.
    pub log_tail: String,
    /// Since when every read of the slice has shown a failure.
    pub seen_at: Timestamp,
}

/// One read of one slice.
pub struct SliceRead {
    pub node: String,
    pub workers: usize,
    pub started: Timestamp,
    pub answered: Timestamp,
    pub result: Result<Vec<WorkerReport>, CloudError>,
}

impl SliceRead {
    /// The other workers of a slice often fail because one has, so the first is the one to show.
    pub fn first_failure(&self) -> Option<(&WorkerReport, ScriptExit)> {
        let reports = self.result.iter().flatten().filter(|report| usize::from(report.worker) < self.workers);
        let exits = reports.filter_map(|report| Some((report, exit_of(report)?)));
        exits.filter(|(_, exit)| exit.code != 0).min_by_key(|(report, exit)| (exit.time, report.worker))
    }
}

impl RunMemory {
    pub fn slice(&self, node: &str) -> Option<&SliceMemory> {
        self.slices.get(node)
    }

    pub fn slices(&self) -> impl Iterator<Item = &SliceMemory> {
        self.slices.values()
    }

    /// `log_tail` is that of the read's first failure, if it has one.
    pub fn record(&mut self, read: &SliceRead, log_tail: String) {
        let slice = self.slices.entry(read.node.clone()).or_default();
        slice.asked_at = read.started;
        slice.error = read.result.as_ref().err().cloned().map(Box::new);
        let Ok(reports) = &read.result else { return };

        slice.workers.resize(read.workers, None);
        for (number, known) in slice.workers.iter_mut().enumerate() {
            let report = reports.iter().find(|report| usize::from(report.worker) == number);
            *known = WorkerMemory::updated(*known, report, read.answered);
        }
        let seen_at = slice.failure.as_ref().map_or(read.answered, |failure| failure.seen_at);
        slice.failure = read
            .first_failure()
            .map(|(report, exit)| Box::new(WorkerFailure { worker: report.worker, exit, log_tail, seen_at }));
    }
}

impl SliceMemory {
    pub fn has_succeeded(&self) -> bool {
        let succeeded = |worker: &Option<WorkerMemory>| worker.and_then(|it| it.exit).is_some_and(|it| it.code == 0);
        !self.workers.is_empty() && self.workers.iter().all(succeeded)
    }

    pub fn start_time(&self) -> Option<Timestamp> {
        earliest(self.workers.iter().flatten().map(|worker| Some(worker.start_time)))
    }

    pub fn end_time(&self) -> Option<Timestamp> {
        self.workers.iter().flatten().filter_map(|worker| worker.exit).map(|exit| exit.time).max()
    }
}

impl WorkerMemory {
    fn updated(known: Option<Self>, report: Option<&WorkerReport>, now: Timestamp) -> Option<Self> {
        // A report that has gone takes its result with it: the VM may have been made anew, and run the script again.
        let Some(report) = report else { return known.map(|known| Self { exit: None, ..known }) };
        let heard_at = match known {
            Some(known) if known.report_time == report.time => known.heard_at,
            Some(_) => now,
            // At first sight only the VM's clock can say how old the report is.
            None => report.time.min(now),
        };
        Some(Self { heard_at, report_time: report.time, start_time: report.start_time, exit: exit_of(report) })
    }
}

fn exit_of(report: &WorkerReport) -> Option<ScriptExit> {
    Some(ScriptExit { code: report.exit_code?, time: report.end_time.unwrap_or(report.time) })
}
