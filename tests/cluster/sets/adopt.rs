//! `adopt`, and the command that writes it.

use serde_json::{Value, json};

use crate::rig::*;

fn imported_set(rig: &Rig) -> Value {
    rig.cloud.create("s", json!({"node": {"labels": {"team": "speech"}}}));
    rig.cloud.until_state("s", "ACTIVE");
    let ran = run(&mut rig.cloud.tpuq(&["import", "cloud", "--project", PROJECT, "--set"]), "");
    assert!(!ran.stderr.contains("makes a new request"), "{}", ran.stderr);
    yaml_documents(&ran.ok()).remove(0)
}

#[test]
fn an_imported_set_keeps_the_tpu_and_asks_for_the_same_after_it() {
    let mut rig = Rig::with(&["--allow-adoption"]);
    let manifest = imported_set(&rig);
    rig.apply(&manifest);
    let adopted = rig.next_child(0, "Ready", &[]);
    assert_eq!((cloud_id(&adopted), rig.cloud.changes("").len()), ("s", 1));

    rig.cloud.preempt("s");
    let next = rig.next_child(0, "Ready", &[&adopted]);
    assert_eq!(next["status"]["tier"], "Spot");
    assert_eq!(next["spec"]["tpu"]["nodeSpec"][0]["node"]["labels"], json!({"team": "speech"}));
    rig.until_only(&[&next]);

    // A month later someone has made a namesake, and the manifest is applied again: here, and then from Git.
    rig.cloud.create("s", json!({}));
    let changes = rig.cloud.changes("").len();
    rig.apply(&manifest);
    rig.cloud.await_polls(5);
    rig.lose_cluster();
    rig.apply(&manifest);
    rig.start(&["--allow-adoption"]);
    assert_eq!(cloud_id(&rig.next_child(0, "Ready", &[])), cloud_id(&next));
    rig.edit_set(json!({"replicas": 2}));
    rig.until_event("s", "AdoptionSkipped");
    rig.next_child(1, "Ready", &[]);
    assert_eq!(rig.cloud.changes("").len(), changes + 1);
    assert_eq!(rig.cloud.request("s").unwrap()["state"], "ACTIVE");
}

#[test]
fn an_entry_that_is_edited_after_its_adoption_holds_up_no_other_replica() {
    let rig = Rig::with(&["--allow-adoption"]);
    let manifest = imported_set(&rig);
    rig.apply(&manifest);
    let adopted = rig.next_child(0, "Ready", &[]);

    let mut entry = manifest["spec"]["adopt"][0].clone();
    entry["createTime"] = "2020-01-01T00:00:00Z".into();
    rig.edit_set(json!({"adopt": [entry], "replicas": 2}));
    let second = rig.next_child(1, "Ready", &[]);
    rig.until_only(&[&adopted, &second]);
}

#[test]
fn without_permission_it_buys_nothing_until_the_entry_is_removed() {
    let rig = Rig::new();
    rig.apply(&imported_set(&rig));
    let degraded = rig.set_phase("Degraded");
    assert_eq!(reason(&degraded), "AdoptionNotAllowed");
    assert_contains(message(&degraded), "--allow-adoption");
    assert_eq!(rig.cloud.changes("").len(), 1);

    rig.edit_set(json!({"adopt": null}));
    rig.set_phase("Ready");
    eventually("the child that was to adopt to go", || rig.list(QR).len() == 1);
    assert!(rig.cloud.changes("delete").is_empty());
}

#[test]
fn what_cannot_work_is_refused_with_the_fix() {
    let rig = Rig::without_operator();
    let entry = json!({"zone": ZONE, "queuedResourceId": "a", "createTime": "2026-01-02T03:04:05Z"});
    let run = json!({"run": {"script": "train"}});
    let surge = json!({"type": "Surge"});
    let returns = json!({"timeout": "1h", "onTimeout": "FallBackToOnDemand", "returnAfter": "1h"});
    for (spec, fix) in [
        (json!({"adopt": [entry], "template": run}), "leave adopt or run out"),
        (json!({"adopt": [entry, entry]}), "duplicate entries"),
        (json!({"adopt": [{"zone": ZONE, "queuedResourceId": "a"}]}), "createTime: Required"),
        (json!({"wait": returns, "template": run}), "leave returnAfter or run out"),
        (json!({"updateStrategy": surge, "template": run}), "use Recreate or OnDelete"),
        (json!({"wait": {"timeout": "1h", "returnAfter": "1h"}}), "onTimeout: FallBackToOnDemand"),
        (json!({"wait": returns, "template": {"node": {"cidrBlock": "10.0.0.0/29"}}}), "only one can have a cidrBlock"),
        (
            json!({"updateStrategy": surge, "template": {"node": {"dataDisks": [{"sourceDisk": "d"}]}}}),
            "a read-write disk",
        ),
    ] {
        assert_contains(&rig.try_apply(&set("s", spec)).unwrap_err(), fix);
    }
}
