"""Background jobs whose exit codes stay inside a shell."""

from __future__ import annotations

import gzip
import io
import os
import shlex
import tarfile

from rig import HOLD, OUT_OF_MEMORY, Vm, VmTest, tail
from test_code import stored

UNTIL_GONE = "while kill -0 $! 2>/dev/null; do sleep 0.05; done"
# The kernel's events tell of a job only if the agent sees it alive.
LIVE = "sleep 1"
# The agent looks for the holders of devices less often.
TRAIN = f"{HOLD}; sleep 1.5"


def program(text: str) -> str:
    return f"bash -c {shlex.quote(text)}"


def written(name: str, text: str) -> str:
    """The lines that write an executable file."""
    return f"printf %s {shlex.quote(text)} >{name}; chmod +x {name}\n"


def train_sh(text: str, command: str = "bash train.sh") -> str:
    return written("train.sh", text) + command


class JobsTest(VmTest):
    def check(self, cases: dict[str, int], vm: Vm | None = None) -> None:
        vm = vm or self.booted_vm()
        for script, code in cases.items():
            with self.subTest(script):
                self.assert_exit(vm.run(script), code, "The script returned 0, but" if code else "")


class Notes(JobsTest):
    def test_a_job_that_fails_in_a_bash_script_that_the_script_starts_fails_the_run(self) -> None:
        self.check(
            {
                train_sh("(exit 3) &\nwait"): 3,
                train_sh(f"no-such-trainer &\n{UNTIL_GONE}"): 127,
                train_sh("#!/usr/bin/env bash\nset -eu\n(exit 4) & wait", "./train.sh | cat; echo on"): 4,
                train_sh("(exit 5) & wait", "timeout 60 bash -c 'bash train.sh'"): 5,
                "#!/bin/sh\n" + train_sh("(exit 6) & wait"): 6,
                program("(sleep 0.2; exit 7) & wait"): 7,
            }
        )

    def test_a_wait_for_several_jobs_hides_no_failure_unless_the_script_tests_it(self) -> None:
        jobs = "(exit 3) & a=$!; true & b=$!; wait $a $b"
        self.check({jobs: 3, train_sh(jobs): 3, f"{jobs} || true": 0, f"{jobs}; wait $a || true": 0})

    def test_an_exit_trap_hides_no_failure_and_works_as_before(self) -> None:
        vm = self.booted_vm()
        text = f"trap : INT\ntrap 'echo mine $?' EXIT\n(exit 3) &\n{UNTIL_GONE}"
        for script in [text, train_sh(text)]:
            ended = vm.run(script)
            self.assertEqual((ended["exitCode"], tail(ended)), (3, "mine 0\n"))
        ended = vm.run("trap 'echo mine $?' EXIT; (trap 'echo inner' EXIT); exit 4")
        self.assertEqual((ended["exitCode"], tail(ended)), (4, "inner\nmine 4\n"))

    def test_a_job_that_is_dealt_with_is_no_failure(self) -> None:
        stubborn = program("trap 'exit 1' TERM; touch up; while sleep 0.05; do :; done")
        started = f"{stubborn} & until [ -e up ]; do sleep 0.05; done"
        texts = [
            f"({LIVE}; exit 3) & wait $! || echo handled; wait",
            f"{program('exit 3')} || true & wait",
            f"{started}; kill $!; wait",
            f"{started}; trap 'kill %1' EXIT",
            "(exit 3) & wait; exit 1",
        ]
        self.check({train_sh(text, "bash train.sh || [[ $? == 1 ]]"): 0 for text in texts})

    def test_the_scripts_of_others_are_left_alone(self) -> None:
        text = f"#!/bin/bash\n[[ $(type -t wait) == builtin ]] || exit 9\n({LIVE}; exit 3) & wait\n"
        names = ["gcloud", "configure", "install.sh", "Miniconda3-latest-Linux-x86_64.sh"]
        script = "".join(f"{written(name, text)}./{name} & wait $!\n" for name in names[:2])
        plain = "(sleep 0.3; exit 3) & wait"
        self.check(
            {
                script: 0,
                "".join(f"{written(name, plain)}bash {name}; sh {name}; bash <{name}\n" for name in names[2:]): 0,
                written("step.sh", text) + written("conda", "#!/bin/bash\n./step.sh; exit") + "./conda": 0,
            }
        )

    def test_training_excuses_an_earlier_script_unless_that_came_with_the_code(self) -> None:
        vm, text = self.booted_vm(), "(exit 3) & wait; sleep ${STAY-0}"
        self.check({f"{train_sh(text)}; {program(TRAIN)}": 0}, vm)
        member, buffer = tarfile.TarInfo("train.sh"), io.BytesIO()
        member.size = len(text)
        with tarfile.open(fileobj=buffer, mode="w") as tar:
            tar.addfile(member, io.BytesIO(text.encode()))
        archive = gzip.compress(buffer.getvalue())
        ended = vm.run(f"bash train.sh; {program(TRAIN)}", storage=stored(vm, archive))
        self.assert_exit(ended, 3, "a bare `wait`")
        self.assert_exit(vm.run(f"STAY=600 bash train.sh & {program(TRAIN)}", storage=stored(vm, archive)), 0)

    def test_a_nested_script_behaves_as_it_would_without_the_prelude(self) -> None:
        vm = self.booted_vm()
        (vm.home / "env").write_text("FROM_ENV=yes")
        returns = "trap : EXIT; f() { trap 'echo left' RETURN; echo in; }; f"
        cases = {
            train_sh("echo $0 $# $LINENO; trap : EXIT; wait", "TPUQ_BASH_ENV= bash -eux train.sh a"): (
                "+ echo train.sh 1 1\ntrain.sh 1 1\n+ trap : EXIT\n+ wait\n+ :\n"
            ),
            train_sh(returns): "in\nleft\n",
            train_sh("echo $FROM_ENV; bash <<<'echo $FROM_ENV'"): "yes\nyes\n",
            """bash -c 'sh -c "echo \\$PPID"' >parent; [[ $(<parent) == $$ ]] && echo replaced""": "replaced\n",
        }
        for script, output in cases.items():
            with self.subTest(script):
                ended = vm.run(script, {"BASH_ENV": str(vm.home / "env")})
                self.assertEqual((ended["exitCode"], tail(ended)), (0, output))


class KernelEvents(JobsTest):
    def setUp(self) -> None:
        if os.geteuid() != 0:
            self.skipTest("it needs root")

    def test_a_job_that_bash_forgets_fails_the_run(self) -> None:
        abort, later = program(f"{LIVE}; kill -ABRT $$"), f"{UNTIL_GONE}; sleep 0.1"
        self.check(
            {
                f"{abort} & {later}; wait": 134,
                f"{abort} | cat & {later}": 134,
                f"f() {{ {LIVE}; kill -BUS $BASHPID; }}; f & {later}": 135,
                train_sh(f"({LIVE}; kill -SEGV $BASHPID) & {later}"): 139,
                f"{OUT_OF_MEMORY}; ({LIVE}; kill -KILL $BASHPID) & {later}": 137,
                program(f"({LIVE}; exit 3) & {later}; wait"): 3,
            }
        )

    def test_a_job_that_fails_under_sh_fails_the_run(self) -> None:
        job = program(f"{LIVE}; exit 3")
        self.check(
            {
                train_sh(f"cd /; {job} &\nwait", "sh -e train.sh"): 3,
                train_sh(f"#!/bin/sh\ntrap : EXIT\n{job} &\n{UNTIL_GONE}", "./train.sh"): 3,
                f"#!/bin/sh\n{job} &\nwait": 3,
                f"sh -c {shlex.quote(f'{job} & wait')}": 3,
            }
        )

    def test_a_trainer_that_fails_in_the_script_of_another_fails_the_run(self) -> None:
        self.check({written("launch", f"#!/bin/bash\n{program(f'{TRAIN}; exit 3')} &\nwait") + "./launch": 3})

    def test_a_failure_that_a_shell_has_seen_is_its_own_affair(self) -> None:
        abort = program("sleep 0.3; kill -ABRT $$")
        texts = [
            f"sleep 0.1 & {abort} || true; wait",
            f"{abort} & sleep 0.5; wait $! || true; wait",
            f"{abort} | cat & wait $!",
            f"{abort} || true & wait",
            f"(trap '' INT QUIT; {abort}; exit 3) || true; ({abort}; exit 3) </dev/null || true",
            f"{abort} </dev/null || true; f() {{ {abort}; }}; f | cat",
            "(sleep 0.3; exit 3) | cat & wait",
        ]
        self.check({train_sh(text, "bash train.sh; sh train.sh"): 0 for text in texts})
