"""`confine()`, which pins the running process to some CPUs and sizes its thread pools, and can undo both."""

from __future__ import annotations

import operator
import os
import threading
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack, suppress
from typing import Any

from hwlease._base.environ import original_cpus, original_environ, remember_cpus, update_environ
from hwlease._base.fork_hooks import register_own_fork_hooks
from hwlease._base.linux import require_linux
from hwlease._base.units import MOST_CPUS, format_cpu_list, parse_cpu_list
from hwlease.engine.affinity import openmp_workers, threads
from hwlease.engine.affinity.binding import binding_env
from hwlease.engine.affinity.pinning import pin_process, thread_affinities
from hwlease.engine.affinity.recovery import recover_cpus
from hwlease.errors import UsageError
from hwlease.framework.manager import Plugins
from hwlease.framework.plugin import PluginFailure

_in_force: list[Confinement] = []
"""The confinements that are still in force, oldest first."""
_lock = threading.RLock()


def _renew_lock() -> None:
    """Give a forked child a new lock, in case another thread of the parent held the lock at the fork."""
    global _lock
    _lock = threading.RLock()


register_own_fork_hooks(child=_renew_lock)


def confine(cpus: Iterable[int] | str) -> Confinement:
    """Pin every thread of this process to some CPUs, and size its thread pools for them.

    It may be called again with any of the CPUs that the process started with, even CPUs outside the current
    confinement.

    Args:
        cpus: The CPU ids, or a CPU list as text, such as `"4-7"`.

    Returns:
        The confinement. It lasts until its `restore()` is called or its `with` block ends.

    Raises:
        UsageError: `cpus` is empty or malformed, repeats a CPU, or names one that this process may not use.
            Nothing has been changed. This error is also a `ValueError`.
        Error: A thread cannot be pinned, or a library keeps moving it back.
    """
    require_linux("confine()")
    recover_cpus(original_environ())
    return Confinement(_available_cpus(cpus))


def checked_cpus(cpus: Any) -> tuple[int, ...]:
    """Return a caller's CPU ids in rising order, or raise `UsageError` if they are not a valid list."""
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


def _available_cpus(cpus: Any) -> tuple[int, ...]:
    """Return `checked_cpus(cpus)`, after checking that this process started with all of them."""
    ids, allowed = checked_cpus(cpus), original_cpus()
    if missing := set(ids).difference(allowed):
        raise UsageError(
            f"CPU {format_cpu_list(missing):.80} is not available to this process; "
            f"choose among {format_cpu_list(allowed)}"
        )
    return ids


class Confinement:
    """The pinning and the thread-pool sizes that one call of `confine()` has put in force.

    It lasts until `restore()` is called or its `with` block ends. Garbage collection does not end it.

    Attributes:
        cpus: The ids of the CPUs that the process is pinned to, in rising order.
    """

    def __init__(self, cpus: tuple[int, ...], plugins: Plugins | None = None) -> None:
        self.cpus = cpus
        plugins = plugins or Plugins(original_environ())
        with _lock, ExitStack() as undo:
            affinity, affinities = os.sched_getaffinity(0), thread_affinities()
            earlier = _in_force[-1].cpus if _in_force else original_cpus()
            count, earlier_count = (threads.thread_count(plugins, len(each)) for each in (cpus, earlier))
            undo.callback(remember_cpus, remember_cpus(original_cpus()))
            undo.callback(_restore_affinities, affinity, affinities)
            undo.callback(openmp_workers.pin_workers, affinity, earlier_count)
            pin_process(cpus)
            binding, _ = binding_env(cpus, os.environ)
            undo.callback(update_environ, {name: os.environ.get(name) for name in binding})
            update_environ(binding)
            undo.callback(_set_sizes, plugins, threads.set_by_hwlease(os.environ))
            undo.callback(size_pools(plugins, count))
            # A library that is loaded during the confinement has no earlier size to return to, so `restore`
            # sizes every pool for the earlier CPUs. Undo steps run in reverse, so the step above then gives
            # the libraries that were already loaded their own earlier sizes.
            undo.callback(_limit_loaded_pools, plugins, earlier_count)
            if outside := openmp_workers.pin_workers(cpus, count):
                openmp_workers.warn_of_binding(outside)
            self._undo = undo.pop_all()
            _in_force.append(self)

    def restore(self) -> None:
        """Restore the threads' CPUs, the pool sizes and the variables to what they were before.

        This also ends every confinement that began after this one. A second call does nothing.
        """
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
    """Resize the loaded thread pools to `count` threads, and set the variables for those loaded later.

    Returns a function that undoes the resizing. It leaves the variables as they are.
    """
    _set_sizes(plugins, threads.pool_sizes(plugins, count, threads.host_without_our_sizes(os.environ)))
    return _limit_loaded_pools(plugins, count)


def _limit_loaded_pools(plugins: Plugins, count: int) -> Callable[[], None]:
    host, undo = threads.host_without_our_sizes(os.environ), ExitStack()
    for plugin in reversed(plugins.implementing("limit_threads")):
        try:
            undo.callback(plugin.call("limit_threads", _checked_undo, host=host, threads=count))
        except PluginFailure as fault:
            warnings.warn(f"the {plugin.name} plugin could not resize thread pools: {fault}", stacklevel=5)
    return undo.close


def _checked_undo(value: Any) -> Callable[[], None]:
    if not callable(value):
        raise TypeError(f"it gave {value!r:.80}; return a function that undoes the limit")
    undo: Callable[[], None] = value
    return undo


def _set_sizes(plugins: Plugins, sizes: Mapping[str, str]) -> None:
    """Replace the thread-pool variables that hwlease has set with `sizes`.

    A variable is left alone if the user set it, or if a plugin says that it must no longer change.
    """
    ours = threads.set_by_hwlease(os.environ)
    fixed = threads.fixed_variables(plugins, threads.host_without_our_sizes(os.environ))
    set_by_user = {name for name in sizes if os.environ.get(name) and name not in ours}
    wanted = {name: size for name, size in sizes.items() if name not in fixed | set_by_user}
    wanted = threads.with_markers(wanted | {name: ours[name] for name in fixed if name in ours})
    for name in {*ours, threads.NAMES, threads.VALUES}.difference(wanted):
        os.environ.pop(name, None)
    os.environ.update(wanted)


def _restore_affinities(affinity: set[int], affinities: Mapping[int, set[int]]) -> None:
    """Give each thread its entry of `affinities`. A thread that has started since then gets `affinity`."""
    pin_process(affinity)
    # Skip the threads that have ended, because their ids may belong to other processes by now.
    for thread in thread_affinities().keys() & affinities.keys():
        if affinities[thread] != affinity:
            with suppress(OSError):
                os.sched_setaffinity(thread, affinities[thread])
