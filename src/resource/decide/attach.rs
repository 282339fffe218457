//! Adopting or observing a request that is there already. Nothing here changes the cloud.

use jiff::{SignedDuration, Timestamp};

use super::{
    acquire::await_acceptance,
    errors::is_news,
    inputs::{Inputs, Presence},
    outcome::{self, Verdict},
    ownership::{Ownership, ownership},
    reset,
    status::{
        clear_cloud_view, record_outcome, record_released, record_request, set_blocked, set_call_failed, set_phase,
    },
    step::{Next, Pace, Step},
    track::track,
    validate::validate,
};
use crate::{
    api::{
        conditions::{READY, SYNCED},
        problem::Problem,
        reason::Reason,
        resource::Management,
        status::{OutcomeReason, Phase, Status},
        time::{after, whole_seconds},
    },
    cloud::{error::CloudError, lifecycle::Lifecycle, remote::RemoteResource},
    inventory::{
        FAILURES_TO_REPORT,
        mark::{Mark, has_a_mark, mark_of},
    },
};

const OR_OBSERVE: &str = "Or delete this object, which owns nothing, and apply it with \"management: Observe\".";

/// An observer needs its grant for as long as it observes.
pub fn observe(inputs: &Inputs, status: &mut Status) -> Step {
    if status.has_ended() {
        return Step::Idle;
    }
    if let Some(problem) = validate(inputs) {
        return report_problem(inputs, status, &problem, Pace::Slow);
    }
    if status.state.is_some() { track(inputs, status) } else { find(inputs, status) }
}

pub fn adopt(inputs: &Inputs, status: &mut Status) -> Step {
    if let Some(problem) = validate(inputs).or_else(|| adoption_problem(inputs)) {
        return report_problem(inputs, status, &problem, Pace::Slow);
    }
    if let Some(claimant) = &inputs.view.other_claimant {
        if inputs.object.is_recovering() {
            record_outcome(
                inputs,
                status,
                Verdict::new(OutcomeReason::Expired, format!("{claimant} has the request.")),
            );
            return record_released(inputs, status);
        }
        let message = format!(
            "The cloud ID {} is held by {claimant}. To move the request here, set deletionPolicy: Retain on that object, \
             and then delete it.",
            inputs.identity.target.id
        );
        // A hand-over should not take minutes, and checking for it costs no call.
        return report_problem(inputs, status, &Problem::new(Reason::HeldByAnother, message), Pace::Soon);
    }
    find(inputs, status)
}

fn adoption_problem(inputs: &Inputs) -> Option<Problem> {
    let (namespace, project) = (inputs.namespace(), &inputs.identity.target.location.project);
    if !inputs.policy.allows_adoption(namespace, project) && !inputs.object.is_recovering() {
        let message = format!(
            "The namespace {namespace} may not adopt requests in the project {project}. Ask for the operator's \
             --allow-adoption (allowAdoption in the chart, or in a grant). {OR_OBSERVE}"
        );
        return Some(Problem::new(Reason::AdoptionNotAllowed, message));
    }
    let unlisted = inputs.view.unlisted_namespace.as_ref()?;
    let message = format!(
        "The operator cannot list the namespace {unlisted}, where an object may hold this request. Restore its rights \
         there, or take that namespace off its list."
    );
    Some(Problem::new(Reason::NamespaceUnreadable, message))
}

fn find(inputs: &Inputs, status: &mut Status) -> Step {
    let was_observed = status.name.is_some();
    // Google may stop showing labels, and then only this reason tells that the request is another installation's.
    let was_foreign = inputs.object.spec.management() == Management::Adopt
        && status.conditions.reason() == Some(&Reason::AnotherInstallation);
    match inputs.presence() {
        Presence::NotRead => Step::WhenDue(Next::GetFull),
        Presence::ReadFailed(_) if was_foreign => Step::BackOff(Pace::Slow),
        Presence::ReadFailed(error) => on_error(inputs, status, error),
        Presence::Present(remote) if !was_observed && is_a_namesake(inputs, remote) => on_absent(inputs, status),
        Presence::Present(remote) if was_foreign && !has_a_mark(remote) => Step::BackOff(Pace::Slow),
        // Its operation can still fail and leave nothing behind.
        Presence::Present(remote) if !was_observed && remote.lifecycle() == Lifecycle::Submitted => {
            await_acceptance(inputs, status)
        }
        Presence::Present(remote) if !was_observed || ownership(inputs, status, remote) == Ownership::Ours => {
            on_present(inputs, status, remote)
        }
        // A namesake of the request that was observed is not what the user meant.
        Presence::Present(_) | Presence::Absent => on_absent(inputs, status),
    }
}

/// People copy a time to the second.
fn is_a_namesake(inputs: &Inputs, remote: &RemoteResource) -> bool {
    inputs.object.takes_over().is_some_and(|meant| {
        remote.create_time.is_none_or(|created| created.duration_since(meant).abs() >= SignedDuration::from_secs(1))
    })
}

fn on_error(inputs: &Inputs, status: &mut Status, error: &CloudError) -> Step {
    if status.has_ended() {
        if is_news(inputs, status.conditions.get(SYNCED), error) {
            report_problem(inputs, status, &error.into(), Pace::Slow);
        }
        return Step::BackOff(Pace::Slow);
    }
    // One failed read must not withdraw the addresses that an observer has published.
    if status.state.is_some() && inputs.memory.failed_reads < FAILURES_TO_REPORT {
        return Step::BackOff(Pace::Soon);
    }
    clear_cloud_view(status);
    set_call_failed(inputs, status, error)
}

fn on_absent(inputs: &Inputs, status: &mut Status) -> Step {
    let verdict = if status.name.is_some() {
        outcome::vanished(inputs, status)
    } else if inputs.object.takes_over().is_some() {
        outcome::nothing_to_take_over()
    } else if inputs.is_past_deadline(status) {
        // Otherwise it would lie in wait, and delete whatever comes to have the ID.
        Verdict::new(OutcomeReason::Expired, "activeUntil passed, and there was no request to adopt.")
    } else {
        let target = &inputs.identity.target;
        let message = format!(
            "There is no request named {} in {}, and this object never makes one. Check the ID, zone and project; \
             `tpuq import cloud` shows what is there. If one of that name appears, this object takes it up.",
            target.id, target.location
        );
        return report_problem(inputs, status, &Problem::new(Reason::RequestNotFound, message), Pace::Slow);
    };
    if !status.has_ended() {
        record_outcome(inputs, status, verdict);
    }
    record_released(inputs, status)
}

fn on_present(inputs: &Inputs, status: &mut Status, remote: &RemoteResource) -> Step {
    let management = inputs.object.spec.management();
    if management == Management::Adopt {
        if mark_of(remote, &inputs.policy.installation) == Mark::Foreign {
            return report_problem(inputs, status, &another_installation(remote), Pace::Slow);
        }
        if inputs.object.is_recovering() && inputs.view.may_recover != Some(true) {
            return await_proof(inputs, status, remote);
        }
        // While two processes lead, neither knows which IDs the other has just claimed for its objects.
        let last_doubt = inputs.policy.leader_since.max(remote.create_time.unwrap_or_default());
        // The object that holds the ID may be in the same backup, and not yet in the cache.
        let last_doubt = last_doubt.max(restored_at(inputs, status).unwrap_or_default());
        let settled_at = after(last_doubt, inputs.policy.settle_time);
        if inputs.now < settled_at {
            if status.state.is_none() && !status.has_ended() {
                let message =
                    "The request, the operator or a restore is new, so tpuq waits out --settle-time before it adopts.";
                set_phase(status, Phase::Pending, &Reason::Settling, message, inputs.now);
            }
            return Step::SleepUntil(settled_at);
        }
        // Neither a reboot nor a limit may strike for what came before.
        reset::record_seen(inputs, status);
        if status.active_time.is_some() {
            status.active_time = Some(inputs.now);
        }
    }
    status.management = Some(management);
    record_request(inputs, status, remote);
    status.slices = remote.slices.try_into().ok().filter(|slices| *slices > 1);
    if let Some(spec) = remote.spec.as_deref().cloned() {
        status.tier = spec.tier;
        status.accelerator_type = spec.accelerator;
        status.run_duration = spec.run_duration.map(Box::new);
        status.queue_deadline = spec.queue_deadline;
    }
    Step::Continue
}

/// When the object was made, if its status had been waiting since before then.
fn restored_at(inputs: &Inputs, status: &Status) -> Option<Timestamp> {
    let created = inputs.object.metadata.creation_timestamp.as_ref()?.0;
    (status.conditions.get(READY)?.last_transition_time < whole_seconds(created)).then_some(created)
}

/// Anyone can write the annotation, so only the inventory's word lets an object recover a request without `allowAdoption`.
fn await_proof(inputs: &Inputs, status: &mut Status, remote: &RemoteResource) -> Step {
    if remote.lifecycle().is_being_deleted() {
        return on_absent(inputs, status);
    }
    // Google may stop showing a request's labels after the set has seen them. The set then judges the request anew.
    if inputs.view.may_recover == Some(false) {
        let message = "Nothing on the request shows that this namespace made it, so tpuq leaves it alone.";
        record_outcome(inputs, status, Verdict::new(OutcomeReason::Expired, message));
        return record_released(inputs, status);
    }
    let message = "tpuq takes the request back once a list of its zone has shown that this namespace made it.";
    set_phase(status, Phase::Pending, &Reason::Settling, message, inputs.now);
    Step::BackOff(Pace::Soon)
}

fn another_installation(remote: &RemoteResource) -> Problem {
    let whose = remote.installation.as_ref().map(|label| format!(" ({label})")).unwrap_or_default();
    let message = format!(
        "The request carries the mark of another installation of tpuq{whose}, which may still manage it. Adopt it \
         through an operator with that --installation-id. {OR_OBSERVE}"
    );
    Problem::new(Reason::AnotherInstallation, message)
}

/// An object that has an outcome keeps it as its phase.
fn report_problem(inputs: &Inputs, status: &mut Status, problem: &Problem, pace: Pace) -> Step {
    if status.has_ended() {
        status.conditions.set_false(SYNCED, problem.reason.clone(), &problem.message, inputs.now);
        return Step::BackOff(Pace::Slow);
    }
    clear_cloud_view(status);
    set_blocked(inputs, status, problem);
    Step::BackOff(pace)
}
