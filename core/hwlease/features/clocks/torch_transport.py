"""The clocks' transport over torch.distributed."""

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
    """Return the number of ranks, or 0 unless the program has initialised torch.distributed itself."""
    dist = sys.modules.get("torch.distributed")
    return dist.get_world_size() if dist and dist.is_available() and dist.is_initialized() else 0


def transport() -> GlooTransport:
    """Return the transport for the current default process group. A new default group gets a new one."""
    return _transports.setdefault(sys.modules["torch.distributed"].group.WORLD, GlooTransport())


class GlooTransport:
    """A transport on a Gloo process group of its own, whichever backend the program's default group uses."""

    def __init__(self) -> None:
        self._torch = sys.modules["torch"]
        # The reference is weak, so that destroy_process_group() ends the group's threads before the
        # interpreter exits.
        self._group: weakref.ref[Any] | None = None
        self._work: Any = None

    def __call__(self, values: Integers, timeout: float) -> array[int]:
        deadline = time.monotonic() + timeout
        try:
            return self._reduce(array("q", values), deadline)
        except RuntimeError as error:
            # Gloo raises a plain RuntimeError for a timeout, so only the time tells it from other errors.
            # Gloo counts whole milliseconds, and may therefore give up slightly early.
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
        # A tensor made from a buffer is on the CPU, even if the program has set another default device.
        tensor = torch.frombuffer(values, dtype=torch.int64)
        # Keep a reference to the work object. If Gloo's thread dropped the last reference, that thread would
        # take the GIL to free the tensor, and doing so while the interpreter exits aborts the process.
        self._work = group.allreduce([tensor], options)
        self._work.wait(left)
        return values


def _time_to(deadline: float) -> timedelta:
    # torch takes a timeout of zero to mean no timeout, so give it at least a millisecond.
    return timedelta(seconds=max(deadline - time.monotonic(), 0.001))
