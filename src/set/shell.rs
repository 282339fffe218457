//! Carries out a set's decision: status first, then the children.

use std::{collections::BTreeMap, sync::Arc};

use jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;

use super::{
    child::{Child, child_name},
    decide::{Decision, Effect, Observed, decide},
};
use crate::{
    api::{
        publish::PublishResult,
        resource::QueuedResource,
        set::QueuedResourceSet,
        time::{after, earliest},
    },
    kube::cluster::{Cluster, Event, KubeError},
    policy::Policy,
};

/// How long the cache gets to show a write to a child before the write is repeated.
const PATIENCE: SignedDuration = SignedDuration::from_secs(2);
/// When a thousand replicas do the same, a few Events tell the story.
const MOST_EVENTS: usize = 10;

pub trait World {
    type Cluster: Cluster<QueuedResourceSet>;

    fn cluster(&self) -> &Self::Cluster;
    fn policy(&self) -> &Policy;
    fn now(&self) -> Timestamp;
    /// From the cache.
    fn children(&self, set: &QueuedResourceSet) -> Vec<Arc<Child>>;
    fn published(&self, set: &QueuedResourceSet) -> Option<PublishResult>;
    fn publish(&self, set: &QueuedResourceSet, ready: &[Arc<Child>]);
    /// Past the cache.
    async fn read_child(&self, set: &QueuedResourceSet, name: &str) -> Result<QueuedResource, KubeError>;
    async fn apply(&self, set: &QueuedResourceSet, effect: &Effect) -> Result<(), KubeError>;
}

#[derive(Default)]
pub struct Memory {
    /// Writes that the cache may not show yet, and when to make them again.
    recent: BTreeMap<(&'static str, String), Timestamp>,
    refusal: Option<String>,
    /// How many times in a row creates were refused.
    refusals: u32,
}

/// Returns when to run again at the latest.
pub async fn reconcile(
    world: &impl World,
    set: &mut Arc<QueuedResourceSet>,
    memory: &mut Memory,
) -> Result<Option<Timestamp>, KubeError> {
    let result = attempt(world, set, memory).await;
    if result == Err(KubeError::Conflict) {
        *set = Arc::new(world.cluster().read(set).await?);
        return attempt(world, set, memory).await;
    }
    result
}

async fn attempt(
    world: &impl World,
    set: &mut Arc<QueuedResourceSet>,
    memory: &mut Memory,
) -> Result<Option<Timestamp>, KubeError> {
    let (children, published) = (children(world, set).await?, world.published(set));
    let observed = Observed { children: &children, refusal: memory.refusal.as_deref(), published: published.as_ref() };
    let now = world.now();
    let Decision { status, events, mut effects, ready, wake_at } = decide(set, observed, world.policy(), now);
    memory.recent.retain(|_, until| *until > now);
    let outstanding = !effects.is_empty();
    if memory.refusal.is_some() {
        // One create is enough to find out whether the refusal has ended.
        let mut first = true;
        effects.retain(|effect| !matches!(effect, Effect::Create(_)) || std::mem::take(&mut first));
    }
    effects.retain(|effect| !memory.recent.contains_key(&describe(effect)));

    // Either call proves that the decision was made on the stored set.
    if set.status.as_ref() != Some(&status) {
        *set = Arc::new(world.cluster().write_status(set, &status).await?);
    } else if !effects.is_empty() {
        world.cluster().confirm(set).await?;
    }
    world.publish(set, &ready);

    let results = futures::future::join_all(effects.iter().map(|effect| world.apply(set, effect))).await;
    let refusal_before = memory.refusal.clone();
    if !outstanding || effects.iter().any(|effect| matches!(effect, Effect::Create(_))) {
        memory.refusal = refusal(&effects, &results);
        memory.refusals = if memory.refusal.is_some() { memory.refusals.saturating_add(1) } else { 0 };
    }
    let patience = PATIENCE * (1 << memory.refusals.saturating_sub(1).min(5));
    memory.recent.extend(effects.iter().map(|effect| (describe(effect), after(world.now(), patience))));
    record_event(world, set, events).await;

    let unreported = |error: &KubeError| match error {
        KubeError::Failed(_) => true,
        KubeError::Forbidden(_) | KubeError::Invalid(_) => memory.refusal.is_none(),
        KubeError::Conflict | KubeError::NotFound => false,
    };
    if let Some(error) = results.into_iter().filter_map(Result::err).find(unreported) {
        return Err(error);
    }
    let again = memory.recent.values().min().copied().filter(|_| outstanding);
    Ok(earliest([wake_at, again, (memory.refusal != refusal_before).then_some(now)]))
}

/// A winner or a record that is gone makes its replica run again, so the cache is not believed on that.
async fn children(world: &impl World, set: &QueuedResourceSet) -> Result<Vec<Arc<Child>>, KubeError> {
    let mut children = world.children(set);
    let cached: std::collections::HashSet<_> = children.iter().map(|child| (child.replica, child.serial)).collect();
    for slot in set.status.iter().flat_map(|status| &status.slots) {
        let serial = slot.winner.or(slot.stop.as_ref().and_then(|stop| stop.record));
        let Some(serial) = serial.filter(|serial| !cached.contains(&(slot.replica, *serial))) else { continue };
        match world.read_child(set, &child_name(&set.name_any(), slot.replica, serial)).await {
            Ok(object) => children.extend(Child::of(&object).map(Arc::new)),
            Err(KubeError::NotFound) => {}
            Err(error) => return Err(error),
        }
    }
    Ok(children)
}

fn refusal(effects: &[Effect], results: &[Result<(), KubeError>]) -> Option<String> {
    effects.iter().zip(results).find_map(|attempt| match attempt {
        (Effect::Create(_), Err(KubeError::Forbidden(why) | KubeError::Invalid(why))) => Some(why.clone()),
        _ => None,
    })
}

fn describe(effect: &Effect) -> (&'static str, String) {
    match effect {
        Effect::Create(child) => ("create", child.name_any()),
        Effect::Adopt(child) => ("adopt", child.name.clone()),
        Effect::Delete(child) => ("delete", child.name.clone()),
    }
}

async fn record_event(world: &impl World, set: &QueuedResourceSet, mut events: Vec<Event>) {
    // The last is the one about the set as a whole, if there is one.
    if events.len() > MOST_EVENTS {
        let left_out = events.drain(MOST_EVENTS - 2..events.len() - 1).count();
        events
            .insert(MOST_EVENTS - 2, Event::normal("More", format!("{left_out} more Events like these are left out.")));
    }
    for event in events {
        world.cluster().record_event(set, event).await;
    }
}
