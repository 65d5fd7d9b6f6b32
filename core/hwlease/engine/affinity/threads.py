"""The variables that size a job's thread pools, and telling hwlease's own from the user's."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress

from hwlease.framework import validation
from hwlease.framework.manager import Plugins
from hwlease.framework.plugin import PluginFailure
from hwlease.framework.stdout import to_stderr
from hwlease.host import Host

NAMES = "HWLEASE_THREAD_VARS"
VALUES = "HWLEASE_THREAD_VALUES"
"""What each of those was set to, so that a value that the job has changed since counts as the user's."""


def thread_env(plugins: Plugins, cpu_count: int, environ: Mapping[str, str]) -> dict[str, str]:
    """The variables to set for a job that has this many CPUs and starts from `environ`."""
    return with_markers(pool_sizes(plugins, thread_count(plugins, cpu_count), environ))


def thread_count(plugins: Plugins, cpu_count: int, sharers: int = 1) -> int:
    """How many threads are worth running on these CPUs, when `sharers` processes divide the quota."""
    quota = plugins.cpus.quota
    return max(1, cpu_count if quota is None else min(cpu_count, -int(-quota // sharers)))


def pool_sizes(plugins: Plugins, threads: int, environ: Mapping[str, str]) -> dict[str, str]:
    """What the plugins would set for this many threads, less what the user has set."""
    host = host_without_our_sizes(environ)
    sizes: dict[str, str | None] = {}
    with to_stderr():
        for plugin in reversed(plugins.implementing("thread_env")):
            with suppress(PluginFailure):  # pools of the wrong size are no reason to refuse a job
                sizes |= plugin.call("thread_env", validation.variables, host=host, threads=threads)
    return {name: size for name, size in sizes.items() if size is not None and not host.environ.get(name)}


def host_without_our_sizes(environ: Mapping[str, str]) -> Host:
    """The host without the sizes that hwlease set: any that a plugin sees there is the user's."""
    ours = set_by_hwlease(environ)
    return Host({name: value for name, value in environ.items() if name not in ours})


def set_by_hwlease(environ: Mapping[str, str]) -> dict[str, str]:
    names, values = environ.get(NAMES, "").split(","), environ.get(VALUES, "").split(",")
    if VALUES not in environ or len(names) != len(values):
        return {name: environ[name] for name in names if name in environ}
    return {name: value for name, value in zip(names, values, strict=True) if environ.get(name) == value}


def with_markers(sizes: Mapping[str, str]) -> dict[str, str]:
    """The sizes, and the variables that say that hwlease set them."""
    return {**sizes, NAMES: ",".join(sizes), VALUES: ",".join(sizes.values())} if sizes else {}


def binding_warnings(environ: Mapping[str, str]) -> list[str]:
    """A warning for each inherited variable by which an OpenMP runtime would pin the job's threads anew."""
    by_number = {
        "GOMP_CPU_AFFINITY": bool(environ.get("GOMP_CPU_AFFINITY")),
        "KMP_AFFINITY": any(word in environ.get("KMP_AFFINITY", "") for word in ("proclist", "norespect")),
        "OMP_PLACES": environ.get("OMP_PLACES", "").lstrip(" !")[:1] in set("{0123456789"),
    }
    warnings = [
        f"{name}={environ[name]!r:.60} can move the job's OpenMP threads off its CPUs; unset it"
        for name, binds in by_number.items()
        if binds
    ]
    if (binding := environ.get("OMP_PROC_BIND", "")).strip().lower() not in ("", "false"):
        warnings.append(
            f"OMP_PROC_BIND={binding!r:.60} narrows the job's main thread, and whatever it starts, "
            "to one CPU; unset it unless the job is plain OpenMP"
        )
    return warnings
