"""What tables call a job."""

from __future__ import annotations

import shlex
from collections.abc import Sequence

from hwlease._base.messages import shortened


def job_label(name: str | None, command: Sequence[str]) -> str:
    """Return a short label for a job: its name if it has one, and otherwise its command."""
    return shortened(name or _as_written(command), 40)


def _as_written(command: Sequence[str]) -> str:
    """Leave out the shell that runs a line of a batch file, since it is the same for every line."""
    match command:
        case [_, "--norc", "-c", line] | ["/bin/sh", "-c", line]:
            return line
        # A line that has a pipeline is the last argument of a script that checks its stages.
        case [shell, *_, "-c", script, name, line] if name == shell and "HWLEASE_SCRIPT" in script:
            return line
    return shlex.join(command)
