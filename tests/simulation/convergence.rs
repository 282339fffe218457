//! What has yet to come to rest, once all faults have stopped.

use kube::ResourceExt;

use super::{
    api::{ChildRefusal, path},
    set_oracle::{is_outdated, set_path, zones},
    truth::{is_usable, recorded},
    world::World,
};
use crate::{
    api::{
        conditions::{BUCKET_USABLE, STALLED, SYNCED},
        has_finalizer, is_deleting,
        reason::Reason,
        request::Tier,
        resource::QueuedResource,
        set::{QueuedResourceSet, UpdateType},
        set_status::{AdoptionState, ReplicaStatus, SetPhase},
        status::Phase,
    },
    set::child::{Child, Origin},
};

impl World {
    pub fn unsettled_resource(&self) -> Option<String> {
        let (objects, cloud) = (self.all::<QueuedResource>(), self.cloud.borrow());
        let taken = cloud.requests.keys().any(|name| name.id.starts_with("chosen"));
        let settled = |object: &QueuedResource| {
            let Some(status) = object.status.as_ref().filter(|it| it.observed_generation == object.metadata.generation)
            else {
                return false;
            };
            let reason = status.conditions.reason();
            match status.phase {
                _ if is_deleting(object) => reason == Some(&Reason::OwnerUnknown) && taken,
                _ if status.outcome.is_some() => {
                    !has_finalizer(object)
                        || (taken
                            && status.conditions.get(SYNCED).is_some_and(|it| {
                                matches!(
                                    it.reason,
                                    Reason::OwnerUnknown | Reason::HeldByAnother | Reason::AnotherInstallation
                                )
                            }))
                }
                Some(Phase::Ready) => {
                    // Every script here ends, and its TPU has to be given back then.
                    let lasting = object.spec.run.is_none()
                        && (!object.spec.has_agent() || status.agent.as_ref().is_some_and(|agent| agent.idle))
                        && object.deadline(status.active_time).is_none()
                        && !status.conditions.is_false(SYNCED);
                    lasting && recorded(&cloud, status).is_some_and(|(_, it)| is_usable(it, self.now()))
                }
                _ if reason == Some(&Reason::Waiting) => {
                    let set = set_path(object).and_then(|set| self.stored::<QueuedResourceSet>(&set));
                    (set.is_none() || self.api.borrow().refusal.is_some()) && object.deadline(None).is_none()
                }
                _ if object.spec.active_until.is_some() => false,
                _ if reason == Some(&Reason::HeldByAnother) => objects
                    .iter()
                    .any(|other| other.claim().is_some_and(|it| it.queued_resource_id.as_str() == "chosen")),
                _ if reason == Some(&Reason::RequestNotFound) => self.moves_project.get() || !taken,
                _ => matches!(reason, Some(Reason::IdTaken | Reason::AnotherInstallation)) && taken,
            }
        };
        if let Some(object) = objects.iter().find(|object| !settled(object)) {
            return Some(format!(
                "{} is {:?}",
                object.name_any(),
                object.status.as_ref().map(|it| (it.phase, &it.message))
            ));
        }
        None
    }

    pub fn unsettled_set(&self, set: &QueuedResourceSet) -> Option<String> {
        let children: Vec<_> = self.children_of(&path(set)).iter().filter_map(|object| Child::of(object)).collect();
        let status = set.status.clone().unwrap_or_default();
        let limited = set.spec.max_active_duration.is_some() || set.spec.active_until.is_some();
        let tier = set.spec.template.spec.request.tier.named();
        let is_refused_everywhere = |replica| {
            let has_ended_in = |zone: &String| {
                children
                    .iter()
                    .any(|child| child.replica == replica && child.zone == *zone && child.outcome().is_some())
            };
            let is_refused_in = |zone: &String| {
                self.refuses(replica, zone, tier)
                    || self.refuses(replica, zone, Some(Tier::OnDemand)) && has_ended_in(zone)
            };
            let zones = zones(&set.spec);
            zones.iter().any(is_refused_in) && zones.iter().all(|zone| is_refused_in(zone) || has_ended_in(zone))
        };
        let has_failed_for_good = |child: &Child| {
            !child.may_hold_a_request() && child.outcome().is_some_and(|it| !set.spec.requeues_on(it.reason))
        };
        let is_renewing = |replica| {
            let slot = status.slots.iter().find(|slot| slot.replica == replica);
            slot.is_some_and(|slot| slot.updating == Some(true) || (slot.winner.is_some() && slot.race.is_some()))
        };
        let failed_replicas = children.iter().filter(|child| has_failed_for_good(child)).map(|child| child.replica);
        let stuck_renewals: Vec<_> = failed_replicas.filter(|replica| is_renewing(*replica)).collect();
        let awaits_a_takeover =
            status.rebuild.is_some() || status.adoptions.iter().any(|it| it.state == AdoptionState::Pending);
        // Updates take turns, so one that is stuck holds up the others. Each return goes its own way.
        let should_be_renewed = |child: &Child, slot: &ReplicaStatus| {
            let is_stuck = stuck_renewals.contains(&slot.replica);
            let returns = set.spec.return_after().is_some() && tier != Some(Tier::OnDemand) && !is_stuck;
            let surges = set.spec.update_type() == UpdateType::Surge && stuck_renewals.is_empty();
            (returns && child.origin == Origin::Fallback) || (surges && child.revision != slot.revision)
        };
        let cannot_own =
            |child: &Child| child.owner.is_none() && self.api.borrow().refusal == Some(ChildRefusal::NewOwner);
        let fits = |slot: &ReplicaStatus| {
            let mut own = children.iter().filter(|child| child.replica == slot.replica);
            // A replica waits until its set owns its children, but not to give TPUs back.
            if own.clone().any(cannot_own) {
                let must_give_back = limited || set.spec.is_suspended();
                let needs_a_person = status.conditions.get(STALLED).is_some() || !own.clone().any(Child::is_accepted);
                return needs_a_person && !(must_give_back && own.any(Child::is_accepted));
            }
            let is_refused = self.api.borrow().refusal.is_some();
            match slot.phase {
                Some(SetPhase::Ready) => {
                    let (ready, others): (Vec<_>, Vec<_>) = own.partition(|child| child.is_ready());
                    let has_given_up = |child: &&Child| slot.race.is_some() && has_failed_for_good(child);
                    let is_final = |child: &Child| !should_be_renewed(child, slot) || is_refused;
                    !limited && matches!(ready[..], [child] if is_final(child)) && others.iter().all(has_given_up)
                }
                // Only a replica that is refused wherever it has not failed for good may be left without a TPU.
                _ if slot.stop.is_none() && !set.spec.is_suspended() && is_refused_everywhere(slot.replica) => {
                    status.phase == Some(SetPhase::Degraded)
                }
                // A request to take over waits for its child, and its replica with it.
                _ if is_refused && slot.stop.is_none() && awaits_a_takeover => status.phase == Some(SetPhase::Degraded),
                // Those that are refused keep their turns.
                Some(SetPhase::Waiting) if slot.waiting_since.is_none() && slot.stop.is_none() => {
                    let seekers = status
                        .slots
                        .iter()
                        .filter(|slot| slot.waiting_since.is_some() || slot.winner.is_some() || slot.race.is_some())
                        .count();
                    set.spec.parallelism.is_some_and(|limit| seekers >= limit.try_into().unwrap())
                }
                Some(SetPhase::Waiting) | None => false,
                _ if slot.stop.is_none() && !set.spec.is_suspended() => false,
                _ => {
                    own.all(|child| !child.may_hold_a_request())
                        && (set.spec.active_until.is_none() || slot.stop.is_some())
                }
            }
        };
        let strays = children.iter().any(|child| !status.slots.iter().any(|slot| slot.replica == child.replica));
        let current = status.observed_generation == set.metadata.generation
            && (status.phase != Some(SetPhase::Waiting) || children.iter().any(cannot_own));
        let needs_an_answer =
            matches!(status.conditions.reason(), Some(Reason::UnprovenRequest | Reason::AnotherInstallation));
        let is_searching = status.rebuild.is_some() && self.api.borrow().refusal.is_none();
        // A rollout that has come to rest has ended, or needs a person.
        let is_behind = set.spec.update_type() != UpdateType::OnDelete
            && self.children_of(&path(set)).iter().any(|it| it.claim().is_some() && is_outdated(&set.spec, it));
        if set.spec.takes_runs() {
            let is_settled = status.observed_generation == set.metadata.generation
                && !needs_an_answer
                && !is_searching
                && !status.conditions.is_false(BUCKET_USABLE)
                && self.is_pool_settled(set);
            return (!is_settled)
                .then(|| format!("the pool {} is {:?}: {:?}", path(set), status.phase, status.message));
        }
        let whole = current
            && (!is_behind || status.conditions.get(STALLED).is_some())
            && !needs_an_answer
            && !is_searching
            && !strays
            && status.slots.len() == set.spec.replicas()
            && status.slots.iter().all(fits);
        (!whole).then(|| format!("{} is {:?}: {:?}", path(set), status.phase, status.message))
    }
}
