"""The environment variables that size a job's thread pools. The plugins say which variables those are.

hwlease never overrides a value that the user set, but a nested lease must replace the values that hwlease set
for its parent. Two marker variables therefore record what hwlease has set.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Mapping
from contextlib import suppress

from hwlease.framework import validation
from hwlease.framework.manager import Plugins
from hwlease.framework.plugin import PluginFailure
from hwlease.framework.stdout import to_stderr
from hwlease.host import Host

NAMES = "HWLEASE_THREAD_VARS"
"""The marker that lists the variables which hwlease has set."""
VALUES = "HWLEASE_THREAD_VALUES"
"""The marker that lists the values. A variable that the job has changed since then counts as the user's."""


def thread_env(
    plugins: Plugins, cpu_count: int, environ: Mapping[str, str], sharers: int = 1
) -> tuple[dict[str, str], list[str]]:
    """Return the variables that size the pools of a job with this many CPUs, and the plugins' warnings.

    The job starts from `environ`, and `sharers` processes divide the cgroup's CPU quota among them.
    """
    host = host_without_our_sizes(environ)
    sizes = pool_sizes(plugins, thread_count(plugins, cpu_count, sharers), host)
    return with_markers(sizes), host._warnings


def thread_count(plugins: Plugins, cpu_count: int, sharers: int = 1) -> int:
    """Return how many threads to run: one for each CPU, but no more than this process's part of the quota."""
    quota = plugins.cpus.quota
    return max(1, cpu_count if quota is None else min(cpu_count, math.ceil(quota / sharers)))


def pool_sizes(plugins: Plugins, threads: int, host: Host) -> dict[str, str]:
    """Return the variables that the plugins set for this many threads, except those that the user set."""
    sizes: dict[str, str | None] = {}
    with to_stderr():
        for plugin in reversed(plugins.implementing("thread_env")):
            # A plugin's failure only leaves pools at their default size, which is no reason to refuse a job.
            with suppress(PluginFailure):
                sizes |= plugin.call("thread_env", validation.variables, host=host, threads=threads)
    return {name: size for name, size in sizes.items() if size is not None and not host.environ.get(name)}


def fixed_variables(plugins: Plugins, host: Host) -> set[str]:
    """Return the thread-pool variables that must no longer change in this process."""
    fixed: set[str] = set()
    for plugin in plugins.implementing("thread_env"):
        with suppress(PluginFailure):
            if plugin.implements("fixed_thread_vars"):
                fixed.update(plugin.call("fixed_thread_vars", validation.names, host=host))
            elif plugin.implements("limit_threads"):
                # This plugin resizes loaded libraries itself, so their variables need not change, and a
                # loaded library may object to a change. A variable is matched to its library by its first
                # word: ACME_THREADS is fixed once the module `acme` is imported.
                names = plugin.call("thread_env", validation.variables, host=host, threads=1)
                fixed.update(name for name in names if name.partition("_")[0].lower() in sys.modules)
    return fixed


def host_without_our_sizes(environ: Mapping[str, str]) -> Host:
    """Return a Host without the sizes that hwlease set, so that any size a plugin sees is the user's."""
    ours = set_by_hwlease(environ)
    return Host({name: value for name, value in environ.items() if name not in ours})


def set_by_hwlease(environ: Mapping[str, str]) -> dict[str, str]:
    """Return the thread-pool variables that hwlease set and that still have the value it gave them."""
    names, values = environ.get(NAMES, "").split(","), environ.get(VALUES, "").split(",")
    if VALUES not in environ or len(names) != len(values):
        return {name: environ[name] for name in names if name in environ}
    return {name: value for name, value in zip(names, values, strict=True) if environ.get(name) == value}


def with_markers(sizes: Mapping[str, str]) -> dict[str, str]:
    """Return the sizes together with the two markers that record that hwlease set them."""
    return {**sizes, NAMES: ",".join(sizes), VALUES: ",".join(sizes.values())} if sizes else {}
