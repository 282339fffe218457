//! A Run and the bucket: a success that only the bucket knows of is taken from it, and one that it lacks is put there.

mod recall;
#[cfg(test)]
mod tests;

use kube::ResourceExt;

pub(super) use self::recall::awaits_a_retained_tpu;
use super::{RunInputs, expiry};
use crate::{
    api::{
        assignment::ScriptEnd,
        bucket::StorageUrl,
        is_deleting,
        reason::Reason,
        run::Run,
        run_status::{RecordStatus, RunPhase, RunStatus},
        set::QueuedResourceSet,
        sweep::UNKNOWN_SCRIPT,
    },
    bucket::{
        StorageError, StorageErrorKind,
        records::{RunRecord, Subject},
    },
};

/// What the shell is to do before the decision is made again.
#[derive(Debug, PartialEq)]
pub enum BucketCall {
    /// An attempt's output, and its slices and workers.
    ReadLastReports(StorageUrl, (usize, usize)),
    ReadRecord(StorageUrl),
    FindCode(StorageUrl),
    Save(StorageUrl, Box<RunRecord>),
    Forget(Vec<StorageUrl>),
}

/// What each call of this reconcile has given.
#[derive(Default)]
pub struct BucketAnswers {
    pub last_reports: Option<Result<Option<ScriptEnd>, StorageError>>,
    pub record: Option<Result<Option<RunRecord>, StorageError>>,
    pub has_code: Option<Result<bool, StorageError>>,
    pub saved: Option<Result<(), StorageError>>,
    pub forgotten: Option<Result<(), StorageError>>,
}

/// Why the bucket is not as the Run needs it. It is tried again each poll.
pub struct BucketProblem {
    pub reason: Reason,
    pub message: String,
    /// Whether the Run neither starts nor goes away meanwhile.
    pub holds_up: bool,
}

pub(super) enum Hitch {
    Call(BucketCall),
    Problem(BucketProblem),
}

/// The answer to a call, which is asked for if it has not been made. `meaning` says what a failure means for the Run.
fn answer<'a, T>(
    given: Option<&'a Result<T, StorageError>>,
    call: impl FnOnce() -> BucketCall,
    (meaning, holds_up): (&str, bool),
) -> Result<&'a T, Hitch> {
    given.ok_or_else(|| Hitch::Call(call()))?.as_ref().map_err(|error| {
        Hitch::Problem(BucketProblem { reason: error.reason(), message: format!("{meaning} {error}"), holds_up })
    })
}

/// What a pool knows that bears on whether the bucket lets its Runs start.
#[derive(Clone, Copy, Default)]
pub struct BucketGate<'a> {
    pub has_bucket: bool,
    /// Whether a read of the sweep's own has failed, which holds up all of its Runs.
    pub holds_up_the_sweep: bool,
    pub sweep_digest: Option<&'a str>,
}

impl BucketGate<'_> {
    pub fn lets_start(self, run: &Run) -> bool {
        if !self.has_bucket {
            return run.spec.script.code.is_none();
        }
        run.status.as_ref().is_some_and(|status| {
            let digest = if run.spec.entry.is_some() { self.sweep_digest } else { status.script_digest.as_deref() };
            !has_to_look(run, status, digest) && status.attempts.last().is_none_or(|last| !last.may_have_succeeded)
        })
    }
}

/// What the Run itself has stored. A backup's status is another object's.
fn own<'a>(run: &Run, status: &'a RunStatus) -> Option<&'a RecordStatus> {
    status.record.as_deref().filter(|record| Some(&record.run_uid) == run.metadata.uid.as_ref())
}

fn has_to_look(run: &Run, status: &RunStatus, digest: Option<&str>) -> bool {
    own(run, status)
        .is_none_or(|record| record.looks_again || (digest.is_some() && record.other_script.as_deref() == digest))
}

/// That of a sweep's script, once the set's status describes its spec.
pub fn sweep_digest(set: &QueuedResourceSet) -> Option<&str> {
    let status = set.status.as_ref().filter(|status| status.observed_generation == set.metadata.generation)?;
    status.sweep.as_ref()?.script_digest.as_deref()
}

fn present_digest<'a>(inputs: &RunInputs<'a>, status: &'a RunStatus) -> Option<&'a str> {
    if inputs.run.spec.entry.is_some() { sweep_digest(inputs.view.set?) } else { status.script_digest.as_deref() }
}

/// Where the record is, or would be.
fn place(inputs: &RunInputs, status: &RunStatus) -> Option<StorageUrl> {
    let (run, policy) = (inputs.run, inputs.policy);
    match inputs.view.set.filter(|_| inputs.terms.is_served()) {
        Some(set) => {
            Some(policy.bucket_of_set(set)?.run_record(&run.namespace()?, &policy.installation, &run.name_any()))
        }
        None => own(run, status).map(|record| record.url.clone()),
    }
}

/// The Run's own part of status, which is begun if there is none.
fn stored<'a>(inputs: &RunInputs, status: &'a mut RunStatus, url: &StorageUrl) -> &'a mut RecordStatus {
    let run_uid = inputs.run.uid().unwrap_or_default();
    status.record.take_if(|record| record.run_uid != run_uid || record.url != *url);
    // A Run that has never been seen with its owner is from a backup, and nobody has deleted its sweep.
    let retained = goes_with_its_sweep(inputs) && owner(inputs).is_none();
    let new = RecordStatus {
        url: url.clone(),
        run_uid,
        saved_attempt: None,
        other_script: None,
        looks_again: false,
        retained,
    };
    status.record.get_or_insert_with(|| Box::new(new))
}

/// Takes a success from the last reports or from the record, if one is there.
pub(super) fn read(inputs: &RunInputs, status: &mut RunStatus) -> Result<(), Hitch> {
    let Some(url) = place(inputs, status).filter(|_| !is_deleting(inputs.run)) else { return Ok(()) };
    recall::from_last_reports(inputs, status, &url)?;
    recall::from_a_retained_tpu(inputs, status)?;
    recall::from_record(inputs, status, &url)
}

/// Has the bucket hold a record just while the Run is a success that nobody has deleted.
pub(super) fn write(inputs: &RunInputs, status: &mut RunStatus) -> Result<(), Hitch> {
    let Some(url) = place(inputs, status) else { return Ok(()) };
    note_retention(inputs, status);
    let saved = own(inputs.run, status).filter(|record| record.url == url).and_then(|record| record.saved_attempt);
    let has_succeeded = status.phase == Some(RunPhase::Succeeded);
    if is_deleting(inputs.run) && !keeps_its_record(inputs, status) {
        // Nothing of the attempt may be left that could yet succeed.
        let is_running = status.attempts.last().is_some_and(|last| last.holds_tpu);
        return if is_running { Ok(()) } else { forget_for_good(inputs, status, url, saved.is_some()) };
    }
    if has_succeeded && saved != Some(status.attempt_count.unwrap_or_default()) {
        let Some(record) = record_of(inputs, status) else { return Ok(()) };
        let has_no_bucket =
            matches!(&inputs.view.bucket.saved, Some(Err(error)) if error.kind == StorageErrorKind::NoBucket);
        let meaning = ("Its success is not in the bucket yet, so a new cluster would run it again.", !has_no_bucket);
        answer(inputs.view.bucket.saved.as_ref(), || BucketCall::Save(url.clone(), Box::new(record)), meaning)?;
        stored(inputs, status, &url).saved_attempt = Some(status.attempt_count.unwrap_or_default());
    } else if !has_succeeded && saved.is_some() {
        let meaning = ("The record of its earlier success is still in the bucket.", false);
        answer(inputs.view.bucket.forgotten.as_ref(), || BucketCall::Forget(vec![url.clone()]), meaning)?;
        stored(inputs, status, &url).saved_attempt = None;
    }
    note_retention(inputs, status);
    Ok(())
}

fn record_of(inputs: &RunInputs, status: &RunStatus) -> Option<RunRecord> {
    let ran = status.attempts.last().and_then(|last| last.script_digest.as_deref());
    let digest = ran.filter(|digest| *digest != UNKNOWN_SCRIPT).or_else(|| present_digest(inputs, status))?;
    Some(RunRecord {
        subject: Subject::of(inputs.run, &inputs.policy.installation),
        script_digest: digest.into(),
        seen_retry: status.seen_retry.clone(),
        finish_time: status.finish_time.unwrap_or(inputs.now),
        result: status.result.clone(),
        attempts: status.attempts.clone(),
        chip_seconds: status.chip_seconds,
    })
}

/// The sweep that owns the Run, if that still exists.
fn owner<'a>(inputs: &RunInputs<'a>) -> Option<&'a QueuedResourceSet> {
    let owners = inputs.run.owner_references();
    inputs.view.set.filter(|set| owners.iter().any(|owner| Some(&owner.uid) == set.metadata.uid.as_ref()))
}

/// The set may be gone by the time that the Run is deleted with it.
fn note_retention(inputs: &RunInputs, status: &mut RunStatus) {
    if let Some((record, set)) = status.record.as_mut().zip(owner(inputs)) {
        record.retained = set.spec.retains();
    }
}

fn goes_with_its_sweep(inputs: &RunInputs) -> bool {
    inputs.run.spec.entry.is_some()
        && !inputs.run.owner_references().is_empty()
        && owner(inputs).is_none_or(is_deleting)
}

/// Whether the Run is being deleted for a cause other than that someone is done with its result.
fn keeps_its_record(inputs: &RunInputs, status: &RunStatus) -> bool {
    // A deletion's time has whole seconds.
    let deleted_at = inputs.run.metadata.deletion_timestamp.as_ref().map(|time| time.0.as_second());
    if expiry(inputs.run, status).is_some_and(|expiry| Some(expiry.as_second()) <= deleted_at) {
        return true;
    }
    if goes_with_its_sweep(inputs) {
        return owner(inputs).map_or(own(inputs.run, status).is_none_or(|it| it.retained), |set| set.spec.retains());
    }
    // A sweep deletes a Run from a backup that is older than the entry's success.
    let entry = super::sweep_status(inputs.view).zip(inputs.run.spec.entry.as_ref()).and_then(|(it, id)| it.entry(id));
    status.phase != Some(RunPhase::Succeeded)
        && !status.restarted
        && entry.is_some_and(|it| it.succeeded_with.is_some())
}

fn forget_for_good(inputs: &RunInputs, status: &RunStatus, url: StorageUrl, is_saved: bool) -> Result<(), Hitch> {
    // A new sweep of the same name has numbers of its own there.
    let forgets_numbers = goes_with_its_sweep(inputs) && inputs.view.set.is_none_or(is_deleting);
    let numbers = forgets_numbers.then(|| url.sweep_record_beside(inputs.run.pool()));
    let forgotten = inputs.view.bucket.forgotten.as_ref();
    // A write that got no answer may have landed.
    let is_passing = forgotten.is_some_and(|it| it.as_ref().is_err_and(StorageError::is_passing));
    let may_be_saved = is_saved || (status.phase == Some(RunPhase::Succeeded) && is_passing);
    let meaning = "It stays until its record is forgotten, or a Run of this name would count as succeeded.";
    answer(forgotten, || BucketCall::Forget([url].into_iter().chain(numbers).collect()), (meaning, may_be_saved))?;
    Ok(())
}
