//! No TPU is given up on a status that this leader has not confirmed.

use super::*;

/// A child that has stored its intent, and whose create has no answer yet.
fn asking(spec: &Value) -> Story {
    let mut story = Story::new(spec);
    story.reads(Freshness::Unread).child_becomes(1, Phase::Pending);
    story
}

#[test]
fn a_timeout_waits_for_a_reading_from_after_its_deadline() {
    let mut story = Story::new(&json!({"wait": {"timeout": "50s"}}));
    story.child_becomes(1, Phase::Queued).reads(Freshness::Unread).advance_to(5000);
    story.has(Waiting, &[spot(1, "a")]).asks_to_read_since(50);
    story.reads(read_at(49)).has(Waiting, &[spot(1, "a")]).reads(read_at(50)).has(Waiting, &[]);
    asking(&json!({"wait": {"timeout": "50s"}})).advance_to(5000).has(Waiting, &[spot(1, "a")]);
}

#[test]
fn an_edit_spares_a_create_that_may_be_on_its_way() {
    for strategy in ["OnDelete", "Recreate", "Surge"] {
        let spec = json!({"updateStrategy": {"type": strategy}});
        asking(&spec).edit_template().has(Waiting, &[spot(1, "a")]).reads(read_at(0)).has(Waiting, &[spot(2, "a")]);
    }
    let mut story = asking(&json!({}));
    story.edit_template().child_becomes(1, Phase::Ready).reads(read_at(0)).has(Ready, &[spot(1, "a")]);
}

#[test]
fn an_edit_does_not_wait_for_a_child_that_can_no_longer_be_read() {
    let mut story = asking(&json!({}));
    story.child_becomes(1, Phase::Blocked).edit_template().has(Waiting, &[spot(1, "a"), spot(2, "a")]);
}

#[test]
fn a_restored_child_may_have_a_request_that_its_status_does_not_show() {
    let mut story = Story::new(&json!({}));
    story.children.get_mut(&1).unwrap().is_taken_back = true;
    story.reads(Freshness::Unread).edit_template().has(Waiting, &[spot(1, "a")]);
    Story::new(&json!({})).reads(Freshness::Unread).edit_template().has(Waiting, &[spot(2, "a")]);
}

#[test]
fn a_race_is_not_won_by_a_tpu_that_may_be_gone() {
    let mut story = Story::in_zones(&["a", "b"], "0s");
    story.child_becomes(2, Phase::Queued).reads(Freshness::Unread).child_becomes(1, Phase::Ready);
    story.has(Waiting, &[spot(1, "a"), spot(2, "b")]).reads(read_at(0)).has(Ready, &[spot(1, "a")]);
}

#[test]
fn a_run_that_has_failed_does_not_win_over_one_that_may_be_running() {
    let mut story = Story::in_zones(&["a", "b"], "0s");
    story.reads(Freshness::Unread).child_becomes(1, Phase::Ready).child_becomes(2, Phase::RunFailed);
    story.has(Waiting, &[spot(1, "a"), spot(2, "b")]).reads(read_at(0)).has(Ready, &[spot(1, "a")]);
}

#[test]
fn a_failed_round_spares_a_blocked_child_that_may_have_a_request() {
    let mut story = Story::in_zones(&["a", "b"], "0s");
    story.reads(Freshness::Unread).child_becomes(1, Phase::Blocked).child_becomes(2, Phase::NoCapacity);
    story.has(Degraded, &[spot(1, "a"), spot(2, "b")]).reads(read_at(0)).has(Waiting, &[]);
}

#[test]
fn scaling_down_and_recreate_do_not_take_a_running_tpu_for_a_queued_one() {
    let two_that_look_queued = |spec: Value| {
        let mut story = Story::new(&json!({"replicas": 2, "updateStrategy": {"type": "Recreate"}}));
        story.child_becomes(1, Phase::Queued).child_becomes(2, Phase::Queued).reads(read_at(0)).advance_to(100);
        story.edit(&spec).has(Waiting, &[spot(1, "a"), spot(2, "a")]).asks_to_read_since(100);
        story
    };
    let mut story = two_that_look_queued(json!({"replicas": 1}));
    story.child_becomes(2, Phase::Ready).reads(read_at(100)).finish_deletions().has(Ready, &[spot(2, "a")]);

    let mut story = two_that_look_queued(json!({"template": {"metadata": {"labels": {"a": "b"}}}}));
    story.child_becomes_unnoticed(1, Phase::Ready).child_becomes(2, Phase::Ready).has(Waiting, &[spot(2, "a")]);
}

#[test]
fn a_slice_is_not_replaced_for_poor_health_that_it_may_have_got_over() {
    let mut story = Story::new(&json!({"requeue": {"unhealthyAfter": "60s"}}));
    story.child_becomes(1, Phase::Ready).child_becomes(1, Phase::Unhealthy).reads(read_at(60)).advance_to(500);
    story.has(Waiting, &[spot(1, "a")]).reads(read_at(61)).has(Waiting, &[spot(2, "a")]);
}

#[test]
fn a_restored_child_that_waits_for_its_set_does_not_hide_what_holds_the_set_up() {
    let mut story = Story::new(&json!({}));
    story.decide = Box::new(|set, view, policy, now| {
        let refusal = crate::api::problem::Problem::new(Reason::CannotCreate, "is refused");
        let holds = &Holds { replicas: [(0, refusal)].into(), ..Holds::default() };
        decide(set, &set.status.clone().unwrap_or_default(), Snapshot { holds, ..view }, policy, now)
    });
    story.child_becomes(1, Phase::Pending).has(Waiting, &[spot(1, "a")]);
    let conditions = &mut story.children.get_mut(&1).unwrap().status.conditions;
    conditions.summarize(Phase::Pending.summary(), &Reason::Waiting, "", at(0));
    story.settle().has(Degraded, &[spot(1, "a")]).message_contains("is refused");
}
