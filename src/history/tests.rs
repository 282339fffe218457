use jiff::Timestamp;
use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::{Value, from_value, json};

use super::{
    record::{Ending, Record},
    stored::{History, MOST_RECORDS},
};
use crate::api::resource::QueuedResource;

pub fn at(second: i64) -> Timestamp {
    Timestamp::from_second(1_800_000_000 + second).unwrap()
}

/// An object from second 0 whose request has been queued since second 100, with a merge patch.
pub fn request(changes: &Value) -> QueuedResource {
    let node = json!({"acceleratorType": "v6e-8", "runtimeVersion": "r"});
    let mut object = json!({
        "apiVersion": "tpuq.dev/v1alpha1", "kind": "QueuedResource",
        "metadata": {"name": "a", "namespace": "team", "creationTimestamp": at(0), "finalizers": ["tpuq.dev/release"]},
        "spec": {"zone": "us-east5-b", "spot": {}, "tpu": {"nodeSpec": [{"node": node}]}},
        "status": {
            "phase": "Queued", "tier": "Spot", "acceleratorType": "v6e-8", "name": "a", "createTime": at(100),
            "intent": {"project": "demo-project", "zone": "us-east5-b", "queuedResourceId": "a"},
        },
    });
    json_patch::merge(&mut object, changes);
    from_value(object).unwrap()
}

pub fn outcome(reason: &str, second: i64) -> Value {
    json!({"reason": reason, "message": "", "time": at(second)})
}

/// Its wait, its life and its ending, at second 1,000.
fn summary(changes: &Value) -> Option<(i64, Option<i64>, Option<Ending>)> {
    let record = Record::of(&request(changes))?;
    let life = record.life(at(0), at(1000)).map(|life| life.seconds);
    Some((record.seconds_waited(at(1000)), life, record.ending))
}

#[test]
fn only_google_takes_a_tpu_back_or_refuses_one() {
    let after_a_life = |reason| summary(&json!({"status": {"activeTime": at(160), "outcome": outcome(reason, 500)}}));
    assert_eq!(after_a_life("Preempted"), Some((60, Some(340), Some(Ending::Preempted))));
    for reason in ["Succeeded", "RunFailed", "Completed", "Released", "Failed", "Evicted"] {
        assert_eq!(after_a_life(reason), Some((60, Some(340), Some(Ending::Other))), "{reason}");
    }
    let in_the_queue = |reason| summary(&json!({"status": {"outcome": outcome(reason, 500)}}));
    assert_eq!(in_the_queue("NoCapacity"), Some((400, None, Some(Ending::Refused))));
    assert_eq!(in_the_queue("Preempted"), Some((400, None, Some(Ending::Refused))));
    assert_eq!(in_the_queue("Expired"), Some((400, None, Some(Ending::Other))));
    assert_eq!(in_the_queue("Rejected"), None);
}

#[test]
fn a_request_that_never_came_has_a_record_if_google_was_asked() {
    assert_eq!(summary(&json!({})), Some((900, None, None)));
    assert_eq!(summary(&json!({"metadata": {"deletionTimestamp": at(300)}})), Some((200, None, Some(Ending::Other))));
    let at_once = json!({"status": {"createTime": null, "outcome": outcome("NoCapacity", 5)}});
    assert_eq!(summary(&at_once), Some((0, None, Some(Ending::Refused))));
    assert_eq!(summary(&json!({"status": {"createTime": null}})), None);
    assert_eq!(summary(&json!({"status": {"management": "Observe"}})), None);
}

#[test]
fn time_before_a_window_opens_is_no_wait() {
    let mut changes = json!({"spec": {"queueingPolicy": {"validAfterTime": at(700)}}});
    assert_eq!(summary(&changes), Some((300, None, None)));
    changes["metadata"] = json!({"deletionTimestamp": at(600)});
    assert_eq!(summary(&changes), None);
}

#[test]
fn a_tpu_that_was_found_running_came_when_google_made_it() {
    let status = json!({"management": "Adopt", "provisionTime": at(130), "activeTime": at(801)});
    let found = json!({"metadata": {"creationTimestamp": at(800)}, "status": status});
    assert_eq!(summary(&found), Some((30, Some(870), None)));
    assert_eq!(summary(&json!({"status": {"management": "Adopt", "outcome": outcome("Preempted", 500)}})), None);
}

fn ended(id: usize, second: i64, ending: Ending) -> Record {
    let record = Record::of(&request(&json!({}))).unwrap();
    Record { id: format!("{id:012}"), came: Some(at(0)), ended: Some(at(second)), ending: Some(ending), ..record }
}

#[test]
fn a_request_counts_once_and_only_one_that_was_retained_can_end_again() {
    for (first, kept) in [(Ending::Preempted, Ending::Preempted), (Ending::Retained, Ending::Other)] {
        let mut history = History::default();
        history.add(ended(0, 200, first));
        history.add(ended(0, 300, Ending::Other));
        assert_eq!(history.records().map(|it| it.ending).collect::<Vec<_>>(), [Some(kept)]);
    }
}

#[test]
fn a_full_history_fits_a_config_map_and_begins_after_the_last_record_that_it_dropped() {
    let mut history = History::default();
    for (id, second) in (0..MOST_RECORDS + 500).zip(1000..) {
        history.add(Record {
            zone: "z".repeat(40),
            accelerator: "t".repeat(40),
            ..ended(id, second, Ending::Preempted)
        });
    }
    history.shrink_to_fit();
    assert_eq!((history.since, history.records().len()), (Some(at(1500)), MOST_RECORDS));
    let mut config_map = ConfigMap::default();
    history.write(&mut config_map).unwrap();
    assert!(config_map.data.as_ref().unwrap()["requests.csv"].len() < 360_000);
    assert_eq!(History::read(&config_map), Some((history.clone(), 0)));

    let stored = history.clone();
    history.add(ended(0, 1000, Ending::Preempted));
    history.forget_old(at(30 * 86_400 + 3000));
    assert_eq!((history.since, history.records().len()), (Some(at(3000)), 500));
    assert!(!history.has_news_for(&stored));
}

/// What this version stores has to stay readable.
#[test]
fn lines_that_cannot_be_read_are_counted_and_the_rest_are_kept() {
    let lines = "id,zone,type,tier,asked,came,ended,ending\n\
                 a,us-east5-b,v6e-8,Spot,2027-01-15T08:00:00Z,,2027-01-15T08:05:00Z,Refused\n\
                 nonsense\n\
                 b,us-east5-b,v6e-8,,2027-01-15T08:00:00Z,2027-01-15T08:01:00Z,2027-01-15T09:00:00Z,Preempted\n";
    let mut object = json!({"data": {"since": at(0), "requests.csv": lines}, "metadata": {}});
    assert_eq!(History::read(&from_value(object.clone()).unwrap()), None);
    object["metadata"]["labels"] = json!({"tpuq.dev/zone-history": "true"});
    let (history, unreadable) = History::read(&from_value(object).unwrap()).unwrap();
    let waits: Vec<_> = history.records().map(|it| it.seconds_waited(at(9000))).collect();
    assert_eq!((history.since, waits, unreadable), (Some(at(0)), vec![300, 60], 1));
}
