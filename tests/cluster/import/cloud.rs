use serde_json::json;

use crate::rig::*;

fn import(cloud: &Cloud, flags: &[&str]) -> Ran {
    run(cloud.tpuq(&["import", "cloud", "--project", PROJECT]).args(flags), "")
}

#[test]
fn applying_what_it_prints_takes_up_every_live_request_and_changes_nothing() {
    let rig = Rig::with(&["--allow-adoption"]);
    rig.cloud.set(json!({"open": {"maxPageSize": 2}}));
    // These would all get the same name, or one that YAML takes for something else.
    let ids = ["A_b", "a-b", "-a.b", "no", "1e3", "dead"];
    for id in ids {
        rig.cloud.create(id, json!({}));
        rig.cloud.until_state(id, "ACTIVE");
    }
    rig.cloud.preempt("dead");
    rig.cloud.until_state("dead", "SUSPENDED");

    rig.reach("Ready", "ours", json!({}));
    let ran = import(&rig.cloud, &["--zone", ZONE]);
    assert_contains(&ran.stderr, "left out 1 that tpuq made");
    assert_contains(&ran.stderr, "\"A_b\" is named a-b-3");
    assert_contains(&ran.stderr, "dead in us-east5-b is left out, since it is SUSPENDED");
    let adopting = ran.ok();
    assert_eq!(import(&rig.cloud, &[]).ok(), adopting, "every zone");
    rig.kubectl(&["apply", "-f", "-"], &adopting).ok();
    rig.kubectl(&["apply", "-f", "-"], &import(&rig.cloud, &["--observe", "--id", "dead"]).ok()).ok();
    rig.until_phase("dead", "Preempted");
    let names = ["a-b-3", "a-b", "a-b-2", "no", "1e3"];
    for (name, id) in names.into_iter().zip(ids) {
        assert_eq!(cloud_id(&rig.until_phase(name, "Ready")), id);
    }
    assert_eq!(rig.cloud.changes("").len(), ids.len() + 1);
}

#[test]
fn a_list_that_may_have_gaps_prints_nothing() {
    let cloud = Cloud::start();
    let empty = import(&cloud, &[]);
    assert_contains(&empty.stderr, "no requests");
    assert_eq!(empty.ok(), "");
    cloud.create("a", json!({}));
    assert_contains(&import(&cloud, &["--id", "b"]).failed(), "no request named \"b\"");
    cloud.fault("queuedResources.list", None, json!("unreachable"));
    let ran = import(&cloud, &["--zone", ZONE]);
    assert_eq!((ran.code, ran.stdout.as_str()), (Some(1), ""));
    assert_contains(&ran.stderr, "could not reach us-east5-b");
}

#[test]
fn no_object_is_named_after_another_request() {
    let cloud = Cloud::start();
    for (zone, id) in [("x", "tr"), ("y", "tr"), ("y", "tr-2")] {
        assert_eq!(cloud.create_at("v2", zone, id, json!({})).0, 200);
    }
    let manifests = yaml_documents(&import(&cloud, &[]).ok());
    assert_eq!(manifests.iter().map(|it| text(&it["metadata"]["name"])).collect::<Vec<_>>(), ["tr-x", "tr-y", "tr-2"]);
}

#[test]
fn a_set_cannot_observe() {
    assert_contains(&import(&Cloud::start(), &["--set", "--observe"]).failed(), "cannot be used with");
}
