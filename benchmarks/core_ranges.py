"""A plugin for the benchmark of legal sets. Its runtime accepts only ranges of neighbouring cores."""

from __future__ import annotations

from collections.abc import Sequence

from hwlease import Detection, Device, hookimpl


@hookimpl
def hwlease_detect() -> Detection:
    return Detection(priority=60, evidence="a benchmark")


@hookimpl
def hwlease_groups(devices: Sequence[Device], count: int) -> list[Sequence[Device]]:
    return [devices[first : first + count] for first in range(len(devices) - count + 1)]
