//! From apply to Ready, and while it runs.

use serde_json::{Value, json};

use crate::rig::*;

#[test]
fn a_request_goes_through_the_queue_to_ready_and_back() {
    let rig = Rig::new();
    rig.cloud.set_zone(json!({"capacityChips": 0, "holdProvisioning": true}));
    rig.reach("Queued", "a", json!({"node": {"networkConfig": {"enableExternalIps": true}}}));
    rig.cloud.set_zone(json!({"capacityChips": null}));
    rig.until_phase("a", "Provisioning");
    rig.cloud.set_zone(json!({"holdProvisioning": false}));
    let ready = rig.until_phase("a", "Ready");

    let (status, id) = (&ready["status"], cloud_id(&ready));
    assert_eq!(ready["metadata"]["finalizers"], json!(["tpuq.dev/release"]));
    assert_eq!(ready["metadata"]["generation"], 1, "the operator wrote spec");
    assert_eq!(status["name"], format!("projects/{PROJECT}/locations/{ZONE}/queuedResources/{id}"));
    assert_eq!(status["createTime"], rig.cloud.request(id).unwrap()["createTime"]);
    assert_eq!(status["nodes"][0]["name"], id);
    assert_eq!(status["nodes"][0]["internalIps"], json!(["198.18.0.1", "198.18.0.2", "198.18.0.3", "198.18.0.4"]));
    assert_eq!(items(&status["nodes"][0]["externalIps"]).len(), 4);
    assert_eq!(condition(&ready, "Synced")["status"], "True");

    let table = rig.kubectl(&["get", "qr", "-o", "wide"], "").ok();
    let words: Vec<_> = table.split_whitespace().collect();
    assert_eq!(
        words[..11],
        ["NAME", "PHASE", "ACCELERATOR", "ZONE", "TIER", "RUN", "EXIT", "AGE", "CLOUD", "ID", "MESSAGE"]
    );
    assert_eq!(words[11..16], ["a", "Ready", "v6e-16", ZONE, "Spot"]);
    assert_eq!(words[17], id);

    rig.delete_and_wait(QR, "a");
    assert!(rig.cloud.requests().is_empty());
    let reasons: Value = rig.events("a").iter().map(|event| event["reason"].clone()).collect();
    assert_eq!(reasons, json!(["Queued", "Provisioning", "Ready", "Deleting"]));
}

#[test]
fn an_object_that_the_operator_has_not_seen_does_not_look_finished() {
    assert_eq!(Namespace::new().apply(&qr("a", json!({})))["status"], json!({"observedGeneration": -1}));
}

#[test]
fn ready_needs_the_request_and_every_node() {
    let rig = Rig::new();
    rig.cloud.set_zone(json!({"holdProvisioning": true}));
    let object = rig.reach("Provisioning", "a", json!({"entry": {"multisliceParams": {"nodeCount": 11}}}));
    let node = |index| format!("{}-{index}", cloud_id(&object));
    (0..11).for_each(|index| rig.cloud.set_node(&node(index), json!({"state": "READY"})));
    rig.cloud.await_polls(3);
    assert_eq!(reason(&rig.get(QR, "a").unwrap()), "Provisioning");

    rig.cloud.set_node(&node(10), json!({"state": "CREATING"}));
    rig.cloud.set_zone(json!({"holdProvisioning": false}));
    rig.until_reason("a", "WaitingForNodes");
    rig.cloud.set_node(&node(10), json!({}));
    let ready = rig.until_phase("a", "Ready");
    let names: Vec<_> = items(&ready["status"]["nodes"]).iter().map(|it| text(&it["name"])).collect();
    assert_eq!(names, (0..11).map(node).collect::<Vec<_>>());
}

#[test]
fn a_dead_host_makes_it_unhealthy_until_it_recovers() {
    let rig = Rig::new();
    let id = cloud_id(&rig.reach("Ready", "a", json!({}))).to_owned();
    rig.cloud.set_node(&id, json!({"health": "TIMEOUT", "upcomingMaintenance": {"type": "UNSCHEDULED"}}));
    let unhealthy = rig.until_phase("a", "Unhealthy");
    assert_contains(message(&unhealthy), "TIMEOUT");
    assert_eq!(unhealthy["status"]["nodes"][0]["upcomingMaintenance"]["type"], "UNSCHEDULED");

    rig.cloud.set_node(&id, json!({"state": "TERMINATED"}));
    let lost = rig.until(QR, "a", "TERMINATED", |it| it["status"]["nodes"][0]["state"] == "TERMINATED");
    assert_eq!(lost["status"]["nodes"][0]["internalIps"], Value::Null);
    rig.cloud.set_node(&id, json!({}));
    rig.until_phase("a", "Ready");
    assert!(rig.cloud.changes("delete").is_empty());
}

#[test]
fn a_long_wait_has_no_hidden_timeout() {
    let mut rig = Rig::new();
    rig.cloud.set_zone(json!({"capacityChips": 0}));
    rig.reach("Queued", "a", json!({}));
    rig.kill();
    let mut conditions = rig.get(QR, "a").unwrap()["status"]["conditions"].clone();
    conditions
        .as_array_mut()
        .unwrap()
        .iter_mut()
        .for_each(|it| it["lastTransitionTime"] = "2001-01-01T00:00:00Z".into());
    rig.patch(QR, "a/status", json!({"status": {"conditions": conditions}}));
    rig.start(&["--tpu-timeout", "1s"]);
    rig.cloud.await_polls(20);
    rig.cloud.set_zone(json!({"capacityChips": null}));
    rig.until_phase("a", "Ready");
    assert_eq!((rig.cloud.changes("create").len(), rig.cloud.changes("delete").len()), (1, 0));
}

#[test]
fn a_slow_operation_does_not_matter_once_the_request_exists() {
    let rig = Rig::with(&["--poll-interval", "0.03s"]);
    rig.cloud.fault("queuedResources.create", None, json!("stallOperation"));
    rig.reach("Ready", "a", json!({}));
    // Past the sixty polls after which the operator stops waiting for an operation.
    rig.cloud.await_polls(70);
    rig.until_phase("a", "Ready");
    assert!(rig.cloud.changes("delete").is_empty());
    rig.delete_and_wait(QR, "a");
}

#[test]
fn an_unknown_state_is_shown_and_waited_out() {
    let rig = Rig::new();
    let ready = rig.reach("Ready", "a", json!({}));
    rig.cloud.act(cloud_id(&ready), "disguise", json!({"state": "MIGRATING"}));
    assert_eq!(rig.until_phase("a", "Unhealthy")["status"]["state"]["state"], "MIGRATING");
    rig.cloud.act(cloud_id(&ready), "disguise", json!({}));
    rig.until_phase("a", "Ready");
    assert!(rig.cloud.changes("delete").is_empty());
}

#[test]
fn steady_objects_cost_list_pages_and_no_writes_even_across_a_restart() {
    let mut rig = Rig::new();
    rig.cloud.set(json!({"open": {"maxPageSize": 2}}));
    let names = ["a", "b", "c", "d", "e"];
    drop(names.map(|name| rig.apply(&qr(name, json!({})))));
    let versions = |rig: &Rig| names.map(|name| rig.until_phase(name, "Ready")["metadata"]["resourceVersion"].clone());
    let (before, gets) = (versions(&rig), rig.cloud.calls("queuedResources.get"));
    rig.cloud.await_polls(9);
    rig.start(&[]);
    rig.cloud.await_polls(15);
    assert_eq!(versions(&rig), before);
    assert_eq!((rig.cloud.calls("queuedResources.get"), rig.cloud.calls("nodes.get")), (gets, 0));
    assert_eq!(rig.cloud.changes("").len(), 5);
}

#[test]
fn each_value_of_the_annotation_reboots_at_most_once() {
    let mut rig = Rig::new();
    let annotate =
        |rig: &Rig, value| rig.patch(QR, "a", json!({"metadata": {"annotations": {"tpuq.dev/reset": value}}}));
    let mut object = qr("a", json!({}));
    object["metadata"]["annotations"] = json!({"tpuq.dev/reset": "from the start"});
    rig.apply(&object);
    rig.until_phase("a", "Ready");
    assert!(rig.cloud.changes("reset").is_empty());

    annotate(&rig, "1");
    rig.until_event("a", "Reset");
    rig.start(&[]);
    // A refusal is no reboot, so this value is tried again.
    rig.cloud.fault("queuedResources.reset", Some(1), json!({"error": {"code": 8, "message": "10 per minute"}}));
    annotate(&rig, "2");
    eventually("the second reset", || rig.cloud.changes("reset").len() == 3);
    annotate(&rig, "1");
    rig.cloud.await_polls(5);
    let statuses: Value = rig.cloud.changes("reset").iter().map(|it| it["status"].clone()).collect();
    assert_eq!(statuses, json!([200, 429, 200]));
    rig.until_phase("a", "Ready");
}
