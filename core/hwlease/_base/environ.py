"""This process's environment and CPUs as they were before `apply()` or `confine()` changed them."""

from __future__ import annotations

import os
from collections.abc import Mapping

replaced_variables: dict[str, str | None] = {}
"""The earlier value of each variable that hwlease has changed in this process. None means it was unset."""

_remembered_cpus: tuple[int, ...] | None = None


def overlay(environ: Mapping[str, str], changes: Mapping[str, str | None]) -> dict[str, str]:
    """Return a copy of an environment with changes made to it. A value of None unsets a variable."""
    return {name: value for name, value in {**environ, **changes}.items() if value is not None}


def update_environ(changes: Mapping[str, str | None]) -> None:
    """Make changes to this process's environment. A value of None unsets a variable."""
    for name, value in changes.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


def adopt_environ(environ: Mapping[str, str]) -> None:
    """Replace this process's whole environment."""
    if os.environ != environ:
        os.environ.clear()
        os.environ.update(environ)


def original_environ() -> dict[str, str]:
    """Return this process's environment without the changes that hwlease has made to it."""
    return overlay(os.environ, replaced_variables)


def original_cpus() -> tuple[int, ...]:
    """Return the CPUs that this process could use before hwlease or OpenMP pinned it."""
    if _remembered_cpus is not None:
        return _remembered_cpus
    if not hasattr(os, "sched_getaffinity"):
        return tuple(range(os.cpu_count() or 1))
    affinity = os.sched_getaffinity(os.getpid())
    if openmp_binds(os.environ):
        from hwlease._base.openmp import cpus_before_binding

        affinity = cpus_before_binding(affinity, os.environ)
    return tuple(sorted(affinity))


def openmp_binds(environ: Mapping[str, str]) -> bool:
    """Return whether a variable is set that can make OpenMP bind threads to CPUs."""
    return any(map(environ.get, ("OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY", "KMP_AFFINITY")))


def cpus_are_remembered() -> bool:
    """Return whether `original_cpus()` now returns CPUs that were given to `remember_cpus`."""
    return _remembered_cpus is not None


def remember_cpus(cpus: tuple[int, ...] | None) -> tuple[int, ...] | None:
    """Make `original_cpus()` return `cpus`, and return the previous setting.

    With None, `original_cpus()` goes back to reading the process's current CPU affinity.
    """
    global _remembered_cpus
    earlier, _remembered_cpus = _remembered_cpus, cpus
    return earlier
