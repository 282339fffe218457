//! Which of the requests that no object holds a person should hear of.

use super::identity::{Mark, mark_of};
use crate::{
    api::names::Installation,
    cloud::wire::{RemoteResource, RequestState},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Orphan {
    /// This installation made it, and it bills or may come to.
    Live,
    /// It holds quota, whoever made it.
    Dead,
}

impl Orphan {
    /// `remote` is a request that no object holds.
    pub fn of(remote: &RemoteResource, installation: &Installation) -> Option<Self> {
        match remote.state() {
            state if state.is_dead() => Some(Self::Dead),
            RequestState::Deleting => None,
            _ => (mark_of(remote, installation) == Mark::Ours).then_some(Self::Live),
        }
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Live => "live",
            Self::Dead => "dead",
        }
    }
}
