//! Google's own clients against the emulator, and Google's schema against the CRD.

use std::process::Command;

use serde_json::{Value, json};

use crate::rig::*;

fn python() -> Command {
    Command::new(provided("TPUQ_TOOLS").join("venv/bin/python"))
}

#[test]
fn gcloud_creates_lists_describes_resets_and_deletes() {
    let cloud = Cloud::start();
    let gcloud =
        |command: &str| run(&mut cloud.gcloud(&format!("compute tpus queued-resources {command} --zone {ZONE}")), "");
    gcloud("create a --node-id n --accelerator-type v6e-8 --runtime-version v2-alpha-tpuv6e --spot").ok();
    cloud.until_state("a", "ACTIVE");
    let listed = gcloud("list").ok();
    assert_eq!(
        listed.lines().nth(1).unwrap().split_whitespace().collect::<Vec<_>>(),
        ["a", ZONE, "1", "v6e-8", "ACTIVE"]
    );
    assert_contains(&gcloud("describe a").ok(), "nodeId: n");
    gcloud("reset a").ok();
    assert_eq!(cloud.changes("reset").len(), 1);
    assert_contains(&gcloud("delete a").failed(), "FAILED_PRECONDITION");
    gcloud("delete a --force").ok();
    assert!(cloud.requests().is_empty());
}

#[test]
fn gcloud_updates_the_metadata_of_a_node() {
    let cloud = Cloud::start();
    cloud.create("a", json!({"node": {"metadata": {"kept": "1", "changed": "1"}}}));
    cloud.until_state("a", "ACTIVE");
    let update = format!("compute tpus tpu-vm update a --zone {ZONE} --update-metadata changed=2,added=3");
    run(&mut cloud.gcloud(&update), "").ok();
    let metadata = &cloud.api("GET", "nodes/a", json!({})).1["metadata"];
    assert_eq!(*metadata, json!({"kept": "1", "changed": "2", "added": "3"}));
}

#[test]
fn the_python_client_runs_a_flex_start_request_on_v2alpha1() {
    let cloud = Cloud::start();
    let seen = run(python().arg(repository("tests/cluster/fixtures/flex_start.py")).arg(&cloud.endpoint), "").ok();
    let expected = json!({"model": "FLEX_START", "listed": 1, "nodes": ["flex-0", "flex-1"], "after_delete": 404});
    assert_eq!(serde_json::from_str::<Value>(&seen).unwrap(), expected);
}

/// The schemas of a discovery document, from the installed `google-api-python-client`.
pub fn discovery(version: &str) -> Value {
    let script =
        format!("from googleapiclient.discovery_cache import get_static_doc as doc; print(doc('tpu', '{version}'))");
    serde_json::from_str::<Value>(&run(python().args(["-c", &script]), "").ok()).unwrap()["schemas"].clone()
}

pub fn crds() -> Vec<Value> {
    yaml_documents(&run(&mut tpuq(&["crds"]), "").ok())
}

pub fn schema(crd: &Value) -> &Value {
    &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
}

/// Returns how many fields it compared.
fn compare(schemas: &Value, theirs: &Value, ours: &Value, path: &str) -> usize {
    let theirs = theirs["$ref"].as_str().map_or(theirs, |name| &schemas[name]);
    let kind = if theirs["format"] == "int64" { "integer" } else { text(&theirs["type"]) };
    assert_eq!(ours["type"], kind, "the CRD lacks {path}, or gives it another type");
    if let Some(admitted) = ours["enum"].as_array() {
        let wanted = items(&theirs["enum"]).iter().filter(|value| !text(value).ends_with("_UNSPECIFIED"));
        for value in wanted {
            assert!(admitted.contains(value), "the CRD lacks {value} in {path}");
        }
    }
    if kind == "array" {
        return compare(schemas, &theirs["items"], &ours["items"], path);
    }
    let inputs = theirs["properties"].as_object().into_iter().flatten().filter(|(_, field)| field["readOnly"] != true);
    inputs.map(|(name, field)| 1 + compare(schemas, field, &ours["properties"][name], &format!("{path}.{name}"))).sum()
}

#[test]
fn the_crd_has_every_input_field_of_both_versions() {
    let crds = crds();
    for version in ["v2", "v2alpha1"] {
        let schemas = discovery(version);
        let compared = compare(&schemas, &schemas["QueuedResource"], &schema(&crds[0])["properties"]["spec"], version);
        assert!(compared > 50, "only {compared} fields in {version}");
    }
}
