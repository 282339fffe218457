"""One assignment, from its start to its last report."""

from __future__ import annotations

import os
import signal
import threading
import time
import traceback
from dataclasses import replace
from typing import Any

from . import machine, metadata, setups
from .assignment import Assignment, Work
from .background import LOOK_SECONDS, Background, Ending
from .code import CodeError, fetch_code
from .console import log
from .jobs import Jobs
from .keeper import Keeper
from .mask import Masker
from .outbox import Outbox
from .output import Output, append_to_log
from .processes import Process
from .reporter import Reporter
from .result import result_fields
from .scope import Scope
from .storage import Bucket
from .wait import scaled, wait_until
from .workspace import Workspace, remove_earlier_attempts

# A shutdown may end the script first, even with 0. This gives it time to show, or to end the agent too.
SHUTDOWN_NOTICE_SECONDS = scaled(3)
SHUTDOWN_SECONDS = scaled(300)
DISK_FULL = "The VM's disk is full."
FETCHING = "The code is being fetched."
OUT_OF_MEMORY = "The VM ran out of memory, and the kernel killed a process."
EXPLANATIONS = {
    128 + signal.SIGPIPE: (
        "141 is SIGPIPE: a command wrote to a pipe whose reader had ended, as in `... | head`, and `pipefail` makes "
        "that a failure. If it is harmless, add `|| true`."
    ),
    128 + signal.SIGTERM: (
        "143 is SIGTERM, which tpuq did not send: look for a `kill`, a `pkill` or a `trap 'kill 0' EXIT` in the "
        "script, or for someone on the VM."
    ),
}


class Attempt(threading.Thread):
    def __init__(
        self, assignment: Assignment, work: Work, worker: int, reporter: Reporter, released: list[Process]
    ) -> None:
        """The keeper of a set-up that succeeds is added to `released`."""
        super().__init__(daemon=True)
        self.assignment = assignment
        self._work, self._worker, self._reporter, self._released = work, worker, reporter, released
        self._stop_request = threading.Event()
        self._fields = {**assignment.identity(), "startTime": int(time.time())}
        self._outbox = Outbox(assignment.storage, worker) if assignment.storage else None
        self._output = Output(Masker(work.secrets), self._outbox.output if self._outbox else None)
        self._is_fetching = False
        self._jobs = Jobs()
        self._background: Background | None = None

    def stop(self) -> None:
        """Returns once the last report is stored."""
        self._stop_request.set()
        self.join()

    def run(self) -> None:
        running = {**self._fields, **self._output.fields(), "state": "running"}
        self._reporter.update(running, self._outbox, is_dirty=False, progress=self._progress)
        try:
            if self._outbox:
                self._outbox.output.start()
            self._run()
        except Exception as error:  # noqa: BLE001
            # The script may still be running, and only giving the TPU up is sure to end it.
            log(traceback.format_exc())
            self._finish(Ending("lost", note=f"The agent failed with {type(error).__name__}."), is_dirty=True)
        finally:
            self._jobs.exits.close()

    def _run(self) -> None:
        if self.assignment.once:
            if setups.is_done(self.assignment.digest):
                self._finish(Ending("exited", 0))
                return
            setups.save(None)
        scope = Scope(self._released)
        if obstacle := scope.wait_until_clean():
            self._finish(Ending("lost", note=f"The script was not started. {obstacle}"), is_dirty=True)
            return
        remove_earlier_attempts()
        try:
            workspace = Workspace(self.assignment, self._work, self._worker)
            self._fetch_code(workspace)
            if self._stop_request.is_set():
                self._finish(Ending("stopped"))
                return
            submitted = workspace.submitted_scripts()
            keeper = self._start(workspace)
        except CodeError as error:
            self._fields["cause"] = error.cause
            self._output.add_line(str(error))
            self._finish(Ending("unstarted", note=str(error)))
            return
        except OSError as error:
            self._finish(Ending("lost", note=f"The script was not started: {error.strerror}."), is_dirty=True)
            return
        scope.keeper_pid = keeper.pid
        background = self._background = Background(scope, keeper, self._jobs, workspace.notes, submitted)
        try:
            self._conclude(self._follow(scope, keeper, background), scope, keeper, workspace)
        finally:
            keeper.close()

    def _fetch_code(self, workspace: Workspace) -> None:
        storage = self.assignment.storage
        if storage and storage.code:
            self._is_fetching = True
            fetch_code(Bucket(storage.bucket), storage.code, workspace.directory, self._stop_request)
            self._is_fetching = False

    def _start(self, workspace: Workspace) -> Keeper:
        heading = f"starting assignment {self.assignment.number} ({self.assignment.task})"
        log(heading)
        append_to_log(f"\ntpuq: {heading}\n".encode(errors="replace"))
        self._jobs.exits.listen()
        pipe = self._output.open_pipe()
        try:
            return Keeper(workspace.command, workspace.directory, workspace.environment, pipe)
        finally:
            os.close(pipe)

    def _follow(self, scope: Scope, keeper: Keeper, background: Background) -> Ending:
        next_look = time.monotonic() + LOOK_SECONDS
        while keeper.script_exit is None and not keeper.was_killed:
            if self._stop_request.is_set():
                keeper.listen(0)
                if keeper.script_exit is None:
                    return Ending("stopped")
            elif time.monotonic() >= next_look:
                background.look()
                next_look = time.monotonic() + 2 * LOOK_SECONDS
            else:
                keeper.listen(0.2)
        script = keeper.script_exit
        if script and (script.code != 0 or self.assignment.once):
            was_killed_for_memory = script.code == 128 + signal.SIGKILL and scope.has_run_out_of_memory()
            note = OUT_OF_MEMORY if was_killed_for_memory else EXPLANATIONS.get(script.code)
            return Ending("exited", script.code, note)
        if script:
            ending = background.wait(script, self._stop_request)
            if not keeper.was_killed:
                return ending
        return Ending("lost", note="The script's parent, tpuq-keeper, was killed, so its end is not known.")

    def _conclude(self, ending: Ending, scope: Scope, keeper: Keeper, workspace: Workspace) -> None:
        if ending.state != "stopped":
            self._fields["endTime"] = int(time.time())
            ending = self._wait_out_any_shutdown(ending)
        # Read now, since ending a process frees the space of the files that it had deleted.
        was_disk_full = self._is_disk_full()

        if self.assignment.once:
            digest = self.assignment.digest if ending.code == 0 else None
            setups.save(digest, needs_each_boot=scope.has_left_processes_or_mounts())

        obstacle = None
        if self.assignment.once and ending.code == 0:
            keeper.release()
            if keeper.process:
                self._released.append(keeper.process)
            self._output.drain(0.5)
        else:
            scope.end_processes()
            obstacle = scope.wait_until_clean()
            self._output.drain(5)

        if ending.code and (line := workspace.failed_line(ending.code)):
            self._output.add_line(line)
        notes = [DISK_FULL if was_disk_full else None, ending.note, obstacle]
        self._fields.update(result_fields(workspace.result, self._output.masker))
        self._finish(replace(ending, note=" ".join(filter(None, notes))), is_dirty=obstacle is not None)

    def _wait_out_any_shutdown(self, ending: Ending) -> Ending:
        time.sleep(SHUTDOWN_NOTICE_SECONDS)
        if not machine.is_shutting_down():
            return ending
        log("the VM seems to be shutting down, so the script's exit is not reported yet")
        wait_until(lambda: self._stop_request.is_set() or not machine.is_shutting_down(), SHUTDOWN_SECONDS)
        if self._stop_request.is_set() and machine.is_shutting_down():
            return Ending("stopped")
        # A /run/nologin that stays this long is an administrator's.
        return Ending("lost", note="The VM was preempted.") if metadata.is_preempted() else ending

    def _is_disk_full(self) -> bool:
        return self._output.found_disk_full or machine.is_disk_full()

    def _progress(self) -> dict[str, Any]:
        waiting = self._background.note if self._background else None
        if self._is_fetching:
            waiting = FETCHING
        return {**self._output.fields(), **self._note(DISK_FULL if self._is_disk_full() else waiting)}

    def _note(self, note: str | None) -> dict[str, str]:
        if not note:
            return {}
        return {"note": self._output.masker.mask_whole(note.encode(errors="replace")).decode(errors="replace")}

    def _finish(self, ending: Ending, *, is_dirty: bool = False) -> None:
        fields = {"endTime": int(time.time()), **self._fields, **self._output.fields(), **self._note(ending.note)}
        fields["state"] = ending.state
        if ending.code is not None:
            fields["exitCode"] = ending.code
        if self._outbox:
            fields["chunks"] = self._outbox.output.close()
        self._reporter.update(fields, self._outbox, is_dirty=is_dirty)
        outcome = f"was {ending.state}" if ending.code is None else f"exited with {ending.code}"
        log(f"the script {outcome}. {fields.get('note', '')}".strip())
