//! How a request ended.

use super::*;

#[test]
fn each_end_has_its_outcome() {
    for (last, now, reason, next) in [
        ("ACTIVE", "SUSPENDING/SERVICE", Reason::Preempted, Next::Requeue),
        ("ACTIVE", "SUSPENDING/USER", Reason::Released, Next::Requeue),
        ("ACTIVE", "SUSPENDING", Reason::NotActive, Next::Requeue),
        ("ACTIVE", "DELETING", Reason::Released, Next::Requeue),
        ("PROVISIONING", "SUSPENDING/SERVICE", Reason::Suspending, Next::Requeue),
        ("PROVISIONING", "SUSPENDING/USER", Reason::Released, Next::Requeue),
        ("SUSPENDING/SERVICE", "SUSPENDED/SERVICE", Reason::Preempted, DELETE),
        ("SUSPENDING/SERVICE", "DELETING", Reason::Preempted, Next::Requeue),
        ("SUSPENDING", "DELETING", Reason::Released, Next::Requeue),
        ("ACCEPTED/SERVICE", "DELETING", Reason::Released, Next::Requeue),
        ("ACCEPTED", "FAILED", Reason::Failed, DELETE),
        ("ACCEPTED", "NOVEL", Reason::UnknownState, Next::Requeue),
        ("ACCEPTED", "WAITING_FOR_RESOURCES", Reason::Queued, Next::Requeue),
        ("ACCEPTED", "PROVISIONING", Reason::Provisioning, Next::Requeue),
    ] {
        Case::tracking(last).finds(now).gives(reason, next);
    }
    let provisioning = Case::tracking("PROVISIONING").status(&json!({"phase": "Provisioning"}));
    assert_eq!(provisioning.finds("NOVEL").decide().status.phase, Some(Phase::Provisioning));
}

#[test]
fn a_failure_is_an_expiry_only_in_the_queue_and_after_the_deadline() {
    for (last, patience, code, reason) in [
        ("ACCEPTED", "1000s", 8, Reason::Expired),
        ("ACCEPTED", "1010s", 8, Reason::NoCapacity),
        ("ACCEPTED", "1000s", 3, Reason::Rejected),
        ("PROVISIONING", "1000s", 14, Reason::Failed),
    ] {
        let failed = json!({"state": "FAILED", "failedData": {"error": {"code": code, "message": "said"}}});
        let case = Case::tracking(last).spec(&json!({"queueingPolicy": {"validUntilDuration": patience}}));
        let message = case.read(Ok(Some(remote(&failed, -1000)))).gives(reason, DELETE).message.unwrap();
        assert!(message.starts_with("said.") && !message.contains("will try again"), "{message}");
    }
}

#[test]
fn a_run_is_complete_only_if_it_can_have_lasted_its_duration() {
    let flex = |last, run| {
        Case::tracking(last).spec(&json!({"runDuration": {"maxRunDuration": run}})).finds("SUSPENDED/SERVICE")
    };
    let restarted = |case: &mut Case| case.memory.has_followed = false;
    let admits_a_guess = |case: Case| case.gives(Reason::Completed, DELETE).message.unwrap().contains("did not see");
    assert!(!admits_a_guess(flex("ACTIVE", "100s")));
    assert!(admits_a_guess(flex("ACTIVE", "100s").with(restarted)));
    flex("ACTIVE", "110s").gives(Reason::Preempted, DELETE);
    flex("ACCEPTED", "20s").gives(Reason::Completed, DELETE);
    flex("ACCEPTED", "500s").gives(Reason::Preempted, DELETE);
    flex("ACCEPTED", "500s").with(restarted).gives(Reason::Completed, DELETE);
    flex("SUSPENDING/SERVICE", "500s").with(restarted).gives(Reason::Preempted, DELETE);

    let while_queued = |case: Case| case.finds_nothing().decide().status.outcome.unwrap().while_queued;
    assert_eq!(while_queued(Case::tracking("ACCEPTED")), Some(true));
    assert_eq!(while_queued(Case::tracking("ACCEPTED").with(restarted)), None);
    assert_eq!(while_queued(Case::tracking("PROVISIONING")), None);
}

#[test]
fn a_limit_ends_a_request_when_it_is_due_and_after_a_get() {
    let limited = |spec| Case::tracking("ACTIVE").spec(&spec);
    assert_eq!(limited(json!({"maxActiveDuration": "101s"})).finds("ACTIVE").requeue().deadline, Some(at(1)));
    limited(json!({"maxActiveDuration": "100s"})).keeps_its_phase_and_does(Next::Get);
    let both = limited(json!({"maxActiveDuration": "100s", "activeUntil": at(9)}));
    assert!(both.finds("ACTIVE").gives(Reason::Completed, DELETE).message.unwrap().contains("maxActiveDuration"));
    let until = json!({"activeUntil": at(0), "maxActiveDuration": "1h"});
    assert!(
        limited(until.clone())
            .finds("ACTIVE")
            .gives(Reason::Completed, DELETE)
            .message
            .unwrap()
            .contains("activeUntil")
    );
    Case::tracking("ACCEPTED").spec(&until).finds("ACCEPTED").gives(Reason::Expired, DELETE);
    Case::tracking("ACCEPTED").spec(&until).finds("ACTIVE").gives(Reason::Completed, DELETE);
    Case::new().spec(&until).finds_nothing().gives(Reason::Expired, LET_GO);

    let closed = json!({"queueingPolicy": {"validUntilTime": at(0)}});
    Case::new().spec(&closed).finds_nothing().gives(Reason::Expired, LET_GO);
    let admitting =
        Case::asked().spec(&closed).with(|it| it.memory.create = Some(accepted(-1, OperationState::Running)));
    admitting.finds_nothing().keeps_its_phase_and_does(GET_CREATE);
}

#[test]
fn an_outcome_from_a_newer_version_is_final_and_is_not_rewritten() {
    let case = Case::asked().status(&json!({"outcome": {"reason": "Novel"}})).finds_nothing();
    assert_eq!(case.keeps_its_phase_and_does(LET_GO).outcome, None);
}

#[test]
fn a_released_object_is_complete_only_if_a_startup_script_ran_whatever_an_earlier_release_stored() {
    let script = json!({"tpu": {"nodeSpec": [{"node": {"metadata": {"startup-script": "x"}}}]}});
    let observer = json!({"management": "Observe"});
    for (spec, while_queued, kind) in [
        (&script, None, "Complete"),
        (&observer, None, "Complete"),
        (&script, Some(true), "Stalled"),
        (&json!({"management": "Adopt"}), None, "Stalled"),
        (&json!({}), None, "Stalled"),
    ] {
        let outcome = json!({"reason": "Released", "message": "m", "time": at(-9), "whileQueued": while_queued});
        let stored = Case::asked().spec(spec).status(&json!({"outcome": outcome, "releaseTime": at(-9)}));
        let status = stored.in_phase(Phase::Released, &Reason::Released).decide().status;
        assert!(status.conditions.get(kind).is_some(), "{spec} {while_queued:?}");
    }
}
