//! The emulator's `nodes.getGuestAttributes`, and the reports that it can make for the VMs.

use serde_json::{Value, json};

use crate::{google_clients::discovery, properties::conforms, rig::*};

/// The node `a` has four workers, of which only worker 2 has written.
fn cloud_with_one_report() -> Cloud {
    let cloud = Cloud::start();
    cloud.create("a", json!({}));
    eventually("the node", || cloud.api("GET", "nodes/a", json!({})).1["state"] == "READY");
    cloud.write_report("a", 2, "{not-json");
    cloud
}

fn query(cloud: &Cloud, body: Value) -> (u16, Value) {
    cloud.api("POST", "nodes/a:getGuestAttributes", body)
}

#[test]
fn gcloud_reads_them_and_the_reply_fits_googles_schema() {
    let cloud = cloud_with_one_report();
    let gcloud = |flags: &str| {
        run(&mut cloud.gcloud(&format!("compute tpus tpu-vm get-guest-attributes a --zone {ZONE} {flags}")), "").ok()
    };
    let table = gcloud("--query-path tpuq/");
    let cells: Vec<_> = table.lines().skip(1).flat_map(str::split_whitespace).collect();
    assert_eq!(cells, ["tpuq", "report", "2", "{not-json"]);
    assert_eq!(gcloud("").matches("hostkeys").count(), 4);

    let body = json!({"queryPath": "tpuq/report", "workerIds": [""]});
    let (_, reply) = query(&cloud, body.clone());
    assert_eq!(items(&reply["guestAttributes"]).len(), 4);
    for schemas in ["v2", "v2alpha1"].map(discovery) {
        assert!(conforms(&schemas, &schemas["GetGuestAttributesRequest"], &body));
        assert!(conforms(&schemas, &schemas["GetGuestAttributesResponse"], &reply), "{reply}");
    }
    assert_eq!(cloud.changes("").len(), 1, "only the create is a change");
}

#[test]
fn each_open_question_has_a_switch() {
    let cloud = cloud_with_one_report();
    let ask = || query(&cloud, json!({"queryPath": "tpuq/"}));
    cloud.set(json!({"open": {"whenNoGuestAttributes": "noEntry"}}));
    assert_eq!(items(&ask().1["guestAttributes"]).len(), 1);
    cloud.set(json!({"open": {"showsCustomGuestAttributes": false}}));
    assert_eq!(ask(), (200, json!({})));
    cloud.set(json!({"open": {"whenNoGuestAttributes": "notFound", "showsCustomGuestAttributes": true}}));
    assert_eq!(ask().0, 404);

    let worker = |id| query(&cloud, json!({"queryPath": "tpuq/", "workerIds": [id]})).0;
    assert_eq!([worker("2"), worker("4")], [200, 400]);
    cloud.set(json!({"open": {"outsideReadsCount": true}, "guest": {"queriesPerMinute": 2}}));
    assert_eq!([worker("2"), worker("2"), worker("2")], [200, 200, 429]);
    cloud.set(json!({"guest": {"attributesDisabled": true}}));
    assert_contains(&ask().1.to_string(), "disableGuestAttributesAccess");
}

#[test]
fn the_emulator_stands_in_for_the_agent_and_shows_what_each_script_did() {
    let cloud = Cloud::start();
    cloud.set(json!({"reports": {"seconds": 3600}}));
    cloud.create("plain", json!({}));
    for id in ["fails", "killed"] {
        cloud.create(id, json!({"node": {"metadata": {"startup-script": "#!/bin/sh\n# tpuq-agent\n"}}}));
        eventually("the first reports", || cloud.reports(id).len() == 4);
        let boots: Value = cloud.reports(id).iter().map(|report| report["boot"].clone()).collect();
        let assignment = json!({"number": 1, "id": "i", "task": "own", "action": "start", "boots": boots});
        let metadata = json!({"tpuq-run-assignment": assignment.to_string(), "tpuq-run-work-env": "LR=MQ=="});
        cloud.api("PATCH", &format!("nodes/{id}?updateMask=metadata"), json!({"metadata": metadata}));
        eventually("the script to start", || cloud.reports(id)[0]["assignment"]["state"] == "running");
    }
    assert!(cloud.reports("plain").is_empty());

    cloud.plan_run("fails", json!({"seconds": 0, "exitCode": 3, "failingWorker": {"worker": 1}}));
    let codes: Value = cloud.reports("fails").iter().map(|report| report["assignment"]["exitCode"].clone()).collect();
    assert_eq!(codes, json!([null, 3, null, null]));
    let end = cloud.request("fails").unwrap()["runEnd"].clone();
    assert_eq!(end["result"], json!({"failed": 3}));
    cloud.api("DELETE", "queuedResources/fails?force=true", json!({}));
    assert_eq!(cloud.changes("delete")[0]["runEnd"], end);

    cloud.kill_vms("killed", 0.2);
    eventually("the request to go", || cloud.request("fails").is_none());
    let scripts = cloud.control("GET", "scripts", json!({}));
    let rows: Value = items(&scripts).iter().map(|it| json!([it["id"], it["variables"], it["result"]])).collect();
    assert_eq!(rows, json!([["fails", {"LR": "1"}, {"failed": 3}], ["killed", {"LR": "1"}, "killed"]]));
}
