//! `tpuq doctor`.

use std::process::Command;

use serde_json::{Value, json};

use crate::{credentials::Issuer, rig::*};

fn doctor(cloud: &Cloud, flags: &[&str]) -> Command {
    let mut command =
        cloud.tpuq(&["doctor", "--project", PROJECT, "--zone", ZONE, "--tpu-timeout", "4s", "--namespace", "default"]);
    command.args(flags);
    command
}

/// Asserts the verdicts on the cluster, two CRDs, objects, credentials, access and accelerators. Returns the report.
#[track_caller]
fn assert_verdicts(command: &mut Command, verdicts: &str) -> String {
    let ran = run(command, "");
    let shown: Vec<_> =
        ran.stdout.lines().filter_map(|line| line.split(' ').next()).filter(|it| !it.is_empty()).collect();
    assert_eq!(shown.join(" "), verdicts, "{}{}", ran.stdout, ran.stderr);
    assert_eq!(ran.code, Some(if verdicts.contains("FAILED") { 3 } else { 0 }));
    ran.stdout
}

#[test]
fn a_sound_set_up_passes_and_nothing_is_changed() {
    let (cloud, issuer) = (Cloud::start(), Issuer::start());
    cloud.set(json!({"tokens": ["secret-own-*"]}));
    let mut command = doctor(&cloud, &[]);
    let report = assert_verdicts(
        command.env_remove("TPUQ_NO_CREDENTIALS").env("GCE_METADATA_HOST", &issuer.host),
        "ok ok ok ok ok ok ok",
    );
    assert_contains(&report, "v6e-8, v6e-16");
    assert!(!report.contains("secret") && cloud.changes("").is_empty());

    command.args(["--impersonate", "x@y", "--iam-endpoint", &format!("http://{}", issuer.host)]);
    assert_contains(&assert_verdicts(&mut command, "ok ok ok ok FAILED skipped skipped"), "serviceAccountTokenCreator");
}

#[test]
fn each_fault_of_the_cloud_comes_with_its_fix() {
    let cloud = Cloud::start();
    let report =
        assert_verdicts(doctor(&cloud, &[]).env_remove("TPUQ_NO_CREDENTIALS"), "ok ok ok ok FAILED skipped skipped");
    assert_contains(&report, "gcloud auth application-default login");
    let report =
        assert_verdicts(&mut doctor(&cloud, &["--accelerator-type", "v6e-16,v6e-3"]), "ok ok ok ok skipped ok FAILED");
    assert_contains(&report, "does not offer v6e-3; it offers v2-8");
    let faults = [
        (json!({"zones": {ZONE: {"unknown": true}}}), "zone's spelling"),
        (json!({"denied": {PROJECT: "permission"}}), "roles/tpu.viewer"),
        (json!({"denied": {PROJECT: "serviceDisabled"}}), "gcloud services enable tpu.googleapis.com"),
        (json!({"denied": {PROJECT: "billing"}}), "billing account"),
    ];
    for (settings, fix) in faults {
        cloud.set(settings);
        assert_contains(&assert_verdicts(&mut doctor(&cloud, &[]), "ok ok ok ok skipped FAILED skipped"), fix);
    }
}

#[test]
fn a_cluster_that_cannot_be_used_does_not_stop_the_other_checks() {
    let cloud = Cloud::start();
    let with = |pointer: &str, value: Value, verdicts: &str| {
        let mut config = kubeconfig().clone();
        let (parent, key) = pointer.rsplit_once('/').unwrap();
        config.pointer_mut(parent).unwrap()[key] = value;
        assert_verdicts(doctor(&cloud, &[]).env("KUBECONFIG", file(config.to_string()).path()), verdicts)
    };
    let down = with(
        "/clusters/0/cluster/server",
        "https://127.0.0.1:9".into(),
        "FAILED skipped skipped skipped skipped ok ok",
    );
    assert_contains(&down, "kubectl version");
    let user = with("/users/0/user/as", "somebody".into(), "ok skipped skipped FAILED skipped ok ok");
    assert_contains(&user, "is installed, but this account may not read it");
    assert_contains(&user, "name its namespaces with --namespace");
    let none = assert_verdicts(
        doctor(&cloud, &[]).env("KUBECONFIG", "/nonexistent"),
        "FAILED skipped skipped skipped skipped ok ok",
    );
    assert_contains(&none, "set KUBECONFIG");
}

#[test]
fn an_object_that_no_operator_has_seen_is_named() {
    let (cloud, namespace) = (Cloud::start(), Namespace::new());
    namespace.apply(&qr("a", json!({})));
    let mut command = doctor(&cloud, &["--namespace", &namespace.name]);
    assert_verdicts(&mut command, "ok ok ok ok ok skipped ok ok");
    crate::validation::tamper(&namespace, "a", &json!({"metadata": {"creationTimestamp": from_now(-600)}}));
    assert_contains(&assert_verdicts(&mut command, "ok ok ok ok FAILED skipped ok ok"), "No operator has seen");
}

mod alone {
    use super::*;

    #[test]
    fn a_crd_that_is_missing_or_of_another_version_is_named() {
        const NAME: &str = "queuedresourcesets.tpuq.dev";
        let (cloud, namespace) = (Cloud::start(), Namespace::new());
        let restore = || {
            let crds = run(&mut tpuq(&["crds"]), "").ok();
            namespace.kubectl(&["apply", "--server-side", "--force-conflicts", "-f", "-"], &crds).ok();
            eventually("a sound set-up", || run(&mut doctor(&cloud, &[]), "").code == Some(0));
        };
        let older = r#"[{"op": "remove", "path": "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/suspend"}]"#;
        namespace.kubectl(&["patch", "crd", NAME, "--type=json", "--patch", older], "").ok();
        assert_contains(
            &assert_verdicts(&mut doctor(&cloud, &[]), "ok ok FAILED ok skipped ok ok"),
            "not that of this version",
        );
        restore();
        namespace.kubectl(&["delete", "crd", NAME], "").ok();
        assert_contains(
            &assert_verdicts(&mut doctor(&cloud, &[]), "ok ok FAILED ok skipped ok ok"),
            "tpuq crds | kubectl apply",
        );
        restore();
    }
}
