//! All that a decision is made from. None of it changes while the decision is made.

use jiff::Timestamp;

use crate::{
    admission::{rate_limiter::PacedCall, readings::Freshness},
    api::{
        eviction::Eviction,
        publish::PublishResult,
        resource::QueuedResource,
        status::{CloudState, Status},
    },
    cloud::{error::CloudError, remote::RemoteResource},
    inventory::zone_cache::{ZoneEntry, ZoneView},
    policy::Policy,
    quota::QuotaAnswer,
    resource::{
        identity::Identity,
        memory::{Lookup, Observations, ResourceMemory},
    },
    run::orders::Orders,
};

/// What other parts of the operator know that bears on this object.
#[derive(Clone, Debug, Default)]
#[expect(clippy::struct_excessive_bools, reason = "independent facts")]
pub struct CachedView {
    pub zone: ZoneView,
    /// Another object that holds the same cloud ID.
    pub other_claimant: Option<String>,
    /// That object has recorded the very same request, as after a restore, and goes on using it.
    pub is_kept_by_another: bool,
    /// For an object that recovers a request: whether its own namespace made that, once that is known.
    pub may_recover: Option<bool>,
    /// For a child that was found without an owner: its set has not said that it wants it.
    pub awaits_its_set: bool,
    /// For a child that is being deleted: its set is about to take `Retain` back.
    pub has_a_stale_retain: bool,
    /// A namespace that is served but cannot be listed, and so may hide a claimant.
    pub unlisted_namespace: Option<String>,
    /// What the quotas say, if the object has asked them.
    pub quota_answer: Option<QuotaAnswer>,
    /// The eviction that the quotas call for.
    pub eviction: Option<Eviction>,
    /// Whether the quotas count its chips only because a create of its may have landed.
    pub has_unconfirmed_create: bool,
    /// The call for which the object is waiting in admission.
    pub queued_for: Option<PacedCall>,
    pub freshness: Freshness,
    /// As of when its set or Job wants its status confirmed. Meanwhile it sends no create.
    pub wanted_since: Option<Timestamp>,
    pub published: Option<PublishResult>,
    pub orders: Orders,
}

/// What the shell knows beyond the object itself.
#[derive(Clone, Copy)]
pub struct Knowledge<'a> {
    pub memory: &'a ResourceMemory,
    pub observations: &'a Observations,
    pub view: &'a CachedView,
}

pub struct Inputs<'a> {
    /// As it is stored. The status that is being decided is passed beside it.
    pub object: &'a QueuedResource,
    pub identity: &'a Identity,
    pub memory: &'a ResourceMemory,
    pub observations: &'a Observations,
    pub view: &'a CachedView,
    pub policy: &'a Policy,
    pub now: Timestamp,
}

/// What a GET in this reconcile has shown at the object's cloud ID.
#[derive(Clone, Copy)]
pub enum Presence<'a> {
    NotRead,
    ReadFailed(&'a CloudError),
    Absent,
    Present(&'a RemoteResource),
}

impl<'a> Inputs<'a> {
    pub fn new(
        object: &'a QueuedResource,
        identity: &'a Identity,
        knowledge: Knowledge<'a>,
        policy: &'a Policy,
        now: Timestamp,
    ) -> Self {
        let Knowledge { memory, observations, view } = knowledge;
        Self { object, identity, memory, observations, view, policy, now }
    }

    pub fn presence(&self) -> Presence<'a> {
        match &self.observations.lookup {
            None => Presence::NotRead,
            Some(Lookup { result: Err(error), .. }) => Presence::ReadFailed(error),
            Some(Lookup { result: Ok(None), .. }) => Presence::Absent,
            Some(Lookup { result: Ok(Some(remote)), .. }) => Presence::Present(remote),
        }
    }

    /// The zone's last list, unless it began before we last read or changed the request ourselves.
    pub fn listed(&self) -> Option<&'a ZoneEntry> {
        let (started, entry) = self.view.zone.listed.as_ref()?;
        (Some(*started) > self.memory.last_contact).then_some(entry)
    }

    /// Google's state as status had it before this decision.
    pub fn stored_state(&self) -> Option<&'a CloudState> {
        self.object.status.as_ref()?.state.as_ref()
    }

    pub fn namespace(&self) -> &'a str {
        self.object.metadata.namespace.as_deref().unwrap_or_default()
    }

    /// When a limit in the spec runs out.
    pub fn deadline(&self, status: &Status) -> Option<Timestamp> {
        self.object.deadline(status.active_time)
    }

    /// When the time window of a recorded request opens, if that is yet to come.
    pub fn booked_until(&self, status: &Status) -> Option<Timestamp> {
        self.object.spec.request.window_opens(status.create_time?).filter(|time| *time > self.now)
    }

    pub fn is_past_deadline(&self, status: &Status) -> bool {
        self.deadline(status).is_some_and(|deadline| deadline <= self.now)
    }

    /// Whether a create of this object's may have been accepted. That all of this process's were refused
    /// proves nothing, since another may have led for a moment.
    pub fn may_have_created(&self) -> bool {
        self.object.intent().is_some()
    }
}
