"""The clocks' transport over mpi4py. It polls non-blocking calls, because MPI has no timeouts."""

from __future__ import annotations

import functools
import sys
import time
from array import array
from typing import Any

from hwlease.features.clocks.protocol import Integers

# Ranks that are in step answer almost at once, so a wait polls for this long before it starts to sleep.
_SPIN_S = 0.0002
_LONGEST_SLEEP_S = 0.002


def ranks() -> int:
    """Return the number of ranks, or 0 unless the program has initialised MPI itself."""
    mpi = sys.modules.get("mpi4py.MPI")
    return mpi.COMM_WORLD.Get_size() if mpi and mpi.Is_initialized() and not mpi.Is_finalized() else 0


@functools.cache
def transport() -> MpiTransport:
    """Return this process's one MPI transport."""
    return MpiTransport()


class MpiTransport:
    """A transport on a duplicate of COMM_WORLD, which keeps its messages apart from the program's own."""

    def __init__(self) -> None:
        self._mpi = sys.modules["mpi4py.MPI"]
        self._communicator: Any = None
        self._buffer = array("q")

    def __call__(self, values: Integers, timeout: float) -> array[int]:
        mpi, began = self._mpi, time.monotonic()
        # Once MPI is finalised, the calls below would abort the process.
        if mpi.Is_finalized():
            raise RuntimeError("this rank has finalised MPI")
        if self._communicator is None:
            self._communicator, request = mpi.COMM_WORLD.Idup()
            _wait(request, began, timeout)
        # Keep a reference to the buffer. A collective call cannot be cancelled, so MPI may write to it long
        # after a timeout.
        self._buffer = array("q", values)
        _wait(self._communicator.Iallreduce(mpi.IN_PLACE, self._buffer, mpi.BOR), began, timeout)
        return self._buffer


def _wait(request: Any, began: float, timeout: float) -> None:
    while not request.Test():
        waited = time.monotonic() - began
        if waited > timeout:
            raise TimeoutError
        if waited > _SPIN_S:
            time.sleep(min(waited / 10, _LONGEST_SLEEP_S))
