"""Look after a shared machine: drain devices, and see who used what."""

from __future__ import annotations

import argparse
import math
import os
from datetime import datetime

import hwlease
from hwlease import toolkit
from hwlease_lab import hwlease_detect, lab_folder

EXAMPLE = """\
sudo hwlease lab init
sudo hwlease lab drain 3 --reason 'fan failed'
hwlease lab usage --since 2026-01 --until 2026-02"""

_DEVICE_HELP = "an index, UUID or PCI address, as for `hwlease run --device`"


def configure(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", required=True, title="actions", metavar="ACTION")

    def add_action(name: str, summary: str) -> argparse.ArgumentParser:
        return actions.add_parser(
            name,
            help=summary,
            description=summary,
            formatter_class=parser.formatter_class,
            allow_abbrev=False,
        )

    add_action("init", "make the lab's folder, with its limits.toml (root)")
    drain = add_action("drain", "keep new jobs off devices, even after a reboot (root)")
    drain.add_argument("devices", nargs="+", metavar="DEVICE", help=_DEVICE_HELP)
    drain.add_argument("--reason", default="", metavar="S", help="what `hwlease ls` tells the users")
    undrain = add_action("undrain", "bring drained devices back into use (root)")
    undrain.add_argument("devices", nargs="+", metavar="DEVICE", help=_DEVICE_HELP)
    usage = add_action("usage", "show each user's leases and device-hours")
    for flag, default, meaning in (
        ("--since", -math.inf, "from T ago (30d), or from yesterday, 2026-01 or 2026-01-05"),
        ("--until", math.inf, "up to such a time; a date means the start of its day"),
    ):
        usage.add_argument(flag, type=_parse_time, default=default, metavar="T|DATE", help=meaning)
    forms = usage.add_mutually_exclusive_group()
    for form in ("json", "csv"):
        forms.add_argument(
            f"--{form}", dest="form", action="store_const", const=form, help=f"print {form.upper()}"
        )


def _parse_time(text: str) -> float:
    try:
        return toolkit.parse_since(text, datetime.now())
    except hwlease.UsageError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def execute(args: argparse.Namespace) -> int:
    host = hwlease.Host()
    folder = os.path.abspath(lab_folder(host))
    if args.action != "init" and not hwlease_detect(host):
        raise hwlease.UsageError(f"no lab is set up in {folder}; root must first run `hwlease lab init`")
    # Every user must be able to read what is written here, even if root's umask is 077.
    umask = os.umask(0o022)
    try:
        _act(folder, args)
    finally:
        os.umask(umask)
    return 0


def _act(folder: str, args: argparse.Namespace) -> None:
    # These imports are delayed, because `hwlease --help` imports this module and does not need them.
    from hwlease_lab import draining, init, report, totals

    match args.action:
        case "init":
            init.init(folder)
        case "drain":
            draining.drain(folder, args.devices, args.reason)
        case "undrain":
            draining.undrain(folder, args.devices)
        case "usage":
            report.print_usage(folder, totals.Period(args.since, args.until), args.form or "table")
