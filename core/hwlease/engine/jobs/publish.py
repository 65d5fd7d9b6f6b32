"""Publishing a finished job's report: in the report file, in the history, and on stderr."""

from __future__ import annotations

import os
import select
from collections.abc import Sequence
from contextlib import suppress

from hwlease._base.messages import printable
from hwlease.engine.jobs import history
from hwlease.engine.jobs.report import Report, closing_line
from hwlease.engine.jobs.report_file import write_report
from hwlease.engine.jobs.spec import JobSpec

_STALLED_AFTER_MS = 1000


def publish(spec: JobSpec, report: Report, closing_words: Sequence[str] = ()) -> str | None:
    """Publish a report. If a file cannot be written, print a message, and do not fail the job.

    `closing_words` are what the job's watchers add to the closing line.

    Returns:
        The message about a history that could not be written, which is not printed if `spec` is quiet.
    """
    # Both files are written before anything is printed, since the terminal may be gone or paused.
    lines, history_problem = [], None
    if spec.report_file:
        try:
            write_report(spec.report_file, report)
        except OSError as error:
            lines.append(f"cannot write the report to {spec.report_file}: {error.strerror}")
    if spec.history_file and report.ended != "not_started":
        try:
            history.append(spec.history_file, report)
        except OSError as error:
            history_problem = history.describe_problem(spec.history_file, error)
    if not spec.quiet and report.ended != "not_started":
        lines += filter(None, [history_problem, closing_line(report, closing_words)])
    for line in lines:
        say_unless_stalled(line)
    if spec.record_file:
        from hwlease.engine.jobs import job_records

        # Finish the record last, because `hwlease wait` and `logs -f` return as soon as it is finished.
        job_records.finish(spec.record_file, report.to_dict())
    return history_problem


def call_ending_hooks(spec: JobSpec, report: Report) -> None:
    """Call `hwlease_job_ended` for a report that this process has published, if a plugin has that hook."""
    if spec.job_ended_hooks:
        from hwlease.engine.jobs.job_ended import notify_job_ended

        notify_job_ended(spec, report)


def say_unless_stalled(text: str, fd: int = 2) -> None:
    """Print a message as `say` does, but drop it if a full pipe or a paused terminal does not take it."""
    data = f"hwlease: {printable(text)}\n".encode(errors="backslashreplace")
    with suppress(OSError):
        # A pipe that has any room takes PIPE_BUF bytes without blocking.
        while data and takes_output(fd):
            data = data[os.write(fd, data[: select.PIPE_BUF]) :]


def takes_output(fd: int) -> bool:
    """Return whether a stream has room for a message, after giving its reader a second to catch up."""
    poller = select.poll()
    poller.register(fd, select.POLLOUT)
    return bool(poller.poll(_STALLED_AFTER_MS))
