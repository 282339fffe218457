//! Children that a quota holds back.

use super::*;

impl Story {
    fn child_gives(&mut self, serial: i64, phase: Phase, reason: &Reason) -> &mut Self {
        let status = &mut self.children.get_mut(&serial).unwrap().status;
        *status = Status { phase: Some(phase), message: Some("the ChipQuota grant".into()), ..Status::default() };
        status.conditions.summarize(phase.summary(), reason, "the ChipQuota grant", at(self.now));
        self.settle()
    }
}

#[test]
fn time_spent_waiting_for_a_chip_quota_does_not_count_towards_the_timeout() {
    let mut story = Story::new(&fallback("100s"));
    story.advance_to(10).child_gives(1, Phase::Pending, &Reason::WaitingForQuota).message_contains("ChipQuota grant");
    story.advance_to(1000).has(Waiting, &[spot(1, "a")]).child_becomes(1, Phase::Queued).is_requeued_at(1090);
    story.advance_to(1090).has(Waiting, &[spot(1, "a"), on_demand(2, "a")]);
}

#[test]
fn the_next_placement_joins_at_once_behind_a_full_quota_but_not_while_the_zone_is_counted() {
    let mut story = Story::in_zones(&["a", "b"], "10m");
    story.child_gives(1, Phase::Pending, &Reason::Settling).has(Waiting, &[spot(1, "a")]);
    story.child_gives(1, Phase::Pending, &Reason::WaitingForQuota).has(Waiting, &[spot(1, "a"), spot(2, "b")]);
}
