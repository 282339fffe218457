use super::*;

fn served_by_a_fallback() -> Story {
    let mut story =
        Story::new(&json!({"wait": {"timeout": "0s", "onTimeout": "FallBackToOnDemand", "returnAfter": "100s"}}));
    story.child_becomes(1, Phase::Queued).child_becomes(2, Phase::Ready).finish_deletions();
    story.has(Ready, &[on_demand(2, "a")]).status_has("/fallbackReplicas", 1);
    story
}

fn surging(replicas: i64) -> Story {
    let mut story = Story::new(&json!({"replicas": replicas, "updateStrategy": {"type": "Surge"}}));
    for serial in 1..=replicas {
        story.child_becomes(serial, Phase::Ready);
    }
    story.edit_template();
    story
}

#[test]
fn a_fallback_serves_until_a_cheaper_tpu_is_ready() {
    let mut story = served_by_a_fallback();
    story.is_requeued_at(100).advance_to(100).child_becomes(3, Phase::Queued);
    story
        .advance_to(9000)
        .has(Ready, &[on_demand(2, "a"), spot(3, "a")])
        .message_contains("until a cheaper TPU is Ready");
    story.child_becomes(3, Phase::Ready).has(Ready, &[spot(3, "a")]).status_has("/fallbackReplicas", Value::Null);
}

#[test]
fn a_return_that_fails_costs_no_requeue_and_is_tried_again() {
    let mut story = served_by_a_fallback();
    story.edit(&json!({"requeue": {"limit": 0}})).advance_to(100).child_becomes(3, Phase::NoCapacity);
    story.is_requeued_at(110).advance_to(110).has(Ready, &[on_demand(2, "a"), spot(4, "a")]).status_has("/requeues", 0);
}

#[test]
fn a_return_is_cancelled_with_its_field() {
    let mut story = served_by_a_fallback();
    story.advance_to(100).child_becomes(3, Phase::Queued);
    story.edit(&json!({"wait": {"returnAfter": null}})).has(Ready, &[on_demand(2, "a")]);
}

#[test]
fn the_open_attempt_replaces_a_tpu_that_is_lost_and_only_then_does_the_timeout_run() {
    let mut story = surging(1);
    story.edit(&json!({"wait": {"timeout": "60s"}})).child_becomes(2, Phase::Queued);
    story.advance_to(1000).has(Ready, &[spot(1, "a"), spot(2, "a")]);
    story.child_becomes(1, Phase::Preempted).has(Waiting, &[spot(2, "a")]).is_requeued_at(1060);
}

#[test]
fn surge_replaces_one_replica_at_a_time_and_stays_ready() {
    let mut story = surging(2);
    story.has(Ready, &[spot(1, "a"), spot(2, "a"), spot(3, "a")]).status_has("/updatedReplicas", 0);
    story.child_becomes(3, Phase::Ready).has(Ready, &[spot(2, "a"), spot(3, "a"), spot(4, "a")]);
    story.child_becomes(4, Phase::Ready).has(Ready, &[spot(3, "a"), spot(4, "a")]).status_has("/updatedReplicas", 2);
}

#[test]
fn a_template_that_google_rejects_leaves_the_old_tpu_serving() {
    let mut story = surging(1);
    story.child_becomes(2, Phase::Rejected).advance_to(9000).has(Ready, &[spot(1, "a"), spot(2, "a")]);
    story.edit_template().has(Ready, &[spot(1, "a"), spot(3, "a")]);
}

#[test]
fn two_tpus_at_once_count_once_against_the_budget() {
    let mut story = surging(1);
    story.edit(&json!({"maxActiveDuration": "100s"})).advance_to(20).child_becomes(2, Phase::Unhealthy);
    story
        .advance_to(50)
        .child_becomes(2, Phase::Ready)
        .finish_deletions()
        .has(Ready, &[spot(2, "a")])
        .is_requeued_at(100);
}

#[test]
fn scaling_down_drops_the_on_demand_replica() {
    let mut story = served_by_a_fallback();
    story.edit(&json!({"replicas": 2})).child_becomes(3, Phase::Ready).finish_deletions();
    story.edit(&json!({"replicas": 1})).finish_deletions().has(Ready, &[spot(3, "a")]);
}

#[test]
fn scaling_down_keeps_a_tpu_that_serves_rather_than_a_fallback_that_the_same_edit_calls_off() {
    let mut story = Story::new(&json!({"replicas": 2, "wait": fallback("0s")["wait"]}));
    story.child_becomes(4, Phase::Ready).finish_deletions().child_becomes_unnoticed(2, Phase::Ready);
    story.edit(&json!({"replicas": 1, "wait": null})).finish_deletions().has(Ready, &[on_demand(4, "a")]);
}

#[test]
fn a_successor_that_never_becomes_ready_costs_no_requeue() {
    let mut story = surging(1);
    story.edit(&json!({"requeue": {"unhealthyAfter": "60s"}})).child_becomes(2, Phase::Unhealthy).advance_to(100);
    story.has(Ready, &[spot(1, "a"), spot(3, "a")]).status_has("/requeues", 0);
}

#[test]
fn a_surge_is_stalled_only_while_it_needs_a_person() {
    let updating = [(RECONCILING, Reason::Updating)];
    let mut story = surging(1);
    story.child_becomes(2, Phase::Queued).progress_is(&updating);
    story.child_becomes(2, Phase::NoCapacity).progress_is(&updating).advance_to(10);
    story.child_becomes(3, Phase::Blocked).progress_is(&[(STALLED, Reason::Blocked)]);
    story.child_becomes(3, Phase::Rejected).progress_is(&[(STALLED, Reason::UpdateFailed)]);
    let stalled = story.set["status"].clone();
    assert_eq!(story.advance_to(99).set["status"], stalled, "it is written again");

    story.message_contains("delete qr/s-0-3").children.remove(&3);
    story.refused_zone = Some("a");
    story.settle().has(Ready, &[spot(1, "a")]).progress_is(&[(STALLED, Reason::CannotCreate)]);
    story.refused_zone = None;
    story.settle().progress_is(&updating).child_becomes(3, Phase::Ready).progress_is(&[]);
}

#[test]
fn a_failed_surge_is_stalled_while_another_replica_waits() {
    let mut story = surging(2);
    story.child_becomes(3, Phase::Rejected).child_becomes(2, Phase::Preempted);
    story.status_has("/phase", "Waiting").progress_is(&[(STALLED, Reason::UpdateFailed)]);
}

#[test]
fn a_return_that_waits_and_an_edit_under_on_delete_are_no_rollout_and_a_return_that_fails_is_stalled() {
    let mut story = served_by_a_fallback();
    story.edit_template().progress_is(&[]).advance_to(100).child_becomes(3, Phase::Queued).progress_is(&[]);
    story.child_becomes(3, Phase::Rejected).progress_is(&[(STALLED, Reason::ReturnFailed)]);
}

#[test]
fn a_replica_that_serves_stalls_the_set_while_a_person_has_to_lift_its_hold() {
    let mut story = Story::new(&json!({}));
    story.child_becomes(1, Phase::Ready).decide = Box::new(|set, view, policy, now| {
        let hold = crate::api::problem::Problem::new(Reason::CannotCreate, "is held.");
        let holds = Holds { replicas: [(0, hold)].into(), ..Holds::default() };
        decide(set, &set.status.clone().unwrap_or_default(), Snapshot { holds: &holds, ..view }, policy, now)
    });
    assert_eq!(story.settle().events.last(), Some(&Reason::CannotCreate));
}
