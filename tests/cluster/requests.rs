//! What the operator sends for a manifest.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::rig::*;

pub fn gcloud_cases() -> Vec<Value> {
    items(&yaml_documents(include_str!("fixtures/gcloud.yaml"))[0]).to_vec()
}

/// A body without what makes no difference to Google, and without the operator's labels.
pub fn essence(body: &Value) -> Value {
    match body {
        Value::Object(fields) => {
            let mut kept = serde_json::Map::new();
            for (key, value) in fields {
                let value = essence(value);
                let is_tier = ["spot", "bestEffort", "guaranteed"].contains(&key.as_str());
                let is_default = value == false || (value == json!({}) && !is_tier);
                // gcloud's alpha track sends STANDARD even beside a cheaper tier.
                let is_standard = key == "provisioningModel" && value == "STANDARD";
                if !key.starts_with("tpuq-") && !is_default && !is_standard {
                    kept.insert(key.clone(), value);
                }
            }
            kept.into()
        }
        Value::Array(values) => values.iter().map(essence).collect(),
        Value::String(text) => text.parse::<jiff::Timestamp>().map_or(body.clone(), |time| json!(time)),
        _ => body.clone(),
    }
}

pub fn sent_for(rig: &Rig, name: &str) -> Value {
    let object = rig.until(QR, name, "accepted", |it| it["status"].get("name").is_some());
    rig.cloud.changes("create").into_iter().find(|it| it["id"] == cloud_id(&object)).unwrap()
}

#[test]
fn a_manifest_sends_what_gcloud_sent() {
    let rig = Rig::new();
    let cases = gcloud_cases();
    assert_eq!(cases.len(), 8);
    for case in cases {
        let name = text(&case["spec"]["queuedResourceId"]);
        let mut object = qr(name, json!({}));
        object["spec"] = case["spec"].clone();
        rig.apply(&object);
        let sent = sent_for(&rig, name);
        assert_eq!((&sent["version"], essence(&sent["body"])), (&case["version"], essence(&case["sent"])), "{name}");
        assert_eq!(sent["body"].get("provisioningModel").filter(|model| *model == "STANDARD"), None);
    }
}

#[test]
fn every_example_applies_and_runs() {
    let rig = Rig::new();
    rig.kubectl(&["apply", "-f", repository("examples").to_str().unwrap()], "").ok();
    for set in rig.list(SET) {
        let at_once = set["spec"].get("parallelism").unwrap_or(&set["spec"]["replicas"]);
        rig.until(SET, text(&set["metadata"]["name"]), "Ready", |it| it["status"]["readyReplicas"] == *at_once);
    }
    let mut objects = rig.list(QR);
    objects.retain(|object| object["metadata"].get("ownerReferences").is_none());
    assert!(objects.len() >= 8);
    for name in objects.iter().map(|it| text(&it["metadata"]["name"])) {
        rig.until_phase(name, if name == "time-window" { "Queued" } else { "Ready" });
    }
    assert_each_example_suits_a_new_project(&rig);
}

/// A new project has about 8 external addresses in a region, of which its cluster may use some, and no access to
/// us-central2-b.
fn assert_each_example_suits_a_new_project(rig: &Rig) {
    let mut addresses = BTreeMap::<String, usize>::new();
    for object in rig.list(QR) {
        let metadata = &object["metadata"];
        let example = text(metadata["labels"].get("tpuq.dev/set").unwrap_or(&metadata["name"]));
        let zone = text(&object["spec"]["zone"]);
        assert_ne!(zone, "us-central2-b", "{example}");
        let (region, _) = zone.rsplit_once('-').unwrap();
        for node in items(&object["status"]["nodes"]) {
            *addresses.entry(format!("{example} in {region}")).or_default() += items(&node["externalIps"]).len();
        }
    }
    assert_eq!(addresses.values().max(), Some(&4), "{addresses:?}");
}

#[test]
fn every_field_of_a_node_reaches_google() {
    let rig = Rig::new();
    let node = json!({
        "acceleratorConfig": {"type": "V5P", "topology": "2x2x2"}, "runtimeVersion": "r", "description": "d",
        "networkConfigs": [{"network": "a", "subnetwork": "b", "canIpForward": true, "queueCount": 2}, {"network": "c"}],
        "cidrBlock": "198.18.0.0/29", "health": "HEALTHY", "autocheckpointEnabled": true, "tags": ["t"],
        "serviceAccount": {"email": "e", "scope": ["s"]}, "shieldedInstanceConfig": {"enableSecureBoot": true},
        "schedulingConfig": {"reserved": true, "provisioningModel": "RESERVATION_BOUND", "reservationName": "r"},
        "dataDisks": [{"sourceDisk": "d", "mode": "READ_ONLY", "workerIds": ["0"]}],
        "bootDiskConfig": {"customerEncryptionKey": {"kmsKeyName": "k"}, "diskSizeGb": 100, "sourceImage": "i"},
        "labels": {"a": "b"}, "metadata": {"c": "d"},
    });
    let mut object = qr("a", json!({"spot": null, "guaranteed": {"reserved": true, "minDuration": "1d2h"}}));
    object["spec"]["tpu"]["nodeSpec"] = json!([{"node": node, "multisliceParams": {"nodeCount": 2}}]);
    rig.apply(&object);
    let sent = sent_for(&rig, "a");

    let entry = json!({"node": node, "multiNodeParams": {"nodeCount": 2}, "parent": format!("projects/{PROJECT}/locations/{ZONE}")});
    let mut expected = json!({"guaranteed": {"reserved": true, "minDuration": "93600s"}, "tpu": {"nodeSpec": [entry]}});
    expected["tpu"]["nodeSpec"][0]["node"]["bootDiskConfig"]["diskSizeGb"] = "100".into();
    assert_eq!((text(&sent["version"]), essence(&sent["body"])), ("v2alpha1", expected));
    let labels = &sent["body"]["tpu"]["nodeSpec"][0]["node"]["labels"];
    assert_eq!((text(&labels["tpuq-installation"]), text(&labels["tpuq-name"])), ("test", "a"));
    let status = rig.until_phase("a", "Ready")["status"].clone();
    assert_eq!((text(&status["tier"]), text(&status["acceleratorType"])), ("Reserved", "v5p-2x2x2"));
}

#[test]
fn metadata_from_waits_for_its_sources_and_shows_no_value() {
    let mut rig = Rig::without_operator();
    rig.operator = Some(Process::start(rig.operator_command().env("RUST_LOG", "tpuq=trace,info")));
    let node = json!({"metadata": {"plain": "1"}, "metadataFrom": [
        {"key": "startup-script", "configMapKeyRef": {"name": "boot", "key": "sh"}},
        {"key": "token", "secretKeyRef": {"name": "hub", "key": "token"}},
    ]});
    assert_contains(message(&rig.reach("Blocked", "a", json!({"node": node}))), "ConfigMap boot");
    rig.kubectl(&["create", "configmap", "boot", "--from-literal=sh=echo hello"], "").ok();
    rig.kubectl(&["create", "secret", "generic", "hub", "--from-literal=token=hunter2"], "").ok();
    let expected = json!({"plain": "1", "startup-script": "echo hello", "token": "hunter2"});
    assert_eq!(sent_for(&rig, "a")["body"]["tpu"]["nodeSpec"][0]["node"]["metadata"], expected);

    rig.cloud.fault("queuedResources.create", None, json!({"error": {"code": 3, "message": "bad value 'hunter2'"}}));
    assert_contains(message(&rig.reach("Rejected", "b", json!({"node": node}))), "bad value '[redacted]'");
    rig.until_event("b", "Rejected");
    rig.cloud.clear_faults();
    let quote = json!({"code": 3, "message": "bad value 'hunter2'"});
    rig.cloud.fault("queuedResources.create", None, json!({"operationError": quote}));
    for (name, left_behind) in [("c", false), ("d", true)] {
        rig.cloud.set(json!({"open": {"failedCreateLeavesResource": left_behind}}));
        assert_contains(message(&rig.reach("Rejected", name, json!({"node": node}))), "[redacted]");
    }
    let visible = format!("{:?}{:?}{}", rig.list(QR), rig.list("Event"), rig.log());
    assert!(!visible.contains("hunter2") && !visible.contains("echo hello"));
}

#[test]
fn a_secret_that_holds_another_reaches_no_status_event_or_log() {
    let (rig, url) = (Rig::new(), "postgres://administrator:hunter2@db");
    let data = json!({"user": "administrator", "url": url});
    rig.apply(&json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "db"}, "stringData": data}));
    let error = json!({"code": 3, "message": format!("bad value '{url}'")});
    rig.cloud.fault("queuedResources.create", None, json!({"error": error}));
    let from = ["user", "url"].map(|key| json!({"key": key, "secretKeyRef": {"name": "db", "key": key}}));
    let rejected = rig.reach("Rejected", "a", json!({"node": {"metadataFrom": from}}));
    rig.until_event("a", "Rejected");
    let visible = format!("{rejected}{:?}{}", rig.list("Event"), rig.log());
    assert!(!visible.contains("hunter2"), "{visible}");
    assert_contains(message(&rejected), "bad value '[redacted]'");
}

#[test]
fn a_secret_is_masked_in_the_errors_of_reads_and_deletes_too() {
    let rig = Rig::new();
    rig.apply(
        &json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "db"}, "stringData": {"k": "hunter2"}}),
    );
    let from = json!([{"key": "k", "secretKeyRef": {"name": "db", "key": "k"}}]);
    let error = json!({"code": 3, "message": "bad value hunter2"});
    for (name, call, effect) in [
        ("a", "queuedResources.get", "error"),
        ("b", "queuedResources.delete", "error"),
        ("c", "queuedResources.delete", "operationError"),
    ] {
        rig.reach("Ready", name, json!({"node": {"metadataFrom": from}}));
        rig.cloud.fault(call, None, json!({effect: error}));
        rig.delete(QR, name);
        let shown = rig.until(QR, name, "told of the error", |it| message(it).contains("bad value"));
        let visible = format!("{shown}{:?}{}", rig.list("Event"), rig.log());
        assert!(!visible.contains("hunter2"), "{visible}");
        rig.cloud.clear_faults();
    }
}

#[test]
fn the_largest_script_the_longest_name_and_the_oddest_id_all_work() {
    let rig = Rig::new();
    let (name, script) = (format!("9.{}", "n".repeat(251)), "x".repeat(256 * 1024));
    rig.reach("Ready", &name, json!({"node": {"metadata": {"startup-script": script}}}));
    rig.until_event(&name, "Ready");
    assert_eq!(sent_for(&rig, &name)["body"]["tpu"]["nodeSpec"][0]["node"]["metadata"]["startup-script"], script);

    let odd = "%2e%2e%2Fnodes+A_~.";
    rig.reach("Ready", "odd", json!({"queuedResourceId": odd, "maxActiveDuration": "9999d99999h", "activeUntil": "2999-12-31T23:59:59-23:59"}));
    assert!(rig.cloud.request(odd).is_some());
    rig.delete_and_wait(QR, "odd");
    rig.delete_and_wait(QR, &name);
    rig.until_cloud_is_empty();
}

#[test]
fn a_parent_in_another_project_is_blocked() {
    let rig = Rig::new();
    let entry = |project| json!({"entry": {"parent": format!("projects/{project}/locations/{ZONE}")}});
    assert_eq!(reason(&rig.reach("Blocked", "a", entry("another"))), "ParentMismatch");
    rig.reach("Ready", "b", entry(PROJECT));
    assert_eq!(rig.cloud.changes("create").len(), 1);
}

#[test]
fn the_largest_script_on_the_most_slices_does_not_blind_its_zone() {
    let rig = Rig::with(&["--poll-interval", "1s"]);
    let node = json!({"acceleratorType": "v6e-4", "metadata": {"startup-script": "x".repeat(256 * 1024)}});
    let ready = rig.reach("Ready", "a", json!({"node": node, "entry": {"multisliceParams": {"nodeCount": 256}}}));
    assert_eq!(items(&ready["status"]["nodes"]).len(), 256);
    rig.delete_and_wait(QR, "a");
}
