//! Giving a request back.

use super::*;

#[test]
fn absence_counts_only_once_nothing_can_be_on_its_way() {
    let gone = || Case::tracking("ACTIVE").deleted(0).finds_nothing();
    gone().keeps_its_phase_and_does(LET_GO);
    gone().with(|it| it.memory.create = Some(accepted(-1, OperationState::Running))).keeps_its_phase_and_does(LET_GO);
    for case in [
        gone().with(|it| it.memory.unclear_at = Some(at(-59))),
        gone().with(|it| it.policy.leader_since = at(-59)),
        gone().status(&json!({"createTime": at(-59)})),
        gone().status(&json!({"leaderTime": at(-59)})),
        Case::asked().deleted(-60).finds_nothing(),
    ] {
        assert_eq!(case.gives(Reason::Settling, Next::Requeue).state, None);
        assert_eq!(case.requeue().retry_at, Some(at(1)));
    }
    let unreadable = |case: Case, kind| case.deleted(-99).read(Err(error(kind)));
    unreadable(Case::new(), ErrorKind::UnknownZone).keeps_its_phase_and_does(LET_GO);
    unreadable(Case::new().spec(&json!({"project": "q"})), ErrorKind::Denied).keeps_its_phase_and_does(LET_GO);
    unreadable(Case::new().spec(&json!({"project": "q"})), ErrorKind::Unclear).gives(Reason::Deleting, Next::Requeue);
    unreadable(Case::new(), ErrorKind::Denied).gives(Reason::PermissionDenied, Next::Requeue);
    unreadable(Case::asked(), ErrorKind::UnknownZone).gives(Reason::ZoneUnavailable, Next::Requeue);
    unreadable(Case::asked(), ErrorKind::Unclear)
        .with(|it| it.memory.failed_reads = 3)
        .gives(Reason::CloudUnavailable, Next::Requeue);
}

#[test]
fn a_delete_is_sent_when_google_can_take_it_and_its_refusal_is_shown() {
    let deleted = |now| Case::tracking("ACTIVE").deleted(0).finds(now);
    let refused = |now, kind| deleted(now).with(|it| it.memory.delete_refusal = Some(error(kind)));
    deleted("SUSPENDING").gives(Reason::Deleting, Next::Requeue);
    refused("PROVISIONING", ErrorKind::WrongState).gives(Reason::WaitingForProvisioning, DELETE);
    refused("ACTIVE", ErrorKind::WrongState).gives(Reason::WrongState, DELETE);
    refused("ACTIVE", ErrorKind::Denied).gives(Reason::PermissionDenied, DELETE);
    refused("DELETING", ErrorKind::Denied).gives(Reason::Deleting, Next::Requeue);
    refused("DELETING", ErrorKind::Failed).gives(Reason::CloudUnavailable, Next::Requeue);
    let running = || deleted("ACTIVE").with(|it| it.memory.delete = Some(accepted(-5, OperationState::Running)));
    running().gives(Reason::Deleting, Next::GetOperation(Mutation::Delete));
    running().with(|it| it.observations.operation_read = true).gives(Reason::Deleting, Next::Requeue);
    deleted("ACTIVE").spec(&json!({"deletionPolicy": "Retain"})).keeps_its_phase_and_does(LET_GO);
    let shared = json!({"finalizers": [FINALIZER, "other"]});
    deleted("ACTIVE")
        .spec(&json!({"deletionPolicy": "Retain"}))
        .patch("metadata", &shared)
        .gives(Reason::Deleting, LET_GO);

    let backing_off =
        |last, now| Case::tracking(last).deleted(0).listed(now, vec![]).with(|it| it.memory.retry_at = Some(at(9)));
    backing_off("ACTIVE", Some("ACTIVE")).gives(Reason::Deleting, Next::Requeue);
    backing_off("FAILED", Some("DELETING")).gives(Reason::Deleting, Next::Requeue);
    backing_off("ACTIVE", Some("DELETING")).gives(Reason::Deleting, Next::Get);
    backing_off("FAILED", Some("ACTIVE")).gives(Reason::Deleting, Next::Get);
    backing_off("FAILED", None).gives(Reason::Deleting, Next::Get);
    assert_eq!(Case::tracking("FAILED").deleted(0).finds("DELETING").decide().status.state.unwrap().state, "FAILED");
}

#[test]
fn a_new_leader_tells_the_old_one_before_it_deletes() {
    let leader_time = |since| {
        let case = Case::tracking("ACTIVE").deleted(0).finds("ACTIVE").with(|it| it.policy.leader_since = at(since));
        case.gives(Reason::Deleting, DELETE).leader_time
    };
    assert_eq!([-59, -60].map(leader_time), [Some(at(-59)), None]);
}

#[test]
fn an_object_that_is_restored_from_the_end_of_its_deletion_has_ended() {
    let case = Case::tracking("ACTIVE").in_phase(Phase::Deleting, &Reason::Settling);
    assert!(case.status(&json!({"releaseTime": at(-9)})).gives(Reason::Failed, LET_GO).has_ended());
}

#[test]
fn a_deleted_child_stays_while_its_set_is_about_to_take_retain_back() {
    let case = Case::tracking("ACCEPTED").deleted(0).spec(&json!({"deletionPolicy": "Retain"}));
    assert!(case.with(|it| it.view.has_a_stale_retain = true).requeue().retry_at.is_some());
}

#[test]
fn of_two_objects_that_have_recorded_one_request_only_the_last_deletes_it() {
    let beside = |other: Case| {
        let other: QueuedResource = from_value(other.patch("metadata", &json!({"uid": "other"})).object).unwrap();
        let case = Case::tracking("ACTIVE").deleted(0).finds("ACTIVE");
        let is_kept = other.keeps_the_request_of(&from_value(case.object.clone()).unwrap());
        case.with(|it| it.view.is_kept_by_another = is_kept).decide().next
    };
    assert_eq!(beside(Case::tracking("ACTIVE")), LET_GO);
    assert_eq!(beside(Case::tracking("ACTIVE").deleted(0)), DELETE);
    assert_eq!(beside(Case::tracking("ACTIVE").status(&json!({"createTime": at(-5000)}))), DELETE);
    assert_eq!(beside(Case::asked()), DELETE);
}
