//! What the cluster tests and the simulation do not reach.

mod reads;
mod restores;

use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::api::batch::v1::Job;
use kube::ResourceExt;
use serde_json::{Value, from_value, json};

use super::{
    decide::{JobAction, JobDecision, JobView, decide},
    job_set::{annotations, new_set, tpu_id},
    pod::DriverPod,
};
use crate::{
    admission::readings::{Freshness, Reading},
    api::{
        job_mark::{UIDS_ANNOTATION, job_uid, uids},
        key::ObjectKey,
        reason::Reason,
        resource::QueuedResource,
        set::QueuedResourceSet,
    },
    policy::Policy,
    set::child::Child,
};

fn at(seconds: i64) -> Timestamp {
    Timestamp::from_second(2_000_000_000 + seconds).unwrap()
}

fn job(name: &str) -> Job {
    from_value(json!({"metadata": {"namespace": "n", "name": name, "uid": "job"}})).unwrap()
}

fn set_of(job: &Job) -> QueuedResourceSet {
    let publish = json!({"configMap": {"name": "x"}, "service": {"name": "x"}});
    let mut set = new_set(job, &from_value(json!({"metadata": {"name": "t"}, "spec": {"publish": publish}})).unwrap());
    set.metadata.uid = Some("set".into());
    let mark = uids(&set, "job");
    set.annotations_mut().insert(UIDS_ANNOTATION.into(), mark);
    set
}

/// The Ready child of the set `j`, with a merge patch on its status.
fn child(changes: &Value) -> QueuedResource {
    let intent = json!({"project": "p", "zone": "z", "queuedResourceId": "id"});
    let mut status = json!({"phase": "Ready", "intent": intent, "nodes": [{"name": "id", "internalIps": ["a"]}]});
    json_patch::merge(&mut status, changes);
    let owner = json!({"apiVersion": "", "kind": "QueuedResourceSet", "name": "j", "uid": "set", "controller": true});
    let metadata = json!({"name": "j-0-1", "uid": "child", "ownerReferences": [owner]});
    from_value(json!({"metadata": metadata, "spec": {}, "status": status})).unwrap()
}

fn winner(changes: &Value) -> Child {
    Child::of(&child(changes)).unwrap()
}

fn ready_set() -> QueuedResourceSet {
    let slots = json!([{"winner": 1, "activeSince": at(0)}]);
    let status = from_value(json!({"phase": "Ready", "readyReplicas": 1, "slots": slots})).unwrap();
    QueuedResourceSet { status, ..set_of(&job("j")) }
}

fn pod(annotations: &Value, spec: &Value, status: &Value) -> Arc<DriverPod> {
    let owner = json!({"apiVersion": "batch/v1", "kind": "Job", "name": "j", "uid": "job"});
    let metadata = json!({"ownerReferences": [owner], "annotations": annotations});
    Arc::new(DriverPod::of(&from_value(json!({"metadata": metadata, "spec": spec, "status": status})).unwrap()))
}

fn gated_pod() -> Arc<DriverPod> {
    pod(&Value::Null, &json!({"containers": [], "schedulingGates": [{"name": "tpuq.dev/tpu"}]}), &Value::Null)
}

fn given_the_first_tpu(status: &Value) -> Arc<DriverPod> {
    pod(&json!({"tpuq.dev/tpu-id": tpu_id(&[winner(&json!({}))])}), &Value::Null, status)
}

fn read_at(seconds: i64) -> Freshness {
    Freshness::Read(Reading { at: at(seconds) })
}

/// For an operator that has led since second 0, and has just read Google.
fn decide_at(seconds: i64, winner: Child, pods: Vec<Arc<DriverPod>>) -> JobDecision {
    decide_with(read_at(seconds), seconds, winner, pods)
}

fn decide_with(freshness: Freshness, seconds: i64, winner: Child, pods: Vec<Arc<DriverPod>>) -> JobDecision {
    let (job, set, winners, freshness) = (Some(job("j")), Some(ready_set()), vec![winner], vec![freshness]);
    decide(
        &JobView { job, set, winners, freshness, pods, ..JobView::default() },
        &Policy::for_tests(at(0)),
        at(seconds),
    )
}

fn starts(decision: &JobDecision) -> bool {
    matches!(decision.actions[..], [JobAction::StartPod(..)])
}

#[test]
fn no_pod_starts_on_a_status_that_this_leader_has_not_confirmed() {
    for freshness in [Freshness::Unread, Freshness::Failing] {
        let decision = decide_with(freshness, 999, winner(&json!({})), vec![gated_pod()]);
        assert!(!starts(&decision) && decision.read_requests.len() == 1);
    }
    assert!(starts(&decide_at(1, winner(&json!({})), vec![gated_pod()])));
}

#[test]
fn a_job_looks_again_by_itself_while_its_predecessors_set_is_there() {
    let mut successor = job("j");
    successor.metadata.uid = Some("next".into());
    let view = JobView { job: Some(successor), set: Some(set_of(&job("j"))), ..JobView::default() };
    assert_eq!(decide(&view, &Policy::for_tests(at(0)), at(100)).requeue_at, Some(at(110)));
}

#[test]
fn a_failed_pods_successor_waits_for_google_unless_the_tpu_is_new() {
    let ended = json!({"name": "c", "state": {"terminated": {"exitCode": 1, "finishedAt": at(100)}}});
    let pods = || vec![given_the_first_tpu(&json!({"phase": "Failed", "containerStatuses": [ended]})), gated_pod()];
    assert_eq!(decide_at(160, winner(&json!({})), pods()).requeue_at, Some(at(161)));
    assert!(starts(&decide_at(161, winner(&json!({})), pods())));
    assert!(!starts(&decide_with(read_at(160), 999, winner(&json!({})), pods())));
    assert!(starts(&decide_at(101, Child { key: ObjectKey::new("", "j-0-1", "next"), ..winner(&json!({})) }, pods())));
}

#[test]
fn an_evicted_pods_successor_waits_until_it_has_stopped_or_had_its_grace_period() {
    let patch = gated_pod().eviction_patch(at(100));
    let decide = |seconds, state: Value| {
        let mut status = patch["status"].clone();
        status["containerStatuses"] = json!([{"name": "c", "state": state}]);
        let evicted = pod(&patch["metadata"]["annotations"], &Value::Null, &status);
        decide_at(seconds, winner(&json!({})), vec![evicted, gated_pod()])
    };
    let waiting = decide(129, json!({"running": {}}));
    assert_eq!((starts(&waiting), waiting.requeue_at), (false, Some(at(130))));
    assert!(starts(&decide(130, json!({"running": {}}))));
    assert!(starts(&decide(101, json!({"terminated": {"exitCode": 0}}))));
}

#[test]
fn a_pod_is_evicted_for_a_new_address_and_not_for_poor_health() {
    let evicts = |changes: Value| {
        let decision = decide_at(99, winner(&changes), vec![given_the_first_tpu(&json!({"phase": "Running"}))]);
        matches!(decision.actions[..], [JobAction::EvictPod(_)])
    };
    assert!(!evicts(json!({"phase": "Unhealthy"})));
    assert!(evicts(json!({"nodes": [{"name": "id", "internalIps": ["b"]}]})));
}

#[test]
fn a_node_that_is_down_and_shows_no_addresses_evicts_nobody() {
    for nodes in [json!([]), json!([{"name": "id"}])] {
        let down = winner(&json!({"phase": "Unhealthy", "nodes": nodes}));
        assert!(decide_at(99, down, vec![given_the_first_tpu(&json!({"phase": "Running"}))]).actions.is_empty());
    }
}

#[test]
fn a_tpu_that_was_replaced_evicts_even_while_the_new_one_shows_no_addresses() {
    let evicts = |uid: &str| {
        let down =
            Child { key: ObjectKey::new("", "j-0-1", uid), ..winner(&json!({"phase": "Unhealthy", "nodes": []})) };
        let pod = pod(&json!(annotations(&[winner(&json!({}))])), &Value::Null, &json!({"phase": "Running"}));
        matches!(decide_at(99, down, vec![pod]).actions[..], [JobAction::EvictPod(_)])
    };
    assert_eq!([evicts("child"), evicts("next")], [false, true]);
}

#[test]
fn a_suspended_set_resumes_for_a_gated_pod_and_one_that_runs_stays_between_two_pods() {
    let suspends = |is_suspended, pods| {
        let mut set = set_of(&job("j"));
        set.spec.suspend = Some(is_suspended);
        let view = JobView { job: Some(job("j")), set: Some(set), pods, ..JobView::default() };
        match decide(&view, &Policy::for_tests(at(0)), at(99)).actions[..] {
            [] => None,
            [JobAction::SuspendSet { suspend, .. }] => Some(suspend),
            ref other => panic!("{other:?}"),
        }
    };
    assert_eq!(suspends(true, vec![]), None);
    assert_eq!(suspends(true, vec![gated_pod()]), Some(false));
    assert_eq!(suspends(false, vec![]), None);
}

#[test]
fn a_job_whose_result_is_decided_keeps_its_tpu_for_the_grace_period_and_starts_no_pod() {
    for kind in ["FailureTarget", "SuccessCriteriaMet"] {
        let conditions = json!([{"type": kind, "status": "True", "lastTransitionTime": at(100)}]);
        let job = Job { status: from_value(json!({"conditions": conditions})).unwrap(), ..job("j") };
        let (winners, pods) = (vec![winner(&json!({}))], vec![gated_pod()]);
        let view = JobView { job: Some(job), set: Some(ready_set()), winners, pods, ..JobView::default() };
        let [before, after] = [139, 140].map(|seconds| decide(&view, &Policy::for_tests(at(0)), at(seconds)));
        assert_eq!((before.actions.len(), before.requeue_at), (0, Some(at(140))));
        assert!(matches!(after.actions[..], [JobAction::DeleteSet { .. }]));
    }
}

#[test]
fn the_digest_that_running_pods_carry_never_changes() {
    assert_eq!(tpu_id(&[winner(&json!({}))]), "ppu5p75z26gjksum");
    assert_eq!(annotations(&[winner(&json!({}))]).unwrap()["tpuq.dev/tpu-uids"], "5jgjzcuoqzc5wzcb");
}

#[test]
fn any_jobs_name_gives_a_valid_service_name() {
    let service = |name: &str| set_of(&job(name)).spec.publish.unwrap().service.unwrap().name;
    assert_eq!(service("train"), "train");
    assert_eq!(service("7b.v2"), "job-7b-v2");
    assert_eq!(service(&format!("{}-abcd", "7".repeat(58))), format!("job-{}", "7".repeat(58)));
}

#[test]
fn a_copy_of_a_jobs_set_is_not_the_jobs() {
    let mut set = set_of(&job("j"));
    assert_eq!(job_uid(&set).unwrap(), "job");
    set.metadata.name = Some("copy".into());
    assert_eq!(job_uid(&set), None);
}
