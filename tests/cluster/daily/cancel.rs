//! `tpuq cancel` and `tpuq retry`.

use super::*;

fn attempts(rig: &Rig, number: usize) -> Value {
    replica_in(rig, number, "Succeeded")["status"]["attemptCount"].clone()
}

#[test]
fn a_run_is_cancelled_for_good_and_starts_again_only_on_a_retry() {
    let rig = Rig::new();
    start_pool(&rig, json!({}));
    start_run(&rig, "a", json!({}));
    assert_contains(&rig.run("retry run/a").failed(), "has not finished");
    assert_eq!(rig.run("cancel run/a").ok(), "run/a: cancelled\n");
    assert_eq!(rig.run("wait run/a --timeout 1m").code, LOST);
    assert_contains(&rig.run("cancel run/a").ok(), "already finished, as Cancelled");
    assert_contains(&rig.run("status").ok(), "Nothing needs attention");

    rig.run("retry run/a").ok();
    end_attempt(&rig, &run_in(&rig, "a", "Running"), 0);
    assert_contains(&rig.run("retry run/a").failed(), "add --all");
    assert_contains(&rig.run("cancel run/a").ok(), "already finished, as Succeeded");
    rig.run("retry run/a --all").ok();
    assert_eq!(run_in(&rig, "a", "Running")["status"]["attemptCount"], 3);
}

#[test]
fn a_sweep_that_is_cancelled_at_once_starts_nothing_more_and_a_retry_resumes_it() {
    let mut rig = Rig::without_operator();
    let seeds: Vec<_> = (0..20).map(|seed| seed.to_string()).collect();
    rig.cloud.set_zone(json!({"capacityChips": 0}));
    rig.start_sweep(json!({"matrix": {"SEED": seeds}, "parallelism": 2, "pool": {}}));
    let mut cancel = Process::start(&mut rig.command("cancel sweep/s"));
    rig.start(&[]);
    assert_eq!(cancel.exit_code(), Some(0));
    assert_contains(&cancel.log(), "sweep/s: cancelled 20 of 20 Runs\n");
    rig.until(SET, "s", "finished", |it| it["status"]["failed"] == 20);
    rig.until_cloud_is_empty();

    rig.cloud.set(json!({"reports": {"seconds": 0}, "zones": null}));
    assert_eq!(rig.run("retry qrset/s").ok(), "qrset/s: 20 of 20 Runs start again\n");
    rig.run("wait sweep/s --timeout 2m").ok();
    assert_eq!(items(&rig.cloud.control("GET", "scripts", json!({}))).len(), 20);
}

#[test]
fn a_retry_of_a_sweep_repeats_its_successes_only_with_all() {
    let rig = Rig::new();
    rig.start_sweep(json!({"replicas": 3, "pool": {}}));
    rig.end_replica(0, 0);
    rig.end_replica(1, 0);
    rig.end_replica(2, 3);
    rig.until(SET, "s", "counted", |it| it["status"]["succeeded"] == 2);
    rig.delete_and_wait(RUN, name(&replica_in(&rig, 0, "Succeeded")));
    assert_contains(&squeezed(&rig.run("status sweep/s").ok()), "\n0 (no Run) Succeeded");

    rig.cloud.set(json!({"reports": {"seconds": 0}}));
    assert_eq!(rig.run("retry sweep/s").ok(), "sweep/s: 1 of 3 Runs start again\n");
    rig.run("wait sweep/s --timeout 1m").ok();
    assert_eq!([attempts(&rig, 1), attempts(&rig, 2)], [1, 2]);
    assert_contains(&rig.run("retry sweep/s").ok(), "no Run has failed");

    assert_eq!(rig.run("retry sweep/s --all").ok(), "sweep/s: 3 of 3 Runs start again\n");
    rig.run("wait sweep/s --timeout 1m").ok();
    assert_eq!(items(&rig.cloud.control("GET", "scripts", json!({}))).len(), 7);
    assert_eq!([attempts(&rig, 0), attempts(&rig, 1), attempts(&rig, 2)], [1, 2, 3]);
}

#[test]
fn a_pool_whose_setup_has_failed_tries_again_on_a_retry() {
    let rig = Rig::new();
    rig.cloud.set(json!({"reports": {"setupExitCode": 1}}));
    start_pool(&rig, json!({"pool": {"setup": "install"}}));
    rig.apply(&run_on_pool("a", json!({})));
    rig.apply(&run_on_pool("b", json!({})));
    rig.set_phase("Degraded");
    eventually("both Runs to need attention", || rig.run("status").ok().contains("2 Runs of qrset/s have this reason"));
    assert_contains(&rig.run("status").ok(), "qrset/s: SetupFailed\n");

    rig.cloud.set(json!({"reports": {"setupExitCode": 0}}));
    assert_eq!(rig.run("retry qrset/s").ok(), "qrset/s: the pool tries again\n");
    run_in(&rig, "a", "Running");
}

#[test]
fn what_cannot_be_cancelled_or_retried_is_explained() {
    let rig = Rig::without_operator();
    rig.apply(&set("s", json!({})));
    for (line, code, why) in [
        ("cancel qr/a", 2, "delete it"),
        ("retry qr/a", 2, "delete and apply it again"),
        ("cancel qrset/s", 1, "suspend: true"),
        ("retry qrset/s", 1, "is no pool or sweep"),
        ("cancel run/a", 1, "there is no Run a"),
        ("retry sweep/s", 1, "has the label tpuq.dev/sweep=s"),
        ("cancel sweep/s -A", 2, "name its namespace"),
    ] {
        let ran = rig.run(line);
        assert_eq!(ran.code, Some(code), "{line}");
        assert_contains(&ran.stderr, why);
    }
    rig.apply(&run_on_pool("a", json!({})));
    let role = ["create", "role", "viewer", "--verb=get,list,watch", "--resource=runs.tpuq.dev"];
    rig.kubectl(&role, "").ok();
    rig.kubectl(&["create", "rolebinding", "viewer", "--role=viewer", "--user=viewer"], "").ok();
    let config = kubeconfig_as("viewer");
    eventually("the refusal", || {
        run(rig.command("cancel run/a").env("KUBECONFIG", config.path()), "")
            .failed()
            .contains("cannot change the Run a")
    });
}
