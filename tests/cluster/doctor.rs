//! `tpuq doctor`.

use std::process::Command;

use axum::{Json, Router, routing::get};
use serde_json::{Value, json};

use crate::{credentials::Issuer, rig::*};

fn doctor(cloud: &Cloud, flags: &[&str]) -> Command {
    let mut command =
        cloud.tpuq(&["doctor", "--project", PROJECT, "--zone", ZONE, "--tpu-timeout", "4s", "--namespace", "default"]);
    command.args(flags);
    command
}

/// Asserts the verdicts on the cluster, each CRD, objects, credentials, access and accelerators. Returns the report.
#[track_caller]
fn assert_verdicts(command: &mut Command, verdicts: &str) -> String {
    let ran = run(command, "");
    let up_to_iam =
        ran.stdout.lines().take_while(|line| !line.get(8..).is_some_and(|check| check.starts_with("identity")));
    let shown: Vec<_> = up_to_iam.filter_map(|line| line.split(' ').next()).filter(|it| !it.is_empty()).collect();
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
        "ok ok ok ok ok ok ok ok ok ok",
    );
    assert_contains(&report, "v6e-8, v6e-16");
    assert!(!report.contains("secret") && cloud.changes("").is_empty());

    command.args(["--impersonate", "x@y", "--iam-endpoint", &format!("http://{}", issuer.host)]);
    assert_contains(
        &assert_verdicts(&mut command, "ok ok ok ok ok ok ok FAILED skipped skipped"),
        "serviceAccountTokenCreator",
    );
}

#[test]
fn each_fault_of_the_cloud_comes_with_its_fix() {
    let cloud = Cloud::start();
    let report = assert_verdicts(
        doctor(&cloud, &[]).env_remove("TPUQ_NO_CREDENTIALS"),
        "ok ok ok ok ok ok ok FAILED skipped skipped",
    );
    assert_contains(&report, "gcloud auth application-default login");
    let report = assert_verdicts(
        &mut doctor(&cloud, &["--accelerator-type", "v6e-16,v6e-3"]),
        "ok ok ok ok ok ok ok skipped ok FAILED",
    );
    assert_contains(&report, "does not offer v6e-3; it offers v2-8");
    let faults = [
        (json!({"zones": {ZONE: {"unknown": true}}}), "zone's spelling"),
        (json!({"denied": {PROJECT: "permission"}}), "roles/tpu.viewer"),
        (json!({"denied": {PROJECT: "serviceDisabled"}}), "gcloud services enable tpu.googleapis.com"),
        (json!({"denied": {PROJECT: "billing"}}), "billing account"),
    ];
    for (settings, fix) in faults {
        cloud.set(settings);
        assert_contains(&assert_verdicts(&mut doctor(&cloud, &[]), "ok ok ok ok ok ok ok skipped FAILED skipped"), fix);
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
        "FAILED skipped skipped skipped skipped skipped skipped skipped ok ok",
    );
    assert_contains(&down, "kubectl version");
    let user =
        with("/users/0/user/as", "somebody".into(), "ok skipped skipped skipped skipped skipped FAILED skipped ok ok");
    assert_contains(&user, "is installed, but this account may not read it");
    assert_contains(&user, "name its namespaces with --namespace");
    let none = assert_verdicts(
        doctor(&cloud, &[]).env("KUBECONFIG", "/nonexistent"),
        "FAILED skipped skipped skipped skipped skipped skipped skipped ok ok",
    );
    assert_contains(&none, "set KUBECONFIG");
}

#[test]
fn an_object_that_no_operator_has_seen_is_named() {
    let (cloud, namespace) = (Cloud::start(), Namespace::new());
    namespace.apply(&qr("a", json!({})));
    let mut command = doctor(&cloud, &["--namespace", &namespace.name]);
    assert_verdicts(&mut command, "ok ok ok ok ok ok ok ok skipped ok ok");
    crate::validation::tamper(&namespace, "a", &json!({"metadata": {"creationTimestamp": from_now(-600)}}));
    assert_contains(
        &assert_verdicts(&mut command, "ok ok ok ok ok ok ok FAILED skipped ok ok"),
        "No operator has seen",
    );
}

fn with_credentials(cloud: &Cloud, metadata_host: &str) -> Command {
    let mut command = doctor(cloud, &[]);
    command.env_remove("TPUQ_NO_CREDENTIALS").env("GCE_METADATA_HOST", metadata_host);
    command
}

#[test]
fn it_names_the_account_of_a_pod_an_impersonated_one_and_a_user() {
    const TEAM: &str = "tpuq@demo-project.iam.gserviceaccount.com";
    let (cloud, issuer) = (Cloud::start(), Issuer::start());
    let token = json!({"access_token": "secret-own-0", "expires_in": 3600, "token_type": "Bearer"});
    let metadata_server = serve(
        Router::new()
            .route("/computeMetadata/v1/instance/service-accounts/default/email", get("pod@p.example"))
            .fallback(async move || ([("Metadata-Flavor", "Google")], Json(token))),
    );
    let mut in_a_pod = with_credentials(&cloud, &metadata_server);
    assert_contains(&run(&mut in_a_pod, "").ok(), "ok      identity      pod@p.example\n");

    cloud.set(json!({"tokens": ["secret-borrowed-*"]}));
    in_a_pod.args(["--impersonate", TEAM, "--iam-endpoint", &format!("http://{}", issuer.host)]);
    let report = run(&mut in_a_pod, "").ok();
    assert_contains(&report, &format!("{TEAM}, impersonated by pod@p.example"));
    assert_contains(&report, "ok      permissions");

    cloud.set(json!({"tokens": ["secret-own-*"], "iam": {"email": "ada@lab.example"}}));
    let login = json!({
        "type": "authorized_user", "client_id": "c", "client_secret": "s", "refresh_token": "r",
        "token_uri": format!("http://{}/token", issuer.host),
    });
    let login = file(login.to_string());
    let mut as_a_user = with_credentials(&cloud, &issuer.host);
    let report = run(as_a_user.env("GOOGLE_APPLICATION_CREDENTIALS", login.path()), "").ok();
    assert_contains(&report, "ok      identity      ada@lab.example\n");
    assert_contains(&issuer.requests("/token").concat().concat(), "userinfo.email");

    let report = run(as_a_user.args(["--token-info-endpoint", "http://127.0.0.1:9"]), "").ok();
    assert_contains(&report, "skipped identity");
    assert!(!report.contains("secret"), "{report}");
}

#[test]
fn an_account_that_can_only_read_fails_with_the_permissions_that_it_lacks() {
    let cloud = Cloud::start();
    assert_contains(&run(&mut doctor(&cloud, &[]), "").ok(), "ok      permissions");
    cloud.set(json!({"iam": {"missingPermissions": ["tpu.nodes.create", "tpu.nodes.update"]}}));
    let ran = run(&mut doctor(&cloud, &[]), "");
    assert_eq!(ran.code, Some(3));
    assert_contains(&ran.stdout, "ok      API access");
    assert_contains(&ran.stdout, "FAILED  permissions   This account lacks tpu.nodes.create, tpu.nodes.update in");
    assert_contains(&ran.stdout, "roles/tpu.admin");
    assert_eq!(cloud.create("a", json!({})).0, 403);
}

#[test]
fn an_account_that_cannot_act_as_the_node_account_fails() {
    let cloud = Cloud::start();
    cloud.set(json!({"iam": {"usableAccounts": ["vm@p.example"]}}));
    let ran = run(&mut doctor(&cloud, &[]), "");
    assert_eq!(ran.code, Some(3));
    assert_contains(&ran.stdout, "-compute@developer.gserviceaccount.com");
    assert_contains(&ran.stdout, "roles/iam.serviceAccountUser");
    assert_contains(&run(&mut doctor(&cloud, &["--node-account", "vm@p.example"]), "").ok(), "ok      node account");
}

#[test]
fn a_permission_that_cannot_be_tested_is_skipped_and_never_passed() {
    let cloud = Cloud::start();
    let web_page = format!("http://{}", serve(Router::new().fallback(get("<html>").post("<html>"))));
    let flags = ["--resource-manager-endpoint", &web_page, "--iam-admin-endpoint", "http://127.0.0.1:9"];
    let report = run(doctor(&cloud, &flags).args(["--node-account", "vm@p.example"]), "").ok();
    assert_contains(&report, "skipped permissions");
    assert_contains(&report, "skipped node account");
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
            &assert_verdicts(&mut doctor(&cloud, &[]), "ok ok FAILED ok ok ok ok skipped ok ok"),
            "not that of this version",
        );
        restore();
        namespace.kubectl(&["delete", "crd", NAME], "").ok();
        assert_contains(
            &assert_verdicts(&mut doctor(&cloud, &[]), "ok ok FAILED ok ok ok ok skipped ok ok"),
            "tpuq crds | kubectl apply",
        );
        restore();
    }
}
