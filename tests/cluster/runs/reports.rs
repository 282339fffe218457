//! What the operator makes of reports that are late, missing, wrong or overtaken by events.

use base64::{Engine, prelude::BASE64_STANDARD};

use super::*;
use crate::gitops::assert_health;

const READ: &str = "nodes.getGuestAttributes";

#[test]
fn a_script_that_a_preemption_kills_has_not_failed() {
    let rig = Rig::reporting(&["--settle-time", "1h"]);
    let running = rig.start_run("a", json!({}));
    rig.cloud.kill_vms(cloud_id(&running), 3600.0);
    rig.cloud.write_report(cloud_id(&running), 1, &report(1, Some(143)).to_string());
    rig.until(QR, "a", "in doubt", |it| text(&it["status"]["run"]["message"]).contains("exited with 143"));
    rig.assert_quiet("a", READ);
    rig.cloud.preempt(cloud_id(&running));
    let run = &rig.until_phase("a", "Preempted")["status"]["run"];
    assert_eq!((text(&run["state"]), run.get("exitCode")), ("Unknown", None));
}

#[test]
fn a_failure_on_an_unhealthy_node_counts_only_after_sixty_polls() {
    let rig = Rig::reporting(&[]);
    let running = rig.start_run("a", json!({}));
    rig.cloud.set_node(cloud_id(&running), json!({"health": "TIMEOUT"}));
    rig.until_phase("a", "Unhealthy");
    let failed_at = jiff::Timestamp::now();
    rig.end_run(&running, 1);
    let outcome = &rig.until_phase("a", "RunFailed")["status"]["outcome"];
    assert!(time(&outcome["time"]).duration_since(failed_at).as_secs_f64() >= 60.0 * 0.15, "{outcome}");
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
    let succeed = |slice, worker| rig.cloud.write_report(&node(slice), worker, &report(worker, Some(0)).to_string());
    for (slice, worker) in [(0, 0), (0, 1), (0, 2), (0, 3), (1, 0), (1, 1), (1, 2)] {
        succeed(slice, worker);
    }
    let (impostor, stranger) = (report(0, Some(0)).to_string(), report(9, Some(1)).to_string());
    for garbage in ["0", "{\"exitCode\":0}", "\u{1b}[2J", &"x".repeat(200_000), &impostor, &stranger] {
        rig.cloud.write_report(&node(1), 3, garbage);
        rig.cloud.await_calls(READ, 3);
        assert_eq!(rig.get(QR, "a").unwrap()["status"]["run"]["state"], "Running");
    }
    succeed(1, 3);
    rig.until_phase("a", "Succeeded");
}

#[test]
fn a_tail_that_a_vm_makes_up_is_cleaned_masked_and_cut() {
    let rig = Rig::reporting(&[]);
    rig.apply(&secret("token", "hf_Zq8xWv3KpLm9"));
    let env = json!([{"name": "TOKEN", "valueFrom": {"secretKeyRef": {"name": "token", "key": "key"}}}]);
    let running = rig.start_run("a", json!({"run": {"env": env}}));
    let mut failure = report(0, Some(1));
    failure["tail"] =
        BASE64_STANDARD.encode(format!("{}\u{1b}]0;title\u{7}hf_Zq8x\u{1b}[1mWv3KpLm9", "é".repeat(4000))).into();
    rig.cloud.write_report(cloud_id(&running), 0, &failure.to_string());
    let failed = rig.until_phase("a", "RunFailed");
    assert_eq!(failed["status"]["run"]["logTail"], format!("{}[redacted]", "é".repeat(1019)));
}

#[test]
fn a_silent_worker_makes_the_run_unknown_and_the_tpu_is_kept() {
    let mut rig = Rig::reporting(&["--listen", "127.0.0.1:0"]);
    let running = rig.start_run("a", json!({}));
    let mut old = report(2, None);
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

    rig.cloud.write_report(cloud_id(&running), 2, &report(2, None).to_string());
    rig.until_run("a", "Running");
    is(&rig, "tpuq_silent_runs", 0.0);
    rig.cloud.write_report(cloud_id(&running), 2, &report(2, Some(0)).to_string());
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
