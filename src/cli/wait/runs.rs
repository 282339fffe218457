//! Whether a Run or a sweep has succeeded, still can, or never will by itself.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;

use super::goal::{Awaitable, Goal, GoalState, Outlook, summary};
use crate::{
    api::{
        conditions::FINISHED,
        is_deleting,
        run::Run,
        run_status::RunPhase,
        set::{QueuedResourceSet, QueuedResourceSetSpec},
        set_status::SetPhase,
    },
    cli::runs::{SweepObjects, current_phase, current_set_status, submitted_size},
    run::{decide::restart, terms::Terms},
};

/// A submission that has made no Run for this long was cut short.
const LONGEST_PAUSE: SignedDuration = SignedDuration::from_mins(1);

impl Awaitable for Run {
    fn has_run(&self) -> bool {
        true
    }

    fn goal_state(&self, _: Goal) -> GoalState {
        match current_phase(self) {
            Some(RunPhase::Succeeded) => GoalState::Reached,
            Some(RunPhase::Failed | RunPhase::Cancelled) => GoalState::Lost,
            _ if is_deleting(self) && self.open_attempt().is_none() => GoalState::Lost,
            _ => GoalState::Open,
        }
    }

    fn summary(&self) -> String {
        if current_phase(self).is_none() && self.phase().is_some() {
            return "The operator has not seen the last change yet.".into();
        }
        summary(self, self.status.as_ref().and_then(|status| status.phase.zip(status.message.as_deref())))
    }

    fn counts(&self, _: Goal) -> Option<(u64, u64)> {
        None
    }
}

/// Follows a sweep from one change to the next.
pub struct SweepJudge {
    set_uid: Option<String>,
    /// The Runs that no set makes, by name. One that is deleted is remembered, since nothing else records how it went.
    bare_runs: BTreeMap<String, GoalState>,
    /// How many of those were submitted, and when the last that was seen was made.
    size: Option<u32>,
    last_made: Option<Timestamp>,
}

impl SweepJudge {
    pub fn new(first: &SweepObjects) -> Self {
        Self {
            set_uid: first.set.as_ref().and_then(|set| set.uid()),
            bare_runs: BTreeMap::new(),
            size: None,
            last_made: None,
        }
    }

    pub fn outlook(&mut self, sweep: &SweepObjects, now: Timestamp) -> Outlook {
        if self.set_uid.is_some() && sweep.set.as_ref().and_then(|set| set.uid()) != self.set_uid {
            return Outlook::lost("It was deleted.".into());
        }
        let is_bare = |run: &&Run| sweep.set.is_none() || run.spec.entry.is_none();
        let present: BTreeMap<_, _> =
            sweep.runs.iter().map(AsRef::as_ref).filter(is_bare).map(|run| (run.name_any(), run)).collect();
        self.bare_runs.extend(present.iter().map(|(name, run)| (name.clone(), run.goal_state(Goal::Finished))));
        for (name, goal_state) in &self.bare_runs {
            match (present.get(name), goal_state) {
                (Some(run), GoalState::Lost) => return Outlook::lost(format!("run/{name}: {}", run.summary())),
                (None, GoalState::Open) => return Outlook::lost(format!("run/{name} was deleted.")),
                _ => {}
            }
        }

        self.size = self.size.max(submitted_size(&sweep.runs));
        self.last_made = self.last_made.max(present.values().filter_map(|run| Some(run.creation_timestamp()?.0)).max());
        let seen = self.bare_runs.len() as u64;
        let all = seen.max(self.size.unwrap_or_default().into());
        let done = self.bare_runs.values().filter(|goal_state| **goal_state == GoalState::Reached).count() as u64;
        if done == seen && seen < all && self.last_made.is_some_and(|time| now.duration_since(time) > LONGEST_PAUSE) {
            return Outlook::lost(format!(
                "Only {seen} of its {all} Runs exist, and those have succeeded. The others were never made, or were deleted."
            ));
        }
        let of_bare_runs = Outlook {
            goal_state: if done == all { GoalState::Reached } else { GoalState::Open },
            summary: format!("{done} of {all} Runs have succeeded."),
            counts: Some((done, all)),
        };
        let Some(set) = &sweep.set else { return of_bare_runs };
        match prospect_of_set(set, sweep) {
            GoalState::Reached if done < all => of_bare_runs,
            goal_state => Outlook { goal_state, ..set.outlook(Goal::Finished) },
        }
    }
}

/// A set's counts lag behind its Runs, and its Runs behind an edit of the set, so a verdict needs both to agree.
fn prospect_of_set(set: &QueuedResourceSet, sweep: &SweepObjects) -> GoalState {
    if is_deleting(set) {
        return GoalState::Lost;
    }
    let Some(status) = current_set_status(set) else { return GoalState::Open };
    let runs: Vec<&Run> = sweep.runs.iter().map(AsRef::as_ref).filter(|run| run.spec.entry.is_some()).collect();
    let have_all_succeeded =
        sweep.has_all_runs() && runs.iter().all(|run| current_phase(run) == Some(RunPhase::Succeeded));
    if have_all_succeeded && status.phase == Some(SetPhase::Completed) {
        return GoalState::Reached;
    }
    let has_failed = status.failed > Some(0) && runs.iter().any(|run| has_failed_for_good(run, set));
    let present_script = status.sweep.as_ref().and_then(|sweep| sweep.script_digest.as_deref());
    let present_script_never_runs = have_all_succeeded
        && status.conditions.get(FINISHED).is_some()
        && status.sweep.as_ref().is_some_and(|sweep| Some(sweep.earlier_script) == status.replicas)
        && !runs.iter().any(|run| last_script(run) == present_script);
    if has_failed || present_script_never_runs { GoalState::Lost } else { GoalState::Open }
}

/// A set makes a Run again that was deleted after a failure.
fn has_failed_for_good(run: &Run, set: &QueuedResourceSet) -> bool {
    !is_deleting(run) && run.goal_state(Goal::Finished) == GoalState::Lost && !starts_again(run, set)
}

/// Whether an edit of its sweep has undone its failure. Its own generation does not show that.
pub fn starts_again(run: &Run, set: &QueuedResourceSet) -> bool {
    let Some(status) = &run.status else { return false };
    let terms = Terms::of(run, Some(set));
    restart::due(run, status, terms, QueuedResourceSetSpec::template_digest, Timestamp::now()).is_some()
}

fn last_script(run: &Run) -> Option<&str> {
    run.status.as_ref()?.attempts.last()?.script_digest.as_deref()
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn a_grid_with_fewer_runs_than_were_submitted_never_succeeds() {
        let at = |seconds| Timestamp::from_second(seconds).unwrap();
        let judge = |names: &[&str], seconds| {
            let run = |name| {
                let metadata =
                    json!({"name": name, "creationTimestamp": at(0), "annotations": {"tpuq.dev/sweep-size": "2"}});
                Arc::new(
                    from_value(json!({"metadata": metadata, "spec": {}, "status": {"phase": "Succeeded"}})).unwrap(),
                )
            };
            let sweep = SweepObjects::new("s", None, names.iter().map(run).collect());
            SweepJudge::new(&sweep).outlook(&sweep, at(seconds)).goal_state
        };
        assert!(judge(&["a"], 60) == GoalState::Open);
        assert!(judge(&["a"], 61) == GoalState::Lost);
        assert!(judge(&["a", "b"], 61) == GoalState::Reached);
    }
}
