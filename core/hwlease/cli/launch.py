"""`hwlease run`, from the request to the job's exit status."""

from __future__ import annotations

import argparse
import os
import signal

from hwlease._base import waits
from hwlease._base.units import format_cpus, format_mib
from hwlease.cli.main import exit_by_signal
from hwlease.engine.jobs.ending import let_go_of_streams, say
from hwlease.engine.jobs.job_fds import JobFds
from hwlease.engine.jobs.launcher import Launcher
from hwlease.engine.jobs.report import Report, write_report
from hwlease.engine.jobs.spec import find_program
from hwlease.engine.placement.request import Request
from hwlease.engine.pool.lease import Lease
from hwlease.engine.pool.service import Service
from hwlease.engine.queue.acquisition import Blocked
from hwlease.errors import CommandError, UsageError
from hwlease.framework.probe import ThriftyForker


def launch(service: Service, forker: ThriftyForker, request: Request, args: argparse.Namespace) -> int:
    report_file = None if args.report is None else _writable(args.report)

    def on_wait(blocked: Blocked) -> None:
        forker.stop_keeping()  # an open driver would stand in the way of a reset
        if not args.quiet:
            say(f"waiting: {blocked.explanation}")

    try:
        find_program(args.command, service.environ)
        lease = waits.run(service.acquiring(request, args.wait, on_wait))
        report = _run_on(lease, forker, args, report_file)
    except CommandError as error:
        if report_file:
            write_report(report_file, Report(command=args.command, exit_code=error.exit_code, name=args.name))
        raise
    if report.signal == signal.SIGINT and report.ended == "exit":
        exit_by_signal(signal.SIGINT)
    return report.exit_code


def _run_on(lease: Lease, forker: ThriftyForker, args: argparse.Namespace, report_file: str | None) -> Report:
    try:
        spec = lease._spec(args.command, os.environ, grace=args.grace)
        for line in () if args.quiet else (_granted(lease), *lease.warnings):
            say(line)
    except BaseException:
        lease.release()
        raise
    # From here only the supervisors know when the job is gone, and so when the lease may end.
    spec = spec._replace(report_file=report_file, quiet=args.quiet)
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # a keeper that is just starting dies of it in silence
    launcher = Launcher(forker)
    files = JobFds([os.dup(fd) for fd in (0, 1, 2, *lease._held_grant.fds)], has_owner=False)
    let_go_of_streams()
    report = launcher.supervise(spec, files, lease.release)
    launcher.confirm_report()
    launcher.dismiss_keeper()
    return report


def _writable(path: str) -> str:
    """Checked now, so that a typing error does not cost a day's report."""
    real = os.path.realpath(path)
    folder, special = os.path.dirname(real), os.path.exists(path) and not os.path.isfile(path)
    if os.path.isdir(real) or path.endswith("/"):
        problem = "it is a directory; name a file"
    elif os.path.isfile(path) and any(os.path.samestat(os.stat(path), os.fstat(fd)) for fd in (1, 2)):
        problem = "it is where the job's own output goes; name another file"
    elif os.path.exists(path) and real != os.devnull and os.path.samestat(os.stat(path), os.fstat(1)):
        problem = "stdout is the job's; name a file"
    elif special:
        return os.path.abspath(path)
    else:
        try:
            draft = f"{folder}/.hwlease-{os.getpid()}"
            os.close(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL))
            os.unlink(draft)
        except OSError as error:
            problem = f"{folder}: {error.strerror}; choose a folder that you can write to"
        else:
            if len(os.fsencode(os.path.basename(real))) <= os.pathconf(folder, "PC_NAME_MAX"):
                return real
            problem = "its name is too long"
    raise UsageError(f"cannot write the report to {path!r}: {problem}")


def _granted(lease: Lease) -> str:
    parts = []
    if devices := lease.devices:
        indices = ",".join(
            f"{d.index}" if d.part is None or d.visible_id.isdigit() else d.key for d in devices
        )
        models = ", ".join(dict.fromkeys(device.name for device in devices))
        parts.append(f"{devices[0].backend} device{'s' * (len(devices) > 1)} {indices} ({models})")
    if lease.memory_mib:
        parts.append(f"a share of {format_mib(lease.memory_mib)} (not enforced: the job must keep to it)")
    if lease.cpus:
        parts.append(format_cpus(lease.cpus))
    return f"lease {lease.id}: {', '.join(parts) or 'no devices'}"
