"""Finding the users, hosts, commands and serial numbers in text, and replacing them with placeholders.

This module calls each such value a *secret*. A secret gets the same placeholder everywhere, and tables keep
their columns so that they still parse. Secrets are found by their labels and column headings. A plugin's
parser is not used for that, because the bug that is being reported may be in that parser.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Collection
from itertools import count
from typing import Any

from hwlease import toolkit
from hwlease.records import Device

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
HOME_FOLDER = re.compile(r"/(?:home\d*|Users)/([\w.@-]+)")


class SecretRedactor:
    """Finds secrets in text, and remembers the placeholder of each.

    Args:
        public: Words that are never replaced.
        processes: The pid, command line, program and name of each process on a device, as psutil gives them.
    """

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

        The function leaves XML tags and JSON keys alone. It also skips names of up to two characters and
        serial numbers of up to five, because such short text could match by chance.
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
            text = HOME_FOLDER.sub(lambda m: m[0].removesuffix(m[1]) + self.placeholder("user", m[1]), text)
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

    The program's name stays in the recording. Without `Xorg`, say, a replay would take the display server for
    a job, and show the card as busy.
    """
    program = command.partition(" ")[0].rpartition("/")[2]
    device = toolkit.with_processes(Device(index=0, name=""), [toolkit.Process(1, name=command)])
    return program if device.passive_pids or program.endswith("-mps-server") else None
