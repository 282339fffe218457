//! Status and addresses under strain: outages, objects near etcd's limit, and a changed installation.

use serde_json::{Value, json};

use crate::{gitops::assert_health, rig::*};

fn scripts(count: usize) -> Value {
    (0..count).map(|index| (format!("script-{index}"), "x".repeat(200_000))).collect()
}

#[test]
fn a_set_shows_an_outage_and_an_unhealthy_slice() {
    let rig = Rig::with(&["--listen", "127.0.0.1:0"]);
    rig.apply(&set("s", json!({"replicas": 2})));
    let child = rig.next_child(1, "Ready", &[]);
    assert_health("Healthy", &rig.set_phase("Ready"));

    rig.cloud.fault("queuedResources.list", None, json!("html"));
    assert_health("Degraded", &rig.until(SET, "s", "not synced", |set| condition(set, "Synced")["status"] == "False"));
    rig.until_event("s", "NotSynced");
    eventually("the metric", || rig.operator.as_ref().unwrap().metric("tpuq_unsynced_objects") == Some(2.0));
    rig.cloud.clear_faults();
    rig.until(SET, "s", "synced", |set| condition(set, "Synced")["status"] == "True");

    rig.cloud.set_node(cloud_id(&child), json!({"health": "TIMEOUT"}));
    let unhealthy = rig.until(SET, "s", "unhealthy", |set| reason(set) == "Unhealthy");
    assert_contains(message(&unhealthy), "Replica 1 is unhealthy");
    assert_health("Degraded", &unhealthy);
    rig.until_event("s", "Unhealthy");
}

#[test]
fn a_request_whose_addresses_do_not_fit_still_follows_its_limits() {
    let rig = Rig::with(&["--poll-interval", "1s"]);
    let node =
        json!({"acceleratorType": "v5p-1024", "networkConfig": {"enableExternalIps": true}, "metadata": scripts(4)});
    let ready = rig.reach("Ready", "a", json!({"node": node, "entry": {"multisliceParams": {"nodeCount": 256}}}));
    assert_contains(message(&ready), "do not all fit");
    let nodes = items(&ready["status"]["nodes"]);
    assert_eq!(
        (nodes.len(), items(&nodes[0]["externalIps"]).len(), items(&nodes[255]["internalIps"]).len()),
        (256, 128, 128)
    );

    rig.patch(QR, "a", json!({"spec": {"maxActiveDuration": "1s"}}));
    rig.until_phase("a", "Completed");
    rig.until_cloud_is_empty();
}

#[test]
fn a_spec_that_leaves_no_room_for_status_is_refused_at_apply() {
    let namespace = Namespace::new();
    let placements = json!([{"zone": "a", "node": {"metadata": scripts(4)}}]);
    for object in [
        qr("a", json!({"node": {"metadata": scripts(7)}})),
        set("s", json!({"template": {"node": {"metadata": scripts(3)}}, "placements": placements})),
        set("s", json!({"template": {"node": {"metadata": scripts(5)}}, "replicas": 600})),
    ] {
        assert_contains(&namespace.try_apply(&object).unwrap_err(), "metadataFrom");
    }
    namespace.apply(&set("s", json!({"template": {"node": {"metadata": scripts(5)}}, "replicas": 400})));
}

#[test]
fn a_set_whose_status_cannot_fit_says_so() {
    let rig = Rig::new();
    // The rule at apply counts characters, and each of these has two bytes.
    let metadata: Value = (0..6).map(|index| (format!("script-{index}"), "é".repeat(120_500))).collect();
    rig.apply(&set("s", json!({"template": {"node": {"metadata": metadata}}, "replicas": 100})));
    assert_eq!(reason(&rig.set_phase("Degraded")), "TooLarge");
    assert!(rig.list(QR).is_empty());
}

#[test]
fn objects_from_another_installation_id_are_warned_of_at_start_up() {
    let mut rig = Rig::new();
    rig.reach("Ready", "a", json!({}));
    assert!(!rig.log().contains("--installation-id"));
    rig.start(&["--installation-id", "renamed"]);
    eventually("the warning", || rig.log().contains("another --installation-id"));
}

#[test]
fn a_role_binding_that_is_made_again_is_held_again() {
    let rig = Rig::with(&["--hold-role-binding", "tpuq"]);
    let create = || rig.kubectl(&["create", "rolebinding", "tpuq", "--clusterrole", "view", "--user", "tpuq"], "").ok();
    let is_held = || rig.kubectl(&["get", "rolebinding", "tpuq", "-o", "yaml"], "").ok().contains("tpuq.dev/release");
    create();
    rig.reach("Ready", "a", json!({}));
    eventually("the binding to be held", is_held);
    rig.kubectl(&["delete", "rolebinding", "tpuq", "--wait=false"], "").ok();
    rig.kubectl(&["patch", "rolebinding", "tpuq", "--type=merge", "-p", r#"{"metadata":{"finalizers":null}}"#], "")
        .ok();
    create();
    eventually("the new binding to be held", is_held);
}
