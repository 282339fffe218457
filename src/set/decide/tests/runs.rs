//! Sets with a run.

use super::*;

fn with_a_run(mut spec: Value) -> Story {
    spec["template"] = json!({"spec": {"run": {"script": "train"}}});
    Story::new(&spec)
}

#[test]
fn a_run_that_fails_after_the_script_was_fixed_runs_again() {
    let mut story = with_a_run(json!({}));
    story.child_becomes(1, Phase::Ready).edit(&json!({"template": {"spec": {"run": {"script": "fixed"}}}}));
    story.has(Ready, &[spot(1, "a")]).child_becomes(1, Phase::RunFailed).has(Waiting, &[spot(2, "a")]);
    story.child_becomes(2, Phase::RunFailed).has(Degraded, &[spot(2, "a")]);
}

#[test]
fn a_limit_leaves_time_to_read_a_success_that_came_just_before_it() {
    let at_the_limit = || {
        let mut story = with_a_run(json!({"activeUntil": at(100)}));
        story.child_becomes(1, Phase::Ready).reads(read_at(99)).advance_to(500);
        story.has(Ready, &[spot(1, "a")]).asks_to_read_since(100);
        story
    };
    at_the_limit().child_becomes(1, Phase::Succeeded).status_has("/succeeded", 1);
    at_the_limit().reads(read_at(100)).status_has("/failed", 1);
    let without_reports = |seconds| Freshness::Read(Reading { at: at(seconds), reports_at: at(0) });
    at_the_limit().reads(without_reports(159)).status_has("/failed", 0);
    at_the_limit().reads(without_reports(160)).status_has("/failed", 1);
    at_the_limit().reads(Freshness::Failing).status_has("/failed", 1);
}

#[test]
fn after_a_restart_a_limit_spares_a_run_that_only_looks_queued() {
    let mut story = with_a_run(json!({"activeUntil": at(100)}));
    story.child_becomes(1, Phase::Queued);
    story.reads(Freshness::Unread).advance_to(901).has(Waiting, &[spot(1, "a")]);
    story.child_becomes(1, Phase::Succeeded).status_has("/succeeded", 1);
}

#[test]
fn scaling_down_keeps_a_replica_that_has_succeeded() {
    let mut story = with_a_run(json!({"replicas": 2}));
    story.child_becomes(1, Phase::Succeeded).child_becomes(2, Phase::Queued).edit(&json!({"replicas": 1}));
    story.finish_deletions().has(Completed, &[spot(1, "a")]).status_has("/succeeded", 1);
}

#[test]
fn a_restored_child_is_not_taken_for_one_that_runs_an_entry_which_was_edited_since() {
    let mut story = with_a_run(json!({"parameters": [{"LR": "1"}]}));
    story.child_becomes(1, Phase::Queued).set["status"] = json!({});
    story.edit(&json!({"parameters": [{"LR": "2"}]})).has(Waiting, &[spot(2, "a")]);
}
