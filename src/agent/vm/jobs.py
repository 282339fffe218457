"""The background jobs that failed while their shell lived, and that it did not deal with.

The prelude's notes miss some shells and the jobs that bash forgets. The kernel's events miss jobs that end at once.
"""

from __future__ import annotations

import os
import re
import signal
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Collection

from .exits import Exits
from .prelude import BARE_WAIT, INSTALLER_NAME, SCRIPT_NAME, waits_by_id
from .processes import Process, read_file, read_link, read_process

_INT, _QUIT = 1 << signal.SIGINT - 1, 1 << signal.SIGQUIT - 1
# A line of `jobs -l`. bash writes `Exit 3` and the command. dash writes `Done(3)` alone.
_LISTED = re.compile(r"(?:\[\d+\] ?[+-]?)? +(\d+) (?:Exit |Done\()(\d+)\)? *(?:\| ?)?(.*)")
_NOTE = re.compile(r"([a-z]+) (\d+) ?(.*)")
_SOURCES = re.compile(rb"(?m)(?:^|[;&]|\bthen)[ \t]*(?:\.|source)[ \t]")


@dataclass
class Shell:
    pid: int = 0
    # The path of its script. It is empty for `-c`.
    file: str = ""
    is_users: bool = True
    has_bare_wait: bool = False
    waits_by_id: bool = False
    # It has waited for jobs, and there is no telling which.
    may_wait_for_any: bool = False
    has_failed: bool = False


@dataclass(frozen=True)
class Job:
    pid: int
    name: str
    code: int
    shell: Shell
    is_behind_bare_wait: bool


@dataclass
class _Notes:
    shells: defaultdict[int, Shell] = field(default_factory=lambda: defaultdict(Shell))
    with_prelude: set[int] = field(default_factory=set)
    jobs: list[Job] = field(default_factory=list)
    handled: set[int] = field(default_factory=set)


class Jobs:
    def __init__(self) -> None:
        self.exits = Exits(self._inspect)
        # The processes that a shell has killed or waited for by ID. `failures` sets this.
        self.handled: Collection[int] = ()
        # Each job that was seen alive, its shell, and whether it writes to a pipeline.
        self._sightings: dict[int, tuple[Process, Process, bool]] = {}
        self._shells: dict[Process, Shell] = {}

    def failures(self, text: str) -> list[Job]:
        """A shell that has failed has told its caller, so its jobs are left out."""
        notes = _read_notes(text)
        sightings = list(self._sightings.values())
        codes = self.exits.codes([process.pid for seen in sightings for process in seen[:2]])
        for job, parent, is_piped in sightings:
            shell = notes.shells[parent.pid] if parent.pid in notes.with_prelude else self._shells[parent]
            shell.has_failed |= bool(codes[parent.pid])
            code = codes[job.pid]
            # A pipeline has the ID and the code of its last command, so only a crash counts in the others.
            if code and not shell.may_wait_for_any and not (is_piped and (code <= 128 or shell.waits_by_id)):
                notes.jobs.append(Job(job.pid, str(job), code, shell, shell.has_bare_wait))
        self.handled = notes.handled
        return [job for job in notes.jobs if not job.shell.has_failed]

    def _inspect(self, pid: int) -> None:
        """A shell makes a job ignore interrupts, and gives it /dev/null to read unless it is in a pipeline."""
        process = read_process(pid)
        if not process or not _ignores_interrupts(process):
            return
        parent = read_process(process.parent)
        # A job's own commands inherit these marks.
        if not parent or _ignores_interrupts(parent) or _reads_null(parent.pid) is not False:
            return
        program, output = os.path.basename(read_link(parent.pid, "exe")), read_link(pid, "fd/1")
        is_piped = output.startswith("pipe:") and output != read_link(parent.pid, "fd/1")
        # `time` ignores interrupts in the foreground too.
        is_job = _reads_null(pid) or (is_piped and process.ignored_signals & _INT)
        if not (is_job and output and program in ("bash", "dash", "sh")) or process.name == "time":
            return
        shell = _above_subshells(parent)
        if shell not in self._shells:
            self._shells[shell] = _read_shell(shell.pid, program)
            self.exits.watch(shell.pid)
        self.exits.watch(pid)
        self._sightings[pid] = process, shell, is_piped


def _ignores_interrupts(process: Process) -> bool:
    # bash ignores QUIT itself. A function that it runs as a job catches INT.
    return bool(process.ignored_signals & _QUIT and (process.ignored_signals & _INT or process.is_a_fork))


def _reads_null(pid: int) -> bool | None:
    """None if the process has gone. The script's own stdin is /dev/null too, but that is open for writing as well."""
    flags, file = re.search(rb"flags:\s*(\d+)", read_file(pid, "fdinfo/0")), read_link(pid, "fd/0")
    if not flags or not file:
        return None
    return file == os.devnull and int(flags[1], 8) & os.O_ACCMODE == os.O_RDONLY


def _above_subshells(shell: Process) -> Process:
    while shell.is_a_fork and (parent := read_process(shell.parent)) and parent.name == shell.name:
        shell = parent
    return shell


def _read_shell(pid: int, program: str) -> Shell:
    """For a shell that leaves no notes."""
    file, text = "", read_file(pid, "cmdline").replace(b"\0", b"\n")
    if not re.match(rb".*\n(?:-.*\n)*-\w*c\n", text):
        # The shell may have changed its directory, but it keeps its script open.
        file, text = read_link(pid, "fd/255") or read_link(pid, "fd/10"), b""
        if os.path.isfile(file):
            with suppress(OSError), open(file, "rb") as script:
                text = script.read(1 << 20)
    is_named_as_users = not file or bool(re.search(SCRIPT_NAME, file) and not re.search(INSTALLER_NAME, file))
    may_wait = not text or waits_by_id(text) or bool(_SOURCES.search(text))
    # bash leaves notes wherever the script is the user's.
    is_users = is_named_as_users and program != "bash"
    return Shell(pid, file, is_users, bool(BARE_WAIT.search(text)), may_wait, may_wait)


def _read_notes(text: str) -> _Notes:
    notes, shell = _Notes(), Shell()
    for line in text.splitlines():
        if listed := _LISTED.fullmatch(line):
            name = f"`{listed[3][:100]}`" if listed[3] else "a job"
            notes.jobs.append(Job(int(listed[1]), name, int(listed[2]), shell, is_behind_bare_wait=False))
        elif note := _NOTE.fullmatch(line):
            kind, pid, rest = note[1], int(note[2]), note[3]
            shell = notes.shells[pid]
            shell.pid = pid
            numbers = [int(word) for word in rest.split() if word.isdecimal()]
            if kind == "shell":
                shell.file = rest
                notes.with_prelude.add(pid)
            elif kind == "exit":
                shell.has_failed = rest != "0"
            elif kind == "failed" and len(numbers) == 2:
                job, code = numbers
                notes.jobs.append(Job(job, f"its job with process {job}", code, shell, is_behind_bare_wait=True))
            elif kind == "kill":
                notes.handled.update(numbers)
            elif kind == "wait":
                notes.handled.update(numbers)
                shell.has_bare_wait |= not rest
                shell.waits_by_id |= bool(rest)
                shell.may_wait_for_any |= len(numbers) < len(rest.split())
    return notes
