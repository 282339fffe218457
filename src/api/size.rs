//! How much status an object has room for. One that etcd will not take would freeze the object as it was.

use kube::Resource;
use serde::Serialize;

/// etcd takes 1.5 MiB by default. The rest is for `managedFields`, conditions and messages.
const OBJECT_LIMIT: usize = 1_450_000;
/// Client-side apply keeps a copy of the manifest in an annotation, which the cache leaves out.
const ANNOTATIONS_LIMIT: usize = 256 * 1024;

pub fn json_size(value: &impl Serialize) -> usize {
    serde_json::to_vec(value).map_or(0, |bytes| bytes.len())
}

/// In bytes.
pub fn room_for_status(object: &impl Resource, spec: &impl Serialize) -> usize {
    let spec = json_size(spec);
    let copy = if spec <= ANNOTATIONS_LIMIT { spec } else { 0 };
    OBJECT_LIMIT.saturating_sub(spec + copy + json_size(object.meta()))
}
