"""What tables call a job."""

from __future__ import annotations

import shlex
from collections.abc import Sequence

from hwlease._base.messages import shortened


def job_label(name: str | None, command: Sequence[str]) -> str:
    """Return a short label for a job: its name if it has one, and otherwise its command."""
    return shortened(name or shlex.join(command), 40)
