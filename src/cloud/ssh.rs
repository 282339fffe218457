//! The gcloud command that opens SSH to a node.

use crate::api::names::{Project, Zone};

pub const TUNNEL_FLAG: &str = "--tunnel-through-iap";

/// gcloud's arguments. Without a public address a node needs a tunnel, and only gcloud's alpha track has that flag.
pub fn gcloud_arguments(node: &str, project: &Project, zone: &Zone, tunnels: bool) -> Vec<String> {
    let mut arguments = Vec::from(["compute", "tpus", "tpu-vm", "ssh", node].map(String::from));
    arguments.extend([format!("--zone={zone}"), format!("--project={project}")]);
    if tunnels {
        arguments.insert(0, "alpha".into());
        arguments.push(TUNNEL_FLAG.into());
    }
    arguments
}
