//! A replica that asks no more, and what makes it run again.

use super::{
    SetInputs,
    effects::Effects,
    replica::{Replica, ReplicaState},
    requeue, usage,
};
use crate::api::{
    reason::Reason,
    set::OnTimeout,
    set_status::{Stop, StopReason},
    status::{Outcome, OutcomeReason},
};

/// The caller has recorded the outcome that the replica stops with.
pub fn stop(inputs: &SetInputs, replica: &mut Replica, stop: Stop, effects: &mut Effects) {
    replica.start_over(inputs);
    replica.state = ReplicaState::Stopped(stop);
    let Some((reason, why)) = explain(replica) else { return };
    if replica.has_finished() {
        effects.normal(replica.number, Reason::Finished, &why);
    } else {
        effects.warning(replica.number, reason, &why);
    }
}

pub fn resume_if_allowed(inputs: &SetInputs, replica: &mut Replica, effects: &mut Effects) {
    let Some(stop) = replica.stop() else { return };
    let record_deleted = replica.record().is_some_and(|serial| replica.child(serial).is_none_or(|it| it.deleting));
    let edited = replica.revision != inputs.variants.revision;
    let by_time_limit = matches!(stop.reason, StopReason::MaxActiveDuration | StopReason::ActiveUntil);
    let lifted = is_lifted(inputs, replica, stop);
    let why = if record_deleted {
        "its record was deleted"
    } else if edited && !by_time_limit && !replica.has_finished() {
        "the template was edited"
    } else if lifted {
        "what stopped it was changed"
    } else {
        return;
    };
    // A limit that is raised counts the requeues that were made under the old one.
    if !lifted {
        replica.requeues = 0;
    }
    replica.start_over(inputs);
    effects.normal(replica.number, Reason::Resumed, &format!("runs again, because {why}."));
}

/// Whether the spec, as it is now, would not have stopped the replica.
fn is_lifted(inputs: &SetInputs, replica: &Replica, stop: &Stop) -> bool {
    match stop.reason {
        StopReason::MaxActiveDuration | StopReason::ActiveUntil => usage::limit_reached(inputs, replica).is_none(),
        StopReason::TimedOut => {
            let would_time_out = inputs.spec.timeout().is_some_and(|(timeout, action)| {
                action == OnTimeout::Fail && Some(timeout.get().as_secs()) <= stop.timeout_seconds
            });
            inputs.spec.is_suspended() || !would_time_out
        }
        StopReason::NotRequeued | StopReason::RequeueLimit | StopReason::WindowClosed => {
            let outcome = replica.last_outcome.as_ref();
            outcome.is_some_and(|outcome| requeue::reason_to_stop(inputs, replica, outcome.reason).is_none())
        }
    }
}

/// A reason, and the rest of a sentence that begins with the replica.
pub fn explain(replica: &Replica) -> Option<(Reason, String)> {
    let stop = replica.stop()?;
    let Outcome { reason: outcome, message, while_queued, .. } = replica.last_outcome.as_ref()?;
    let verb = if replica.has_finished() { "finished" } else { "stopped" };
    Some(match stop.reason {
        StopReason::NotRequeued if *outcome == OutcomeReason::Released && while_queued.is_some() => (
            Reason::Released,
            "has stopped, because someone else deleted its request while it was queued. Nothing ran. Delete its \
             QueuedResource to ask again."
                .into(),
        ),
        StopReason::NotRequeued if *outcome == OutcomeReason::Released && !replica.may_have_deleted_itself() => {
            let record = replica.record().and_then(|serial| replica.child(serial));
            let record = record.map_or("its QueuedResource".into(), |record| format!("qr/{}", record.name));
            let why = format!(
                "has stopped, because someone else deleted its TPU, which had no start-up script to do so. To ask \
                 again, delete {record}. To ask again each time, add Released to requeue.when."
            );
            (Reason::Released, why)
        }
        StopReason::NotRequeued => (outcome.phase().into(), format!("has {verb} as {outcome:?}: {message}")),
        StopReason::RequeueLimit => (
            Reason::RequeueLimit,
            format!("has used up requeue.limit; raise it to go on. It last ended as {outcome:?}: {message}"),
        ),
        StopReason::WindowClosed => {
            (Reason::WindowClosed, format!("ended as {outcome:?} after its time window closed: {message}"))
        }
        StopReason::TimedOut => (Reason::TimedOut, format!("has {verb}: {message}")),
        StopReason::MaxActiveDuration => (Reason::MaxActiveDuration, format!("has {verb}: {message}")),
        StopReason::ActiveUntil => (Reason::ActiveUntil, format!("has {verb}: {message}")),
    })
}
