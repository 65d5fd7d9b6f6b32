"""`hwlease stop` with several jobs, patterns, `--all`, `--waiting` and batches."""

import json
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

import hwlease
from hwlease.engine.pool import Stopped
from hwlease.engine.pool.job_control import stages, stopping
from hwlease.engine.store import queue_entries
from hwlease.engine.store.held_grant import HeldGrant
from support import HWLEASE, until


@pytest.fixture
def pool(command):
    return hwlease.Pool()


@pytest.fixture
def enqueue(pool, monkeypatch):
    """`enqueue(name, devices)` adds a waiter of this process to the queue, and returns its future."""
    monkeypatch.setattr(queue_entries, "TICK_S", 0.02)

    def add(name, devices=1):
        future = threads.submit(lambda: pool.acquire(devices, name=name, timeout=20).release())
        until(lambda: name in waiting(pool), "the waiter")
        return future

    with ThreadPoolExecutor(8) as threads:
        yield add


def waiting(pool):
    return [each.name for each in pool.status().waiting]


def start_batch(sim, pool, *flags, script):
    """Start a batch of three jobs that each take three devices. Return once its first job runs."""
    request = ["-n", "3", "--name", "sweep", "--repeat", "3", *flags]
    batch = sim.start([HWLEASE, "batch", *request, "--", "sh", "-c", f"touch ran-$HWLEASE_JOB; {script}"])
    until((sim.folder / "ran-1").exists, "the first job")
    return batch


def started(sim):
    return sorted(path.name for path in sim.folder.glob("ran-*"))


@pytest.mark.parametrize(
    ("arguments", "left"),
    [
        (["a-1", "b"], ["a-2", "a-[1]", "x,y"]),
        (["a-1,b"], ["a-2", "a-[1]", "x,y"]),
        (["a-?", "a-1"], ["a-[1]", "b", "x,y"]),
        (["a-[1]", "x,y"], ["a-1", "a-2", "b"]),
        (["--waiting", "a-*", "holder"], ["b", "x,y"]),
        (["--waiting"], []),
    ],
)
def test_stops_just_the_jobs_that_are_meant(command, pool, enqueue, arguments, left):
    with pool.acquire(4, name="holder"):
        futures = {name: enqueue(name) for name in ("a-1", "a-2", "a-[1]", "b", "x,y")}
        lines = command("stop", *arguments, "--reason", " wrong\r\n data ").err.splitlines()
        assert (waiting(pool), len(lines)) == (left, len(futures) - len(left))
    errors = {name: future.exception() for name, future in futures.items()}
    assert [name for name, error in errors.items() if not error] == left
    assert {error.reason for error in errors.values() if error} == {"wrong data"}


@pytest.mark.parametrize("bad", ["typo", "typo*", "twin", "holder"])
def test_one_bad_job_stops_nothing(sim, command, pool, enqueue, monkeypatch, bad):
    monkeypatch.setattr(stages, "SETTLING_S", 0)
    with pool.acquire(2, name="holder"), pool.acquire(name="twin"), pool.acquire(name="twin"):
        good = enqueue("good")
        with pytest.raises(hwlease.UsageError, match="No job was stopped"):
            command("stop", "good", bad)
    assert good.exception() is None


def test_a_waiter_that_is_granted_before_its_next_tick_still_obeys(pool, enqueue, monkeypatch):
    with pool.acquire(4):
        future = enqueue("late")
        [waiter], store = pool.status().waiting, pool._service.store
        publish = HeldGrant.publish

        def ask_during_the_grant(held_grant):
            store.ask_to_stop(waiter.id)
            publish(held_grant)

        monkeypatch.setattr(HeldGrant, "publish", ask_during_the_grant)
    assert isinstance(future.exception(), Stopped) and not pool.status().leases


def test_none_starts_even_if_each_obeys_before_the_next_is_asked(sim, command, pool, enqueue, monkeypatch):
    # One device is free. Each of these waiters would get it, or more, if the one before it went away.
    batch = start_batch(sim, pool, script="sleep 60")
    until(lambda: waiting(pool), "the batch's next job")
    futures = [enqueue("large", 4), enqueue("small", 1)]
    place = stopping.place_stop_request

    def has_obeyed(store, job_id):
        is_gone = stages.read_stages(store, [job_id]) == {job_id: "gone"}
        return is_gone and job_id not in [each.batch for each in pool.status().waiting]

    def place_slowly(store, job_id, *arguments):
        place(store, job_id, *arguments)
        until(lambda: has_obeyed(store, job_id), "the job to obey")

    monkeypatch.setattr(stopping, "place_stop_request", place_slowly)
    assert "stopped batch" in command("stop", "--all", "--reason", "wrong data").err
    assert [type(future.exception()) for future in futures] == [Stopped, Stopped]
    assert (batch.wait(), started(sim)) == (143, ["ran-1"])
    assert "1 interrupted, 2 not run" in batch.stderr.read()
    [result] = map(json.loads, (sim.folder / "batch.logs/results.jsonl").read_text().splitlines())
    assert (result["ended"], result["stop_reason"]) == ("stopped", "wrong data")
    assert os.listdir(sim.environ["HWLEASE_DIR"]) == ["format1"]


def test_waiting_lets_a_batch_finish_its_running_jobs_and_start_no_more(sim, command, pool):
    os.mkfifo(gate := sim.folder / "gate")
    batch = start_batch(sim, pool, "-j", "1", script="cat gate")
    assert "starts no more jobs" in command("stop", "--waiting", "sweep").err
    gate.write_text("")
    assert (batch.wait(), started(sim)) == (143, ["ran-1"])
    assert "1 succeeded, 2 not run" in batch.stderr.read()


def test_all_jobs_have_their_grace_at_the_same_time(sim, command, pool, monkeypatch):
    monkeypatch.setattr(stages, "SETTLING_S", 0)
    # Each job ends only when the other has had its SIGTERM too.
    os.mkfifo(sim.folder / "gate")
    script = "trap ': {way} gate; exit 7' TERM; touch {name}; sleep 60 & wait"
    with pool.acquire(name="first") as first, pool.acquire(name="second") as second:
        jobs = [
            lease.spawn(["sh", "-c", script.format(way=way, name=lease.name)], cwd=sim.folder, grace=10)
            for lease, way in ((first, "<"), (second, ">"))
        ]
        until(lambda: (sim.folder / "first").exists() and (sim.folder / "second").exists())
        command("stop", "first", "second")
        assert [job.wait().exit_code for job in jobs] == [7, 7]
