"""Waiters that want different amounts of the same devices sleep behind one another."""

import asyncio

import pytest

import hwlease
from acme import card, plug_in
from hwlease.engine.queue.acquisition import Acquisition


@pytest.mark.parametrize(("step_mib", "time_limit"), [(1, None), (-1, None), (-1, "10m")])
def test_they_are_served_in_order_with_a_few_attempts_each(sim, monkeypatch, step_mib, time_limit):
    sim.enter(monkeypatch)
    # On a loaded machine, joining the queue 60 times blocks the loop until the waiters count as suspended.
    monkeypatch.setattr("hwlease.engine.store.queue_entries.STALE_S", 600)
    pool, order, attempts, try_once = hwlease.Pool(), [], [], Acquisition.try_once
    monkeypatch.setattr(Acquisition, "try_once", lambda *a, **k: attempts.append(1) or try_once(*a, **k))

    async def job(number):
        memory = f"{50000 + number * step_mib}M"
        with await pool.acquire_async(device_ids=[0], memory=memory, time_limit=time_limit):
            order.append(number)
            await asyncio.sleep(0)

    async def scenario():
        with pool.acquire(4):
            tasks = [asyncio.create_task(job(number)) for number in range(60)]
            await asyncio.sleep(0)
        await asyncio.gather(*tasks)

    asyncio.run(scenario())
    assert order == list(range(60))
    assert len(attempts) < 6 * 60


def test_a_short_job_that_is_already_waiting_still_jumps_the_queue(sim):
    sim.hold("-n", "3")
    ending = sim.hold()
    sim.queue("-n", "4", "--time-limit", "1h")
    short = sim.queue("--time-limit", "1m")
    ending.communicate()
    assert short.stdout.readline()


def test_a_sleeping_waiter_passes_one_that_outside_work_comes_to_block(machine):
    plug_in(machine, [card(0), card(1), card(2)])
    holder = machine.hold("--device", "2")
    machine.queue("-n", "3")
    small = machine.queue()
    plug_in(machine, [card(0, pids=[1]), card(1), card(2)])
    holder.communicate()
    assert small.stdout.readline()
