"""Replacing the users, hosts, commands, serial numbers and paths in a recording with placeholders.

A secret gets the same placeholder everywhere, and tables keep their columns so that they still parse. Secrets
are found by their labels and column headings. A plugin's parser is not used, because it may be the very thing
that the bug report is about.
"""

from __future__ import annotations

import dataclasses
import pwd
import re
import socket
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from copy import deepcopy
from itertools import count
from typing import Any

import psutil

from hwlease import toolkit
from hwlease.features.recording.private_paths import PathRedactor
from hwlease.records import Device
from hwlease.testing.recording import Call, Recording, Tool

# For each kind of secret, the labels and column headings under which tools print it.
_LABELS = {
    "serial": r"(?:\w+[ _])?serial(?:[ _]?(?:number|no))?|S/?N|barcode|pdi|\w*guid|[NV]?Die ID|unique[ _]?id",
    "command": r"(?:process|proc)[ _]?name|command(?:[ _]line)?|cmd(?:line)?",
    "user": r"user(?:[ _]?name)?",
    "host": r"host[ _]?name",
}
_UNKNOWN = re.compile(r"(?i)\W*(N/?A|none|null|unknown|not \w+|(0x)?0*)\W*")
_UUID = re.compile(r"(0x)?[0-9a-f]{15,16}", re.I)
_PROCESS_HEADING = re.compile(r"\D*\bPID\b\D*\b(name|process|process_name|command|cmd)\b\D*", re.I)
_QUANTITY = r"(?:\d[\d.]* ?(?:[KMGTPE]?i?B|%|[mµun]?s)(?![^\s|,]))"
# A process's row has ids and types, a command, and then figures: `| 0  4242  C  python train.py  20MiB |`.
_PROCESS_ROW = re.compile(
    rf"(?:[\s|,]*(?!{_QUANTITY})(?:\d+(?:[-/]s?\d+)?|/|N/A|[CGM](?:\+[CG])?)(?=[\s|,]))+"
    r"(?:[\s|,]+(?P<command>[^\s|].*?))??"
    # A bare number after a single space is one of the command's arguments, and not a column.
    rf"(?:[\s|,]+(?:{_QUANTITY}|N/?A|(?<![^\s|,]\s)\d[\d.]*))*[\s|]*"
)
_HOME = re.compile(r"/(?:home\d*|Users)/([\w.@-]+)")
# The kernel chooses these paths, so a host named node1 must not change /sys/devices/system/node/node1.
# Cgroups are the exception, because they are named after users and jobs.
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
        public: Words to keep, even if a user or the host has one of them as its name.
        public_in_paths: More words to keep where they are the name of a file or a folder.
    """
    # A plugin must recognise its own tool in a list of processes, or the card would look busy in a replay.
    tool_names = [tool.name for tool in recording.tools]
    redactor = _Redactor({"root", "localhost", *public, *tool_names}, _device_processes(recording))
    for kind, name in _local_names(environ, recording):
        redactor.placeholder(kind, name)
    for path, text in recording.files.items():
        redactor.by_label(f"{path.rpartition('/')[2]}: {text}")
    tools = deepcopy(recording.tools)
    for call in (call for tool in tools for call in tool.calls):
        call.stdout, call.stderr = redactor.output(call.stdout), redactor.output(call.stderr)
    for name in _HOME.findall(repr(recording)):
        redactor.placeholder("user", name)

    # Every secret is known by now, so replace them where they occur without a label too.
    hide, hide_all = redactor.replacer("user", "host", "serial"), redactor.replacer(*_LABELS)

    def hide_path(path: str) -> str:
        return path if _SYSTEM_PATH.match(path) else hide(path)

    recording = _rewritten(
        dataclasses.replace(recording, tools=tools, found=_map_strings(recording.found, hide_all)),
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


def _local_names(environ: Mapping[str, str], recording: Recording) -> Iterator[tuple[str, str]]:
    """Yield the kind and the name of this host, and of each user who may appear in the recording."""
    for host in (socket.gethostname(), environ.get("HOSTNAME", "")):
        yield from (("host", host), ("host", host.partition(".")[0]))
    yield from (("user", environ.get(variable, "")) for variable in ("USER", "LOGNAME", "SUDO_USER"))
    yield "user", psutil.Process().username()
    # People's accounts start at uid 1000, and 65534 is `nobody`.
    yield from (("user", entry.pw_name) for entry in pwd.getpwall() if 1000 <= entry.pw_uid < 65534)
    yield from (("user", process["username"] or "") for process in _device_processes(recording))


def _device_processes(recording: Recording) -> list[dict[str, Any]]:
    """Return the user and command of each process on a device, as far as this host can see it."""
    processes = []
    for pid in {pid for device in recording.found["devices"] for pid in device["pids"]}:
        with suppress(psutil.Error, ValueError, OverflowError):
            processes.append(psutil.Process(pid).as_dict(["pid", "username", "cmdline", "exe", "name"]))
    return processes


def _without_other_mounts(path: str, text: str) -> str:
    """Return a file's text, but of a mount table only the cgroup lines.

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


class _Redactor:
    """Finds secrets in text, and remembers the placeholder of each."""

    def __init__(self, public: Collection[str], processes: list[dict[str, Any]]) -> None:
        self._public, self._processes = public, processes
        self._placeholders: dict[str, dict[str, str]] = {kind: {} for kind in _LABELS}
        self._numbers = {kind: count(1) for kind in _LABELS}

    def placeholder(self, kind: str, secret: str) -> str:
        """Return a secret's placeholder, such as `user1`, or the value itself if it needs no hiding."""
        known = self._placeholders[kind]
        if secret in self._public or _UNKNOWN.fullmatch(secret) or secret in known.values():
            return secret
        # Replacing a user named 1000 would also replace every reading of 1000.
        if kind != "serial" and secret.isdecimal():
            return secret
        if secret not in known:
            number = next(self._numbers[kind])
            if kind == "serial":
                known[secret] = _same_shape(secret, number)
            elif kind == "command" and (program := _system_program(secret)):
                known[secret] = program
            else:
                known[secret] = f"{kind}{number}"
        return known[secret]

    def output(self, text: str) -> str:
        """Replace the secrets in a tool's output that a label, a column heading or a pid reveals."""
        text = self._by_heading(self.by_label(text))
        return "\n".join(map(self._by_pid, text.split("\n")))

    def _by_pid(self, line: str) -> str:
        """Replace a running process's command in a line that has its pid, for tables without headings."""
        for process in self._processes:
            if re.search(rf"\b{process['pid']}\b", line):
                forms = (" ".join(process["cmdline"] or ()), process["exe"], process["name"])
                for command in filter(None, forms):
                    if len(parts := re.split(rf"(?<![\w/]){re.escape(command)}(?!\w)", line)) > 1:
                        line = self.placeholder("command", command).join(parts)
        return line

    def by_label(self, text: str) -> str:
        """Replace secrets in the forms `<label>value</label>`, `"label": "value"` and `label : value`."""
        for kind, label in _LABELS.items():

            def replace(found: re.Match[str], kind: str = kind) -> str:
                if "unique" in found[1].lower() and _UUID.fullmatch(found[2]):
                    # A "Unique ID" of this form is the device's UUID, which a replay needs as its key.
                    return found[0]
                return found[1] + self.placeholder(kind, found[2])

            rest_of_line = (
                r"[^\n]*?(?=[ \t|]*$)" if kind == "command" else r"[^\n|,]*?(?=[ \t]*(?:$|[|,]|  ))"
            )
            for form in (
                rf"(<(?:{label})>\s*)([\s\S]*?)(?=\s*</(?:{label})>)",
                rf'("(?:{label})"\s*:\s*")((?:[^"\\]|\\.)*)',
                rf"((?<![\w\"<])(?:{label})[ \t]*[:=][ \t]*)(\S{rest_of_line})",
            ):
                text = re.sub(form, replace, text, flags=re.I | re.M)
        return text

    def _by_heading(self, text: str) -> str:
        """Replace the commands in tables of processes, and secret columns in CSV and in tables with bars."""
        lines, in_process_table, has_rows = text.split("\n"), False, False
        columns: dict[int, str] = {}
        for number, line in enumerate(lines):
            # A blank line ends a table, unless it comes between the heading and the first row.
            if not line.strip() and has_rows:
                columns, in_process_table, has_rows = {}, False, False
            cells = re.split(r"(\s*[|,]\s*)", line)
            if in_process_table and (row := _PROCESS_ROW.fullmatch(line)):
                # Other text columns next to the command, such as the user, are replaced together with it.
                if command := row["command"]:
                    hidden = self.placeholder("command", command).ljust(len(command))
                    lines[number] = line[: row.start("command")] + hidden + line[row.end("command") :]
                has_rows = True
            elif headed := {
                at: kind for at, cell in enumerate(cells) if (kind := _kind_of_heading(cell.strip()))
            }:
                columns, in_process_table = headed, "command" in headed.values()
            elif _PROCESS_HEADING.fullmatch(line):
                columns, in_process_table = {}, True
            elif columns and len(cells) > max(columns) and not toolkit.is_border(line):
                for at, kind in columns.items():
                    cells[at] = self.placeholder(kind, cells[at].strip()).ljust(len(cells[at]))
                lines[number], has_rows = "".join(cells), True
        return "\n".join(lines)

    def replacer(self, *kinds: str) -> Callable[[str], str]:
        """Return a function that replaces the known secrets of these kinds wherever they are whole words.

        It leaves XML tags and JSON keys alone. It also leaves names of up to two characters and serial
        numbers of up to five, which could match by chance.
        """
        known = {
            " ".join(secret.split()): placeholder
            for kind in kinds
            for secret, placeholder in self._placeholders[kind].items()
            if len(secret) > (5 if kind == "serial" else 2)
        }
        longest_first = sorted(known, key=len, reverse=True)
        secrets = "|".join(r"\s+".join(map(re.escape, each.split())) for each in longest_first) or "(?!)"
        pattern = re.compile(rf'</?\w+|"\w+"\s*:|(?<![A-Za-z0-9])({secrets})(?![A-Za-z0-9])')

        def hide(text: str) -> str:
            text = _HOME.sub(lambda m: m[0].removesuffix(m[1]) + self.placeholder("user", m[1]), text)
            return pattern.sub(lambda m: known[" ".join(m[1].split())] if m[1] else m[0], text)

        return hide


def _kind_of_heading(cell: str) -> str | None:
    """Return the kind of secret that a column with this heading holds, if any."""
    return next((kind for kind, label in _LABELS.items() if re.fullmatch(label, cell, re.I)), None)


def _same_shape(serial: str, number: int) -> str:
    """Return a placeholder with a serial number's length and punctuation: `TPX-4410` becomes `000-0001`."""
    body = serial.removeprefix("0x")
    digits = iter(f"{number:0{sum(map(str.isalnum, body))}}")
    return serial.removesuffix(body) + "".join(next(digits) if each.isalnum() else each for each in body)


def _system_program(command: str) -> str | None:
    """Return the bare program name if a command is a display server or similar, and otherwise None.

    That name stays in the recording, because a plugin needs it to see that the process is not a job.
    """
    program = command.partition(" ")[0].rpartition("/")[2]
    device = toolkit.with_processes(Device(index=0, name=""), [toolkit.Process(1, name=command)])
    return program if device.passive_pids or program.endswith("-mps-server") else None
