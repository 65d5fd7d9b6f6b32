"""Which ranks a GlobalClock answers with, and what becomes of its calls once one of them is lost."""

from __future__ import annotations

import itertools
import os
import threading
from collections.abc import Callable, Sequence

from hwlease.errors import Error, Timeout, UsageError
from hwlease.features.clocks import mpi_transport, torch_transport
from hwlease.features.clocks.protocol import Integers

Transport = Callable[[Integers, float], Sequence[int]]
"""Takes 64-bit integers and a timeout in seconds. Gives each one's OR across ranks, or TimeoutError."""

# Innermost launcher first. SLURM_NTASKS is no sign of ranks: a batch script's single process has it too.
_SIZE_VARIABLES = ("WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS")
_ENGINES = {"torch": torch_transport, "mpi": mpi_transport}
_HOW_TO_START = {
    "torch": "call torch.distributed.init_process_group()",
    "mpi": "run `from mpi4py import MPI`",
}


class RankGroup:
    """The ranks behind one transport. All clocks share it, so that calls out of order meet and are seen."""

    def __init__(self, transport: Transport) -> None:
        self.transport = transport
        self.next_clock_id = itertools.count(1).__next__
        self._turn = threading.Lock()
        self._failure: str | None = None

    def combine(self, values: Integers, timeout: float) -> Integers:
        if not self._turn.acquire(False):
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
                error = _explained(cause, timeout)
                # The call may still be under way, and the next one would be taken for it.
                self._failure = str(error)
                raise error from cause
            except BaseException:
                self._failure = "it was interrupted while it waited for the other ranks"
                raise
        finally:
            self._turn.release()


def _explained(cause: Exception, timeout: float) -> Error:
    if isinstance(cause, TimeoutError):
        return Timeout(
            f"not every rank called this GlobalClock within {timeout:g} s. One has died, is stuck, or has "
            "left out the call: see the other ranks' logs, or raise timeout= if one is only slow"
        )
    return Error(f"GlobalClock lost touch with the other ranks; see their logs for one that died ({cause})")


_teams: list[RankGroup] = []
_teams_lock = threading.Lock()


def find(choice: str | Transport | None) -> RankGroup | None:
    """The team for a clock's `transport=`, or None for a rank that is alone. Nothing is sent."""
    transport = choice if callable(choice) else _initialised() if choice is None else _named(choice)
    if transport is None:
        return None
    with _teams_lock:
        for team in _teams:
            if team.transport == transport:
                return team
        _teams.append(RankGroup(transport))
        return _teams[-1]


def _named(name: str) -> Transport:
    if not isinstance(name, str) or name not in _ENGINES:
        raise UsageError(f"transport={name!r} is not known; give 'torch', 'mpi' or a function")
    if not _ENGINES[name].ranks():
        raise Error(f"transport={name!r} is not initialised; {_HOW_TO_START[name]} before creating the clock")
    transport: Transport = _ENGINES[name].transport()
    return transport


def _initialised() -> Transport | None:
    widest = max(_ENGINES, key=lambda name: _ENGINES[name].ranks())
    if _ENGINES[widest].ranks() > 1:
        return _named(widest)
    variable = next((name for name in _SIZE_VARIABLES if os.environ.get(name)), None)
    if variable and (size := os.environ[variable].strip()).isdecimal() and int(size) > 1:
        raise Error(
            f"{variable}={size} says that there are several ranks, but GlobalClock has no transport to them. "
            f"Before creating it, {' or '.join(_HOW_TO_START.values())}; "
            "or use LocalClock if the ranks need not agree"
        )
    return None
