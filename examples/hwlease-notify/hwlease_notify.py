"""A site plugin that passes a line about each finished job to the program in `NOTIFY_COMMAND`.

Install this folder with pip, and try `NOTIFY_COMMAND=notify-send hwlease run -- sleep 3`.
"""

from __future__ import annotations

import os

import hwlease


@hwlease.hookimpl
def hwlease_detect(host: hwlease.Host) -> hwlease.Detection | None:
    """Switch the plugin off for users who have not asked for it."""
    is_wanted = host.environ.get("NOTIFY_COMMAND")
    return hwlease.Detection(priority=100, evidence="NOTIFY_COMMAND is set") if is_wanted else None


@hwlease.hookimpl
def hwlease_job_ended(report: hwlease.Report) -> None:
    # Every launch imports this module, so what only one hook needs is imported in that hook.
    import shlex
    import subprocess

    job = report.name or shlex.join(report.command)
    text = f"{job} ended with status {report.exit_code} after {report.wall_s:.0f} s on {report.host}"
    subprocess.run([*shlex.split(os.environ["NOTIFY_COMMAND"]), text], check=True, timeout=4)
