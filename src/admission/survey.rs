//! What a new set needs to know before it asks for a TPU: the requests of ours in a zone that no object holds.
//!
//! A set asks here, and is woken when `resource::survey` has listed the zone. One list serves all sets that wait for it.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};

use super::claims::Claims;
use crate::{
    api::{
        key::ObjectKey,
        names::{Project, Zone},
        reason::Reason,
        status::Intent,
        time::{after, earliest},
    },
    cloud::{Location, error::CloudError, zone_cache::FAILURES_TO_REPORT},
    policy::Policy,
};

#[derive(Clone, Debug, PartialEq)]
pub struct UnheldRequest {
    pub id: Intent,
    pub create_time: Timestamp,
    /// It has ended, and only holds quota.
    pub is_dead: bool,
    /// The namespace and name of the object that made it, as far as Google shows its labels.
    pub namespace: Option<String>,
    pub name: Option<String>,
}

/// What is known of one zone, from lists that began after the set first asked.
#[derive(Clone, Debug)]
pub enum Survey<T = UnheldRequest> {
    Pending,
    Unreadable { tried_at: Timestamp, obstacle: Obstacle },
    Listed { readable_since: Timestamp, found: Vec<T> },
}

/// Why no request can be made for now.
#[derive(Clone, Debug)]
pub struct Obstacle {
    pub reason: Reason,
    pub message: String,
    pub needs_a_person: bool,
}

pub struct Surveys {
    policy: Policy,
    zones: BTreeMap<Location, SurveyedZone>,
}

#[derive(Default)]
struct SurveyedZone {
    /// Each set, and when it first asked.
    askers: BTreeMap<ObjectKey, Timestamp>,
    last_started: Option<Timestamp>,
    is_running: bool,
    /// When the last list that succeeded began, and what it showed.
    listed: Option<(Timestamp, Vec<UnheldRequest>)>,
    readable_since: Option<Timestamp>,
    /// When the last list began, its error, and how many have failed in a row.
    failing: Option<(Timestamp, CloudError, u32)>,
}

impl Surveys {
    pub fn new(policy: &Policy) -> Self {
        Self { policy: policy.clone(), zones: BTreeMap::new() }
    }

    /// The zones are listed at every poll, until the set asks for others or is forgotten.
    pub fn ask(
        &mut self,
        set: &ObjectKey,
        project: Option<&Project>,
        zones: &[&Zone],
        claims: &Claims,
        now: Timestamp,
    ) -> BTreeMap<Zone, Survey> {
        let mut surveys = BTreeMap::new();
        let mut wanted = Vec::new();
        for &zone in zones {
            let survey = match self.locate(set, project, zone) {
                Ok(location) => {
                    wanted.push(location.clone());
                    let surveyed = self.zones.entry(location).or_default();
                    let asked_at = *surveyed.askers.entry(set.clone()).or_insert(now);
                    surveyed.drop_held(claims);
                    surveyed.view(asked_at, self.policy.settled_at())
                }
                Err(obstacle) => Survey::Unreadable { tried_at: now, obstacle },
            };
            surveys.insert(zone.clone(), survey);
        }
        self.leave_all_but(set, &wanted);
        surveys
    }

    pub fn forget(&mut self, set: &ObjectKey) {
        self.leave_all_but(set, &[]);
    }

    /// The zones to list now. The caller reports each result to [`Self::record`].
    pub fn take_due(&mut self, now: Timestamp) -> Vec<Location> {
        let mut due = Vec::new();
        for (location, zone) in &mut self.zones {
            if zone.due(&self.policy).is_some_and(|time| time <= now) {
                zone.is_running = true;
                zone.last_started = Some(now);
                due.push(location.clone());
            }
        }
        due
    }

    pub fn next_due(&self) -> Option<Timestamp> {
        earliest(self.zones.values().map(|zone| zone.due(&self.policy)))
    }

    /// Returns the sets to wake.
    pub fn record(
        &mut self,
        location: &Location,
        result: Result<Vec<UnheldRequest>, CloudError>,
        claims: &Claims,
    ) -> Vec<ObjectKey> {
        let Some(zone) = self.zones.get_mut(location) else { return vec![] };
        let Some(started) = zone.last_started else { return vec![] };
        zone.is_running = false;
        let failures = zone.failing.take().map_or(0, |(.., failures)| failures);
        match result {
            Ok(requests) => {
                zone.listed = Some((started, requests));
                zone.drop_held(claims);
                zone.readable_since.get_or_insert(started);
            }
            Err(error) => zone.failing = Some((started, error, failures.saturating_add(1))),
        }
        let askers = zone.askers.keys().cloned().collect();
        self.zones.retain(|_, zone| zone.is_in_use());
        askers
    }

    fn leave_all_but(&mut self, set: &ObjectKey, wanted: &[Location]) {
        self.zones.retain(|location, zone| {
            if !wanted.contains(location) {
                zone.askers.remove(set);
            }
            zone.is_in_use()
        });
    }

    /// A namespace must learn nothing of a project that it may not use.
    fn locate(&self, set: &ObjectKey, project: Option<&Project>, zone: &Zone) -> Result<Location, Obstacle> {
        let refusal = |reason, message| Obstacle { reason, message, needs_a_person: true };
        let Some(project) = project.or(self.policy.default_project.as_ref()) else {
            let message = "The set names no project, and the operator has no default. Set template.spec.project.";
            return Err(refusal(Reason::NoProject, message.into()));
        };
        if let Some(message) = self.policy.project_refusal(set.namespace(), project) {
            return Err(refusal(Reason::NotAllowed, message));
        }
        let impersonate = self.policy.grant(set.namespace(), project).and_then(|grant| grant.impersonate.clone());
        Ok(Location { project: project.clone(), zone: zone.clone(), impersonate })
    }
}

impl SurveyedZone {
    fn is_in_use(&self) -> bool {
        self.is_running || !self.askers.is_empty()
    }

    /// For good: by the time that its holder lets go, the list is out of date.
    fn drop_held(&mut self, claims: &Claims) {
        if let Some((_, requests)) = &mut self.listed {
            requests.retain(|request| !claims.is_held(&request.id));
        }
    }

    /// Until `settled_at`, a create of an earlier process may still land.
    fn view(&self, asked_at: Timestamp, settled_at: Timestamp) -> Survey {
        if let (Some((started, requests)), Some(readable_since)) = (&self.listed, self.readable_since)
            && *started >= asked_at.max(settled_at)
        {
            return Survey::Listed { readable_since, found: requests.clone() };
        }
        match &self.failing {
            Some((started, error, failures))
                if *started >= asked_at && (error.needs_user_action() || *failures >= FAILURES_TO_REPORT) =>
            {
                let needs_a_person = error.needs_user_action();
                let obstacle = Obstacle { reason: error.reason(), message: error.advice(), needs_a_person };
                Survey::Unreadable { tried_at: *started, obstacle }
            }
            _ => Survey::Pending,
        }
    }

    fn due(&self, policy: &Policy) -> Option<Timestamp> {
        if self.is_running {
            return None;
        }
        let last_asked = *self.askers.values().max()?;
        let Some(last_started) = self.last_started else { return Some(last_asked) };
        // Many new sets in a row must not use up Google's limit on reads.
        let pause: SignedDuration =
            if last_asked > last_started { policy.poll_interval / 10 } else { policy.poll_interval };
        let due = after(last_started, pause);
        Some(if last_started < policy.settled_at() { due.min(policy.settled_at()) } else { due })
    }
}
