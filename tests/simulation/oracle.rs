//! The promises, checked against what is really in the cloud and the cluster.

use std::{
    collections::{BTreeMap, BTreeSet},
    hash::{DefaultHasher, Hash, Hasher},
    sync::Arc,
};

use jiff::SignedDuration;
use kube::ResourceExt;

use super::{
    actors::CHOSEN,
    api::{Api, Stored, Table, path},
    exceptions::Exception,
    jobs::JobHistory,
    once::WorkHistory,
    quotas::QuotaHistory,
    recovery_oracle::RecoveryHistory,
    set_oracle::{ChildHistory, SetHistory, has_a_startup_script, set_path},
    truth::{RequestKey, Timeline, Truth, is_live, is_usable, recorded, recorded_key},
    world::World,
};
use crate::{
    api::{
        RESET_ANNOTATION, SET_RESET_ANNOTATION,
        assignment::{EndReason, MOST_FAULTS},
        conditions::Conditions,
        has_finalizer, is_deleting,
        reason::Reason,
        resource::{Management, QueuedResource},
        status::{OutcomeReason, Phase, Status},
    },
    cloud::Location,
    emulator::{
        render::{ill_health, node_state},
        route::ApiCall,
        state::{EmulatedRequest, Emulator, ResourceName},
    },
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
    /// By UID, the objects that went or forgot, and left their requests behind.
    pub unheld: BTreeMap<String, Unheld>,
    /// By UID, the request that each object has made or taken.
    pub request_of: BTreeMap<String, RequestKey>,
    /// The requests that a delete has reached.
    pub deleted: BTreeSet<RequestKey>,
    /// From the UID of an object to that of its restored copy.
    pub successors: BTreeMap<String, String>,
    /// These two are by path.
    pub sets: BTreeMap<String, SetHistory>,
    pub children: BTreeMap<String, ChildHistory>,
    pub jobs: JobHistory,
    pub quota: QuotaHistory,
    pub work: WorkHistory,
    pub recovery: RecoveryHistory,
    pub truth: Truth,
}

/// Why no object answers for a request.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Unheld {
    Retained,
    /// A set of the same name has to take it back.
    RetainedBySet,
    LostCluster,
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
            let key = (call.name.clone(), cloud.requests[&call.name].created);
            self.request_of.insert(self.heir(sender).into(), key);
            self.quota.creators.remove(&call.name);
            self.quota.creators.extend((!sender.is_empty()).then(|| (call.name.clone(), sender.into())));
        }
        if call.method.ends_with("delete") {
            self.deleted.extend(cloud.requests.get(&call.name).map(|request| (call.name.clone(), request.created)));
        }
        if call.method.ends_with("delete") && !sender.is_empty() {
            self.truth.record_delete(cloud, &call.name);
        }
        if call.method.ends_with("reset") && status == 200 {
            self.truth.record_disruption((call.name.clone(), cloud.requests[&call.name].created));
        }
        if call.method == "nodes.patch" {
            return self.patch_landed(cloud, call, sender);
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

    fn patch_landed(&mut self, cloud: &Emulator, call: &ApiCall, sender: &str) {
        let has_the_node = |(name, request): &(&ResourceName, &EmulatedRequest)| {
            name.parent() == call.name.parent() && request.nodes.iter().any(|node| node.id == call.name.id)
        };
        let Some((name, _)) = cloud.requests.iter().find(has_the_node) else { return };
        let owner = &self.owners[name];
        if owner.is_empty() || self.are_rivals(owner, sender) {
            self.fail(format!("no harm: a patch of {sender} reached {name}, which is not its own"));
        }
    }

    /// Whether these are two objects of ours, neither of which has given its request up.
    fn are_rivals(&self, first: &str, second: &str) -> bool {
        let (first, second) = (self.heir(first), self.heir(second));
        first != second && !self.unheld.contains_key(first) && !self.unheld.contains_key(second)
    }
}

impl World {
    pub fn require(&self, holds: bool, what: impl FnOnce() -> String) {
        if !holds {
            self.oracle.borrow_mut().fail(what());
        }
    }

    pub fn by_uid(&self, uid: &str) -> Option<Arc<QueuedResource>> {
        self.api.borrow().resources.objects.values().find(|it| it.metadata.uid.as_deref() == Some(uid)).cloned()
    }

    /// After every step.
    pub fn judge_state(&self) {
        self.judge_holders();
        self.record_borrowers();
        self.judge_starts();
    }

    fn judge_holders(&self) {
        let (cloud, now, mut oracle) = (self.cloud.borrow(), self.now(), self.oracle.borrow_mut());
        oracle.truth.record(&cloud, now);
        let mut holders = Vec::new();
        for name in cloud.requests.keys() {
            let owner = oracle.heir(&oracle.owners[name]);
            if owner.is_empty() || oracle.unheld.contains_key(owner) {
                continue;
            }
            let mut object = self.by_uid(owner);
            // After a restore, a second object can have recorded the very same request. It answers for that once the first has gone.
            if object.as_ref().is_none_or(|it| !has_finalizer(&**it) && it.status.is_some()) {
                let has_it = |it: &Arc<QueuedResource>| {
                    let status = it.status.as_ref().filter(|status| status.claim().is_some());
                    has_finalizer(&**it) && status.and_then(|it| recorded(&cloud, it)).is_some_and(|it| it.0 == name)
                };
                object = self.all::<QueuedResource>().into_iter().find(has_it);
                if let Some(uid) = object.as_ref().and_then(|it| it.uid()) {
                    oracle.request_of.insert(uid.clone(), (name.clone(), cloud.requests[name].created));
                    oracle.owners.insert(name.clone(), uid);
                }
            }
            // A restored object has no finalizer until the operator first sees it.
            let fault = if !object.as_ref().is_some_and(|it| has_finalizer(&**it) || it.status.is_none()) {
                "no leak: nothing answers for"
            } else if holders.contains(&object.as_ref().map(Arc::as_ptr)) {
                "no duplicate: an object has a second request,"
            } else {
                holders.push(object.as_ref().map(Arc::as_ptr));
                continue;
            };
            oracle.fail(format!("{fault} {name}"));
        }
    }

    /// Of the request that the object with this UID has made or taken.
    pub fn timeline_of(&self, uid: &str) -> Option<Timeline> {
        let oracle = self.oracle.borrow();
        oracle.truth.of(oracle.request_of.get(uid)?)
    }

    /// At rest, every request of ours is an object's, unless its user wanted otherwise. So once every object is
    /// deleted, the cloud is empty.
    pub fn judge_orphans(&self) {
        for (name, request) in &self.cloud.borrow().requests {
            let oracle = self.oracle.borrow();
            let owner = oracle.heir(&oracle.owners[name]);
            let (holder, unheld) = (self.by_uid(owner), oracle.unheld.get(owner).copied());
            let is_a_strangers = owner.is_empty();
            drop(oracle);
            let may_stay = match (unheld, holder) {
                (Some(Unheld::Retained), _) => true,
                (Some(Unheld::LostCluster), _) if name.id == CHOSEN => self.excuse(Exception::UnprovenChosenId, true),
                (Some(Unheld::LostCluster | Unheld::RetainedBySet), _) => self.may_stay_lost(name, request),
                (None, Some(holder)) if is_deleting(&*holder) => {
                    self.excuse(Exception::UnprovenChosenId, holder.spec.queued_resource_id.is_some())
                }
                (None, holder) => holder.is_some() || is_a_strangers,
            };
            self.require(may_stay, || format!("no leak: {name} is left in the cloud"));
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
            let is_retained = object.spec.retains() || self.oracle.borrow().recovery.retained.contains(sender);
            let asked = if deleting && is_retained { ended && !object.spec.retains() } else { deleting || ended };
            self.require(asked, || format!("no harm: nothing asked for the request of {name} to be deleted"));
            self.judge_keep(&object, &status);
        } else if call.method.ends_with("patch") {
            self.require(object.spec.has_agent(), || format!("no harm: {name} runs nothing, and patches a node"));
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
                .for_each(|it| (node_state(request, it, self.now()), ill_health(it, self.now())).hash(&mut hasher));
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
        self.judge_recovery(object, request);
        let uid = object.uid().unwrap();
        let key = (request.clone(), self.cloud.borrow().requests[request].created);
        self.oracle.borrow_mut().request_of.insert(uid.clone(), key);
        let owner = self.oracle.borrow_mut().owners.insert(request.clone(), uid.clone())?;
        let stolen = !owner.is_empty() && self.oracle.borrow().are_rivals(&owner, &uid);
        self.require(!stolen, || format!("no harm: {} takes the request of {owner}", object.name_any()));
        Some(owner)
    }

    /// The TPU runs no script, and has not been usable for ten minutes.
    fn stays_unusable_while_idle(&self, status: &Status) -> bool {
        let Some(key) = recorded_key(status) else { return false };
        let last_usable = self.oracle.borrow().truth.of(&key).and_then(|it| it.last_usable);
        last_usable.is_some_and(|time| time + SignedDuration::from_mins(10) <= self.now())
            && self.scripts(|_, it| super::once::request_of(it) == key && it.end.is_none()).is_empty()
    }

    fn judge_status(&self, object: &QueuedResource, old: &Status, new: &Status) {
        let (name, now, cloud) = (object.name_any(), self.now(), self.cloud.borrow());
        let found = recorded(&cloud, new);
        if new.conditions.reason() == Some(&Reason::IdTaken) {
            self.oracle.borrow_mut().quota.unproven.extend(object.uid());
        } else if new.name.is_some() {
            self.oracle.borrow_mut().quota.unproven.remove(&object.uid().unwrap());
        }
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
        let made_for = new.assignment.as_ref().and_then(|it| Some((it.id.clone(), it.run_uid.clone()?)));
        self.oracle.borrow_mut().work.assigned.extend(made_for);
        if let Some(assignment) = &new.assignment
            && assignment.end.as_ref().is_some_and(|end| end.reason == EndReason::Succeeded)
        {
            self.oracle.borrow_mut().work.read_successes.insert(assignment.id.clone());
        }
        self.judge_stop(object, old, new);
        if let Some(eviction) = new.eviction.as_ref().filter(|_| old.eviction != new.eviction) {
            self.judge_quota_eviction(object, eviction);
        }
        self.require(old.outcome.is_none() || old.outcome == new.outcome, || format!("the outcome of {name} changed"));
        if old.outcome.is_none() && new.outcome.is_some() {
            let over = object.spec.limits().deadline(new.active_time.or(Some(now))).is_some_and(|it| it <= now)
                || self.is_an_orphan_past_its_sets_limit(object)
                || new.eviction.is_some();
            let has_a_result = new
                .outcome
                .as_ref()
                .is_some_and(|it| matches!(it.reason, OutcomeReason::Succeeded | OutcomeReason::RunFailed));
            self.judge_result(object, new);
            let disruptions =
                recorded_key(new).and_then(|key| self.oracle.borrow().truth.disruptions.get(&key).copied());
            // Without reports, nothing can show that a script which was stopped ten minutes ago has ended.
            let stopped_at = new.assignment.as_ref().filter(|it| !it.is_clear()).and_then(|it| it.stop_time);
            let cannot_come_clean = cloud.settings.guest.attributes_disabled
                && !self.has_bucket
                && stopped_at.is_some_and(|time| time + SignedDuration::from_mins(10) <= now);
            let is_unfit = object.spec.has_agent()
                && (disruptions >= Some(MOST_FAULTS) || cannot_come_clean || self.stays_unusable_while_idle(new));
            self.require(over || has_a_result || is_unfit || !found.is_some_and(|(_, it)| is_live(it)), || {
                format!("no harm: {name} ends, and is alive")
            });
        }
        if new.phase == Some(Phase::Ready) && old.phase != new.phase {
            let slices = object.spec.request.slices().or(found.map(|(_, it)| it.order.node_ids.len()));
            // A request's state and its nodes are read one after the other.
            let works = found.is_some_and(|(_, request)| is_usable(request, now));
            let timeline = recorded_key(new).and_then(|key| self.oracle.borrow().truth.of(&key));
            let usable = timeline.and_then(|it| if works { it.last_active } else { it.last_usable });
            self.require(usable.is_some_and(|time| now.duration_since(time) < OLDEST_READ), || {
                format!("no lie: {name} is not usable")
            });
            self.require(slices.is_none_or(|slices| new.nodes.len() == slices), || {
                format!("no lie: {name} lacks a node")
            });
            let workers = found.map(|(_, request)| usize::try_from(request.order.slice.workers).unwrap());
            self.require(new.nodes.iter().all(|node| workers.is_none_or(|it| it == node.internal_ips.len())), || {
                format!("no lie: {name} does not have one address for each worker")
            });
        }
        self.require(new.outcome.is_none() || new.nodes.is_empty(), || {
            format!("no lie: {name} has ended, and shows addresses")
        });
        let may_have_deleted_itself = (has_a_startup_script(&object.spec.request)
            || object.spec.agent == Some(true)
            || object.spec.management() == Management::Observe)
            && new.outcome.as_ref().is_some_and(|outcome| outcome.while_queued.is_none());
        let expected: &[_] = match new.phase {
            None => &[],
            Some(Phase::Ready) => &["Ready"],
            Some(Phase::Succeeded) => &["Complete"],
            Some(Phase::Completed) if object.spec.run.is_none() => &["Complete"],
            Some(Phase::Released) if may_have_deleted_itself => &["Complete"],
            Some(Phase::Pending | Phase::Queued | Phase::Provisioning | Phase::Unhealthy | Phase::Deleting) => {
                &["!Ready", "Reconciling"]
            }
            Some(_) => &["!Ready", "Stalled"],
        };
        // An edit can give a restored object the very generation that its backup's status has observed.
        if old != new && new.observed_generation == object.metadata.generation {
            self.judge_conditions(&name, &new.conditions, expected);
        }
    }
}

impl Stored for QueuedResource {
    fn table(api: &mut Api) -> &mut Table<Self> {
        &mut api.resources
    }

    fn cached(mut object: Arc<Self>) -> Arc<Self> {
        if object.status.as_ref().is_some_and(|status| status.outputs.is_some()) {
            Arc::make_mut(&mut object).status.as_mut().unwrap().outputs = None;
        }
        object
    }

    fn keep_unseen(&mut self, saw: &Self, stored: &Self) {
        if let (Some(new), Some(saw), Some(stored)) = (&mut self.status, &saw.status, &stored.status)
            && new.outputs == saw.outputs
        {
            new.outputs.clone_from(&stored.outputs);
        }
    }

    fn judge(world: &World, old: Option<&Self>, new: Option<&Self>) {
        world.oracle.borrow_mut().activity += 1;
        world.oracle.borrow_mut().jobs.record(old, new, world.now());
        let Some(new) = new else {
            let old = old.unwrap();
            world.log(|| format!("cluster: {} is gone", path(old)));
            let (mut oracle, uid) = (world.oracle.borrow_mut(), old.uid().unwrap());
            if oracle.recovery.retained.contains(&uid)
                || (old.spec.retains() && oracle.recovery.may_be_retained.contains(&uid))
            {
                let owner = old.owner_references().first().map(|owner| owner.uid.clone());
                oracle.recovery.left.insert(uid.clone(), (world.now(), owner));
                oracle.unheld.entry(uid).or_insert(Unheld::RetainedBySet);
                let set = set_path(old).filter(|set| !oracle.recovery.has_had_a_loss(set));
                drop(oracle);
                if let Some(set) = set {
                    world.record_loss(set);
                }
            } else if old.spec.retains() && set_path(old).is_none() {
                oracle.unheld.entry(uid).or_insert(Unheld::Retained);
            }
            return;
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
            let work = after.agent.as_ref().map(|agent| serde_json::json!([agent, after.assignment]).to_string());
            format!(
                "cluster: {} {:?} {:?} {reason:?} {flags} {}",
                path(new),
                new.uid(),
                after.phase,
                work.unwrap_or_default()
            )
        });
        world.record_asker(new);
        if old.is_some_and(|old| old.metadata.uid == new.metadata.uid) {
            world.judge_status(new, before, after);
        }
        world.record_child(new);
    }
}
