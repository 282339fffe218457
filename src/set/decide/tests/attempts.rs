//! Placements, failures and refusals.

use super::*;

#[test]
fn placements_join_by_the_stagger_or_when_the_earlier_ones_are_out() {
    let mut story = Story::in_zones(&["a", "b", "c", "d"], "100s");
    story
        .child_becomes(1, Phase::Queued)
        .has(Waiting, &[spot(1, "a")])
        .is_requeued_at(100)
        .advance_to(99)
        .has(Waiting, &[spot(1, "a")])
        .advance_to(100)
        .has(Waiting, &[spot(1, "a"), spot(2, "b")]);
    story
        .child_becomes(2, Phase::Blocked)
        .has(Waiting, &[spot(1, "a"), spot(2, "b")])
        .message_contains("waits for s-0-1 in a")
        .child_becomes(1, Phase::Rejected)
        .has(Waiting, &[spot(1, "a"), spot(2, "b"), spot(3, "c")]);
    story
        .child_becomes(3, Phase::Pending)
        .child_becomes(4, Phase::Ready)
        .has(Ready, &[spot(4, "d")])
        .status_has("/slots/0/current", "s-0-4")
        .status_has("/readyReplicas", 1);
    assert_eq!(story.events, [Reason::Joined, Reason::Joined, Reason::Joined, Reason::Won, Reason::Ready]);
    Story::in_zones(&["a", "b"], "0s")
        .child_becomes_unnoticed(1, Phase::Ready)
        .child_becomes(2, Phase::Ready)
        .has(Ready, &[spot(1, "a")]);
    Story::scripted(&json!({"placements": [{"zone": "a"}, {"zone": "b"}], "stagger": "0s"}))
        .child_becomes_unnoticed(1, Phase::Ready)
        .child_becomes(2, Phase::Released)
        .finish_deletions()
        .has(Completed, &[spot(2, "b")]);
}

#[test]
fn an_attempt_ends_when_nothing_in_it_can_win() {
    let blocked = || {
        let mut story = Story::in_zones(&["a", "b"], "0s");
        story.child_becomes(1, Phase::Blocked);
        story
    };
    blocked()
        .child_becomes(2, Phase::Rejected)
        .has(Degraded, &[spot(1, "a"), spot(2, "b")])
        .message_contains("is blocked (s-0-1)")
        .child_becomes(1, Phase::Expired)
        .has(Degraded, &[spot(1, "a")]);
    blocked()
        .child_becomes(2, Phase::NoCapacity)
        .has(Waiting, &[])
        .message_contains("backs off after 1 requeues")
        .advance_to(10)
        .has(Waiting, &[spot(3, "a"), spot(4, "b")]);

    let mut story = Story::in_zones(&["a", "b"], "0s");
    story
        .child_becomes(1, Phase::Queued)
        .child_becomes(2, Phase::NoCapacity)
        .has(Waiting, &[spot(1, "a"), spot(2, "b")])
        .is_requeued_at(10)
        .advance_to(10)
        .has(Waiting, &[spot(1, "a"), spot(3, "b")]);
    story.child_becomes(3, Phase::Failed).is_requeued_at(30).status_has("/requeues", 1);
    let mut story = Story::in_zones(&["a", "b", "c"], "100s");
    story
        .child_becomes(1, Phase::NoCapacity)
        .child_becomes(2, Phase::Queued)
        .advance_to(99)
        .has(Waiting, &[spot(1, "a"), spot(2, "b")])
        .advance_to(100)
        .has(Waiting, &[spot(2, "b"), spot(3, "c")]);
}

#[test]
fn failures_back_off_and_a_preemption_does_not() {
    let mut story = Story::new(&json!({}));
    for (serial, delay) in (1..).zip([10, 20, 40, 80, 160, 320, 600, 600]) {
        let due = story.now + delay;
        story
            .child_becomes(serial, Phase::Failed)
            .is_requeued_at(due)
            .advance_to(due - 1)
            .has(Waiting, &[])
            .advance_to(due);
    }
    story
        .child_becomes(9, Phase::Preempted)
        .has(Waiting, &[spot(10, "a")])
        .child_becomes(10, Phase::Ready)
        .child_becomes(10, Phase::Failed)
        .has(Waiting, &[spot(11, "a")]);
    story.status_has("/slots/0/requeues", 10).status_has("/slots/0/lastOutcome/reason", "Failed");
    Story::new(&fallback("5s"))
        .child_becomes(1, Phase::Failed)
        .is_requeued_at(5)
        .advance_to(5)
        .has(Waiting, &[spot(2, "a"), on_demand(3, "a")])
        .child_becomes_unnoticed(2, Phase::Failed)
        .child_becomes(3, Phase::Failed)
        .is_requeued_at(25);
}

#[test]
fn an_unhealthy_slice_is_replaced_if_it_may_be() {
    let sick = |limit| {
        let mut story = Story::new(&json!({"requeue": {"unhealthyAfter": "60s", "limit": limit}}));
        story
            .child_becomes(1, Phase::Ready)
            .child_becomes(1, Phase::Unhealthy)
            .is_requeued_at(61)
            .advance_to(60)
            .has(Waiting, &[spot(1, "a")])
            .advance_to(61);
        story
    };
    sick(1).has(Waiting, &[spot(2, "a")]).status_has("/requeues", 1);
    sick(0).has(Waiting, &[spot(1, "a")]);
    let mut story = Story::in_zones(&["a", "b"], "0s");
    story
        .edit(&json!({"requeue": {"unhealthyAfter": "60s"}}))
        .child_becomes(1, Phase::Queued)
        .child_becomes(2, Phase::Unhealthy)
        .advance_to(61)
        .has(Waiting, &[spot(1, "a"), spot(3, "b")]);
}

#[test]
fn a_winner_that_someone_deletes_is_replaced_and_is_no_requeue() {
    for phase in [Phase::Ready, Phase::Rejected] {
        let mut story = Story::new(&json!({}));
        story.child_becomes(1, Phase::Ready).child_becomes_unnoticed(1, phase).children.get_mut(&1).unwrap().deleting =
            true;
        story
            .settle()
            .has(Waiting, &[spot(2, "a")])
            .status_has("/requeues", 0)
            .status_has("/slots/0/lastOutcome", Value::Null);
    }
}

#[test]
fn a_refused_child_makes_way_for_the_next_placement_and_is_created_once_it_may_be() {
    let mut story = Story::in_zones(&["a", "b"], "1h");
    story.refused_zone = Some("a");
    story.edit(&json!({"replicas": 2})).has(Waiting, &[spot(1, "a"), spot(3, "b")]);
    story.child_becomes(1, Phase::Ready).message_contains("cannot be created: not in this zone");
    story.child_becomes(3, Phase::Blocked).has(Degraded, &[spot(1, "a"), spot(3, "b")]);

    story.refused_zone = None;
    story.settle().has(Waiting, &[spot(1, "a"), spot(2, "a"), spot(3, "b")]);
}

#[test]
fn a_placement_that_joined_only_because_all_were_refused_waits_for_its_turn_again() {
    let placements = json!([{"zone": "a"}, {"zone": "a", "guaranteed": {}}]);
    let mut story = Story::new(&json!({"placements": placements, "stagger": "100s"}));
    story.refused_zone = Some("a");
    story.child_becomes(1, Phase::Ready).child_becomes(1, Phase::Preempted).has(Degraded, &[]);

    // The shell has created the better one, which the cache does not show yet.
    story.refused_zone = None;
    story.refusals.remove(&Serial::from_stored(2).unwrap());
    story.advance_to(10).has(Waiting, &[spot(2, "a")]).is_requeued_at(110);
}
