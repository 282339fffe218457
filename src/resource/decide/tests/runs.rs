//! When a run's failure counts, and when its silence does.

use super::*;
use crate::{
    api::script::{ScriptState, ScriptStatus},
    resource::reports::SliceRead,
};

fn slice(health: &str) -> RemoteNode {
    let endpoints = json!([{"ipAddress": "10.0.0.1"}]);
    from_value(json!({"name": "id", "queuedResource": "id", "state": "READY", "health": health, "networkEndpoints": endpoints}))
        .unwrap()
}

impl Case {
    /// A run on one worker, which has been ACTIVE for an hour.
    fn running() -> Self {
        let case = Self::tracking("ACTIVE").spec(&json!({"run": {"script": "train"}}));
        case.status(&json!({"activeTime": at(-3600)})).listed(Some("ACTIVE"), vec![slice("HEALTHY")])
    }

    /// A read at this time gave these reports.
    fn heard(self, seconds: i64, result: Result<Value, CloudError>) -> Self {
        let result = result.map(|reports| from_value(reports).unwrap());
        let read = SliceRead { node: "id".into(), workers: 1, started: at(seconds), answered: at(seconds), result };
        self.with(|case| case.memory.run.record(&read, String::new()))
    }

    fn failed_since(self, seconds: i64) -> Self {
        self.heard(seconds, Ok(reports(seconds, Some(1)))).heard(0, Ok(reports(seconds, Some(1))))
    }

    fn run(&self) -> ScriptStatus {
        *self.decide().status.run.unwrap()
    }
}

fn reports(written: i64, exit_code: Option<u8>) -> Value {
    json!([{"worker": 0, "startTime": at(-3600).as_second(), "time": at(written).as_second(), "exitCode": exit_code}])
}

#[test]
fn a_slice_is_read_every_second_poll() {
    Case::running().gives(Reason::Ready, Next::ReadReports { node: "id".into(), workers: 1 });
    assert_eq!(Case::running().heard(-5, Ok(reports(-5, None))).requeue().deadline, Some(at(15)));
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
    for doubt in [Ok(vec![slice("TIMEOUT")]), Ok(vec![]), Err(error(ErrorKind::Unavailable))] {
        nodes(doubt).gives(Reason::Ready, Next::Requeue);
    }
}

#[test]
fn a_failure_whose_report_has_gone_does_not_count() {
    let case = Case::running().failed_since(-600).heard(0, Ok(json!([])));
    case.finds("ACTIVE").gives(Reason::Ready, Next::Requeue);
}

#[test]
fn silence_is_ninety_polls_without_a_new_report_whatever_the_clock_of_the_vm_says() {
    let unchanged_since = |seconds, written| {
        Case::running().heard(seconds, Ok(reports(written, None))).heard(0, Ok(reports(written, None))).run().state
    };
    assert_eq!(unchanged_since(-899, -899), ScriptState::Running);
    assert_eq!(unchanged_since(-900, -900), ScriptState::Unknown);
    assert_eq!(unchanged_since(-900, 86_400), ScriptState::Unknown);
    let far_behind = Case::running().heard(-60, Ok(reports(-3000, None))).heard(0, Ok(reports(-2940, None)));
    assert_eq!(far_behind.run().state, ScriptState::Running);
}

#[test]
fn silence_names_its_likely_cause_and_keeps_the_tpu() {
    for (result, cause) in [(Ok(json!([])), "disableGuestAttributesAccess"), (Err(error(ErrorKind::Denied)), "said")] {
        let run = Case::running().heard(0, result).gives(Reason::Ready, Next::Requeue).run.unwrap();
        assert_eq!(run.state, ScriptState::Unknown);
        assert!(run.message.as_ref().unwrap().contains(cause), "{run:?}");
    }
}

#[test]
fn a_new_leader_whose_reads_fail_leaves_the_state_as_it_was() {
    for state in [ScriptState::Running, ScriptState::Unknown] {
        let case =
            Case::running().status(&json!({"run": {"state": state}})).with(|it| it.policy.leader_since = at(-10));
        assert_eq!(case.heard(0, Err(error(ErrorKind::Unavailable))).run().state, state);
    }
}

#[test]
fn a_limit_waits_a_few_polls_for_the_nodes_and_for_a_read_that_works() {
    let past_limit = |case: Case, seconds| case.spec(&json!({"activeUntil": at(seconds)})).finds("ACTIVE");
    let last_seen_queued = Case::tracking("ACCEPTED").spec(&json!({"run": {"script": "train"}}));
    let just_started = past_limit(last_seen_queued, -3600).with(|it| it.policy.leader_since = at(-1));
    assert_eq!(just_started.decide().status.outcome, None);

    let unread = |seconds| past_limit(Case::running().heard(0, Err(error(ErrorKind::Unavailable))), seconds);
    assert_eq!(unread(-29).decide().status.outcome, None);
    assert_eq!(unread(-30).decide().status.phase, Some(Phase::Completed));
    let read = past_limit(Case::running().heard(0, Ok(reports(0, None))), -1);
    assert_eq!(read.decide().status.phase, Some(Phase::Completed));
}
