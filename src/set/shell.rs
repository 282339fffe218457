//! Carries out a set's decision: status first, then the children.

use std::{collections::HashSet, sync::Arc};

use jiff::Timestamp;
use kube::ResourceExt;

use super::{
    child::{Amendment, Child, child_name},
    children::{ChildId, Children, at_stake, indispensable, inherited_candidates},
    decide::{ChildAction, Holds, SetDecision, Snapshot},
    memory::{SetMemory, refusal},
    template::NewChild,
};
use crate::{
    admission::Admission,
    api::{
        event::Event, has_finalizer, is_deleting, publish::PublishResult, reason::Reason, resource::QueuedResource,
        set::QueuedResourceSet, set_status::SetStatus, time::earliest,
    },
    kube::{error::KubeError, object_api::ObjectApi},
    policy::Policy,
};

/// When a thousand replicas do the same, a few Events tell the story.
const MOST_EVENTS: usize = 10;
/// Few enough that a large set leaves the API server time for others.
pub const WRITES_AT_ONCE: usize = 4;

/// Everything outside the set that a reconcile uses. The operator has one, and the simulation another.
pub trait SetEnvironment {
    type Kube: ObjectApi<QueuedResourceSet>;

    fn kube(&self) -> &Self::Kube;
    fn policy(&self) -> &Policy;
    fn now(&self) -> Timestamp;
    fn with_admission<T>(&self, change: impl FnOnce(&mut Admission) -> T) -> T;
    fn cached_children(&self, set: &QueuedResourceSet) -> Vec<Arc<Child>>;
    /// Past the cache.
    async fn read_child(&self, set: &QueuedResourceSet, name: &str) -> Result<QueuedResource, KubeError>;
    async fn apply(&self, set: &QueuedResourceSet, action: &ChildAction) -> Result<(), KubeError>;
    fn published(&self, set: &QueuedResourceSet) -> Option<PublishResult>;
    /// `ready` may be newer than the stored status.
    fn publish(&self, set: &QueuedResourceSet, ready: &[Arc<Child>]);
}

/// Returns when to run again at the latest. It succeeds only if the last call of `decide` was on the stored set, as far
/// as that decision needs it.
pub async fn reconcile(
    environment: &impl SetEnvironment,
    set: &mut Arc<QueuedResourceSet>,
    memory: &mut SetMemory,
    decide: impl FnMut(&QueuedResourceSet, Snapshot<'_>) -> SetDecision,
) -> Result<Option<Timestamp>, KubeError> {
    // The finalizer keeps a set that is deleted until its children have its deletion policy.
    if set.spec.retains() && !has_finalizer(&**set) && !is_deleting(&**set) {
        *set = Arc::new(environment.kube().add_finalizer(set).await?);
    }
    let decision = Box::pin(decide_and_verify(environment, set, memory, decide)).await?;
    let keeps_finalizer = decision.keeps_finalizer;
    let SetDecision { status, mut events, actions, read_requests, ready, requeue_at, needs_proof, .. } = decision;
    let now = environment.now();
    let look_again_at = environment.with_admission(|admission| admission.readings.ask(&read_requests, now));
    let refused_changes_before = memory.refused_changes.clone();
    let is_passing_policy_on = keeps_finalizer || passes_policy_on(&actions);
    let actions = memory.select(actions, now);

    // Either call proves that the decision was made on the stored set.
    let mut proof = Ok(());
    if set.status.as_ref() != Some(&status) {
        proof = environment.kube().write_status(set, &status).await.map(|written| *set = Arc::new(written));
    } else if needs_proof || !actions.is_empty() {
        proof = environment.kube().confirm(set).await;
    }
    // A lost address goes even if status cannot say so. After a conflict, the next decision is at hand.
    if proof != Err(KubeError::Conflict) {
        environment.publish(set, &ready);
    }
    proof?;
    if has_finalizer(&**set) && !is_passing_policy_on && (is_deleting(&**set) || !set.spec.retains()) {
        *set = Arc::new(environment.kube().remove_finalizer(set).await?);
    }

    let results = apply_all(environment, set, actions, memory).await;
    let refusals_before = memory.refusals.clone();
    memory.record(&results, environment.now(), environment.policy().poll_interval);
    for (serial, why) in &memory.refusals {
        if !refusals_before.contains_key(serial) {
            events.push(Event::warning(Reason::CannotCreate, format!("A QueuedResource cannot be created: {why}")));
        }
    }
    for event in abridge(events) {
        environment.kube().record_event(set, event).await;
    }

    if let Some(error) = first_failure(&results) {
        return Err(error.clone());
    }
    // A refusal changes the decision, and no watch event announces it.
    if memory.refusals != refusals_before || memory.refused_changes != refused_changes_before {
        return Ok(Some(now));
    }
    Ok(earliest([requeue_at, look_again_at, memory.next_due()]))
}

/// Decides from the cache, and again if the children that the decision relies on have changed since.
async fn decide_and_verify(
    environment: &impl SetEnvironment,
    set: &QueuedResourceSet,
    memory: &mut SetMemory,
    mut decide: impl FnMut(&QueuedResourceSet, Snapshot<'_>) -> SetDecision,
) -> Result<SetDecision, KubeError> {
    let edited_at = memory.first_saw(set.metadata.generation, environment.now());
    let cached = environment.cached_children(set);
    let unseen_policies = memory.with_unseen_policies(&cached);
    let mut children = Children::new(cached);
    children.recall_candidates(set, &mut memory.retained);
    memory.unseen_takeovers.retain(|id| !children.contains(*id));
    let read = |(replica, serial)| async move {
        environment.read_child(set, &child_name(&set.name_any(), replica, serial)).await
    };
    let missing = indispensable(set)
        .into_iter()
        .chain(inherited_candidates(set, environment.policy().leader_since))
        .filter(|id| !children.contains(*id))
        .chain(children.behind_status(set))
        .collect();
    children.verify(read, missing).await?;

    let published = environment.published(set);
    loop {
        let all = children.all();
        let freshness = environment.with_admission(|admission| {
            all.iter().map(|it| (it.key.clone(), admission.readings.freshness(&it.key, &it.status))).collect()
        });
        let obstacles = environment.with_admission(|admission| {
            let waiting = all.iter().filter(|child| child.waits_for_a_chip_quota());
            waiting.filter_map(|it| Some((it.key.clone(), admission.quotas.sibling_obstacle(&it.key)?))).collect()
        });
        let view = Snapshot {
            obstacles: &obstacles,
            children: &all,
            freshness: &freshness,
            edited_at,
            refusals: &memory.refusals,
            refused_changes: &memory.refused_changes,
            newcomers: &[],
            holds: &Holds::default(),
            published: published.as_ref(),
            demand: None,
        };
        let decision = decide(set, view);

        let to_verify = relied_on(set, &decision, &children, memory, &unseen_policies);
        match children.verify(read, to_verify).await {
            Ok(true) => {}
            Ok(false) => {
                memory.unseen_takeovers.retain(|id| creates_a_takeover(&decision, *id) || children.contains(*id));
                return Ok(decision);
            }
            Err(error) => {
                environment.publish(set, &decision.ready);
                return Err(error);
            }
        }
    }
}

/// The children about which a cache that lags would make this decision do harm that cannot be undone.
fn relied_on(
    set: &QueuedResourceSet,
    decision: &SetDecision,
    children: &Children,
    memory: &SetMemory,
    unseen_policies: &[ChildId],
) -> Vec<ChildId> {
    let blank = SetStatus::default();
    let stored = set.status.as_ref().unwrap_or(&blank);
    let mut ids = at_stake(stored, &decision.status);
    ids.extend(children.retained_newcomers(stored, &decision.status));
    // Status does not name such a child, so a decision that does not see it would miss the request that it holds.
    ids.extend(memory.unseen_takeovers.iter().filter(|id| !creates_a_takeover(decision, **id)));
    if decision.actions.iter().any(|it| matches!(it, ChildAction::Create(_))) {
        ids.extend(children.maybe_orphaned(set));
    }
    // A set that is being deleted goes once it has no policy left to pass on.
    if is_deleting(set) && !passes_policy_on(&decision.actions) {
        ids.extend(unseen_policies);
        ids.extend(children.named_but_shown_as_anothers(set));
    }
    ids
}

fn creates_a_takeover(decision: &SetDecision, id: ChildId) -> bool {
    let is_it = |new: &NewChild| (new.replica, new.serial) == id && new.takes_over.is_some();
    decision.actions.iter().any(|action| matches!(action, ChildAction::Create(new) if is_it(new)))
}

fn passes_policy_on(actions: &[ChildAction]) -> bool {
    actions.iter().any(|it| matches!(it, ChildAction::Amend(_, Amendment::Retain(_))))
}

async fn apply_all(
    environment: &impl SetEnvironment,
    set: &QueuedResourceSet,
    actions: Vec<ChildAction>,
    memory: &SetMemory,
) -> Vec<(ChildAction, Result<(), KubeError>)> {
    let is_retry =
        |action: &ChildAction| matches!(action, ChildAction::Create(it) if memory.refusals.contains_key(&it.serial));
    let (retries, actions): (Vec<_>, Vec<_>) = actions.into_iter().partition(is_retry);
    let mut answers = Vec::new();
    for batch in actions.chunks(WRITES_AT_ONCE) {
        answers.extend(futures::future::join_all(batch.iter().map(|action| environment.apply(set, action))).await);
    }
    let mut results: Vec<_> = actions.into_iter().zip(answers).collect();

    // One at a time and one for each replica, so that a freed place goes to the best placement.
    let mut served = HashSet::new();
    for action in retries {
        if let ChildAction::Create(child) = &action
            && !served.contains(&child.replica)
        {
            let result = environment.apply(set, &action).await;
            if result.is_ok() {
                served.insert(child.replica);
            }
            results.push((action, result));
        }
    }
    results
}

/// A refusal is shown in status, and a child that has changed or gone will be in the cache soon.
fn first_failure(results: &[(ChildAction, Result<(), KubeError>)]) -> Option<&KubeError> {
    results.iter().find_map(|(_, result)| match result {
        Ok(()) | Err(KubeError::Conflict | KubeError::NotFound) => None,
        Err(_) if refusal(result).is_some() => None,
        Err(error) => Some(error),
    })
}

/// Keeps the first Events, and the last, which is the one about the set as a whole if there is one.
fn abridge(mut events: Vec<Event>) -> Vec<Event> {
    if events.len() > MOST_EVENTS {
        let kept = MOST_EVENTS - 2;
        let left_out = events.drain(kept..events.len() - 1).count();
        events.insert(kept, Event::normal(Reason::More, format!("{left_out} more Events like these are left out.")));
    }
    events
}
