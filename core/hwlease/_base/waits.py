"""Waits: generators that let blocking code and asyncio code share one implementation.

Where a function would block, it yields a `Sleep` instead. Blocking code drives the generator with `run`,
which sleeps in `poll()`. asyncio code drives it with `run_async`, which sleeps in the event loop.
"""

import math
import select
import time
from collections.abc import Callable, Generator, Sequence
from contextlib import ExitStack, closing
from typing import Any, NamedTuple, TypeVar

T = TypeVar("T")

_LONGEST_POLL_S = 86400  # poll() takes its timeout in milliseconds, which must fit in 32 bits.


class Sleep(NamedTuple):
    """A request to sleep until one of `fds` is readable or closed at its other end, or `seconds` pass."""

    fds: Sequence[int]
    seconds: float | None


Wait = Generator[Sleep, Sequence[int], T]
"""A generator that returns a T. Each `yield Sleep(...)` evaluates to the descriptors that are ready."""


def poll_readable(fds: Sequence[int], seconds: float | None) -> list[int]:
    """Wait up to `seconds` (None for no limit) for any of `fds` to be ready, and return those that are."""
    if not fds and seconds is not None:
        time.sleep(max(seconds, 0))
        return []
    poller = select.poll()
    for fd in fds:
        poller.register(fd, select.POLLIN)
    timeout_ms = None if seconds is None else min(max(seconds, 0), _LONGEST_POLL_S) * 1000
    return [fd for fd, _ in poller.poll(timeout_ms)]


def run(wait: Wait[T]) -> T:
    """Run a wait to its end, blocking this thread while it sleeps, and return its result."""
    try:
        sleep = next(wait)
        while True:
            sleep = wait.send(poll_readable(*sleep))
    except StopIteration as finished:
        result: T = finished.value
        return result
    finally:
        wait.close()


def call(function: Callable[[], T]) -> Wait[T]:
    """Wrap a blocking function as a wait, for code that expects a `Wait`. It never yields a `Sleep`."""
    yield from ()
    return function()


def start_now(wait: Wait[T]) -> Wait[T]:
    """Run a wait up to its first sleep now, and return a wait that does the rest.

    The given wait must sleep at least once.
    """

    def remainder(sleep: Sleep) -> Wait[T]:
        with closing(wait):
            try:
                while True:
                    sleep = wait.send((yield sleep))
            except StopIteration as finished:
                result: T = finished.value
                return result

    return remainder(next(wait))


def together(waits: Sequence[Wait[Any]], enough: int) -> Wait[dict[int, Any]]:
    """Run waits at the same time until `enough` of them have ended, and close the others.

    Returns the result of each wait that ended, by its position in `waits`.
    """
    results: dict[int, Any] = {}
    sleeping: dict[int, tuple[Sequence[int], float]] = {}
    woken: dict[int, Any] = dict.fromkeys(range(len(waits)))
    with ExitStack() as stack:
        for wait in waits:
            stack.callback(wait.close)
        while len(results) < enough:
            for position, its_ready in woken.items():
                try:
                    fds, seconds = waits[position].send(its_ready)
                    sleeping[position] = fds, math.inf if seconds is None else time.monotonic() + seconds
                except StopIteration as finished:
                    sleeping.pop(position, None)
                    results[position] = finished.value
                    if len(results) == enough:
                        return results
            left_s = min(until for _, until in sleeping.values()) - time.monotonic()
            all_fds = [fd for fds, _ in sleeping.values() for fd in fds]
            ready = yield Sleep(all_fds, None if left_s == math.inf else left_s)
            woken = {
                position: its_ready
                for position, (fds, until) in sleeping.items()
                if (its_ready := [fd for fd in ready if fd in fds]) or time.monotonic() >= until
            }
    return results


async def run_async(wait: Wait[T]) -> T:
    """Run a wait to its end in the running event loop, and return its result."""
    from hwlease._base.async_sleep import sleep_in_loop

    with closing(wait):
        try:
            sleep = next(wait)
            while True:
                await sleep_in_loop(*sleep)
                sleep = wait.send(poll_readable(sleep.fds, 0) if sleep.fds else [])
        except StopIteration as finished:
            result: T = finished.value
            return result
