//! Lets an object that found Google's quota in use ask again the moment that we free some.

use std::collections::{BTreeSet, HashMap};

use jiff::Timestamp;

use crate::api::{key::ObjectKey, names::Project};

#[derive(Default)]
pub struct QuotaWaiters {
    projects: HashMap<Project, ProjectWaiters>,
    due: Vec<ObjectKey>,
}

#[derive(Default)]
struct ProjectWaiters {
    freed_at: Option<Timestamp>,
    waiting: BTreeSet<ObjectKey>,
}

impl QuotaWaiters {
    /// When a request of ours in the project last went.
    pub fn freed_at(&self, project: &Project) -> Option<Timestamp> {
        self.projects.get(project)?.freed_at
    }

    /// Wakes the object once quota has been freed since `refused_at`.
    pub fn wait(&mut self, key: &ObjectKey, project: &Project, refused_at: Timestamp) {
        let waiters = self.projects.entry(project.clone()).or_default();
        if waiters.freed_at >= Some(refused_at) {
            self.due.push(key.clone());
        } else {
            waiters.waiting.insert(key.clone());
        }
    }

    pub fn record_freed(&mut self, project: &Project, now: Timestamp) {
        let waiters = self.projects.entry(project.clone()).or_default();
        waiters.freed_at = Some(now);
        self.due.extend(std::mem::take(&mut waiters.waiting));
    }

    pub(super) fn leave(&mut self, key: &ObjectKey) {
        for waiters in self.projects.values_mut() {
            waiters.waiting.remove(key);
        }
    }

    pub(super) fn any_due(&self) -> bool {
        !self.due.is_empty()
    }

    pub(super) fn take_due(&mut self) -> Vec<ObjectKey> {
        std::mem::take(&mut self.due)
    }
}
