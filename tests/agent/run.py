"""Runs the agent's tests, or those whose names contain an argument. They mostly wait, so several run at once."""

from __future__ import annotations

import sys
import unittest
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Iterator

HERE = Path(__file__).resolve().parent


def cases(suite: unittest.TestSuite) -> Iterator[unittest.TestCase]:
    for test in suite:
        if isinstance(test, unittest.TestSuite):
            yield from cases(test)
        else:
            yield test


def passes(test: unittest.TestCase) -> bool:
    result = unittest.TestResult()
    test.run(result)
    for failed, trace in result.errors + result.failures:
        print(f"FAILED {failed.id()}\n{trace}")
    for skipped, reason in result.skipped:
        print(f"skipped {skipped.id()}: {reason}")
    return result.wasSuccessful()


def main() -> int:
    # A new file in src/ would have cargo build again.
    sys.dont_write_bytecode = True
    sys.path.insert(0, str(HERE.parents[1] / "src/agent"))
    words = sys.argv[1:] or [""]
    found = cases(unittest.defaultTestLoader.discover(str(HERE)))
    tests = [test for test in found if any(word in f"agent.{test.id()}" for word in words)]
    with ThreadPoolExecutor(6) as pool:
        results = list(pool.map(passes, tests))
    print(f"agent, on Python {sys.version.split()[0]}: {sum(results)} of {len(results)} tests passed")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
