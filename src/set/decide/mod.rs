//! What a set should do next. Pure: the shell supplies the children and the time.
//!
//! The next status names every child that should exist. The effects are then just the difference
//! between that and the children that do, so they can be repeated or cut short at any point.

mod race;
mod replica;
mod summary;
#[cfg(test)]
mod tests;
mod usage;

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use replica::Replica;

use super::{child::Child, template::Blueprints};
use crate::{
    api::{
        is_deleting,
        publish::PublishResult,
        resource::QueuedResource,
        set::QueuedResourceSet,
        set_status::{ReplicaStatus, SetStatus},
        time::earliest,
    },
    kube::cluster::Event,
    policy::Policy,
};

/// Enough to keep the API server busy. The rest follow in the next reconcile.
const MOST_CREATES: usize = 64;

#[derive(Clone, Copy)]
pub struct Observed<'a> {
    /// Every child that is labelled for or owned by a set of this name.
    pub children: &'a [Arc<Child>],
    /// Why the API server last refused a child.
    pub refusal: Option<&'a str>,
    pub published: Option<&'a PublishResult>,
}

/// The shell writes the status first, and does the rest only if that succeeds.
#[derive(Debug, Default)]
pub struct Decision {
    pub status: SetStatus,
    pub events: Vec<Event>,
    pub effects: Vec<Effect>,
    /// The winners that are Ready.
    pub ready: Vec<Arc<Child>>,
    pub wake_at: Option<Timestamp>,
}

#[derive(Debug)]
pub enum Effect {
    Create(Box<QueuedResource>),
    Adopt(Arc<Child>),
    Delete(Arc<Child>),
}

/// What all replicas share while a decision is made.
struct Context<'a> {
    set: &'a QueuedResourceSet,
    blueprints: Blueprints,
    policy: &'a Policy,
    now: Timestamp,
}

/// What the replicas' steps add up to.
#[derive(Default)]
struct Tally {
    last_serial: i64,
    requeues: i64,
    events: Vec<Event>,
    wake_at: Option<Timestamp>,
}

impl Tally {
    fn wake(&mut self, time: Timestamp) {
        self.wake_at = earliest([self.wake_at, Some(time)]);
    }
}

pub fn decide(set: &QueuedResourceSet, observed: Observed<'_>, policy: &Policy, now: Timestamp) -> Decision {
    let mut status = set.status.clone().unwrap_or_default();
    // With part of the status lost, a child that no slot names is not known to be unwanted.
    let known_serial = status.last_serial.filter(|_| status.unreadable.is_none()).unwrap_or_default();
    status.unreadable = None;
    if let Some(report) = observed.published {
        report.show(&mut status.conditions, now);
    }
    if is_deleting(set) || set.spec.unreadable.is_some() {
        summary::stand_still(set, &mut status, now);
        return Decision { status, ..Decision::default() };
    }

    let context = Context { set, blueprints: Blueprints::of(&set.spec), policy, now };
    let mut tally = Tally {
        // A child of an earlier set of this name may still be there, and its name with it.
        last_serial: observed.children.iter().map(|child| child.serial).fold(known_serial, i64::max),
        requeues: status.requeues.unwrap_or_default(),
        ..Tally::default()
    };
    let ours = |child: &&Arc<Child>| child.owner.is_none() || child.owner == set.metadata.uid;
    let children: Vec<_> = observed.children.iter().filter(ours).collect();
    let mut replicas = muster(&context, std::mem::take(&mut status.slots), &children, known_serial);
    // Nothing else happens until the cache shows them owned. Otherwise one that is let go of would be taken
    // back at once, again and again, and a replacement asked for each time.
    let orphans = children.iter().filter(|child| child.owner.is_none() && !child.deleting);
    let adoptions: Vec<_> = orphans.map(|&child| Effect::Adopt(child.clone())).collect();
    let dropped = if adoptions.is_empty() {
        advance(&context, &mut replicas, &mut tally)
    } else {
        replicas.retain(|_, it| it.present);
        vec![]
    };
    let leaving = dropped.iter().flat_map(|replica| &replica.children).any(|child| child.may_hold());
    let effects = if adoptions.is_empty() { effects(&replicas, &children) } else { adoptions };
    let ready = replicas.values().filter_map(Replica::winner).filter(|child| child.is_ready()).cloned().collect();
    (status.last_serial, status.requeues) = (Some(tally.last_serial), Some(tally.requeues));
    let refusal = observed.refusal.filter(|_| effects.iter().any(|effect| matches!(effect, Effect::Create(_))));
    summary::sum_up(&context, &mut status, replicas, leaving, refusal, &mut tally);
    Decision { status, events: tally.events, effects, ready, wake_at: tally.wake_at }
}

type Replicas<'a> = BTreeMap<i32, Replica<'a>>;

/// Pairs slots with their children, and takes back children that status does not know, as after a restore.
fn muster<'a>(
    context: &'a Context,
    slots: Vec<ReplicaStatus>,
    children: &[&'a Arc<Child>],
    known_serial: i64,
) -> Replicas<'a> {
    let mut replicas: Replicas = slots.into_iter().map(|slot| (slot.replica, Replica::of(context, slot))).collect();
    for &child in children {
        let replica = replicas.entry(child.replica).or_insert_with(|| Replica::departed(context, child.replica));
        replica.children.push(child);
        if !child.deleting && (child.owner.is_none() || child.serial > known_serial) {
            replica.take_back(child);
        }
    }
    replicas
}

/// Moves every replica on, and returns those that are no longer wanted.
fn advance<'a>(context: &'a Context, replicas: &mut Replicas<'a>, tally: &mut Tally) -> Vec<Replica<'a>> {
    let dropped = scale(context, replicas, tally);
    for replica in replicas.values_mut() {
        replica.advance(tally);
    }
    if context.set.spec.recreates() {
        recreate(replicas, tally);
    }
    dropped
}

fn scale<'a>(context: &'a Context, replicas: &mut Replicas<'a>, tally: &mut Tally) -> Vec<Replica<'a>> {
    let (wanted, present) = (context.set.spec.wanted(), replicas.values().filter(|it| it.present).count());
    let mut by_worth: Vec<_> = replicas.values_mut().filter(|replica| replica.present).collect();
    by_worth.sort_by_key(|replica| (replica.worth(), -replica.slot.replica));
    by_worth.into_iter().take(present.saturating_sub(wanted)).for_each(|replica| replica.present = false);
    let free: Vec<_> = (0..)
        .filter(|number| !replicas.get(number).is_some_and(|it| it.present))
        .take(wanted.saturating_sub(present))
        .collect();
    for number in free {
        replicas.entry(number).or_insert_with(|| Replica::departed(context, number)).present = true;
    }
    if present != wanted && context.set.status.as_ref().is_some_and(|status| status.phase.is_some()) {
        tally.events.push(Event::normal("Scaled", format!("Scaled from {present} to {wanted} replicas.")));
    }
    replicas.extract_if(.., |_, replica| !replica.present).map(|(_, replica)| replica).collect()
}

/// Outdated requests that only wait are all replaced at once, and running ones one at a time.
fn recreate(replicas: &mut Replicas, tally: &mut Tally) {
    let mut busy = replicas.values().any(|replica| replica.slot.updating == Some(true));
    for replica in replicas.values_mut().filter(|replica| replica.is_outdated()) {
        let running = replica.named().any(|child| child.is_running());
        if !(running && busy) {
            busy |= running;
            replica.replace(running, tally);
        }
    }
}

fn effects(replicas: &Replicas, children: &[&Arc<Child>]) -> Vec<Effect> {
    let existing = children.iter().filter(|child| !child.deleting).filter_map(|&child| {
        let wanted = replicas.get(&child.replica).is_some_and(|replica| replica.names(child.serial));
        (!wanted).then(|| Effect::Delete(child.clone()))
    });
    let missing = replicas.values().flat_map(Replica::missing).take(MOST_CREATES);
    missing.map(|child| Effect::Create(child.into())).chain(existing).collect()
}
