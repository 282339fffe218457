//! What will not come without a person shows on the object, in `tpuq status` and in Argo CD.

use super::*;
use crate::{gitops::assert_health, sets::name};

fn accelerator(accelerator: &str) -> Value {
    json!({"template": {"spec": spec(json!({"node": {"acceleratorType": accelerator}}))}})
}

#[test]
fn a_set_whose_tpu_someone_else_deletes_is_degraded_until_it_is_told_to_ask_again() {
    let rig = Rig::new();
    rig.apply(&set("s", json!({})));
    let child = rig.next_child(0, "Ready", &[]);
    rig.cloud.api("DELETE", &format!("queuedResources/{}?force=true", cloud_id(&child)), json!({}));
    let lost = rig.set_phase("Degraded");
    assert_health("Degraded", &lost);
    assert_contains(message(&lost), &format!("delete qr/{}", name(&child)));
    assert_contains(&rig.run("status").ok(), "Released");
    assert_eq!(rig.run("wait qrset/s --for finished").code, Some(4));

    rig.delete(QR, name(&child));
    assert_health("Healthy", &rig.set_phase("Ready"));
}

#[test]
fn a_request_that_someone_else_deletes_is_complete_only_with_a_startup_script() {
    let rig = Rig::new();
    for (key, health, code) in [("startup-script", "Healthy", 0), ("other", "Degraded", 4)] {
        let object = rig.reach("Ready", key, json!({"node": {"metadata": {key: "x"}}}));
        rig.cloud.act(cloud_id(&object), "vanish", json!({}));
        assert_health(health, &rig.until_phase(key, "Released"));
        assert_eq!(rig.run(&format!("wait qr/{key} --for finished")).code, Some(code));
    }
}

#[test]
fn a_surge_is_stalled_when_it_fails_and_reconciling_while_it_waits_and_serves_throughout() {
    let rig = Rig::with(&["--listen", "127.0.0.1:0"]);
    rig.apply(&set("s", json!({"updateStrategy": {"type": "Surge"}, "publish": {"configMap": {"name": "tpu"}}})));
    let published = rig.until("ConfigMap", "tpu", "published", |_| true);

    rig.edit_set(accelerator("v6e-17"));
    let failed = rig.until(SET, "s", "stalled", |it| condition(it, "Stalled")["reason"] == "UpdateFailed");
    assert_health("Degraded", &failed);
    assert_contains(&rig.run("status").ok(), "UpdateFailed");
    rig.until_event("s", "UpdateFailed");
    eventually("the metric", || rig.operator.as_ref().unwrap().metric("tpuq_stalled_sets") == Some(1.0));
    assert_eq!([rig.run("wait qrset/s --for updated").code, rig.run("wait qrset/s").code], [Some(4), Some(0)]);

    rig.cloud.set_zone(json!({"holdProvisioning": true}));
    rig.edit_set(accelerator("v6e-8"));
    assert_health("Progressing", &rig.set_phase("Ready"));
    assert_eq!(rig.run("wait qrset/s --for updated --timeout 0.2s").code, Some(5));
    assert_eq!(rig.get("ConfigMap", "tpu").unwrap(), published);

    rig.cloud.set_zone(json!({"holdProvisioning": false}));
    rig.run("wait qrset/s --for updated --timeout 1m").ok();
    assert_health("Healthy", &rig.get(SET, "s").unwrap());
}

#[test]
fn a_recreate_that_fails_is_stalled_and_spares_the_other_replicas() {
    let rig = Rig::new();
    rig.apply(&set("s", json!({"replicas": 2, "updateStrategy": {"type": "Recreate"}})));
    rig.set_phase("Ready");
    rig.edit_set(accelerator("v6e-17"));
    assert_eq!(rig.run("wait qrset/s --for updated --timeout 1m").code, Some(4));
    let failed = rig.set_phase("Degraded");
    assert_health("Degraded", &failed);
    assert_eq!(failed["status"]["readyReplicas"], 1);
}
