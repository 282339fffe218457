//! Where an object is in its life. This is the only place that works that out from the stored fields.

use crate::api::{
    has_finalizer, is_deleting,
    resource::{Management, QueuedResource},
    status::Status,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// It may come to own a request, and has no finalizer yet.
    New,
    /// It makes its own request, and has not recorded one.
    Acquiring,
    /// It wants a request that is there already, and does not own it yet.
    Adopting,
    /// It reports on a request that it does not own.
    Observing,
    /// It owns a request that has not ended.
    Tracking,
    /// Its request has ended or it is being deleted, and something may be left in the cloud.
    Releasing,
    /// It has nothing more to do with the cloud.
    Done,
}

impl Stage {
    pub fn of(object: &QueuedResource, status: &Status) -> Self {
        let deleting = is_deleting(object);
        let owner = is_owner(object, status);
        let leaves_the_request = object.spec.retains() || !owner || !has_finalizer(object);
        if status.release_time.is_some() || (deleting && leaves_the_request) {
            Self::Done
        } else if object.spec.management() == Management::Observe {
            Self::Observing
        } else if !has_finalizer(object) {
            Self::New
        } else if !owner {
            Self::Adopting
        } else if deleting || status.has_ended() {
            Self::Releasing
        } else if status.name.is_some() {
            Self::Tracking
        } else {
            Self::Acquiring
        }
    }
}

/// Whether the object may change its request. An edit to `Adopt` is only a wish until status records it.
pub fn is_owner(object: &QueuedResource, status: &Status) -> bool {
    match object.spec.management() {
        Management::Create => true,
        Management::Adopt => status.management == Some(Management::Adopt),
        Management::Observe => false,
    }
}
