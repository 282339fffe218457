//! An object that has found no request of its own, and that a quota keeps from making one.

use super::{
    inputs::{Inputs, Presence},
    ownership::{Ownership, ownership},
    settle::{is_settled, settled_at},
    stage::Stage,
    status::{set_call_failed, set_phase},
    step::Step,
};
use crate::{
    api::{
        conditions::clip,
        key::ObjectKey,
        lenient::Unreadable,
        reason::Reason,
        status::{Phase, Status},
        time::earliest,
    },
    cloud::{Mutation, error::CloudError},
    quota::{NamedQuota, QuotaAnswer, refusals::Shortage},
};

const QUOTAS_NAMED: usize = 3;
const IN_USE: &str = "Google has refused a request of this family and tier here, because its quota is in use. This one \
    waits in line, where only the first tries again.";
const NO_QUOTA: &str = "Google has refused a request of this family and tier here, for a quota that waiting does not \
    free. That request's message names it. Ask Google for quota, or use another zone or tier.";

/// What the quotas learn from a decision.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct QuotaNews {
    /// A GET has proved that the object has made no request, and that none can still appear. Or it cannot adopt one.
    pub holds_nothing: bool,
    /// If the reconcile ends here, the object keeps its place in line, or its admission.
    pub keeps_its_place: bool,
}

pub fn news(inputs: &Inputs, status: &Status, is_in_line: bool) -> QuotaNews {
    match Stage::of(inputs.object, status) {
        Stage::Acquiring => {}
        // Its chips count from when it claims a request, though the write that records that may fail.
        Stage::Adopting => {
            let has_looked = matches!(inputs.presence(), Presence::Absent | Presence::Present(_));
            let cannot_adopt = has_looked && status.phase == Some(Phase::Blocked);
            let holds_nothing = cannot_adopt || inputs.view.other_claimant.is_some();
            return QuotaNews { holds_nothing, ..QuotaNews::default() };
        }
        _ => return QuotaNews::default(),
    }
    // A request that nothing proves to be ours is left alone. It counts only if Google has accepted a create of ours.
    let found_nothing = match inputs.presence() {
        Presence::Absent => true,
        Presence::Present(remote) => ownership(inputs, status, remote) != Ownership::Ours,
        Presence::NotRead | Presence::ReadFailed(_) => false,
    };
    // An outage costs no place. What needs a person, or another request to go first, must not hold up the line.
    let stands_aside = status.conditions.reason().is_some_and(|reason| {
        (status.phase == Some(Phase::Blocked) && !reason.is_about_quota())
            || matches!(reason, Reason::PredecessorDeleting | Reason::Waiting)
    });
    QuotaNews {
        holds_nothing: found_nothing && inputs.memory.create.is_none() && is_settled(inputs, status),
        keeps_its_place: is_in_line || !stands_aside,
    }
}

/// What the object waits for, if nothing calls for another look at its cloud ID.
pub fn answer_without_a_get<'a>(inputs: &Inputs<'a>, status: &Status) -> Option<&'a QuotaAnswer> {
    let has_asked_google = inputs.memory.create.is_some() || inputs.observations.has_tried(Mutation::Create);
    let is_listed = inputs.listed().is_some_and(|entry| entry.request.is_some());
    let can_confirm_now = inputs.view.has_unconfirmed_create && inputs.now >= settled_at(inputs, status);
    let window_has_closed = inputs.object.spec.request.window_closes().is_some_and(|time| time <= inputs.now);
    let answer = inputs.view.quota_answer.as_ref().filter(|answer| **answer != QuotaAnswer::Admitted);
    // A restored child stands in line only once its set wants it.
    let answer = answer.filter(|_| !inputs.view.awaits_its_set);
    answer.filter(|_| !(has_asked_google || is_listed || can_confirm_now || window_has_closed))
}

/// No message tells the place in line, which would rewrite every waiting object at each admission.
pub fn wait(inputs: &Inputs, status: &mut Status, answer: &QuotaAnswer) -> Step {
    let shown = status.conditions.reason().cloned();
    let mut show = |phase, reason: Reason, message: &str| set_phase(status, phase, &reason, message, inputs.now);
    match answer {
        QuotaAnswer::Admitted | QuotaAnswer::Loading => {}
        QuotaAnswer::QuotasForbidden(why) => {
            let message = format!(
                "The operator may not read ChipQuotas, and makes no request until it can: {why}. Upgrade the chart, or \
                 grant it list and watch on chipquotas, and patch on their status."
            );
            show(Phase::Blocked, Reason::QuotasUnreadable, &message);
        }
        QuotaAnswer::Uncounted => match &inputs.view.zone.failing {
            Some((error, _)) if shown != Some(Reason::WaitingForQuota) => {
                let message = format!("The zone must be listed before a ChipQuota admits to it. {}", error.advice());
                show(Phase::Pending, Reason::WaitingForQuota, &message);
            }
            // A new leader does not rewrite a whole line.
            _ if shown == Some(Reason::WaitingForQuota) => {}
            _ => {
                let message = "tpuq counts the zone's requests before a ChipQuota admits another. After a start of \
                               the operator, that takes --settle-time.";
                show(Phase::Pending, Reason::Settling, message);
            }
        },
        QuotaAnswer::CountFailed(why) => {
            let message = format!(
                "The zone has requests that no object holds. A ChipQuota admits nothing there until their chips can be \
                 read, from the API's version v2alpha1. {why}"
            );
            show(Phase::Pending, Reason::WaitingForQuota, &message);
        }
        QuotaAnswer::Waiting { quotas, sibling, is_promised } => {
            let mut message = describe_wait(inputs, quotas, sibling.as_ref());
            if *is_promised {
                message.push_str(" It goes first, because chips were taken back for it.");
            }
            show(Phase::Pending, Reason::WaitingForQuota, &message);
            status.chips_promised = status.chips_promised.or(is_promised.then_some(true));
        }
        QuotaAnswer::Behind(sibling) => {
            let message = format!(
                "A ChipQuota has taken chips back for {}, so that request of this replica goes first.",
                sibling.name()
            );
            show(Phase::Pending, Reason::WaitingForQuota, &message);
        }
        QuotaAnswer::Unreadable { quota, fields } => {
            let message =
                format!("This version of tpuq cannot read {fields} of the ChipQuota {quota}. {}", Unreadable::FIX);
            show(Phase::Blocked, Reason::ExceedsQuota, &message);
        }
        QuotaAnswer::Exceeds(quota, except) => {
            show(Phase::Blocked, Reason::ExceedsQuota, &describe_excess(inputs, quota, except));
        }
        // Google's own words, if this object has had them, are worth more.
        QuotaAnswer::RefusedByGoogle(Shortage::InUse) if shown == Some(Reason::QuotaInUse) => {}
        QuotaAnswer::RefusedByGoogle(Shortage::NoQuota) if shown == Some(Reason::NoQuota) => {}
        QuotaAnswer::RefusedByGoogle(Shortage::InUse) => show(Phase::Pending, Reason::QuotaInUse, IN_USE),
        QuotaAnswer::RefusedByGoogle(Shortage::NoQuota) => show(Phase::Blocked, Reason::NoQuota, NO_QUOTA),
    }
    in_line(inputs, status)
}

/// Google has refused this object's own create for quota.
pub fn on_refused(inputs: &Inputs, status: &mut Status, error: &CloudError) -> Step {
    let is_secondhand = status.message.as_deref().is_some_and(|message| message == IN_USE || message == NO_QUOTA);
    if is_secondhand || status.conditions.reason().is_some_and(|it| it.is_about_quota() && *it != error.reason()) {
        let phase = if error.needs_user_action() { Phase::Blocked } else { Phase::Pending };
        set_phase(status, phase, &error.reason(), &error.advice(), inputs.now);
    } else {
        set_call_failed(inputs, status, error);
    }
    in_line(inputs, status)
}

fn in_line(inputs: &Inputs, status: &Status) -> Step {
    let can_confirm_at = inputs.view.has_unconfirmed_create.then(|| settled_at(inputs, status));
    let has_settled = is_settled(inputs, status);
    Step::InLine(earliest([can_confirm_at.filter(|_| !has_settled), inputs.object.spec.request.window_closes()]))
}

fn describe_wait(inputs: &Inputs, quotas: &[NamedQuota], sibling: Option<&ObjectKey>) -> String {
    let mut each: Vec<_> =
        quotas.iter().take(QUOTAS_NAMED).map(|it| format!("{} ({} chips)", it.name, it.chips)).collect();
    if quotas.len() > QUOTAS_NAMED {
        each.push(format!("{} more", quotas.len() - QUOTAS_NAMED));
    }
    let chips = inputs.object.chips().unwrap_or_default();
    let wait =
        format!("The request needs {chips} chips, and waits for its turn under the ChipQuota {}.", each.join(" and "));
    match sibling {
        Some(sibling) => format!(
            "{wait} Its own replica holds chips there with {}, so it is admitted only if there is room for both.",
            sibling.name()
        ),
        None => wait,
    }
}

fn describe_excess(inputs: &Inputs, quota: &NamedQuota, except: &[String]) -> String {
    let (name, limit) = (&quota.name, quota.chips);
    match inputs.object.chips() {
        _ if limit == 0 && !except.is_empty() => format!(
            "The ChipQuota {name} (0 chips) forbids this request. Ask for what one of these quotas matches: {}.",
            clip(&except.join(", "), 300)
        ),
        _ if limit == 0 => {
            format!("The ChipQuota {name} (0 chips) forbids this request. Ask for what it does not match, or raise it.")
        }
        Some(chips) => format!(
            "The request needs {chips} chips, and the ChipQuota {name} has {limit} in all. Ask for less, or raise it."
        ),
        None => format!(
            "tpuq cannot tell how many chips {:?} has, so the ChipQuota {name} ({limit} chips) cannot admit it. Write \
             a type such as v4-8, v5litepod-16, v5p-8 or v6e-16.",
            inputs.object.accelerator().unwrap_or_default()
        ),
    }
}
