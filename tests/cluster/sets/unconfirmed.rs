//! No TPU is given up on a status that Google has not confirmed, or while a create may be on its way.

use serde_json::json;

use super::name;
use crate::rig::*;

#[test]
fn a_tpu_that_came_while_the_operator_was_down_outlives_the_timeout() {
    let mut rig = Rig::new();
    rig.cloud.set_zone(json!({"capacityChips": 0}));
    rig.apply(&set("s", json!({"wait": {"timeout": "1h"}})));
    let child = rig.next_child(0, "Queued", &[]);
    rig.kill();
    rig.cloud.set(json!({"zones": {ZONE: null}}));
    rig.cloud.until_state(cloud_id(&child), "ACTIVE");
    rig.edit_set(json!({"wait": {"timeout": "0.1s"}}));

    rig.cloud.fault("queuedResources.list", Some(1), json!({"answerLate": 3}));
    rig.start(&[]);
    let settled = rig.until(SET, "s", "settled", |set| matches!(text(&set["status"]["phase"]), "Ready" | "Degraded"));
    assert_eq!(settled["status"]["slots"][0]["current"], name(&child), "{settled:#}");
    assert_eq!(rig.cloud.changes("delete").len(), 0);
}

#[test]
fn an_edit_keeps_a_tpu_whose_create_has_not_been_answered() {
    let mut rig = Rig::new();
    rig.cloud.fault("queuedResources.create", Some(1), json!({"answerLate": 600}));
    rig.apply(&set("s", json!({})));
    eventually("the TPU", || rig.cloud.requests().iter().any(|request| request["state"] == "ACTIVE"));
    rig.patch(SET, "s", json!({"spec": {"template": {"metadata": {"labels": {"team": "speech"}}}}}));
    rig.set_phase("Waiting");

    // Now the reply is lost for good.
    rig.start(&[]);
    assert_eq!(name(&rig.next_child(0, "Ready", &[])), "s-0-1");
    assert_eq!((rig.cloud.changes("create").len(), rig.cloud.changes("delete").len()), (1, 0));
}

#[test]
fn an_edit_takes_effect_although_every_create_ends_without_an_answer() {
    let rig = Rig::new();
    let error = json!({"error": {"code": 13, "message": "internal"}});
    rig.cloud.control("POST", "faults", json!({"call": "queuedResources.create", "id": "s-0-1-", "effect": error}));
    rig.apply(&set("s", json!({})));
    rig.cloud.await_calls("queuedResources.create", 2);
    rig.edit_set(json!({"template": {"metadata": {"labels": {"team": "speech"}}}}));
    assert_eq!(name(&rig.next_child(0, "Ready", &[])), "s-0-2");
}
