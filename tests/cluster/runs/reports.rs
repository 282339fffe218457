//! What the operator makes of reports that are late, missing, wrong or overtaken by events.

use base64::{Engine, prelude::BASE64_STANDARD};

use super::{steps::pool, *};
use crate::gitops::assert_health;

const READ: &str = "nodes.getGuestAttributes";

/// The report of a worker whose script is running, with a merge patch on its assignment.
fn edited_report(rig: &Rig, node: &str, worker: u64, changes: &Value) -> Value {
    let mut report = until("the worker to start", || {
        let is_running = |it: &Value| it["worker"] == worker && it["assignment"]["state"] == "running";
        rig.cloud.reports(node).into_iter().find(is_running).ok_or_else(String::new)
    });
    json_patch::merge(&mut report["assignment"], changes);
    report
}

fn exit(code: u8) -> Value {
    json!({"state": "exited", "exitCode": code, "endTime": jiff::Timestamp::now().as_second()})
}

#[test]
fn a_script_that_a_preemption_kills_has_not_failed() {
    let rig = Rig::reporting(&["--settle-time", "1h"]);
    let running = rig.start_run("a", json!({}));
    let killed = edited_report(&rig, cloud_id(&running), 1, &exit(143));
    rig.cloud.kill_vms(cloud_id(&running), 3600.0);
    rig.cloud.write_report(cloud_id(&running), 1, &killed.to_string());
    rig.until(QR, "a", "in doubt", |it| text(&it["status"]["run"]["message"]).contains("exited with 143"));
    rig.assert_quiet("a", READ);
    rig.cloud.preempt(cloud_id(&running));
    let run = &rig.until_phase("a", "Preempted")["status"]["run"];
    assert_eq!((text(&run["state"]), run.get("exitCode")), ("Unknown", None));
}

#[test]
fn a_failure_on_an_unhealthy_node_is_run_again_once_the_node_has_healed() {
    let rig = Rig::reporting(&[]);
    // The retry waits for reports from after the stop, which show that no VM has rebooted since.
    rig.cloud.set(json!({"reports": {"repeatSeconds": 1}}));
    let running = rig.start_run("a", json!({}));
    rig.cloud.set_node(cloud_id(&running), json!({"health": "TIMEOUT"}));
    rig.until_phase("a", "Unhealthy");
    rig.end_run(&running, 1);
    rig.until(QR, "a", "interrupted", |it| it["status"]["assignment"]["end"]["reason"] == "NodeUnhealthy");
    rig.cloud.set_node(cloud_id(&running), json!({}));
    eventually("a second attempt", || rig.cloud.scripts().len() == 2);
    rig.end_run(&running, 0);
    rig.until_phase("a", "Succeeded");
    assert_eq!(rig.cloud.changes("create").len(), 1);
}

#[test]
fn a_success_that_was_read_outranks_a_later_preemption() {
    let rig = Rig::reporting(&[]);
    let running = rig.start_run("a", json!({}));
    rig.forbid("UPDATE", "queuedresources/status", "object.status.phase == 'Succeeded'");
    let probe = json!({"status": {"phase": "Succeeded"}}).to_string();
    let patch = ["patch", "qr/a", "--subresource=status", "--type=merge", "--dry-run=server", "-p", &probe];
    eventually("the policy to apply", || rig.kubectl(&patch, "").stderr.contains("denied"));
    rig.end_run(&running, 0);
    eventually("the success to be read", || rig.log().contains("denied"));
    rig.cloud.preempt(cloud_id(&running));
    rig.cloud.until_state(cloud_id(&running), "SUSPENDED");
    rig.allow();
    rig.until_phase("a", "Succeeded");
}

#[test]
fn success_takes_every_worker_of_every_slice_and_garbage_is_no_result() {
    let rig = Rig::reporting(&[]);
    let running = rig.start_run("a", json!({"entry": {"multisliceParams": {"nodeCount": 2}}}));
    let node = |slice| format!("{}-{slice}", cloud_id(&running));
    let success = |slice, worker| edited_report(&rig, &node(slice), worker, &exit(0));
    let (impostor, last) = (success(1, 0).to_string(), success(1, 3).to_string());
    let mut stranger = edited_report(&rig, &node(1), 3, &exit(1));
    stranger["worker"] = 9.into();
    for (slice, worker) in [(0, 0), (0, 1), (0, 2), (0, 3), (1, 0), (1, 1), (1, 2)] {
        rig.cloud.write_report(&node(slice), worker, &success(slice, worker).to_string());
    }
    for garbage in ["0", "{\"exitCode\":0}", "\u{1b}[2J", &"x".repeat(200_000), &impostor, &stranger.to_string()] {
        rig.cloud.write_report(&node(1), 3, garbage);
        rig.cloud.await_calls(READ, 3);
        assert_eq!(rig.get(QR, "a").unwrap()["status"]["run"]["state"], "Running");
    }
    rig.cloud.write_report(&node(1), 3, &last);
    rig.until_phase("a", "Succeeded");
}

#[test]
fn a_report_that_is_stale_or_made_up_ends_no_run() {
    let rig = Rig::reporting(&[]);
    rig.apply(&pool(json!({"replicas": 1, "template": {"node": {"acceleratorType": "v6e-8"}}})));
    let node = rig.request_of(&rig.launch("first", json!({})));
    let stale = edited_report(&rig, &node, 0, &exit(0));
    rig.exit_attempt("first", 1, 0);
    rig.run_phase("first", "Succeeded");

    rig.launch("second", json!({}));
    let made_up = [
        json!({"id": "guessed", "state": "exited", "exitCode": 0}),
        json!({"id": "guessed", "number": 99, "state": "exited", "exitCode": 1}),
        json!({"state": "exited"}),
        json!({"state": "exited", "exitCode": 256}),
        json!({"state": "succeeded", "exitCode": 0}),
        json!({"exitCode": 0}),
    ];
    for report in made_up.map(|changes| edited_report(&rig, &node, 0, &changes)).iter().chain([&stale]) {
        rig.cloud.write_report(&node, 0, &report.to_string());
        rig.cloud.await_calls(READ, 3);
        assert_eq!(rig.get(RUN, "second").unwrap()["status"]["phase"], "Running", "{report}");
    }
    let path = format!("projects/{PROJECT}/locations/{ZONE}/nodes/{node}:setGuestAttribute");
    rig.cloud.control("POST", &path, json!({"value": null}));
    rig.exit_attempt("second", 1, 3);
    let failed = rig.until_run_fails("second", "ExitCode");
    assert_eq!((&failed["status"]["exitCode"], rig.cloud.scripts().len()), (&json!(3), 2));
}

#[test]
fn a_result_and_a_note_that_a_vm_makes_up_are_checked_and_cleaned() {
    let rig = Rig::reporting(&[]);
    rig.apply(&pool(json!({"replicas": 1, "template": {"node": {"acceleratorType": "v6e-8"}}})));
    let node = rig.request_of(&rig.launch("a", json!({})));
    let mut success = edited_report(&rig, &node, 0, &exit(0));
    success["assignment"]["result"] = json!({"a": "x".repeat(5000)}).to_string().into();
    success["assignment"]["note"] = format!("\u{1b}[2J{}", "y".repeat(5000)).into();
    rig.cloud.write_report(&node, 0, &success.to_string());
    let done = rig.run_phase("a", "Succeeded");
    assert_eq!(done["status"].get("result"), None);
    assert_contains(message(&done), "not a JSON object of up to 2 kB");
    assert!(message(&done).len() < 1000 && !message(&done).contains('\u{1b}'), "{}", message(&done));
}

#[test]
fn a_run_that_has_printed_nothing_for_half_an_hour_gets_a_warning_and_goes_on() {
    let rig = Rig::reporting(&[]);
    rig.apply(&pool(json!({"replicas": 1, "template": {"node": {"acceleratorType": "v6e-8"}}})));
    let node = rig.request_of(&rig.launch("a", json!({})));
    let mut report = edited_report(&rig, &node, 0, &json!({"outputTime": jiff::Timestamp::now().as_second() - 1900}));
    rig.cloud.write_report(&node, 0, &report.to_string());
    let quiet = rig.until(RUN, "a", "quiet", |it| condition(it, "Quiet")["reason"] == "NoOutput");
    assert_contains(text(&condition(&quiet, "Quiet")["message"]), "stallTimeout");
    rig.until_event("a", "NoOutput");

    report["assignment"]["outputTime"] = jiff::Timestamp::now().as_second().into();
    rig.cloud.write_report(&node, 0, &report.to_string());
    let printing = rig.until(RUN, "a", "printing", |it| condition(it, "Quiet").is_null());
    assert_eq!((text(&printing["status"]["phase"]), rig.cloud.changes("patch").len()), ("Running", 1));
}

#[test]
fn a_tail_that_a_vm_makes_up_is_cleaned_masked_and_cut() {
    let rig = Rig::reporting(&[]);
    rig.apply(&secret("token", "hf_Zq8xW"));
    let env = json!([{"name": "TOKEN", "valueFrom": {"secretKeyRef": {"name": "token", "key": "key"}}}]);
    let running = rig.start_run("a", json!({"run": {"env": env}}));
    let mut failure = edited_report(&rig, cloud_id(&running), 0, &exit(1));
    failure["assignment"]["tail"] =
        BASE64_STANDARD.encode(format!("{}\u{1b}]0;title\u{7}hf_Zq8x\u{1b}[1mW", "é".repeat(4000))).into();
    rig.cloud.write_report(cloud_id(&running), 0, &failure.to_string());
    let failed = rig.until_phase("a", "RunFailed");
    assert_eq!(failed["status"]["run"]["logTail"], format!("{}[redacted]", "é".repeat(1019)));
}

#[test]
fn a_silent_worker_makes_the_run_unknown_and_the_tpu_is_kept() {
    let mut rig = Rig::reporting(&["--listen", "127.0.0.1:0"]);
    let running = rig.start_run("a", json!({}));
    let report = edited_report(&rig, cloud_id(&running), 2, &json!({}));
    let mut old = report.clone();
    old["time"] = (jiff::Timestamp::now().as_second() - 400).into();
    rig.cloud.write_report(cloud_id(&running), 2, &old.to_string());
    // A new process has only the report's own time to go by.
    rig.start(&["--listen", "127.0.0.1:0"]);
    let silent = rig.until_run("a", "Unknown");
    assert_contains(text(&silent["status"]["run"]["message"]), "Worker 2 of");
    assert_health("Degraded", &silent);
    rig.until_event("a", "RunUnknown");
    let is =
        |rig: &Rig, series, value| eventually(series, || rig.operator.as_ref().unwrap().metric(series) == Some(value));
    is(&rig, "tpuq_silent_runs", 1.0);

    let version = || rig.namespace.get(QR, "a").unwrap()["metadata"]["resourceVersion"].clone();
    let before = version();
    rig.operator = None;
    rig.operator = Some(Process::start(rig.operator_command().args(["--listen", "127.0.0.1:0"])));
    rig.cloud.await_calls(READ, 5);
    assert_eq!(version(), before, "a restart wrote status");
    assert!(rig.cloud.changes("delete").is_empty());

    rig.cloud.write_report(cloud_id(&running), 2, &report.to_string());
    rig.until_run("a", "Running");
    is(&rig, "tpuq_silent_runs", 0.0);
    rig.cloud.write_report(cloud_id(&running), 2, &edited_report(&rig, cloud_id(&running), 2, &exit(0)).to_string());
    rig.end_run(&running, 0);
    is(&rig, r#"tpuq_runs_total{result="Succeeded"}"#, 1.0);
}

#[test]
fn guest_attributes_that_are_off_or_slow_keep_the_tpu_until_the_result_is_read() {
    let rig = Rig::reporting(&[]);
    rig.cloud.set(json!({"guest": {"attributesDisabled": true}, "reports": {"seconds": 0}}));
    rig.reach("Ready", "a", script("train"));
    assert_eq!(rig.until_run("a", "Starting")["status"]["phase"], "Ready");
    rig.assert_quiet("a", READ);
    assert!(rig.cloud.changes("delete").is_empty());
    rig.cloud.set(json!({"guest": {"attributesDisabled": false}, "seconds": {"call": 1}}));
    rig.until_phase("a", "Succeeded");
}

#[test]
fn a_limit_or_a_stranger_that_ends_a_run_is_no_success() {
    let rig = Rig::reporting(&[]);
    rig.start_run("limited", json!({}));
    rig.patch(QR, "limited", json!({"spec": {"maxActiveDuration": "0.1s"}}));
    rig.cloud.act(cloud_id(&rig.start_run("deleted", json!({}))), "vanish", json!({}));
    for (name, phase) in [("limited", "Completed"), ("deleted", "Released")] {
        let ended = rig.until_phase(name, phase);
        assert_eq!(ended["status"]["run"]["state"], "Unknown");
        assert_contains(message(&ended), "had not succeeded");
        assert_health("Degraded", &ended);
    }
}

#[test]
fn a_run_that_succeeded_while_the_operator_was_away_outranks_a_limit_that_ran_out_since() {
    let mut rig = Rig::reporting(&[]);
    let running = rig.start_run("a", json!({}));
    rig.kill();
    rig.end_run(&running, 0);
    rig.patch(QR, "a", json!({"spec": {"maxActiveDuration": "0.1s"}}));
    rig.start(&[]);
    rig.until_phase("a", "Succeeded");
}

#[test]
fn a_failed_run_keeps_its_tpu_until_the_time_is_up_or_the_object_is_deleted() {
    let mut rig = Rig::reporting(&[]);
    for (name, keep) in [("long", "1h"), ("short", "2s")] {
        rig.end_run(&rig.start_run(name, json!({"run": {"keepOnFailure": keep}})), 1);
    }
    let (long, short) = (rig.until_phase("long", "RunFailed"), rig.until_phase("short", "RunFailed"));
    assert_contains(message(&long), &format!("`gcloud alpha compute tpus tpu-vm ssh {} ", cloud_id(&long)));
    assert_contains(message(&long), "--tunnel-through-iap --worker=0`");
    rig.start(&[]);
    eventually("the short one to go", || rig.cloud.request(cloud_id(&short)).is_none());
    let deleted_at = time(&rig.cloud.changes("delete")[0]["time"]);
    assert!(deleted_at.duration_since(time(&short["status"]["outcome"]["time"])).as_secs() >= 2);

    let reads = rig.cloud.calls(READ);
    rig.assert_quiet("long", "nodes.list");
    assert_eq!(rig.cloud.calls(READ), reads, "a run that has ended is still read");
    assert_eq!(rig.cloud.request(cloud_id(&long)).unwrap()["state"], "ACTIVE");
    rig.delete_and_wait(QR, "long");
    assert!(rig.cloud.requests().is_empty());
}

#[test]
fn only_runs_that_are_going_are_read() {
    let rig = Rig::reporting(&[]);
    rig.cloud.set(json!({"zones": {"full": {"capacityChips": 0}}}));
    rig.reach("Ready", "plain", json!({}));
    rig.reach("Queued", "queued", json!({"zone": "full", "run": {"script": "train"}}));
    rig.cloud.await_polls(6);
    assert_eq!(rig.cloud.calls(READ), 0);
    assert_eq!(rig.get(QR, "queued").unwrap()["status"].get("run"), None);
}

#[test]
fn a_vm_with_several_network_interfaces_is_one_worker() {
    let rig = Rig::reporting(&[]);
    let interfaces = json!([{"network": "a", "enableExternalIps": true}, {"network": "b"}, {"network": "c"}]);
    let running = rig.start_run("a", json!({"node": {"networkConfigs": interfaces}}));
    let (_, node) = rig.cloud.api("GET", &format!("nodes/{}", cloud_id(&running)), json!({}));
    let endpoints = items(&node["networkEndpoints"]);
    assert_eq!(endpoints.len(), 12);
    let of_first_interfaces =
        |pointer| Value::from_iter([0, 3, 6, 9].map(|at| endpoints[at].pointer(pointer).cloned()));
    rig.apply(&existing("observer", "Observe", cloud_id(&running)));
    for name in ["a", "observer"] {
        let shown = &rig.until_phase(name, "Ready")["status"]["nodes"][0];
        assert_eq!(shown["internalIps"], of_first_interfaces("/ipAddress"));
        assert_eq!(shown["externalIps"], of_first_interfaces("/accessConfig/externalIp"));
    }
    rig.end_run(&running, 0);
    rig.until_phase("a", "Succeeded");
    rig.until_cloud_is_empty();
}
