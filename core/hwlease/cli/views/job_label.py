"""A job's command, as tables show it."""

from __future__ import annotations

import re
import shlex
from collections.abc import Sequence

_PLAIN = re.compile(r"(?:[\w@%+=:,./-]|\{\w+(?:[.-]\w+)*\})+")
WRAPPER_SCRIPT = 'eval "${HWLEASE_SCRIPT-$1}"'
"""The script with which `hwlease batch` runs a line that it has rewritten into HWLEASE_SCRIPT."""


def as_written(command: Sequence[str]) -> str:
    """Return a command as its user wrote it. For a line of a batch file, that leaves out the shell."""
    match command:
        case [_, "--norc", "-c", line] | ["/bin/sh", "-c", line]:
            return line
    # `hwlease batch` replaces a line that has a pipeline with a wrapper script, which is followed by the
    # shell's `$0` and the original line.
    if WRAPPER_SCRIPT in command[:-2]:
        at = command.index(WRAPPER_SCRIPT)
        name, line, *arguments = command[at + 1 :]
        return as_written([*command[:at], line, *([name, *arguments] if arguments else [])])
    # `shlex.join` would also quote a placeholder such as `{lr}`, and letters outside ASCII.
    return " ".join(word if _PLAIN.fullmatch(word) else shlex.quote(word) for word in command)
