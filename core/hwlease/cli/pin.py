"""Run one rank of torchrun, mpirun or srun on cores of its own, near its device."""

from __future__ import annotations

import argparse
import json
import os
import signal
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress

from hwlease._base.environ import leased_cpus
from hwlease._base.units import format_cpu_list
from hwlease.engine.affinity import partition as blocks
from hwlease.engine.affinity import threads
from hwlease.engine.affinity.pinning import pin_process
from hwlease.engine.affinity.ranks import local_rank
from hwlease.engine.placement.cpu_choice import near_cpus
from hwlease.errors import CommandError, UsageError
from hwlease.framework.manager import Plugins
from hwlease.records import Device

EXAMPLE = """\
hwlease run -n 8 --cpus auto -- torchrun --no-python --nproc-per-node 8 \\
  hwlease pin -- python train.py"""
TAKES_COMMAND = True

_PROBES_LEAVE_WITHIN_S = 0.5
_IDLE_SHARE_WORTH_A_WARNING = 0.2


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--dry-run", action="store_true", help="print this rank's CPUs and variables as JSON")


def execute(args: argparse.Namespace) -> int:
    if not args.command and not args.dry_run:
        raise UsageError("pin needs a command after --, as in: hwlease pin -- python train.py")
    environ = dict(os.environ)
    rank, ranks = local_rank(environ)
    plugins = Plugins(environ)
    if rank == 0:
        for warning in (*_narrowed_by_launcher(plugins, ranks), *threads.binding_warnings(environ)):
            _warn(warning)
    block = _block(plugins, rank, ranks)
    count = threads.thread_count(plugins, len(block), sharers=ranks)
    variables = threads.with_markers(threads.pool_sizes(plugins, count, environ))
    if args.dry_run:
        print(json.dumps({"rank": rank, "ranks": ranks, "cpus": format_cpu_list(block), "env": variables}))
        return 0
    pin_process(block)
    raise _become(args.command, environ | variables)


def _block(plugins: Plugins, rank: int, ranks: int) -> blocks.Block:
    cpus = blocks.own_cpus(plugins.cpus, plugins.environ)
    # Asking the drivers takes time, and changes nothing when all the CPUs are equally near.
    devices = _devices(plugins, ranks) if len({(cpu.package, cpu.node) for cpu in cpus}) > 1 else []
    offered, near = {cpu.id for cpu in cpus}, None
    if not devices or ranks > len(cpus):
        divided = blocks.divide(cpus, ranks)
    else:
        near = near_cpus(plugins.cpus, (devices[each % len(devices)] for each in range(ranks)))
        leased = bool(leased_cpus(plugins.environ))
        divided = blocks.divide_near(cpus, near, use_all=leased)
        if not leased and all(near):  # the far CPUs are left alone on purpose
            offered &= set().union(*near)
    if rank == 0:
        _warn_of_idle(offered, divided)
    block = divided[rank]
    if near and near[rank] and near[rank].isdisjoint(block):
        _warn(
            f"rank {rank} runs on CPUs {format_cpu_list(block)}, since too few of those near its device "
            f"({format_cpu_list(near[rank])}) are allowed"
        )
    return block


def _warn_of_idle(offered: set[int], divided: Sequence[blocks.Block]) -> None:
    idle = offered.difference(*divided)
    if len(idle) > max(1, _IDLE_SHARE_WORTH_A_WARNING * len(offered)):
        _warn(
            f"{len(idle)} of {len(offered)} CPUs stay idle ({format_cpu_list(idle)}), since "
            f"the {len(divided)} ranks get equal blocks, each within a NUMA node; "
            "another number of ranks may use more (`hwlease ls --topology` shows the nodes)"
        )


def _devices(plugins: Plugins, ranks: int) -> list[Device]:
    """The job's devices in its own order. Outside a lease, the visible ones if there is one for each rank."""
    from hwlease._base import waits
    from hwlease._base.children import DirectForker
    from hwlease.framework.discovery import discover_all
    from hwlease.framework.probing import ReadOptions

    leased = plugins.environ.get("HWLEASE_DEVICES")
    if leased == "":
        return []
    inventory = waits.run(discover_all(plugins, DirectForker(), ReadOptions()))
    _reap_probes()
    if leased is None:
        visible = [device for device in inventory.devices if device.state != "hidden"]
        visible = [device for device in visible if device.backend == visible[0].backend]
        return visible if len(visible) >= ranks else []
    by_key = {device.key: device for device in inventory.devices}
    if missing := [key for key in leased.split(",") if key not in by_key]:
        _warn(f"cannot find device {missing[0]!r:.80}, so this rank may be far from it; see `hwlease doctor`")
        return []
    return [by_key[key] for key in leased.split(",")]


def _reap_probes() -> None:
    """Or the command, which takes this process's place, would find children that it never started."""
    deadline = time.monotonic() + _PROBES_LEAVE_WITHIN_S
    with suppress(ChildProcessError):
        while time.monotonic() < deadline:
            if os.waitpid(-1, os.WNOHANG)[0] == 0:
                time.sleep(0.001)


def _narrowed_by_launcher(plugins: Plugins, ranks: int) -> list[str]:
    allowed, leased = set(plugins.cpus.allowed), leased_cpus(plugins.environ)
    if ranks == 1 or not (allowed < leased or plugins.environ.get("OMPI_MCA_orte_bound_at_launch")):
        return []
    return [
        f"the launcher has already bound this rank to CPUs {format_cpu_list(allowed)}, and pin divides only "
        "those; start it with `mpirun --bind-to none` or `srun --cpu-bind=none`"
    ]


def _warn(text: str) -> None:
    print(f"hwlease: warning: {text}", file=sys.stderr, flush=True)


def _become(command: Sequence[str], environ: Mapping[str, str]) -> CommandError:
    """Returns only to say why it could not."""
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them, and exec would pass that on
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvpe(command[0], list(command), environ)
    except (FileNotFoundError, ValueError):
        return CommandError(f"{command[0]!r} was not found; check its spelling and PATH", 127)
    except OSError as error:
        return CommandError(f"{command[0]!r} cannot be run: {error.strerror}")
