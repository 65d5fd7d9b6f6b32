"""Sleeping on descriptors in an asyncio event loop."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence

_sleepers: dict[tuple[asyncio.AbstractEventLoop, int], set[asyncio.Event]] = {}
"""The event of each sleeping task, by loop and descriptor.

A loop keeps only one callback for each descriptor, so that callback must wake every task that sleeps on it.
"""


async def sleep_in_loop(fds: Sequence[int], seconds: float | None) -> None:
    """Sleep until one of `fds` is readable or `seconds` pass. Several tasks may share a descriptor."""
    loop, woken = asyncio.get_running_loop(), asyncio.Event()
    timer = None if seconds is None else loop.call_later(seconds, woken.set)
    try:
        for fd in fds:
            if not (events := _sleepers.setdefault((loop, fd), set())):
                loop.add_reader(fd, _set_all, events)
            events.add(woken)
        await woken.wait()
    finally:
        for fd in fds:
            events = _sleepers.get((loop, fd), set())
            events.discard(woken)
            if not events:
                _sleepers.pop((loop, fd), None)
                loop.remove_reader(fd)
        if timer:
            timer.cancel()


def _set_all(events: set[asyncio.Event]) -> None:
    for event in events:
        event.set()
