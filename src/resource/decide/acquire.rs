//! From a new object to a recorded request.

use super::{Next, Pace, Step, ownership::Owner};
use crate::{
    api::{
        conditions::Condition,
        resource::{Management, QueuedResource},
        status::{OutcomeReason, Phase},
        time::after,
    },
    cloud::{
        Mutation,
        error::{CloudError, ErrorKind},
        wire::{RemoteResource, RequestState},
    },
    resource::memory::{Accepted, Progress},
};

impl Step<'_> {
    pub(super) fn acquire(&mut self) -> Next {
        if let (Some(holder), None) = (&self.around.holder, self.object.intent()) {
            if let Some(message) = self.too_late() {
                return self.conclude(OutcomeReason::Expired, &message);
            }
            let message = format!(
                "The cloud ID {} is held by {holder}. Unless that is about to go, delete this object, which owns \
                 nothing, and choose another name or queuedResourceId.",
                self.identity.target.id
            );
            return self.block("HeldByAnother", &message);
        }
        // Look before all else: an object that was restored without status may own a request already.
        match self.pass.look.as_ref().map(|look| &look.found) {
            None => self.when_due(Next::Look),
            Some(Err(error)) => self.hindered(error),
            Some(Ok(None)) => self.ask(),
            Some(Ok(Some(found))) => self.meet(found),
        }
    }

    /// Nothing stands at the ID.
    fn ask(&mut self) -> Next {
        if let Some(error) = self.pass.refusal(Mutation::Create) {
            return self.refused(error);
        }
        if let Some(message) = self.too_late() {
            return self.conclude(OutcomeReason::Expired, &message);
        }
        if let Some(accepted) = &self.memory.create {
            return self.follow(accepted);
        }
        if let Some((reason, message)) = self.objection() {
            return self.block(reason, &message);
        }
        if let Some(message) = &self.pass.missing_metadata {
            return self.block("MissingMetadata", message);
        }
        self.status.intent = Some(self.identity.intent());
        // A refusal of Google's stays until Google answers, so that one which repeats writes nothing.
        let cleared = |ready: &Condition| {
            matches!(&*ready.reason, "HeldByAnother" | "IdTaken" | "NotAllowed" | "PredecessorDeleting")
        };
        if self.status.conditions.leading().is_none_or(cleared) {
            self.enter(Phase::Pending, "Requesting", "Asking Google for the TPU, within the project's rate limit.");
        }
        Next::Mutation(Mutation::Create)
    }

    /// Something stands at the ID.
    fn meet(&mut self, found: &RemoteResource) -> Next {
        match (self.owner(found), self.running_create()) {
            (Owner::Us, _) => {}
            (Owner::Unknown, Some(create)) => return self.follow(create),
            _ => return self.taken(),
        }
        let by_user = found.state.state_initiator.as_deref() == Some("USER");
        match found.state() {
            // Its operation can still fail and leave nothing behind, so it is not recorded yet.
            RequestState::Creating => {
                self.status.intent = Some(self.identity.intent());
                match self.too_late() {
                    Some(message) => self.conclude(OutcomeReason::Expired, &message),
                    None => self.await_admission(),
                }
            }
            RequestState::Deleting => self.leaving(found),
            RequestState::Suspending if by_user => self.leaving(found),
            _ => self.take(found),
        }
    }

    fn take(&mut self, found: &RemoteResource) -> Next {
        self.record(found);
        self.track()
    }

    /// A request of ours is being deleted. If this object did not make it, an earlier one of the same
    /// name did, and its end is not this one's outcome.
    fn leaving(&mut self, found: &RemoteResource) -> Next {
        if self.may_have_created() {
            return self.take(found);
        }
        let message = "An earlier request with this cloud ID is still being deleted. The new one follows it.";
        self.enter(Phase::Pending, "PredecessorDeleting", message);
        self.back_off(Pace::Soon)
    }

    fn taken(&mut self) -> Next {
        if let Some(message) = self.too_late() {
            return self.conclude(OutcomeReason::Expired, &message);
        }
        let id = &self.identity.target.id;
        let taken = || {
            let message = format!(
                "A request named {id} exists, and nothing proves that it is this object's, so tpuq leaves it alone. \
                 Choose another queuedResourceId. Or, to keep that request, replace this object with one that says \
                 \"management: Adopt\", as `tpuq import cloud` prints it."
            );
            ("IdTaken", message)
        };
        let (reason, message) = self.objection().unwrap_or_else(taken);
        self.block(reason, &message)
    }

    /// Google accepted the create, yet shows no request that is plainly ours.
    fn follow(&mut self, accepted: &Accepted) -> Next {
        match self.progress_of(accepted) {
            Progress::Running if !self.pass.operation_read => Next::ReadOperation(Mutation::Create),
            Progress::Succeeded if self.is_settled() => {
                self.conclude(OutcomeReason::Released, "The request was created, and someone else deleted it at once.")
            }
            Progress::Forgotten if self.is_settled() => self.conclude(
                OutcomeReason::Failed,
                "Google accepted the request, but shows no request, and no result of the operation. See the project's \
                 audit log for the cause.",
            ),
            _ => self.await_admission(),
        }
    }

    pub(super) fn await_admission(&mut self) -> Next {
        // A create that fails in its operation each time must not swing the status back and forth.
        let slow = |create: &Accepted| self.now > after(create.at, self.policy.poll_interval * 6);
        if self.status.phase.is_none() || self.memory.create.as_ref().is_some_and(slow) {
            self.enter(Phase::Pending, "Admitting", "Google has the request, and has not yet put it in the queue.");
        }
        self.back_off(Pace::Soon)
    }

    fn refused(&mut self, error: &CloudError) -> Next {
        match error.kind {
            ErrorKind::NoCapacity => self.conclude(OutcomeReason::NoCapacity, &error.advice()),
            ErrorKind::Failed => self.conclude(OutcomeReason::Failed, &error.advice()),
            ErrorKind::Invalid | ErrorKind::WrongState => match self.too_late() {
                Some(message) => self.conclude(OutcomeReason::Expired, &message),
                None => {
                    self.conclude(OutcomeReason::Rejected, &CloudError::new(ErrorKind::Invalid, &error.text).advice())
                }
            },
            ErrorKind::NotFound | ErrorKind::Exists => self.block(error.reason(), &error.advice()),
            _ => self.hindered(error),
        }
    }

    pub(super) fn hindered(&mut self, error: &CloudError) -> Next {
        if let Some((reason, message)) = self.objection() {
            self.block(reason, &message)
        } else if error.needs_user_action() {
            self.block(error.reason(), &error.advice())
        } else {
            self.enter(Phase::Pending, error.reason(), &error.advice());
            self.back_off(Pace::Retry)
        }
    }

    pub(super) fn block(&mut self, reason: &str, message: &str) -> Next {
        self.enter(Phase::Blocked, reason, message);
        self.back_off(Pace::Slow)
    }

    fn too_late(&self) -> Option<String> {
        let passed = |time: &jiff::Timestamp| *time <= self.now;
        // Once Google has the request, it is Google that closes the window.
        let window = self.object.spec.request.window_closes().filter(|_| !self.is_admitting());
        let (field, time) = (self.deadline().filter(passed).map(|time| ("activeUntil", time)))
            .or(window.filter(passed).map(|time| ("The queueing policy's deadline", time)))?;
        Some(format!("{field} ({time}) passed before Google accepted the request."))
    }

    fn is_admitting(&self) -> bool {
        self.memory.create.is_some() || self.pass.look.as_ref().is_some_and(|look| matches!(look.found, Ok(Some(_))))
    }

    /// Why the operator will not make this request, as a reason and a message.
    pub(super) fn objection(&self) -> Option<(&'static str, String)> {
        let location = &self.identity.target.location;
        let wrong_parent = || {
            let parent = self.object.spec.request.node_spec()?.parent.as_ref()?;
            let fix = "Delete the object, and apply it without parent or with spec.project.";
            (*parent != location.to_string())
                .then(|| ("ParentMismatch", format!("parent is {parent}, but the request goes to {location}. {fix}")))
        };
        let not_allowed = || {
            self.policy.refusal(self.namespace(), location, &self.object.spec.request).map(|why| ("NotAllowed", why))
        };
        unreadable(self.object).or_else(not_allowed).or_else(wrong_parent)
    }
}

/// A request is sent whole or not at all, and never without a tier, which would buy on-demand.
pub(super) fn unreadable(object: &QueuedResource) -> Option<(&'static str, String)> {
    let spec = &object.spec;
    let complete = spec.zone.is_some()
        && match spec.management() {
            Management::Create => spec.request.node().is_some() && spec.request.tier.named().is_some(),
            Management::Adopt | Management::Observe => spec.queued_resource_id.is_some(),
        };
    let cause = match &spec.unreadable {
        Some(unreadable) => format!("{}: {}", unreadable.fields.join(", "), unreadable.error),
        None if complete => return None,
        None => "it has no zone, node, tier or cloud ID".into(),
    };
    let fix = "Install the CRDs of this version, or upgrade the operator.";
    Some(("Unreadable", format!("This version of tpuq cannot read the spec ({cause}). {fix}")))
}
