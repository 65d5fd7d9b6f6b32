"""Which processes get which signals when a job is ended, and what the report then says."""

import json
import os
import shutil
import signal
import subprocess
import sys

import psutil
import pytest

import hwlease
from support import HWLEASE, until

RUN = [HWLEASE, "run", "--report", "report.json"]


def report_of(sim):
    return json.loads((sim.folder / "report.json").read_text())


TRAINER = """
import signal, subprocess, sys
worker = subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
print("ready", flush=True)
signal.sigwait([signal.SIGTERM])
assert not signal.sigtimedwait([signal.SIGTERM], 0.1)
print(worker.communicate(b"saved")[0].decode())
"""

WRAPPERS = {
    "none": [],
    "a script with a trap": ["./launch"],
    "timeout": ["timeout", "1h"],
    "timeout in a pipeline": ["sh", "-c", 'timeout 1h "$@" | cat', "sh"],
    "a program that dies of SIGTERM": [
        sys.executable,
        "-c",
        "import subprocess as s, sys; s.run(sys.argv[1:])",
    ],
}


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_a_stopped_trainer_keeps_its_worker_while_it_saves(sim, wrapper):
    sim.environ["PATH"] += os.pathsep + os.defpath
    (sim.folder / "launch").write_text('#!/bin/sh\ntrap : TERM\n"$@"\nexit 0\n')
    (sim.folder / "launch").chmod(0o755)
    job = sim.start([*RUN, "--", *WRAPPERS[wrapper], sys.executable, "-c", TRAINER])
    assert job.stdout.readline() == "ready\n"
    job.terminate()
    assert (job.communicate()[0], job.returncode) == ("saved\n", 143)
    assert report_of(sim)["ended"] == "stopped"


# This treats signals as GNU parallel does. It runs its command twice, one run after the other. As MPI does,
# it kills what a run leaves behind.
PARALLEL = """#!/usr/bin/env perl
$SIG{TERM} = sub { kill "KILL", $child; exit 255 };
$SIG{HUP} = sub { $stopping = 1 };
for (1, 2) {
    setpgrp, exec @ARGV unless $child = fork;
    waitpid $child, 0;
    kill "KILL", -$child;
    last if $stopping;
}
"""


IN_SHELL = ["sh", "-c", '"$@"; echo next', "sh"]


@pytest.mark.skipif(not shutil.which("perl", path=os.defpath), reason="needs perl")
@pytest.mark.parametrize("shells", [0, 1, 2])
def test_a_trainer_under_gnu_parallel_saves_and_no_other_starts(sim, shells):
    sim.environ["PATH"] += os.pathsep + os.defpath
    (sim.folder / "parallel").write_text(PARALLEL)
    (sim.folder / "parallel").chmod(0o755)
    job = sim.start([*RUN, "--", "./parallel", *IN_SHELL * shells, sys.executable, "-c", TRAINER])
    assert job.stdout.readline() == "ready\n"
    job.terminate()
    assert (job.communicate()[0], job.returncode) == ("saved\n", 143)


@pytest.mark.skipif(not shutil.which("perl", path=os.defpath), reason="needs perl")
def test_the_trap_of_a_shell_under_gnu_parallel_runs_at_once(sim):
    sim.environ["PATH"] += os.pathsep + os.defpath
    (sim.folder / "parallel").write_text(PARALLEL)
    (sim.folder / "parallel").chmod(0o755)
    os.mkfifo(sim.folder / "stop")
    line = "trap 'echo > stop; wait' TERM; (trap '' TERM; echo ready; read s < stop; echo saved) & wait"
    job = sim.start([*RUN, "--grace", "1h", "--", "./parallel", "sh", "-c", line])
    assert job.stdout.readline() == "ready\n"
    job.terminate()
    assert job.communicate(timeout=60)[0] == "saved\n"


@pytest.mark.parametrize("line", ['"$@" 2>&1 | tee log | cat', 'exec > >(tee log); "$@"; exit'])
def test_a_stopped_trainer_can_still_print_through_tee(sim, line):
    sim.environ["PATH"] += os.pathsep + os.defpath
    job = sim.start([*RUN, "--", "bash", "-c", line, "bash", sys.executable, "-c", TRAINER])
    assert job.stdout.readline() == "ready\n"
    job.terminate()
    assert job.communicate()[0] == "saved\n"
    assert (sim.folder / "log").read_text() == "ready\nsaved\n"


SAVER = """
import signal, sys
signal.signal(signal.SIGTERM, lambda *_: None)
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
print("ready", flush=True)
while signal.SIGTERM not in signal.sigpending():
    signal.sigtimedwait([], 0.01)
signal.sigtimedwait([], 0.1)
print("saved")
"""


def test_a_stopped_trainer_can_still_print_through_any_filter(sim):
    sim.environ["PATH"] += os.pathsep + os.defpath
    copy = '"$1" -uc "import sys; sys.stdout.writelines(sys.stdin)"'
    line = f'"$@" | while read -r line; do echo "$line"; done | cat | {copy}'
    job = sim.start([*RUN, "--", "bash", "-c", line, "bash", sys.executable, "-c", SAVER])
    assert job.stdout.readline() == "ready\n"
    job.terminate()
    assert job.communicate()[0] == "saved\n"


def test_a_program_whose_input_is_cut_off_by_a_stop_is_stopped_too(sim):
    sim.environ["PATH"] += os.pathsep + os.defpath
    line = "sh -c 'echo ready; exec sleep 90' | { read -r line; echo $line; exec sleep 90; }"
    job = sim.start([*RUN, "--grace", "1h", "--", "bash", "-c", line])
    assert job.stdout.readline() == "ready\n"
    job.terminate()
    assert job.wait(60) == 143


def test_a_process_whose_parent_passes_nothing_on_gets_sigterm_before_sigkill(sim):
    parent = (
        "import signal, subprocess; signal.signal(signal.SIGTERM, lambda *_: None)\n"
        "print(subprocess.run(['sh', '-c', 'echo ready; exec sleep 90']).returncode, flush=True)"
    )
    job = sim.start([*RUN, "--grace", "2", "--", sys.executable, "-c", parent])
    assert job.stdout.readline() == "ready\n"
    job.terminate()
    assert job.communicate()[0] == f"{-signal.SIGTERM}\n"


LISTENER = """
import os, signal, sys
if sys.argv[1] == "own group":
    os.setpgid(0, 0)
numbers = {signal.SIGINT, signal.SIGHUP, signal.SIGUSR1, signal.SIGTERM, signal.SIGALRM}
signal.pthread_sigmask(signal.SIG_BLOCK, numbers)
print("ready", flush=True)
while (number := signal.sigwait(numbers)) != signal.SIGALRM:
    print(int(number), flush=True)
print("done", *(signal.sigpending() & numbers))
"""


def is_pending(pid, number):
    with open(f"/proc/{pid}/status") as status:
        return int(status.read().partition("ShdPnd:")[2].split()[0], 16) >> (number - 1) & 1


@pytest.mark.parametrize("where", ["launcher's group", "own group"])
def test_a_signal_reaches_the_job_once_whether_it_is_sent_to_the_group_or_to_the_launcher(sim, where):
    job = sim.start([*RUN, "--", sys.executable, "-c", LISTENER, where])
    assert job.stdout.readline() == "ready\n"
    for send, number in (
        (os.kill, signal.SIGINT),
        (os.killpg, signal.SIGINT),
        (os.killpg, signal.SIGHUP),
        (os.killpg, signal.SIGUSR1),
        (os.killpg, signal.SIGTERM),
    ):
        # While the launcher is suspended it cannot relay a copy that would merge with the job's own.
        if reaches_job := (send is os.killpg and where != "own group"):
            job.send_signal(signal.SIGSTOP)
            os.waitpid(job.pid, os.WUNTRACED)
        send(job.pid, number)
        assert job.stdout.readline() == f"{number}\n"
        if reaches_job:
            job.send_signal(signal.SIGCONT)
    until(lambda: not is_pending(job.pid, signal.SIGTERM), "the launcher to take SIGTERM")
    job.send_signal(signal.SIGALRM)
    assert (job.communicate()[0], job.returncode) == ("done\n", 143)


def test_a_job_that_exits_at_once_on_a_sigterm_to_its_group_was_still_stopped(sim):
    job = sim.start([*RUN, "--", "sh", "-c", "trap 'exit 0' TERM; echo $PPID; read line"])
    keeper = psutil.Process(int(job.stdout.readline()))
    job.send_signal(signal.SIGSTOP)
    os.waitpid(job.pid, os.WUNTRACED)
    os.killpg(job.pid, signal.SIGTERM)
    until(lambda: not keeper.children(), "the job's end")
    job.send_signal(signal.SIGCONT)
    assert (job.wait(), report_of(sim)["ended"]) == (143, "stopped")


def test_a_script_that_ends_its_helpers_with_kill_0_succeeds(sim):
    job = sim.start([*RUN, "--", "sh", "-c", "trap : TERM; echo ready; read line; kill 0; exit 0"])
    job.stdout.readline()
    job.communicate()
    assert (job.returncode, report_of(sim)["ended"]) == (0, "exit")


def test_a_job_that_does_not_wait_for_its_work_has_failed_and_says_so_even_when_quiet(sim):
    done = sim.hwlease(*RUN[1:], "-q", "--", "sh", "-c", "setsid sh -c 'sleep 90; :' >/dev/null 2>&1 &")
    report = report_of(sim)
    assert (done.returncode, report["exit_code"], report["ended"]) == (1, 1, "abandoned")
    assert report["leftovers"][0].startswith("sh") and report["leftovers"][0] in done.stderr
    assert "`wait`" in done.stderr


def test_a_monitor_that_ran_all_along_is_named_but_is_no_abandoned_work(sim):
    done = sim.hwlease(*RUN[1:], "-q", "--", "sh", "-c", "while :; do sleep 1; done & sleep 2.2")
    assert (done.returncode, report_of(sim)["ended"]) == (0, "exit")
    assert "sh (pid" in done.stderr and "`wait`" not in done.stderr


def test_the_closing_line_names_the_signal_and_claims_no_memory_for_a_tiny_job(sim):
    done = sim.hwlease(*RUN[1:], "--", "sh", "-c", "kill -KILL $$")
    assert "job was killed by SIGKILL (exit 137)" in done.stderr
    assert "memory" not in done.stderr and report_of(sim)["peak_rss_mib"] is None


def test_peak_memory_is_said_to_be_that_of_one_process(sim):
    done = sim.hwlease(*RUN[1:], "--", sys.executable, "-c", "b'x' * (90 << 20)")
    assert f"peak memory {report_of(sim)['peak_rss_mib']} MiB in its largest process" in done.stderr


def test_torchrun_is_told_the_grace_unless_the_user_has_chosen_a_value(sim):
    sim_run, show = ["run", "--grace", "5m", "--"], ["sh", "-c", "echo $TORCH_ELASTIC_SHUTDOWN_TIMEOUT"]
    assert sim.hwlease(*sim_run, HWLEASE, "run", "--grace", "2.5", "--", *show).stdout == "3\n"
    assert sim.hwlease(*sim_run, *show, env={"TORCH_ELASTIC_SHUTDOWN_TIMEOUT": "7"}).stdout == "7\n"


def test_a_spawned_job_gets_valid_signals_and_only_those(command):
    with hwlease.Pool().acquire() as lease:
        job = lease.spawn([sys.executable, "-c", LISTENER, ""], stdout=subprocess.PIPE)
        with job.stdout:
            job.stdout.readline()
            for bad in ("SIGUSR1", 0, -1, 999, 10.0, True, None, []):
                with pytest.raises(hwlease.UsageError, match="not a signal"):
                    job.send_signal(bad)
            os.killpg(os.getpgid(job.pid), signal.SIGINT)
            assert int(job.stdout.readline()) == signal.SIGINT
            job.send_signal(signal.SIGALRM)
            assert (job.stdout.read(), job.wait().exit_code) == (b"done\n", 0)
