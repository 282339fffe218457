"""Keeps the report, on disk and in the guest attribute."""

from __future__ import annotations

import json
import threading
import time
from typing import Any, Callable

from . import metadata, record
from .console import log
from .settings import REPORT_SECONDS
from .wait import scaled

# These keep within the metadata server's limit of 10 queries a minute.
RETRY_SECONDS = (2, 4, 8, 15)


class Reporter:
    def __init__(self, worker: int, boot: str) -> None:
        self._identity = {"worker": worker, "boot": boot}
        self._lock = threading.Lock()
        self._changed = threading.Event()
        self._progress: Callable[[], dict[str, Any]] = dict
        self._time = 0
        self._saved: dict[str, Any] = {}
        self.assignment = record.load(record.ASSIGNMENT)
        self.is_dirty = False

    def update(
        self, assignment: dict[str, Any], *, is_dirty: bool, progress: Callable[[], dict[str, Any]] = dict
    ) -> None:
        """Stores a change of state and has it sent. `progress` gives the fields that change between two of them."""
        with self._lock:
            self.assignment, self.is_dirty, self._progress = assignment, is_dirty, progress
            record.save(record.ASSIGNMENT, assignment)
        self._changed.set()

    def report_forever(self) -> None:
        failures = 0
        while True:
            self._changed.clear()
            try:
                metadata.write_report(self._next_report())
                failures, pause = 0, REPORT_SECONDS
            except OSError as error:
                if failures == 0:
                    log(f"cannot report ({error}), perhaps because guest attributes are turned off; trying again")
                pause = scaled(RETRY_SECONDS[min(failures, len(RETRY_SECONDS) - 1)])
                failures += 1
            self._changed.wait(pause)

    def _next_report(self) -> str:
        self._time = max(int(time.time()), self._time + 1)
        report: dict[str, Any] = {**self._identity, "time": self._time}
        with self._lock:
            assignment = {**self.assignment, **self._progress()}
            if assignment != self.assignment and assignment != self._saved:
                # So the report of an attempt that a reboot cuts short still has its output.
                self._saved = assignment
                record.save(record.ASSIGNMENT, assignment)
            if assignment:
                report["assignment"] = assignment
            if self.is_dirty:
                report["dirty"] = True
        return json.dumps(report, separators=(",", ":"))
