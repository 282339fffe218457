//! A replica that has its TPU, until that ends, is deleted or is unhealthy for too long.

use super::{SetInputs, confirm, effects::Effects, replica::Replica, requeue};
use crate::api::{reason::Reason, status::OutcomeReason, time::after};

pub fn follow(inputs: &SetInputs, replica: &mut Replica, effects: &mut Effects) {
    let Some(serial) = replica.serving() else { return };
    match replica.child(serial) {
        Some(child) if child.is_live() => {}
        Some(child) if !child.deleting => {
            requeue::on_serving_ended(inputs, replica, &child, effects);
        }
        Some(_) | None => {
            replica.let_go(inputs, serial);
            effects.normal(replica.number, Reason::Replacing, "asks again, because its QueuedResource was deleted.");
        }
    }
}

/// It applies to a candidate that never becomes Ready too. A slice that cannot be replaced is kept: it may recover.
pub fn replace_unhealthy(inputs: &SetInputs, replica: &mut Replica, effects: &mut Effects) {
    let Some(patience) = inputs.spec.requeue.as_ref().and_then(|it| it.unhealthy_after.as_ref()) else { return };
    for child in replica.wanted_children() {
        let Some(since) = child.unhealthy_since() else { continue };
        let due = after(since, patience.get());
        if due > inputs.now {
            effects.requeue_at(due);
            continue;
        }
        if !confirm::since(inputs, &child, due.max(inputs.edited_at), effects) {
            continue;
        }
        if replica.serving().is_some_and(|serving| serving != child.serial) {
            replica.let_go(inputs, child.serial);
            let what = format!("keeps its TPU and gives up {}, which was not Ready for {patience}.", child.name);
            effects.warning(replica.number, Reason::RenewalCancelled, &what);
        } else if requeue::exhausted(inputs, replica).is_none() {
            replica.let_go(inputs, child.serial);
            requeue::count(replica, effects);
            let message = format!("{} was ACTIVE and not Ready for {patience}.", child.name);
            replica.record_outcome(inputs, OutcomeReason::Failed, &message);
            effects.warning(replica.number, Reason::Requeued, &format!("asks again: {message}"));
        }
    }
}
