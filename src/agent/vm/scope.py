"""Which processes belong to an attempt, and ending them. No other process is ever sent a signal."""

from __future__ import annotations

import os
import signal
import time
from dataclasses import dataclass

from . import machine
from .keeper import is_any_keeper_alive
from .processes import Process, ProcessTable, environment, reap_children, send_signal
from .wait import scaled, wait_until
from .workspace import ATTEMPT_MARK

GRACE_SECONDS = scaled(60)
# For killed processes to go, and for the devices to come free.
CLEAN_SECONDS = scaled(60)


@dataclass(frozen=True)
class View:
    table: ProcessTable
    all: set[Process]
    # What the script has started.
    own: list[Process]
    # Others that have started since the attempt did. The script may have asked Docker or systemd for them.
    new: list[Process]
    holders: list[Process]


def has_survivors() -> bool:
    """Whether processes of an earlier attempt are alive."""
    entries = (entry for process in ProcessTable().on_this_vm() for entry in environment(process.pid))
    return is_any_keeper_alive() or any(entry.startswith(ATTEMPT_MARK) for entry in entries)


class Scope:
    def __init__(self, released: list[Process]) -> None:
        """`released` are the keepers of set-ups that have succeeded."""
        self._released = released
        self.keeper_pid: int | None = None
        self.start_time = time.time()
        self._oom_kills = machine.count_oom_kills()
        self._mounts = machine.mounts()
        table = ProcessTable()
        self._earlier = set(table.on_this_vm())
        daemons = set(table.descendants(os.getpid())) - set(table.descendants(os.getpid(), released))
        # A set-up may leave a server that keeps the devices for the runs.
        self._servers = set(machine.device_holders(daemons))

    def view(self) -> View:
        table = ProcessTable()
        everything = [process for process in table.on_this_vm() if process.pid != self.keeper_pid]
        own = self._own(table)
        known = self._earlier.union(own)
        new = [process for process in everything if process not in known]
        holders = machine.device_holders(process for process in everything if process not in self._servers)
        return View(table, set(everything), own, new, holders)

    def has_left_processes_or_mounts(self) -> bool:
        view = self.view()
        return bool(view.own or view.new or machine.mounts() - self._mounts)

    def has_run_out_of_memory(self) -> bool:
        return machine.count_oom_kills() > self._oom_kills

    def wait_until_clean(self) -> str | None:
        """What is in the way of another script, if it does not go in time."""
        if wait_until(lambda: self._obstacle() is None, CLEAN_SECONDS):
            if not self._servers:
                machine.remove_stale_lockfile()
            return None
        return self._obstacle()

    def end_processes(self) -> None:
        own = self._own(ProcessTable())
        # tee ends with its input. Ending it first would break the pipe of a trainer that is saving a checkpoint.
        send_signal((process for process in own if process.name != "tee"), signal.SIGTERM)
        send_signal(own, signal.SIGCONT)
        if not wait_until(lambda: not self._own(ProcessTable()), GRACE_SECONDS):
            killed: set[Process] = set()
            wait_until(lambda: self._kill_the_rest(killed), CLEAN_SECONDS)

    def _kill_the_rest(self, killed: set[Process]) -> bool:
        own = self._own(ProcessTable())
        # Each only once: repeated kills have left devices unusable.
        send_signal((process for process in own if process not in killed), signal.SIGKILL)
        killed.update(own)
        return not own

    def _own(self, table: ProcessTable) -> list[Process]:
        reap_children()
        return [process for process in table.descendants(os.getpid(), self._released) if process.pid != self.keeper_pid]

    def _obstacle(self) -> str | None:
        view = self.view()
        if view.holders:
            return f"A TPU device is still held by {view.holders[0]}."
        if view.own:
            return f"The script's {view.own[0]} cannot be ended."
        if has_survivors():
            return "Processes of an earlier script are still running."
        return None
