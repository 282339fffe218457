"""The parent of one script.

It is a process of its own and a subreaper, so all that the script starts stays below it, however that detaches. That
tells a run's processes from the daemons of a set-up, and gives the exit codes of those that lose their parent.
"""

from __future__ import annotations

import fcntl
import gc
import json
import os
import select
import subprocess
import time
from contextlib import suppress
from dataclasses import dataclass

from .processes import become_subreaper, read_file, read_process
from .settings import STATE

# A keeper holds this lock while it lives, which is as long as any process of its script does.
_LOCK = STATE / "keeper.lock"


@dataclass(frozen=True)
class Exit:
    pid: int
    name: str
    # As a shell gives it: 128 and the number of a signal.
    code: int
    # On the monotonic clock.
    time: float


def is_any_keeper_alive() -> bool:
    """Whether a script, even an earlier agent's, still has processes. Those that were released do not count."""
    try:
        with _LOCK.open("rb") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


class Keeper:
    def __init__(self, command: list[str], directory: str, environment: dict[bytes, bytes], output: int) -> None:
        with _LOCK.open("wb") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            self._events, events = os.pipe()
            self.pid = os.fork()
            if self.pid == 0:
                try:
                    _close_all_but({lock.fileno(), events, output})
                    _keep(command, directory, environment, output, events)
                finally:
                    os._exit(0)
        os.close(events)
        self.process = read_process(self.pid)
        self.script_exit: Exit | None = None
        self.orphan_exits: list[Exit] = []
        # The keeper has seen the last process end.
        self.is_done = False
        self.was_killed = False
        self._unread = b""

    def listen(self, seconds: float) -> None:
        """Takes in what has ended, waiting at most this long for the first news."""
        if self.is_done or self.was_killed:
            time.sleep(seconds)
        while not (self.is_done or self.was_killed) and select.select([self._events], [], [], seconds)[0]:
            piece = os.read(self._events, 1 << 16)
            self.was_killed = not piece
            *lines, self._unread = (self._unread + piece).split(b"\n")
            for kind, *fields in map(json.loads, lines):
                if kind == "done":
                    self.is_done = True
                elif kind == "script":
                    self.script_exit = Exit(*fields)
                else:
                    self.orphan_exits.append(Exit(*fields))
            seconds = 0

    def release(self) -> None:
        """Leaves the script's processes to themselves."""
        with suppress(OSError):
            _LOCK.unlink()

    def close(self) -> None:
        os.close(self._events)


def _close_all_but(kept: set[int]) -> None:
    # Collecting the objects of the agent's other threads would close descriptors that have been used again.
    gc.disable()
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        if descriptor > 2 and descriptor not in kept:
            with suppress(OSError):
                os.close(descriptor)


def _keep(command: list[str], directory: str, environment: dict[bytes, bytes], output: int, events: int) -> None:
    def tell(*event: object) -> None:
        with suppress(OSError):
            os.write(events, json.dumps(event).encode() + b"\n")

    become_subreaper(b"tpuq-keeper")
    try:
        # In a session of its own, so that its `kill 0` spares the agent.
        script = subprocess.Popen(
            command,
            cwd=directory,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    except OSError as error:
        is_missing = isinstance(error, FileNotFoundError)
        cause = "the program in its #! line does not exist" if is_missing else error.strerror
        os.write(output, f"tpuq: cannot start the script: {cause}\n".encode())
        tell("script", 0, "", 127 if is_missing else 126, time.monotonic())
        tell("done")
        return
    os.close(output)
    script_pid: int | None = script.pid
    with suppress(ChildProcessError):
        # Not reaped at first, so that its name can still be read.
        while child := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOWAIT):
            name = read_file(child.si_pid, "comm").strip().decode(errors="replace")
            code = child.si_status if child.si_code == os.CLD_EXITED else 128 + child.si_status
            if child.si_pid == script_pid:
                tell("script", child.si_pid, name, code, time.monotonic())
                script_pid = None
            elif code != 0:
                tell("orphan", child.si_pid, name, code, time.monotonic())
            os.waitpid(child.si_pid, 0)
    tell("done")
