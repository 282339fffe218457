//! Launch scripts that return before their trainer does, or never.

use super::*;

#[test]
fn the_tpu_stays_until_a_trainer_under_nohup_has_ended() {
    let trainer = format!("{HOLD}; {WAIT}; echo {{\\\"step\\\": 60}} >$TPUQ_RESULT");
    let script = format!("nohup bash -c '{trainer}' >/dev/null 2>&1 &\necho \"the trainer is started\"");
    let (rig, name) = with_set(ONE_WORKER, &json!({"script": script}));
    let id = rig.request_of(&rig.until_attempt(&name, 1));
    until_note(&rig, &id, "goes on in the background");
    // Longer than the agent takes to give up on an idle process.
    rig.cloud.await_polls(20);
    assert_eq!(rig.get(RUN, &name).unwrap()["status"]["phase"], "Running");
    release(&rig, &id);
    assert_eq!(rig.run_phase(&name, "Succeeded")["status"]["result"], json!({"step": 60}));
    rig.until_cloud_is_empty();
}

#[test]
fn a_trainer_that_fails_after_its_script_has_returned_fails_the_run() {
    let rig = with_pool(ONE_WORKER);
    let id = rig.request_of(&rig.launch("a", json!({"script": format!("setsid bash -c '{HOLD}; {WAIT}; exit 9' &")})));
    until_note(&rig, &id, "goes on in the background");
    release(&rig, &id);
    let failed = rig.until_run_fails("a", "ExitCode");
    assert_eq!(failed["status"]["exitCode"], 9);
    assert_contains(message(&failed), "in its background exited with 9");
}

#[test]
fn a_trainer_under_a_terminal_server_is_waited_for() {
    let rig = with_pool(ONE_WORKER);
    // The agent knows tmux by its name. Like the real one, this detaches, hides the exit code and stays.
    let script = format!("ln -s $BASH tmux; setsid -f ./tmux -c '({HOLD}; {WAIT}); sleep 600; :'");
    let id = rig.request_of(&rig.launch("a", json!({"script": script})));
    until_note(&rig, &id, "goes on in the background");
    rig.cloud.await_polls(20);
    assert_eq!(rig.get(RUN, "a").unwrap()["status"]["phase"], "Running");
    release(&rig, &id);
    rig.run_phase("a", "Succeeded");
}

#[test]
fn stall_timeout_stops_a_trainer_that_hangs_and_its_exit_with_0_is_no_success() {
    let rig = with_pool(ONE_WORKER);
    let script = format!("{HOLD}; trap 'echo saved; exit 0' TERM; echo step 1; sleep 600 & wait");
    rig.apply(&pool_run("a", json!({"script": script, "stallTimeout": "3s"})));
    rig.until_run_fails("a", "NoOutput");
    assert_eq!(logs(&rig, &["run/a"]).ok(), "step 1\nsaved\n");
}

#[test]
fn a_limit_names_the_background_process_that_was_waited_for() {
    let rig = with_pool(ONE_WORKER);
    rig.apply(&pool_run("a", json!({"script": format!("({HOLD}; exec sleep 600) &"), "stallTimeout": "5s"})));
    assert_contains(message(&rig.until_run_fails("a", "NoOutput")), "The script has returned, and sleep");
}
