//! Two replicas and one Lease.

use std::time::{Duration, Instant};

use serde_json::json;
use tokio::{
    net::{TcpListener, TcpStream},
    sync::watch,
};

use crate::rig::*;

const LEASE: Duration = Duration::from_secs(9);

fn replica(rig: &Rig, kubeconfig: Option<&str>) -> Process {
    let mut command = rig.operator_command();
    command.args(["--leader-elect", "--lease-namespace", &rig.name, "--listen", "127.0.0.1:0"]);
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
    let mut leader = replica(&rig, Some(path(&config)));
    // It has a reason to call Google again and again, which needs no write to Kubernetes.
    rig.cloud.set_zone(json!({"quotaChips": 1}));
    rig.apply(&qr("a", json!({})));
    rig.until_reason("a", "QuotaInUse");
    rig.cloud.await_calls("queuedResources.create", 2);

    cut.send(true).unwrap();
    assert_eq!(leader.exit_code(), Some(1));
    assert_contains(&leader.log(), "the Lease was lost");
    let expiry = time(&rig.get("Lease", "tpuq-test-leader").unwrap()["spec"]["renewTime"]) + LEASE;
    assert!(rig.cloud.changes("").iter().all(|change| time(&change["time"]) < expiry - LEASE / 3));
}

/// Lets the user `leader` do anything in these API groups in the rig's namespace, and read quotas.
fn allow_groups(rig: &Rig, groups: &[&str]) {
    let header =
        |kind| json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": kind, "metadata": {"name": "leader"}});
    let (mut role, mut binding) = (header("Role"), header("RoleBinding"));
    role["rules"] = json!([{"apiGroups": groups, "resources": ["*"], "verbs": ["*"]}]);
    binding["roleRef"] = json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": "leader"});
    binding["subjects"] = json!([{"kind": "User", "name": "leader"}]);
    rig.kubectl(&["apply", "-f", "-"], &format!("{role}\n{binding}")).ok();
    rig.let_read_quotas("leader");
}

/// Every read before a change still succeeds here, so only the Lease can stop it. The check in `confirm` has
/// tests of its own, in `src/kube/fence_tests.rs`.
#[test]
fn a_leader_that_loses_only_its_lease_stops_changing_the_cloud_before_a_standby_could_lead() {
    let rig = Rig::without_operator();
    allow_groups(&rig, &["*"]);
    let config = kubeconfig_as("leader");
    let mut leader = replica(&rig, Some(path(&config)));
    rig.cloud.set_zone(json!({"quotaChips": 1}));
    rig.apply(&qr("a", json!({})));
    rig.until_reason("a", "QuotaInUse");

    allow_groups(&rig, &["", "tpuq.dev", "events.k8s.io", "discovery.k8s.io"]);
    assert_eq!(leader.exit_code(), Some(1));
    assert_contains(&leader.log(), "the Lease was lost");
    let renewed = time(&rig.get("Lease", "tpuq-test-leader").unwrap()["spec"]["renewTime"]);
    let last_change = time(&rig.cloud.changes("").last().unwrap()["time"]);
    assert!(last_change > renewed, "the leader must have had a reason to go on");
    assert!(last_change < renewed + LEASE * 9 / 10);
}

/// It measures time, so no other test runs beside it.
mod alone {
    use super::*;

    #[test]
    fn the_standby_leads_soon_after_sigterm_and_within_the_lease_after_sigkill() {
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
        let renewal = || rig.get("Lease", "tpuq-test-leader").unwrap()["spec"]["renewTime"].clone();
        let before = renewal();
        eventually("a renewal", || renewal() != before);
        rig.cloud.await_polls(3);
        drop(second);
        let took = until_leading(&third);
        assert!(took < LEASE, "{took:?}");
        rig.delete_and_wait(QR, "a");
        assert_eq!(rig.cloud.changes("").len(), 2);
    }
}
