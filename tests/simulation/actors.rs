//! Everyone but the operator: users, strangers and Google.

use std::sync::Arc;

use kube::ResourceExt;
use serde_json::{Value, from_value, json};

use super::{
    api::{ChildRefusal, Stored, path},
    quotas::QUOTA,
    recovery_oracle::is_known_to_retain,
    truth::is_live,
    world::{CLOUD_TIMEOUT, SETTLE, Weather, World, timestamp},
};
use crate::{
    api::{
        RESET_ANNOTATION, has_finalizer,
        quota::ChipQuota,
        resource::{DeletionPolicy, Management, QueuedResource},
        run::Run,
        set::{QueuedResourceSet, QueuedResourceSetSpec, Template},
    },
    emulator::{
        route::ApiCall,
        settings::{Failure, Initiator, OpenQuestions, Seconds, WhenFull, WhenNoGuestAttributes, ZoneSettings},
        state::ResourceName,
    },
};

const ZONES: [&str; 2] = ["a", "b"];
/// By namespace and name.
const SETS: [(&str, &str); 3] = [("n", "s"), ("m", "s"), ("n", "t")];
pub const CHOSEN: &str = "chosen";

/// What the users of one run apply.
#[derive(Clone, Copy, PartialEq)]
pub enum Workload {
    Resources,
    /// The first so many of [`SETS`].
    Sets(usize),
    Job,
}

impl World {
    pub fn one_of<T, const N: usize>(&self, choices: [T; N]) -> T {
        self.pick(choices).unwrap()
    }

    fn flip(&self) -> bool {
        self.chance(500)
    }

    /// Takes a side on every open question, and on how rough the run is.
    pub fn set_the_scene(&self) {
        let mut cloud = self.cloud.borrow_mut();
        let (creating, accepted) = (self.one_of([0.0, 0.5, 8.0]), self.one_of([0.0, 15.0]));
        let (provisioning, suspending) = (self.one_of([1.0, 40.0]), self.one_of([1.0, 25.0]));
        cloud.settings.seconds = Seconds {
            call: 0.0,
            creating,
            accepted,
            provisioning,
            booting: 3.0,
            suspending,
            deleting: 2.0,
            ..Seconds::default()
        };
        cloud.settings.open = OpenQuestions {
            max_page_size: self.one_of([1, 100, 100]),
            max_id_length: self.one_of([63, 128]),
            operations_kept_seconds: self.one_of([0.0, 3600.0]),
            request_ids_kept_seconds: self.one_of([0.0, 3600.0]),
            force_deletes_provisioning: self.flip(),
            force_deletes_in_motion: self.flip(),
            refuses_in_operation: self.flip(),
            failed_create_leaves_resource: self.flip(),
            shows_labels_when_active: self.flip(),
            shows_node_labels: self.flip(),
            shows_state_data: self.flip(),
            run_end_initiator: self.one_of([Initiator::Service, Initiator::User]),
            expiry_error: Failure::new(self.one_of([4, 8, 13]), "too late"),
            when_no_guest_attributes: self.one_of([
                WhenNoGuestAttributes::EmptyEntry,
                WhenNoGuestAttributes::NoEntry,
                WhenNoGuestAttributes::NotFound,
            ]),
            ..OpenQuestions::default()
        };
        self.weather.set(Weather {
            crashes: self.one_of([0, 5, 25]),
            cloud_faults: self.one_of([0, 100, 400]),
            cluster_faults: self.one_of([0, 0, 80]),
            delays: self.one_of([0, 100, 400]),
            ..Weather::default()
        });
        self.slice_chips.set(self.one_of([4, 4, 16]));
        self.moves_project.set(self.chance(100));
        self.makes_old_requests.set(self.chance(150));
    }

    /// From now on one kind of call is slow, or none is.
    pub fn slow_down(&self) {
        let methods =
            ["list", "list", "nodes.list", "queuedResources.get", "create", "delete", "getGuestAttributes", "patch"];
        let slow_method = self.chance(800).then(|| self.one_of(methods));
        self.log(|| format!("google: is slow to answer {slow_method:?}"));
        let bucket_outage = self.uses_the_bucket() && self.chance(500);
        self.log(|| format!("google: the bucket is down: {bucket_outage}"));
        self.weather.set(Weather { bucket_outage, slow_method, ..self.weather.get() });
    }

    fn request(&self) -> Value {
        let mut node = json!({"acceleratorType": format!("v6e-{}", self.slice_chips.get()), "runtimeVersion": "r"});
        self.maybe(&mut node, 100, "networkConfigs", json!([{"network": "a"}, {"network": "b"}]));
        if !self.has_runs() {
            self.maybe(&mut node, 400, "metadata", json!({"startup-script": "train; delete-myself"}));
        }
        let mut entry = json!({"node": node});
        if self.chance(150) {
            entry["multisliceParams"] = json!({"nodeCount": 2});
        }
        let mut request = json!({"zone": "a", "tpu": {"nodeSpec": [entry]}});
        if self.chance(150) {
            request["provisioningModel"] = "FLEX_START".into();
            request["runDuration"] = json!({"maxRunDuration": "70s"});
        } else if self.chance(100) {
            request["guaranteed"] = json!({});
        } else {
            request["spot"] = json!({});
        }
        self.maybe(&mut request, 100, "queueingPolicy", json!({"validUntilDuration": "45s"}));
        if self.has_runs() {
            request["run"] = self.run_spec();
        }
        request
    }

    /// Another request, in either zone, for the same work.
    pub fn another_template(&self, spec: &QueuedResourceSetSpec) -> Template {
        let mut request = self.request();
        json_patch::merge(&mut request, &json!({"zone": self.one_of(ZONES), "run": null}));
        json_patch::merge(&mut request, &json!({"run": spec.template.spec.run}));
        from_value(json!({"spec": request})).unwrap()
    }

    /// Sets the field, so many times in a thousand.
    pub fn maybe(&self, spec: &mut Value, chance: u32, field: &str, value: Value) {
        if self.chance(chance) {
            spec[field] = value;
        }
    }

    fn maybe_limit(&self, spec: &mut Value) {
        let until = timestamp(self.clock.get() + self.up_to(120_000));
        self.maybe(spec, 100, "maxActiveDuration", "50s".into());
        self.maybe(spec, 80, "activeUntil", json!(until));
    }

    fn fallback(&self) -> Value {
        let mut wait = json!({"timeout": self.one_of(["0s", "0s", "40s", "1h"]), "onTimeout": "FallBackToOnDemand"});
        if !self.has_runs() {
            wait["returnAfter"] = self.one_of([json!(null), json!("0s"), json!("20s")]);
        }
        wait
    }

    fn update_strategy(&self) -> Value {
        json!({"type": if self.has_runs() || self.flip() { "Recreate" } else { "Surge" }})
    }

    /// A stranger's request, or now and then a namesake that is gone.
    fn adoptees(&self) -> Value {
        self.stranger_creates();
        let created = self.cloud.borrow().requests.iter().find(|(name, _)| name.id == CHOSEN).map(|(_, it)| it.created);
        let created = created.filter(|_| self.chance(800)).unwrap_or(timestamp(-5000));
        json!([{"zone": "a", "queuedResourceId": CHOSEN, "createTime": created}])
    }

    fn placements(&self) -> Value {
        let zones: &[&str] = self.one_of([&["a", "b"], &["a", "b"], &["b", "a"], &["b"]]);
        zones.iter().map(|zone| json!({"zone": zone})).collect()
    }

    /// `None` if the name is taken.
    pub fn create<K: Stored>(&self, namespace: &str, mut object: K) -> Option<Arc<K>> {
        object.meta_mut().namespace = Some(namespace.into());
        if self.stored::<K>(&path(&object)).is_some() { None } else { self.store(object) }
    }

    pub fn apply_resource(&self) {
        let (mut name, mut spec) = (self.one_of(["x", "x", "y"]), self.request());
        self.maybe_limit(&mut spec);
        self.maybe(&mut spec, if self.has_a_lending_quota() { 400 } else { 100 }, "priority", 1.into());
        self.maybe(&mut spec, 400, "queuedResourceId", CHOSEN.into());
        if self.chance(200) {
            name = self.one_of(["y", "z"]);
            spec = json!({"zone": "a", "queuedResourceId": CHOSEN, "management": self.one_of(["Adopt", "Observe"])});
            if self.flip() {
                self.stranger_creates();
            }
        }
        let namespace =
            if self.has_a_lending_quota() { self.one_of(["n", "m"]) } else { self.one_of(["n", "n", "n", "m"]) };
        self.log(|| format!("user: apply {namespace}/{name} {spec}"));
        self.create(namespace, QueuedResource::new(name, from_value(spec).unwrap()));
    }

    /// Only the first adopts, since there is one stranger.
    pub fn apply_set(&self, index: usize) {
        let (namespace, name) = SETS[index];
        if self.stored::<QueuedResourceSet>(&format!("{namespace}/{name}")).is_none() {
            let mut spec = self.set_spec();
            if index == 0 && !self.has_runs() && self.chance(150) {
                spec["adopt"] = self.adoptees();
            }
            if name == "t" {
                spec["priority"] = 1.into();
            }
            // A set looks for its requests only in its present project.
            if !self.moves_project.get() {
                self.maybe(&mut spec, 100, "deletionPolicy", "Retain".into());
            }
            self.log(|| format!("user: apply {namespace}/{name} {spec}"));
            self.create(namespace, QueuedResourceSet::new(name, from_value(spec).unwrap()));
            if self.has_runs() {
                (0..self.up_to(3)).for_each(|_| self.apply_run());
            }
        }
    }

    pub fn set_spec(&self) -> Value {
        let mut spec = json!({
            "replicas": self.one_of([1, 1, 2]),
            "template": {"spec": self.request()},
            "stagger": self.one_of(["0s", "30s"]),
        });
        self.maybe(&mut spec, 600, "placements", self.placements());
        self.maybe(&mut spec, 350, "wait", self.fallback());
        self.maybe(&mut spec, 200, "wait", json!({"timeout": "60s"}));
        self.maybe(&mut spec, 150, "requeue", json!({"limit": 1}));
        self.maybe(&mut spec, 100, "requeue", json!({"unhealthyAfter": "20s"}));
        self.maybe(&mut spec, 400, "updateStrategy", self.update_strategy());
        self.maybe_limit(&mut spec);
        if self.has_runs() {
            self.give_work(&mut spec);
        }
        spec
    }

    /// Keeps requests in the queue, where most of a set's decisions are made.
    pub fn sell_out(&self) {
        self.log(|| "google: every zone is sold out, of spot at least".into());
        let capacity_chips = self.one_of([Some(0), Some(0), None]);
        let sold_out = ZoneSettings { capacity_chips, spot_capacity_chips: Some(0), ..ZoneSettings::default() };
        self.cloud.borrow_mut().settings.zones.insert("*".into(), sold_out);
    }

    pub fn refuse_children(&self) {
        let refusal = self.one_of([
            ChildRefusal::InZone("a"),
            ChildRefusal::OnDemand,
            ChildRefusal::OfReplica(0),
            ChildRefusal::BeyondCount(2),
            ChildRefusal::NewOwner,
        ]);
        self.log(|| format!("cluster: refuses children, {refusal:?}"));
        self.api.borrow_mut().refusal = Some(refusal);
    }

    pub fn act(&self, workload: Workload) {
        if self.has_runs() && self.chance(400) {
            return self.work_acts();
        }
        match (self.up_to(19), workload) {
            (0..=4, Workload::Resources) => self.apply_resource(),
            (0, Workload::Sets(count)) => self.apply_set(self.pick(0..count).unwrap()),
            (1..=3, Workload::Sets(_)) if self.all::<QueuedResourceSet>().is_empty() => self.apply_set(0),
            (1..=6, Workload::Sets(_)) => self.edit_set(),
            (..=8, Workload::Job) => self.job_acts(),
            (..=10, _) => self.touch_resource(),
            (11..=15, _) => self.google_acts(),
            (17, _) if self.stored::<ChipQuota>(QUOTA).is_some() => self.edit_quota(),
            (16 | 17, _) => self.change_a_zone(),
            _ => self.stranger_creates(),
        }
    }

    fn edit_set(&self) {
        let Some(set) = self.pick(self.all::<QueuedResourceSet>()) else { return };
        let name = path(&*set);
        let patch = match self.up_to(19) {
            _ if self.has_runs() && self.chance(300) => self.edit_of_work(&set),
            18 | 19 if self.moves_project.get() => return,
            18 if !is_known_to_retain(&set) => json!({"deletionPolicy": "Retain"}),
            19 => json!({"deletionPolicy": (!set.spec.retains()).then_some("Retain")}),
            18 => {
                self.log(|| format!("user: delete {name}, which says Retain"));
                return self.delete(&*set);
            }
            17 => json!({"template": {"metadata": {"labels": {"edit": self.up_to(9).to_string()}}}}),
            16 => {
                self.log(|| format!("user: replace {name}, and orphan its children"));
                self.orphan::<QueuedResource>(&*set);
                self.orphan::<Run>(&*set);
                self.delete(&*set);
                self.create(&set.namespace().unwrap(), QueuedResourceSet::new(&set.name_any(), set.spec.clone()));
                return;
            }
            15 => {
                self.log(|| format!("user: reset {name}"));
                let mut set = QueuedResourceSet::clone(&set);
                set.annotations_mut().insert(RESET_ANNOTATION.into(), self.up_to(2).to_string());
                self.store(set);
                return;
            }
            0 => {
                self.log(|| format!("user: delete {name}"));
                return self.delete(&*set);
            }
            1 | 2 | 9 if set.spec.parameters.is_some() => json!({"parameters": self.parameters()}),
            1 | 2 => json!({"replicas": self.one_of([0, 1, 2, 3])}),
            3 => json!({"suspend": !set.spec.is_suspended()}),
            12 => json!({"updateStrategy": self.flip().then(|| self.update_strategy())}),
            13 if !self.has_runs() && name == "n/s" => json!({"adopt": self.flip().then(|| self.adoptees())}),
            4 | 14 => json!({"template": {"spec": self.request()}}),
            5 => json!({"placements": self.placements()}),
            6 | 7 => json!({"placements": null, "template": {"spec": {"zone": self.one_of(ZONES)}}}),
            8 => json!({"wait": self.fallback()}),
            9 | 10 => json!({"wait": null}),
            _ => json!({"maxActiveDuration": null, "activeUntil": null}),
        };
        self.log(|| format!("user: edit {name} {patch}"));
        let mut spec = json!(set.spec);
        // A new request replaces the old one whole.
        if patch["template"]["spec"].get("tpu").is_some() {
            spec["template"] = json!({});
        }
        json_patch::merge(&mut spec, &patch);
        if !set.spec.has_run() {
            json_patch::merge(&mut spec, &json!({"template": {"spec": {"run": null}}}));
        }
        self.edit(&*set, |set| set.spec = from_value(spec).unwrap());
    }

    pub fn delete_by_hand(&self, object: &QueuedResource) {
        self.record_deleted_child(object);
        self.delete(object);
    }

    fn touch_resource(&self) {
        let Some(object) = self.pick(self.all::<QueuedResource>()) else { return };
        // Deleting a restored object before the operator has seen it is a known limit.
        if !has_finalizer(&*object) && object.status.is_none() {
            return;
        }
        let (choice, is_child) = (self.up_to(7), object.labels().contains_key(crate::api::SET_LABEL));
        if is_child && self.chance(700) {
            return;
        }
        self.log(|| format!("user: edit {choice} of {}", path(&*object)));
        match choice {
            2..=4 if object.spec.management() == Management::Observe => {
                self.edit(&*object, |it| it.spec.management = Some(Management::Adopt));
            }
            0..=3 => self.delete_by_hand(&object),
            4 if !is_child => self.edit(&*object, |it| it.spec.deletion_policy = Some(DeletionPolicy::Retain)),
            5 => self.edit(&*object, |it| it.spec.max_active_duration = self.flip().then(|| "30s".parse().unwrap())),
            _ => {
                let mut object = QueuedResource::clone(&object);
                object.annotations_mut().insert(RESET_ANNOTATION.into(), self.up_to(2).to_string());
                self.store(object);
            }
        }
    }

    pub fn outsider(&self, method: &str, name: &ResourceName, segments: &[&str], query: &[(&str, &str)], body: Value) {
        let segments = [&["v2", "projects", &name.project, "locations", &name.zone], segments].concat();
        let query = query.iter().map(|(key, value)| ((*key).into(), (*value).into())).collect();
        self.land(&ApiCall::route(method, &segments, query, body).unwrap(), None, "");
    }

    fn google_acts(&self) {
        let Some(name) = self.pick(self.cloud.borrow().requests.keys().cloned()) else { return };
        let now = self.now();
        let choice = self.up_to(9);
        self.log(|| format!("google: act {choice} on {name}"));
        let mut cloud = self.cloud.borrow_mut();
        let request = cloud.requests.get_mut(&name).unwrap();
        let admitted = is_live(request) && request.state != crate::emulator::state::EmulatedState::Creating;
        match choice {
            0..=3 if admitted => cloud.suspend(&name, Initiator::Service, None, now),
            4 if admitted => cloud.suspend(&name, Initiator::Service, Some(Failure::new(13, "broken")), now),
            5 => cloud.remove(&name, now),
            6 => {
                request.disguise = request.disguise.is_none().then(|| "NOVEL".into());
                if request.disguise.is_some() && request.state == crate::emulator::state::EmulatedState::Active {
                    self.oracle.borrow_mut().truth.record_disruption((name, request.created));
                }
            }
            7 => {
                if let Some(node) = request.nodes.last_mut() {
                    node.condition.health = self.chance(700).then(|| "TIMEOUT".into());
                    self.oracle.borrow_mut().truth.record_disruption((name, request.created));
                }
            }
            _ => {
                drop(cloud);
                self.outsider("DELETE", &name, &["queuedResources", &name.id], &[("force", "true")], json!({}));
            }
        }
    }

    fn change_a_zone(&self) {
        let zone = ZoneSettings {
            capacity_chips: self.one_of([None, Some(0), Some(self.slice_chips.get())]),
            spot_capacity_chips: self.one_of([None, None, Some(0)]),
            when_full: self.one_of([WhenFull::Wait, WhenFull::Wait, WhenFull::Fail, WhenFull::FailOperation]),
            quota_chips: self.one_of([None, None, Some(0), Some(self.slice_chips.get())]),
            hold_provisioning: self.chance(200),
            ..ZoneSettings::default()
        };
        let (name, mut cloud) = (self.one_of(ZONES), self.cloud.borrow_mut());
        self.log(|| format!("google: zone {name} {zone:?}"));
        cloud.settings.zones.insert(name.into(), zone);
        cloud.reconsider(self.now());
    }

    fn stranger_creates(&self) {
        let name = ResourceName { project: "p".into(), zone: "a".into(), id: CHOSEN.into() };
        // Google's delete has no precondition, so nothing can guard a namesake that comes while ours is in flight.
        let lately = timestamp(self.clock.get() - SETTLE - CLOUD_TIMEOUT);
        if self.oracle.borrow().truth.latest(&name).is_some_and(|it| it.last_present > lately) {
            return;
        }
        let labels = if self.flip() { json!({"tpuq-installation": "other"}) } else { json!({}) };
        let node = json!({"acceleratorType": "v6e-4", "runtimeVersion": "r", "labels": labels});
        let body = json!({"tpu": {"nodeSpec": [{"parent": name.parent(), "nodeId": CHOSEN, "node": node}]}});
        self.outsider("POST", &name, &["queuedResources"], &[("queuedResourceId", CHOSEN)], body);
    }

    /// From now on Google takes this long to delete a request.
    pub fn set_delete_time(&self, seconds: f64) {
        self.log(|| format!("google: takes {seconds} s to delete"));
        self.cloud.borrow_mut().settings.seconds.deleting = seconds;
    }

    /// All faults stop.
    pub fn calm_down(&self) {
        self.log(|| "the weather clears".into());
        self.weather.set(Weather::default());
        let mut cloud = self.cloud.borrow_mut();
        cloud.settings.zones.clear();
        cloud.settings.guest.attributes_disabled = false;
        for request in cloud.requests.values_mut() {
            request.disguise = None;
            request.nodes.iter_mut().for_each(|node| node.condition.health = None);
        }
        cloud.reconsider(self.now());
    }
}
