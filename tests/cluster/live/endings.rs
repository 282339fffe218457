//! Nothing is bought without consent, and the TPU is given back however the check ends.

use super::*;

fn start_until_a_script_runs(rig: &Rig, flags: &[&str]) -> Process {
    let process = Process::start(&mut live(rig, flags));
    until("a script to run", || Some(()).filter(|()| !rig.cloud.scripts().is_empty()).ok_or_else(|| process.log()));
    process
}

#[test]
fn nothing_is_bought_on_a_wrong_command_line_or_without_a_yes() {
    let rig = Rig::new();
    for answer in ["", "\n", "no\n", "yes please\n"] {
        let ran = run(&mut asking(&rig, &[]), answer);
        assert_contains(&ran.stdout, "This buys one spot v6e-1");
        assert_contains(&ran.failed(), "Nothing was bought");
    }
    for (line, code, fix) in [
        ("--live --zone us-east5-b", 2, "--accelerator-type"),
        ("--project p --yes", 2, "--live"),
        ("--zone us-east5-b", 2, "--project"),
        ("--live -y --zone us-east5 --accelerator-type v6e-1", 2, "this is a region"),
        ("--live -y --zone us-east5-b --accelerator-type v6e-3", 2, "write 1, 4, 8"),
        ("--live -y --zone us-east5-a,us-east5-b --accelerator-type v6e-1", 2, "name one --zone"),
        ("--live -y --zone us-east5-b --accelerator-type v6e-1 --report /nonexistent/a", 1, "cannot write the report"),
    ] {
        let ran = run(rig.cloud.tpuq(&["doctor", "--namespace", &rig.name]).args(line.split(' ')), "");
        assert_eq!(ran.code, Some(code), "{line}: {}", ran.stderr);
        assert_contains(&ran.stderr, fix);
    }
    assert_eq!((rig.cloud.changes(""), rig.list(SET), rig.list(RUN)), (vec![], vec![], vec![]));

    rig.cloud.set_zone(json!({"capacityChips": 0, "whenFull": "fail"}));
    let ran = run(&mut asking(&rig, &[]), "Y\n");
    assert_eq!((ran.code, rig.cloud.bought()), (Some(5), 1), "{}", ran.stdout);
    assert_contains(&ran.stdout, "The reason is NoCapacity.");
    assert_nothing_is_left(&rig);
}

#[test]
fn without_an_operator_nothing_is_left_for_one_to_buy_later() {
    let rig = Rig::without_operator();
    assert_check(&rig, &mut live(&rig, &["--step-timeout", "2s"]), 3, &[("FAILED", "operator"), ("confirmed", "")]);
}

#[test]
fn ctrl_c_and_sigterm_give_the_tpu_back_before_the_command_ends() {
    for signal in [Process::interrupt, Process::terminate] {
        let rig = rig_with_endless_scripts();
        let mut process = start_until_a_script_runs(&rig, &[]);
        signal(&process);
        assert_eq!(process.exit_code(), Some(130), "{}", process.log());
        assert_nothing_is_left(&rig);
        assert!(with_verdict(&process.log(), "confirmed").ends_with(" release"), "{}", process.log());
        assert_contains(&with_verdict(&process.log(), "unknown"), "result devices");
    }
}

#[test]
fn a_terminal_that_closes_gives_the_tpu_back() {
    let rig = rig_with_endless_scripts();
    let terminal = std::fs::File::options().read(true).write(true).open("/dev/ptmx").unwrap();
    let mut process = Process::start_with_stderr(&mut live(&rig, &[]), terminal.into());
    eventually("a script to run", || !rig.cloud.scripts().is_empty());
    process.signal("HUP");
    assert_eq!(process.exit_code(), Some(130), "{}", process.log());
    assert_nothing_is_left(&rig);
}

#[test]
fn ctrl_c_during_the_release_ends_only_the_wait() {
    let rig = rig_with_endless_scripts();
    rig.cloud.fault("queuedResources.delete", None, json!("resistDelete"));
    let mut process = start_until_a_script_runs(&rig, &[]);
    rig.cloud.preempt(text(&rig.cloud.requests()[0]["id"]));
    eventually("the Run to be deleted", || {
        rig.list(RUN).iter().all(|it| !it["metadata"]["deletionTimestamp"].is_null())
    });
    process.interrupt();
    assert_eq!(process.exit_code(), Some(130), "{}", process.log());
    assert_contains(&process.log(), "It is not gone yet.");
    rig.cloud.clear_faults();
    rig.until_cloud_is_empty();
}

#[test]
fn the_tpu_of_a_command_that_is_killed_goes_at_its_time_limit() {
    let rig = rig_with_endless_scripts();
    drop(start_until_a_script_runs(&rig, &["--time-limit", "15s"]));
    assert_eq!(rig.cloud.requests().len(), 1);
    rig.until_cloud_is_empty();
    eventually("the Run to stall", || condition(&rig.list(RUN)[0], "Stalled")["status"] == "True");
    assert_eq!((rig.cloud.bought(), rig.list(SET).len()), (1, 1));
    rig.kubectl(&["delete", "qrset,runs", "-l", "tpuq.dev/live-check"], "").ok();
    eventually("nothing to be left", || [SET, QR, RUN].iter().all(|kind| rig.list(kind).is_empty()));
}

#[test]
fn a_queue_that_outlasts_the_time_limit_is_no_fault_and_no_pass() {
    let rig = Rig::new();
    rig.cloud.set_zone(json!({"capacityChips": 0}));
    let verdicts = [("confirmed", "operator request release"), ("FAILED", "")];
    assert_check(&rig, &mut live(&rig, &["--time-limit", "8s"]), 5, &verdicts);
}

#[test]
fn a_preemption_ends_the_check_and_buys_no_second_tpu() {
    let rig = rig_with_endless_scripts();
    let mut process = start_until_a_script_runs(&rig, &[]);
    rig.cloud.preempt(text(&rig.cloud.requests()[0]["id"]));
    assert_eq!((process.exit_code(), rig.cloud.bought()), (Some(5), 1), "{}", process.log());
    assert_contains(&process.log(), "The reason is Preempted.");
    assert_nothing_is_left(&rig);
}

#[test]
fn a_tpu_that_google_does_not_take_back_is_a_fault_and_the_operator_goes_on() {
    let rig = rig_with_endless_scripts();
    rig.cloud.set(json!({"iam": {"missingPermissions": ["tpu.nodes.delete"]}}));
    let mut process = start_until_a_script_runs(&rig, &["--step-timeout", "8s"]);
    process.interrupt();
    assert_eq!((process.exit_code(), with_verdict(&process.log(), "FAILED")), (Some(3), "release".into()));
    assert_contains(&process.log(), "The TPU may still bill");
    rig.cloud.set(json!({"iam": null}));
    rig.until_cloud_is_empty();
}
