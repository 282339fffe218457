//! A `QueuedResource`, as its set sees it.

use std::{
    fmt,
    num::{NonZeroU32, ParseIntError},
    str::FromStr,
};

use jiff::{SignedDuration, Timestamp};
use kube::{Resource, ResourceExt};
use serde_json::{Value, json};

use super::children::ChildId;
use crate::api::{
    ORIGIN_ANNOTATION, RECOVERED_ANNOTATION, RESET_ANNOTATION, RETAINED_ANNOTATION, REVISION_ANNOTATION, SET_LABEL,
    SET_LIMITS_ANNOTATION, SET_RESET_ANNOTATION, TAKEN_BACK_ANNOTATION,
    assignment::{AgentStatus, Assignment},
    conditions::{READY, SYNCED},
    digest,
    eviction::EvictionReason,
    is_deleting,
    key::ObjectKey,
    limits::{InheritedLimits, TimeLimits},
    names::CloudId,
    problem::Problem,
    reason::Reason,
    request::Tier,
    resource::{Management, QueuedResource},
    set::QueuedResourceSet,
    set_status::{ReplicaStatus, SetStatus},
    status::{Outcome, OutcomeReason, Phase, Status},
    time::after,
};

/// The last part of a child's name. A set never uses one twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Serial(NonZeroU32);

impl Serial {
    /// Status stores 0 for none.
    pub fn from_stored(number: i64) -> Option<Self> {
        NonZeroU32::new(number.try_into().ok()?).map(Self)
    }

    pub fn to_stored(self) -> i64 {
        self.0.get().into()
    }

    pub fn after(last: Option<Self>) -> Self {
        Self(last.map_or(NonZeroU32::MIN, |last| last.0.saturating_add(1)))
    }
}

impl FromStr for Serial {
    type Err = ParseIntError;

    fn from_str(text: &str) -> Result<Self, ParseIntError> {
        text.parse().map(Self)
    }
}

impl fmt::Display for Serial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

pub fn child_name(set: &str, replica: i32, serial: Serial) -> String {
    crate::api::set_view::child_name(set, replica, serial)
}

/// The replica and the serial, if the name is one that this set could have given.
pub fn parse_child_name(set: &str, name: &str) -> Option<(i32, Serial)> {
    let (replica, serial) = name.strip_prefix(set)?.strip_prefix('-')?.split_once('-')?;
    let (replica, serial) = (replica.parse::<u16>().ok()?.into(), serial.parse().ok()?);
    (name == child_name(set, replica, serial)).then_some((replica, serial))
}

/// Why a child was made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Origin {
    Placement,
    Fallback,
}

impl Origin {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Placement => "placement",
            Self::Fallback => "fallback",
        }
    }
}

/// How far a child has come, and so how much would be lost with it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Progress {
    #[default]
    Over,
    Blocked,
    Pending,
    Queued,
    Provisioning,
    Unhealthy,
    Ready,
}

#[derive(Clone, Debug, PartialEq)]
#[expect(clippy::struct_excessive_bools, reason = "independent facts")]
pub struct Child {
    pub set: String,
    pub name: String,
    pub key: ObjectKey,
    /// Its `resourceVersion`.
    pub version: Option<String>,
    pub replica: i32,
    pub serial: Serial,
    /// The UID of its controller.
    pub owner: Option<String>,
    /// Whether its set has ever found it without an owner.
    pub is_taken_back: bool,
    pub revision: String,
    pub origin: Origin,
    pub zone: String,
    pub on_demand: bool,
    pub deleting: bool,
    /// The ID in the entry of `adopt` that it is for.
    pub adopts: Option<CloudId>,
    /// The `createTime` of the request that it takes over, by adoption or from an earlier set.
    pub takes_over: Option<Timestamp>,
    /// Whether its TPU can take Runs.
    pub has_agent: bool,
    /// Whether work on its TPU may end by deleting that.
    pub may_delete_itself: bool,
    pub retains: bool,
    pub is_retained_by_set: bool,
    /// The [`reset_digest`] that it was last given.
    pub reset: Option<String>,
    /// Those of its set, as it was last given them.
    pub limits: TimeLimits,
    pub status: Status,
}

/// What a set changes on a child that it has.
#[derive(Debug)]
pub enum Amendment {
    /// Gives it this value of `tpuq.dev/set-reset`.
    Reset(String),
    Retain(bool),
    /// Gives it the limits that it keeps to if it is orphaned.
    Limit(InheritedLimits),
}

impl Amendment {
    pub fn merge_patch(&self) -> Value {
        match self {
            Self::Reset(value) => json!({"metadata": {"annotations": {SET_RESET_ANNOTATION: value}}}),
            Self::Limit(inherited) => {
                let text = (inherited.limits != TimeLimits::default()).then(|| json!(inherited).to_string());
                json!({"metadata": {"annotations": {SET_LIMITS_ANNOTATION: text}}})
            }
            Self::Retain(retains) => json!({
                "metadata": {"annotations": {RETAINED_ANNOTATION: retains.to_string()}},
                "spec": {"deletionPolicy": retains.then_some("Retain")},
            }),
        }
    }
}

/// The name of the set that owns the object, or else the one that it is labelled for.
pub fn set_name(object: &QueuedResource) -> Option<&String> {
    let is_a_set = |kind: &str| kind == QueuedResourceSet::kind(&());
    let parent = object.owner_references().iter().find(|it| it.controller == Some(true) && is_a_set(&it.kind));
    parent.map(|owner| &owner.name).or(object.labels().get(SET_LABEL))
}

/// The set's request for a reboot, as its children get it.
pub fn reset_digest(set: &QueuedResourceSet) -> Option<String> {
    Some(digest(set.annotations().get(RESET_ANNOTATION)?, 12))
}

impl Child {
    /// `None` unless it is owned by a set or labelled for one, and is named as that set's children are.
    pub fn of(object: &QueuedResource) -> Option<Self> {
        let (set, name) = (set_name(object)?, object.name_any());
        let (replica, serial) = parse_child_name(set, &name)?;
        let controller = object.owner_references().iter().find(|owner| owner.controller == Some(true));
        let is_for_an_entry = object.spec.management() != Management::Create && !object.is_recovering();
        let has = |key, value| object.annotations().get(key).is_some_and(|it| it == value);
        Some(Self {
            set: set.clone(),
            name,
            key: ObjectKey::of(object),
            version: object.resource_version(),
            replica,
            serial,
            owner: controller.map(|owner| owner.uid.clone()),
            is_taken_back: controller.is_none() || object.annotations().contains_key(TAKEN_BACK_ANNOTATION),
            revision: object.annotations().get(REVISION_ANNOTATION).cloned().unwrap_or_default(),
            origin: if has(ORIGIN_ANNOTATION, Origin::Fallback.as_str()) {
                Origin::Fallback
            } else {
                Origin::Placement
            },
            zone: object.spec.zone.as_ref().map(ToString::to_string).unwrap_or_default(),
            on_demand: object.tier() == Some(Tier::OnDemand),
            deleting: is_deleting(object),
            adopts: if is_for_an_entry { object.spec.queued_resource_id.clone() } else { None },
            takes_over: object.takes_over(),
            has_agent: object.spec.agent == Some(true),
            may_delete_itself: object.spec.may_delete_itself() || has(RECOVERED_ANNOTATION, "true"),
            retains: object.spec.retains(),
            is_retained_by_set: has(RETAINED_ANNOTATION, "true"),
            reset: object.annotations().get(SET_RESET_ANNOTATION).cloned(),
            limits: object.inherited_limits(),
            status: Status { outputs: None, ..object.status.clone().unwrap_or_default() },
        })
    }

    /// Whether the set has searched the child's zone, may ask for TPUs and still names the child, and no rival of it is
    /// about to win.
    /// This process may know of a sibling's TPU before the set's status does.
    pub fn is_confirmed_by(&self, set: &QueuedResourceSet, has_a_running_sibling: bool) -> bool {
        self.status_after_search(set).is_some_and(|status| {
            // A new leader searches the other zones afresh, and meanwhile shows nothing of what the last one found there.
            // Nor does a replica begin to ask while another of its children is about to win.
            let has_begun_to_ask = |slot: &ReplicaStatus| {
                slot.waiting_since.is_some() || (status.rebuild.is_none() && slot.serials().count() == 1)
            };
            let has_a_tpu = |slot: &ReplicaStatus| has_a_running_sibling || slot.active_since.is_some();
            let may_ask = |slot: &ReplicaStatus| slot.winner.is_some() || (!has_a_tpu(slot) && has_begun_to_ask(slot));
            status.conditions.reason() != Some(&Reason::UnprovenRequest) && self.slot_in(status).is_some_and(may_ask)
        })
    }

    /// Whether its controller is an earlier set of that name, as after a restore.
    pub fn is_of_another_set_than(&self, set: &QueuedResourceSet) -> bool {
        self.owner.is_some() && self.owner != set.metadata.uid
    }

    /// Whether someone has deleted it with a `Retain` that its set has yet to take back. No search would find its request.
    pub fn has_a_stale_retain(&self, set: &QueuedResourceSet) -> bool {
        // Status does not name a child that is still adopting.
        let has_let_go = |status: &SetStatus| {
            self.adopts.is_none()
                && Some(self.serial.to_stored()) <= status.last_serial
                && self.slot_in(status).is_none()
        };
        self.is_leaving_its_request()
            && self.owner == set.metadata.uid
            && !is_deleting(set)
            && self.status_after_search(set).is_some_and(|status| !set.spec.retains() || has_let_go(status))
    }

    /// `None` if the set's status is a backup's, or the set has yet to search the child's zone.
    fn status_after_search<'a>(&self, set: &'a QueuedResourceSet) -> Option<&'a SetStatus> {
        set.status.as_ref().filter(|status| {
            status.observed_uid == set.metadata.uid
                && status.rebuild.as_ref().is_none_or(|search| search.searched_zones.contains(&self.zone))
        })
    }

    fn slot_in<'a>(&self, status: &'a SetStatus) -> Option<&'a ReplicaStatus> {
        let serial = self.serial.to_stored();
        status.slots.iter().find(|slot| slot.replica == self.replica && slot.serials().any(|it| it == serial))
    }

    pub fn id(&self) -> ChildId {
        (self.replica, self.serial)
    }

    pub fn outcome(&self) -> Option<&Outcome> {
        self.status.outcome.as_ref()
    }

    pub fn is_live(&self) -> bool {
        !self.deleting && self.outcome().is_none()
    }

    pub fn is_evicted(&self) -> bool {
        self.outcome().is_some_and(|outcome| outcome.reason == OutcomeReason::Evicted)
    }

    pub fn has_used_its_quotas_time(&self) -> bool {
        self.status.eviction.as_ref().is_some_and(|eviction| eviction.reason == EvictionReason::MaxActiveDuration)
    }

    pub fn is_ready(&self) -> bool {
        self.progress() == Progress::Ready
    }

    /// Whether it has a place in Google's queue, or better.
    pub fn is_accepted(&self) -> bool {
        self.is_live() && self.status.name.is_some()
    }

    /// Whether it has a request that has not ended, or could have one that its status does not show yet.
    pub fn may_have_a_live_request(&self) -> bool {
        self.is_live() && (self.status.name.is_some() || self.status.intent.is_some() || self.is_taken_back)
    }

    /// Whether the operator has found its request, or has found that there is none.
    pub fn has_been_looked_up(&self) -> bool {
        self.status.name.is_some() || self.status.has_ended()
    }

    pub fn is_running(&self) -> bool {
        self.is_live() && self.status.active_time.is_some()
    }

    /// A state that this version does not know may be one in which a TPU runs.
    pub fn may_be_running(&self) -> bool {
        self.is_running() || (self.is_live() && self.reason() == Some(&Reason::UnknownState))
    }

    /// Whether the operator has looked for its request, and knows that it has no TPU yet.
    pub fn is_known_to_wait(&self) -> bool {
        let has_looked = self.status.intent.is_some() || self.reason().is_some_and(Reason::is_about_quota);
        self.is_live() && (has_looked || self.waits_for_a_chip_quota()) && self.status.active_time.is_none()
    }

    pub fn waits_for_a_chip_quota(&self) -> bool {
        let waits = matches!(self.reason(), Some(Reason::WaitingForQuota | Reason::Settling));
        waits && self.progress() == Progress::Pending && self.takes_over.is_none()
    }

    pub fn reason(&self) -> Option<&Reason> {
        self.status.conditions.reason()
    }

    pub fn lacks_google_quota(&self) -> bool {
        matches!(self.reason(), Some(Reason::QuotaInUse | Reason::NoQuota))
    }

    pub fn is_rebooting(&self) -> bool {
        self.reason() == Some(&Reason::Rebooting)
    }

    /// Why it is stuck, if it is.
    pub fn problem(&self) -> Option<Problem> {
        let condition =
            if self.is_out_of_sync() { self.status.conditions.get(SYNCED) } else { self.status.conditions.primary() }?;
        let (reason, message) = (condition.reason.clone(), condition.message.clone());
        (self.is_stuck() || self.is_out_of_sync()).then_some(Problem {
            reason,
            message,
            needs_a_person: self.is_blocked(),
        })
    }

    /// The change that gives it its set's deletion policy. A `Retain` that a person gave the child itself stays.
    pub fn retention(&self, retains: bool) -> Option<Amendment> {
        let differs = if retains { !self.retains } else { self.is_retained_by_set };
        differs.then_some(Amendment::Retain(retains))
    }

    /// Whether someone has deleted it while its set retains its request.
    pub fn is_leaving_its_request(&self) -> bool {
        self.deleting && self.is_retained_by_set && self.retains && self.may_hold_a_request()
    }

    pub fn is_blocked(&self) -> bool {
        self.progress() == Progress::Blocked
    }

    /// Whether it is getting nowhere for now, as opposed to being on its way to Google or in its queue.
    pub fn is_stuck(&self) -> bool {
        match self.progress() {
            Progress::Over | Progress::Blocked => true,
            Progress::Pending => self.reason().is_some_and(|it| it.is_refusal() || *it == Reason::WaitingForQuota),
            Progress::Queued | Progress::Provisioning | Progress::Unhealthy | Progress::Ready => false,
        }
    }

    /// A job may start, end and delete its TPU before it is ever seen Ready.
    pub fn has_done_its_job(&self) -> bool {
        !self.deleting && self.outcome().is_some_and(|it| it.is_work_done(self.may_delete_itself))
    }

    /// Its last one. One from a backup's status does not count.
    pub fn assignment(&self) -> Option<&Assignment> {
        self.status.assignment.as_deref().filter(|assignment| assignment.tpu_uid == self.key.uid())
    }

    /// What its agents have done. A record from a backup's status does not count.
    pub fn agent(&self) -> Option<&AgentStatus> {
        self.status.agent.as_deref().filter(|agent| agent.tpu_uid == self.key.uid())
    }

    /// Whether anything of it may be left in the cloud.
    pub fn may_hold_a_request(&self) -> bool {
        self.status.release_time.is_none()
    }

    /// Whether its status may be out of date, because Google cannot be read.
    pub fn is_out_of_sync(&self) -> bool {
        self.status.conditions.is_false(SYNCED)
    }

    /// Since when it has had its TPU and not been Ready. Never while Google cannot be read.
    pub fn unhealthy_since(&self) -> Option<Timestamp> {
        let ready = self.status.conditions.get(READY)?;
        if !self.is_live() || self.is_out_of_sync() || !ready.reason.is_about_nodes() {
            return None;
        }
        // A condition's time is rounded down to the second.
        let not_ready_since = after(ready.last_transition_time, SignedDuration::from_secs(1));
        Some(self.status.active_time?.max(not_ready_since))
    }

    pub fn progress(&self) -> Progress {
        if !self.is_live() {
            return Progress::Over;
        }
        match self.status.phase {
            Some(Phase::Ready) => Progress::Ready,
            Some(Phase::Unhealthy) => Progress::Unhealthy,
            Some(Phase::Provisioning) => Progress::Provisioning,
            Some(Phase::Queued) => Progress::Queued,
            Some(Phase::Blocked) => Progress::Blocked,
            _ => Progress::Pending,
        }
    }
}
