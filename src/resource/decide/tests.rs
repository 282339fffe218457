//! Single decisions, for what the promises alone do not settle: which outcome, which reason, how soon.

use serde_json::{Value, from_value, json};

use super::*;
use crate::{
    cloud::error::{CloudError, ErrorKind},
    resource::memory::Look,
};

/// Seconds from the present of every test.
fn at(seconds: i64) -> Timestamp {
    Timestamp::from_second(2_000_000_000 + seconds).unwrap()
}

/// A spot request with the chosen ID `id`, under a leader that has led for a day.
struct Case {
    object: Value,
    memory: Memory,
    pass: Observations,
    around: CachedView,
    policy: Policy,
}

fn state(text: &str) -> Value {
    let (state, initiator) = text.split_once('/').map_or((text, None), |(state, by)| (state, Some(by)));
    json!({"state": state, "stateInitiator": initiator})
}

fn found(state: &Value, created: i64) -> RemoteResource {
    from_value(json!({"name": "id", "createTime": at(created), "state": state})).unwrap()
}

fn node(name: &str, state: &str) -> crate::cloud::wire::RemoteNode {
    from_value(json!({"name": name, "queuedResource": "id", "state": state, "createTime": at(-50)})).unwrap()
}

fn error(kind: ErrorKind) -> CloudError {
    CloudError::new(kind, "said")
}

fn accepted(seconds: i64, progress: Progress) -> Accepted {
    Accepted { operation: "o".into(), progress, at: at(seconds), began: None }
}

impl Case {
    fn new() -> Self {
        let spec = json!({"zone": "z", "queuedResourceId": "id", "spot": {}, "tpu": {"nodeSpec": [{"node": {}}]}});
        let metadata = json!({"name": "a", "namespace": "n", "generation": 3, "finalizers": [FINALIZER]});
        let (memory, pass, around) = Default::default();
        let object = json!({"metadata": metadata, "spec": spec});
        Self { object, memory, pass, around, policy: Policy::for_tests(at(-86_400)) }
    }

    fn asked() -> Self {
        Self::new().status(&json!({"intent": {"project": "p", "zone": "z", "queuedResourceId": "id"}}))
    }

    /// Its request was made 1,000 seconds ago, and was last seen in this state.
    fn tracking(last: &str) -> Self {
        let case = Self::asked()
            .status(&json!({"name": "id", "createTime": at(-1000), "state": state(last), "phase": "Queued"}));
        let running = json!({"activeTime": at(-100), "phase": "Ready", "nodes": [{"name": "id", "state": "READY"}]});
        if last == "ACTIVE" { case.status(&running) } else { case }
    }

    fn patch(mut self, part: &str, patch: &Value) -> Self {
        json_patch::merge(&mut self.object, &json!({part: patch}));
        self
    }

    fn spec(self, patch: &Value) -> Self {
        self.patch("spec", patch)
    }

    fn status(self, patch: &Value) -> Self {
        self.patch("status", patch)
    }

    fn deleted(self, seconds: i64) -> Self {
        self.patch("metadata", &json!({"deletionTimestamp": at(seconds)}))
    }

    fn with(mut self, change: impl FnOnce(&mut Self)) -> Self {
        change(&mut self);
        self
    }

    fn looked(self, found: Result<Option<RemoteResource>, CloudError>) -> Self {
        self.with(|case| case.pass.look = Some(Look { started: at(0), found }))
    }

    fn sees(self, now: &str) -> Self {
        self.looked(Ok(Some(found(&state(now), -1000))))
    }

    fn sees_nothing(self) -> Self {
        self.looked(Ok(None))
    }

    fn listed(self, now: Option<&str>, nodes: Vec<crate::cloud::wire::RemoteNode>) -> Self {
        let entry = Entry { request: now.map(|it| found(&state(it), -1000)), nodes: Some(nodes) };
        self.with(|case| case.around.zone.listed = Some((at(-1), entry.into())))
    }

    fn decide(&self) -> Decision {
        let object: QueuedResource = from_value(self.object.clone()).unwrap();
        let observed = Observed { memory: &self.memory, pass: &self.pass, around: &self.around };
        decide(&object, Identity::of(&object, &self.policy).as_ref(), observed, &self.policy, at(0))
    }

    /// The reason that status gives, and the next step without its details.
    #[track_caller]
    fn gives(&self, reason: &str, next: &str) -> Status {
        let decision = self.decide();
        let shown = decision.status.conditions.leading().map_or("", |it| &it.reason);
        let step = if let Next::Rest(_) = decision.next { "Rest".into() } else { format!("{:?}", decision.next) };
        assert_eq!((shown, step.as_str()), (reason, next));
        decision.status
    }

    fn rest(&self) -> Rest {
        let Next::Rest(rest) = self.decide().next else { panic!("it does not rest") };
        rest
    }

    fn synced(&self) -> Option<bool> {
        self.decide().status.conditions.get(SYNCED).map(crate::api::conditions::Condition::holds)
    }
}

const CREATE: &str = "Change(Create)";
const DELETE: &str = "Change(Delete)";
const LET_GO: &str = "RemoveFinalizer";

#[test]
fn each_end_has_its_outcome() {
    for (last, now, reason, next) in [
        ("ACTIVE", "SUSPENDING/SERVICE", "Preempted", "Rest"),
        ("ACTIVE", "SUSPENDING/USER", "Released", "Rest"),
        ("ACTIVE", "SUSPENDING", "NotActive", "Rest"),
        ("ACTIVE", "DELETING", "Released", "Rest"),
        ("PROVISIONING", "SUSPENDING/SERVICE", "Suspending", "Rest"),
        ("PROVISIONING", "SUSPENDING/USER", "Released", "Rest"),
        ("SUSPENDING/SERVICE", "SUSPENDED/SERVICE", "Preempted", DELETE),
        ("SUSPENDING/SERVICE", "DELETING", "Preempted", "Rest"),
        ("SUSPENDING", "DELETING", "Released", "Rest"),
        ("ACCEPTED/SERVICE", "DELETING", "Released", "Rest"),
        ("ACCEPTED", "FAILED", "Failed", DELETE),
        ("ACCEPTED", "NOVEL", "UnknownState", "Rest"),
        ("ACCEPTED", "WAITING_FOR_RESOURCES", "Queued", "Rest"),
        ("ACCEPTED", "PROVISIONING", "Provisioning", "Rest"),
    ] {
        Case::tracking(last).sees(now).gives(reason, next);
    }
    let provisioning = Case::tracking("PROVISIONING").status(&json!({"phase": "Provisioning"}));
    assert_eq!(provisioning.sees("NOVEL").decide().status.phase, Some(Phase::Provisioning));
}

#[test]
fn a_failure_is_an_expiry_only_in_the_queue_and_after_the_deadline() {
    for (last, patience, code, reason) in [
        ("ACCEPTED", "1000s", 8, "Expired"),
        ("ACCEPTED", "1010s", 8, "NoCapacity"),
        ("ACCEPTED", "1000s", 3, "Rejected"),
        ("PROVISIONING", "1000s", 14, "Failed"),
    ] {
        let failed = json!({"state": "FAILED", "failedData": {"error": {"code": code, "message": "said"}}});
        let case = Case::tracking(last).spec(&json!({"queueingPolicy": {"validUntilDuration": patience}}));
        let message = case.looked(Ok(Some(found(&failed, -1000)))).gives(reason, DELETE).message.unwrap();
        assert!(message.starts_with("said.") && !message.contains("will try again"), "{message}");
    }
}

#[test]
fn a_run_is_complete_only_if_it_can_have_lasted_its_duration() {
    let flex = |last, run| {
        Case::tracking(last).spec(&json!({"runDuration": {"maxRunDuration": run}})).sees("SUSPENDED/SERVICE")
    };
    let restarted = |case: &mut Case| case.policy.leader_since = at(-5);
    flex("ACTIVE", "100s").gives("Completed", DELETE);
    flex("ACTIVE", "110s").gives("Preempted", DELETE);
    flex("ACCEPTED", "20s").gives("Completed", DELETE);
    flex("ACCEPTED", "500s").gives("Preempted", DELETE);
    flex("ACCEPTED", "500s").with(restarted).gives("Completed", DELETE);
    flex("SUSPENDING/SERVICE", "500s").with(restarted).gives("Preempted", DELETE);

    let while_queued = |case: Case| case.sees_nothing().decide().status.outcome.unwrap().while_queued;
    assert_eq!(while_queued(Case::tracking("ACCEPTED")), Some(true));
    assert_eq!(while_queued(Case::tracking("ACCEPTED").with(restarted)), None);
    assert_eq!(while_queued(Case::tracking("PROVISIONING")), None);
}

#[test]
fn a_limit_ends_a_request_when_it_is_due_and_after_a_get() {
    let limited = |spec| Case::tracking("ACTIVE").spec(&spec);
    assert_eq!(limited(json!({"maxActiveDuration": "101s"})).sees("ACTIVE").rest().deadline, Some(at(1)));
    limited(json!({"maxActiveDuration": "100s"})).gives("", "Look");
    let both = limited(json!({"maxActiveDuration": "100s", "activeUntil": at(9)}));
    assert!(both.sees("ACTIVE").gives("Completed", DELETE).message.unwrap().contains("maxActiveDuration"));
    let until = json!({"activeUntil": at(0), "maxActiveDuration": "1h"});
    assert!(limited(until.clone()).sees("ACTIVE").gives("Completed", DELETE).message.unwrap().contains("activeUntil"));
    Case::tracking("ACCEPTED").spec(&until).sees("ACCEPTED").gives("Expired", DELETE);
    Case::tracking("ACCEPTED").spec(&until).sees("ACTIVE").gives("Completed", DELETE);
    Case::new().spec(&until).sees_nothing().gives("Expired", LET_GO);

    let closed = json!({"queueingPolicy": {"validUntilTime": at(0)}});
    Case::new().spec(&closed).sees_nothing().gives("Expired", LET_GO);
    let admitting = Case::asked().spec(&closed).with(|it| it.memory.create = Some(accepted(-1, Progress::Running)));
    admitting.sees_nothing().gives("", "ReadOperation(Create)");
}

#[test]
fn each_refusal_of_a_create_has_its_consequence() {
    for (kind, reason, phase, most_seconds) in [
        (ErrorKind::NoCapacity, "NoCapacity", Phase::NoCapacity, 60),
        (ErrorKind::Failed, "Failed", Phase::Failed, 60),
        (ErrorKind::WrongState, "Rejected", Phase::Rejected, 60),
        (ErrorKind::Exists, "AlreadyExists", Phase::Blocked, 5),
        (ErrorKind::NoQuota, "NoQuota", Phase::Blocked, 5),
        (ErrorKind::QuotaInUse, "QuotaInUse", Phase::Pending, 1),
    ] {
        let case = Case::asked().sees_nothing().with(|it| it.pass.tried = Some((Mutation::Create, Err(error(kind)))));
        assert_eq!(case.gives(reason, "Rest").phase, Some(phase));
        let delay = case.rest().retry_at.unwrap().duration_since(at(0)).as_secs_f64() / f64::from(most_seconds);
        assert!((0.75..=1.0).contains(&delay), "{kind:?}: {delay}");
    }
}

#[test]
fn back_off_doubles_up_to_a_limit_and_only_freed_quota_cuts_it_short() {
    for (kind, retries, most) in
        [(ErrorKind::Unclear, 3, 8.0), (ErrorKind::Unclear, 99, 60.0), (ErrorKind::Denied, 99, 300.0)]
    {
        let rest = Case::new().looked(Err(error(kind))).with(|it| it.memory.retries = retries).rest();
        assert!((0.75..=1.0).contains(&(rest.retry_at.unwrap().duration_since(at(0)).as_secs_f64() / most)));
    }
    let waiting = |until| {
        Case::asked().with(|it| (it.memory.retry_at, it.memory.quota_full_at) = (Some(at(until)), Some(at(-9))))
    };
    assert_eq!(waiting(5).with(|it| it.around.quota_freed_at = Some(at(-10))).rest().retry_at, Some(at(5)));
    waiting(5).with(|it| it.around.quota_freed_at = Some(at(-8))).gives("", "Look");
    waiting(0).gives("", "Look");
}

#[test]
fn an_accepted_create_that_shows_no_request_is_followed_and_never_repeated() {
    let case = |seconds, progress| {
        Case::asked()
            .sees_nothing()
            .with(|it| (it.memory.create, it.pass.operation_read) = (Some(accepted(seconds, progress)), true))
    };
    case(-599, Progress::Running).gives("Admitting", "Rest");
    case(-600, Progress::Running).gives("Failed", "Rest");
    case(-59, Progress::Succeeded).gives("Admitting", "Rest");
    case(-60, Progress::Succeeded).gives("Released", "Rest");
    case(-59, Progress::Forgotten).gives("Admitting", "Rest");
    let blocked = |seconds| case(seconds, Progress::Running).status(&json!({"phase": "Blocked"})).decide().status.phase;
    assert_eq!([blocked(-59), blocked(-61)], [Some(Phase::Blocked), Some(Phase::Pending)]);
    case(-100, Progress::Running).deleted(-90).gives("WaitingForCreate", "Rest");
    case(-100, Progress::Running)
        .deleted(-90)
        .with(|it| it.pass.operation_read = false)
        .gives("Deleting", "ReadOperation(Create)");
}

#[test]
fn nothing_is_asked_for_that_is_not_allowed_whole_and_free() {
    let status = Case::new().sees_nothing().gives("Requesting", CREATE);
    assert_eq!((status.observed_generation, status.intent.is_some()), (Some(3), true));
    Case::new().patch("metadata", &json!({"finalizers": null})).gives("", "AddFinalizer");
    Case::new().spec(&json!({"project": "q"})).sees_nothing().gives("NotAllowed", "Rest");
    Case::new().with(|it| it.policy.default_project = None).gives("NoProject", "Rest");
    Case::new().with(|it| it.policy.default_project = None).deleted(0).gives("", LET_GO);
    for spec in [json!({"spot": null}), json!({"tpu": null}), json!({"zone": null}), json!({"activeUntil": "soon"})] {
        Case::new().spec(&spec).sees_nothing().gives("Unreadable", "Rest");
    }
    let parent = |parent| json!({"tpu": {"nodeSpec": [{"node": {}, "parent": parent}]}});
    Case::new().spec(&parent("projects/q/locations/z")).sees_nothing().gives("ParentMismatch", "Rest");
    Case::new().spec(&parent("projects/p/locations/z")).sees_nothing().gives("Requesting", CREATE);
    let held = || Case::new().with(|it| it.around.holder = Some("n/b".into()));
    held().gives("HeldByAnother", "Rest");
    held().spec(&json!({"activeUntil": at(0)})).gives("Expired", LET_GO);
    Case::asked().status(&json!({"outcome": {"reason": "Novel"}})).sees_nothing().gives("Failed", "Rest");
}

#[test]
fn a_chosen_id_is_ours_only_by_proof() {
    let labelled = |case: Case, installation: Option<&str>, own: Option<bool>, now: &str, created| {
        let fingerprint = Identity::of(&from_value(case.object.clone()).unwrap(), &case.policy).unwrap().fingerprint;
        let object = own.map(|own| if own { fingerprint.into() } else { "other".into() });
        case.looked(Ok(Some(RemoteResource {
            installation: installation.map(Into::into),
            object,
            ..found(&state(now), created)
        })))
    };
    let ours = |case, now, created| labelled(case, Some("sim"), Some(true), now, created);
    ours(Case::new(), "ACCEPTED", 0).gives("Queued", "Rest");
    ours(Case::new(), "CREATING", 0).gives("Admitting", "Rest");
    ours(Case::new(), "SUSPENDING/USER", 0).gives("PredecessorDeleting", "Rest");
    ours(Case::new(), "DELETING", 0).gives("PredecessorDeleting", "Rest");
    ours(Case::new(), "SUSPENDING/SERVICE", 0).gives("Suspending", "Rest");
    ours(Case::asked(), "DELETING", 0).gives("Released", "Rest");
    for (installation, own) in
        [(Some("other"), Some(true)), (Some("sim"), Some(false)), (Some("sim"), None), (None, None)]
    {
        labelled(Case::new(), installation, own, "ACTIVE", 0).gives("IdTaken", "Rest");
    }
    let just_accepted = || Case::asked().with(|it| it.memory.create = Some(accepted(-9, Progress::Succeeded)));
    labelled(just_accepted(), None, None, "ACCEPTED", -8).gives("Queued", "Rest");
    labelled(just_accepted(), None, None, "ACCEPTED", -5).gives("IdTaken", "Rest");
    labelled(just_accepted(), Some("other"), None, "ACCEPTED", -8).gives("IdTaken", "Rest");

    let running = || Case::asked().with(|it| it.memory.create = Some(accepted(-9, Progress::Running)));
    labelled(running(), None, None, "ACCEPTED", -8).gives("", "ReadOperation(Create)");
    labelled(running().deleted(0), None, None, "ACCEPTED", -8).gives("Deleting", "ReadOperation(Create)");

    // A namesake of the recorded request.
    let deleted = || Case::tracking("ACTIVE").deleted(-70);
    ours(deleted(), "ACTIVE", -890).gives("Deleting", DELETE);
    ours(deleted(), "ACTIVE", -870).gives("", LET_GO);
    labelled(deleted(), None, None, "ACTIVE", -890).gives("OwnerUnknown", "Rest");
    labelled(deleted(), None, None, "ACTIVE", -870).gives("", LET_GO);
    labelled(Case::asked().deleted(-70), None, None, "ACTIVE", 0).gives("OwnerUnknown", "Rest");
    labelled(Case::new().deleted(-70), None, None, "ACTIVE", 0).gives("", LET_GO);
    assert!(labelled(Case::asked(), None, None, "ACTIVE", 0).decide().status.intent.is_some());
}

#[test]
fn absence_counts_only_once_nothing_can_be_on_its_way() {
    let gone = || Case::tracking("ACTIVE").deleted(0).sees_nothing();
    gone().gives("", LET_GO);
    gone().with(|it| it.memory.create = Some(accepted(-1, Progress::Running))).gives("", LET_GO);
    for case in [
        gone().with(|it| it.memory.unclear_at = Some(at(-59))),
        gone().with(|it| it.policy.leader_since = at(-59)),
        gone().status(&json!({"createTime": at(-59)})),
        Case::asked().deleted(-60).sees_nothing(),
    ] {
        assert_eq!(case.gives("Settling", "Rest").state, None);
        assert_eq!(case.rest().retry_at, Some(at(1)));
    }
    let unreadable = |case: Case, kind| case.deleted(-99).looked(Err(error(kind)));
    unreadable(Case::new(), ErrorKind::UnknownZone).gives("", LET_GO);
    unreadable(Case::new().spec(&json!({"project": "q"})), ErrorKind::Denied).gives("", LET_GO);
    unreadable(Case::new().spec(&json!({"project": "q"})), ErrorKind::Unclear).gives("Deleting", "Rest");
    unreadable(Case::new(), ErrorKind::Denied).gives("PermissionDenied", "Rest");
    unreadable(Case::asked(), ErrorKind::UnknownZone).gives("ZoneUnavailable", "Rest");
    unreadable(Case::asked(), ErrorKind::Unclear)
        .with(|it| it.memory.failed_looks = 3)
        .gives("CloudUnavailable", "Rest");
}

#[test]
fn a_delete_is_sent_when_google_can_take_it_and_its_refusal_is_shown() {
    let deleted = |now| Case::tracking("ACTIVE").deleted(0).sees(now);
    let refused = |now, kind| deleted(now).with(|it| it.memory.delete_refusal = Some(error(kind)));
    deleted("SUSPENDING").gives("Deleting", "Rest");
    refused("PROVISIONING", ErrorKind::WrongState).gives("WaitingForProvisioning", DELETE);
    refused("ACTIVE", ErrorKind::Denied).gives("PermissionDenied", DELETE);
    refused("DELETING", ErrorKind::Denied).gives("Deleting", "Rest");
    refused("DELETING", ErrorKind::Failed).gives("CloudUnavailable", "Rest");
    let running = || deleted("ACTIVE").with(|it| it.memory.delete = Some(accepted(-5, Progress::Running)));
    running().gives("Deleting", "ReadOperation(Delete)");
    running().with(|it| it.pass.operation_read = true).gives("Deleting", "Rest");
    deleted("ACTIVE").spec(&json!({"deletionPolicy": "Retain"})).gives("", LET_GO);
    let shared = json!({"finalizers": [FINALIZER, "other"]});
    deleted("ACTIVE").spec(&json!({"deletionPolicy": "Retain"})).patch("metadata", &shared).gives("Deleting", LET_GO);

    let backing_off =
        |last, now| Case::tracking(last).deleted(0).listed(now, vec![]).with(|it| it.memory.retry_at = Some(at(9)));
    backing_off("ACTIVE", Some("ACTIVE")).gives("Deleting", "Rest");
    backing_off("FAILED", Some("DELETING")).gives("Deleting", "Rest");
    backing_off("ACTIVE", Some("DELETING")).gives("Deleting", "Look");
    backing_off("FAILED", Some("ACTIVE")).gives("Deleting", "Look");
    backing_off("FAILED", None).gives("Deleting", "Look");
    assert_eq!(Case::tracking("FAILED").deleted(0).sees("DELETING").decide().status.state.unwrap().state, "FAILED");
}

#[test]
fn a_list_is_believed_only_going_forward_and_only_if_it_is_news() {
    let ready = || vec![node("id", "READY")];
    Case::tracking("ACCEPTED").listed(Some("ACTIVE"), ready()).gives("Ready", "Rest");
    Case::tracking("ACCEPTED").listed(Some("ACTIVE"), vec![]).gives("WaitingForNodes", "Rest");
    Case::tracking("ACCEPTED")
        .listed(Some("ACTIVE"), ready())
        .with(|it| it.memory.touched_at = Some(at(-1)))
        .gives("", "Rest");
    for now in [None, Some("PROVISIONING"), Some("NOVEL"), Some("SUSPENDED"), Some("ACTIVE/USER")] {
        Case::tracking("ACTIVE").listed(now, ready()).gives("", "Look");
    }
    Case::tracking("ACTIVE").listed(Some("ACTIVE"), vec![node("id", "REPAIRING")]).gives("NodeUnhealthy", "Rest");
    let gap = || Case::tracking("ACTIVE").listed(Some("ACTIVE"), vec![]);
    gap().gives("Ready", "LookAtNodes([\"id\"])");
    gap().with(|it| it.pass.nodes = Some(Ok(ready()))).gives("Ready", "Rest");
    let strangers = crate::cloud::wire::RemoteNode { request: "other".into(), ..node("id", "READY") };
    gap().with(|it| it.pass.nodes = Some(Ok(vec![strangers]))).gives("NodeMissing", "Rest");

    let unreadable = |now| Case::tracking("ACTIVE").listed(now, ready()).looked(Err(error(ErrorKind::Unclear)));
    assert!(unreadable(Some("SUSPENDED")).gives("NotActive", "Rest").nodes.is_empty());
    unreadable(Some("ACTIVE")).gives("", "Rest");
    assert_eq!(
        [2, 3].map(|count| unreadable(None).with(|it| it.memory.failed_looks = count).synced()),
        [None, Some(false)]
    );
    let failing =
        |count| Case::tracking("ACTIVE").with(|it| it.around.zone.failing = Some((error(ErrorKind::Unclear), count)));
    assert_eq!(
        [failing(2).synced(), failing(3).synced(), Case::tracking("ACTIVE").synced()],
        [None, Some(false), None]
    );
    assert_eq!(Case::tracking("ACTIVE").sees("ACTIVE").synced(), Some(true));
}

#[test]
fn a_reset_needs_a_new_value_a_running_tpu_and_a_fresh_proof() {
    let annotated =
        |last| Case::tracking(last).patch("metadata", &json!({"annotations": {crate::api::RESET_ANNOTATION: "1"}}));
    annotated("ACTIVE").gives("", "Look");
    let seen = json!({"seenResets": annotated("ACTIVE").sees("ACTIVE").gives("Ready", "Change(Reset)").seen_resets});
    annotated("ACTIVE").status(&seen).sees("ACTIVE").gives("Ready", "Rest");
    let owed = || annotated("ACTIVE").status(&seen).sees("ACTIVE").with(|it| it.memory.reset_owed = true);
    owed().gives("Ready", "Change(Reset)");
    owed().with(|it| it.pass.tried = Some((Mutation::Reset, Ok(())))).gives("Ready", "Rest");
    assert_eq!(annotated("ACCEPTED").sees("ACTIVE").gives("WaitingForNodes", "Rest").seen_resets.len(), 1);
}

#[test]
fn a_request_may_wait_for_a_year() {
    let year = -365 * 86_400;
    let case = Case::tracking("WAITING_FOR_RESOURCES").status(&json!({"createTime": at(year)}));
    let case = case.patch("metadata", &json!({"creationTimestamp": at(year)}));
    let case = case.looked(Ok(Some(found(&state("WAITING_FOR_RESOURCES"), year))));
    case.gives("Queued", "Rest");
    assert_eq!(case.rest(), Rest { watch: true, ..Rest::default() });
}

#[test]
fn a_request_is_recorded_by_its_generated_id_and_a_namesake_of_a_chosen_one_is_not_followed() {
    let status = Case::new().spec(&json!({"queuedResourceId": null})).sees("ACCEPTED").gives("Queued", "Rest");
    assert_eq!(
        (status.name.as_deref(), status.create_time, status.intent.is_some()),
        (Some("id"), Some(at(-1000)), true)
    );
    Case::tracking("ACTIVE").looked(Ok(Some(found(&state("ACTIVE"), -5)))).gives("Released", LET_GO);
    // Another's claim on the ID never excuses an object that has one of its own.
    let contested = |case: Case| case.deleted(-99).with(|it| it.around.holder = Some("n/b".into()));
    contested(Case::asked()).gives("Deleting", "Look");
    contested(Case::new()).gives("", LET_GO);
    Case::new().deleted(-99).gives("Deleting", "Look");
}

#[test]
fn status_keeps_the_account_of_a_grant_and_the_report_on_publishing() {
    let grants = json!({"grants": [{"namespaces": ["n"], "project": "p", "impersonate": "a@p"}]});
    let granted = |case: Case| {
        case.with(|it| {
            (it.policy.config, it.around.published) =
                (from_value(grants.clone()).unwrap(), Some(PublishResult::Current));
        })
    };
    let status = granted(Case::new()).sees_nothing().gives("Requesting", CREATE);
    assert_eq!((status.impersonate.as_deref(), status.conditions.get("Published").is_some()), (Some("a@p"), true));
    assert_eq!(granted(Case::new()).looked(Err(error(ErrorKind::Denied))).decide().status.impersonate, None);
}

#[test]
fn a_deadline_wakes_only_an_object_that_it_can_still_end_and_jitter_spreads_retries() {
    let until = |seconds| Case::tracking("ACTIVE").spec(&json!({"activeUntil": at(seconds)}));
    assert_eq!(until(9).deleted(0).sees("SUSPENDING").rest().deadline, None);
    // Or it would be woken without pause for as long as Google cannot be read.
    assert_eq!(until(0).looked(Err(error(ErrorKind::Unclear))).rest().deadline, None);
    let retry = |name| {
        Case::tracking("ACTIVE")
            .patch("metadata", &json!({"name": name}))
            .looked(Err(error(ErrorKind::Unclear)))
            .rest()
            .retry_at
            .unwrap()
    };
    let retries = ["a", "b", "c", "d"].map(retry);
    assert!(retries.iter().all(|time| (375..=500).contains(&time.duration_since(at(0)).as_millis())));
    assert!(retries.iter().any(|time| *time != retries[0]));
}

#[test]
fn ready_needs_every_slice() {
    let pair = json!({"tpu": {"nodeSpec": [{"node": {}, "multisliceParams": {"nodeCount": 2}}]}});
    let case = |nodes| Case::tracking("ACCEPTED").spec(&pair).listed(Some("ACTIVE"), nodes);
    case(vec![node("id-0", "READY")]).gives("WaitingForNodes", "Rest");
    case(vec![node("id-0", "READY"), node("id-1", "READY")]).gives("Ready", "Rest");
}

#[test]
fn a_read_that_keeps_failing_is_reported_anew_only_for_another_reason() {
    let failing = |kind, text| {
        Case::tracking("ACTIVE").with(|it| it.around.zone.failing = Some((CloudError::new(kind, text), 3)))
    };
    let first = failing(ErrorKind::Unclear, "500").decide().status;
    let next = |kind| failing(kind, "other words").status(&json!(first)).decide().status;
    assert_eq!(next(ErrorKind::Unclear), first);
    assert_eq!(next(ErrorKind::Denied).conditions.get(SYNCED).unwrap().reason, "PermissionDenied");
}

#[test]
fn the_nodes_of_an_earlier_namesake_do_not_make_it_ready() {
    let case = Case::asked()
        .spec(&json!({"queuedResourceId": null}))
        .with(|it| it.memory.create = Some(accepted(-1, Progress::Succeeded)));
    let case = case.listed(Some("ACTIVE"), vec![node("id", "READY")]).looked(Ok(Some(found(&state("ACTIVE"), -1))));
    assert!(case.gives("WaitingForNodes", "Rest").nodes.is_empty());
}
