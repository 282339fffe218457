//! What a new set needs to know before it asks for a TPU: the requests of ours that no object holds.
//!
//! A set asks here, and is woken when its zones have been listed. One list serves all sets that wait for it.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::{FAILURES_TO_REPORT, Inventory, covers, unheld::Unheld};
use crate::{
    api::{
        key::ObjectKey,
        names::{Project, Zone},
        parent::Parent,
        problem::Problem,
        reason::Reason,
        request::Tier,
        status::Intent,
    },
    cloud::Location,
};

/// A request with this installation's mark that no object holds, and that is not being deleted.
#[derive(Clone, Debug, PartialEq)]
pub struct UnheldRequest {
    pub id: Intent,
    pub create_time: Timestamp,
    /// It has ended or is ending, and only holds quota.
    pub is_dead: bool,
    /// The namespace and name of the object that made it, as far as its labels or those of its nodes show them.
    pub namespace: Option<String>,
    pub name: Option<String>,
    /// The value of [`crate::api::PARENT_METADATA_KEY`], if that shows.
    pub parent: Option<String>,
    pub tier: Option<Tier>,
    /// Whether it boots tpuq's agent. `None` if its metadata does not tell.
    pub has_agent: Option<bool>,
}

impl UnheldRequest {
    /// Anyone who may patch a node can write its metadata, so that does not count where the label names another namespace.
    pub fn parent(&self) -> Option<Parent> {
        let parent = Parent::parse(self.parent.as_deref()?)?;
        self.namespace.as_ref().is_none_or(|label| *label == parent.namespace).then_some(parent)
    }
}

/// What is known of one zone, from lists that began after the set first asked.
#[derive(Clone, Debug)]
pub enum ZoneSearch<T = UnheldRequest> {
    Pending,
    Unreadable {
        tried_at: Timestamp,
        problem: Problem,
    },
    /// A list of all zones `has_gaps` if Google could not reach one that is not searched by itself.
    Listed {
        readable_since: Timestamp,
        found: Vec<T>,
        has_gaps: bool,
    },
}

impl<T> ZoneSearch<T> {
    pub fn readable_since(&self) -> Option<Timestamp> {
        if let Self::Listed { readable_since, .. } = self { Some(*readable_since) } else { None }
    }

    pub fn map<U>(self, convert: impl FnOnce(Vec<T>) -> Vec<U>) -> ZoneSearch<U> {
        match self {
            Self::Pending => ZoneSearch::Pending,
            Self::Unreadable { tried_at, problem } => ZoneSearch::Unreadable { tried_at, problem },
            Self::Listed { readable_since, found, has_gaps } => {
                ZoneSearch::Listed { readable_since, found: convert(found), has_gaps }
            }
        }
    }
}

impl Inventory {
    /// Whether the object has claimed the request, or nothing has and the request says that the object's namespace made it.
    /// `None` until the request has been read.
    pub fn is_from_namespace_of(&self, key: &ObjectKey, id: &Intent) -> Option<bool> {
        let Some(request) = self.unheld.get(id).and_then(|unheld| describe(id, unheld)) else {
            return self.claims.has_one(key).then_some(true);
        };
        let namespace = request.parent().map(|parent| parent.namespace).or(request.namespace);
        Some(namespace.is_some_and(|it| it == key.namespace()))
    }

    /// The zones are listed at every poll, until the set asks for others or its search is forgotten. The entry for
    /// [`Zone::every`] has what is in the zones that are not named, but for those that Google cannot reach.
    pub fn search(
        &mut self,
        set: &ObjectKey,
        project: Option<&Project>,
        zones: &[&Zone],
        now: Timestamp,
    ) -> BTreeMap<Zone, ZoneSearch> {
        let mut results = BTreeMap::new();
        let mut searched = Vec::new();
        for &zone in zones {
            let result = match self.project_of(set, project) {
                Ok(project) => {
                    let location = self.location_for(set.namespace(), &project, zone);
                    let lister = self.listers.entry(location.clone()).or_default();
                    let asked_at = *lister.searchers.entry(set.clone()).or_insert(now);
                    let result = self.result(&location, zones, set.namespace(), asked_at);
                    searched.push(location);
                    result
                }
                Err(problem) => ZoneSearch::Unreadable { tried_at: now, problem },
            };
            results.insert(zone.clone(), result);
        }
        self.stop_searching(set, &searched);
        results
    }

    pub fn forget_search(&mut self, set: &ObjectKey) {
        self.stop_searching(set, &[]);
    }

    fn stop_searching(&mut self, set: &ObjectKey, except: &[Location]) {
        for (_, lister) in self.listers.iter_mut().filter(|(location, _)| !except.contains(location)) {
            lister.searchers.remove(set);
        }
        self.drop_idle_listers();
    }

    /// A namespace must learn nothing of a project that it may not use.
    fn project_of(&self, set: &ObjectKey, named: Option<&Project>) -> Result<Project, Problem> {
        let Some(project) = named.or(self.policy.default_project.as_ref()) else {
            let message = "The set names no project, and the operator has no default. Set template.spec.project.";
            return Err(Problem::new(Reason::NoProject, message));
        };
        match self.policy.project_refusal(set.namespace(), project) {
            Some(message) => Err(Problem::new(Reason::NotAllowed, message)),
            None => Ok(project.clone()),
        }
    }

    fn result(&self, location: &Location, named: &[&Zone], namespace: &str, asked_at: Timestamp) -> ZoneSearch {
        let Some(lister) = self.listers.get(location) else { return ZoneSearch::Pending };
        let is_here = |id: &Intent| covers(location, id) && (id.zone == location.zone || !named.contains(&&id.zone));
        // A list leaves out what an object held at the time. That may have been a child of the set which has gone since.
        let left_at = self.unheld.last_left_behind(namespace, is_here);
        // Until the leader has settled, a create of an earlier one may still land.
        if lister.complete_at >= left_at.max(Some(asked_at.max(self.policy.settled_at())))
            && let Some(readable_since) = lister.readable_since
        {
            let here = self.unheld.ours().filter(|(id, _)| is_here(id));
            let found = here.filter_map(|(id, unheld)| describe(id, unheld)).collect();
            let has_gaps = lister.unreachable.iter().any(|zone| named.iter().all(|named| named.as_str() != zone));
            return ZoneSearch::Listed { readable_since, found, has_gaps };
        }
        for failure in lister.list_failure.iter().chain(&lister.details_failure) {
            let is_lasting = failure.error.needs_user_action() || failure.in_a_row >= FAILURES_TO_REPORT;
            if failure.started >= asked_at && is_lasting {
                return ZoneSearch::Unreadable { tried_at: failure.started, problem: Problem::from(&failure.error) };
            }
        }
        ZoneSearch::Pending
    }
}

/// `None` for a request that is about to go, or that only a later list has shown.
fn describe(id: &Intent, Unheld { remote, .. }: &Unheld) -> Option<UnheldRequest> {
    if remote.lifecycle().is_being_deleted() {
        return None;
    }
    let spec = remote.spec.as_deref()?;
    let origin = spec.origin.clone();
    Some(UnheldRequest {
        id: id.clone(),
        create_time: remote.create_time.unwrap_or_default(),
        is_dead: remote.lifecycle().is_over(),
        namespace: origin.namespace,
        name: origin.name,
        parent: origin.parent,
        tier: spec.tier,
        has_agent: origin.has_agent,
    })
}
