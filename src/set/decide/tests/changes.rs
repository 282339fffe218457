//! Edits, scaling, and children that are taken back.

use super::*;

#[test]
fn scaling_down_loses_the_least() {
    let mut story = Story::scripted(&json!({"replicas": 5}));
    story
        .child_becomes(1, Phase::Rejected)
        .child_becomes(2, Phase::Released)
        .child_becomes(3, Phase::Queued)
        .child_becomes(4, Phase::Ready)
        .child_becomes(5, Phase::Ready);
    for (replicas, left) in [(4, &[2, 3, 4, 5][..]), (3, &[3, 4, 5]), (2, &[4, 5]), (1, &[4])] {
        let left: Vec<_> = left.iter().map(|serial| spot(*serial, "a")).collect();
        story.edit(&json!({"replicas": replicas})).has(Waiting, &left).status_has("/replicas", replicas);
    }
    story
        .finish_deletions()
        .has(Ready, &[spot(4, "a")])
        .edit(&json!({"replicas": 2}))
        .status_has("/slots/0/replica", 0);
    story
        .edit(&json!({"suspend": true}))
        .has(Waiting, &[])
        .finish_deletions()
        .has(Suspended, &[])
        .status_has("/slots/0/phase", "Suspended");
    assert_eq!(story.events.iter().filter(|reason| **reason == Reason::Scaled).count(), 5);
}

#[test]
fn an_edit_spares_what_google_has_accepted_unless_the_strategy_is_recreate() {
    let mut story = Story::new(&json!({"replicas": 4}));
    story
        .child_becomes(1, Phase::Ready)
        .child_becomes(2, Phase::Ready)
        .child_becomes(3, Phase::Queued)
        .child_becomes(4, Phase::Blocked)
        .edit_template();
    story.has(Waiting, &[spot(1, "a"), spot(2, "a"), spot(3, "a"), spot(5, "a")]).status_has("/updatedReplicas", 1);
    story
        .edit(&json!({"updateStrategy": {"type": "Recreate"}}))
        .has(Waiting, &[spot(2, "a"), spot(5, "a"), spot(6, "a")])
        .finish_deletions()
        .has(Waiting, &[spot(2, "a"), spot(5, "a"), spot(6, "a"), spot(7, "a")]);
    story
        .child_becomes(7, Phase::Rejected)
        .has(Degraded, &[spot(2, "a"), spot(5, "a"), spot(6, "a"), spot(7, "a")])
        .children
        .remove(&7);
    story.settle().child_becomes(8, Phase::Ready).has(Waiting, &[spot(5, "a"), spot(6, "a"), spot(8, "a")]);

    let mut story = Story::new(&json!({}));
    story
        .child_becomes(1, Phase::Queued)
        .edit(&json!({"template": {"spec": {"zone": "b"}}}))
        .has(Waiting, &[spot(1, "a")]);
    story
        .edit(&json!({"placements": [{"zone": "c"}, {"zone": "a"}], "stagger": "0s"}))
        .has(Waiting, &[spot(1, "a"), spot(2, "c")]);
    story.children.get_mut(&1).unwrap().deleting = true;
    story.settle().has(Waiting, &[spot(2, "c"), spot(3, "a")]);
}

#[test]
fn of_two_tpus_that_are_ready_together_the_one_from_the_present_template_wins() {
    let mut story = Story::in_zones(&["a", "b"], "0s");
    story.child_becomes(1, Phase::Queued).edit_template().child_becomes_unnoticed(1, Phase::Ready);
    story.child_becomes(3, Phase::Ready).has(SetPhase::Ready, &[spot(3, "b")]);
}

#[test]
fn after_an_edit_each_request_keeps_a_place_of_its_own_price() {
    let mut story = Story::new(&json!({}));
    let dear_first = json!([{"zone": "a", "guaranteed": {}}, {"zone": "a"}]);
    story
        .child_becomes(1, Phase::Queued)
        .edit(&json!({"placements": dear_first, "stagger": "0s"}))
        .has(Waiting, &[spot(1, "a"), on_demand(2, "a")]);

    let mut story = Story::new(&fallback("0s"));
    story
        .child_becomes(2, Phase::Queued)
        .child_becomes(1, Phase::Rejected)
        .edit_template()
        .has(Waiting, &[on_demand(2, "a"), spot(3, "a")]);
    story
        .child_becomes(3, Phase::Queued)
        .child_becomes(2, Phase::NoCapacity)
        .advance_to(10)
        .has(Waiting, &[spot(3, "a"), on_demand(4, "a")]);
    let mut story = Story::new(&json!({"template": {"spec": {"spot": null, "guaranteed": {}}}}));
    story
        .child_becomes(1, Phase::Queued)
        .edit(&json!({"template": {"spec": {"spot": {}, "guaranteed": null}}}))
        .has(Waiting, &[on_demand(1, "a")]);
    // A winner is in no race, or a request could be made in its place.
    let mut story = Story::new(&json!({}));
    story.child_becomes(1, Phase::Ready).edit_template().status_has("/slots/0/race", Value::Null);
    assert_eq!(story.events, [Reason::Won, Reason::Ready]);
}

#[test]
fn without_recreate_a_replacement_no_longer_waits_for_the_old_tpu() {
    let mut story = Story::new(&json!({"updateStrategy": {"type": "Recreate"}}));
    story
        .child_becomes(1, Phase::Ready)
        .edit_template()
        .has(Waiting, &[])
        .edit(&json!({"updateStrategy": null}))
        .has(Waiting, &[spot(2, "a")]);
}

#[test]
fn a_spec_from_a_newer_version_makes_no_child_and_status_from_one_survives() {
    Story::new(&json!({})).edit(&json!({"replicas": 2, "lottery": true})).has(Degraded, &[spot(1, "a")]);

    let mut story = Story::new(&json!({}));
    story.set["status"]["slots"][0]["tickets"] = json!(3);
    story.set["status"]["slots"][0]["race"]["draw"] = json!("weekly");
    story.child_becomes(1, Phase::Queued).status_has("/slots/0/race/draw", "weekly");
    story.child_becomes(1, Phase::Ready).status_has("/slots/0/tickets", 3);
}

#[test]
fn a_set_that_cannot_be_read_asks_for_nothing_and_still_follows_its_limits() {
    let mut story = Story::new(&json!({"replicas": 2, "maxActiveDuration": "100s"}));
    story.child_becomes(1, Phase::Ready).child_becomes(2, Phase::Ready).edit(&json!({"lottery": true, "replicas": 1}));
    story.child_becomes(2, Phase::Preempted).has(Degraded, &[spot(1, "a"), spot(2, "a")]).is_requeued_at(100);
    story.advance_to(100).has(Degraded, &[spot(2, "a")]).message_contains("lottery");
}

#[test]
fn recreate_spares_a_queued_request_that_is_up_to_date() {
    let mut story = Story::new(&json!({}));
    story.child_becomes(1, Phase::Queued).edit(&json!({"placements": [{"zone": "a"}, {"zone": "b"}], "stagger": "0s"}));
    story.child_becomes(2, Phase::Queued).edit(&json!({"updateStrategy": {"type": "Recreate"}}));
    story.has(Waiting, &[spot(2, "b"), spot(3, "a")]);
}

#[test]
fn retain_is_for_the_children_that_the_set_wants() {
    let retained = |story: &Story| story.children.values().map(|it| (it.retains, it.deleting)).collect::<Vec<_>>();
    let mut story = Story::new(&json!({"replicas": 2}));
    assert_eq!(retained(story.edit(&json!({"deletionPolicy": "Retain"}))), [(true, false), (true, false)]);
    assert_eq!(retained(story.edit(&json!({"replicas": 1}))), [(true, false), (false, true)]);
    story.set["metadata"]["deletionTimestamp"] = json!(at(0));
    assert_eq!(retained(story.settle()), [(true, false), (false, true)]);
    assert_eq!(retained(story.finish_deletions().edit(&json!({"deletionPolicy": "Delete"}))), [(false, false)]);
}

/// Child 1 was Ready and got lost, child 2 is queued in its place, and child 1 is found again.
fn found_late(spec: &Value, change: impl Fn(&mut Child)) -> Story {
    let mut story = Story::scripted(spec);
    let mut found = story.child_becomes(1, Phase::Ready).children.remove(&1).unwrap();
    story.advance_to(10).child_becomes(2, Phase::Queued).set["status"]["slots"][0]["race"]["others"] = json!([1]);
    change(&mut found);
    story.children.insert(1, found);
    story
}

#[test]
fn a_tpu_that_recreate_takes_at_once_does_not_win_against_its_successor() {
    let outdate = |child: &mut Child| child.revision = "earlier".into();
    found_late(&json!({"updateStrategy": {"type": "Recreate"}}), outdate).settle().has(Waiting, &[spot(2, "a")]);
    found_late(&json!({}), outdate).settle().has(Ready, &[spot(1, "a")]);
}

#[test]
fn the_end_of_a_child_that_is_restored_late_costs_no_live_request() {
    let mut story = found_late(&json!({}), |child| child.is_taken_back = true);
    story.child_becomes(1, Phase::Released).child_becomes(2, Phase::Ready).has(Ready, &[spot(2, "a")]);

    let mut story = found_late(&json!({}), |child| child.is_taken_back = true);
    let status = &mut story.child_becomes_unnoticed(1, Phase::Completed).children.get_mut(&1).unwrap().status;
    (status.create_time, status.active_time) = (Some(at(0)), None);
    story.child_becomes(2, Phase::Ready).has(Ready, &[spot(2, "a")]);
}
