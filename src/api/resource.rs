//! The `QueuedResource` kind.

use jiff::Timestamp;
use kube::{CustomResource, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{
    RECOVERED_ANNOTATION, SET_LIMITS_ANNOTATION, TAKES_OVER_ANNOTATION,
    assignment::Assignment,
    chips::chips_in_request,
    is_deleting,
    lenient::{Unreadable, lenient},
    limits::{InheritedLimits, TimeLimits},
    names::{CloudId, Project, Zone},
    node::Node,
    publish::Publish,
    request::{Request, Tier},
    script::Script,
    status::{Intent, OutcomeReason, Status},
    time::{DurationSpec, TimeSpec},
};

/// What to ask Google for, and when to give it back. Only the fields that say so can be edited.
#[skip_serializing_none]
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "tpuq.dev",
    version = "v1alpha1",
    kind = "QueuedResource",
    doc = "One request in Google's Cloud TPU queue, made once. Deleting the object gives the TPU back.",
    namespaced,
    status = "Status",
    shortname = "qr",
    category = "tpuq",
    selectable = ".status.phase",
    selectable = ".spec.zone",
    printcolumn(name = "Phase", type_ = "string", json_path = ".status.phase"),
    printcolumn(name = "Accelerator", type_ = "string", json_path = ".status.acceleratorType"),
    printcolumn(name = "Zone", type_ = "string", json_path = ".spec.zone"),
    printcolumn(name = "Tier", type_ = "string", json_path = ".status.tier"),
    printcolumn(name = "Run", type_ = "string", json_path = ".status.run.state"),
    printcolumn(name = "Exit", type_ = "integer", json_path = ".status.run.exitCode"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    printcolumn(name = "Cloud ID", type_ = "string", json_path = ".status.intent.queuedResourceId", priority = 1),
    printcolumn(name = "Message", type_ = "string", json_path = ".status.message", priority = 1)
)]
#[serde(rename_all = "camelCase", remote = "Self")]
pub struct QueuedResourceSpec {
    /// The zone to ask in, such as us-east5-b.
    pub zone: Option<Zone>,
    /// The Google Cloud project. Defaults to the operator's.
    pub project: Option<Project>,
    /// The request's ID in Google Cloud. Best left out: the default proves whose the request is, so
    /// an object that is restored without its status keeps its place in the queue. Adopt and Observe need it.
    pub queued_resource_id: Option<CloudId>,
    /// Create (the default) makes a request. Adopt takes over the one that queuedResourceId names, and
    /// Observe only reports on it; neither takes a request, or ever makes one. Observe can be edited to Adopt.
    pub management: Option<Management>,
    /// What deleting this object does to the cloud request: Delete (the default) or Retain, which
    /// leaves it, still billing. Switching to Retain frees a deletion that is stuck. Editable.
    pub deletion_policy: Option<DeletionPolicy>,
    /// Give the TPU back once it has been ACTIVE for this long, such as 8h. Editable.
    pub max_active_duration: Option<DurationSpec>,
    /// Give the request up at this time, whether it is queued or running. Editable.
    pub active_until: Option<TimeSpec>,
    /// Among the requests of this namespace that wait for quota, the highest goes first; 0 by default. Where a
    /// ChipQuota evicts, the lowest is evicted first. Editable.
    pub priority: Option<i32>,
    /// Where to publish the addresses. Editable.
    pub publish: Option<Box<Publish>>,
    /// A script to run on every worker. When it has ended, the TPU is given back.
    pub run: Option<Box<Script>>,
    /// True on the TPUs of a pool, which sets it: they boot tpuq's agent, and take Runs.
    pub agent: Option<bool>,
    #[serde(flatten)]
    pub request: Request,
    #[serde(skip)]
    pub unreadable: Option<Box<Unreadable>>,
}
lenient!(spec QueuedResourceSpec);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum DeletionPolicy {
    Delete,
    Retain,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Management {
    Create,
    Adopt,
    Observe,
}

impl QueuedResourceSpec {
    /// A value that this version cannot read may forbid any change, so it counts as `Observe`.
    pub fn management(&self) -> Management {
        let unset = if self.cannot_read("management") { Management::Observe } else { Management::Create };
        self.management.unwrap_or(unset)
    }

    /// A policy that this version cannot read may forbid deleting, so it counts as `Retain`.
    pub fn retains(&self) -> bool {
        self.deletion_policy == Some(DeletionPolicy::Retain) || self.cannot_read("deletionPolicy")
    }

    /// Whether work on the TPU may end by deleting it, as a start-up script can. An observer makes no claim on how
    /// the request should end, and a spec that cannot be read may hide a script.
    pub fn may_delete_itself(&self) -> bool {
        let has_a_script = self.has_agent() || self.request.node().is_some_and(Node::has_startup_script);
        has_a_script || self.management() == Management::Observe || self.unreadable.is_some()
    }

    /// Whether its VMs boot the program that runs scripts.
    pub fn has_agent(&self) -> bool {
        self.run.is_some() || self.agent == Some(true)
    }

    fn cannot_read(&self, field: &str) -> bool {
        self.unreadable.as_ref().is_some_and(|unreadable| unreadable.includes(field))
    }

    pub fn limits(&self) -> TimeLimits {
        if self.management() == Management::Observe {
            return TimeLimits::default();
        }
        TimeLimits { max_active_duration: self.max_active_duration.clone(), active_until: self.active_until.clone() }
    }
}

impl QueuedResource {
    /// When the operator gives the request back, if it has been ACTIVE since `active`.
    pub fn deadline(&self, active: Option<Timestamp>) -> Option<Timestamp> {
        self.limits().deadline(active)
    }

    /// Its own. A child that has been orphaned also keeps those of its set, which no longer enforces them.
    pub fn limits(&self) -> TimeLimits {
        let inherited =
            if self.owner_references().is_empty() { self.inherited_limits() } else { TimeLimits::default() };
        self.spec.limits().and(inherited)
    }

    pub fn inherited_limits(&self) -> TimeLimits {
        let text = self.annotations().get(SET_LIMITS_ANNOTATION);
        let inherited = text.and_then(|text| serde_json::from_str::<InheritedLimits>(text).ok());
        inherited.filter(|it| Some(&it.uid) == self.metadata.uid.as_ref()).map(|it| it.limits).unwrap_or_default()
    }

    pub fn intent(&self) -> Option<&Intent> {
        self.status.as_ref()?.intent.as_ref()
    }

    /// Its last one. One from a backup's status does not count.
    pub fn assignment(&self) -> Option<&Assignment> {
        self.status.as_ref()?.assignment.as_deref().filter(|it| Some(&it.tpu_uid) == self.metadata.uid.as_ref())
    }

    /// When the request was created that this object is to take over, in place of making one.
    pub fn takes_over(&self) -> Option<Timestamp> {
        self.annotations().get(TAKES_OVER_ANNOTATION)?.parse().ok()
    }

    /// Whether a set has made it to take back a request of an earlier set of its name, from another template.
    pub fn is_recovering(&self) -> bool {
        self.annotations().contains_key(RECOVERED_ANNOTATION) && self.takes_over().is_some()
    }

    /// Whether no operator has given it a phase yet.
    pub fn is_unreconciled(&self) -> bool {
        self.status.as_ref().is_none_or(|status| status.phase.is_none())
    }

    /// Whether its run has failed, and `keepOnFailure` may be why its request is still there.
    pub fn may_keep_its_tpu(&self) -> bool {
        let Some(status) = &self.status else { return false };
        let has_failed = status.outcome.as_ref().is_some_and(|outcome| outcome.reason == OutcomeReason::RunFailed);
        let keeps = self.spec.run.as_ref().is_some_and(|run| run.keep_on_failure.is_some());
        keeps && has_failed && status.release_time.is_none() && !is_deleting(self)
    }

    /// From the spec, or as Google showed it for a request that was there already.
    pub fn accelerator(&self) -> Option<String> {
        self.spec.request.node().and_then(Node::accelerator).or_else(|| self.status.as_ref()?.accelerator_type.clone())
    }

    /// Status shows no addresses at times, and an object that adopts or observes has no node in its spec.
    pub fn has_public_addresses(&self) -> bool {
        let node = self.spec.request.node();
        let first_interface =
            node.and_then(|node| node.network_configs.iter().flatten().chain(&node.network_config).next());
        first_interface.is_some_and(|interface| interface.enable_external_ips == Some(true))
            || self.status.iter().flat_map(|status| &status.nodes).any(|node| !node.external_ips.is_empty())
    }

    pub fn tier(&self) -> Option<Tier> {
        self.spec.request.tier.named().or_else(|| self.status.as_ref()?.tier)
    }

    /// In all of its slices.
    pub fn chips(&self) -> Option<u64> {
        let shown = self.status.as_ref().map_or(1, |status| {
            status.slices.and_then(|slices| slices.try_into().ok()).unwrap_or(status.nodes.len().max(1))
        });
        chips_in_request(&self.accelerator()?, self.spec.request.slices().unwrap_or(shown))
    }

    pub fn claim(&self) -> Option<&Intent> {
        self.status.as_ref()?.claim()
    }

    /// Whether it is another object that owns the very request which `other` has recorded, and is not giving that back.
    pub fn keeps_the_request_of(&self, other: &Self) -> bool {
        let Some((own, theirs)) = self.status.as_ref().zip(other.status.as_ref()) else { return false };
        let is_the_same =
            own.claim().zip(own.create_time).is_some_and(|it| Some(it) == theirs.claim().zip(theirs.create_time));
        let stays = super::has_finalizer(self) && !super::is_deleting(self) && !own.has_ended();
        is_the_same && stays && self.metadata.uid != other.metadata.uid
    }
}
