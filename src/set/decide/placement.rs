//! Which candidates an attempt has: new ones that join in order, and children that exist already.

use jiff::Timestamp;

use super::{
    SetInputs,
    effects::Effects,
    fallback, renewal,
    replica::{Attempt, Candidate, Replica, Role},
};
use crate::{
    api::{reason::Reason, status::OutcomeReason, time::after},
    set::{
        child::{Child, Origin},
        template::Variant,
    },
};

/// Adds the placements, or the fallbacks, whose time has come.
pub fn join(inputs: &SetInputs, replica: &mut Replica, origin: Origin, effects: &mut Effects) {
    let number = replica.number;
    restore_head_start(inputs, replica, origin);
    for variant in inputs.variants.with_origin(origin) {
        let role = Role::Variant(origin, variant.index);
        let mut rivals = replica.candidates();
        rivals.retain(|rival| rival.role.origin() == origin);
        if rivals.iter().any(|rival| rival.role == role) || !may_join(inputs, replica, variant) {
            continue;
        }
        let any_rival_has_hope = rivals.iter().any(|rival| has_hope(inputs, replica, *rival));
        let cause = quota_refusal(replica).unwrap_or_default();
        let Some(attempt) = replica.attempt_mut() else { return };
        if any_rival_has_hope {
            let Some(due) = next_join_time(inputs, attempt, origin) else { return };
            if due > inputs.now {
                effects.requeue_at(due);
                return join_where_it_last_won(inputs, replica, effects);
            }
        }
        attempt.add(Candidate { serial: effects.next_serial(), role });
        *attempt.last_joined(origin) = Some(inputs.now);

        let zone = variant.zone();
        if origin == Origin::Fallback {
            let what = format!("has waited out wait.timeout, and asks for on-demand in {zone}.{cause}");
            effects.warning(number, Reason::FallingBack, &what);
        } else if !rivals.is_empty() {
            effects.normal(number, Reason::Joined, &format!("also asks in {zone}."));
        }
    }
}

/// After a preemption, the zones that are preferred may well be sold out, as they were before. The others keep their turns.
fn join_where_it_last_won(inputs: &SetInputs, replica: &mut Replica, effects: &mut Effects) {
    let Some(zone) = replica.last_zone.clone() else { return };
    let was_preempted = replica.last_outcome.as_ref().is_some_and(|last| last.reason == OutcomeReason::Preempted);
    let mut placements = inputs.variants.with_origin(Origin::Placement).iter();
    // The on-demand price is not paid a moment sooner than the spec says.
    let Some(variant) = placements.find(|variant| variant.zone() == zone && !variant.is_on_demand()) else { return };
    let role = Role::Variant(Origin::Placement, variant.index);
    if was_preempted
        && replica.serving().is_none()
        && may_join(inputs, replica, variant)
        && let Some(attempt) = replica.attempt_mut().filter(|attempt| !attempt.has(role))
    {
        attempt.add(Candidate { serial: effects.next_serial(), role });
        replica.last_zone = None;
        effects.normal(replica.number, Reason::Joined, &format!("also asks in {zone}, where it last won."));
    }
}

pub fn may_join(inputs: &SetInputs, replica: &Replica, variant: &Variant) -> bool {
    let saves_nothing = variant.is_on_demand() && renewal::cause(inputs, replica) == Some(renewal::Cause::Return);
    !saves_nothing && inputs.rebuild.obstacle(replica.number, variant.zone()).is_none()
}

/// A sentence for a fallback's Event, if a cheaper request has not even reached Google's queue.
fn quota_refusal(replica: &Replica) -> Option<String> {
    let is_refused = |child: &Child| matches!(child.reason(), Some(Reason::QuotaInUse | Reason::NoQuota));
    let refused = replica.wanted_children().into_iter().find(|child| !child.on_demand && is_refused(child))?;
    Some(format!(
        " Google's quota for the cheaper tier in {} is full, so more quota would avoid this price.",
        refused.zone
    ))
}

/// A ResourceQuota refuses every placement alike, so they all join. Once a better one has been created after all,
/// the others wait for their turn again. One of them may be far dearer.
fn restore_head_start(inputs: &SetInputs, replica: &mut Replica, origin: Origin) {
    if inputs.spec.stagger.as_ref().is_none_or(|stagger| stagger.get().is_zero()) {
        return;
    }
    let mut a_better_one_is_new = false;
    for candidate in replica.candidates().into_iter().filter(|candidate| candidate.role.origin() == origin) {
        let child = replica.child(candidate.serial);
        if has_hope(inputs, replica, candidate) {
            a_better_one_is_new |= child.is_none_or(|child| !child.is_accepted());
        } else if a_better_one_is_new
            && child.is_none()
            && let Some(attempt) = replica.attempt_mut()
        {
            attempt.remove(candidate.serial);
            *attempt.last_joined(origin) = Some(inputs.now);
        }
    }
}

/// Whether the candidate is on its way to a TPU, and so keeps its head start.
fn has_hope(inputs: &SetInputs, replica: &Replica, candidate: Candidate) -> bool {
    match replica.child(candidate.serial) {
        Some(child) => !child.is_stuck(),
        None => !inputs.refusals.contains_key(&candidate.serial),
    }
}

/// `None` without a stagger, which is the user's consent to several requests at once.
fn next_join_time(inputs: &SetInputs, attempt: &mut Attempt, origin: Origin) -> Option<Timestamp> {
    let stagger = inputs.spec.stagger.as_ref()?.get();
    if stagger.is_zero() {
        return Some(inputs.now);
    }
    // Each placement has its head start inside the time window.
    let window_opens = attempt.waiting_since.and_then(|since| inputs.spec.template.spec.request.window_opens(since));
    let head_start_from = (*attempt.last_joined(origin)).max(window_opens).unwrap_or(inputs.now);
    Some(after(head_start_from, stagger))
}

/// Makes a candidate of a child that status does not know, unless the replica needs none.
pub fn take_back(inputs: &SetInputs, replica: &mut Replica, child: &Child) {
    if replica.wants(child.serial) {
        return;
    }
    let Some(attempt) = replica.open_attempt() else { return };
    attempt.retry_at = None;
    let origin = fallback::origin_of(inputs, child);
    let role = matching_role(inputs, attempt, child, origin).unwrap_or(Role::Leftover);
    add_existing(inputs, attempt, child, role);
    if role.origin() == Origin::Fallback {
        fallback::restore_wait(inputs, attempt);
    }
    // The time that the child has used counts against the budget.
    if replica.usage.seconds == 0 {
        replica.usage.counted_until = None;
    }
}

pub fn add_existing(inputs: &SetInputs, attempt: &mut Attempt, child: &Child, role: Role) {
    attempt.add(Candidate { serial: child.serial, role });
    attempt.last_placement_joined.get_or_insert(inputs.now);
}

/// Whether a placement has the child's zone and price. Such a child has the first claim to that role.
pub fn matches_exactly(inputs: &SetInputs, child: &Child) -> bool {
    let placements = inputs.variants.with_origin(Origin::Placement);
    placements.iter().any(|placement| placement.zone() == child.zone && placement.is_on_demand() == child.on_demand)
}

/// The free role that an existing child fits, so that no second request is made for the same zone and price.
pub fn matching_role(inputs: &SetInputs, attempt: &Attempt, child: &Child, origin: Origin) -> Option<Role> {
    let role = |variant: &Variant| Role::Variant(variant.origin, variant.index);
    let free_in_zone = |origin| {
        let variants = inputs.variants.with_origin(origin).iter().map(AsRef::as_ref);
        variants.filter(|variant: &&Variant| variant.zone() == child.zone && !attempt.has(role(variant)))
    };
    let at_same_price = free_in_zone(Origin::Placement).find(|variant| variant.is_on_demand() == child.on_demand);
    let variant = at_same_price.or_else(|| match origin {
        Origin::Placement => free_in_zone(Origin::Placement).next(),
        // A fallback never stands for a cheaper placement, where it would outlive the consent to its price.
        Origin::Fallback if inputs.spec.falls_back() => free_in_zone(Origin::Fallback).next(),
        Origin::Fallback => None,
    });
    variant.map(role)
}
