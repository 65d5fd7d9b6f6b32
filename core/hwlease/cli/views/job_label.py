"""A job's command, as tables show it."""

from __future__ import annotations

import re
import shlex
from collections.abc import Sequence

_PLAIN = re.compile(r"(?:[\w@%+=:,./-]|\{\w+(?:[.-]\w+)*\})+")


def as_written(command: Sequence[str]) -> str:
    """Return a command as its user wrote it. For a line of a batch file, that leaves out the shell."""
    match command:
        case [_, "--norc", "-c", line] | ["/bin/sh", "-c", line]:
            return line
        # `hwlease batch` runs a line that has a pipeline through a wrapper script, and passes the original
        # line as the last argument.
        case [shell, *_, "-c", script, name, line] if name == shell and "HWLEASE_SCRIPT" in script:
            return line
    # `shlex.join` would also quote a placeholder such as `{lr}`, and letters outside ASCII.
    return " ".join(word if _PLAIN.fullmatch(word) else shlex.quote(word) for word in command)
