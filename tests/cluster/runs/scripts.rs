//! From a manifest to a result, with the real wrapper and real scripts.

use super::*;
use crate::gitops::{assert_health, install_and_wait};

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
fn no_value_of_a_secret_reaches_status_an_event_or_the_log() {
    let rig = Rig::running_scripts();
    let (token, key) = ("hf_Zq8xWv3KpLm9TnB4cYd7", "wandb-81f2c6e0a9d34b57");
    let from = |name| json!({"name": name, "key": "key"});
    let read_key = "curl -sH Metadata-Flavor:Google http://$GCE_METADATA_HOST/computeMetadata/v1/instance/attributes/k";
    let mut changes = script(&format!("until [[ -e go ]]; do sleep 0.1; done; echo \"$TOKEN\"; {read_key}; exit 1"));
    changes["run"]["env"] = json!([{"name": "TOKEN", "valueFrom": {"secretKeyRef": from("token")}}]);
    changes["node"]["metadataFrom"] = json!([{"key": "k", "secretKeyRef": from("key")}]);
    rig.apply(&secret("key", key));
    assert_contains(
        message(&rig.reach("Blocked", "a", changes)),
        "The variable TOKEN needs the key key of the Secret token",
    );
    rig.apply(&secret("token", token));
    let running = rig.until_run("a", "Running");

    // The operator can now no longer know what to look for, so it is the wrapper that masks both.
    rig.apply(&secret("token", "rotated"));
    rig.apply(&secret("key", "rotated"));
    std::fs::write(rig.cloud.vm_directory(cloud_id(&running)).join("home/go"), "").unwrap();
    let failed = rig.until_phase("a", "RunFailed");
    assert_eq!(failed["status"]["run"]["logTail"], "***\n***");
    rig.until_event("a", "RunFailed");
    let shown = format!("{failed}{}{}", json!(rig.events("a")), rig.log());
    assert!(!shown.contains(token) && !shown.contains(key), "{shown}");
}

#[test]
fn a_reboot_before_the_end_repeats_the_script_and_one_after_the_end_does_not() {
    let mut rig = Rig::running_scripts();
    rig.apply(&qr("a", script("echo x >>boots; [[ $(wc -l <boots) == 2 ]] || sleep 600")));
    let running = rig.until_run("a", "Running");
    let id = cloud_id(&running);
    let vm = rig.cloud.vm_directory(id);
    let read = |path: &str| std::fs::read_to_string(vm.join(path)).unwrap_or_default();
    eventually("the first boot", || read("home/boots") == "x\n");
    rig.kill();
    let reboot = || assert_eq!(rig.cloud.api("POST", &format!("queuedResources/{id}:reset"), json!({})).0, 200);
    reboot();
    eventually("the result", || rig.cloud.reports(id).iter().any(|report| report["exitCode"] == 0));
    reboot();
    eventually("the next boot", || read("startup.log").contains("is not run again"));
    assert_eq!(read("home/boots"), "x\nx\n");
    rig.start(&[]);
    rig.until_phase("a", "Succeeded");
}

#[test]
fn helm_succeeds_on_a_run_that_succeeds_and_fails_on_one_that_fails() {
    let rig = Rig::reporting(&[]);
    // An unhealthy node is never Ready, so only the outcome can end Helm's wait.
    for (name, exit_code) in [("good", 0), ("bad", 1)] {
        rig.cloud.set(json!({"seconds": {"booting": 600}}));
        let (namespace, object) = (rig.name.clone(), qr(name, script("train")));
        let install = std::thread::spawn(move || install_and_wait(&namespace, &object));
        let waiting = rig.until_reason(name, "WaitingForNodes");
        rig.cloud.write_report(cloud_id(&waiting), 0, &report(0, Some(exit_code)).to_string());
        rig.cloud.set_node(cloud_id(&waiting), json!({"state": "READY", "health": "TIMEOUT"}));
        let installed = install.join().unwrap();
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
