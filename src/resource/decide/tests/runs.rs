//! When a script is given to a TPU, when its failure counts, and when its silence does.

use super::*;
use crate::{
    agent::{message::Command, report::WorkerReport},
    api::{
        assignment::{Assignment, EndReason, Task},
        script::{ScriptState, ScriptStatus},
    },
    resource::{
        memory::ScriptFacts,
        reports::{Delivery, DeliveryResult, SliceRead},
    },
};

fn slice(health: &str) -> RemoteNode {
    let endpoints = json!([{"ipAddress": "10.0.0.1"}, {"ipAddress": "10.0.0.2"}]);
    from_value(json!({"name": "id", "queuedResource": "id", "state": "READY", "health": health, "networkEndpoints": endpoints}))
        .unwrap()
}

fn send(command: Command) -> Next {
    Next::Send { node: "id".into(), slice: 0, command }
}

fn read() -> Next {
    Next::ReadReports { node: "id".into(), workers: 2 }
}

fn idle(worker: u16, boot: &str) -> Value {
    json!({"worker": worker, "boot": boot, "time": at(0).as_second()})
}

/// A worker's report on the assignment, written at this time. Its state is `running`, `stopped` or an exit code.
fn report(worker: u16, written: i64, state: impl Into<Value>) -> Value {
    let (state, time) = (state.into(), at(written).as_second());
    let script = json!({
        "number": 1, "id": Assignment::id_for("u", 1), "task": "own", "digest": "d", "startTime": at(-3000).as_second(),
        "outputTime": time, "state": state.as_str().unwrap_or("exited"), "exitCode": state.as_u64(),
    });
    json!({"worker": worker, "boot": "b", "time": time, "assignment": script})
}

fn both(written: i64, state: impl Into<Value> + Copy) -> Vec<Value> {
    vec![report(0, written, state), report(1, written, state)]
}

impl Case {
    /// A TPU of two workers with a run of its own, which has been ACTIVE for an hour.
    fn booted() -> Self {
        let case = Self::tracking("ACTIVE").spec(&json!({"run": {"script": "train"}}));
        let case = case.patch("metadata", &json!({"uid": "u"})).status(&json!({"activeTime": at(-3600)}));
        let mut status = Status::default();
        set_phase(&mut status, Phase::Ready, &Reason::Ready, "As it was.", at(-3600));
        case.status(&json!(status)).listed(Some("ACTIVE"), vec![slice("HEALTHY")])
    }

    /// The same, whose script was assigned this long ago.
    fn assigned(seconds: i64) -> Self {
        let assignment = json!({
            "number": 1, "id": Assignment::id_for("u", 1), "tpuUid": "u", "task": "Own", "scriptDigest": "d",
            "time": at(seconds), "slices": [{"node": "id", "boots": ["b", "b"]}],
        });
        Self::booted().status(&json!({"assignment": assignment, "agent": {"runs": 1}}))
    }

    fn running() -> Self {
        Self::assigned(-3000)
    }

    /// The same TPU in a pool, where the script is a Run's.
    fn in_a_pool(self) -> Self {
        let run = json!({"assignment": {"task": "Run", "run": "r", "runUid": "r"}});
        self.spec(&json!({"run": null, "agent": true}))
            .status(&run)
            .with(|it| it.observations.is_attempt_open = Some(true))
    }

    /// A read at this time gave these reports.
    fn heard(self, seconds: i64, reports: Vec<Value>) -> Self {
        self.asked_at(
            seconds,
            Ok(reports.into_iter().map(|it| WorkerReport::parse(&it.to_string()).unwrap()).collect()),
        )
    }

    fn asked_at(self, seconds: i64, result: Result<Vec<WorkerReport>, CloudError>) -> Self {
        let read = SliceRead { node: "id".into(), workers: 2, started: at(seconds), answered: at(seconds), result };
        self.with(|case| case.memory.agent.record_read(read))
    }

    fn failed_since(self, seconds: i64) -> Self {
        self.heard(seconds, both(seconds, 1)).heard(0, both(seconds, 1))
    }

    fn run(&self) -> ScriptStatus {
        *self.decide().status.run.unwrap()
    }

    fn assignment(&self) -> Assignment {
        *self.decide().status.assignment.unwrap()
    }

    fn end(&self) -> Option<EndReason> {
        self.assignment().end.map(|end| end.reason)
    }
}

#[test]
fn no_worker_starts_alone_and_an_assignment_is_stored_before_it_is_sent() {
    Case::booted().gives(Reason::Ready, read());
    Case::booted().heard(0, vec![idle(0, "a")]).gives(Reason::Ready, Next::Requeue);
    let heard = || Case::booted().heard(0, vec![idle(0, "a"), idle(1, "b")]);
    heard().listed(Some("ACTIVE"), vec![slice("TIMEOUT")]).gives(Reason::NodeUnhealthy, Next::Requeue);
    heard().gives(Reason::Ready, Next::ReadScript(Task::Own));
    let facts = ScriptFacts { digest: "d".into(), has_secrets: false };
    let read = heard().with(|case| case.observations.script = Some((Task::Own, Ok(facts))));
    assert_eq!(read.gives(Reason::Ready, send(Command::Start)).assignment.unwrap().slices[0].boots, ["a", "b"]);
}

#[test]
fn an_object_that_is_younger_than_its_request_waits_for_its_predecessors_patch() {
    let made = |seconds| {
        let case = Case::booted().patch("metadata", &json!({"creationTimestamp": at(seconds)}));
        case.heard(0, vec![idle(0, "a"), idle(1, "b")])
    };
    made(-5).gives(Reason::Ready, Next::Requeue);
    made(-900).gives(Reason::Ready, Next::ReadScript(Task::Own));
}

#[test]
fn an_own_script_that_was_taken_up_gives_way_to_a_later_one_from_the_lost_cluster() {
    let mut reports = both(0, "running");
    for report in &mut reports {
        json_patch::merge(report, &json!({"assignment": {"number": 2, "id": "late"}}));
    }
    let found = Case::running().status(&json!({"assignment": {"id": "earlier"}}));
    assert_eq!(found.heard(0, reports).assignment().id, "late");
}

#[test]
fn a_slice_is_read_every_poll() {
    Case::running().gives(Reason::Ready, read());
    assert_eq!(Case::running().heard(-4, both(-4, "running")).requeue().deadline, Some(at(6)));
}

#[test]
fn an_idle_tpu_is_read_every_poll_only_while_a_reset_may_be_rebooting_it() {
    let next_read = |reset_time: Option<Timestamp>| {
        let case = Case::booted().spec(&json!({"run": null, "agent": true})).status(&json!({"resetTime": reset_time}));
        case.heard(-4, vec![idle(0, "a"), idle(1, "b")]).requeue().deadline
    };
    assert_eq!((next_read(None), next_read(Some(at(-5)))), (Some(at(56)), Some(at(6))));
}

#[test]
fn an_idle_tpu_that_has_just_recovered_is_read_every_poll() {
    let mut status = Status::default();
    set_phase(&mut status, Phase::Ready, &Reason::Ready, "As it was.", at(-2));
    let case = Case::booted().spec(&json!({"run": null, "agent": true})).status(&json!(status));
    let case = case.status(&json!({"agent": {"idleSince": at(-300)}}));
    assert_eq!(case.heard(-4, vec![idle(0, "a"), idle(1, "b")]).requeue().deadline, Some(at(6)));
}

#[test]
fn a_message_that_is_repeated_does_not_take_the_turn_of_a_read_that_was_due_first() {
    let sent_at = |seconds| {
        let delivery =
            Delivery { number: 1, command: Command::Start, time: at(seconds), result: DeliveryResult::Shown };
        let case = Case::assigned(-60).heard(-30, vec![idle(0, "b"), idle(1, "b")]);
        case.with(|case| case.memory.agent.record_delivery("id", delivery))
    };
    sent_at(-20).gives(Reason::Ready, read());
    sent_at(-40).gives(Reason::Ready, send(Command::Start));
}

#[test]
fn a_tpu_is_given_back_for_a_refused_script_only_if_a_try_after_the_wait_is_refused() {
    let refused_at = |seconds| {
        let result = DeliveryResult::Refused(Box::new(error(ErrorKind::Denied)));
        let delivery = Delivery { number: 1, command: Command::Start, time: at(seconds), result };
        let case = Case::assigned(-310).heard(0, vec![idle(0, "b"), idle(1, "b")]).finds("ACTIVE");
        case.with(|case| case.memory.agent.record_delivery("id", delivery)).decide()
    };
    assert_eq!(refused_at(-300).next, send(Command::Start));
    assert_eq!(refused_at(-5).status.phase, Some(Phase::Failed));
}

#[test]
fn a_failure_counts_only_once_gets_show_the_request_active_and_its_nodes_healthy() {
    assert_eq!(Case::running().failed_since(-59).requeue().deadline, Some(at(1)));
    let settled = || Case::running().failed_since(-60);
    settled().gives(Reason::Ready, Next::Get);
    assert_eq!(settled().finds("SUSPENDING/SERVICE").decide().status.phase, Some(Phase::Preempted));
    settled().finds("ACTIVE").gives(Reason::Ready, Next::GetNodes(vec!["id".into()]));
    let nodes = |read| settled().finds("ACTIVE").with(|case| case.observations.nodes = Some(read));
    nodes(Ok(vec![slice("HEALTHY")])).gives(Reason::RunFailed, DELETE);
    assert_eq!(nodes(Ok(vec![slice("TIMEOUT")])).end(), Some(EndReason::NodeUnhealthy));
    assert_eq!(nodes(Err(error(ErrorKind::Unavailable))).end(), None);
}

#[test]
fn a_reboot_of_one_worker_stops_the_others_and_a_success_stands_through_one() {
    let rebooted = |other| Case::running().heard(0, vec![idle(0, "later"), other]);
    let status = rebooted(report(1, 0, "running")).gives(Reason::Ready, send(Command::Stop));
    assert!(!status.assignment.unwrap().is_clear());
    let stopped = rebooted(report(1, 0, "stopped"));
    assert!(stopped.assignment().is_clear() && stopped.end() == Some(EndReason::Rebooted));

    let replaced =
        Case::running().heard(-10, vec![report(0, -10, 0)]).heard(0, vec![idle(0, "later"), report(1, 0, 0)]);
    assert_eq!(replaced.decide().status.phase, Some(Phase::Succeeded));
}

#[test]
fn a_read_from_before_the_assignment_or_a_report_on_another_says_nothing_of_it() {
    assert_eq!(Case::assigned(-5).heard(-6, vec![idle(0, "earlier"), idle(1, "earlier")]).end(), None);
    let mut stale = both(0, 0);
    for report in &mut stale {
        report["assignment"]["id"] = "another".into();
    }
    assert_eq!(Case::assigned(-5).heard(0, stale).end(), None);
}

#[test]
fn a_script_that_is_being_stopped_may_still_turn_out_to_have_succeeded() {
    let end = json!({"reason": "Cancelled", "message": "", "time": at(-5)});
    let stopping = || Case::running().in_a_pool().status(&json!({"assignment": {"stopTime": at(-5), "end": end}}));
    assert_eq!(stopping().heard(0, both(0, 0)).end(), Some(EndReason::Succeeded));
    assert_eq!(stopping().heard(0, vec![report(0, 0, 0), report(1, 0, "stopped")]).end(), Some(EndReason::Cancelled));
}

#[test]
fn a_tpu_that_is_deleted_stops_its_run_and_hears_the_result_first() {
    let deleted = || Case::running().in_a_pool().deleted(0).finds("ACTIVE");
    deleted().gives(Reason::Deleting, send(Command::Stop));
    let status = deleted().heard(0, both(0, 0)).gives(Reason::Deleting, DELETE);
    assert_eq!(status.assignment.unwrap().end.unwrap().reason, EndReason::Succeeded);

    let end = json!({"reason": "GivenBack", "message": "", "time": at(-125)});
    let unheard = || deleted().status(&json!({"assignment": {"stopTime": at(-125), "end": end}}));
    unheard().gives(Reason::Deleting, read());
    let status = unheard().heard(0, both(-60, "running")).gives(Reason::Deleting, DELETE);
    assert!(!status.assignment.unwrap().is_clear());
}

#[test]
fn after_an_outage_the_last_read_is_tried_again_before_the_tpu_is_deleted() {
    let end = json!({"reason": "GivenBack", "message": "", "time": at(-900)});
    let readable_since = |seconds| {
        let case = Case::running().in_a_pool().deleted(-900).finds("ACTIVE");
        case.status(&json!({"assignment": {"stopTime": at(-900), "end": end}}))
            .asked_at(-10, Err(error(ErrorKind::Unavailable)))
            .with(|it| it.memory.readable_again_at = Some(at(seconds)))
    };
    readable_since(0).gives(Reason::Deleting, read());
    readable_since(-30).gives(Reason::Deleting, DELETE);
}

#[test]
fn a_script_is_stopped_and_heard_before_the_delete_in_a_state_that_is_unknown() {
    let end = json!({"reason": "GivenBack", "message": "", "time": at(-20)});
    let status = json!({"state": {"state": "NOVEL"}, "assignment": {"stopTime": at(-20), "end": end}});
    let case = Case::running().in_a_pool().deleted(-20).finds("NOVEL").status(&status);
    case.asked_at(-5, Err(error(ErrorKind::Unavailable))).gives(Reason::Deleting, send(Command::Stop));
}

#[test]
fn a_last_read_is_tried_for_ten_minutes_only_if_its_error_may_pass() {
    let failing = |stopped: i64, kind| {
        let end = json!({"reason": "GivenBack", "message": "", "time": at(stopped)});
        let case = Case::running().in_a_pool().deleted(stopped).finds("ACTIVE");
        case.status(&json!({"assignment": {"stopTime": at(stopped), "end": end}})).asked_at(-10, Err(error(kind)))
    };
    failing(-719, ErrorKind::Unavailable).gives(Reason::Deleting, read());
    failing(-720, ErrorKind::Unavailable).gives(Reason::Deleting, DELETE);
    failing(-150, ErrorKind::Denied).gives(Reason::Deleting, DELETE);
}

#[test]
fn timeouts_stop_a_script_and_a_stall_needs_every_worker_to_be_quiet() {
    let with = |run: Value, reports| Case::running().spec(&json!({"run": run})).heard(0, reports).end();
    assert_eq!(with(json!({"timeout": "3001s"}), both(0, "running")), None);
    assert_eq!(with(json!({"timeout": "3000s"}), both(0, "running")), Some(EndReason::TimedOut));
    let quiet = |worker, seconds: i64| {
        let mut report = report(worker, 0, "running");
        report["assignment"]["outputTime"] = at(-seconds).as_second().into();
        report
    };
    assert_eq!(with(json!({"stallTimeout": "20m"}), vec![quiet(0, 2000), quiet(1, 1199)]), None);
    assert_eq!(with(json!({"stallTimeout": "20m"}), vec![quiet(0, 2000), quiet(1, 1200)]), Some(EndReason::NoOutput));
    let unlimited = Case::running().heard(0, vec![quiet(0, 1800), quiet(1, 1800)]);
    assert_eq!((unlimited.end(), unlimited.assignment().warning.unwrap().reason), (None, Reason::NoOutput));
}

#[test]
fn a_tpu_that_does_not_come_clean_is_given_back_and_the_success_stands() {
    let mut reports = both(0, 0);
    reports[1]["dirty"] = true.into();
    let status = Case::running().in_a_pool().heard(0, reports).finds("ACTIVE").gives(Reason::Failed, DELETE);
    let assignment = status.assignment.unwrap();
    assert!(assignment.verdict().unwrap().reason == EndReason::Succeeded && !assignment.is_clear());
}

#[test]
fn an_object_without_status_takes_up_what_its_agents_run() {
    let found = Case::booted().heard(0, both(0, "running"));
    assert_eq!((found.assignment().number, found.run().state), (1, ScriptState::Running));
    assert_eq!(Case::booted().heard(0, both(0, 0)).decide().status.phase, Some(Phase::Succeeded));
}

#[test]
fn an_object_that_adopts_takes_up_nothing_while_a_slice_is_missing() {
    let takes_up = |slices: Option<i32>| {
        let spec = json!({"tpu": null, "run": null, "agent": true, "management": "Adopt", "queuedResourceId": "id"});
        let case = Case::booted().spec(&spec).status(&json!({"management": "Adopt", "slices": slices}));
        case.heard(0, both(0, "running")).decide().status.assignment.is_some()
    };
    assert_eq!((takes_up(None), takes_up(Some(2))), (true, false));
}

#[test]
fn silence_is_ninety_polls_without_a_new_report_whatever_the_clock_of_the_vm_says() {
    let unchanged_since = |seconds, written| {
        Case::running().heard(seconds, both(written, "running")).heard(0, both(written, "running")).run().state
    };
    assert_eq!(unchanged_since(-899, -899), ScriptState::Running);
    assert_eq!(unchanged_since(-900, -900), ScriptState::Unknown);
    assert_eq!(unchanged_since(-900, 86_400), ScriptState::Unknown);
    let far_behind = Case::running().heard(-60, both(-3000, "running")).heard(0, both(-2940, "running"));
    assert_eq!(far_behind.run().state, ScriptState::Running);
}

#[test]
fn silence_names_its_likely_cause_and_keeps_the_tpu() {
    for (result, cause) in [(Ok(vec![]), "disableGuestAttributesAccess"), (Err(error(ErrorKind::Denied)), "said")] {
        let run = Case::booted().asked_at(0, result).gives(Reason::Ready, Next::Requeue).run.unwrap();
        assert_eq!(run.state, ScriptState::Unknown);
        assert!(run.message.as_ref().unwrap().contains(cause), "{run:?}");
    }
}

#[test]
fn a_new_leader_whose_reads_fail_leaves_the_state_as_it_was() {
    for state in [ScriptState::Running, ScriptState::Unknown] {
        let case =
            Case::running().status(&json!({"run": {"state": state}})).with(|it| it.policy.leader_since = at(-10));
        assert_eq!(case.asked_at(0, Err(error(ErrorKind::Unavailable))).run().state, state);
    }
}

#[test]
fn a_limit_waits_a_few_polls_for_the_nodes_and_for_a_read_that_works() {
    let past_limit = |case: Case, seconds| case.spec(&json!({"activeUntil": at(seconds)})).finds("ACTIVE");
    let last_seen_queued = Case::tracking("ACCEPTED").spec(&json!({"run": {"script": "train"}}));
    let just_started = past_limit(last_seen_queued, -3600).with(|it| it.policy.leader_since = at(-1));
    assert_eq!(just_started.decide().status.outcome, None);

    let unread = |seconds| past_limit(Case::running().asked_at(0, Err(error(ErrorKind::Unavailable))), seconds);
    assert_eq!(unread(-29).decide().status.outcome, None);
    assert_eq!(unread(-30).decide().status.phase, Some(Phase::Completed));
    let read = past_limit(Case::running().heard(0, both(0, "running")), -1);
    assert_eq!(read.decide().status.phase, Some(Phase::Completed));
}

#[test]
fn a_restored_object_reads_no_reports_before_it_has_seen_its_request() {
    let restored = || Case::booted().status(&json!({"observedUID": "old"})).with(|it| it.view.zone.listed = None);
    restored().gives(Reason::Ready, Next::Get);
    restored().spec(&json!({"activeUntil": at(-1)})).gives(Reason::Ready, Next::Get);
}

#[test]
fn after_a_fault_no_script_is_sent_for_a_boot_that_may_have_ended() {
    let is_idle = |reports| {
        let end = json!({"reason": "Rebooted", "message": "", "time": at(-50)});
        let last = json!({"assignment": {"end": end, "stopTime": at(-50), "clearTime": at(-50)}});
        Case::running().status(&last).heard(0, reports).decide().status.agent.unwrap().idle
    };
    assert!(!is_idle(vec![idle(0, "later"), report(1, -70, 3)]));
    assert!(is_idle(vec![idle(0, "later"), report(1, -10, 3)]));
    assert!(is_idle(vec![idle(0, "later"), idle(1, "later")]));

    let end = json!({"reason": "Rebooted", "message": "", "time": at(-2)});
    let ended =
        Case::assigned(-5).status(&json!({"assignment": {"end": end, "stopTime": at(-2), "clearTime": at(-2)}}));
    let before = |worker| json!({"worker": worker, "boot": "b", "time": at(-6).as_second()});
    assert!(!ended.heard(-6, vec![before(0), before(1)]).decide().status.agent.unwrap().idle);
}

#[test]
fn a_tpu_that_is_usable_again_is_idle_only_once_it_has_been_read_since() {
    let is_idle = |read_at| {
        let end = json!({"reason": "Succeeded", "message": "", "time": at(-50)});
        let mut status = Status::default();
        set_phase(&mut status, Phase::Ready, &Reason::Ready, "Again.", at(-3));
        let case = Case::running().spec(&json!({"run": null, "agent": true})).status(&json!(status));
        let case = case.status(&json!({"assignment": {"task": "Setup", "end": end, "clearTime": at(-50)}}));
        case.heard(read_at, vec![idle(0, "b"), idle(1, "b")]).decide().status.agent.unwrap().idle
    };
    assert!(!is_idle(-4) && is_idle(-2));
}
