"""What `hwlease doctor --record` does: watch each plugin read the host, redact that, and save it."""

from __future__ import annotations

import os
import platform
import re
import tempfile
import time
from collections.abc import Mapping
from contextlib import closing, suppress
from pathlib import Path

import importlib_metadata

from hwlease._base.children import Forker
from hwlease._base.entry_points import EntryPoint
from hwlease._base.version import VERSION
from hwlease._base.waits import poll_readable
from hwlease.errors import Error, UsageError
from hwlease.features.recording.private_paths import names_in_source
from hwlease.features.recording.recording_host import RecordingHost, call_reading_hooks, record_in_probe
from hwlease.features.recording.redaction import redacted
from hwlease.framework.discovery import needs_probe
from hwlease.framework.inventory import Inventory
from hwlease.framework.loader import SIMULATOR
from hwlease.framework.manager import Plugins
from hwlease.framework.plugin import PluginFailure
from hwlease.framework.probe import Probe
from hwlease.host import Host, probe_timeout
from hwlease.testing.recordable_variables import common_variables, mask_variables
from hwlease.testing.recording import Call, Recording, Tool
from hwlease.testing.replay_host import replay_with_variables


def require_unused(folder: str) -> None:
    """Raise `UsageError` unless the folder is new or empty."""
    try:
        is_used = bool(os.listdir(folder))
    except OSError:
        is_used = os.path.lexists(folder)
    if is_used or not folder:
        raise UsageError(f"--record never overwrites, so it takes a new or empty folder, not {folder!r}")


def record(plugins: Plugins, forker: Forker, inventory: Inventory, folder: str) -> bool | None:
    """Record what every plugin reads, and save the redacted recording in a folder.

    Returns:
        Whether a replay finds the inventory's devices. None if a backend timed out, in which case no replay
            is tried, because it would hang too.
    """
    recordable = common_variables(plugins.environ) | mask_variables(plugins.environ, plugins)
    recorder = _Recorder(plugins.host, recordable)
    hung = {backend.name for backend in inventory.backends if backend.status == "timeout"}
    for name, plugin in plugins.loaded.items():
        if plugins.simulated and plugin.implements("enumerate") and plugin.entry_point != SIMULATOR:
            continue
        if name not in plugins.detected or not needs_probe(plugin):
            with suppress(PluginFailure):
                call_reading_hooks(plugin, RecordingHost(plugins.environ, recorder.handle))
            continue
        recorder.record_plugin(forker, plugin.entry_point, plugins.environ)
        if name not in hung:
            # Run the plugin again with vendors' libraries blocked, so that it falls back to its tool. A
            # tool's output can be recorded, but a library's answers cannot.
            recorder.record_plugin(
                forker, plugin.entry_point, {**plugins.environ, "HWLEASE_NO_LIBRARIES": "1"}
            )
    recorder.variable("HWLEASE_PROBE_TIMEOUT")
    recorder.recording.versions, recorder.recording.found = _versions(plugins), inventory.to_dict()
    # Keep the vendors' names, since redacting a user named nvidia would damage NVIDIA's output.
    public = {word for name in plugins.loaded for word in (name, *plugins.traits(name).aliases)}
    packages = {re.split(r"[.:]", plugin.entry_point.target)[0] for plugin in plugins.loaded.values()}
    recording = redacted(recorder.recording, plugins.environ, public, names_in_source(packages - {"hwlease"}))
    try:
        recording.save(Path(folder))
    except OSError as error:
        raise Error(f"cannot save the recording in {folder}: {error.strerror}; name another folder") from None
    return None if hung else _replays(folder, plugins, recording)


def _replays(folder: str, plugins: Plugins, recording: Recording) -> bool:
    """Return whether a replay finds the same devices as the recording lists.

    The replay is compared with the recording's own list of devices, and not with this host's. A device's key
    may contain a serial number, which the recording has replaced with a placeholder.
    """
    with tempfile.TemporaryDirectory() as scratch:
        variables = {"HWLEASE_PLUGINS": plugins.environ.get("HWLEASE_PLUGINS", "")}
        host = replay_with_variables(variables, folder, scratch)
        found, replayed = (
            [(device["backend"], device["index"], device["key"]) for device in inventory["devices"]]
            for inventory in (recording.found, host.discover().to_dict())
        )
    return found == replayed


def _versions(plugins: Plugins) -> dict[str, str]:
    """Return the versions of hwlease, Python, Linux, the plugins and their direct dependencies."""
    versions = {"hwlease": VERSION, "python": platform.python_version()}
    versions["linux"] = f"{platform.release()} {platform.machine()}"
    for distribution in {plugin.entry_point.distribution for plugin in plugins.loaded.values()}:
        with suppress(importlib_metadata.PackageNotFoundError):
            dependencies = [
                re.split(r"[^\w.-]", requirement)[0]
                for requirement in importlib_metadata.requires(distribution) or ()
            ]
            for name in (distribution, *dependencies):
                with suppress(importlib_metadata.PackageNotFoundError):
                    versions[name] = importlib_metadata.version(name)
    return dict(sorted(versions.items()))


class _Recorder:
    """Builds a recording from the events that a `RecordingHost` reports.

    Each event names the method that handles it: `variable`, `file`, `listing` or `tool`.
    """

    def __init__(self, host: Host, recordable: Mapping[str, str]) -> None:
        self.recording, self._host, self._recordable = Recording(), host, recordable

    def record_plugin(self, forker: Forker, entry_point: EntryPoint, environ: Mapping[str, str]) -> None:
        """Record one plugin in a probe, until it finishes, crashes or reaches the probe's deadline."""
        deadline = time.monotonic() + probe_timeout(environ)
        with closing(Probe(forker, record_in_probe, entry_point, environ)) as probe, suppress(EOFError):
            while (left := deadline - time.monotonic()) > 0 and poll_readable([probe.channel.fd], left):
                if (event := probe.channel.receive()) is None:
                    return
                self.handle(*event)

    def handle(self, method: str, *arguments: object) -> None:
        getattr(self, method)(*arguments)

    def variable(self, name: str) -> None:
        if name in self._recordable:
            self.recording.variables[name] = self._recordable[name]

    def file(self, path: str, text: str | None, unreadable: bool = False) -> None:
        path = self._resolve_links(path)
        real = self._host.path(path)
        if os.path.isdir(real):
            self.recording.folders.setdefault(path, [])
        elif text is not None or os.path.exists(real):
            # A file may be reported several times, with all, part or none of its text. Keep the longest.
            self.recording.files[path] = max(text or "", self.recording.files.get(path, ""), key=len)
            if (unreadable or not os.access(real, os.R_OK)) and path not in self.recording.denied:
                self.recording.denied.append(path)

    def listing(self, path: str, names: list[str]) -> None:
        if names:
            path = self._resolve_links(path)
            self.recording.folders[path] = sorted({*self.recording.folders.get(path, ()), *names})

    def tool(self, name: str, folder: str | None, call: Call | None) -> None:
        folder = folder and self._resolve_links(folder)
        tools = self.recording.tools
        if not (tool := next((each for each in tools if (each.name, each.folder) == (name, folder)), None)):
            tools.append(tool := Tool(name, folder))
        if call:
            tool.calls = [each for each in tool.calls if each.arguments != call.arguments] + [call]

    def _resolve_links(self, path: str) -> str:
        """Return a path with its symbolic links resolved, and record each of those links.

        Links in /proc are left alone, because /proc/self leads to a different pid in every process.
        """
        here = "/"
        for step in path.split("/"):
            here = os.path.normpath(os.path.join(here, step))
            if not here.startswith("/proc/") and os.path.islink(self._host.path(here)):
                here = self.recording.links.setdefault(here, self._host.realpath(here) or "/")
        return here
