//! A backup that the cloud has moved on from.

use super::*;
use crate::runs::steps::*;

/// Takes the objects of a kind out of the backup.
fn leave_out(backup: &TempDir, kind: &str) {
    let path = backup.path().join("backup.json");
    let dump = std::fs::read_to_string(&path).unwrap();
    let objects = serde_json::Deserializer::from_str(&dump).into_iter::<Value>().map(Result::unwrap);
    let kept: Vec<_> = objects.filter(|object| object["kind"] != kind).map(|object| object.to_string()).collect();
    std::fs::write(path, kept.join("\n")).unwrap();
}

/// Restores a set of two from a backup after which each replica was preempted this often.
fn assert_set_is_restored(preemptions: usize, has_children: bool) {
    let mut rig = Rig::new();
    rig.apply(&set("s", json!({"replicas": 2})));
    rig.until_ready_replicas("s", 2);
    let backup = rig.back_up();
    if !has_children {
        leave_out(&backup, QR);
    }
    for replica in [0, 1].repeat(preemptions) {
        let old = rig.next_child(replica, "Ready", &[]);
        rig.cloud.preempt(cloud_id(&old));
        rig.next_child(replica, "Ready", &[&old]);
        rig.until_gone(QR, name(&old));
    }
    let (requests, changes) = (rig.cloud_ids(), rig.purchases_and_deletes());

    rig.restore(&backup);
    rig.until_holding(&requests);
    rig.until(SET, "s", "Ready under its new UID", |it| {
        it["status"]["observedUID"] == it["metadata"]["uid"] && it["status"]["readyReplicas"] == 2
    });
    rig.cloud.await_polls(10);
    assert_eq!(rig.purchases_and_deletes(), changes);
    rig.delete(SET, "s");
    rig.until_cloud_is_empty();
}

#[test]
fn a_fresh_backup_changes_nothing() {
    assert_set_is_restored(0, true);
}

#[test]
fn a_backup_that_is_one_preemption_old_finds_the_tpus_that_came_after_it() {
    assert_set_is_restored(1, true);
}

#[test]
fn a_status_without_its_children_buys_nothing() {
    assert_set_is_restored(0, false);
    assert_set_is_restored(2, false);
}

#[test]
fn a_run_from_an_old_backup_is_taken_up_on_its_newer_tpu() {
    for has_children in [true, false] {
        let mut rig = Rig::with_lasting_scripts();
        rig.apply(&pool(json!({"replicas": 2})));
        let first = rig.launch("a", json!({}));
        let backup = rig.back_up();
        if !has_children {
            leave_out(&backup, QR);
        }
        rig.preempt_attempt("a", 1);
        let request = rig.request_of(&rig.until_attempt("a", 2));
        rig.until_gone(QR, tpu(&first));

        rig.restore(&backup);
        assert_eq!(rig.request_of(&rig.exit_attempt("a", 2, 0)), request);
        rig.run_phase("a", "Succeeded");
        assert_eq!(rig.journal("/result"), ["killed", "succeeded"]);
        assert_eq!(rig.cloud.bought(), 2);
    }
}

#[test]
fn what_had_finished_by_the_backup_does_not_run_again() {
    let mut rig = Rig::with_lasting_scripts();
    rig.apply(&sweep(&["done", "going"], json!({})));
    let [done, going] = ["done", "going"].map(|value| rig.entry(value));
    let request = rig.request_of(&rig.until_attempt(&going, 1));
    rig.exit_attempt(&done, 1, 0);
    rig.until_counts(1, 0);
    rig.reach("Completed", "over", json!({"maxActiveDuration": "0.1s"}));
    rig.until_held(1);

    rig.restore(&rig.back_up());
    rig.cloud.plan_run(&request, json!({"seconds": 0}));
    rig.set_phase("Completed");
    rig.until_cloud_is_empty();
    assert_eq!((rig.cloud.scripts().len(), rig.cloud.bought()), (2, 3));
}

/// Restores a running sweep from a plain dump. `restore` creates the objects, and starts the operator.
fn assert_a_dump_keeps_its_tpu(restore: impl FnOnce(&mut Rig, &Value)) {
    let mut rig = Rig::with_lasting_scripts();
    rig.apply(&sweep(&["a"], json!({})));
    let run = rig.entry("a");
    let request = rig.request_of(&rig.until_attempt(&run, 1));
    eventually("the script to start", || rig.cloud.scripts().len() == 1);
    let dump = rig.kubectl(&["get", "qrset,qr,runs.tpuq.dev", "-o", "json", "--show-managed-fields"], "").ok();
    rig.lose_cluster();
    restore(&mut rig, &serde_json::from_str(&dump).unwrap());

    rig.until_holding(std::slice::from_ref(&request));
    assert_eq!(rig.request_of(&rig.exit_attempt(&run, 1, 0)), request);
    rig.set_phase("Completed");
    assert_eq!((rig.journal("/result"), rig.cloud.bought()), (vec!["succeeded".into()], 1));
}

fn create_from(rig: &Rig, dump: &Value, kinds: &[&str]) {
    for object in items(&dump["items"]).iter().filter(|object| kinds.contains(&text(&object["kind"]))) {
        rig.kubectl(&["create", "-f", "-"], &object.to_string()).ok();
    }
}

#[test]
fn a_dump_with_old_owner_references_keeps_its_tpu_if_the_garbage_collector_is_first() {
    for has_status in [false, true] {
        assert_a_dump_keeps_its_tpu(|rig, dump| {
            create_from(rig, dump, &[SET, QR, RUN]);
            eventually("the garbage collector", || {
                let dependents = [rig.list(QR), rig.list(RUN)].concat();
                dependents.iter().filter(|it| it["metadata"].get("deletionTimestamp").is_some()).count() == 2
            });
            for object in items(&dump["items"]).iter().filter(|_| has_status) {
                let path = format!("{}/status", name(object));
                rig.patch(text(&object["kind"]), &path, json!({"status": object["status"]}));
            }
            rig.start(&[]);
        });
    }
}

#[test]
fn a_dump_with_old_owner_references_keeps_its_tpu_while_the_operator_runs() {
    assert_a_dump_keeps_its_tpu(|rig, dump| {
        rig.start(&[]);
        eventually("the operator to lead", || rig.log().contains("leading"));
        create_from(rig, dump, &[QR, RUN]);
        create_from(rig, dump, &[SET]);
    });
}

#[test]
fn a_dump_with_old_owner_references_keeps_its_tpu_if_the_operator_is_first() {
    assert_a_dump_keeps_its_tpu(|rig, dump| {
        rig.start(&[]);
        // A second owner keeps the garbage collector from deleting the child, and one that it cannot look up from
        // editing it.
        let mut child = items(&dump["items"]).iter().find(|object| object["kind"] == QR).unwrap().clone();
        let owner = child["metadata"]["ownerReferences"][0].clone();
        let unknown = json!({"apiVersion": "example.com/v1", "kind": "Unknown", "name": "u", "uid": "u"});
        child["metadata"]["ownerReferences"] = json!([unknown, owner]);
        rig.kubectl(&["create", "-f", "-"], &child.to_string()).ok();
        rig.until(QR, name(&child), "retained", |it| it["spec"]["deletionPolicy"] == "Retain");
        create_from(rig, dump, &[RUN]);
        create_from(rig, dump, &[SET]);
        rig.until(SET, "s", "searching", |set| set["status"].get("rebuild").is_some());
        assert_eq!(rig.get(QR, name(&child)).unwrap()["status"].get("phase"), None);
        rig.delete(QR, name(&child));
    });
}

/// The child has tracked no request, as a restored one has not, but its set made it.
#[test]
fn a_set_that_is_deleted_before_its_child_has_tracked_its_request_gives_that_back() {
    let mut rig = Rig::new();
    rig.apply(&set("s", json!({})));
    rig.set_phase("Ready");
    rig.kill();
    rig.patch(QR, "s-0-1/status", json!({"status": {"observedUID": null}}));
    rig.delete(SET, "s");
    rig.until(QR, "s-0-1", "deleted", |it| it["metadata"].get("deletionTimestamp").is_some());
    rig.start(&[]);
    rig.until_cloud_is_empty();
}
