"""What the last supervisor does once every process of a job is gone."""

from __future__ import annotations

import os
from contextlib import suppress

import attrs

from hwlease._base.units import printable
from hwlease.engine.jobs import history
from hwlease.engine.jobs.report import Ending, Report, closing_line, write_report
from hwlease.engine.jobs.spec import JobSpec

TIME_LIMIT_EXIT = 124
OWN_FAILURE_EXIT = 125


def say(text: str) -> None:
    """Tell the user, if there is still anywhere to say it."""
    with suppress(OSError):
        os.write(2, f"hwlease: {printable(text)}\n".encode(errors="backslashreplace"))


def with_status(report: Report, ended: Ending, status: int | None, **measured: object) -> Report:
    code = OWN_FAILURE_EXIT if status is None else os.waitstatus_to_exitcode(status)
    own_codes = {"time_limit": TIME_LIMIT_EXIT, "keeper_died": OWN_FAILURE_EXIT}
    exit_code = own_codes.get(ended, code if code >= 0 else 128 - code)
    number = -code if code < 0 else None
    return attrs.evolve(report, ended=ended, exit_code=exit_code, signal=number, **measured)  # type: ignore[arg-type]


def publish(spec: JobSpec, report: Report) -> None:
    """Nothing here fails the job. The files come first, since the terminal may be gone or stuck."""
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
            advice = "HWLEASE_HISTORY names another file, or is `off`"
            problems += [f"cannot add to {spec.history_file}: {error.strerror}; {advice}"] * (not spec.quiet)
    for problem in problems:
        say(problem)
    if not spec.quiet and report.ended != "not_started":
        say(closing_line(report))


def let_go_of_streams() -> None:
    """A supervisor's own stdin and stdout may be the job's, whose closing must be seen at the other end."""
    nowhere = os.open(os.devnull, os.O_RDWR)
    os.dup2(nowhere, 0)
    os.dup2(nowhere, 1)
    os.close(nowhere)
