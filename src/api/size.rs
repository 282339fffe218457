//! How much status an object has room for. One that etcd will not take would freeze the object as it was.

use std::collections::BTreeMap;

use kube::{Resource, ResourceExt};
use serde::Serialize;

use super::CHILD_ANNOTATIONS;

/// etcd takes 1.5 MiB by default. The rest is for `managedFields`, conditions and messages.
const OBJECT_LIMIT: usize = 1_450_000;
/// Client-side apply keeps a copy of the manifest in an annotation, which the cache leaves out.
const ANNOTATIONS_LIMIT: usize = 256 * 1024;
/// Only ever in the cache: how many bytes of other annotations the stored object has.
const DROPPED_ANNOTATION: &str = "tpuq.dev/dropped-bytes";

/// As the API server stores it, which writes each of `<`, `>` and `&` as six bytes.
pub fn json_size(value: &impl Serialize) -> usize {
    let bytes = serde_json::to_vec(value).unwrap_or_default();
    bytes.len() + 5 * bytes.iter().filter(|byte| b"<>&".contains(byte)).count()
}

/// In bytes.
pub fn room_for_status(object: &impl Resource, spec: &impl Serialize) -> usize {
    let spec = json_size(spec);
    let copy = if spec <= ANNOTATIONS_LIMIT { spec } else { 0 };
    let dropped = object.annotations().get(DROPPED_ANNOTATION).and_then(|bytes| bytes.parse().ok()).unwrap_or(0);
    OBJECT_LIMIT.saturating_sub(spec + copy + json_size(object.meta())).saturating_sub(dropped)
}

/// Drops the annotations of a child that tpuq does not read, and keeps their size for [`room_for_status`].
pub fn drop_foreign_annotations(annotations: &mut BTreeMap<String, String>) {
    let foreign: BTreeMap<_, _> =
        annotations.extract_if(.., |key, _| !CHILD_ANNOTATIONS.contains(&key.as_str())).collect();
    if !foreign.is_empty() {
        annotations.insert(DROPPED_ANNOTATION.into(), json_size(&foreign).to_string());
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::ConfigMap;

    use super::*;

    #[test]
    fn an_annotation_that_the_cache_drops_still_takes_room() {
        let mut object = ConfigMap::default();
        object.annotations_mut().insert("tpuq.dev/note".into(), "x".repeat(60_000));
        let room = room_for_status(&object, &());
        drop_foreign_annotations(object.annotations_mut());
        assert!(json_size(&object) < 1000 && room_for_status(&object, &()).abs_diff(room) < 100);
    }
}
