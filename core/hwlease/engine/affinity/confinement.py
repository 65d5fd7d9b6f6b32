"""Confining the running process, and undoing it."""

from __future__ import annotations

import operator
import os
import threading
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack, suppress
from typing import Any

from hwlease._base.environ import (
    original_cpus,
    original_environ,
    remember_cpus,
)
from hwlease._base.fork_hooks import register_own_fork_hooks
from hwlease._base.linux import require_linux
from hwlease._base.units import MOST_CPUS, format_cpu_list, parse_cpu_list
from hwlease.engine.affinity import threads
from hwlease.engine.affinity.pinning import pin_process, thread_masks
from hwlease.errors import UsageError
from hwlease.framework.manager import Plugins
from hwlease.framework.plugin import PluginFailure

_in_force: list[Confinement] = []
_lock = threading.RLock()


def _renew_lock() -> None:
    global _lock
    _lock = threading.RLock()


register_own_fork_hooks(child=_renew_lock)


def confine(cpus: Iterable[int] | str) -> Confinement:
    """Pin every thread of this process to `cpus` (ids, or a list such as `"4-7"`) and size its thread pools.

    It holds until the result's `restore()` is called or its `with` block ends, and may be called again with
    any other CPUs that the process started with. Others raise a ValueError before anything has changed.
    """
    require_linux("confine()")
    return Confinement(available(cpus))


def checked_cpus(cpus: Any) -> tuple[int, ...]:
    """The CPU ids in what a caller gave, in rising order."""
    example = "give CPU ids, as in [4, 5, 6, 7] or '4-7'"
    if isinstance(cpus, str):
        cpus = parse_cpu_list(cpus)
    if not isinstance(cpus, Iterable) or isinstance(cpus, bytes):
        raise UsageError(f"{cpus!r:.80} is not a list of CPUs; {example}")
    ids: list[int] = []
    for cpu in cpus:
        if isinstance(cpu, bool) or not hasattr(cpu, "__index__") or getattr(cpu, "ndim", 0) != 0:
            raise UsageError(f"the CPU list holds {cpu!r:.80}, which is not a whole number; {example}")
        ids.append(operator.index(cpu))
        if ids[-1] < 0:
            raise UsageError(f"the CPU list holds {cpu}, which is negative; {example}")
        if len(ids) > MOST_CPUS:
            raise UsageError(f"the CPU list is longer than {MOST_CPUS}; {example}")
    if not ids:
        raise UsageError(f"the CPU list is empty; {example}")
    if repeated := [cpu for cpu, times in Counter(ids).items() if times > 1]:
        raise UsageError(f"CPU {format_cpu_list(repeated):.80} is repeated in the list; name each CPU once")
    return tuple(sorted(ids))


def available(cpus: Any) -> tuple[int, ...]:
    """`checked`, and all among the CPUs that this process started with."""
    ids, allowed = checked_cpus(cpus), original_cpus()
    if missing := set(ids).difference(allowed):
        raise UsageError(
            f"CPU {format_cpu_list(missing):.80} is not available to this process; "
            f"choose among {format_cpu_list(allowed)}"
        )
    return ids


class Confinement:
    """In force from its creation until `restore()`, or the end of its `with` block."""

    def __init__(self, cpus: tuple[int, ...], plugins: Plugins | None = None) -> None:
        self.cpus = cpus
        plugins = plugins or Plugins(original_environ())
        with _lock, ExitStack() as undo:
            mask, masks = os.sched_getaffinity(0), thread_masks()
            count, earlier_count = (threads.thread_count(plugins, len(each)) for each in (cpus, mask))
            undo.callback(remember_cpus, remember_cpus(original_cpus()))
            undo.callback(_restore_masks, mask, masks)
            pin_process(cpus)
            undo.callback(_set_sizes, plugins, threads.set_by_hwlease(os.environ))
            undo.callback(size_pools(plugins, count))
            # Undone first: a library loaded in the meantime has no earlier size of its own to go back to.
            undo.callback(_limit_loaded_pools, plugins, earlier_count)
            self._undo = undo.pop_all()
            _in_force.append(self)

    def restore(self) -> None:
        """Bring back the masks, pools and variables from before. That also ends any later confinement."""
        with _lock:
            while self in _in_force:
                _in_force.pop()._undo.close()

    def __enter__(self) -> Confinement:
        return self

    def __exit__(self, *exception: object) -> None:
        self.restore()

    def __repr__(self) -> str:
        return f"<hwlease confinement to CPUs {format_cpu_list(self.cpus)}>"


def size_pools(plugins: Plugins, count: int) -> Callable[[], None]:
    """Size the pools that are loaded and those to come. Returns what undoes it for the loaded ones."""
    _set_sizes(plugins, threads.pool_sizes(plugins, count, threads.host_without_our_sizes(os.environ)))
    return _limit_loaded_pools(plugins, count)


def _limit_loaded_pools(plugins: Plugins, count: int) -> Callable[[], None]:
    host, undo = threads.host_without_our_sizes(os.environ), ExitStack()
    for plugin in reversed(plugins.implementing("limit_threads")):
        try:
            undo.callback(plugin.call("limit_threads", _callable, host=host, threads=count))
        except PluginFailure as fault:
            warnings.warn(f"the {plugin.name} plugin could not resize thread pools: {fault}", stacklevel=5)
    return undo.close


def _callable(value: Any) -> Callable[[], None]:
    if not callable(value):
        raise TypeError(f"it gave {value!r:.80}; return a function that undoes the limit")
    undo: Callable[[], None] = value
    return undo


def _set_sizes(plugins: Plugins, sizes: Mapping[str, str]) -> None:
    """Make these the variables that hwlease has set, but for those that are the user's or cannot change."""
    ours = threads.set_by_hwlease(os.environ)
    fixed = threads.fixed_variables(plugins, threads.host_without_our_sizes(os.environ))
    users = {name for name in sizes if os.environ.get(name) and name not in ours}
    wanted = {name: size for name, size in sizes.items() if name not in fixed | users}
    wanted = threads.with_markers(wanted | {name: ours[name] for name in fixed if name in ours})
    for name in {*ours, threads.NAMES, threads.VALUES}.difference(wanted):
        os.environ.pop(name, None)
    os.environ.update(wanted)


def _restore_masks(mask: set[int], masks: Mapping[int, set[int]]) -> None:
    pin_process(mask)
    # Only threads that are still ours: the number of one that has ended may be another process's by now.
    for thread in thread_masks().keys() & masks.keys():
        if masks[thread] != mask:
            with suppress(OSError):
                os.sched_setaffinity(thread, masks[thread])
