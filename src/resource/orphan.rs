//! Which of the requests that no object holds a person should hear of.

use super::identity::{Marked, marked};
use crate::{
    api::names::Installation,
    cloud::wire::{Found, State},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Orphan {
    /// This installation made it, and it bills or may come to.
    Live,
    /// It holds quota, whoever made it.
    Dead,
}

impl Orphan {
    /// `found` is a request that no object holds.
    pub fn of(found: &Found, installation: &Installation) -> Option<Self> {
        match found.state() {
            state if state.is_dead() => Some(Self::Dead),
            State::Deleting => None,
            _ => (marked(found, installation) == Marked::Ours).then_some(Self::Live),
        }
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Live => "live",
            Self::Dead => "dead",
        }
    }
}
