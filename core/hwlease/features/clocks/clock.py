"""The two clocks. They keep time in the same way, and differ only in who has a say."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from numbers import Real
from time import monotonic
from typing import Literal

from hwlease._base.units import LONGEST_DURATION_S
from hwlease.errors import UsageError
from hwlease.features.clocks import group, protocol

DEFAULT_TIMEOUT_S = 1800.0


class _Clock(ABC):
    def __init__(self, every: float, first: bool = False) -> None:
        if not _is_number(every):
            raise UsageError(f"every={every!r} is not a number of seconds; 0 means never, and -1 always")
        self._every = float(every)
        self._first = bool(first)
        self._since: float | None = None

    @property
    def every(self) -> float:
        return self._every

    @property
    def first(self) -> bool:
        return self._first

    def __call__(self, step: object = None, skip: object = None) -> bool:
        """Whether it is time. `step` is ignored: it lets a clock stand in for a schedule by steps."""
        every, since = self._every, self._since
        if not every or not self._agree(since is None or monotonic() - since >= every, skip):
            return False
        # Read again, since the wait for a slow rank belongs to the period that has just ended.
        self._since = monotonic()
        return since is not None or every < 0 or self._first

    def __repr__(self) -> str:
        return f"{type(self).__name__}(every={self._every}, first={self._first})"

    @abstractmethod
    def _agree(self, due: bool, skip: object) -> bool:
        """Whether a new period starts at this call."""


class LocalClock(_Clock):
    """True once `every` seconds have passed since the last True: never for 0, always for a negative period.

    The first call starts the period and returns `first`. A call with `skip` is False and changes nothing.
    """

    def _agree(self, due: bool, skip: object) -> bool:
        return due and not skip


class GlobalClock(_Clock):
    """A `LocalClock` that gives every rank the same answer at the same call. Any rank's `skip` vetoes.

    All ranks must create their clocks in one order, and call them in one order. A call waits up to
    `timeout` seconds for the others. `transport` defaults to whichever engine is initialised.
    """

    def __init__(
        self,
        every: float,
        first: bool = False,
        *,
        transport: Literal["torch", "mpi"] | group.Transport | None = None,
        timeout: float = DEFAULT_TIMEOUT_S,
    ) -> None:
        super().__init__(every, first)
        self._timeout = checked_timeout(timeout)
        self._join(group.find(transport))

    def _join(self, team: group.RankGroup | None) -> None:
        self._team = team
        if team and self._every:
            self._ballots = protocol.ballots(team.next_clock_id())
            self._terms_agreed = False

    def _agree(self, due: bool, skip: object) -> bool:
        if self._team is None and self._since is None:
            # Ranks that no launcher announced, as under torch.multiprocessing, may have met by now.
            self._join(group.find(None))
        if self._team is None:
            return due and not skip
        ballot = self._ballots[bool(skip)][due]
        agreed = protocol.decide(ballot, self._team.combine(ballot, self._timeout), self)
        if not self._terms_agreed:
            # Only now is it known that every rank is in this clock, and so will send as many integers.
            terms = protocol.terms(self._every, self._first)
            protocol.check_terms(terms, self._team.combine(terms, self._timeout), self)
            self._terms_agreed = True
        return agreed


def checked_timeout(timeout: float) -> float:
    if not _is_number(timeout) or not 0 < timeout <= LONGEST_DURATION_S:
        raise UsageError(f"timeout={timeout!r} must be a number of seconds, above 0 and at most ten years")
    return float(timeout)


def _is_number(value: object) -> bool:
    return isinstance(value, Real) and not math.isnan(value)
