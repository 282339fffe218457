use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use super::*;
use crate::emulator::{hosts::HostMaintenance, journal::EmulatedResult, route::ApiCall};

fn at(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

fn name() -> ResourceName {
    ResourceName { project: "p".into(), zone: "z".into(), id: "a".into() }
}

fn call(emulator: &mut Emulator, method: &str, path: &[&str], body: Value, second: i64) -> Value {
    let path = [&["v2", "projects", "p", "locations", "z"], path].concat();
    let query = vec![("queuedResourceId".into(), "a".into()), ("updateMask".into(), "metadata".into())];
    let (status, reply) = emulator.answer(&ApiCall::route(method, &path, query, body).unwrap(), None, at(second));
    assert_eq!(status, 200, "{reply}");
    reply
}

/// One slice of four workers, READY after 3 seconds. Scripts take 200 seconds, and 5 to stop. Patches take no time.
fn emulator_with_agents(boot_spread: i64) -> Emulator {
    let settings = json!({
        "reports": {"seconds": 200, "setupSeconds": 20, "stopSeconds": 5},
        "seconds": {"patching": 0, "bootSpread": boot_spread},
    });
    let mut emulator = Emulator::new(serde_json::from_value(settings).unwrap());
    let node = json!({"acceleratorType": "v6e-16", "runtimeVersion": "r", "metadata": {"startup-script": AGENT_MARK}});
    let body = json!({"tpu": {"nodeSpec": [{"parent": name().parent(), "nodeId": "a", "node": node}]}});
    call(&mut emulator, "POST", &["queuedResources"], body, 0);
    emulator
}

/// What each worker's report has at this JSON pointer.
fn read(emulator: &mut Emulator, pointer: &str, second: i64) -> Value {
    let reply = call(emulator, "POST", &["nodes", "a:getGuestAttributes"], json!({"queryPath": "tpuq/"}), second);
    let field_of = |entry: &Value| {
        let report: Value = serde_json::from_str(entry["queryValue"]["items"][0]["value"].as_str()?).unwrap();
        report.pointer(pointer).cloned()
    };
    reply["guestAttributes"].as_array().unwrap().iter().map(field_of).collect()
}

fn states(emulator: &mut Emulator, second: i64) -> Value {
    read(emulator, "/assignment/state", second)
}

fn all(value: impl Into<Value>) -> Value {
    vec![value.into(); 4].into()
}

/// Sends a start for the boots that were last reported, with a merge patch on it.
fn assign(emulator: &mut Emulator, changes: &Value, variables: &[(&str, &str)], second: i64) {
    let boots = read(emulator, "/boot", second);
    let mut assignment = json!({"id": "i", "task": "own", "digest": "d", "action": "start", "boots": boots});
    json_patch::merge(&mut assignment, changes);
    let lines: Vec<_> = variables.iter().map(|(name, it)| format!("{name}={}", BASE64_STANDARD.encode(it))).collect();
    let metadata = json!({"tpuq-run-assignment": assignment.to_string(), "tpuq-run-work-env": lines.join("\n")});
    call(emulator, "PATCH", &["nodes", "a"], json!({"metadata": metadata}), second);
}

fn results(emulator: &Emulator) -> Vec<Option<EmulatedResult>> {
    emulator.journal.records().map(|record| record.result).collect()
}

#[test]
fn hosts_boot_apart_and_then_report_each_minute() {
    let mut emulator = emulator_with_agents(90);
    assert_eq!(read(&mut emulator, "/time", 2), all(Value::Null));
    assert_eq!(read(&mut emulator, "/time", 40), json!([3, 33, null, null]));
    assert_eq!(read(&mut emulator, "/time", 130), json!([123, 93, 123, 93]));
}

#[test]
fn an_assignment_runs_once_and_its_record_outlives_the_request() {
    let mut emulator = emulator_with_agents(0);
    assign(&mut emulator, &json!({"number": 2}), &[], 10);
    assign(&mut emulator, &json!({"number": 2, "action": "keep"}), &[], 20);
    assert_eq!(states(&mut emulator, 209), all("running"));
    assert_eq!(read(&mut emulator, "/assignment/exitCode", 210), all(0));
    for number in [1, 2] {
        assign(&mut emulator, &json!({"number": number}), &[], 300);
    }
    emulator.remove(&name(), at(300));
    let records: Vec<_> = emulator.journal.records().map(|it| (it.number, it.start, it.end, it.result)).collect();
    assert_eq!(records, [(2, at(10), Some(at(210)), Some(EmulatedResult::Succeeded))]);
}

#[test]
fn a_stop_ends_a_script_and_keeps_a_late_start_from_running() {
    let mut emulator = emulator_with_agents(0);
    assign(&mut emulator, &json!({"number": 1}), &[], 10);
    assign(&mut emulator, &json!({"number": 1, "action": "stop"}), &[], 20);
    assert_eq!([states(&mut emulator, 24), states(&mut emulator, 25)], [all("running"), all("stopped")]);
    assign(&mut emulator, &json!({"number": 2, "action": "stop"}), &[], 30);
    assign(&mut emulator, &json!({"number": 2}), &[], 40);
    assert_eq!(read(&mut emulator, "/assignment/number", 50), all(2));
    assert_eq!(read(&mut emulator, "/assignment/startTime", 50), all(Value::Null));
    assert_eq!(results(&emulator), [Some(EmulatedResult::Stopped)]);
}

#[test]
fn a_script_is_lost_in_a_reboot_and_does_not_start_again() {
    let mut emulator = emulator_with_agents(0);
    assign(&mut emulator, &json!({"number": 1}), &[], 10);
    emulator.maintain(&name(), HostMaintenance { worker: 1, seconds: 30.0, ..Default::default() }, at(20)).unwrap();
    let wiped = HostMaintenance { worker: 2, seconds: 30.0, loses_disk: true, loses_guest_attributes: false };
    emulator.maintain(&name(), wiped, at(20)).unwrap();
    assert_eq!(states(&mut emulator, 49), all("running"), "the last report stays while a VM is down");
    assert_eq!(call(&mut emulator, "GET", &["nodes", "a"], json!({}), 49)["health"], "UNHEALTHY_MAINTENANCE");
    assert_eq!(states(&mut emulator, 50), json!(["running", "lost", null, "running"]));
    assert_eq!(call(&mut emulator, "GET", &["nodes", "a"], json!({}), 50)["health"], "HEALTHY");
    assert_eq!(results(&emulator), [Some(EmulatedResult::Killed)]);
}

#[test]
fn a_setup_that_has_succeeded_on_a_disk_is_not_run_again() {
    let mut emulator = emulator_with_agents(0);
    assign(&mut emulator, &json!({"number": 1, "task": "setup", "once": true}), &[], 10);
    assert_eq!([states(&mut emulator, 29), states(&mut emulator, 30)], [all("running"), all("exited")]);
    call(&mut emulator, "POST", &["queuedResources", "a:reset"], json!({}), 40);
    assign(&mut emulator, &json!({"number": 2, "task": "setup", "once": true}), &[], 50);
    assert_eq!(read(&mut emulator, "/assignment/number", 50), all(2));
    assert_eq!(states(&mut emulator, 50), all("exited"));
    assert_eq!(results(&emulator), [Some(EmulatedResult::Succeeded)]);
}

#[test]
fn killed_vms_fall_silent_before_google_reports_the_preemption() {
    let mut emulator = emulator_with_agents(0);
    assign(&mut emulator, &json!({"number": 1}), &[], 10);
    emulator.kill_vms(&name(), 300.0, at(100)).unwrap();
    assert_eq!([read(&mut emulator, "/time", 399), states(&mut emulator, 399)], [all(70), all("running")]);
    assert_eq!(results(&emulator), [Some(EmulatedResult::Killed)]);
}

#[test]
fn a_plan_is_for_one_script_and_variables_override_the_setting() {
    let mut emulator = emulator_with_agents(0);
    let failing_worker = Some(WorkerIndex { slice: 0, worker: 2 });
    emulator.plan_run(&name(), RunPlan { exit_code: 7, failing_worker, ..RunPlan::default() }, at(5)).unwrap();
    assign(&mut emulator, &json!({"number": 1}), &[], 10);
    assert_eq!(read(&mut emulator, "/assignment/exitCode", 1000), json!([null, null, 7, null]));

    let variables = [("EMULATED_SECONDS", "10"), ("EMULATED_EXIT_CODE", "3"), ("EMULATED_RESULT", "{}")];
    assign(&mut emulator, &json!({"number": 2}), &variables, 1000);
    let ends = read(&mut emulator, "/assignment/endTime", 2000);
    assert_eq!(ends, json!([1015, 1015, 1010, 1015]), "it starts once the first has stopped");
    assert_eq!(read(&mut emulator, "/assignment/result", 2000), all("{}"));
    assert_eq!(results(&emulator), [7, 3].map(|code| Some(EmulatedResult::Failed(code))));
}

#[test]
fn the_others_fail_in_place_of_a_worker_that_has_succeeded() {
    let mut emulator = emulator_with_agents(0);
    assign(&mut emulator, &json!({"number": 1}), &[], 10);
    let failing_worker = Some(WorkerIndex { slice: 0, worker: 2 });
    for (exit_code, second) in [(0, 20), (7, 500)] {
        emulator.plan_run(&name(), RunPlan { exit_code, failing_worker, ..RunPlan::default() }, at(second)).unwrap();
    }
    assert_eq!(read(&mut emulator, "/assignment/exitCode", 1000), json!([7, 7, 0, 7]));
}
