//! When a request may be evicted: only where a field of the `ChipQuota` says so.

use jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;

use super::{
    api::path,
    exceptions::Exception,
    quotas::{EDIT_TAKES, QUOTA, covers, matches},
    set_oracle::{OLDEST_VIEW, replica_of, set_path},
    truth::is_live,
    world::World,
};
use crate::{
    api::{
        eviction::{Eviction, EvictionReason},
        is_deleting,
        quota::{ChipQuota, ChipQuotaSpec, Preemption},
        resource::QueuedResource,
        set::QueuedResourceSet,
    },
    emulator::state::{EmulatedRequest, ResourceName},
};

/// From when a holder was chosen until its GET has been answered and its eviction stored.
const OLDEST_CHOICE: SignedDuration = SignedDuration::from_secs(120);

/// What the oracle keeps of each object, which may be gone by the time that another is evicted for it.
#[derive(Clone)]
pub struct Asker {
    namespace: String,
    chips: u64,
    priority: i32,
    created: Timestamp,
    has_recorded: bool,
}

pub fn guarantee(quota: &ChipQuotaSpec, namespace: &str) -> u64 {
    quota.guarantees.as_ref().and_then(|all| all.get(namespace)).map_or(0, |chips| chips.unsigned_abs())
}

fn is_staying(object: &QueuedResource) -> bool {
    !is_deleting(object) && object.status.as_ref().is_none_or(|it| it.outcome.is_none() && it.eviction.is_none())
}

impl World {
    /// At each write of an object.
    pub fn record_asker(&self, object: &QueuedResource) {
        let (namespace, uid) = (object.namespace().unwrap(), object.uid().unwrap());
        let set = set_path(object).and_then(|set| self.stored::<QueuedResourceSet>(&set));
        let known = self.oracle.borrow().quota.askers.get(&uid).map(|known| known.priority);
        let priority = object.spec.priority.or(set.map_or(known, |set| set.spec.priority)).unwrap_or_default();
        let created = object.creation_timestamp().unwrap().0;
        let has_recorded = object.status.as_ref().is_some_and(|status| status.name.is_some());
        let asker = Asker { namespace, chips: object.chips().unwrap_or_default(), priority, created, has_recorded };
        self.oracle.borrow_mut().quota.askers.insert(uid, asker);
    }

    /// After every step.
    pub fn record_borrowers(&self) {
        let Some(quota) = self.stored::<ChipQuota>(QUOTA).filter(|quota| quota.spec.guarantees.is_some()) else {
            return;
        };
        for namespace in ["n", "m"] {
            let mut objects = self.all::<QueuedResource>();
            objects.retain(|it| it.namespace().unwrap() == namespace && covers(&quota.spec, it) && is_staying(it));
            let is_unheld =
                |name: &ResourceName, _: &EmulatedRequest| self.holder_of(name).is_none_or(|it| !is_staying(&it));
            let asked = objects.iter().filter_map(|object| object.chips()).sum::<u64>();
            if asked + self.chips_in_cloud(&quota.spec, namespace, is_unheld) > guarantee(&quota.spec, namespace) {
                self.oracle.borrow_mut().quota.borrowed_at.insert(namespace.into(), self.now());
            }
        }
    }

    /// When an eviction is stored.
    pub fn judge_quota_eviction(&self, victim: &QueuedResource, eviction: &Eviction) {
        self.oracle.borrow_mut().quota.evictions += 1;
        let current = self.stored::<ChipQuota>(QUOTA);
        let history = self.oracle.borrow().quota.replaced.clone();
        let mut recent = history.iter().filter(|(until, _)| self.now() < *until + EDIT_TAKES).map(|(_, spec)| spec);
        let allows = |spec: &ChipQuotaSpec| self.allows_eviction(spec, victim, eviction);
        let holds = current.is_some_and(|it| allows(&it.spec)) || self.excuse(Exception::NewQuota, recent.any(allows));
        self.require(holds, || format!("no harm: no quota asks for {} to be evicted: {eviction:?}", path(victim)));
        let is_own = eviction.for_namespace == victim.namespace();
        self.require(is_own || eviction.for_name.is_none(), || format!("{} names another's object", path(victim)));
    }

    fn is_past_the_time_limit(&self, quota: &ChipQuotaSpec, holder: &QueuedResource) -> bool {
        let (Some(request), Some(limit)) = (self.timeline_of(&holder.uid().unwrap()), &quota.max_active_duration)
        else {
            return false;
        };
        // Only Google's time of provisioning tells how old a TPU is that was there before its object.
        let is_taken_over = request.created < holder.creation_timestamp().unwrap().0;
        let since = if is_taken_over { Some(request.created) } else { request.first_active };
        covers(quota, holder) && since.is_some_and(|since| since + limit.get() <= self.now())
    }

    fn allows_eviction(&self, quota: &ChipQuotaSpec, victim: &QueuedResource, eviction: &Eviction) -> bool {
        let (now, uid) = (self.now(), victim.uid().unwrap());
        let askers = self.oracle.borrow().quota.askers.clone();
        let Some(waiter_uid) = &eviction.for_uid else {
            return self.is_past_the_time_limit(quota, victim);
        };
        let (holder, waiter) = (&askers[&uid], &askers[waiter_uid]);
        // A restored object is the heir of a request that may have gone long before, or that ends before it is taken up.
        let own = self.timeline_of(waiter_uid).filter(|it| it.last_present >= waiter.created);
        let own = own.filter(|it| waiter.has_recorded || it.created >= waiter.created || !it.has_ended);
        let asks_anew = self.by_uid(waiter_uid).is_some_and(|it| self.has_yet_to_ask(&it));
        let has_its_own = own.is_some_and(|it| it.created + OLDEST_CHOICE < now) && !asks_anew;
        let is_called_for = match eviction.reason {
            EvictionReason::Priority => {
                quota.preemption == Some(Preemption::LowerPriority)
                    && holder.namespace == waiter.namespace
                    && holder.priority < waiter.priority
            }
            EvictionReason::Guarantee => {
                let is_settled = |name: &ResourceName, request: &EmulatedRequest| {
                    // The evictions of one plan are stored in any order.
                    let stays = self.holder_of(name).is_some_and(|it| {
                        is_staying(&it) && it.claim().is_some() && !self.is_past_the_time_limit(quota, &it)
                    });
                    stays && is_live(request) && request.created + OLDEST_CHOICE < now
                };
                let held = self.chips_in_cloud(quota, &waiter.namespace, is_settled);
                let borrowed_at = self.oracle.borrow().quota.borrowed_at.get(&holder.namespace).copied();
                holder.namespace != waiter.namespace
                    && held + waiter.chips <= guarantee(quota, &waiter.namespace)
                    && borrowed_at.is_some_and(|time| now < time + OLDEST_VIEW)
            }
            EvictionReason::MaxActiveDuration => false,
        };
        covers(quota, victim) && is_called_for && !has_its_own
    }

    /// Whether the object waits within its guarantee, and evictions could make room for it.
    pub fn is_denied_its_guarantee(&self, quota: &ChipQuotaSpec, waiter: &QueuedResource) -> bool {
        let (own, chips) = (waiter.namespace().unwrap(), waiter.chips().unwrap_or_default());
        let other = if own == "n" { "m" } else { "n" };
        let has_a_sibling = set_path(waiter).is_some_and(|set| {
            self.children_of(&set).iter().any(|it| replica_of(it) == replica_of(waiter) && it.claim().is_some())
        });
        let is_out_of_reach = |name: &ResourceName, _: &EmulatedRequest| {
            self.holder_of(name).is_none_or(|it| it.claim().is_none() || !is_staying(&it))
        };
        let held = self.chips_in_cloud(quota, &own, |_, _| true);
        // Nothing tells whose guarantee an orphan without labels counts against.
        let is_nameless = |name: &ResourceName, request: &EmulatedRequest| {
            self.holder_of(name).is_none() && !self.shows_its_labels(request)
        };
        let nameless = self.chips_in_cloud(quota, other, is_nameless);
        let kept = (self.chips_in_cloud(quota, other, |_, _| true) - nameless).min(guarantee(quota, other)) + nameless;
        let kept =
            kept.max(self.chips_in_cloud(quota, other, is_out_of_reach)) + self.chips_in_cloud(quota, "", |_, _| true);
        !has_a_sibling
            && waiter.intent().is_none()
            && held + chips <= guarantee(quota, &own)
            && held + chips + kept <= quota.limit()
    }

    /// It has had no request, or one that went before it was recorded, as that of a create which fails does.
    pub fn has_yet_to_ask(&self, object: &QueuedResource) -> bool {
        let Some((name, created)) = self.oracle.borrow().request_of.get(&object.uid().unwrap()).cloned() else {
            return true;
        };
        let is_gone = self.cloud.borrow().requests.get(&name).is_none_or(|it| it.created != created);
        is_gone && object.status.as_ref().is_none_or(|status| status.name.is_none() && status.outcome.is_none())
    }

    pub fn holder_of(&self, request: &ResourceName) -> Option<std::sync::Arc<QueuedResource>> {
        let oracle = self.oracle.borrow();
        self.by_uid(oracle.heir(oracle.owners.get(request)?))
    }

    /// The namespace of a request is its holder's, or else the one that it was made for.
    fn chips_in_cloud(
        &self,
        quota: &ChipQuotaSpec,
        namespace: &str,
        counts: impl Fn(&ResourceName, &EmulatedRequest) -> bool,
    ) -> u64 {
        let namespace_of = |name: &ResourceName| {
            let made_for = || self.oracle.borrow().truth.namespaces.get(name).cloned();
            self.holder_of(name).and_then(|holder| holder.namespace()).or_else(made_for).unwrap_or_default()
        };
        let cloud = self.cloud.borrow();
        let requests = cloud.requests.iter().filter(|(name, it)| matches(quota, &name.zone, it.order.preemptible));
        requests
            .filter(|(name, it)| namespace_of(name) == namespace && counts(name, it))
            .map(|(_, it)| it.order.chips())
            .sum()
    }
}
