//! Sets with a run: `parameters`, `matrix`, `parallelism`, and what a failure does.

use super::{steps::*, *};
use crate::{gitops::assert_health, sets::name};

#[test]
fn a_sweep_gives_each_script_its_entry_and_counts_the_results() {
    let rig = Rig::running_scripts();
    let mut template = script(r#"echo "$TPUQ_SET/$TPUQ_REPLICA: $LR $BATCH"; [[ $LR != 3e-4 ]] || exit 1"#);
    template["run"]["env"] = json!([{"name": "LR", "value": "default"}, {"name": "BATCH", "value": "8"}]);
    let fields = json!({"parameters": entries(&["1e-3", "3e-4", "1e-4"]), "parallelism": 2, "template": template});
    rig.apply(&set("s", fields));
    rig.kubectl(&["wait", "--for=condition=Finished", "qrset/s", "--timeout=90s"], "").ok();
    let (finished, failed) = (rig.until_counts(2, 1), rig.run_phase(&rig.entry("3e-4"), "Failed"));
    assert_contains(message(&finished), "Runs: 2 of 3 succeeded, 1 failed, 0 running.");
    assert_contains(message(&finished), &format!("Run 1 ({}): The script exited with 1", name(&failed)));
    assert_health("Degraded", &finished);
    assert_eq!(failed["status"]["outputs"][0]["text"], "s/1: 3e-4 8\n");
    let labels = json!({"tpuq.dev/set": "s", "tpuq.dev/sweep": "s", "tpuq.dev/replica": "1"});
    assert_eq!((&failed["metadata"]["labels"], failed["spec"].get("script")), (&labels, None));
    let table = rig.kubectl(&["get", "qrset", "s"], "").ok();
    let cells: Vec<Vec<_>> = table.lines().map(|line| line.split_whitespace().take(7).collect()).collect();
    assert_eq!(cells[0], ["NAME", "READY", "WANTED", "PHASE", "REQUEUES", "SUCCEEDED", "FAILED"]);
    assert_eq!(cells[1], ["s", "0", "3", "Degraded", "0", "2", "1"]);
    rig.until_cloud_is_empty();
    assert_eq!(rig.cloud.bought(), 3);
}

#[test]
fn parallelism_goes_by_number_and_counts_a_tpu_until_it_is_gone() {
    let rig = Rig::reporting(&[]);
    rig.apply(&sweep(&["a", "b", "c", "d"], json!({"parallelism": 2})));
    let [a, b, c, d] = ["a", "b", "c", "d"].map(|value| rig.entry(value));
    rig.until_attempt(&a, 1);
    rig.preempt_attempt(&b, 1);
    rig.until_attempt(&b, 2);
    assert_eq!(rig.values_run(), ["a", "b", "b"]);
    rig.set_phase("Waiting");

    rig.until_held(2);
    rig.cloud.fault("queuedResources.delete", None, json!("html"));
    rig.exit_attempt(&a, 1, 0);
    assert_eq!(condition(&rig.until_counts(1, 0), "Finished"), &Value::Null);
    rig.cloud.await_calls("queuedResources.delete", 3);
    assert_eq!(rig.cloud.bought(), 3);

    rig.cloud.clear_faults();
    rig.exit_attempt(&c, 1, 0);
    rig.exit_attempt(&d, 1, 0);
    rig.exit_attempt(&b, 2, 0);
    let finished = rig.until_sweep_ends();
    assert_eq!((text(&finished["status"]["phase"]), &finished["status"]["succeeded"]), ("Completed", &json!(4)));
    assert_eq!(finished["status"]["requeues"], 1);
    assert_health("Healthy", &finished);
    assert!(rig.cloud.requests().is_empty());
    assert_eq!(rig.cloud.bought(), 5);
}

#[test]
fn failures_are_repeated_as_often_as_asked_and_preemptions_do_not_count() {
    let rig = Rig::reporting(&[]);
    rig.apply(&sweep(&["a"], json!({"requeue": {"runFailures": 1, "limit": 1}})));
    let a = rig.entry("a");
    rig.exit_attempt(&a, 1, 1);
    rig.preempt_attempt(&a, 2);
    rig.exit_attempt(&a, 3, 1);
    assert_eq!(endings(&rig.run_phase(&a, "Failed")), ["ExitCode", "Preempted", "ExitCode"]);
    rig.until_sweep_ends();

    rig.edit_set(json!({"requeue": {"runFailures": 2}}));
    rig.exit_attempt(&a, 4, 1);
    assert_eq!(rig.run_phase(&a, "Failed")["status"]["spent"]["failures"], 3);
    assert_eq!(rig.until_sweep_ends()["status"]["failed"], 1);
    assert_eq!(rig.cloud.bought(), 4);
}

#[test]
fn a_matrix_is_crossed_with_parameters_and_a_pool_runs_it_all_on_two_tpus() {
    let rig = Rig::reporting(&[]);
    rig.cloud.set(json!({"reports": {"seconds": 0}}));
    let matrix = json!({"SEED": ["0", "1"], "SIZE": ["s", "l"]});
    rig.apply(&sweep(&["a", "b"], json!({"matrix": matrix, "parallelism": 2, "pool": {"setup": "install"}})));
    assert_eq!(rig.set_phase("Completed")["status"]["succeeded"], 8);
    let runs = rig.cloud.scripts().into_iter().filter(|it| it["task"] != "setup");
    let values = runs.map(|it| ["TPUQ_REPLICA", "LR", "SEED", "SIZE"].map(|key| text(&it["variables"][key])).concat());
    assert_eq!(sorted(values.collect()), ["0a0s", "1a0l", "2a1s", "3a1l", "4b0s", "5b0l", "6b1s", "7b1l"]);
    assert_eq!(rig.cloud.bought(), 2);
    rig.until_cloud_is_empty();
}

#[test]
fn a_sweep_with_a_typo_stops_buying_at_max_failures_and_the_fix_resumes_it() {
    let rig = Rig::reporting(&[]);
    rig.cloud.set(json!({"reports": {"seconds": 0, "exitCode": 127}}));
    rig.apply(&sweep(&["a", "b", "c", "d"], json!({"parallelism": 1, "maxFailures": 2})));
    let stopped = rig.until_sweep_ends();
    assert_eq!(condition(&stopped, "Stalled")["reason"], "MaxFailures");
    assert_eq!(rig.until_stalled_as(RUN, &rig.entry("c"), "MaxFailures")["status"]["phase"], "Pending");
    rig.let_polls_pass();
    assert_eq!((rig.values_run(), rig.cloud.bought()), (vec!["a".to_owned(), "b".to_owned()], 2));

    rig.cloud.set(json!({"reports": {"exitCode": 0}}));
    rig.edit_set(json!({"parallelism": 4, "template": {"spec": {"run": {"script": "train --fixed"}}}}));
    rig.set_phase("Completed");
    assert_eq!(rig.values_run(), ["a", "a", "b", "b", "c", "d"]);
}

#[test]
fn a_cancelled_run_stays_cancelled_through_an_edit_and_a_restart() {
    let mut rig = Rig::reporting(&[]);
    rig.apply(&sweep(&["a", "b", "c"], json!({"parallelism": 1, "requeue": {"runFailures": 2}})));
    let [a, b, c] = ["a", "b", "c"].map(|value| rig.entry(value));
    rig.until_attempt(&a, 1);
    for run in [&b, &a] {
        rig.edit_run(run, json!({"cancel": true}));
        rig.run_phase(run, "Cancelled");
    }
    rig.edit_set(json!({"template": {"spec": {"run": {"script": "train --fixed"}}}}));
    rig.start(&[]);
    rig.exit_attempt(&c, 1, 0);
    let finished = rig.until_sweep_ends();
    assert_eq!(condition(&finished, "Stalled")["reason"], "Cancelled");
    assert_contains(message(&finished), "1 of 3 succeeded, 0 failed, 2 cancelled");
    assert_eq!(rig.values_run(), ["a", "c"]);
    rig.until_cloud_is_empty();
}

#[test]
fn suspending_a_set_gives_back_a_tpu_that_is_kept_for_debugging() {
    let rig = Rig::reporting(&[]);
    rig.apply(&sweep(&["a"], json!({"template": {"run": {"keepOnFailure": "1h"}}})));
    rig.exit_attempt(&rig.entry("a"), 1, 1);
    rig.until_sweep_ends();
    rig.cloud.await_polls(5);
    assert!(rig.cloud.changes("delete").is_empty());
    rig.edit_set(json!({"suspend": true}));
    rig.set_phase("Suspended");
    assert!(rig.cloud.requests().is_empty());
}

#[test]
fn suspending_a_sweep_interrupts_its_runs_and_resuming_starts_them_again() {
    let rig = Rig::reporting(&[]);
    rig.apply(&sweep(&["a"], json!({"requeue": {"limit": 0}})));
    let a = rig.entry("a");
    rig.until_attempt(&a, 1);
    rig.edit_set(json!({"suspend": true}));
    rig.set_phase("Suspended");
    assert_eq!(rig.until_stalled_as(RUN, &a, "Suspended")["status"]["phase"], "Pending");
    assert!(rig.cloud.requests().is_empty());
    assert_eq!(rig.journal("/result"), ["stopped"]);

    rig.edit_set(json!({"suspend": false}));
    rig.exit_attempt(&a, 2, 0);
    rig.set_phase("Completed");
}

#[test]
fn deleting_a_sweep_stops_its_runs_and_leaves_nothing() {
    let rig = Rig::reporting(&[]);
    rig.apply(&sweep(&["a", "b"], json!({"parallelism": 1})));
    rig.until_attempt(&rig.entry("a"), 1);
    rig.delete_and_wait(SET, "s");
    eventually("nothing to be left", || rig.list(RUN).is_empty() && rig.list(QR).is_empty());
    assert!(rig.cloud.requests().is_empty());
    assert_eq!(rig.values_run(), ["a"]);
}

#[test]
fn after_a_preemption_a_run_asks_at_once_where_it_last_won() {
    let rig = Rig::reporting(&[]);
    rig.cloud.set(json!({"zones": {"sold-out": {"capacityChips": 0}}}));
    rig.apply(&sweep(&["a"], json!({"placements": [{"zone": "sold-out"}, {"zone": ZONE}], "stagger": "0s"})));
    let a = rig.entry("a");
    rig.until_attempt(&a, 1);
    rig.until_held(1);
    rig.edit_set(json!({"stagger": "1h"}));
    rig.set_phase("Ready");
    for attempt in [1, 2] {
        rig.preempt_attempt(&a, attempt);
        assert_eq!(last_attempt(&rig.until_attempt(&a, attempt + 1))["zone"], ZONE);
    }
}

/// Entries that Kubernetes stores in this many bytes in all. It stores `<s>` in 13, and `模型` in 6.
fn wide_values(piece: &str, stored_bytes: usize, total_bytes: usize) -> Vec<String> {
    let repeats = 4090 / piece.chars().count();
    (0..total_bytes / (repeats * stored_bytes)).map(|number| format!("{number}{}", piece.repeat(repeats))).collect()
}

#[test]
fn a_megabyte_of_wide_parameters_runs_to_its_end() {
    // The counts are stored once a poll, and each such write is of the whole set.
    let rig = Rig::reporting(&["--poll-interval", "1s"]);
    rig.cloud.set(json!({"reports": {"seconds": 0}}));
    let values = [wide_values("<s>", 13, 950_000), wide_values("模型", 6, 100_000)].concat();
    let listed: Vec<_> = values.iter().map(String::as_str).collect();
    rig.apply(&sweep(
        &listed,
        json!({"parallelism": 8, "pool": {}, "template": {"node": {"acceleratorType": "v6e-8"}}}),
    ));
    for started in 1..=values.len() as u64 {
        eventually("the next run", || rig.cloud.calls("nodes.patch") >= started);
    }
    rig.set_phase("Completed");
    assert!(rig.values_run() == sorted(values), "an entry was changed, left out or repeated");
}

#[test]
fn wide_parameters_that_leave_no_room_for_status_start_nothing() {
    for values in [wide_values("<s>", 13, 1_480_000), wide_values("模型", 6, 1_480_000)] {
        let rig = Rig::reporting(&[]);
        rig.apply(&sweep(&values.iter().map(String::as_str).collect::<Vec<_>>(), json!({})));
        assert_contains(message(&rig.until_stalled_as(SET, "s", "TooLarge")), "parameters to a bucket");
        assert_eq!((rig.list(RUN).len(), rig.cloud.bought()), (0, 0));
    }
}
