//! Passing the set's `tpuq.dev/reset` on to its children, each of which reboots once for each value.

use std::sync::Arc;

use super::{ChildAction, Replicas};
use crate::{
    api::{set::QueuedResourceSet, set_status::SetStatus},
    set::child::{Child, reset_digest},
};

/// Earlier releases ignored the annotation on a set, so a value that is there at first sight asks for nothing.
pub fn pass_on(set: &QueuedResourceSet, replicas: &Replicas, status: &mut SetStatus) -> Vec<ChildAction> {
    let value = reset_digest(set);
    let initial = status.initial_reset.get_or_insert_with(|| value.clone().unwrap_or_else(|| "none".into()));
    let Some(value) = value.filter(|value| value != initial) else { return vec![] };
    let lacks_it = |child: &Arc<Child>| child.is_live() && child.reset.as_ref() != Some(&value);
    let children = replicas.values().flat_map(super::Replica::wanted_children).filter(lacks_it);
    children.map(|child| ChildAction::Reset(child, value.clone())).collect()
}
