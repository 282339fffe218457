//! The consent to the on-demand price.

use super::*;

/// A spot request and its fallback, both queued in the zone a since a timeout of 50 s.
pub fn queued_fallback() -> Story {
    let mut story = Story::new(&fallback("50s"));
    story.child_becomes(1, Phase::Queued).advance_to(50).child_becomes(2, Phase::Queued);
    story.has(Waiting, &[spot(1, "a"), on_demand(2, "a")]);
    story
}

#[test]
fn a_queued_fallback_goes_when_the_spec_no_longer_calls_for_it() {
    queued_fallback().edit(&json!({"wait": null})).has(Waiting, &[spot(1, "a")]);
    queued_fallback().edit(&fallback("40s")).has(Waiting, &[spot(1, "a"), on_demand(2, "a")]);

    let mut raised = queued_fallback();
    raised.edit(&fallback("80s")).has(Waiting, &[spot(1, "a")]).is_requeued_at(80);
    assert_eq!(raised.events.last(), Some(&Reason::FallbackCancelled));
    raised.advance_to(80).has(Waiting, &[spot(1, "a"), on_demand(3, "a")]);

    let mut moved = queued_fallback();
    moved.edit(&json!({"template": {"spec": {"zone": "b"}}})).has(Waiting, &[spot(1, "a"), on_demand(3, "b")]);
    moved.child_becomes(3, Phase::Queued).edit(&json!({"wait": null})).has(Waiting, &[spot(1, "a")]);
}

#[test]
fn a_fallback_goes_with_its_zone_while_the_replica_has_a_child_without_an_owner() {
    let mut story = queued_fallback();
    story.children.get_mut(&1).unwrap().owner = None;
    story.edit(&json!({"template": {"spec": {"zone": "b"}}})).has(Waiting, &[spot(1, "a")]);
}
