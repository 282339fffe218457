//! Faults of a VM, and what one script leaves for the next.

use std::process::Command;

use super::{super::steps::tpu, *};

#[test]
fn workers_that_exit_during_the_maintenance_of_their_peer_all_start_again() {
    let script = format!(
        "[ $TPUQ_ATTEMPT = 1 ] || exit 0
        [ $TPUQ_WORKER != 2 ] || sleep 3000
        {WAIT}; echo 'a peer has gone'; exit 134"
    );
    let (rig, name) = with_set(FOUR_WORKERS, &json!({"script": script}));
    let running = rig.until_attempt(&name, 1);
    let id = rig.request_of(&running);
    rig.cloud.set_node(&id, json!({"health": "UNHEALTHY_MAINTENANCE"}));
    release(&rig, &id);
    rig.until(RUN, &name, "interrupted", |it| it["status"]["attempts"][0]["outcome"] == "Interrupted");
    rig.cloud.set_node(&id, json!({}));
    assert_eq!(endings(&rig.run_phase(&name, "Succeeded")), ["NodeUnhealthy", "Succeeded"]);
    rig.until_counts(1, 0);
}

#[test]
fn the_reboot_of_one_host_stops_its_peers_and_all_start_again_on_that_tpu() {
    let rig = with_pool(FOUR_WORKERS);
    // An emulated reboot leaves zombies, until this machine's init reaps them.
    let script = "if [ $TPUQ_ATTEMPT = 1 ]; then echo $$ >~/new; mv ~/new ~/pid; exec sleep 600; fi
        pid=$(<~/pid); ! grep -qs '^State:.[^Z]' /proc/$pid/status";
    let running = rig.launch("a", json!({"script": script}));
    let id = rig.request_of(&running);
    eventually("every worker to start", || {
        let vms = rig.cloud.control("GET", "workers", json!({}));
        items(&vms).iter().all(|vm| PathBuf::from(text(&vm["directory"])).join("home/pid").exists())
    });
    rig.cloud.maintain(&id, json!({"worker": 2, "seconds": 0.5}));
    let done = rig.run_phase("a", "Succeeded");
    assert_eq!((endings(&done), tpu(&done)), (vec!["Rebooted", "Succeeded"], tpu(&running)));
}

#[test]
fn the_next_run_finds_the_devices_free_a_fresh_directory_and_the_same_home() {
    let rig = with_pool(ONE_WORKER);
    let lockfile = "$TPUQ_VM_ROOT/tmp/libtpu_lockfile";
    let deaf = format!("trap '' TERM; {HOLD}; touch here {lockfile}; setsid sleep 600 & echo $! >~/pid; exit 1");
    let first = rig.launch("first", json!({"script": deaf}));
    let check = format!("pid=$(<~/pid); [[ ! -e /proc/$pid && ! -e here && ! -e {lockfile} ]]");
    rig.apply(&pool_run("second", json!({"script": check})));
    let second = rig.run_phase("second", "Succeeded");
    assert_eq!((endings(&second), tpu(&second)), (vec!["Succeeded"], tpu(&first)));
}

#[test]
fn a_tpu_whose_devices_a_stranger_holds_is_replaced_and_the_run_goes_to_the_next() {
    let rig = with_pool(ONE_WORKER);
    let first = rig.launch("first", json!({"script": "true"}));
    rig.run_phase("first", "Succeeded");
    let root = vm_of(&rig, &first).join("root");
    let hold = format!("{HOLD}; echo holding; exec sleep 600");
    let container = Process::start(Command::new("bash").args(["-c", &hold]).env("TPUQ_VM_ROOT", root));
    eventually("the device to be held", || container.log().contains("holding"));

    rig.apply(&pool_run("second", json!({"script": "true"})));
    let second = rig.run_phase("second", "Succeeded");
    let interrupted = &second["status"]["attempts"][0];
    assert_eq!((text(&interrupted["outcome"]), text(&interrupted["tpu"])), ("Interrupted", tpu(&first)));
    assert_contains(text(&interrupted["message"]), "A TPU device is still held by sleep");
    assert_ne!(tpu(&second), tpu(&first));
}

#[test]
fn a_tpu_that_cannot_initialize_is_replaced_and_spends_no_retry() {
    let rig = with_pool(ONE_WORKER);
    let script = "[ $TPUQ_ATTEMPT != 1 ] || { echo \"RuntimeError: Couldn't open iommu group /dev/vfio/0\"; exit 1; }";
    rig.apply(&pool_run("a", json!({"script": script})));
    assert_eq!(endings(&rig.run_phase("a", "Succeeded")), ["BadHost", "Succeeded"]);
    assert_eq!(rig.cloud.changes("create").len(), 2);
}
