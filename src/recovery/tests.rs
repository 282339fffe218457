//! Short stories of a set that is applied to a new cluster, or restored.

use serde_json::{Value, from_value, json};

use super::{proof::Proofs, *};
use crate::{
    admission::readings::Freshness,
    api::{
        cloud_id::{generated_id, label_value},
        names::Zone,
        parent::Parent,
        reason::Reason,
        set_status::SetPhase::{Completed, Degraded, Ready, Waiting},
        status::{Intent, Phase, Status},
    },
    inventory::search::{UnheldRequest, ZoneSearch},
    set::{
        decide::tests::{Story, at, fallback, fallbacks::queued_fallback, on_demand, read_at, spot},
        template::Variants,
    },
};

/// What Google shows of a request beside its ID.
#[derive(Clone, Copy, PartialEq)]
enum Shows {
    Metadata,
    Labels,
    Nothing,
}

/// The request that a set like this makes for its child of this replica and serial.
fn request_of(set: &Value, (replica, serial): (i32, i64), shows: Shows) -> UnheldRequest {
    let set: QueuedResourceSet = from_value(set.clone()).unwrap();
    let variants = Variants::of(&set.spec);
    let variant = variants.in_zone("a").next().unwrap();
    let child = variants.child(replica, Serial::from_stored(serial).unwrap(), variant).to_object(&set);
    let queued_resource_id = generated_id(&child, &Policy::for_tests(at(0)).installation);
    UnheldRequest {
        id: Intent { project: "p".parse().unwrap(), zone: "a".parse().unwrap(), queued_resource_id },
        create_time: at(-500),
        is_dead: false,
        namespace: child.metadata.namespace.clone().filter(|_| shows == Shows::Labels),
        name: child.metadata.name.as_deref().map(label_value).filter(|_| shows == Shows::Labels),
        parent: Parent::of(&child).map(|parent| parent.to_text()).filter(|_| shows == Shows::Metadata),
        tier: None,
        has_agent: None,
    }
}

/// From now on the story goes through recovery. The cloud has these requests, each unheld until its child has found it.
fn recovering(mut story: Story, requests: &[UnheldRequest]) -> Story {
    let requests = requests.to_vec();
    story.decide = Box::new(move |set, view, policy, now| {
        let is_held = |request: &UnheldRequest| {
            view.children.iter().any(|it| it.takes_over == Some(request.create_time) && it.has_been_looked_up())
        };
        let list = |zone: Zone| {
            let is_here = |it: &&UnheldRequest| {
                if set.spec.zones().contains(&it.id.zone) { it.id.zone == zone } else { zone.is_every() }
            };
            let found = requests.iter().filter(is_here).filter(|it| !is_held(it)).cloned().collect();
            (zone, ZoneSearch::Listed { readable_since: at(0), found, has_gaps: false })
        };
        let searches = unsearched_zones(set, view.children).into_iter().map(list).collect();
        let findings = Proofs::default().identify(set, &policy.installation, searches, |name| name == "s-0-66");
        decide(set, view, &findings, policy, now)
    });
    story.settle();
    story
}

fn story_of(spec: &Value) -> Story {
    recovering(Story::new(spec), &[])
}

fn race() -> Value {
    json!({"placements": [{"zone": "a"}, {"zone": "b"}], "stagger": "0s"})
}

/// The set as Git has it after this edit, in a cluster that knows nothing of the request.
fn after_a_lost_cluster(edit: &Value, serial: i64, shows: Shows) -> Story {
    let mut story = Story::new(&json!({}));
    let request = request_of(&story.set, (0, serial), shows);
    story.edit(edit).children.clear();
    story.set["status"] = json!({});
    recovering(story, &[request])
}

fn new_runtime() -> Value {
    json!({"template": {"spec": {"tpu": {"nodeSpec": [{"node": {"runtimeVersion": "newer"}}]}}}})
}

/// A backup of a set whose child 1 was Ready. That has since been replaced by child 2.
fn restored_after_a_preemption(with_children: bool) -> Story {
    let mut story = recovering(Story::scripted(&json!({})), &[]);
    story.child_becomes(1, Phase::Ready).reads(Freshness::Unread).set["status"]["observedUID"] = json!("earlier");
    story.children.retain(|_, _| with_children);
    let request = request_of(&story.set, (0, 2), Shows::Labels);
    recovering(story, &[request])
}

#[test]
fn a_request_that_names_the_set_comes_back_out_of_date_whatever_the_template_is() {
    for edit in [new_runtime(), json!({"template": {"spec": {"zone": "b"}}})] {
        for shows in [Shows::Metadata, Shows::Labels] {
            let mut story = after_a_lost_cluster(&edit, 7, shows);
            story.has(Waiting, &[spot(7, "a")]).child_becomes(7, Phase::Ready).has(Ready, &[spot(7, "a")]);
            story.status_has("/updatedReplicas", 0).status_has("/rebuild", Value::Null);
        }
    }
    after_a_lost_cluster(&json!({}), 7, Shows::Nothing)
        .child_becomes(7, Phase::Ready)
        .status_has("/updatedReplicas", 1);
}

#[test]
fn each_request_in_a_list_of_all_zones_is_taken_back_in_its_own_zone() {
    let story = Story::new(&json!({}));
    let mut found = [7, 8].map(|serial| request_of(&story.set, (0, serial), Shows::Metadata)).to_vec();
    found[1].id.zone = "b".parse().unwrap();
    let searches = [(Zone::every(), ZoneSearch::Listed { readable_since: at(0), found, has_gaps: false })].into();
    let (set, installation) = (from_value(story.set).unwrap(), Policy::for_tests(at(0)).installation);
    let findings = Proofs::default().identify(&set, &installation, searches, |_| false);
    let ZoneSearch::Listed { found, .. } = &findings[&Zone::every()] else { panic!("the list is gone") };
    let zones: Vec<_> = found.iter().map(|it| &it.child.as_ref().unwrap().variant.spec.zone).collect();
    assert_eq!(json!(zones), json!(["a", "b"]));
}

#[test]
fn a_request_that_nothing_proves_stops_the_set_and_nobody_is_told_to_delete_it() {
    let mut story = after_a_lost_cluster(&new_runtime(), 7, Shows::Nothing);
    story.has(Degraded, &[]).message_contains("another namespace's");
    assert!(!story.set["status"]["message"].to_string().contains("delete"));
    story.set["metadata"]["annotations"] = json!({"tpuq.dev/ignore-leftovers": "true"});
    story.settle().has(Waiting, &[spot(1, "a")]);
}

#[test]
fn the_labels_of_an_object_that_stands_outside_the_set_do_not_count() {
    after_a_lost_cluster(&new_runtime(), 66, Shows::Labels).has(Waiting, &[spot(1, "a")]);
    after_a_lost_cluster(&new_runtime(), 66, Shows::Metadata).has(Waiting, &[spot(66, "a")]);
}

#[test]
fn a_request_is_proven_wherever_its_name_was_cut_and_never_for_another_set() {
    let found = |maker: (&str, &str), name: &str, shows| {
        let mut set = Story::new(&json!({})).set;
        set["metadata"] = json!({"namespace": maker.0, "name": maker.1});
        let found = vec![request_of(&set, (12, 345), shows)];
        set["metadata"] = json!({"namespace": "n", "name": name});
        let searches =
            [("a".parse().unwrap(), ZoneSearch::Listed { readable_since: at(0), found, has_gaps: false })].into();
        let installation = Policy::for_tests(at(0)).installation;
        let findings = Proofs::default().identify(&from_value(set).unwrap(), &installation, searches, |_| false);
        let Some(ZoneSearch::Listed { found, .. }) = findings.into_values().next() else { panic!() };
        found.into_iter().map(|it| it.child.map(|it| (it.replica, it.serial.to_stored()))).collect::<Vec<_>>()
    };
    for shows in [Shows::Metadata, Shows::Labels, Shows::Nothing] {
        let lengths = [1].into_iter().chain(28..=38).chain(55..=63);
        for name in lengths.map(|length| "s".repeat(length)).chain(["7b.x".into(), format!("{}-b", "s".repeat(36))]) {
            assert_eq!(found(("n", &name), &name, shows), [Some((12, 345))], "{name}");
        }
        for other in ["s-1", "sx", "t"] {
            assert_eq!(found(("n", other), "s", shows), [], "{other}");
        }
        assert!(found(("other", "s"), "s", shows).iter().all(Option::is_none));
    }
}

#[test]
fn a_restored_set_searches_before_it_believes_that_a_child_has_ended() {
    let mut story = restored_after_a_preemption(true);
    story.has(Waiting, &[spot(1, "a"), spot(2, "a")]).child_becomes(1, Phase::Released).has(Waiting, &[spot(2, "a")]);
    story.reads(read_at(0)).child_becomes(2, Phase::Ready).has(Ready, &[spot(2, "a")]).status_has("/observedUID", "u");
}

#[test]
fn a_request_is_taken_back_under_the_name_of_a_candidate_that_has_gone() {
    let mut story = Story::new(&json!({}));
    let request = request_of(&story.set, (0, 1), Shows::Metadata);
    story.edit(&new_runtime()).children.clear();
    story.set["status"]["slots"][0]["race"]["entrants"] = json!([1]);
    story.set["status"]["rebuild"] = json!({});
    let mut story = recovering(story, &[request]);
    story.has(Waiting, &[spot(1, "a")]).child_becomes(1, Phase::Ready).has(Ready, &[spot(1, "a")]);
}

#[test]
fn a_child_without_status_whose_end_is_a_guess_does_not_win_before_the_search_has_ended() {
    let mut story = Story::new(&json!({}));
    let successor = request_of(&story.set, (0, 2), Shows::Labels);
    story.set["status"] = json!({});
    let child = story.children.get_mut(&1).unwrap();
    let outcome = json!({"reason": "Completed", "message": "m", "time": at(0)});
    child.status = from_value(json!({"phase": "Completed", "outcome": outcome, "createTime": at(-900)})).unwrap();
    child.is_taken_back = true;
    let mut story = recovering(story, &[successor]);
    story.child_becomes(2, Phase::Ready).has(Ready, &[spot(2, "a")]);
}

#[test]
fn a_suspended_set_that_cannot_take_a_request_back_does_not_say_that_it_holds_nothing() {
    let mut story = Story::new(&json!({"suspend": true}));
    let request = request_of(&story.set, (0, 7), Shows::Labels);
    story.set["status"] = json!({});
    story.refused_zone = Some("a");
    recovering(story, &[request]).has(Degraded, &[]).message_contains("may have a request in a");
}

#[test]
fn a_set_that_is_restored_without_children_buys_nothing() {
    let mut story = restored_after_a_preemption(false);
    story.has(Waiting, &[spot(2, "a")]).reads(read_at(0)).child_becomes(2, Phase::Ready).has(Ready, &[spot(2, "a")]);
}

#[test]
fn finished_work_is_not_run_again_because_the_backup_lacks_its_record() {
    let mut story = recovering(Story::scripted(&json!({})), &[]);
    story.child_becomes(1, Phase::Ready).child_becomes(1, Phase::Released).children.clear();
    story.set["status"]["observedUID"] = json!("earlier");
    story.settle().has(Completed, &[]);
}

#[test]
fn a_replica_that_was_finishing_at_its_backup_is_not_completed_while_a_later_request_is_looked_up() {
    let mut story = recovering(Story::scripted(&json!({})), &[]);
    story.child_becomes(1, Phase::Ready).child_becomes(1, Phase::Released).status_has("/slots/0/phase", "Completed");
    story.set["status"]["observedUID"] = json!("earlier");
    story.set["status"]["slots"][0]["phase"] = json!("Waiting");
    let later = request_of(&story.set, (0, 2), Shows::Labels);
    recovering(story, &[later]).status_has("/slots/0/phase", "Waiting");
}

#[test]
fn of_two_requests_that_need_one_name_the_dead_one_is_taken_back_first() {
    let mut story = Story::new(&race());
    let live = request_of(&story.set, (0, 7), Shows::Nothing);
    let mut dead = UnheldRequest { create_time: at(-900), is_dead: true, ..live.clone() };
    dead.id.zone = "b".parse().unwrap();
    story.children.clear();
    story.set["status"] = json!({});
    let mut story = recovering(story, &[live, dead]);
    assert_eq!(story.children[&7].takes_over, Some(at(-900)));
    story.child_becomes(7, Phase::Preempted).message_contains("looks for the requests");
}

#[test]
fn a_search_lasts_until_a_child_that_was_restored_without_status_has_looked_for_its_request() {
    let mut story = story_of(&json!({}));
    story.children.get_mut(&1).unwrap().is_taken_back = true;
    story.set["status"]["rebuild"] = json!({});
    story.settle().status_has("/rebuild", json!({}));
    story.child_becomes(1, Phase::Queued).status_has("/rebuild", Value::Null);
}

#[test]
fn a_restored_record_of_a_failure_gives_its_name_up_to_a_later_request_that_only_the_hash_proves() {
    let mut story = story_of(&json!({}));
    story.child_becomes(1, Phase::Expired).has(Degraded, &[spot(1, "a")]);
    story.set["status"]["observedUID"] = json!("earlier");
    let later = UnheldRequest { create_time: at(5), is_dead: true, ..request_of(&story.set, (0, 1), Shows::Nothing) };
    let mut story = recovering(story, &[later]);
    assert_eq!(story.finish_deletions().children[&1].takes_over, Some(at(5)));
}

#[test]
fn a_replica_buys_nothing_while_an_outage_keeps_its_child_from_reading_the_request_that_a_list_shows() {
    let mut story = story_of(&json!({"placements": [{"zone": "a"}, {"zone": "b"}], "stagger": "1h"}));
    let status = &mut story.children.get_mut(&1).unwrap().status;
    status.phase = Some(Phase::Pending);
    status.conditions.summarize(Phase::Pending.summary(), &Reason::CloudUnavailable, "", at(0));
    story.set["status"]["rebuild"] = json!({});
    let request = request_of(&story.set, (0, 1), Shows::Labels);
    recovering(story, &[request]).has(Waiting, &[spot(1, "a")]);
}

#[test]
fn metadata_that_contradicts_the_namespace_label_plants_nothing() {
    let mut story = Story::new(&json!({}));
    let planted = UnheldRequest { namespace: Some("other".into()), ..request_of(&story.set, (0, 7), Shows::Metadata) };
    story.children.clear();
    story.set["status"] = json!({});
    recovering(story, &[planted]).has(Waiting, &[spot(1, "a")]);
}

#[test]
fn a_new_set_waits_for_the_retained_children_of_the_last_one_to_go() {
    let mut story = story_of(&json!({"deletionPolicy": "Retain"}));
    story.child_becomes(1, Phase::Ready).set["metadata"]["uid"] = json!("next");
    story.set["status"] = json!({});
    story.edit(&json!({"deletionPolicy": null})).has(Waiting, &[spot(1, "a")]).message_contains("qr/s-0-1");
}

#[test]
fn under_retain_a_child_that_someone_deletes_is_taken_back_and_not_bought_again() {
    let mut story = story_of(&json!({"deletionPolicy": "Retain"}));
    story.child_becomes(1, Phase::Ready).children.clear();
    let request = request_of(&story.set, (0, 1), Shows::Metadata);
    recovering(story, &[request])
        .has(Waiting, &[spot(1, "a")])
        .child_becomes(1, Phase::Ready)
        .has(Ready, &[spot(1, "a")]);
}

#[test]
fn a_list_from_before_a_retained_child_was_seen_to_leave_ends_no_search() {
    let mut story = story_of(&json!({"deletionPolicy": "Retain"}));
    story.child_becomes(1, Phase::Queued).children.get_mut(&1).unwrap().deleting = true;
    story.decide = Box::new(|set, view, policy, now| {
        let empty = |zone| (zone, ZoneSearch::Listed { readable_since: at(0), found: vec![], has_gaps: false });
        let findings = unsearched_zones(set, &[]).into_iter().map(empty).collect();
        decide(set, view, &findings, policy, now)
    });
    story.settle().has(Waiting, &[]).status_has("/rebuild/restored", true);
}

#[test]
fn under_retain_a_new_leader_searches_for_the_request_of_a_candidate_that_has_gone() {
    let mut story = story_of(&json!({"deletionPolicy": "Retain"}));
    story.child_becomes(1, Phase::Queued).children.clear();
    story.set["status"]["slots"][0]["race"]["joinTime"] = json!(at(-2000));
    let request = request_of(&story.set, (0, 1), Shows::Metadata);
    assert_eq!(recovering(story, &[request]).children[&1].takes_over, Some(at(-500)));
}

#[test]
fn children_are_taken_back_and_those_of_another_set_are_not() {
    let mut story = story_of(&race());
    story.child_becomes(1, Phase::Queued).child_becomes(2, Phase::Queued).set["status"] = json!({});
    story.settle().has(Waiting, &[spot(1, "a"), spot(2, "b")]).set["status"] = json!({"lastSerial": 9});
    story.children.values_mut().for_each(|child| child.owner = None);
    story.settle().has(Waiting, &[spot(1, "a"), spot(2, "b")]).set["status"] =
        json!({"lastSerial": 9, "slots": "unreadable"});
    story.settle().has(Waiting, &[spot(1, "a"), spot(2, "b")]).set["status"] = json!({});
    story.children.values_mut().for_each(|child| child.owner = Some("earlier".into()));
    story.settle().has(Waiting, &[spot(1, "a"), spot(2, "b"), spot(3, "a"), spot(4, "b")]);

    story
        .edit(&json!({"replicas": "many"}))
        .has(Degraded, &[spot(1, "a"), spot(2, "b"), spot(3, "a"), spot(4, "b")])
        .set["metadata"]["deletionTimestamp"] = json!(at(0));
    story.children.clear();
    story.settle().has(Waiting, &[]).message_contains("being deleted");
}

#[test]
fn a_child_that_status_has_let_go_is_deleted_and_an_ownerless_one_gets_an_owner() {
    let mut story = story_of(&json!({}));
    story.child_becomes(1, Phase::Queued).set["status"]["slots"][0]["race"] = Value::Null;
    story.settle().has(Waiting, &[spot(2, "a")]).finish_deletions().children.get_mut(&2).unwrap().owner = None;
    assert!(story.settle().children[&2].owner.is_some());
}

#[test]
fn an_ended_child_that_status_has_let_go_does_not_come_back_for_lack_of_an_owner() {
    let mut story = story_of(&json!({}));
    let ended = Child { owner: None, ..story.child_becomes(1, Phase::Failed).children[&1].clone() };
    let mut story = story_of(&json!({}));
    story.set["status"]["slots"][0]["race"] = Value::Null;
    story.children.insert(1, ended);
    story.settle().has(Waiting, &[spot(2, "a")]);
}

#[test]
fn a_deleted_child_loses_a_retain_that_its_set_no_longer_stands_by() {
    let retains_after = |change: fn(&mut Value)| {
        let mut story = story_of(&json!({"deletionPolicy": "Retain"}));
        story.child_becomes(1, Phase::Queued).children.get_mut(&1).unwrap().deleting = true;
        change(&mut story.set);
        story.settle().children[&1].retains
    };
    assert!(retains_after(|_| {}));
    assert!(!retains_after(|set| set["status"]["slots"][0]["race"] = Value::Null));
    assert!(!retains_after(|set| set["spec"]["deletionPolicy"] = Value::Null));
}

#[test]
fn a_child_that_is_taken_back_does_not_compete_with_a_winner() {
    let mut story = story_of(&json!({}));
    let stray = Child {
        serial: Serial::from_stored(7).unwrap(),
        owner: None,
        ..story.child_becomes(1, Phase::Ready).children[&1].clone()
    };
    story.children.insert(7, stray);
    story.settle().has(Ready, &[spot(1, "a")]).status_has("/slots/0/race", Value::Null);
    assert_eq!(story.events, [Reason::Won, Reason::Ready]);
}

#[test]
fn a_fallback_outlives_the_loss_of_the_status_but_not_the_consent() {
    let mut story = recovering(queued_fallback(), &[]);
    story.set["status"] = json!({});
    story.settle().has(Waiting, &[spot(1, "a"), on_demand(2, "a")]);
    story.set["status"] = json!({});
    story.edit(&json!({"wait": null})).has(Waiting, &[spot(1, "a")]);

    // One that has won is kept, even while it is not yet known to be running.
    let mut story = recovering(queued_fallback(), &[]);
    story.child_becomes(2, Phase::Ready).finish_deletions().edit(&json!({"wait": null}));
    story.set["status"] = json!({});
    story.children.get_mut(&2).unwrap().status = Status::default();
    story.settle().child_becomes(2, Phase::Ready).has(Ready, &[on_demand(2, "a")]);
}

#[test]
fn a_restored_fallback_that_looks_queued_may_be_serving() {
    let mut story = story_of(&fallback("0s"));
    story.child_becomes(2, Phase::Queued).set["status"] = json!({});
    story.set["spec"]["wait"] = Value::Null;
    story.reads(Freshness::Unread).has(Waiting, &[spot(1, "a"), on_demand(2, "a")]);
    story.reads(read_at(0)).has(Waiting, &[spot(1, "a")]);
}

#[test]
fn an_entry_that_is_edited_during_its_adoption_is_given_to_no_second_replica() {
    let adopt = |created| json!({"adopt": [{"zone": "a", "queuedResourceId": "id", "createTime": at(created)}]});
    let mut story = story_of(&json!({"replicas": 0}));
    story.edit(&adopt(-9)).edit(&json!({"replicas": 1}));
    story.edit(&json!({"replicas": 0})).edit(&adopt(-5)).edit(&json!({"replicas": 2}));
    assert_eq!(story.children.values().filter(|child| child.adopts.is_some()).count(), 1);
}

#[test]
fn an_entry_whose_childs_name_is_taken_is_assigned_anew() {
    let mut story = story_of(&json!({}));
    let earlier = story.children[&1].clone();
    story.edit(&json!({"adopt": [{"zone": "a", "queuedResourceId": "id", "createTime": at(-9)}]}));
    story.status_has("/adoptions/0/serial", 2).finish_deletions();
    story.children.insert(2, Child { serial: Serial::from_stored(2).unwrap(), ..earlier });
    story.settle().status_has("/adoptions/0/serial", 3);
}

#[test]
fn a_second_child_for_an_entry_goes_once_it_is_blocked() {
    let mut story = story_of(&json!({"replicas": 0}));
    story.edit(&json!({"replicas": 1, "adopt": [{"zone": "a", "queuedResourceId": "id", "createTime": at(-9)}]}));
    let restored = Child { serial: Serial::from_stored(7).unwrap(), owner: None, ..story.children[&1].clone() };
    story.children.insert(7, restored);
    story.settle().has(Waiting, &[spot(1, "a"), spot(7, "a")]);
    story.child_becomes(7, Phase::Blocked).has(Waiting, &[spot(1, "a")]);
}

#[test]
fn an_adopted_request_is_taken_to_have_a_startup_script_if_the_set_has_one() {
    for (mut story, phase) in
        [(story_of(&json!({})), Degraded), (recovering(Story::scripted(&json!({})), &[]), Completed)]
    {
        let child = story.child_becomes(1, Phase::Ready).children.get_mut(&1).unwrap();
        (child.adopts, child.may_delete_itself) = ("old".parse().ok(), false);
        story.child_becomes(1, Phase::Released).has(phase, &[spot(1, "a")]);
        if phase == Completed {
            story.edit_template().has(Completed, &[spot(1, "a")]);
        }
    }
}

#[test]
fn used_time_is_not_forgotten_with_a_child_or_with_the_status() {
    let running = || {
        let mut story = story_of(&json!({"maxActiveDuration": "100s"}));
        story.child_becomes(1, Phase::Ready).now = 100;
        story
    };
    let mut story = running();
    story.children.clear();
    story.settle().has(Completed, &[]);
    let mut story = running();
    story.set["status"] = json!({});
    story.settle().finish_deletions().has(Completed, &[]);
}

#[test]
fn a_restored_child_is_confirmed_only_by_a_set_that_has_searched_and_names_it() {
    let story = story_of(&json!({}));
    let is_confirmed = |patch: Value| {
        let mut set = story.set.clone();
        json_patch::merge(&mut set["status"], &patch);
        story.children[&1].is_confirmed_by(&from_value(set).unwrap(), false)
    };
    assert!(!story.children[&1].is_confirmed_by(&from_value(story.set.clone()).unwrap(), true));
    assert!(is_confirmed(json!({})) && is_confirmed(json!({"rebuild": {"searchedZones": ["a"]}})));
    let mut has_a_tpu = json!({"slots": story.set["status"]["slots"]});
    has_a_tpu["slots"][0]["activeSince"] = json!(at(0));
    let held = after_a_lost_cluster(&new_runtime(), 7, Shows::Nothing);
    let held = json!({"conditions": held.set["status"]["conditions"]});
    for patch in [json!({"observedUID": "earlier"}), json!({"rebuild": {}}), json!({"slots": []}), has_a_tpu, held] {
        assert!(!is_confirmed(patch));
    }
    let mut has_a_rival = json!({"slots": story.set["status"]["slots"]});
    has_a_rival["slots"][0]["race"]["others"] = json!([2]);
    assert!(is_confirmed(has_a_rival.clone()));
    has_a_rival["slots"][0]["waitingSince"] = Value::Null;
    assert!(!is_confirmed(has_a_rival));
    let mut still_searching = json!({"slots": story.set["status"]["slots"], "rebuild": {"searchedZones": ["a"]}});
    still_searching["slots"][0]["waitingSince"] = Value::Null;
    assert!(!is_confirmed(still_searching));
}

#[test]
fn two_requests_that_children_of_one_name_have_made_are_both_taken_back() {
    let mut story = Story::new(&json!({}));
    let first = request_of(&story.set, (0, 7), Shows::Metadata);
    let second = request_of(&story.edit(&new_runtime()).set, (0, 7), Shows::Metadata);
    story.children.clear();
    story.set["status"] = json!({});
    let mut story = recovering(story, &[first, UnheldRequest { create_time: at(-400), ..second }]);
    story.child_becomes(7, Phase::Queued).child_becomes(1007, Phase::Queued);
    story.has(Waiting, &[spot(7, "a"), spot(1007, "a")]).status_has("/rebuild", Value::Null);
}

#[test]
fn a_zone_that_an_edit_removes_before_it_was_searched_is_searched_with_the_others() {
    let mut story = Story::new(&json!({}));
    let request = request_of(&story.set, (0, 7), Shows::Metadata);
    story.edit(&json!({"template": {"spec": {"zone": "b"}}})).children.clear();
    story.set["metadata"]["generation"] = 1.into();
    let uid = story.set["metadata"]["uid"].clone();
    story.set["status"] =
        json!({"phase": "Waiting", "observedUID": uid, "observedGeneration": 0, "rebuild": {"searchedZones": ["-"]}});
    recovering(story, &[request]).child_becomes(7, Phase::Ready).has(Ready, &[spot(7, "a")]);
}
