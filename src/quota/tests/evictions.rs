//! Who is evicted, and who then gets the chips.

use super::*;
use crate::api::eviction::EvictionReason;

fn lending(chips: u64, guaranteed: u64) -> Lab {
    Lab::with_quota(&json!({"chips": chips, "guarantees": {"x": guaranteed}}))
}

#[test]
fn a_namespace_takes_lent_chips_back_up_to_its_guarantee_without_waiting_for_each_delete() {
    let mut lab = lending(32, 16);
    for number in 0..4 {
        lab.runs(request(&format!("y/{number}"), 8));
    }
    lab.apply(request("x/0", 8)).apply(request("x/1", 8)).apply(request("x/2", 8));
    let evicted = lab.evict();
    assert_eq!(evicted.keys().collect::<Vec<_>>(), ["y/2", "y/3"]);
    let Eviction { reason, for_namespace, for_name, .. } = &evicted["y/3"];
    assert_eq!((*reason, for_namespace.as_deref(), for_name), (EvictionReason::Guarantee, Some("x"), &None));
    let rows = lab.report("q").namespaces;
    assert_eq!((rows[0].guaranteed, rows[1].borrowed, rows[1].evicting), (Some(16), Some(32), Some(16)));

    lab.apply(request("z/0", 8)).restart().evicts(&[]).end("y/3").creates(&["x/0"]);
    lab.end("y/2").creates(&["x/1"]).evicts(&[]);
}

#[test]
fn idle_tpus_go_first_then_bookings_the_queued_the_lowest_priority_and_the_youngest() {
    let mut lab = lending(48, 48);
    let booked = json!({"spec": {"queueingPolicy": {"validAfterDuration": "30d"}}});
    lab.runs(with_priority(request("y/idle", 8), 9)).edit("y/idle", &json!({"status": {"agent": {"idle": true}}}));
    lab.apply(with(request("y/booked", 8), &booked)).apply(request("y/queued", 8)).create();
    lab.runs(with_priority(request("y/low", 8), -1)).runs(request("y/old", 8)).runs(request("y/young", 8));
    for name in ["y/idle", "y/booked", "y/queued", "y/low", "y/young", "y/old"] {
        lab.apply(request(&name.replace('y', "x"), 8)).evicts(&[name]);
    }
}

#[test]
fn nothing_is_evicted_unless_the_waiter_then_fits_and_no_more_than_does_it() {
    let mut lab = Lab::with_quota(&json!({"chips": 24, "preemption": "LowerPriority"}));
    lab.runs(request("y/0", 4)).runs(request("x/large", 16)).runs(request("x/small", 4));
    lab.apply(with_priority(request("x/huge", 24), 1)).evicts(&[]).end("x/huge");
    lab.apply(with_priority(request("x/urgent", 16), 1));
    let evicted = lab.evict();
    assert_eq!(evicted.keys().collect::<Vec<_>>(), ["x/large"]);
    assert_eq!(evicted["x/large"].for_name.as_deref(), Some("urgent"));
}

#[test]
fn nothing_is_evicted_for_a_waiter_whose_create_may_have_landed() {
    let mut lab = Lab::with_quota(&json!({"chips": 16, "preemption": "LowerPriority"}));
    lab.runs(request("x/low", 8)).apply(with_priority(request("x/urgent", 8), 1));
    let intent = json!({"project": "p", "zone": "a", "queuedResourceId": "urgent"});
    lab.edit("x/urgent", &json!({"status": {"intent": intent}})).restart().evicts(&[]);
    lab.tell("x/urgent", UsageEvent::Absent);
    lab.creates(&["x/urgent"]);
}

#[test]
fn chips_that_are_on_their_way_back_spare_the_others() {
    let mut lab = lending(16, 8);
    lab.runs(request("y/0", 8)).runs(request("y/1", 8)).delete("y/0");
    lab.apply(request("x/0", 8))
        .evicts(&[])
        .edit("y/0", &json!({"spec": {"deletionPolicy": "Retain"}}))
        .evicts(&["y/1"]);
}

#[test]
fn the_chips_of_a_preemption_go_to_the_urgent_request_and_not_to_the_first_in_line() {
    let mut lab = Lab::with_quota(&json!({"chips": 16, "preemption": "LowerPriority"}));
    lab.runs(request("x/0", 8)).runs(request("x/1", 8)).apply(with_priority(request("y/0", 8), 9)).evicts(&[]);
    lab.apply(with_priority(request("x/urgent", 8), 1)).evicts(&["x/1"]);
    lab.restart().end("x/1").creates(&["x/urgent"]).evicts(&[]);
}

#[test]
fn a_request_that_google_refuses_evicts_no_second_time() {
    let mut lab = lending(8, 8);
    lab.runs(request("y/0", 8)).apply(request("x/0", 8)).evicts(&["y/0"]).end("y/0").refuses("x/0");
    lab.runs(in_zone_b(request("y/1", 8))).pass(60).evicts(&[]);
}

#[test]
fn an_admission_that_has_not_been_used_is_taken_back_in_place_of_a_tpu() {
    let mut lab = lending(16, 8);
    assert_eq!(lab.runs(request("y/0", 8)).apply(request("y/1", 8)).admitted(), ["y/1"]);
    lab.apply(request("x/0", 8)).creates(&["x/0"]).evicts(&[]);
}

#[test]
fn a_holder_that_cannot_be_read_or_has_just_got_its_tpu_is_not_taken_for_what_it_was() {
    let mut lab = lending(24, 8);
    lab.runs(request("y/low", 8)).runs(request("y/unread", 8));
    let conditions = json!([{"type": "Synced", "status": "False", "reason": "CloudUnavailable", "message": "", "lastTransitionTime": at(0)}]);
    lab.edit("y/unread", &json!({"status": {"conditions": conditions}}));
    lab.apply(with_priority(request("y/queued", 8), 1)).create();
    lab.apply(request("x/0", 8));
    assert!(lab.usage.eviction(&lab.key("y/queued")).is_some());
    lab.edit("y/queued", &json!({"status": {"activeTime": at(9)}}));
    assert!(lab.usage.eviction(&lab.key("y/queued")).is_none());
    lab.evicts(&["y/low"]);
}

#[test]
fn two_guarantees_do_not_take_the_same_chips_back_and_forth() {
    let guaranteeing = |name| quota(name, &json!({"chips": 8, "guarantees": {name: 8}}));
    let mut lab = Lab::under(vec![guaranteeing("x"), guaranteeing("y")]);
    lab.runs(request("y/0", 8)).apply(request("x/0", 8)).evicts(&[]);
}

#[test]
fn a_small_request_gets_its_guarantee_past_a_large_one_of_its_own() {
    let mut lab = lending(32, 8);
    lab.runs(request("y/0", 24)).runs(request("y/1", 8)).apply(request("x/large", 32)).evicts(&[]);
    lab.apply(request("x/small", 8)).evicts(&["y/1"]).end("y/1").creates(&["x/small"]);
}

#[test]
fn a_race_evicts_for_one_of_its_placements() {
    let in_zone = |zone| quota(zone, &json!({"chips": 8, "match": {"zones": [zone]}, "guarantees": {"x": 8}}));
    let mut lab = Lab::under(vec![in_zone("a"), in_zone("b")]);
    lab.runs(request("y/a", 8)).runs(in_zone_b(request("y/b", 8))).apply_set("x", &json!({}));
    lab.apply(child("x", 0, 1)).apply(in_zone_b(child("x", 0, 2))).evicts(&["y/a"]);
    lab.end("y/a").creates(&["x/s-0-1"]).evicts(&[]);
}

#[test]
fn a_child_is_not_taken_for_a_low_priority_while_its_set_is_unknown() {
    let mut lab = Lab::with_quota(&json!({"chips": 8, "preemption": "LowerPriority"}));
    lab.runs(child("x", 0, 1)).apply(with_priority(request("x/urgent", 8), 1)).evicts(&[]);
    lab.apply_set("x", &json!({})).evicts(&["x/s-0-1"]);
}

#[test]
fn the_time_limit_counts_from_active_and_not_anew_for_a_tpu_that_is_taken_over() {
    let mut lab = Lab::with_quota(&json!({"chips": 32, "maxActiveDuration": "100s"}));
    lab.runs(request("x/0", 8)).apply(request("x/queued", 8)).create();
    lab.runs(request("x/adopted", 8)).edit("x/adopted", &json!({"status": {"provisionTime": at(-50)}})).evicts(&[]);
    assert_eq!(lab.usage.next_due(), Some(at(50)));
    lab.pass(47).evicts(&["x/adopted"]).pass(50).evicts(&[]).pass(1).evicts(&["x/0"]).pass(999).evicts(&[]);
}

#[test]
fn a_request_whose_finalizer_was_removed_is_not_waited_for() {
    let mut lab = lending(16, 8);
    lab.runs(request("y/0", 8))
        .runs(request("y/1", 8))
        .edit("y/1", &json!({"metadata": {"finalizers": []}}))
        .delete("y/1");
    lab.apply(request("x/0", 8)).evicts(&["y/0"]);
}

#[test]
fn nothing_is_evicted_for_a_booking_until_its_window_opens() {
    let booked = json!({"spec": {"queueingPolicy": {"validAfterTime": at(100)}}});
    lending(8, 8).runs(request("y/0", 8)).apply(with(request("x/0", 8), &booked)).evicts(&[]).pass(98).evicts(&["y/0"]);
}

#[test]
fn the_rest_of_a_round_is_called_off_with_its_waiter() {
    let mut lab = lending(16, 16);
    lab.runs(request("y/0", 8))
        .runs(request("y/1", 8))
        .apply(request("x/0", 16))
        .tell("y/0", UsageEvent::EvictionBegun);
    lab.end("x/0").evicts(&[]);
}

#[test]
fn a_request_that_loses_its_admission_no_longer_goes_first() {
    let mut lab = Lab::with_quota(&json!({"chips": 8, "guarantees": {"x": 8}, "preemption": "LowerPriority"}));
    lab.runs(request("y/low", 8)).apply(with_priority(request("y/urgent", 8), 1)).evicts(&["y/low"]);
    assert_eq!(lab.end("y/low").admitted(), ["y/urgent"]);
    lab.apply(request("x/0", 8)).creates(&["x/0"]);
}

#[test]
fn a_replica_whose_request_fails_keeps_the_chips_that_were_taken_for_it_through_its_back_off() {
    let failed = json!({"status": {"outcome": {"reason": "NoCapacity", "message": "", "time": at(0)}}});
    let mut lab = lending(8, 8);
    lab.runs(request("y/0", 8)).apply_set("x", &json!({"status": {"slots": [{"replica": 0}]}}));
    lab.apply(child("x", 0, 1)).evicts(&["y/0"]).end("y/0").apply(request("y/1", 8));
    for serial in 1..4 {
        let name = format!("x/s-0-{serial}");
        lab.creates(&[&name]).edit(&name, &failed).end(&name).pass(600).creates(&[]).apply(child("x", 0, serial + 1));
    }
}

#[test]
fn a_replica_that_needs_a_person_after_its_request_has_failed_keeps_no_chips() {
    let failed = json!({"status": {"outcome": {"reason": "NoCapacity", "message": "", "time": at(0)}}});
    let mut lab = lending(8, 8);
    lab.runs(request("y/0", 8)).apply_set("x", &json!({"status": {"slots": [{"replica": 0}]}}));
    lab.apply(child("x", 0, 1)).evicts(&["y/0"]).end("y/0").apply(request("y/1", 8)).creates(&["x/s-0-1"]);
    lab.edit("x/s-0-1", &failed).end("x/s-0-1").creates(&[]);
    lab.apply_set("x", &json!({"status": {"slots": [{"replica": 0, "phase": "Degraded"}]}})).creates(&["y/1"]);
}

#[test]
fn an_heir_that_stands_aside_before_its_create_can_take_the_chips_back() {
    let failed = json!({"status": {"outcome": {"reason": "NoCapacity", "message": "", "time": at(0)}}});
    let mut lab = lending(8, 8);
    lab.runs(request("y/0", 8)).apply_set("x", &json!({"status": {"slots": [{"replica": 0}]}}));
    lab.apply(child("x", 0, 1)).evicts(&["y/0"]).end("y/0").creates(&["x/s-0-1"]);
    lab.edit("x/s-0-1", &failed).end("x/s-0-1").apply(child("x", 0, 2)).tell("x/s-0-2", UsageEvent::Left);
    lab.runs(request("y/1", 8)).tell("x/s-0-2", UsageEvent::Asked);
    lab.evicts(&["y/1"]);
}

#[test]
fn a_later_placement_leaves_the_chips_that_were_taken_for_an_earlier_one_to_it() {
    let mut lab = Lab::with_quota(&json!({"chips": 8, "match": {"zones": ["a"]}, "guarantees": {"x": 8}}));
    lab.runs(request("y/0", 8)).apply_set("x", &json!({"spec": {"stagger": "10m"}})).apply(child("x", 0, 1));
    lab.evicts(&["y/0"]).apply(in_zone_b(child("x", 0, 2))).creates(&[]).end("y/0").creates(&["x/s-0-1"]);
}

#[test]
fn rising_priorities_do_not_renew_a_time_limit_while_another_namespace_waits() {
    let mut lab = Lab::with_quota(&json!({"chips": 8, "maxActiveDuration": "100s", "preemption": "LowerPriority"}));
    lab.runs(request("x/0", 8)).apply(request("y/0", 8)).pass(80).apply(with_priority(request("x/1", 8), 1));
    lab.evicts(&["x/0"]).end("x/0").creates(&["x/1"]).edit("x/1", &json!({"status": {"activeTime": at(85)}}));
    lab.pass(80).apply(with_priority(request("x/2", 8), 2)).evicts(&[]).pass(30).evicts(&["x/1"]);
    lab.end("x/1").creates(&["y/0"]);
}

#[test]
fn a_guarantee_holds_again_once_google_has_accepted_a_request_after_it_had_no_quota() {
    let mut lab = lending(8, 8);
    lab.apply(request("y/0", 8));
    for event in [UsageEvent::CreateSent, UsageEvent::Refused(Shortage::NoQuota), UsageEvent::Absent] {
        lab.tell("y/0", event);
    }
    lab.apply(request("y/1", 8)).pass(60).creates(&["y/0"]);
    lab.apply(request("x/0", 8)).evicts(&["y/0"]);
}

#[test]
fn a_guarantee_holds_again_some_time_after_google_had_no_quota_unless_an_eviction_was_in_vain() {
    let has_no_quota = |lab: &mut Lab| {
        assert_eq!(lab.admitted(), ["x/0"]);
        for event in [UsageEvent::CreateSent, UsageEvent::Refused(Shortage::NoQuota), UsageEvent::Absent] {
            lab.tell("x/0", event);
        }
    };
    let mut lab = lending(8, 8);
    has_no_quota(lab.apply(request("x/0", 8)));
    lab.runs(in_zone_b(request("y/0", 8))).pass(290).evicts(&[]).pass(10).evicts(&["y/0"]);
    has_no_quota(lab.end("y/0"));
    lab.runs(in_zone_b(request("y/1", 8))).apply(request("x/1", 8)).end("x/0").pass(7200).evicts(&[]);
    lab.pass(86_400).evicts(&["y/1"]);
}
