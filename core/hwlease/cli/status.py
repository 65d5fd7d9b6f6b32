"""Show who holds what, who waits and why, and who uses a device without a lease."""

from __future__ import annotations

import argparse
import json

from hwlease.engine.pool import Hardware, Service
from hwlease.framework.probing import ReadOptions

EXAMPLE = """\
hwlease status
hwlease status --watch"""


def configure(parser: argparse.ArgumentParser) -> None:
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="print JSON")
    form.add_argument("--watch", action="store_true", help="keep a live view on the screen until Ctrl-C")


def execute(args: argparse.Namespace) -> int:
    service = Service(Hardware(single_threaded=True))
    if args.json:
        print(json.dumps(service.status().to_dict(), indent=1))
        return 0

    from hwlease.cli.views import status as status_view
    from hwlease.cli.views import tables

    if args.watch:
        from hwlease.cli.views.live import watch

        watch(tables.console(), service)
    else:
        inventory = service.inventory(ReadOptions())
        tables.console().print(status_view.render(service.status(inventory), inventory))
    return 0
