//! Following a recorded request from the queue to Ready, and on until it ends.

use kube::ResourceExt;

use super::{Next, Pace, Step, ownership::Owner};
use crate::{
    api::{
        RESET_ANNOTATION,
        conditions::SYNCED,
        digest,
        status::{NodeStatus, Phase},
        time::earliest,
    },
    cloud::{
        Mutation,
        error::CloudError,
        wire::{RemoteResource, RequestState},
        zone_cache::FAILURES_TO_REPORT,
    },
};

const RESETS_REMEMBERED: usize = 64;

impl Step<'_> {
    pub(super) fn track(&mut self) -> Next {
        match self.pass.look.as_ref().map(|look| &look.found) {
            Some(Err(error)) => return self.cannot_read(error),
            Some(Ok(Some(found))) if self.owner(found) == Owner::Us => {
                self.record(found);
                if let Some((ending, message)) = self.ending(found).or_else(|| self.limit_reached(found)) {
                    return self.conclude(ending, &message);
                }
                if let Some(next) = self.progress(found) {
                    return next;
                }
            }
            Some(Ok(_)) => {
                let (ending, message) = self.vanished();
                return self.conclude(ending, &message);
            }
            None => {
                if let Some(next) = self.follow_the_list() {
                    return next;
                }
            }
        }
        if self.is_past_deadline() {
            return self.when_due(Next::Look);
        }
        if let Some(next) = self.reset() {
            return next;
        }
        self.report_sync();
        self.rest(None)
    }

    /// A list can be stale or partial. It is believed when it shows the same request standing still or
    /// moving forward; anything else is only a reason to look.
    fn follow_the_list(&mut self) -> Option<Next> {
        let entry = self.listed()?;
        let known = self.status.state.as_ref();
        let believed = entry.request.as_ref().filter(|found| {
            let forward = found.state() <= RequestState::Active
                && known.is_some_and(|known| RequestState::of(known) < found.state());
            found.create_time == self.status.create_time
                && (forward || known == Some(&found.state))
                && self.ending(found).is_none()
        });
        let Some(found) = believed else { return Some(self.when_due(Next::Look)) };
        self.status.state = Some(found.state.clone());
        self.progress(found)
    }

    /// Sets the phase of a request that has not ended.
    fn progress(&mut self, found: &RemoteResource) -> Option<Next> {
        let state = &found.state.state;
        if found.state() == RequestState::Active {
            self.status.active_time.get_or_insert(self.now);
            let next = self.update_nodes();
            self.judge_nodes(self.object.spec.request.slices().unwrap_or(found.slices));
            return next;
        }
        self.status.nodes.clear();
        match found.state() {
            _ if self.was_ready() => self.enter(
                Phase::Unhealthy,
                "NotActive",
                &format!("Google reports the state {state:?}. tpuq waits to see what becomes of the request."),
            ),
            RequestState::Creating | RequestState::Accepted | RequestState::Waiting => {
                self.enter(Phase::Queued, "Queued", "The request is in Google's queue, waiting for capacity.");
            }
            RequestState::Provisioning => {
                self.enter(Phase::Provisioning, "Provisioning", "Google is setting up the TPU.")
            }
            RequestState::Suspending => {
                let message = "Google is taking the TPU down before it was ready, and has not yet said why.";
                self.enter(Phase::Provisioning, "Suspending", message);
            }
            _ => {
                let phase = self.status.phase.filter(|phase| *phase == Phase::Provisioning).unwrap_or(Phase::Queued);
                let message = format!("Google reports the state {state:?}, which tpuq does not know. It waits.");
                self.enter(phase, "UnknownState", &message);
            }
        }
        None
    }

    fn was_ready(&self) -> bool {
        matches!(self.status.phase, Some(Phase::Ready | Phase::Unhealthy))
    }

    fn update_nodes(&mut self) -> Option<Next> {
        // A list from before this request was made shows the nodes of an earlier namesake.
        let is_ours = |found: &RemoteResource| found.create_time == self.status.create_time;
        let listed = self.listed().filter(|entry| entry.request.as_ref().is_none_or(is_ours))?.nodes.as_ref()?;
        let is_listed = |known: &&NodeStatus| listed.iter().any(|node| node.status.name == known.name);
        let missing: Vec<_> = self.status.nodes.iter().filter(|n| !is_listed(n)).map(|n| n.name.clone()).collect();
        let looked_up = match &self.pass.nodes {
            _ if missing.is_empty() => &[][..],
            None => return Some(self.when_due(Next::LookAtNodes(missing))),
            Some(Err(error)) => return Some(self.cannot_read(error)),
            Some(Ok(nodes)) => nodes,
        };
        let id = self.identity.target.id.as_str();
        let looked_up = looked_up.iter().filter(|node| *node.request == *id && missing.contains(&node.status.name));
        let mut nodes: Vec<_> = listed.iter().chain(looked_up).collect();
        // By length first, so that slice 10 follows slice 9.
        nodes.sort_by_key(|node| (node.status.name.len(), &node.status.name));
        nodes.dedup_by_key(|node| &node.status.name);
        self.status.provision_time = self.status.provision_time.or(earliest(nodes.iter().map(|n| n.create_time)));
        self.status.nodes = nodes.into_iter().map(|node| node.status.clone()).collect();
        None
    }

    fn judge_nodes(&mut self, wanted: usize) {
        let nodes = &self.status.nodes;
        let whole = !nodes.is_empty() && nodes.len() >= wanted;
        let unusable = nodes.iter().find(|node| !node.is_usable());
        if whole && unusable.is_none() {
            self.enter(Phase::Ready, "Ready", "The TPU is ready.");
        } else if !self.was_ready() {
            let message = "The request is ACTIVE, and tpuq waits for every node to be READY and healthy.";
            self.enter(Phase::Provisioning, "WaitingForNodes", message);
        } else if let Some(node) = unusable {
            let or_unknown = |text: &Option<String>| text.clone().unwrap_or_else(|| "unknown".into());
            let fix = self.is_owner().then(|| {
                format!(
                    " If it does not recover, set the annotation {RESET_ANNOTATION} to a new value to reboot it, or \
                         delete this object."
                )
            });
            let (state, health, fix) = (or_unknown(&node.state), or_unknown(&node.health), fix.unwrap_or_default());
            let message = format!("Node {} has the state {state} and the health {health}.{fix}", node.name);
            self.enter(Phase::Unhealthy, "NodeUnhealthy", &message);
        } else {
            let message = format!("The request is ACTIVE, but Google shows {} of its {wanted} nodes.", nodes.len());
            self.enter(Phase::Unhealthy, "NodeMissing", &message);
        }
    }

    /// Status records the value before Google is called, so a crash loses a reboot but never repeats one.
    fn reset(&mut self) -> Option<Next> {
        if self.new_reset().is_none() && !self.memory.reset_owed {
            return None;
        }
        // A value that was there before the TPU was, as after a restore, asks for nothing.
        let was_active = self.object.status.as_ref().is_some_and(|stored| stored.active_time.is_some());
        let running = was_active
            && self.is_owner()
            && self.status.state.as_ref().map(RequestState::of) == Some(RequestState::Active);
        if running && self.pass.has_tried(Mutation::Reset) {
            return Some(self.back_off(Pace::Soon));
        }
        if running && self.pass.look.is_none() {
            return Some(self.when_due(Next::Look));
        }
        self.note_reset();
        running.then_some(Next::Mutation(Mutation::Reset))
    }

    fn new_reset(&self) -> Option<String> {
        let value = self.object.annotations().get(RESET_ANNOTATION).map(|value| digest(value, 12));
        value.filter(|value| !self.status.seen_resets.contains(value))
    }

    pub(super) fn note_reset(&mut self) {
        self.status.seen_resets.extend(self.new_reset());
        let surplus = self.status.seen_resets.len().saturating_sub(RESETS_REMEMBERED);
        self.status.seen_resets.drain(..surplus);
    }

    fn cannot_read(&mut self, error: &CloudError) -> Next {
        // A list cannot give an outcome, but it is enough to stop calling the TPU usable.
        let listed = self.listed().and_then(|entry| entry.request.as_ref());
        if let Some(found) = listed.filter(|found| found.state() > RequestState::Active && self.was_ready()) {
            self.progress(found);
        }
        if self.memory.failed_looks >= FAILURES_TO_REPORT {
            self.out_of_sync(error);
        }
        self.back_off(Pace::Soon)
    }

    fn report_sync(&mut self) {
        let has_read = self.pass.look.is_some() || self.listed().is_some();
        // One good GET does not undo the report of a zone that cannot be listed.
        let recovered = self.around.zone.listed.is_some() || self.status.conditions.get(SYNCED).is_none();
        match &self.around.zone.failing {
            Some((error, count)) if *count >= FAILURES_TO_REPORT => self.out_of_sync(error),
            None if has_read && recovered => {
                self.status.conditions.set(SYNCED, true, "Synced", "Status follows Google's.", self.now);
            }
            _ => {}
        }
    }

    fn out_of_sync(&mut self, error: &CloudError) {
        let reported = self.status.conditions.get(SYNCED).is_some_and(|synced| synced.reason == error.reason());
        if !reported {
            let message = format!("Google cannot be read, so this status may be out of date. {}", error.advice());
            self.status.conditions.set(SYNCED, false, error.reason(), &message, self.now);
        }
    }
}
