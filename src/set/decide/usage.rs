//! The time that a replica has used, and the limits on it.

use jiff::{SignedDuration, Timestamp};

use super::{Tally, replica::Replica};
use crate::api::{
    set_status::{Stop, StopReason},
    status::OutcomeReason,
    time::{after, earliest},
};

impl Replica<'_> {
    /// Keeps `active_since` while a wanted child runs, and moves the time into `active_seconds` once none does.
    pub fn count_time(&mut self) {
        let (now, counted) = (self.context.now, self.slot.counted_until);
        // A child may have run and ended between two looks of ours.
        let uncounted =
            self.named().filter(|it| it.is_live() || it.outcome().is_some_and(|end| Some(end.time) > counted));
        let ran: Vec<_> = uncounted.filter(|child| child.status.active_time.is_some()).collect();
        let starts = ran.iter().map(|child| child.status.active_time).chain([self.slot.active_since]);
        let Some(start) = earliest(starts).map(|start| counted.map_or(start, |counted| start.max(counted))) else {
            return;
        };
        if ran.iter().any(|child| child.is_live()) {
            self.slot.active_since = Some(start);
            return;
        }
        // One that has vanished, or that we have just let go of, is charged until now.
        let end = ran.iter().filter_map(|child| child.outcome()).map(|outcome| outcome.time).max().unwrap_or(now);
        let used = end.duration_since(start).max(SignedDuration::ZERO) + SignedDuration::from_millis(500);
        self.slot.active_seconds = self.slot.active_seconds.saturating_add(used.as_secs());
        (self.slot.active_since, self.slot.counted_until) = (None, Some(end));
    }

    /// When the budget runs out, if it is being used or has been used up.
    fn budget_ends(&self) -> Option<Timestamp> {
        let budget = self.context.set.spec.max_active_duration.as_ref()?.get();
        let left = budget.saturating_sub(SignedDuration::from_secs(self.slot.active_seconds));
        let has_tried = self.slot.active_seconds > 0 || self.slot.last_outcome.is_some();
        match self.slot.active_since {
            Some(since) => Some(after(since, left)),
            // Time is counted in whole seconds, so less than one is not worth a new TPU.
            None => (left < SignedDuration::from_secs(1) && has_tried).then_some(self.context.now),
        }
    }

    fn limits(&self) -> impl Iterator<Item = (StopReason, Timestamp)> + use<> {
        let until = self.context.set.spec.active_until.as_ref().map(|time| (StopReason::ActiveUntil, time.get()));
        self.budget_ends().map(|end| (StopReason::MaxActiveDuration, end)).into_iter().chain(until)
    }

    pub fn limit_reached(&self) -> Option<StopReason> {
        self.limits().find(|(_, time)| *time <= self.context.now).map(|(reason, _)| reason)
    }

    /// Returns whether a limit has stopped the replica.
    pub fn enforce_limits(&mut self, tally: &mut Tally) -> bool {
        let Some(reason) = self.limit_reached() else {
            self.limits().for_each(|(_, time)| tally.wake(time));
            return false;
        };
        let ran = self.slot.active_since.is_some() || self.slot.active_seconds > 0;
        let (ending, message) = match reason {
            StopReason::MaxActiveDuration => (OutcomeReason::Completed, "It has used its maxActiveDuration."),
            _ if ran => (OutcomeReason::Completed, "It has reached activeUntil."),
            _ => (OutcomeReason::Expired, "No TPU came before activeUntil. Move that to go on."),
        };
        self.note_outcome(ending, message, self.context.now);
        self.stop(Stop { reason, record: None, timeout_seconds: None }, tally);
        true
    }
}
