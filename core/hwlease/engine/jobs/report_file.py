"""The file that `hwlease run --report` writes."""

from __future__ import annotations

import json
import os

from hwlease._base.files import write_atomically
from hwlease.engine.jobs.report import Report


def write_report(path: str, report: Report) -> None:
    """Write a report to a file, either completely or not at all. Raises OSError."""
    text = json.dumps(report.to_dict(), indent=1) + "\n"
    if os.path.exists(path) and not os.path.isfile(path):
        # A named pipe or a device such as /dev/null is written to, since replacing it would destroy it.
        with open(path, "w") as stream:
            stream.write(text)
    else:
        write_atomically(path, text, sync=True)
