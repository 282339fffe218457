//! `tpuq orphans`, and the metric of the same.

use std::process::Command;

use serde_json::{Value, json};

use crate::rig::*;

fn orphans(rig: &Rig, flags: &[&str]) -> Command {
    let mut command = rig.cloud.tpuq(&["orphans", "--installation-id", "test", "--project", PROJECT]);
    command.args(["--namespace", &rig.name]).args(flags);
    command
}

fn listed(rig: &Rig) -> Vec<Value> {
    let ran = run(&mut orphans(rig, &["-o", "json"]), "");
    let rows: Vec<Value> = serde_json::from_str(&ran.stdout).unwrap_or_else(|_| panic!("{}", ran.stderr));
    assert_eq!(ran.code, Some(if rows.is_empty() { 0 } else { 3 }));
    rows
}

/// Runs a command that it printed in a real shell, where tpuq, kubectl and gcloud all stay on loopback.
fn paste(rig: &Rig, line: &Value) {
    let mut shell = Command::new("bash");
    for command in [rig.cloud.gcloud(""), rig.cloud.tpuq(&[])] {
        shell.envs(command.get_envs().filter_map(|(key, value)| Some((key, value?))));
    }
    let functions = format!(
        "tpuq() {{ '{}' \"$@\"; }}; kubectl() {{ command kubectl -n {} \"$@\"; }}",
        env!("CARGO_BIN_EXE_tpuq"),
        rig.name
    );
    run(shell.args(["-o", "pipefail", "-c", &format!("{functions}; {}", text(line))]), "").ok();
}

#[test]
fn it_finds_what_no_object_will_give_back_and_its_commands_work() {
    let rig = Rig::with(&["--allow-adoption", "--listen", "127.0.0.1:0"]);
    rig.reach("Ready", "held", json!({}));
    assert!(listed(&rig).is_empty());

    let pair = json!({"deletionPolicy": "Retain", "entry": {"multisliceParams": {"nodeCount": 2}}});
    let left = rig.reach("Ready", "left", pair);
    rig.reach("Ready", "chosen", json!({"deletionPolicy": "Retain", "queuedResourceId": "-~x%1"}));
    rig.delete_and_wait(QR, "left");
    rig.delete_and_wait(QR, "chosen");
    rig.apply(&existing("observer", "Observe", cloud_id(&left)));
    rig.until_phase("observer", "Ready");
    for (id, labels) in
        [("dead", json!({})), ("strangers", json!({})), ("theirs", json!({"tpuq-installation": "other"}))]
    {
        rig.cloud.create(id, json!({"node": {"labels": labels, "acceleratorType": "v4-8"}}));
        rig.cloud.until_state(id, "ACTIVE");
    }
    rig.cloud.preempt("dead");
    rig.cloud.until_state("dead", "SUSPENDED");

    let changes = rig.cloud.changes("").len();
    let rows = listed(&rig);
    let brief: Vec<_> = rows.iter().map(|row| json!([row["id"], row["dead"], row["mark"], row["chips"]])).collect();
    let expected =
        json!([["-~x%1", false, "this", 16], ["dead", true, "none", 4], [cloud_id(&left), false, "this", 32]]);
    assert_eq!(json!(brief), expected);
    assert!(rows.iter().all(|row| row["ageSeconds"].as_u64().is_some_and(|age| age < 300)));
    let table = run(&mut orphans(&rig, &["--zone", ZONE]), "").stdout;
    let cells: Vec<_> = table.lines().nth(2).unwrap().split_whitespace().take(6).collect();
    assert_eq!(cells, [ZONE, "dead", "SUSPENDED", "none", "v4-8", "4"]);
    assert_contains(&table, text(&rows[0]["adopt"]));
    assert_eq!(rig.cloud.changes("").len(), changes);

    let count = |state| {
        let series = format!(r#"tpuq_orphaned_requests{{project="{PROJECT}",zone="{ZONE}",state="{state}"}}"#);
        rig.operator.as_ref().unwrap().metric(&series)
    };
    eventually("the metric", || (count("live"), count("dead")) == (Some(2.0), Some(1.0)));
    paste(&rig, &rows[0]["adopt"]);
    paste(&rig, &rows[2]["adopt"]);
    paste(&rig, &rows[1]["delete"]);
    eventually("no orphans", || listed(&rig).is_empty());
    eventually("the metric", || (count("live"), count("dead")) == (Some(0.0), Some(0.0)));
    assert_eq!(rig.cloud.requests().len(), 5);
}

#[test]
fn a_restored_object_that_the_operator_has_not_seen_still_counts() {
    let mut rig = Rig::new();
    let objects = [qr("a", json!({})), qr("b", json!({"queuedResourceId": "b"}))];
    for (name, object) in ["a", "b"].into_iter().zip(&objects) {
        rig.apply(object);
        rig.until_phase(name, "Ready");
    }
    rig.kill();
    rig.destroy(QR, "a");
    rig.destroy(QR, "b");
    assert_eq!(listed(&rig).len(), 2);
    for object in &objects {
        rig.apply(object);
    }
    assert!(listed(&rig).is_empty());
}

#[test]
fn nothing_is_called_an_orphan_unless_both_sides_can_be_read() {
    let rig = Rig::new();
    rig.reach("Ready", "a", json!({}));
    let config = kubeconfig_as("nobody");
    let barred = run(orphans(&rig, &[]).env("KUBECONFIG", config.path()), "");
    assert_eq!((barred.code, barred.stdout.as_str()), (Some(1), ""));
    assert_contains(&barred.stderr, "forbidden");
    rig.cloud.set(json!({"denied": {PROJECT: "permission"}}));
    assert_contains(&run(&mut orphans(&rig, &[]), "").failed(), "roles/tpu.viewer");
}
