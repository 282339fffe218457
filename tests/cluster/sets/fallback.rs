//! A queued on-demand fallback lasts only as long as the spec calls for it.

use serde_json::{Value, json};

use crate::rig::*;

fn on_demand_children(rig: &Rig) -> Vec<Value> {
    rig.list(QR).into_iter().filter(|child| child["status"]["tier"] == "OnDemand").collect()
}

fn with_a_queued_fallback() -> Rig {
    let rig = Rig::new();
    rig.cloud.set(json!({"zones": {"*": {"capacityChips": 0}}}));
    rig.apply(&set("s", json!({"wait": {"timeout": "0s", "onTimeout": "FallBackToOnDemand"}})));
    eventually("a queued fallback", || on_demand_children(&rig).iter().any(|it| it["status"]["phase"] == "Queued"));
    rig
}

fn assert_only_spot_is_bought(rig: &Rig) {
    eventually("the fallback to go", || on_demand_children(rig).is_empty() && rig.cloud.requests().len() == 1);
    rig.cloud.set(json!({"zones": {"*": null}}));
    assert_eq!(rig.next_child(0, "Ready", &[])["status"]["tier"], "Spot");
    rig.until_event("s", "FallbackCancelled");
}

#[test]
fn a_fallback_goes_with_its_wait_even_after_the_zone_was_edited() {
    let rig = with_a_queued_fallback();
    rig.edit_set(json!({"template": {"spec": {"zone": "elsewhere"}}}));
    rig.set_phase("Waiting");
    rig.edit_set(json!({"wait": null}));
    assert_only_spot_is_bought(&rig);
}

#[test]
fn a_fallback_goes_when_the_timeout_is_raised() {
    let rig = with_a_queued_fallback();
    rig.edit_set(json!({"wait": {"timeout": "1h"}}));
    assert_only_spot_is_bought(&rig);
}
