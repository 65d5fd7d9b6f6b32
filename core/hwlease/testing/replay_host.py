"""Building a fake host from a recording.

A recording may come from a stranger, so its paths, tool names and variables are checked before they are used.
"""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Mapping
from pathlib import Path

from hwlease.errors import UsageError
from hwlease.framework.manager import Plugins
from hwlease.testing.fake_host import FakeHost
from hwlease.testing.recordable_variables import common_variables, mask_variables
from hwlease.testing.recording import Recording, Tool

# A call that hung is replayed as a sleep that is far longer than a probe's deadline.
_HANG_S = 600


def replay(recording: str | os.PathLike[str], folder: str | os.PathLike[str]) -> FakeHost:
    """Build a fake host that answers as a recorded host did.

    Args:
        recording: The folder that `hwlease doctor --record` wrote.
        folder: A new or empty folder for the fake host.

    Raises:
        UsageError: `folder` is in use, or the recording is missing, damaged or in a newer format.
    """
    return replay_with_variables({}, recording, folder)


def replay_with_variables(
    variables: Mapping[str, str], recording: str | os.PathLike[str], folder: str | os.PathLike[str]
) -> FakeHost:
    """Do what `replay` does, with extra variables that are set before any plugin is imported."""
    if os.path.exists(folder) and (not os.path.isdir(folder) or os.listdir(folder)):
        raise UsageError(f"{folder} is in use; replay into a new or empty folder")
    try:
        return _build(Recording.load(Path(recording)), Path(folder), variables)
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        why = error if isinstance(error, UsageError) else f"{type(error).__name__}: {error}"
        raise UsageError(
            f"cannot replay {recording}, as `hwlease doctor --record` makes them: {why}"
        ) from None


def _build(recording: Recording, folder: Path, variables: Mapping[str, str]) -> FakeHost:
    host = FakeHost(
        folder, {**common_variables(recording.variables), **variables, "HWLEASE_NO_LIBRARIES": "1"}
    )
    for path in recording.folders:
        _real_path(host, path).mkdir(parents=True, exist_ok=True)
    for path, text in recording.files.items():
        host.add_file(_checked_path(path), text)
    for path, target in recording.links.items():
        host.add_link(_checked_path(path), _checked_path(target))
    for tool in recording.tools:
        _add_tool(host, tool)
    for path, names in recording.folders.items():
        for entry in (_real_path(host, f"{path}/{name}") for name in names):
            if not os.path.lexists(entry):
                entry.touch()
    for path in recording.denied:
        if (file := _real_path(host, path)).is_file():
            file.chmod(0)
    # `common_variables` has dropped every variable with an uncommon name. Restore such a variable only if
    # it is the visibility variable of a plugin that is installed here.
    if recording.variables.keys() - host.environ.keys():
        host.environ |= mask_variables(recording.variables, Plugins(dict(host.environ)))
    return host


def _add_tool(host: FakeHost, tool: Tool) -> None:
    if not re.fullmatch(r"\w[\w.+-]*", tool.name):
        raise UsageError(f"{tool.name!r} is not the name of a tool")
    folder = tool.folder and _checked_path(tool.folder)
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
    """Return a status as a shell gives it: 128 + N for a tool that signal N ended."""
    return 128 - int(status) if int(status) < 0 else int(status)


def _checked_path(path: str) -> str:
    if not path.startswith("/") or ".." in path.split("/"):
        raise UsageError(f"{path!r} is not a path of the host")
    return path


def _real_path(host: FakeHost, path: str) -> Path:
    return Path(host.path(_checked_path(path)))
