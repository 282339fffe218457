//! No TPU is given up on a status that this leader has not confirmed with Google, or while a create may be on its way.
//!
//! A step that depends on how far a child has come asks here first. If the answer is no, a reading has been asked for,
//! and the step is tried again soon.

use std::sync::Arc;

use jiff::Timestamp;

use super::{SetInputs, effects::Effects};
use crate::{admission::readings::Freshness, set::child::Child};

/// Whether the child's status is known to have been true at this time, or later.
pub fn since(inputs: &SetInputs, child: &Child, time: Timestamp, effects: &mut Effects) -> bool {
    let is_confirmed = match inputs.freshness(child) {
        _ if !child.may_have_a_live_request() => true,
        // That a child has no request stays true until it sends a create, which revokes the reading.
        Freshness::Read(reading) => reading.at >= time || !child.is_accepted(),
        Freshness::Unread | Freshness::Failing => false,
    };
    if !is_confirmed {
        effects.ask_for_reading(child, time);
    }
    is_confirmed
}

/// It asks for all that are missing at once.
pub fn all_since(inputs: &SetInputs, children: &[Arc<Child>], time: Timestamp, effects: &mut Effects) -> bool {
    children.iter().filter(|child| !since(inputs, child, time, effects)).count() == 0
}

pub fn by_this_leader(inputs: &SetInputs, child: &Child, effects: &mut Effects) -> bool {
    since(inputs, child, inputs.policy.leader_since, effects)
}

/// Whether nothing would be lost with the child.
pub fn has_no_request(inputs: &SetInputs, child: &Child, effects: &mut Effects) -> bool {
    !child.is_accepted() && by_this_leader(inputs, child, effects)
}
