//! Promise 7, judged whenever the emulator's journal shows that a script has started.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;

use super::{
    bucket::SafeSuccesses,
    exceptions::Exception,
    set_oracle::{OLDEST_VIEW, set_path},
    truth::RequestKey,
    world::World,
};
use crate::{
    api::{RETRY_ANNOTATION, is_deleting, resource::QueuedResource, retry_request, run::Run, set::QueuedResourceSet},
    emulator::journal::{EmulatedResult, ScriptRecord},
};

#[derive(Default)]
pub struct WorkHistory {
    /// One for each record of the journal.
    pub starts: Vec<ScriptStart>,
    /// By UID.
    pub runs: BTreeMap<String, RunHistory>,
    /// The requests that have served a replica.
    pub winners: BTreeSet<RequestKey>,
    /// By its ID, the UID of the Run that each assignment was made for.
    pub assigned: BTreeMap<String, String>,
    /// The assignments whose success a status has shown, by their IDs.
    pub read_successes: BTreeSet<String>,
    /// When each set last had an entry with this value of LR taken out.
    pub removed_at: BTreeMap<(String, Option<String>), Timestamp>,
    /// When each set was last told to run all its entries again.
    pub set_retried_at: BTreeMap<String, Timestamp>,
    pub safe_successes: SafeSuccesses,
    /// By UID.
    pub sets_deleted_with_retain: BTreeSet<String>,
}

#[derive(Clone, Default)]
#[expect(clippy::struct_excessive_bools, reason = "they are independent facts")]
pub struct RunHistory {
    pub created: Timestamp,
    pub changed_at: Timestamp,
    /// For how long it had shown `Running` by then.
    pub time_running: SignedDuration,
    pub retried_at: Option<Timestamp>,
    /// When its status last went from finished to unfinished.
    pub restarted_at: Timestamp,
    /// When it had finished, if it was restored so. Its next start may have taken place since the backup.
    pub finished_in_backup_at: Option<Timestamp>,
    pub was_cancelled: bool,
    /// A person deleted it before it showed a success, which asks its sweep for another.
    pub was_deleted_unfinished: bool,
    pub was_deleted_by_hand: bool,
    pub was_deleted_by_its_sweep: bool,
    pub was_restored_as_a_success: bool,
}

/// Whose script it was.
#[derive(Clone, Debug, Default)]
pub struct ScriptStart {
    /// The path of the Run, or the request whose own run it is. A set-up has none.
    pub run: Option<String>,
    pub run_uid: Option<String>,
    /// The path and the UID of the set whose entry it is.
    pub sweep: Option<(String, String)>,
    /// The UID of the object that held the request.
    pub tpu_uid: String,
}

pub fn request_of(record: &ScriptRecord) -> RequestKey {
    (record.request.clone(), record.create_time)
}

impl World {
    /// The scripts that pass a test, oldest first.
    pub fn scripts(&self, test: impl Fn(&ScriptStart, &ScriptRecord) -> bool) -> Vec<(ScriptStart, ScriptRecord)> {
        let (cloud, oracle) = (self.cloud.borrow(), self.oracle.borrow());
        let all = oracle.work.starts.iter().zip(cloud.journal.records());
        all.filter(|(start, record)| test(start, record))
            .map(|(start, record)| (start.clone(), record.clone()))
            .collect()
    }

    /// After every change of the time or the cloud.
    pub fn judge_starts(&self) {
        loop {
            let judged = self.oracle.borrow().work.starts.len();
            let Some(record) = self.cloud.borrow().journal.records().nth(judged).cloned() else { return };
            let start = self.judge_script_start(&record);
            self.oracle.borrow_mut().work.starts.push(start);
        }
    }

    fn judge_script_start(&self, record: &ScriptRecord) -> ScriptStart {
        let ScriptRecord { task, number, request, .. } = record;
        self.log(|| format!("vms: {task} starts as assignment {number} on {request}, at {}", record.start));
        let oracle = self.oracle.borrow();
        let tpu_uid = oracle.heir(&oracle.owners[request]).to_owned();
        let has_won = oracle.work.winners.contains(&request_of(record));
        drop(oracle);
        let tpu = self.by_uid(&tpu_uid);
        let pool = tpu.as_deref().and_then(set_path);
        self.require(pool.is_none() || has_won, || format!("once: {task} starts on {request}, which has won no race"));
        let mut start = ScriptStart { tpu_uid, ..ScriptStart::default() };
        if task == "setup" {
            return start;
        }
        start.run = Some(format!("{:?}", request_of(record)));
        if let Some(name) = task.strip_prefix("run/") {
            let namespace = self.oracle.borrow().truth.namespaces[request].clone();
            let path = format!("{namespace}/{name}");
            // A patch can land after its cluster was lost, when another Run has the name.
            let run_uid = self.oracle.borrow().work.assigned.get(&record.assignment_id).cloned();
            let run = self.stored::<Run>(&path).filter(|run| run.uid() == run_uid);
            if let Some(tpu) = tpu.filter(|tpu| Self::has_made(tpu, record)) {
                self.judge_fitness(&tpu, run.as_deref(), record);
            }
            let sweep = run.as_deref().filter(|run| run.spec.entry.is_some());
            let owner = sweep.and_then(|run| run.owner_references().first());
            start.sweep = owner.map(|owner| (format!("{namespace}/{}", owner.name), owner.uid.clone()));
            self.judge_start_after_a_safe_success(&path, record);
            (start.run, start.run_uid) = (Some(path), run_uid);
        }
        for (earlier, its_record) in self.scripts(|other, _| other.run == start.run) {
            let overlaps = its_record.end.is_none_or(|end| end > record.start);
            self.require(
                !overlaps || self.went_with_its_cluster(&its_record) || self.went_with_its_cluster(record),
                || format!("once: {task} starts on {request}, and still runs on {}", its_record.request),
            );
            let has_succeeded = its_record.result == Some(EmulatedResult::Succeeded);
            // A Run finds its own attempt's last reports in the bucket.
            let can_be_read = self.has_bucket && start.run_uid.is_some() && earlier.run_uid == start.run_uid;
            let may_repeat =
                || self.was_asked_for(&earlier, &its_record, &start) || (!can_be_read && self.was_unread(&its_record));
            self.require(!has_succeeded || may_repeat(), || {
                format!("once: {task} starts on {request}, and has succeeded on {}", its_record.request)
            });
        }
        start
    }

    /// False for a patch that was on its way when the cluster was lost.
    fn has_made(tpu: &QueuedResource, record: &ScriptRecord) -> bool {
        tpu.assignment().is_some_and(|it| it.id == record.assignment_id && it.run_uid.is_some())
    }

    /// The Run is to be run, and the TPU is fit for it.
    fn judge_fitness(&self, tpu: &QueuedResource, run: Option<&Run>, record: &ScriptRecord) {
        let task = &record.task;
        self.require(run.is_some_and(|run| !run.is_finished()), || format!("once: {task} starts after its end"));
        if let Some(run) = run {
            let work = self.oracle.borrow().work.runs[&run.uid().unwrap()].clone();
            let is_retried = work.retried_at.is_some() || !self.oracle.borrow().work.set_retried_at.is_empty();
            self.require(!work.was_restored_as_a_success || is_retried, || {
                format!("once: {task} starts, and had succeeded by its backup")
            });
        }
        let Some(pool) = set_path(tpu) else { return };
        let is_on_it = |other: &ScriptRecord| request_of(other) == request_of(record);
        let has_set_up =
            |it: &ScriptRecord| is_on_it(it) && it.task == "setup" && it.result == Some(EmulatedResult::Succeeded);
        let history = self.oracle.borrow().sets[&pool].work;
        self.require(history.has_lacked_a_setup || !self.scripts(|_, it| has_set_up(it)).is_empty(), || {
            format!("no lie: {task} starts on {}, which is not set up", record.request)
        });
        let mut busy = self.children_of(&pool);
        busy.retain(|child| {
            let is_running = |start: &ScriptStart, it: &ScriptRecord| {
                start.run_uid.is_some()
                    && Some(&start.tpu_uid) == child.metadata.uid.as_ref()
                    && it.result.is_none()
                    && it.end.is_none()
            };
            !is_deleting(&**child) && !self.scripts(is_running).is_empty()
        });
        self.require(busy.len() < history.most_tpus, || {
            format!("no waste: {task} starts beyond parallelism or replicas")
        });
        let wiped_at = self.oracle.borrow().truth.wiped_at.get(&request_of(record)).copied();
        let mut earlier =
            self.scripts(|start, it| is_on_it(it) && Some(it.start) > wiped_at && start.tpu_uid == tpu.uid().unwrap());
        // A TPU that is kept after a Run's failure takes a retry of that Run.
        earlier.retain(|(_, it)| {
            !(history.has_kept_failures
                && it.task == *task
                && it.result != Some(EmulatedResult::Succeeded)
                && self.was_restarted_since(run, it))
        });
        let is_used = !earlier.is_empty();
        self.require(history.has_had_a_pool || !is_used, || format!("no lie: {task} does not get a fresh TPU"));
    }

    fn was_restarted_since(&self, run: Option<&Run>, record: &ScriptRecord) -> bool {
        run.is_some_and(|run| self.oracle.borrow().work.runs[&run.uid().unwrap()].restarted_at > record.start)
    }

    /// No object holds its request since its own was lost, for a cause that the manual names.
    fn went_with_its_cluster(&self, record: &ScriptRecord) -> bool {
        let request = self.cloud.borrow().requests.get(&record.request).cloned();
        self.is_left_behind(&record.request)
            && request.is_some_and(|it| self.may_stay_lost(&record.request, &it) || self.may_not_be_found_yet(&it))
    }

    /// Whether a person has asked for a run that had succeeded to be run again.
    fn was_asked_for(&self, earlier: &ScriptStart, record: &ScriptRecord, new: &ScriptStart) -> bool {
        let work = &self.oracle.borrow().work;
        let history = earlier.run_uid.as_ref().map(|uid| work.runs[uid].clone()).unwrap_or_default();
        if history.retried_at >= Some(record.start) {
            return true;
        }
        if earlier.run_uid == new.run_uid {
            // A QueuedResource that is restored without status has forgotten its run.
            return new.run_uid.is_none() && earlier.tpu_uid != new.tpu_uid;
        }
        // People make every Run but those of a sweep.
        let Some((set, _)) = new.sweep.as_ref().filter(|_| earlier.sweep == new.sweep) else { return true };
        let removed_at = work.removed_at.get(&(set.clone(), record.variables.get("LR").cloned()));
        history.was_deleted_unfinished
            || removed_at.is_some_and(|time| *time + OLDEST_VIEW >= history.created)
            || work.set_retried_at.get(set).is_some_and(|time| *time + OLDEST_VIEW >= record.start)
    }

    /// Google or a stranger took the TPU or its reports away before the success could be read.
    fn was_unread(&self, record: &ScriptRecord) -> bool {
        let (oracle, request) = (self.oracle.borrow(), request_of(record));
        let truth = &oracle.truth;
        let was_taken = truth.was_taken_away(&request)
            || truth.reports_lost_at.get(&request).is_some_and(|time| *time >= record.start)
            || truth.was_given_back_unreadable(&request);
        let was_read = oracle.work.read_successes.contains(&record.assignment_id);
        self.excuse(Exception::UnreadSuccess, was_taken && !was_read)
    }

    /// At each write of a set.
    pub fn record_work(&self, path: &str, old: Option<&QueuedResourceSet>, new: &QueuedResourceSet) {
        let oracle = &mut *self.oracle.borrow_mut();
        let history = &mut oracle.sets.entry(path.into()).or_default().work;
        history.most_tpus = history.most_tpus.max(new.spec.most_tpus());
        history.has_kept_failures |=
            new.spec.template.spec.run.as_ref().is_some_and(|run| run.keep_on_failure.is_some());
        history.has_had_a_pool |= new.spec.pool.is_some();
        history.has_lacked_a_setup |= new.spec.pool.as_ref().is_none_or(|pool| pool.setup.is_none());
        if is_deleting(new) && new.spec.retains() {
            oracle.work.sets_deleted_with_retain.extend(new.uid());
        }
        let Some(old) = old else { return };
        let is_for_all = new.annotations().get(RETRY_ANNOTATION).is_some_and(|value| value.starts_with("all"));
        if is_for_all && retry_request(old) != retry_request(new) {
            oracle.work.set_retried_at.insert(path.into(), self.now());
        }
        let (before, after) = (entries(old), entries(new));
        for (value, _) in before.into_iter().filter(|(value, count)| after.get(value) < Some(count)) {
            oracle.work.removed_at.insert((path.into(), value), self.now());
        }
    }
}

/// What a set of one name has ever been.
#[derive(Clone, Copy, Default)]
pub struct PoolHistory {
    has_had_a_pool: bool,
    has_lacked_a_setup: bool,
    has_kept_failures: bool,
    most_tpus: usize,
}

/// How many entries of a sweep have each value of LR.
pub fn entries(set: &QueuedResourceSet) -> BTreeMap<Option<String>, usize> {
    let mut counts = BTreeMap::new();
    match &set.spec.parameters {
        _ if !set.spec.has_run() => {}
        Some(entries) => entries.iter().for_each(|entry| *counts.entry(entry.get("LR").cloned()).or_default() += 1),
        None => counts.extend([(None, set.spec.replicas.unwrap_or(1).try_into().unwrap())]),
    }
    counts
}
