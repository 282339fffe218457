//! From a new object to a recorded request.

use super::*;
use crate::admission::rate_limiter::PacedCall;

#[test]
fn each_refusal_of_a_create_has_its_consequence() {
    for (kind, reason, phase, most_seconds) in [
        (ErrorKind::NoCapacity, Reason::NoCapacity, Phase::NoCapacity, 60),
        (ErrorKind::Failed, Reason::Failed, Phase::Failed, 60),
        (ErrorKind::WrongState, Reason::Rejected, Phase::Rejected, 60),
        (ErrorKind::Exists, Reason::AlreadyExists, Phase::Blocked, 5),
    ] {
        let case =
            Case::asked().finds_nothing().with(|it| it.observations.tried = Some((Mutation::Create, Err(error(kind)))));
        assert_eq!(case.gives(reason, Next::Requeue).phase, Some(phase));
        let delay = case.requeue().retry_at.unwrap().duration_since(at(0)).as_secs_f64() / f64::from(most_seconds);
        assert!((0.75..=1.0).contains(&delay), "{kind:?}: {delay}");
    }
}

#[test]
fn a_refusal_for_quota_waits_in_line_and_not_for_a_timer() {
    for (kind, reason, phase) in [
        (ErrorKind::NoQuota, Reason::NoQuota, Phase::Blocked),
        (ErrorKind::QuotaInUse, Reason::QuotaInUse, Phase::Pending),
    ] {
        let case =
            Case::asked().finds_nothing().with(|it| it.observations.tried = Some((Mutation::Create, Err(error(kind)))));
        assert_eq!(case.gives(reason, Next::Requeue).phase, Some(phase));
        assert_eq!(case.requeue().retry_at, None);
    }
}

#[test]
fn back_off_doubles_up_to_a_limit() {
    for (kind, retries, most) in
        [(ErrorKind::Unclear, 3, 8.0), (ErrorKind::Unclear, 99, 60.0), (ErrorKind::Denied, 99, 300.0)]
    {
        let rest = Case::new().read(Err(error(kind))).with(|it| it.memory.retries = retries).requeue();
        assert!((0.75..=1.0).contains(&(rest.retry_at.unwrap().duration_since(at(0)).as_secs_f64() / most)));
    }
    let waiting = |until| Case::asked().with(|it| it.memory.retry_at = Some(at(until)));
    assert_eq!(waiting(5).requeue().retry_at, Some(at(5)));
    waiting(0).keeps_its_phase_and_does(Next::Get);
}

#[test]
fn an_accepted_create_that_shows_no_request_is_followed_and_never_repeated() {
    let case = |seconds, progress| {
        Case::asked()
            .finds_nothing()
            .with(|it| (it.memory.create, it.observations.operation_read) = (Some(accepted(seconds, progress)), true))
    };
    case(-599, OperationState::Running).gives(Reason::Admitting, Next::Requeue);
    case(-600, OperationState::Running).gives(Reason::Failed, Next::Requeue);
    case(-59, OperationState::Succeeded).keeps_its_phase_and_does(Next::Requeue);
    case(-60, OperationState::Succeeded).gives(Reason::Released, Next::Requeue);
    case(-59, OperationState::Forgotten).keeps_its_phase_and_does(Next::Requeue);
    let blocked =
        |seconds| case(seconds, OperationState::Running).status(&json!({"phase": "Blocked"})).decide().status.phase;
    assert_eq!([blocked(-59), blocked(-61)], [Some(Phase::Blocked), Some(Phase::Pending)]);
    case(-100, OperationState::Running).deleted(-90).gives(Reason::WaitingForCreate, Next::Requeue);
    case(-100, OperationState::Running)
        .deleted(-90)
        .with(|it| it.observations.operation_read = false)
        .gives(Reason::Deleting, GET_CREATE);
}

#[test]
fn nothing_is_asked_for_that_is_not_allowed_whole_and_free() {
    let status = Case::new().finds_nothing().gives(Reason::Requesting, CREATE);
    assert_eq!((status.observed_generation, status.intent.is_some()), (Some(3), true));
    Case::new().patch("metadata", &json!({"finalizers": null})).keeps_its_phase_and_does(Next::AddFinalizer);
    Case::new().spec(&json!({"project": "q"})).finds_nothing().gives(Reason::NotAllowed, Next::Requeue);
    Case::new().with(|it| it.policy.default_project = None).gives(Reason::NoProject, Next::Requeue);
    Case::new().with(|it| it.policy.default_project = None).deleted(0).keeps_its_phase_and_does(LET_GO);
    for spec in [json!({"spot": null}), json!({"tpu": null}), json!({"zone": null}), json!({"activeUntil": "soon"})] {
        Case::new().spec(&spec).finds_nothing().gives(Reason::Unreadable, Next::Requeue);
    }
    let parent = |parent| json!({"tpu": {"nodeSpec": [{"node": {}, "parent": parent}]}});
    Case::new().spec(&parent("projects/q/locations/z")).finds_nothing().gives(Reason::ParentMismatch, Next::Requeue);
    Case::new().spec(&parent("projects/p/locations/z")).finds_nothing().gives(Reason::Requesting, CREATE);
    let held = || Case::new().with(|it| it.view.other_claimant = Some("n/b".into()));
    held().gives(Reason::HeldByAnother, Next::Requeue);
    held().spec(&json!({"activeUntil": at(0)})).gives(Reason::Expired, LET_GO);
    Case::new().spec(&json!({"lottery": {}})).finds_nothing().gives(Reason::Unreadable, Next::Requeue);
}

#[test]
fn a_chosen_id_is_ours_only_by_proof() {
    let labelled = |case: Case, installation: Option<&str>, own: Option<bool>, now: &str, created| {
        let fingerprint = Identity::of(&from_value(case.object.clone()).unwrap(), &case.policy).unwrap().fingerprint;
        let object = own.map(|own| if own { fingerprint.into() } else { "other".into() });
        case.read(Ok(Some(RemoteResource {
            installation: installation.map(Into::into),
            object,
            ..remote(&state(now), created)
        })))
    };
    let ours = |case, now, created| labelled(case, Some("sim"), Some(true), now, created);
    ours(Case::new(), "ACCEPTED", 0).gives(Reason::Queued, Next::Requeue);
    ours(Case::new(), "CREATING", 0).gives(Reason::Admitting, Next::Requeue);
    ours(Case::new(), "SUSPENDING/USER", 0).gives(Reason::PredecessorDeleting, Next::Requeue);
    ours(Case::new(), "DELETING", 0).gives(Reason::PredecessorDeleting, Next::Requeue);
    ours(Case::new(), "SUSPENDING/SERVICE", 0).gives(Reason::Suspending, Next::Requeue);
    ours(Case::asked(), "DELETING", 0).gives(Reason::Released, Next::Requeue);
    for (installation, own) in
        [(Some("other"), Some(true)), (Some("sim"), Some(false)), (Some("sim"), None), (None, None)]
    {
        labelled(Case::new(), installation, own, "ACTIVE", 0).gives(Reason::IdTaken, Next::Requeue);
    }
    let just_accepted = || Case::asked().with(|it| it.memory.create = Some(accepted(-9, OperationState::Succeeded)));
    labelled(just_accepted(), None, None, "ACCEPTED", -8).gives(Reason::Queued, Next::Requeue);
    labelled(just_accepted(), None, None, "ACCEPTED", -5).gives(Reason::IdTaken, Next::Requeue);
    labelled(just_accepted(), Some("other"), None, "ACCEPTED", -8).gives(Reason::IdTaken, Next::Requeue);

    let running = || Case::asked().with(|it| it.memory.create = Some(accepted(-9, OperationState::Running)));
    labelled(running(), None, None, "ACCEPTED", -8).keeps_its_phase_and_does(GET_CREATE);
    labelled(running().deleted(0), None, None, "ACCEPTED", -8).gives(Reason::Deleting, GET_CREATE);

    // A namesake of the recorded request.
    let deleted = || Case::tracking("ACTIVE").deleted(-70);
    ours(deleted(), "ACTIVE", -890).gives(Reason::Deleting, DELETE);
    ours(deleted(), "ACTIVE", -870).keeps_its_phase_and_does(LET_GO);
    labelled(deleted(), None, None, "ACTIVE", -890).gives(Reason::OwnerUnknown, Next::Requeue);
    labelled(deleted(), None, None, "ACTIVE", -870).keeps_its_phase_and_does(LET_GO);
    labelled(Case::asked().deleted(-70), None, None, "ACTIVE", 0).gives(Reason::OwnerUnknown, Next::Requeue);
    labelled(Case::new().deleted(-70), None, None, "ACTIVE", 0).keeps_its_phase_and_does(LET_GO);
    assert!(labelled(Case::asked(), None, None, "ACTIVE", 0).decide().status.intent.is_some());
}

#[test]
fn a_request_is_recorded_by_its_generated_id_and_a_namesake_of_a_chosen_one_is_not_followed() {
    let status =
        Case::new().spec(&json!({"queuedResourceId": null})).finds("ACCEPTED").gives(Reason::Queued, Next::Requeue);
    assert_eq!(
        (status.name.as_deref(), status.create_time, status.intent.is_some()),
        (Some("id"), Some(at(-1000)), true)
    );
    Case::tracking("ACTIVE").read(Ok(Some(remote(&state("ACTIVE"), -5)))).gives(Reason::Released, LET_GO);
    // Another's claim on the ID never excuses an object that has one of its own.
    let contested = |case: Case| case.deleted(-99).with(|it| it.view.other_claimant = Some("n/b".into()));
    contested(Case::asked()).gives(Reason::Deleting, Next::Get);
    contested(Case::new()).keeps_its_phase_and_does(LET_GO);
    Case::new().deleted(-99).gives(Reason::Deleting, Next::Get);
}

#[test]
fn status_keeps_the_account_of_a_grant_and_the_report_on_publishing() {
    let grants = json!({"grants": [{"namespaces": ["n"], "project": "p", "impersonate": "a@p"}]});
    let granted = |case: Case| {
        case.with(|it| {
            (it.policy.config, it.view.published) = (from_value(grants.clone()).unwrap(), Some(PublishResult::Current));
        })
    };
    let status = granted(Case::new()).finds_nothing().gives(Reason::Requesting, CREATE);
    assert_eq!((status.impersonate.as_deref(), status.conditions.get("Published").is_some()), (Some("a@p"), true));
    assert_eq!(granted(Case::new()).read(Err(error(ErrorKind::Denied))).decide().status.impersonate, None);
}

#[test]
fn an_object_that_waits_for_its_turn_makes_no_call_until_something_changes() {
    let queued = |case: Case, mutation| case.with(|it| it.view.queued_for = Some(PacedCall::Mutation(mutation)));
    queued(Case::asked(), Mutation::Create).keeps_its_phase_and_does(Next::AwaitRateLimit);
    queued(Case::asked(), Mutation::Create).spec(&json!({"activeUntil": at(0)})).keeps_its_phase_and_does(Next::Get);
    queued(Case::asked(), Mutation::Create).deleted(0).gives(Reason::Deleting, Next::Get);

    let deleting = || queued(Case::tracking("ACTIVE").deleted(0), Mutation::Delete);
    deleting().listed(Some("ACTIVE"), vec![]).gives(Reason::Deleting, Next::AwaitRateLimit);
    deleting().listed(None, vec![]).gives(Reason::Deleting, Next::Get);
}

#[test]
fn a_restored_child_buys_nothing_until_its_set_wants_it() {
    let waiting = Case::asked().finds_nothing().with(|it| it.view.awaits_its_set = true);
    waiting.gives(Reason::Waiting, Next::Requeue);
    assert!(!waiting.decide().quota.keeps_its_place);
    Case::asked().in_phase(Phase::Pending, &Reason::Waiting).finds_nothing().gives(Reason::Requesting, CREATE);
}

#[test]
fn a_request_of_another_installation_is_not_adopted_when_its_labels_stop_showing() {
    let refused = || {
        let case = Case::new().spec(&json!({"management": "Adopt", "spot": null, "tpu": null}));
        case.in_phase(Phase::Blocked, &Reason::AnotherInstallation)
    };
    refused().finds("ACTIVE").gives(Reason::AnotherInstallation, Next::Requeue);
    refused().read(Err(error(ErrorKind::Denied))).gives(Reason::AnotherInstallation, Next::Requeue);
    refused().finds_nothing().gives(Reason::RequestNotFound, Next::Requeue);
}

#[test]
fn an_adopter_that_is_restored_waits_for_a_holder_from_the_same_backup() {
    let reason_if_created_at = |seconds| {
        let case = Case::new().spec(&json!({"management": "Adopt", "spot": null, "tpu": null}));
        let case = case.patch("metadata", &json!({"creationTimestamp": at(seconds)}));
        let status = case.in_phase(Phase::Blocked, &Reason::HeldByAnother).finds("ACCEPTED").decide().status;
        status.conditions.reason().cloned()
    };
    assert_eq!(reason_if_created_at(-59), Some(Reason::Settling));
    assert_eq!(reason_if_created_at(-60), Some(Reason::Queued));
}
