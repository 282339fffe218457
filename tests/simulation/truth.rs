//! What has really become of each request, whatever the operator has read of it.

use std::collections::BTreeMap;

use jiff::Timestamp;

use crate::{
    api::status::Status,
    emulator::{
        render::{ill_health, node_state},
        state::{EmulatedRequest, EmulatedState, Emulator, ResourceName},
    },
};

/// A name and a time of creation. Neither is enough alone: a name is used again, and two creates can share an instant.
pub type RequestKey = (ResourceName, Timestamp);

#[derive(Clone, Copy, Debug, Default)]
pub struct Timeline {
    pub created: Timestamp,
    pub last_present: Timestamp,
    pub first_active: Option<Timestamp>,
    /// When Google last showed it as ACTIVE.
    pub last_active: Option<Timestamp>,
    pub last_usable: Option<Timestamp>,
    pub last_unusable: Option<Timestamp>,
    /// Set if a delete of the operator's ended it while its VMs were alive.
    pub given_back: Option<GivenBack>,
    pub has_ended: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum GivenBack {
    Readable,
    /// Guest attributes were turned off.
    Unreadable,
}

impl Timeline {
    pub fn was_active_before(&self, time: Timestamp) -> bool {
        self.first_active.is_some_and(|first| first < time)
    }

    /// Whether it has been usable without a break since before this time.
    pub fn has_stayed_usable_since(&self, time: Timestamp) -> bool {
        self.last_usable.is_some() && self.last_unusable.is_none_or(|last| last < time)
    }
}

#[derive(Default)]
pub struct Truth {
    /// All the requests that have had each name, oldest first.
    timelines: BTreeMap<ResourceName, Vec<Timeline>>,
    recorded_at: Timestamp,
    /// When a call to Google last failed, or was slow.
    pub last_failed_call: Timestamp,
    /// When Google last gave a list of each zone that was stale or partial, and did not say so.
    pub false_list_at: BTreeMap<String, Timestamp>,
    /// When a VM of each request last lost its disk or its guest attributes.
    pub reports_lost_at: BTreeMap<RequestKey, Timestamp>,
    /// When each request last had all of its disks replaced at once.
    pub wiped_at: BTreeMap<RequestKey, Timestamp>,
    /// How often each request has had a VM stopped or a node made unhealthy, or has left ACTIVE for an unknown state.
    pub disruptions: BTreeMap<RequestKey, i32>,
    /// The namespace that each request was made for.
    pub namespaces: BTreeMap<ResourceName, String>,
}

impl Truth {
    /// After every change of the time or the cloud, since a request that is gone can no longer be asked.
    pub fn record(&mut self, cloud: &Emulator, now: Timestamp) {
        self.recorded_at = now;
        for (name, request) in &cloud.requests {
            if self.latest(name).is_none_or(|latest| latest.created != request.created) {
                let timeline = Timeline { created: request.created, ..Timeline::default() };
                self.timelines.entry(name.clone()).or_default().push(timeline);
                let namespace = request.order.node["labels"]["tpuq-namespace"].as_str();
                self.namespaces.insert(name.clone(), namespace.unwrap_or_default().into());
            }
            let timeline = self.timelines.get_mut(name).unwrap().last_mut().unwrap();
            timeline.last_present = now;
            if request.state == EmulatedState::Active {
                timeline.first_active.get_or_insert(now);
                timeline.last_active = request.disguise.is_none().then_some(now).or(timeline.last_active);
            }
            if is_usable(request, now) && request.disguise.is_none() {
                timeline.last_usable = Some(now);
            } else {
                timeline.last_unusable = Some(now);
            }
            timeline.has_ended |= !is_live(request) || request.vms_killed;
        }
    }

    /// When a delete of the operator's has landed, and before that is recorded.
    pub fn record_delete(&mut self, cloud: &Emulator, name: &ResourceName) {
        let Some(timeline) = self.timelines.get_mut(name).and_then(|all| all.last_mut()) else { return };
        if !timeline.has_ended && cloud.requests.get(name).is_some_and(|request| !is_live(request)) {
            let is_readable = !cloud.settings.guest.attributes_disabled;
            timeline.given_back = Some(if is_readable { GivenBack::Readable } else { GivenBack::Unreadable });
        }
    }

    pub fn record_disruption(&mut self, request: RequestKey) {
        *self.disruptions.entry(request).or_default() += 1;
    }

    /// Whether Google or a stranger has ended it.
    pub fn was_taken_away(&self, request: &RequestKey) -> bool {
        let has_ended = |it: Timeline| it.has_ended || it.last_present < self.recorded_at;
        self.of(request).is_some_and(|it| has_ended(it) && it.given_back.is_none())
    }

    pub fn was_given_back_unreadable(&self, request: &RequestKey) -> bool {
        self.of(request).is_some_and(|it| it.given_back == Some(GivenBack::Unreadable))
    }

    pub fn of(&self, (name, created): &RequestKey) -> Option<Timeline> {
        let mut timeline = *self.timelines.get(name)?.iter().find(|timeline| timeline.created == *created)?;
        if timeline.last_present < self.recorded_at {
            timeline.last_unusable = Some(self.recorded_at);
        }
        Some(timeline)
    }

    pub fn latest(&self, name: &ResourceName) -> Option<&Timeline> {
        self.timelines.get(name)?.last()
    }

    pub fn had_a_false_list_since(&self, zone: &str, time: Timestamp) -> bool {
        [zone, "-"].iter().any(|listed| self.false_list_at.get(*listed).is_some_and(|last| *last >= time))
    }
}

pub fn is_live(request: &EmulatedRequest) -> bool {
    !matches!(
        request.state,
        EmulatedState::Suspending | EmulatedState::Suspended | EmulatedState::Failed | EmulatedState::Deleting
    )
}

pub fn is_usable(request: &EmulatedRequest, now: Timestamp) -> bool {
    let well = |node| node_state(request, node, now) == "READY" && ill_health(node, now).is_none();
    request.state == EmulatedState::Active && request.nodes.iter().all(well)
}

/// The request that status has recorded.
pub fn recorded_key(status: &Status) -> Option<RequestKey> {
    let intent = status.intent.as_ref()?;
    let name = ResourceName {
        project: intent.project.to_string(),
        zone: intent.zone.to_string(),
        id: intent.queued_resource_id.to_string(),
    };
    Some((name, status.create_time?))
}

/// The request that status has recorded, if it is still there.
pub fn recorded<'a>(cloud: &'a Emulator, status: &Status) -> Option<(&'a ResourceName, &'a EmulatedRequest)> {
    let (name, created) = recorded_key(status)?;
    cloud.requests.get_key_value(&name).filter(|(_, request)| request.created == created)
}

/// The path of the set whose child made the request, and that child's replica.
pub fn maker(request: &EmulatedRequest) -> Option<(String, i32)> {
    let labels = &request.order.node["labels"];
    let mut parts = labels["tpuq-name"].as_str()?.split('-');
    Some((format!("{}/{}", labels["tpuq-namespace"].as_str()?, parts.next()?), parts.next()?.parse().ok()?))
}
