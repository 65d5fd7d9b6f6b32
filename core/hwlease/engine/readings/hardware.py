"""The hardware as one process sees it: its plugins, its probes, and its latest readings."""

from __future__ import annotations

import time
from collections.abc import Collection, Sequence
from functools import cached_property

from hwlease._base import waits
from hwlease._base.children import DirectForker, Forker
from hwlease._base.environ import original_environ
from hwlease._base.linux import require_linux
from hwlease.engine.placement.request import Request, default_backend
from hwlease.engine.readings.cache import InventoryCache, Reader
from hwlease.errors import Unsatisfiable
from hwlease.framework.inventory import Inventory
from hwlease.framework.manager import Plugins
from hwlease.framework.plugin import PluginFailure
from hwlease.framework.probe import ProbeCache
from hwlease.framework.probing import ReadOptions
from hwlease.host import probe_timeout


class Hardware:
    """Reads the host through the plugins, under the environment as it was when this object was made.

    Args:
        modules: Modules to load as plugins, besides the installed ones.
        single_threaded: Whether this process has one thread, and so may fork its probes itself.
            Otherwise a fork server does that.
        keep_probes: Whether a probe that has finished is kept for the energy meter of a job.
    """

    def __init__(
        self, modules: Sequence[str] = (), *, single_threaded: bool = False, keep_probes: bool = False
    ) -> None:
        require_linux("leasing")
        self.environ = original_environ()
        probe_timeout(self.environ)  # A bad HWLEASE_PROBE_TIMEOUT is reported before any work is done.
        self.forker = DirectForker() if single_threaded else _fork_server()
        self.probes = ProbeCache(self.forker, keep_probes)
        self._modules = modules
        self._caches: dict[tuple[tuple[str, ...] | None, bool], InventoryCache] = {}
        self._adjusted_early: tuple[Request, Request] | None = None

    @cached_property
    def plugins(self) -> Plugins:
        plugins = Plugins(self.environ, self._modules)
        for name, backend in plugins.inactive.items():
            if backend.status == "failed" and plugins.has_site_hooks(name):
                from hwlease.framework import site_hooks

                site_hooks.warn(site_hooks.describe_failure(name, PluginFailure(backend.detail, backend.fix)))
        return plugins

    @cached_property
    def reader(self) -> Reader:
        return Reader(self.plugins, self.probes)

    def read(self, options: ReadOptions, only: Collection[str] | None = None) -> Inventory:
        """Read the hardware now. `only` names the backends to ask for devices, and by default all are."""
        inventory = waits.run(self.reader.read(options, only, since=time.monotonic())).inventory
        if not self.plugins.implementing("adjust_devices"):
            return inventory
        from hwlease.engine.readings.site_devices import adjust_devices

        return adjust_devices(self.plugins, inventory)

    def start_reading(self, request: Request, timeout_s: float | None = None) -> None:
        """Start the probes that a request needs, ahead of time.

        The caller must make the request straight afterwards, with the same `timeout_s`.
        """
        self._adjusted_early = request, self.adjusted(request)
        self.cache_for(self._adjusted_early[1]).start_reading(timeout_s or None)

    def adjusted(self, request: Request) -> Request:
        """Return a request as the site's hooks have adjusted it. Raises `Unsatisfiable` if one refuses it."""
        if request.is_adjusted or not self.plugins.implementing("adjust_request"):
            return request
        early, self._adjusted_early = self._adjusted_early, None
        if early and early[0] is request:
            return early[1]
        from hwlease.engine.placement.site_request import adjust_request

        return adjust_request(self.plugins, request)

    def backend_called(self, name: str) -> str:
        """Return the backend that a user means by a name or an alias, or raise `Unsatisfiable`."""
        if backend := self.plugins.resolve(name):
            return backend
        from hwlease.framework.advice import unknown_backend

        raise Unsatisfiable(unknown_backend(self.plugins, name))

    def cache_for(self, request: Request) -> InventoryCache:
        """Return the cache of readings that serves a request.

        It reads only the backends that the request could use, so that another vendor's hung driver does
        not delay the request.
        """
        backends: tuple[str, ...] | None = None
        if request.backend is not None:
            backends = (self.backend_called(request.backend),)
        elif (name := default_backend(request, self.environ)) and not self.environ.get("HWLEASE_ID"):
            # If HWLEASE_BACKEND names no backend, read no devices. Placement then refuses the request.
            backends = (backend,) if (backend := self.plugins.resolve(name)) else ()
        if not request.wants_devices:
            backends = ()
        if (key := (backends, bool(request.cpus))) not in self._caches:
            self._caches[key] = InventoryCache(self.reader, backends, topology=bool(request.cpus))
        return self._caches[key]

    def close(self) -> None:
        """End the fork server, or reap the probes that have finished. The object can still be used."""
        self.forker.close()


def _fork_server() -> Forker:
    from hwlease._base.fork_server import ForkServer

    return ForkServer()
