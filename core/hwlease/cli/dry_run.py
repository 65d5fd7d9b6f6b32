"""`hwlease run --dry-run`: printing what a job would be given, without leasing or starting anything."""

from __future__ import annotations

import argparse
import json

from hwlease._base.messages import say
from hwlease._base.units import format_cpu_list
from hwlease.engine.pool import Hardware, Request, Service, preview_request


def dry_run(hardware: Hardware, request: Request, args: argparse.Namespace) -> int:
    """Print as JSON the devices, CPUs and variables that the request would get, and return 0."""
    if args.after:
        from hwlease.cli.job_arguments import find_dependencies

        find_dependencies(args.after)  # Refuse an unknown job in `--after`, as a real run would.
    placement, (changes, warnings) = preview_request(Service(hardware), request, args.wait)
    if not args.quiet:
        for warning in warnings:
            say(warning)
    shown = {
        "devices": [device.to_dict() for device in placement.devices],
        "cpus": format_cpu_list(placement.cpus) or None,
        "env": {name: value for name, value in changes.items() if value is not None},
        "unset": [name for name, value in changes.items() if value is None and name != "HWLEASE_ID"],
    }
    print(json.dumps(shown, indent=1))
    return 0
