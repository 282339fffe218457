"""Tells a busy process from an idle one."""

from __future__ import annotations

import re
from dataclasses import dataclass

from .processes import TICKS_PER_SECOND, Process, bytes_moved, read_file
from .wait import scaled

# A process is busy if, within this long, it uses a share of a core, moves many bytes, or waits for a core or the disk.
WINDOW_SECONDS = max(scaled(5), 1.0)
BUSY_TICKS = 0.05 * WINDOW_SECONDS * TICKS_PER_SECOND
BUSY_BYTES = 1 << 20


@dataclass(frozen=True)
class _Usage:
    time: float
    cpu_ticks: int
    bytes_moved: int


class Activity:
    def __init__(self) -> None:
        self._baselines: dict[Process, _Usage] = {}
        self._runnable_looks: dict[Process, int] = {}
        self._busy_times: dict[Process, float] = {}

    def observe(self, process: Process, now: float, *, counts_past: bool) -> None:
        """With `counts_past`, what a process used before it was first observed counts too."""
        usage = _Usage(now, process.cpu_ticks, bytes_moved(process))
        before = self._baselines.setdefault(process, _Usage(now, 0, 0) if counts_past else usage)
        looks = self._runnable_looks[process] = self._runnable_looks.get(process, 0) + 1 if process.state in "RD" else 0
        is_busy = (
            looks >= 3
            or usage.cpu_ticks - before.cpu_ticks >= BUSY_TICKS
            or usage.bytes_moved - before.bytes_moved >= BUSY_BYTES
        )
        if is_busy:
            self._busy_times[process] = now
        if is_busy or now - before.time >= WINDOW_SECONDS:
            self._baselines[process] = usage

    def was_busy(self, process: Process, since: float) -> bool:
        return process in self._busy_times and self._busy_times[process] >= since


def is_short_sleep(process: Process, most_seconds: float) -> bool:
    if process.name != "sleep":
        return False
    found = re.fullmatch(rb"[^\0]*\0(\d+\.?\d*|\.\d+)([sm]?)\0", read_file(process.pid, "cmdline"))
    return found is not None and float(found[1]) * (60 if found[2] == b"m" else 1) <= most_seconds
