"""Assignments, reports, reboots and shutdowns."""

from __future__ import annotations

import fcntl
import os
import resource
import time
from pathlib import Path

from rig import HOLD, WAIT, VmTest, is_alive, startup_script, tail

COUNT = 'echo ran >>"$HOME/runs"'


class Protocol(VmTest):
    def test_it_reports_when_idle_while_a_script_runs_and_after_it(self) -> None:
        vm = self.booted_vm()
        self.assertEqual(sorted(vm.report()), ["boot", "time", "worker"])
        self.assertRegex(vm.boot, "^[0-9a-f]{8}$")
        vm.start(f"""echo out; echo err >&2; {WAIT}; echo '{{"loss": 1}}' >"$TPUQ_RESULT"; echo $TPUQ_WORKER""")
        running = vm.until_output("out\nerr\n")
        always = {"number", "id", "task", "digest", "state", "startTime", "outputTime", "tail"}
        self.assertEqual((set(running), running["state"]), (always, "running"))
        vm.until_logged("out\nerr\n")
        vm.until("a later second", lambda: time.time() > running["outputTime"] + 1)

        vm.release()
        ended = vm.until_end()
        self.assertEqual(set(ended), always | {"exitCode", "endTime", "result"})
        self.assertEqual((ended["exitCode"], ended["result"], tail(ended)), (0, '{"loss": 1}', "out\nerr\n1\n"))
        self.assertEqual((ended["id"], ended["task"], ended["digest"]), ("id", "run/a", "d"))
        self.assertGreater(ended["outputTime"], running["outputTime"])
        self.assertTrue(vm.read("state/output.log").endswith("out\nerr\n1\n"))
        vm.until_reports(2)
        self.assertEqual(vm.assignment(), ended)
        self.assertEqual(len({report["time"] for report in vm.metadata.reports[:8]}), len(vm.metadata.reports[:8]))

    def test_the_start_up_script_runs_as_google_runs_it_and_not_under_the_name_of_python(self) -> None:
        vm = self.new_vm()
        agent = vm.spawn("bash", str(startup_script()))
        vm.until_booted()
        self.assertNotIn("python", tail(vm.run(f"cat /proc/{{{agent.pid},$PPID}}/{{comm,cmdline}}")))
        self.assertIn("tpuq-keeper", tail(vm.assignment()))

    def test_only_a_new_number_for_this_boot_starts(self) -> None:
        vm = self.booted_vm()
        vm.number = 4
        vm.run(COUNT)
        for number, boots in [(5, ["other", vm.boot]), (4, ["other", vm.boot]), (9, [vm.boot, "old"]), (9, [])]:
            vm.assign("start", number=number, boots=boots)
            vm.until_seen()
        for action in ["keep", "added-later"]:
            vm.assign(action, number=9)
            vm.until_seen()
        for garbage in ["", "[]", '{"number": "9"}', '{"number": 9, "action": "start", "boots": 1}']:
            vm.patch({"tpuq-run-assignment": garbage})
            vm.until_seen()
        self.assertEqual((vm.read("home/runs"), vm.assignment()["state"]), ("ran\n", "exited"))
        # None of them has counted as seen.
        self.assert_exit(vm.run(COUNT), 0)

    def test_keep_leaves_a_script_running_and_a_later_start_ends_it_first(self) -> None:
        vm = self.booted_vm()
        vm.start('echo $$ >"$HOME/pid"; sleep 600')
        pid = vm.until_pid("pid")
        vm.assign("keep", {"tpuq-run-work-script": ""})
        vm.until_seen()
        self.assertTrue(is_alive(pid))
        self.assert_exit(vm.run(f"[[ ! -e /proc/{pid} ]]"), 0)

    def test_an_assignment_that_was_stopped_before_it_came_never_starts(self) -> None:
        vm = self.booted_vm()
        vm.number = 1
        vm.assign("stop")
        stopped = vm.until_end()
        self.assertEqual((stopped["state"], stopped.get("startTime")), ("stopped", None))
        vm.reboot()
        vm.assign("start", {"tpuq-run-work-script": COUNT})
        vm.until_seen()
        self.assertEqual((vm.assignment(), vm.read("home/runs")), (stopped, ""))

    def test_a_stop_gives_term_then_kill_and_is_no_success(self) -> None:
        vm = self.booted_vm()
        vm.start("""exec > >(tee log)
            setsid bash -c 'trap "" TERM; echo $$ >"$HOME/deaf"; sleep 600' >/dev/null &
            trap 'sleep 0.2; echo saved; exit 0' TERM; echo started; sleep 600 & wait""")
        deaf = vm.until_pid("deaf")
        vm.until_output("started")
        vm.assign("stop")
        stopped = vm.until_end()
        self.assertEqual((stopped["state"], stopped.get("exitCode")), ("stopped", None))
        self.assertIn("saved\n", tail(stopped))
        self.assertFalse(is_alive(deaf) or vm.report().get("dirty"))

    def test_a_stop_after_the_end_or_for_an_earlier_number_changes_nothing(self) -> None:
        vm = self.booted_vm()
        ended = vm.run("true")
        vm.assign("stop")
        vm.until_seen()
        self.assertEqual(vm.assignment(), ended)
        vm.start(f"echo started; {WAIT}")
        vm.until_output("started")
        vm.assign("stop", number=1)
        vm.until_seen()
        vm.release()
        self.assert_exit(vm.until_end(), 0)

    def test_work_that_cannot_be_read_fails_with_the_cause(self) -> None:
        vm = self.booted_vm()
        vm.number = 1
        vm.assign("start")
        self.assert_exit(vm.until_end(), 126, "no tpuq-run-work-script")

    def test_after_a_reboot_an_unfinished_script_is_lost_and_a_finished_one_is_reported_as_it_was(self) -> None:
        vm = self.booted_vm()
        vm.start(f"{COUNT}; echo started; sleep 600")
        vm.until_output("started")
        vm.reboot()
        vm.until_seen()
        self.assertEqual((vm.assignment()["state"], tail(vm.assignment())), ("lost", "started\n"))
        self.assertEqual((vm.read("home/runs"), vm.report().get("dirty")), ("ran\n", None))
        ended = vm.run("exit 4")
        vm.reboot()
        self.assertEqual(vm.assignment(), ended)

    def test_an_exit_during_a_shutdown_is_never_reported(self) -> None:
        vm = self.booted_vm()
        vm.start('touch "$TPUQ_VM_ROOT/run/nologin"')
        vm.until_logged("seems to be shutting down")
        vm.agent.terminate()
        vm.agent.wait()
        vm.reboot()
        self.assertEqual(vm.assignment()["state"], "lost")
        self.assertNotIn("exitCode", str(vm.metadata.reports))

    def test_an_exit_after_a_notice_of_preemption_is_held_back(self) -> None:
        vm = self.booted_vm()
        vm.metadata.preempted = True
        vm.start("true")
        vm.until_logged("seems to be shutting down")
        self.assertEqual(vm.assignment()["state"], "running")
        vm.metadata.preempted = False
        self.assert_exit(vm.until_end(), 0)

    def test_an_exit_on_a_vm_that_stays_preempted_is_lost(self) -> None:
        vm = self.booted_vm(time_scale=0.005)
        vm.metadata.preempted = True
        self.assertEqual(vm.run("true")["state"], "lost")

    def test_a_script_runs_while_reports_are_refused_and_its_end_is_sent_later(self) -> None:
        vm = self.booted_vm()
        vm.metadata.refuses_reports = True
        vm.start("exit 3")
        vm.until_logged("the script exited with 3")
        vm.until_logged("cannot report")
        vm.metadata.refuses_reports = False
        self.assert_exit(vm.until_end(), 3)

    def test_a_second_agent_leaves_the_first_alone(self) -> None:
        vm = self.booted_vm()
        self.assertEqual(vm.spawn_agent().wait(60), 0)
        self.assertEqual({report["boot"] for report in vm.metadata.reports}, {vm.boot})

    def test_a_restarted_agent_does_not_kill_what_it_finds_and_reports_dirty(self) -> None:
        vm = self.booted_vm(time_scale=0.01)
        vm.start('echo $$ >"$HOME/pid"; exec env -u TPUQ_RESULT sleep 600')
        pid = vm.until_pid("pid")
        vm.agent.kill()
        vm.agent.wait()
        vm.start_agent()
        self.assertEqual((vm.assignment()["state"], vm.report().get("dirty")), ("lost", True))
        self.assertEqual((vm.run(COUNT)["state"], vm.report().get("dirty")), ("lost", True))
        self.assertTrue(is_alive(pid) and not vm.read("home/runs"))

    def test_a_script_whose_parent_is_killed_is_lost_and_ended(self) -> None:
        vm = self.booted_vm()
        self.assertEqual(vm.run('echo $$ >"$HOME/pid"; kill -KILL $PPID; sleep 600')["state"], "lost")
        self.assertFalse(is_alive(vm.until_pid("pid")))

    def test_it_is_ready_once_snap_is_and_the_dpkg_lock_is_free(self) -> None:
        vm = self.new_vm(time_scale=0.2)
        snap = vm.root / "usr/bin/snap"
        vm.spawn("bash", "-c", f"""echo '#!/bin/sh\necho "$@" >snap' >{snap}; chmod +x {snap}""").wait()
        with (vm.root / "var/lib/dpkg/lock-frontend").open("w") as lock:
            fcntl.lockf(lock, fcntl.LOCK_EX)
            vm.spawn_agent()
            vm.until_logged("waiting for the dpkg lock")
            self.assertEqual((vm.read("home/snap"), vm.metadata.reports), ("wait system seed.loaded\n", []))
        vm.until_booted()
        self.assertNotIn("still held", vm.read("startup.log"))

    def test_a_dpkg_lock_that_stays_does_not_hold_it_for_ever(self) -> None:
        vm = self.new_vm(time_scale=0.002)
        with (vm.root / "var/lib/dpkg/lock-frontend").open("w") as lock:
            fcntl.lockf(lock, fcntl.LOCK_EX)
            vm.start_agent()
            vm.until_logged("still held")

    def test_the_limit_on_open_files_is_raised(self) -> None:
        vm = self.new_vm()
        vm.spawn("bash", "-c", 'ulimit -Sn 256; exec bash "$0"', str(startup_script()))
        vm.until_booted()
        self.assertEqual(tail(vm.run("ulimit -Sn")), f"{resource.getrlimit(resource.RLIMIT_NOFILE)[1]}\n")


class Pool(VmTest):
    def test_each_attempt_has_a_fresh_directory_and_home_stays(self) -> None:
        vm = self.booted_vm()
        first = tail(vm.run('touch here "$HOME/kept"; echo {} >"$TPUQ_RESULT"; pwd')).strip()
        second = vm.run('ls . "$HOME"')
        self.assertEqual((tail(second), second.get("result")), (f".:\n\n{vm.home}:\nkept\n", None))
        self.assertFalse(Path(first).exists())
        self.assertEqual(tail(vm.run("pwd", directory="home")), f"{vm.home}\n")

    def test_a_directory_in_which_something_is_mounted_is_not_emptied(self) -> None:
        vm = self.new_vm()
        if vm.spawn("unshare", "--mount", "true").wait() != 0:
            self.skipTest("it needs the right to mount")
        vm.spawn("unshare", "--mount", "bash", str(startup_script()))
        vm.until_booted()
        self.assert_exit(vm.run("mkdir bucket ~/data; echo kept >~/data/a; mount --bind ~/data bucket"), 0)
        self.assertEqual(tail(vm.run("cat ~/data/a")), "kept\n")

    def test_a_set_up_runs_once_for_each_edit_even_through_a_reboot(self) -> None:
        vm = self.booted_vm()
        self.assert_exit(vm.run(f"{COUNT}; exit 2", once=True), 2)
        self.assert_exit(vm.run(COUNT, once=True), 0)
        vm.reboot()
        self.assert_exit(vm.run(COUNT, once=True), 0)
        self.assertEqual(vm.read("home/runs"), "ran\n" * 2)
        vm.run(COUNT, once=True, digest="edited")
        self.assertEqual(vm.read("home/runs"), "ran\n" * 3)

    def test_a_set_up_that_left_a_process_runs_again_after_a_reboot_and_only_then(self) -> None:
        vm = self.new_vm()
        boot_id = vm.root / "proc/sys/kernel/random/boot_id"
        boot_id.parent.mkdir(parents=True)
        boot_id.write_text("first")
        vm.start_agent()
        setup = f"{COUNT}; sleep 600 &"
        for _ in range(2):
            self.assert_exit(vm.run(setup, once=True), 0)
        vm.agent.kill()
        vm.agent.wait()
        vm.start_agent()
        self.assert_exit(vm.run(setup, once=True), 0)
        self.assertEqual(vm.read("home/runs"), "ran\n")
        boot_id.write_text("second")
        vm.reboot()
        for _ in range(2):
            self.assert_exit(vm.run(setup, once=True), 0)
        self.assertEqual(vm.read("home/runs"), "ran\n" * 2)

    def test_a_set_up_mounts_again_after_a_reboot_even_if_an_earlier_try_made_the_mount(self) -> None:
        vm = self.new_vm()
        if vm.spawn("unshare", "--mount", "true").wait() != 0:
            self.skipTest("it needs the right to mount")
        setup = "cd; mkdir -p disk mnt; mountpoint -q mnt || mount --bind disk mnt"
        vm.spawn("unshare", "--mount", "bash", str(startup_script()))
        vm.until_booted()
        self.assert_exit(vm.run(f"{setup}; exit 2", once=True), 2)
        self.assert_exit(vm.run(setup, once=True), 0)
        vm.power_off()
        vm.spawn("unshare", "--mount", "bash", str(startup_script()))
        vm.until_booted()
        self.assert_exit(vm.run(setup, once=True), 0)
        self.assert_exit(vm.run("echo saved >~/mnt/checkpoint"), 0)
        self.assertEqual(vm.read("home/disk/checkpoint"), "saved\n")

    def test_the_daemons_of_a_set_up_stay_with_all_that_they_start_later(self) -> None:
        vm = self.booted_vm()
        daemon = f"""{WAIT}; head -c 1M /dev/zero | tr '\\0' .; (sleep 600 & echo $! >"$HOME/later"); sleep 600"""
        setup = f'({HOLD}; exec sleep 600) & echo $! >"$HOME/server"; ({daemon}) &'
        self.assert_exit(vm.run(setup, once=True), 0)
        ended = vm.run('touch "$HOME/go"; until [[ -s $HOME/later ]]; do sleep 0.05; done')
        self.assert_exit(ended, 0)
        self.assertEqual((tail(ended), vm.report().get("dirty")), ("", None))
        self.assertTrue(is_alive(vm.until_pid("server")) and is_alive(vm.until_pid("later")))

    def test_a_failure_ends_what_it_left_and_frees_the_devices(self) -> None:
        vm = self.booted_vm()
        lockfile = vm.root / "tmp/libtpu_lockfile"
        self.assert_exit(vm.run(f'{HOLD}; touch {lockfile}; setsid sleep 600 & echo $! >"$HOME/pid"; exit 3'), 3)
        self.assertFalse(is_alive(vm.until_pid("pid")) or lockfile.exists() or vm.report().get("dirty"))

    def test_no_script_starts_while_another_process_holds_a_device(self) -> None:
        vm = self.booted_vm(time_scale=0.01)
        holder = vm.spawn("bash", "-c", 'exec 9<"$TPUQ_VM_ROOT/dev/vfio/0"; echo $$ >pid; exec sleep 600')
        vm.until_pid("pid")
        refused = vm.run(COUNT)
        self.assertEqual((refused["state"], vm.report().get("dirty"), vm.read("home/runs")), ("lost", True, ""))
        self.assertIn(f"held by sleep (process {holder.pid})", refused["note"])
        self.assertIsNone(holder.poll())

    def test_a_script_starts_once_the_devices_come_free(self) -> None:
        vm = self.booted_vm(time_scale=0.3)
        vm.spawn("bash", "-c", 'exec 9<"$TPUQ_VM_ROOT/dev/vfio/vfio"; exec sleep 600')
        vm.spawn("bash", "-c", f"{HOLD}; echo $$ >pid; {WAIT}")
        vm.until_pid("pid")
        vm.start("[[ -e $HOME/go ]]")
        vm.until_seen()
        vm.release()
        self.assert_exit(vm.until_end(), 0)

    def test_a_full_disk_is_named_and_the_output_is_still_reported(self) -> None:
        vm = self.booted_vm()
        os.symlink("/dev/full", vm.state / "output.log")
        ended = vm.run("echo the cause; exit 1")
        self.assert_exit(ended, 1, "disk is full")
        self.assertEqual(tail(ended), "the cause\n")
