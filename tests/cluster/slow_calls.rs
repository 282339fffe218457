//! A kind of call that hangs holds up nothing else.

use serde_json::{Value, json};

use crate::{rig::*, sets::name};

/// More than a set may have under way in a zone.
const CROWD: usize = 10;

/// No call times out within a test, so whatever waits for one that hangs fails the test.
fn patient_rig() -> Rig {
    let rig = Rig::with(&["--tpu-timeout", "10m"]);
    rig.cloud.set(json!({"reports": {"seconds": 86_400}}));
    rig
}

fn apply_crowd(rig: &Rig, changes: &Value) {
    for number in 0..CROWD {
        rig.apply(&qr(&format!("crowd-{number}"), changes.clone()));
    }
}

fn ready_crowd(rig: &Rig, changes: &Value) -> Vec<Value> {
    apply_crowd(rig, changes);
    let is_ready = |it: &Value| {
        it["status"]["phase"] == "Ready"
            && (it["spec"].get("run").is_none() || it["status"]["run"]["state"] == "Running")
    };
    (0..CROWD).map(|number| rig.until(QR, &format!("crowd-{number}"), "ready", is_ready)).collect()
}

/// Makes the call hang for the crowd, does what leads to it, and waits until no more of it can be under way.
fn hang(rig: &Rig, call: &str, cause: impl FnOnce()) {
    let id = if call == "operations.get" { Value::Null } else { "crowd-".into() };
    let before = rig.cloud.calls(call);
    rig.cloud.control("POST", "faults", json!({"call": call, "id": id, "effect": "hang"}));
    cause();
    eventually(&format!("{call} to hang"), || rig.cloud.calls(call) >= before + 8);
}

fn published_set(rig: &Rig) -> Value {
    rig.apply(&set("s", json!({"publish": {"configMap": {"name": "tpu"}}})));
    rig.until("ConfigMap", "tpu", "published", |_| true);
    rig.next_child(0, "Ready", &[])
}

fn assert_withdrawn_on_preemption(rig: &Rig, child: &Value) {
    rig.cloud.set_zone(json!({"holdProvisioning": true}));
    rig.cloud.preempt(cloud_id(child));
    rig.until_gone("ConfigMap", "tpu");
    rig.set_phase("Waiting");
    rig.cloud.set_zone(json!({"holdProvisioning": false}));
}

fn assert_replaced_on_preemption(rig: &Rig, child: &Value) {
    assert_withdrawn_on_preemption(rig, child);
    rig.next_child(0, "Ready", &[child]);
}

#[test]
fn report_reads_that_hang_keep_no_tpu_ready_and_hold_up_no_create_or_delete() {
    let rig = patient_rig();
    let child = published_set(&rig);
    let runs = ready_crowd(&rig, &json!({"run": {"script": "train"}}));
    hang(&rig, "nodes.getGuestAttributes", || {});
    assert_replaced_on_preemption(&rig, &child);
    rig.until_gone(QR, name(&child));

    // Most of these are in the middle of their own read.
    for run in &runs {
        rig.cloud.preempt(cloud_id(run));
    }
    for run in &runs {
        rig.until(QR, name(run), "not Ready", |it| condition(it, "Ready")["status"] == "False");
    }
}

#[test]
fn creates_that_hang_hold_up_no_status_or_delete() {
    let rig = patient_rig();
    let child = published_set(&rig);
    hang(&rig, "queuedResources.create", || apply_crowd(&rig, &json!({})));
    assert_withdrawn_on_preemption(&rig, &child);
    rig.until_gone(QR, name(&child));
}

#[test]
fn deletes_that_hang_hold_up_no_status_or_create() {
    let rig = patient_rig();
    let (child, crowd) = (published_set(&rig), ready_crowd(&rig, &json!({})));
    hang(&rig, "queuedResources.delete", || crowd.iter().for_each(|it| rig.delete(QR, name(it))));
    assert_replaced_on_preemption(&rig, &child);
}

#[test]
fn resets_that_hang_hold_up_no_status_create_or_delete() {
    let rig = patient_rig();
    let (child, crowd) = (published_set(&rig), ready_crowd(&rig, &json!({})));
    let reset = |it| drop(rig.patch(QR, name(it), json!({"metadata": {"annotations": {"tpuq.dev/reset": "1"}}})));
    hang(&rig, "queuedResources.reset", || crowd.iter().for_each(reset));
    assert_replaced_on_preemption(&rig, &child);
    rig.until_gone(QR, name(&child));
}

#[test]
fn operation_reads_that_hang_hold_up_no_status_or_create() {
    let rig = patient_rig();
    let child = published_set(&rig);
    rig.cloud.set(json!({"seconds": {"creating": 600}}));
    // The operation of a create is read when its request is not to be found.
    hang(&rig, "operations.get", || {
        for number in 0..CROWD {
            let id = format!("crowd-{number}");
            rig.apply(&qr(&id, json!({"queuedResourceId": id})));
            rig.cloud.until_state(&id, "CREATING");
            rig.cloud.act(&id, "vanish", json!({}));
        }
    });
    rig.cloud.set(json!({"seconds": {"creating": 0.05}}));
    assert_replaced_on_preemption(&rig, &child);
}

#[test]
fn node_reads_that_hang_hold_up_no_status_create_or_delete() {
    let rig = patient_rig();
    let child = published_set(&rig);
    // Each failure is confirmed by a read of both nodes.
    let runs = ready_crowd(&rig, &json!({"run": {"script": "x"}, "entry": {"multisliceParams": {"nodeCount": 2}}}));
    let fail = |run| rig.cloud.plan_run(cloud_id(run), json!({"seconds": 0, "exitCode": 1}));
    let before = rig.cloud.calls("nodes.get");
    hang(&rig, "nodes.get", || runs.iter().for_each(fail));
    eventually("every connection for nodes to be taken", || rig.cloud.calls("nodes.get") >= before + 16);
    assert_replaced_on_preemption(&rig, &child);
    rig.until_gone(QR, name(&child));
}

#[test]
fn gets_that_hang_keep_no_tpu_ready_and_hold_up_no_report() {
    let rig = patient_rig();
    let child = published_set(&rig);
    let run = rig.reach("Ready", "run", json!({"run": {"script": "train"}}));
    hang(&rig, "queuedResources.get", || apply_crowd(&rig, &json!({})));
    assert_withdrawn_on_preemption(&rig, &child);
    rig.cloud.plan_run(cloud_id(&run), json!({"seconds": 0, "exitCode": 0}));
    rig.until_phase("run", "Succeeded");
}

#[test]
fn a_list_of_nodes_that_hangs_hides_no_preemption() {
    let rig = patient_rig();
    let child = published_set(&rig);
    rig.cloud.fault("nodes.list", None, json!("hang"));
    rig.cloud.await_polls(2);
    assert_withdrawn_on_preemption(&rig, &child);
}

#[test]
fn a_set_whose_calls_hang_holds_up_no_other_set_of_its_namespace() {
    let rig = patient_rig();
    hang(&rig, "queuedResources.get", || drop(rig.apply(&set("crowd", json!({"replicas": CROWD})))));
    published_set(&rig);
}
