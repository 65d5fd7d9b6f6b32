"""Waits written once, as generators that yield what to sleep on, and run by poll or by an event loop."""

from __future__ import annotations

import select
import threading
import time
from collections.abc import Generator, Sequence
from contextlib import closing
from typing import Any, NamedTuple, TypeVar

T = TypeVar("T")

_LONGEST_POLL_S = 86400  # poll() takes a 32-bit count of milliseconds

_driver = threading.local()


class Sleep(NamedTuple):
    """Resume when a descriptor is readable or its other end is closed, or after `seconds`."""

    fds: Sequence[int]
    seconds: float | None


Wait = Generator[Sleep, Sequence[int], T]
"""Each `yield Sleep(...)` gives back the descriptors that are ready."""


def poll_readable(fds: Sequence[int], seconds: float | None) -> list[int]:
    if not fds and seconds is not None:
        time.sleep(max(seconds, 0))
        return []
    poller = select.poll()
    for fd in fds:
        poller.register(fd, select.POLLIN)
    timeout_ms = None if seconds is None else min(max(seconds, 0), _LONGEST_POLL_S) * 1000
    return [fd for fd, _ in poller.poll(timeout_ms)]


def run(steps: Wait[T]) -> T:
    try:
        sleep = next(steps)
        while True:
            sleep = steps.send(poll_readable(*sleep))
    except StopIteration as finished:
        result: T = finished.value
        return result
    finally:
        steps.close()


def start_now(steps: Wait[T]) -> Wait[T]:
    """Run a wait up to its first sleep now, and give the rest of it."""

    def rest(sleep: Sleep) -> Wait[T]:
        with closing(steps):
            try:
                while True:
                    sleep = steps.send((yield sleep))
            except StopIteration as finished:
                result: T = finished.value
                return result

    return rest(next(steps))


def blocks_its_thread() -> bool:
    """Asked from inside a wait: False if other waits of this thread go on while it sleeps."""
    return not getattr(_driver, "is_event_loop", False)


def _step_in_loop(steps: Wait[T], woken: Any) -> Sleep:
    _driver.is_event_loop = True
    try:
        return steps.send(woken)
    finally:
        _driver.is_event_loop = False


async def run_async(steps: Wait[T]) -> T:
    import asyncio

    loop = asyncio.get_running_loop()
    woken = asyncio.Event()
    with closing(steps):
        try:
            sleep = _step_in_loop(steps, None)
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
                sleep = _step_in_loop(steps, poll_readable(sleep.fds, 0) if sleep.fds else [])
        except StopIteration as finished:
            result: T = finished.value
            return result
