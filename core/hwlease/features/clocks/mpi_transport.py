"""The transport over mpi4py: a duplicate of COMM_WORLD, polled, since MPI has no timeouts."""

from __future__ import annotations

import functools
import sys
import time
from array import array
from typing import Any

from hwlease.features.clocks.protocol import Integers

_SPIN_S = 0.0002
_LONGEST_NAP_S = 0.002


def ranks() -> int:
    """0 unless the program has initialised MPI itself."""
    mpi = sys.modules.get("mpi4py.MPI")
    return mpi.COMM_WORLD.Get_size() if mpi and mpi.Is_initialized() and not mpi.Is_finalized() else 0


@functools.cache
def transport() -> MpiTransport:
    return MpiTransport()


class MpiTransport:
    def __init__(self) -> None:
        self._mpi = sys.modules["mpi4py.MPI"]
        self._communicator: Any = None
        self._buffer = array("q")

    def __call__(self, values: Integers, timeout: float) -> array[int]:
        mpi, began = self._mpi, time.monotonic()
        if mpi.Is_finalized():  # Any other call would abort the process.
            raise RuntimeError("this rank has finalised MPI")
        if self._communicator is None:
            self._communicator, request = mpi.COMM_WORLD.Idup()
            _wait(request, began, timeout)
        # Kept, since a collective cannot be cancelled: MPI may write here long after a timeout.
        self._buffer = array("q", values)
        _wait(self._communicator.Iallreduce(mpi.IN_PLACE, self._buffer, mpi.BOR), began, timeout)
        return self._buffer


def _wait(request: Any, began: float, timeout: float) -> None:
    while not request.Test():
        waited = time.monotonic() - began
        if waited > timeout:
            raise TimeoutError
        if waited > _SPIN_S:
            time.sleep(min(waited / 10, _LONGEST_NAP_S))
