"""Spreading work over the CPUs in forked processes, since parsing JSON holds Python's interpreter lock."""

from __future__ import annotations

import os
import signal
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from itertools import cycle
from typing import TypeVar

from hwlease._base.channel import Channel
from hwlease._base.children import DirectForker
from hwlease.errors import Shortage

Item = TypeVar("Item")
Result = TypeVar("Result")

_MOST_WORKERS = 12
_FEWEST_ITEMS_EACH = 2


def map_in_parallel(function: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
    """Yield the results in order. This process does the work of any worker that cannot start, or dies."""
    count = min(len(os.sched_getaffinity(0)), len(items) // _FEWEST_ITEMS_EACH, _MOST_WORKERS)
    if count < 2:
        yield from map(function, items)
        return
    workers: list[Channel | None] = [None] * count
    with closing(DirectForker()) as forker, ExitStack() as channels:
        with suppress(Shortage):
            for number in range(count):
                channel = forker.start(_work, function, items[number::count])
                workers[number] = channels.enter_context(closing(channel))
        for item, worker in zip(items, cycle(workers)):
            try:
                result = worker.receive() if worker else function(item)
            except EOFError:
                result = function(item)
            yield result


def _work(parent: Channel, _: Sequence[int], function: Callable[[Item], object], items: list[Item]) -> None:
    # Ignore Ctrl-C, to print no traceback. Ctrl-C ends the parent, so this worker's next `send` fails.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # After an error, the parent does this worker's items itself, gets the same error, and reports it.
    with suppress(OSError):
        for item in items:
            if not parent.send(function(item)):
                break
