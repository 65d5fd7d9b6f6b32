"""Reading a process's rank on this host from the variables that torchrun, deepspeed, mpirun or srun sets."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import NamedTuple

from hwlease.errors import UsageError

# The innermost program comes first, because torchrun may run under mpirun, and both may run under srun.
_STARTERS = {
    "torchrun": ("LOCAL_RANK", "LOCAL_WORLD_SIZE"),
    "DeepSpeed": ("LOCAL_RANK", "LOCAL_SIZE"),
    "Open MPI": ("OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE"),
    "MPICH": ("MPI_LOCALRANKID", "MPI_LOCALNRANKS"),
    "srun": ("SLURM_LOCALID", "SLURM_STEP_TASKS_PER_NODE", "SLURM_TASKS_PER_NODE", "SLURM_NTASKS_PER_NODE"),
}
"""For each program that starts ranks: the variable with the rank, then those with the number of ranks."""


class LocalRank(NamedTuple):
    """A process's rank on this host, counted from 0, and the number of ranks on this host."""

    rank: int
    ranks: int


def rank_variables(environ: Mapping[str, str]) -> set[tuple[str, str]]:
    """Return the name and the value of each rank variable that is set."""
    return {(name, environ[name]) for name, *_ in _STARTERS.values() if environ.get(name)}


def local_rank(environ: Mapping[str, str]) -> LocalRank:
    """Return the rank that the innermost program has set. Raises `UsageError` if it is absent or invalid."""
    present = [names for names in _STARTERS.values() if environ.get(names[0])]
    if not present:
        known = ", ".join(f"{rank} ({starter})" for starter, (rank, *_) in _STARTERS.items())
        raise UsageError(
            f"no rank variable is set: none of {known}; run this under one of those launchers, "
            "or set LOCAL_RANK and LOCAL_WORLD_SIZE yourself"
        )
    rank_name, count_name, *_ = present[0]
    rank = _number(environ, rank_name)
    # Scripts often set LOCAL_RANK=$SLURM_LOCALID without setting LOCAL_WORLD_SIZE. So the number of ranks
    # may come from any program whose rank variable has the same value.
    agreeing = [names for names in present if environ[names[0]] == environ[rank_name]]
    counts = [name for names in agreeing for name in names[1:] if environ.get(name)]
    if not counts:
        raise UsageError(
            f"{rank_name} is set but {count_name} is not, so the number of ranks on this host is unknown; "
            "run this under its launcher, or set LOCAL_RANK and LOCAL_WORLD_SIZE yourself"
        )
    if counts[0].startswith("SLURM_"):
        ranks = _slurm_tasks_here(environ, counts[0])
    else:
        ranks = _number(environ, counts[0])
    if rank >= ranks:
        raise UsageError(
            f"{rank_name}={rank} is not below the {ranks} ranks that {counts[0]} gives this host; "
            "ranks count from 0"
        )
    return LocalRank(rank, ranks)


def _number(environ: Mapping[str, str], name: str) -> int:
    if not re.fullmatch(r"\s*\d{1,9}\s*", text := environ.get(name, "")):
        raise UsageError(f"{name}={text!r:.80} is not a whole number from 0 up; the launcher should set it")
    return int(text)


def _slurm_tasks_here(environ: Mapping[str, str], name: str) -> int:
    """Return the number of tasks on this node.

    Slurm lists every node's count: `2(x3),1` means three nodes with two tasks, and then a node with one.
    """
    text = environ[name]
    node = _number(environ, "SLURM_NODEID") if "," in text else 0
    for entry in text.split(","):
        if not (run := re.fullmatch(r"(\d{1,9})(?:\(x(\d{1,9})\))?", entry)):
            raise UsageError(f"{name}={text!r:.80} is malformed; srun writes it as in 2(x3),1")
        node -= int(run[2] or 1)
        if node < 0:
            return int(run[1])
    raise UsageError(f"SLURM_NODEID={environ.get('SLURM_NODEID')} is beyond {name}={text:.80}")
