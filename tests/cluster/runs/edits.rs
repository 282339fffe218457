//! Edits of a sweep. An entry is known by its values, and no status claims a script that has not run.

use super::{steps::*, *};
use crate::sets::name;

fn wait(rig: &Rig) -> Ran {
    run(&mut rig.cloud.tpuq(&["wait", "--namespace", &rig.name, "qrset/s", "--timeout", "2m"]), "")
}

fn edit_script(rig: &Rig, script: &str) {
    rig.edit_set(json!({"template": {"spec": {"run": {"script": script}}}}));
}

#[test]
fn an_entry_that_is_inserted_runs_once_and_those_that_it_moves_do_not_run_again() {
    let rig = Rig::reporting(&[]);
    rig.apply(&sweep(&["a", "b", "c"], json!({"parallelism": 2})));
    rig.exit_attempt(&rig.entry("a"), 1, 0);
    rig.exit_attempt(&rig.entry("b"), 1, 0);
    rig.until_attempt(&rig.entry("c"), 1);

    rig.edit_set(json!({"parameters": entries(&["a", "NEW", "b", "c"])}));
    let new = rig.exit_attempt(&rig.entry("NEW"), 1, 0);
    assert_eq!(new["metadata"]["labels"]["tpuq.dev/replica"], "3");
    rig.exit_attempt(&rig.entry("c"), 1, 0);
    wait(&rig).ok();

    rig.cloud.set(json!({"reports": {"seconds": 0}}));
    rig.edit_set(json!({"parameters": entries(&["c", "b", "a", "b"])}));
    wait(&rig).ok();
    assert_eq!(rig.values_run(), ["NEW", "a", "b", "b", "c"]);
    rig.until_gone(RUN, name(&new));
}

#[test]
fn an_edited_entry_is_stopped_and_the_new_one_shares_no_checkpoint_path_with_it() {
    let rig = Rig::reporting(&[]);
    rig.apply(&sweep(&["1e-3"], json!({"pool": {}})));
    let old = rig.until_attempt(&rig.entry("1e-3"), 1);
    rig.edit_set(json!({"parameters": entries(&["1e-4"])}));
    rig.exit_attempt(&rig.entry("1e-4"), 1, 0);
    rig.until_gone(RUN, name(&old));
    rig.set_phase("Completed");
    assert_eq!(rig.journal("/variables/TPUQ_REPLICA"), ["0", "1"]);
    assert_eq!(rig.journal("/variables/TPUQ_RUN"), [name(&old), &rig.entry("1e-4")]);
    assert_eq!(rig.journal("/result"), ["stopped", "succeeded"]);
}

#[test]
fn an_edit_of_the_script_restarts_only_the_runs_that_have_failed() {
    let rig = Rig::reporting(&[]);
    rig.apply(&sweep(&["good", "bad", "going"], json!({})));
    let [good, bad, going] = ["good", "bad", "going"].map(|value| rig.entry(value));
    rig.exit_attempt(&good, 1, 0);
    rig.exit_attempt(&bad, 1, 1);
    rig.until_attempt(&going, 1);
    rig.until_counts(1, 1);
    rig.delete_and_wait(RUN, &good);

    edit_script(&rig, "train --fixed");
    rig.exit_attempt(&bad, 2, 0);
    // The edit that had to wait for it takes effect once it fails.
    rig.exit_attempt(&going, 1, 1);
    rig.exit_attempt(&going, 2, 0);
    assert_contains(message(&rig.set_phase("Completed")), "1 succeeded with an earlier script");
    assert_eq!(rig.values_run(), ["bad", "bad", "going", "going", "good"]);
    assert_eq!(rig.journal("/script")[3..], ["train --fixed"; 2]);
    assert_eq!(rig.cloud.bought(), 5);
}

#[test]
fn deleting_a_failed_run_tries_it_again() {
    let rig = Rig::reporting(&[]);
    rig.apply(&sweep(&["a"], json!({})));
    let a = rig.entry("a");
    let first = rig.exit_attempt(&a, 1, 1);
    rig.until_counts(0, 1);
    rig.cloud.set(json!({"reports": {"seconds": 0}}));
    rig.delete(RUN, &a);
    rig.set_phase("Completed");
    assert_ne!(rig.run_phase(&a, "Succeeded")["metadata"]["uid"], first["metadata"]["uid"]);
}

#[test]
fn a_finished_sweep_whose_script_is_edited_is_not_complete_until_a_person_retries_it() {
    let rig = Rig::reporting(&[]);
    rig.cloud.set(json!({"reports": {"seconds": 0}}));
    rig.apply(&sweep(&["a", "b"], json!({})));
    wait(&rig).ok();
    rig.delete_and_wait(RUN, &rig.entry("b"));
    edit_script(&rig, "train --longer");
    assert_contains(&wait(&rig).failed(), "tpuq retry --all sweep/s -n ");
    rig.until_stalled_as(SET, "s", "EarlierScript");
    assert_eq!(rig.cloud.bought(), 2);

    run(&mut rig.cloud.tpuq(&["retry", "--namespace", &rig.name, "sweep/s", "--all"]), "").ok();
    wait(&rig).ok();
    assert_eq!(rig.journal("/script"), ["train", "train", "train --longer", "train --longer"]);
}

#[test]
fn no_wait_ends_on_a_status_from_before_an_edit_of_the_config_map() {
    let mut rig = Rig::reporting(&[]);
    rig.cloud.set(json!({"reports": {"seconds": 0}}));
    rig.apply(&config_map("version 1"));
    rig.apply(&sweep(&["a"], json!({"template": {"run": {"scriptFrom": from_config_map()}}})));
    wait(&rig).ok();
    rig.kill();
    rig.apply(&config_map("version 2"));
    let mut brief = rig.cloud.tpuq(&["wait", "--namespace", &rig.name, "sweep/s", "--timeout", "0.2s"]);
    assert_contains(&run(&mut brief, "").failed(), "has not read the edited script");
    rig.start(&[]);
    assert_contains(&wait(&rig).failed(), "tpuq retry --all");
}

#[test]
fn an_edit_of_the_config_map_in_mid_sweep_leaves_a_trace() {
    let rig = Rig::reporting(&[]);
    rig.apply(&config_map("version 1"));
    rig.apply(&sweep(&["a", "b"], json!({"parallelism": 1, "template": {"run": {"scriptFrom": from_config_map()}}})));
    let [a, b] = ["a", "b"].map(|value| rig.entry(value));
    rig.until_attempt(&a, 1);
    rig.apply(&config_map("version 2"));
    let attempts = [&a, &b].map(|run| rig.exit_attempt(run, 1, 0));
    assert_ne!(last_attempt(&attempts[0])["scriptDigest"], last_attempt(&attempts[1])["scriptDigest"]);
    assert_eq!(rig.journal("/script"), ["version 1", "version 2"]);
    rig.until(SET, "s", "aware of both versions", |it| {
        it["status"]["phase"] == "Completed" && message(it).contains("1 succeeded with an earlier script")
    });
}

#[test]
fn recreate_restarts_the_running_attempts_with_the_new_script() {
    let rig = Rig::reporting(&[]);
    rig.apply(&sweep(&["a"], json!({"updateStrategy": {"type": "Recreate"}})));
    let a = rig.entry("a");
    rig.until_attempt(&a, 1);
    edit_script(&rig, "train --fixed");
    rig.exit_attempt(&a, 2, 0);
    rig.set_phase("Completed");
    assert_eq!(rig.journal("/script"), ["train", "train --fixed"]);
    assert_eq!(rig.journal("/result"), ["stopped", "succeeded"]);
}

#[test]
fn adding_run_to_a_ready_set_stalls_it_until_the_tpu_without_an_agent_is_deleted() {
    let rig = Rig::reporting(&[]);
    rig.cloud.set(json!({"reports": {"seconds": 0}}));
    rig.apply(&set("s", json!({})));
    let plain = rig.set_phase("Ready")["status"]["slots"][0]["current"].take();
    edit_script(&rig, "train");
    let stalled = rig.until_stalled_as(SET, "s", "NoAgent");
    assert_contains(message(&stalled), "0 running");
    assert_contains(message(&stalled), &format!("kubectl delete qr {}", text(&plain)));
    rig.cloud.await_polls(5);
    assert!(rig.cloud.changes("delete").is_empty());

    rig.delete(QR, text(&plain));
    rig.set_phase("Completed");
    assert_eq!((rig.cloud.scripts().len(), rig.cloud.bought()), (1, 2));
}
