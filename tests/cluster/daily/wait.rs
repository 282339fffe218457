use super::*;

/// Starts to wait, and returns once it has shown its first progress.
fn waiting(rig: &Rig, arguments: &str) -> Process {
    let process = Process::start(&mut rig.command(&format!("wait {arguments}")));
    eventually("progress", || !process.log().is_empty());
    process
}

#[test]
fn it_follows_a_request_through_the_queue() {
    let rig = Rig::new();
    rig.cloud.set_zone(json!({"capacityChips": 0}));
    rig.reach("Queued", "a", json!({}));
    let timed_out = rig.run("wait qr/a --timeout 0.2s");
    assert_eq!(timed_out.code, Some(5));
    assert_contains(&timed_out.stderr, "was not ready within --timeout. Queued: ");

    let mut wait = waiting(&rig, "qr/a");
    rig.cloud.set_zone(json!({"capacityChips": null}));
    assert_eq!(wait.exit_code(), Some(0));
    assert!(wait.log().starts_with("Queued: ") && wait.log().ends_with("qr/a is ready. Ready: The TPU is ready.\n"));
    rig.run("wait qr/a --timeout 0s").ok();
}

#[test]
fn it_ends_at_once_when_the_goal_can_no_longer_come() {
    let rig = Rig::new();
    let object = rig.reach("Ready", "preempted", json!({}));
    let mut wait = waiting(&rig, "qr/preempted --for finished");
    rig.cloud.preempt(cloud_id(&object));
    assert_eq!(wait.exit_code(), LOST);
    assert_contains(&wait.log(), "will not succeed. Preempted: ");
    assert_eq!(rig.run("wait qr/preempted --timeout 1d").code, LOST);

    rig.reach("Completed", "done", json!({"maxActiveDuration": "0.1s"}));
    assert_eq!([rig.run("wait qr/done").code, rig.run("wait qr/done --for finished").code], [LOST, Some(0)]);

    rig.apply(&set("s", json!({"suspend": true})));
    let mut wait = waiting(&rig, "qrset/s");
    rig.delete(SET, "s");
    assert_eq!(wait.exit_code(), LOST);
    assert_eq!(rig.run("wait qr/missing").code, Some(1));
}

#[test]
fn a_sweep_is_awaited_to_its_end_or_to_the_failure_that_rules_success_out() {
    let mut rig = Rig::new();
    rig.start_sweep(json!({"parameters": [{"LR": "1"}, {"LR": "2"}]}));
    let mut wait = waiting(&rig, "qrset/s");
    rig.end_replica(0, 3);
    assert_eq!(wait.exit_code(), LOST);
    assert_contains(&wait.log(), "will not succeed. Degraded: ");

    // Until the operator has seen the edit, status still shows the failure.
    rig.kill();
    rig.edit_set(json!({"template": {"spec": {"run": {"script": "mended"}}}}));
    let failed = replica_in(&rig, 0, "Failed");
    assert_eq!(rig.run(&format!("wait run/{} --timeout 0.2s", name(&failed))).code, Some(5));
    let mut wait = waiting(&rig, "qrset/s");
    rig.start(&[]);
    rig.end_replica(0, 0);
    rig.end_replica(1, 0);
    assert_eq!(wait.exit_code(), Some(0));

    rig.edit_set(json!({"template": {"spec": {"run": {"script": "never ran"}}}}));
    assert_eq!(rig.run("wait sweep/s --timeout 1m").code, LOST);
    rig.cloud.set(json!({"reports": {"seconds": 0}}));
    rig.run("retry sweep/s --all").ok();
    rig.run("wait sweep/s --timeout 1m").ok();
}

#[test]
fn a_result_from_before_a_retry_ends_no_wait() {
    let mut rig = Rig::new();
    rig.start_sweep(json!({"replicas": 1}));
    let run = format!("run/{}", name(&replica_in(&rig, 0, "Running")));
    for (exit_code, phase) in [(3, "Degraded"), (0, "Completed")] {
        rig.end_replica(0, exit_code);
        rig.set_phase(phase);
        rig.kill();
        rig.run(&format!("retry {run} --all")).ok();
        for object in [run.as_str(), "sweep/s", "qrset/s"] {
            assert_eq!(rig.run(&format!("wait {object} --timeout 0.2s")).code, Some(5), "{object} after {phase}");
        }
        rig.start(&[]);
    }
}

#[test]
fn a_sweep_has_not_succeeded_while_its_set_cannot_make_a_run() {
    let rig = Rig::new();
    rig.start_sweep(json!({"replicas": 1}));
    rig.end_replica(0, 0);
    rig.forbid("CREATE", "runs", "true");
    let probe = run_on_pool("probe", json!({})).to_string();
    eventually("the policy", || rig.kubectl(&["create", "--dry-run=server", "-f", "-"], &probe).code != Some(0));
    rig.edit_set(json!({"replicas": 2}));
    rig.until(SET, "s", "aware of the edit", |it| it["status"]["replicas"] == 2);
    assert_eq!(rig.run("wait sweep/s --timeout 0.2s").code, Some(5));
    rig.allow();
    rig.end_replica(1, 0);
    rig.run("wait sweep/s --timeout 1m").ok();
}

#[test]
fn runs_with_one_label_are_awaited_together_and_a_deleted_one_counts_as_it_ended() {
    let rig = Rig::new();
    start_pool(&rig, json!({}));
    for name in ["a", "b"] {
        rig.apply(&in_sweep("kept", run_on_pool(name, json!({"ttlAfterFinished": "0s"}))));
    }
    let mut wait = waiting(&rig, "sweep/kept");
    for name in ["a", "b"] {
        rig.cloud.plan_run(cloud_id(&tpu_of(&rig, &run_in(&rig, name, "Running"))), json!({"seconds": 0}));
        rig.until_gone(RUN, name);
    }
    assert_eq!(wait.exit_code(), Some(0));
    assert_contains(&wait.log(), "2 of 2 Runs have succeeded");

    for name in ["c", "d"] {
        rig.apply(&in_sweep("cut", run_on_pool(name, json!({}))));
    }
    let mut wait = waiting(&rig, "sweep/cut");
    rig.delete(RUN, "d");
    assert_eq!(wait.exit_code(), LOST);
    assert_eq!([rig.run("wait qrset/s --for finished").code, rig.run("wait run/c --for ready").code], [LOST, Some(2)]);
}
