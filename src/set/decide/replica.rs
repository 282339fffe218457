//! The life of one replica: wait, win, run, then ask again or stop.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};

use super::{Context, Tally};
use crate::{
    api::{
        conditions::{Summary, clip},
        set::OnTimeout,
        set_status::{ReplicaStatus, Stop, StopReason},
        status::{Outcome, OutcomeReason},
        time::{after, earliest},
    },
    kube::cluster::Event,
    set::child::Child,
};

/// A thousand slots must fit into one object.
const MESSAGE_LIMIT: usize = 300;

pub(super) struct Replica<'a> {
    pub context: &'a Context<'a>,
    pub slot: ReplicaStatus,
    /// All that bear its number, wanted or not.
    pub children: Vec<&'a Arc<Child>>,
    /// False for one that has been scaled away, and has only children left.
    pub present: bool,
}

impl<'a> Replica<'a> {
    pub fn of(context: &'a Context, slot: ReplicaStatus) -> Self {
        Self { context, slot, children: vec![], present: true }
    }

    pub fn departed(context: &'a Context, replica: i32) -> Self {
        // Time that the children of an earlier replica of this number used is not this one's.
        let (revision, counted_until) = (context.blueprints.revision.clone(), Some(context.now));
        Self {
            present: false,
            ..Self::of(context, ReplicaStatus { replica, counted_until, revision, ..ReplicaStatus::default() })
        }
    }

    pub fn child(&self, serial: i64) -> Option<&'a Arc<Child>> {
        self.children.iter().copied().find(|child| child.serial == serial)
    }

    pub fn winner(&self) -> Option<&'a Arc<Child>> {
        self.child(self.slot.winner?)
    }

    fn serials(&self) -> impl Iterator<Item = i64> {
        let record = self.slot.stop.as_ref().and_then(|stop| stop.record);
        self.slot
            .winner
            .into_iter()
            .chain(record)
            .chain(self.slot.race.iter().flat_map(crate::api::set_status::Race::serials))
    }

    pub fn names(&self, serial: i64) -> bool {
        self.serials().any(|named| named == serial)
    }

    /// The children that should exist and do, in order of preference.
    pub fn named(&self) -> impl Iterator<Item = &'a Arc<Child>> {
        self.serials().filter_map(|serial| self.child(serial))
    }

    /// How much scaling it away would lose. Finished work ranks above none, as it must not run again.
    pub fn worth(&self) -> (u8, bool) {
        (self.named().map(|child| child.worth()).max().unwrap_or_default(), self.has_finished())
    }

    pub fn has_finished(&self) -> bool {
        let ended_well = |outcome: &Outcome| outcome.reason.phase().summary() == Summary::Complete;
        self.slot.stop.is_some() && self.slot.last_outcome.as_ref().is_some_and(ended_well)
    }

    pub fn is_outdated(&self) -> bool {
        self.named().any(|child| child.is_live() && child.revision != self.context.blueprints.revision)
    }

    pub fn take_back(&mut self, child: &Child) {
        self.present = true;
        if !self.names(child.serial) && self.slot.winner.is_none() && self.slot.stop.is_none() {
            self.slot.counted_until.take_if(|_| self.slot.active_seconds == 0);
            self.slot.retry_time = None;
            self.enter_late(child);
        }
    }

    pub fn advance(&mut self, tally: &mut Tally) {
        self.count_time();
        let edited = self.slot.revision != self.context.blueprints.revision;
        self.slot.revision.clone_from(&self.context.blueprints.revision);
        self.reconsider_stop(edited, tally);
        if edited {
            self.follow_edit();
        }
        // Before the limits, so that a run which has just ended by itself is recorded as that.
        self.pick_winner(tally);
        self.follow_winner(tally);
        if self.slot.stop.is_none() && !self.enforce_limits(tally) {
            if self.context.set.spec.is_suspended() {
                self.start_over();
            } else {
                self.replace_unhealthy(tally);
                self.compete(tally);
            }
        }
        if self.has_finished() || !self.context.set.spec.recreates() {
            self.slot.updating = None;
        }
    }

    /// Lets go of every child, and forgets the wait.
    pub fn start_over(&mut self) {
        self.end_attempt();
        let slot = &mut self.slot;
        (slot.stop, slot.waiting_since, slot.retry_time, slot.failures) = (None, None, None, None);
    }

    fn end_attempt(&mut self) {
        (self.slot.winner, self.slot.race) = (None, None);
        self.count_time();
    }

    pub fn replace(&mut self, running: bool, tally: &mut Tally) {
        self.tell(tally, false, "Recreating", "is replaced, to follow the new template.");
        self.start_over();
        self.slot.updating = self.slot.updating.or(running.then_some(true));
        self.compete(tally);
    }

    fn reconsider_stop(&mut self, edited: bool, tally: &mut Tally) {
        let Some(stop) = &self.slot.stop else { return };
        let record = stop.record.map(|serial| self.child(serial).filter(|child| !child.deleting));
        let spec = &self.context.set.spec;
        let by_limit = matches!(stop.reason, StopReason::MaxActiveDuration | StopReason::ActiveUntil);
        let raised = match stop.reason {
            StopReason::MaxActiveDuration | StopReason::ActiveUntil => self.limit_reached().is_none(),
            StopReason::TimedOut => {
                let same = |(span, action): (&crate::api::time::DurationSpec, _)| {
                    action == OnTimeout::Fail && Some(span.get().as_secs()) <= stop.timeout_seconds
                };
                spec.is_suspended() || !spec.timeout().is_some_and(same)
            }
            _ => self.slot.last_outcome.as_ref().is_some_and(|outcome| self.bar_to_requeue(outcome.reason).is_none()),
        };
        let why = if matches!(record, Some(None)) {
            "its record was deleted"
        } else if edited && !by_limit && !self.has_finished() {
            "the template was edited"
        } else if raised {
            "what stopped it was changed"
        } else {
            return;
        };
        if !raised {
            self.slot.requeues = 0;
        }
        self.start_over();
        self.tell(tally, false, "Resumed", &format!("runs again, because {why}."));
    }

    fn follow_winner(&mut self, tally: &mut Tally) {
        let Some(serial) = self.slot.winner else { return };
        match self.child(serial) {
            Some(child) if child.outcome().is_some() && !child.deleting => self.conclude(child, true, tally),
            Some(child) if child.is_live() => {}
            _ => {
                self.start_over();
                self.tell(tally, false, "Replacing", "asks again, because its QueuedResource was deleted.");
            }
        }
    }

    /// The attempt is over, with this child's outcome.
    pub fn conclude(&mut self, child: &Child, ran: bool, tally: &mut Tally) {
        let Some(outcome) = child.outcome() else { return };
        let (ending, name) = (outcome.reason, &child.name);
        self.end_attempt();
        self.note_outcome(ending, &outcome.message, outcome.time);
        if let Some(reason) = self.bar_to_requeue(ending) {
            self.stop(Stop { reason, record: Some(child.serial), timeout_seconds: None }, tally);
            return;
        }
        self.count_requeue(tally);
        let mut next = "asks again".to_owned();
        if ran || ending == OutcomeReason::Preempted {
            self.slot.failures = None;
        } else {
            let delay = self.back_off();
            self.count_failure();
            // A timeout that falls into the back-off must not be kept waiting by it.
            let timeout = self.timeout_at().filter(|time| *time > self.context.now);
            self.slot.retry_time = earliest([Some(after(self.context.now, delay)), timeout]);
            next = format!("asks again in {delay:#}");
        }
        let requeues = self.slot.requeues;
        self.tell(tally, true, "Requeued", &format!("{next} (requeue {requeues}): {name} ended as {ending:?}."));
    }

    pub fn back_off(&self) -> SignedDuration {
        let poll = self.context.policy.poll_interval;
        poll.saturating_mul(1 << self.slot.failures.unwrap_or_default().clamp(0, 6)).min(poll * 60)
    }

    pub fn count_failure(&mut self) {
        self.slot.failures = Some(self.slot.failures.unwrap_or_default().saturating_add(1));
    }

    pub fn bar_to_requeue(&self, ending: OutcomeReason) -> Option<StopReason> {
        if self.context.set.spec.requeues_on(ending) {
            self.bar_to_any_requeue()
        } else {
            Some(StopReason::NotRequeued)
        }
    }

    fn bar_to_any_requeue(&self) -> Option<StopReason> {
        let spec = &self.context.set.spec;
        let request = &spec.template.spec.request;
        let run_end = request.run_duration.as_ref().and_then(|run| Some(run.termination_time.as_ref()?.get()));
        if earliest([request.window_closes(), run_end]).is_some_and(|end| end <= self.context.now) {
            return Some(StopReason::WindowClosed);
        }
        let limit = spec.requeue.as_ref()?.limit?;
        (self.slot.requeues >= limit).then_some(StopReason::RequeueLimit)
    }

    pub fn count_requeue(&mut self, tally: &mut Tally) {
        self.slot.requeues = self.slot.requeues.saturating_add(1);
        tally.requeues = tally.requeues.saturating_add(1);
    }

    /// A slice that cannot be replaced is kept: it may yet recover.
    fn replace_unhealthy(&mut self, tally: &mut Tally) {
        let Some(patience) = self.context.set.spec.requeue.as_ref().and_then(|it| it.unhealthy_after.as_ref()) else {
            return;
        };
        let informed = self.context.policy.informed_at();
        for child in self.named().collect::<Vec<_>>() {
            let Some(due) = child.unhealthy_since().map(|since| after(since, patience.get()).max(informed)) else {
                continue;
            };
            if due > self.context.now {
                tally.wake(due);
            } else if self.bar_to_any_requeue().is_none() {
                self.slot.winner = None;
                self.slot.race.iter_mut().for_each(|race| race.retain(|serial| serial != child.serial));
                self.count_time();
                self.count_requeue(tally);
                let message = format!("{} was ACTIVE and not Ready for {patience}.", child.name);
                self.note_outcome(OutcomeReason::Failed, &message, self.context.now);
                self.tell(tally, true, "Requeued", &format!("asks again: {message}"));
            }
        }
    }

    pub fn note_outcome(&mut self, reason: OutcomeReason, message: &str, time: Timestamp) {
        self.slot.last_outcome =
            Some(Outcome { reason, message: clip(message, MESSAGE_LIMIT), time, while_queued: None });
    }

    pub fn stop(&mut self, stop: Stop, tally: &mut Tally) {
        self.start_over();
        self.slot.stop = Some(stop);
        let (reason, why) = self.stop_reason().unwrap_or_default();
        let finished = self.has_finished();
        self.tell(tally, !finished, if finished { "Finished" } else { &reason }, &why);
    }

    /// A reason, and the rest of a sentence that begins with the replica.
    pub fn stop_reason(&self) -> Option<(String, String)> {
        let (stop, Outcome { reason: ending, message, .. }) =
            self.slot.stop.as_ref().zip(self.slot.last_outcome.as_ref())?;
        let (reason, verb) = (format!("{:?}", stop.reason), if self.has_finished() { "finished" } else { "stopped" });
        Some(match stop.reason {
            StopReason::NotRequeued => (format!("{ending:?}"), format!("has {verb} as {ending:?}: {message}")),
            StopReason::RequeueLimit => (
                reason,
                format!("has used up requeue.limit; raise it to go on. It last ended as {ending:?}: {message}"),
            ),
            StopReason::WindowClosed => {
                (reason, format!("ended as {ending:?} after its time window closed: {message}"))
            }
            _ => (reason, format!("has {verb}: {message}")),
        })
    }

    pub fn tell(&self, tally: &mut Tally, warning: bool, reason: &str, what: &str) {
        tally.events.push(Event {
            warning,
            reason: reason.into(),
            note: format!("Replica {} {what}", self.slot.replica),
        });
    }
}
