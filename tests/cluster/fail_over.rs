//! Two replicas and one Lease.

use std::{
    process::Command,
    time::{Duration, Instant},
};

use serde_json::json;
use tokio::{
    net::{TcpListener, TcpStream},
    sync::watch,
};

use crate::rig::*;

const LEASE: Duration = Duration::from_secs(9);

fn replica(rig: &Rig, kubeconfig: Option<&str>) -> Process {
    let mut command = rig.operator_command();
    command.args(["--listen", "127.0.0.1:0"]);
    command.args(["--lease-duration", &format!("{}s", LEASE.as_secs())]).envs(kubeconfig.map(|it| ("KUBECONFIG", it)));
    Process::start(&mut command)
}

/// Returns how long it took.
fn until_leading(replica: &Process) -> Duration {
    let start = Instant::now();
    eventually("the replica to lead", || replica.metric("tpuq_leader") == Some(1.0));
    start.elapsed()
}

fn standby(rig: &Rig) -> Process {
    let replica = replica(rig, None);
    assert_eq!(replica.probe("/readyz"), (200, "standing by\n".into()));
    replica
}

/// A way to the API server that goes silent when told to, as a partition does. Returns its port.
fn severable_relay(mut cut: watch::Receiver<bool>) -> u16 {
    let server = text(&kubeconfig()["clusters"][0]["cluster"]["server"]).trim_start_matches("https://");
    let listener = block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
    let port = listener.local_addr().unwrap().port();
    let relay = async move {
        while let Ok((mut near, _)) = listener.accept().await {
            let (mut far, mut cut) = (TcpStream::connect(server).await.unwrap(), cut.clone());
            tokio::spawn(async move {
                tokio::select! {
                    biased;
                    _ = cut.wait_for(|cut| *cut) => {}
                    _ = tokio::io::copy_bidirectional(&mut near, &mut far) => return,
                }
                drop(cut.changed().await);
            });
        }
        drop(cut.changed().await);
    };
    block_on(async { drop(tokio::spawn(relay)) });
    port
}

#[test]
fn a_leader_that_is_cut_off_stops_changing_the_cloud_before_its_lease_runs_out() {
    let rig = Rig::without_operator();
    let (cut, is_cut) = watch::channel(false);
    let mut config = kubeconfig().clone();
    config["clusters"][0]["cluster"]["server"] = format!("https://127.0.0.1:{}", severable_relay(is_cut)).into();
    let config = file(config.to_string());
    let leader = replica(&rig, Some(path(&config)));
    // It has a reason to call Google again and again, which needs no write to Kubernetes.
    rig.cloud.set_zone(json!({"quotaChips": 1}));
    rig.apply(&qr("a", json!({})));
    rig.until_reason("a", "QuotaInUse");
    rig.cloud.await_calls("queuedResources.create", 2);

    cut.send(true).unwrap();
    eventually("the Lease to be lost", || leader.log().contains("the Lease was lost"));
    let expiry = time(&rig.leases()[0]["spec"]["renewTime"]) + LEASE;
    assert!(rig.cloud.changes("").iter().all(|change| time(&change["time"]) < expiry - LEASE / 3));
}

/// Lets a user named after the rig do all that an operator does, but for holding a Lease.
fn operator_account(rig: &Rig) -> tempfile::NamedTempFile {
    rig.kubectl(&["create", "rolebinding", "all", "--clusterrole", "cluster-admin", "--user", &rig.name], "").ok();
    rig.let_read_quotas(&rig.name);
    kubeconfig_as(&rig.name)
}

/// Every read before a change still succeeds here, so only the Lease can stop it. The check in `confirm` has
/// tests of its own, in `src/kube/fence_tests.rs`.
#[test]
fn a_leader_that_loses_only_its_lease_stops_changing_the_cloud_before_a_standby_could_lead() {
    let rig = Rig::without_operator();
    let config = operator_account(&rig);
    rig.let_hold_leases(&rig.name);
    let leader = replica(&rig, Some(path(&config)));
    rig.cloud.set_zone(json!({"quotaChips": 1}));
    rig.apply(&qr("a", json!({})));
    rig.until_reason("a", "QuotaInUse");

    rig.kubectl(&["delete", "rolebinding", &rig.name, "--namespace", "kube-public"], "").ok();
    eventually("the Lease to be lost", || leader.log().contains("the Lease was lost"));
    let renewed = time(&rig.leases()[0]["spec"]["renewTime"]);
    let last_change = time(&rig.cloud.changes("").last().unwrap()["time"]);
    assert!(last_change > renewed, "the leader must have had a reason to go on");
    assert!(last_change < renewed + LEASE * 9 / 10);

    // Nothing supervises it, and it comes back all the same.
    rig.let_hold_leases(&rig.name);
    rig.delete_and_wait(QR, "a");
}

#[test]
fn a_leader_whose_file_has_been_replaced_still_starts_again() {
    let rig = Rig::without_operator();
    let (usual, directory) = (rig.operator_command(), tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap());
    let program = directory.path().join("tpuq");
    std::fs::hard_link(usual.get_program(), &program).unwrap();
    let mut command = Command::new(&program);
    for (name, value) in usual.get_envs() {
        match value {
            Some(value) => command.env(name, value),
            None => command.env_remove(name),
        };
    }
    let leader = Process::start(command.args(usual.get_args()));
    rig.reach("Ready", "a", json!({}));

    std::fs::remove_file(program).unwrap();
    let (lease, patch) = (rig.leases()[0]["metadata"]["name"].clone(), r#"{"spec":{"holderIdentity":null}}"#);
    rig.kubectl(&["patch", "lease", text(&lease), "--namespace", "kube-public", "--type=merge", "-p", patch], "").ok();
    eventually("the Lease to be lost", || leader.log().contains("the Lease was lost"));
    rig.delete_and_wait(QR, "a");
}

#[test]
fn an_operator_that_may_not_hold_the_lease_does_nothing_and_says_why() {
    let rig = Rig::without_operator();
    rig.apply(&qr("a", json!({})));
    let config = operator_account(&rig);
    let operator = replica(&rig, Some(path(&config)));
    eventually("the fix", || operator.probe("/readyz").1.contains("give it get, create and update on that Lease"));
    assert_eq!(operator.probe("/readyz").0, 503);
    assert_contains(&operator.log(), "kube-public");
    assert!(rig.cloud.requests().is_empty());
}

#[test]
fn a_second_operator_stands_by_whatever_its_flags_and_does_not_wait_for_a_dead_one() {
    // The rig's Lease lasts an hour.
    let (mut rig, other) = (Rig::new(), Namespace::new());
    rig.reach("Ready", "a", json!({}));
    other.apply(&qr("b", json!({})));
    let flags = ["--namespace", &other.name, "--lease-namespace", &other.name, "--project", "another"];
    let second = Process::start(rig.operator_command().args(flags));
    eventually("the second to stand by", || second.log().contains("standing by"));
    let renewed = rig.leases()[0]["spec"]["renewTime"].clone();
    eventually("a renewal", || rig.leases()[0]["spec"]["renewTime"] != renewed);
    assert_eq!(other.get(QR, "b").unwrap()["status"].get("phase"), None);

    rig.kill();
    other.until_phase("b", "Ready");
}

#[test]
fn a_leader_of_the_last_release_is_waited_for_and_then_kept_out() {
    let mut rig = Rig::without_operator();
    let spec = json!({"holderIdentity": "tpuq-abc_0badf00d", "leaseDurationSeconds": 3600});
    let metadata = json!({"name": "tpuq-test-leader"});
    rig.apply(&json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata, "spec": spec}));
    let namespace = rig.name.clone();
    rig.start(&["--leader-elect", "--lease-namespace", &namespace]);
    eventually("the operator to stand by", || rig.log().contains("standing by"));

    rig.patch("Lease", "tpuq-test-leader", json!({"spec": {"holderIdentity": null}}));
    rig.reach("Ready", "a", json!({}));
    let holder = &rig.get("Lease", "tpuq-test-leader").unwrap()["spec"]["holderIdentity"];
    assert_eq!(text(holder), rig.leases()[0]["spec"]["holderIdentity"]);
}

/// It measures time, so no other test runs beside it.
mod alone {
    use super::*;

    #[test]
    fn the_standby_leads_soon_after_sigterm_and_within_the_lease_after_a_freeze() {
        let rig = Rig::without_operator();
        let mut first = replica(&rig, None);
        until_leading(&first);
        let second = standby(&rig);
        rig.reach("Ready", "a", json!({}));
        assert_eq!(second.metric("tpuq_leader"), Some(0.0));
        assert!(!second.probe("/metrics").1.contains("tpuq_cloud_calls_total{"), "the standby called Google");

        first.terminate();
        let took = until_leading(&second);
        assert!(took < Duration::from_secs(3), "{took:?}");
        assert_eq!(first.exit_code(), Some(0));

        let third = standby(&rig);
        // Halfway between renewals at the latest, so that a busy machine's delays fit into the bound.
        let renewal = || rig.leases()[0]["spec"]["renewTime"].clone();
        let before = renewal();
        eventually("a renewal", || renewal() != before);
        rig.cloud.await_polls(3);
        second.signal("STOP");
        let took = until_leading(&third);
        assert!(LEASE / 2 < took && took < LEASE, "{took:?}");
        second.signal("CONT");
        eventually("the old leader to stand by", || second.log().contains("the Lease was lost"));
        rig.delete_and_wait(QR, "a");
        assert_eq!(rig.cloud.changes("").len(), 2);
    }
}
