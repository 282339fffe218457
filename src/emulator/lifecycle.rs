//! The state machine of a request. Time passes only when [`Emulator::advance`] is called.

use jiff::Timestamp;

use super::{
    error::{ApiError, with_error_id},
    hosts::EmulatedHost,
    later,
    patch::NodePatches,
    settings::{Failure, Initiator, WhenFull},
    state::{Boot, EmulatedNode, EmulatedRequest, EmulatedState, Emulator, NodeCondition, ResourceName},
};

impl Emulator {
    /// Makes every transition that is due, each at its own time.
    pub fn advance(&mut self, now: Timestamp) {
        loop {
            let [of_request, of_nodes] = [&self.timers, &self.node_timers]
                .map(|timers| timers.first().map(|(due, _)| *due).filter(|due| *due <= now));
            if of_nodes.is_some_and(|due| of_request.is_none_or(|other| due <= other))
                && let Some((due, name)) = self.node_timers.pop_first()
            {
                self.step_nodes(&name, due);
            } else if of_request.is_some()
                && let Some((due, name)) = self.timers.pop_first()
            {
                self.transition(&name, due);
            } else {
                return;
            }
        }
    }

    fn transition(&mut self, name: &ResourceName, now: Timestamp) {
        let Some(request) = self.requests.get(name) else { return };
        match request.state {
            EmulatedState::Creating => self.admit(name, now),
            EmulatedState::Accepted => self.enter(name, EmulatedState::WaitingForResources, now),
            EmulatedState::WaitingForResources => self.leave_queue(name, now),
            EmulatedState::Provisioning if self.settings.zone(&name.zone).hold_provisioning => {}
            EmulatedState::Provisioning => self.enter(name, EmulatedState::Active, now),
            EmulatedState::Active if request.vms_killed => self.suspend(name, Initiator::Service, None, now),
            EmulatedState::Active => self.suspend(name, self.settings.open.run_end_initiator, None, now),
            EmulatedState::Suspending if !request.delete_operations.is_empty() => {
                self.enter(name, EmulatedState::Deleting, now);
            }
            EmulatedState::Suspending if request.failure.is_some() => self.enter(name, EmulatedState::Failed, now),
            EmulatedState::Suspending => self.enter(name, EmulatedState::Suspended, now),
            EmulatedState::Deleting if request.resists_delete => {
                let failure = Failure::new(13, "An internal error has occurred while deleting");
                self.end_deletes(name, Some(&failure), now);
                self.fail(name, failure, now);
            }
            EmulatedState::Deleting => self.remove(name, now),
            EmulatedState::Suspended | EmulatedState::Failed => {}
        }
    }

    pub(super) fn enter(&mut self, name: &ResourceName, state: EmulatedState, now: Timestamp) {
        self.abort_patches(name, now);
        let Some(request) = self.requests.get_mut(name) else { return };
        let had_nodes = !request.nodes.is_empty();
        let seconds = &self.settings.seconds;
        (request.state, request.since) = (state, now);
        request.power_off(&mut self.journal, now);
        let due = match state {
            EmulatedState::Creating => Some(later(now, seconds.creating)),
            EmulatedState::Accepted => Some(later(now, seconds.accepted)),
            EmulatedState::WaitingForResources => Some(now),
            EmulatedState::Provisioning => {
                for id in &request.order.node_ids {
                    let (first_address, condition) = (self.addresses_given, NodeCondition::default());
                    self.addresses_given += request.order.slice.workers * request.order.interfaces().len() as u64;
                    request.nodes.push(EmulatedNode {
                        id: id.clone(),
                        created: now,
                        boot: None,
                        first_address,
                        condition,
                        maintained_until: None,
                        hosts: (0..request.order.slice.workers).map(|_| EmulatedHost::default()).collect(),
                        patches: NodePatches::default(),
                    });
                }
                Some(later(now, seconds.provisioning))
            }
            EmulatedState::Active => {
                let ready_at = later(now, seconds.booting);
                request.boot(Boot { ready_at, after_reset: false }, seconds.boot_spread);
                self.node_timers.insert((ready_at, name.clone()));
                request.order.run_end(now).map(|end| end.max(now))
            }
            EmulatedState::Suspending => Some(later(now, seconds.suspending)),
            EmulatedState::Deleting => Some(later(now, seconds.deleting)),
            EmulatedState::Suspended | EmulatedState::Failed => None,
        };
        if matches!(state, EmulatedState::Deleting | EmulatedState::Suspended | EmulatedState::Failed) {
            // A multislice that has failed can still have a live slice.
            let survivors = usize::from(state == EmulatedState::Failed && request.order.multislice);
            request.nodes.truncate(survivors);
            if had_nodes && self.has_capacity_limit(&name.zone) {
                self.reconsider(now);
            }
        }
        self.schedule(name, due);
    }

    fn schedule(&mut self, name: &ResourceName, due: Option<Timestamp>) {
        let Some(request) = self.requests.get_mut(name) else { return };
        if let Some(old) = std::mem::replace(&mut request.due, due) {
            self.timers.remove(&(old, name.clone()));
        }
        if let Some(due) = due {
            self.timers.insert((due, name.clone()));
        }
    }

    /// Looks again at every request that waits for capacity or for a setting.
    pub fn reconsider(&mut self, now: Timestamp) {
        let waits = |request: &EmulatedRequest| match request.state {
            EmulatedState::WaitingForResources => true,
            EmulatedState::Provisioning => request.due.is_none_or(|due| due <= now),
            _ => false,
        };
        let names: Vec<_> = self.requests.iter().filter(|(_, it)| waits(it)).map(|(name, _)| name.clone()).collect();
        for name in &names {
            self.schedule(name, Some(now));
        }
    }

    /// The create operation ends here, at admission, long before the request is ACTIVE.
    fn admit(&mut self, name: &ResourceName, now: Timestamp) {
        let Some(request) = self.requests.get(name) else { return };
        let sold_out = self.settings.zone(&name.zone).when_full == WhenFull::FailOperation && !self.fits(name, request);
        let failure = request.failure.clone().or_else(|| sold_out.then(|| stockout(name)));
        self.end_operation(&request.create_operation.clone(), failure.as_ref(), now);
        match failure {
            None => self.enter(name, EmulatedState::Accepted, now),
            Some(failure) if self.settings.open.failed_create_leaves_resource => self.fail(name, failure, now),
            Some(_) => self.remove(name, now),
        }
    }

    fn leave_queue(&mut self, name: &ResourceName, now: Timestamp) {
        let Some(request) = self.requests.get(name) else { return };
        let (not_before, not_after) = (request.order.not_before, request.order.not_after);
        if not_after.is_some_and(|end| end <= now) {
            self.fail(name, self.settings.open.expiry_error.clone(), now);
        } else if not_before > Some(now) {
            self.schedule(name, not_before);
        } else if self.fits(name, request) {
            self.enter(name, EmulatedState::Provisioning, now);
        } else if self.settings.zone(&name.zone).when_full == WhenFull::Wait {
            self.schedule(name, not_after);
        } else {
            self.fail(name, stockout(name), now);
        }
    }

    fn has_capacity_limit(&self, zone: &str) -> bool {
        let zone = self.settings.zone(zone);
        zone.capacity_chips.or(zone.spot_capacity_chips).is_some()
    }

    fn fits(&self, name: &ResourceName, request: &EmulatedRequest) -> bool {
        let zone = self.settings.zone(&name.zone);
        let spot_limit = if request.order.preemptible { zone.spot_capacity_chips } else { None };
        let Some(capacity) = [zone.capacity_chips, spot_limit].into_iter().flatten().min() else { return true };
        let neighbours = self.requests.iter().filter(|(other, _)| other.zone == name.zone);
        let used: u64 = neighbours.map(|(_, it)| it.order.slice.chips * it.nodes.len() as u64).sum();
        used + request.order.chips() <= capacity
    }

    /// Kills an ACTIVE request's VMs now. It looks healthy until Google reports the preemption, `seconds` later.
    pub fn kill_vms(&mut self, name: &ResourceName, seconds: f64, now: Timestamp) -> Result<(), ApiError> {
        self.advance(now);
        let request = self.requests.get_mut(name).ok_or_else(|| ApiError::not_found(name))?;
        if request.state != EmulatedState::Active {
            return Err(ApiError::new(9, "Only an ACTIVE request has VMs to kill"));
        }
        request.vms_killed = true;
        request.power_off(&mut self.journal, now);
        let reported = later(now, seconds);
        let due = request.due.map_or(reported, |due| due.min(reported));
        self.schedule(name, Some(due));
        Ok(())
    }

    /// With a failure it goes on to FAILED, and otherwise to SUSPENDED.
    pub fn suspend(&mut self, name: &ResourceName, initiator: Initiator, failure: Option<Failure>, now: Timestamp) {
        if let Some(request) = self.requests.get_mut(name) {
            (request.initiator, request.failure) = (Some(initiator), failure);
            self.enter(name, EmulatedState::Suspending, now);
        }
    }

    pub(super) fn fail(&mut self, name: &ResourceName, mut failure: Failure, now: Timestamp) {
        failure.message = with_error_id(&failure.message, self.next_serial());
        if let Some(request) = self.requests.get_mut(name) {
            (request.initiator, request.failure, request.resists_delete) = (None, Some(failure), false);
            self.enter(name, EmulatedState::Failed, now);
        }
    }

    pub fn remove(&mut self, name: &ResourceName, now: Timestamp) {
        self.schedule(name, None);
        self.end_deletes(name, None, now);
        self.abort_patches(name, now);
        let Some(mut request) = self.requests.remove(name) else { return };
        request.power_off(&mut self.journal, now);
        self.end_operation(&request.create_operation, None, now);
        for id in &request.order.node_ids {
            self.node_owners.remove(&name.sibling(id));
        }
        if self.has_capacity_limit(&name.zone) {
            self.reconsider(now);
        }
    }

    fn end_deletes(&mut self, name: &ResourceName, failure: Option<&Failure>, now: Timestamp) {
        let Some(request) = self.requests.get_mut(name) else { return };
        for operation in std::mem::take(&mut request.delete_operations) {
            self.end_operation(&operation, failure, now);
        }
    }

    pub(super) fn end_operation(&mut self, name: &ResourceName, failure: Option<&Failure>, now: Timestamp) {
        let serial = self.next_serial();
        if let Some(operation) = self.operations.get_mut(name).filter(|it| it.ended.is_none()) {
            operation.ended = Some(now);
            operation.failure = failure.map(|it| Failure::new(it.code, with_error_id(&it.message, serial)));
        }
    }
}

fn stockout(name: &ResourceName) -> Failure {
    Failure::new(8, format!("There is no more capacity in the zone \"{}\"; you can try in another zone", name.zone))
}
