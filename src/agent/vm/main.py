"""Watches the node's metadata, and carries out each assignment once."""

from __future__ import annotations

import fcntl
import os
import signal
import threading
import time

from . import console, machine, metadata
from .assignment import ASSIGNMENT_KEY, BUCKET_KEY, Assignment, parse_assignment, parse_report_object, parse_work
from .attempt import Attempt
from .console import log
from .outbox import Outbox
from .processes import Process, become_subreaper
from .reporter import Reporter
from .scope import has_survivors
from .settings import STATE


class Agent:
    def __init__(self, worker: int) -> None:
        self._worker = worker
        self._boot = os.urandom(4).hex()
        self._reporter = Reporter(worker, self._boot)
        self._attempt: Attempt | None = None
        self._released: list[Process] = []

        last = self._reporter.assignment
        self._highest: int = last.get("number", -1)
        if last.get("state") == "running":
            last = {**last, "state": "lost", "endTime": int(time.time())}
            last["note"] = "The VM was rebooted, or its agent was restarted."
        self._reporter.update(last, self._reporter.outbox, is_dirty=has_survivors())

    def run(self) -> None:
        self._reporter.start()
        etag = None
        while True:
            attributes, etag = metadata.read_attributes(etag)
            try:
                self._reporter.fall_back_to(parse_report_object(attributes, self._worker))
            except ValueError as error:
                log(f"{BUCKET_KEY} is ignored: {error}")
            assignment = _assignment_in(attributes)
            if assignment and self._must_stop_for(assignment) and self._attempt:
                self._attempt.stop()
                # That took a while, in which the operator may have changed its mind.
                self._attempt, etag = None, None
                continue
            if assignment and self._is_new_start(assignment):
                self._start(assignment, attributes)
            elif assignment and assignment.action == "stop":
                self._confirm_stop(assignment)
            if etag is None:
                time.sleep(1)

    def _is_new_start(self, assignment: Assignment) -> bool:
        is_for_this_boot = assignment.boots[self._worker : self._worker + 1] == [self._boot]
        return assignment.action == "start" and assignment.number > self._highest and is_for_this_boot

    def _must_stop_for(self, assignment: Assignment) -> bool:
        return self._is_new_start(assignment) or (assignment.action == "stop" and assignment.number >= self._highest)

    def _start(self, assignment: Assignment, attributes: dict[str, str]) -> None:
        self._highest = assignment.number
        try:
            work = parse_work(assignment, attributes)
        except ValueError as error:
            note = f"The script was not started: {error}."
            self._report_unstarted(assignment, state="exited", exitCode=126, note=note)
            return
        self._attempt = Attempt(assignment, work, self._worker, self._reporter, self._released)
        self._attempt.start()

    def _confirm_stop(self, assignment: Assignment) -> None:
        last = self._reporter.assignment
        if assignment.number > self._highest:
            self._highest = assignment.number
            self._report_unstarted(assignment, state="stopped")
        elif assignment.number == self._highest and last.get("state") == "lost":
            self._reporter.update({**last, "state": "stopped"}, self._reporter.outbox, is_dirty=self._reporter.is_dirty)

    def _report_unstarted(self, assignment: Assignment, **fields: object) -> None:
        report = {**assignment.identity(), "endTime": int(time.time()), **fields}
        outbox = None
        if assignment.storage:
            outbox, report["chunks"] = Outbox(assignment.storage, self._worker), 0
        self._reporter.update(report, outbox, is_dirty=self._reporter.is_dirty)


def _assignment_in(attributes: dict[str, str]) -> Assignment | None:
    if ASSIGNMENT_KEY not in attributes:
        return None
    try:
        return parse_assignment(attributes[ASSIGNMENT_KEY])
    except ValueError as error:
        log(f"{ASSIGNMENT_KEY} is ignored: {error}")
        return None


def main() -> None:
    """No signal is handled, so a shutdown ends the agent before it has recorded an exit that the shutdown caused."""
    STATE.mkdir(parents=True, exist_ok=True)
    STATE.chmod(0o711)
    try:
        # Restarting Google's start-up unit starts a second copy. A lock on the directory needs no room on the disk.
        fcntl.flock(os.open(STATE, os.O_RDONLY), fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        log("an agent is already running on this VM")
        console.flush()
        return
    # Ignoring these marks a shell's job, so scripts must not inherit that.
    for number in signal.SIGINT, signal.SIGQUIT:
        signal.signal(number, signal.SIG_DFL)
    become_subreaper(b"tpuq-agent")
    threading.Thread(target=console.copy_forever, daemon=True).start()
    machine.prepare()
    Agent(int(metadata.read_attributes()[0]["agent-worker-number"])).run()
