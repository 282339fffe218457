//! The promises of a set. They are judged at each write of its status, against the spec that the write saw.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;

use super::{
    api::{Api, Stored, Table, path},
    causes::GiveUp,
    exceptions::Exception,
    once::PoolHistory,
    truth::Timeline,
    world::{Leaders, World},
};
use crate::{
    api::SET_LABEL,
    api::{
        is_deleting,
        request::{ProvisioningModel, Request, Tier},
        resource::QueuedResource,
        set::{OnTimeout, QueuedResourceSet, QueuedResourceSetSpec},
        set_status::{AdoptionState, AdoptionStatus, ReplicaStatus, SetPhase, SetStatus, StopReason},
        status::OutcomeReason,
    },
    set::{child::Child, template::Variants},
};

/// How long a watch can take to show a change.
pub const OLDEST_VIEW: SignedDuration = SignedDuration::from_secs(60);

#[derive(Default)]
pub struct SetHistory {
    /// When its spec last changed, or it was applied.
    pub edited_at: Timestamp,
    /// The replica whose running TPU `Recreate` has taken since then, and when.
    recreating: Option<(i32, Timestamp)>,
    pub has_had_another_template: bool,
    /// Each version that Git has, oldest first.
    pub specs: Vec<QueuedResourceSetSpec>,
    pub work: PoolHistory,
    /// The template, placements and parameters.
    template: Option<serde_json::Value>,
    /// The UID of every child that sets of this name have had, with its replica.
    children: Vec<(String, i32)>,
}

#[derive(Clone, Default)]
pub struct ChildHistory {
    pub uid: Option<String>,
    pub outcome: Option<OutcomeReason>,
    /// The child that served its replica when it was made.
    pub renews: Option<String>,
    has_a_startup_script: bool,
    /// If it adopts its request, the revision of the template at the time.
    adopted_under: Option<String>,
    accepted_at: Option<Timestamp>,
    /// Its set's status did not make it, so it may have won before.
    taken_back: bool,
    /// A write of its set's status has let go of it. A second leader with an old cache may name it again.
    pub dropped: bool,
}

impl ChildHistory {
    /// The outcome has been judged against the truth when the child recorded it.
    pub fn has_done_its_work(&self, spec: &QueuedResourceSetSpec) -> bool {
        match self.outcome {
            Some(OutcomeReason::Completed) => !spec.takes_runs(),
            // The template that a request was adopted under speaks for it.
            Some(OutcomeReason::Released) if self.adopted_under.is_some() => {
                has_a_startup_script(&spec.template.spec.request)
                    && self.adopted_under == Some(Variants::of(spec).revision)
            }
            Some(OutcomeReason::Released) => self.has_a_startup_script,
            _ => false,
        }
    }
}

pub fn has_a_startup_script(request: &Request) -> bool {
    serde_json::json!(request.node())["metadata"].get("startup-script").is_some()
}

fn is_live(child: &QueuedResource) -> bool {
    !is_deleting(child) && child.status.as_ref().is_none_or(|status| status.outcome.is_none())
}

/// Templates in the simulation spell on-demand as `guaranteed`, so only a fallback has this. A child that takes back a
/// request of an earlier template has no tier in its spec.
pub fn is_fallback(child: &QueuedResource) -> bool {
    let takes_one_back = child.is_recovering() && child.annotations()["tpuq.dev/origin"] == "fallback";
    child.spec.request.tier.provisioning_model == Some(ProvisioningModel::Standard)
        || (takes_one_back && child.tier() == Some(Tier::OnDemand))
}

pub fn is_outdated(spec: &QueuedResourceSetSpec, child: &QueuedResource) -> bool {
    child.annotations().get("tpuq.dev/revision") != Some(&Variants::of(spec).revision)
}

pub fn zones(spec: &QueuedResourceSetSpec) -> Vec<String> {
    spec.zones().into_iter().map(ToString::to_string).collect()
}

pub fn calls_for_fallback(
    spec: &QueuedResourceSetSpec,
    child: &QueuedResource,
    waiting_since: Option<Timestamp>,
    now: Timestamp,
) -> bool {
    let in_zone = child.spec.zone.as_ref().is_some_and(|zone| spec.zones().contains(zone));
    let asks_for_on_demand = spec.template.spec.request.tier.named() == Some(Tier::OnDemand);
    in_zone && (asks_for_on_demand || fallback_deadline(spec, waiting_since).is_some_and(|deadline| deadline <= now))
}

fn fallback_deadline(spec: &QueuedResourceSetSpec, waiting_since: Option<Timestamp>) -> Option<Timestamp> {
    let (timeout, OnTimeout::FallBackToOnDemand) = spec.timeout()? else { return None };
    Some(waiting_since? + timeout.get())
}

fn child_path(set: &QueuedResourceSet, slot: &ReplicaStatus, serial: i64) -> String {
    format!("{}-{}-{serial}", path(set), slot.replica)
}

/// The path of the set that the object is labelled for.
pub fn set_path(child: &QueuedResource) -> Option<String> {
    Some(format!("{}/{}", child.namespace()?, child.labels().get(SET_LABEL)?))
}

pub fn replica_of(child: &QueuedResource) -> i32 {
    child.labels()["tpuq.dev/replica"].parse().unwrap()
}

/// The path of the child that serves.
pub fn winner(set: &QueuedResourceSet, slot: &ReplicaStatus) -> Option<String> {
    Some(child_path(set, slot, slot.winner?))
}

/// The path of the child that shows why the replica has stopped.
pub fn record(set: &QueuedResourceSet, slot: &ReplicaStatus) -> Option<String> {
    Some(child_path(set, slot, slot.stop.as_ref()?.record?))
}

/// The paths of the children that a replica's status names.
pub fn named(set: &QueuedResourceSet, slot: &ReplicaStatus) -> Vec<String> {
    let racing = slot.race.iter().flat_map(|race| race.entrants.iter().chain(&race.twins).chain(&race.others));
    let racing = racing.filter(|serial| **serial != 0).map(|serial| child_path(set, slot, *serial));
    winner(set, slot).into_iter().chain(record(set, slot)).chain(racing).collect()
}

pub fn slots(set: &QueuedResourceSet) -> &[ReplicaStatus] {
    set.status.as_ref().map_or(&[], |status| &status.slots)
}

impl World {
    /// At each write of a child.
    pub fn record_child(&self, child: &QueuedResource) {
        let Some(set) = set_path(child) else { return };
        let stored = self.stored::<QueuedResourceSet>(&set);
        let taken_over = self.node_taken_over(child);
        let oracle = &mut *self.oracle.borrow_mut();
        let history = oracle.children.entry(path(child)).or_default();
        if history.uid != child.uid() {
            let serving = stored
                .as_deref()
                .and_then(|set| winner(set, slots(set).iter().find(|slot| slot.replica == replica_of(child))?));
            // Its set may have let go of it while it was being created.
            let dropped = history.dropped && history.uid.is_none();
            *history = ChildHistory { uid: child.uid(), renews: serving, dropped, ..ChildHistory::default() };
            history.has_a_startup_script = has_a_startup_script(&child.spec.request)
                || taken_over.is_some_and(|node| node["metadata"].get("startup-script").is_some());
            history.adopted_under = child
                .spec
                .management
                .filter(|_| !child.is_recovering())
                .map(|_| child.annotations()["tpuq.dev/revision"].clone());
            // The create was on its way when its set was deleted.
            if child.spec.retains() && stored.as_deref().is_none_or(is_deleting) {
                oracle.recovery.may_be_retained.extend(child.uid());
            }
            oracle.sets.entry(set).or_default().children.push((child.uid().unwrap(), replica_of(child)));
        }
        if child.owner_references().is_empty() || child.takes_over().is_some() {
            (history.taken_back, history.renews) = (true, None);
        }
        let Some(status) = &child.status else { return };
        history.outcome = status.outcome.as_ref().map(|outcome| outcome.reason);
        if status.name.is_some() {
            history.accepted_at.get_or_insert(self.now());
        }
    }

    /// The node that was asked for, in the request that the child takes back from an earlier template.
    fn node_taken_over(&self, child: &QueuedResource) -> Option<serde_json::Value> {
        let id = child.spec.queued_resource_id.as_ref().filter(|_| child.is_recovering())?;
        let cloud = self.cloud.borrow();
        cloud.requests.iter().find(|(name, _)| name.id == id.as_str()).map(|(_, request)| request.order.node.clone())
    }

    pub fn history_of(&self, child: &str) -> ChildHistory {
        self.oracle.borrow().children.get(child).cloned().unwrap_or_default()
    }

    /// Of every request that the replica has had.
    pub fn replica_timelines(&self, set: &QueuedResourceSet, replica: i32) -> impl Iterator<Item = Timeline> {
        let children = self.oracle.borrow().sets[&path(set)].children.clone();
        children.into_iter().filter(move |(_, own)| *own == replica).filter_map(|(uid, _)| self.timeline_of(&uid))
    }

    /// Whether the child has no owner, and a time limit that its set has had has run out for its replica.
    pub fn is_an_orphan_past_its_sets_limit(&self, child: &QueuedResource) -> bool {
        let Some(set) = set_path(child).filter(|_| child.owner_references().is_empty()) else { return false };
        let (oracle, now) = (self.oracle.borrow(), self.now());
        let own = oracle.sets[&set].children.iter().filter(|(_, replica)| *replica == replica_of(child));
        let first_active = own.filter_map(|(uid, _)| self.timeline_of(uid)?.first_active).min();
        // Each attempt's time is rounded to a second.
        let used = first_active.map(|first| now.duration_since(first) + SignedDuration::from_secs(3));
        oracle.sets[&set].specs.iter().any(|spec| {
            spec.active_until.as_ref().is_some_and(|until| until.get() <= now)
                || spec.max_active_duration.as_ref().is_some_and(|budget| used >= Some(budget.get()))
        })
    }

    /// Whether no other replica is still without the TPU that `Recreate` took from it.
    pub fn take_turn_to_recreate(&self, set: &QueuedResourceSet, replica: i32) -> bool {
        let turn = Some((replica, self.now()));
        let last = std::mem::replace(&mut self.oracle.borrow_mut().sets.get_mut(&path(set)).unwrap().recreating, turn);
        last.is_none_or(|(other, since)| {
            let is_over = slots(set).iter().all(|slot| slot.replica != other || slot.stop.is_some());
            let has_a_new_tpu = |it: Timeline| it.first_active.is_some() && !it.was_active_before(since);
            let is_adopted = |it: &AdoptionStatus| it.replica == other && it.state == AdoptionState::Adopted;
            let serves_again = slots(set).iter().any(|slot| slot.replica == other && slot.winner.is_some());
            let has_adopted_one =
                serves_again && set.status.iter().flat_map(|status| &status.adoptions).any(is_adopted);
            let serving = slots(set).iter().find(|slot| slot.replica == other).and_then(|slot| winner(set, slot));
            let has_taken_one_back = serving.and_then(|it| self.stored::<QueuedResource>(&it)).is_some_and(|child| {
                let was_usable = |it: Timeline| it.last_usable >= Some(since);
                child.takes_over().is_some()
                    && !is_outdated(&set.spec, &child)
                    && self.timeline_of(&child.uid().unwrap()).is_some_and(was_usable)
            });
            other == replica
                || is_over
                || has_adopted_one
                || has_taken_one_back
                || self.replica_timelines(set, other).any(has_a_new_tpu)
        })
    }

    /// When `set` deletes a child. If its status has let go of the child, the cause was judged then.
    pub fn judge_child_deletion(&self, set: &QueuedResourceSet, child: &QueuedResource) {
        let history = self.history_of(&path(child));
        if history.dropped || is_deleting(child) {
            return;
        }
        let blank = ReplicaStatus { replica: replica_of(child), ..ReplicaStatus::default() };
        let slot = slots(set).iter().find(|slot| slot.replica == blank.replica).unwrap_or(&blank);
        if named(set, slot).contains(&path(child)) {
            self.require(!is_live(child) || history.accepted_at.is_none(), || {
                format!("no harm: {} is deleted while its set's status names it", path(child))
            });
        } else {
            GiveUp { world: self, set, child, before: slot }.judge();
        }
    }

    /// A child that status has never named goes too, and the write that decides so may long precede the delete.
    fn judge_unnamed_children(&self, set: &QueuedResourceSet) {
        let Some(status) = set.status.as_ref().filter(|status| status.rebuild.is_none()) else { return };
        for object in self.children_of(&path(set)) {
            let Some(child) = Child::of(&object).filter(|child| !child.deleting && child.owner == set.uid()) else {
                continue;
            };
            let serial = child.serial.to_stored();
            let is_wanted = status.slots.iter().any(|slot| slot.serials().any(|each| each == serial))
                || status.adoptions.iter().any(|it| it.serial == serial && it.state == AdoptionState::Pending);
            if !is_wanted && Some(serial) <= status.last_serial {
                self.judge_child_deletion(set, &object);
                self.oracle.borrow_mut().children.entry(path(&*object)).or_default().dropped = true;
            }
        }
    }

    pub fn children_of(&self, set: &str) -> Vec<Arc<QueuedResource>> {
        self.all::<QueuedResource>().into_iter().filter(|it| set_path(it).as_deref() == Some(set)).collect()
    }

    fn judge_set_status(&self, set: &QueuedResourceSet, old: &SetStatus, new: &SetStatus) {
        let updating = new.slots.iter().filter(|slot| slot.updating.is_some()).count();
        self.require(updating <= 1 || set.spec.takes_runs(), || "no harm: several replicas are updated at once".into());
        let still_named: Vec<_> = new.slots.iter().flat_map(|slot| named(set, slot)).collect();
        // A search begins by doubting which children there are. What it then gives up is judged at the deletion.
        let begins_a_search = new.rebuild.as_ref().is_some_and(|it| it.restored && it.searched_zones.is_empty());
        for before in &old.slots {
            for child in named(set, before).into_iter().filter(|child| begins_a_search && !still_named.contains(child))
            {
                self.oracle.borrow_mut().children.entry(child).or_default().taken_back = true;
            }
            for dropped in
                named(set, before).into_iter().filter(|child| !still_named.contains(child) && !begins_a_search)
            {
                if let Some(child) = self.stored::<QueuedResource>(&dropped).filter(|child| !is_deleting(&**child)) {
                    GiveUp { world: self, set, child: &child, before }.judge();
                }
                self.oracle.borrow_mut().children.entry(dropped).or_default().dropped = true;
            }
            let Some(after) = new.slots.iter().find(|slot| slot.replica == before.replica) else { continue };
            // The requests of a set that is being deleted go with it, or `Retain` leaves them as they are.
            if !is_deleting(set) {
                self.judge_fallbacks(set, before, after);
            }
            if after.phase == Some(SetPhase::Completed) && before.phase != after.phase && !set.spec.takes_runs() {
                self.require(self.may_be_complete(set, after), || {
                    format!("no lie: replica {} of {} has not done its work", after.replica, path(set))
                });
                if record(set, after).is_some() {
                    self.judge_completion_after_loss(set, after.replica);
                }
            }
            if before.stop.is_some() && after.stop.is_none() {
                // A restored set counts its generations anew.
                let has_had_another_spec = self.oracle.borrow().sets[&path(set)].specs.iter().any(|it| *it != set.spec);
                let edited = old.observed_generation != new.observed_generation
                    || (old.observed_uid != new.observed_uid && has_had_another_spec)
                    || before.revision != Variants::of(&set.spec).revision;
                self.require(self.may_resume(set, before, after, edited), || {
                    "no duplicate: a replica that had stopped runs again".into()
                });
            }
        }
    }

    fn judge_fallbacks(&self, set: &QueuedResourceSet, before: &ReplicaStatus, after: &ReplicaStatus) {
        let waiting_since = after.waiting_since.or(before.waiting_since);
        let children: Vec<Arc<QueuedResource>> = named(set, after).iter().filter_map(|it| self.stored(it)).collect();
        for child in children.iter().filter(|child| is_live(child) && is_fallback(child)) {
            let history = self.history_of(&path(&**child));
            let has_been_active = child.status.as_ref().is_some_and(|status| status.active_time.is_some());
            let readable_since = self.oracle.borrow().truth.last_failed_call.max(self.leaders.get().newest_since);
            let known_since = history.accepted_at.map(|time| time.max(readable_since));
            let is_known_to_wait = !has_been_active && known_since.is_some_and(|time| time + OLDEST_VIEW <= self.now());
            let may_have_won = winner(set, before) == Some(path(&**child)) || (history.taken_back && !is_known_to_wait);
            self.require(may_have_won || calls_for_fallback(&set.spec, child, waiting_since, self.now()), || {
                format!("no waste: the spec does not call for the fallback {}", path(&**child))
            });
        }

        let has_begun = |slot: &ReplicaStatus| slot.race.as_ref().is_some_and(|race| race.twin_time.is_some());
        let begins = has_begun(after) && !has_begun(before) && !children.iter().any(|child| is_fallback(child));
        let Some(deadline) = fallback_deadline(&set.spec, waiting_since).filter(|_| begins) else { return };
        let deadline =
            deadline.max(self.oracle.borrow().sets[&path(set)].edited_at).max(self.leaders.get().oldest_since);
        for child in children.iter().filter(|child| is_live(child)) {
            let request = self.timeline_of(&child.uid().unwrap());
            let Some(request) = request.filter(|it| it.has_stayed_usable_since(deadline)) else { continue };
            let Leaders { oldest_since, newest_since } = self.leaders.get();
            let may_be_the_other_leaders = oldest_since < newest_since && newest_since <= request.created;
            let zone = child.spec.zone.as_ref().unwrap().as_str();
            let was_misled = self.oracle.borrow().truth.had_a_false_list_since(zone, deadline);
            let could_not_know = self.excuse(Exception::FalseList, was_misled)
                || self.excuse(Exception::TwoLeaders, may_be_the_other_leaders);
            self.require(could_not_know, || {
                format!("no waste: a fallback is asked for, and {} was usable in time", path(&**child))
            });
        }
    }

    /// Its time is up, or its start-up script can have deleted its TPU.
    fn may_be_complete(&self, set: &QueuedResourceSet, slot: &ReplicaStatus) -> bool {
        let Some(record) = record(set, slot) else {
            return matches!(
                slot.stop.as_ref().map(|stop| stop.reason),
                Some(StopReason::MaxActiveDuration | StopReason::ActiveUntil)
            );
        };
        self.history_of(&record).has_done_its_work(&set.spec)
    }

    fn may_resume(&self, set: &QueuedResourceSet, before: &ReplicaStatus, after: &ReplicaStatus, edited: bool) -> bool {
        let Some(stop) = &before.stop else { return true };
        let record = record(set, before).map(|record| self.stored::<QueuedResource>(&record));
        let record_deleted = record.is_some_and(|record| record.is_none_or(|record| is_deleting(&*record)));
        let finished = stop.record.is_some() && before.phase == Some(SetPhase::Completed);
        let is_taken_back = |child: &String| self.history_of(child).taken_back;
        // `Recreate` lets go of an outdated one in the same write.
        let is_found_now = |child: &Arc<QueuedResource>| {
            replica_of(child) == after.replica
                && child.takes_over().is_some()
                && is_live(child)
                && !self.history_of(&path(&**child)).dropped
        };
        let had_a_request =
            named(set, after).iter().any(is_taken_back) || self.children_of(&path(set)).iter().any(is_found_now);
        // A replica that has yet to own its children acts on an edit later than status shows it as observed.
        let limit_is_gone = match stop.reason {
            StopReason::ActiveUntil => set.spec.active_until.as_ref().is_none_or(|until| until.get() > self.now()),
            StopReason::MaxActiveDuration => set.spec.max_active_duration.is_none(),
            StopReason::TimedOut => set.spec.timeout().is_none(),
            _ => false,
        };
        set.spec.takes_runs() || record_deleted || had_a_request || ((edited || limit_is_gone) && !finished)
    }
}

impl Stored for QueuedResourceSet {
    fn table(api: &mut Api) -> &mut Table<Self> {
        &mut api.sets
    }

    fn judge(world: &World, old: Option<&Self>, new: Option<&Self>) {
        world.oracle.borrow_mut().activity += 1;
        world.record_manifest(old, new);
        let Some(set) = new else { return };
        if old.is_none_or(|old| old.uid() != set.uid() || old.metadata.generation != set.metadata.generation) {
            let mut oracle = world.oracle.borrow_mut();
            let history = oracle.sets.entry(path(set)).or_default();
            (history.edited_at, history.recreating) = (world.now(), None);
            history.specs.extend((!is_deleting(set)).then(|| set.spec.clone()));
            let template = serde_json::json!([set.spec.template, set.spec.placements, set.spec.parameters]);
            history.has_had_another_template |=
                history.template.replace(template.clone()).is_some_and(|it| it != template);
        }
        let name = path(set);
        world.record_work(&name, old.filter(|old| old.uid() == set.uid()), set);
        let Some(status) = &set.status else { return };
        world.log(|| {
            let record = serde_json::json!([status.slots, status.rebuild, status.adoptions, status.pool, status.sweep]);
            format!("cluster: {name} {:?} {record}", status.phase)
        });
        let shows = |kind| status.conditions.get(kind).is_some();
        let expected: &[_] = match status.phase {
            None => &[],
            Some(SetPhase::Ready) if shows("Stalled") => &["Ready", "Stalled"],
            Some(SetPhase::Ready) if shows("Reconciling") => &["Ready", "Reconciling"],
            Some(SetPhase::Ready) => &["Ready"],
            Some(SetPhase::Completed) => &["Complete"],
            Some(SetPhase::Suspended) => &["Suspended"],
            Some(SetPhase::Waiting) if !shows("Stalled") => &["!Ready", "Reconciling"],
            Some(SetPhase::Waiting | SetPhase::Degraded) => &["!Ready", "Stalled"],
        };
        world.judge_conditions(&name, &status.conditions, expected);
        if let Some(old) = old.and_then(|old| old.status.as_ref())
            && old != status
        {
            world.judge_set_status(set, old, status);
        }
        if old.is_some_and(|old| old.status != set.status) {
            world.judge_unnamed_children(set);
            world.judge_pool_status(set, status);
        }
    }
}
