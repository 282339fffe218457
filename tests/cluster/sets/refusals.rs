//! Children that Kubernetes refuses. A refusal affects only that child.

use serde_json::{Value, json};

use super::placements;
use crate::rig::*;

/// Has the API server refuse new QueuedResources for which the CEL expression holds, such as the example.
fn forbid(rig: &Rig, expression: &str, example: Value) {
    rig.forbid("CREATE", "queuedresources", expression);
    let example = qr("example", example).to_string();
    eventually("the policy to apply", || {
        rig.kubectl(&["create", "--dry-run=server", "-f", "-"], &example).stderr.contains("platform team")
    });
}

fn until_ready_replicas(rig: &Rig, count: u64) -> Value {
    rig.until(SET, "s", &format!("{count} ready"), |set| set["status"]["readyReplicas"] == count)
}

#[test]
fn a_name_that_is_taken_holds_up_only_its_replica() {
    let rig = Rig::new();
    rig.reach("Ready", "s-0-1", json!({}));
    rig.apply(&set("s", json!({"replicas": 3})));
    let preempted = rig.next_child(2, "Ready", &[]);
    rig.cloud.preempt(cloud_id(&preempted));
    rig.edit_set(json!({"replicas": 5}));
    rig.next_child(2, "Ready", &[&preempted]);
    let degraded = until_ready_replicas(&rig, 4);
    assert_eq!(reason(&degraded), "CannotCreate");
    assert_contains(message(&degraded), "s-0-1 exists and is not this set's");

    rig.delete(QR, "s-0-1");
    until_ready_replicas(&rig, 5);
}

#[test]
fn the_next_placement_joins_at_once_when_a_policy_refuses_a_zone() {
    let rig = Rig::new();
    forbid(&rig, "object.spec.zone == 'a'", json!({"zone": "a"}));
    rig.apply(&set("s", json!({"replicas": 2, "placements": placements(&["a", "b"]), "stagger": "1h"})));
    let ready = rig.set_phase("Ready");
    assert!(items(&ready["status"]["slots"]).iter().all(|slot| slot["zone"] == "b"), "{ready:#}");
    rig.until_event("s", "CannotCreate");
}

#[test]
fn refused_fallbacks_do_not_keep_replicas_from_asking_for_spot() {
    let rig = Rig::new();
    forbid(&rig, "has(object.spec.provisioningModel)", json!({"spot": null, "provisioningModel": "STANDARD"}));
    rig.cloud.set_zone(json!({"capacityChips": 0}));
    rig.apply(&set("s", json!({"wait": {"timeout": "0s", "onTimeout": "FallBackToOnDemand"}})));
    rig.until(SET, "s", "refused", |set| message(set).contains("platform team"));
    rig.edit_set(json!({"replicas": 3}));
    for replica in 0..3 {
        rig.next_child(replica, "Queued", &[]);
    }
    rig.set_phase("Waiting");
}

#[test]
fn a_place_that_a_resource_quota_frees_is_used_within_a_few_polls() {
    let rig = Rig::new();
    let limit = |count: u32| {
        let hard = json!({"hard": {"count/queuedresources.tpuq.dev": count.to_string()}});
        rig.apply(&json!({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "q"}, "spec": hard}));
        rig.until("ResourceQuota", "q", "in force", |quota| quota["status"]["hard"] == hard["hard"]);
    };
    limit(1);
    rig.apply(&set("s", json!({"replicas": 12})));
    until_ready_replicas(&rig, 1);
    // Long enough for a back-off, if there were one, to grow far past a few polls.
    rig.cloud.await_polls(60);

    limit(3);
    let polls = rig.cloud.calls("queuedResources.list");
    eventually("two more children", || rig.list(QR).len() == 3);
    let waited = rig.cloud.calls("queuedResources.list") - polls;
    assert!(waited <= 20, "{waited} polls");
    rig.until(SET, "s", "up to date", |set| message(set).contains("limited: count/queuedresources.tpuq.dev=3"));
}

#[test]
fn a_child_that_cannot_be_given_an_owner_turns_off_neither_suspend_nor_a_limit() {
    for stop in [json!({"suspend": true}), json!({"activeUntil": from_now(0)}), json!({"maxActiveDuration": "1s"})] {
        let rig = Rig::new();
        rig.apply(&set("s", json!({"replicas": 2})));
        rig.set_phase("Ready");
        rig.kubectl(&["delete", "qrset/s", "--cascade=orphan"], "").ok();
        let gives_an_owner = "object.metadata.name == 's-0-1' && has(object.metadata.ownerReferences)";
        rig.forbid("UPDATE", "queuedresources", gives_an_owner);
        let owner = json!({"apiVersion": "v1", "kind": "ConfigMap", "name": "x", "uid": "x"});
        let patch = json!({"metadata": {"ownerReferences": [owner]}}).to_string();
        eventually("the policy to apply", || {
            let arguments = ["patch", "qr/s-0-1", "--dry-run=server", "--type=merge", "-p", &patch];
            rig.kubectl(&arguments, "").stderr.contains("platform team")
        });

        rig.apply(&set("s", json!({"replicas": 2})));
        let stalled = rig.until(SET, "s", "stalled", |set| condition(set, "Stalled")["reason"] == "CannotChange");
        assert_contains(message(&stalled), "s-0-1");
        let preempted = rig.next_child(1, "Ready", &[]);
        rig.cloud.preempt(cloud_id(&preempted));
        rig.next_child(1, "Ready", &[&preempted]);

        rig.edit_set(stop);
        rig.until_cloud_is_empty();
    }
}
