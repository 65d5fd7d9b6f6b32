"""Waits: generators that let blocking code and asyncio code share one implementation.

Where a function would block, it yields a `Sleep` instead. `run` then sleeps in `poll()`, and `run_async`
sleeps in the event loop.
"""

from __future__ import annotations

import select
import threading
import time
from collections.abc import Generator, Sequence
from contextlib import closing
from typing import Any, NamedTuple, TypeVar

T = TypeVar("T")

_LONGEST_POLL_S = 86400  # poll() takes its timeout in milliseconds, which must fit in 32 bits.

_this_thread = threading.local()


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


def start_now(wait: Wait[T]) -> Wait[T]:
    """Run a wait up to its first sleep now, and return a wait that does the rest."""

    def remainder(sleep: Sleep) -> Wait[T]:
        with closing(wait):
            try:
                while True:
                    sleep = wait.send((yield sleep))
            except StopIteration as finished:
                result: T = finished.value
                return result

    return remainder(next(wait))


def blocks_its_thread() -> bool:
    """Return whether the calling wait blocks its thread when it sleeps, which is false under `run_async`."""
    return not getattr(_this_thread, "is_event_loop", False)


def _step_in_loop(wait: Wait[T], ready_fds: Any) -> Sleep:
    _this_thread.is_event_loop = True
    try:
        return wait.send(ready_fds)
    finally:
        _this_thread.is_event_loop = False


async def run_async(wait: Wait[T]) -> T:
    """Run a wait to its end in the running event loop, and return its result."""
    import asyncio

    loop = asyncio.get_running_loop()
    woken = asyncio.Event()
    with closing(wait):
        try:
            sleep = _step_in_loop(wait, None)
            while True:
                woken.clear()
                timer = None if sleep.seconds is None else loop.call_later(sleep.seconds, woken.set)
                try:
                    for fd in sleep.fds:
                        loop.add_reader(fd, woken.set)
                    await woken.wait()
                finally:
                    for fd in sleep.fds:
                        loop.remove_reader(fd)
                    if timer:
                        timer.cancel()
                sleep = _step_in_loop(wait, poll_readable(sleep.fds, 0) if sleep.fds else [])
        except StopIteration as finished:
            result: T = finished.value
            return result
