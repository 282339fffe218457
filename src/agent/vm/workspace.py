"""The files, the command and the environment of one attempt."""

from __future__ import annotations

import os
import pwd
import re
import shlex
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

from . import processes
from .assignment import Assignment, Work
from .prelude import jobs_prelude, line_prelude, nested_prelude
from .settings import HOME, STATE

ATTEMPTS = STATE / "attempts"
# Apart from the attempts, since a set-up's daemons go on using its directory.
SETUPS = STATE / "setups"
# Every process of an attempt inherits a variable that begins like this.
ATTEMPT_MARK = b"TPUQ_RESULT=" + os.fsencode(ATTEMPTS) + b"/"
_DEFAULT_PATH = b"/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


def remove_earlier_attempts() -> None:
    """Leaves one in which something is mounted: a bucket or a data disk must not be emptied."""
    mounts = Path("/proc/self/mountinfo").read_bytes()
    for directory in ATTEMPTS.glob("*"):
        if os.fsencode(f"/{ATTEMPTS.name}/{directory.name}") not in mounts:
            shutil.rmtree(directory, ignore_errors=True)


class Workspace:
    def __init__(self, assignment: Assignment, work: Work, worker: int) -> None:
        parent = SETUPS if assignment.once else ATTEMPTS
        parent.mkdir(parents=True, exist_ok=True)
        self._root = Path(tempfile.mkdtemp(prefix=f"{assignment.number}-", dir=parent))
        self._script = self._root / "script"
        self._lines = work.script.split(b"\n")
        self.result = self._root / "out/result.json"
        # The modes let a command under `sudo -u` reach its directory and write the result.
        for directory, mode in [(self._root / "work", 0o755), (self.result.parent, 0o1777), (self._root, 0o711)]:
            directory.mkdir(exist_ok=True)
            directory.chmod(mode)
        parent.chmod(0o711)

        self.directory = str(self._root / "work")
        if assignment.in_home and not (assignment.storage and assignment.storage.code):
            self.directory = HOME if os.path.isdir(HOME) else "/"
        self.command = self._write_script(work.script, is_setup=assignment.once)
        self.environment = {
            **_inherited_environment(),
            **work.variables,
            b"TPUQ_WORKER": b"%d" % worker,
            b"TPUQ_RESULT": os.fsencode(self.result),
        }

    def failed_line(self, code: int) -> str | None:
        """The line at which the default shell gave up with this code."""
        found = re.fullmatch(rb"(\d+) (\d+) (.*)\n", self._read("failure"))
        if not found or int(found[1]) != code:
            return None
        number, source = int(found[2]), os.fsdecode(found[3])
        if source != str(self._script) or not 0 < number <= len(self._lines):
            return f"line {number} of {source} failed with exit code {code}"
        line = self._lines[number - 1].strip().decode(errors="replace")[:200]
        return f"line {number} of the script failed with exit code {code}: {line}"

    def notes(self) -> str:
        return os.fsdecode(self._read("notes"))

    def submitted_scripts(self) -> set[str]:
        """The shell scripts of the code. Call it before the script starts."""
        walk = os.walk(self._root / "work")
        found = (os.path.join(parent, name) for parent, _, names in walk for name in names if name.endswith("sh"))
        return set(found)

    def _write_script(self, text: bytes, *, is_setup: bool) -> list[str]:
        command, start = [str(self._script)], 0
        if text.startswith(b"#!"):
            start = text.find(b"\n") + 1
        else:
            command = [shutil.which("bash") or "/bin/bash", "-eo", "pipefail", *command]
        prelude = line_prelude(text, self._root / "failure")
        if not is_setup:
            notes = self._root / "notes"
            prelude += jobs_prelude(text, notes, self._write("nested", nested_prelude(notes)))
        if prelude:
            # It shares a line, so that the lines keep their numbers. A copy of the script may outlive the file.
            quoted = shlex.quote(str(self._write("prelude", prelude)))
            text = text[:start] + os.fsencode(f"{{ [ ! -r {quoted} ] || . {quoted}; }} 2>/dev/null; ") + text[start:]
        self._script.write_bytes(text)
        self._script.chmod(0o755)
        return command

    def _write(self, name: str, text: str) -> Path:
        path = self._root / name
        path.write_bytes(os.fsencode(text))
        path.chmod(0o644)
        return path

    def _read(self, name: str) -> bytes:
        try:
            return (self._root / name).read_bytes()
        except OSError:
            return b""


def _inherited_environment() -> dict[bytes, bytes]:
    # Not os.environ, to which Python adds a locale.
    entries = (entry.partition(b"=") for entry in processes.environment(os.getpid()))
    environment = {name: value for name, _, value in entries if name}
    path = environment.get(b"PATH") or _DEFAULT_PATH
    environment[b"PATH"] = path if b"/snap/bin" in path.split(b":") else path + b":/snap/bin"
    environment[b"HOME"] = os.fsencode(HOME)
    environment[b"USER"] = b"%d" % os.getuid()
    with suppress(KeyError):
        environment[b"USER"] = os.fsencode(pwd.getpwuid(os.getuid()).pw_name)
    environment.setdefault(b"PYTHONUNBUFFERED", b"1")
    return environment
