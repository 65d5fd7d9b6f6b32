"""`hwlease run --dry-run`."""

from __future__ import annotations

import json

from hwlease._base.units import format_cpu_list
from hwlease.engine.jobs.ending import say
from hwlease.engine.placement.request import Request
from hwlease.engine.pool.preview import preview
from hwlease.engine.pool.service import Service


def dry_run(service: Service, request: Request, quiet: bool) -> int:
    placement, changes, remarks = preview(service, request)
    for remark in () if quiet else remarks:
        say(remark)
    shown = {
        "devices": [device.to_dict() for device in placement.devices],
        "cpus": format_cpu_list(placement.cpus) or None,
        "env": {name: value for name, value in changes.items() if value is not None},
        "unset": [name for name, value in changes.items() if value is None and name != "HWLEASE_ID"],
    }
    print(json.dumps(shown, indent=1))
    return 0
