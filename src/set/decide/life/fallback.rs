//! The consent to the on-demand price. A fallback that has not won goes as soon as the spec no longer calls for it.

use super::{context::Context, placement, timeout};
use crate::{
    api::{reason::Reason, time::after},
    set::{
        child::{Child, Origin},
        decide::{
            inputs::Inputs,
            replica::{Attempt, Role},
        },
    },
};

pub fn cancel_unwanted(cx: &mut Context, attempt: &mut Attempt) {
    let inputs = cx.inputs;
    // A fallback without a place may have won long ago, so nothing is done to it until it is known to be waiting.
    for child in attempt.candidates.clone().into_iter().filter(|it| it.role == Role::Unplaced).filter_map(|it| it.child)
    {
        if child.origin != Origin::Fallback || !child.is_known_to_wait() {
            continue;
        }
        if let Some(role) = placement::matching_role(inputs, attempt, &child) {
            attempt.remove(child.serial);
            attempt.add_child(child, role, inputs.now);
            attempt.waiting_since.get_or_insert(inputs.now);
        } else if !asks_for_on_demand(inputs, &child.zone) && cx.effects.confirm.by_this_leader(&child) {
            attempt.remove(child.serial);
            announce_cancellation(cx, &child);
        }
    }
    let is_due = inputs.spec.falls_back() && timeout::deadline(inputs, attempt).is_some_and(|time| time <= inputs.now);
    if !is_due {
        (attempt.last_fallback_joined, attempt.swap) = (None, None);
    }
    // A replica that only winds down still has the roles from before an edit.
    let has_lost_its_zone =
        |child: &Child| inputs.spec.unreadable.is_none() && inputs.variants.in_zone(&child.zone).next().is_none();
    let unwanted = attempt.candidates.extract_if(.., |it| {
        let child = it.child.as_deref();
        it.role.origin() == Origin::Fallback
            && (!is_due || child.is_some_and(has_lost_its_zone))
            && !child.is_some_and(Child::has_done_its_job)
    });
    unwanted.filter_map(|it| it.child).filter(|it| it.is_live()).for_each(|child| announce_cancellation(cx, &child));
}

fn asks_for_on_demand(inputs: &Inputs, zone: &str) -> bool {
    inputs.variants.with_origin(Origin::Placement).iter().any(|it| it.zone() == zone && it.is_on_demand())
}

pub fn announce_cancellation(cx: &mut Context, child: &Child) {
    let what = format!("cancels the on-demand request {}, which the spec no longer calls for.", child.name);
    cx.normal(Reason::FallbackCancelled, &what);
}

/// A fallback that exists already shows that the timeout had run out. Counting it anew would cancel the fallback.
pub fn restore_wait(inputs: &Inputs, attempt: &mut Attempt) {
    let since = *attempt.waiting_since.get_or_insert(inputs.now);
    attempt.quota_wait_since = None;
    attempt.last_fallback_joined.get_or_insert(inputs.now);
    if let Some(deadline) = timeout::deadline(inputs, attempt).filter(|deadline| *deadline > inputs.now) {
        attempt.waiting_since = Some(after(since, inputs.now.duration_since(deadline)));
    }
}
