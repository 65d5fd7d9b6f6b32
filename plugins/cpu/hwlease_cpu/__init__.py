"""CPU topology and thread pools for hwlease."""

from __future__ import annotations

import sys
from collections.abc import Callable

import hwlease


@hwlease.hookimpl
def hwlease_detect() -> hwlease.Detection:
    # This plugin applies to every host, because it can size thread pools even where sysfs shows no CPUs.
    return hwlease.Detection(priority=60, evidence="CPU topology and thread pools")


@hwlease.hookimpl
def hwlease_cpus(host: hwlease.Host) -> hwlease.Cpus:
    from hwlease_cpu.topology import read_cpus

    return read_cpus(host)


@hwlease.hookimpl
def hwlease_thread_env(host: hwlease.Host, threads: int) -> dict[str, str]:
    from hwlease_cpu.openmp import binding_warnings
    from hwlease_cpu.pools import pool_sizes

    for warning in binding_warnings(host.environ):
        host.warn(warning)
    return {name: str(size) for name, size in pool_sizes(host.environ, threads).items()}


@hwlease.hookimpl
def hwlease_limit_threads(host: hwlease.Host, threads: int) -> Callable[[], None]:
    from hwlease_cpu.pools import limit_loaded_pools

    return limit_loaded_pools(host.environ, threads)


@hwlease.hookimpl(optionalhook=True)
def hwlease_fixed_thread_vars() -> list[str]:
    # Numba reads this variable again at each compilation, and raises RuntimeError if it has changed since
    # the pool started (see numba/core/config.py in Numba 0.68).
    return ["NUMBA_NUM_THREADS"] if "numba" in sys.modules else []
