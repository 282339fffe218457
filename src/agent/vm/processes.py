"""The VM's processes, as /proc shows them. Any of them may end while it is being read."""

from __future__ import annotations

import ctypes
import os
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Collection, Iterable

from .settings import ROOT

TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")
_PR_SET_NAME, _PR_SET_CHILD_SUBREAPER = 15, 36
_FORKED_WITHOUT_EXEC, _KERNEL_THREAD = 0x40, 0x200000
_libc = ctypes.CDLL(None, use_errno=True)


@dataclass(frozen=True)
class Process:
    """Two readings of one process are equal. A later process with the same ID is not."""

    pid: int
    start_tick: int
    parent: int = field(compare=False)
    name: str = field(compare=False)
    state: str = field(compare=False)
    cpu_ticks: int = field(compare=False)
    ignored_signals: int = field(compare=False)
    # As a subshell is.
    is_a_fork: bool = field(compare=False)

    def __str__(self) -> str:
        return f"{self.name} (process {self.pid})"


def become_subreaper(name: bytes) -> None:
    """Orphans among the descendants become children. The name keeps a script's `pkill python` away."""
    _libc.prctl(_PR_SET_NAME, name, 0, 0, 0)
    if _libc.prctl(_PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1), 0, 0, 0) != 0:
        raise OSError(ctypes.get_errno(), "cannot become a subreaper")


def reap_children() -> None:
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def read_file(pid: int, name: str) -> bytes:
    try:
        with open(f"/proc/{pid}/{name}", "rb", buffering=0) as file:
            return file.read()
    except OSError:
        return b""


def read_link(pid: int, name: str) -> str:
    try:
        return os.readlink(f"/proc/{pid}/{name}")
    except OSError:
        return ""


def read_process(pid: int) -> Process | None:
    """None for one that has ended, or is the kernel's."""
    head, _, rest = read_file(pid, "stat").rpartition(b") ")
    fields = rest.split()
    if not fields or int(fields[6]) & _KERNEL_THREAD:
        return None
    state, threads = fields[0].decode(), int(fields[17])
    # A process whose first thread has ended shows as a zombie while the others go on.
    if state in "ZX" and threads <= 1:
        return None
    name = head.partition(b"(")[2].decode(errors="replace")
    cpu_ticks, is_a_fork = sum(map(int, fields[11:15])), bool(int(fields[6]) & _FORKED_WITHOUT_EXEC)
    return Process(pid, int(fields[19]), int(fields[1]), name, state, cpu_ticks, int(fields[30]), is_a_fork)


def environment(pid: int) -> list[bytes]:
    return read_file(pid, "environ").split(b"\0")


def bytes_moved(process: Process) -> int:
    lines = read_file(process.pid, "io").splitlines()
    return sum(int(line.split()[1]) for line in lines if line.startswith((b"rchar", b"wchar")))


def open_files(process: Process) -> Iterable[str]:
    with suppress(OSError):
        for descriptor in os.listdir(f"/proc/{process.pid}/fd"):
            yield read_link(process.pid, f"fd/{descriptor}")


def send_signal(processes: Iterable[Process], signal: int) -> None:
    for process in processes:
        if read_process(process.pid) == process:
            with suppress(OSError):
                os.kill(process.pid, signal)


class ProcessTable:
    """The processes at one moment."""

    def __init__(self) -> None:
        found = (read_process(int(name)) for name in os.listdir("/proc") if name.isdecimal())
        self._by_pid = {process.pid: process for process in found if process}
        self._children: dict[int, list[Process]] = {}
        for process in self._by_pid.values():
            self._children.setdefault(process.parent, []).append(process)

    def descendants(self, pid: int, without: Collection[Process] = ()) -> list[Process]:
        """Parents come first. Those in `without` are left out with their own descendants."""
        found = [child for child in self._children.get(pid, []) if child not in without]
        for process in found:
            found += self._children.get(process.pid, [])
        return found

    def ancestors(self, process: Process) -> list[Process]:
        found: list[Process] = []
        while (parent := self._by_pid.get(process.parent)) and parent not in found:
            found.append(parent)
            process = parent
        return found

    def on_this_vm(self) -> list[Process]:
        """All but the agent. Emulated VMs share a machine, and the processes of each have its TPUQ_VM_ROOT."""
        others = [process for process in self._by_pid.values() if process.pid != os.getpid()]
        if ROOT == Path("/"):
            return others
        mark, own = b"TPUQ_VM_ROOT=" + os.environb[b"TPUQ_VM_ROOT"], set(self.descendants(os.getpid()))
        return [process for process in others if process in own or mark in environment(process.pid)]
