"""Whether a set-up has to run. Its files outlast a reboot, and its processes and mounts do not."""

from __future__ import annotations

import os

from . import machine, record

# An emulated VM has no kernel of its own, so each start of its agent counts as a boot.
_BOOT = machine.boot_id() or os.urandom(8).hex()


def is_done(digest: str) -> bool:
    last = record.load(record.SETUP)
    return last.get("digest") == digest and (not last.get("needsEachBoot") or last.get("boot") == _BOOT)


def save(digest: str | None, *, needs_each_boot: bool = False) -> None:
    """The need is never forgotten, since a later script may find the mount there and skip it."""
    needs_each_boot = needs_each_boot or bool(record.load(record.SETUP).get("needsEachBoot"))
    record.save(record.SETUP, {"digest": digest, "boot": _BOOT, "needsEachBoot": needs_each_boot})
