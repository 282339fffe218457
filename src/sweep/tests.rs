//! Which Runs a sweep makes and deletes, and how it counts them.

use serde_json::{Value, from_value, json};

use super::*;
use crate::api::{entries::entry_ids, reason::Reason};

/// A set and its Runs, with the values of the variable `V` as their names.
struct Sweep {
    set: QueuedResourceSet,
    runs: Vec<Arc<Run>>,
    script: Option<&'static str>,
    written_script: &'static str,
}

impl Sweep {
    fn of(values: &str) -> Self {
        let spec = json!({"template": {"spec": {"run": {"script": "train"}}}});
        let set = from_value(json!({"metadata": {"name": "s", "uid": "s"}, "spec": spec})).unwrap();
        let mut sweep = Self { set, runs: vec![], script: Some("first"), written_script: "first" };
        sweep.edit(values);
        sweep
    }

    fn plan(&self) -> SweepPlan {
        let (set, entry_ids) = (&self.set, &entry_ids(&self.set.spec));
        let (run_digest, script_digest) = (self.written_script, self.script);
        plan(&SweepInputs {
            set,
            entry_ids,
            template_digest: "t",
            run_digest,
            script_digest,
            runs: &self.runs,
            numbers: Numbers::InStatus,
            now: Timestamp::UNIX_EPOCH,
        })
    }

    /// Carries the plan out, and returns it as `+VALUE:NUMBER` and `-VALUE`.
    fn step(&mut self) -> String {
        let plan = self.plan();
        self.set.status.get_or_insert_default().sweep = Some(Box::new(plan.status));
        let mut steps = Vec::new();
        for action in plan.actions {
            match action {
                RunAction::Create(place, entry) => {
                    let run = new_run(&self.set, place, &entry);
                    steps.push(format!("+{}:{}", value(&run), entry.number));
                    self.runs.push(run.into());
                }
                RunAction::Delete(run) => {
                    steps.push(format!("-{}", value(&run)));
                    self.runs.retain(|other| !Arc::ptr_eq(other, &run));
                }
                RunAction::Adopt(..) => steps.push("adopt".into()),
            }
        }
        steps.join(" ")
    }

    fn edit(&mut self, values: &str) -> String {
        self.set.spec.parameters = Some(values.split(' ').map(|value| [("V".into(), value.into())].into()).collect());
        self.step()
    }

    fn ends(&mut self, name: &str, phase: &str) -> &mut Self {
        let status = json!({"phase": phase, "reason": "ExitCode", "revision": "t", "spent": {"failures": 1}, "attempts": [{"scriptDigest": self.script}]});
        let run = self.runs.iter_mut().find(|run| value(run) == name).unwrap();
        Arc::make_mut(run).status = Some(from_value(status).unwrap());
        self.step();
        self
    }

    fn delete(&mut self, name: &str) -> String {
        self.runs.retain(|run| value(run) != name);
        self.step()
    }

    fn retry(&mut self, value: &str) -> String {
        self.set.annotations_mut().insert(RETRY_ANNOTATION.into(), value.into());
        self.step()
    }

    fn problem(&self) -> Option<Reason> {
        let plan = self.plan();
        plan.counts.problem(&self.set, plan.first_failure.as_deref()).map(|problem| problem.reason)
    }
}

fn value(run: &Run) -> String {
    let env: Value = json!(run.spec.script.env);
    env[0]["value"].as_str().unwrap().into()
}

#[test]
fn an_entry_is_known_by_its_values_and_no_number_is_used_twice() {
    let mut sweep = Sweep::of("a b c");
    assert_eq!(sweep.edit("a NEW b c"), "+NEW:3");
    assert_eq!(sweep.edit("c b NEW a"), "");
    assert_eq!(sweep.edit("c B NEW a"), "+B:4 -b");
    assert_eq!(sweep.edit("c B NEW a a b"), "+a:5 +b:6");
}

#[test]
fn a_pending_run_that_is_being_deleted_is_expected_again() {
    let mut sweep = Sweep::of("a");
    assert!(!sweep.plan().expects_more);
    Arc::make_mut(&mut sweep.runs[0]).metadata.deletion_timestamp = from_value(json!(Timestamp::UNIX_EPOCH)).unwrap();
    assert!(sweep.plan().expects_more);
}

#[test]
fn the_numbers_come_back_from_the_runs_when_status_is_lost() {
    let mut sweep = Sweep::of("a b");
    sweep.edit("c a b");
    sweep.set.status = None;
    assert_eq!(sweep.edit("d c a b"), "+d:3");
    assert_eq!(sweep.delete("c"), "+c:2");
}

#[test]
fn deleting_a_run_repeats_a_failure_and_a_success_only_when_all_is_retried() {
    let mut sweep = Sweep::of("good bad");
    sweep.ends("good", "Succeeded").ends("bad", "Failed");
    assert_eq!([sweep.delete("good"), sweep.delete("bad")], ["", "+bad:1"]);
    assert_eq!((sweep.plan().counts.succeeded, sweep.retry("1")), (1, String::new()));
    assert_eq!(sweep.retry("all-2"), "+good:0");
}

#[test]
fn a_sweep_that_has_never_had_the_present_script_is_stalled() {
    let mut sweep = Sweep::of("a");
    assert_eq!(sweep.ends("a", "Succeeded").problem(), None);
    sweep.script = Some("second");
    assert_eq!(sweep.problem(), Some(Reason::EarlierScript));
    sweep.edit("a b");
    assert_eq!((sweep.ends("b", "Succeeded").problem(), sweep.plan().counts.earlier_script), (None, 1));
}

#[test]
fn a_script_that_cannot_be_read_is_the_same_only_while_the_spec_is() {
    let mut sweep = Sweep::of("a");
    sweep.script = None;
    assert_eq!(sweep.plan().status.script_digest.as_deref(), Some("first"));
    sweep.written_script = "second";
    assert_eq!(sweep.plan().status.script_digest, None);
}

#[test]
fn max_failures_finishes_a_sweep_and_a_cancelled_run_does_not_count() {
    let mut sweep = Sweep::of("a b c");
    sweep.set.spec.max_failures = Some(1);
    assert_eq!(sweep.ends("a", "Cancelled").problem(), Some(Reason::Cancelled));
    assert_eq!(sweep.ends("b", "Failed").problem(), Some(Reason::MaxFailures));
    assert!(sweep.plan().counts.is_finished(&sweep.set));
}
