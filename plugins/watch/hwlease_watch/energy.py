"""The energy that a trace shows."""

from __future__ import annotations

import math
from collections.abc import Sequence

from hwlease import toolkit
from hwlease_watch.trace_reader import Part


def describe_energy(parts: Sequence[Part]) -> str:
    """Return words such as `12.30 kJ in 2m05s`."""
    measured = [part for part in parts if part.in_total and not all(map(math.isnan, part.power_w))]
    seconds = max(part.time_s[-1] for part in parts) - min(map(_start_s, parts))
    duration = toolkit.format_duration(seconds)
    if not measured:
        return f"{duration}, energy unknown"
    has_gaps = any(any(map(math.isnan, part.power_w)) for part in measured)
    joules = toolkit.format_joules(sum(map(_joules, measured)))
    return f"at least {joules} in {duration}" if has_gaps else f"{joules} in {duration}"


def _joules(part: Part) -> float:
    """Return a device's or sensor's energy. Each row gives the mean power since the previous row."""
    joules, earlier_s = 0.0, _start_s(part)
    for time_s, watts in zip(part.time_s, part.power_w, strict=True):
        if not math.isnan(watts):
            joules += watts * (time_s - earlier_s)
        earlier_s = time_s
    return joules


def _start_s(part: Part) -> float:
    """Return the time from which the first row's mean power applies.

    That is normally 0, the job's start. If the first row is much later than the spacing of the rows explains,
    earlier rows were removed from the file, and the first row covers only the time between two rows.
    """
    first_s, *second = part.time_s[:2]
    step_s = second[0] - first_s if second else first_s
    return 0.0 if first_s <= 1 + 3 * step_s else first_s - step_s
