//! The output that names the cause of a failure.

use super::*;

/// What `tpuq logs` prints once a set's script has failed with this code.
#[track_caller]
fn output_of_failure(script: &str, code: u8) -> String {
    let (rig, name) = with_set(ONE_WORKER, &json!({"script": script}));
    assert_eq!(rig.until_run_fails(&name, "ExitCode")["status"]["exitCode"], code);
    rig.until_cloud_is_empty();
    logs(&rig, &["qrset/s"]).ok()
}

#[test]
fn python_that_aborts_has_lost_no_line_to_its_buffer() {
    let script = "python3 -c '\nimport os\nfor step in range(40):\n    print(\"step\", step)\nos._exit(134)'";
    let steps: Vec<_> = (0..40).map(|step| format!("step {step}\n")).collect();
    assert_contains(&output_of_failure(script, 134), &steps.concat());
}

#[test]
fn an_escape_that_is_left_open_does_not_swallow_the_traceback() {
    let script = "printf '\\033]x\\n'\necho \"Traceback: the real error\"\nexit 5";
    assert_eq!(output_of_failure(script, 5), "]x\nTraceback: the real error\n");
}

#[test]
fn a_command_that_fails_without_a_word_is_named() {
    let output = output_of_failure("printf 'init\\nsshd\\n' | grep trainer\necho training", 1);
    assert_eq!(output, "tpuq: line 1 of the script failed with exit code 1: printf 'init\\nsshd\\n' | grep trainer\n");
}

#[test]
fn a_write_to_dev_stderr_erases_nothing() {
    let script = "echo \"ValueError: the cause\"\necho \"the trainer has failed\" > /dev/stderr\nexit 1";
    assert_eq!(output_of_failure(script, 1), "ValueError: the cause\nthe trainer has failed\n");
}

#[test]
fn the_worker_that_knows_the_cause_keeps_its_output_though_the_others_exit_first() {
    let script = format!(
        "if [ $TPUQ_WORKER = 2 ]; then echo 'FileNotFoundError: the real cause'; sleep 600; exit 1; fi
        {WAIT}; echo 'barrier timed out'; exit 134"
    );
    let (rig, name) = with_set(FOUR_WORKERS, &json!({"script": script}));
    let id = rig.request_of(&rig.until_attempt(&name, 1));
    let of_worker = |worker| logs(&rig, &["qrset/s", "--worker", worker]);
    eventually("the cause to be reported", || of_worker("2").stdout.contains("the real cause"));
    release(&rig, &id);
    assert_eq!(rig.until_run_fails(&name, "ExitCode")["status"]["exitCode"], 134);
    rig.until_cloud_is_empty();
    assert_contains(&of_worker("2").ok(), "FileNotFoundError: the real cause\n");
    assert!(!of_worker("2").ok().contains("barrier"));
    assert_eq!(logs(&rig, &["qrset/s"]).ok(), "barrier timed out\n");
    assert_eq!(of_worker("7").stdout, "");
}

#[test]
fn the_output_of_a_preemption_a_failure_and_a_success_is_kept() {
    let rig = with_pool(ONE_WORKER);
    let script = "echo attempt $TPUQ_ATTEMPT; case $TPUQ_ATTEMPT in 1) sleep 600;; 2) exit 1;; esac";
    rig.launch("a", json!({"script": script, "retries": 1}));
    eventually("its output", || logs(&rig, &["run/a"]).stdout == "attempt 1\n");
    rig.cloud.await_calls("nodes.getGuestAttributes", 2);
    rig.preempt_attempt("a", 1);
    assert_eq!(endings(&rig.run_phase("a", "Succeeded")), ["Preempted", "ExitCode", "Succeeded"]);
    rig.delete_and_wait(SET, "s");
    for attempt in ["1", "2", "3"] {
        assert_eq!(logs(&rig, &["run/a", "--attempt", attempt]).ok(), format!("attempt {attempt}\n"));
    }
}

#[test]
fn a_full_disk_is_named_and_hides_no_output() {
    let script = "ln -sf /dev/full $TPUQ_RUN_DIR/output.log; echo cannot save the checkpoint; exit 1";
    let (rig, name) = with_set(ONE_WORKER, &json!({"script": script}));
    assert_contains(message(&rig.until_run_fails(&name, "ExitCode")), "The VM's disk is full.");
    assert_eq!(logs(&rig, &["qrset/s"]).ok(), "cannot save the checkpoint\n");
}
