"""Parsing and formatting of durations, memory sizes, energy and CPU lists."""

from __future__ import annotations

import math
import re
import time
from collections.abc import Collection, Iterable
from typing import TYPE_CHECKING, Any

from hwlease.errors import UsageError

if TYPE_CHECKING:
    from datetime import timedelta

LONGEST_DURATION_S = 10 * 365 * 86400
MOST_CPUS = 65536

_DECIMAL = r"(\d+(?:\.\d*)?|\.\d+)"
_SECONDS_PER_UNIT = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_MIB_PER_UNIT = {"k": 1 / 1024, "m": 1, "g": 1024, "t": 1024 * 1024}


def parse_duration(value: str | float | timedelta) -> float:
    """Return the seconds in a number, a timedelta, or text such as `90`, `15m`, `2 hours` or `1-00:00:00`."""
    seconds = _seconds_in(value)
    if seconds is None or not seconds >= 0:
        raise UsageError(f"{value!r:.80} is not a duration; write `90s`, `15m`, `1h30m`, `2d` or `01:30:00`")
    if seconds > LONGEST_DURATION_S:
        raise UsageError(f"{value!r:.80} is longer than ten years; leave it out to have no limit")
    return float(seconds)


def parse_time_limit(value: str | float) -> float:
    """Parse a duration that must be above 0."""
    if not (seconds := parse_duration(value)):
        raise UsageError("a time limit must be above 0; leave it out to have none")
    return seconds


def parse_timeout(value: str | float | None) -> float | None:
    """Parse a duration that may be None or infinite. Return None for both, which means no timeout."""
    return None if value is None or value == float("inf") else parse_duration(value)


def _seconds_in(value: Any) -> float | None:
    if isinstance(value, int | float):
        return None if isinstance(value, bool) else value
    if not isinstance(value, str):
        from datetime import timedelta
        from numbers import Real

        seconds = value.total_seconds() if isinstance(value, timedelta) else value
        return float(seconds) if isinstance(seconds, Real) else None
    if plain := re.fullmatch(rf"{_DECIMAL}([smhd]?)", value):
        return float(plain[1]) * _SECONDS_PER_UNIT[plain[2] or "s"]
    from hwlease._base.typed_durations import seconds_in

    return seconds_in(value, LONGEST_DURATION_S)


def utc_timestamp(seconds: float | None = None) -> str:
    """Return a Unix time, by default the current one, in ISO 8601, to the second."""
    return time.strftime("%Y-%m-%dT%H:%M:%S+00:00", time.gmtime(seconds))


def format_duration(seconds: float) -> str:
    # The limit is below 60, so that 59.97 s is shown as "1m00s" and not as "60.0s".
    if seconds < 59.95:
        return f"{seconds:.1f}s"
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    if hours >= 48:
        return f"{hours // 24}d{hours % 24:02}h"
    return f"{hours}h{minutes:02}m" if hours else f"{minutes}m{rest:02}s"


class Share:
    """The size of a share: `20G`, `20 gb`, `20GiB`, `512M` or `25%`. All units are powers of 1024."""

    def __init__(self, text: str) -> None:
        self.text = str(text)
        if not (self.text.isascii() and self.text.isalnum()):
            from hwlease._base.typed_text import cleaned_quantity

            self.text = cleaned_quantity(self.text)
        found = re.fullmatch(rf"{_DECIMAL} ?(?:(%)|([kmgt])(?:i?b|i)?)?", self.text.lower())
        if not found or len(found[1]) > 20:
            raise UsageError(f"{text!r:.80} is not a memory size; write `20G`, `512M` or `25%`")
        number, percent, unit = float(found[1]), found[2], found[3]
        if number == 0 or (percent and number > 100):
            raise UsageError(f"a memory share must be above 0 and at most 100%, not {text!r}")
        if not percent and not unit:
            raise UsageError(f"memory size {text!r} is ambiguous; write {_likely_sizes(found[1])}")
        self._percent = number if percent else None
        self._mib = math.ceil(number * _MIB_PER_UNIT[unit]) if unit else 0

    @property
    def is_percentage(self) -> bool:
        return self._percent is not None

    def mib_of(self, total_mib: int) -> int:
        """Return the size in MiB, on a device that has `total_mib` of memory."""
        # A percentage rounds down, so that five shares of 20% always fit.
        return self._mib if self._percent is None else max(1, int(total_mib * self._percent / 100))


def _likely_sizes(number: str) -> str:
    """Return the sizes that a number with no unit may mean, as text for a message."""
    value = float(number)
    if value <= 1:
        # The user may mean a fraction, since PyTorch and vLLM write half of a device's memory as 0.5.
        return f"`{max(0.01, round(value * 100, 2)):g}%` for that fraction of a device, or `{number}G`"
    if value <= 100:
        return f"`{number}G`, `{number}M` or `{number}%`"
    if value < 2**20:
        return f"`{number}M`" if value > 1024 else f"`{number}M` or `{number}G`"
    return f"`{math.ceil(value / 2**20)}M` for that many bytes"


def format_mib(mib: float) -> str:
    return f"{mib:.0f} MiB" if mib < 1024 else f"{round(mib / 1024, 1):g} GiB"


def format_share(mib: int | None, fraction: float | None) -> str | None:
    """Return a share's size, as a percentage if its MiB are unknown. Return None for an exclusive lease."""
    if mib:
        return format_mib(mib)
    return None if fraction is None else f"{fraction * 100:g}%"


def format_joules(joules: float) -> str:
    for unit, size in (("GJ", 1e9), ("MJ", 1e6), ("kJ", 1e3)):
        if joules >= size:
            return f"{joules / size:.2f} {unit}"
    return f"{joules:.1f} J" if joules >= 1 else f"{joules:.2g} J"


def split_list(text: str) -> list[str]:
    """Return the entries of a list such as `0-3,8`, whatever commas and spaces it was typed with."""
    entries = text.strip().split(",")
    # A list in the plain form needs no cleaning, so most launches do not import `typed_text`.
    if text.isascii() and all(entry.replace("-", "").isalnum() for entry in entries):
        return entries
    from hwlease._base.typed_text import list_entries

    return list_entries(text)


def parse_cpu_list(text: str) -> tuple[int, ...]:
    """Return the ids in a CPU list such as `0-3,8`, in the order in which they are written."""
    cpus: list[int] = []
    for part in split_list(text) if text.strip() else ():
        found = re.fullmatch(r"(\d{1,9})(?:-(\d{1,9}))?", part)
        if not found or not int(found[1]) <= int(found[2] or found[1]) < MOST_CPUS - len(cpus):
            raise UsageError(f"{text!r} is not a CPU list; write ids below {MOST_CPUS}, as in 0-3,8")
        cpus.extend(range(int(found[1]), int(found[2] or found[1]) + 1))
    return tuple(cpus)


def runs_of(numbers: Iterable[int]) -> list[tuple[int, int]]:
    """Return sorted half-open ranges that cover the numbers: 0, 1, 2 and 8 give (0, 3) and (8, 9)."""
    runs: list[tuple[int, int]] = []
    for number in sorted(set(numbers)):
        start = runs.pop()[0] if runs and runs[-1][1] == number else number
        runs.append((start, number + 1))
    return runs


def format_cpu_list(cpus: Iterable[int]) -> str:
    """Return the ids in the kernel's list form, such as `0-3,8`."""
    return ",".join(str(a) if b == a + 1 else f"{a}-{b - 1}" for a, b in runs_of(cpus))


def format_cpus(cpus: Collection[int]) -> str:
    """Return text for a message, such as `CPU 3` or `CPUs 0-3,8`."""
    return f"{'CPUs' if len(cpus) > 1 else 'CPU'} {format_cpu_list(cpus)}"
