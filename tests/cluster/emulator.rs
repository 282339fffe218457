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

fn cloud_with_a_node() -> Cloud {
    let cloud = Cloud::start();
    cloud.create("a", json!({"node": {"metadata": {"first": "1"}, "labels": {"a": "b"}}}));
    cloud.until_state("a", "ACTIVE");
    cloud
}

fn patch(cloud: &Cloud, metadata: &Value) -> (u16, Value) {
    cloud.api("PATCH", "nodes/a?updateMask=metadata", json!({"metadata": metadata}))
}

/// Returns the operation, once it has ended.
fn patch_and_wait(cloud: &Cloud, metadata: &Value) -> Value {
    let (_, operation) = patch(cloud, metadata);
    let path = format!("operations/{}", text(&operation["name"]).rsplit('/').next().unwrap());
    eventually("the patch", || get(cloud, &path)["done"] == true);
    get(cloud, &path)
}

fn act_on_node(cloud: &Cloud, action: &str, body: Value) {
    cloud.control("POST", &format!("projects/{PROJECT}/locations/{ZONE}/nodes/a:{action}"), body);
}

#[test]
fn a_patch_replaces_the_whole_map_or_is_refused() {
    let cloud = cloud_with_a_node();
    let second = json!({"second": "2"});
    assert_eq!(patch_and_wait(&cloud, &second)["response"]["metadata"], second);

    cloud.fault("nodes.patch", Some(1), json!({"operationError": {"code": 7, "message": "no"}}));
    assert_eq!(patch_and_wait(&cloud, &json!({}))["error"]["code"], 7);
    let large = "x".repeat(200 << 10);
    for metadata in [json!({"a": large.repeat(2)}), json!({"a": large, "b": large, "c": large}), json!({"a": 1})] {
        assert_eq!(patch(&cloud, &metadata).0, 400);
    }
    cloud.set(json!({"seconds": {"patching": 3600}}));
    assert_eq!([patch(&cloud, &json!({})).0, patch(&cloud, &json!({})).0], [200, 409]);
    cloud.set(json!({"iam": {"missingPermissions": ["tpu.nodes.update"]}}));
    assert_eq!(patch(&cloud, &json!({})).0, 403);
    assert_eq!(get(&cloud, "nodes/a")["metadata"], second);
}

#[test]
fn an_ssh_undoes_a_patch_that_lands_between_its_read_and_its_write() {
    let cloud = cloud_with_a_node();
    cloud.set(json!({"seconds": {"patching": 1}}));
    patch(&cloud, &json!({"second": "2"}));
    act_on_node(&cloud, "ssh", json!({"seconds": 0}));
    eventually("the key", || get(&cloud, "nodes/a")["metadata"]["ssh-keys"].is_string());
    let metadata = &get(&cloud, "nodes/a")["metadata"];
    assert_eq!((&metadata["first"], metadata.get("second")), (&json!("1"), None));
}

#[test]
fn each_open_question_about_patches_has_a_switch() {
    let cloud = cloud_with_a_node();
    let (first, second) = (json!({"first": "1"}), json!({"second": "2"}));
    patch_and_wait(&cloud, &second);
    let shown = || {
        let of_request = get(&cloud, "queuedResources/a")["tpu"]["nodeSpec"][0]["node"]["metadata"].clone();
        act_on_node(&cloud, "replace", json!({"seconds": 0}));
        let node = get(&cloud, "nodes/a");
        json!([of_request, node["metadata"], node["labels"]])
    };
    assert_eq!(shown(), json!([first, second, {"a": "b"}]));
    let open = json!({"requestShowsPatches": true, "replacedSliceKeepsMetadata": false, "showsNodeLabels": false});
    cloud.set(json!({"open": open}));
    assert_eq!(shown(), json!([second, first, null]));
}

#[test]
fn a_vm_waits_for_a_change_of_its_metadata_and_maintenance_can_take_its_disk() {
    let cloud = Cloud::running_scripts();
    let script = r#"
        url="http://$GCE_METADATA_HOST/computeMetadata/v1/instance/attributes/?recursive=true"
        get() { curl -sf --noproxy '*' -H 'Metadata-Flavor: Google' "$@"; }
        etag=$(get -i "$url" | tr -d '\r' | sed -n 's/^etag: //ip')
        get "$url&wait_for_change=true&last_etag=$etag&timeout_sec=1" >timed-out
        get "$url&wait_for_change=true&last_etag=$etag" >changed
    "#;
    cloud.create("a", json!({"node": {"acceleratorType": "v6e-8", "metadata": {"startup-script": script}}}));
    let directory = cloud.vm_directory("a");
    let read = |file: &str| {
        let text = || std::fs::read_to_string(directory.join("home").join(file)).unwrap_or_default();
        until(file, || serde_json::from_str::<Value>(&text()).map_err(|error| error.to_string()))
    };
    assert_eq!(read("timed-out")["agent-worker-number"], "0");
    patch(&cloud, &json!({"startup-script": script, "new": "1"}));
    assert_eq!(read("changed")["new"], "1");
    assert!(directory.join("root/dev/accel3").exists());

    act_on_node(&cloud, "maintain", json!({"losesDisk": true}));
    eventually("a new disk", || cloud.vm_directory("a") != directory && !directory.exists());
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
