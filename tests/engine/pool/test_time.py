"""Time limits and the queue when the wall clock is set, and the deadlines of nested leases."""

import asyncio
import time

import pytest

import hwlease
from support import HWLEASE


@pytest.fixture
def pool(sim, monkeypatch):
    sim.enter(monkeypatch)
    return hwlease.Pool()


@pytest.fixture
def step_clock(monkeypatch):
    def step(seconds):
        time_s, time_ns = time.time, time.time_ns
        monkeypatch.setattr(time, "time", lambda: time_s() + seconds)
        monkeypatch.setattr(time, "time_ns", lambda: time_ns() + seconds * 10**9)

    return step


@pytest.fixture
def inside(monkeypatch):
    def pool_inside(lease):
        monkeypatch.setenv("HWLEASE_ID", lease.id)
        return hwlease.Pool()

    return pool_inside


@pytest.mark.parametrize("step_s", [-3600, 3600])
def test_a_step_neither_reorders_the_queue_nor_lets_a_waiter_be_passed(pool, step_clock, step_s):
    async def scenario():
        holder, order, tasks = pool.acquire(3), [], []

        async def job(number):
            with await pool.acquire_async(4):
                order.append(number)

        for number in range(4):
            tasks.append(asyncio.create_task(job(number)))
            await asyncio.sleep(0)
            step_clock(step_s)
            assert pool.try_acquire() is None
        holder.release()
        await asyncio.gather(*tasks)
        return order

    assert asyncio.run(scenario()) == [0, 1, 2, 3]


def test_a_step_forward_ends_no_time_limit(pool, step_clock, inside):
    with pool.acquire(time_limit=600) as lease:
        step_clock(3600)
        with inside(lease).acquire() as nested:
            assert 500 < nested.until.timestamp() - time.time() <= 600
        assert lease.spawn(["sleep", "0.1"]).wait().ended == "exit"


def test_a_step_back_prolongs_no_time_limit(pool, step_clock, inside):
    with pool.acquire(time_limit=0.2) as lease:
        step_clock(-3600)
        with inside(lease).acquire() as nested:
            assert nested.spawn(["sleep", "90"]).wait(60).ended == "time_limit"
        assert lease.spawn(["sleep", "90"]).wait(60).ended == "time_limit"


@pytest.mark.parametrize(("own_limit", "shorter_by_s"), [(None, 0), ("2h", 0), ("10m", 3000)])
def test_a_nested_lease_ends_no_later_than_its_parent(pool, inside, own_limit, shorter_by_s):
    with (
        pool.acquire(time_limit="1h") as outer,
        inside(outer).acquire(time_limit=own_limit) as middle,
        inside(middle).acquire(cpus=1) as inner,
    ):
        for lease in (middle, inner):
            assert (outer.until - lease.until).total_seconds() == pytest.approx(shorter_by_s, abs=30)


COUNT_SIGTERMS = """
import signal
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
signal.sigwait([signal.SIGTERM])
print("twice" if signal.sigtimedwait([signal.SIGTERM], 0.7) else "once")
"""


def test_a_nested_job_gets_one_sigterm_at_the_shared_deadline(sim):
    inner = [HWLEASE, "run", "--", "env", "--block-signal=TERM", "python", "-c", COUNT_SIGTERMS]
    # On a slow machine, the first limit can pass before the inner job has started.
    for limit in ("2", "8", "32"):
        if (done := sim.hwlease("run", "--time-limit", limit, "--", *inner)).stdout:
            break
    assert (done.returncode, done.stdout) == (124, "once\n"), done.stderr


def test_a_job_in_its_grace_period_can_still_save_through_a_nested_lease(sim):
    script = f"trap '{HWLEASE} run -- sh -c \"sleep 0.1; echo saved\"; exit' TERM; sleep 90 & wait"
    assert sim.hwlease("run", "--time-limit", "0.5", "--", "sh", "-c", script).stdout == "saved\n"
