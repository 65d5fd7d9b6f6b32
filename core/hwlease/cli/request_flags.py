"""The flags that describe a request, shared by `run`, `batch` and `reserve`."""

from __future__ import annotations

import argparse

from hwlease._base.units import parse_duration, split_list
from hwlease.engine.pool import Request, make_request
from hwlease.errors import UsageError


def duration(text: str) -> float:
    """Parse a flag's value as a duration, and return it in seconds."""
    try:
        return parse_duration(text)
    except UsageError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def count(text: str) -> int:
    """Parse a flag's value as a whole number of at most nine digits."""
    match split_list(text):
        case [digits] if digits.isdecimal() and len(digits) < 10:
            return int(digits)
    raise argparse.ArgumentTypeError(f"{text!r:.80} is not a count; write a whole number, such as `2`")


def _device_count(text: str) -> int:
    entries = split_list(text)
    if len(entries) > 1 and all(map(str.isdecimal, entries)):
        raise argparse.ArgumentTypeError(
            f"{text!r:.80} is a list; write a count, such as `2`, or name the devices with --device"
        )
    return count(text)


def _cpus(text: str) -> int | str:
    match split_list(text.lower()):
        case ["auto"]:
            return "auto"
        case [digits] if digits.isdecimal():
            return count(digits)
    raise argparse.ArgumentTypeError(
        f"{text!r:.80} is not a number of CPUs; write one such as `8`, or `auto`"
    )


def add_request_flags(parser: argparse.ArgumentParser) -> None:
    """Add the flags that say what to lease, and how to run a job on it."""
    add = add_resource_flags(parser).add_argument
    add("--in", dest="inside", metavar="JOB", help="draw from this reservation or lease of yours")
    add("--time-limit", type=duration, metavar="T", help="stop a job after T: 90s, 15m, 1h30m, 01:30:00")
    add("--grace", type=duration, metavar="T", help="from SIGTERM to SIGKILL (default 60s)")
    add("--name", metavar="S", help="a name for `status`, `stop` and `history`")


def add_resource_flags(parser: argparse.ArgumentParser) -> argparse._ArgumentGroup:
    """Add only the flags that say what to lease, and return their group."""
    group = parser.add_argument_group("request")
    add = group.add_argument
    add("-n", dest="devices", type=_device_count, metavar="N", help="devices (default 1; 0 with only --cpus)")
    add("--backend", metavar="NAME", help="take them from this vendor (default: $HWLEASE_BACKEND)")
    add("--model", metavar="TEXT", help="only devices whose name holds this, such as a100")
    add("--min-memory", metavar="SIZE", help="only devices with at least this much memory, such as 40G")
    add(
        "--device",
        action="append",
        metavar="LIST",
        help="these (0,3 or cuda:0 or UUIDs); with -n, that many of them",
    )
    add("--exclude", action="append", metavar="LIST", help="not these, spelled as in --device")
    add("--memory", metavar="SIZE", help="share each device: 20G, 512M or 25%% (not enforced)")
    add("--cpus", type=_cpus, metavar="N|auto", help="lease and pin CPUs near the devices")
    add("--wait", type=duration, metavar="T", help="give up after T (default: never; 0: at once)")
    add("--allow", action="append", metavar="busy|unhealthy", help="accept such devices too")
    return group


def request_from(args: argparse.Namespace) -> Request:
    """Return the request that the flags of `add_request_flags` describe."""
    return make_request(
        args.devices,
        args.device,
        args.backend,
        args.memory,
        args.cpus,
        args.allow or (),
        args.name,
        args.time_limit,
        model=args.model,
        min_memory=args.min_memory,
        exclude=args.exclude,
    )
