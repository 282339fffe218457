//! Telling how a request ended from the little that Google says.

use jiff::{SignedDuration, Timestamp};

use super::Step;
use crate::{
    api::{
        conditions::SYNCED,
        status::{CloudState, OutcomeReason, RpcError},
        time::after,
    },
    cloud::{
        error::{CloudError, ErrorKind},
        wire::{RemoteResource, RequestState},
    },
};

/// How far our clock may be behind Google's when a deadline of Google's is judged.
const CLOCK_SKEW: SignedDuration = SignedDuration::from_secs(2);

type Verdict = (OutcomeReason, String);

impl Step<'_> {
    /// The outcome, if the request's state is one that it never comes back from.
    pub(super) fn ending(&self, found: &RemoteResource) -> Option<Verdict> {
        let initiator = found.state.state_initiator.as_deref();
        let ran = self.status.active_time.is_some();
        match found.state() {
            RequestState::Failed => Some(self.failure(found)),
            RequestState::Deleting => Some(self.vanished()),
            // A failed start passes through here too, and only the state that follows tells it apart.
            RequestState::Suspending if !(initiator == Some("USER") || (ran && initiator == Some("SERVICE"))) => None,
            RequestState::Suspending | RequestState::Suspended => {
                Some(self.run_over().unwrap_or_else(|| suspended(&found.state)))
            }
            _ => None,
        }
    }

    /// The outcome of a request that is gone, or going, without our having asked.
    pub(super) fn vanished(&self) -> Verdict {
        self.run_over().unwrap_or_else(|| match self.stored_state() {
            Some(state) if state.state_initiator.as_deref() == Some("SERVICE") && is_suspending(state) => {
                suspended(state)
            }
            _ => (OutcomeReason::Released, "Someone else deleted the request, as jobs do when they end.".into()),
        })
    }

    pub(super) fn limit_reached(&self, found: &RemoteResource) -> Option<Verdict> {
        let spec = &self.object.spec;
        let running = found.state() == RequestState::Active;
        let active = self.status.active_time.or(running.then_some(self.now));
        let deadline = spec.deadline(active).filter(|deadline| *deadline <= self.now)?;
        let limit = match (&spec.active_until, &spec.max_active_duration) {
            (Some(until), _) if until.get() == deadline => format!("activeUntil ({until})"),
            (_, span) => format!("maxActiveDuration ({})", span.as_ref()?),
        };
        Some(match active {
            Some(_) => (OutcomeReason::Completed, format!("The TPU has run until {limit}, and is given back.")),
            None => (OutcomeReason::Expired, format!("No TPU came before {limit}, so the request is withdrawn.")),
        })
    }

    fn stored_state(&self) -> Option<&CloudState> {
        self.object.status.as_ref()?.state.as_ref()
    }

    /// The end of a limited run looks like a preemption or a deletion. Only the time tells them apart.
    fn run_over(&self) -> Option<Verdict> {
        let run = self.object.spec.request.run_duration.as_ref().or(self.status.run_duration.as_deref())?;
        let end = match (&run.termination_time, &run.max_run_duration) {
            (Some(time), _) => time.get(),
            (None, span) => after(self.earliest_start()?, span.as_ref()?.get()),
        };
        self.has_passed(end).then(|| (OutcomeReason::Completed, "The run has lasted its runDuration.".into()))
    }

    fn earliest_start(&self) -> Option<Timestamp> {
        if let Some(start) = self.status.provision_time.or(self.status.active_time) {
            return Some(start);
        }
        // It was never seen running, so a whole run would have to fit into the time that we could not see.
        let created = self.status.create_time.filter(|_| !self.stored_state().is_some_and(is_suspending))?;
        Some(if self.was_blind() { created } else { created.max(self.lately()) })
    }

    fn lately(&self) -> Timestamp {
        after(self.now, self.policy.poll_interval * -3)
    }

    /// Whether the stored status may be older than a few polls.
    fn was_blind(&self) -> bool {
        self.now < self.policy.informed_at() || self.status.conditions.is_false(SYNCED) || self.came_late()
    }

    /// Whether this is the first sight of a request that someone else made, and that may have had a whole life.
    fn came_late(&self) -> bool {
        self.status.management.is_some() && self.stored_state().is_none()
    }

    pub(super) fn was_seen_queued(&self) -> bool {
        let queued = self.stored_state().is_some_and(|state| RequestState::of(state) < RequestState::Provisioning);
        queued && self.status.active_time.is_none() && !self.was_blind()
    }

    fn has_passed(&self, deadline: Timestamp) -> bool {
        deadline <= after(self.now, CLOCK_SKEW)
    }

    fn failure(&self, found: &RemoteResource) -> Verdict {
        let given = found.state.failed_data.as_ref().and_then(|data| data.error.as_ref());
        let silent = RpcError { code: 2, message: "The request failed, and Google gave no reason".into() };
        let error = match (
            given.filter(|error| !error.message.is_empty()),
            self.pass.refusal(crate::cloud::Mutation::Create),
        ) {
            (None, Some(refusal)) => refusal.clone(),
            (given, _) => CloudError::from_failed_data(given.unwrap_or(&silent)),
        };
        // What Google says when a queue deadline passes is not documented, so this too goes by the time.
        let left_the_queue =
            self.stored_state().is_some_and(|state| RequestState::of(state) >= RequestState::Provisioning);
        let deadline = found.create_time.and_then(|created| self.object.spec.request.queue_deadline(created));
        let deadline = deadline.or(self.status.queue_deadline);
        if !left_the_queue
            && !self.came_late()
            && error.kind != ErrorKind::Invalid
            && deadline.is_some_and(|time| self.has_passed(time))
        {
            let said = error.text.trim_end_matches('.');
            return (OutcomeReason::Expired, format!("{said}. No TPU came before the queueing policy's deadline."));
        }
        match error.kind {
            ErrorKind::NoCapacity => (OutcomeReason::NoCapacity, error.advice()),
            ErrorKind::Invalid => (OutcomeReason::Rejected, error.advice()),
            ErrorKind::Unavailable | ErrorKind::WrongState | ErrorKind::Exists | ErrorKind::RateLimited => {
                (OutcomeReason::Failed, CloudError::new(ErrorKind::Failed, &error.text).advice())
            }
            _ => (OutcomeReason::Failed, error.advice()),
        }
    }
}

fn is_suspending(state: &CloudState) -> bool {
    RequestState::of(state) == RequestState::Suspending
}

fn suspended(state: &CloudState) -> Verdict {
    match state.state_initiator.as_deref() {
        Some("USER") => {
            (OutcomeReason::Released, "Someone else deleted the request or its nodes, as jobs do when they end.".into())
        }
        _ => (OutcomeReason::Preempted, "Google took the TPU back. Only a QueuedResourceSet asks again.".into()),
    }
}
