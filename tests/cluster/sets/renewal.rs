//! `wait.returnAfter` and `Surge`: the old TPU serves until the next is Ready.

use serde_json::{Value, json};

use crate::rig::*;

fn published_name(rig: &Rig) -> Value {
    rig.get("ConfigMap", "tpu").expect("the addresses were withdrawn")["data"]["TPU_NAME"].clone()
}

#[test]
fn a_fallback_is_traded_for_spot_and_the_addresses_move_in_one_step() {
    let rig = Rig::new();
    rig.cloud.set_zone(json!({"spotCapacityChips": 0}));
    let wait = json!({"timeout": "0s", "onTimeout": "FallBackToOnDemand", "returnAfter": "1s"});
    rig.apply(&set("s", json!({"wait": wait, "publish": {"configMap": {"name": "tpu"}}})));
    let fallback = rig.next_child(0, "Ready", &[]);
    let cheaper = rig.until_phase("s-0-3", "Queued");
    let config_map = rig.until("ConfigMap", "tpu", "published", |it| it["data"]["TPU_NAME"] == cloud_id(&fallback));

    rig.cloud.set_zone(json!({"spotCapacityChips": null}));
    eventually("the addresses to move", || published_name(&rig) == cloud_id(&cheaper));
    rig.until_only(&[&cheaper]);
    assert_eq!(rig.get("ConfigMap", "tpu").unwrap()["metadata"]["uid"], config_map["metadata"]["uid"]);
    assert_eq!(rig.events("s").iter().filter(|event| event["reason"] == "Ready").count(), 1);
}
