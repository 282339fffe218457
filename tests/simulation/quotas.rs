//! A `ChipQuota`: the administrator who edits it, and the promise that no create passes it.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use serde_json::{from_value, json};

use super::{
    api::{Api, Stored, Table},
    evictions::Asker,
    exceptions::Exception,
    world::World,
};
use crate::{
    api::{
        conditions::SYNCED,
        quota::{ChipQuota, ChipQuotaSpec},
        reason::Reason,
        request::Tier,
        resource::QueuedResource,
    },
    emulator::state::{EmulatedRequest, ResourceName},
};

pub const QUOTA: &str = "/q";

/// From an edit until the last create that did not know of it has landed: a lagging watch, then a slow call.
pub const EDIT_TAKES: SignedDuration = SignedDuration::from_secs(70);

#[derive(Default)]
pub struct QuotaHistory {
    edited_at: Option<Timestamp>,
    /// The UID of the object whose create made each request.
    pub creators: BTreeMap<ResourceName, String>,
    /// The UIDs of the objects that have found a request at their chosen ID, with no mark to say whose it is.
    pub unproven: BTreeSet<String>,
    /// Each spec that has been edited away or deleted, and when.
    pub replaced: Vec<(Timestamp, ChipQuotaSpec)>,
    /// By UID.
    pub askers: BTreeMap<String, Asker>,
    /// When each namespace last held or asked for more than its guarantee.
    pub borrowed_at: BTreeMap<String, Timestamp>,
    pub evictions: u64,
}

pub fn matches(quota: &ChipQuotaSpec, zone: &str, is_spot: bool) -> bool {
    let wanted = quota.r#match.clone().unwrap_or_default();
    wanted.zones.is_none_or(|zones| zones[0].as_str() == zone) && (wanted.tiers.is_none() || is_spot)
}

/// An object whose tier is not known may be of any.
pub fn covers(quota: &ChipQuotaSpec, object: &QueuedResource) -> bool {
    matches(quota, object.spec.zone.as_ref().unwrap().as_str(), object.tier().is_none_or(|tier| tier == Tier::Spot))
}

impl World {
    pub fn edit_quota(&self) {
        let wanted = self.one_of([json!({}), json!({}), json!({"zones": ["a"]}), json!({"tiers": ["Spot"]})]);
        let (slice, slices) = (self.slice_chips.get(), self.one_of([0, 1, 1, 1, 2, 2]));
        let mut spec = json!({"chips": slices * slice, "match": wanted});
        if slices > 0 && self.chance(600) {
            let guarantees = self.one_of([json!({"m": slice}), json!({"m": slice, "n": (slices - 1) * slice})]);
            self.maybe(&mut spec, 750, "guarantees", guarantees);
            self.maybe(&mut spec, 500, "preemption", "LowerPriority".into());
            self.maybe(&mut spec, 250, "maxActiveDuration", self.one_of(["30s", "200s"]).into());
        }
        self.log(|| format!("admin: the quota is {spec}"));
        match self.stored::<ChipQuota>(QUOTA) {
            Some(quota) => self.edit(&*quota, |quota| quota.spec = from_value(spec).unwrap()),
            None => drop(self.store(ChipQuota::new("q", from_value(spec).unwrap()))),
        }
    }

    /// Whether a quota has lately covered both.
    pub fn have_shared_a_quota(&self, first: &QueuedResource, second: &QueuedResource) -> bool {
        let covers_both = |spec: &ChipQuotaSpec| covers(spec, first) && covers(spec, second);
        let replaced = self.oracle.borrow().quota.replaced.clone();
        let did_lately = replaced.iter().any(|(until, spec)| self.now() < *until + EDIT_TAKES && covers_both(spec));
        self.stored::<ChipQuota>(QUOTA).is_some_and(|it| covers_both(&it.spec))
            || self.excuse(Exception::NewQuota, did_lately)
    }

    /// Whether there is a quota that can take chips from one request for another.
    pub fn has_a_lending_quota(&self) -> bool {
        self.stored::<ChipQuota>(QUOTA).is_some_and(|it| it.spec.guarantees.is_some() || it.spec.preemption.is_some())
    }

    /// When a create of the operator's has made a request.
    pub fn judge_admission(&self, new: &ResourceName) {
        let Some(quota) = self.stored::<ChipQuota>(QUOTA) else { return };
        let (cloud, oracle) = (self.cloud.borrow(), self.oracle.borrow());
        let in_quota =
            |name: &ResourceName, it: &EmulatedRequest| matches(&quota.spec, &name.zone, it.order.preemptible);
        if !in_quota(new, &cloud.requests[new]) {
            return;
        }
        let chips = |counts: &dyn Fn(&ResourceName) -> bool| -> u64 {
            let counted = cloud.requests.iter().filter(|(name, request)| in_quota(name, request) && counts(name));
            counted.map(|(_, request)| request.order.chips()).sum()
        };
        let fits = |counts: &dyn Fn(&ResourceName) -> bool| chips(counts) <= quota.spec.limit();
        let is_ours = |name: &ResourceName| oracle.quota.creators.contains_key(name);
        let is_known = |name: &ResourceName| {
            let Some(creator) = oracle.quota.creators.get(name) else { return false };
            // After a restore or `Retain`, only a list tells of it, and only by its mark. A zone that Google fails to
            // list holds up no other.
            let is_readable =
                name.parent() == new.parent() || oracle.truth.last_failed_call < cloud.requests[name].created;
            let is_listed = is_readable
                && name.id != "chosen"
                && !oracle.truth.had_a_false_list_since(&name.zone, cloud.requests[name].created);
            let is_unproven = oracle.quota.unproven.contains(creator);
            (self.by_uid(creator).is_some() && !is_unproven) || is_listed
        };
        let is_new = oracle.quota.edited_at.is_some_and(|time| self.now() < time + EDIT_TAKES);
        let holds = fits(&is_ours)
            || self.excuse(Exception::NewQuota, is_new)
            || self.excuse(Exception::UncountedRequest, fits(&is_known));
        let known = chips(&is_known);
        drop(oracle);
        self.require(holds, || format!("no waste: {new} makes {known} chips, past the quota"));
    }

    /// The objects that wait for the quota, though it has room for the largest of them, or owes them chips.
    pub fn waiting_in_vain(&self) -> Vec<String> {
        let Some(quota) = self.stored::<ChipQuota>(QUOTA) else { return vec![] };
        let mut waiting = self.all::<QueuedResource>();
        waiting.retain(|object| {
            let reason = object.status.as_ref().and_then(|status| status.conditions.reason());
            let can_fit = object.chips() <= Some(quota.spec.limit());
            object.status.as_ref().is_some_and(|status| status.name.is_none())
                && (matches!(reason, Some(Reason::WaitingForQuota | Reason::Settling))
                    || (reason == Some(&Reason::ExceedsQuota) && can_fit))
        });
        let cloud = self.cloud.borrow();
        let held = cloud.requests.iter().filter(|(name, it)| matches(&quota.spec, &name.zone, it.order.preemptible));
        let mut held: BTreeMap<_, _> = held.map(|(name, request)| (name.clone(), request.order.chips())).collect();
        // An object that cannot tell its request from a namesake counts with the chips that it was admitted for.
        for object in self.all::<QueuedResource>().iter().filter(|it| covers(&quota.spec, it)) {
            let Some((status, intent)) = object.status.as_ref().zip(object.intent()) else { continue };
            let reasons = [status.conditions.reason(), status.conditions.get(SYNCED).map(|it| &it.reason)];
            let is_there = |name: &&ResourceName| {
                name.zone == intent.zone.as_str() && name.id == intent.queued_resource_id.as_str()
            };
            if let Some(name) =
                cloud.requests.keys().find(is_there).filter(|_| reasons.contains(&Some(&Reason::OwnerUnknown)))
            {
                let chips = held.entry(name.clone()).or_default();
                *chips = object.chips().unwrap_or_default().max(*chips);
            }
        }
        let used: u64 = held.values().sum();
        let largest = waiting.iter().filter_map(|object| object.chips()).max().unwrap_or_default();
        waiting.retain(|it| used + largest <= quota.spec.limit() || self.is_denied_its_guarantee(&quota.spec, it));
        waiting.iter().filter_map(|it| it.uid()).collect()
    }
}

impl Stored for ChipQuota {
    fn table(api: &mut Api) -> &mut Table<Self> {
        &mut api.quotas
    }

    fn judge(world: &World, old: Option<&Self>, _: Option<&Self>) {
        world.oracle.borrow_mut().quota.replaced.extend(old.map(|old| (world.now(), old.spec.clone())));
        // One that is there from the start is known to every process.
        world.oracle.borrow_mut().quota.edited_at = (world.clock.get() > 0).then(|| world.now());
    }
}
