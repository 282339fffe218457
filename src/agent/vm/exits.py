"""The kernel's process events, which need root. They give the exit codes of processes that are not our children."""

from __future__ import annotations

import os
import select
import socket
import struct
import threading
import time
from contextlib import suppress
from typing import Callable

_NETLINK_CONNECTOR = 11
_PROCESS_EVENTS = 1
# A netlink header, a connector header, and the request to listen.
_LISTEN = struct.pack("=IHHII4IHHI", 40, 3, 0, 0, 0, _PROCESS_EVENTS, 1, 0, 0, 4, 0, 1)
# Past those headers: the kind of event, and a thread with its process. Then an exit has its status, and a fork the new
# thread with its process.
_EVENT = struct.Struct("=36xI12xIIII")
_FORK, _EXEC, _EXIT = 1, 2, 0x80000000
# No event says when a subshell has set itself up, so a new process is inspected at growing intervals.
_FIRST_PAUSE, _LAST_PAUSE = 0.004, 1.0


class Exits:
    def __init__(self, inspect: Callable[[int], None]) -> None:
        """`inspect` is called, on another thread, for each new descendant of the agent while it is young."""
        self._inspect = inspect
        self._codes: dict[int, int | None] = {}
        self._descendants = {os.getpid()}
        # The time of the next inspection, and the last pause.
        self._young: dict[int, tuple[float, float]] = {}
        self._is_listening = False

    def listen(self) -> None:
        with suppress(OSError):
            events = socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_CONNECTOR)
            events.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 22)
            events.bind((0, _PROCESS_EVENTS))
            events.send(_LISTEN)
            self._is_listening = True
            threading.Thread(target=self._listen, args=(events,), daemon=True).start()

    def close(self) -> None:
        self._is_listening = False

    def watch(self, pid: int) -> None:
        self._codes[pid] = None

    def codes(self, pids: list[int]) -> dict[int, int | None]:
        """For processes that are watched. None if one is alive, or the kernel has not told us."""
        deadline = time.monotonic() + 2
        for pid in pids:
            while self._codes.get(pid, 0) is None and not os.path.exists(f"/proc/{pid}"):
                if not self._is_listening or time.monotonic() > deadline:
                    break
                time.sleep(0.02)
        return {pid: self._codes.get(pid) for pid in pids}

    def _listen(self, events: socket.socket) -> None:
        with events:
            while self._is_listening:
                due = min((when for when, _ in self._young.values()), default=time.monotonic() + 1)
                select.select([events], [], [], max(due - time.monotonic(), 0))
                # It is an error if no event is left, or the kernel has dropped some.
                with suppress(OSError, struct.error):
                    for _ in range(1000):
                        self._take(*_EVENT.unpack_from(events.recv(256, socket.MSG_DONTWAIT)))
                self._inspect_young()

    def _take(self, kind: int, thread: int, pid: int, detail: int, child: int) -> None:
        if kind == _FORK and detail == child and pid in self._descendants:
            self._descendants.add(child)
            self._young[child] = time.monotonic() + _FIRST_PAUSE, _FIRST_PAUSE
        elif kind == _EXEC and pid in self._descendants:
            self._inspect(pid)
        elif kind == _EXIT and thread == pid:
            self._descendants.discard(pid)
            self._young.pop(pid, None)
            if self._codes.get(pid, 0) is None:
                self._codes[pid] = 128 + os.WTERMSIG(detail) if os.WIFSIGNALED(detail) else detail >> 8

    def _inspect_young(self) -> None:
        now = time.monotonic()
        for pid, (when, pause) in list(self._young.items()):
            if when <= now:
                self._inspect(pid)
                self._young[pid] = now + 4 * pause, 4 * pause
                if pause > _LAST_PAUSE:
                    del self._young[pid]
