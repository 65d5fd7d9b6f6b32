"""The transport over torch.distributed: a Gloo group of its own, whatever the main backend."""

from __future__ import annotations

import sys
import time
import weakref
from array import array
from datetime import timedelta
from typing import Any

from hwlease.features.clocks.protocol import Integers

_transports: weakref.WeakKeyDictionary[Any, GlooTransport] = weakref.WeakKeyDictionary()


def ranks() -> int:
    """0 unless the program has initialised torch.distributed itself."""
    dist = sys.modules.get("torch.distributed")
    return dist.get_world_size() if dist and dist.is_available() and dist.is_initialized() else 0


def transport() -> GlooTransport:
    """One for each time that the default group is initialised."""
    return _transports.setdefault(sys.modules["torch.distributed"].group.WORLD, GlooTransport())


class GlooTransport:
    def __init__(self) -> None:
        self._torch = sys.modules["torch"]
        # Weak, so that destroy_process_group() ends the group's threads before the interpreter exits.
        self._group: weakref.ref[Any] | None = None
        self._work: Any = None

    def __call__(self, values: Integers, timeout: float) -> array[int]:
        deadline = time.monotonic() + timeout
        try:
            return self._reduce(array("q", values), deadline)
        except RuntimeError as error:
            # Gloo's timeouts have no type of their own, and come in whole milliseconds.
            if time.monotonic() > deadline - 0.005:
                raise TimeoutError from error
            raise

    def _reduce(self, values: array[int], deadline: float) -> array[int]:
        torch, dist = self._torch, self._torch.distributed
        if self._group is None:
            self._group = weakref.ref(dist.new_group(backend="gloo", timeout=_time_to(deadline)))
        if (group := self._group()) is None:
            raise RuntimeError("this rank has destroyed its process group")
        options = dist.AllreduceOptions()
        options.reduceOp = dist.ReduceOp.BOR
        options.timeout = left = _time_to(deadline)
        # A tensor on a buffer stays on the CPU under any default device.
        tensor = torch.frombuffer(values, dtype=torch.int64)
        # Kept: were Gloo's thread the last to hold it, a rank that exits now would abort as that thread
        # reached for the GIL.
        self._work = group.allreduce([tensor], options)
        self._work.wait(left)
        return values


def _time_to(deadline: float) -> timedelta:
    # To torch, zero means for ever.
    return timedelta(seconds=max(deadline - time.monotonic(), 0.001))
