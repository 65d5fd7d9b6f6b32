"""Making a fake host of a recording. It comes from a stranger, so nothing in it may lead elsewhere."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Mapping
from pathlib import Path

from hwlease.errors import UsageError
from hwlease.framework.manager import Plugins
from hwlease.testing.fake_host import FakeHost
from hwlease.testing.recordable_variables import masks, usual
from hwlease.testing.recording import Recording, Tool

_HANG_S = 600


def replay(recording: str | os.PathLike[str], folder: str | os.PathLike[str]) -> FakeHost:
    """The host that `hwlease doctor --record` saved in `recording`, built in the new or empty `folder`."""
    return replay_under({}, recording, folder)


def replay_under(
    settings: Mapping[str, str], recording: str | os.PathLike[str], folder: str | os.PathLike[str]
) -> FakeHost:
    """`settings` are variables that hold from the start, before any plugin is imported."""
    if os.path.exists(folder) and (not os.path.isdir(folder) or os.listdir(folder)):
        raise UsageError(f"{folder} is in use; replay into a new or empty folder")
    try:
        return _build(Recording.load(Path(recording)), Path(folder), settings)
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        why = error if isinstance(error, UsageError) else f"{type(error).__name__}: {error}"
        raise UsageError(
            f"cannot replay {recording}, as `hwlease doctor --record` makes them: {why}"
        ) from None


def _build(recording: Recording, folder: Path, settings: Mapping[str, str]) -> FakeHost:
    host = FakeHost(folder, {**usual(recording.variables), **settings, "HWLEASE_NO_LIBRARIES": "1"})
    for path in recording.folders:
        _place(host, path).mkdir(parents=True, exist_ok=True)
    for path, text in recording.files.items():
        host.add_file(_checked(path), text)
    for path, target in recording.links.items():
        host.add_link(_checked(path), _checked(target))
    for tool in recording.tools:
        _add_tool(host, tool)
    for path, names in recording.folders.items():
        for entry in (_place(host, f"{path}/{name}") for name in names):
            if not os.path.lexists(entry):
                entry.touch()
    for path in recording.denied:
        if (file := _place(host, path)).is_file():
            file.chmod(0)
    if recording.variables.keys() - host.environ.keys():
        host.environ |= masks(recording.variables, Plugins(dict(host.environ)))
    return host


def _add_tool(host: FakeHost, tool: Tool) -> None:
    if not re.fullmatch(r"\w[\w.+-]*", tool.name):
        raise UsageError(f"{tool.name!r} is not the name of a tool")
    folder = tool.folder and _checked(tool.folder)
    host.add_tool(f"{tool.name} *", stderr="this call was not recorded\n", status=2, folder=folder)
    for call in tool.calls:
        host.add_tool(
            shlex.join([tool.name, *call.arguments]),
            call.stdout,
            stderr=call.stderr,
            status=_exit_status(call.status or 0),
            delay_s=_HANG_S if call.status is None else 0,
            folder=folder,
        )


def _exit_status(status: int) -> int:
    """As a shell gives it, where a signal ended the tool."""
    return 128 - int(status) if int(status) < 0 else int(status)


def _checked(path: str) -> str:
    if not path.startswith("/") or ".." in path.split("/"):
        raise UsageError(f"{path!r} is not a path of the host")
    return path


def _place(host: FakeHost, path: str) -> Path:
    return Path(host.path(_checked(path)))
