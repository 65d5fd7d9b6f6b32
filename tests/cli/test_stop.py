"""`hwlease stop`, on real jobs and waiters."""

import json
import os
import signal
import subprocess
import time
from pathlib import Path

import pytest

import hwlease
from hwlease.engine.pool import stopping
from hwlease.engine.store import queue_entries
from support import HWLEASE, until


@pytest.fixture
def pool(command):
    return hwlease.Pool()


@pytest.fixture
def short_settling(monkeypatch):
    monkeypatch.setattr(stopping, "SETTLING_S", 0.1)


def start_waiter(sim, pool, *request):
    waiter = sim.start([HWLEASE, "run", *request, "--", "touch", "ran"])
    until(lambda: pool.status().waiting, "the waiter")
    return waiter


def stop_requests(sim):
    return list(Path(sim.environ["HWLEASE_DIR"]).glob("stop*"))


def test_stops_a_job_by_name_and_returns_once_its_lease_is_gone(sim, pool):
    job, bystander = sim.hold("--name", "train", "--report", "report.json"), sim.hold("--name", "other")
    done = sim.hwlease("stop", "train")
    assert (done.returncode, done.stdout, done.stderr) == (
        0,
        "",
        f"hwlease: stopped {job.lease_id} (train)\n",
    )
    assert [lease.id for lease in pool.status().leases] == [bystander.lease_id]
    assert job.wait() == 128 + signal.SIGTERM
    assert json.loads((sim.folder / "report.json").read_text())["ended"] == "stopped"
    assert not stop_requests(sim)


def test_a_job_that_ignores_sigterm_is_waited_for_and_the_recorded_pid_is_never_signalled(
    sim, command, monkeypatch
):
    monkeypatch.setattr(stopping, "_SLOW_S", 0)
    job = sim.start(
        [HWLEASE, "run", "--grace", "0.2", "--", "sh", "-c", "trap '' TERM; echo $HWLEASE_ID; cat"]
    )
    lease_id, unrelated = job.stdout.readline().strip(), sim.start(["cat"])
    record = Path(sim.environ["HWLEASE_DIR"], f"lease1.{lease_id}")
    record.write_text(json.dumps(json.loads(record.read_text()) | {"pid": unrelated.pid}))
    assert "grace" in command("stop", lease_id[:4].upper()).err
    assert job.wait() == 128 + signal.SIGKILL
    assert unrelated.poll() is None


def test_takes_a_waiter_out_of_the_queue(sim, command, pool):
    with pool.acquire(4):
        waiter = start_waiter(sim, pool, "--name", "late")
        assert "out of the queue" in command("stop", "late").err
        assert not pool.status().waiting
    assert waiter.wait() == 143
    assert not (sim.folder / "ran").exists() and not stop_requests(sim)


def test_a_suspended_waiter_leaves_when_it_is_continued(sim, command, pool):
    with pool.acquire(4):
        waiter = start_waiter(sim, pool, "--name", "asleep")
        waiter.send_signal(signal.SIGSTOP)
        os.waitpid(waiter.pid, os.WUNTRACED)
        [fifo] = Path(sim.environ["HWLEASE_DIR"]).glob("wait1.*")
        os.utime(fifo, (0, time.time() - 2 * queue_entries.STALE_S))
        assert "when it is continued" in command("stop", "asleep").err
        waiter.send_signal(signal.SIGCONT)
        assert waiter.wait() == 143


def test_a_program_keeps_its_lease_when_its_job_is_stopped(sim, command, pool, short_settling):
    with pool.acquire(name="sweep") as lease:
        job = lease.spawn(["cat"], stdin=subprocess.PIPE)
        with job.stdin:
            assert "keeps the lease" in command("stop", "sweep").err
            assert job.wait().ended == "stopped"
        assert not stop_requests(sim)


def test_a_job_that_starts_just_after_its_grant_is_stopped(command, pool, monkeypatch):
    jobs, stage = [], stopping._stage

    def spawn_once_seen_without_a_job(store, job_id):
        found = stage(store, job_id)
        if jobs and found == "held":
            lease.release()
        elif found == "held":
            jobs.append(lease.spawn(["sleep", "60"]))
        return found

    monkeypatch.setattr(stopping, "_stage", spawn_once_seen_without_a_job)
    with pool.acquire() as lease:
        command("stop", lease.id)
    assert jobs[0].wait().ended == "stopped"


def test_refuses_a_lease_without_a_job(sim, command, pool, short_settling):
    with pool.acquire() as lease:
        with pytest.raises(hwlease.UsageError, match=f"no supervised job.*pid {os.getpid()}"):
            command("stop", lease.id)
        assert len(pool.status().leases) == 1 and not stop_requests(sim)


def test_refuses_a_job_whose_supervisors_were_both_killed(sim, command, pool, short_settling):
    launcher = sim.start([HWLEASE, "run", "--name", "orphan", "--", "sh", "-c", "echo $PPID; cat"])
    supervisors = launcher.pid, int(launcher.stdout.readline())
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for pid in supervisors:
            os.kill(pid, number)
    [lease] = pool.status().leases
    until(lambda: stopping._stage(pool._service.store, lease.id) == "held")
    with pytest.raises(hwlease.UsageError, match="both supervisors"):
        command("stop", "orphan")


def test_refuses_an_ambiguous_name_and_lists_the_ids(command, pool):
    with pool.acquire(name="twin") as first, pool.acquire(name="twin") as second:
        with pytest.raises(hwlease.UsageError, match="fits 2 of your jobs") as refusal:
            command("stop", "twin")
        assert first.id in str(refusal.value) and second.id in str(refusal.value)


def test_refuses_what_matches_nothing(command, pool):
    with pool.acquire(name="train") as lease:
        for called in ("", "tra", lease.id[:3], "../train"):
            with pytest.raises(hwlease.UsageError, match="nothing called"):
                command("stop", called)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a record to another user")
def test_even_root_cannot_stop_another_users_job_but_finds_its_own_of_that_name(sim, command, pool):
    with pool.acquire(name="train") as theirs:
        os.chown(Path(sim.environ["HWLEASE_DIR"], f"lease1.{theirs.id}"), 54321, -1)
        for called in ("train", theirs.id):
            with pytest.raises(hwlease.UsageError, match="belongs to 54321"):
                command("stop", called)
        with pool.acquire(name="train") as mine:
            assert stopping.find_job(pool._service.store, "train").id == mine.id
