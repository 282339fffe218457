//! The promises, checked against what is really in the cloud and the cluster.

use std::{
    collections::{BTreeMap, BTreeSet},
    hash::{DefaultHasher, Hash, Hasher},
};

use jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;

use super::{
    api::{Api, Stored, Table},
    jobs::JobHistory,
    quotas::QuotaHistory,
    rebuild::Loss,
    set_oracle::SetHistory,
    world::World,
};
use crate::{
    api::{
        RESET_ANNOTATION, SET_RESET_ANNOTATION,
        conditions::Conditions,
        has_finalizer, is_deleting,
        resource::{Management, QueuedResource},
        status::{OutcomeReason, Phase, Status},
    },
    cloud::Location,
    emulator::{
        render::node_state,
        reports::EmulatedResult,
        route::ApiCall,
        state::{EmulatedRequest, EmulatedState, Emulator, ResourceName},
    },
    set::SET_LABEL,
};

/// How old a read can be when its status is written: a stale list, or a long wait in the limiter.
const OLDEST_READ: SignedDuration = SignedDuration::from_mins(5);

#[derive(Default)]
pub struct Oracle {
    pub broken: Option<String>,
    /// Writes to either side.
    pub activity: u64,
    /// The UID of the object that answers for each request. It is empty for a stranger's.
    pub owners: BTreeMap<ResourceName, String>,
    /// Objects whose requests may be left: retained ones, and the known limits of a restore.
    pub excused: BTreeSet<String>,
    /// From the UID of an object to that of its restored copy.
    pub successors: BTreeMap<String, String>,
    pub sets: SetHistory,
    pub jobs: JobHistory,
    pub quota: QuotaHistory,
    pub loss: Option<Loss>,
    pub last_occupied: BTreeMap<ResourceName, Timestamp>,
    /// How each script ended.
    pub run_ends: BTreeMap<RequestKey, EmulatedResult>,
    last_usable: BTreeMap<RequestKey, Timestamp>,
}

impl Oracle {
    pub fn fail(&mut self, what: String) {
        self.broken.get_or_insert(what);
    }

    pub fn heir<'a>(&'a self, uid: &'a str) -> &'a str {
        self.successors.get(uid).map_or(uid, |next| self.heir(next))
    }

    pub fn landed(&mut self, cloud: &Emulator, call: &ApiCall, sender: &str, existed: bool, status: u16) {
        self.activity += u64::from(status == 200);
        if !existed && cloud.requests.contains_key(&call.name) {
            self.owners.insert(call.name.clone(), sender.into());
            self.quota.creators.remove(&call.name);
            self.quota.creators.extend((!sender.is_empty()).then(|| (call.name.clone(), sender.into())));
        }
        if !existed || sender.is_empty() || call.method.ends_with("create") {
            return;
        }
        let owner = self.owners[&call.name].clone();
        if owner.is_empty() {
            self.fail(format!("no harm: {} reached the stranger's {}", call.method, call.name));
        } else if self.are_rivals(&owner, sender) {
            self.fail(format!("no harm: {} of {sender} reached {}, which is {owner}'s", call.method, call.name));
        }
    }

    /// Whether these are two objects of ours, neither of which has given its request up.
    fn are_rivals(&self, first: &str, second: &str) -> bool {
        let (first, second) = (self.heir(first), self.heir(second));
        first != second && !self.excused.contains(first) && !self.excused.contains(second)
    }
}

pub fn is_live(request: &EmulatedRequest) -> bool {
    !matches!(
        request.state,
        EmulatedState::Suspending | EmulatedState::Suspended | EmulatedState::Failed | EmulatedState::Deleting
    )
}

pub fn is_usable(request: &EmulatedRequest, now: Timestamp) -> bool {
    let well = |node| node_state(request, node, now) == "READY" && node.condition.health.is_none();
    request.state == EmulatedState::Active && request.nodes.iter().all(well)
}

/// A name and a time of creation. Neither is enough alone: a name is used again, and two creates can share an instant.
pub type RequestKey = (ResourceName, Timestamp);

/// The request that status has recorded.
pub fn recorded_key(status: &Status) -> Option<RequestKey> {
    let intent = status.intent.as_ref()?;
    let name = ResourceName {
        project: intent.project.to_string(),
        zone: intent.zone.to_string(),
        id: intent.queued_resource_id.to_string(),
    };
    Some((name, status.create_time?))
}

/// The request that status has recorded, if it is still there.
pub fn recorded<'a>(cloud: &'a Emulator, status: &Status) -> Option<(&'a ResourceName, &'a EmulatedRequest)> {
    let (name, created) = recorded_key(status)?;
    cloud.requests.get_key_value(&name).filter(|(_, request)| request.created == created)
}

impl World {
    pub fn require(&self, holds: bool, what: impl FnOnce() -> String) {
        if !holds {
            self.oracle.borrow_mut().fail(what());
        }
    }

    pub fn by_uid(&self, uid: &str) -> Option<std::sync::Arc<QueuedResource>> {
        self.api.borrow().resources.objects.values().find(|it| it.metadata.uid.as_deref() == Some(uid)).cloned()
    }

    /// After every step.
    pub fn judge_state(&self) {
        let (cloud, now, mut oracle) = (self.cloud.borrow(), self.now(), self.oracle.borrow_mut());
        let mut holders = Vec::new();
        for (name, request) in &cloud.requests {
            match oracle.last_occupied.get_mut(name) {
                Some(time) => *time = now,
                None => drop(oracle.last_occupied.insert(name.clone(), now)),
            }
            if is_usable(request, now) {
                oracle.last_usable.insert((name.clone(), request.created), now);
            }
            let owner = oracle.heir(&oracle.owners[name]);
            if owner.is_empty() || oracle.excused.contains(owner) {
                continue;
            }
            let object = self.by_uid(owner);
            // A restored object has no finalizer until the operator first sees it.
            let fault = if !object.as_ref().is_some_and(|it| has_finalizer(&**it) || it.status.is_none()) {
                "no leak: nothing answers for"
            } else if holders.contains(&object.as_ref().map(std::sync::Arc::as_ptr)) {
                "no duplicate: an object has a second request,"
            } else {
                holders.push(object.as_ref().map(std::sync::Arc::as_ptr));
                continue;
            };
            oracle.fail(format!("{fault} {name}"));
        }
    }

    /// When the operator sends a change.
    pub fn judge_call(&self, call: &ApiCall, sender: &str) {
        let Some(object) = self.by_uid(sender) else {
            return self.require(false, || format!("no harm: {} for an object that is gone", call.method));
        };
        let (status, name) = (object.status.clone().unwrap_or_default(), object.name_any());
        let (deleting, ended) = (is_deleting(&*object), status.outcome.is_some());
        let creates = object.spec.management.is_none();
        let adopted = object.spec.management == Some(Management::Adopt) && status.management == object.spec.management;
        self.require(creates || adopted, || format!("no harm: {name} owns nothing, and sends {}", call.method));
        if call.method.ends_with("create") {
            let first = creates && object.takes_over().is_none() && status.name.is_none() && !ended && !deleting;
            self.require(first, || format!("no duplicate: {name} asks again, or while it is being deleted"));
        } else if call.method.ends_with("delete") {
            let asked = if deleting { !object.spec.retains() } else { ended };
            self.require(asked, || format!("no harm: nothing asked for the request of {name} to be deleted"));
            self.judge_keep(&object, &status);
        } else {
            let value = object.annotations().get(RESET_ANNOTATION).or(object.annotations().get(SET_RESET_ANNOTATION));
            self.require(value.is_some() && !deleting && !ended, || {
                format!("no harm: nothing asked for {name} to reboot")
            });
        }
    }

    /// Changes whenever a list of the zone would.
    pub fn zone_digest(&self, location: &Location) -> u64 {
        let mut hasher = DefaultHasher::new();
        for (_, request) in self.cloud.borrow().requests.iter().filter(|(name, _)| name.zone == location.zone.as_str())
        {
            (request.created, request.since, request.state as u8, &request.disguise).hash(&mut hasher);
            request
                .nodes
                .iter()
                .for_each(|it| (node_state(request, it, self.now()), &it.condition.health).hash(&mut hasher));
        }
        hasher.finish()
    }

    pub fn judge_conditions(&self, name: &str, conditions: &Conditions, expected: &[&str]) {
        let kinds = ["Ready", "Reconciling", "Stalled", "Complete", "Suspended"];
        let shown = kinds.iter().filter_map(|kind| conditions.get(kind).map(|it| (*kind, it.is_true())));
        let wanted = expected.iter().map(|text| (text.trim_start_matches('!'), !text.starts_with('!')));
        self.require(shown.eq(wanted), || format!("the conditions of {name} are not {expected:?}"));
    }

    /// Makes the object answer for the request, and returns the UID of the one that did.
    fn hand_over(&self, request: &ResourceName, object: &QueuedResource) -> Option<String> {
        let uid = object.uid().unwrap();
        let owner = self.oracle.borrow_mut().owners.insert(request.clone(), uid.clone())?;
        let stolen = !owner.is_empty() && self.oracle.borrow().are_rivals(&owner, &uid);
        self.require(!stolen, || format!("no harm: {} takes the request of {owner}", object.name_any()));
        Some(owner)
    }

    fn judge_status(&self, object: &QueuedResource, old: &Status, new: &Status) {
        let (name, now, cloud) = (object.name_any(), self.now(), self.cloud.borrow());
        let found = recorded(&cloud, new);
        if let Some((id, request)) = found.filter(|_| old.management != new.management && !new.is_observer()) {
            self.hand_over(id, object);
            let is_meant =
                object.takes_over().is_none_or(|time| time.duration_since(request.created).abs().as_secs() == 0);
            self.require(is_meant, || format!("no harm: {name} adopts a namesake"));
            let mark_of = request.order.node["labels"]["tpuq-installation"] == "other";
            let shown = cloud.settings.open.shows_labels_when_active;
            self.require(!(mark_of && shown), || format!("no harm: {name} adopts another installation's request"));
        } else if let Some((request, _)) = found.filter(|_| old.create_time != new.create_time && !new.is_observer()) {
            let owner = self.hand_over(request, object);
            self.require(owner != Some(String::new()), || format!("no harm: {name} takes a stranger's request"));
        }
        self.require(old.outcome.is_none() || old.outcome == new.outcome, || format!("the outcome of {name} changed"));
        if old.outcome.is_none() && new.outcome.is_some() {
            let over = object.spec.deadline(new.active_time.or(Some(now))).is_some_and(|deadline| deadline <= now);
            let has_a_result = new
                .outcome
                .as_ref()
                .is_some_and(|it| matches!(it.reason, OutcomeReason::Succeeded | OutcomeReason::RunFailed));
            self.judge_result(object, new);
            self.require(over || has_a_result || !found.is_some_and(|(_, it)| is_live(it)), || {
                format!("no harm: {name} ends, and is alive")
            });
        }
        if new.phase == Some(Phase::Ready) && old.phase != new.phase {
            let slices = object.spec.request.slices().or(found.map(|(_, it)| it.order.node_ids.len()));
            let usable = recorded_key(new).and_then(|key| self.oracle.borrow().last_usable.get(&key).copied());
            self.require(usable.is_some_and(|time| now.duration_since(time) < OLDEST_READ), || {
                format!("no lie: {name} is not usable")
            });
            self.require(slices.is_none_or(|slices| new.nodes.len() == slices), || {
                format!("no lie: {name} lacks a node")
            });
        }
        self.require(new.outcome.is_none() || new.nodes.is_empty(), || {
            format!("no lie: {name} has ended, and shows addresses")
        });
        let expected: &[_] = match new.phase {
            None => &[],
            Some(Phase::Ready) => &["Ready"],
            Some(Phase::Succeeded) => &["Complete"],
            Some(Phase::Completed | Phase::Released) if object.spec.run.is_none() => &["Complete"],
            Some(Phase::Pending | Phase::Queued | Phase::Provisioning | Phase::Unhealthy | Phase::Deleting) => {
                &["!Ready", "Reconciling"]
            }
            Some(_) => &["!Ready", "Stalled"],
        };
        self.judge_conditions(&name, &new.conditions, expected);
    }
}

impl Stored for QueuedResource {
    fn table(api: &mut Api) -> &mut Table<Self> {
        &mut api.resources
    }

    fn judge(world: &World, old: Option<&Self>, new: Option<&Self>) {
        world.oracle.borrow_mut().activity += 1;
        world.oracle.borrow_mut().jobs.record(old, new, world.now());
        let Some(new) = new else {
            world.log(|| format!("cluster: {} is gone", old.unwrap().name_any()));
            return world
                .oracle
                .borrow_mut()
                .excused
                .extend(old.filter(|it| it.spec.retains()).and_then(ResourceExt::uid));
        };
        let blank = Status::default();
        let [before, after] = [old, Some(new)].map(|it| it.and_then(|it| it.status.as_ref()).unwrap_or(&blank));
        world.log(|| {
            let reason = after.conditions.primary().map(|it| &it.reason);
            let flags = [
                ("guarded ", has_finalizer(new)),
                ("deleting ", is_deleting(new)),
                ("intent ", after.intent.is_some()),
                ("recorded", after.name.is_some()),
            ];
            let flags: String = flags.into_iter().filter_map(|(flag, set)| set.then_some(flag)).collect();
            format!("cluster: {} {:?} {:?} {reason:?} {flags}", new.name_any(), new.uid(), after.phase)
        });
        if old.is_some_and(|old| old.metadata.uid == new.metadata.uid) {
            world.judge_status(new, before, after);
        }
        if new.labels().contains_key(SET_LABEL) {
            world.oracle.borrow_mut().sets.record(old, new, world.now());
        }
    }
}
