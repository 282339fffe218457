"""Takes each safeguard out of a copy of the source, and fails unless the simulation notices."""

import os
import re
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple


class Safeguard(NamedTuple):
    name: str
    file: str
    code: str
    without: str


SAFEGUARDS = [
    Safeguard(
        "intent before create",
        "src/resource/decide/acquire.rs",
        "self.status.intent = Some(self.identity.intent());\n        // A refusal",
        "// A refusal",
    ),
    Safeguard("the uncached read", "src/resource/shell.rs", "world.cluster().confirm(self.object).await?;", ""),
    Safeguard("settle time", "src/resource/decide/mod.rs", "after(last, self.policy.settle_time)", "last"),
    Safeguard(
        "confirming absence",
        "src/resource/decide/release.rs",
        "self.status.nodes.clear();",
        "self.status.nodes.clear(); if self.memory.delete.is_some() { return self.released(); }",
    ),
    Safeguard(
        "the ownership check",
        "src/resource/decide/release.rs",
        "match self.owner(found) {",
        "match Owner::Us {",
    ),
    Safeguard(
        "that an observer owns nothing",
        "src/resource/decide/mod.rs",
        "Management::Observe => false,",
        "Management::Observe => status.name.is_some(),",
    ),
    Safeguard(
        "the final outcome",
        "src/resource/decide/mod.rs",
        "let deleting = is_deleting(object);",
        "let deleting = is_deleting(object); if status.release_time.is_some() { status = Status::default(); }",
    ),
    Safeguard(
        "recording a race's winner",
        "src/set/shell.rs",
        "if set.status.as_ref() != Some(&status) {",
        "if set.status.as_ref() != Some(&status) && !effects.iter().any(|it| matches!(it, Effect::Delete(_))) {",
    ),
]


def first_failure(copy: Path, safeguard: Safeguard) -> str | None:
    file = copy / safeguard.file
    source = file.read_text()
    if source.count(safeguard.code) != 1:
        sys.exit(f"{safeguard.file} has changed; update the safeguard {safeguard.name!r} in {__file__}")
    file.write_text(source.replace(safeguard.code, safeguard.without))
    command = ["cargo", "test", "--locked", "--bin", "tpuq", "the_promises_hold"]
    environment = os.environ | {"TPUQ_TEST_SEEDS": "0..2000"}
    result = subprocess.run(command, cwd=copy, env=environment, capture_output=True, text=True, check=False)
    file.write_text(source)
    if "test result:" not in result.stdout:
        sys.exit(f"the source does not build without {safeguard.name}:\n{result.stderr}")
    failure = re.search(r"^seed \d+ broke a promise: .*", result.stdout, re.MULTILINE)
    return failure.group() if failure else None


def main(copy: Path) -> None:
    unnoticed = []
    for safeguard in SAFEGUARDS:
        failure = first_failure(copy, safeguard)
        print(f"Without {safeguard.name}: {failure or 'NOT NOTICED'}", flush=True)
        if not failure:
            unnoticed.append(safeguard.name)
    if unnoticed:
        sys.exit(f"the simulation passes without {', '.join(unnoticed)}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
