//! What the commands need to know of Runs and of sweeps.

use std::{collections::HashSet, sync::Arc};

use anyhow::{Context, Result, anyhow};
use kube::{ResourceExt, runtime::watcher::Config};

use super::{
    cluster::Connection,
    mirror::{Mirror, named},
};
use crate::api::{
    SWEEP_LABEL, SWEEP_SIZE_ANNOTATION, is_deleting, retry_request,
    run::Run,
    run_status::{RunPhase, RunStatus},
    set::QueuedResourceSet,
    set_status::SetStatus,
    sweep::EntryRecord,
};

/// Its status, unless that is from before the last edit or retry.
fn current_run_status(run: &Run) -> Option<&RunStatus> {
    let status = run.status.as_ref()?;
    let has_seen_retry = retry_request(run).is_none_or(|request| Some(request) == status.seen_retry);
    // A deletion raises the generation too, and the operator writes no status for it.
    let has_seen_edit = status.observed_generation == run.metadata.generation || is_deleting(run);
    (has_seen_retry && has_seen_edit).then_some(status)
}

pub fn current_phase(run: &Run) -> Option<RunPhase> {
    current_run_status(run)?.phase
}

/// Its status, unless that is from before the last edit or, in a sweep, the last retry.
pub fn current_set_status(set: &QueuedResourceSet) -> Option<&SetStatus> {
    let status = set.status.as_ref()?;
    let seen_retry = status.sweep.as_ref().and_then(|sweep| sweep.seen_retry.as_ref());
    let has_seen_retry = !set.spec.has_run() || retry_request(set).is_none_or(|request| Some(&request) == seen_retry);
    (has_seen_retry && status.observed_generation == set.metadata.generation).then_some(status)
}

pub fn sweep_name(run: &Run) -> Option<&String> {
    run.labels().get(SWEEP_LABEL)
}

/// How many Runs their sweep was submitted with, if they say.
pub fn submitted_size(runs: &[Arc<Run>]) -> Option<u32> {
    runs.iter().filter_map(|run| run.annotations().get(SWEEP_SIZE_ANNOTATION)?.parse().ok()).max()
}

pub fn in_sweep(name: &str) -> Config {
    Config::default().labels(&format!("{SWEEP_LABEL}={name}"))
}

/// The Runs with one value of the label `tpuq.dev/sweep`, and the set that makes them if one does.
pub struct SweepObjects {
    pub name: String,
    pub set: Option<Arc<QueuedResourceSet>>,
    /// By number, and then by name.
    pub runs: Vec<Arc<Run>>,
}

impl SweepObjects {
    /// The Run of an entry that was removed is on its way out, and is left out.
    pub fn new(name: &str, set: Option<Arc<QueuedResourceSet>>, mut runs: Vec<Arc<Run>>) -> Self {
        let set = set.filter(|set| set.spec.has_run());
        if let Some(sweep) = set.as_ref().and_then(|set| set.status.as_ref()?.sweep.as_ref()) {
            let entries: HashSet<_> = sweep.entries.iter().map(|entry| &entry.id).collect();
            runs.retain(|run| run.spec.entry.as_ref().is_none_or(|id| entries.contains(id)));
        }
        runs.sort_by_cached_key(|run| (run.number(), run.name_any()));
        Self { name: name.into(), set, runs }
    }

    pub fn exists(&self) -> bool {
        self.set.is_some() || !self.runs.is_empty()
    }

    /// Their Runs are yet to be made, or were deleted after they had succeeded.
    pub fn entries_without_a_run(&self) -> Vec<&EntryRecord> {
        let with_a_run: HashSet<_> = self.runs.iter().filter_map(|run| run.spec.entry.as_ref()).collect();
        let sweep = self.set.as_ref().and_then(|set| set.status.as_ref()?.sweep.as_ref());
        sweep.iter().flat_map(|sweep| &sweep.entries).filter(|entry| !with_a_run.contains(&entry.id)).collect()
    }

    /// Whether its set has no more Runs to make.
    pub fn has_all_runs(&self) -> bool {
        let knows_its_entries = |set: &Arc<_>| current_set_status(set).is_some_and(|status| status.sweep.is_some());
        self.set.as_ref().is_none_or(knows_its_entries)
            && self.entries_without_a_run().iter().all(|entry| entry.succeeded_with.is_some())
    }

    pub fn numbered(&self, number: u16) -> Result<&Arc<Run>> {
        let number = u32::from(number);
        self.runs.iter().find(|run| run.number() == Some(number)).with_context(|| {
            match self.entries_without_a_run().iter().find(|entry| entry.number == number) {
                Some(entry) if entry.succeeded_with.is_some() => {
                    format!("replica {number} has succeeded, and its Run was deleted")
                }
                Some(_) => format!("replica {number} has no Run yet"),
                None => format!("there is no replica {number}; see `tpuq status sweep/{}`", self.name),
            }
        })
    }
}

pub struct SweepWatch {
    name: String,
    set: Mirror<QueuedResourceSet>,
    runs: Mirror<Run>,
}

impl SweepWatch {
    /// Fails if there is no such sweep.
    pub async fn load(cluster: &Connection, name: &str) -> Result<Self> {
        let set = Mirror::load(cluster.kube.api(&cluster.namespace), named(name)).await?;
        let runs = Mirror::load(cluster.kube.api(&cluster.namespace), in_sweep(name)).await?;
        let watch = Self { name: name.into(), set, runs };
        if watch.objects().exists() { Ok(watch) } else { Err(no_such_sweep(cluster, name)) }
    }

    pub fn objects(&self) -> SweepObjects {
        SweepObjects::new(&self.name, self.set.objects().pop(), self.runs.objects())
    }

    pub async fn changed(&mut self) -> Result<()> {
        tokio::select! {
            result = self.set.changed() => result,
            result = self.runs.changed() => result,
        }
    }
}

pub fn no_such_sweep(cluster: &Connection, name: &str) -> anyhow::Error {
    anyhow!("no Run in the namespace {} has the label {SWEEP_LABEL}={name}; see --namespace", cluster.namespace)
}
