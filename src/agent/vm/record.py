"""What the agent remembers through a reboot."""

from __future__ import annotations

import json
import os
from contextlib import suppress
from typing import Any

from .settings import STATE

# The last assignment as it is reported. Its number is the highest that was seen. It also has its `storage`.
ASSIGNMENT = "assignment.json"
# The set-up that last succeeded, and whether a reboot undoes it.
SETUP = "setup.json"


def load(name: str) -> dict[str, Any]:
    try:
        value = json.loads((STATE / name).read_bytes())
    except (OSError, ValueError):
        return {}
    return value if isinstance(value, dict) else {}


def save(name: str, value: dict[str, Any]) -> None:
    """On a full disk this does nothing. That repeats no script, since an assignment is for one boot."""
    with suppress(OSError):
        new = STATE / f"{name}.new"
        with open(os.open(new, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "w") as file:
            json.dump(value, file)
            file.flush()
            os.fsync(file.fileno())
        new.replace(STATE / name)
        directory = os.open(STATE, os.O_RDONLY)
        try:
            os.fsync(directory)
        finally:
            os.close(directory)
