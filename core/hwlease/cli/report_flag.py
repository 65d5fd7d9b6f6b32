"""Checking the path of `run --report`, and making sure that no earlier run's report stays there."""

from __future__ import annotations

import argparse
import os
import signal
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

import attrs

from hwlease._base.files import absolute
from hwlease.engine.pool import Report, holds_other_data, read_report, replace_earlier_report, write_report
from hwlease.errors import CommandError, Error, Shortage, UsageError

_UNFINISHED = "unfinished"


@contextmanager
def guard_report(args: argparse.Namespace) -> Iterator[None]:
    """Make `args.report` absolute, and keep an earlier run's report from passing for this run's.

    An earlier report is replaced at once by a report that says `unfinished`. Otherwise a power failure during
    this run would leave the earlier run's success in the file. If the `with` block raises before the job
    starts, the report gets the error's exit status.

    Raises:
        UsageError: The report cannot be written to that path.
    """
    began = time.monotonic()

    def unstarted(exit_code: int) -> Report:
        waited_s = round(time.monotonic() - began, 3)
        return Report(command=args.command, exit_code=exit_code, name=args.name, waited_s=waited_s)

    unknown = {"waited_s": None, "wall_s": None}
    replace_earlier_report(args.report, unstarted(Error.exit_code), ended=_UNFINISHED, **unknown)
    try:
        args.report = _check_report_path(args.report)
        yield
    except (CommandError, Shortage) as error:
        # If descriptors have run out, writing the report fails too. The user must still see the first error.
        with suppress(OSError):
            write_report(args.report, unstarted(error.exit_code))
        raise
    except (Error, KeyboardInterrupt) as error:
        from hwlease.engine.pool import Stopped

        if (read_report(args.report) or {}).get("ended") == _UNFINISHED:
            exit_code = error.exit_code if isinstance(error, Error) else 128 + signal.SIGINT
            report = unstarted(exit_code)
            if isinstance(error, Stopped):
                report = attrs.evolve(report, stopped_by=error.stopped_by, stop_reason=error.reason)
            replace_earlier_report(args.report, report)
        raise


def report_usage_error(flags: Sequence[str], command: Sequence[str]) -> None:
    """Replace the earlier report that `--report` names, in a run whose flags cannot be parsed."""
    path = None
    for flag, following in zip(flags, [*flags[1:], None], strict=False):
        name, equals, value = flag.partition("=")
        if name == "--report":
            path = value if equals else following
    if path and "--dry-run" not in flags:
        replace_earlier_report(path, Report(command=tuple(command), exit_code=UsageError.exit_code))


def _check_report_path(path: str) -> str:
    """Return the absolute path for the report, or raise `UsageError` if it cannot be written there.

    This runs before the job, so that a mistyped path does not lose the report of a day-long job.
    """
    real = absolute(path, follow_links=True)
    folder, is_device_or_pipe = os.path.dirname(real), os.path.exists(path) and not os.path.isfile(path)
    if os.path.isdir(real) or path.endswith("/"):
        problem = "it is a directory; name a file"
    elif os.path.isfile(path) and any(os.path.samestat(os.stat(path), os.fstat(fd)) for fd in (1, 2)):
        problem = "it is where the job's own output goes; name another file"
    elif os.path.exists(path) and real != os.devnull and os.path.samestat(os.stat(path), os.fstat(1)):
        problem = "stdout is the job's; name a file"
    elif holds_other_data(path):
        problem = "the file there is not a report of hwlease's; name another file, or remove that one"
    elif is_device_or_pipe:
        return os.path.abspath(path)
    else:
        try:
            test_file = f"{folder}/.hwlease-{os.urandom(6).hex()}"
            os.close(os.open(test_file, os.O_WRONLY | os.O_CREAT | os.O_EXCL))
            os.unlink(test_file)
        except OSError as error:
            problem = f"{folder}: {error.strerror}; choose a folder that you can write to"
        else:
            if len(os.fsencode(os.path.basename(real))) <= os.pathconf(folder, "PC_NAME_MAX"):
                return real
            problem = "its name is too long"
    raise UsageError(f"cannot write the report to {path!r}: {problem}")
