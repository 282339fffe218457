//! A set's `run`, `parameters` and `matrix` as Runs, and their sum as its status. Pure.

mod records;
pub mod sum;
#[cfg(test)]
mod tests;

use std::{collections::HashMap, sync::Arc};

use jiff::Timestamp;
use kube::{Resource, ResourceExt};

use self::sum::Counts;
use crate::{
    api::{
        FINALIZER, REPLICA_LABEL, RETRY_ANNOTATION, SET_LABEL, SWEEP_LABEL, block_owner_deletion,
        entries::{entry_values, run_name},
        is_deleting, retry_request,
        run::{Run, RunSpec},
        run_status::RunPhase,
        script::{Script, Variable},
        set::QueuedResourceSet,
        sweep::{EntryRecord, RETRY_ALL, SweepStatus, UNKNOWN_SCRIPT},
    },
    bucket::records::SweepRecord,
    run::{decide::restart, terms::Terms},
};

pub struct SweepInputs<'a> {
    pub set: &'a QueuedResourceSet,
    /// Of the spec as it is now.
    pub entry_ids: &'a [String],
    pub template_digest: &'a str,
    /// Of `template.spec.run` as it is written.
    pub run_digest: &'a str,
    /// `None` if the script cannot be read.
    pub script_digest: Option<&'a str>,
    /// All that name the set as their pool.
    pub runs: &'a [Arc<Run>],
    pub numbers: Numbers<'a>,
    pub now: Timestamp,
}

/// Where the numbers of the entries come from.
#[derive(Clone, Copy)]
pub enum Numbers<'a> {
    InStatus,
    /// The bucket may have those of an earlier sweep, and cannot be read. Until it can, entries go by their places.
    Unread,
    Recalled(Option<&'a SweepRecord>),
}

pub struct SweepPlan {
    pub status: SweepStatus,
    pub counts: Counts,
    /// The Runs that the set's TPUs may have, or get.
    pub runs: Vec<Arc<Run>>,
    /// Whether any Run is yet to be made, or to start again.
    pub expects_more: bool,
    /// Whether a Run's number is yet to be settled, or to be put in its label. None may start until then.
    pub awaits_numbers: bool,
    /// The failed one that is first in the spec.
    pub first_failure: Option<Arc<Run>>,
    /// They are carried out only once `status` is stored.
    pub actions: Vec<RunAction>,
}

#[derive(Debug)]
pub enum RunAction {
    /// The entry at this place in the spec.
    Create(usize, EntryRecord),
    /// It has no owner, as after a restore, or its label lacks this number.
    Adopt(Arc<Run>, u32),
    Delete(Arc<Run>),
}

pub fn plan(inputs: &SweepInputs) -> SweepPlan {
    let set = inputs.set;
    let stored = set.status.as_ref().and_then(|status| status.sweep.as_deref());
    let asks_for_all = set.annotations().get(RETRY_ANNOTATION).is_some_and(|value| value.starts_with(RETRY_ALL));
    let is_retried = asks_for_all
        && stored.is_some_and(|it| retry_request(set).is_some_and(|request| Some(request) != it.seen_retry));
    let mut plan = SweepPlan {
        status: records::follow_spec(inputs, stored),
        counts: Counts { total: inputs.entry_ids.len(), ..Counts::default() },
        runs: vec![],
        expects_more: false,
        awaits_numbers: matches!(inputs.numbers, Numbers::Unread),
        first_failure: None,
        actions: vec![],
    };
    let is_an_entry =
        |run: &&Arc<Run>| run.spec.entry.as_ref().is_some_and(|id| run.name_any() == run_name(&set.name_any(), id));
    let mut by_entry: HashMap<_, _> =
        inputs.runs.iter().filter(is_an_entry).filter_map(|run| Some((run.spec.entry.as_deref()?, run))).collect();

    let mut entries = std::mem::take(&mut plan.status.entries);
    for (place, entry) in entries.iter_mut().enumerate() {
        match by_entry.remove(entry.id.as_str()) {
            Some(run) if run.is_of_another_set_than(set) => {
                plan.remove(run);
                plan.count_to_come(entry);
            }
            Some(run) => plan.follow(inputs, entry, run),
            None => {
                if is_retried {
                    entry.succeeded_with = None;
                }
                if entry.succeeded_with.is_none() {
                    plan.actions.push(RunAction::Create(place, entry.clone()));
                }
                plan.count_to_come(entry);
            }
        }
    }
    let mut removed: Vec<_> = by_entry.into_values().collect();
    removed.sort_by_key(|run| &run.metadata.name);
    for run in removed {
        plan.remove(run);
    }

    let is_earlier = |digest: &String| {
        digest != UNKNOWN_SCRIPT && plan.status.script_digest.as_ref().is_some_and(|present| present != digest)
    };
    plan.counts.earlier_script =
        entries.iter().filter_map(|entry| entry.succeeded_with.as_ref()).filter(|it| is_earlier(it)).count();
    plan.status.entries = entries;
    plan
}

impl SweepPlan {
    fn follow(&mut self, inputs: &SweepInputs, entry: &mut EntryRecord, run: &Arc<Run>) {
        let is_misnumbered = run.number() != Some(entry.number);
        if (run.owner_references().is_empty() || is_misnumbered) && !is_deleting(&**run) {
            self.actions.push(RunAction::Adopt(run.clone(), entry.number));
            self.awaits_numbers |= is_misnumbered;
        }
        let status = run.status.as_ref();
        if run.phase() == Some(RunPhase::Succeeded) {
            let digest = status.and_then(|status| status.attempts.last()?.script_digest.as_deref());
            entry.succeeded_with = Some(digest.unwrap_or(UNKNOWN_SCRIPT).into());
        } else if status.is_some_and(|status| status.restarted) {
            entry.succeeded_with = None;
        } else if entry.succeeded_with.is_some() {
            // The cache lags behind the set, or the Run is from an older backup than the set. Nobody has asked for it.
            if run.phase() == Some(RunPhase::Pending) && !is_deleting(&**run) {
                self.actions.push(RunAction::Delete(run.clone()));
            }
            self.runs.extend(run.open_attempt().map(|_| run.clone()));
            self.counts.succeeded += 1;
            return;
        }
        self.runs.push(run.clone());

        let terms = Terms::of(run, Some(inputs.set));
        let revision = |_: &_| inputs.template_digest.into();
        let restarts = status.is_some_and(|status| restart::due(run, status, terms, revision, inputs.now).is_some());
        match run.phase() {
            Some(RunPhase::Running) => self.counts.running += 1,
            Some(RunPhase::Succeeded) if !restarts => self.counts.succeeded += 1,
            Some(phase @ (RunPhase::Failed | RunPhase::Cancelled)) if !restarts && !is_deleting(&**run) => {
                self.counts.failed += 1;
                self.counts.cancelled += usize::from(phase == RunPhase::Cancelled);
                if self.first_failure.as_ref().is_none_or(|it| phase == RunPhase::Failed && it.phase() != Some(phase)) {
                    self.first_failure = Some(run.clone());
                }
            }
            phase => {
                self.counts.pending += 1;
                self.expects_more |= phase.is_some_and(RunPhase::is_final) || is_deleting(&**run);
            }
        }
    }

    /// For an entry that has no Run.
    fn count_to_come(&mut self, entry: &EntryRecord) {
        if entry.succeeded_with.is_some() {
            self.counts.succeeded += 1;
        } else {
            self.counts.pending += 1;
            self.expects_more = true;
        }
    }

    /// Its TPU stays busy until it has stopped.
    fn remove(&mut self, run: &Arc<Run>) {
        if !is_deleting(&**run) {
            self.actions.push(RunAction::Delete(run.clone()));
        }
        self.runs.extend(run.open_attempt().filter(|_| run.phase() != Some(RunPhase::Pending)).map(|_| run.clone()));
    }
}

/// The Run of the entry at this place in the spec.
pub fn new_run(set: &QueuedResourceSet, place: usize, entry: &EntryRecord) -> Run {
    let variable = |(name, value)| Variable { name, value: Some(value), value_from: None }.into();
    let env: Vec<_> = entry_values(&set.spec, place).into_iter().map(variable).collect();
    let spec = RunSpec {
        pool: Some(set.name_any()),
        entry: Some(entry.id.clone()),
        script: Script { env: (!env.is_empty()).then_some(env), ..Script::default() },
        ..RunSpec::default()
    };
    let mut run = Run::new(&run_name(&set.name_any(), &entry.id), spec);
    run.metadata.namespace = set.namespace();
    let labels =
        [(SET_LABEL, set.name_any()), (SWEEP_LABEL, set.name_any()), (REPLICA_LABEL, entry.number.to_string())];
    run.labels_mut().extend(labels.map(|(key, value)| (key.into(), value)));
    run.finalizers_mut().push(FINALIZER.into());
    run.owner_references_mut().extend(set.controller_owner_ref(&()).map(block_owner_deletion));
    run
}
