//! Several placements, and the fallback to on-demand.

use super::*;

fn in_zone(rig: &Rig, zone: &str, phase: &str) -> Value {
    until(&format!("a child in {zone} to be {phase}"), || {
        let found = rig.list(QR).into_iter().find(|it| it["spec"]["zone"] == zone && it["status"]["phase"] == phase);
        found.ok_or_else(String::new)
    })
}

#[test]
fn the_first_ready_wins_and_the_rest_go_even_if_stuck_or_ready_too() {
    let mut rig = Rig::new();
    rig.cloud.set(json!({"zones": {"*": {"holdProvisioning": true}}}));
    rig.apply(&set("s", json!({"placements": placements(&["a", "b", "c"]), "stagger": "0s"})));
    let [stuck, second, _] = ["a", "b", "c"].map(|zone| in_zone(&rig, zone, "Provisioning"));
    // Both are Ready by the time that the set next looks.
    rig.kill();
    rig.cloud.set(json!({"zones": {"b": {}, "c": {}}}));
    let before = rig.get(SET, "s").unwrap();
    rig.kubectl(&["delete", "qrset/s", "--cascade=orphan"], "").ok();
    rig.start(&[]);
    drop(["b", "c"].map(|zone| in_zone(&rig, zone, "Ready")));
    rig.apply(
        &json!({"apiVersion": before["apiVersion"], "kind": SET, "metadata": {"name": "s"}, "spec": before["spec"]}),
    );

    assert_eq!(rig.set_phase("Ready")["status"]["slots"][0]["zone"], "b");
    rig.until_reason(name(&stuck), "WaitingForProvisioning");
    rig.cloud.set(json!({"zones": null}));
    rig.until_only(&[&second]);
    assert_eq!(rig.cloud.changes("create").len(), 3);
}

#[test]
fn killing_the_operator_at_any_point_of_a_race_changes_nothing() {
    let mut rig = Rig::without_operator();
    rig.cloud.set(json!({"zones": {"a": {"capacityChips": 0}}}));
    rig.apply(&set("s", json!({"placements": placements(&["a", "b", "c"]), "stagger": "0s"})));
    // Each process is killed as soon as it has changed anything at all.
    let world = |rig: &Rig| format!("{:?}{:?}{}", rig.list(SET), rig.list(QR), rig.cloud.changes("").len());
    let mut winners = std::collections::BTreeSet::new();
    while rig.list(QR).len() != 1 || winners.is_empty() {
        let before = world(&rig);
        rig.start(&[]);
        eventually("a step", || world(&rig) != before);
        rig.kill();
        winners.extend(rig.get(SET, "s").unwrap()["status"]["slots"][0]["winner"].as_i64());
    }
    rig.start(&[]);
    rig.until_only(&[&rig.next_child(0, "Ready", &[])]);
    assert_eq!(winners.len(), 1);
    assert!(rig.cloud.changes("create").iter().filter(|it| it["status"] == 200).count() <= 3);
}

#[test]
fn after_a_preemption_a_replica_asks_at_once_where_it_last_won_too() {
    let rig = Rig::new();
    rig.cloud.set(json!({"zones": {"a": {"capacityChips": 0}}}));
    rig.apply(&set("s", json!({"placements": placements(&["a", "b", "c"]), "stagger": "1h"})));
    in_zone(&rig, "a", "Queued");
    rig.cloud.set(json!({"zones": {"b": {"capacityChips": 0}}}));
    rig.edit_set(json!({"stagger": "0s"}));
    let first = in_zone(&rig, "c", "Ready");
    rig.until_only(&[&first]);
    rig.edit_set(json!({"stagger": "1h"}));
    rig.set_phase("Ready");

    let earlier = rig.cloud.changes("create").len();
    rig.cloud.preempt(cloud_id(&first));
    assert_eq!(rig.next_child(0, "Ready", &[&first])["spec"]["zone"], "c");
    assert!(rig.cloud.changes("create")[earlier..].iter().all(|create| create["zone"] != "b"));
}

#[test]
fn stagger_holds_the_next_zone_back_unless_the_earlier_ones_are_blocked_or_have_failed() {
    let rig = Rig::new();
    let full = json!({"capacityChips": 0});
    rig.cloud.set(json!({"zones": {"a": {"quotaChips": 0}, "b": {"capacityChips": 0, "whenFull": "fail"}, "c": full}}));
    rig.apply(&set("s", json!({"placements": placements(&["a", "b", "c", "d"]), "stagger": "1h"})));
    let queued = in_zone(&rig, "c", "Queued");
    rig.cloud.await_polls(5);
    assert_eq!((rig.list(QR).len(), text(&rig.set_phase("Waiting")["status"]["slots"][0]["zone"])), (3, "c"));

    rig.edit_set(json!({"stagger": "3s"}));
    let winner = in_zone(&rig, "d", "Ready");
    let waited =
        time(&winner["metadata"]["creationTimestamp"]).duration_since(time(&queued["metadata"]["creationTimestamp"]));
    assert!(waited.as_secs() >= 2, "{waited:#}");
    rig.until_only(&[&winner]);
}

#[test]
fn a_replica_that_is_blocked_everywhere_degrades_the_set_until_that_clears() {
    let rig = Rig::new();
    rig.cloud.set(json!({"zones": {"*": {"quotaChips": 0}}}));
    rig.apply(&set("s", json!({"placements": placements(&["a", "b"]), "stagger": "1h"})));
    assert_eq!(reason(&rig.set_phase("Degraded")), "NoQuota");
    rig.cloud.set(json!({"zones": {"b": {}}}));
    rig.until_only(&[&in_zone(&rig, "b", "Ready")]);
}

#[test]
fn a_timeout_with_fail_cancels_confirms_and_stalls() {
    let rig = Rig::new();
    rig.cloud.set(json!({"zones": {ZONE: {"capacityChips": 0}}, "seconds": {"deleting": 1}}));
    rig.apply(&set("s", json!({})));
    rig.next_child(0, "Queued", &[]);
    rig.edit_set(json!({"wait": {"timeout": "1s"}}));
    assert_eq!(reason(&rig.set_phase("Degraded")), "TimedOut");
    assert!(rig.cloud.requests().is_empty() && rig.list(QR).is_empty());
    rig.cloud.set_zone(json!({"capacityChips": null}));
    rig.edit_set(json!({"wait": {"timeout": "1h"}}));
    rig.set_phase("Ready");
}

#[test]
fn each_cheap_tier_gains_an_on_demand_twin_with_no_trace_of_the_old_tier() {
    let rig = Rig::new();
    rig.cloud.set_zone(json!({"capacityChips": 0}));
    let reserved = json!({"schedulingConfig": {"reserved": true, "reservationName": "r", "provisioningModel": "RESERVATION_BOUND"}});
    let tiers = [
        json!({"provisioningModel": "SPOT", "node": {"schedulingConfig": {"spot": true, "preemptible": true}}}),
        json!({"spot": null, "provisioningModel": "FLEX_START", "runDuration": {"maxRunDuration": "8h"}}),
        json!({"spot": null, "reservationName": "r", "guaranteed": {"reserved": true}, "node": reserved}),
    ];
    for (index, template) in tiers.iter().enumerate() {
        let wait = json!({"timeout": "0s", "onTimeout": "FallBackToOnDemand"});
        rig.apply(&set(&format!("s{index}"), json!({"wait": wait, "template": template})));
        rig.until_phase(&format!("s{index}-0-1"), "Queued");
        let limit = &template["runDuration"]["maxRunDuration"];
        let expected = spec(json!({"spot": null, "provisioningModel": "STANDARD", "maxActiveDuration": limit}));
        assert_eq!(rig.until_phase(&format!("s{index}-0-2"), "Queued")["spec"], expected);
    }
    assert_eq!(rig.cloud.requests().len(), 6);
}

#[test]
fn the_twin_can_win_and_after_a_preemption_the_cheap_tier_gets_its_full_wait_again() {
    let rig = Rig::new();
    rig.cloud.set_zone(json!({"spotCapacityChips": 0}));
    rig.apply(&set("s", json!({"wait": {"timeout": "3s", "onTimeout": "FallBackToOnDemand"}})));
    let twin = rig.next_child(0, "Ready", &[]);
    assert_eq!(twin["status"]["tier"], "OnDemand");
    rig.until_only(&[&twin]);
    rig.until_event("s", "FallingBack");

    let preempted = time(&json!(from_now(0)));
    rig.cloud.preempt(cloud_id(&twin));
    let second = rig.next_child(0, "Ready", &[&twin]);
    assert!(time(&second["status"]["createTime"]).duration_since(preempted).as_secs() >= 3);

    // The cheap request stays queued beside its twin, and can still win.
    rig.cloud.set_zone(json!({"capacityChips": 0}));
    rig.cloud.preempt(cloud_id(&second));
    eventually("both to be queued", || rig.list(QR).iter().filter(|it| it["status"]["phase"] == "Queued").count() == 2);
    let last_twin =
        rig.list(QR).into_iter().find(|it| it["status"]["phase"] == "Queued" && it["status"]["tier"] == "OnDemand");
    rig.cloud.act(cloud_id(&last_twin.unwrap()), "fail", json!({"code": 3, "message": "invalid"}));
    rig.cloud.set(json!({"zones": null}));
    let cheap = rig.next_child(0, "Ready", &[&second]);
    assert_eq!(cheap["status"]["tier"], "Spot");
    rig.until_only(&[&cheap]);
}

#[test]
fn a_timeout_never_acts_on_a_status_that_is_out_of_date() {
    let mut rig = Rig::new();
    rig.cloud.set_zone(json!({"capacityChips": 0}));
    rig.apply(&set("s", json!({})));
    let child = rig.next_child(0, "Queued", &[]);
    rig.cloud.fault("queuedResources.list", None, json!("html"));
    rig.until(QR, name(&child), "not synced", |it| condition(it, "Synced")["status"] == "False");
    rig.cloud.set_zone(json!({"capacityChips": null}));
    rig.edit_set(json!({"wait": {"timeout": "0.1s"}}));
    rig.cloud.await_polls(8);

    rig.kill();
    rig.cloud.clear_faults();
    rig.start(&["--poll-interval", "2s"]);
    rig.set_phase("Ready");
    assert_eq!(rig.cloud.changes("").len(), 1);
}

#[test]
fn a_job_that_ran_unseen_is_not_run_again_elsewhere_but_a_cancelled_request_ends_only_itself() {
    let mut rig = Rig::new();
    rig.cloud.set(json!({"zones": {"*": {"capacityChips": 0}}}));
    let template = json!({"node": {"metadata": {"startup-script": "train; delete-myself"}}});
    rig.apply(&set("s", json!({"placements": placements(&["a", "b", "c"]), "stagger": "1h", "template": template})));
    let cancelled = in_zone(&rig, "a", "Queued");
    rig.cloud.await_polls(5);
    rig.cloud.act(cloud_id(&cancelled), "vanish", json!({}));
    let job = in_zone(&rig, "b", "Queued");

    rig.kill();
    rig.cloud.set(json!({"zones": null}));
    rig.cloud.until_state(cloud_id(&job), "ACTIVE");
    rig.cloud.act(cloud_id(&job), "vanish", json!({}));
    rig.start(&["--poll-interval", "2s"]);
    rig.set_phase("Completed");
    assert_eq!(rig.cloud.changes("create").len(), 2);
}

#[test]
fn a_twin_is_asked_for_again_after_a_stockout_and_goes_with_the_fallback() {
    let rig = Rig::new();
    rig.cloud.set_zone(json!({"capacityChips": 0}));
    rig.apply(&set("s", json!({"wait": {"timeout": "0s", "onTimeout": "FallBackToOnDemand"}})));
    let [cheap, twin] = ["s-0-1", "s-0-2"].map(|name| rig.until_phase(name, "Queued"));
    rig.cloud.act(cloud_id(&twin), "fail", json!({"code": 8, "message": "no capacity"}));
    assert_eq!(rig.until_phase("s-0-3", "Queued")["status"]["tier"], "OnDemand");
    rig.edit_set(json!({"wait": null, "template": {"metadata": {"labels": {"edited": "too"}}}}));
    rig.until_only(&[&cheap]);
}
