//! The ways in which a Run on a pool ends, and what follows.

use super::{steps::*, *};

fn with_a_pool() -> Rig {
    let rig = Rig::reporting(&[]);
    rig.apply(&pool(json!({})));
    rig
}

#[test]
fn cancel_stops_a_run_for_good_and_frees_its_tpu() {
    let rig = with_a_pool();
    rig.launch("going", json!({"retries": 3}));
    for name in ["waiting", "wanted"] {
        rig.apply(&pool_run(name, json!({})));
    }
    for name in ["waiting", "going"] {
        rig.edit_run(name, json!({"cancel": true}));
        rig.run_phase(name, "Cancelled");
    }
    rig.edit_run("going", json!({"cancel": false}));
    rig.ask_for_retry(RUN, "waiting");
    rig.exit_attempt("wanted", 1, 0);
    rig.run_phase("wanted", "Succeeded");
    rig.cloud.await_polls(5);
    assert_eq!(rig.journal("/task"), ["run/going", "run/wanted"]);
    assert_eq!(rig.journal("/result"), ["stopped", "succeeded"]);
    assert_eq!(rig.cloud.bought(), 1);
}

#[test]
fn a_deleted_run_stays_until_its_script_has_stopped() {
    let rig = with_a_pool();
    rig.cloud.set(json!({"reports": {"stopSeconds": 2}}));
    rig.launch("a", json!({}));
    rig.delete_and_wait(RUN, "a");
    assert_eq!(rig.journal("/result"), ["stopped"]);
    assert!(rig.cloud.scripts()[0]["end"].is_string());
    rig.launch("a", json!({"script": "another"}));
    assert_eq!(rig.journal("/script"), ["train", "another"]);
    assert_eq!(rig.cloud.bought(), 1);
}

#[test]
fn each_new_value_of_the_retry_annotation_starts_a_finished_run_once() {
    let rig = with_a_pool();
    rig.launch("a", json!({}));
    // It has not finished, so this asks for nothing.
    rig.ask_for_retry(RUN, "a");
    rig.until(RUN, "a", "aware of the request", |it| it["status"].get("seenRetry").is_some());
    for (attempt, exit_code, phase) in [(1, 1, "Failed"), (2, 0, "Succeeded")] {
        rig.exit_attempt("a", attempt, exit_code);
        rig.run_phase("a", phase);
        rig.cloud.await_polls(5);
        assert_eq!(rig.run_phase("a", phase)["status"]["attemptCount"], attempt);
        rig.ask_for_retry(RUN, "a");
    }
    assert_eq!(endings(&rig.until_attempt("a", 3)), ["ExitCode", "Succeeded", ""]);
}

#[test]
fn retry_on_picks_the_exit_codes_that_are_tried_again() {
    let rig = with_a_pool();
    rig.apply(&pool_run("a", json!({"retries": 5, "retryOn": [42]})));
    rig.exit_attempt("a", 1, 42);
    rig.exit_attempt("a", 2, 1);
    let failed = rig.until_run_fails("a", "ExitCode");
    assert_eq!((&failed["status"]["exitCode"], &failed["status"]["attemptCount"]), (&json!(1), &json!(2)));

    let mut spec = exiting(42);
    json_patch::merge(&mut spec, &json!({"retries": 1, "retryOn": [42]}));
    rig.apply(&pool_run("b", spec));
    assert_eq!(endings(&rig.until_run_fails("b", "ExitCode")), ["ExitCode"; 2]);
}

#[test]
fn a_run_is_deleted_its_ttl_after_its_end_and_not_before() {
    let rig = with_a_pool();
    rig.launch("a", json!({"ttlAfterFinished": "0s"}));
    rig.exit_attempt("a", 1, 0);
    rig.until_gone(RUN, "a");
    assert_eq!(rig.journal("/result"), ["succeeded"]);

    rig.apply(&pool_run("b", json!({"ttlAfterFinished": "1h"})));
    rig.exit_attempt("b", 1, 0);
    let end = time(&rig.run_phase("b", "Succeeded")["status"]["finishTime"]);
    rig.edit_run("b", json!({"ttlAfterFinished": "2s"}));
    rig.until_gone(RUN, "b");
    assert!(jiff::Timestamp::now().duration_since(end).as_secs() >= 2);
}

#[test]
fn timeout_stops_each_attempt_and_spends_a_retry() {
    let rig = with_a_pool();
    rig.apply(&pool_run("a", json!({"timeout": "2s", "retries": 1})));
    assert_eq!(endings(&rig.until_run_fails("a", "TimedOut")), ["TimedOut"; 2]);
    assert_eq!(rig.journal("/result"), ["stopped"; 2]);
    assert_eq!(rig.cloud.bought(), 1);
}

#[test]
fn stall_timeout_stops_a_silent_script_and_not_one_that_prints() {
    let rig = Rig::running_scripts();
    rig.apply(&pool(json!({"replicas": 2, "template": {"node": {"acceleratorType": "v6e-8"}}})));
    rig.launch("printing", json!({"stallTimeout": "5s", "script": "while sleep 0.3; do echo step; done"}));
    rig.apply(&pool_run("silent", json!({"stallTimeout": "5s", "script": "echo compiling; sleep 600"})));
    assert_eq!(rig.until_run_fails("silent", "NoOutput")["status"]["outputs"][0]["text"], "compiling\n");
    assert_eq!(endings(&rig.run_phase("printing", "Running")), [""]);
}

#[test]
fn a_tpu_that_is_kept_after_a_failure_takes_only_a_retry_of_that_run() {
    let rig = Rig::reporting(&[]);
    rig.apply(&pool(json!({"pool": {"idleTimeout": "0s"}})));
    rig.launch("a", json!({"keepOnFailure": "1h"}));
    rig.apply(&pool_run("b", json!({"priority": 1})));
    rig.exit_attempt("a", 1, 1);
    assert_contains(message(&rig.run_phase("a", "Failed")), "tpuq ssh");
    rig.cloud.await_polls(8);
    rig.ask_for_retry(RUN, "a");
    rig.exit_attempt("a", 2, 1);
    rig.run_phase("a", "Failed");
    rig.delete(RUN, "a");
    rig.until_attempt("b", 1);
    assert_eq!(rig.journal("/task"), ["run/a", "run/a", "run/b"]);
    assert_eq!(rig.cloud.bought(), 1);
}

#[test]
fn a_kept_tpu_goes_when_its_time_is_up() {
    let rig = Rig::reporting(&[]);
    rig.apply(&pool(json!({"pool": {"idleTimeout": "0s"}})));
    rig.apply(&pool_run("a", json!({"keepOnFailure": "2s"})));
    rig.exit_attempt("a", 1, 1);
    let end = time(&rig.run_phase("a", "Failed")["status"]["finishTime"]);
    rig.until_cloud_is_empty();
    assert!(time(&rig.cloud.changes("delete")[0]["time"]).duration_since(end).as_secs() >= 2);
}

#[test]
fn the_third_reboot_in_a_row_fails_the_run() {
    let rig = with_a_pool();
    rig.apply(&pool_run("a", json!({})));
    for attempt in 1..=3 {
        let node = rig.request_of(&rig.until_attempt("a", attempt));
        rig.cloud.maintain(&node, json!({"worker": 2, "seconds": 0.2}));
    }
    let failed = rig.until_run_fails("a", "TooManyInterruptions");
    assert_eq!((endings(&failed), &failed["status"]["spent"]["failures"]), (vec!["Rebooted"; 3], &json!(0)));
    let scripts = rig.cloud.scripts();
    assert!(scripts.windows(2).all(|pair| time(&pair[0]["end"]) <= time(&pair[1]["start"])), "{scripts:?}");
}

#[test]
fn a_result_that_cannot_be_used_shows_on_a_run_that_has_succeeded() {
    let rig = with_a_pool();
    for (name, result) in [("prose", "loss: 0.1".to_owned()), ("large", json!({"a": "x".repeat(3000)}).to_string())] {
        let mut spec = exiting(0);
        spec["env"][1] = json!({"name": "EMULATED_RESULT", "value": result});
        rig.apply(&pool_run(name, spec));
        let done = rig.run_phase(name, "Succeeded");
        assert_contains(message(&done), "It has no result");
        assert_eq!(done["status"].get("result"), None);
        rig.until_event(name, "BadResult");
    }
}
