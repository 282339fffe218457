//! The commands say when the operator has stopped.

use std::process::Command;

use serde_json::{Value, json};

use crate::{daily::run_on_pool, rig::*};

fn command(rig: &Rig, line: &str) -> Command {
    let mut command = rig.cloud.tpuq(&line.split(' ').collect::<Vec<_>>());
    command.args(["--namespace", &rig.name]);
    command
}

fn state(rig: &Rig) -> Value {
    let report: Value = serde_json::from_str(&run(&mut command(rig, "status -o json"), "").ok()).unwrap();
    report["operator"]["state"].clone()
}

fn doctor(rig: &Rig) -> Ran {
    run(&mut command(rig, "doctor --project demo-project"), "")
}

#[test]
fn a_frozen_operator_is_reported_within_a_minute_and_so_is_its_return() {
    let rig = Rig::new();
    rig.apply(&run_on_pool("r", json!({})));
    rig.reach("Ready", "a", json!({}));
    assert_eq!(state(&rig), "Running");
    assert_eq!(run(&mut command(&rig, "status"), "").stderr, "");
    assert_contains(&doctor(&rig).ok(), "ok      operator      The operator of test renews its Lease");
    let followers = ["wait run/r", "logs -f run/r", "status --watch"].map(|it| Process::start(&mut command(&rig, it)));

    let operator = rig.operator.as_ref().unwrap();
    operator.signal("STOP");
    let warning = "The operator of test has stopped or frozen";
    eventually("each command to warn", || followers.iter().all(|it| it.log().contains(warning)));
    assert_contains(&run(&mut command(&rig, "status qr/a"), "").stderr, warning);
    let ran = doctor(&rig);
    assert_eq!(ran.code, Some(3));
    assert_contains(&ran.stdout, &format!("FAILED  operator      {warning}"));

    operator.signal("CONT");
    eventually("the all-clear", || followers.iter().all(|it| it.log().contains("The operator is running.")));
}

#[test]
fn an_operator_that_was_stopped_or_never_started_is_reported_at_once() {
    let mut rig = Rig::without_operator();
    assert_eq!(state(&rig), "Absent");
    assert_contains(&doctor(&rig).ok(), "skipped operator      No operator");

    rig.start(&[]);
    rig.reach("Ready", "a", json!({}));
    let operator = rig.operator.as_mut().unwrap();
    operator.terminate();
    assert_eq!(operator.exit_code(), Some(0));
    assert_eq!(state(&rig), "Stopped");
    let waited = run(&mut command(&rig, "wait qr/a"), "");
    assert_contains(&waited.stderr, "The operator of test was stopped");
    assert_contains(&run(&mut command(&rig, "cancel run/a"), "").stderr, "The operator of test was stopped");

    let advice = waited.stderr.split_once("run: kubectl ").unwrap().1.lines().next().unwrap();
    rig.kubectl(&advice.split(' ').collect::<Vec<_>>(), "").ok();
    assert_contains(&doctor(&rig).stdout, "FAILED  operator      No operator");
}

/// A release of the chart lets everyone read the Leases.
mod alone {
    use super::*;

    #[test]
    fn an_account_that_may_not_read_the_lease_is_told_that_nothing_was_checked() {
        let rig = Rig::new();
        rig.reach("Ready", "a", json!({}));
        rig.kubectl(&["create", "rolebinding", "all", "--clusterrole", "cluster-admin", "--user", "tenant"], "").ok();
        let config = kubeconfig_as("tenant");
        let as_tenant = |line| run(command(&rig, line).env("KUBECONFIG", config.path()), "");
        assert_contains(&as_tenant("status").stderr, "could not be checked: this account may not list Leases");
        assert_contains(&as_tenant("doctor --project demo-project").ok(), "skipped operator");
    }
}
