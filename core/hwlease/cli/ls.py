"""List devices, CPUs, sensors and backends."""

from __future__ import annotations

import argparse
import json
from collections.abc import Sequence
from typing import Any

from hwlease.cli.views.holders import holders_of
from hwlease.engine.pool import Hardware, HeldLease, Service
from hwlease.framework.inventory import Inventory
from hwlease.framework.probing import ReadOptions

EXAMPLE = """\
hwlease ls
hwlease ls --topology"""


def configure(parser: argparse.ArgumentParser) -> None:
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="print JSON")
    form.add_argument(
        "--topology", action="store_true", help="draw packages, nodes, cores, devices and links"
    )


def execute(args: argparse.Namespace) -> int:
    service = Service(Hardware(single_threaded=True))
    inventory = service.inventory(ReadOptions(sensors=True, links=args.topology or args.json))
    is_any_leased = any(device.state in ("leased", "shared") for device in inventory.devices)
    leases = service.status(inventory).leases if is_any_leased and not args.topology else ()
    if args.json:
        print(json.dumps(_to_json(inventory, leases), indent=1))
        return 0

    from hwlease.cli.views import inventory as inventory_view
    from hwlease.cli.views import tables, topology

    if args.topology:
        topology.draw(tables.console(), inventory, service.status(inventory))
    else:
        inventory_view.draw(tables.console(), inventory, leases, service.hardware.plugins)
    return 0


def _to_json(inventory: Inventory, leases: Sequence[HeldLease]) -> dict[str, Any]:
    shown = inventory.to_dict()
    for fields, device in zip(shown["devices"], inventory.devices, strict=True):
        fields["held_by"] = [
            {"id": lease.id, "name": lease.name, "user": lease.user, "pid": lease.pid}
            for lease in holders_of(device, leases)
        ]
    return shown
