//! Sets with a run: `parameters`, `parallelism` and `requeue.runFailures`.

use super::*;
use crate::{gitops::assert_health, sets::name};

fn sweep(values: &[&str], mut fields: Value) -> Value {
    fields["parameters"] = entries(values);
    fields["template"]["run"]["script"] = "train".into();
    set("s", fields)
}

fn entries(values: &[&str]) -> Value {
    values.iter().map(|value| json!({"LR": value})).collect()
}

fn parameter(child: &Value) -> &str {
    text(&items(&child["spec"]["run"]["env"]).iter().find(|variable| variable["name"] == "LR").unwrap()["value"])
}

impl Rig {
    #[track_caller]
    fn until_counts(&self, succeeded: u32, failed: u32) -> Value {
        let what = format!("{succeeded} succeeded and {failed} failed");
        self.until(SET, "s", &what, |it| it["status"]["succeeded"] == succeeded && it["status"]["failed"] == failed)
    }

    #[track_caller]
    fn until_finished(&self) -> Value {
        self.until(SET, "s", "finished", |it| condition(it, "Finished")["status"] == "True")
    }
}

#[test]
fn a_sweep_gives_each_script_its_entry_and_counts_the_results() {
    let rig = Rig::running_scripts();
    let mut template = script(r#"echo "$TPUQ_SET/$TPUQ_REPLICA: $LR $BATCH"; [[ $LR != 3e-4 ]]"#);
    template["run"]["env"] = json!([{"name": "LR", "value": "default"}, {"name": "BATCH", "value": "8"}]);
    let fields = json!({"parameters": entries(&["1e-3", "3e-4", "1e-4"]), "parallelism": 2, "template": template});
    rig.apply(&set("s", fields));
    rig.kubectl(&["wait", "--for=condition=Finished", "qrset/s", "--timeout=90s"], "").ok();
    let finished = rig.until_counts(2, 1);
    assert_contains(
        message(&finished),
        "Runs: 2 of 3 succeeded, 1 failed, 0 running. Replica 1 has stopped as RunFailed",
    );
    assert_health("Degraded", &finished);
    assert_eq!(rig.next_child(1, "RunFailed", &[])["status"]["run"]["logTail"], "s/1: 3e-4 8\n");
    let table = rig.kubectl(&["get", "qrset", "s"], "").ok();
    let cells: Vec<Vec<_>> = table.lines().map(|line| line.split_whitespace().take(7).collect()).collect();
    assert_eq!(cells[0], ["NAME", "READY", "WANTED", "PHASE", "REQUEUES", "SUCCEEDED", "FAILED"]);
    assert_eq!(cells[1], ["s", "0", "3", "Degraded", "0", "2", "1"]);
    rig.until_cloud_is_empty();
}

#[test]
fn parallelism_goes_by_number_and_counts_a_tpu_until_it_is_gone() {
    let rig = Rig::reporting(&[]);
    rig.apply(&sweep(&["a", "b", "c", "d"], json!({"parallelism": 2})));
    let (first, second) = (rig.next_child(0, "Ready", &[]), rig.next_child(1, "Ready", &[]));
    rig.until(SET, "s", "waiting", |it| message(it).ends_with("Replica 2 waits for its turn under parallelism."));

    rig.cloud.preempt(cloud_id(&second));
    let second = rig.next_child(1, "Ready", &[&second]);
    assert_eq!(parameter(&second), "b");
    rig.cloud.fault("queuedResources.delete", None, json!("html"));
    rig.end_run(&first, 0);
    assert_eq!(condition(&rig.until_counts(1, 0), "Finished"), &Value::Null);
    rig.cloud.await_calls("queuedResources.delete", 3);
    assert_eq!(rig.cloud.changes("create").len(), 3);

    rig.cloud.clear_faults();
    rig.end_run(&rig.next_child(2, "Ready", &[]), 0);
    rig.end_run(&rig.next_child(3, "Ready", &[]), 0);
    rig.end_run(&second, 0);
    let finished = rig.until_finished();
    assert_eq!((text(&finished["status"]["phase"]), &finished["status"]["succeeded"]), ("Completed", &json!(4)));
    assert_health("Healthy", &finished);
    assert!(rig.cloud.requests().is_empty());
}

#[test]
fn failures_are_repeated_as_often_as_asked_and_preemptions_do_not_count() {
    let rig = Rig::reporting(&[]);
    rig.apply(&sweep(&["a"], json!({"requeue": {"runFailures": 1, "limit": 1}})));
    let first = rig.next_child(0, "Ready", &[]);
    rig.end_run(&first, 1);
    let second = rig.next_child(0, "Ready", &[&first]);
    rig.cloud.preempt(cloud_id(&second));
    let third = rig.next_child(0, "Ready", &[&first, &second]);
    rig.end_run(&third, 1);
    assert_eq!(rig.until_finished()["status"]["slots"][0]["runFailures"], 2);

    rig.edit_set(json!({"requeue": {"runFailures": 2}}));
    rig.end_run(&rig.next_child(0, "Ready", &[&third]), 1);
    rig.until(SET, "s", "failed again", |it| {
        it["status"]["slots"][0]["runFailures"] == 3 && it["status"]["failed"] == 1
    });
    assert_eq!(rig.cloud.changes("create").len(), 4);
}

#[test]
fn an_edit_of_parameters_restarts_only_what_has_failed_or_not_begun() {
    let rig = Rig::reporting(&[]);
    rig.apply(&sweep(&["good", "bad", "going"], json!({})));
    let [good, bad, going] = [0, 1, 2].map(|replica| rig.next_child(replica, "Ready", &[]));
    rig.end_run(&good, 0);
    rig.end_run(&bad, 1);
    rig.until_counts(1, 1);
    rig.cloud.set_zone(json!({"capacityChips": 0}));
    rig.edit_set(json!({"parameters": entries(&["good", "bad", "going", "queued", "kept"])}));
    let [queued, kept] = [3, 4].map(|replica| rig.next_child(replica, "Queued", &[]));
    assert_eq!(name(&rig.next_child(1, "RunFailed", &[])), name(&bad));

    rig.edit_set(json!({"parameters": entries(&["0", "1", "2", "3", "kept"])}));
    let (again, requeued) = (rig.next_child(1, "Queued", &[&bad]), rig.next_child(3, "Queued", &[&queued]));
    assert_eq!([parameter(&again), parameter(&requeued)], ["1", "3"]);
    let good = rig.until_phase(name(&good), "Succeeded");
    rig.until_only(&[&good, &again, &going, &requeued, &kept]);

    rig.edit_set(json!({"parameters": entries(&["0", "1", "2"])}));
    rig.until_only(&[&good, &again, &going]);
    // The edit that had to wait for it takes effect once it fails.
    rig.end_run(&going, 1);
    assert_eq!(parameter(&rig.next_child(2, "Queued", &[&going])), "2");
}

#[test]
fn nothing_makes_a_replica_that_succeeded_run_again() {
    let rig = Rig::reporting(&[]);
    rig.apply(&sweep(&["a", "b"], json!({"updateStrategy": {"type": "Recreate"}})));
    let [good, bad] = [0, 1].map(|replica| rig.next_child(replica, "Ready", &[]));
    rig.end_run(&good, 0);
    rig.end_run(&bad, 1);
    rig.until_counts(1, 1);
    rig.delete_and_wait(QR, name(&good));
    rig.edit_set(json!({"template": {"spec": {"run": {"script": "train --fixed"}}}}));
    let fixed = rig.next_child(1, "Ready", &[&bad]);
    rig.until_only(&[&fixed]);
    rig.end_run(&fixed, 0);
    rig.until_counts(2, 0);
    assert_eq!(rig.cloud.changes("create").len(), 3);
}

#[test]
fn a_replica_that_a_limit_or_a_stranger_ends_has_failed() {
    let rig = Rig::reporting(&[]);
    rig.apply(&sweep(&["a", "b"], json!({})));
    rig.next_child(1, "Ready", &[]);
    rig.cloud.act(cloud_id(&rig.next_child(0, "Ready", &[])), "vanish", json!({}));
    rig.until_counts(0, 1);
    rig.edit_set(json!({"maxActiveDuration": "0.1s"}));
    rig.until_counts(0, 2);
    assert_eq!(rig.until_finished()["status"]["phase"], "Degraded");
}

#[test]
fn a_race_whose_loser_also_starts_is_one_run() {
    let mut rig = Rig::reporting(&[]);
    rig.cloud.set_zone(json!({"holdProvisioning": true}));
    let placements = json!([{"zone": ZONE}, {"zone": ZONE, "node": {"acceleratorType": "v6e-8"}}]);
    rig.apply(&sweep(&["a"], json!({"placements": placements, "stagger": "0s"})));
    let [first, second] = ["s-0-1", "s-0-2"].map(|name| rig.until_phase(name, "Provisioning"));
    rig.kill();
    rig.cloud.set_zone(json!({"holdProvisioning": false}));
    for child in [&first, &second] {
        rig.cloud.until_state(cloud_id(child), "ACTIVE");
        rig.end_run(child, 0);
    }
    rig.start(&[]);
    assert_eq!(rig.until_finished()["status"]["succeeded"], 1);
    rig.until_only(&[&rig.next_child(0, "Succeeded", &[])]);
    assert_eq!(rig.cloud.changes("create").len(), 2);
}

#[test]
fn suspending_a_set_gives_back_a_tpu_that_is_kept_for_debugging() {
    let rig = Rig::reporting(&[]);
    rig.apply(&sweep(&["a"], json!({"template": {"run": {"keepOnFailure": "1h"}}})));
    rig.end_run(&rig.next_child(0, "Ready", &[]), 1);
    rig.until_finished();
    assert_eq!(rig.cloud.requests().len(), 1);
    rig.edit_set(json!({"suspend": true}));
    rig.set_phase("Suspended");
    assert!(rig.cloud.requests().is_empty());
}

#[test]
fn an_operator_that_is_killed_again_and_again_runs_each_entry_once() {
    let mut rig = Rig::reporting(&[]);
    rig.cloud.set(json!({"reports": {"seconds": 0.3}}));
    rig.apply(&sweep(&["a", "b", "c", "d"], json!({"parallelism": 2})));
    let state =
        |rig: &Rig| json!([rig.list(QR), rig.get(SET, "s"), rig.cloud.changes("create"), rig.cloud.changes("delete")]);
    // Each process lives only until it has changed something.
    while condition(&rig.get(SET, "s").unwrap(), "Finished")["status"] != "True" {
        rig.kill();
        let before = state(&rig);
        rig.start(&[]);
        eventually("a step", || state(&rig) != before || condition(&before[1], "Finished")["status"] == "True");
        assert!(rig.cloud.requests().len() <= 2);
    }
    rig.until_counts(4, 0);
    assert!(rig.cloud.requests().is_empty());
    assert_eq!(rig.cloud.changes("create").iter().filter(|create| create["status"] == 200).count(), 4);
}
