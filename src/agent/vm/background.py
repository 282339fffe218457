"""What a script leaves in the background: which of it is work to wait for, and whether that work failed."""

from __future__ import annotations

import os
import signal
import threading
import time
from dataclasses import dataclass
from typing import Callable

from .activity import WINDOW_SECONDS, Activity, is_short_sleep
from .containers import failed_container
from .jobs import Job, Jobs
from .keeper import Exit, Keeper
from .processes import Process
from .scope import Scope, View
from .wait import scaled

# How long a busy process has to open a device.
OPEN_SECONDS = scaled(120)
# A process that was busy may pause this long, as a trainer does that waits for its peers.
PAUSE_SECONDS = max(scaled(30), WINDOW_SECONDS)
LOOK_SECONDS = max(scaled(1), 0.2)
# The codes of a process that the script itself has ended, with `kill` or by closing a pipe.
_KILLED = {128 + number for number in (signal.SIGHUP, signal.SIGINT, signal.SIGKILL, signal.SIGPIPE, signal.SIGTERM)}
# These outlive the commands that they run, and do not pass their exit codes on.
_TERMINALS = ("tmux", "screen", "SCREEN")


@dataclass(frozen=True)
class Ending:
    state: str
    code: int | None = None
    note: str | None = None


class Background:
    def __init__(self, scope: Scope, keeper: Keeper, jobs: Jobs, notes: Callable[[], str], submitted: set[str]) -> None:
        self._scope, self._keeper, self._jobs, self._notes, self._submitted = scope, keeper, jobs, notes, submitted
        # Each process that has held a device, with the newest process of the attempt at that time.
        self._trainers: dict[Process, int] = {}
        # The processes that started a trainer, such as the shell of `nohup bash train.sh`.
        self._launchers: set[Process] = set()
        # Trainers whose exit code goes to a terminal, or to a service such as Docker.
        self._hidden: set[Process] = set()
        self._has_terminal = False
        # Up to this ID, a process only stood beside training that the script itself waited for.
        self._last_sidecar = 0
        self._activity = Activity()
        # The Unix time at which a device was last seen held, or else that of the start.
        self._training_time = scope.start_time
        # What is being waited for, if anything.
        self.note: str | None = None

    def look(self) -> View:
        view = self._scope.view()
        for holder in view.holders:
            self._training_time = time.time()
            self._trainers[holder] = max((process.pid for process in view.own), default=0)
            ancestors = [process for process in view.table.ancestors(holder) if process in view.own]
            launchers = [process for process in ancestors if not process.name.startswith(_TERMINALS)]
            self._launchers.update(launchers)
            # A trainer's own workers inherit the device, and it may end them as it likes.
            is_a_worker = any(process in view.holders for process in view.table.ancestors(holder))
            if (holder not in view.own or launchers != ancestors) and not is_a_worker and holder not in self._hidden:
                self._hidden.add(holder)
                self._jobs.exits.watch(holder.pid)
        return view

    def wait(self, script: Exit, stop: threading.Event) -> Ending:
        """Follows a script that has exited with 0, until no work of it is left."""
        view = self.look()
        ended = (newest for trainer, newest in self._trainers.items() if trainer not in view.all)
        self._last_sidecar = max(ended, default=0)
        self._hidden.intersection_update(view.all)
        terminals = [process for process in view.own if process.name.startswith(_TERMINALS)]
        self._has_terminal = any(not self._is_sidecar(process.pid) for process in terminals)
        # Since when no trainer has run, and since when nothing else was a reason to wait.
        free_since = quiet_since = time.monotonic()
        sleeps: set[Process] = set()
        cut_short: list[Process] = []

        while view.own or view.new or view.holders or self._trainers.keys() & view.all or not self._has_heard_all():
            now = time.monotonic()
            awaited = [process for process in view.all if process in self._trainers]
            if awaited:
                free_since = now
            else:
                if now - free_since < WINDOW_SECONDS:
                    sleeps.update(self._delays(view))
                busy = self._busy(view, now)
                awaited = self._after_training(view, busy)
                if now - free_since < OPEN_SECONDS:
                    awaited = busy + [process for process in view.own if process in sleeps]
                elif not awaited:
                    cut_short = [process for process in busy if self._activity.was_busy(process, now - WINDOW_SECONDS)]
                    break
            if awaited:
                if stop.is_set():
                    return Ending("stopped")
                quiet_since = now
                self.note = f"The script has returned, and {awaited[0]} goes on in the background."
            elif now - quiet_since >= WINDOW_SECONDS:
                break
            if self._keeper.was_killed:
                break
            self._keeper.listen(LOOK_SECONDS)
            view = self.look()
        self._keeper.listen(0)
        self.note = None
        return self._judge(script, cut_short, view)

    def _has_heard_all(self) -> bool:
        """A look can miss a process that forks and exits meanwhile. The keeper cannot."""
        self._keeper.listen(0)
        return self._keeper.is_done

    def _was_killed_by(self, script: Exit, ended: Exit) -> bool:
        if ended.code == 128 + signal.SIGKILL and self._scope.has_run_out_of_memory():
            return False
        return ended.code in _KILLED and ended.time < script.time + WINDOW_SECONDS

    def _is_work(self, pid: int) -> bool:
        return any(process.pid == pid for process in [*self._trainers, *self._launchers])

    def _is_sidecar(self, pid: int) -> bool:
        return pid <= self._last_sidecar and not self._is_work(pid)

    def _busy(self, view: View, now: float) -> list[Process]:
        for process in view.own:
            self._activity.observe(process, now, counts_past=not self._is_sidecar(process.pid))
        for process in view.new:
            self._activity.observe(process, now, counts_past=False)
        return [process for process in view.own + view.new if self._activity.was_busy(process, now - PAUSE_SECONDS)]

    def _delays(self, view: View) -> list[Process]:
        """The `sleep` of `(sleep 10; train) &`."""
        shells = {process.pid for process in view.own if not self._is_sidecar(process.pid)}
        return [process for process in view.own if process.parent in shells and is_short_sleep(process, OPEN_SECONDS)]

    def _after_training(self, view: View, busy: list[Process]) -> list[Process]:
        """The `upload` of `(train; upload) &`, which may take as long as it is busy."""
        return [process for process in busy if self._launchers.intersection([process, *view.table.ancestors(process)])]

    def _counts(self, job: Job, script: Exit, view: View) -> bool:
        """A job that has trained counts in any shell. Others count only in a script that seems to be the user's."""
        shell = job.shell
        if shell.pid == script.pid or self._is_work(job.pid):
            return True
        if os.path.realpath(shell.file) in self._submitted:
            return not (self._is_sidecar(shell.pid) and any(it.pid == shell.pid for it in view.own))
        # A script that came from elsewhere may only have prepared for the training that followed it.
        has_prepared = not self._is_work(shell.pid) and any(it.pid > shell.pid for it in self._trainers)
        return shell.is_users and not has_prepared

    def _judge_exits(self, script: Exit, view: View) -> Ending | None:
        jobs = [job for job in self._jobs.failures(self._notes()) if self._counts(job, script, view)]
        orphans = {ended.pid for ended in self._keeper.orphan_exits}
        exits = [Exit(job.pid, job.name, job.code, script.time) for job in jobs if job.pid not in orphans]
        awaited = {job.pid for job in jobs if job.is_behind_bare_wait} - orphans
        for ended in exits + self._keeper.orphan_exits:
            if ended.pid in self._jobs.handled or self._was_killed_by(script, ended):
                continue
            if ended.pid in awaited:
                note = (
                    f"The script returned 0, but {ended.name} exited with {ended.code}, which a bare `wait` hides, as "
                    "does one for several jobs. If that is harmless, end the job's command with `|| true`."
                )
                return Ending("exited", ended.code, note)
            long_ago = ended.time < script.time - OPEN_SECONDS and not self._is_work(ended.pid)
            if not (long_ago or self._is_sidecar(ended.pid)):
                note = f"The script returned 0, but {ended.name} in its background exited with {ended.code}."
                return Ending("exited", ended.code, note)
        return None

    def _judge(self, script: Exit, cut_short: list[Process], view: View) -> Ending:
        if failure := self._judge_exits(script, view):
            return failure
        for process in cut_short:
            if process in view.own and not self._is_sidecar(process.pid):
                note = (
                    f"The script returned 0, but {process} in its background was still busy two minutes later and had "
                    "opened no TPU device, so it was ended: have the script `wait` for it, or `kill` it."
                )
                return Ending("exited", 128 + signal.SIGTERM, note)
        if not self._hidden and (container := failed_container(self._training_time)):
            name, code = container
            note = f"The script returned 0, but the container {name} exited with {code}: run it without -d to see why."
            return Ending("exited", code, note)
        if self._hidden:
            return self._judge_hidden()
        if self._has_terminal:
            note = (
                "The script returned 0, but nothing in the tmux or screen that it left opened a TPU device, so its "
                "trainer has most likely failed to start: run it in the foreground to see why."
            )
            return Ending("exited", 1, note)
        if view.own:
            return Ending("exited", 0, f"The script left {view.own[0]} behind, which held no TPU device and was ended.")
        return Ending("exited", 0)

    def _judge_hidden(self) -> Ending:
        trainers = sorted(self._hidden, key=lambda process: process.start_tick)
        by_pid = self._jobs.exits.codes([trainer.pid for trainer in trainers])
        codes = {trainer: by_pid[trainer.pid] for trainer in trainers}
        where = "under tmux, screen or a service"
        for trainer, code in codes.items():
            if code:
                return Ending("exited", code, f"The script returned 0, but {trainer} exited with {code} {where}.")
        for trainer, code in codes.items():
            if code is None:
                return Ending("exited", 0, f"The exit code of {trainer} is not known, since it ran {where}.")
        return Ending("exited", 0)
