"""List devices, CPUs, sensors and backends."""

from __future__ import annotations

import argparse
import json

from hwlease.engine.pool import Hardware, Service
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
    inventory = service.inventory(ReadOptions(sensors=True, links=args.topology))
    if args.json:
        print(json.dumps(inventory.to_dict(), indent=1))
        return 0

    from hwlease.cli.views import inventory as inventory_view
    from hwlease.cli.views import tables, topology

    if args.topology:
        topology.draw(tables.console(), inventory, service.status(inventory))
    else:
        inventory_view.draw(tables.console(), inventory, service.hardware.plugins)
    return 0
