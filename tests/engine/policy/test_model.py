"""Placement and queue order, compared with simple models of the rules."""

import asyncio
import os
import tempfile

from hypothesis import given, settings
from hypothesis import strategies as st

import hwlease

DEVICES, CAPACITY = 4, 8
requests = st.tuples(
    st.sets(st.integers(0, DEVICES - 1), min_size=1).map(sorted),
    st.integers(1, 3),
    st.sampled_from([CAPACITY + 1, CAPACITY + 1, 2, 3, 5]),
).map(lambda asked: (asked[0], min(asked[1], len(asked[0])), asked[2]))
"""A request is (device indices, how many of them, GiB of each). Over `CAPACITY` GiB means exclusive."""


def arguments(request):
    candidates, count, gib = request
    return {"devices": count, "device_ids": candidates, "memory": f"{gib}G" if gib <= CAPACITY else None}


def fitting(request, used):
    candidates, _, gib = request
    return [index for index in candidates if used[index] == 0 or used[index] + gib <= CAPACITY]


def add_usage(used, lease, sign):
    for device in lease.devices:
        used[device.index] += sign * (lease.memory_mib // 1024 if lease.memory_mib else CAPACITY + 1)


def new_pool(folder):
    os.environ.update(HWLEASE_SIMULATE=f"{DEVICES}x{CAPACITY}G", HWLEASE_DIR=f"{folder}/store")
    try:
        return hwlease.Pool()
    finally:
        del os.environ["HWLEASE_SIMULATE"]


@given(st.lists(st.one_of(requests, st.integers(0, 9)), max_size=25))
def test_placement_takes_the_fullest_devices_that_fit_then_the_highest(events):
    with tempfile.TemporaryDirectory() as folder:
        pool, used, held = new_pool(folder), [0] * DEVICES, []
        for event in events:
            if not isinstance(event, int):
                best = sorted(fitting(event, used), key=lambda index: (used[index], index))[-event[1] :]
                lease = pool.try_acquire(**arguments(event))
                assert (lease and [d.index for d in lease.devices]) == (
                    sorted(best) if len(best) == event[1] else None
                )
                if lease:
                    add_usage(used, lease, +1)
                    held.append(lease)
            elif held:
                add_usage(used, lease := held.pop(event % len(held)), -1)
                lease.release()
        for lease in held:
            lease.release()


@settings(max_examples=30)
@given(st.lists(requests, min_size=2, max_size=6))
def test_nobody_is_given_what_an_earlier_blocked_waiter_could_use_and_all_are_served(asked):
    async def scenario(pool):
        whole_host, used, waiting = pool.acquire(DEVICES), [0] * DEVICES, list(range(len(asked)))
        served = asyncio.Queue()

        async def job(number):
            lease = await pool.acquire_async(**arguments(asked[number]))
            indices = {device.index for device in lease.devices}
            if waiting[0] != number and len(fitting(first := asked[waiting[0]], used)) < first[1]:
                assert indices.isdisjoint(first[0])
            assert indices <= set(fitting(asked[number], used))
            add_usage(used, lease, +1)
            waiting.remove(number)
            served.put_nowait(lease)

        async def release_each():
            whole_host.release()
            for _ in asked:
                add_usage(used, lease := await served.get(), -1)
                lease.release()

        await asyncio.wait_for(asyncio.gather(*map(job, range(len(asked))), release_each()), 30)

    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(scenario(new_pool(folder)))
