"""This process's environment and CPU mask as they were before `apply()` or `confine()` changed them."""

from __future__ import annotations

import os
from collections.abc import Mapping

from hwlease._base.units import parse_cpu_list
from hwlease.errors import UsageError

replaced_variables: dict[str, str | None] = {}
"""The earlier values of the variables that an applied lease has set."""

_cpus: tuple[int, ...] | None = None


def original_environ() -> dict[str, str]:
    return {name: value for name, value in {**os.environ, **replaced_variables}.items() if value is not None}


def original_cpus() -> tuple[int, ...]:
    if _cpus is not None:
        return _cpus
    if not hasattr(os, "sched_getaffinity"):
        return tuple(range(os.cpu_count() or 1))
    return tuple(sorted(os.sched_getaffinity(os.getpid())))


def leased_cpus(environ: Mapping[str, str]) -> set[int]:
    """Those of the lease that gave this environment. Empty if it has none."""
    try:
        return set(parse_cpu_list(environ.get("HWLEASE_CPUS", "")))
    except UsageError as error:
        raise UsageError(f"HWLEASE_CPUS: {error}") from None


def remember_cpus(mask: tuple[int, ...] | None) -> tuple[int, ...] | None:
    """Have `cpus()` give this mask from now on (None: the current one). Returns the earlier setting."""
    global _cpus
    earlier, _cpus = _cpus, mask
    return earlier
