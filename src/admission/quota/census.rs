//! Requests with our mark that no object holds, as after a restore or `Retain`. They use quota like any other.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;

use super::class::Class;
use crate::api::{
    names::{Project, Zone},
    status::Intent,
};

#[derive(Clone, Debug, PartialEq)]
pub struct Unheld {
    pub class: Arc<Class>,
    pub chips: u64,
    /// A list that began before this may not show it.
    pub since: Timestamp,
}

#[derive(Default)]
pub struct Census {
    /// When the last list of each zone began.
    counted_at: BTreeMap<(Project, Zone), Timestamp>,
    /// Why the last count of a zone failed, if it did.
    failures: BTreeMap<(Project, Zone), String>,
    requests: BTreeMap<Intent, Unheld>,
}

impl Census {
    pub fn counted_at(&self, project: &Project, zone: &Zone) -> Option<Timestamp> {
        self.counted_at.get(&(project.clone(), zone.clone())).copied()
    }

    pub fn failure(&self, project: &Project, zone: &Zone) -> Option<&String> {
        self.failures.get(&(project.clone(), zone.clone()))
    }

    pub fn record_failure(&mut self, project: &Project, zone: &Zone, why: String) {
        self.failures.insert((project.clone(), zone.clone()), why);
    }

    pub fn requests(&self) -> impl Iterator<Item = &Unheld> {
        self.requests.values()
    }

    pub fn has_any_in(&self, project: &Project, zone: &Zone) -> bool {
        self.requests.keys().any(|id| id.project == *project && id.zone == *zone)
    }

    pub fn replace(&mut self, project: &Project, zone: &Zone, started: Timestamp, listed: Vec<(Intent, Unheld)>) {
        self.requests.retain(|id, request| id.project != *project || id.zone != *zone || request.since > started);
        self.requests.extend(listed);
        self.counted_at.insert((project.clone(), zone.clone()), started);
        self.failures.remove(&(project.clone(), zone.clone()));
    }

    pub fn forget_zone(&mut self, project: &Project, zone: &Zone) {
        self.counted_at.remove(&(project.clone(), zone.clone()));
        self.failures.remove(&(project.clone(), zone.clone()));
    }

    pub fn insert(&mut self, id: Intent, request: Unheld) {
        self.requests.insert(id, request);
    }

    pub fn remove(&mut self, id: &Intent) {
        self.requests.remove(id);
    }
}
