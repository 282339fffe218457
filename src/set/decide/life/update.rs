//! What an edit of the template or the placements does to requests that exist.

use std::sync::Arc;

use super::{context::Context, fallback, placement};
use crate::{
    api::{reason::Reason, set::UpdateType},
    set::{
        child::{Child, Origin},
        decide::{
            inputs::Inputs,
            replica::{Attempt, Role},
        },
    },
};

/// Candidates that may have a request get a role under the new placements, and all others start again.
pub fn refit(cx: &mut Context, attempt: &mut Attempt) {
    let children = placement::best_fit_first(cx.inputs, &attempt.children());
    let before = std::mem::take(&mut attempt.candidates);
    for child in children.into_iter().filter(|child| child.may_have_a_live_request() || child.has_done_its_job()) {
        let had_a_place = before.iter().any(|it| it.serial == child.serial && it.role != Role::Unplaced);
        match placement::matching_role(cx.inputs, attempt, &child) {
            None if child.origin == Origin::Fallback && had_a_place && child.is_live() => {
                fallback::announce_cancellation(cx, &child);
            }
            role => attempt.add_child(child, role.unwrap_or(Role::Unplaced), cx.inputs.now),
        }
    }
    attempt.reset_if_empty();
}

/// A candidate from an older template starts again too, once it is known that Google has not accepted it.
pub fn drop_outdated_without_a_request(cx: &mut Context, attempt: &mut Attempt) {
    for child in attempt.children() {
        if !cx.inputs.is_outdated(&child) || child.status.name.is_some() || child.has_done_its_job() {
            continue;
        }
        if cx.effects.confirm.has_no_request(&child) {
            attempt.remove(child.serial);
            attempt.reset_if_empty();
        } else if child.is_blocked() && child.origin != Origin::Fallback {
            // It may never be known, as in a project that can no longer be read. The edit must not wait for that.
            attempt.remove(child.serial);
            attempt.add_child(child, Role::Unplaced, cx.inputs.now);
        }
    }
}

/// Whether `Recreate` replaces those of the children that are outdated now: at once if they only wait, and else in its turn.
pub fn recreates(cx: &mut Context, children: &[Arc<Child>]) -> bool {
    let inputs = cx.inputs;
    let outdated = outdated_under(inputs, UpdateType::Recreate, children);
    let running: Vec<_> = outdated.iter().filter(|child| child.may_be_running()).collect();
    let may_go = if running.is_empty() {
        !outdated.is_empty() && cx.effects.confirm.all_since(&outdated, inputs.view.edited_at)
    } else {
        // An outdated TPU of a pool takes no Run, so nothing is gained by its waiting for a turn.
        (inputs.is_pool() || has_the_turn(cx)) && !running.iter().any(|child| inputs.is_busy(child))
    };
    if may_go {
        cx.history.updating |= !running.is_empty();
        cx.normal(Reason::Recreating, "is replaced, to follow the new template.");
    }
    may_go
}

/// A TPU that `Recreate` would take as soon as it has won goes first, so that its win costs no up-to-date rival its place.
pub fn recreate_before_a_win(cx: &mut Context, attempt: &mut Attempt) {
    let (inputs, children) = (cx.inputs, attempt.children());
    let is_in_the_way = children.iter().any(|child| child.is_ready() && inputs.is_outdated(child))
        && children.iter().any(|child| child.is_live() && !inputs.is_outdated(child))
        && !children.iter().any(|child| child.has_done_its_job());
    if cx.allowance.may_ask && is_in_the_way {
        // The win would end a turn that the replica has, and let it take the next.
        let had_the_turn = std::mem::take(&mut cx.history.updating);
        if recreates(cx, &children) {
            drop_outdated(inputs, attempt);
        }
        cx.history.updating |= had_the_turn;
    }
}

pub fn begin_surge(cx: &mut Context, tpu: &Child) {
    if cx.inputs.spec.update_type() == UpdateType::Surge && cx.inputs.is_outdated(tpu) && has_the_turn(cx) {
        cx.history.updating = true;
        let what = format!("asks for a TPU from the new template. {} serves until that is Ready.", tpu.name);
        cx.normal(Reason::Surging, &what);
    }
}

/// For a replica that has no TPU. Under `Surge`, one that is about to be Ready is worth more than the new template.
pub fn replace_candidates(cx: &mut Context, attempt: &mut Attempt) {
    if recreates(cx, &attempt.children()) {
        drop_outdated(cx.inputs, attempt);
    }
    for child in outdated_under(cx.inputs, UpdateType::Surge, &attempt.children()) {
        if !child.may_be_running() && cx.effects.confirm.since(&child, cx.inputs.view.edited_at) {
            attempt.remove(child.serial);
            attempt.reset_if_empty();
        }
    }
}

/// For a replica whose TPU stays. Under `Recreate`, its candidates go with that TPU if that is outdated too.
pub fn replace_renewal_candidates(cx: &mut Context, attempt: &mut Attempt, tpu: &Child) {
    let children = attempt.children();
    let surges = !outdated_under(cx.inputs, UpdateType::Surge, &children).is_empty();
    if surges || (!cx.inputs.is_outdated(tpu) && recreates(cx, &children)) {
        drop_outdated(cx.inputs, attempt);
    }
}

pub fn drop_outdated(inputs: &Inputs, attempt: &mut Attempt) {
    attempt.candidates.retain(|it| it.child.as_ref().is_none_or(|child| !inputs.is_outdated(child)));
    attempt.reset_if_empty();
}

/// Empty unless the set has this strategy, and one of the outdated children is queued or running.
fn outdated_under(inputs: &Inputs, strategy: UpdateType, children: &[Arc<Child>]) -> Vec<Arc<Child>> {
    let outdated: Vec<_> = children.iter().filter(|child| inputs.is_outdated(child)).cloned().collect();
    if inputs.spec.update_type() == strategy && outdated.iter().any(|child| child.is_live()) {
        outdated
    } else {
        vec![]
    }
}

fn has_the_turn(cx: &Context) -> bool {
    cx.allowance.may_update && !cx.history.updating
}
