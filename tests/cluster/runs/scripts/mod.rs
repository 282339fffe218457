//! From a manifest to a result, with the real agent and real scripts.

mod hosts;
mod launching;
mod output;
mod results;
mod secrets;

use std::{fs, path::PathBuf};

use super::{
    steps::{endings, pool, pool_run},
    *,
};
use crate::gitops::{assert_health, install_and_wait};

/// In a script: goes on once the test has called [`release`].
const WAIT: &str = "until [[ -e $HOME/go ]]; do sleep 0.1; done";
/// In a script: opens a TPU device.
const HOLD: &str = "exec 9<$TPUQ_VM_ROOT/dev/accel0";
const ONE_WORKER: &str = "v6e-8";
const FOUR_WORKERS: &str = "v6e-16";

/// With the pool `s`, of one TPU.
fn with_pool(accelerator: &str) -> Rig {
    let rig = Rig::running_scripts();
    rig.apply(&pool(json!({"replicas": 1, "template": {"node": {"acceleratorType": accelerator}}})));
    rig
}

/// With the set `s`, which runs this script once. Also returns the name of its Run.
fn with_set(accelerator: &str, run: &Value) -> (Rig, String) {
    let rig = Rig::running_scripts();
    rig.apply(&set("s", json!({"template": {"run": run, "node": {"acceleratorType": accelerator}}})));
    let name = until("its Run", || Ok(text(&rig.list(RUN).first().ok_or("none")?["metadata"]["name"]).to_owned()));
    (rig, name)
}

/// The directory of the first VM of the Run's last attempt.
fn vm_of(rig: &Rig, run: &Value) -> PathBuf {
    rig.cloud.vm_directory(&rig.request_of(run))
}

/// Lets the scripts on every VM of the request go past [`WAIT`].
fn release(rig: &Rig, id: &str) {
    for vm in items(&rig.cloud.control("GET", "workers", json!({}))).iter().filter(|vm| vm["id"] == id) {
        fs::write(PathBuf::from(text(&vm["directory"])).join("home/go"), "").unwrap();
    }
}

#[track_caller]
fn until_note(rig: &Rig, node: &str, part: &str) {
    until(part, || match rig.cloud.reports(node) {
        reports if reports.iter().any(|it| text(&it["assignment"]["note"]).contains(part)) => Ok(()),
        reports => Err(format!("{reports:?}")),
    });
}

fn logs(rig: &Rig, arguments: &[&str]) -> Ran {
    run(rig.cloud.tpuq(&["logs", "--namespace", &rig.name]).args(arguments), "")
}

#[test]
fn a_run_that_is_shorter_than_a_poll_succeeds_and_gives_its_tpu_back() {
    let mut rig = Rig::running_scripts();
    rig.start(&["--poll-interval", "2s"]);
    rig.apply(&qr("a", json!({"run": {"script": "true"}})));
    rig.kubectl(&["wait", "--for=condition=Finished", "qr/a", "--timeout=60s"], "").ok();
    let done = rig.until_phase("a", "Succeeded");
    let run = &done["status"]["run"];
    assert_eq!((text(&run["state"]), run.get("exitCode"), run.get("logTail")), ("Succeeded", None, None));
    assert!(time(&run["startTime"]) <= time(&run["endTime"]));
    assert_health("Healthy", &done);
    rig.until_cloud_is_empty();
    assert_eq!(rig.cloud.changes("create").len(), 1);
}

#[test]
fn one_worker_of_a_multislice_fails_while_the_others_hang() {
    let rig = Rig::running_scripts();
    let script = r"[[ $TPUQ_SLICE/$TPUQ_WORKER == 1/2 ]] || sleep 600; printf '\e[31mout of memory\e[0m\n'; exit 7";
    rig.apply(&qr("a", json!({"run": {"script": script}, "entry": {"multisliceParams": {"nodeCount": 2}}})));
    let failed = rig.until_phase("a", "RunFailed");
    let run = &failed["status"]["run"];
    assert_eq!(
        json!([run["state"], run["exitCode"], run["slice"], run["worker"], run["logTail"]]),
        json!(["Failed", 7, 1, 2, "out of memory\n"])
    );
    assert_contains(message(&failed), "exited with 7 on worker 2 of slice 1");
    assert_eq!(condition(&failed, "Finished")["status"], "True");
    assert_health("Degraded", &failed);
    let table = rig.kubectl(&["get", "qr", "a"], "").ok();
    let cells: Vec<Vec<_>> = table.lines().map(|line| line.split_whitespace().collect()).collect();
    assert_eq!((&cells[0][5..7], &cells[1][5..7]), (&["RUN", "EXIT"][..], &["Failed", "7"][..]), "{table}");
    rig.until_event("a", "RunFailed");
    rig.until_cloud_is_empty();
}

#[test]
fn each_worker_of_a_multislice_is_told_who_it_is() {
    let rig = Rig::running_scripts();
    let names = "$TPUQ_SLICE/$TPUQ_WORKER of $TPUQ_WORKERS: $TPUQ_RUN $TPUQ_ATTEMPT $TPUQ_ZONE $TPUQ_REGION";
    let run = json!({"script": format!("echo {names} $TPUQ_ACCELERATOR; {WAIT}; exit 1")});
    let (entry, node) = (json!({"multisliceParams": {"nodeCount": 2}}), json!({"acceleratorType": "v4-16"}));
    rig.apply(&qr("a", json!({"run": run, "entry": entry, "node": node})));
    rig.until_run("a", "Running");
    for (slice, worker) in [("0", "0"), ("0", "1"), ("1", "0"), ("1", "1")] {
        let expected = format!("{slice}/{worker} of 2: a 1 us-east5-b us-east5 v4-16\n");
        until(&expected, || match logs(&rig, &["qr/a", "--slice", slice, "--worker", worker]) {
            shown if shown.stdout == expected => Ok(()),
            shown => Err(shown.stdout + &shown.stderr),
        });
    }
}

#[test]
fn variables_stay_text_and_a_script_saved_on_windows_runs() {
    let rig = Rig::running_scripts();
    let value = "it's \"$(touch hacked)\" `x` $HOME\n第二行 ж\n";
    let script =
        "\u{feff}#!/bin/bash\r\nprintf '%s|' \"$TEXT\" \"$FROM_MAP\" \"$EMPTY\" \"$TPUQ_NAME\"\r\nls\r\nexit 1\r\n";
    let data = json!({"script": script, "value": "a b"});
    rig.apply(&json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "m"}, "data": data}));
    let from = |key| json!({"configMapKeyRef": {"name": "m", "key": key}});
    let env =
        json!([{"name": "TEXT", "value": value}, {"name": "FROM_MAP", "valueFrom": from("value")}, {"name": "EMPTY"}]);
    let run = json!({"scriptFrom": from("script"), "env": env});
    let failed = rig.reach("RunFailed", "a", json!({"run": run, "node": {"acceleratorType": "v6e-8"}}));
    assert_eq!(failed["status"]["run"]["logTail"], format!("{value}|a b||a|"));
}

#[test]
fn a_reboot_before_the_end_repeats_the_script_and_one_after_the_end_does_not() {
    let mut rig = Rig::running_scripts();
    rig.apply(&qr("a", script(&format!("echo x >>boots; {WAIT}"))));
    let running = rig.until_run("a", "Running");
    let id = cloud_id(&running);
    let vm = rig.cloud.vm_directory(id);
    let read = |path: &str| std::fs::read_to_string(vm.join(path)).unwrap_or_default();
    eventually("the first boot", || read("home/boots") == "x\n");
    let reboot =
        |cloud: &Cloud| assert_eq!(cloud.api("POST", &format!("queuedResources/{id}:reset"), json!({})).0, 200);
    let report = |cloud: &Cloud| cloud.reports(id).pop().unwrap_or_default();
    reboot(&rig.cloud);
    eventually("the second boot", || read("home/boots") == "x\nx\n");

    rig.kill();
    release(&rig, id);
    eventually("the result", || report(&rig.cloud)["assignment"]["exitCode"] == 0);
    let boot = report(&rig.cloud)["boot"].clone();
    reboot(&rig.cloud);
    eventually("the next boot", || report(&rig.cloud).get("boot").is_some_and(|it| *it != boot));
    assert_eq!(read("home/boots"), "x\nx\n");
    rig.start(&[]);
    rig.until_phase("a", "Succeeded");
    assert_eq!(rig.cloud.changes("patch").len(), 2);
}

#[test]
fn helm_succeeds_on_a_run_that_succeeds_and_fails_on_one_that_fails() {
    let rig = Rig::reporting(&[]);
    // Helm's wait would end at Ready, so each has its result before Helm looks.
    for (name, exit_code, phase) in [("good", 0, "Succeeded"), ("bad", 1, "RunFailed")] {
        let mut object = qr(name, script("train"));
        object["metadata"]["labels"] = json!({"app.kubernetes.io/managed-by": "Helm"});
        object["metadata"]["annotations"] =
            json!({"meta.helm.sh/release-name": name, "meta.helm.sh/release-namespace": rig.name});
        rig.apply(&object);
        rig.end_run(&rig.until_run(name, "Running"), exit_code);
        rig.until_phase(name, phase);
        let installed = install_and_wait(&rig.name, &object);
        if exit_code == 0 {
            installed.ok();
        } else {
            let failure = installed.failed();
            assert!(failure.contains("Failed") && !failure.contains("deadline"), "{failure}");
        }
    }
}

#[test]
fn the_example_job_runs_once_and_needs_no_rights() {
    let rig = Rig::running_scripts();
    rig.kubectl(&["apply", "-f", repository("examples/run-once.yaml").to_str().unwrap()], "").ok();
    rig.kubectl(&["wait", "--for=condition=Complete", "qrset/run-once", "--timeout=60s"], "").ok();
    assert_eq!(rig.get(SET, "run-once").unwrap()["status"]["succeeded"], 1);
    assert!(rig.cloud.requests().is_empty());
    assert_eq!(rig.cloud.changes("create").len(), 1);
}
