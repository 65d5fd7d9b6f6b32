"""Finding the ranks that a `GlobalClock` must agree with, and failing clearly once one of them is lost."""

from __future__ import annotations

import itertools
import os
import threading
from collections.abc import Callable, Sequence

from hwlease.errors import Error, Timeout, UsageError
from hwlease.features.clocks import mpi_transport, torch_transport
from hwlease.features.clocks.protocol import Integers

Transport = Callable[[Integers, float], Sequence[int]]
"""A function that takes 64-bit integers and a timeout in seconds.

It returns each integer's bitwise OR across all ranks, or raises `TimeoutError`.
"""

# These variables give the number of ranks. Only the first variable that is set is used, since torchrun may
# run inside mpirun or srun. SLURM_NTASKS is left out, because an sbatch script's single process has it too.
_SIZE_VARIABLES = ("WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS")
_TRANSPORT_MODULES = {"torch": torch_transport, "mpi": mpi_transport}
_HOW_TO_START = {
    "torch": "call torch.distributed.init_process_group()",
    "mpi": "run `from mpi4py import MPI`",
}


class RankGroup:
    """The ranks that one transport reaches.

    All clocks on a transport share one group. If two ranks call different clocks, their messages therefore
    still meet, and both ranks get an error instead of waiting for each other until the timeout.
    """

    def __init__(self, transport: Transport) -> None:
        self.transport = transport
        self.next_clock_id = itertools.count(1).__next__
        self._call_lock = threading.Lock()
        self._failure: str | None = None

    def combine(self, values: Integers, timeout: float) -> Integers:
        """Return the bitwise OR of each value across all ranks. After one failure, every call raises."""
        if not self._call_lock.acquire(False):
            raise Error(
                "two threads called GlobalClocks at once, so the ranks cannot keep one order; "
                "call them all from one thread"
            )
        try:
            if self._failure:
                raise Error(f"GlobalClock cannot go on, since an earlier call failed: {self._failure}")
            try:
                return tuple(self.transport(values, timeout))
            except Exception as cause:
                error = _error_for(cause, timeout)
                # The failed exchange may still be pending, and the other ranks would pair it with the wrong
                # call. So this group sends nothing more.
                self._failure = str(error)
                raise error from cause
            except BaseException:
                self._failure = "it was interrupted while it waited for the other ranks"
                raise
        finally:
            self._call_lock.release()


def _error_for(cause: Exception, timeout: float) -> Error:
    if isinstance(cause, TimeoutError):
        return Timeout(
            f"not every rank called this GlobalClock within {timeout:g} s. One has died, is stuck, or has "
            "left out the call: see the other ranks' logs, or raise timeout= if one is only slow"
        )
    return Error(f"GlobalClock lost touch with the other ranks; see their logs for one that died ({cause})")


_groups: list[RankGroup] = []
_groups_lock = threading.Lock()


def find(choice: str | Transport | None) -> RankGroup | None:
    """Return the group for a clock's `transport` argument, or None if this is the only rank.

    Nothing is sent to the other ranks.
    """
    if choice is None:
        transport = _default_transport()
    elif callable(choice):
        transport = choice
    else:
        transport = _named_transport(choice)
    if transport is None:
        return None
    with _groups_lock:
        for group in _groups:
            if group.transport == transport:
                return group
        _groups.append(RankGroup(transport))
        return _groups[-1]


def _named_transport(name: str) -> Transport:
    if not isinstance(name, str) or name not in _TRANSPORT_MODULES:
        raise UsageError(f"transport={name!r} is not known; give 'torch', 'mpi' or a function")
    if not _TRANSPORT_MODULES[name].ranks():
        raise Error(f"transport={name!r} is not initialised; {_HOW_TO_START[name]} before creating the clock")
    transport: Transport = _TRANSPORT_MODULES[name].transport()
    return transport


def _default_transport() -> Transport | None:
    """Return the initialised transport with the most ranks, or None if this is the only rank."""
    largest = max(_TRANSPORT_MODULES, key=lambda name: _TRANSPORT_MODULES[name].ranks())
    if _TRANSPORT_MODULES[largest].ranks() > 1:
        return _named_transport(largest)
    variable = next((name for name in _SIZE_VARIABLES if os.environ.get(name)), None)
    if variable and (size := os.environ[variable].strip()).isdecimal() and int(size) > 1:
        raise Error(
            f"{variable}={size} says that there are several ranks, but GlobalClock has no transport to them. "
            f"Before creating it, {' or '.join(_HOW_TO_START.values())}; "
            "or use LocalClock if the ranks need not agree"
        )
    return None
