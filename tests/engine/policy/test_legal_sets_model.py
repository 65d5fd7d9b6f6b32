"""Random requests and releases under the rules of TPU, Neuron and Gaudi, compared with a model of each."""

import asyncio
import random
import tempfile
from contextlib import contextmanager

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import hwlease
from hwlease.engine.readings import cache
from hwlease.framework import discovery
from hwlease.testing import FakeHost

SIZES = {"tpu": 8, "neuron": 12, "gaudi": 8}
LEGAL = {
    "tpu": [tuple(range(first, first + size)) for size in (1, 2, 4, 8) for first in range(0, 8, size)],
    "neuron": [tuple(range(first, stop)) for first in range(12) for stop in range(first + 1, 13)],
    "gaudi": [
        *((index,) for index in range(8)),
        *((4, 7), (2, 1), (6, 5), (0, 3), (4, 7, 2, 1), (6, 5, 0, 3), (4, 7, 2, 1, 6, 5, 0, 3)),
    ],
}
"""Every legal set as indices, in the job's order."""

requests = st.tuples(st.sampled_from([1, 1, 2, 2, 3, 4, 4, 6, 8]), st.sets(st.integers(0, 7), max_size=2))
"""A request is a count, and the indices to exclude."""


@contextmanager
def pool_on(backend):
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        host = FakeHost(folder, {"HWLEASE_PLUGINS": backend})
        host.add_file(f"/dev/{backend}", str(SIZES[backend]))
        for name, value in host.environ.items():
            patch.setenv(name, value)
        # A probe for each of the thousands of attempts would make this test take minutes.
        for module in (cache, discovery):
            patch.setattr(module, "needs_probe", lambda plugin: False)
        yield hwlease.Pool(plugins=[f"runtimes.{backend}"])


class Model:
    """Submits requests to a pool, and checks each grant against the legal sets and the order of arrival."""

    def __init__(self, pool, backend):
        self.pool, self.backend, self.held, self.waiting = pool, backend, [], {}

    def free(self, sets):
        used = {device.index for lease in self.held for device in lease.devices}
        return [each for each in sets if used.isdisjoint(each)]

    async def submit(self, count, excluded=()):
        sets = [each for each in LEGAL[self.backend] if len(each) == count and not set(each) & set(excluded)]
        if not sets:
            with pytest.raises(hwlease.Unsatisfiable, match="would work"):
                await self.pool.acquire_async(count, exclude=excluded)
            return None
        task = asyncio.create_task(self._acquire(count, excluded, sets))
        self.waiting[task] = sets
        await asyncio.sleep(0)
        return task

    async def _acquire(self, count, excluded, sets):
        lease = await self.pool.acquire_async(count, exclude=excluded)
        self._check_and_hold(lease, sets, is_first=next(iter(self.waiting)) is asyncio.current_task())
        del self.waiting[asyncio.current_task()]

    def try_small_job(self):
        """Take one device if the queue allows that now, and return whether it does."""
        if lease := self.pool.try_acquire(1):
            self._check_and_hold(lease, LEGAL[self.backend], is_first=not self.waiting)
        return bool(lease)

    def _check_and_hold(self, lease, sets, is_first):
        indices = tuple(device.index for device in lease.devices)
        assert indices in self.free(sets)
        assert lease.env["HWLEASE_DEVICES"] == ",".join(f"{self.backend}-{index}" for index in indices)
        firsts_sets = [] if is_first else next(iter(self.waiting.values()))
        could_run = self.free(firsts_sets)
        self.held.append(lease)
        if could_run:
            assert self.free(firsts_sets)
        else:
            assert all(set(indices).isdisjoint(each) for each in firsts_sets)

    async def serve_first_waiters(self):
        """Wait for every grant that the first in the queue is due."""
        while self.waiting:
            task, sets = next(iter(self.waiting.items()))
            if not task.done() and not self.free(sets):
                return
            await asyncio.wait_for(task, 20)

    async def release(self, position):
        if self.held:
            self.held.pop(position % len(self.held)).release()
        await self.serve_first_waiters()

    async def drain(self):
        while self.held or self.waiting:
            await self.release(0)


@pytest.mark.parametrize("backend", LEGAL)
@settings(max_examples=20)
@given(
    st.sets(st.integers(0, 7), min_size=2, max_size=4),
    st.lists(st.one_of(requests, requests, st.integers(0, 9)), min_size=8, max_size=20),
)
def test_only_legal_sets_are_granted_and_nobody_delays_the_first_waiter(backend, scattered, events):
    async def scenario(model):
        model.held += [model.pool.acquire(device_ids=index) for index in sorted(scattered)]
        for event in events:
            await (model.release(event) if isinstance(event, int) else model.submit(*event))
            if model.try_small_job():
                await model.release(-1)
            await model.serve_first_waiters()
        await model.drain()

    with pool_on(backend) as pool:
        asyncio.run(scenario(Model(pool, backend)))


@pytest.mark.parametrize("backend", LEGAL)
@pytest.mark.parametrize("count", [2, 4, 8])
def test_an_endless_stream_of_small_jobs_does_not_starve_a_large_one(backend, count):
    rng = random.Random(count)

    async def scenario(model):
        for _ in range(SIZES[backend]):
            await model.submit(1)
        large = await model.submit(count)
        for _ in range(SIZES[backend]):
            if not large.done():
                await model.release(rng.randrange(12))
                model.try_small_job()
        assert large.done()
        await model.drain()

    with pool_on(backend) as pool:
        asyncio.run(scenario(Model(pool, backend)))
