"""The exit codes of processes that are not our children, from the kernel's process events. It needs root."""

from __future__ import annotations

import os
import socket
import struct
import threading
import time

_NETLINK_CONNECTOR = 11
_PROCESS_EVENTS = 1
# A netlink header, a connector header, and the request to listen.
_LISTEN = struct.pack("=IHHII4IHHI", 40, 3, 0, 0, 0, _PROCESS_EVENTS, 1, 0, 0, 4, 0, 1)
# Past those headers: the kind of event, and for an exit the thread, its process and the status.
_EVENT = struct.Struct("=36xI12xIII")
_EXIT = 0x80000000


class Exits:
    """Listens only while a process that it was asked to watch lives."""

    def __init__(self) -> None:
        self._codes: dict[int, int | None] = {}
        self._lock = threading.Lock()
        self._is_listening = False

    def watch(self, pid: int) -> None:
        with self._lock:
            self._codes.setdefault(pid, None)
            if self._is_listening:
                return
            try:
                events = socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_CONNECTOR)
                events.bind((0, _PROCESS_EVENTS))
                events.send(_LISTEN)
            except OSError:
                return
            self._is_listening = True
        threading.Thread(target=self._listen, args=(events,), daemon=True).start()

    def code(self, pid: int) -> int | None:
        """For a process that has ended. None if the kernel has not told us."""
        deadline = time.monotonic() + 2
        while self._is_listening and self._codes.get(pid) is None and time.monotonic() < deadline:
            time.sleep(0.05)
        return self._codes.get(pid)

    def _listen(self, events: socket.socket) -> None:
        events.settimeout(1)
        with events:
            while self._is_listening:
                try:
                    kind, thread, pid, status = _EVENT.unpack_from(events.recv(256))
                except socket.timeout:
                    self._stop_if_all_have_ended()
                except (OSError, struct.error):
                    # The kernel drops events that are not read in time, and says so with an error.
                    continue
                else:
                    if kind == _EXIT and thread == pid and self._codes.get(pid, 0) is None:
                        self._codes[pid] = 128 + os.WTERMSIG(status) if os.WIFSIGNALED(status) else status >> 8
                        self._stop_if_all_have_ended()

    def _stop_if_all_have_ended(self) -> None:
        with self._lock:
            unheard = [pid for pid, code in self._codes.items() if code is None]
            self._is_listening = any(os.path.exists(f"/proc/{pid}") for pid in unheard)
