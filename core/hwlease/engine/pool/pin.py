"""Running one rank of a job on CPUs of its own, as `hwlease pin` does. This takes no lease."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from typing import NamedTuple, NoReturn

from hwlease._base.environ import overlay
from hwlease._base.units import format_cpu_list
from hwlease.engine.affinity.binding import binding_env
from hwlease.engine.affinity.pinning import pin_process
from hwlease.engine.affinity.rank_cpus import cpus_of_rank
from hwlease.engine.affinity.ranks import local_rank
from hwlease.engine.affinity.recovery import RANK_CPUS
from hwlease.engine.affinity.threads import thread_env
from hwlease.engine.jobs.exec import exec_program
from hwlease.engine.readings.hardware import Hardware


class RankPlan(NamedTuple):
    """What one of this host's ranks gets."""

    rank: int
    ranks: int
    cpus: tuple[int, ...]
    variables: dict[str, str]
    """The variables that size its thread pools."""
    binding: dict[str, str | None]
    """The changes that keep MPI and OpenMP from binding it elsewhere. A value of None unsets a variable."""


def plan_rank(warn: Callable[[str], None]) -> RankPlan:
    """Find out which rank this process is, and choose its CPUs. The process must have one thread."""
    # Closing reaps the probes. Otherwise the user's program would find children that it never started.
    with closing(Hardware(single_threaded=True)) as hardware:
        rank, ranks = local = local_rank(hardware.environ)
        cpus = cpus_of_rank(hardware, local, warn)
        binding, binding_warnings = binding_env(cpus, hardware.environ)
        environ = overlay(hardware.environ, binding)
        variables, thread_warnings = thread_env(hardware.plugins, len(cpus), environ, sharers=ranks)
    if rank == 0:
        for warning in (*binding_warnings, *thread_warnings):
            warn(warning)
    return RankPlan(rank, ranks, cpus, variables, binding)


def exec_pinned(plan: RankPlan, command: Sequence[str], environ: Mapping[str, str]) -> NoReturn:
    """Pin this process and replace it with a command. Raises `CommandError` if that cannot be run."""
    pin_process(plan.cpus)
    exec_program(
        command, overlay(environ, {**plan.variables, **plan.binding, RANK_CPUS: format_cpu_list(plan.cpus)})
    )
