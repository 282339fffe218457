//! Everything about the emulator that can be set.

use std::{
    collections::{BTreeMap, BTreeSet},
    num::NonZeroU32,
};

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Settings {
    pub seconds: Seconds,
    pub open: OpenQuestions,
    /// By zone name. The entry `*` stands for every zone that has none of its own.
    pub zones: BTreeMap<String, ZoneSettings>,
    /// By project ID.
    pub denied: BTreeMap<String, Denial>,
    /// For each project, and for creates and deletes apart.
    pub changes_per_minute: Option<usize>,
    /// If set, a call needs one of these bearer tokens. A `*` at the end of one matches anything.
    pub tokens: Option<Vec<String>>,
    pub iam: IamSettings,
    pub guest: GuestSettings,
    pub storage: StorageSettings,
    /// If set, the emulator stands in for tpuq's agent on each VM whose start-up script is that.
    pub reports: Option<ReportSettings>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct StorageSettings {
    pub vm_role: VmRole,
    pub max_page_size: usize,
}

impl Default for StorageSettings {
    fn default() -> Self {
        Self { vm_role: VmRole::Least, max_page_size: 1000 }
    }
}

/// What the VMs' service account may do in every bucket.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum VmRole {
    None,
    /// It reads below `code/`, and writes below `runs/`.
    Least,
    Admin,
}

/// What software on the VMs meets.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct GuestSettings {
    /// As by the organisation policy `compute.disableGuestAttributesAccess`.
    pub attributes_disabled: bool,
    /// Each VM's limits on queries of guest attributes.
    pub queries_per_minute: usize,
    pub queries_per_second: usize,
    /// How long each of those queries takes.
    pub delay_seconds: f64,
    /// Start-up scripts get it as `TPUQ_REPORT_SECONDS`.
    pub report_seconds: u32,
    /// Start-up scripts get it as `TPUQ_AGENT_TIME_SCALE`.
    pub agent_time_scale: f64,
}

impl Default for GuestSettings {
    fn default() -> Self {
        Self {
            attributes_disabled: false,
            queries_per_minute: 10,
            queries_per_second: 3,
            delay_seconds: 0.0,
            report_seconds: 10,
            agent_time_scale: 0.1,
        }
    }
}

/// How scripts go when the emulator stands in for the agent.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct ReportSettings {
    pub seconds: f64,
    pub exit_code: u8,
    pub failing_worker: Option<WorkerIndex>,
    pub silent: bool,
    pub setup_seconds: f64,
    pub setup_exit_code: u8,
    /// From a stop until the script has ended.
    pub stop_seconds: f64,
    /// How often a report is written again while nothing changes, if not each minute.
    pub repeat_seconds: Option<NonZeroU32>,
}

impl ReportSettings {
    pub(super) fn run(self) -> RunPlan {
        let Self { seconds, exit_code, failing_worker, silent, .. } = self;
        RunPlan { seconds, exit_code, failing_worker, silent }
    }

    pub(super) fn setup(self) -> RunPlan {
        RunPlan { seconds: self.setup_seconds, exit_code: self.setup_exit_code, ..RunPlan::default() }
    }
}

/// How one script goes.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct RunPlan {
    /// From its start until it exits.
    pub seconds: f64,
    pub exit_code: u8,
    /// If set, only this worker exits, and the others hang.
    pub failing_worker: Option<WorkerIndex>,
    /// It prints nothing after its start.
    pub silent: bool,
}

/// One of a request's VMs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct WorkerIndex {
    #[serde(default)]
    pub slice: usize,
    pub worker: u64,
}

/// Who every caller is, and what it may do.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct IamSettings {
    /// The user that any token belongs to.
    pub email: Option<String>,
    pub missing_permissions: BTreeSet<String>,
    /// The service accounts that it may act as. Unset means all.
    pub usable_accounts: Option<BTreeSet<String>>,
}

/// How long things take.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Seconds {
    pub call: f64,
    pub creating: f64,
    pub accepted: f64,
    pub provisioning: f64,
    /// From ACTIVE, or a reset, until the nodes are READY.
    pub booting: f64,
    /// From the boot of a request's first host until that of its last.
    pub boot_spread: f64,
    pub patching: f64,
    pub suspending: f64,
    pub deleting: f64,
}

impl Default for Seconds {
    fn default() -> Self {
        Self {
            call: 0.0,
            creating: 0.2,
            accepted: 1.0,
            provisioning: 1.5,
            booting: 0.3,
            boot_spread: 0.0,
            patching: 0.1,
            suspending: 1.0,
            deleting: 0.5,
        }
    }
}

/// Behaviour of the real service that is unknown or disputed.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
#[expect(clippy::struct_excessive_bools, reason = "independent switches")]
pub struct OpenQuestions {
    pub max_page_size: usize,
    pub max_id_length: usize,
    pub operations_kept_seconds: f64,
    pub request_ids_kept_seconds: f64,
    pub force_deletes_provisioning: bool,
    /// CREATING, SUSPENDING and DELETING.
    pub force_deletes_in_motion: bool,
    pub refuses_in_operation: bool,
    pub failed_create_leaves_resource: bool,
    pub shows_labels_when_active: bool,
    pub shows_state_data: bool,
    pub run_end_initiator: Initiator,
    pub expiry_error: Failure,
    /// Whether `getGuestAttributes` shows namespaces other than those of Google's agent.
    pub shows_custom_guest_attributes: bool,
    pub when_no_guest_attributes: WhenNoGuestAttributes,
    /// Whether `getGuestAttributes` uses up a VM's own limit on queries.
    pub outside_reads_count: bool,
    /// Whether a queued resource shows its nodes' metadata as patched, or as it was asked for.
    pub request_shows_patches: bool,
    pub replaced_slice_keeps_metadata: bool,
    pub shows_node_labels: bool,
}

/// What `getGuestAttributes` gives for a worker that has nothing at the path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum WhenNoGuestAttributes {
    EmptyEntry,
    /// The entries of later workers move up.
    NoEntry,
    /// The whole call gets a 404.
    NotFound,
}

impl Default for OpenQuestions {
    fn default() -> Self {
        Self {
            max_page_size: 100,
            max_id_length: 63,
            operations_kept_seconds: 3600.0,
            request_ids_kept_seconds: 3600.0,
            force_deletes_provisioning: false,
            force_deletes_in_motion: false,
            refuses_in_operation: false,
            failed_create_leaves_resource: false,
            shows_labels_when_active: true,
            shows_state_data: true,
            run_end_initiator: Initiator::Service,
            expiry_error: Failure::new(4, "The request was not fulfilled while it was valid"),
            shows_custom_guest_attributes: true,
            when_no_guest_attributes: WhenNoGuestAttributes::EmptyEntry,
            outside_reads_count: false,
            request_shows_patches: false,
            replaced_slice_keeps_metadata: true,
            shows_node_labels: true,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Initiator {
    User,
    Service,
}

/// An error with a gRPC code.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Failure {
    pub code: i32,
    pub message: String,
}

impl Failure {
    pub fn new(code: i32, message: impl Into<String>) -> Self {
        Self { code, message: message.into() }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct ZoneSettings {
    /// Shared by all projects. Unset means no limit, here and below.
    pub capacity_chips: Option<u64>,
    /// What spot and best-effort requests may fill the zone up to, if that is less.
    pub spot_capacity_chips: Option<u64>,
    pub when_full: WhenFull,
    /// For each project and family, and for preemptible and other requests apart. Dead requests count until they
    /// are deleted.
    pub quota_chips: Option<u64>,
    /// In place of that, for spot and best-effort requests.
    pub spot_quota_chips: Option<u64>,
    /// In place of both, by family, such as `v6e`.
    pub family_quotas: BTreeMap<String, FamilyQuota>,
    /// For each project.
    pub quota_requests: Option<u64>,
    pub hold_provisioning: bool,
    /// Answer as for a zone that does not exist.
    pub unknown: bool,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct FamilyQuota {
    pub on_demand: Option<u64>,
    pub spot: Option<u64>,
    /// A quota apart for slices of one host, in either tier, as v5e has for serving.
    pub single_host: Option<u64>,
}

impl ZoneSettings {
    pub fn chip_quota(&self, family: &str, preemptible: bool) -> Option<u64> {
        let of_family = self.family_quotas.get(family).copied().unwrap_or_default();
        let own = if preemptible { of_family.spot.or(self.spot_quota_chips) } else { of_family.on_demand };
        own.or(self.quota_chips)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum WhenFull {
    #[default]
    Wait,
    Fail,
    FailOperation,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Denial {
    Permission,
    ServiceDisabled,
    Billing,
}

impl Settings {
    pub fn zone(&self, name: &str) -> ZoneSettings {
        self.zones.get(name).or_else(|| self.zones.get("*")).cloned().unwrap_or_default()
    }
}
