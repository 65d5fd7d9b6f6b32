"""A drop-in for UniLab's `unilab.base.cpu_runtime`."""

from __future__ import annotations

import os
import sys
import warnings
from collections.abc import Iterable

from hwlease._base.environ import original_environ
from hwlease.engine.pool import checked_cpus, confine, size_pools
from hwlease.framework.manager import Plugins


def apply_env_cpu_runtime(cpu_ids: Iterable[int] | None) -> None:
    """Pin this process to some CPUs and size its thread pools. Unlike `hwlease.confine`, it has no undo.

    On a system other than Linux, it warns and only sizes the thread pools.

    Args:
        cpu_ids: The CPUs to use. With None, nothing is changed.

    Raises:
        ValueError: `cpu_ids` is not a list of CPUs that this process may use.
    """
    if cpu_ids is None:
        return
    if sys.platform == "linux" and hasattr(os, "sched_setaffinity"):
        confine(cpu_ids)
        return
    count = len(checked_cpus(cpu_ids))
    warnings.warn("pinning to CPUs needs Linux; only the thread pools are capped", stacklevel=2)
    size_pools(Plugins(original_environ()), count)
