use super::*;
use crate::gitops::{act, assert_health};

/// The cell of `kubectl get qrset s` under this heading.
fn cell(rig: &Rig, heading: &str) -> String {
    let table = rig.kubectl(&["get", "qrset", "s"], "").ok();
    let (header, row) = table.split_once('\n').unwrap();
    row[header.find(heading).unwrap()..].split(' ').next().unwrap().into()
}

fn reasons(rig: &Rig, name: &str, severity: &str) -> Vec<String> {
    let events = rig.events(name).into_iter().filter(|event| event["type"] == severity);
    events.map(|event| text(&event["reason"]).into()).collect()
}

fn reset_set(rig: &Rig, value: &str) {
    rig.patch(SET, "s", json!({"metadata": {"annotations": {"tpuq.dev/reset": value}}}));
}

#[test]
fn a_fallback_an_old_template_and_a_failed_publish_each_show() {
    let rig = Rig::new();
    rig.cloud.set_zone(json!({"spotCapacityChips": 0}));
    rig.apply(&json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "taken"}}));
    let wait = json!({"timeout": "0s", "onTimeout": "FallBackToOnDemand"});
    rig.apply(&set("s", json!({"wait": wait, "publish": {"configMap": {"name": "taken"}}})));
    rig.set_phase("Ready");
    assert_eq!([cell(&rig, "FALLBACKS"), cell(&rig, "UP-TO-DATE")], ["1", "1"]);
    rig.edit_set(json!({"template": {"metadata": {"labels": {"edited": "yes"}}}}));
    eventually("the columns to follow", || [cell(&rig, "UP-TO-DATE"), cell(&rig, "PUBLISHED")] == ["0", "False"]);
    let screen = rig.run("status").ok();
    assert_contains(&screen, "1 of 1 ready, 1 on the on-demand fallback, 1 out of date");
    assert_contains(&screen, "qrset/s: NameTaken");
}

#[test]
fn phase_and_zone_are_field_selectors() {
    let rig = Rig::new();
    rig.cloud.set(json!({"zones": {"full": {"capacityChips": 0}}}));
    rig.reach("Queued", "a", json!({"zone": "full"}));
    rig.apply(&set("s", json!({})));
    rig.set_phase("Ready");
    for (kind, selector, names) in [
        ("qr", "status.phase=Queued", "a"),
        ("qr", "spec.zone=us-east5-b", "s-0-1"),
        ("qrset", "status.phase=Ready,spec.template.spec.zone=us-east5-b", "s"),
        ("qrset", "status.phase=Degraded", ""),
    ] {
        let arguments = ["get", kind, "--field-selector", selector, "-o", "jsonpath={.items[*].metadata.name}"];
        assert_eq!(rig.kubectl(&arguments, "").ok(), names);
    }
}

#[test]
fn a_set_quotes_its_childs_cause_and_the_child_gives_no_advice_to_use_a_set() {
    let rig = Rig::new();
    rig.cloud.set_zone(json!({"quotaChips": 1}));
    rig.apply(&set("s", json!({"requeue": {"limit": 0}})));
    rig.until_reason("s-0-1", "QuotaInUse");
    rig.until(SET, "s", "quoting", |it| message(it).contains(message(&rig.get(QR, "s-0-1").unwrap())));
    rig.cloud.set_zone(json!({"quotaChips": null}));
    rig.cloud.preempt(cloud_id(&rig.until_phase("s-0-1", "Ready")));
    assert_eq!(message(&rig.until_phase("s-0-1", "Preempted")), "Google took the TPU back.");
    assert_contains(message(&rig.set_phase("Degraded")), "requeue.limit");
}

#[test]
fn announced_maintenance_gives_one_event() {
    let rig = Rig::new();
    let id = cloud_id(&rig.reach("Ready", "a", json!({}))).to_owned();
    let notice = json!({"type": "SCHEDULED", "windowStartTime": "2031-01-02T03:00:00Z"});
    rig.cloud.set_node(&id, json!({"upcomingMaintenance": notice}));
    rig.until_event("a", "Maintenance");
    assert_contains(text(&rig.events("a").last().unwrap()["message"]), "from 2031-01-02T03:00:00Z");
    rig.cloud.set_node(&id, json!({"upcomingMaintenance": notice, "health": "TIMEOUT"}));
    rig.until_event("a", "Unhealthy");
    assert_eq!(reasons(&rig, "a", "Warning"), ["Maintenance", "Unhealthy"]);
}

#[test]
fn adopting_a_running_tpu_gives_no_provisioning_event() {
    let rig = Rig::with(&["--allow-adoption"]);
    rig.cloud.create("old", json!({}));
    rig.cloud.until_state("old", "ACTIVE");
    rig.apply(&existing("a", "Adopt", "old"));
    rig.until_event("a", "Ready");
    assert_eq!(reasons(&rig, "a", "Normal"), ["Adopted", "Ready"]);
}

#[test]
fn a_reset_of_a_set_reboots_each_replica_once_and_warns_nobody() {
    let mut rig = Rig::new();
    rig.apply(&set("s", json!({"replicas": 2})));
    let ready = rig.set_phase("Ready");
    rig.cloud.set(json!({"seconds": {"booting": 3}}));
    let value = act("reset", &ready, "metadata.annotations['tpuq.dev/reset']").unwrap();
    reset_set(&rig, &value);
    assert_health("Progressing", &rig.until_reason("s-0-1", "Rebooting"));
    assert_health("Progressing", &rig.set_phase("Waiting"));
    eventually("both reboots", || rig.cloud.changes("reset").len() == 2);
    rig.set_phase("Ready");

    rig.start(&[]);
    rig.edit_set(json!({"replicas": 3}));
    rig.set_phase("Ready");
    rig.cloud.await_polls(5);
    assert_eq!(rig.cloud.changes("reset").len(), 2);
    for object in [rig.list(SET), rig.list(QR)].concat() {
        assert_eq!(reasons(&rig, name(&object), "Warning"), [""; 0]);
    }
}

#[test]
fn a_reset_that_an_earlier_release_ignored_reboots_nothing() {
    let mut rig = Rig::new();
    rig.apply(&set("s", json!({})));
    rig.set_phase("Ready");
    rig.kill();
    rig.patch(SET, "s/status", json!({"status": {"initialReset": null}}));
    reset_set(&rig, "long ago");
    rig.start(&[]);
    rig.until(SET, "s", "seen", |it| it["status"].get("initialReset").is_some());
    rig.cloud.await_polls(10);
    assert!(rig.cloud.changes("reset").is_empty());
    reset_set(&rig, "now");
    rig.until_event("s-0-1", "Reset");
}
