"""Running a job with this process as its launcher, as `hwlease run` does."""

from __future__ import annotations

import os
import signal
import sys
from collections.abc import Callable
from contextlib import closing

from hwlease._base.children import raising_shortage
from hwlease._base.linux import set_command_line
from hwlease.engine.jobs.job_fds import JobFds, detach_stdin_and_stdout
from hwlease.engine.jobs.launcher import Launcher
from hwlease.engine.jobs.publish import call_ending_hooks, takes_output
from hwlease.engine.jobs.report import Report
from hwlease.engine.jobs.spec import JobSpec
from hwlease.engine.pool.lease import Lease


def run_in_foreground(
    lease: Lease,
    command: list[str],
    *,
    grace_s: float | None,
    report_file: str | None,
    quiet: bool,
    on_start: Callable[[list[str]], None],
    prepare: Callable[[JobSpec], JobSpec] | None = None,
) -> Report:
    """Run a job on this process's streams and in its process group, and then release the lease.

    The job is described and started just as by `Lease.spawn`. This process must have one thread, and it
    gives up its stdin, its stdout and its signal handling.

    Args:
        lease: The lease to run the job on.
        command: The program and its arguments.
        grace_s: The time between SIGTERM and SIGKILL, or None for the default.
        report_file: Where to write the report, if anywhere.
        quiet: Whether to leave out the messages about the job's end.
        on_start: Is called with the lease's warnings just before the job starts, unless stderr is stalled.
        prepare: Returns a changed description of the job. A detached job adds its record file this way.

    Raises:
        CommandError: The command cannot be run.
        Shortage: There are not enough processes or descriptors to start the job.
    """
    try:
        spec, warnings = lease._describe_job(command, os.environ, grace=grace_s)
        spec = prepare(spec) if prepare else spec
        if quiet or takes_output(2):
            on_start(warnings)
        if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            # Otherwise a Ctrl-C would make a keeper that is just starting print a traceback.
            signal.signal(signal.SIGINT, signal.SIG_DFL)
        # Remove the job's command from this process's command line, so that `pkill -f train.py` kills the job
        # and not its supervisors.
        if sys.orig_argv[-len(command) :] == command:
            set_command_line(sys.orig_argv[: -len(command)])
        with raising_shortage():
            fds = JobFds([os.dup(fd) for fd in (0, 1, 2)], [os.dup(fd) for fd in lease._held_grant.fds])
            detach_stdin_and_stdout()
            launcher = Launcher(lease._hardware.probes, shares_group=True)
    except BaseException:
        lease.release()
        raise
    # From here on an error must not release the lease, because the job may be running. Only the supervisors
    # know when the job has ended.
    try:
        with closing(launcher):
            spec = spec._replace(report_file=report_file, quiet=quiet)
            report = launcher.supervise(spec, fds, lambda: lease._end(wait=True))
            launcher.confirm_report()
        call_ending_hooks(spec, report)
    finally:
        lease._call_ending_hooks()
    return report
