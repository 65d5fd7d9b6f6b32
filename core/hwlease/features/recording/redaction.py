"""Redacting a whole recording: its tools' output, its files, its variables and its inventory."""

from __future__ import annotations

import dataclasses
import pwd
import re
import socket
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from copy import deepcopy
from typing import Any

import psutil

from hwlease.features.recording.private_paths import PathRedactor
from hwlease.features.recording.private_words import HOME_FOLDER, SecretRedactor
from hwlease.testing.recording import Call, Recording, Tool

# These paths are not redacted, since the kernel chooses their names. On a host named node1, for example,
# /sys/devices/system/node/node1 must stay as it is. Cgroups are the exception, because they are named after
# users and jobs.
_SYSTEM_PATH = re.compile(r"/(dev|proc|sys)(?!/fs/cgroup)(/|$)")


def redacted(
    recording: Recording,
    environ: Mapping[str, str],
    public: Collection[str],
    public_in_paths: Collection[str] = (),
) -> Recording:
    """Return a copy of a recording with its secrets replaced.

    Args:
        recording: The recording to redact.
        environ: The environment, which names the current user and host.
        public: Words to keep, even if a user or the host has the same name.
        public_in_paths: More words to keep where they are the name of a file or a folder.
    """
    # Keep the tools' names. A plugin must recognise its own tool in a list of processes, or the card would
    # look busy in a replay.
    tool_names = [tool.name for tool in recording.tools]
    processes = _device_processes(recording)
    redactor = SecretRedactor({"root", "localhost", *public, *tool_names}, processes)
    for kind, name in _local_names(environ, processes):
        redactor.placeholder(kind, name)
    # A file's name acts as the label of its text. That finds the secret in a file such as `serial_number`.
    for path, text in recording.files.items():
        redactor.by_label(f"{path.rpartition('/')[2]}: {text}")
    tools = deepcopy(recording.tools)
    for call in (call for tool in tools for call in tool.calls):
        call.stdout, call.stderr = redactor.output(call.stdout), redactor.output(call.stderr)
    for name in HOME_FOLDER.findall(repr(recording)):
        redactor.placeholder("user", name)

    # All the secrets have been found. Now replace them also where they occur without a label.
    hide = redactor.replacer("user", "host", "serial")
    hide_with_commands = redactor.replacer("user", "host", "serial", "command")

    def hide_path(path: str) -> str:
        return path if _SYSTEM_PATH.match(path) else hide(path)

    recording = _rewritten(
        dataclasses.replace(recording, tools=tools, found=_map_strings(recording.found, hide_with_commands)),
        path=hide_path,
        text=hide,
        variable=lambda _, value: hide(value),
        file=lambda path, text: hide(_without_other_mounts(path, text)),
    )
    paths = PathRedactor(recording, {*public, *public_in_paths})
    return _rewritten(
        dataclasses.replace(recording, found=_map_strings(recording.found, paths.text)),
        path=paths.path,
        text=paths.text,
        variable=paths.variable,
        file=paths.file,
    )


def _rewritten(
    recording: Recording,
    *,
    path: Callable[[str], str],
    text: Callable[[str], str],
    variable: Callable[[str, str], str],
    file: Callable[[str, str], str],
) -> Recording:
    """Return a recording with its paths, tools' texts, variables and files passed through functions."""

    def rewrite(call: Call) -> Call:
        return Call(list(map(text, call.arguments)), text(call.stdout), text(call.stderr), call.status)

    return dataclasses.replace(
        recording,
        variables={name: variable(name, value) for name, value in recording.variables.items()},
        tools=[
            Tool(tool.name, tool.folder and path(tool.folder), list(map(rewrite, tool.calls)))
            for tool in recording.tools
        ],
        files={path(name): file(name, content) for name, content in recording.files.items()},
        denied=list(map(path, recording.denied)),
        folders={
            path(folder): [path(f"{folder}/{name}").rpartition("/")[2] for name in names]
            for folder, names in recording.folders.items()
        },
        links={path(link): path(target) for link, target in recording.links.items()},
    )


def _local_names(environ: Mapping[str, str], processes: list[dict[str, Any]]) -> Iterator[tuple[str, str]]:
    """Yield the kind and the name of this host, and of each user who may appear in the recording."""
    for host in (socket.gethostname(), environ.get("HOSTNAME", "")):
        yield from (("host", host), ("host", host.partition(".")[0]))
    yield from (("user", environ.get(variable, "")) for variable in ("USER", "LOGNAME", "SUDO_USER"))
    yield "user", psutil.Process().username()
    # People's accounts start at uid 1000, and 65534 is `nobody`.
    yield from (("user", entry.pw_name) for entry in pwd.getpwall() if 1000 <= entry.pw_uid < 65534)
    yield from (("user", process["username"] or "") for process in processes)


def _device_processes(recording: Recording) -> list[dict[str, Any]]:
    """Return the user and command of each process on a device, as far as this host can see it."""
    processes = []
    for pid in {pid for device in recording.found["devices"] for pid in device["pids"]}:
        with suppress(psutil.Error, ValueError, OverflowError):
            processes.append(psutil.Process(pid).as_dict(["pid", "username", "cmdline", "exe", "name"]))
    return processes


def _without_other_mounts(path: str, text: str) -> str:
    """Return a file's text. If the file is a mount table, return only its cgroup lines.

    The other lines name servers and projects, and no plugin needs them.
    """
    if path.startswith("/proc/") and path.endswith(("/mounts", "/mountinfo")):
        return "\n".join(line for line in text.splitlines() if re.search(r" (cgroup2?|cpuset) ", line))
    return text


def _map_strings(value: Any, change: Callable[[str], str]) -> Any:
    """Return a copy of a JSON value with `change` applied to every string except the keys."""
    if isinstance(value, dict):
        return {key: _map_strings(each, change) for key, each in value.items()}
    if isinstance(value, list):
        return [_map_strings(each, change) for each in value]
    return change(value) if isinstance(value, str) else value
