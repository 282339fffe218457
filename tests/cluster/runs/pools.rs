//! How many TPUs a pool holds, and which Run gets one.

use super::{steps::*, *};

#[test]
fn runs_follow_one_another_on_one_tpu_which_goes_after_its_idle_timeout() {
    let rig = Rig::reporting(&[]);
    rig.apply(&pool(json!({"replicas": 4})));
    rig.set_phase("Ready");
    for name in ["a", "b", "c"] {
        let mut spec = exiting(0);
        spec["env"][1] = json!({"name": "EMULATED_RESULT", "value": json!({"of": name}).to_string()});
        rig.apply(&pool_run(name, spec));
        assert_eq!(rig.run_phase(name, "Succeeded")["status"]["result"], json!({"of": name}));
    }
    assert_eq!(rig.journal("/variables/TPUQ_RUN"), ["a", "b", "c"]);
    assert_eq!((rig.cloud.bought(), rig.cloud.changes("delete").len()), (1, 0));

    rig.edit_set(json!({"pool": {"idleTimeout": "2s"}}));
    rig.until_cloud_is_empty();
    let idle = time(&rig.cloud.changes("delete")[0]["time"]).duration_since(time(&rig.cloud.scripts()[2]["end"]));
    assert!(idle.as_secs() >= 2, "it went after {idle:#}");
    let empty = rig.until(SET, "s", "empty", |it| it["status"]["replicas"] == 0 && it["status"]["phase"] == "Ready");
    assert!(condition(&empty, "Complete").is_null() && condition(&empty, "Finished").is_null());
}

#[test]
fn min_replicas_are_kept_while_idle_and_replaced_when_lost() {
    let rig = Rig::reporting(&[]);
    rig.apply(&pool(json!({"replicas": 2, "pool": {"minReplicas": 1, "idleTimeout": "0s"}})));
    rig.until_held(1);
    rig.launch("a", json!({}));
    assert_eq!(rig.cloud.bought(), 1);
    rig.launch("b", json!({}));
    for name in ["a", "b"] {
        rig.exit_attempt(name, 1, 0);
        rig.run_phase(name, "Succeeded");
    }
    rig.until_held(1);
    rig.cloud.await_polls(5);
    assert_eq!(rig.cloud.bought(), 2);
    rig.cloud.preempt(text(&rig.cloud.requests()[0]["id"]));
    eventually("another TPU", || rig.cloud.bought() == 3);
}

#[test]
fn scaling_down_takes_the_idle_tpu_and_waits_for_the_busy_ones() {
    let rig = Rig::reporting(&[]);
    rig.apply(&pool(json!({"replicas": 3})));
    let [a, _, c] = ["a", "b", "c"].map(|name| rig.request_of(&rig.launch(name, json!({}))));
    rig.exit_attempt("b", 1, 0);
    rig.run_phase("b", "Succeeded");
    rig.kubectl(&["scale", "qrset/s", "--replicas=1"], "").ok();
    rig.until_held(2);
    rig.apply(&pool_run("d", json!({})));
    rig.cloud.await_polls(5);
    assert!(rig.cloud.request(&a).is_some() && rig.cloud.request(&c).is_some());

    rig.exit_attempt("a", 1, 0);
    rig.until_held(1);
    assert_eq!(rig.cloud.scripts().len(), 3);
    rig.exit_attempt("c", 1, 0);
    assert_eq!(rig.request_of(&rig.until_attempt("d", 1)), c);
    assert_eq!(rig.journal("/result"), ["succeeded", "succeeded", "succeeded", ""]);
}

#[test]
fn the_higher_priority_goes_first_and_then_the_older() {
    let rig = Rig::reporting(&[]);
    rig.apply(&pool(json!({})));
    rig.launch("first", json!({}));
    rig.cloud.set(json!({"reports": {"seconds": 0}}));
    let older = rig.apply(&pool_run("z-older", json!({})));
    // An object's age is known only to the second.
    eventually("a later second", || {
        jiff::Timestamp::now().as_second() > time(&older["metadata"]["creationTimestamp"]).as_second()
    });
    for (name, priority) in [("low", -1), ("a-newer", 0), ("high", 5), ("raised", 0)] {
        rig.apply(&pool_run(name, json!({"priority": priority})));
        rig.run_phase(name, "Pending");
    }
    rig.edit_run("raised", json!({"priority": 9}));
    rig.until(RUN, "raised", "seen", |it| it["status"]["observedGeneration"] == 2);
    rig.exit_attempt("first", 1, 0);
    rig.run_phase("low", "Succeeded");
    assert_eq!(rig.journal("/variables/TPUQ_RUN"), ["first", "raised", "high", "z-older", "a-newer", "low"]);
}

#[test]
fn a_preempted_run_goes_again_on_a_new_tpu_and_spends_no_retry() {
    let rig = Rig::reporting(&[]);
    rig.apply(&pool(json!({})));
    rig.apply(&pool_run("a", json!({})));
    for attempt in 1..=3 {
        rig.preempt_attempt("a", attempt);
    }
    rig.exit_attempt("a", 4, 0);
    let done = rig.run_phase("a", "Succeeded");
    assert_eq!(endings(&done), ["Preempted", "Preempted", "Preempted", "Succeeded"]);
    assert!(done["status"]["chipSeconds"]["lost"].as_u64() >= Some(16), "{:#}", done["status"]);
    assert_eq!(rig.journal("/variables/TPUQ_ATTEMPT"), ["1", "2", "3", "4"]);
    assert_eq!(rig.cloud.bought(), 4);
}

#[test]
fn a_pool_holds_no_more_than_its_quota_and_its_runs_share_that() {
    let rig = Rig::reporting(&[]);
    let quota = rig.quota(16, json!({}));
    rig.apply(&pool(json!({"replicas": 3})));
    rig.launch("a", json!({}));
    for name in ["b", "c"] {
        rig.apply(&pool_run(name, json!({})));
    }
    quota.until(16, 2);
    for name in ["a", "b"] {
        rig.exit_attempt(name, 1, 0);
    }
    rig.until_attempt("c", 1);
    quota.until(16, 0);
    assert_eq!(rig.cloud.bought(), 1);
}

#[test]
fn recreate_replaces_a_pools_tpu_between_runs() {
    let rig = Rig::reporting(&[]);
    rig.apply(&pool(json!({"updateStrategy": {"type": "Recreate"}})));
    rig.launch("a", json!({}));
    rig.apply(&pool_run("b", json!({})));
    rig.edit_set(json!({"template": {"spec": {"zone": "another"}}}));
    rig.until(SET, "s", "aware of the edit", |it| it["status"]["observedGeneration"] == 2);
    rig.cloud.await_polls(5);
    rig.exit_attempt("a", 1, 0);
    rig.until_attempt("b", 1);
    assert_eq!(rig.journal("/zone"), [ZONE, "another"]);
    assert_eq!(rig.journal("/result"), ["succeeded", ""]);
    rig.until_held(1);
}

#[test]
fn adding_pool_to_a_ready_set_keeps_its_tpu_until_the_strategy_replaces_it() {
    let rig = Rig::reporting(&[]);
    rig.apply(&set("s", json!({})));
    rig.set_phase("Ready");
    rig.edit_set(json!({"pool": {"idleTimeout": "0s"}}));
    rig.until_stalled_as(SET, "s", "NoAgent");
    rig.apply(&pool_run("a", json!({})));
    assert_contains(message(&rig.until_stalled_as(RUN, "a", "NoAgent")), "kubectl delete qr s-0-1");
    rig.cloud.await_polls(5);
    assert_eq!(rig.cloud.changes("").len(), 1);

    rig.edit_set(json!({"updateStrategy": {"type": "Recreate"}}));
    rig.until_attempt("a", 1);
    rig.until_held(1);
    rig.set_phase("Ready");
}

#[test]
fn a_run_outlives_its_pool_and_goes_on_in_the_next() {
    let rig = Rig::reporting(&[]);
    rig.apply(&pool(json!({})));
    rig.launch("a", json!({}));
    rig.delete_and_wait(SET, "s");
    assert_eq!(rig.until_stalled_as(RUN, "a", "PoolMissing")["status"]["phase"], "Pending");
    rig.until_cloud_is_empty();
    rig.apply(&pool(json!({})));
    rig.exit_attempt("a", 2, 0);
    rig.run_phase("a", "Succeeded");
}
