//! `tpuq logs`.

use super::*;
use crate::{
    daily::{end_attempt, replica_in, run_in, run_on_pool, start_pool, start_run},
    sets::name,
};

fn logs(rig: &Rig, line: &str) -> Ran {
    run(rig.cloud.tpuq(&["logs", "--namespace", &rig.name]).args(line.split(' ')), "")
}

/// What the emulator's workers print.
fn output_of(slice: u8, worker: u8) -> String {
    format!("emulated output of slice {slice}, worker {worker}\n")
}

#[test]
fn it_prints_from_the_vm_while_a_run_goes_and_from_status_once_it_has_ended() {
    let rig = Rig::running_scripts();
    let template = script(r#"printf '\e[2Jreplica %s\n' "$TPUQ_REPLICA"; eval "$THEN""#);
    let parameters = json!([{"THEN": "sleep 600"}, {"THEN": "exit 3"}, {"THEN": "true"}]);
    rig.apply(&set("s", json!({"parameters": parameters, "template": template})));
    let (running, failed) = (replica_in(&rig, 0, "Running"), replica_in(&rig, 1, "Failed"));
    replica_in(&rig, 2, "Succeeded");
    eventually("a report with output", || logs(&rig, "qrset/s --replica 0").stdout == "replica 0\n");
    let [running, failed] = [&running, &failed].map(|run| format!("run/{}", name(run)));
    assert_eq!(
        logs(&rig, "sweep/s").ok(),
        format!("==> {running}, worker 0 <==\nreplica 0\n==> {failed}, worker 0 <==\nreplica 1\n")
    );
    assert_contains(&logs(&rig, &format!("{running} --worker 5")).failed(), "no report from a worker 5");

    rig.cloud.fault("nodes.getGuestAttributes", None, json!("html"));
    assert_eq!(logs(&rig, &failed).ok(), "replica 1\n");
    assert_eq!(logs(&rig, "sweep/s --replica 2").ok(), "replica 2\n");
    assert_contains(&logs(&rig, &running).failed(), "cannot read from");
}

#[test]
fn each_attempt_and_worker_has_its_own_output() {
    let rig = Rig::new();
    start_pool(&rig, json!({"template": {"entry": {"multisliceParams": {"nodeCount": 2}}}}));
    let first = start_run(&rig, "a", json!({"retries": 1}));
    assert_eq!(logs(&rig, "run/a --slice 1 --worker 3").ok(), output_of(1, 3));
    assert_eq!(logs(&rig, "run/a --worker all").ok().matches("==> run/a, worker").count(), 8);
    assert_contains(&logs(&rig, "run/a --slice 2").failed(), "it has 2 slices");

    let tpu = rig.get(QR, text(&first["status"]["attempts"][0]["tpu"])).unwrap();
    rig.cloud
        .plan_run(cloud_id(&tpu), json!({"seconds": 0, "exitCode": 1, "failingWorker": {"slice": 1, "worker": 2}}));
    let second = rig.until(RUN, "a", "tried again", |it| it["status"]["attempts"][1].get("startTime").is_some());
    end_attempt(&rig, &second, 0);

    let culprit = logs(&rig, "run/a --attempt 1");
    assert_contains(&culprit.stderr, "this is worker 2 of slice 1");
    assert_eq!(culprit.ok(), output_of(1, 2));
    assert_eq!(logs(&rig, "run/a").ok(), output_of(0, 0));
    assert_contains(&logs(&rig, "run/a --worker 2").failed(), "was not kept, only that of worker 0");
    assert_contains(&logs(&rig, "run/a --attempt 3").failed(), "it has had no attempt 3");
}

#[test]
fn the_last_runs_output_is_not_shown_for_the_next_on_that_tpu() {
    let rig = Rig::new();
    start_pool(&rig, json!({}));
    end_attempt(&rig, &start_run(&rig, "a", json!({})), 0);
    rig.cloud.set(json!({"seconds": {"patching": 600}}));
    rig.apply(&run_on_pool("b", json!({})));
    let tpu = text(&run_in(&rig, "b", "Running")["status"]["attempts"][0]["tpu"]).to_owned();
    rig.until(QR, &tpu, "assigned", |it| it["status"]["assignment"]["run"] == "b");
    assert_contains(&logs(&rig, "run/b").failed(), "no report from a worker 0");
}

#[test]
fn after_a_failure_of_a_requests_own_run_each_worker_can_be_read() {
    let rig = Rig::reporting(&[]);
    let object = rig.start_run("a", json!({}));
    assert_eq!(logs(&rig, "qr/a --worker 1").ok(), output_of(0, 1));
    rig.cloud
        .plan_run(cloud_id(&object), json!({"seconds": 0, "exitCode": 1, "failingWorker": {"slice": 0, "worker": 3}}));
    rig.until_phase("a", "RunFailed");
    assert_eq!(logs(&rig, "queuedresource.tpuq.dev/a").ok(), output_of(0, 3));
    assert_eq!(logs(&rig, "qr/a --worker 2").ok(), output_of(0, 2));
    assert_contains(&logs(&rig, "qr/a --worker 4").failed(), "was not kept");
}

#[test]
fn what_it_cannot_print_is_explained() {
    let rig = Rig::new();
    rig.reach("Ready", "plain", json!({}));
    rig.apply(&set("s", json!({})));
    rig.apply(&run_on_pool("a", json!({})));
    rig.set_phase("Ready");
    for (line, why) in [
        ("sweep", "write run/NAME, sweep/NAME, qrset/NAME or qr/NAME"),
        ("pod/a", "write run/NAME"),
        ("qr/../a", "write run/NAME"),
        ("sweep/a,b", "write run/NAME"),
        ("qr/missing", "there is no QueuedResource missing in the namespace"),
        ("qr/plain", "it has no spec.run"),
        ("qr/plain --replica 0", "--replica is for a set"),
        ("qr/plain --attempt 1", "--attempt is for a Run"),
        ("qrset/s --replica 7", "there is no replica 7"),
        ("run/a", "it has had no attempt"),
        ("run/a --worker some", "write a number, or all"),
    ] {
        assert_contains(&logs(&rig, line).failed(), why);
    }
}
