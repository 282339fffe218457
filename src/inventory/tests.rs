//! The inventory and its poller, with the test playing Google.

use std::cell::{Cell, RefCell};

use futures::FutureExt;
use serde_json::{Value, json};

use super::{
    poller::{PollerEnvironment, run_guarded},
    search::{UnheldRequest, ZoneSearch},
    tally::{Tally, UnheldChips, ZoneCount},
    *,
};
use crate::cloud::{
    client::{Call, Client, Transport},
    error::CloudError,
};

#[derive(Default)]
struct Google {
    requests: RefCell<Vec<Value>>,
    nodes: RefCell<Vec<Value>>,
    zone_down: Cell<Option<&'static str>>,
    panics: Cell<bool>,
    lists_nothing: Cell<bool>,
    /// Such as `v2 nodes a`.
    calls: RefCell<Vec<String>>,
}

impl Transport for Google {
    async fn send(&self, call: Call<'_>) -> Result<(u16, Vec<u8>), CloudError> {
        assert!(!self.panics.get(), "a fault in the poller");
        let (collection, zone) = (call.path[0].as_str(), &call.location.zone);
        self.calls.borrow_mut().push(format!("{} {collection} {zone}", call.version.as_str()));
        if let [_, id] = call.path.as_slice() {
            let is_it = |item: &&Value| item["name"].as_str().unwrap().ends_with(&format!("/{id}"));
            let gone = json!({"error": {"code": 404, "status": "NOT_FOUND", "message": "Resource was not found"}});
            let found = self.requests.borrow().iter().find(is_it).map(|it| (200, it.to_string().into()));
            return Ok(found.unwrap_or((404, gone.to_string().into())));
        }
        if self.lists_nothing.get() {
            return Ok((200, "{}".into()));
        }
        let is_in = |item: &Value, zone: &str| item["name"].as_str().unwrap().contains(&format!("/locations/{zone}/"));
        let down = self.zone_down.get().filter(|down| zone.is_every() || zone.as_str() == *down);
        let mut items = if collection == "nodes" { &self.nodes } else { &self.requests }.borrow().clone();
        items.retain(|it| (zone.is_every() || is_in(it, zone.as_str())) && !down.is_some_and(|down| is_in(it, down)));
        Ok((200, json!({collection: items, "unreachable": down.as_slice()}).to_string().into()))
    }
}

struct Lab {
    cloud: Client<Google>,
    inventory: RefCell<Inventory>,
    seconds: Cell<i64>,
    tally: RefCell<Tally>,
}

impl PollerEnvironment for Lab {
    type Transport = Google;

    fn cloud(&self) -> &Client<Google> {
        &self.cloud
    }

    fn now(&self) -> Timestamp {
        Timestamp::from_second(2_000_000_000 + self.seconds.get()).unwrap()
    }

    fn with_inventory<T>(&self, change: impl FnOnce(&mut Inventory) -> T) -> T {
        change(&mut self.inventory.borrow_mut())
    }
}

fn key(name: &str) -> ObjectKey {
    ObjectKey::new("n", name, name)
}

fn id(zone: &str, id: &str) -> Intent {
    Intent { project: "p".parse().unwrap(), zone: zone.parse().unwrap(), queued_resource_id: id.parse().unwrap() }
}

fn target(zone: &str) -> Target {
    let Intent { project, zone, queued_resource_id } = id(zone, "watched");
    Target { location: Location { project, zone, impersonate: None }, id: queued_resource_id }
}

impl Lab {
    /// A leader that settles after 60 seconds, and polls every 10.
    fn new() -> Self {
        let inventory = Inventory::new(&Policy::for_tests(Timestamp::from_second(2_000_000_000).unwrap())).into();
        Self { cloud: Client(Google::default()), inventory, seconds: 0.into(), tally: RefCell::default() }
    }

    /// An ACTIVE request of ours, whose origin shows only on its node.
    fn add(&self, zone: &str, id: &str) {
        let name = format!("projects/p/locations/{zone}/queuedResources/{id}");
        self.cloud.0.nodes.borrow_mut().push(json!({
            "name": format!("projects/p/locations/{zone}/nodes/{id}"),
            "queuedResource": name.replace("/p/", "/123/"),
            "labels": {"tpuq-installation": "sim", "tpuq-namespace": "n", "tpuq-name": id},
            "metadata": {"tpuq-parent": "s"},
        }));
        let tpu = json!({"nodeSpec": [{"node": {"acceleratorType": "v6e-8"}}]});
        let request = json!({"name": name, "state": {"state": "ACTIVE"}, "spot": {}, "tpu": tpu});
        self.cloud.0.requests.borrow_mut().push(request);
    }

    fn run(&self, read: &Read) {
        run_guarded(self, read).now_or_never().unwrap();
    }

    /// Returns the calls that were made meanwhile.
    fn pass(&self, seconds: i64) -> Vec<String> {
        for _ in 0..seconds {
            self.seconds.update(|now| now + 1);
            while let reads = self.with_inventory(|it| it.take_due(self.now()))
                && !reads.is_empty()
            {
                for read in &reads {
                    self.run(read);
                }
            }
        }
        self.cloud.0.calls.take()
    }

    fn tally(&self) -> Tally {
        if let Some(tally) = self.with_inventory(Inventory::take_tally) {
            self.tally.replace(tally);
        }
        self.tally.borrow().clone()
    }

    fn chips(&self) -> u64 {
        self.tally().requests.values().map(|chips| chips.count).sum()
    }

    /// In the zone a, and in all others.
    fn search(&self, set: &str) -> [Option<Vec<UnheldRequest>>; 2] {
        let zones = ["a".parse().unwrap(), Zone::every()];
        let mut results = self.with_inventory(|it| it.search(&key(set), None, &zones.each_ref(), self.now()));
        zones.map(|zone| match results.remove(&zone).unwrap() {
            ZoneSearch::Listed { found, .. } => Some(found),
            ZoneSearch::Pending | ZoneSearch::Unreadable { .. } => None,
        })
    }
}

#[test]
fn at_rest_all_zones_are_listed_every_five_minutes_and_details_are_read_once() {
    let lab = Lab::new();
    lab.add("b", "retained");
    assert!(lab.pass(59).is_empty());
    assert_eq!(lab.pass(1), ["v2 queuedResources -", "v2alpha1 queuedResources -", "v2 nodes -"]);
    assert_eq!(lab.chips(), 8);
    assert_eq!(lab.pass(600), ["v2 queuedResources -"; 2]);
    assert_eq!(lab.chips(), 8);
}

#[test]
fn a_search_waits_for_the_settle_time_and_finds_what_only_the_nodes_show() {
    let lab = Lab::new();
    for (zone, id) in [("a", "here"), ("a", "held"), ("b", "elsewhere"), ("c", "hidden")] {
        lab.add(zone, id);
    }
    lab.cloud.0.zone_down.set(Some("c"));
    lab.with_inventory(|it| it.set_claim(&key("held"), Some(&id("a", "held")), lab.now()));
    lab.search("s");
    lab.pass(59);
    assert_eq!(lab.search("s"), [None, None]);
    lab.pass(1);
    assert!(lab.with_inventory(Inventory::take_sets_to_wake).contains(&key("s")));
    let found = lab.search("s").map(Option::unwrap);
    let names = found.each_ref().map(|found| found.iter().map(|it| it.name.as_deref().unwrap()).collect::<Vec<_>>());
    assert_eq!(names, [["here"], ["elsewhere"]]);
    let here = &found[0][0];
    assert_eq!((here.parent.as_deref(), here.has_agent), (Some("s"), Some(false)));
}

#[test]
fn a_search_believes_no_list_from_before_its_namespace_left_a_request_behind() {
    let lab = Lab::new();
    lab.add("a", "child");
    lab.with_inventory(|it| it.set_claim(&key("child"), Some(&id("a", "child")), lab.now()));
    lab.search("s");
    lab.pass(61);
    let chips = UnheldChips { namespace: "n".into(), family: None, tier: None, count: 8 };
    lab.with_inventory(|it| it.set_claim(&key("child"), None, lab.now()));
    lab.with_inventory(|it| it.leave_behind(id("a", "child"), chips, lab.now()));
    assert_eq!(lab.search("s"), [None, Some(vec![])]);
    lab.pass(10);
    assert_eq!(lab.search("s")[0].as_ref().map(Vec::len), Some(1));
}

#[test]
fn new_sets_share_a_list_that_began_after_they_asked() {
    let lab = Lab::new();
    lab.pass(100);
    for set in ["s", "t", "u"] {
        assert_eq!(lab.search(set), [None, None]);
    }
    assert_eq!(lab.pass(1), ["v2 queuedResources -", "v2 queuedResources a"]);
    assert_eq!(lab.search("u"), [Some(vec![]), Some(vec![])]);
    for set in ["s", "t", "u"] {
        lab.with_inventory(|it| it.forget_search(&key(set)));
    }
    assert!(lab.pass(100).is_empty());
}

#[test]
fn no_zone_is_counted_before_all_have_been_tried_and_one_that_is_down_holds_up_no_other() {
    let lab = Lab::new();
    lab.cloud.0.zone_down.set(Some("b"));
    lab.with_inventory(|it| it.watch(&key("w"), &target("a"), None, lab.now()));
    lab.seconds.set(60);
    let reads = lab.with_inventory(|it| it.take_due(lab.now()));
    let [of_all_zones, poll] = reads.as_slice() else { panic!("{reads:?}") };
    lab.run(poll);
    assert!(lab.tally().zones.is_empty());
    lab.run(of_all_zones);
    assert_eq!(lab.tally().zones.into_values().collect::<Vec<_>>(), [ZoneCount::Counted]);
}

#[test]
fn a_request_that_is_left_behind_counts_until_a_later_list_lacks_it() {
    let lab = Lab::new();
    lab.seconds.set(60);
    let earlier = lab.with_inventory(|it| it.take_due(lab.now()));
    lab.seconds.set(61);
    let chips = UnheldChips { namespace: "n".into(), family: None, tier: None, count: 8 };
    lab.with_inventory(|it| it.leave_behind(id("b", "retained"), chips, lab.now()));
    lab.run(&earlier[0]);
    assert_eq!(lab.chips(), 8);
    lab.pass(1);
    assert_eq!(lab.chips(), 0);
}

#[test]
fn a_live_request_that_a_list_drops_counts_for_as_long_as_a_get_finds_it() {
    let lab = Lab::new();
    lab.add("a", "retained");
    lab.pass(60);
    lab.cloud.0.lists_nothing.set(true);
    assert_eq!(lab.pass(300), ["v2 queuedResources -", "v2 queuedResources a"]);
    assert_eq!(lab.chips(), 8);
    lab.cloud.0.requests.take();
    lab.pass(300);
    assert_eq!(lab.chips(), 0);
}

#[test]
fn a_request_stops_counting_as_unheld_as_soon_as_it_is_claimed() {
    let lab = Lab::new();
    lab.add("a", "found");
    lab.pass(60);
    assert_eq!(lab.chips(), 8);
    lab.with_inventory(|it| it.set_claim(&key("heir"), Some(&id("a", "found")), lab.now()));
    assert_eq!(lab.chips(), 0);
}

#[test]
fn a_request_that_was_given_back_during_a_list_is_no_orphan() {
    let lab = Lab::new();
    lab.add("a", "gone");
    lab.with_inventory(|it| it.set_claim(&key("gone"), Some(&id("a", "gone")), lab.now()));
    lab.seconds.set(60);
    let reads = lab.with_inventory(|it| it.take_due(lab.now()));
    lab.seconds.set(61);
    lab.with_inventory(|it| it.set_claim(&key("gone"), None, lab.now()));
    lab.run(&reads[0]);
    assert_eq!(lab.pass(1), ["v2 queuedResources -"]);
    assert_eq!(lab.chips(), 0);
}

#[test]
fn a_poll_that_panics_is_reported_and_the_next_still_comes() {
    let lab = Lab::new();
    lab.with_inventory(|it| it.watch(&key("w"), &target("a"), None, lab.now()));
    lab.cloud.0.panics.set(true);
    lab.pass(21);
    let view = || lab.with_inventory(|it| it.view(&target("a")));
    assert!(view().failing.is_some_and(|(_, failures)| failures == FAILURES_TO_REPORT));
    assert_eq!(lab.with_inventory(Inventory::take_objects_to_wake), [key("w")]);

    lab.cloud.0.panics.set(false);
    lab.pass(10);
    assert!(view().failing.is_none() && view().listed.is_some());
}
