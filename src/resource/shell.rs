//! Carries out decisions, one step at a time, until the object has to wait for something.

mod agent;
mod bucket;
mod calls;
mod errors;

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;

use self::calls::HeldSlot;
use super::{
    decide::{CachedView, Knowledge, Next, Requeue, ResourceDecision, decide},
    events,
    identity::Identity,
    memory::{Exchange, Lookup, Observations, ResourceMemory},
    metadata::{SourcedValues, resolve},
};
use crate::{
    admission::{Admission, calls::CallKind, rate_limiter::PacedCall},
    agent::{message::reports_entry, startup::STARTUP_SCRIPT},
    api::{
        AGENT_METADATA_KEY, PARENT_METADATA_KEY, SET_LABEL, TAKEN_BACK_ANNOTATION,
        assignment::Task,
        event::Event,
        is_deleting,
        key::ObjectKey,
        parent::Parent,
        publish::PublishResult,
        reason::Reason,
        resource::QueuedResource,
        run::Run,
        set::QueuedResourceSet,
        status::{Phase, Status},
        time::{after, earliest},
    },
    bucket::BucketEnvironment,
    cloud::{
        Mutation, Target,
        body::CreateBody,
        client::{Client, Transport},
        error::ErrorKind,
    },
    kube::{error::KubeError, object_api::ObjectApi, runner::ReconcileSlot},
    policy::Policy,
    quota::UsageEvent,
    run::{
        index::RunIndex,
        sources::{SourceApi, usable},
    },
    set::child::Child,
};

/// A reconcile needs about ten. The bound only keeps a fault from becoming a hot loop.
const MOST_STEPS: usize = 40;

/// Everything outside the object that a reconcile uses. The operator has one, and the simulation another.
pub trait ResourceEnvironment: BucketEnvironment {
    type Kube: ObjectApi<QueuedResource> + SourceApi;
    type Transport: Transport;

    fn kube(&self) -> &Self::Kube;
    fn cloud(&self) -> &Client<Self::Transport>;
    fn policy(&self) -> &Policy;
    fn now(&self) -> Timestamp;
    async fn sleep(&self, duration: SignedDuration);
    fn new_request_id(&self) -> String;
    fn with_admission<T>(&self, change: impl FnOnce(&mut Admission) -> T) -> T;
    fn unlisted_namespace(&self) -> Option<String>;
    fn published(&self, key: &ObjectKey) -> Option<PublishResult>;
    /// Unpublishes the addresses that the stored status shows, which could not be corrected.
    fn withdraw_addresses(&self, key: &ObjectKey, stale: &Status);
    fn reinstate_addresses(&self, key: &ObjectKey);
    fn runs(&self) -> &RunIndex;
    fn cached_set(&self, namespace: &str, name: &str) -> Option<Arc<QueuedResourceSet>>;
    fn cached_resource(&self, namespace: &str, name: &str) -> Option<Arc<QueuedResource>>;
    /// Past the cache.
    async fn read_run(&self, namespace: &str, name: &str) -> Result<Run, KubeError>;
}

/// Returns when to run again at the latest. `object` is left at the newest version that was seen, even on an error.
pub async fn reconcile(
    environment: &impl ResourceEnvironment,
    object: &mut Arc<QueuedResource>,
    memory: &mut ResourceMemory,
    slot: ReconcileSlot,
) -> Result<Option<Timestamp>, KubeError> {
    let key = ObjectKey::of(&**object);
    let mut shell = Shell {
        environment,
        key,
        object,
        memory,
        observations: Observations::default(),
        slot: HeldSlot::Reconcile { _slot: slot },
        queued_for: None,
        had_contact: false,
        has_written: false,
    };
    let result = shell.run().await;
    // If what a GET showed could not be stored, the last list still calls for another, and is not set aside.
    let only_read = !shell.has_written && shell.observations.tried.is_none();
    if shell.had_contact && !(result.is_err() && only_read) {
        shell.memory.last_contact = Some(environment.now());
    }
    result
}

struct Shell<'a, E: ResourceEnvironment> {
    environment: &'a E,
    key: ObjectKey,
    object: &'a mut Arc<QueuedResource>,
    memory: &'a mut ResourceMemory,
    observations: Observations,
    slot: HeldSlot,
    /// The call for whose slot the object waits when this reconcile has ended.
    queued_for: Option<CallKind>,
    /// Whether this reconcile has read or changed the request, and so knows better than the zone's last list.
    had_contact: bool,
    has_written: bool,
}

/// Even a reconcile that panics gives its slots back.
impl<E: ResourceEnvironment> Drop for Shell<'_, E> {
    fn drop(&mut self) {
        let gives_up = |kind| Some(kind) != self.queued_for;
        self.environment.with_admission(|admission| admission.calls.release(&self.key, gives_up));
    }
}

enum Flow {
    DecideAgain,
    Stop,
}

impl<E: ResourceEnvironment> Shell<'_, E> {
    async fn run(&mut self) -> Result<Option<Timestamp>, KubeError> {
        let environment = self.environment;
        let mut identity = Identity::of(self.object, environment.policy());
        for _ in 0..MOST_STEPS {
            self.memory.record_generation(self.object.metadata.generation);
            let view = identity.as_ref().map(|identity| self.cached_view(identity)).unwrap_or_default();
            let knowledge = Knowledge { memory: self.memory, observations: &self.observations, view: &view };
            let decision = decide(self.object, identity.as_ref(), knowledge, environment.policy(), environment.now());
            let requeue = decision.requeue;
            match self.carry_out(decision, identity.as_ref()).await {
                Ok(Flow::DecideAgain) => {}
                Ok(Flow::Stop) => {
                    self.register_wake_ups(identity.as_ref(), requeue, view);
                    return Ok(earliest([requeue.retry_at, requeue.deadline]));
                }
                Err(KubeError::Conflict) => {
                    *self.object = Arc::new(environment.kube().read(self.object).await?);
                    // Another process may have recorded a request since our GET.
                    self.observations.lookup = None;
                    (self.observations.is_attempt_open, self.observations.script) = (None, None);
                    identity = Identity::of(self.object, environment.policy());
                }
                Err(error) => return Err(error),
            }
        }
        Err(KubeError::Failed(format!("the object did not come to rest in {MOST_STEPS} steps")))
    }

    fn cached_view(&self, identity: &Identity) -> CachedView {
        let published = self.environment.published(&self.key);
        let unlisted_namespace = self.environment.unlisted_namespace();
        let (orders, awaits_its_set, has_a_stale_retain) =
            (self.orders(), self.awaits_its_set(), self.has_a_stale_retain());
        let (stored, now) = (self.object.status.as_ref(), self.environment.now());
        let claimant =
            self.environment.with_admission(|it| it.inventory.other_claimant(&identity.intent(), &self.key).cloned());
        let other = claimant.as_ref().and_then(|key| self.environment.cached_resource(key.namespace(), key.name()));
        let is_kept_by_another = other.is_some_and(|other| other.keeps_the_request_of(self.object));
        self.environment.with_admission(|admission| CachedView {
            zone: admission.inventory.view(&identity.target),
            other_claimant: claimant.as_ref().map(ToString::to_string),
            is_kept_by_another,
            may_recover: if self.object.is_recovering() {
                admission.inventory.is_from_namespace_of(&self.key, &identity.intent())
            } else {
                None
            },
            awaits_its_set,
            has_a_stale_retain,
            unlisted_namespace,
            quota_answer: admission.quotas.answer(&self.key),
            eviction: admission.quotas.eviction(&self.key).cloned(),
            has_unconfirmed_create: admission.quotas.has_unconfirmed_create(&self.key),
            freshness: stored.map(|status| admission.readings.freshness(&self.key, status)).unwrap_or_default(),
            wanted_since: admission.readings.wanted_since(&self.key, now),
            queued_for: admission.queued_for(&self.key),
            published,
            orders,
        })
    }

    /// The set of a restored child may have replaced it since the backup, by a TPU that it has yet to find.
    fn awaits_its_set(&self) -> bool {
        let is_restored =
            self.object.owner_references().is_empty() || self.object.annotations().contains_key(TAKEN_BACK_ANNOTATION);
        if !is_restored || is_deleting(&**self.object) {
            return false;
        }
        let Some(child) = Child::of(self.object) else { return false };
        let has_a_running_sibling = self.environment.with_admission(|it| it.quotas.has_a_running_sibling(&self.key));
        self.cached_set_of(&child).is_none_or(|set| !child.is_confirmed_by(&set, has_a_running_sibling))
    }

    fn has_a_stale_retain(&self) -> bool {
        let child = is_deleting(&**self.object).then(|| Child::of(self.object)).flatten();
        child.is_some_and(|child| self.cached_set_of(&child).is_some_and(|set| child.has_a_stale_retain(&set)))
    }

    fn cached_set_of(&self, child: &Child) -> Option<Arc<QueuedResourceSet>> {
        self.environment.cached_set(self.key.namespace(), &child.set)
    }

    async fn carry_out(&mut self, decision: ResourceDecision, identity: Option<&Identity>) -> Result<Flow, KubeError> {
        // Before the write, so that the set has the reading by the time that it hears of the status.
        if let Some(reading) = decision.reading
            && (self.object.labels().contains_key(SET_LABEL) || !self.object.owner_references().is_empty())
        {
            self.environment.with_admission(|it| it.readings.record(&self.key, &decision.status, reading));
        }
        self.write_status(decision.status).await?;
        if decision.quota.holds_nothing {
            self.tell_quotas(UsageEvent::Absent);
        }
        self.memory.reset_owed |= decision.next == Next::Mutate(Mutation::Reset);
        if let Some((kind, identity)) = decision.next.call_kind().zip(identity)
            && !self.take_slot(identity, kind).await
        {
            return Ok(Flow::Stop);
        }
        let kube = self.environment.kube();
        match (decision.next, identity) {
            (Next::AddFinalizer, _) => *self.object = Arc::new(kube.add_finalizer(self.object).await?),
            (Next::RemoveFinalizer, _) => {
                if !self.object.spec.retains() {
                    self.tell_quotas(UsageEvent::Released);
                }
                *self.object = Arc::new(kube.remove_finalizer(self.object).await?);
            }
            (Next::AskQuotas, _) => {
                let now = self.environment.now();
                self.environment.with_admission(|admission| {
                    admission.quotas.observe(self.object, now);
                    admission.quotas.apply(&self.key, UsageEvent::Asked, now);
                });
                self.observations.quotas_asked = true;
            }
            (Next::ReadAssignedRun, _) => self.read_assigned_run().await?,
            (Next::ReadLastReports, _) => Box::pin(self.read_last_reports()).await,
            (Next::ReadScript(task), _) => self.read_script(task).await?,
            (Next::AwaitRateLimit, _) => {
                self.keep_place();
                return Ok(Flow::Stop);
            }
            (Next::Requeue, _) | (_, None) => {
                self.memory.record_requeue(&self.observations, decision.requeue.retry_at);
                self.environment.with_admission(|admission| admission.rate_limiter.leave(&self.key));
                if !decision.quota.keeps_its_place {
                    self.tell_quotas(UsageEvent::Left);
                }
                self.tell_quotas(UsageEvent::NotEvicted);
                return Ok(Flow::Stop);
            }
            (read @ (Next::Get | Next::GetFull), Some(identity)) => self.get(&identity.target, &read).await,
            (Next::GetNodes(names), Some(identity)) => self.get_nodes(&identity.target, &names).await,
            (Next::GetOperation(mutation), Some(identity)) => self.get_operation(&identity.target, mutation).await,
            (Next::ReadReports { node, workers }, Some(identity)) => {
                return Ok(self.read_reports(&identity.target, node, workers).await);
            }
            (Next::Send { node, slice, command }, Some(identity)) => {
                return Box::pin(self.send(&identity.target, (&node, slice), command)).await;
            }
            (Next::Mutate(mutation), Some(identity)) => return self.mutate(identity, mutation).await,
        }
        Ok(Flow::DecideAgain)
    }

    fn tell_quotas(&self, event: UsageEvent) {
        let now = self.environment.now();
        self.environment.with_admission(|admission| admission.quotas.apply(&self.key, event, now));
    }

    /// Arranges for the object to be woken by what it waits for.
    fn register_wake_ups(&mut self, identity: Option<&Identity>, requeue: Requeue, view: CachedView) {
        // Only a reconcile gives a claim up, since a watch event can be older than a claim that was just taken.
        let now = self.environment.now();
        self.environment.with_admission(|it| it.inventory.set_claim(&self.key, self.object.claim(), now));
        let Some(Identity { target, .. }) = identity else { return };
        if requeue.watch_zone {
            // Unless status reflects the last list, the next one wakes the object whatever it shows.
            let awaits_a_read = matches!(self.queued_for, Some(CallKind::Get | CallKind::NodeRead));
            let seen = view.zone.listed.filter(|(started, _)| {
                !self.had_contact
                    && !awaits_a_read
                    && Some(*started) > self.memory.last_contact
                    && requeue.retry_at.is_none()
            });
            if seen.is_some() && self.object.status.as_ref().is_some_and(|status| status.phase == Some(Phase::Ready)) {
                self.environment.reinstate_addresses(&self.key);
            }
            self.memory.has_followed |= self.had_contact || seen.is_some();
            // The next list gives a new reading too, if one is wanted.
            let seen = if view.wanted_since.is_some() { None } else { seen };
            let seen = seen.map(|(_, entry)| entry);
            self.environment.with_admission(|it| it.inventory.watch(&self.key, target, seen, now));
        } else {
            self.environment.with_admission(|it| it.inventory.unwatch(&self.key));
        }
    }

    /// The only place where status is written. The write fails if the object has changed, so no step
    /// ever follows from a decision that status does not show.
    async fn write_status(&mut self, mut status: Status) -> Result<(), KubeError> {
        let old = self.object.clone();
        let blank = Status::default();
        let old_status = old.status.as_ref().unwrap_or(&blank);
        if *old_status == status {
            return Ok(());
        }
        let now = self.environment.now();
        if status.claim().is_some()
            && old_status.claim().is_none()
            && !self.environment.with_admission(|it| it.try_claim(&old, &status, now))
        {
            return Err(KubeError::Conflict);
        }
        if let Some(eviction) = status.eviction.as_ref().filter(|_| old_status.eviction.is_none())
            && !self.environment.with_admission(|it| it.begin_eviction(&self.key, eviction, now))
        {
            return Err(KubeError::Conflict);
        }
        Box::pin(self.mask_outputs(&mut status)).await?;
        let kube = self.environment.kube();
        let written = kube.write_status(&old, &status).await;
        if written.as_ref().is_err_and(|error| *error != KubeError::Conflict) && loses_addresses(old_status, &status) {
            self.environment.withdraw_addresses(&self.key, old_status);
        }
        *self.object = Arc::new(written?);
        self.has_written = true;
        if old.assignment().map(|it| it.number) != self.object.assignment().map(|it| it.number) {
            (self.observations.is_attempt_open, self.observations.script) = (None, None);
        }
        self.environment.with_admission(|admission| admission.quotas.observe(self.object, now));
        for event in events::for_change(old_status, &status) {
            kube.record_event(self.object, event).await;
        }
        Ok(())
    }

    async fn get(&mut self, target: &Target, read: &Next) {
        let environment = self.environment;
        let (cloud, started) = (environment.cloud(), environment.now());
        let mut result = if *read == Next::GetFull {
            self.call(cloud.request_with_spec(target)).await
        } else {
            self.call(cloud.request(target)).await
        };
        if let Ok(Some(remote)) = &mut result {
            self.prepare_failure(remote).await;
        }
        if matches!(result, Ok(None)) {
            self.tell_quotas(UsageEvent::Vanished);
        }
        // A refusal for the request's state says nothing of its next state.
        let stored_state = self.object.status.as_ref().and_then(|status| status.state.as_ref());
        if matches!(&result, Ok(Some(remote)) if Some(&remote.state) != stored_state) {
            self.memory.delete_refusal.take_if(|error| error.kind == ErrorKind::WrongState);
        }
        self.had_contact |= result.is_ok();
        if result.is_ok() && self.memory.failed_reads > 0 {
            self.memory.readable_again_at = Some(environment.now());
        }
        self.memory.record_read(&result);
        self.observations.lookup = Some(Lookup { started, result });
    }

    async fn get_nodes(&mut self, target: &Target, names: &[String]) {
        let cloud = self.environment.cloud();
        let reads = names.iter().map(|name| cloud.node(&target.location, name));
        let result = self.call(futures::future::try_join_all(reads)).await;
        self.had_contact |= result.is_ok();
        self.memory.record_read(&result);
        self.observations.nodes = Some(result.map(|nodes| nodes.into_iter().flatten().collect()));
    }

    async fn get_operation(&mut self, target: &Target, mutation: Mutation) {
        let name = self.memory.accepted_call(mutation).as_ref().map(|call| call.operation.clone()).unwrap_or_default();
        let read = self.call(self.environment.cloud().operation(&target.location, &name)).await;
        self.memory.record_operation(&mut self.observations, mutation, read);
        self.prepare_refusal().await;
    }

    /// An object that may not call yet joins the rate limiter's queue, and is woken when it may.
    fn rate_limit_allows(&self, target: &Target, call: PacedCall) -> bool {
        let (project, now) = (&target.location.project, self.environment.now());
        self.environment.with_admission(|admission| admission.rate_limiter.try_acquire(&self.key, project, call, now))
    }

    /// Google is called only if the rate limit allows, and the object has not changed since the decision. An object
    /// that has to wait starts again with a GET when it is woken, so that its proof of ownership is never old.
    async fn mutate(&mut self, identity: &Identity, mutation: Mutation) -> Result<Flow, KubeError> {
        let (environment, target) = (self.environment, &identity.target);
        let mut metadata = SourcedValues::default();
        if mutation == Mutation::Create {
            match Box::pin(self.request_metadata(target)).await? {
                Ok(values) => metadata = values,
                Err(missing) => {
                    self.observations.missing_metadata = Some(missing);
                    return Ok(Flow::DecideAgain);
                }
            }
        }
        if !self.rate_limit_allows(target, PacedCall::Mutation(mutation)) {
            // Whatever ended the back-off early still holds when the object may call.
            self.memory.retry_at = None;
            return Ok(Flow::Stop);
        }
        environment.kube().confirm(self.object).await?;
        if mutation == Mutation::Create
            && !environment.with_admission(|it| it.begin_create(&self.key, environment.now()))
        {
            return Ok(Flow::DecideAgain);
        }

        let repeated_id = self.memory.request_id_to_repeat(mutation);
        // After an unclear answer, Google may have the values of the first try.
        if mutation == Mutation::Create && repeated_id.is_none() {
            self.memory.sent_secrets = metadata.secrets_digest();
        }
        let request_id = repeated_id.unwrap_or_else(|| environment.new_request_id());
        let cloud = environment.cloud();
        let answer = match mutation {
            Mutation::Create => {
                let labels = identity.labels(self.object, &environment.policy().installation);
                let body = CreateBody::new(&self.object.spec.request, target, labels, metadata.metadata);
                self.call(cloud.create(target, &body, &request_id)).await
            }
            Mutation::Delete => self.call(cloud.delete(target, &request_id)).await,
            Mutation::Reset => self.call(cloud.reset(target)).await,
        };
        self.had_contact = true;
        let exchange = Exchange { mutation, request_id, answered_at: environment.now(), answer };
        self.memory.record_exchange(&mut self.observations, exchange);
        self.prepare_refusal().await;
        self.report_answer(target, mutation).await;
        Ok(Flow::DecideAgain)
    }

    /// The inner error is for people. No TPU is bought for a script that cannot be read.
    async fn request_metadata(&self, target: &Target) -> Result<Result<SourcedValues, String>, KubeError> {
        if self.object.spec.run.is_some()
            && let Err(why) = self.script(Task::Own, &self.orders()).await?
        {
            return Ok(Err(why));
        }
        if let Some(why) = self.code_problem().await {
            return Ok(Err(why));
        }
        let mut values = usable(resolve(self.environment.kube(), self.object).await)?;
        if let (Ok(values), true) = (&mut values, self.object.spec.has_agent()) {
            values.metadata.insert("startup-script".into(), STARTUP_SCRIPT.into());
            values.metadata.extend(self.agent_reports(target).as_ref().map(reports_entry));
            values.metadata.insert(AGENT_METADATA_KEY.into(), "true".into());
        }
        if let (Ok(values), Some(parent)) = (&mut values, Parent::of(self.object)) {
            values.metadata.insert(PARENT_METADATA_KEY.into(), parent.to_text());
        }
        Ok(values)
    }

    async fn report_answer(&self, target: &Target, mutation: Mutation) {
        let environment = self.environment;
        let refusal = self.observations.refusal(mutation);
        if let Some(error) = refusal {
            tracing::warn!(change = ?mutation, id = %target.id, %error, "Google did not accept the call");
        } else {
            tracing::info!(change = ?mutation, id = %target.id, location = %target.location, "Google accepted the call");
        }
        if refusal.is_some_and(|error| error.kind == ErrorKind::RateLimited) {
            let until = after(environment.now(), environment.policy().poll_interval);
            let (project, call) = (&target.location.project, PacedCall::Mutation(mutation));
            environment.with_admission(|admission| admission.rate_limiter.pause_until(project, call, until));
        }
        if mutation == Mutation::Reset && !self.memory.reset_owed {
            let event = match refusal {
                None => Event::normal(Reason::Reset, "Google is rebooting the VMs."),
                Some(error) => Event::warning(
                    Reason::ResetFailed,
                    format!("Google did not confirm the reboot: {error} To try again, change the annotation."),
                ),
            };
            environment.kube().record_event(self.object, event).await;
        }
    }
}

fn loses_addresses(old: &Status, new: &Status) -> bool {
    let addresses = |status: &Status| -> Vec<_> {
        status.nodes.iter().map(|node| (node.internal_ips.clone(), node.external_ips.clone())).collect()
    };
    old.phase == Some(Phase::Ready) && (new.phase != old.phase || addresses(new) != addresses(old))
}
