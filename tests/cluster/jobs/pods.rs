//! Pods start and stop with their TPU.

use super::*;

#[test]
fn a_preemption_evicts_every_pod_and_spends_no_retry() {
    let rig = rig_with_a_template();
    let gates = json!([{"name": "example.com/other"}, {"name": "tpuq.dev/tpu"}]);
    rig.apply(&job("j", json!({"parallelism": 2, "completions": 2})));
    let pods = [rig.run_pod("j"), rig.run_pod("j")];
    let bystander = json!({"schedulingGates": gates, "containers": [{"name": "c", "image": "x"}]});
    let metadata = json!({"name": "bystander", "annotations": pods[0]["metadata"]["annotations"]});
    let bystander = rig.apply(&json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": bystander}));

    // The template as it was when the Job began is what counts.
    rig.delete(TEMPLATE, "t");
    rig.cloud.preempt(annotation(&pods[0], "tpu-name"));
    for pod in &pods {
        rig.until_evicted(pod);
    }
    for pod in [rig.run_pod("j"), rig.run_pod("j")] {
        assert_ne!(annotation(&pod, "tpu-name"), annotation(&pods[0], "tpu-name"));
        rig.end_pod(&pod, "Succeeded");
    }
    assert_eq!(rig.until_job_is("j", "Complete")["status"].get("failed"), None);
    assert_eq!(rig.operator.as_ref().unwrap().metric("tpuq_pod_evictions_total"), Some(2.0));
    assert_eq!(rig.get("Pod", "bystander").unwrap(), bystander);
}

#[test]
fn another_controllers_gate_stays() {
    let rig = rig_with_a_template();
    let gates = json!([{"name": "tpuq.dev/tpu"}, {"name": "example.com/other"}]);
    rig.apply(&job("j", json!({"template": {"spec": {"schedulingGates": gates}}})));
    assert_eq!(rig.run_pod("j")["spec"]["schedulingGates"], json!([gates[1]]));
}

#[test]
fn a_driver_that_dies_before_google_reports_the_loss_spends_one_retry() {
    let rig = Rig::with(&["--jobs", "--settle-time", "14s"]);
    rig.apply(&template(json!({})));
    rig.apply(&job("j", json!({"backoffLimit": 1})));
    let first = rig.run_pod("j");
    rig.end_pod(&first, "Failed");
    // Kubernetes backs off for ten seconds.
    let successor = rig.gated_pod("j");
    rig.cloud.await_polls(3);
    rig.cloud.preempt(annotation(&first, "tpu-name"));

    let second = rig.run_pod("j");
    assert_eq!(name(&second), name(&successor));
    assert_ne!(annotation(&second, "tpu-name"), annotation(&first, "tpu-name"));
}

#[test]
fn an_eviction_that_a_budget_refuses_is_reported_and_tried_again() {
    let rig = rig_with_a_template();
    let spec = json!({"minAvailable": 1, "selector": {"matchLabels": {"job-name": "j"}}});
    rig.apply(
        &json!({"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": "b"}, "spec": spec}),
    );
    rig.apply(&job("j", json!({})));
    let pod = rig.run_pod("j");
    rig.cloud.preempt(annotation(&pod, "tpu-name"));
    assert_contains(&rig.warning(name(&pod), "EvictionRefused"), "disruption budget");
    rig.delete("PodDisruptionBudget", "b");
    rig.until_evicted(&pod);
}

/// Otherwise a stale cache would evict a Pod that has already failed, and its successor would not wait.
#[test]
fn an_eviction_requires_the_pod_to_be_unchanged() {
    let rig = rig_with_a_template();
    rig.forbid("CREATE", "pods/eviction", "!object.?deleteOptions.?preconditions.?resourceVersion.hasValue()");
    let path = format!("{}/eviction", rig.path("Pod", "probe"));
    let probe = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "probe"}}).to_string();
    eventually("the policy", || rig.kubectl(&["create", "--raw", &path, "-f", "-"], &probe).stderr.contains("forbids"));

    rig.apply(&job("j", json!({})));
    let pod = rig.run_pod("j");
    rig.cloud.preempt(annotation(&pod, "tpu-name"));
    rig.until_evicted(&pod);
}

#[test]
fn the_pods_follow_a_return_to_the_cheap_tier() {
    let rig = Rig::with(&["--jobs"]);
    rig.cloud.set_zone(json!({"spotCapacityChips": 0}));
    rig.apply(&template(json!({"wait": {"timeout": "0s", "onTimeout": "FallBackToOnDemand", "returnAfter": "0s"}})));
    rig.apply(&job("j", json!({})));
    let on_demand = rig.run_pod("j");
    rig.cloud.set_zone(json!({"spotCapacityChips": null}));
    rig.until_evicted(&on_demand);
    assert_eq!(annotation(&rig.run_pod("j"), "tpu-name"), cloud_id(&rig.until_phase("j-0-1", "Ready")));
}

#[test]
fn a_driver_that_exits_with_0_on_its_eviction_is_run_again_once_it_has_stopped() {
    let rig = rig_with_a_template();
    rig.apply(&job("j", json!({"template": {"spec": {"terminationGracePeriodSeconds": 3600}}})));
    let first = rig.run_pod("j");
    rig.set_pod_status(&first, &json!({"containerStatuses": [container(&json!({"running": {}}))]}));
    rig.cloud.preempt(annotation(&first, "tpu-name"));
    rig.gated_pod("j");
    rig.until_phase("j-0-2", "Ready");
    rig.cloud.await_polls(5);
    assert!(rig.pending_pods("j", true).is_empty());

    rig.until_evicted(&first);
    rig.end_pod(&rig.run_pod("j"), "Succeeded");
    let status = rig.until_job_is("j", "Complete")["status"].take();
    assert_eq!((&status["succeeded"], status.get("failed")), (&json!(1), None));
}

#[test]
fn a_driver_that_exits_with_0_when_its_node_is_drained_is_warned_of() {
    let rig = rig_with_a_template();
    rig.apply(&job("j", json!({})));
    let pod = rig.run_pod("j");
    let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name(&pod)}});
    call("POST", &format!("{}/eviction", rig.path("Pod", name(&pod))), "application/json", &eviction).unwrap();
    rig.end_pod(&pod, "Succeeded");
    rig.until_job_is("j", "Complete");
    assert_contains(&rig.warning("j", "EvictedPodSucceeded"), name(&pod));
}
