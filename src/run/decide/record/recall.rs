//! A success that only the bucket knows of.

use kube::ResourceExt;

use super::{BucketCall, BucketProblem, Hitch, answer, has_to_look, present_digest, stored};
use crate::{
    api::{
        assignment::{AttemptOutcome, EndReason},
        bucket::StorageUrl,
        reason::Reason,
        retry_request,
        run_status::{RunAttempt, RunPhase, RunStatus},
        time::{after, whole_seconds},
    },
    bucket::{
        missing_code,
        records::{RunRecord, Subject},
    },
    run::decide::{RunInputs, attempt, finish},
};

/// The workers may all have succeeded just before their TPU was lost.
pub fn from_last_reports(inputs: &RunInputs, status: &mut RunStatus, record: &StorageUrl) -> Result<(), Hitch> {
    let Some(last) = status.attempts.last_mut().filter(|last| last.may_have_succeeded) else { return Ok(()) };
    let mut success = None;
    // Nobody will mend a bucket that the pool no longer has.
    let has_failed_for_good = matches!(&inputs.view.bucket.last_reports, Some(Err(error)) if !error.is_passing());
    if let Some(output) =
        last.output.as_ref().filter(|output| !has_failed_for_good || output.bucket() == record.bucket())
    {
        let call = || BucketCall::ReadLastReports(output.clone(), shape(last));
        let meaning = ("Its last attempt may have succeeded, and the reports that would show it cannot be read.", true);
        success = answer(inputs.view.bucket.last_reports.as_ref(), call, meaning)?.as_ref();
    }
    last.may_have_succeeded = false;
    if let Some(end) = success {
        attempt::turn_into_success(inputs, status, end);
    }
    Ok(())
}

/// A script goes on when its TPU's object is deleted under `Retain`. It may succeed, and the TPU then be lost, before the
/// pool takes the TPU back. A read that fails here holds nothing up.
pub fn from_a_retained_tpu(inputs: &RunInputs, status: &mut RunStatus) -> Result<(), Hitch> {
    let Some(last) = maybe_retained(inputs, status).filter(|_| is_searching(inputs)) else { return Ok(()) };
    match (&inputs.view.bucket.last_reports, &last.output) {
        (None, Some(output)) => return Err(Hitch::Call(BucketCall::ReadLastReports(output.clone(), shape(last)))),
        (Some(Ok(Some(end))), _) => attempt::turn_into_success(inputs, status, end),
        _ => {}
    }
    Ok(())
}

/// Whether [`from_a_retained_tpu`] may have to read again. The pool's search begins just after the attempt has ended.
pub fn awaits_a_retained_tpu(inputs: &RunInputs, status: &RunStatus) -> bool {
    let has_just_ended = |time| inputs.now < after(time, inputs.policy.poll_interval);
    maybe_retained(inputs, status).is_some_and(|last| is_searching(inputs) || last.end_time.is_some_and(has_just_ended))
}

fn maybe_retained<'a>(inputs: &RunInputs, status: &'a RunStatus) -> Option<&'a RunAttempt> {
    // A retry forgets what was spent, and wants no result of an earlier attempt.
    let waits = status.phase == Some(RunPhase::Pending) && status.spent.is_some();
    let last = status.attempts.last().filter(|_| waits && inputs.view.set.is_some_and(|set| set.spec.retains()));
    last.filter(|last| last.reason == Some(EndReason::GivenBack) && last.output.is_some() && !last.holds_tpu)
}

fn is_searching(inputs: &RunInputs) -> bool {
    inputs.view.set.and_then(|set| set.status.as_ref()).is_some_and(|status| status.rebuild.is_some())
}

fn shape(attempt: &RunAttempt) -> (usize, usize) {
    (attempt.slices.unwrap_or_default().into(), attempt.workers.unwrap_or_default().into())
}

pub fn from_record(inputs: &RunInputs, status: &mut RunStatus, url: &StorageUrl) -> Result<(), Hitch> {
    let (run, answers) = (inputs.run, inputs.view.bucket);
    let is_open = status.phase != Some(RunPhase::Succeeded) && status.attempts.last().is_none_or(|it| !it.holds_tpu);
    let Some(digest) = present_digest(inputs, status).map(str::to_owned) else { return Ok(()) };
    if !is_open || !has_to_look(run, status, Some(&digest)) {
        return Ok(());
    }
    let meaning = ("It may have succeeded before, and its record cannot be read.", true);
    let found = answer(answers.record.as_ref(), || BucketCall::ReadRecord(url.clone()), meaning)?;
    let found = found.as_ref().filter(|record| counts(inputs, status, record));
    if let Some(record) = found.filter(|record| record.script_digest == digest) {
        take(inputs, status, record);
        let saved_attempt = Some(status.attempt_count.unwrap_or_default());
        let stored = stored(inputs, status, url);
        (stored.saved_attempt, stored.other_script, stored.looks_again) = (saved_attempt, None, false);
        return Ok(());
    }
    if status.phase == Some(RunPhase::Pending) {
        find_code(inputs)?;
    }
    let stored = stored(inputs, status, url);
    (stored.other_script, stored.looks_again) = (found.map(|record| record.script_digest.clone()), false);
    Ok(())
}

/// Whether the record is of this Run, and nobody has asked for it to run again since. Its script may be another.
fn counts(inputs: &RunInputs, status: &RunStatus, record: &RunRecord) -> bool {
    let is_the_recorded_one = |attempt: &RunAttempt| {
        let is_same = |last: &RunAttempt| (&last.tpu_uid, last.after) == (&attempt.tpu_uid, attempt.after);
        attempt.outcome == Some(AttemptOutcome::Succeeded) && record.attempts.last().is_some_and(is_same)
    };
    let was_retried = status.restarted && status.attempts.iter().any(is_the_recorded_one);
    record.subject == Subject::of(inputs.run, &inputs.policy.installation)
        && retry_request(inputs.run).is_none_or(|request| Some(request) == record.seen_retry)
        && !was_retried
}

fn take(inputs: &RunInputs, status: &mut RunStatus, record: &RunRecord) {
    status.attempts.clone_from(&record.attempts);
    if let Some(last) = status.attempts.last_mut() {
        last.holds_tpu = false;
        last.script_digest = Some(record.script_digest.clone());
    }
    status.attempt_count = record.attempts.last().map(|last| last.number);
    (status.result, status.chip_seconds) = (record.result.clone(), record.chip_seconds);
    (status.exit_code, status.outputs) = (Some(0), None);
    let message = format!(
        "It succeeded at {}, as its record in the bucket shows. `tpuq retry --all` runs it again.",
        whole_seconds(record.finish_time)
    );
    finish(status, EndReason::Succeeded, &message, inputs.now);
    status.finish_time = Some(record.finish_time);
}

/// A sweep looks for the code of its Runs once for all.
fn find_code(inputs: &RunInputs) -> Result<(), Hitch> {
    let bucket = inputs.view.set.and_then(|set| inputs.policy.bucket_of_set(set));
    let Some((code, bucket)) = inputs.run.spec.script.code.as_ref().zip(bucket) else { return Ok(()) };
    let archive = bucket.code(&inputs.run.namespace().unwrap_or_default(), &code.sha256);
    let call = || BucketCall::FindCode(archive.clone());
    if *answer(inputs.view.bucket.has_code.as_ref(), call, ("Its code cannot be looked for.", true))? {
        return Ok(());
    }
    Err(Hitch::Problem(BucketProblem {
        reason: Reason::MissingSource,
        message: missing_code(&archive),
        holds_up: true,
    }))
}
