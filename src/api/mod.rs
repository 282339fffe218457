//! The Kubernetes kinds: types, conditions and validation rules. No I/O.

pub mod assignment;
pub mod bucket;
pub mod chips;
pub mod cloud_id;
pub mod conditions;
pub mod crd;
pub mod entries;
pub mod event;
pub mod eviction;
pub mod interned;
pub mod job_mark;
pub mod key;
pub mod lenient;
pub mod limits;
pub mod names;
pub mod node;
pub mod parent;
pub mod pool;
pub mod problem;
pub mod publish;
pub mod quota;
pub mod reason;
pub mod request;
pub mod resource;
mod rules;
pub mod run;
pub mod run_status;
pub mod script;
pub mod set;
pub mod set_status;
pub mod set_template;
pub mod set_view;
pub mod size;
pub mod status;
pub mod sweep;
pub mod time;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use sha2::{Digest, Sha256};

/// Keeps an object until what it holds is confirmed gone.
pub const FINALIZER: &str = "tpuq.dev/release";
/// On the children of a set: its name, and the replica's number.
pub const SET_LABEL: &str = "tpuq.dev/set";
pub const REPLICA_LABEL: &str = "tpuq.dev/replica";
/// In the node metadata of a set's child: the set's name.
pub const PARENT_METADATA_KEY: &str = "tpuq-parent";
/// Recovery believes these, so a value that a spec gives them is never sent.
pub const OPERATOR_METADATA_KEYS: [&str; 2] = [PARENT_METADATA_KEY, AGENT_METADATA_KEY];
/// In the node metadata of a TPU that boots the agent, so that a list can tell without the start-up script.
pub const AGENT_METADATA_KEY: &str = "tpuq-agent";
/// On the Runs of a sweep: its name.
pub const SWEEP_LABEL: &str = "tpuq.dev/sweep";
/// On the Runs of a sweep that no set makes: how many it has in all.
pub const SWEEP_SIZE_ANNOTATION: &str = "tpuq.dev/sweep-size";
/// Each new value starts a finished Run again, or lets a pool try again what has stopped it.
pub const RETRY_ANNOTATION: &str = "tpuq.dev/retry";
/// Each new value reboots the VMs once.
pub const RESET_ANNOTATION: &str = "tpuq.dev/reset";
/// The same, as a set passes its own on to its children.
pub const SET_RESET_ANNOTATION: &str = "tpuq.dev/set-reset";
/// On a set's child that takes over a request which is there already: that request's `createTime`. It never makes one.
pub const TAKES_OVER_ANNOTATION: &str = "tpuq.dev/takes-over";
/// On a set's child: a digest of the template and placements that it was made from.
pub const REVISION_ANNOTATION: &str = "tpuq.dev/revision";
/// Says why a child was made, so that a fallback stays known as one if the set's status is lost.
pub const ORIGIN_ANNOTATION: &str = "tpuq.dev/origin";
/// On a child that its set found without an owner, as after a restore. It may have a request that its status does not show.
pub const TAKEN_BACK_ANNOTATION: &str = "tpuq.dev/taken-back";
/// On a child that adopts a request of an earlier set of its name: whether work on that TPU may end by deleting it.
pub const RECOVERED_ANNOTATION: &str = "tpuq.dev/recovered-with-script";
/// On a child: `true` while it has `deletionPolicy: Retain` only because its set has, and `false` once the set has taken that back.
pub const RETAINED_ANNOTATION: &str = "tpuq.dev/retained-by-set";
/// On a child: its set's time limits, as JSON. They hold if the child is orphaned.
pub const SET_LIMITS_ANNOTATION: &str = "tpuq.dev/set-limits";
/// On a set: with the value `true`, it asks for TPUs even while requests that are named like its own cannot be proven.
pub const IGNORE_LEFTOVERS_ANNOTATION: &str = "tpuq.dev/ignore-leftovers";
/// On a child with a script of its own: the beginning of the ID of the entry that it runs.
pub const PARAMETERS_ANNOTATION: &str = "tpuq.dev/parameters";
/// All that the operator reads on a set's child. Its cache drops any other.
pub const CHILD_ANNOTATIONS: [&str; 10] = [
    SET_LIMITS_ANNOTATION,
    RESET_ANNOTATION,
    SET_RESET_ANNOTATION,
    TAKES_OVER_ANNOTATION,
    REVISION_ANNOTATION,
    ORIGIN_ANNOTATION,
    TAKEN_BACK_ANNOTATION,
    RECOVERED_ANNOTATION,
    RETAINED_ANNOTATION,
    PARAMETERS_ANNOTATION,
];

/// Whether the object carries our finalizer.
pub fn has_finalizer(object: &impl kube::ResourceExt) -> bool {
    object.finalizers().iter().any(|finalizer| finalizer == FINALIZER)
}

/// A digest of the object's request for a retry.
pub fn retry_request(object: &impl kube::ResourceExt) -> Option<String> {
    Some(digest(object.annotations().get(RETRY_ANNOTATION)?, 12))
}

/// How a command in a message names the object.
pub fn as_argument(kind: &str, object: &impl kube::ResourceExt) -> String {
    format!("{kind}/{} -n {}", object.name_any(), object.namespace().unwrap_or_default())
}

pub fn is_deleting(object: &impl kube::Resource) -> bool {
    object.meta().deletion_timestamp.is_some()
}

/// Makes a foreground deletion of the owner wait for this dependent.
pub fn block_owner_deletion(owner: OwnerReference) -> OwnerReference {
    OwnerReference { block_owner_deletion: Some(true), ..owner }
}

pub const ALPHABET: &[u8; 32] = b"abcdefghijklmnopqrstuvwxyz234567";

/// Up to 32 characters, each from five bits of one byte of the SHA-256.
pub fn digest(text: &str, length: usize) -> String {
    Sha256::digest(text).iter().take(length).map(|byte| char::from(ALPHABET[usize::from(byte % 32)])).collect()
}
