"""The main path of `hwlease run`: waiting for a lease, running the job and returning its exit status."""

from __future__ import annotations

import argparse
import signal
from typing import TYPE_CHECKING

from hwlease._base.messages import say
from hwlease._base.signals import exit_by_signal
from hwlease._base.units import format_cpus, format_share
from hwlease.engine.pool import (
    Hardware,
    Lease,
    Request,
    Service,
    find_program,
    run_in_foreground,
)

if TYPE_CHECKING:
    from hwlease.engine.pool import OwnRecord


def launch(hardware: Hardware, request: Request, args: argparse.Namespace) -> int:
    """Wait for a lease, run the job on it, and return the job's exit status."""

    def on_wait(reason: str) -> None:
        say(f"waiting: {reason}")

    # A misspelled command should fail now, and not after hours in the queue.
    find_program(args.command, hardware.environ)
    needs_parent = args.inside is not None
    service = Service(hardware, command=args.command, flag_values=args.flag_values, needs_parent=needs_parent)
    lease = service.acquire(request, args.wait, None if args.quiet else on_wait)
    return run_job(lease, args)


def run_job(lease: Lease, args: argparse.Namespace, record: OwnRecord | None = None) -> int:
    """Run the job on its lease, and return its exit status. A detached job has a `record`."""

    def on_start(warnings: list[str]) -> None:
        if not args.quiet:
            grant = f"lease {lease.id}: {describe_grant(lease)}"
            # The user may not know of a limit that comes from the site or from an enclosing lease.
            if (args.time_limit is None or args.inside) and (until := lease.until):
                grant += f"; its time limit ends at {until.astimezone():%Y-%m-%d %H:%M}"
            for line in (grant, *warnings):
                say(line)

    report = run_in_foreground(
        lease,
        args.command,
        grace_s=args.grace,
        report_file=args.report,
        quiet=args.quiet,
        on_start=on_start,
        prepare=record.hand_to_supervisors if record else None,
    )
    # A shell breaks out of a loop on Ctrl-C only if its child died of SIGINT, so die of it too.
    if report.signal == signal.SIGINT and report.ended == "exit":
        exit_by_signal(signal.SIGINT)
    return report.exit_code


def describe_grant(lease: Lease) -> str:
    """Return words such as `cuda device 0 (A100), CPUs 0-7`."""
    parts = []
    if devices := lease.devices:
        indices = ",".join(
            f"{d.index}" if d.part is None or d.visible_id.isdigit() else d.key for d in devices
        )
        models = ", ".join(dict.fromkeys(device.name for device in devices))
        noun = "devices" if len(devices) > 1 else "device"
        parts.append(f"{devices[0].backend} {noun} {indices} ({models})")
    if share := format_share(lease.memory_mib, lease.memory_fraction):
        parts.append(f"a share of {share} (not enforced by the driver: the job must keep to it)")
    if lease.cpus:
        parts.append(format_cpus(lease.cpus))
    return ", ".join(parts) or "no devices"
