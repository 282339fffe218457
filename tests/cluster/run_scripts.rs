//! `tpuq emulator --run-scripts`: local processes that stand for the VMs.

use std::{fs, path::Path};

use serde_json::{Value, json};

use crate::rig::*;

/// Leaves a plain child, a daemon in a session of its own, and one in a group of its own with no environment.
const SPAWNS_DAEMONS: &str = r#"
sleep 600 & plain=$!
setsid sleep 600 & daemon=$!
set -m
bash -c 'env -i sleep 600 & echo $! >bare; wait' &
until [[ -s bare ]]; do sleep 0.05; done
echo "$$ $plain $daemon $(<bare)" >pids.new
rm bare
mv pids.new pids
wait
"#;

fn create(cloud: &Cloud, id: &str, script: &str) {
    let node = json!({"acceleratorType": "v6e-8", "metadata": {"startup-script": script}});
    assert_eq!(cloud.create(id, json!({"node": node})).0, 200);
}

/// Waits for [`SPAWNS_DAEMONS`] to name its processes.
fn take_pids(directory: &Path) -> Vec<String> {
    let file = directory.join("home/pids");
    let pids = until("the script to start", || fs::read_to_string(&file).map_err(|error| error.to_string()));
    fs::remove_file(file).unwrap();
    let pids: Vec<_> = pids.split_whitespace().map(String::from).collect();
    assert!(pids.len() == 4 && pids.iter().all(|pid| is_alive(pid)), "{pids:?}");
    pids
}

fn is_alive(pid: &str) -> bool {
    fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

#[track_caller]
fn until_dead(pids: &[String]) {
    eventually("every process to end", || !pids.iter().any(|pid| is_alive(pid)));
}

#[test]
fn a_reset_a_preemption_and_a_deletion_each_end_every_process_of_that_vm_alone() {
    let cloud = Cloud::running_scripts();
    let [reset, preempted, deleted, killed] = ["reset", "preempted", "deleted", "killed"].map(|id| {
        create(&cloud, id, SPAWNS_DAEMONS);
        take_pids(&cloud.vm_directory(id))
    });
    let (kept, removed) = (cloud.vm_directory("reset"), cloud.vm_directory("deleted"));
    fs::write(kept.join("home/checkpoint"), "").unwrap();
    cloud.api("POST", "queuedResources/reset:reset", json!({}));
    let rebooted = take_pids(&kept);
    assert!(!reset.iter().any(|pid| is_alive(pid)) && kept.join("home/checkpoint").exists());

    cloud.preempt("preempted");
    until_dead(&preempted);
    cloud.api("DELETE", "queuedResources/deleted?force=true", json!({}));
    until_dead(&deleted);
    eventually("its disk to go", || !removed.exists());
    cloud.kill_vms("killed", 3600.0);
    until_dead(&killed);
    assert_eq!(cloud.api("GET", "nodes/killed", json!({})).1["state"], "READY");
    assert!(rebooted.iter().all(|pid| is_alive(pid)));
}

#[test]
fn nothing_outlives_the_emulator_after_sigterm_or_sigkill() {
    for signal in ["SIGTERM", "SIGKILL"] {
        let mut cloud = Cloud::running_scripts();
        create(&cloud, "a", SPAWNS_DAEMONS);
        let directory = cloud.vm_directory("a");
        let pids = take_pids(&directory);
        if signal == "SIGTERM" {
            cloud.process.terminate();
            assert_eq!(cloud.process.exit_code(), Some(0));
        }
        drop(cloud);
        until_dead(&pids);
        eventually("the directory to go", || !directory.parent().unwrap().exists());
    }
}

#[test]
fn it_is_off_by_default_and_refused_beyond_loopback_and_to_web_pages() {
    assert_eq!(Cloud::start().call("GET", "emulator/workers", &Value::Null).0, 501);
    // The settings are missing, so even without the check nothing would listen.
    let refused =
        run(&mut tpuq(&["emulator", "--run-scripts", "--listen", "0.0.0.0:0", "--settings", "/nonexistent"]), "");
    assert_eq!(refused.code, Some(2));
    assert_contains(&refused.stderr, "loopback");

    let cloud = Cloud::running_scripts();
    let url = format!("{}/emulator/faults", cloud.endpoint);
    assert_eq!(http("DELETE", &url, |it| it.header("Origin", "https://page.example")).unwrap().0, 403);
    assert_eq!(http("DELETE", &url, |it| it).unwrap().0, 200);
}

#[test]
fn the_metadata_server_has_the_documented_limits() {
    let cloud = Cloud::running_scripts();
    create(&cloud, "a", "true");
    let base = format!("http://{}/computeMetadata/v1/instance", text(&cloud.first_vm("a")["metadataHost"]));
    let call = |method, path: &str, bytes| {
        let url = format!("{base}/{path}");
        http(method, &url, |it| it.header("Metadata-Flavor", "Google").body("x".repeat(bytes))).unwrap()
    };
    assert_eq!(http("GET", &format!("{base}/attributes/instance-id"), |it| it).unwrap().0, 403);
    assert_eq!(call("GET", "attributes/instance-id", 0), (200, "a".into()));
    assert_eq!(call("GET", "attributes/absent", 0).0, 404);

    let put = |bytes| call("PUT", "guest-attributes/lab/step", bytes).0;
    cloud.set(json!({"guest": {"queriesPerMinute": null, "queriesPerSecond": 100}}));
    assert_eq!([put(256 << 10), put((256 << 10) + 1)], [200, 400]);
    assert_eq!([1; 9].map(put), [200, 200, 200, 200, 200, 200, 200, 200, 429]);
    cloud.set(json!({"guest": {"queriesPerMinute": 100_000, "queriesPerSecond": null}}));
    assert!((0..500).any(|_| put(1) == 429), "a burst is refused");
    cloud.set(json!({"guest": {"attributesDisabled": true}}));
    assert_eq!(put(1), 403);
}

#[test]
fn a_line_of_more_than_64_kb_closes_the_start_up_log() {
    let cloud = Cloud::running_scripts();
    create(&cloud, "a", "echo first; head -c 1000000 /dev/zero; echo $? >status.new; mv status.new status");
    let directory = cloud.vm_directory("a");
    let status = until("the script", || fs::read_to_string(directory.join("home/status")).map_err(|it| it.to_string()));
    assert_eq!(status, "141\n", "SIGPIPE");
    assert!(fs::read_to_string(directory.join("startup.log")).unwrap().starts_with("first\n"));
}
