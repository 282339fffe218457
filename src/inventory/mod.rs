//! What exists in the cloud, how fresh that knowledge is, and which requests no object holds.
//!
//! [`Inventory`] does no I/O. It names the reads that are due, [`poller`] makes them, and their results come back to it.

mod claims;
pub mod mark;
pub mod orphan;
pub mod poller;
mod record;
mod schedule;
pub mod search;
pub mod tally;
#[cfg(test)]
mod tests;
mod unheld;
pub mod zone_cache;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use jiff::Timestamp;

pub use self::schedule::{Read, ReadKind};
use self::{
    claims::Claims,
    schedule::{Lister, Poll},
    unheld::UnheldRequests,
    zone_cache::{ZoneEntry, ZoneView},
};
use crate::{
    api::{
        key::ObjectKey,
        names::{Project, Zone},
        quota::ChipQuotaSpec,
        status::Intent,
    },
    cloud::{Location, Target},
    policy::Policy,
};

/// After this many failed reads in a row, status says so.
pub const FAILURES_TO_REPORT: u32 = 3;

pub struct Inventory {
    policy: Policy,
    claims: Claims,
    unheld: UnheldRequests,
    listers: BTreeMap<Location, Lister>,
    /// The zone that each object is watching.
    watchers: HashMap<ObjectKey, Location>,
    /// The projects that the settings name, or in which an object has held a request. Each has the zone [`Zone::every`].
    projects: BTreeSet<Location>,
    /// The projects that the quotas name. `None` if there are no quotas.
    quota_projects: Option<BTreeSet<Project>>,
    objects_to_wake: Vec<ObjectKey>,
    sets_to_wake: Vec<ObjectKey>,
    has_new_tally: bool,
}

impl Inventory {
    pub fn new(policy: &Policy) -> Self {
        let projects = policy.projects().into_iter();
        let mut inventory = Self {
            policy: policy.clone(),
            claims: Claims::default(),
            unheld: UnheldRequests::new(policy.installation.clone()),
            listers: BTreeMap::new(),
            watchers: HashMap::new(),
            projects: projects
                .map(|(project, impersonate)| Location { project, zone: Zone::every(), impersonate })
                .collect(),
            quota_projects: None,
            objects_to_wake: Vec::new(),
            sets_to_wake: Vec::new(),
            has_new_tally: false,
        };
        inventory.update_listers();
        inventory
    }

    /// Another object that holds the cloud ID.
    pub fn other_claimant(&self, id: &Intent, asker: &ObjectKey) -> Option<&ObjectKey> {
        self.claims.other_claimant(id, asker)
    }

    /// Takes the cloud ID for this object, unless another holds it.
    pub fn try_claim(&mut self, key: &ObjectKey, id: &Intent, now: Timestamp) -> bool {
        let is_free = self.other_claimant(id, key).is_none();
        if is_free {
            self.set_claim(key, Some(id), now);
        }
        is_free
    }

    /// Records which cloud ID the object's stored status holds.
    pub fn set_claim(&mut self, key: &ObjectKey, id: Option<&Intent>, now: Timestamp) {
        if let Some(released) = self.claims.set(key, id) {
            self.unheld.record_release(released, now);
        }
        if let Some(id) = id {
            self.has_new_tally |= self.unheld.remove(id);
        }
    }

    /// The zone as the last poll showed it.
    pub fn view(&self, target: &Target) -> ZoneView {
        let poll = self.listers.get(&target.location).and_then(|lister| lister.poll.as_ref());
        poll.map(|poll| poll.cache.view(&target.id)).unwrap_or_default()
    }

    /// Has the zone polled, and the object woken once its entry differs from `seen`.
    pub fn watch(&mut self, key: &ObjectKey, target: &Target, seen: Option<Arc<ZoneEntry>>, now: Timestamp) {
        self.unwatch(key);
        self.watchers.insert(key.clone(), target.location.clone());
        let polled_zones = self.polls().count();
        let lister = self.listers.entry(target.location.clone()).or_default();
        let poll = lister.poll.get_or_insert_with(|| Poll::new(&self.policy, polled_zones, now));
        poll.cache.watch(key.clone(), target.id.clone(), seen);

        // An object keeps its request when its grant is withdrawn, or the default project changes.
        let project = &target.location.project;
        if self.claims.has_one(key) && !self.projects.iter().any(|known| known.project == *project) {
            self.projects.insert(Location { zone: Zone::every(), ..target.location.clone() });
            self.update_listers();
        }
    }

    pub fn unwatch(&mut self, key: &ObjectKey) {
        if let Some(location) = self.watchers.remove(key)
            && let Some(poll) = self.listers.get_mut(&location).and_then(|lister| lister.poll.as_mut())
        {
            poll.cache.unwatch(key);
        }
    }

    /// Takes in all the quotas of this installation.
    pub fn set_quotas(&mut self, quotas: &[&ChipQuotaSpec]) {
        let named = quotas.iter().filter_map(|quota| quota.r#match.as_ref()?.projects.as_ref());
        let projects = if quotas.is_empty() { None } else { Some(named.flatten().cloned().collect()) };
        if self.quota_projects != projects {
            self.quota_projects = projects;
            self.update_listers();
        }
    }

    /// The objects for which a poll has news.
    pub fn take_objects_to_wake(&mut self) -> Vec<ObjectKey> {
        std::mem::take(&mut self.objects_to_wake)
    }

    /// The sets for which a search has news.
    pub fn take_sets_to_wake(&mut self) -> Vec<ObjectKey> {
        std::mem::take(&mut self.sets_to_wake)
    }

    /// Each zone that is being polled, and when it was last read in full or its polls began.
    pub fn polled_zones(&self) -> impl Iterator<Item = (&Location, Timestamp)> {
        self.polls().map(|(location, poll)| (location, poll.read_at))
    }

    fn polls(&self) -> impl Iterator<Item = (&Location, &Poll)> {
        self.listers.iter().filter_map(|(location, lister)| Some((location, lister.poll.as_ref()?)))
    }

    /// The zone, as the namespace's account calls it.
    fn location_for(&self, namespace: &str, project: &Project, zone: &Zone) -> Location {
        let impersonate = self.policy.grant(namespace, project).and_then(|grant| grant.impersonate.clone());
        Location { project: project.clone(), zone: zone.clone(), impersonate }
    }
}

/// Whether a list of the location covers the cloud ID.
fn covers(location: &Location, id: &Intent) -> bool {
    location.project == id.project && (location.zone == id.zone || location.zone.is_every())
}
