//! When a set may give up a request that is queued, running or on its way.
//!
//! Each cause is a sentence of `docs/sets.md`, held against the spec and against what is true in the cloud. Of the set's
//! status, only the record of which child serves and since when a replica has waited is believed.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;

use super::{
    api::path,
    exceptions::Exception,
    once::request_of,
    set_oracle::{ChildHistory, OLDEST_VIEW, is_fallback, is_outdated, named, replica_of, winner},
    truth::{Timeline, is_live},
    world::{LONGEST_OVERLAP, SLOWEST_DECISION, World},
};
use crate::api::{
    conditions::STALLED,
    is_deleting,
    request::Tier,
    resource::QueuedResource,
    run::Run,
    run_status::RunPhase,
    set::{OnTimeout, QueuedResourceSet, UpdateType},
    set_status::ReplicaStatus,
};

/// How long a list can be the newest, while the next ones hang or fail.
const OLDEST_LIST: SignedDuration = SignedDuration::from_secs(120);

/// One child that its set gives up.
pub struct GiveUp<'a> {
    pub world: &'a World,
    /// As stored by the write that lets go of the child.
    pub set: &'a QueuedResourceSet,
    pub child: &'a QueuedResource,
    /// Its replica before that write.
    pub before: &'a ReplicaStatus,
}

impl GiveUp<'_> {
    pub fn judge(&self) {
        let Some(request) = self.at_stake() else { return };
        if let Some(run) = self.busy_with() {
            let has_a_cause = self.set.spec.is_suspended()
                || self.is_past_a_limit()
                || self.has_used_its_time(&run)
                || self.has_been_unhealthy(&request)
                || self.is_recreated_with_its_run();
            let holds = has_a_cause || self.world.excuse(Exception::FalseList, self.was_misled_about_nodes(&request));
            return self.world.require(holds, || {
                format!("no harm: {} is given up while it runs {}", path(self.child), run.name_any())
            });
        }
        let has_a_cause = self.set.spec.is_suspended()
            || self.is_past_a_limit()
            || self.is_scaled_away(&request)
            || self.has_lost_its_race()
            || self.before.stop.is_some()
            || self.replica_has_stopped()
            || self.is_renewed()
            || self.is_a_needless_renewal()
            || self.is_an_unwanted_fallback()
            || self.repeats_another_request()
            || self.gives_way_to_its_fallback(&request)
            || self.has_timed_out(&request)
            || self.has_been_unhealthy(&request)
            || self.follows_the_template(&request);
        let holds = has_a_cause || self.could_not_know(&request);
        self.world.require(holds, || format!("no harm: nothing asked for {} to go: {request:?}", path(self.child)));
    }

    /// The child's request, unless that has ended. A create on its way counts as one from when it was sent.
    fn at_stake(&self) -> Option<Timeline> {
        let (world, uid) = (self.world, self.child.uid()?);
        if self.child.status.as_ref().is_some_and(|status| status.outcome.is_some()) {
            return None;
        }
        if let Some((name, created)) = world.oracle.borrow().request_of.get(&uid)
            && let Some(request) = world.cloud.borrow().requests.get(name).filter(|it| it.created == *created)
        {
            return if is_live(request) { world.timeline_of(&uid) } else { None };
        }
        let in_flight = world.in_flight.borrow();
        let create = in_flight.iter().find(|it| it.sender == uid && it.call.method.ends_with("create"))?;
        Some(Timeline { created: create.sent_at, last_unusable: Some(world.now()), ..Timeline::default() })
    }

    fn could_not_know(&self, request: &Timeline) -> bool {
        let world = self.world;
        let age = world.now().duration_since(request.created);
        let overlap = SignedDuration::from_millis(LONGEST_OVERLAP);
        let had_two_leaders = world.now().duration_since(world.leaders.get().newest_since) <= overlap;
        world.excuse(Exception::LastSeconds, age <= SLOWEST_DECISION)
            || world.excuse(Exception::TwoLeaders, had_two_leaders && age <= SLOWEST_DECISION + overlap)
            || world.excuse(Exception::FalseList, self.was_misled_about_nodes(request))
    }

    /// It would have a cause if a TPU's nodes were as a recent false list may have shown them.
    fn was_misled_about_nodes(&self, request: &Timeline) -> bool {
        let now = self.world.now();
        let had_a_false_list = |child: &QueuedResource| {
            let zone = child.spec.zone.as_ref().unwrap().as_str();
            self.world.oracle.borrow().truth.had_a_false_list_since(zone, now - OLDEST_LIST)
        };
        let as_listed = Timeline { last_unusable: Some(now), ..*request };
        let seemed_unusable = self.has_timed_out(&as_listed) || self.has_been_unhealthy(&as_listed);
        let new_winner = self.after().filter(|after| after.winner != self.before.winner);
        let new_winner = new_winner.and_then(|after| self.world.stored::<QueuedResource>(&winner(self.set, after)?));
        (seemed_unusable && had_a_false_list(self.child)) || new_winner.is_some_and(|winner| had_a_false_list(&winner))
    }

    fn is_past_a_limit(&self) -> bool {
        let (spec, now) = (&self.set.spec, self.world.now());
        let first_active = self.world.replica_timelines(self.set, self.before.replica).filter_map(|it| it.first_active);
        // Each attempt's time is rounded to a second.
        let used = first_active.min().map(|first| now.duration_since(first) + SignedDuration::from_secs(3));
        spec.active_until.as_ref().is_some_and(|until| until.get() <= now)
            || (!spec.takes_runs()
                && spec.max_active_duration.as_ref().is_some_and(|budget| used >= Some(budget.get())))
    }

    /// In a sweep, `maxActiveDuration` is the time of each run.
    fn has_used_its_time(&self, run: &Run) -> bool {
        let history = self.world.oracle.borrow().work.runs[&run.uid().unwrap()].clone();
        let used =
            history.time_running + self.world.now().duration_since(history.changed_at) + SignedDuration::from_secs(3);
        // After a restore, its script is older than the object.
        let running = self.world.scripts(|start, it| start.run == Some(path(run)) && it.end.is_none());
        let ages =
            running.iter().map(|(_, it)| self.world.now().duration_since(it.start) + SignedDuration::from_secs(1));
        let used = ages.fold(used, SignedDuration::max);
        self.set.spec.max_active_duration.as_ref().is_some_and(|budget| used >= budget.get())
    }

    /// The Run that the child's VMs are running, unless a person has called that off.
    fn busy_with(&self) -> Option<Arc<Run>> {
        let request = self.world.oracle.borrow().request_of.get(&self.child.uid()?)?.clone();
        let running = self.world.scripts(|_, it| request_of(it) == request && it.result.is_none() && it.end.is_none());
        let (start, record) = running.into_iter().next_back()?;
        let run = self.world.stored::<Run>(&start.run?)?;
        let is_called_off =
            run.is_finished() || is_deleting(&*run) || self.world.oracle.borrow().work.runs[&run.uid()?].was_cancelled;
        let is_removed = self
            .world
            .oracle
            .borrow()
            .work
            .removed_at
            .contains_key(&(path(self.set), record.variables.get("LR").cloned()));
        (!is_called_off && !is_removed && run.pool() == self.set.name_any()).then_some(run)
    }

    /// Whether the Run is a sweep's, and an entry with its values has been removed since it was made.
    fn was_taken_out(&self, run: &Run) -> bool {
        let work = &self.world.oracle.borrow().work;
        let value = serde_json::json!(run.spec)["env"][0]["value"].as_str().map(Into::into);
        let removed_at = work.removed_at.get(&(path(self.set), value)).filter(|_| run.spec.entry.is_some());
        removed_at.is_some_and(|time| *time >= work.runs[&run.uid().unwrap()].created)
    }

    /// In a sweep, `Recreate` restarts the attempts that are running.
    fn is_recreated_with_its_run(&self) -> bool {
        let is_edited = self.world.oracle.borrow().sets[&path(self.set)].has_had_another_template;
        self.set.spec.has_run() && self.set.spec.update_type() == UpdateType::Recreate && is_edited
    }

    /// A pool lets go of any TPU that runs nothing, but not of its last place in the queue while a Run waits.
    fn is_surplus_to_its_pool(&self, request: &Timeline) -> bool {
        let (world, status) = (self.world, self.set.status.as_ref().unwrap());
        let has_long_waited = |run: &Arc<Run>| {
            let changed_at = world.oracle.borrow().work.runs[&run.uid().unwrap()].changed_at;
            // A sweep makes a deleted Run again.
            let is_called_off = run.is_cancelled() || (is_deleting(&**run) && run.spec.entry.is_none());
            run.phase() == Some(RunPhase::Pending)
                && changed_at + OLDEST_VIEW < world.now()
                && !self.was_taken_out(run)
                && !is_called_off
        };
        let is_held_up = status.conditions.get(STALLED).is_some() || self.set.spec.most_tpus() == 0;
        let is_needed = status.slots.is_empty() && !is_held_up && world.runs_of(self.set).iter().any(has_long_waited);
        let has_no_successor = self.after().is_none_or(|after| named(self.set, after).is_empty());
        let has_had_a_tpu = request.first_active.is_some();
        (has_no_successor && has_had_a_tpu) || (self.after().is_none() && !is_needed)
    }

    /// Outside a pool, a replica that has a TPU goes only if enough others have had one.
    fn is_scaled_away(&self, request: &Timeline) -> bool {
        let slots = &self.set.status.as_ref().unwrap().slots;
        let has_had_a_tpu = |slot: &&ReplicaStatus| {
            named(self.set, slot).iter().any(|child| self.timeline(child).is_some_and(|it| it.first_active.is_some()))
                || slot.stop.is_some()
                // The same write may begin to recreate the TPU of a replica that stays.
                || (slot.updating.is_some() && self.world.children_of(&path(self.set)).iter().any(|child| {
                    replica_of(child) == slot.replica
                        && !is_deleting(&**child)
                        && self.timeline(&path(&**child)).is_some_and(|it| it.first_active.is_some())
                }))
        };
        if self.set.spec.takes_runs() {
            return self.is_surplus_to_its_pool(request);
        }
        let must_rank_last = request.has_stayed_usable_since(self.known_since());
        let others = if must_rank_last { slots.iter().filter(has_had_a_tpu).count() } else { slots.len() };
        self.after().is_none() && others >= self.set.spec.replicas()
    }

    fn has_lost_its_race(&self) -> bool {
        let is_a_rival =
            |other: &&String| **other != path(self.child) && Some(*other) != self.history().renews.as_ref();
        !self.was_serving() && self.rivals().iter().filter(is_a_rival).any(|rival| self.could_win(rival))
    }

    /// It was usable while the present leader could see it, or its work has ended.
    fn could_win(&self, child: &str) -> bool {
        let Some(request) = self.timeline(child) else { return false };
        let history = self.world.history_of(child);
        let has_ended = history.has_done_its_work(&self.set.spec);
        has_ended || request.last_usable >= Some(self.world.leaders.get().oldest_since)
    }

    /// The TPU that served has ended in a way that the spec does not requeue.
    fn replica_has_stopped(&self) -> bool {
        let outcome = winner(self.set, self.before).and_then(|serving| self.world.history_of(&serving).outcome);
        let has_a_limit = self.set.spec.requeue.as_ref().is_some_and(|requeue| requeue.limit.is_some());
        let has_stopped = self.after().is_some_and(|after| after.stop.is_some());
        has_stopped && outcome.is_some_and(|outcome| has_a_limit || !self.set.spec.requeues_on(outcome))
    }

    /// A return or a `Surge` never leaves the replica unserved: the same write names a successor that was usable.
    fn is_renewed(&self) -> bool {
        let Some(successor) = self.after().and_then(|after| winner(self.set, after)) else { return false };
        let is_called_for = |next: Arc<QueuedResource>| self.calls_for_renewal(self.child, &next);
        self.was_serving() && self.could_win(&successor) && self.world.stored(&successor).is_none_or(is_called_for)
    }

    /// It was to take over from a TPU that serves, and the spec no longer asks for that.
    fn is_a_needless_renewal(&self) -> bool {
        let serving = winner(self.set, self.before).and_then(|serving| self.world.stored::<QueuedResource>(&serving));
        !self.was_serving() && serving.is_some_and(|serving| !self.calls_for_renewal(&serving, self.child))
    }

    fn calls_for_renewal(&self, serving: &QueuedResource, candidate: &QueuedResource) -> bool {
        let spec = &self.set.spec;
        let tiers = [spec.template.spec.request.tier.named(), candidate.tier()];
        let is_cheaper = is_fallback(serving) && !tiers.contains(&Some(Tier::OnDemand));
        let has_its_turn = self.before.updating.is_some();
        (spec.update_type() == UpdateType::Surge && is_outdated(spec, serving) && has_its_turn)
            || (spec.return_after().is_some() && is_cheaper)
    }

    fn is_an_unwanted_fallback(&self) -> bool {
        // A timeout may overtake the decision on its way to the API server.
        let decided_at = self.world.now() - SLOWEST_DECISION;
        let since = self.after().and_then(|after| after.waiting_since).or(self.before.waiting_since);
        let is_called_for = self.set.spec.falls_back()
            && super::set_oracle::calls_for_fallback(&self.set.spec, self.child, since, decided_at);
        is_fallback(self.child) && !self.was_serving() && !is_called_for
    }

    /// A restore can bring a fallback back beside its successor. One of the two is enough.
    fn repeats_another_request(&self) -> bool {
        let is_its_like = |other: Arc<QueuedResource>| is_fallback(&other) && other.spec.zone == self.child.spec.zone;
        let others = self.after().map(|after| named(self.set, after)).unwrap_or_default();
        let has_a_like = others.iter().filter_map(|other| self.world.stored(other)).any(is_its_like);
        is_fallback(self.child) && !self.was_serving() && has_a_like
    }

    /// It only waits, and a quota keeps its replica's fallback from asking beside it.
    fn gives_way_to_its_fallback(&self, request: &Timeline) -> bool {
        let world = self.world;
        let others = self.after().map(|after| named(self.set, after)).unwrap_or_default();
        let is_held_back = |other: Arc<QueuedResource>| {
            is_fallback(&other) && world.has_yet_to_ask(&other) && world.have_shared_a_quota(self.child, &other)
        };
        let has_just_started = |first: Timestamp| world.now() <= first + SLOWEST_DECISION;
        !is_fallback(self.child)
            && others.iter().filter_map(|other| world.stored(other)).any(is_held_back)
            && request.first_active.is_none_or(|first| world.excuse(Exception::LastSeconds, has_just_started(first)))
    }

    /// It was not usable at some moment at which the timeout had run out.
    fn has_timed_out(&self, request: &Timeline) -> bool {
        let Some((timeout, OnTimeout::Fail)) = self.set.spec.timeout() else { return false };
        let Some(deadline) = self.before.waiting_since.map(|since| since + timeout.get()) else { return false };
        deadline <= self.world.now() && !request.has_stayed_usable_since(deadline.max(self.known_since()))
    }

    fn has_been_unhealthy(&self, request: &Timeline) -> bool {
        let patience = self.set.spec.requeue.as_ref().and_then(|requeue| requeue.unhealthy_after.as_ref());
        let Some(due) = request.first_active.zip(patience).map(|(first, patience)| first + patience.get()) else {
            return false;
        };
        request.last_unusable >= Some(due.max(self.known_since()))
    }

    /// `Recreate` takes running TPUs one at a time. `Surge` takes none that the replica needs.
    fn follows_the_template(&self, request: &Timeline) -> bool {
        let was_running = request.was_active_before(self.known_since());
        is_outdated(&self.set.spec, self.child)
            && match self.set.spec.update_type() {
                UpdateType::OnDelete => false,
                UpdateType::Recreate => {
                    !was_running
                        || self.set.spec.takes_runs()
                        || self.world.take_turn_to_recreate(self.set, self.before.replica)
                }
                UpdateType::Surge => !self.was_serving() && (!was_running || self.before.winner.is_some()),
            }
    }

    fn after(&self) -> Option<&ReplicaStatus> {
        self.set.status.as_ref()?.slots.iter().find(|slot| slot.replica == self.before.replica)
    }

    /// The replica's children that status names, now or before. For one that status has never named, all of them.
    fn rivals(&self) -> Vec<String> {
        if named(self.set, self.before).contains(&path(self.child)) {
            return self.after().into_iter().chain([self.before]).flat_map(|slot| named(self.set, slot)).collect();
        }
        let children = self.world.children_of(&path(self.set));
        children.iter().filter(|child| replica_of(child) == self.before.replica).map(|child| path(&**child)).collect()
    }

    fn was_serving(&self) -> bool {
        winner(self.set, self.before) == Some(path(self.child))
    }

    /// When the spec last changed, or the present leader began. What was true before then can be known.
    fn known_since(&self) -> Timestamp {
        self.world.oracle.borrow().sets[&path(self.set)].edited_at.max(self.world.leaders.get().oldest_since)
    }

    fn history(&self) -> ChildHistory {
        self.world.history_of(&path(self.child))
    }

    fn timeline(&self, child: &str) -> Option<Timeline> {
        self.world.timeline_of(&self.world.history_of(child).uid?)
    }
}
