//! A `ChipQuota` takes the chips back. The eviction is stored first, and only then is anything stopped or deleted.

use kube::ResourceExt;

use super::{
    inputs::Inputs,
    outcome::Verdict,
    status::{record_outcome, set_phase},
    step::Step,
    work,
};
use crate::{
    api::{
        SET_LABEL,
        reason::Reason,
        status::{OutcomeReason, Phase, Status},
    },
    cloud::{lifecycle::Lifecycle, remote::RemoteResource},
};

/// Whether the object has an eviction to store or to finish, which takes a GET.
pub fn is_due(inputs: &Inputs, status: &Status) -> bool {
    inputs.view.eviction.is_some() || status.eviction.is_some()
}

/// `remote` is from a GET, and has not ended.
pub fn evict(inputs: &Inputs, status: &mut Status, remote: &RemoteResource) -> Option<Step> {
    // The plan took it for a request that only waits. With a TPU, another may have less to lose.
    let was_queued = inputs.stored_state().is_none_or(|state| Lifecycle::of(state).is_queued());
    // After a restore, the plan may have gone by the age of an earlier request with this ID.
    let is_the_same = inputs.object.status.as_ref().is_some_and(|stored| stored.create_time == remote.create_time);
    if is_the_same && (!was_queued || remote.lifecycle().is_queued()) {
        store(inputs, status);
    }
    let mut message = status.eviction.as_ref()?.describe();
    // The object's own script decides its outcome, and may yet turn out to have succeeded.
    if inputs.object.spec.run.is_some()
        && let Some(step) = work::wind_up(inputs, status)
    {
        set_phase(
            status,
            Phase::Unhealthy,
            &Reason::Evicted,
            &format!("{message} The script is being stopped."),
            inputs.now,
        );
        return Some(step);
    }
    if !inputs.object.labels().contains_key(SET_LABEL) {
        message.push_str(" Only a QueuedResourceSet asks again.");
    }
    Some(record_outcome(inputs, status, Verdict::new(OutcomeReason::Evicted, message)))
}

pub fn store(inputs: &Inputs, status: &mut Status) {
    if status.eviction.is_none() {
        status.eviction = inputs.view.eviction.clone().map(Box::new);
    }
}
