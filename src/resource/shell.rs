//! Carries out decisions, one step at a time, until the object can rest.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;

use super::{
    decide::{CachedView, Decision, Next, Observed, Rest, decide},
    identity::{Identity, has_a_mark},
    memory::{Look, Memory, Observations, Sent},
    metadata::redact,
};
use crate::{
    api::{
        conditions::{SYNCED, Summary},
        names::Project,
        resource::{Management, QueuedResource},
        status::{Intent, Phase, Status},
    },
    cloud::{
        Mutation, Target,
        body::CreateBody,
        client::{Client, Transport},
        error::ErrorKind,
        wire::RemoteResource,
        zone_cache::Entry,
    },
    kube::cluster::{Cluster, Event, KubeError},
    policy::Policy,
};

/// A reconcile needs about ten. The bound only keeps a fault from becoming a hot loop.
const MOST_STEPS: usize = 40;
/// The gRPC code of the errors that quote their input.
const INVALID_ARGUMENT: i32 = 3;

/// Values by metadata key, or what is missing, in words for status.
pub type Metadata = Result<BTreeMap<String, String>, String>;

/// Everything that a reconcile does to, or asks of, anything outside the object.
pub trait World {
    type Cluster: Cluster<QueuedResource>;
    type Transport: Transport;

    fn cluster(&self) -> &Self::Cluster;
    fn cloud(&self) -> &Client<Self::Transport>;
    fn policy(&self) -> &Policy;
    fn now(&self) -> Timestamp;
    fn new_request_id(&self) -> String;
    fn surroundings(&self, object: &QueuedResource, identity: &Identity) -> CachedView;
    /// Takes the cloud ID for this object, unless another has just done so.
    fn claim(&self, object: &QueuedResource, intent: &Intent) -> bool;
    fn quota_freed(&self, project: &Project);
    fn slow_down(&self, project: &Project, change: Mutation);
    /// Waits in the project's limiter. False if the object was edited, or reached `until`, first.
    async fn turn(&self, object: &QueuedResource, target: &Target, change: Mutation, until: Option<Timestamp>) -> bool;
    async fn metadata(&self, object: &QueuedResource) -> Result<Metadata, KubeError>;
}

/// How a reconcile ended.
pub struct Rested {
    pub rest: Rest,
    pub target: Option<Target>,
    /// The list entry that status now reflects, if nothing newer was read.
    pub seen: Option<Arc<Entry>>,
}

/// Reconciles one object. `object` is left at the newest version that was seen, even on an error.
pub async fn reconcile(
    world: &impl World,
    object: &mut Arc<QueuedResource>,
    memory: &mut Memory,
) -> Result<Rested, KubeError> {
    let mut shell = Shell { world, object, memory, pass: Observations::default(), turn: None, touched: false };
    let result = shell.run().await;
    if shell.touched {
        shell.memory.touched_at = Some(world.now());
    }
    result
}

struct Shell<'a, W> {
    world: &'a W,
    object: &'a mut Arc<QueuedResource>,
    memory: &'a mut Memory,
    pass: Observations,
    /// The limiter has let this change through.
    turn: Option<Mutation>,
    /// Whether we now know something newer than the zone's last list.
    touched: bool,
}

impl<W: World> Shell<'_, W> {
    async fn run(&mut self) -> Result<Rested, KubeError> {
        let world = self.world;
        let mut identity = Identity::of(self.object, world.policy());
        for _ in 0..MOST_STEPS {
            self.memory.note_generation(self.object.metadata.generation);
            let around = identity.as_ref().map(|it| world.surroundings(self.object, it)).unwrap_or_default();
            let observed = Observed { memory: self.memory, pass: &self.pass, around: &around };
            let Decision { status, next } =
                decide(self.object, identity.as_ref(), observed, world.policy(), world.now());
            match self.step(status, &next, identity.as_ref()).await {
                Err(KubeError::Conflict) => {
                    *self.object = Arc::new(world.cluster().read(self.object).await?);
                    // Another process may have recorded a request since we looked.
                    self.pass.look = None;
                    identity = Identity::of(self.object, world.policy());
                    continue;
                }
                result => result?,
            }
            if let Next::Rest(rest) = next {
                self.memory.note_rest(rest.retry_at);
                let is_newest = |started| !self.touched && Some(started) > self.memory.touched_at;
                let listed = around.zone.listed.filter(|(started, _)| is_newest(*started) && rest.retry_at.is_none());
                return Ok(Rested { rest, target: identity.map(|it| it.target), seen: listed.map(|(_, entry)| entry) });
            }
        }
        Err(KubeError::Failed(format!("the object did not come to rest in {MOST_STEPS} steps")))
    }

    async fn step(&mut self, status: Status, next: &Next, identity: Option<&Identity>) -> Result<(), KubeError> {
        self.write_status(status).await?;
        let cluster = self.world.cluster();
        match (next, identity) {
            (Next::AddFinalizer, _) => *self.object = Arc::new(cluster.set_finalizer(self.object, true).await?),
            (Next::RemoveFinalizer, _) => *self.object = Arc::new(cluster.set_finalizer(self.object, false).await?),
            (Next::Rest(_), _) | (_, None) => {}
            (Next::Look | Next::Examine, Some(identity)) => self.look(&identity.target, *next == Next::Examine).await,
            (Next::LookAtNodes(names), Some(identity)) => self.look_at_nodes(&identity.target, names).await,
            (Next::ReadOperation(of), Some(identity)) => self.read_operation(&identity.target, *of).await,
            (Next::Mutation(change), Some(identity)) => self.change(identity, *change).await?,
        }
        Ok(())
    }

    /// The only place where status is written. The write fails if the object has changed, so no step
    /// ever follows from a decision that status does not show.
    async fn write_status(&mut self, status: Status) -> Result<(), KubeError> {
        let old = self.object.clone();
        let blank = Status::default();
        let old_status = old.status.as_ref().unwrap_or(&blank);
        if *old_status == status {
            return Ok(());
        }
        let new_claim = status.claim().filter(|_| old_status.claim().is_none());
        if new_claim.is_some_and(|intent| !self.world.claim(&old, intent)) {
            return Err(KubeError::Conflict);
        }
        *self.object = Arc::new(self.world.cluster().write_status(&old, &status).await?);
        for event in announcements(old_status, &status) {
            self.world.cluster().record_event(self.object, event).await;
        }
        Ok(())
    }

    async fn look(&mut self, target: &Target, with_terms: bool) {
        let started = self.world.now();
        let cloud = self.world.cloud();
        let mut found = if with_terms { cloud.examine(target).await } else { cloud.request(target).await };
        if let Ok(Some(found)) = &mut found {
            self.redact_failure(found).await;
        }
        self.touched |= found.is_ok();
        let status = self.object.status.as_ref();
        if matches!(found, Ok(None)) && status.is_some_and(|status| status.state.is_some()) {
            self.world.quota_freed(&target.location.project);
        }
        if !self.pass.has_tried(Mutation::Create) {
            self.memory.quota_full_at = None;
        }
        self.memory.note_look(&mut self.pass, Look { started, found });
    }

    async fn look_at_nodes(&mut self, target: &Target, names: &[String]) {
        let reads = names.iter().map(|name| self.world.cloud().node(&target.location, name));
        let nodes = futures::future::try_join_all(reads).await;
        self.touched |= nodes.is_ok();
        self.memory.failed_looks = if nodes.is_ok() { 0 } else { self.memory.failed_looks.saturating_add(1) };
        self.pass.nodes = Some(nodes.map(|nodes| nodes.into_iter().flatten().collect()));
    }

    async fn read_operation(&mut self, target: &Target, of: Mutation) {
        let name = self.memory.accepted(of).as_ref().map(|call| call.operation.clone()).unwrap_or_default();
        let read = self.world.cloud().operation(&target.location, &name).await;
        self.memory.note_operation(&mut self.pass, of, read);
        self.redact_refusal().await;
    }

    async fn redact_failure(&self, found: &mut RemoteResource) {
        let by_tpuq = has_a_mark(found);
        let Some(error) = found.state.failed_data.as_mut().and_then(|data| data.error.as_mut()) else { return };
        if self.object.spec.management() == Management::Create {
            error.message = redact(&error.message, &self.world.metadata(self.object).await);
        } else if by_tpuq || error.code == INVALID_ARGUMENT {
            // Only the object that made the request knows which values came from its Secrets.
            error.message = "Google's text is withheld, as it may quote VM metadata; gcloud's describe shows it".into();
        }
    }

    async fn redact_refusal(&mut self) {
        if let Some((Mutation::Create, Err(error))) = &mut self.pass.tried {
            error.text = redact(&error.text, &self.world.metadata(self.object).await);
        }
    }

    /// The first time round this waits for a turn. The decision is then made again, and only if it
    /// still stands, on an object that has not changed, is Google called.
    async fn change(&mut self, identity: &Identity, change: Mutation) -> Result<(), KubeError> {
        let (world, target) = (self.world, &identity.target);
        self.memory.reset_owed |= change == Mutation::Reset;
        let metadata =
            if change == Mutation::Create { world.metadata(self.object).await? } else { Ok(BTreeMap::new()) };
        let metadata = match metadata {
            Ok(metadata) => metadata,
            Err(missing) => {
                self.pass.missing_metadata = Some(missing);
                return Ok(());
            }
        };
        if self.turn.take() != Some(change) {
            return self.wait_for_turn(target, change).await;
        }
        world.cluster().confirm(self.object).await?;

        let request_id = self.memory.request_id(change).unwrap_or_else(|| world.new_request_id());
        let at = world.now();
        let answer = match change {
            Mutation::Create => {
                let labels = identity.labels(self.object, &world.policy().installation);
                let body = CreateBody::new(&self.object.spec.request, target, labels, metadata);
                world.cloud().create(target, &body, &request_id).await
            }
            Mutation::Delete => world.cloud().delete(target, &request_id).await,
            Mutation::Reset => world.cloud().reset(target).await,
        };
        self.touched = true;
        self.memory.note_answer(&mut self.pass, Sent { change, request_id, at, answered: world.now() }, answer);
        self.redact_refusal().await;
        self.report(target, change).await;
        Ok(())
    }

    async fn wait_for_turn(&mut self, target: &Target, change: Mutation) -> Result<(), KubeError> {
        let active = self.object.status.as_ref().and_then(|status| status.active_time);
        let until = self.object.spec.deadline(active).filter(|_| change != Mutation::Delete);
        if !self.world.turn(self.object, target, change, until).await {
            return Err(KubeError::Conflict);
        }
        self.turn = Some(change);
        // The proof of ownership must be newer than the wait. A create needs none: an ID that was taken
        // meanwhile gives a 409.
        if change != Mutation::Create {
            self.pass.look = None;
        }
        Ok(())
    }

    async fn report(&self, target: &Target, change: Mutation) {
        let refusal = self.pass.refusal(change);
        if let Some(error) = refusal {
            tracing::warn!(?change, id = %target.id, %error, "Google did not accept the call");
        } else {
            tracing::info!(?change, id = %target.id, location = %target.location, "Google accepted the call");
        }
        if refusal.is_some_and(|error| error.kind == ErrorKind::RateLimited) {
            self.world.slow_down(&target.location.project, change);
        }
        if change == Mutation::Reset && !self.memory.reset_owed {
            let event = match refusal {
                None => Event::normal("Reset", "Google is rebooting the VMs."),
                Some(error) => Event::warning(
                    "ResetFailed",
                    format!("Google did not confirm the reboot: {error} To try again, change the annotation."),
                ),
            };
            self.world.cluster().record_event(self.object, event).await;
        }
    }
}

/// The Events that a change of status calls for.
fn announcements(old: &Status, new: &Status) -> Vec<Event> {
    let mut events = Vec::new();
    let reason = |status: &Status| status.conditions.leading().map(|condition| condition.reason.clone());
    if let (Some(phase), Some(now)) = (new.phase, new.conditions.leading()) {
        let routine = matches!(now.reason.as_str(), "Requesting" | "Admitting" | "Deleting" | "Settling");
        let waits = matches!(phase, Phase::Pending | Phase::Blocked | Phase::Deleting);
        if waits && !routine && reason(old) != reason(new) {
            events.push(Event::warning(&now.reason, &now.message));
        } else if old.phase != new.phase && phase != Phase::Pending {
            let bad = phase.summary() == Summary::Stalled || phase == Phase::Unhealthy;
            events.push(Event { warning: bad, reason: format!("{phase:?}"), note: now.message.clone() });
        }
    }
    if new.management == Some(Management::Adopt) && old.management != new.management {
        events
            .insert(0, Event::normal("Adopted", "The request is now this object's. Nothing was changed in the cloud."));
    }
    if let Some(synced) = new.conditions.get(SYNCED).filter(|it| !it.holds() && !old.conditions.is_false(SYNCED)) {
        events.push(Event::warning("NotSynced", &synced.message));
    }
    events
}
