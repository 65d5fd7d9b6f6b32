"""However a job ends, none of its processes is alive at the next grant.

All of the job's processes share one flock, and the next job checks that it can take that lock.
"""

import json
import os
import signal
import sys
from pathlib import Path

import psutil
import pytest

from support import HWLEASE, gone, until

FAMILY = [sys.executable, Path(__file__).with_name("family.py"), "lock"]


def start_family(sim, *flags):
    run = [HWLEASE, "run", "-n", "4", "--grace", "0.3", "--report", "report.json", *flags, "--"]
    launcher = sim.start([*run, *FAMILY, "stubborn"])
    launcher.keeper, *launcher.family = map(int, launcher.stdout.readline().split())
    return launcher


def queue_lock_check(sim):
    lock_check = sim.start([HWLEASE, "run", "--", *FAMILY, "check"])
    assert "waiting" in lock_check.stderr.readline()
    return lock_check


def report_of(sim):
    until((sim.folder / "report.json").exists, "the report")
    return json.loads((sim.folder / "report.json").read_text())


ENDINGS = {
    "first process": (lambda job: os.kill(job.family[0], signal.SIGKILL), "exit", 137),
    "launcher": (lambda job: job.kill(), "launcher_died", 137),
    "keeper": (lambda job: os.kill(job.keeper, signal.SIGKILL), "keeper_died", 125),
    "group": (lambda job: os.killpg(job.pid, signal.SIGKILL), None, 137),
    "sigterm": (lambda job: job.terminate(), "stopped", 137),
    "failure": (lambda job: job.stdin.close(), "exit", 3),
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_nothing_is_alive_at_the_next_grant(sim, ending):
    """https://github.com/vllm-project/vllm/issues/55510"""
    end_job, ended, exit_code = ENDINGS[ending]
    job, lock_check = start_family(sim), queue_lock_check(sim)
    end_job(job)
    assert lock_check.wait() == 0, lock_check.stderr.read()
    report = report_of(sim)
    assert report["exit_code"] == exit_code
    assert ended in (None, report["ended"])


def test_a_suspended_job_is_ended_too(sim):
    job, lock_check = start_family(sim), queue_lock_check(sim)
    descendants = psutil.Process(job.pid).children(recursive=True)
    os.killpg(job.pid, signal.SIGSTOP)
    job.kill()
    assert lock_check.wait() == 0
    until(lambda: all(gone(each.pid) for each in descendants), "hwlease's own processes to end")


def test_a_job_that_is_suspended_past_its_time_limit_frees_its_devices(sim):
    job = sim.hold("-n", "4", "--time-limit", "1")
    os.killpg(job.pid, signal.SIGSTOP)
    assert sim.hwlease("run", "--", "true").returncode == 0
    job.send_signal(signal.SIGCONT)
    assert job.wait() == 124


def test_with_both_supervisors_killed_the_job_runs_on_still_leased(sim):
    job = sim.start([HWLEASE, "run", "-n", "4", "--name", "orphan", "--", "sh", "-c", "echo $PPID; cat"])
    keeper = int(job.stdout.readline())
    for number in (signal.SIGSTOP, signal.SIGKILL):
        os.kill(job.pid, number)
        os.kill(keeper, number)
    job.wait()
    assert [lease["name"] for lease in sim.status()["leases"]] == ["orphan"]
    waiter = sim.queue()
    job.stdin.close()
    assert waiter.stdout.readline()


def test_a_leftover_that_exits_by_itself_is_not_killed(sim):
    done = sim.hwlease("run", "--", "sh", "-c", "(while kill -0 $$ 2>/dev/null; do :; done; echo flushed) &")
    assert (done.stdout, "left running" in done.stderr) == ("flushed\n", False)


TRAINER = """
import signal, sys
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
print("ready", flush=True)
signal.sigwait([signal.SIGTERM])
print("again" if signal.sigtimedwait([signal.SIGTERM], 0.7) else "once", flush=True)
"""


@pytest.mark.parametrize("depth", [1, 2])
def test_a_trainer_under_a_shell_gets_sigterm_once_and_its_grace_period(sim, depth):
    job = sim.start(
        [*[HWLEASE, "run", "--"] * depth, "sh", "-c", '"$0" -c "$1"; true', sys.executable, TRAINER]
    )
    assert job.stdout.readline() == "ready\n"
    job.terminate()
    assert job.communicate()[0] == "once\n"
    assert job.returncode == 143


def test_the_time_limit_ends_the_job_with_124(sim):
    done = sim.hwlease("run", "--time-limit", "0.2", "--report", "report.json", "--", "sleep", "90")
    assert (done.returncode, report_of(sim)["ended"]) == (124, "time_limit")
    assert "time limit" in done.stderr


def test_a_child_that_the_launcher_inherited_is_not_part_of_the_job(sim):
    script = f"sleep 90 >/dev/null 2>&1 & echo $!; exec {HWLEASE} run -- sh -c 'echo $PPID; cat'"
    job = sim.start(["sh", "-c", script])
    unrelated, keeper = int(job.stdout.readline()), int(job.stdout.readline())
    os.kill(keeper, signal.SIGKILL)
    assert job.wait() == 125
    assert "zombie" not in Path(f"/proc/{unrelated}/status").read_text()
    os.kill(unrelated, signal.SIGKILL)
