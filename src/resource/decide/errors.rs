//! When an error of Google's is worth a write.

use super::inputs::Inputs;
use crate::{
    api::{conditions::Condition, reason::Reason},
    cloud::error::CloudError,
};

/// How often in a row an error must come to replace another in status.
const REPEATS_TO_REPORT: u32 = 3;

/// Whether `error` should replace what the condition shows. Errors that take turns must not cause a write each.
pub fn is_news(inputs: &Inputs, shown: Option<&Condition>, error: &CloudError) -> bool {
    let Some(shown) = shown.map(|condition| &condition.reason).filter(|reason| reason.is_cloud_error()) else {
        return true;
    };
    if error.is_passing() && *shown == error.reason() {
        return false;
    }
    let shown_clears_by_itself = matches!(shown, Reason::CloudUnavailable | Reason::RateLimited | Reason::QuotaInUse);
    let now_needs_a_person = error.needs_user_action() && shown_clears_by_itself;
    now_needs_a_person || inputs.memory.earlier_repeats(error) + 1 >= REPEATS_TO_REPORT
}
