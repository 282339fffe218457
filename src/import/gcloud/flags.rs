//! The flags of `gcloud [alpha] compute tpus queued-resources create` and `tpu-vm create`, as of version 588.

use clap::{Args, Parser};

use super::values::{Dictionary, ListValue, TimeValue, dictionary, duration, list, time};
use crate::{
    api::{
        names::{CloudId, Project, Zone},
        time::DurationSpec,
    },
    import::Notes,
};

/// `queued-resources create`.
#[derive(Parser, Default)]
#[command(no_binary_name = true, disable_help_flag = true, args_override_self = true)]
pub struct CreateFlags {
    #[command(flatten)]
    pub target: TargetFlags,
    #[arg(long, conflicts_with = "node_count")]
    pub node_id: Option<CloudId>,
    #[arg(long)]
    pub node_count: Option<i32>,
    #[arg(long, requires = "node_count", conflicts_with = "node_id")]
    pub node_prefix: Option<CloudId>,
    #[arg(long, requires = "node_count", conflicts_with = "node_id")]
    pub workload_type: Option<String>,
    #[command(flatten)]
    pub tier: TierFlags,
    #[command(flatten)]
    pub window: WindowFlags,
    #[command(flatten)]
    pub node: NodeFlags,
    #[arg(long)]
    pub runtime_version: String,
    #[arg(long, value_parser = dictionary, conflicts_with_all = ["network", "subnetwork", "internal_ips"])]
    pub network_config: Vec<Dictionary>,
    #[arg(long, value_parser = duration)]
    pub max_run_duration: Option<DurationSpec>,
    /// Only `tpu-vm create` has a flag for this.
    #[arg(skip)]
    pub queue_count: Option<i32>,
    /// Only `tpu-vm create` has a flag for this.
    #[arg(skip)]
    pub image: Option<String>,
}

/// `tpu-vm create`, which makes a node without a queue.
#[derive(Parser)]
#[command(no_binary_name = true, disable_help_flag = true, args_override_self = true)]
pub struct VmCreateFlags {
    #[command(flatten)]
    target: TargetFlags,
    #[command(flatten)]
    node: NodeFlags,
    #[arg(long)]
    version: String,
    #[arg(long)]
    queue_count: Option<i32>,
    #[arg(long)]
    image: Option<String>,
    #[arg(long)]
    spot: bool,
    #[arg(long)]
    preemptible: bool,
    #[arg(long)]
    reserved: bool,
    #[arg(long)]
    reservation: Option<String>,
    #[arg(long)]
    provisioning_model: Option<String>,
}

#[derive(Args, Default)]
pub struct TargetFlags {
    /// The arguments that are not flags: the command's own words, and then the ID.
    pub words: Vec<String>,
    #[arg(long)]
    pub project: Option<Project>,
    #[arg(long)]
    pub zone: Option<Zone>,
}

#[derive(Args, Default)]
#[expect(clippy::struct_excessive_bools, reason = "gcloud's flags")]
pub struct TierFlags {
    #[arg(long)]
    pub spot: bool,
    #[arg(long)]
    pub best_effort: bool,
    #[arg(long)]
    pub guaranteed: bool,
    #[arg(long)]
    pub reserved: bool,
    #[arg(long, value_parser = duration)]
    pub min_duration: Option<DurationSpec>,
    #[arg(long)]
    pub provisioning_model: Option<String>,
    #[arg(long, group = "source")]
    pub reservation: Option<String>,
    #[arg(long, group = "source")]
    pub reservation_host_project: Option<String>,
    #[arg(long, group = "source")]
    pub reservation_host_folder: Option<String>,
    #[arg(long, group = "source")]
    pub reservation_host_organization: Option<String>,
}

#[derive(Args, Default)]
#[expect(clippy::struct_field_names, reason = "gcloud's flags")]
pub struct WindowFlags {
    #[arg(long, value_parser = duration, conflicts_with = "valid_after_time")]
    pub valid_after_duration: Option<DurationSpec>,
    #[arg(long, value_parser = time)]
    pub valid_after_time: Option<TimeValue>,
    #[arg(long, value_parser = duration, conflicts_with = "valid_until_time")]
    pub valid_until_duration: Option<DurationSpec>,
    #[arg(long, value_parser = time)]
    pub valid_until_time: Option<TimeValue>,
}

#[derive(Args, Default)]
pub struct NodeFlags {
    #[arg(long, conflicts_with_all = ["type", "topology"])]
    pub accelerator_type: Option<String>,
    #[arg(long, requires = "topology")]
    pub r#type: Option<String>,
    #[arg(long, requires = "type")]
    pub topology: Option<String>,
    #[arg(long)]
    pub description: Option<String>,
    #[arg(long)]
    pub network: Option<String>,
    #[arg(long)]
    pub subnetwork: Option<String>,
    #[arg(long)]
    pub internal_ips: bool,
    #[arg(long)]
    pub range: Option<String>,
    #[arg(long)]
    pub service_account: Option<String>,
    #[arg(long, value_parser = list)]
    pub scopes: Option<ListValue>,
    #[arg(long, value_parser = list)]
    pub tags: Option<ListValue>,
    #[arg(long, value_parser = dictionary)]
    pub labels: Option<Dictionary>,
    #[arg(long, value_parser = dictionary)]
    pub metadata: Option<Dictionary>,
    #[arg(long, value_parser = dictionary)]
    pub metadata_from_file: Option<Dictionary>,
    #[arg(long, value_parser = dictionary)]
    pub data_disk: Vec<Dictionary>,
    #[arg(long, value_parser = dictionary)]
    pub boot_disk: Option<Dictionary>,
    #[arg(long)]
    pub shielded_secure_boot: bool,
    #[arg(long)]
    pub autocheckpoint_enabled: bool,
}

impl VmCreateFlags {
    /// The flags of the `queued-resources create` that asks for the same TPU.
    pub fn into_queued(self, notes: &mut Notes) -> CreateFlags {
        notes.push("tpu-vm create fails when no TPU is free; this waits in Google's queue for the same TPU".into());
        let mut node = self.node;
        if node.accelerator_type.is_none() && node.r#type.is_none() {
            notes.push("no accelerator is named, so this is gcloud's default: v2-8".into());
            node.accelerator_type = Some("v2-8".into());
        }
        let is_spot =
            self.spot || self.provisioning_model.as_ref().is_some_and(|model| model.eq_ignore_ascii_case("spot"));
        let best_effort = self.preemptible && !is_spot;
        if best_effort {
            notes.push("--preemptible is written as bestEffort, which is the queue's name for that tier".into());
        }
        let tier = TierFlags {
            spot: self.spot,
            best_effort,
            reserved: self.reserved,
            reservation: self.reservation,
            provisioning_model: self.provisioning_model,
            ..TierFlags::default()
        };
        CreateFlags {
            target: self.target,
            tier,
            node,
            runtime_version: self.version,
            queue_count: self.queue_count,
            image: self.image,
            ..CreateFlags::default()
        }
    }
}
