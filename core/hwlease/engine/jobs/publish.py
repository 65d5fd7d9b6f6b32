"""Publishing a finished job's report: in the report file, in the history, and on stderr."""

from __future__ import annotations

from hwlease._base.messages import say
from hwlease.engine.jobs import history
from hwlease.engine.jobs.report import Report, closing_line
from hwlease.engine.jobs.report_file import write_report
from hwlease.engine.jobs.spec import JobSpec


def publish(spec: JobSpec, report: Report) -> None:
    """Publish a report. A file that cannot be written costs a message, and does not fail the job."""
    # Both files are written before anything is printed, since the terminal may be gone or paused.
    problems = []
    if spec.report_file:
        try:
            write_report(spec.report_file, report)
        except OSError as error:
            problems.append(f"cannot write the report to {spec.report_file}: {error.strerror}")
    if spec.history_file and report.ended != "not_started":
        try:
            history.append(spec.history_file, report)
        except OSError as error:
            if not spec.quiet:
                advice = "HWLEASE_HISTORY names another file, or is `off`"
                problems.append(f"cannot add to {spec.history_file}: {error.strerror}; {advice}")
    for problem in problems:
        say(problem)
    if not spec.quiet and report.ended != "not_started":
        say(closing_line(report))
