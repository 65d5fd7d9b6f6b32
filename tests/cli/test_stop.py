"""`hwlease stop`, on real jobs and waiters."""

import json
import os
import signal
import subprocess
import time
from pathlib import Path

import pytest

import hwlease
from hwlease.cli.commands import load_command
from hwlease.engine.pool.job_control import stages, stopping
from hwlease.engine.store import queue_entries
from support import HWLEASE, until


@pytest.fixture
def pool(command):
    return hwlease.Pool()


@pytest.fixture
def short_settling(monkeypatch):
    monkeypatch.setattr(stages, "SETTLING_S", 0.1)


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
    report = json.loads((sim.folder / "report.json").read_text())
    assert (report["ended"], report["stopped_by"], report["stop_reason"]) == ("stopped", report["user"], None)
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
    jobs, read_stages = [], stages.read_stages

    def spawn_once_seen_without_a_job(store, ids):
        found = read_stages(store, ids)
        if jobs and found == {lease.id: "held"}:
            lease.release()
        elif found == {lease.id: "held"}:
            jobs.append(lease.spawn(["sleep", "60"]))
        return found

    for module in (stages, stopping):
        monkeypatch.setattr(module, "read_stages", spawn_once_seen_without_a_job)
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
    until(lambda: stages.read_stages(pool._service.store, [lease.id]) == {lease.id: "held"})
    with pytest.raises(hwlease.UsageError, match="both supervisors"):
        command("stop", "orphan")


def test_all_names_a_lease_without_a_job_and_exits_with_1(command, pool, short_settling, capfd):
    stop = load_command("stop")
    with pool.acquire() as lease:
        assert stop.execute(stop.parse(["--all"])) == 1
    assert f"{lease.id} has no supervised job" in capfd.readouterr().err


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


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "give a JOB"),
        (["--all", "train"], "leave out either"),
        (["--all", "--reason", "x" * 501], "501 characters; shorten it to 500"),
        (["try-*"], "no name of a job that runs or waits fits"),
        (["train.py"], "put a pattern in quotes"),
    ],
)
def test_refuses_unusable_arguments(command, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "train.py").touch()
    with pytest.raises(hwlease.UsageError, match=message):
        command("stop", *arguments)


def test_says_that_a_job_has_already_ended(command, pool):
    with pool.acquire(name="done") as lease:
        lease.spawn(["true"]).wait()
    with pytest.raises(hwlease.UsageError, match=rf"{lease.id} \(done\) has already ended"):
        command("stop", "done")
    assert "nothing was stopped" in command("stop", "--all").err
