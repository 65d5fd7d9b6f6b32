"""Show what each plugin found, or why not and what to do about it."""

from __future__ import annotations

import argparse
import json

from hwlease.engine.pool import Hardware, Service
from hwlease.features.recording import diagnosis

EXAMPLE = """\
hwlease doctor
hwlease doctor --record recording"""

_REVIEW_ADVICE = (
    "User names, host names, commands and serial numbers were replaced where they could be recognised; "
    "UUIDs, PCI addresses and pids were not. Look the files over before you send them."
)
_DOES_NOT_REPLAY = (
    "A replay finds other devices. That happens if only a vendor's library answers, or if a plugin reads "
    "without `host`. The recording is still worth sending, since it lists what was found here."
)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.add_argument("--record", metavar="DIR", help="save what the plugins read, for a bug report")


def execute(args: argparse.Namespace) -> int:
    if args.record is not None:
        from hwlease.features.recording import recorder

        recorder.require_unused(args.record)
    hardware = Hardware(single_threaded=True)
    inventory, findings = diagnosis.diagnose(Service(hardware))
    if args.record is not None:
        replays = recorder.record(hardware.plugins, hardware.forker, inventory, args.record)
        findings["recording"] = {"path": args.record, "replays": replays}
        findings["advice"].append(f"Recorded in {args.record}. {_REVIEW_ADVICE}")
        if replays is False:
            findings["advice"].append(_DOES_NOT_REPLAY)
    if args.json:
        print(json.dumps(findings, indent=1))
    else:
        diagnosis.draw(inventory, findings)
    return 0
