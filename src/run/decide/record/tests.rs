//! The cases of records that take a backup, an edit or a clock to bring about.

use jiff::Timestamp;
use serde_json::{Value, from_value, json};

use super::*;
use crate::{
    api::{FINALIZER, assignment::EndReason},
    bucket::StorageErrorKind,
    policy::Policy,
    run::decide::{RunDecision, RunStep, RunView, decide},
};

const URL: &str = "gs://lab/records/ns/sim/run/r.json";

fn at(seconds: i64) -> Timestamp {
    Timestamp::from_second(2_000_000_000 + seconds).unwrap()
}

fn success() -> Value {
    json!({"number": 1, "tpuUid": "t", "after": 4, "outcome": "Succeeded", "scriptDigest": "d"})
}

fn record() -> RunRecord {
    let subject = json!({"installation": "sim", "namespace": "ns", "name": "r"});
    let mut record = json!({"scriptDigest": "d", "finishTime": at(-9000), "attempts": [success()]});
    json_patch::merge(&mut record, &subject);
    from_value(record).unwrap()
}

/// An entry of a sweep whose script has the digest `d`, with a merge patch on each.
fn decide_for(run_changes: &Value, set_changes: &Value, answers: &BucketAnswers) -> RunDecision {
    let owner = json!({"apiVersion": "", "kind": "", "name": "s", "uid": "s"});
    let metadata =
        json!({"name": "r", "namespace": "ns", "uid": "r", "finalizers": [FINALIZER], "ownerReferences": [owner]});
    let mut run = json!({"metadata": metadata, "spec": {"pool": "s", "entry": "e"}});
    let mut set = json!({
        "metadata": {"name": "s", "namespace": "ns", "uid": "s"},
        "spec": {"template": {"spec": {"run": {"script": "train"}}}},
        "status": {"sweep": {"entries": ["e 0"], "scriptDigest": "d"}},
    });
    json_patch::merge(&mut run, run_changes);
    json_patch::merge(&mut set, set_changes);
    let policy = Policy { bucket: "gs://lab".parse().ok(), ..Policy::for_tests(at(-9999)) };
    let view = RunView { set: Some(&from_value(set).unwrap()), tpu: None, sources: None, bucket: answers };
    decide(&from_value(run).unwrap(), view, &policy, at(0))
}

fn phase_with_a_record(run: &Value, set: &Value) -> RunPhase {
    let answers = BucketAnswers { record: Some(Ok(Some(record()))), ..BucketAnswers::default() };
    let decision = decide_for(run, set, &answers);
    assert!(!matches!(decision.step, RunStep::Ask(_)), "{:?}", decision.step);
    decision.status.phase.unwrap()
}

#[test]
fn a_backups_status_does_not_stand_for_a_look_at_the_record() {
    let looked = |uid: &str| json!({"status": {"phase": "Pending", "record": {"url": URL, "runUid": uid}}});
    assert_eq!(phase_with_a_record(&looked("r"), &json!({})), RunPhase::Pending);
    assert_eq!(phase_with_a_record(&looked("backup"), &json!({})), RunPhase::Succeeded);
}

#[test]
fn a_record_does_not_undo_a_retry() {
    let retried = json!({"status": {"phase": "Pending", "restarted": true, "attempts": [success()]}});
    assert_eq!(phase_with_a_record(&retried, &json!({})), RunPhase::Pending);
    let asked = json!({"metadata": {"annotations": {"tpuq.dev/retry": "new"}}});
    assert_eq!(phase_with_a_record(&asked, &json!({})), RunPhase::Pending);
}

#[test]
fn a_record_counts_once_the_script_is_edited_back_to_its_own() {
    let answers = BucketAnswers { record: Some(Ok(Some(record()))), ..BucketAnswers::default() };
    let status = decide_for(&json!({}), &json!({"status": {"sweep": {"scriptDigest": "other"}}}), &answers).status;
    let run: Run = from_value(json!({"metadata": {"uid": "r"}, "spec": {"entry": "e"}, "status": status})).unwrap();
    let starts =
        |digest| BucketGate { has_bucket: true, sweep_digest: Some(digest), ..BucketGate::default() }.lets_start(&run);
    assert_eq!((status.phase, starts("other"), starts("d")), (Some(RunPhase::Pending), true, false));
    assert_eq!(phase_with_a_record(&json!({"status": status}), &json!({})), RunPhase::Succeeded);
}

#[test]
fn a_limit_that_has_passed_does_not_fail_a_run_that_has_a_record() {
    assert_eq!(phase_with_a_record(&json!({}), &json!({"spec": {"activeUntil": at(-1)}})), RunPhase::Succeeded);
}

#[test]
fn a_ttl_waits_for_the_record_and_counts_from_when_the_object_was_made() {
    let run = |made: i64| {
        let status = json!({"phase": "Succeeded", "finishTime": at(-9000), "attemptCount": 1, "attempts": [success()]});
        json!({"metadata": {"creationTimestamp": at(made)}, "spec": {"ttlAfterFinished": "60s"}, "status": status})
    };
    let step =
        |made, saved| decide_for(&run(made), &json!({}), &BucketAnswers { saved, ..BucketAnswers::default() }).step;
    assert_eq!(step(-9999, Some(Ok(()))), RunStep::Delete);
    assert_eq!(step(-9999, Some(Err(StorageError::new(StorageErrorKind::Forbidden, "")))), RunStep::Wait(Some(at(10))));
    assert_eq!(step(-20, Some(Ok(()))), RunStep::Wait(Some(at(40))));
}

#[test]
fn a_run_that_its_sweep_deletes_as_out_of_date_forgets_nothing() {
    let deleted = json!({"metadata": {"deletionTimestamp": at(0)}, "status": {"phase": "Pending"}});
    let step = |entry: &str| {
        decide_for(&deleted, &json!({"status": {"sweep": {"entries": [entry]}}}), &BucketAnswers::default()).step
    };
    assert_eq!(step("e 0 d"), RunStep::RemoveFinalizer);
    assert_eq!(step("e 0"), RunStep::Ask(BucketCall::Forget(vec![URL.parse().unwrap()])));
}

#[test]
fn a_script_that_succeeds_on_a_retained_tpu_counts_while_its_pool_looks_for_that() {
    let attempt = json!({
        "number": 1, "outcome": "Interrupted", "reason": "GivenBack", "endTime": at(-100), "scriptDigest": "d",
        "output": "gs://lab/runs/ns/r/id", "slices": 1, "workers": 4,
    });
    let status = json!({"phase": "Pending", "attempts": [attempt], "spent": {}, "record": {"url": URL, "runUid": "r"}});
    let decide = |rebuild: Value, last_reports| {
        let set = json!({"spec": {"deletionPolicy": "Retain"}, "status": {"rebuild": rebuild}});
        let answers = BucketAnswers { last_reports, saved: Some(Ok(())), ..BucketAnswers::default() };
        decide_for(&json!({"status": status}), &set, &answers)
    };
    assert_eq!(decide(Value::Null, None).step, RunStep::Wait(None));
    assert!(matches!(decide(json!({}), None).step, RunStep::Ask(BucketCall::ReadLastReports(_, (1, 4)))));
    assert_eq!(decide(json!({}), Some(Ok(None))).step, RunStep::Wait(Some(at(10))));
    let end = ScriptEnd::new(EndReason::Succeeded, "", at(-50));
    assert_eq!(decide(json!({}), Some(Ok(Some(end)))).status.phase, Some(RunPhase::Succeeded));
}
