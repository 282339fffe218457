//! Adopting or observing a request that is there already. Nothing here changes the cloud.

use super::{Next, Pace, Rest, Step, ownership::Owner};
use crate::{
    api::{conditions::SYNCED, resource::Management, status::OutcomeReason},
    cloud::{
        wire::{RemoteResource, RequestState},
        zone_cache::FAILURES_TO_REPORT,
    },
    resource::identity::{Mark, mark_of},
};

const OR_OBSERVE: &str = "Or delete this object, which owns nothing, and apply it with \"management: Observe\".";

impl Step<'_> {
    /// Every decision for an object that owns nothing starts here, so an observer needs its grant for good.
    pub(super) fn attach(&mut self) -> Next {
        let adopting = self.object.spec.management() == Management::Adopt;
        if !adopting && self.status.outcome.is_some() {
            return Next::Rest(Rest::default());
        }
        if let Some((reason, message)) = self.objection().or_else(|| self.bar_to_adoption().filter(|_| adopting)) {
            return self.keep_off(reason, &message);
        }
        if !adopting && self.status.state.is_some() {
            return self.track();
        }
        let observed = self.status.name.is_some();
        match self.pass.look.as_ref().map(|look| &look.found) {
            None => self.when_due(Next::Examine),
            Some(Err(error)) if self.status.outcome.is_some() => self.keep_off(error.reason(), &error.advice()),
            // One failed read must not withdraw the addresses that an observer has published.
            Some(Err(_)) if self.status.state.is_some() && self.memory.failed_looks < FAILURES_TO_REPORT => {
                self.back_off(Pace::Soon)
            }
            Some(Err(error)) => {
                self.forget_the_view();
                self.hindered(error)
            }
            // Its operation can still fail and leave nothing behind.
            Some(Ok(Some(found))) if !observed && found.state() == RequestState::Creating => self.await_admission(),
            Some(Ok(Some(found))) if !observed || self.owner(found) == Owner::Us => self.take_up(found, adopting),
            // The request that was observed has gone, and a namesake is not what the user meant.
            Some(Ok(_)) if observed => {
                if self.status.outcome.is_none() {
                    let (ending, message) = self.vanished();
                    self.conclude(ending, &message);
                }
                self.released()
            }
            // Otherwise it would lie in wait, and delete whatever comes to have the ID.
            Some(Ok(_)) if self.is_past_deadline() => {
                self.conclude(OutcomeReason::Expired, "activeUntil passed, and there was no request to adopt.");
                self.released()
            }
            Some(Ok(_)) => {
                let target = &self.identity.target;
                let message = format!(
                    "There is no request named {} in {}, and this object never makes one. Check the ID, zone and \
                     project; `tpuq import cloud` shows what is there. If one of that name appears, this object takes it up.",
                    target.id, target.location
                );
                self.keep_off("RequestNotFound", &message)
            }
        }
    }

    fn bar_to_adoption(&self) -> Option<(&'static str, String)> {
        let target = &self.identity.target;
        if !self.policy.allows_adoption(self.namespace(), &target.location.project) {
            let message = format!(
                "The namespace {} may not adopt requests in the project {}. Ask for the operator's --allow-adoption \
                 (allowAdoption in the chart, or in a grant). {OR_OBSERVE}",
                self.namespace(),
                target.location.project
            );
            return Some(("AdoptionNotAllowed", message));
        }
        if let Some(namespace) = &self.around.unread_namespace {
            let message = format!(
                "The operator cannot list the namespace {namespace}, where an object may hold this request. Restore \
                 its rights there, or take that namespace off its list."
            );
            return Some(("NamespaceUnreadable", message));
        }
        let holder = self.around.holder.as_ref()?;
        let fix = "To move the request here, set deletionPolicy: Retain on that object, and then delete it.";
        Some(("HeldByAnother", format!("The cloud ID {} is held by {holder}. {fix}", target.id)))
    }

    fn take_up(&mut self, found: &RemoteResource, adopting: bool) -> Next {
        if adopting && mark_of(found, &self.policy.installation) == Mark::Foreign {
            let whose = found.installation.as_ref().map(|label| format!(" ({label})")).unwrap_or_default();
            let message = format!(
                "The request carries the mark of another installation of tpuq{whose}, which may still manage it. \
                 Adopt it through an operator with that --installation-id. {OR_OBSERVE}"
            );
            return self.keep_off("AnotherInstallation", &message);
        }
        if adopting {
            // Neither a reboot nor a limit may strike for what came before.
            self.note_reset();
            self.status.active_time = self.status.active_time.map(|_| self.now);
        }
        self.status.management = Some(self.object.spec.management());
        self.record(found);
        if let Some(terms) = found.terms.as_deref().cloned() {
            (self.status.tier, self.status.accelerator_type) = (terms.tier, terms.accelerator);
            self.status.run_duration = terms.run_duration.map(Box::new);
            self.status.queue_deadline = terms.queue_deadline;
        }
        if self.status.outcome.is_some() { self.release() } else { self.track() }
    }

    fn keep_off(&mut self, reason: &str, message: &str) -> Next {
        if self.status.outcome.is_some() {
            self.status.conditions.set(SYNCED, false, reason, message, self.now);
            return self.back_off(Pace::Slow);
        }
        self.forget_the_view();
        let next = self.block(reason, message);
        // A hand-over should not take minutes, and checking for it costs no call.
        if reason == "HeldByAnother" { self.back_off(Pace::Soon) } else { next }
    }

    /// What was observed is no longer followed, so it must not be shown. The pin stays.
    fn forget_the_view(&mut self) {
        (self.status.state, self.status.nodes) = (None, vec![]);
        self.status.conditions.remove(SYNCED);
    }
}
