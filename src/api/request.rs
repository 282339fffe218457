//! The request: the input fields of Google's `QueuedResource`, v2 and v2alpha1 together.
//!
//! The default cloud ID hashes this type's JSON. So a field that is not written must not be
//! serialised, and a field that is must keep its spelling.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{
    interned::Interned,
    names::CloudId,
    node::Node,
    time::{DurationSpec, TimeSpec, after},
};

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Request {
    /// The TPUs to ask for.
    pub tpu: Option<Tpu>,
    #[serde(flatten)]
    pub tier: TierFields,
    /// When Google may fulfil the request. Set one member. Without it, Google's own default applies.
    pub queueing_policy: Option<QueueingPolicy>,
    /// When Google ends the run, as flex-start requires. Set one member. For a limit that works in
    /// every tier, use maxActiveDuration or activeUntil.
    pub run_duration: Option<RunDuration>,
}

/// All the ways to name a tier.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TierFields {
    /// Write `spot: {}` for spot capacity, which is cheap and can be taken back at any time.
    pub spot: Option<Empty>,
    /// Write `bestEffort: {}` for the older preemptible tier.
    pub best_effort: Option<Empty>,
    /// Write `guaranteed: {}` for capacity that is not taken back: on-demand, unless a reservation
    /// is named.
    pub guaranteed: Option<Guaranteed>,
    /// Names the tier: STANDARD is on-demand, and RESERVATION_BOUND takes from a reservation.
    pub provisioning_model: Option<ProvisioningModel>,
    /// The reservation to take from, as projects/PROJECT/locations/ZONE/reservations/NAME. The name
    /// `-` stands for any.
    #[schemars(length(min = 1, max = 512))]
    pub reservation_name: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Empty {}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Guaranteed {
    /// Wait until the TPUs can be had for at least this long.
    pub min_duration: Option<DurationSpec>,
    /// Take from any of the project's reservations.
    pub reserved: Option<bool>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum ProvisioningModel {
    Standard,
    Spot,
    ReservationBound,
    FlexStart,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
pub enum Tier {
    Spot,
    BestEffort,
    FlexStart,
    Reserved,
    OnDemand,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[expect(clippy::struct_field_names, reason = "Google's names")]
pub struct QueueingPolicy {
    /// Leave the queue if no TPU has come this long after Google accepted the request.
    pub valid_until_duration: Option<DurationSpec>,
    /// Leave the queue if no TPU has come by this time.
    pub valid_until_time: Option<TimeSpec>,
    /// Start no sooner than this long after Google accepted the request.
    pub valid_after_duration: Option<DurationSpec>,
    /// Start no sooner than this time.
    pub valid_after_time: Option<TimeSpec>,
    /// Start within this window, or leave the queue. Its end does not stop a TPU that is running.
    pub valid_interval: Option<Interval>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Interval {
    /// When the window opens.
    pub start_time: Option<TimeSpec>,
    /// When the window closes.
    pub end_time: Option<TimeSpec>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RunDuration {
    /// Google ends the run after this long. Flex-start allows up to 7d.
    pub max_run_duration: Option<DurationSpec>,
    /// Google ends the run at this time.
    pub termination_time: Option<TimeSpec>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Tpu {
    /// Exactly one entry. For several slices, give it multisliceParams.
    pub node_spec: Vec<NodeSpec>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NodeSpec {
    /// What each slice looks like.
    pub node: Interned<Node>,
    /// The name of a single slice, as ssh takes it. Defaults to the request's cloud ID.
    pub node_id: Option<CloudId>,
    /// Asks for several slices that start together.
    pub multislice_params: Option<MultisliceParams>,
    /// v2alpha1's form of multisliceParams, which adds workloadType.
    pub multi_node_params: Option<MultiNodeParams>,
    /// Not needed. If written, it is projects/PROJECT/locations/ZONE for this object's project and zone.
    #[schemars(length(max = 256))]
    pub parent: Option<String>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MultisliceParams {
    /// How many slices, from 2 to 256.
    pub node_count: i32,
    /// Slices are named PREFIX-0, PREFIX-1 and so on. Defaults to the request's cloud ID.
    pub node_id_prefix: Option<CloudId>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MultiNodeParams {
    #[serde(flatten)]
    pub slices: MultisliceParams,
    /// Whether Google should place the slices for throughput or for availability.
    pub workload_type: Option<WorkloadType>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum WorkloadType {
    ThroughputOptimized,
    AvailabilityOptimized,
}

impl TierFields {
    /// The tier that is named. The CRD refuses spellings that contradict each other.
    pub fn named(&self) -> Option<Tier> {
        let model = self.provisioning_model;
        if self.spot.is_some() || model == Some(ProvisioningModel::Spot) {
            Some(Tier::Spot)
        } else if self.best_effort.is_some() {
            Some(Tier::BestEffort)
        } else if model == Some(ProvisioningModel::FlexStart) {
            Some(Tier::FlexStart)
        } else if self.reservation_name.is_some()
            || self.guaranteed.as_ref().is_some_and(|guaranteed| guaranteed.reserved == Some(true))
            || model == Some(ProvisioningModel::ReservationBound)
        {
            Some(Tier::Reserved)
        } else {
            (self.guaranteed.is_some() || model.is_some()).then_some(Tier::OnDemand)
        }
    }
}

impl NodeSpec {
    pub fn multislice(&self) -> Option<&MultisliceParams> {
        self.multislice_params.as_ref().or(self.multi_node_params.as_ref().map(|params| &params.slices))
    }
}

impl Request {
    pub fn node_spec(&self) -> Option<&NodeSpec> {
        self.tpu.as_ref()?.node_spec.first()
    }

    pub fn node_spec_mut(&mut self) -> Option<&mut NodeSpec> {
        self.tpu.as_mut()?.node_spec.first_mut()
    }

    pub fn node(&self) -> Option<&Node> {
        self.node_spec().map(|spec| &*spec.node)
    }

    /// Every duration that is set.
    pub fn durations_mut(&mut self) -> impl Iterator<Item = &mut DurationSpec> {
        let mut durations = Vec::new();
        if let Some(guaranteed) = &mut self.tier.guaranteed {
            durations.push(&mut guaranteed.min_duration);
        }
        if let Some(run) = &mut self.run_duration {
            durations.push(&mut run.max_run_duration);
        }
        if let Some(policy) = &mut self.queueing_policy {
            durations.push(&mut policy.valid_until_duration);
            durations.push(&mut policy.valid_after_duration);
        }
        durations.into_iter().flatten()
    }

    pub fn slices(&self) -> Option<usize> {
        usize::try_from(self.node_spec()?.multislice().map_or(1, |params| params.node_count)).ok()
    }

    /// The fixed time after which Google no longer starts the request.
    pub fn window_closes(&self) -> Option<Timestamp> {
        let policy = self.queueing_policy.as_ref()?;
        let interval_end = policy.valid_interval.as_ref().and_then(|interval| interval.end_time.as_ref());
        policy.valid_until_time.as_ref().or(interval_end).map(TimeSpec::get)
    }

    /// When Google may first start a request that it accepted at `created`.
    pub fn window_opens(&self, created: Timestamp) -> Option<Timestamp> {
        let policy = self.queueing_policy.as_ref()?;
        if let Some(delay) = &policy.valid_after_duration {
            return Some(after(created, delay.get()));
        }
        let interval_start = policy.valid_interval.as_ref().and_then(|interval| interval.start_time.as_ref());
        policy.valid_after_time.as_ref().or(interval_start).map(TimeSpec::get)
    }

    /// When a request that Google accepted at `created` leaves the queue.
    pub fn queue_deadline(&self, created: Timestamp) -> Option<Timestamp> {
        let patience = self.queueing_policy.as_ref()?.valid_until_duration.as_ref();
        patience.map(|span| after(created, span.get())).or_else(|| self.window_closes())
    }
}
