"""Draw a job's trace: the power, use and memory of each device over time."""

from __future__ import annotations

import argparse
import os
import shlex
import sys
from importlib.util import find_spec

import hwlease
from hwlease import toolkit

EXAMPLE = """\
hwlease run --trace train.csv -- python train.py
hwlease plot train.csv -o train.png"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("trace", metavar="TRACE", help="a file that `--trace` has written, or is writing")
    parser.add_argument("-o", "--output", required=True, metavar="FILE", help="the picture: .svg or .png")


def execute(args: argparse.Namespace) -> int:
    # These imports are delayed, because `hwlease --help` imports this module and does not need them.
    from hwlease_watch.drawing import draw
    from hwlease_watch.energy import describe_energy
    from hwlease_watch.trace_reader import read_trace

    file_format = _format_of(args.output)
    if not find_spec("matplotlib"):
        raise hwlease.UsageError(
            "plots need matplotlib, which is the watch plugin's extra `plot`; install it with "
            f"`{shlex.quote(sys.executable)} -m pip install matplotlib` or `pipx inject hwlease matplotlib`"
        )
    parts = read_trace(args.trace)
    if os.path.exists(args.output) and os.path.samefile(args.trace, args.output):
        raise hwlease.UsageError(f"{args.output} is the trace itself; name another file for the picture")
    energy = describe_energy(parts)
    picture = draw(parts, f"{toolkit.printable(os.path.basename(args.trace))}: {energy}", file_format)
    try:
        with open(args.output, "wb") as file:
            file.write(picture)
    except OSError as error:
        raise hwlease.UsageError(f"cannot write {args.output}: {error.strerror}") from None
    toolkit.say(f"drew {args.output}: {energy}")
    return 0


def _format_of(path: str) -> str:
    suffix = os.path.splitext(path)[1].lower()
    if suffix not in (".svg", ".png"):
        raise hwlease.UsageError(f"cannot tell what to draw {path!r} as; end its name in .svg or .png")
    return suffix[1:]
