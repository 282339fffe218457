"""The state of the VM: whether it has finished booting, its TPU devices, its disk, and whether it is going down."""

from __future__ import annotations

import os
import re
import resource
import subprocess
import time
from contextlib import suppress
from pathlib import Path
from typing import Iterable

from . import metadata
from .console import log
from .processes import Process, open_files
from .settings import HOME, ROOT, STATE
from .wait import scaled, wait_until

BOOT_SECONDS = 300
# A disk with less room than this is called full.
LEAST_FREE_BYTES = 1 << 20
_DEVICE = re.compile(re.escape(str(ROOT / "dev")) + r"/(accel.*|vfio/\d+)")


def prepare() -> None:
    """At boot, gcloud is a snap that does not work yet, and unattended-upgrades may keep apt from running."""
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    with suppress(OSError, ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    deadline = time.monotonic() + scaled(BOOT_SECONDS)
    try:
        command = [str(ROOT / "usr/bin/snap"), "wait", "system", "seed.loaded"]
        quiet = subprocess.DEVNULL
        subprocess.run(command, stdin=quiet, stdout=quiet, stderr=quiet, timeout=scaled(BOOT_SECONDS), check=False)
    except subprocess.TimeoutExpired:
        log("snap is still not ready; going on without it")
    except OSError:
        pass  # The image has no snap.
    if _is_dpkg_locked():
        log("waiting for the dpkg lock")
        if not wait_until(lambda: not _is_dpkg_locked(), deadline - time.monotonic()):
            log("the dpkg lock is still held; going on")


def _is_dpkg_locked() -> bool:
    try:
        lock = os.open(ROOT / "var/lib/dpkg/lock-frontend", os.O_RDONLY)
    except OSError:
        return False
    try:
        os.lockf(lock, os.F_TEST, 0)
        return False
    except OSError:
        return True
    finally:
        os.close(lock)


def device_holders(processes: Iterable[Process]) -> list[Process]:
    return [process for process in processes if any(map(_DEVICE.fullmatch, open_files(process)))]


def remove_stale_lockfile() -> None:
    """libtpu refuses to start beside the file that a killed process left. Call it while no device is held."""
    with suppress(OSError):
        (ROOT / "tmp/libtpu_lockfile").unlink()


def is_disk_full() -> bool:
    for path in (STATE, HOME):
        with suppress(OSError):
            disk = os.statvfs(path)
            has_no_inodes = disk.f_files > 0 and disk.f_favail == 0
            if has_no_inodes or disk.f_bavail * disk.f_frsize < LEAST_FREE_BYTES:
                return True
    return False


def count_oom_kills() -> int:
    """How many processes the kernel has killed for want of memory since the boot."""
    with suppress(OSError):
        if found := re.search(rb"(?m)^oom_kill (\d+)", (ROOT / "proc/vmstat").read_bytes()):
            return int(found[1])
    return 0


def boot_id() -> str | None:
    try:
        return (ROOT / "proc/sys/kernel/random/boot_id").read_text()
    except OSError:
        return None


def mounts() -> set[bytes]:
    """An emulated VM has only those in its directories."""
    points = (line.split()[4] for line in Path("/proc/self/mountinfo").read_bytes().splitlines())
    return {point for point in points if os.fsdecode(point).startswith((str(ROOT), HOME, str(STATE)))}


def is_shutting_down() -> bool:
    # systemd makes this file early in a shutdown.
    return (ROOT / "run/nologin").exists() or metadata.is_preempted()
