use serde_json::{Value, from_value, json};

use super::*;
use crate::history::tests::{at, outcome, request};

fn condition(kind: &str, status: &str, reason: &str, second: i64) -> Value {
    json!({"type": kind, "status": status, "reason": reason, "message": "", "lastTransitionTime": at(second)})
}

/// A set whose one replica has been missing since second 400, with a merge patch.
fn set(changes: &Value) -> Arc<QueuedResourceSet> {
    let mut set = json!({
        "apiVersion": "tpuq.dev/v1alpha1", "kind": "QueuedResourceSet", "metadata": {"name": "s", "namespace": "team"},
        "spec": {"template": {"spec": request(&json!({})).spec}},
        "status": {"conditions": [condition(READY, "False", "Waiting", 400)], "slots": [{"phase": "Waiting"}]},
    });
    json_patch::merge(&mut set, changes);
    Arc::new(from_value(set).unwrap())
}

/// The series of one metric, without its name and the namespace.
fn series(metrics: &Metrics, name: &str) -> Vec<String> {
    let lead = format!("tpuq_{name}{{namespace=\"team\",");
    let mut all: Vec<_> =
        metrics.encode().lines().filter_map(|line| Some(line.strip_prefix(&lead)?.replace(['"', '}'], ""))).collect();
    all.sort();
    all
}

/// At second 1,000.
fn ages(resources: &[Value], sets: &[Value]) -> String {
    let metrics = Metrics::new();
    let resources: Vec<_> = resources.iter().map(|changes| Arc::new(request(changes))).collect();
    AlertMetrics::default().refresh(&metrics, &resources, &sets.iter().map(set).collect::<Vec<_>>(), &[], at(1000));
    series(&metrics, "oldest_age_seconds").join(", ").replace("state=", "")
}

#[test]
fn a_release_is_as_old_as_the_oldest_request_that_should_be_gone() {
    let deleted = |second| json!({"metadata": {"deletionTimestamp": at(second)}});
    assert_eq!(ages(&[deleted(990), deleted(995), deleted(998)], &[]), "Releasing 10");
    assert_eq!(ages(&[deleted(990), json!({"status": {"outcome": outcome("Preempted", 200)}})], &[]), "Releasing 800");
    assert_eq!(ages(&[json!({"status": {"outcome": outcome("Preempted", 200), "releaseTime": at(210)}})], &[]), "");
    assert_eq!(ages(&[json!({"metadata": {"deletionTimestamp": at(5), "finalizers": ["other/one"]}})], &[]), "");
    assert_eq!(ages(&[json!({"status": {"outcome": outcome("Preempted", 200), "management": "Observe"}})], &[]), "");
}

#[test]
fn a_tpu_that_is_kept_after_a_failure_is_overdue_only_afterwards() {
    let kept = |time: &str| {
        let run = json!({"script": "train", "keepOnFailure": time});
        ages(&[json!({"spec": {"run": run}, "status": {"outcome": outcome("RunFailed", 200)}})], &[])
    };
    assert_eq!([kept("1h"), kept("10m")], ["", "Releasing 200"]);
}

#[test]
fn a_wait_counts_from_the_apply_or_the_window_and_across_refusals() {
    assert_eq!(ages(&[json!({"status": {"phase": "Pending", "createTime": null}})], &[]), "Waiting 1000");
    let opens = |second| ages(&[json!({"spec": {"queueingPolicy": {"validAfterTime": at(second)}}})], &[]);
    assert_eq!([opens(700), opens(2000)], ["Waiting 300", ""]);
    assert_eq!(ages(&[json!({"status": {"phase": "Ready", "activeTime": at(200)}})], &[]), "");
    let refused = json!({"status": {"slots": [{"phase": "Waiting", "waitingSince": at(400), "failures": 7}]}});
    assert_eq!(ages(&[], &[refused]), "BelowReplicas 600, Waiting 600");
}

#[test]
fn a_tpu_is_idle_or_unhealthy_from_when_its_status_says() {
    let agent = |idle| json!({"status": {"phase": "Ready", "agent": {"idle": idle, "idleSince": at(300)}}});
    assert_eq!([ages(&[agent(true)], &[]), ages(&[agent(false)], &[])], ["Idle 700", ""]);
    let unhealthy = json!({"phase": "Unhealthy", "conditions": [condition(READY, "False", "NodeUnhealthy", 900)]});
    assert_eq!(ages(&[json!({"status": unhealthy})], &[]), "Unhealthy 100");
}

#[test]
fn a_tpu_whose_nodes_have_never_been_usable_is_unhealthy_from_when_it_bills() {
    assert_eq!(ages(&[json!({"status": {"phase": "Provisioning", "activeTime": at(200)}})], &[]), "Unhealthy 800");
    assert_eq!(ages(&[json!({"status": {"phase": "Provisioning"}})], &[]), "Waiting 1000");
}

#[test]
fn runs_are_as_quiet_as_the_one_that_has_been_so_for_longest() {
    let run = |(reason, second)| {
        let run = json!({
            "apiVersion": "tpuq.dev/v1alpha1", "kind": "Run", "metadata": {"name": "r", "namespace": "team"},
            "spec": {"pool": "p", "script": "train"},
            "status": {"phase": "Running", "conditions": [condition(QUIET, "True", reason, second)]},
        });
        Arc::new(from_value(run).unwrap())
    };
    let (metrics, runs) = (Metrics::new(), [("NoOutput", 990), ("NoOutput", 940), ("AgentSilent", 0)].map(run));
    AlertMetrics::default().refresh(&metrics, &[], &[], &runs, at(1000));
    assert_eq!(series(&metrics, "oldest_age_seconds"), ["state=Quiet 60"]);
}

#[test]
fn a_script_that_is_no_runs_is_quiet_from_the_first_sight_of_its_warning_to_its_end() {
    let (metrics, mut alerts) = (Metrics::new(), AlertMetrics::default());
    let mut age = |assignment: &Value, second| {
        let object = request(&json!({"status": {"phase": "Ready", "assignment": assignment}}));
        alerts.refresh(&metrics, &[Arc::new(object)], &[], &[], at(second));
        series(&metrics, "oldest_age_seconds").concat().replace("state=Quiet ", "")
    };
    let warning = json!({"reason": "NoOutput", "message": ""});
    let (printing, quiet) = (json!({"task": "Own"}), json!({"task": "Own", "warning": warning}));
    let ended =
        json!({"task": "Own", "warning": warning, "end": {"reason": "NoOutput", "message": "", "time": at(900)}});
    let ages = [age(&quiet, 100), age(&quiet, 400), age(&printing, 500), age(&quiet, 600), age(&ended, 900)];
    assert_eq!(ages, ["0", "300", "", "0", ""]);
}

#[test]
fn a_pool_that_has_long_waited_for_more_is_below_its_replicas_only_since_it_lost_one() {
    let (metrics, mut alerts) = (Metrics::new(), AlertMetrics::default());
    let mut age = |ready: i32, second| {
        let pool = json!({"spec": {"replicas": 4, "pool": {"minReplicas": 1}}, "status": {"readyReplicas": ready}});
        alerts.refresh(&metrics, &[], &[set(&pool)], &[], at(second));
        series(&metrics, "oldest_age_seconds").concat().replace("state=BelowReplicas ", "")
    };
    assert_eq!([age(1, 20_000), age(0, 20_030), age(0, 20_500), age(1, 20_530)], ["", "30", "500", ""]);
}

#[test]
fn only_a_set_that_promises_tpus_is_below_its_replicas() {
    for (changes, expected) in [
        (json!({}), "BelowReplicas 600"),
        (json!({"spec": {"pool": {"minReplicas": 1}}}), "BelowReplicas 600"),
        (json!({"spec": {"pool": {"minReplicas": 1}}, "status": {"readyReplicas": 1}}), ""),
        (json!({"spec": {"pool": {}}}), ""),
        (json!({"spec": {"template": {"spec": {"run": {"script": "train"}}}}}), ""),
        (json!({"spec": {"suspend": true}}), ""),
        (json!({"status": {"slots": [{"phase": "Completed"}]}}), ""),
    ] {
        assert_eq!(ages(&[], std::slice::from_ref(&changes)), expected, "{changes}");
    }
}

#[test]
fn a_rollout_ages_only_while_it_stays_at_one_replica() {
    let (metrics, mut alerts) = (Metrics::new(), AlertMetrics::default());
    let mut age = |replica: i32, second| {
        let set = set(&json!({"status": {"slots": [{"replica": replica, "phase": "Ready", "updating": true}]}}));
        alerts.refresh(&metrics, &[], &[set], &[], at(second));
        series(&metrics, "oldest_age_seconds").concat().replace("state=Updating ", "")
    };
    assert_eq!([age(0, 100), age(0, 700), age(1, 800), age(1, 850)], ["0", "600", "0", "50"]);
}

#[test]
fn each_reason_has_a_series_of_its_own_for_as_long_as_it_holds() {
    let blocked = |reason| {
        Arc::new(request(
            &json!({"status": {"phase": "Blocked", "conditions": [condition(READY, "False", reason, 0)]}}),
        ))
    };
    let failed = set(&json!({"status": {"conditions": [condition(STALLED, "True", "RunFailed", 0)]}}));
    let (metrics, mut alerts) = (Metrics::new(), AlertMetrics::default());
    alerts.refresh(&metrics, &["NoCredentials", "Any", "Text"].map(blocked), &[failed], &[], at(1000));
    let expected = ["NoCredentials 1", "Other 2", "RunFailed 1"].map(|it| format!("problem=Blocked,reason={it}"));
    assert_eq!(series(&metrics, "problems"), expected);
    alerts.refresh(&metrics, &[], &[], &[], at(1001));
    assert_eq!(series(&metrics, "problems"), [""; 0]);
}
