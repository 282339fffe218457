//! The input fields of Google's `Node`: one slice.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

/// Google's limit for one value, in bytes.
pub const LONGEST_METADATA: usize = 256 * 1024;

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Node {
    /// The generation and size of the slice, such as v6e-16. Set this or acceleratorConfig.
    #[schemars(length(min = 1, max = 63))]
    pub accelerator_type: Option<String>,
    /// The generation and shape of the slice. Set this or acceleratorType.
    pub accelerator_config: Option<AcceleratorConfig>,
    /// The software image of the VMs, such as v2-alpha-tpuv6e. Required.
    #[schemars(length(min = 1, max = 128))]
    pub runtime_version: Option<String>,
    /// A note for people, shown in Google's console.
    #[schemars(length(max = 512))]
    pub description: Option<String>,
    /// The network interface of each VM. Set this or networkConfigs.
    pub network_config: Option<NetworkConfig>,
    /// Several network interfaces for each VM. Set this or networkConfig.
    #[schemars(length(max = 16))]
    pub network_configs: Option<Vec<NetworkConfig>>,
    /// An unused /29 range from which the slice takes its address.
    #[schemars(length(max = 64))]
    pub cidr_block: Option<String>,
    /// The identity that code on the VMs runs as. Google's default is the project's Compute Engine
    /// account.
    pub service_account: Option<ServiceAccount>,
    /// Passed on to Google. It names no tier, and must agree with the one that the request names.
    pub scheduling_config: Option<SchedulingConfig>,
    /// Shielded VM settings.
    pub shielded_instance_config: Option<ShieldedInstanceConfig>,
    /// Settings for each VM's boot disk.
    pub boot_disk_config: Option<BootDiskConfig>,
    /// Existing disks to attach.
    #[schemars(length(max = 128))]
    pub data_disks: Option<Vec<AttachedDisk>>,
    /// Let the workload save a checkpoint before maintenance.
    pub autocheckpoint_enabled: Option<bool>,
    /// Passed on to Google, whose schema takes it as input. The real health is in status.nodes.
    pub health: Option<Health>,
    /// Google Cloud labels. tpuq adds four of its own, which start with `tpuq-`.
    #[schemars(extend("maxProperties" = 60, "additionalProperties" = {"type": "string", "maxLength": 63}))]
    pub labels: Option<BTreeMap<String, String>>,
    /// Network tags, which firewall rules select on.
    #[schemars(length(max = 64), inner(length(max = 63)))]
    pub tags: Option<Vec<String>>,
    /// VM metadata, such as startup-script. A value near the limit needs `kubectl apply --server-side`.
    #[schemars(extend("maxProperties" = 128, "additionalProperties" = {"type": "string", "maxLength": 262_144}))]
    pub metadata: Option<BTreeMap<String, String>>,
    /// VM metadata from ConfigMaps and Secrets in this namespace, read when the request is made.
    #[schemars(length(max = 32), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["key"]))]
    pub metadata_from: Option<Vec<MetadataSource>>,
}

#[derive(Clone, Debug, PartialEq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct AcceleratorConfig {
    /// The generation, such as V4, V5LITE_POD, V5P or V6E.
    #[schemars(length(min = 1, max = 32))]
    pub r#type: String,
    /// The arrangement of the chips, such as 2x2x4.
    #[schemars(length(min = 1, max = 32))]
    pub topology: String,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NetworkConfig {
    /// The VPC network, by name or path. Google's default is `default`.
    #[schemars(length(max = 512))]
    pub network: Option<String>,
    /// The subnetwork, by name or path. Google's default is `default`.
    #[schemars(length(max = 512))]
    pub subnetwork: Option<String>,
    /// Give each VM a public address. Off unless set, though gcloud turns it on. Without it, the
    /// subnetwork needs Private Google Access.
    pub enable_external_ips: Option<bool>,
    /// Let the VMs route packets that are not their own.
    pub can_ip_forward: Option<bool>,
    /// How many queues the interface has.
    #[schemars(range(min = 0, max = 1024))]
    pub queue_count: Option<i32>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct ServiceAccount {
    /// The account's address.
    #[schemars(length(max = 256))]
    pub email: Option<String>,
    /// OAuth scopes that narrow what the VMs may call. Google's default is all of them.
    #[schemars(length(max = 64), inner(length(max = 256)))]
    pub scope: Option<Vec<String>>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SchedulingConfig {
    /// May be true only in the spot and best-effort tiers.
    pub preemptible: Option<bool>,
    /// May be true only in the spot tier.
    pub spot: Option<bool>,
    /// May be true only with a reservation.
    pub reserved: Option<bool>,
    /// The request's tier again, for the node.
    pub provisioning_model: Option<NodeProvisioningModel>,
    /// The reservation that the node takes from. Only in the reserved tier.
    #[schemars(length(min = 1, max = 512))]
    pub reservation_name: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum NodeProvisioningModel {
    Standard,
    Spot,
    ReservationBound,
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ShieldedInstanceConfig {
    /// Boot only signed software.
    pub enable_secure_boot: Option<bool>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BootDiskConfig {
    /// Encrypt the disk with a key of your own.
    pub customer_encryption_key: Option<CustomerEncryptionKey>,
    /// The size in GB, no smaller than the image.
    #[schemars(range(min = 0, max = 1_000_000_000))]
    pub disk_size_gb: Option<i64>,
    /// Create the disk in confidential mode.
    pub enable_confidential_compute: Option<bool>,
    /// I/O operations a second to pay for.
    #[schemars(range(min = 0, max = 1_000_000_000))]
    pub provisioned_iops: Option<i64>,
    /// MB a second to pay for.
    #[schemars(range(min = 0, max = 1_000_000_000))]
    pub provisioned_throughput: Option<i64>,
    /// Boot from this image, not the runtime version's: projects/PROJECT/global/images/NAME.
    #[schemars(length(max = 512))]
    pub source_image: Option<String>,
    /// The path or URL of the storage pool that holds the disk.
    #[schemars(length(max = 512))]
    pub storage_pool: Option<String>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CustomerEncryptionKey {
    /// A Cloud KMS key: projects/PROJECT/locations/REGION/keyRings/RING/cryptoKeys/KEY.
    #[schemars(length(max = 512))]
    pub kms_key_name: Option<String>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AttachedDisk {
    /// The disk: projects/PROJECT/zones/ZONE/disks/NAME.
    #[schemars(length(min = 1, max = 512))]
    pub source_disk: String,
    /// Google's default is READ_WRITE.
    pub mode: Option<DiskMode>,
    /// Attach the disk to these workers only.
    #[schemars(length(max = 4096), inner(length(max = 16)))]
    pub worker_ids: Option<Vec<String>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum DiskMode {
    ReadWrite,
    ReadOnly,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum Health {
    Healthy,
    Timeout,
    UnhealthyTensorflow,
    UnhealthyMaintenance,
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MetadataSource {
    /// The metadata key to fill, such as startup-script.
    #[schemars(length(min = 1, max = 128))]
    pub key: String,
    /// Take the value from a ConfigMap.
    pub config_map_key_ref: Option<KeyRef>,
    /// Take the value from a Secret. Whoever can read the TPU in Google Cloud can then read the value.
    pub secret_key_ref: Option<KeyRef>,
}

#[derive(Clone, Debug, PartialEq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct KeyRef {
    /// The name of the object, in this namespace.
    #[schemars(length(max = 253))]
    pub name: String,
    /// The key within it.
    #[schemars(length(min = 1, max = 253))]
    pub key: String,
}

impl Node {
    pub fn has_startup_script(&self) -> bool {
        let sourced = self.metadata_from.iter().flatten().map(|source| &source.key);
        let mut keys = self
            .metadata
            .iter()
            .flatten()
            .filter(|(_, value)| !value.trim().is_empty())
            .map(|(key, _)| key)
            .chain(sourced);
        keys.any(|key| key == "startup-script" || key == "startup-script-url")
    }

    /// The accelerator as people say it: `v6e-16`, or `v4-2x2x4` for a topology.
    pub fn accelerator(&self) -> Option<String> {
        self.accelerator_type.clone().or_else(|| {
            let config = self.accelerator_config.as_ref()?;
            Some(format!("{}-{}", config.r#type.to_lowercase().replace('_', ""), config.topology))
        })
    }
}
