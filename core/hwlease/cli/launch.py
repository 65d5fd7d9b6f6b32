"""The main path of `hwlease run`: waiting for a lease, running the job and returning its exit status."""

from __future__ import annotations

import argparse
import os
import signal

from hwlease._base.messages import say
from hwlease._base.signals import exit_by_signal
from hwlease._base.units import format_cpus, format_mib
from hwlease.engine.pool import (
    Hardware,
    Lease,
    Report,
    Request,
    Service,
    find_program,
    run_in_foreground,
    write_report,
)
from hwlease.errors import CommandError, UsageError


def launch(hardware: Hardware, request: Request, args: argparse.Namespace) -> int:
    """Wait for a lease, run the job on it, and return the job's exit status."""
    report_file = None if args.report is None else _check_report_path(args.report)

    def on_wait(reason: str) -> None:
        say(f"waiting: {reason}")

    def on_start(warnings: list[str]) -> None:
        if not args.quiet:
            for line in (_describe_grant(lease), *warnings):
                say(line)

    try:
        # A misspelled command should fail now, and not after hours in the queue.
        find_program(args.command, hardware.environ)
        lease = Service(hardware, command=args.command).acquire(
            request, args.wait, None if args.quiet else on_wait
        )
        report = run_in_foreground(
            lease,
            args.command,
            grace_s=args.grace,
            report_file=report_file,
            quiet=args.quiet,
            on_start=on_start,
        )
    except CommandError as error:
        if report_file:
            write_report(report_file, Report(command=args.command, exit_code=error.exit_code, name=args.name))
        raise
    # A shell breaks out of a loop on Ctrl-C only if its child died of SIGINT, so die as the job did.
    if report.signal == signal.SIGINT and report.ended == "exit":
        exit_by_signal(signal.SIGINT)
    return report.exit_code


def _check_report_path(path: str) -> str:
    """Return the absolute path for the report, or raise `UsageError` if it cannot be written there.

    This runs before the job, so that a mistyped path does not lose the report of a day-long job.
    """
    real = os.path.realpath(path)
    folder, is_device_or_pipe = os.path.dirname(real), os.path.exists(path) and not os.path.isfile(path)
    if os.path.isdir(real) or path.endswith("/"):
        problem = "it is a directory; name a file"
    elif os.path.isfile(path) and any(os.path.samestat(os.stat(path), os.fstat(fd)) for fd in (1, 2)):
        problem = "it is where the job's own output goes; name another file"
    elif os.path.exists(path) and real != os.devnull and os.path.samestat(os.stat(path), os.fstat(1)):
        problem = "stdout is the job's; name a file"
    elif is_device_or_pipe:
        return os.path.abspath(path)
    else:
        try:
            test_file = f"{folder}/.hwlease-{os.getpid()}"
            os.close(os.open(test_file, os.O_WRONLY | os.O_CREAT | os.O_EXCL))
            os.unlink(test_file)
        except OSError as error:
            problem = f"{folder}: {error.strerror}; choose a folder that you can write to"
        else:
            if len(os.fsencode(os.path.basename(real))) <= os.pathconf(folder, "PC_NAME_MAX"):
                return real
            problem = "its name is too long"
    raise UsageError(f"cannot write the report to {path!r}: {problem}")


def _describe_grant(lease: Lease) -> str:
    parts = []
    if devices := lease.devices:
        indices = ",".join(
            f"{d.index}" if d.part is None or d.visible_id.isdigit() else d.key for d in devices
        )
        models = ", ".join(dict.fromkeys(device.name for device in devices))
        noun = "devices" if len(devices) > 1 else "device"
        parts.append(f"{devices[0].backend} {noun} {indices} ({models})")
    if lease.memory_mib:
        parts.append(f"a share of {format_mib(lease.memory_mib)} (not enforced: the job must keep to it)")
    if lease.cpus:
        parts.append(format_cpus(lease.cpus))
    return f"lease {lease.id}: {', '.join(parts) or 'no devices'}"
