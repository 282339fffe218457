//! `tpuq logs`.

use super::*;

fn logs(rig: &Rig, arguments: &[&str]) -> Ran {
    run(rig.cloud.tpuq(&["logs", "--namespace", &rig.name]).args(arguments), "")
}

#[test]
fn it_prints_from_the_vm_while_a_run_goes_and_from_status_after_a_failure() {
    let rig = Rig::running_scripts();
    let template = script(r#"printf '\e[2Jreplica %s\n' "$TPUQ_REPLICA"; eval "$THEN""#);
    let parameters = json!([{"THEN": "sleep 600"}, {"THEN": "exit 3"}, {"THEN": "true"}]);
    rig.apply(&set("s", json!({"parameters": parameters, "template": template})));
    rig.next_child(1, "RunFailed", &[]);
    rig.next_child(2, "Succeeded", &[]);
    rig.until(SET, "s", "counted", |it| it["status"]["succeeded"] == 1 && it["status"]["failed"] == 1);
    eventually("a report with output", || logs(&rig, &["qrset/s", "--replica", "0"]).ok() == "replica 0\n");
    assert_eq!(logs(&rig, &["qrset/s"]).ok(), "==> s-0-1 <==\nreplica 0\n==> s-1-2 <==\nreplica 1\n");
    assert_contains(&logs(&rig, &["qrset/s", "--replica", "2"]).failed(), "output is kept only when a script fails");
    assert_contains(&logs(&rig, &["qr/s-0-1", "--worker", "5"]).failed(), "no report from a worker 5");

    rig.cloud.fault("nodes.getGuestAttributes", None, json!("html"));
    assert_eq!(logs(&rig, &["queuedresource.tpuq.dev/s-1-2"]).ok(), "replica 1\n");
    assert_contains(&logs(&rig, &["qr/s-0-1"]).failed(), "cannot read from");
}

#[test]
fn what_it_cannot_print_is_explained() {
    let rig = Rig::new();
    rig.reach("Ready", "plain", json!({}));
    rig.apply(&set("s", json!({})));
    rig.set_phase("Ready");
    for (arguments, why) in [
        (&["sweep"][..], "write qrset/NAME or qr/NAME"),
        (&["pod/a"], "write qrset/NAME or qr/NAME"),
        (&["qr/../a"], "write qrset/NAME or qr/NAME"),
        (&["qr/missing"], "there is no QueuedResource missing in the namespace"),
        (&["qr/plain"], "it has no spec.run"),
        (&["qr/plain", "--replica", "0"], "--replica is for a set"),
        (&["qrset/s", "--replica", "7"], "there is no replica 7"),
    ] {
        assert_contains(&logs(&rig, arguments).failed(), why);
    }
}
