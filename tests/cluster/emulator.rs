//! The emulator has the quirks that users report of the real service.

use serde_json::{Value, json};

use crate::rig::*;

fn get(cloud: &Cloud, path: &str) -> Value {
    cloud.api("GET", path, json!({})).1
}

#[test]
fn what_comes_back_is_not_what_was_sent() {
    let cloud = Cloud::start();
    let changes = json!({
        "queueingPolicy": {"validUntilDuration": "3600s"},
        "entry": {"multisliceParams": {"nodeCount": 3}},
        "node": {"networkConfig": {"enableExternalIps": false}, "labels": {"a": "b"}},
    });
    let (_, operation) = cloud.create("a", changes);
    assert_eq!(operation.get("done"), None);
    cloud.until_state("a", "ACTIVE");
    let shown = get(&cloud, "queuedResources/a");
    let specs = items(&shown["tpu"]["nodeSpec"]);
    assert_eq!(specs.iter().map(|it| text(&it["nodeId"])).collect::<Vec<_>>(), ["a-0", "a-1", "a-2"]);
    assert!(text(&shown["name"]).contains(PROJECT) && !text(&specs[0]["parent"]).contains(PROJECT));
    assert_eq!(
        time(&shown["queueingPolicy"]["validUntilTime"]).duration_since(time(&shown["createTime"])).as_secs(),
        3600
    );
    let node = &specs[0]["node"];
    assert_eq!(
        (&node["networkConfig"], &node["useTpuVm"], &node["labels"]["a"]),
        (&json!({}), &json!(true), &json!("b"))
    );

    cloud.set(json!({"open": {"showsLabelsWhenActive": false, "showsStateData": false}}));
    let shown = get(&cloud, "queuedResources/a");
    assert_eq!(
        (&shown["tpu"]["nodeSpec"][0]["node"]["labels"], &shown["state"]),
        (&Value::Null, &json!({"state": "ACTIVE"}))
    );
}

#[test]
fn it_reads_protobuf_json_and_refuses_what_v2_lacks() {
    let cloud = Cloud::start();
    let node = json!({"acceleratorType": null, "accelerator_config": {"type": 7, "topology": "2x2x2"}});
    assert_eq!(cloud.create("a", json!({"node": node})).0, 200);
    cloud.until_state("a", "ACTIVE");
    let node = get(&cloud, "nodes/a");
    assert_eq!((text(&node["acceleratorType"]), items(&node["networkEndpoints"]).len()), ("v4-16", 2));

    for changes in
        [json!({"provisioningModel": "SPOT"}), json!({"guaranteed": {}}), json!({"node": {"labels": {"A": ""}}})]
    {
        assert_eq!(cloud.create("b", changes).1["error"]["status"], "INVALID_ARGUMENT");
    }
    assert_eq!(cloud.create("a", json!({})).0, 409);
    cloud.set(json!({"open": {"maxIdLength": 3}}));
    assert_eq!(cloud.create("long", json!({})).0, 400);
}

#[test]
fn lists_are_paged_and_an_empty_one_is_an_empty_object() {
    let cloud = Cloud::start();
    assert_eq!(get(&cloud, "queuedResources"), json!({}));
    cloud.set(json!({"open": {"maxPageSize": 2}}));
    for id in ["a", "b", "c"] {
        cloud.create(id, json!({}));
    }
    let first = get(&cloud, "queuedResources?pageSize=50");
    let second = get(&cloud, &format!("queuedResources?page_token={}", text(&first["nextPageToken"])));
    assert_eq!((items(&first["queuedResources"]).len(), items(&second["queuedResources"]).len()), (2, 1));
    assert_eq!(second.get("nextPageToken"), None);
    let everywhere = cloud.call("GET", &format!("v2/projects/{PROJECT}/locations/-/queuedResources"), &json!({})).1;
    assert_eq!(items(&everywhere["queuedResources"]).len(), 2);
}

#[test]
fn a_dead_request_holds_quota_and_an_active_one_needs_force() {
    let cloud = Cloud::start();
    cloud.set_zone(json!({"quotaChips": 16}));
    cloud.create("a", json!({}));
    cloud.until_state("a", "ACTIVE");
    assert_eq!(cloud.api("DELETE", "queuedResources/a", json!({})).1["error"]["status"], "FAILED_PRECONDITION");
    cloud.preempt("a");
    cloud.until_state("a", "SUSPENDED");
    assert_eq!(get(&cloud, "queuedResources/a")["state"]["stateInitiator"], "SERVICE");
    assert_eq!(cloud.create("b", json!({})).0, 429);

    let delete = || cloud.api("DELETE", "queuedResources/a?requestId=r1", json!({})).1["name"].clone();
    assert_eq!(delete(), delete(), "a requestId gives the same operation");
    eventually("the quota to be free", || cloud.create("b", json!({})).0 == 200);
}

#[test]
fn a_mistake_in_the_control_interface_is_named() {
    let cloud = Cloud::start();
    let refusal = |method, path, body| cloud.call(method, path, &body).1["error"]["message"].to_string();
    assert_contains(&refusal("PATCH", "emulator/settings", json!({"zones": {"z": {"capacity": 1}}})), "capacityChips");
    assert_contains(
        &refusal("POST", "emulator/faults", json!({"call": "create", "effect": "hang"})),
        "queuedResources.create",
    );
}
