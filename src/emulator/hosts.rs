//! The VMs of a node: when each is up, and what a reset or maintenance does to it.

use jiff::Timestamp;
use serde::Deserialize;

use super::{
    agent::EmulatedAgent,
    error::ApiError,
    guest::GuestState,
    journal::ScriptJournal,
    later,
    settings::WorkerIndex,
    state::{Boot, EmulatedRequest, EmulatedState, Emulator, ResourceName},
};

#[derive(Clone, Debug, Default)]
pub struct EmulatedHost {
    /// When it came up, or will. Unset before its request is ACTIVE, and once it is down for good.
    boots_at: Option<Timestamp>,
    /// How many boot disks it has lost.
    pub(super) disk: u32,
    pub(super) guest: GuestState,
    pub(super) agent: EmulatedAgent,
}

/// One worker of a node is stopped, and comes back.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct HostMaintenance {
    pub worker: u64,
    pub seconds: f64,
    pub loses_disk: bool,
    pub loses_guest_attributes: bool,
}

impl EmulatedHost {
    /// When it booted, if it is up.
    pub fn current_boot(&self, now: Timestamp) -> Option<Timestamp> {
        self.boots_at.filter(|time| *time <= now)
    }

    fn power_off(&mut self, index: WorkerIndex, journal: &mut ScriptJournal, now: Timestamp) {
        if let Some(report) = self.agent.report(index, now) {
            self.guest.last_emulated_report = Some(report);
        }
        self.agent.power_off(journal, now);
        self.boots_at = None;
    }

    fn lose_disk(&mut self) {
        self.disk += 1;
        self.agent = EmulatedAgent::default();
    }
}

impl EmulatedRequest {
    pub(super) fn host(&self, index: WorkerIndex) -> Option<&EmulatedHost> {
        self.nodes.get(index.slice)?.hosts.get(usize::try_from(index.worker).ok()?)
    }

    pub(super) fn host_mut(&mut self, index: WorkerIndex) -> Result<&mut EmulatedHost, ApiError> {
        let worker = usize::try_from(index.worker).ok();
        let host = self.nodes.get_mut(index.slice).and_then(|node| node.hosts.get_mut(worker?));
        host.ok_or_else(|| ApiError::invalid(format!("The node has no worker {}", index.worker)))
    }

    pub(super) fn hosts_mut(&mut self) -> impl Iterator<Item = (WorkerIndex, &mut EmulatedHost)> {
        self.nodes.iter_mut().enumerate().flat_map(|(slice, node)| {
            (0..).zip(&mut node.hosts).map(move |(worker, host)| (WorkerIndex { slice, worker }, host))
        })
    }

    pub(super) fn power_off(&mut self, journal: &mut ScriptJournal, now: Timestamp) {
        for (index, host) in self.hosts_mut() {
            host.power_off(index, journal, now);
        }
    }

    /// The first host boots when the nodes turn READY, and the last `spread` seconds later.
    pub(super) fn boot(&mut self, boot: Boot, spread: f64) {
        for node in &mut self.nodes {
            node.boot = Some(boot);
        }
        if self.vms_killed {
            return;
        }
        let gaps = self.hosts_mut().skip(1).fold(0.0, |gaps: f64, _| gaps + 1.0).max(1.0);
        for (place, (_, host)) in (0_u32..).zip(self.hosts_mut()) {
            host.boots_at = Some(later(boot.ready_at, spread * f64::from(place) / gaps));
        }
    }
}

impl Emulator {
    /// Does what is due on the request's nodes, and notes when more will be.
    pub(super) fn step_nodes(&mut self, name: &ResourceName, now: Timestamp) {
        self.step_patches(name, now);
        self.step_agents(name, now);
        let Some(request) = self.requests.get(name) else { return };
        let hosts = request.nodes.iter().flat_map(|node| &node.hosts);
        let of_hosts = hosts.flat_map(|host| [host.boots_at.filter(|time| *time > now), host.agent.next_due()]);
        let of_patches = request.nodes.iter().map(|node| node.patches.next_due());
        if let Some(due) = of_hosts.chain(of_patches).flatten().min() {
            self.node_timers.insert((due, name.clone()));
        }
    }

    /// Restarts every VM of a request. Its nodes are READY again after `seconds`.
    pub(super) fn reboot(&mut self, name: &ResourceName, seconds: f64, now: Timestamp) {
        let Some(request) = self.requests.get_mut(name) else { return };
        request.power_off(&mut self.journal, now);
        request.boot(Boot { ready_at: later(now, seconds), after_reset: true }, self.settings.seconds.boot_spread);
        self.step_nodes(name, now);
    }

    /// The name of the request that has this node, and which slice the node is, if its VMs are alive.
    fn locate_live_node(&mut self, node: &ResourceName, now: Timestamp) -> Result<(ResourceName, usize), ApiError> {
        self.advance(now);
        let (owner, slice) = self.locate_node(node)?;
        let request = self.request(&owner)?;
        if request.state != EmulatedState::Active || request.vms_killed {
            return Err(ApiError::new(9, "The node has no live VMs"));
        }
        Ok((owner, slice))
    }

    pub fn maintain(&mut self, node: &ResourceName, plan: HostMaintenance, now: Timestamp) -> Result<(), ApiError> {
        let (owner, slice) = self.locate_live_node(node, now)?;
        let request = self.requests.get_mut(&owner).ok_or_else(|| ApiError::not_found(&owner))?;
        let (index, back) = (WorkerIndex { slice, worker: plan.worker }, later(now, plan.seconds));
        let host = request.host_mut(index)?;
        host.power_off(index, &mut self.journal, now);
        host.boots_at = Some(back);
        if plan.loses_disk {
            host.lose_disk();
        }
        if plan.loses_guest_attributes {
            host.guest = GuestState::default();
        }
        let node = &mut request.nodes[slice];
        node.maintained_until = node.maintained_until.max(Some(back));
        self.step_nodes(&owner, now);
        Ok(())
    }

    /// Gives the node new VMs, and resets the other slices of its request. All are back after `seconds`.
    pub fn replace_slice(&mut self, node: &ResourceName, seconds: f64, now: Timestamp) -> Result<(), ApiError> {
        let (owner, slice) = self.locate_live_node(node, now)?;
        let request = self.requests.get_mut(&owner).ok_or_else(|| ApiError::not_found(&owner))?;
        request.power_off(&mut self.journal, now);
        let node = &mut request.nodes[slice];
        for host in &mut node.hosts {
            host.lose_disk();
            host.guest = GuestState::default();
        }
        if !self.settings.open.replaced_slice_keeps_metadata {
            node.patches.forget();
        }
        self.reboot(&owner, seconds, now);
        Ok(())
    }
}
