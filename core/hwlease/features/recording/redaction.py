"""Replacing user names, host names, commands and serial numbers, consistently and so that tables parse.

It goes by labels and headings rather than by any plugin's parser, which may be the very thing that is broken.
"""

from __future__ import annotations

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
from hwlease.records import Device
from hwlease.testing.recording import Recording

_LABELS = {
    "serial": r"(?:\w+[ _])?serial(?:[ _]?(?:number|no))?|S/?N|barcode|pdi|\w*guid|[NV]?Die ID|unique[ _]?id",
    "command": r"(?:process|proc)[ _]?name|command(?:[ _]line)?|cmd(?:line)?",
    "user": r"user(?:[ _]?name)?",
    "host": r"host[ _]?name",
}
_UNKNOWN = re.compile(r"(?i)\W*(N/?A|none|null|unknown|not \w+|(0x)?0*)\W*")
_UUID = re.compile(r"(0x)?[0-9a-f]{15,16}", re.I)
_PROCESS_HEADING = re.compile(r"\D*\bPID\b\D*\b(name|process|process_name|command|cmd)\b\D*", re.I)
# Numbers and types, the command, and then amounts of memory or more numbers.
_PROCESS_ROW = re.compile(
    r"([\s|]*(?:(?:\d+(?:[-/]s?\d+)?|N/A|[CGM](?:\+[CG])?)[\s|,]+){2,})"
    r"([^\s|].*?)((?:[\s|,]+(?:\d+ ?(?:[KMG]i?B)?|N/?A))*[\s|]*)"
)
_HOME = re.compile(r"/(?:home\d*|Users)/([\w.@-]+)")
_SYSTEM_PATH = re.compile(r"/(dev|proc|sys)(?!/fs/cgroup)(/|$)")


def redacted(recording: Recording, environ: Mapping[str, str], public: Collection[str]) -> Recording:
    """`public` are words that stay, even as someone's name."""
    redactor = _Redactor({"root", "localhost", *public}, _running(recording))
    for kind, name in _local_names(environ, recording):
        redactor.stand_in(kind, name)
    for path, text in recording.files.items():
        redactor.by_label(f"{path.rpartition('/')[2]}: {text}")
    tools = deepcopy(recording.tools)
    for call in (call for tool in tools for call in tool.calls):
        call.stdout, call.stderr = redactor.output(call.stdout), redactor.output(call.stderr)
    for name in _HOME.findall(repr(recording)):
        redactor.stand_in("user", name)

    # Now that every secret is known, wherever else it occurs.
    hide, hide_all = redactor.hider("user", "host", "serial"), redactor.hider(*_LABELS)

    def hide_path(path: str) -> str:
        return path if _SYSTEM_PATH.match(path) else hide(path)

    for tool in tools:
        tool.folder = tool.folder and hide_path(tool.folder)
        for call in tool.calls:
            call.arguments = list(map(hide, call.arguments))
            call.stdout, call.stderr = hide(call.stdout), hide(call.stderr)
    return Recording(
        versions=recording.versions,
        found=_each_text(recording.found, hide_all),
        variables=_each_text(recording.variables, hide),
        tools=tools,
        files={hide_path(path): hide(_needed(path, text)) for path, text in recording.files.items()},
        denied=list(map(hide_path, recording.denied)),
        folders={
            hide_path(path): [hide_path(f"{path}/{name}").rpartition("/")[2] for name in names]
            for path, names in recording.folders.items()
        },
        links={hide_path(path): hide_path(target) for path, target in recording.links.items()},
    )


def _local_names(environ: Mapping[str, str], recording: Recording) -> Iterator[tuple[str, str]]:
    for host in (socket.gethostname(), environ.get("HOSTNAME", "")):
        yield from (("host", host), ("host", host.partition(".")[0]))
    yield from (("user", environ.get(variable, "")) for variable in ("USER", "LOGNAME", "SUDO_USER"))
    yield "user", psutil.Process().username()
    yield from (("user", entry.pw_name) for entry in pwd.getpwall() if 1000 <= entry.pw_uid < 65534)
    yield from (("user", process["username"] or "") for process in _running(recording))


def _running(recording: Recording) -> list[dict[str, Any]]:
    """What this host knows of the devices' processes."""
    processes = []
    for pid in {pid for device in recording.found["devices"] for pid in device["pids"]}:
        with suppress(psutil.Error, ValueError, OverflowError):
            processes.append(psutil.Process(pid).as_dict(["pid", "username", "cmdline", "exe", "name"]))
    return processes


def _needed(path: str, text: str) -> str:
    """A table of mounts names servers and projects, and plugins read it only for the cgroups."""
    if path.startswith("/proc/") and path.endswith(("/mounts", "/mountinfo")):
        return "\n".join(line for line in text.splitlines() if re.search(r" (cgroup2?|cpuset) ", line))
    return text


def _each_text(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {key: _each_text(each, change) for key, each in value.items()}
    if isinstance(value, list):
        return [_each_text(each, change) for each in value]
    return change(value) if isinstance(value, str) else value


class _Redactor:
    def __init__(self, public: Collection[str], running: list[dict[str, Any]]) -> None:
        self._public, self._running = public, running
        self._stand_ins: dict[str, dict[str, str]] = {kind: {} for kind in _LABELS}
        self._numbers = {kind: count(1) for kind in _LABELS}

    def stand_in(self, kind: str, secret: str) -> str:
        known = self._stand_ins[kind]
        if secret in self._public or _UNKNOWN.fullmatch(secret) or secret in known.values():
            return secret
        if kind != "serial" and secret.isdecimal():  # could be any reading
            return secret
        if secret not in known:
            number = next(self._numbers[kind])
            if kind == "serial":
                known[secret] = _same_shape(secret, number)
            else:
                known[secret] = (kind == "command" and _system_program(secret)) or f"{kind}{number}"
        return known[secret]

    def output(self, text: str) -> str:
        return "\n".join(map(self._by_pid, self._by_heading(self.by_label(text)).split("\n")))

    def _by_pid(self, line: str) -> str:
        """For rows that have no heading."""
        for process in self._running:
            if re.search(rf"\b{process['pid']}\b", line):
                forms = (" ".join(process["cmdline"] or ()), process["exe"], process["name"])
                for command in filter(None, forms):
                    if len(parts := re.split(rf"(?<![\w/]){re.escape(command)}(?!\w)", line)) > 1:
                        line = self.stand_in("command", command).join(parts)
        return line

    def by_label(self, text: str) -> str:
        """`<label>value</label>`, `"label": "value"` and `label : value`."""
        for kind, label in _LABELS.items():

            def swap(found: re.Match[str], kind: str = kind) -> str:
                if "unique" in found[1].lower() and _UUID.fullmatch(found[2]):
                    return found[0]  # the device's key
                return found[1] + self.stand_in(kind, found[2])

            rest_of_line = (
                r"[^\n]*?(?=[ \t|]*$)" if kind == "command" else r"[^\n|,]*?(?=[ \t]*(?:$|[|,]|  ))"
            )
            for form in (
                rf"(<(?:{label})>\s*)([\s\S]*?)(?=\s*</(?:{label})>)",
                rf'("(?:{label})"\s*:\s*")((?:[^"\\]|\\.)*)',
                rf"((?<![\w\"<])(?:{label})[ \t]*[:=][ \t]*)(\S{rest_of_line})",
            ):
                text = re.sub(form, swap, text, flags=re.I | re.M)
        return text

    def _by_heading(self, text: str) -> str:
        """The rows below a heading of processes, and the columns of CSV and of tables drawn with bars."""
        lines, processes, rows = text.split("\n"), False, 0
        columns: dict[int, str] = {}
        for number, line in enumerate(lines):
            if not line.strip() and rows:
                columns, processes, rows = {}, False, 0
            cells = re.split(r"(\s*[|,]\s*)", line)
            if processes and (row := _PROCESS_ROW.fullmatch(line)):
                # Columns that are not numbers, such as the user's, go with the command.
                lines[number], rows = row[1] + self.stand_in("command", row[2]).ljust(len(row[2])) + row[3], 1
            elif headed := {at: kind for at, cell in enumerate(cells) if (kind := _heading(cell.strip()))}:
                columns, processes = headed, "command" in headed.values()
            elif _PROCESS_HEADING.fullmatch(line):
                columns, processes = {}, True
            elif columns and len(cells) > max(columns) and not toolkit.is_border(line):
                for at, kind in columns.items():
                    cells[at] = self.stand_in(kind, cells[at].strip()).ljust(len(cells[at]))
                lines[number], rows = "".join(cells), 1
        return "\n".join(lines)

    def hider(self, *kinds: str) -> Callable[[str], str]:
        """Replaces known secrets as whole words, but for tags, JSON keys and words of two letters."""
        known = {
            " ".join(secret.split()): stand_in
            for kind in kinds
            for secret, stand_in in self._stand_ins[kind].items()
            if len(secret) > (5 if kind == "serial" else 2)
        }
        longest_first = sorted(known, key=len, reverse=True)
        secrets = "|".join(r"\s+".join(map(re.escape, each.split())) for each in longest_first) or "(?!)"
        pattern = re.compile(rf'</?\w+|"\w+"\s*:|(?<![A-Za-z0-9])({secrets})(?![A-Za-z0-9])')

        def hide(text: str) -> str:
            text = _HOME.sub(lambda m: m[0].removesuffix(m[1]) + self.stand_in("user", m[1]), text)
            return pattern.sub(lambda m: known[" ".join(m[1].split())] if m[1] else m[0], text)

        return hide


def _heading(cell: str) -> str | None:
    return next((kind for kind, label in _LABELS.items() if re.fullmatch(label, cell, re.I)), None)


def _same_shape(serial: str, number: int) -> str:
    """Digits for its letters and digits, with `number` at the end."""
    body = serial.removeprefix("0x")
    digits = iter(f"{number:0{sum(map(str.isalnum, body))}}")
    return serial.removesuffix(body) + "".join(next(digits) if each.isalnum() else each for each in body)


def _system_program(command: str) -> str | None:
    """The bare name of a display server or the like, since by that a plugin knows that it is no job."""
    program = command.partition(" ")[0].rpartition("/")[2]
    device = toolkit.with_processes(Device(index=0, name=""), [toolkit.Process(1, name=command)])
    return program if device.passive_pids or program.endswith("-mps-server") else None
