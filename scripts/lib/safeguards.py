"""Takes each safeguard out of a copy of the source, and fails unless the simulation notices.

The copy is built once, with a switch around every safeguard.
"""

import os
import re
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple


class Safeguard(NamedTuple):
    name: str
    likely_seed: int  # Tried first, to save time. A change to the simulation can make it stale, which is no error.
    file: str
    code: str
    switched: str  # The code again, in which REMOVED is true while this safeguard is out.


SAFEGUARDS = [
    Safeguard(
        "intent before create",
        89,
        "src/resource/decide/acquire.rs",
        "status.intent = Some(inputs.identity.intent());\n    // A refusal",
        "if !REMOVED { status.intent = Some(inputs.identity.intent()); }\n// A refusal",
    ),
    Safeguard(
        "the uncached read",
        145,
        "src/resource/shell.rs",
        "environment.kube().confirm(self.object).await?;",
        "if !REMOVED { environment.kube().confirm(self.object).await?; }",
    ),
    Safeguard(
        "settle time",
        1134,
        "src/resource/decide/settle.rs",
        "after(last_doubt, inputs.policy.settle_time)",
        "(if REMOVED { last_doubt } else { after(last_doubt, inputs.policy.settle_time) })",
    ),
    Safeguard(
        "the record of a success",
        51,
        "src/run/decide/record/recall.rs",
        "filter(|record| counts(inputs, status, record))",
        "filter(|record| !REMOVED && counts(inputs, status, record))",
    ),
    Safeguard(
        "confirming absence",
        1,
        "src/resource/decide/release.rs",
        "status.nodes.clear();",
        "status.nodes.clear();\n"
        "if REMOVED && inputs.memory.delete.is_some() { return record_released(inputs, status); }",
    ),
    Safeguard(
        "the ownership check",
        30,
        "src/resource/decide/release.rs",
        "match ownership(inputs, status, remote) {",
        "match if REMOVED { Ownership::Ours } else { ownership(inputs, status, remote) } {",
    ),
    Safeguard(
        "one holder for each cloud ID",
        5,
        "src/inventory/claims.rs",
        "find(|claimant| *claimant != asker)",
        "find(|claimant| *claimant != asker && !REMOVED)",
    ),
    Safeguard(
        "that an observer owns nothing",
        549,
        "src/resource/decide/stage.rs",
        "Management::Observe => false,",
        "Management::Observe => REMOVED && status.name.is_some(),",
    ),
    Safeguard(
        "the final outcome",
        5,
        "src/resource/decide/mod.rs",
        "let (next, requeue, quota) = match &inputs {",
        "if REMOVED && status.release_time.is_some() { status = Status::default(); }\n"
        "let (next, requeue, quota) = match &inputs {",
    ),
    Safeguard(
        "recording a race's winner",
        3,
        "src/set/shell.rs",
        "if set.status.as_ref() != Some(&status) {",
        "if set.status.as_ref() != Some(&status)"
        " && !(REMOVED && actions.iter().any(|it| matches!(it, ChildAction::Delete(_)))) {",
    ),
    Safeguard(
        "that a refusal affects only its child",
        232,
        "src/set/memory.rs",
        "_ if self.recent.contains_key(&(verb, serial))",
        "_ if (REMOVED && !refused.is_empty()) || self.recent.contains_key(&(verb, serial))",
    ),
    Safeguard(
        "cancelling an unwanted fallback",
        140,
        "src/set/decide/life/seeking.rs",
        "fallback::cancel_unwanted(cx, &mut attempt);",
        "if !REMOVED { fallback::cancel_unwanted(cx, &mut attempt); }",
    ),
    Safeguard(
        "searching for an earlier set's requests",
        17,
        "src/recovery/backup.rs",
        "status.rebuild = Some(RebuildStatus::default());",
        "status.rebuild = (!REMOVED).then(RebuildStatus::default);",
    ),
    Safeguard(
        "doubting a backup's status",
        39,
        "src/recovery/backup.rs",
        "} else if is_a_backup(set, children, status) {",
        "} else if !REMOVED && is_a_backup(set, children, status) {",
    ),
    Safeguard(
        "taking back the requests of an earlier template",
        23,
        "src/recovery/proof.rs",
        "let ShownName::Whole(replica, serial) = name else { return None };",
        "let (ShownName::Whole(replica, serial), false) = (name, REMOVED) else { return None };",
    ),
    Safeguard(
        "that a restored child waits for its set",
        469,
        "src/resource/decide/acquire.rs",
        "if inputs.view.awaits_its_set {",
        "if !REMOVED && inputs.view.awaits_its_set {",
    ),
    Safeguard(
        "passing Retain on to the children",
        9,
        "src/set/child.rs",
        "let differs = if retains { !self.retains }",
        "let differs = if retains { !self.retains && !REMOVED }",
    ),
    Safeguard(
        "that a TPU serves until its successor is Ready",
        35,
        "src/set/decide/life/winner.rs",
        "let winner = first_ready(cx, attempt)?;",
        "let queued = attempt.children().into_iter().find(|child| REMOVED && child.is_accepted());\n"
        "let winner = queued.or_else(|| first_ready(cx, attempt))?;",
    ),
    Safeguard(
        "a reading from after the timeout",
        434,
        "src/set/decide/life/timeout.rs",
        "    attempt.last_fallback_joined.is_some()\n",
        "(REMOVED && cx.inputs.now >= after(cx.inputs.policy.leader_since, cx.inputs.policy.poll_interval * 3))"
        " || attempt.last_fallback_joined.is_some()\n",
    ),
    Safeguard(
        "that an edit spares a create on its way",
        1056,
        "src/set/decide/life/update.rs",
        "if cx.effects.confirm.has_no_request(&child) {",
        "if REMOVED || cx.effects.confirm.has_no_request(&child) {",
    ),
    Safeguard(
        "waiting to see whether a preemption killed the script",
        682,
        "src/resource/decide/work/failure.rs",
        "let settled_at = settled_at(inputs, &workers).filter(|time| *time <= inputs.now)?;",
        "let settled_at = settled_at(inputs, &workers)"
        ".map(|time| if REMOVED { assignment.time } else { time }).filter(|time| *time <= inputs.now)?;",
    ),
    Safeguard(
        "that a Run keeps its TPU until every worker has stopped",
        60,
        "src/resource/decide/work/ending.rs",
        "all(|worker| worker.has_ended() && !worker.is_dirty())",
        "all(|worker| REMOVED || (worker.has_ended() && !worker.is_dirty()))",
    ),
    Safeguard(
        "the last read before a TPU is given back",
        60,
        "src/resource/decide/work/wind_up.rs",
        "let step = await_reports(inputs, status);",
        "let step = if REMOVED { None } else { await_reports(inputs, status) };",
    ),
    Safeguard(
        "that a sweep remembers a success whose Run is deleted",
        40,
        "src/sweep/mod.rs",
        "if is_retried {",
        "if REMOVED || is_retried {",
    ),
    Safeguard(
        "counting the creates that an earlier leader may have sent",
        766,
        "src/quota/plan/snapshot.rs",
        "group.scope.quotas.is_empty() || self.zone_counts",
        "REMOVED || group.scope.quotas.is_empty() || self.zone_counts",
    ),
    Safeguard(
        "evicting only lower priorities",
        72,
        "src/quota/plan/victims.rs",
        "let may_go = is_lower &&",
        "let may_go = (REMOVED || is_lower) &&",
    ),
    Safeguard(
        "deleting the set of a Job that has ended",
        81,
        "src/job/decide.rs",
        "view.job.as_ref().filter(|job| !workload::has_ended(job));",
        "view.job.as_ref().filter(|job| REMOVED || !workload::has_ended(job));",
    ),
]


SWITCH = """
static REMOVED_SAFEGUARD: std::sync::LazyLock<String> =
    std::sync::LazyLock::new(|| std::env::var("REMOVED_SAFEGUARD").unwrap());
"""


def add_switches(copy: Path) -> None:
    with (copy / "src/main.rs").open("a") as main_file:
        main_file.write(SWITCH)
    for safeguard in SAFEGUARDS:
        file = copy / safeguard.file
        source = file.read_text()
        if source.count(safeguard.code) != 1:
            sys.exit(f"{safeguard.file} has changed; update the safeguard {safeguard.name!r} in {__file__}")
        switched = safeguard.switched.replace("REMOVED", f'(*crate::REMOVED_SAFEGUARD == "{safeguard.name}")')
        file.write_text(source.replace(safeguard.code, switched))


def first_failure(copy: Path, removed: str, seeds: str) -> re.Match[str] | None:
    command = ["cargo", "test", "--locked", "--bin", "tpuq", "the_promises_hold"]
    environment = os.environ | {"TPUQ_TEST_SEEDS": seeds, "REMOVED_SAFEGUARD": removed}
    result = subprocess.run(command, cwd=copy, env=environment, capture_output=True, text=True, check=False)
    if "test result:" not in result.stdout:
        sys.exit(f"the source does not build with its switches:\n{result.stderr}")
    return re.search(r"^seed (?P<seed>\d+) broke a promise: .*", result.stdout, re.MULTILINE)


def main(copy: Path) -> None:
    add_switches(copy)
    unnoticed = []
    for safeguard in SAFEGUARDS:
        failure = first_failure(copy, safeguard.name, str(safeguard.likely_seed))
        failure = failure or first_failure(copy, safeguard.name, "0..2000")
        print(f"Without {safeguard.name}: {failure.group() if failure else 'NOT NOTICED'}", flush=True)
        if not failure:
            unnoticed.append(safeguard.name)
        elif first_failure(copy, "none", failure["seed"]):
            sys.exit("that seed also fails with every safeguard in place")
    if unnoticed:
        sys.exit(f"the simulation passes without {', '.join(unnoticed)}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
