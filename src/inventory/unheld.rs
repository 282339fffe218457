//! The requests that no object holds, as the latest list of each zone showed them.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use jiff::Timestamp;

use super::{
    claims::Claims,
    covers,
    mark::{Mark, mark_of},
    tally::UnheldChips,
};
use crate::{
    api::{
        names::{Installation, Zone},
        status::Intent,
    },
    cloud::{Location, client::Listed, error::CloudError, remote::RemoteResource},
};

pub struct UnheldRequests {
    installation: Installation,
    /// All but the live requests of other installations.
    listed: BTreeMap<Intent, Unheld>,
    /// The requests that deleted objects may have left, until a later list tells.
    left_behind: BTreeMap<Intent, LeftBehind>,
    /// When an object let go of each ID, for as long as a list that began earlier is under way.
    released_at: HashMap<Intent, Timestamp>,
    /// Each list that was taken in while one that began earlier is under way.
    recent_lists: Vec<RecentList>,
}

pub struct Unheld {
    /// Its `spec` is set once its details have been read.
    pub remote: RemoteResource,
    /// Why its tier could not be read.
    pub tier_error: Option<CloudError>,
    /// Whether it had nodes when its details were read.
    was_read_while_running: bool,
    /// Its zone, as an account that can list it.
    location: Location,
}

struct LeftBehind {
    chips: UnheldChips,
    since: Timestamp,
    location: Location,
}

struct RecentList {
    location: Location,
    unreachable: Vec<String>,
    started: Timestamp,
}

/// What a read of details has brought.
pub struct Details {
    pub listed: Listed<RemoteResource>,
    pub tier_error: Option<CloudError>,
}

impl UnheldRequests {
    pub fn new(installation: Installation) -> Self {
        Self {
            installation,
            listed: BTreeMap::new(),
            left_behind: BTreeMap::new(),
            released_at: HashMap::new(),
            recent_lists: Vec::new(),
        }
    }

    pub fn all(&self) -> impl Iterator<Item = (&Intent, &Unheld)> {
        self.listed.iter()
    }

    pub fn get(&self, id: &Intent) -> Option<&Unheld> {
        self.listed.get(id)
    }

    /// Those with this installation's mark.
    pub fn ours(&self) -> impl Iterator<Item = (&Intent, &Unheld)> {
        self.all().filter(|(_, unheld)| mark_of(&unheld.remote, &self.installation) == Mark::Ours)
    }

    pub fn left_behind(&self) -> impl Iterator<Item = (&Intent, &UnheldChips)> {
        self.left_behind.iter().map(|(id, left)| (id, &left.chips))
    }

    /// When the namespace last left one of these behind that no list has told of since.
    pub fn last_left_behind(&self, namespace: &str, counts: impl Fn(&Intent) -> bool) -> Option<Timestamp> {
        let own = self.left_behind.iter().filter(|(id, left)| left.chips.namespace == namespace && counts(id));
        own.map(|(_, left)| left.since).max()
    }

    pub fn leave_behind(&mut self, id: Intent, chips: UnheldChips, location: Location, since: Timestamp) {
        self.left_behind.insert(id, LeftBehind { chips, since, location });
    }

    /// Returns whether it was among them.
    pub fn remove(&mut self, id: &Intent) -> bool {
        let (listed, left_behind) = (self.listed.remove(id), self.left_behind.remove(id));
        listed.is_some() || left_behind.is_some()
    }

    pub fn keep_only(&mut self, keeps: impl Fn(&Intent) -> bool) {
        self.listed.retain(|id, _| keeps(id));
    }

    pub fn record_release(&mut self, id: Intent, now: Timestamp) {
        self.released_at.insert(id, now);
    }

    /// Our live requests that an earlier list has shown, and this one lacks. A request seldom goes in one step, so the list
    /// may be at fault.
    pub fn missing_from(&self, location: &Location, listed: &Listed<RemoteResource>) -> Vec<Intent> {
        let is_expected = |id: &Intent, unheld: &Unheld| {
            tells_of(location, &listed.unreachable, id) && !unheld.remote.lifecycle().is_over()
        };
        let mut missing: BTreeSet<_> = self.ours().filter(|(id, it)| is_expected(id, it)).map(|(id, _)| id).collect();
        if !missing.is_empty() {
            for id in listed.items.iter().filter_map(|remote| id_of(location, remote)) {
                missing.remove(&id);
            }
        }
        missing.into_iter().cloned().collect()
    }

    pub fn record_list(
        &mut self,
        location: &Location,
        started: Timestamp,
        listed: &Listed<RemoteResource>,
        claims: &Claims,
    ) {
        let is_news = |id: &Intent| {
            let is_newer = |it: &RecentList| it.started > started && tells_of(&it.location, &it.unreachable, id);
            tells_of(location, &listed.unreachable, id)
                && self.released_at.get(id).is_none_or(|released| *released <= started)
                && !self.recent_lists.iter().any(is_newer)
        };
        let mut before: BTreeMap<_, _> = self.listed.extract_if(.., |id, _| is_news(id)).collect();
        for remote in &listed.items {
            let Some(id) = id_of(location, remote) else { continue };
            let is_of_interest = remote.lifecycle().is_dead() || mark_of(remote, &self.installation) != Mark::Foreign;
            if claims.is_held(&id) || !is_of_interest || !is_news(&id) {
                continue;
            }
            let location = Location { zone: id.zone.clone(), ..location.clone() };
            let unheld = match before.remove(&id) {
                Some(known) if known.remote.create_time == remote.create_time => {
                    let installation = known.remote.installation.or_else(|| remote.installation.clone());
                    let remote = RemoteResource { installation, spec: known.remote.spec, ..remote.clone() };
                    Unheld { remote, location, ..known }
                }
                _ => Unheld { remote: remote.clone(), tier_error: None, was_read_while_running: false, location },
            };
            self.listed.insert(id, unheld);
        }
        let (location, unreachable) = (location.clone(), listed.unreachable.clone());
        self.recent_lists.push(RecentList { location, unreachable, started });
    }

    /// A request of `wanted` that the read did not show has gone, unless a later list has shown it.
    pub fn record_details(&mut self, location: &Location, started: Timestamp, wanted: &[Intent], details: Details) {
        let Listed { items, unreachable } = details.listed;
        let mut shown: HashMap<_, _> = items.into_iter().filter_map(|it| Some((id_of(location, &it)?, it))).collect();
        for id in wanted.iter().filter(|id| tells_of(location, &unreachable, id)) {
            let is_newer = |it: &RecentList| it.started > started && tells_of(&it.location, &it.unreachable, id);
            match (shown.remove(id), self.listed.get_mut(id)) {
                (Some(mut remote), Some(unheld)) => {
                    if unheld.remote.create_time == remote.create_time {
                        keep_origin(&mut remote, &unheld.remote);
                    }
                    unheld.was_read_while_running = remote.lifecycle().is_running();
                    unheld.tier_error.clone_from(&details.tier_error);
                    unheld.remote = remote;
                }
                (None, Some(_)) if !self.recent_lists.iter().any(is_newer) => drop(self.listed.remove(id)),
                _ => {}
            }
        }
    }

    /// A list that began at `started` has had all its details read.
    pub fn record_complete(&mut self, location: &Location, unreachable: &[String], started: Timestamp) {
        self.left_behind.retain(|id, left| left.since > started || !tells_of(location, unreachable, id));
    }

    /// No read that is under way began before `time`.
    pub fn forget_history_before(&mut self, time: Timestamp) {
        self.released_at.retain(|_, released| *released > time);
        self.recent_lists.retain(|list| list.started > time);
    }

    /// Whether a request there may be ours, and has never had its details read.
    pub fn lacks_details(&self, location: &Location, unreachable: &[String]) -> bool {
        self.may_be_ours(location, unreachable).any(|(_, unheld)| unheld.remote.spec.is_none())
    }

    /// Those whose details have never been read, or may show more now.
    pub fn wanting_details(&self, location: &Location, unreachable: &[String]) -> Vec<Intent> {
        let wants_details = |unheld: &Unheld| {
            let Some(spec) = &unheld.remote.spec else { return true };
            let has_new_nodes = unheld.remote.lifecycle().is_running() && !unheld.was_read_while_running;
            let lacks_its_tier =
                unheld.tier_error.is_some() && mark_of(&unheld.remote, &self.installation) == Mark::Ours;
            lacks_its_tier || (has_new_nodes && spec.origin.name.is_none())
        };
        let wanting = self.may_be_ours(location, unreachable).filter(|(_, unheld)| wants_details(unheld));
        wanting.map(|(id, _)| id.clone()).collect()
    }

    /// The zones with a request that is left behind, and under quotas those with any unheld request of ours.
    pub fn zones_to_list(&self, has_quotas: bool) -> impl Iterator<Item = Location> {
        let counted = has_quotas.then(|| self.ours().map(|(_, unheld)| &unheld.location));
        self.left_behind.values().map(|left| &left.location).chain(counted.into_iter().flatten()).cloned()
    }

    /// A running request that shows no mark may have one on its nodes.
    fn may_be_ours(&self, location: &Location, unreachable: &[String]) -> impl Iterator<Item = (&Intent, &Unheld)> {
        let here = self.all().filter(|(id, _)| tells_of(location, unreachable, id));
        here.filter(|(_, unheld)| match mark_of(&unheld.remote, &self.installation) {
            Mark::Ours => true,
            Mark::Unmarked => unheld.remote.lifecycle().is_running(),
            Mark::Foreign => false,
        })
    }
}

/// Google may stop showing labels that it has shown before.
fn keep_origin(remote: &mut RemoteResource, earlier: &RemoteResource) {
    remote.installation = remote.installation.take().or_else(|| earlier.installation.clone());
    if let (Some(spec), Some(earlier)) = (&mut remote.spec, &earlier.spec) {
        spec.origin = std::mem::take(&mut spec.origin).or(earlier.origin.clone());
    }
}

/// Whether a list of the location would show a request with this ID.
fn tells_of(location: &Location, unreachable: &[String], id: &Intent) -> bool {
    covers(location, id) && !unreachable.iter().any(|zone| zone == id.zone.as_str())
}

pub fn id_of(location: &Location, remote: &RemoteResource) -> Option<Intent> {
    let zone: Zone = if location.zone.is_every() { remote.zone()?.parse().ok()? } else { location.zone.clone() };
    Some(Intent { project: location.project.clone(), zone, queued_resource_id: remote.id().parse().ok()? })
}
