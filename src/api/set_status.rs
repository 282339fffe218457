//! The status of a `QueuedResourceSet`. It is all that a set remembers.

use std::collections::BTreeSet;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{
    bucket::Bucket,
    conditions::{Conditions, Summary},
    lenient::{UnknownFields, Unreadable, lenient},
    pool::PoolStatus,
    reason::Reason,
    size::json_size,
    status::Outcome,
    sweep::{ENTRY_BYTES, SweepStatus},
};

/// What the operator last saw and decided. Only the operator writes it.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", remote = "Self")]
pub struct SetStatus {
    /// The metadata.generation that this status describes; -1 until the operator has seen the object.
    pub observed_generation: Option<i64>,
    /// The metadata.uid that this status describes. A status with another is a backup's, and so may be old.
    #[serde(rename = "observedUID")]
    pub observed_uid: Option<String>,
    /// The set as a whole.
    pub phase: Option<SetPhase>,
    /// Why it is in that phase.
    pub message: Option<String>,
    /// Ready, Reconciling, Stalled, Complete and Suspended follow the phase. Reconciling is also True while TPUs
    /// that serve are yet to be replaced by Recreate or Surge, and Stalled if a replacement needs a person. Synced is False while that of
    /// any of its QueuedResources is. Published reports on spec.publish. Finished is True once no replica will
    /// run any more, however they went. BucketUsable is False while a sweep or any of its Runs cannot use the bucket.
    #[serde(default, skip_serializing_if = "Conditions::is_empty")]
    pub conditions: Conditions,
    /// How many replicas there are. With a run, how many Runs.
    pub replicas: Option<i32>,
    /// How many TPUs are Ready.
    pub ready_replicas: Option<i32>,
    /// How many of them have no request from an older template.
    pub updated_replicas: Option<i32>,
    /// How many of them are served by an on-demand fallback.
    pub fallback_replicas: Option<i32>,
    /// With a run, how many of its Runs have succeeded.
    pub succeeded: Option<i32>,
    /// With a run, how many of its Runs have failed or were cancelled.
    pub failed: Option<i32>,
    /// With pool or a run, the Runs that are not finished, and what keeps them from a TPU.
    pub pool: Option<Box<PoolStatus>>,
    /// With pool or a run, the operator's bucket for this namespace, as gs://NAME[/PREFIX]. Absent if it has none.
    #[schemars(with = "Option<String>")]
    pub bucket: Option<Bucket>,
    /// With a run, what the set remembers of its entries.
    pub sweep: Option<Box<SweepStatus>>,
    /// All requeues in the set's life.
    pub requeues: Option<i64>,
    /// The label selector of the set's QueuedResources.
    pub selector: Option<String>,
    /// The last number used in the name of a QueuedResource.
    pub last_serial: Option<i64>,
    /// A digest of the annotation tpuq.dev/reset as the operator first saw it, or "none". That value reboots nothing.
    pub initial_reset: Option<String>,
    /// Present until a new or restored set has searched all zones for the requests of an earlier set of its name.
    pub rebuild: Option<RebuildStatus>,
    /// The entries of spec.adopt that have been given to a replica.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub adoptions: Vec<AdoptionStatus>,
    /// One for each replica. With pool or a run, one for each TPU that is held or sought.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub slots: Vec<ReplicaStatus>,
    #[serde(skip)]
    pub unreadable: Option<Box<Unreadable>>,
}
lenient!(status SetStatus);

impl SetStatus {
    /// In bytes, and only of the parts that grow with the spec.
    pub fn size_beside_slots(&self) -> usize {
        // Serialising the entries of a large sweep on every pass would cost more than the rest of the decision.
        json_size(&self.adoptions) + self.sweep.as_ref().map_or(0, |sweep| sweep.entries.len() * ENTRY_BYTES)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct RebuildStatus {
    /// True if the set's children are read again too, as after a restore.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub restored: bool,
    /// The zones that are done. No request is made in any other. A hyphen stands for those that the spec does not name.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    #[schemars(with = "Vec<String>")]
    pub searched_zones: BTreeSet<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AdoptionStatus {
    /// The entry's zone.
    pub zone: String,
    /// The entry's ID.
    pub queued_resource_id: String,
    /// The entry's createTime.
    #[schemars(with = "String")]
    pub create_time: Timestamp,
    /// The replica that it was given to.
    pub replica: i32,
    /// The serial of the QueuedResource that adopts it.
    pub serial: i64,
    /// Pending, Adopted, or Skipped if the request was gone or a namesake. The last two are final.
    pub state: AdoptionState,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum AdoptionState {
    Pending,
    Adopted,
    Skipped,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum SetPhase {
    Suspended,
    Degraded,
    Waiting,
    Ready,
    Completed,
}

impl From<SetPhase> for Reason {
    fn from(phase: SetPhase) -> Self {
        match phase {
            SetPhase::Suspended => Self::Suspended,
            SetPhase::Degraded => Self::Degraded,
            SetPhase::Waiting => Self::Waiting,
            SetPhase::Ready => Self::Ready,
            SetPhase::Completed => Self::Completed,
        }
    }
}

impl SetPhase {
    pub fn summary(self) -> Summary {
        match self {
            Self::Suspended => Summary::Suspended,
            Self::Degraded => Summary::Stalled,
            Self::Waiting => Summary::Reconciling,
            Self::Ready => Summary::Ready,
            Self::Completed => Summary::Complete,
        }
    }
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ReplicaStatus {
    /// The replica's number. After scaling down, the numbers may have gaps.
    pub replica: i32,
    /// The replica's own phase, with the meanings of the set's.
    pub phase: Option<SetPhase>,
    /// Its QueuedResource: the winner, the one that is furthest along, or its record.
    pub current: Option<String>,
    /// The zone of that.
    pub zone: Option<String>,
    /// The ID of that one's first node.
    pub node: Option<String>,
    /// How often it has asked again. A restart by an edit or by deleting its record clears this.
    pub requeues: i64,
    /// No longer written. An upgrade moves it to the Run.
    pub run_failures: Option<i32>,
    /// When it began to wait for the TPU that it does not yet have.
    #[schemars(with = "Option<String>")]
    pub waiting_since: Option<Timestamp>,
    /// Since when it has waited only for a ChipQuota. That time is added to waitingSince when it ends.
    #[schemars(with = "Option<String>")]
    pub quota_wait_since: Option<Timestamp>,
    /// Since when it has been using time that activeSeconds does not yet count.
    #[schemars(with = "Option<String>")]
    pub active_since: Option<Timestamp>,
    /// The ACTIVE time of its earlier attempts.
    pub active_seconds: i64,
    /// Up to when activeSeconds has counted.
    #[schemars(with = "Option<String>")]
    pub counted_until: Option<Timestamp>,
    /// How its last attempt ended.
    pub last_outcome: Option<Outcome>,
    /// The template and placements that it last acted on, as a digest.
    pub revision: String,
    /// No longer written. An upgrade finds the Run by it.
    pub parameters: Option<String>,
    /// The serial of the QueuedResource that won. It is written before any loser is deleted.
    pub winner: Option<i64>,
    /// The zone in which it last won. After a preemption it asks there at once too.
    pub last_zone: Option<String>,
    /// The requests that compete to serve it. Beside a winner, they compete to replace that.
    pub race: Option<Race>,
    /// Its attempts that have failed in a row, which lengthen the back-off.
    pub failures: Option<i32>,
    /// When its next attempt starts.
    #[schemars(with = "Option<String>")]
    pub retry_time: Option<Timestamp>,
    /// Why it asks no more.
    pub stop: Option<Stop>,
    /// True from when Recreate or Surge begins to replace its TPU until the new one is Ready.
    pub updating: Option<bool>,
    #[serde(flatten)]
    #[schemars(skip)]
    pub unknown: UnknownFields,
}

impl ReplicaStatus {
    /// Of the children that it names and that are never made again, so that one which is missing is lost for good.
    pub fn irreplaceable(&self) -> impl Iterator<Item = i64> {
        let unplaced = self.race.iter().flat_map(|race| race.others.iter().copied());
        self.winner.into_iter().chain(self.stop.as_ref().and_then(|stop| stop.record)).chain(unplaced)
    }

    /// Lets go of its candidates, and forgets its wait and its failures.
    pub fn forget_attempt(&mut self) {
        (self.race, self.waiting_since, self.quota_wait_since) = (None, None, None);
        (self.retry_time, self.failures) = (None, None);
    }

    /// Frees the place that this serial has in its race.
    pub fn forget_candidate(&mut self, serial: i64) {
        let Some(race) = &mut self.race else { return };
        race.others.retain(|other| *other != serial);
        for place in race.entrants.iter_mut().chain(&mut race.twins).filter(|place| **place == serial) {
            *place = 0;
        }
    }

    /// Of every child that it names.
    pub fn serials(&self) -> impl Iterator<Item = i64> {
        let record = self.stop.as_ref().and_then(|stop| stop.record);
        let racing = self.race.iter().flat_map(|race| race.entrants.iter().chain(&race.twins).chain(&race.others));
        self.winner.into_iter().chain(record).chain(racing.copied().filter(|serial| *serial != 0))
    }
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Race {
    /// The serial of each placement's QueuedResource, or 0 if it has not joined.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub entrants: Vec<i64>,
    /// The same for the on-demand twins.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub twins: Vec<i64>,
    /// Serials of requests that match no present placement, as after an edit.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub others: Vec<i64>,
    /// When a placement last joined.
    #[schemars(with = "Option<String>")]
    pub join_time: Option<Timestamp>,
    /// When a twin last joined.
    #[schemars(with = "Option<String>")]
    pub twin_time: Option<Timestamp>,
    /// Set once a twin has taken the chips of a placement's request, under a ChipQuota with room for only one.
    pub swap: Option<Swap>,
    #[serde(flatten)]
    #[schemars(skip)]
    pub unknown: UnknownFields,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Swap {
    /// The position of the placement. It asks again only if the twin fails.
    pub placement: i32,
    /// The serial of the twin.
    pub twin: i64,
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Stop {
    /// What stopped it.
    pub reason: StopReason,
    /// The serial of the QueuedResource that stays as its record. Deleting that runs the replica again.
    pub record: Option<i64>,
    /// The wait.timeout that ran out.
    pub timeout_seconds: Option<i64>,
    #[serde(flatten)]
    #[schemars(skip)]
    pub unknown: UnknownFields,
}

impl Stop {
    pub fn new(reason: StopReason) -> Self {
        Self { reason, record: None, timeout_seconds: None, unknown: UnknownFields::new() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum StopReason {
    NotRequeued,
    RequeueLimit,
    WindowClosed,
    TimedOut,
    MaxActiveDuration,
    ActiveUntil,
}
