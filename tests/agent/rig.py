"""A VM for one test: the packed agent as a process, a directory, a metadata server and a bucket on loopback."""

from __future__ import annotations

import base64
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
import unittest
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, Callable, Dict, TypeVar
from urllib.parse import parse_qs, urlsplit

from fake_storage import Storage

Json = Dict[str, Any]
T = TypeVar("T")

# In a script: goes on once the test has called `release`.
WAIT = 'until [[ -e "$HOME/go" ]]; do sleep 0.05; done'
# In a script: opens a TPU device.
HOLD = 'exec 9<"$TPUQ_VM_ROOT/dev/accel0"'
# In a script: the kernel counts its first kill for want of memory.
OUT_OF_MEMORY = 'echo "oom_kill 1" >"$TPUQ_VM_ROOT/proc/vmstat"'


def startup_script() -> Path:
    """As the last `cargo build` packed it."""
    target = Path(os.environ.get("CARGO_TARGET_DIR") or Path(__file__).parents[2] / "target")
    return max(target.glob("debug/build/tpuq-*/out/startup-script"), key=lambda path: path.stat().st_mtime)


def tail(report: Json) -> str:
    return base64.b64decode(report.get("tail", "")).decode(errors="replace")


def is_alive(pid: int) -> bool:
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


class Metadata(ThreadingHTTPServer):
    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.changed = threading.Condition()
        self.attributes = {"agent-worker-number": "1", "instance-id": "node"}
        self.etag = 0
        # The ETag at which the agent last began to wait, having acted on it.
        self.seen_etag = -1
        self.reports: list[Json] = []
        self.preempted = False
        self.refuses_reports = False
        # None on a VM that has no service account.
        self.token: str | None = "first"
        self.token_seconds = 3599
        self.token_calls = 0

    def handle_error(self, request: object, client_address: object) -> None:
        """An agent that a test kills leaves its calls unfinished."""


class Handler(BaseHTTPRequestHandler):
    server: Metadata

    def do_GET(self) -> None:
        url = urlsplit(self.path)
        if url.path == "/computeMetadata/v1/instance/preempted":
            self.answer(200, "TRUE" if self.server.preempted else "FALSE")
        elif url.path == "/computeMetadata/v1/instance/service-accounts/default/token" and self.server.token:
            self.server.token_calls += 1
            self.answer(200, json.dumps({"access_token": self.server.token, "expires_in": self.server.token_seconds}))
        elif url.path == "/computeMetadata/v1/instance/attributes/":
            with self.server.changed:
                for last in map(int, parse_qs(url.query).get("last_etag", [])):
                    self.server.seen_etag = last
                    if last == self.server.etag:
                        self.server.changed.wait(60)
                self.answer(200, json.dumps(self.server.attributes))
        else:
            self.answer(404, "")

    def do_PUT(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"]))
        is_report = self.path == "/computeMetadata/v1/instance/guest-attributes/tpuq/report" and len(body) <= 16384
        if is_report and not self.server.refuses_reports:
            self.server.reports.append(json.loads(body))
            self.answer(200, "")
        else:
            self.answer(403, "")

    def answer(self, status: int, body: str) -> None:
        self.send_response(status if self.headers["Metadata-Flavor"] == "Google" else 403)
        self.send_header("ETag", str(self.server.etag))
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, format: str, *args: object) -> None:
        pass


class Vm:
    def __init__(self, time_scale: float) -> None:
        self.directory = Path(tempfile.mkdtemp(prefix="tpuq-agent-test.")).resolve()
        self.directory.chmod(0o755)
        self.home, self.root, self.state = (self.directory / name for name in ("home", "root", "state"))
        for path in ("home", "root/dev/vfio", "root/tmp", "root/proc", "root/run", "root/usr/bin", "root/var/lib/dpkg"):
            (self.directory / path).mkdir(parents=True)
        for device in ("accel0", "vfio/0", "vfio/vfio"):
            (self.root / "dev" / device).touch()
        self.metadata = Metadata()
        threading.Thread(target=self.metadata.serve_forever, args=(0.05,), daemon=True).start()
        self.storage = Storage()
        self.environment = {
            "PATH": "/usr/sbin:/usr/bin:/sbin:/bin",
            "HOME": str(self.home),
            "GCE_METADATA_HOST": f"127.0.0.1:{self.metadata.server_port}",
            "TPUQ_STORAGE_ENDPOINT": self.storage.url,
            "TPUQ_RUN_DIR": str(self.state),
            "TPUQ_VM_ROOT": str(self.root),
            "TPUQ_REPORT_SECONDS": "0.25",
            "TPUQ_CHUNK_SECONDS": "0.3",
            "TPUQ_AGENT_TIME_SCALE": str(time_scale),
        }
        self.children: list[subprocess.Popen[bytes]] = []
        self.boot = ""
        self.number = 0

    def spawn(self, *command: str) -> subprocess.Popen[bytes]:
        """Starts a process on the VM that is no descendant of the agent."""
        with (self.directory / "startup.log").open("ab") as log:
            child = subprocess.Popen(
                command, env=self.environment, cwd=self.home, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        self.children.append(child)
        return child

    def spawn_agent(self) -> subprocess.Popen[bytes]:
        """With the Python of the tests, which reads the start-up script as it stands, and as a shell starts a job."""
        return self.spawn("sh", "-c", 'trap "" INT QUIT; exec "$@"', "sh", sys.executable, "-I", str(startup_script()))

    def start_agent(self) -> None:
        self.agent = self.spawn_agent()
        self.until_booted()

    def until_booted(self) -> None:
        self.boot = self.until("a new boot", lambda: self.report().get("boot") != self.boot and self.report())["boot"]

    def reboot(self) -> None:
        self.power_off()
        self.start_agent()

    def power_off(self) -> None:
        for child in self.children:
            child.kill()
            child.wait()
        self.until("the VM's processes to end", lambda: not self._kill_processes())

    def _kill_processes(self) -> list[int]:
        mark = f"TPUQ_VM_ROOT={self.root}".encode()
        found = []
        for path in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                if mark in (path / "environ").read_bytes().split(b"\0"):
                    found.append(int(path.name))
                    os.kill(int(path.name), signal.SIGKILL)
        return found

    def close(self) -> None:
        self.power_off()
        self.metadata.shutdown()
        self.metadata.server_close()
        self.storage.close()
        shutil.rmtree(self.directory)

    def patch(self, attributes: dict[str, str]) -> None:
        with self.metadata.changed:
            self.metadata.attributes.update(attributes)
            self.metadata.etag += 1
            self.metadata.changed.notify_all()

    def assign(self, action: str, work: dict[str, str] | None = None, **fields: object) -> None:
        identity = {"number": self.number, "id": "id", "task": "run/a", "digest": "d", "addedLater": True}
        assignment = {**identity, "action": action, "boots": ["other", self.boot], **fields}
        self.patch({"tpuq-run-assignment": json.dumps(assignment), **(work or {})})

    def start(self, script: str, variables: dict[str, str] | None = None, **fields: object) -> None:
        """Variables whose names start with SECRET come from Secrets."""
        variables = variables or {}
        lines = [f"{name}={base64.b64encode(value.encode()).decode()}" for name, value in variables.items()]
        work = {"tpuq-run-work-script": script, "tpuq-run-work-env": "\n".join(lines)}
        self.number += 1
        self.assign("start", work, secrets=[name for name in variables if name.startswith("SECRET")], **fields)

    def run(self, script: str, variables: dict[str, str] | None = None, **fields: object) -> Json:
        self.start(script, variables, **fields)
        return self.until_end()

    def release(self) -> None:
        (self.home / "go").touch()

    def read(self, path: str) -> str:
        try:
            return (self.directory / path).read_text(errors="replace")
        except FileNotFoundError:
            return ""

    def report(self) -> Json:
        return self.metadata.reports[-1] if self.metadata.reports else {}

    def assignment(self) -> Json:
        """The report on the last assignment that was made, if there is one."""
        assignment: Json = self.report().get("assignment", {})
        return assignment if assignment.get("number") == self.number else {}

    def until(self, what: str, find: Callable[[], T]) -> Any:
        deadline = time.monotonic() + 60
        while not (found := find()):
            if time.monotonic() > deadline:
                raise AssertionError(f"waited for {what}\n{self.report()}\n{self.read('startup.log')[-3000:]}")
            time.sleep(0.03)
        return found

    def until_assignment(self, what: str, holds: Callable[[Json], bool]) -> Json:
        found: Json = self.until(what, lambda: holds(report := self.assignment()) and report)
        return found

    def until_end(self) -> Json:
        return self.until_assignment("the end", lambda report: report.get("state") != "running")

    def until_output(self, text: str) -> Json:
        return self.until_assignment(text, lambda report: text in tail(report))

    def until_waiting(self) -> Json:
        return self.until_assignment("the wait", lambda report: "goes on in the background" in report.get("note", ""))

    def until_logged(self, text: str) -> None:
        self.until(text, lambda: text in self.read("startup.log"))

    def until_pid(self, name: str) -> int:
        return int(self.until(name, lambda: self.read(f"home/{name}")))

    def until_seen(self) -> None:
        """The agent has acted on the last patch, and has reported since."""
        self.until("the agent to read the patch", lambda: self.metadata.seen_etag == self.metadata.etag)
        self.until_reports(2)

    def until_reports(self, more: int) -> None:
        count = len(self.metadata.reports) + more
        self.until("more reports", lambda: len(self.metadata.reports) >= count)


class VmTest(unittest.TestCase):
    def new_vm(self, time_scale: float = 0.05) -> Vm:
        vm = Vm(time_scale)
        self.addCleanup(vm.close)
        return vm

    def booted_vm(self, time_scale: float = 0.05) -> Vm:
        vm = self.new_vm(time_scale)
        vm.start_agent()
        return vm

    def assert_exit(self, report: Json, code: int, note: str = "") -> None:
        self.assertEqual((report["state"], report.get("exitCode")), ("exited", code), (report, tail(report)))
        self.assertIn(note, report.get("note", ""))
