//! Sets under a quota.

use super::*;

#[test]
fn a_set_fills_two_zones_quotas_and_a_preempted_replica_goes_first() {
    let rig = Rig::new();
    let quotas = ["a", "b"].map(|zone| rig.quota(32, json!({"zones": [zone]})));
    let placements = json!([{"zone": "a"}, {"zone": "b"}]);
    rig.apply(&set("s", json!({"replicas": 4, "placements": placements, "stagger": "1h", "wait": {"timeout": "1h"}})));
    rig.set_phase("Ready");
    rig.edit_set(json!({"replicas": 6}));
    for quota in &quotas {
        quota.until(32, 2);
    }
    rig.until(SET, "s", "naming the quota", |it| message(it).contains("(32 chips)"));
    assert_eq!(rig.created().len(), 4, "no replica has asked twice");

    // The dead request stays for a moment, as Google's do.
    rig.cloud.fault("queuedResources.delete", None, json!("html"));
    let first = rig.next_child(1, "Ready", &[]);
    rig.cloud.preempt(cloud_id(&first));
    for quota in &quotas {
        quota.until(32, 3);
    }
    rig.cloud.clear_faults();
    rig.next_child(1, "Ready", &[&first]);
    assert_eq!(rig.created().len(), 5);
}

#[test]
fn a_forbidden_fallback_is_blocked_and_spot_goes_on() {
    let rig = Rig::new();
    let quota = rig.quota(0, json!({"tiers": ["OnDemand"]}));
    rig.cloud.set_zone(json!({"spotCapacityChips": 0}));
    rig.apply(&set("s", json!({"wait": {"timeout": "0s", "onTimeout": "FallBackToOnDemand"}})));
    let fallback = rig.until_reason("s-0-2", "ExceedsQuota");
    assert_contains(message(&fallback), &format!("The ChipQuota {} (0 chips) forbids", quota.name));
    rig.set_phase("Waiting");
    rig.cloud.set_zone(json!({"spotCapacityChips": null}));
    assert_eq!(rig.next_child(0, "Ready", &[])["status"]["tier"], "Spot");
    assert_eq!(rig.created(), ["s-0-1"]);
}

#[test]
fn without_room_for_both_the_old_tpu_serves_and_the_set_says_why() {
    let rig = Rig::new();
    let quota = rig.quota(16, json!({}));
    rig.apply(&set("s", json!({"updateStrategy": {"type": "Surge"}})));
    let old = rig.next_child(0, "Ready", &[]);
    rig.edit_set(json!({"template": {"metadata": {"labels": {"edited": "yes"}}}}));
    let waiting = rig.until(SET, "s", "naming the quota", |it| message(it).contains(&quota.name));
    assert_eq!(waiting["status"]["phase"], "Ready");
    assert_contains(message(&waiting), "keeps s-0-1 until a TPU from the new template is Ready");

    quota.edit(&json!({"chips": 32}));
    rig.until_only(&[&rig.next_child(0, "Ready", &[&old])]);
}
