"""Parsing and formatting of durations, memory sizes, energy and CPU lists."""

from __future__ import annotations

import math
import re
import time
from collections.abc import Collection, Iterable

from hwlease.errors import UsageError

LONGEST_DURATION_S = 10 * 365 * 86400
MOST_CPUS = 65536

_DECIMAL = r"(\d+\.?\d*|\.\d+)"
_MIB_PER_UNIT = {"k": 1 / 1024, "m": 1, "g": 1024, "t": 1024 * 1024}


def parse_duration(value: str | float) -> float:
    """Return the seconds in a number, or in text such as `90`, `15m`, `1d`, `1h30m` or `01:30:00`."""
    seconds = _seconds_in(value.strip().lower()) if isinstance(value, str) else value
    if isinstance(seconds, bool) or not isinstance(seconds, int | float) or not seconds >= 0:
        raise UsageError(f"{value!r} is not a duration; write 90, 90s, 15m, 2h, 1h30m or 01:30:00")
    if seconds > LONGEST_DURATION_S:
        raise UsageError(f"{value!r} is longer than ten years; leave it out to have no limit")
    return float(seconds)


def parse_time_limit(value: str | float) -> float:
    """Parse a duration that must be above 0."""
    if not (seconds := parse_duration(value)):
        raise UsageError("a time limit must be above 0; leave it out to have none")
    return seconds


def parse_timeout(value: str | float | None) -> float | None:
    """Parse a duration that may be None or infinite. Return None for both, which means no timeout."""
    return None if value is None or value == float("inf") else parse_duration(value)


def _seconds_in(text: str) -> float | None:
    if re.fullmatch(_DECIMAL, text):
        return float(text)
    if clock := re.fullmatch(r"(\d+):([0-5]\d):([0-5]\d)", text):
        return sum(float(part) * unit for part, unit in zip(clock.groups(), (3600, 60, 1), strict=True))
    if re.fullmatch(r"\d+:\d\d", text):
        raise UsageError(f"{text!r} could be hours or minutes; write {text}:00 or 00:{text}")
    parts = re.fullmatch("".join(rf"(?:{_DECIMAL} ?{unit} ?)?" for unit in "dhms"), text)
    if not text or not parts:
        return None
    return sum(float(n) * unit for n, unit in zip(parts.groups("0"), (86400, 3600, 60, 1), strict=True))


def utc_timestamp() -> str:
    """Return the current time in ISO 8601, to the second."""
    return time.strftime("%Y-%m-%dT%H:%M:%S+00:00", time.gmtime())


def format_duration(seconds: float) -> str:
    # Anything longer would be rounded to "60.0s".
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
        self.text = str(text).strip()
        found = re.fullmatch(rf"{_DECIMAL} *(?:(%)|([kmgt])(?:i?b|i)?)?", self.text.lower())
        if not found or len(found[1]) > 20:
            raise UsageError(f"{text!r} is not a memory size; write 20G, 512M or 25%")
        number, percent, unit = found.groups()
        if not percent and not unit:
            raise UsageError(f"memory size {text!r} is ambiguous; add a unit, as in {number}G or {number}M")
        self._percent = float(number) if percent else None
        self._mib = math.ceil(float(number) * _MIB_PER_UNIT[unit]) if unit else 0
        if float(number) == 0 or (self._percent or 0) > 100:
            raise UsageError(f"a memory share must be above 0 and at most 100%, not {text!r}")

    def mib_of(self, total_mib: int) -> int:
        """Return the size in MiB, on a device that has `total_mib` of memory."""
        # A percentage rounds down, so that five shares of 20% always fit.
        return self._mib if self._percent is None else max(1, int(total_mib * self._percent / 100))


def format_mib(mib: float) -> str:
    return f"{mib:.0f} MiB" if mib < 1024 else f"{round(mib / 1024, 1):g} GiB"


def format_joules(joules: float) -> str:
    for unit, size in (("GJ", 1e9), ("MJ", 1e6), ("kJ", 1e3)):
        if joules >= size:
            return f"{joules / size:.2f} {unit}"
    return f"{joules:.1f} J" if joules >= 1 else f"{joules:.2g} J"


def parse_cpu_list(text: str) -> tuple[int, ...]:
    """Return the ids in a CPU list such as `0-3,8`, in the order in which they are written."""
    cpus: list[int] = []
    for part in text.split(",") if text.strip() else ():
        found = re.fullmatch(r"\s*(\d{1,9})(?:-(\d{1,9}))?\s*", part)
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
