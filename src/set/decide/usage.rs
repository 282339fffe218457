//! The time that a replica has used, and the limits on it.

use jiff::{SignedDuration, Timestamp};

use super::{SetInputs, effects::Effects, replica::Replica, stop};
use crate::api::{
    set_status::{Stop, StopReason},
    status::OutcomeReason,
    time::{after, earliest},
};

#[derive(Clone, Copy, Default)]
pub struct Usage {
    /// The time of the children that no longer run.
    pub seconds: i64,
    /// Since when it has been using time that `seconds` does not yet count.
    pub active_since: Option<Timestamp>,
    /// Up to when `seconds` has counted.
    pub counted_until: Option<Timestamp>,
}

/// Keeps `active_since` while a wanted child runs, and moves the time into `seconds` once none does.
pub fn count(inputs: &SetInputs, replica: &mut Replica) {
    let counted_until = replica.usage.counted_until;
    let mut ran = replica.wanted_children();
    // A child may have run and ended between two decisions.
    ran.retain(|child| {
        let is_uncounted = child.is_live() || child.outcome().is_some_and(|end| Some(end.time) > counted_until);
        child.status.active_time.is_some() && is_uncounted
    });
    let starts = ran.iter().map(|child| child.status.active_time).chain([replica.usage.active_since]);
    let Some(first_start) = earliest(starts) else { return };
    let start = first_start.max(counted_until.unwrap_or(first_start));
    if ran.iter().any(|child| child.is_live()) {
        replica.usage.active_since = Some(start);
        return;
    }
    // One that has vanished, or that we have just let go of, is charged until now.
    let end = ran.iter().filter_map(|child| child.outcome()).map(|outcome| outcome.time).max().unwrap_or(inputs.now);
    let rounded = end.duration_since(start).max(SignedDuration::ZERO) + SignedDuration::from_millis(500);
    let seconds = replica.usage.seconds.saturating_add(rounded.as_secs());
    replica.usage = Usage { seconds, active_since: None, counted_until: Some(end) };
}

pub fn enforce_limits(inputs: &SetInputs, replica: &mut Replica, effects: &mut Effects) {
    if replica.stop().is_some() {
        return;
    }
    let Some(reason) = limit_reached(inputs, replica) else {
        for (_, time) in limits(inputs, replica) {
            effects.requeue_at(time);
        }
        return;
    };
    let has_had_a_tpu = replica.usage.active_since.is_some() || replica.usage.seconds > 0;
    let (outcome, message) = if reason == StopReason::MaxActiveDuration {
        (OutcomeReason::Completed, "It has used its maxActiveDuration.")
    } else if has_had_a_tpu {
        (OutcomeReason::Completed, "It has reached activeUntil.")
    } else {
        (OutcomeReason::Expired, "No TPU came before activeUntil. Move that to go on.")
    };
    replica.record_outcome(inputs, outcome, message);
    stop::stop(inputs, replica, Stop::new(reason), effects);
}

pub fn limit_reached(inputs: &SetInputs, replica: &Replica) -> Option<StopReason> {
    limits(inputs, replica).into_iter().find(|(_, time)| *time <= inputs.now).map(|(reason, _)| reason)
}

fn limits(inputs: &SetInputs, replica: &Replica) -> Vec<(StopReason, Timestamp)> {
    let mut limits = Vec::new();
    if let Some(end) = budget_ends(inputs, replica) {
        limits.push((StopReason::MaxActiveDuration, end));
    }
    if let Some(until) = &inputs.spec.active_until {
        limits.push((StopReason::ActiveUntil, until.get()));
    }
    limits
}

/// When the budget runs out, if it is being used or has been used up.
fn budget_ends(inputs: &SetInputs, replica: &Replica) -> Option<Timestamp> {
    // In a set that takes Runs, the budget is each Run's.
    let budget = inputs.spec.max_active_duration.as_ref().filter(|_| inputs.demand.is_none())?.get();
    let left = budget.saturating_sub(SignedDuration::from_secs(replica.usage.seconds));
    if let Some(since) = replica.usage.active_since {
        return Some(after(since, left));
    }
    // Time is counted in whole seconds, so less than one is not worth a new TPU.
    let has_tried = replica.usage.seconds > 0 || replica.last_outcome.is_some();
    (left < SignedDuration::from_secs(1) && has_tried).then_some(inputs.edited_at)
}
