"""One plugin on one fake host, called as the core calls it, but in this process."""

from __future__ import annotations

import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

from hwlease._base.entry_points import EntryPoint
from hwlease._base.environ import overlay
from hwlease.framework import validation, vendor_libraries
from hwlease.framework.plugin import Plugin, PluginFailure
from hwlease.framework.probing import ReadOptions, read_backend
from hwlease.host import Host
from hwlease.records import Device
from hwlease.testing.fake_host import FakeHost

T = TypeVar("T")

Variables = Mapping[str, str | None]

_AUDIT_PATIENCE_S = 60


class PluginHarness:
    def __init__(self, module: str, host: FakeHost) -> None:
        self.host = host
        self.plugin = Plugin(EntryPoint("tested", module, "the conformance suite"))

    def view(self, variables: Variables | None = None) -> Host:
        """The host as a new hwlease would see it, had it inherited these variables."""
        return Host(overlay(self.host.environ, variables or {}))

    def call(self, hook: str, check: Callable[[Any], T], host: Host | None = None, **arguments: Any) -> T:
        with self._apart():
            return self.plugin.call(hook, check, host=host or self.view(), **arguments)

    def devices(self, variables: Variables | None = None) -> tuple[Device, ...]:
        """With their keys and states."""
        with self._apart():
            return next(read_backend(self.plugin, self.view(variables), ReadOptions())).devices

    def showing(self, devices: Sequence[Device], inherited: Variables | None = None) -> Variables:
        """What a job on these devices inherits."""
        own = self.call("visible_env", validation.variables, self.view(inherited), devices=list(devices))
        return {**(inherited or {}), **own}

    def visible(self, variables: Variables) -> list[Device]:
        return [device for device in self.devices(variables) if device.state != "hidden"]

    @contextmanager
    def _apart(self) -> Iterator[None]:
        """Away from the real libraries of whichever machine runs the tests."""
        with vendor_libraries.blocked(unless_under=str(self.host.folder)):
            yield

    def costs_of_detection(self, empty: FakeHost) -> list[str]:
        """What it does at import, or in `hwlease_detect` on either host, that every launch would pay for."""
        result, environs = empty.folder / "costs.json", json.dumps([empty.environ, self.host.environ])
        done = subprocess.run(
            [
                sys.executable,
                "-m",
                "hwlease.testing.detection_cost",
                self.plugin.entry_point.target,
                environs,
                result,
            ],
            env={**os.environ, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_AUDIT_PATIENCE_S,
        )
        if not result.exists():
            raise PluginFailure(
                "importing it, or hwlease_detect, ends the interpreter", "keep drivers out of both"
            )
        printed = (done.stdout + done.stderr).decode(errors="replace").strip()
        return [*json.loads(result.read_text()), *[f"prints {printed!r:.200}"] * bool(printed)]
