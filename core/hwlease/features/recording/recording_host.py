"""A host that reports everything that is read through it, and the probe that runs a plugin on that host."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from hwlease._base.channel import Channel
from hwlease._base.entry_points import EntryPoint
from hwlease.errors import DriverError
from hwlease.framework import validation
from hwlease.framework.plugin import Plugin, PluginFailure
from hwlease.framework.probing import ReadOptions, load_in_probe, read_backend
from hwlease.host import Host, ToolOutput, ToolTimeout, checked
from hwlease.testing.recording import Call

ReportEvent = Callable[..., object]
"""A function that takes one event: the name of one of the recorder's methods, and then its arguments."""

_HEAD_BYTES = 4096


def record_in_probe(channel: Channel, entry_point: EntryPoint, environ: Mapping[str, str]) -> None:
    """Run a plugin's hooks, send each event to the recorder, and finally send None.

    Events are sent as they happen, so a hang or a crash loses nothing that came before it.
    """
    with suppress(PluginFailure):
        plugin, _ = load_in_probe(entry_point, environ)
        call_reading_hooks(plugin, RecordingHost(environ, lambda *event: channel.send(event)))
    channel.send(None)


def call_reading_hooks(plugin: Plugin, host: Host) -> None:
    """Call each of a plugin's hooks that reads the host, unless the plugin detects nothing there."""
    if plugin.call("detect", validation.detection, host=host) is None:
        return
    if plugin.implements("cpus"):
        plugin.call("cpus", validation.cpus, host=host)
    *_, reading = read_backend(plugin, host, ReadOptions(sensors=True, links=True))
    for path in filter(None, (sensor.path for sensor in reading.sensors)):
        host.read(path)
    pathless = [sensor for sensor in reading.sensors if not sensor.path and not sensor.fault]
    if pathless and plugin.implements("read_energy"):
        plugin.call("read_energy", bool, host=host, sensors=pathless)


class _RecordingEnviron(dict[str, str]):
    """An environment that reports each variable that is looked up and is set."""

    report: ReportEvent

    def __contains__(self, name: object) -> bool:
        if found := super().__contains__(name):
            self.report("variable", name)
        return found

    def __getitem__(self, name: str) -> str:
        self.__contains__(name)
        return super().__getitem__(name)

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self else default  # noqa: SIM401


class RecordingHost(Host):
    """A host that answers as the real one does, and reports each variable, file, listing and tool call."""

    def __init__(self, environ: Mapping[str, str], report: ReportEvent) -> None:
        variables = _RecordingEnviron(environ)
        variables.report = self._report = report
        self._real_host = Host(environ)
        super().__init__(variables)

    def path(self, path: str) -> str:
        """Return a file's real path.

        A plugin may open that path itself, unseen by this host. So report the first bytes of a file in /sys
        or /proc now.
        """
        real, head = self._real_host.path(path), None
        if path.startswith(("/sys/", "/proc/")) and os.path.isfile(real):
            with suppress(OSError), open(os.open(real, os.O_RDONLY | os.O_NONBLOCK), "rb", 0) as file:
                head = (file.read(_HEAD_BYTES) or b"").decode(errors="surrogateescape")
        self._report("file", path, head)
        return real

    def exists(self, path: str) -> bool:
        self._report("file", path, None)
        return self._real_host.exists(path)

    def read(self, path: str) -> str | None:
        text = self._real_host.read(path)
        self._report("file", path, text, text is None)
        return text

    def listdir(self, path: str) -> list[str]:
        self._report("listing", path, names := self._real_host.listdir(path))
        return names

    def find(self, folder: str, pattern: str) -> list[str]:
        if folder.startswith(("/dev", "/sys")):
            return super().find(folder, pattern)
        # Record only the names that match, since the others in a folder such as /opt may be private.
        paths = self._real_host.find(folder, pattern)
        self._report("listing", folder, [path.rpartition("/")[2] for path in paths])
        return paths

    def which(self, tool: str, folders: Iterable[str] = ()) -> str | None:
        folders = list(folders)
        if found := self._real_host.which(tool, folders):
            self._report("tool", tool, self._tool_folder(tool, folders), None)
        return found

    def _tool_folder(self, tool: str, folders: Sequence[str]) -> str | None:
        """Return the first of `folders` that holds a tool, or None if the tool is on PATH."""
        on_path = self._real_host.which(tool)
        return None if on_path else next(each for each in folders if self._real_host.which(tool, [each]))

    def run(
        self,
        argv: Sequence[str],
        *,
        folders: Iterable[str] = (),
        env: Mapping[str, str | None] | None = None,
        timeout: float | None = None,
        check: bool = True,
    ) -> ToolOutput:
        (name, *arguments), folders = argv, list(folders)
        if not self._real_host.which(name, folders):
            return self._real_host.run(argv, folders=folders)
        tool_folder = self._tool_folder(name, folders)
        # Report the call as hung before making it, in case the probe is killed while the tool runs. If the
        # tool returns, its result replaces this report.
        self._report("tool", name, tool_folder, Call(arguments, "", "", None))
        try:
            output = self._real_host.run(argv, folders=folders, env=env, timeout=timeout, check=False)
        except DriverError as error:
            if not isinstance(error, ToolTimeout):
                self._report("tool", name, tool_folder, Call(arguments, "", str(error), 126))
            raise
        self._report("tool", name, tool_folder, Call(arguments, *output))
        return checked(output, argv) if check else output
