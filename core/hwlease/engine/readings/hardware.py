"""One process's plugins, and a survey of the hardware for each kind of request."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

from hwlease._base.children import Forker
from hwlease._base.environ import (
    original_environ,
)
from hwlease._base.linux import require_linux
from hwlease.engine.readings.cache import Survey
from hwlease.errors import Unsatisfiable
from hwlease.framework.manager import Plugins
from hwlease.host import probe_timeout


class Surveyor:
    def __init__(self, forker: Forker, modules: Sequence[str] = ()) -> None:
        require_linux("leasing")
        self.forker, self.environ, self._modules = forker, original_environ(), modules
        probe_timeout(self.environ)
        self._surveys: dict[object, Survey] = {}

    @cached_property
    def plugins(self) -> Plugins:
        return Plugins(self.environ, self._modules)

    def backend_called(self, name: str) -> str:
        if backend := self.plugins.resolve(name):
            return backend
        from hwlease.framework.advice import unknown_backend

        raise Unsatisfiable(unknown_backend(self.plugins, name))

    def survey(self, backend: str | None, wants_devices: bool, wants_cpus: bool) -> Survey:
        """It asks only the backends that could serve, since a hung one costs the whole deadline."""
        backends: tuple[str, ...] | None = None if backend is None else (self.backend_called(backend),)
        if not wants_devices:
            backends = ()
        if (key := (backends, wants_cpus)) not in self._surveys:
            self._surveys[key] = Survey(self.plugins, self.forker, backends, topology=wants_cpus)
        return self._surveys[key]
