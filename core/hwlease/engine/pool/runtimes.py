"""Finding out whether a vendor's runtime has started in this process, and on which devices.

A runtime reads its visibility variables once. Its devices are therefore those of the lease that was applied
when it started, or else those that the process was started with.
"""

from __future__ import annotations

import fnmatch
import os
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from hwlease._base.environ import original_environ
from hwlease.engine.pool.lease_line import describe_devices
from hwlease.framework import validation
from hwlease.framework.manager import Plugins
from hwlease.framework.plugin import PluginFailure
from hwlease.framework.stdout import to_stderr
from hwlease.records import Device

_started_under_lease: tuple[str, ...] | None = None
"""The keys of the devices of a lease that is no longer applied, if a runtime started under it."""
_forked_with: Mapping[str, str] | None = None
"""The environment at the fork, if this process was forked from one that had a lease applied."""


class Runtime(NamedTuple):
    """A vendor's runtime that has started in this process."""

    backend: str
    evidence: str
    """Why the runtime is taken to have started, as words such as `has /dev/kfd open`."""

    def devices(self, plugins: Plugins, listed: Sequence[Device]) -> tuple[str, ...] | None:
        """Return the keys of the devices that the runtime has started on, or None if they are unknown.

        A lease that is applied now is not considered; `apply.runtime_devices` does that. `listed` is a
        reading of the host's devices.
        """
        if _started_under_lease is not None:
            return _started_under_lease
        now, at_start = original_environ(), _forked_with or _environ_at_exec()
        if any(now.get(name) != at_start.get(name) for name in plugins.visible_env(())):
            # The program has changed a mask, and the runtime may have read either value.
            return None
        by_key = {device.key: device for device in listed}
        inherited = tuple(filter(None, now.get("HWLEASE_DEVICES", "").split(",")))
        if "HWLEASE_DEVICES" in now and by_key.keys() >= set(inherited):
            variables = plugins.visible_env([by_key[key] for key in inherited])
            if all(now.get(name) == value for name, value in variables.items()):
                return inherited
        visible = [device for device in listed if device.backend == self.backend and device.state != "hidden"]
        return tuple(device.key for device in visible) or None

    def describe(self, keys: Sequence[str] | None, listed: Sequence[Device]) -> str:
        """Return the opening of a message about a lease that the runtime would ignore."""
        devices = [device for device in listed if device.key in (keys or ())]
        where = f" on {describe_devices(devices)}" if devices else ""
        return (
            f"the {self.backend} runtime has already started{where}, "
            f"since this process {self.evidence}, and it cannot change devices"
        )


def runtime_already_started(plugins: Plugins, devices: Collection[Device] | None = None) -> Runtime | None:
    """Return a vendor's runtime that has started in this process, if there is one.

    With `devices`, a runtime counts only if a lease on them would change which devices it may use.
    """
    open_files, mapped_files = cache(_open_files), cache(_mapped_files)
    for backend in plugins.detected:
        traits = plugins.traits(backend)
        for patterns, files, state in (
            (traits.runtime_files, open_files, "open"),
            (traits.runtime_mappings, mapped_files, "mapped"),
        ):
            for pattern in (*patterns, *map(plugins.host.path, patterns)):
                paths = fnmatch.filter(files(), pattern)
                if paths and (devices is None or _is_affected(plugins, backend, devices)):
                    return Runtime(backend, f"has {paths[0]} {state}")
    return None


def _open_files() -> list[str]:
    paths = []
    for fd in os.listdir("/proc/self/fd"):
        with suppress(OSError):
            paths.append(os.readlink(f"/proc/self/fd/{fd}"))
    return paths


def _mapped_files() -> set[str]:
    lines = os.fsdecode(Path("/proc/self/maps").read_bytes()).split("\n")
    return {line[line.index("/") :] for line in lines if "/" in line}


def _is_affected(plugins: Plugins, backend: str, devices: Collection[Device]) -> bool:
    """Return whether a lease on these devices would change the variables that a backend's runtime reads.

    For example, a lease on NVIDIA cards may set no variable for another vendor's integrated GPU.
    """
    plugin = plugins.loaded[backend]
    if plugin.implements("visible_env") and all(device.backend != backend for device in devices):
        with suppress(PluginFailure), to_stderr():
            return bool(plugin.call("visible_env", validation.variables, host=plugins.host, devices=[]))
    return True


def remember_devices(keys: tuple[str, ...] | None) -> None:
    """Record the devices of the lease under which a runtime has started, or None if none has."""
    global _started_under_lease
    _started_under_lease = keys


def remember_environ_at_fork() -> None:
    """In a forked child, remember the present environment as the one that the process started with."""
    global _forked_with
    _forked_with = dict(os.environ)


def _environ_at_exec() -> dict[str, str]:
    # A process that has changed its uid may be refused its own /proc/self/environ.
    with suppress(OSError):
        entries = os.fsdecode(Path("/proc/self/environ").read_bytes()).split("\0")
        return dict(entry.split("=", 1) for entry in entries if "=" in entry)
    return {}
