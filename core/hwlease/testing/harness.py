"""Calling one plugin on a fake host, for the conformance suite."""

from __future__ import annotations

import ctypes
import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar
from unittest import mock

from hwlease._base.entry_points import EntryPoint
from hwlease._base.environ import overlay
from hwlease.engine.pool import Hardware, Service, make_request
from hwlease.errors import Error
from hwlease.framework import validation, vendor_libraries
from hwlease.framework.inventory import Inventory
from hwlease.framework.loader import BUILTIN_CPU
from hwlease.framework.plugin import Plugin, PluginFailure
from hwlease.framework.probing import ReadOptions, read_backend
from hwlease.host import Host
from hwlease.records import Device
from hwlease.testing.fake_host import FakeHost

T = TypeVar("T")

Variables = Mapping[str, str | None]

_DETECTION_TIMEOUT_S = 60


class PluginHarness:
    """Calls a plugin's hooks with the core's validation, but in this process instead of a probe."""

    def __init__(self, module: str, host: FakeHost) -> None:
        self.host = host
        self.plugin = Plugin(EntryPoint("tested", module, "the conformance suite"))

    def host_with(self, variables: Variables | None = None) -> Host:
        """Return the host as a new hwlease process would see it if it inherited these variables."""
        return Host(overlay(self.host.environ, variables or {}))

    def call(self, hook: str, check: Callable[[Any], T], host: Host | None = None, **arguments: Any) -> T:
        """Call a hook, on the fake host unless `host` is given, and return its result after `check`."""
        with self._as_in_a_probe(host := host or self.host_with()):
            return self.plugin.call(hook, check, host=host, **arguments)

    def devices(self, variables: Variables | None = None) -> tuple[Device, ...]:
        """Return the plugin's devices under these variables, with their keys and states filled in."""
        with self._as_in_a_probe(host := self.host_with(variables)):
            return next(read_backend(self.plugin, host, ReadOptions())).devices

    def legal_sets(self, devices: Sequence[Device], count: int) -> list[list[Device]]:
        """Return sets that a request for `count` devices could be given, each in the job's order.

        If the plugin's `hwlease_groups` does not restrict the sets, only a sample is returned: the first
        devices, the last devices, and a set with a gap in it.
        """
        listed = list(devices)
        if self.plugin.implements("groups"):
            check, by_key = partial(validation.groups, listed, count), {each.key: each for each in listed}
            if (sets := self.call("groups", check, devices=list(listed), count=count)) is not None:
                return [[by_key[key] for key in keys] for keys in sets]
        if count in (1, len(listed)):
            return [listed[first : first + count] for first in range(0, len(listed), count)]
        return [listed[:count], listed[-count:], [*listed[: count - 1], listed[-1]]]

    def variables_for(self, devices: Sequence[Device], inherited: Variables | None = None) -> Variables:
        """Return the variables that a job on these devices would get, on top of the `inherited` ones."""
        own = self.call("visible_env", validation.variables, self.host_with(inherited), devices=list(devices))
        return {**(inherited or {}), **own}

    def lease_each(self, sets: Iterable[Sequence[Device]]) -> list[Variables]:
        """Lease each set in the host's store, and return the variables that its job would get."""
        target, host = self.plugin.entry_point.target, self.host_with({"HWLEASE_PLUGINS": BUILTIN_CPU.name})
        with self._as_in_a_probe(host), mock.patch.dict(os.environ, host.environ, clear=True):
            service = Service(Hardware([target], single_threaded=True))
            plugins = service.hardware.plugins
            [plugin] = (each for each in plugins.loaded.values() if each.entry_point.target == target)
            listed = next(read_backend(plugin, host, ReadOptions())).devices
            inventory = Inventory(devices=listed, cpus=plugins.cpus, sensors=(), backends=())
            return [self._lease(service, inventory, chosen) for chosen in sets]

    def _lease(self, service: Service, inventory: Inventory, chosen: Sequence[Device]) -> Variables:
        groups = [device.memory_group for device in chosen if device.memory_group]
        # hwlease may rightly refuse the lease if the plugin's site hooks forbid it, or if two chosen devices
        # share their memory. In those cases, get the variables from the plugin without a lease.
        if self.plugin.has_site_hooks or len(set(groups)) < len(groups):
            return self.variables_for(chosen)
        # A device without a UUID or PCI address has a key such as `acme:0`, which begins with the backend's
        # name. `inventory` was read under another backend name than `chosen`, so the devices are matched by
        # `visible_id`.
        keys = {device.visible_id: device.key for device in inventory.devices}
        wanted = [keys[device.visible_id] for device in chosen]
        try:
            lease = service.try_acquire(make_request(None, wanted, allow=("busy", "unhealthy")), inventory)
        except Error as error:
            raise PluginFailure(f"a lease on {wanted} is refused: {error}") from error
        if lease is None:
            raise PluginFailure(f"a request for {wanted} would wait, although nothing is leased")
        with lease:
            return lease.env

    def visible_devices(self, variables: Variables) -> list[Device]:
        """Return the devices that these variables do not hide."""
        return [device for device in self.devices(variables) if device.state != "hidden"]

    @contextmanager
    def _as_in_a_probe(self, host: Host) -> Iterator[None]:
        """Let ctypes load the fake host's libraries and no others, and give them the host's variables."""
        load, folder = ctypes.CDLL.__init__, self.host.folder / "lib"

        # The dynamic linker read LD_LIBRARY_PATH when this process started, and ignores later changes. So a
        # stand-in library is loaded by its full path.
        def load_stand_in(library: ctypes.CDLL, name: Any, *arguments: Any, **options: Any) -> None:
            is_installed = name and (folder / os.fsdecode(name)).is_file()
            load(library, str(folder / os.fsdecode(name)) if is_installed else name, *arguments, **options)

        with (
            vendor_libraries.blocked(unless_under=str(self.host.folder)),
            mock.patch.object(ctypes.CDLL, "__init__", load_stand_in),
            mock.patch.dict(os.environ, host.environ),
        ):
            yield

    def detection_costs(self, empty: FakeHost) -> list[str]:
        """Return a phrase, such as "starts a process", for each cost that the plugin adds to every launch.

        The costs come from importing the plugin, and from calling `hwlease_detect` on both the empty and the
        populated host.
        """
        result, environs = empty.folder / "costs.json", json.dumps([empty.environ, self.host.environ])
        program = [sys.executable, "-m", "hwlease.testing.detection_cost"]
        done = subprocess.run(
            [*program, self.plugin.entry_point.target, environs, result],
            env={**os.environ, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_DETECTION_TIMEOUT_S,
        )
        if not result.exists():
            raise PluginFailure(
                "importing it, or hwlease_detect, ends the interpreter", "keep drivers out of both"
            )
        printed = (done.stdout + done.stderr).decode(errors="replace").strip()
        costs: list[str] = json.loads(result.read_text())
        if printed:
            costs.append(f"prints {printed!r:.200}")
        return costs
