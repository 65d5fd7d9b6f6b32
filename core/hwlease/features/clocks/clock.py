"""`LocalClock`, which decides for one process, and `GlobalClock`, which decides for all ranks together."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from datetime import timedelta
from numbers import Real
from time import monotonic
from typing import Literal

from hwlease._base.units import LONGEST_DURATION_S, parse_duration
from hwlease.errors import UsageError
from hwlease.features.clocks import group, protocol

# Ranks may have to wait many minutes for a rank that compiles a model or writes a checkpoint.
DEFAULT_TIMEOUT_S = 1800.0


class _Clock(ABC):
    """The timekeeping that both clocks share. A subclass decides whether a call starts a new period."""

    def __init__(self, every: float | str | timedelta, first: bool = False) -> None:
        if (seconds := _seconds_in("every", every)) is None:
            raise UsageError(f"every={every!r} is not a number of seconds; 0 means never, and -1 always")
        self._every = seconds
        self._first = bool(first)
        self._period_start: float | None = None

    @property
    def every(self) -> float:
        """The period in seconds."""
        return self._every

    @property
    def first(self) -> bool:
        """Whether the first call returns True."""
        return self._first

    def __call__(self, step: object = None, skip: object = None) -> bool:
        """Return whether the period is over, and start the next period if it is.

        Args:
            step: Ignored. It lets a clock replace a schedule that is called with the step number.
            skip: If true, return False and leave the period running, so that a later call can return True.
        """
        every, start = self._every, self._period_start
        if not every:
            return False
        due = start is None or monotonic() - start >= every
        if not self._starts_period(due, skip):
            return False
        # Read the time again, so that waiting for a slow rank does not shorten the next period.
        self._period_start = monotonic()
        return start is not None or every < 0 or self._first

    def __repr__(self) -> str:
        return f"{type(self).__name__}(every={self._every}, first={self._first})"

    @abstractmethod
    def _starts_period(self, due: bool, skip: object) -> bool:
        """Return whether a new period starts at this call. `due` says whether this rank's period is over."""


class LocalClock(_Clock):
    """A callable that returns True once every `every` seconds. The first call starts the first period.

    Args:
        every: The period, in seconds or as a duration such as `"15min"`. With 0 the clock never returns
            True, and with a negative number it does at every call.
        first: Whether the first call returns True.

    Raises:
        UsageError: `every` is neither a number nor a duration.
    """

    def _starts_period(self, due: bool, skip: object) -> bool:
        return due and not skip


class GlobalClock(_Clock):
    """A clock like `LocalClock` that gives every rank of a distributed job the same answer at the same call.

    The period is over when it is over on any rank. If any rank passes `skip`, all get False. All ranks must
    create their clocks in the same order, and call them in the same order.

    Args:
        every: The period, as for `LocalClock`.
        first: Whether the first call returns True.
        transport: How to reach the other ranks: `"torch"`, `"mpi"`, or a function that takes integers and a
            timeout and returns each integer's bitwise OR across the ranks. The default is whichever of
            torch.distributed and MPI the program has initialised.
        timeout: How long a call waits for the other ranks, in seconds or as a duration.

    Raises:
        UsageError: An argument is not valid.
        Error: The transport is not initialised, or the environment shows several ranks and there is no
            transport. A call raises it if a rank is lost, or if the ranks' clocks differ in order or
            settings.
        Timeout: Raised by a call that not every rank makes within `timeout`.
    """

    def __init__(
        self,
        every: float | str | timedelta,
        first: bool = False,
        *,
        transport: Literal["torch", "mpi"] | group.Transport | None = None,
        timeout: float | str | timedelta = DEFAULT_TIMEOUT_S,
    ) -> None:
        super().__init__(every, first)
        self._timeout = checked_timeout(timeout)
        self._join(group.find(transport))

    def _join(self, ranks: group.RankGroup | None) -> None:
        self._ranks = ranks
        if ranks and self._every:
            self._messages = protocol.messages(ranks.next_clock_id())
            self._settings_checked = False

    def _starts_period(self, due: bool, skip: object) -> bool:
        if self._ranks is None and self._period_start is None:
            # No other ranks were found when the clock was created, so look again at its first call. The
            # program may have created its process group in between, and under torch.multiprocessing no
            # variable would have shown that there are several ranks.
            self._join(group.find(None))
        if self._ranks is None:
            return due and not skip
        message = self._messages[bool(skip)][due]
        agreed = protocol.decide(message, self._ranks.combine(message, self._timeout), self)
        if not self._settings_checked:
            # Compare settings only after the first message has shown that all ranks are calling this clock.
            # Otherwise one rank could send its settings while another sends an ordinary message, which is
            # shorter.
            settings = protocol.encode_settings(self._every, self._first)
            protocol.check_settings(settings, self._ranks.combine(settings, self._timeout), self)
            self._settings_checked = True
        return agreed


def checked_timeout(timeout: float | str | timedelta) -> float:
    """Return a clock's timeout in seconds, or raise `UsageError` if it is out of range."""
    if (seconds := _seconds_in("timeout", timeout)) is None or not 0 < seconds <= LONGEST_DURATION_S:
        raise UsageError(f"timeout={timeout!r} must be a number of seconds, above 0 and at most ten years")
    return seconds


def _seconds_in(argument: str, value: object) -> float | None:
    """Return the seconds in a duration such as `"15min"`, or in any number, even a negative one."""
    if isinstance(value, str | timedelta):
        try:
            return parse_duration(value)
        except UsageError as error:
            raise UsageError(f"{argument}={error}") from None
    return float(value) if isinstance(value, Real) and not math.isnan(value) else None
