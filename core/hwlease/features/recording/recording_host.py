"""A host that tells what is read through it, and a probe that runs a plugin's hooks on one."""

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

Tell = Callable[..., object]
"""Takes the name of one of the recorder's methods, and its arguments."""

_HEAD_BYTES = 4096


def watch_in_probe(channel: Channel, entry_point: EntryPoint, environ: Mapping[str, str]) -> None:
    """Everything is told at once, so that a hang or a crash loses nothing that came before it."""
    with suppress(PluginFailure):
        plugin, _ = load_in_probe(entry_point, environ)
        call_every_reader(plugin, WatchedHost(environ, lambda *event: channel.send(event)))
    channel.send(None)


def call_every_reader(plugin: Plugin, host: Host) -> None:
    if plugin.call("detect", validation.detection, host=host) is None:
        return
    if plugin.implements("cpus"):
        plugin.call("cpus", validation.cpus, host=host)
    *_, reading = read_backend(plugin, host, ReadOptions(sensors=True, links=True))
    for path in filter(None, (sensor.path for sensor in reading.sensors)):
        host.read(path)
    hooked = [sensor for sensor in reading.sensors if not sensor.path and not sensor.fault]
    if hooked and plugin.implements("read_energy"):
        plugin.call("read_energy", bool, host=host, sensors=hooked)


class _WatchedVariables(dict[str, str]):
    tell: Tell

    def __contains__(self, name: object) -> bool:
        if found := super().__contains__(name):
            self.tell("variable", name)
        return found

    def __getitem__(self, name: str) -> str:
        self.__contains__(name)
        return super().__getitem__(name)

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self else default  # noqa: SIM401


class WatchedHost(Host):
    def __init__(self, environ: Mapping[str, str], tell: Tell) -> None:
        variables = _WatchedVariables(environ)
        variables.tell = self._tell = tell
        self._plain = Host(environ)
        super().__init__(variables)

    def path(self, path: str) -> str:
        """The plugin may open it by itself, so the start of a kernel's file is saved too."""
        real, head = self._plain.path(path), None
        if path.startswith(("/sys/", "/proc/")) and os.path.isfile(real):
            with suppress(OSError), open(os.open(real, os.O_RDONLY | os.O_NONBLOCK), "rb", 0) as file:
                head = (file.read(_HEAD_BYTES) or b"").decode(errors="replace")
        self._tell("file", path, head)
        return real

    def exists(self, path: str) -> bool:
        self._tell("file", path, None)
        return self._plain.exists(path)

    def read(self, path: str) -> str | None:
        text = self._plain.read(path)
        self._tell("file", path, text, text is None)
        return text

    def listdir(self, path: str) -> list[str]:
        self._tell("listing", path, names := self._plain.listdir(path))
        return names

    def find(self, folder: str, pattern: str) -> list[str]:
        if folder.startswith(("/dev", "/sys")):
            return super().find(folder, pattern)
        # Whatever else is in /opt, say, is nobody's business.
        paths = self._plain.find(folder, pattern)
        self._tell("listing", folder, [path.rpartition("/")[2] for path in paths])
        return paths

    def which(self, tool: str, folders: Iterable[str] = ()) -> str | None:
        folders = list(folders)
        if found := self._plain.which(tool, folders):
            self._tell("tool", tool, self._home(tool, folders), None)
        return found

    def _home(self, tool: str, folders: Sequence[str]) -> str | None:
        on_path = self._plain.which(tool)
        return None if on_path else next(each for each in folders if self._plain.which(tool, [each]))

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
        if not self._plain.which(name, folders):
            return self._plain.run(argv, folders=folders)
        home = self._home(name, folders)
        self._tell("tool", name, home, Call(arguments, "", "", None))  # a hang, until it answers
        try:
            output = self._plain.run(argv, folders=folders, env=env, timeout=timeout, check=False)
        except DriverError as error:
            if not isinstance(error, ToolTimeout):
                self._tell("tool", name, home, Call(arguments, "", str(error), 126))
            raise
        self._tell("tool", name, home, Call(arguments, *output))
        return checked(output, argv) if check else output
