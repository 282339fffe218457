//! The scripts on a TPU that has an agent, one assignment at a time.
//!
//! An assignment is stored, sent, and followed until it has an end and is *clear*: until nothing of it can be running.
//! Only then may its Run go elsewhere, or the TPU take another.

mod assign;
mod calls;
mod ending;
mod failure;
mod fitness;
mod own;
mod progress;
mod wind_up;
mod workers;

use jiff::Timestamp;

pub use self::{
    assign::{await_closed_attempt, forget_a_backups_work},
    calls::read_last_reports,
    own::{awaits_last_read, kept_until, read_before_limit},
    wind_up::{on_released, wind_up},
};
use super::{inputs::Inputs, step::Step};
use crate::api::{
    status::Status,
    time::{after, earliest},
};

/// How long a script gets to start or to stop, and an idle TPU to recover: ten minutes by default.
const POLLS_OF_PATIENCE: i32 = 60;

/// Takes in the reports that have been read. What has become of the request since cannot undo a success.
pub fn record_reports(inputs: &Inputs, status: &mut Status) -> Option<Step> {
    if !inputs.object.spec.has_agent() {
        return None;
    }
    assign::take_up(inputs, status);
    ending::record_reports(inputs, status);
    own::conclude(inputs, status)
}

/// For a TPU with an agent, whose request is ACTIVE.
pub fn follow(inputs: &Inputs, status: &mut Status) -> Step {
    // The nodes may only now have become known.
    assign::take_up(inputs, status);
    if inputs.observations.reports_read
        && progress::silence(inputs, status).is_some()
        && let Some(read) = read_last_reports(inputs, status)
    {
        return read;
    }
    progress::update_warning(inputs, status);
    let step = failure::confirm(inputs, status).or_else(|| ending::stop_if_due(inputs, status));
    ending::record_reports(inputs, status);
    if let Some(step) = own::conclude(inputs, status).or_else(|| fitness::give_back_if_unfit(inputs, status)) {
        return step;
    }
    assign::update_idle(inputs, status);
    let step = step.or_else(|| assign::next(inputs, status));
    own::show_progress(inputs, status);
    step.unwrap_or_else(|| {
        let next_check = earliest([failure::next_check(inputs, status), ending::next_limit(inputs, status)]);
        calls::next(inputs, status, next_check)
    })
}

/// When the wait for something that began at this time is over. Time without a leader does not count.
fn due_at(inputs: &Inputs, since: Timestamp, polls: i32) -> Timestamp {
    after(since.max(inputs.policy.leader_since), inputs.policy.poll_interval * polls)
}

fn is_overdue(inputs: &Inputs, since: Timestamp, polls: i32) -> bool {
    due_at(inputs, since, polls) <= inputs.now
}
