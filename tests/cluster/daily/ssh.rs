use std::os::unix::fs::PermissionsExt;

use super::*;

/// Runs `tpuq ssh` with a gcloud that prints its arguments and exits with 7.
fn ssh(rig: &Rig, line: &str, gcloud_arguments: &[&str]) -> Ran {
    let directory = tempfile::TempDir::new().unwrap();
    let gcloud = directory.path().join("gcloud");
    // Another test's child may inherit a file that is open for writing here, which could then not be run.
    run(Command::new("tee").arg(&gcloud), "#!/bin/sh\nprintf '%s|' \"$@\"\nexit 7\n").ok();
    std::fs::set_permissions(&gcloud, std::fs::Permissions::from_mode(0o755)).unwrap();
    run(rig.command(&format!("ssh {line} --")).args(gcloud_arguments).env("PATH", directory.path()), "")
}

fn expected(node: &str, zone: &str) -> String {
    format!("alpha|{}--tunnel-through-iap|", without_a_tunnel(node, zone))
}

fn without_a_tunnel(node: &str, zone: &str) -> String {
    format!("compute|tpus|tpu-vm|ssh|{node}|--zone={zone}|--project={PROJECT}|")
}

#[test]
fn only_a_tpu_without_a_public_address_is_tunnelled_to_unless_a_flag_chooses() {
    let rig = Rig::new();
    let private = rig.reach("Ready", "private", json!({}));
    let public = rig.reach("Ready", "public", json!({"node": {"networkConfig": {"enableExternalIps": true}}}));
    let (private, public) = (cloud_id(&private), cloud_id(&public));
    rig.apply(&existing("observer", "Observe", public));
    rig.until_phase("observer", "Ready");
    for (object, arguments, command) in [
        ("qr/private", &[][..], expected(private, ZONE)),
        ("qr/private", &["--tunnel-through-iap"], expected(private, ZONE)),
        ("qr/private", &["--internal-ip"], without_a_tunnel(private, ZONE) + "--internal-ip|"),
        ("qr/private", &["--", "--internal-ip"], expected(private, ZONE) + "--|--internal-ip|"),
        ("qr/public", &[], without_a_tunnel(public, ZONE)),
        ("qr/public", &["--tunnel-through-iap"], expected(public, ZONE)),
        ("qr/observer", &[], without_a_tunnel(public, ZONE)),
    ] {
        assert_eq!(ssh(&rig, object, arguments).stdout, command, "{object} {arguments:?}");
    }
}

#[test]
fn gcloud_gets_the_node_and_each_argument_as_it_is() {
    let rig = Rig::new();
    let object = rig.reach("Ready", "a", json!({"entry": {"multisliceParams": {"nodeCount": 2}}}));
    let ran = ssh(&rig, "qr/a --slice 1", &["--command", "echo $(id) 'a  b'; *"]);
    let node = format!("{}-1", cloud_id(&object));
    assert_eq!((ran.code, ran.stdout), (Some(7), expected(&node, ZONE) + "--command|echo $(id) 'a  b'; *|"));

    rig.apply(&set("s", json!({"template": {"zone": "other"}})));
    assert_eq!(ssh_to_set(&rig, 0, "qrset/s"), expected(cloud_id(&rig.next_child(0, "Ready", &[])), "other"));
    rig.edit_set(json!({"replicas": 2}));
    assert_eq!(
        ssh_to_set(&rig, 1, "qrset/s --replica 1"),
        expected(cloud_id(&rig.next_child(1, "Ready", &[])), "other")
    );
    assert_contains(&ssh(&rig, "qrset/s", &[]).failed(), "choose one with --replica");
}

fn ssh_to_set(rig: &Rig, replica: usize, line: &str) -> String {
    rig.next_child(replica, "Ready", &[]);
    ssh(rig, line, &[]).stdout
}

#[test]
fn a_tpu_that_is_kept_after_a_failure_can_be_reached() {
    let rig = Rig::new();
    for (name, entry, slice) in [("one", json!({}), 0), ("two", json!({"multisliceParams": {"nodeCount": 2}}), 1)] {
        let ready =
            rig.reach("Ready", name, json!({"entry": entry, "run": {"script": "train", "keepOnFailure": "1h"}}));
        rig.cloud.plan_run(cloud_id(&ready), json!({"seconds": 0, "exitCode": 1}));
        rig.until_phase(name, "RunFailed");
        let node = text(&ready["status"]["nodes"][slice]["name"]);
        assert_eq!(ssh(&rig, &format!("qr/{name} --slice {slice}"), &[]).stdout, expected(node, ZONE));
    }
}

#[test]
fn a_run_is_reached_on_its_own_tpu_and_only_while_that_is_its_own() {
    let rig = Rig::new();
    rig.start_sweep(
        json!({"replicas": 3, "pool": {"idleTimeout": "1h"}, "template": {"run": {"keepOnFailure": "1h"}}}),
    );
    let runs = [0, 1, 2].map(|number| replica_in(&rig, number, "Running"));
    let commands = runs.each_ref().map(|run| expected(cloud_id(&tpu_of(&rig, run)), ZONE));
    assert_eq!(ssh(&rig, "qrset/s --replica 2", &[]).stdout, commands[2]);
    assert_contains(&ssh(&rig, "sweep/s", &[]).failed(), "choose one with --replica");

    end_attempt(&rig, &runs[0], 0);
    end_attempt(&rig, &runs[1], 1);
    assert_contains(&ssh(&rig, "sweep/s --replica 0", &[]).failed(), "has no TPU");
    assert_eq!(ssh(&rig, &format!("run/{}", name(&runs[1])), &[]).stdout, commands[1]);
    rig.run("cancel sweep/s").ok();
    eventually("the keep to end", || ssh(&rig, "sweep/s --replica 1", &[]).stderr.contains("has no TPU"));
}

#[test]
fn what_it_cannot_reach_is_explained() {
    let rig = Rig::new();
    rig.cloud.set(json!({"zones": {"full": {"capacityChips": 0}}}));
    rig.reach("Queued", "queued", json!({"zone": "full"}));
    rig.reach("Ready", "a", json!({}));
    assert_contains(&ssh(&rig, "qr/queued", &[]).failed(), "has no TPU. The request is in Google's queue");
    assert_contains(&ssh(&rig, "qr/a --slice 1", &[]).failed(), "see --slice");
    assert_contains(
        &run(rig.command("ssh qr/a").env("PATH", "/nonexistent"), "").failed(),
        "install the Google Cloud CLI",
    );
}
