use super::*;

const LOST: Option<i32> = Some(4);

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
    assert_contains(&wait.log(), "Replica 0 has stopped as RunFailed");

    // Until the operator has seen the edit, status still shows the failure.
    rig.kill();
    rig.edit_set(json!({"parameters": [{"LR": "3"}, {"LR": "2"}]}));
    let mut wait = waiting(&rig, "qrset/s");
    rig.start(&[]);
    rig.end_replica(0, 0);
    rig.end_replica(1, 0);
    assert_eq!(wait.exit_code(), Some(0));
}
