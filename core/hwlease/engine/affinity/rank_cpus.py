"""Choosing the CPUs of one rank for `hwlease pin`. Every rank works out the same division by itself."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from hwlease._base.environ import original_cpus
from hwlease._base.messages import plural
from hwlease._base.units import format_cpu_list
from hwlease.engine.affinity.partition import Block, cpus_for_ranks, divide, divide_near, leased_cpus
from hwlease.engine.affinity.ranks import LocalRank
from hwlease.engine.affinity.recovery import cpus_before_starter, recover_cpus
from hwlease.engine.placement.cpu_choice import near_cpus
from hwlease.engine.readings.hardware import Hardware
from hwlease.framework.probing import ReadOptions
from hwlease.records import Cpu, Device

_IDLE_FRACTION_WORTH_A_WARNING = 0.2

Warn = Callable[[str], None]


def cpus_of_rank(hardware: Hardware, local_rank: LocalRank, warn: Warn) -> Block:
    """Return a rank's own CPUs, near its device if it has one.

    A problem that concerns all ranks is reported by rank 0 alone, so that the user sees it once.
    """
    is_recovered = recover_cpus(hardware.environ)
    plugins, (rank, ranks) = hardware.plugins, local_rank
    if rank == 0 and ranks > 1 and not is_recovered:
        _warn_if_already_bound(plugins.environ, warn)
    cpus = cpus_for_ranks(plugins.cpus, plugins.environ, ranks)
    if ranks > len(cpus):
        return _shared_cpu(cpus, local_rank, warn)
    # Asking the drivers takes time, and changes nothing when all the CPUs are equally near every device.
    devices = _devices(hardware, ranks, warn) if len({(cpu.package, cpu.node) for cpu in cpus}) > 1 else []
    offered, near = {cpu.id for cpu in cpus}, None
    if not devices:
        blocks = divide(cpus, ranks)
    else:
        near = near_cpus(plugins.cpus, (devices[each % len(devices)] for each in range(ranks)))
        is_leased = bool(leased_cpus(plugins.environ))
        blocks = divide_near(cpus, near, use_all=is_leased)
        if not is_leased and all(near):
            # Outside a lease, CPUs near none of the devices are left to other users, and are not idle.
            offered &= set().union(*near)
    if rank == 0:
        _warn_if_many_stay_idle(offered, blocks, warn)
    if near and near[rank] and near[rank].isdisjoint(blocks[rank]):
        warn(
            f"rank {rank} runs on CPUs {format_cpu_list(blocks[rank])}, since too few of those near its "
            f"device ({format_cpu_list(near[rank])}) are allowed"
        )
    return blocks[rank]


def _shared_cpu(cpus: Sequence[Cpu], local_rank: LocalRank, warn: Warn) -> Block:
    """Return a rank's CPU where there are more ranks than CPUs. The fastest CPUs get the extra ranks."""
    rank, ranks = local_rank
    if rank == 0:
        warn(
            f"{ranks} ranks share {plural(len(cpus), 'CPU')} ({format_cpu_list(cpu.id for cpu in cpus)}); "
            "give the job more CPUs if it is slow"
        )
    return (sorted(cpus, key=lambda cpu: cpu.kind)[rank % len(cpus)].id,)


def _devices(hardware: Hardware, ranks: int, warn: Warn) -> list[Device]:
    """Return the lease's devices in the order in which the job sees them.

    Outside a lease, return the visible devices of the first backend, if there is one for each rank.
    An empty list means that the ranks' devices are unknown.
    """
    leased = hardware.environ.get("HWLEASE_DEVICES")
    if leased == "":
        return []
    inventory = hardware.read(ReadOptions())
    if leased is None:
        visible = [device for device in inventory.devices if device.state != "hidden"]
        visible = [device for device in visible if device.backend == visible[0].backend]
        return visible if len(visible) >= ranks else []
    by_key = {device.key: device for device in inventory.devices}
    if missing := [key for key in leased.split(",") if key not in by_key]:
        warn(f"cannot find device {missing[0]!r:.80}, so this rank may be far from it; see `hwlease doctor`")
        return []
    return [by_key[key] for key in leased.split(",")]


def _warn_if_already_bound(environ: Mapping[str, str], warn: Warn) -> None:
    allowed = set(original_cpus())
    # Open MPI 4 reports a binding even if `binding_env` has switched binding off, so the rank has all CPUs.
    if allowed == leased_cpus(environ):
        return
    # Open MPI 4 says in a variable that it has bound a rank. Open MPI 5 does not, so also compare the CPUs.
    if environ.get("OMPI_MCA_orte_bound_at_launch") or allowed != cpus_before_starter(environ, set()):
        warn(
            f"the launcher has already bound this rank to CPUs {format_cpu_list(allowed)}, and pin divides "
            "only those; start it with `mpirun --bind-to none` or `srun --cpu-bind=none`"
        )


def _warn_if_many_stay_idle(offered: set[int], blocks: Sequence[Block], warn: Warn) -> None:
    idle = offered.difference(*blocks)
    if len(idle) > max(1, _IDLE_FRACTION_WORTH_A_WARNING * len(offered)):
        warn(
            f"{len(idle)} of {len(offered)} CPUs stay idle ({format_cpu_list(idle)}), since "
            f"the {len(blocks)} ranks get equal blocks, each within a NUMA node; "
            "another number of ranks may use more (`hwlease ls --topology` shows the nodes)"
        )
