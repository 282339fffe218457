//! A run is on one TPU at a time, and one that has succeeded is not started again.

use super::{steps::*, *};

#[test]
fn a_race_that_three_tpus_finish_together_runs_one_copy() {
    let mut rig = Rig::reporting(&[]);
    rig.cloud.set(json!({"zones": {"*": {"holdProvisioning": true}}}));
    let placements = json!([{"zone": "a"}, {"zone": "b"}, {"zone": "c"}]);
    rig.apply(&sweep(&["a"], json!({"placements": placements, "stagger": "0s"})));
    let racers = ["s-0-1", "s-0-2", "s-0-3"].map(|name| rig.until_phase(name, "Provisioning"));
    rig.kill();
    rig.cloud.set(json!({"zones": null}));
    for racer in &racers {
        rig.cloud.until_state(cloud_id(racer), "ACTIVE");
    }
    rig.start(&[]);
    rig.until_attempt(&rig.entry("a"), 1);
    rig.until_held(1);
    rig.exit_attempt(&rig.entry("a"), 1, 0);
    rig.set_phase("Completed");
    assert_eq!((rig.cloud.scripts().len(), rig.cloud.bought()), (1, 3));
}

/// The script succeeds and the set is edited before the operator has seen either.
fn succeed_just_before(edit: Value) -> Rig {
    let mut rig = Rig::reporting(&[]);
    rig.apply(&sweep(&["a"], json!({"updateStrategy": {"type": "Recreate"}})));
    let a = rig.entry("a");
    rig.until_attempt(&a, 1);
    rig.kill();
    rig.exit_attempt(&a, 1, 0);
    rig.edit_set(edit);
    rig.start(&[]);
    assert_eq!(endings(&rig.run_phase(&a, "Succeeded")), ["Succeeded"]);
    rig.until_cloud_is_empty();
    rig
}

#[test]
fn a_success_just_before_suspend_stands() {
    let rig = succeed_just_before(json!({"suspend": true}));
    rig.edit_set(json!({"suspend": false}));
    rig.set_phase("Completed");
    assert_eq!((rig.cloud.scripts().len(), rig.cloud.bought()), (1, 1));
}

#[test]
fn a_success_just_before_recreate_stands() {
    let rig = succeed_just_before(json!({"template": {"spec": {"zone": "another"}}}));
    rig.set_phase("Completed");
    assert_eq!(rig.cloud.scripts().len(), 1);
}

#[test]
fn short_scripts_under_a_quota_with_two_placements_each_run_once() {
    let rig = Rig::reporting(&[]);
    rig.cloud.set(json!({"reports": {"seconds": 0.1}}));
    let _quota = rig.quota(48, json!({}));
    let values: Vec<_> = (0..8).map(|number| number.to_string()).collect();
    let listed: Vec<_> = values.iter().map(String::as_str).collect();
    let placements = json!([{"zone": "a"}, {"zone": "b"}]);
    rig.apply(&sweep(&listed, json!({"placements": placements, "stagger": "0s", "parallelism": 4})));
    assert_eq!(rig.set_phase("Completed")["status"]["succeeded"], 8);
    assert_eq!(rig.values_run(), values);
    assert!(rig.cloud.requests().is_empty());
}

/// Each process lives only until it has changed something. Returns how many TPUs were bought.
fn sweep_under_an_operator_that_is_killed_again_and_again(fields: Value) -> usize {
    let mut rig = Rig::without_operator();
    rig.cloud.set(json!({"reports": {"seconds": 0.3}}));
    rig.apply(&sweep(&["a", "b"], fields));
    let state = |rig: &Rig| json!([rig.get(SET, "s"), rig.list(QR), rig.list(RUN), rig.cloud.changes("").len()]);
    loop {
        let before = state(&rig);
        if condition(&before[0], "Finished")["status"] == "True" {
            break;
        }
        rig.start(&[]);
        until("a step", || if state(&rig) == before { Err(format!("{before:#}")) } else { Ok(()) });
        rig.kill();
        assert!(rig.cloud.requests().len() <= 1);
    }
    rig.until_counts(2, 0);
    assert!(rig.cloud.requests().is_empty());
    assert_eq!(rig.values_run(), ["a", "b"]);
    rig.cloud.bought()
}

#[test]
fn an_operator_that_is_killed_again_and_again_runs_each_entry_once() {
    assert_eq!(sweep_under_an_operator_that_is_killed_again_and_again(json!({"parallelism": 1})), 2);
}

#[test]
fn an_operator_that_is_killed_again_and_again_keeps_a_pools_tpu_between_entries() {
    assert_eq!(sweep_under_an_operator_that_is_killed_again_and_again(json!({"parallelism": 1, "pool": {}})), 1);
}

#[test]
fn a_sweep_that_is_applied_to_a_new_cluster_takes_up_the_scripts_that_were_running() {
    let mut rig = Rig::reporting(&[]);
    let manifest = sweep(&["going", "ending"], json!({}));
    rig.apply(&manifest);
    let [going, ending] = ["going", "ending"].map(|value| rig.entry(value));
    // A new set would give the next TPU's object another name.
    rig.preempt_attempt(&going, 1);
    let requests = [(&going, 2), (&ending, 1)].map(|(run, attempt)| rig.request_of(&rig.until_attempt(run, attempt)));
    rig.until_held(2);
    rig.lose_cluster();
    rig.cloud.plan_run(&requests[1], json!({"seconds": 0}));
    rig.apply(&manifest);
    rig.start(&["--allow-adoption"]);

    rig.run_phase(&ending, "Succeeded");
    assert_eq!(rig.request_of(&rig.exit_attempt(&going, 1, 0)), requests[0]);
    rig.set_phase("Completed");
    assert_eq!(sorted(rig.journal("/result")), ["killed", "succeeded", "succeeded"]);
    assert_eq!(rig.cloud.bought(), 3);
}

#[test]
fn a_run_that_is_applied_to_a_new_cluster_with_its_pool_is_taken_up() {
    let mut rig = Rig::reporting(&[]);
    let manifests = [pool(json!({"replicas": 2, "pool": {"setup": "install"}})), pool_run("a", json!({}))];
    rig.apply(&manifests[0]);
    let request = rig.request_of(&rig.launch("a", json!({})));
    rig.lose_cluster();
    for manifest in &manifests {
        rig.apply(manifest);
    }
    rig.start(&["--allow-adoption"]);

    assert_eq!(rig.request_of(&rig.exit_attempt("a", 1, 0)), request);
    rig.run_phase("a", "Succeeded");
    rig.launch("b", json!({}));
    assert_eq!(rig.journal("/task"), ["setup", "run/a", "run/b"]);
    assert_eq!(rig.cloud.bought(), 1);
}

#[test]
fn a_new_cluster_starts_no_run_while_the_zone_that_may_have_it_is_down() {
    let mut rig = Rig::reporting(&[]);
    let manifest = pool(json!({"replicas": 2, "placements": [{"zone": ZONE}, {"zone": "b"}], "stagger": "1h"}));
    rig.apply(&manifest);
    let request = rig.request_of(&rig.launch("a", json!({})));
    rig.lose_cluster();
    rig.cloud.control("POST", "faults", json!({"zone": ZONE, "effect": {"error": {"code": 14, "message": "down"}}}));
    rig.apply(&manifest);
    rig.apply(&pool_run("a", json!({})));
    rig.start(&[]);
    rig.until(SET, "s", "shows the outage with a pending Run", |it| {
        condition(it, "Synced")["status"] == "False" && it["status"]["pool"]["pending"] == 1
    });
    rig.cloud.await_calls("queuedResources.list", 10);

    rig.cloud.clear_faults();
    assert_eq!(rig.request_of(&rig.exit_attempt("a", 1, 0)), request);
    rig.run_phase("a", "Succeeded");
    assert_eq!(rig.journal("/task"), ["run/a"]);
    assert_eq!(rig.cloud.bought(), 1);
}
