//! `pool.setup`.

use super::{steps::*, *};

#[test]
fn setup_runs_before_the_first_run_and_again_after_an_edit_but_never_beside_one() {
    let rig = Rig::reporting(&[]);
    rig.cloud.set(json!({"reports": {"setupSeconds": 1}}));
    rig.apply(&pool(json!({"pool": {"setup": "install 1"}})));
    rig.apply(&pool_run("a", json!({})));
    rig.exit_attempt("a", 1, 0);
    rig.launch("b", json!({}));
    rig.edit_set(json!({"pool": {"setup": "install 2"}}));
    rig.apply(&pool_run("c", json!({})));
    rig.cloud.await_polls(5);
    rig.exit_attempt("b", 1, 0);
    rig.until_attempt("c", 1);
    assert_eq!(rig.journal("/script"), ["install 1", "train", "train", "install 2", "train"]);
    assert_eq!(rig.journal("/result")[..4], ["succeeded"; 4]);
    assert_eq!(rig.cloud.bought(), 1);
}

#[test]
fn a_setup_that_fails_twice_stops_the_buying_until_it_is_edited() {
    let mut rig = Rig::reporting(&[]);
    rig.cloud.set(json!({"reports": {"setupExitCode": 1}}));
    rig.apply(&pool(json!({"replicas": 3, "pool": {"setup": "instal"}})));
    rig.apply(&pool_run("a", json!({})));
    assert_contains(message(&rig.until_stalled_as(SET, "s", "SetupFailed")), "emulated output");
    rig.until_stalled_as(RUN, "a", "SetupFailed");
    rig.edit_set(json!({"pool": {"idleTimeout": "0s"}}));
    rig.until_cloud_is_empty();
    rig.start(&[]);
    rig.apply(&pool_run("b", json!({})));
    rig.until_stalled_as(RUN, "b", "SetupFailed");
    rig.let_polls_pass();
    assert_eq!((rig.journal("/task"), rig.cloud.bought()), (vec!["setup".to_owned(); 2], 1));

    rig.cloud.set(json!({"reports": {"setupExitCode": 0}}));
    rig.edit_set(json!({"pool": {"setup": "install"}}));
    for name in ["a", "b"] {
        rig.until_attempt(name, 1);
    }
    rig.set_phase("Ready");
}

#[test]
fn a_retry_of_the_set_tries_a_failed_setup_again() {
    let rig = Rig::reporting(&[]);
    rig.cloud.set(json!({"reports": {"setupExitCode": 1}}));
    rig.apply(&pool(json!({"pool": {"setup": "install"}})));
    rig.apply(&pool_run("a", json!({})));
    rig.until_stalled_as(RUN, "a", "SetupFailed");
    rig.cloud.set(json!({"reports": {"setupExitCode": 0}}));
    rig.ask_for_retry(SET, "s");
    rig.until_attempt("a", 1);
    assert_eq!(rig.journal("/task"), ["setup", "setup", "setup", "run/a"]);
}

#[test]
fn an_edit_stops_a_setup_that_hangs() {
    let rig = Rig::reporting(&[]);
    rig.cloud.set(json!({"reports": {"setupSeconds": FOR_EVER}}));
    rig.apply(&pool(json!({"pool": {"setup": "hang"}})));
    rig.apply(&pool_run("a", json!({})));
    eventually("the setup to start", || !rig.cloud.scripts().is_empty());
    rig.cloud.set(json!({"reports": {"setupSeconds": 0}}));
    rig.edit_set(json!({"pool": {"setup": "install"}}));
    rig.until_attempt("a", 1);
    assert_eq!(rig.journal("/result"), ["stopped", "succeeded", ""]);
    assert_eq!(rig.cloud.bought(), 1);
}

#[test]
fn a_worker_that_comes_back_without_its_disk_is_set_up_again_before_the_run_goes_on() {
    let rig = Rig::reporting(&[]);
    rig.apply(&pool(json!({"pool": {"setup": "install"}})));
    let node = rig.request_of(&rig.launch("a", json!({})));
    rig.cloud.maintain(&node, json!({"worker": 1, "seconds": 0.3, "losesDisk": true}));
    assert_eq!(endings(&rig.until_attempt("a", 2)), ["Rebooted", ""]);
    assert_eq!(rig.journal("/task"), ["setup", "run/a", "setup", "run/a"]);
    assert_eq!(rig.cloud.bought(), 1);
}
