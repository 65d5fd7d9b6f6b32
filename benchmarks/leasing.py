"""The time of grants and hand-offs, compared with filelock and with themselves under a heavier load."""

from __future__ import annotations

import asyncio
import multiprocessing
import os
import resource
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from multiprocessing.connection import Connection
from pathlib import Path

from filelock import FileLock
from harness import Row, Trial, compare, own_state, report, timed

import hwlease

Acquire = Callable[[], AbstractContextManager[object]]

SETTLE_S = 0.1


def settle() -> None:
    """Sleep until the waiter is asleep. The time is random, so that it is not in step with any polling."""
    time.sleep(SETTLE_S * (1 + os.urandom(1)[0] / 255))


def cycle(pool: hwlease.Pool, **request: object) -> Callable[[], None]:
    def once() -> None:
        lease = pool.try_acquire(**request)  # type: ignore[arg-type]
        assert lease is not None
        lease.release()

    return once


def uncontended(lock: FileLock) -> Row:
    def lock_cycle() -> None:
        lock.acquire()
        lock.release()

    ours, theirs = timed(cycle(hwlease.Pool(), devices=1), 200), timed(lock_cycle, 200)
    return compare("try_acquire and release", ours, "filelock", theirs, target=1.5, rounds=30)


@contextmanager
def in_child(serve: Callable[[Connection], None]) -> Iterator[Connection]:
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe()
    child = context.Process(target=serve, args=(theirs,))
    child.start()
    try:
        yield ours
    finally:
        child.kill()
        child.join()


@contextmanager
def hand_off(acquire: Acquire) -> Iterator[Trial]:
    """Yield a trial that times from a release in this process to the grant in a waiting child."""

    def wait_when_told(parent: Connection) -> None:
        while parent.recv():
            with acquire():
                granted = time.perf_counter()
            parent.send(granted)

    def trial() -> float:
        with acquire():
            waiter.send(True)
            settle()
            released = time.perf_counter()
        return float(waiter.recv()) - released

    with in_child(wait_when_told) as waiter:
        yield trial


@contextmanager
def hand_off_in_a_queue(length: int) -> Iterator[Trial]:
    """Yield a trial that times a hand-off among `length` waiters, which are tasks of another process.

    Each waiter joins the queue again after its turn, so the queue keeps its length.
    """

    async def serve(parent: Connection) -> None:
        pool, orders = hwlease.Pool(), asyncio.Queue[bool]()
        asyncio.get_running_loop().add_reader(parent, lambda: orders.put_nowait(parent.recv()))

        async def waiter() -> None:
            while True:
                with await pool.acquire_async():
                    parent.send((time.perf_counter(), released))
                    await orders.get()
                    released[0] = time.perf_counter()
                await asyncio.sleep(SETTLE_S / 2)

        released = [0.0]
        await asyncio.gather(*(waiter() for _ in range(length + 1)))

    def trial() -> float:
        settle()
        queue.send(True)
        granted, [released] = queue.recv()
        return float(granted - released)

    with own_state(HWLEASE_SIMULATE="1"), in_child(lambda parent: asyncio.run(serve(parent))) as queue:
        queue.recv()
        while len(hwlease.Pool().status().waiting) < length:
            time.sleep(SETTLE_S)
        yield trial


@contextmanager
def grant_among(held: int) -> Iterator[Trial]:
    """Yield a trial that times a grant while `held` leases exist, each of 10% of a device and one CPU."""
    with own_state(HWLEASE_SIMULATE="64") as env, ExitStack() as leases:
        root = Path(env["HWLEASE_DIR"]).with_name("root")
        (root / "sys/devices/system/cpu").mkdir(parents=True)
        (root / "sys/devices/system/cpu/online").write_text("0-511")
        os.environ["HWLEASE_SYSROOT"] = str(root)
        pool = hwlease.Pool()
        for _ in range(held):
            leases.enter_context(pool.acquire(memory="10%", cpus=1, timeout=0))
        yield timed(cycle(pool, memory="10%", cpus=1), 5)


def hand_off_among_sizes(length: int) -> Trial:
    """Return a trial that serves `length` waiters, each for another share, and gives the CPU time of one."""

    async def serve(pool: hwlease.Pool) -> float:
        async def waiter(mib: int) -> None:
            with await pool.acquire_async(memory=f"{mib}M"):
                await asyncio.sleep(0.002)

        with pool.acquire(8):
            # Each share is over half a device, so no two waiters fit on one.
            waiters = [asyncio.create_task(waiter(41000 + number)) for number in range(length)]
            await asyncio.sleep(SETTLE_S)
            began = time.process_time()
        await asyncio.gather(*waiters)
        return (time.process_time() - began) / length

    def trial() -> float:
        with own_state(HWLEASE_SIMULATE="8x80G"):
            return asyncio.run(serve(hwlease.Pool()))

    return trial


def measure() -> Iterator[Row]:
    _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
    with own_state(HWLEASE_SIMULATE="8") as env:
        lock_file = Path(env["HWLEASE_DIR"]).with_name("lock")
        yield uncontended(FileLock(lock_file))
        pool = hwlease.Pool()
        with (
            hand_off(lambda: pool.acquire(device_ids=[0])) as ours,
            hand_off(lambda: FileLock(lock_file)) as theirs,
        ):
            yield compare(
                "from a release to the waiter's grant", ours, "filelock", theirs, target=0.1, rounds=40
            )
    with hand_off_in_a_queue(1000) as long, hand_off_in_a_queue(100) as short:
        yield compare("hand-off with 1,000 waiters", long, "itself with 100", short, target=2.0, rounds=40)
    long, short = hand_off_among_sizes(400), hand_off_among_sizes(100)
    work = "CPU time of a hand-off with 400 waiters of different sizes"
    yield compare(work, long, "itself with 100", short, target=4.0, rounds=5)
    with grant_among(500) as many, grant_among(50) as few:
        work = "a grant with 64 devices, 512 CPUs and 500 leases held"
        yield compare(work, many, "itself with 50 held", few, target=10, rounds=20)


if __name__ == "__main__":
    report(measure())
