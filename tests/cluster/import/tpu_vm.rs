//! `gcloud compute tpus tpu-vm create` makes a node without a queue. Its import asks the queue for the same node.

use std::sync::mpsc;

use axum::{Json, Router, routing::post};
use serde_json::{Value, json};

use super::{
    apply, assert_refused,
    gcloud::{import, words},
};
use crate::{requests::essence, rig::*};

const CREATE: &str = "compute tpus tpu-vm create";

/// The node that real gcloud sends. The emulator makes nodes only from queued resources, so this records the call.
fn node_sent_by_gcloud(line: &str) -> Value {
    let (sender, received) = mpsc::channel();
    let record = move |Json(node): Json<Value>| async move {
        sender.send(node).unwrap();
        Json(json!({"name": format!("projects/{PROJECT}/locations/{ZONE}/operations/o")}))
    };
    let host = serve(Router::new().route(&format!("/v2/projects/{PROJECT}/locations/{ZONE}/nodes"), post(record)));
    run(Cloud::start().gcloud(line).env("CLOUDSDK_API_ENDPOINT_OVERRIDES_TPU", format!("http://{host}/")), "").ok();
    received.try_recv().unwrap()
}

#[test]
fn real_gcloud_and_the_imported_manifest_ask_for_the_same_node() {
    let rig = Rig::new();
    let everything = "--type v4 --topology 2x2x2 --spot --network n --subnetwork s --internal-ips --queue-count 4 \
        --range 198.18.0.0/29 --service-account a@b --scopes x,y --tags t --labels a=b --metadata k=v \
        --description d --data-disk source=d,mode=read-only --boot-disk kms-key=k --shielded-secure-boot";
    let any_reservation = format!("projects/{PROJECT}/locations/{ZONE}/reservations/-");
    let cases = [
        ("", json!({}), json!({})),
        (everything, json!({"spot": true}), json!({"spot": {}})),
        ("--accelerator-type V6E-8 --preemptible", json!({"preemptible": true}), json!({"bestEffort": {}})),
        ("--accelerator-type v6e-8 --reserved", json!({"reserved": true}), json!({"reservationName": any_reservation})),
    ];
    for (index, (flags, node_tier, request_tier)) in cases.into_iter().enumerate() {
        let name = format!("vm-{index}");
        let line = format!("{CREATE} {name} --zone {ZONE} --version r --async {flags}");
        // A node names its tier itself. A queued resource names it beside the node.
        let mut node = essence(&node_sent_by_gcloud(&line));
        assert_eq!(node.as_object_mut().unwrap().remove("schedulingConfig").unwrap_or(json!({})), node_tier);
        let mut expected = request_tier;
        let parent = format!("projects/{PROJECT}/locations/{ZONE}");
        expected["tpu"] = json!({"nodeSpec": [{"nodeId": name, "parent": parent, "node": node}]});

        let ran = import(&[], &words(&line));
        assert_contains(&ran.stderr, "waits in Google's queue");
        assert_eq!(essence(&apply(&rig, &ran.ok())["body"]), expected, "{flags}");
    }
}

/// conda-forge's gcloud has no alpha track, so these are checked against what its source does with them.
#[test]
fn the_flags_of_the_alpha_track_are_carried_over() {
    let flags = "--zone z --version r --accelerator-type v6e-4 --image i --autocheckpoint-enabled \
        --reservation mine --provisioning-model reservation-bound";
    let manifest = import(&[], &words(&format!("gcloud alpha {CREATE} a {flags}"))).ok();
    let spec = &yaml_documents(&manifest)[0]["spec"];
    assert_eq!(spec["provisioningModel"], "RESERVATION_BOUND");
    assert_eq!(spec["reservationName"], format!("projects/{PROJECT}/locations/z/reservations/mine"));
    let node = &spec["tpu"]["nodeSpec"][0]["node"];
    assert_eq!(node["bootDiskConfig"], json!({"sourceImage": "i"}));
    assert_eq!(node["autocheckpointEnabled"], true);
}

#[test]
fn a_flag_of_the_other_command_points_to_its_counterpart() {
    let cases = [
        ("queued-resources", "--version r", "no flag --version; did you mean --runtime-version?"),
        ("tpu-vm", "--runtime-version r", "no flag --runtime-version; did you mean --version?"),
        ("tpu-vm", "--version r --best-effort", "did you mean --preemptible?"),
        ("tpu-vm", "--version r --valid-until-duration 1h", "tpu-vm create has no flag --valid-until-duration"),
    ];
    for (group, flags, why) in cases {
        assert_refused(&import(&[], &words(&format!("gcloud compute tpus {group} create a --zone z {flags}"))), why);
    }
}
