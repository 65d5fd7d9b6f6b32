"""Keeping the threads of an OpenMP runtime that has already started on a process's new CPUs."""

from __future__ import annotations

import warnings
from collections.abc import Collection

from hwlease._base.openmp import Runtime, loaded_runtimes
from hwlease._base.units import format_cpu_list
from hwlease.engine.affinity.pinning import pin_process


def pin_workers(cpus: Collection[int], threads: int) -> set[int]:
    """Start the workers of each loaded OpenMP runtime now, and pin them to `cpus`.

    A runtime binds a new worker to the CPUs that it found when it was loaded, so a worker that started later
    would escape the pinning.

    Returns the CPUs outside `cpus` to which a runtime binds threads in a way that pinning cannot undo.
    """
    bound_to: set[int] = set()
    for runtime in map(Runtime, loaded_runtimes()):
        if not runtime.binds_workers_once:
            bound_to |= runtime.cpus
        elif runtime.cpus != set(cpus):
            runtime.start_workers(threads)
        pin_process(cpus)
    return bound_to.difference(cpus)


def warn_of_binding(outside: Collection[int]) -> None:
    """Warn the caller of `confine()` that OpenMP may use these CPUs."""
    warnings.warn(
        f"OpenMP is already loaded, and may bind its threads to CPUs {format_cpu_list(outside)}; "
        "unset OMP_PROC_BIND, OMP_PLACES, GOMP_CPU_AFFINITY and KMP_AFFINITY, "
        "or choose the CPUs before importing libraries such as torch",
        RuntimeWarning,
        stacklevel=4,
    )
