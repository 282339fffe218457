//! What an object does and shows while a quota holds it back.

use super::*;
use crate::{
    api::{eviction::Eviction, status::OutcomeReason},
    quota::{NamedQuota, refusals::Shortage},
};

impl Case {
    fn hears(self, answer: Option<QuotaAnswer>) -> Self {
        let node = json!({"tpu": {"nodeSpec": [{"node": {"acceleratorType": "v4-32"}}]}});
        self.spec(&node).with(|case| case.view.quota_answer = answer)
    }

    fn waiting() -> Self {
        let quotas = vec![NamedQuota { name: "grant".into(), chips: 64 }];
        Self::new().hears(Some(QuotaAnswer::Waiting { quotas, sibling: None, is_promised: false }))
    }

    fn chosen(self) -> Self {
        let eviction: Eviction =
            from_value(json!({"quota": "grant", "reason": "Guarantee", "forNamespace": "x"})).unwrap();
        self.with(|case| case.view.eviction = Some(eviction))
    }
}

#[test]
fn an_object_looks_for_its_request_before_it_asks_and_stores_no_intent_until_it_is_admitted() {
    Case::new().hears(None).keeps_its_phase_and_does(Next::Get);
    Case::new().hears(None).finds_nothing().keeps_its_phase_and_does(Next::AskQuotas);
    let status = Case::waiting().gives(Reason::WaitingForQuota, Next::Requeue);
    assert_eq!(status.intent, None);
    assert!(
        status.message.unwrap().contains("needs 16 chips, and waits for its turn under the ChipQuota grant (64 chips)")
    );
    let admitted = Case::new().in_phase(Phase::Pending, &Reason::WaitingForQuota).finds_nothing();
    assert!(admitted.gives(Reason::Requesting, CREATE).intent.is_some());
}

#[test]
fn a_restored_child_leaves_its_backups_place_in_line_until_its_set_wants_it() {
    let restored =
        || Case::waiting().in_phase(Phase::Pending, &Reason::WaitingForQuota).with(|it| it.view.awaits_its_set = true);
    restored().keeps_its_phase_and_does(Next::Get);
    restored().finds_nothing().gives(Reason::Waiting, Next::Requeue);
}

#[test]
fn one_that_waits_calls_google_only_if_the_list_shows_its_id_or_to_end_a_doubt() {
    assert_eq!(Case::waiting().listed(None, vec![]).requeue(), Requeue { watch_zone: true, ..Requeue::default() });
    Case::waiting().listed(Some("ACTIVE"), vec![]).keeps_its_phase_and_does(Next::Get);
    let in_doubt = |seconds| {
        Case::waiting().with(|it| (it.view.has_unconfirmed_create, it.memory.unclear_at) = (true, Some(at(seconds))))
    };
    assert_eq!(in_doubt(-59).requeue().deadline, Some(at(1)));
    in_doubt(-60).keeps_its_phase_and_does(Next::Get);
    assert!(!in_doubt(-59).finds_nothing().decide().quota.holds_nothing);
    assert!(in_doubt(-60).finds_nothing().decide().quota.holds_nothing);
}

#[test]
fn an_outage_costs_no_place_and_what_needs_a_person_gives_it_up() {
    let keeps = |kind| Case::asked().read(Err(error(kind))).decide().quota.keeps_its_place;
    assert_eq!([ErrorKind::Unclear, ErrorKind::Denied].map(keeps), [true, false]);
}

#[test]
fn a_new_leader_rewrites_no_object_that_waits() {
    let shown = |reason| Case::new().in_phase(Phase::Pending, &reason);
    for answer in [QuotaAnswer::Loading, QuotaAnswer::Uncounted] {
        shown(Reason::WaitingForQuota).hears(Some(answer)).keeps_its_phase_and_does(Next::Requeue);
    }
    let refused = Some(QuotaAnswer::RefusedByGoogle(Shortage::InUse));
    shown(Reason::QuotaInUse).hears(refused).keeps_its_phase_and_does(Next::Requeue);
}

#[test]
fn an_object_whose_id_is_taken_uses_no_quota() {
    let taken = Case::asked().finds("ACTIVE");
    taken.gives(Reason::IdTaken, Next::Requeue);
    assert!(taken.decide().quota.holds_nothing);
    assert!(
        !taken
            .with(|it| it.memory.create = Some(accepted(-99, OperationState::Forgotten)))
            .decide()
            .quota
            .holds_nothing
    );
}

#[test]
fn an_eviction_follows_a_get_and_is_stored_with_the_delete() {
    Case::tracking("ACTIVE").chosen().listed(Some("ACTIVE"), vec![]).keeps_its_phase_and_does(Next::Get);
    let status =
        Case::tracking("ACTIVE").chosen().finds("ACTIVE").gives(Reason::Evicted, Next::Mutate(Mutation::Delete));
    assert_eq!(status.eviction.unwrap().for_namespace.unwrap(), "x");
    assert!(status.message.unwrap().contains("grant took back borrowed chips for the namespace x"));
}

#[test]
fn a_request_that_has_ended_or_has_left_the_queue_since_it_was_chosen_is_not_evicted() {
    assert_eq!(Case::tracking("ACCEPTED").chosen().finds("ACTIVE").decide().status.eviction, None);
    let status = Case::tracking("ACTIVE").chosen().finds_nothing().decide().status;
    assert!(status.eviction.is_none() && status.outcome.unwrap().reason != OutcomeReason::Evicted);
}

#[test]
fn a_request_is_booked_until_its_window_opens() {
    let after = |delay| {
        Case::tracking("ACCEPTED").spec(&json!({"queueingPolicy": {"validAfterDuration": delay}})).finds("ACCEPTED")
    };
    after("1001s").gives(Reason::Booked, Next::Requeue);
    assert_eq!(after("1001s").requeue().deadline, Some(at(1)));
    after("1000s").gives(Reason::Queued, Next::Requeue);
}

#[test]
fn an_object_that_finds_nothing_to_adopt_holds_no_chips() {
    let adopter = || Case::new().spec(&json!({"tpu": null, "spot": null, "management": "Adopt"}));
    assert!(!adopter().decide().quota.holds_nothing);
    assert!(adopter().finds_nothing().decide().quota.holds_nothing);
}
