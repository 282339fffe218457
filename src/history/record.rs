//! One request's wait and life, as its object shows them.

use jiff::Timestamp;
use kube::ResourceExt;
use serde::{Deserialize, Serialize};

use super::estimate::{Case, Fate};
use crate::api::{
    digest,
    request::Tier,
    resource::{Management, QueuedResource},
    status::{OutcomeReason, Status},
    time::whole_seconds,
};

/// No zone or type of Google's is longer. It bounds the size of a record.
const LONGEST_NAME: usize = 40;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Record {
    /// The same for every object that holds the request, as after a restore or an adoption.
    pub id: String,
    pub zone: String,
    #[serde(rename = "type")]
    pub accelerator: String,
    pub tier: Option<Tier>,
    /// When Google could first have started it. A wait for a `ChipQuota` says nothing about the zone.
    pub asked: Timestamp,
    pub came: Option<Timestamp>,
    pub ended: Option<Timestamp>,
    pub ending: Option<Ending>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Ending {
    /// Google took the TPU back.
    Preempted,
    /// Google ended the request for lack of capacity, before a TPU came.
    Refused,
    /// Its object was deleted under `Retain`, so another may take it up.
    Retained,
    /// It was withdrawn, given back or evicted, or it failed. How long it would have waited or lived is unknown.
    Other,
}

impl Record {
    /// `None` if the object says nothing about a zone's capacity.
    pub fn of(object: &QueuedResource) -> Option<Self> {
        let status = object.status.as_ref()?;
        let (intent, accelerator) = (status.intent.as_ref()?, status.accelerator_type.as_ref()?);
        let outcome = status.outcome.as_ref();
        let refused_at = outcome.filter(|it| it.reason == OutcomeReason::NoCapacity).map(|it| it.time);
        let created = status.create_time.or(refused_at)?;
        let is_observer = status.is_observer() || object.spec.management() == Management::Observe;
        let is_rejected = outcome.is_some_and(|it| it.reason == OutcomeReason::Rejected);
        // A request that was dead when it was taken over may have had a whole life.
        let was_found_dead = (status.management.is_some() || object.takes_over().is_some())
            && status.active_time.is_none()
            && outcome.is_some_and(|it| it.while_queued.is_none());
        let zone = intent.zone.to_string();
        if is_observer || is_rejected || was_found_dead || zone.len().max(accelerator.len()) > LONGEST_NAME {
            return None;
        }

        let came = came_at(object, status, created);
        let (ended, ending) = end_of(object, status).unzip();
        let opens = object.spec.request.window_opens(created).filter(|opens| *opens > created);
        if came.is_none() && ended.is_some_and(|ended| opens > Some(ended)) {
            return None;
        }
        Some(Self {
            id: digest(&format!("{} {zone} {} {created}", intent.project, intent.queued_resource_id), 12),
            zone,
            accelerator: accelerator.clone(),
            tier: status.tier,
            asked: whole_seconds(opens.unwrap_or(created)),
            came: came.map(whole_seconds),
            ended: ended.map(whole_seconds),
            ending,
        })
    }

    /// Until the TPU came, or else for as long as it was waited for.
    pub fn seconds_waited(&self, now: Timestamp) -> i64 {
        seconds_between(self.asked, self.came.or(self.ended).unwrap_or(now))
    }

    /// `None` if it was over before `since`, when the history begins.
    pub fn wait(&self, since: Timestamp, now: Timestamp) -> Option<Case> {
        let fate = match (self.came, self.ending) {
            (Some(_), _) => Fate::Happened,
            (None, Some(Ending::Refused)) => Fate::RuledOut,
            (None, _) => Fate::CutShort,
        };
        let is_too_old = self.came.is_some_and(|came| came < since);
        (!is_too_old).then(|| case(self.asked, self.came.or(self.ended).unwrap_or(now), fate, since))
    }

    /// `None` if no TPU came.
    pub fn life(&self, since: Timestamp, now: Timestamp) -> Option<Case> {
        let fate = if self.ending == Some(Ending::Preempted) { Fate::Happened } else { Fate::CutShort };
        Some(case(self.came?, self.ended.unwrap_or(now), fate, since))
    }

    pub fn is_waiting(&self, now: Timestamp) -> bool {
        self.came.is_none() && self.ended.is_none() && self.asked <= now
    }
}

/// `activeTime` is when this object first saw the TPU, which for a request that was there before it may be days late.
fn came_at(object: &QueuedResource, status: &Status, created: Timestamp) -> Option<Timestamp> {
    let seen = status.active_time?;
    let was_found = object.creation_timestamp().is_some_and(|made| created < made.0 && made.0 <= seen);
    Some(if was_found { status.provision_time.unwrap_or(seen) } else { seen })
}

fn end_of(object: &QueuedResource, status: &Status) -> Option<(Timestamp, Ending)> {
    let Some(outcome) = &status.outcome else {
        let deleted = object.metadata.deletion_timestamp.as_ref()?.0;
        return Some((deleted, if object.spec.retains() { Ending::Retained } else { Ending::Other }));
    };
    let ending = match (outcome.reason, status.active_time) {
        (OutcomeReason::Preempted, Some(_)) => Ending::Preempted,
        (OutcomeReason::Preempted | OutcomeReason::NoCapacity, None) => Ending::Refused,
        _ => Ending::Other,
    };
    Some((outcome.time, ending))
}

fn case(start: Timestamp, end: Timestamp, fate: Fate, since: Timestamp) -> Case {
    Case { seconds: seconds_between(start, end), fate, unseen_seconds: seconds_between(start, since.min(end)) }
}

/// The two times may come from different clocks.
fn seconds_between(start: Timestamp, end: Timestamp) -> i64 {
    end.duration_since(start).as_secs().max(0)
}
