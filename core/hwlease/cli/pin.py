"""Run a rank of torchrun, deepspeed, mpirun or srun on its own nearby cores."""

from __future__ import annotations

import argparse
import json
import os

from hwlease._base.messages import say
from hwlease._base.units import format_cpu_list
from hwlease.engine.pool import exec_pinned, plan_rank
from hwlease.errors import UsageError

EXAMPLE = """\
hwlease run -n 8 --cpus auto -- torchrun --no-python --nproc-per-node 8 \\
  hwlease pin -- python train.py"""
TAKES_COMMAND = True


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--dry-run", action="store_true", help="print this rank's CPUs and variables as JSON")


def execute(args: argparse.Namespace) -> int:
    if not args.command and not args.dry_run:
        raise UsageError("pin needs a command after --, as in: hwlease pin -- python train.py")
    plan = plan_rank(warn=lambda text: say(f"warning: {text}"))
    if not args.dry_run:
        exec_pinned(plan, args.command, os.environ)
    cpus = format_cpu_list(plan.cpus)
    print(json.dumps({"rank": plan.rank, "ranks": plan.ranks, "cpus": cpus, "env": plan.variables}))
    return 0
