"""The start-up log, which is the agent's stdout. One that is slow or closed holds nothing up."""

import os
import re
import threading
import time
from contextlib import suppress

BYTES_PER_SECOND = 16384
# Google's runner closes its pipe after 64 kB without a newline.
LONGEST_LINE = 2000

_lock = threading.Lock()
_has_text = threading.Event()
_pending = bytearray()


def log(message: str) -> None:
    with _lock:
        if _pending and not _pending.endswith(b"\n"):
            _pending.extend(b"\n")
    show(f"tpuq: {message}\n".encode(errors="replace"))


def show(text: bytes) -> None:
    with _lock:
        _pending.extend(text)
        if len(_pending) > BYTES_PER_SECOND:
            _pending[:-BYTES_PER_SECOND] = b"tpuq: some output is left out here; see output.log\n"
        if _pending:
            _has_text.set()


def flush() -> None:
    with _lock:
        text = bytes(_pending).replace(b"\r", b"\n")
        _pending.clear()
        _has_text.clear()
    folded = b"".join(line + b"\n" for line in re.findall(b".{1,%d}" % LONGEST_LINE, text))
    with suppress(OSError):
        while folded:
            folded = folded[os.write(1, folded) :]


def copy_forever() -> None:
    while _has_text.wait():
        flush()
        time.sleep(1)
