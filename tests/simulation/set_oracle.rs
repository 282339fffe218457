//! The promises of a set. They are judged at each write of its status, against the spec that the write saw.

use std::{collections::BTreeMap, sync::Arc};

use jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;

use super::{
    api::{Api, Stored, Table},
    world::World,
};
use crate::{
    api::{
        is_deleting,
        request::{ProvisioningModel, Tier},
        resource::QueuedResource,
        set::{OnTimeout, QueuedResourceSet, QueuedResourceSetSpec, UpdateType},
        set_status::{ReplicaStatus, SetPhase, SetStatus, StopReason},
        status::{OutcomeReason, Phase},
    },
    set::SET_LABEL,
};

/// How far behind the cluster a set's view of its children can be: a lagging watch, then slow calls.
const OLDEST_VIEW: SignedDuration = SignedDuration::from_secs(60);

/// From a decision until its status is stored.
const SLOWEST_WRITE: SignedDuration = SignedDuration::from_millis(2001);

/// What has been true of the children, which a set may act on later.
#[derive(Default)]
pub struct SetHistory {
    children: BTreeMap<String, ChildHistory>,
    first_active: Option<Timestamp>,
    last_ownerless: Option<Timestamp>,
}

#[derive(Clone, Default)]
struct ChildHistory {
    uid: Option<String>,
    accepted_at: Option<Timestamp>,
    became_ready_at: Option<Timestamp>,
    last_ready_at: Option<Timestamp>,
    /// It has been Ready, or its job has ended by itself.
    could_win: bool,
    /// It is a copy without status, or takes a request over, so it may have won before.
    restored: bool,
    /// A write of its set's status has let go of it. A second leader with an old cache may name it again.
    dropped: bool,
}

impl SetHistory {
    pub fn record(&mut self, old: Option<&QueuedResource>, new: &QueuedResource, now: Timestamp) {
        if old.is_some_and(|old| old.owner_references().is_empty()) {
            self.last_ownerless = Some(now);
        }
        let history = self.children.entry(new.name_any()).or_default();
        if history.uid != new.uid() {
            let restored = new.owner_references().is_empty() || new.takes_over().is_some();
            *history = ChildHistory { uid: new.uid(), restored, ..ChildHistory::default() };
        }
        let Some(status) = &new.status else { return };
        self.first_active = self.first_active.or(status.active_time);
        if status.name.is_some() {
            history.accepted_at.get_or_insert(now);
        }
        if phase(new) == Some(Phase::Ready) && old.and_then(phase) != Some(Phase::Ready) {
            history.became_ready_at = Some(now);
        }
        if old.and_then(phase) == Some(Phase::Ready) {
            history.last_ready_at = Some(now);
        }
        history.could_win |= matches!(
            status.phase,
            Some(Phase::Ready | Phase::Succeeded | Phase::RunFailed | Phase::Completed | Phase::Released)
        );
    }
}

fn phase(object: &QueuedResource) -> Option<Phase> {
    object.status.as_ref()?.phase
}

fn is_live(child: &QueuedResource) -> bool {
    !is_deleting(child) && child.status.as_ref().is_none_or(|status| status.outcome.is_none())
}

/// Templates in the simulation spell on-demand as `guaranteed`, so only a fallback has this.
fn is_fallback(child: &QueuedResource) -> bool {
    child.spec.request.tier.provisioning_model == Some(ProvisioningModel::Standard)
}

pub fn zones(spec: &QueuedResourceSetSpec) -> Vec<String> {
    match &spec.placements {
        Some(placements) => placements.iter().flat_map(|it| &it.zone).map(ToString::to_string).collect(),
        None => spec.template.spec.zone.iter().map(ToString::to_string).collect(),
    }
}

fn child_name(slot: &ReplicaStatus, serial: i64) -> String {
    format!("s-{}-{serial}", slot.replica)
}

/// The children that a replica's status names.
pub fn named(slot: &ReplicaStatus) -> Vec<String> {
    let mut serials: Vec<i64> = slot.winner.into_iter().collect();
    serials.extend(slot.stop.as_ref().and_then(|stop| stop.record));
    if let Some(race) = &slot.race {
        serials.extend(race.entrants.iter().chain(&race.twins).chain(&race.others));
    }
    serials.into_iter().filter(|serial| *serial != 0).map(|serial| child_name(slot, serial)).collect()
}

/// One write of a set's status, as it bears on one replica.
struct Transition<'a> {
    world: &'a World,
    spec: &'a QueuedResourceSetSpec,
    /// Whether the spec has changed since the last write.
    edited: bool,
    /// Whether this write gives the replica an entry of `adopt`.
    begins_adoption: bool,
    before: &'a ReplicaStatus,
    after: &'a ReplicaStatus,
}

impl Transition<'_> {
    fn judge(&self) {
        let still_named = named(self.after);
        for name in named(self.before) {
            let Some(child) = self.world.stored::<QueuedResource>(&name).filter(|child| is_live(child)) else {
                continue;
            };
            if !still_named.contains(&name) && self.history(&name).accepted_at.is_some() {
                self.world.require(self.may_drop(&child), || format!("no harm: nothing asked for {name} to go"));
            }
        }
        for name in &still_named {
            let Some(child) = self.world.stored::<QueuedResource>(name) else { continue };
            if is_live(&child) && is_fallback(&child) && !self.may_have_won(&child) && !self.world.is_adopting() {
                let allowed = self.calls_for_fallback(&child);
                self.world.require(allowed, || format!("no waste: the spec does not call for the fallback {name}"));
            }
        }
        if self.before.stop.is_some() && self.after.stop.is_none() {
            self.world.require(self.may_resume(), || "no duplicate: a replica that had stopped runs again".into());
        }
    }

    fn history(&self, name: &str) -> ChildHistory {
        self.world.oracle.borrow().sets.children.get(name).cloned().unwrap_or_default()
    }

    fn was_winner(&self, name: &str) -> bool {
        self.before.winner.is_some_and(|serial| child_name(self.before, serial) == name)
    }

    fn may_have_won(&self, child: &QueuedResource) -> bool {
        let history = self.history(&child.name_any());
        let never_active = child.status.as_ref().is_none_or(|status| status.active_time.is_none());
        let known_to_wait = never_active && history.accepted_at.is_some() && !self.is_recent(history.accepted_at);
        self.was_winner(&child.name_any()) || (history.restored && !known_to_wait)
    }

    fn is_recent(&self, time: Option<Timestamp>) -> bool {
        time.is_some_and(|time| self.world.now().duration_since(time) < OLDEST_VIEW)
    }

    fn has_lasted(&self, since: Option<Timestamp>, duration: SignedDuration) -> bool {
        since.is_some_and(|since| since + duration <= self.world.now())
    }

    fn has_timed_out(&self, action: OnTimeout) -> bool {
        let since = self.after.waiting_since.or(self.before.waiting_since);
        self.spec.timeout().is_some_and(|(timeout, given)| given == action && self.has_lasted(since, timeout.get()))
    }

    fn calls_for_fallback(&self, child: &QueuedResource) -> bool {
        let in_zone = child.spec.zone.as_ref().is_some_and(|zone| zones(self.spec).contains(&zone.to_string()));
        let asks_for_on_demand = self.spec.template.spec.request.tier.named() == Some(Tier::OnDemand);
        in_zone && (asks_for_on_demand || self.has_timed_out(OnTimeout::FallBackToOnDemand))
    }

    /// Whether there is a cause to delete a request that is queued or running.
    fn may_drop(&self, child: &QueuedResource) -> bool {
        let (name, now) = (child.name_any(), self.world.now());
        let history = self.history(&name);
        let revision = child.annotations().get("tpuq.dev/revision");
        let first_active = self.world.oracle.borrow().sets.first_active;

        let is_winning_rival =
            |rival: &String| *rival != name && !self.was_winner(rival) && self.history(rival).could_win;
        let lost = !self.was_winner(&name) && named(self.before).iter().chain(&named(self.after)).any(is_winning_rival);
        let recreated = revision != Some(&self.after.revision)
            && match self.spec.update_type() {
                UpdateType::OnDelete => false,
                UpdateType::Recreate => true,
                UpdateType::Surge => !self.was_winner(&name),
            };
        let unwanted_fallback = is_fallback(child) && !self.was_winner(&name) && !self.is_covered_by_wait(child);
        let stopped = self.after.stop.as_ref().is_some_and(|stop| match stop.reason {
            StopReason::TimedOut => self.has_timed_out(OnTimeout::Fail),
            StopReason::ActiveUntil => self.spec.active_until.as_ref().is_some_and(|until| until.get() <= now),
            StopReason::MaxActiveDuration => self.spec.max_active_duration.as_ref().is_some_and(|budget| {
                // Each attempt's time is rounded to a second.
                self.has_lasted(first_active, budget.get() - SignedDuration::from_secs(3))
            }),
            _ => false,
        });
        let patience = self.spec.requeue.as_ref().and_then(|requeue| requeue.unhealthy_after.as_ref());
        let active_time = child.status.as_ref().and_then(|status| status.active_time);
        let unhealthy = patience.is_some_and(|patience| self.has_lasted(active_time, patience.get()))
            && (phase(child) != Some(Phase::Ready) || self.is_recent(history.became_ready_at));
        // An edit, an adoption or the end of an attempt drops what Google has not accepted. The set may not know that it has.
        let restarted = self.before.revision != self.after.revision
            || self.before.requeues < self.after.requeues
            || self.begins_adoption;
        let unnoticed = restarted && self.is_recent(history.accepted_at) && !self.was_winner(&name);

        let not_begun = active_time.is_none() || self.is_recent(active_time);
        let entry_edited = self.before.parameters != self.after.parameters && not_begun;

        entry_edited
            || self.spec.is_suspended()
            || lost
            || recreated
            || unwanted_fallback
            || self.is_a_second_fallback(child)
            || stopped
            || unhealthy
            || unnoticed
            || self.is_renewed(child)
            || self.is_a_needless_renewal(child)
    }

    /// A restore can bring back a fallback beside its successor. One of the two is enough.
    fn is_a_second_fallback(&self, child: &QueuedResource) -> bool {
        let is_its_like = |name: &String| {
            self.world
                .stored::<QueuedResource>(name)
                .is_some_and(|it| is_fallback(&it) && it.spec.zone == child.spec.zone)
        };
        let name = child.name_any();
        let is_restored = self.history(&name).restored && !self.was_winner(&name);
        is_fallback(child) && is_restored && named(self.after).iter().any(is_its_like)
    }

    fn winner(&self, slot: &ReplicaStatus) -> Option<Arc<QueuedResource>> {
        self.world.stored(&child_name(slot, slot.winner?))
    }

    fn calls_for_renewal(&self, serving: &QueuedResource, candidate: &QueuedResource) -> bool {
        let is_outdated = serving.annotations().get("tpuq.dev/revision") != Some(&self.after.revision);
        let is_cheaper = is_fallback(serving) && candidate.tier() != Some(Tier::OnDemand);
        (self.spec.update_type() == UpdateType::Surge && is_outdated && self.before.updating.is_some())
            || (self.spec.return_after().is_some() && is_cheaper)
    }

    /// A return or a `Surge` never leaves the replica unserved: the same write names a successor that is Ready.
    fn is_renewed(&self, child: &QueuedResource) -> bool {
        let Some(serial) = self.after.winner.filter(|_| self.was_winner(&child.name_any())) else { return false };
        let was_ready = self.is_recent(self.history(&child_name(self.after, serial)).last_ready_at);
        match self.winner(self.after) {
            Some(next) => (was_ready || phase(&next) == Some(Phase::Ready)) && self.calls_for_renewal(child, &next),
            None => was_ready,
        }
    }

    fn is_a_needless_renewal(&self, child: &QueuedResource) -> bool {
        let is_a_candidate = self.before.winner.is_some() && !self.was_winner(&child.name_any());
        let is_called_for = self.winner(self.before).is_none_or(|serving| self.calls_for_renewal(&serving, child));
        is_a_candidate && (self.after.stop.is_some() || !is_called_for || self.edited)
    }

    /// As of the decision, which a timeout may overtake on its way to the API server.
    fn is_covered_by_wait(&self, child: &QueuedResource) -> bool {
        let since = self.after.waiting_since.or(self.before.waiting_since);
        let had_run_out = self.spec.timeout().is_some_and(|(timeout, action)| {
            action == OnTimeout::FallBackToOnDemand && self.has_lasted(since, timeout.get() + SLOWEST_WRITE)
        });
        self.calls_for_fallback(child) && had_run_out
    }

    fn may_resume(&self) -> bool {
        let Some(stop) = &self.before.stop else { return true };
        let record = stop.record.map(|serial| self.world.stored::<QueuedResource>(&child_name(self.before, serial)));
        let record_deleted = record.is_some_and(|record| record.is_none_or(|record| is_deleting(&*record)));
        let finished = stop.record.is_some()
            && self.before.last_outcome.as_ref().is_some_and(|outcome| {
                matches!(outcome.reason, OutcomeReason::Completed | OutcomeReason::Released)
                    && outcome.while_queued.is_none()
                    && !self.spec.has_run()
            });
        let takes_over = |name: &String| self.history(name).restored;
        let had_a_request = stop.reason == StopReason::TimedOut && named(self.after).iter().any(takes_over);
        record_deleted
            || had_a_request
            || ((self.edited || self.before.parameters != self.after.parameters) && !finished)
    }
}

impl World {
    /// When a set deletes a child. Whether it had a cause was judged when its status let go of the child.
    pub fn judge_child_deletion(&self, child: &QueuedResource) {
        let Some(set) = self.stored::<QueuedResourceSet>("s") else { return };
        let name = child.name_any();
        let still_named = set.status.iter().flat_map(|status| &status.slots).any(|slot| named(slot).contains(&name));
        let is_its_own = child.owner_references().iter().all(|owner| Some(&owner.uid) == set.metadata.uid.as_ref());
        let accepted = is_live(child) && child.status.as_ref().is_some_and(|status| status.name.is_some());
        let dropped = self.oracle.borrow().sets.children[&name].dropped;
        self.require(dropped || !(still_named && is_its_own && accepted), || {
            format!("no harm: {name} is deleted while its set's status names it")
        });
    }

    /// A set takes no other step until it owns all of its children.
    fn is_adopting(&self) -> bool {
        let ownerless = self.all::<QueuedResource>().iter().any(|child| child.owner_references().is_empty());
        let last_ownerless = self.oracle.borrow().sets.last_ownerless;
        ownerless || last_ownerless.is_some_and(|time| self.now().duration_since(time) < OLDEST_VIEW)
    }

    pub fn children(&self) -> Vec<Arc<QueuedResource>> {
        self.all::<QueuedResource>().into_iter().filter(|object| object.labels().contains_key(SET_LABEL)).collect()
    }

    fn judge_set_status(&self, spec: &QueuedResourceSetSpec, old: &SetStatus, new: &SetStatus) {
        let edited = old.observed_generation != new.observed_generation;
        self.judge_sweep(spec, old, new, self.is_adopting() || old.rebuild.is_some());
        let updating = new.slots.iter().filter(|slot| slot.updating.is_some()).count();
        self.require(updating <= 1, || "no harm: several replicas are updated at once".into());
        let still_named: Vec<_> = new.slots.iter().flat_map(named).collect();
        for name in old.slots.iter().flat_map(named).filter(|name| !still_named.contains(name)) {
            self.oracle.borrow_mut().sets.children.entry(name).or_default().dropped = true;
        }
        for before in &old.slots {
            if let Some(after) = new.slots.iter().find(|slot| slot.replica == before.replica) {
                let is_new = |serial| old.adoptions.iter().all(|old| old.serial != serial);
                let begins_adoption = new.adoptions.iter().any(|it| it.replica == after.replica && is_new(it.serial));
                Transition { world: self, spec, edited, begins_adoption, before, after }.judge();
            } else {
                let scaled_down = new.slots.len() == spec.wanted();
                self.require(scaled_down, || format!("no harm: nothing asked for replica {} to go", before.replica));
            }
        }
    }
}

impl Stored for QueuedResourceSet {
    fn table(api: &mut Api) -> &mut Table<Self> {
        &mut api.sets
    }

    fn judge(world: &World, old: Option<&Self>, new: Option<&Self>) {
        world.oracle.borrow_mut().activity += 1;
        let Some(set) = new else { return };
        world.follow_set_after_loss(set);
        let Some(status) = &set.status else { return };
        let name = set.name_any();
        world.log(|| {
            format!(
                "cluster: {name} {:?} {}",
                status.phase,
                serde_json::json!([status.slots, status.rebuild, status.adoptions])
            )
        });
        let expected: &[_] = match status.phase {
            None => &[],
            Some(SetPhase::Ready) => &["Ready"],
            Some(SetPhase::Completed) => &["Complete"],
            Some(SetPhase::Suspended) => &["Suspended"],
            Some(SetPhase::Waiting) => &["!Ready", "Reconciling"],
            Some(SetPhase::Degraded) => &["!Ready", "Stalled"],
        };
        world.judge_conditions(&name, &status.conditions, expected);
        if let Some(old) = old.and_then(|old| old.status.as_ref())
            && old != status
        {
            world.judge_set_status(&set.spec, old, status);
        }
    }
}
