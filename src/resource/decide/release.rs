//! Giving a request back: for an object that is being deleted, or one whose request has ended.

use super::{Next, Pace, Rest, Step, ownership::Owner};
use crate::{
    api::{
        conditions::SYNCED,
        is_deleting,
        status::{CloudState, Phase},
        time::whole_seconds,
    },
    cloud::{
        Mutation,
        error::{CloudError, ErrorKind},
        wire::{RemoteResource, RequestState},
        zone_cache::FAILURES_TO_REPORT,
    },
    resource::memory::Progress,
};

const WAY_OUT: &str = "To let this object go and leave the request as it is, set spec.deletionPolicy to Retain.";

impl Step<'_> {
    pub(super) fn release(&mut self) -> Next {
        self.status.nodes.clear();
        if is_deleting(self.object) && self.status.phase != Some(Phase::Deleting) {
            self.waiting_for("Deleting", "Asking Google to delete the request.");
        }
        if self.around.holder.is_some() && self.object.intent().is_none() {
            return self.released();
        }
        match self.pass.look.as_ref().map(|look| &look.found) {
            None if self.list_has_news() => Next::Look,
            None => self.when_due(Next::Look),
            Some(Err(error)) => self.cannot_confirm(error),
            Some(Ok(None)) => self.confirm_gone(),
            Some(Ok(Some(found))) => match self.owner(found) {
                Owner::Us => self.delete(found),
                Owner::Unknown if self.may_have_created() && self.running_create().is_none() => {
                    let id = &self.identity.target.id;
                    let message = format!(
                        "A request named {id} exists that this object may have made, but no label proves it, so \
                         tpuq leaves it alone. If it is yours, delete it with gcloud, or let this object go and take \
                         the request over with \"management: Adopt\"."
                    );
                    self.stuck("OwnerUnknown", &message)
                }
                Owner::Unknown | Owner::Another => self.confirm_gone(),
            },
        }
    }

    fn list_has_news(&self) -> bool {
        let known = self.status.state.as_ref();
        let is_news = |found: &RemoteResource| Some(&found.state) != known && !self.keeps_dead_state(found);
        self.listed().is_some_and(|entry| entry.request.as_ref().is_none_or(is_news))
    }

    /// Google's first reason for the end is worth more in the record than what our deletes make of it.
    fn keeps_dead_state(&self, found: &RemoteResource) -> bool {
        (found.state() == RequestState::Deleting || is_dead(&found.state))
            && self.status.state.as_ref().is_some_and(is_dead)
    }

    /// Repeats until a GET finds nothing: a delete can be refused in its operation, or end in FAILED.
    fn delete(&mut self, found: &RemoteResource) -> Next {
        if !self.keeps_dead_state(found) {
            self.record(found);
        }
        let state = &found.state.state;
        let in_motion =
            matches!(found.state(), RequestState::Creating | RequestState::Suspending | RequestState::Deleting);
        // A delete that ends back in FAILED each time looks well while it runs, so that report stays.
        let refusal = self.memory.delete_refusal.as_ref().filter(|error| !in_motion || error.kind == ErrorKind::Failed);
        match refusal.filter(|error| !matches!(error.kind, ErrorKind::WrongState | ErrorKind::NotFound)) {
            Some(error) => self.trouble(error.reason(), &format!("Google has not deleted it. {}", error.advice())),
            None if found.state() == RequestState::Provisioning => {
                let message = "Google may refuse to delete a request that is PROVISIONING, which can last hours. tpuq keeps asking.";
                self.trouble("WaitingForProvisioning", message);
            }
            None => {
                self.waiting_for("Deleting", &format!("Waiting for Google to delete the request, which is {state}."));
            }
        }
        let running = self.memory.delete.as_ref().is_some_and(|call| self.progress_of(call) == Progress::Running);
        if in_motion || self.pass.has_tried(Mutation::Delete) || (running && self.pass.operation_read) {
            self.back_off(Pace::Retry)
        } else if running {
            Next::ReadOperation(Mutation::Delete)
        } else {
            Next::Mutation(Mutation::Delete)
        }
    }

    /// Nothing of ours stands at the ID now. That counts once nothing can still be on its way.
    fn confirm_gone(&mut self) -> Next {
        self.status.state.take_if(|state| !is_dead(state));
        if self.running_create().is_some() {
            if !self.pass.operation_read {
                return Next::ReadOperation(Mutation::Create);
            }
            self.waiting_for(
                "WaitingForCreate",
                "Google is still admitting the request, and it is deleted after that.",
            );
            return self.back_off(Pace::Soon);
        }
        if self.is_settled() {
            return self.released();
        }
        self.waiting_for(
            "Settling",
            "Google shows no request of this object's. tpuq waits out --settle-time, in case a call is still on its way.",
        );
        Next::Rest(Rest { retry_at: Some(self.settled_at()), ..Rest::default() })
    }

    fn cannot_confirm(&mut self, error: &CloudError) -> Next {
        // A mistyped zone or project can never be read, and must not make an object undeletable.
        let never_asked = self.object.intent().is_none();
        let not_allowed = !self.policy.serves(self.namespace(), &self.identity.target.location.project);
        if never_asked && (error.kind == ErrorKind::UnknownZone || (not_allowed && error.needs_user_action())) {
            return self.released();
        }
        let message = format!("tpuq cannot confirm that the request is gone. {}", error.advice());
        if error.needs_user_action() {
            return self.stuck(error.reason(), &message);
        }
        if self.memory.failed_looks >= FAILURES_TO_REPORT {
            self.trouble(error.reason(), &message);
        }
        self.back_off(Pace::Retry)
    }

    pub(super) fn released(&mut self) -> Next {
        self.status.release_time = Some(whole_seconds(self.now));
        self.status.conditions.remove(SYNCED);
        Next::RemoveFinalizer
    }

    /// An object that has an outcome keeps it as its phase while the dead request is removed.
    fn waiting_for(&mut self, reason: &str, message: &str) {
        self.status.conditions.remove(SYNCED);
        if is_deleting(self.object) {
            self.enter(Phase::Deleting, reason, message);
        }
    }

    fn trouble(&mut self, reason: &str, message: &str) {
        if is_deleting(self.object) {
            self.enter(Phase::Deleting, reason, &format!("{message} {WAY_OUT}"));
        } else {
            let message = format!("The request has ended, but may still hold quota or bill. {message}");
            self.status.conditions.set(SYNCED, false, reason, &message, self.now);
        }
    }

    fn stuck(&mut self, reason: &str, message: &str) -> Next {
        self.trouble(reason, message);
        self.back_off(Pace::Slow)
    }
}

fn is_dead(state: &CloudState) -> bool {
    RequestState::of(state).is_dead()
}
