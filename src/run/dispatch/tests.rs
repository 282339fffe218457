//! How many TPUs a pool wants, and which Run gets which.

use serde_json::{Value, from_value, json};

use super::*;
use crate::api::{FINALIZER, pool::FaultKind};

fn at(seconds: i64) -> Timestamp {
    Timestamp::from_second(2_000_000_000 + seconds).unwrap()
}

fn merged(mut value: Value, changes: &Value) -> Value {
    json_patch::merge(&mut value, changes);
    value
}

/// A Ready TPU that has been idle for a minute, with these changes to its status.
fn tpu(number: i32, status: &Value) -> Value {
    let (name, uid) = (format!("lab-{number}-{}", number + 1), format!("tpu-{number}"));
    let agent = json!({"tpuUid": uid, "idle": true, "idleSince": at(-60)});
    let status = merged(json!({"phase": "Ready", "name": "n", "activeTime": at(-3600), "agent": agent}), status);
    let owner =
        json!({"apiVersion": "v", "kind": "QueuedResourceSet", "name": "lab", "uid": "set", "controller": true});
    let metadata = json!({"name": name, "uid": uid, "ownerReferences": [owner]});
    json!({"metadata": metadata, "spec": {"agent": true}, "status": status})
}

fn run(name: &str, changes: &Value) -> Value {
    let metadata = json!({"name": name, "uid": name, "finalizers": [FINALIZER], "creationTimestamp": at(-10)});
    let run =
        json!({"metadata": metadata, "spec": {"pool": "lab"}, "status": {"phase": "Pending", "scriptDigest": "d"}});
    merged(run, changes)
}

fn running_on(name: &str, tpu: i32) -> Value {
    run(
        name,
        &json!({"status": {"phase": "Running", "attempts": [{"tpuUid": format!("tpu-{tpu}"), "holdsTpu": true}]}}),
    )
}

struct Dispatched {
    plan: PoolPlan,
    /// Each Run that starts, with its TPU.
    starts: Vec<String>,
}

/// For a pool of 4, with these changes.
fn decide(set: &Value, tpus: &[Value], runs: &[Value]) -> Dispatched {
    decide_behind(BucketGate::default(), set, tpus, runs)
}

fn decide_behind(gate: BucketGate, set: &Value, tpus: &[Value], runs: &[Value]) -> Dispatched {
    let set = merged(json!({"metadata": {"name": "lab", "uid": "set"}, "spec": {"replicas": 4, "pool": {}}}), set);
    let set: QueuedResourceSet = from_value(set).unwrap();
    let children: Vec<_> =
        tpus.iter().map(|it| Arc::new(Child::of(&from_value(it.clone()).unwrap()).unwrap())).collect();
    let runs: Vec<Arc<Run>> = runs.iter().map(|run| from_value(run.clone()).unwrap()).collect();
    let plan = plan(&PoolInputs {
        set: &set,
        revision: "",
        children: &children,
        runs: &runs,
        reservations: &HashMap::new(),
        given_back: &[],
        may_start: !gate.holds_up_the_sweep,
        gate,
        expects_more: false,
        has_an_unsearched_zone: false,
        most_tpus: set.spec.most_tpus(),
        now: at(0),
    });
    let starts =
        plan.bindings(&children).iter().map(|it| format!("{} on {}", it.run.name_any(), it.tpu.name)).collect();
    Dispatched { plan, starts }
}

fn same() -> Value {
    json!({})
}

#[test]
fn a_pool_holds_a_tpu_for_each_run_that_can_start_within_its_bounds() {
    let pending: Vec<_> = ["a", "b", "c", "d", "e"].iter().map(|name| run(name, &same())).collect();
    assert_eq!(decide(&same(), &[], &pending[..2]).plan.wanted, 2);
    assert_eq!(decide(&same(), &[], &pending).plan.wanted, 4);
    assert_eq!(decide(&json!({"spec": {"pool": {"minReplicas": 3}}}), &[], &pending[..1]).plan.wanted, 3);
    let cannot = [run("a", &json!({"status": {"scriptDigest": null}})), run("b", &json!({"spec": {"cancel": true}}))];
    assert_eq!(decide(&same(), &[], &cannot).plan.wanted, 0);
}

#[test]
fn an_idle_tpu_is_kept_for_its_idle_timeout() {
    let kept = decide(&same(), &[tpu(0, &same())], &[]).plan;
    assert_eq!((kept.wanted, kept.next_check), (1, Some(at(540))));
    assert_eq!(decide(&json!({"spec": {"pool": {"idleTimeout": "60s"}}}), &[tpu(0, &same())], &[]).plan.wanted, 0);
}

#[test]
fn the_higher_priority_goes_first_and_then_the_older() {
    let older = json!({"metadata": {"creationTimestamp": at(-20)}});
    let runs = [run("a", &same()), run("b", &older), run("c", &json!({"spec": {"priority": 1}}))];
    let tpus = [tpu(0, &same()), tpu(1, &json!({"agent": {"idleSince": at(-5)}}))];
    assert_eq!(decide(&same(), &tpus, &runs).starts, ["c on lab-1-2", "b on lab-0-1"]);
}

#[test]
fn a_tpu_that_a_run_names_is_busy_before_its_own_status_says_so() {
    let decided = decide(&same(), &[tpu(0, &same())], &[running_on("a", 0), run("b", &same())]);
    assert!(decided.starts.is_empty() && decided.plan.uses.values().eq([&TpuUse::Busy]));
    assert_eq!(decided.plan.wanted, 2);
}

#[test]
fn a_pool_that_was_scaled_down_starts_nothing_on_its_surplus() {
    let (tpus, runs) = ([tpu(0, &same()), tpu(1, &same())], [running_on("a", 0), run("b", &same())]);
    assert!(decide(&json!({"spec": {"replicas": 1}}), &tpus, &runs).starts.is_empty());
}

#[test]
fn a_kept_tpu_takes_only_the_retry_of_its_run_and_not_after_an_edit() {
    let kept =
        |phase| run("a", &json!({"status": {"phase": phase, "keptUntil": at(9), "attempts": [{"tpuUid": "tpu-0"}]}}));
    assert!(decide(&same(), &[tpu(0, &same())], &[kept("Failed"), run("b", &same())]).starts.is_empty());
    let urgent = run("b", &json!({"spec": {"priority": 1}}));
    assert_eq!(decide(&same(), &[tpu(0, &same())], &[kept("Pending"), urgent]).starts, ["a on lab-0-1"]);

    let outdated = merged(tpu(0, &same()), &json!({"metadata": {"annotations": {"tpuq.dev/revision": "old"}}}));
    let recreates = json!({"spec": {"updateStrategy": {"type": "Recreate"}}});
    assert!(!decide(&recreates, &[outdated], &[kept("Pending")]).plan.uses.values().eq([&TpuUse::Busy]));
}

#[test]
fn nothing_starts_while_a_restored_tpu_is_unheard_and_one_that_waits_for_quota_holds_up_nothing() {
    let restored = tpu(1, &json!({"agent": {"tpuUid": "from-the-backup"}}));
    assert!(decide(&same(), &[tpu(0, &same()), restored], &[run("a", &same())]).starts.is_empty());

    let waits = json!({"type": "Ready", "status": "False", "reason": "WaitingForQuota", "message": "", "lastTransitionTime": at(0)});
    let status = json!({"phase": "Pending", "name": null, "activeTime": null, "agent": null, "conditions": [waits]});
    let waiting = merged(tpu(1, &status), &json!({"metadata": {"annotations": {"tpuq.dev/taken-back": "true"}}}));
    assert_eq!(decide(&same(), &[tpu(0, &same()), waiting], &[run("a", &same())]).starts, ["a on lab-0-1"]);
}

#[test]
fn a_run_that_a_tpu_was_found_running_is_taken_up_and_not_started() {
    let assignment = json!({"number": 7, "tpuUid": "tpu-1", "run": "a", "scriptDigest": "d", "time": at(0)});
    let tpus = [tpu(0, &same()), tpu(1, &json!({"assignment": assignment, "agent": {"idle": false}}))];
    let decided = decide(&same(), &tpus, &[run("a", &same())]);
    assert!(decided.starts.is_empty());
    assert_eq!(decided.plan.take_ups[0].tpu.name, "lab-1-2");

    let gone = json!({"number": 1, "tpu": "lab-1-2", "after": 6, "reason": "GivenBack", "chips": 8, "startTime": at(-9), "endTime": at(0)});
    let restored = json!({"status": {"attemptCount": 1, "attempts": [gone], "chipSeconds": {"lost": 72}}});
    let status = decide(&same(), &tpus, &[run("a", &restored)]).plan.take_ups[0].status(None, at(0));
    assert_eq!((status.attempts.len(), status.attempt_count, status.chip_seconds.unwrap().lost), (1, Some(1), 0));

    let namesake = decide(&same(), &tpus, &[run("a", &json!({"status": {"scriptDigest": "another"}}))]);
    assert!(namesake.starts.is_empty() && namesake.plan.take_ups.is_empty());
}

#[test]
fn a_restored_run_does_not_take_up_a_script_whose_end_it_has_recorded() {
    let id = crate::api::assignment::Assignment::id_for("earlier", 7);
    let found = json!({"number": 7, "id": id, "tpuUid": "tpu-1", "run": "a", "scriptDigest": "d", "time": at(0), "startTime": at(-9)});
    let tpus = [tpu(1, &json!({"assignment": found, "agent": {"idle": false}}))];
    let takes_it_up = |attempt: Value| {
        let attempt = merged(json!({"tpuUid": "earlier", "reason": "ExitCode"}), &attempt);
        !decide(&same(), &tpus, &[run("a", &json!({"status": {"attempts": [attempt]}}))]).plan.take_ups.is_empty()
    };
    assert!(!takes_it_up(json!({"after": 6})) && !takes_it_up(json!({"after": 0, "startTime": at(-9)})));
    assert!(takes_it_up(json!({"after": 5, "startTime": at(-99)})));
    assert!(takes_it_up(json!({"after": 6, "reason": "GivenBack"})));
}

#[test]
fn the_third_tpu_in_a_row_that_fails_before_its_first_run_stops_the_buying() {
    let unfit = tpu(0, &json!({"outcome": {"reason": "Failed", "message": "", "time": at(0)}}));
    let after = |earlier: &[&str]| {
        decide(&json!({"status": {"pool": {"unfit": earlier}}}), std::slice::from_ref(&unfit), &[run("a", &same())])
            .plan
    };
    assert_eq!((after(&["x", "lab-0-1"]).wanted, after(&["x"]).unfit.len()), (1, 2));
    let stopped = after(&["x", "y"]);
    assert_eq!((stopped.wanted, stopped.fault.unwrap().kind), (0, FaultKind::TpusUnfit));
}

#[test]
fn a_recovered_place_in_the_queue_is_kept_for_as_long_as_a_run_may_need_it() {
    let set = json!({"metadata": {"creationTimestamp": at(-3600)}});
    let queued = tpu(0, &json!({"phase": "Queued", "activeTime": null, "agent": null}));
    let recovered = [merged(queued, &json!({"metadata": {"annotations": {"tpuq.dev/takes-over": at(-9000)}}}))];
    assert_eq!(decide(&set, &recovered, &[run("a", &json!({"status": {"scriptDigest": null}}))]).plan.wanted, 1);
    assert_eq!(decide(&set, &recovered, &[]).plan.wanted, 0);
}

#[test]
fn a_place_in_the_queue_is_kept_for_a_run_that_has_yet_to_notice_its_pool() {
    let queued = [tpu(0, &json!({"phase": "Queued", "activeTime": null, "agent": null}))];
    let wanted = |reason: &str| {
        let stalled =
            json!({"type": "Stalled", "status": "True", "reason": reason, "message": "", "lastTransitionTime": at(0)});
        let run = run("a", &json!({"status": {"scriptDigest": null, "conditions": [stalled]}}));
        decide(&same(), &queued, &[run]).plan.wanted
    };
    assert_eq!(["PoolMissing", "NotAPool", "MissingSource"].map(wanted), [1, 1, 0]);
}

#[test]
fn a_sweep_that_cannot_read_the_bucket_keeps_its_place_in_the_queue_and_no_tpu() {
    let gate = BucketGate { holds_up_the_sweep: true, ..BucketGate::default() };
    let set = json!({"spec": {"pool": {"idleTimeout": "0s"}}});
    let wanted = |status| decide_behind(gate, &set, &[tpu(0, &status)], &[run("a", &same())]).plan.wanted;
    assert_eq!((wanted(json!({"phase": "Queued", "activeTime": null, "agent": null})), wanted(same())), (1, 0));
}

#[test]
fn a_run_that_still_shows_its_sweeps_failure_to_read_the_bucket_keeps_a_place_in_the_queue() {
    let stalled = json!({"type": "Stalled", "status": "True", "reason": "BucketForbidden", "message": "", "lastTransitionTime": at(0)});
    let conditions = [merged(stalled.clone(), &json!({"type": "Ready", "status": "False"})), stalled];
    let queued = tpu(0, &json!({"phase": "Queued", "activeTime": null, "agent": null}));
    let gate = BucketGate { has_bucket: true, ..BucketGate::default() };
    let runs = [run("a", &json!({"status": {"conditions": conditions}}))];
    assert_eq!(decide_behind(gate, &same(), &[queued], &runs).plan.wanted, 1);
}
