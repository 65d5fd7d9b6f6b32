"""Which of this host's ranks a process is, by its launcher's variables."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import NamedTuple

from hwlease.errors import UsageError

# Innermost first: torchrun may run under mpirun, and both under srun.
_LAUNCHERS = {
    "torchrun": ("LOCAL_RANK", "LOCAL_WORLD_SIZE"),
    "Open MPI": ("OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE"),
    "MPICH": ("MPI_LOCALRANKID", "MPI_LOCALNRANKS"),
    "srun": ("SLURM_LOCALID", "SLURM_STEP_TASKS_PER_NODE", "SLURM_TASKS_PER_NODE", "SLURM_NTASKS_PER_NODE"),
}
"""The variable that holds the rank, then those that may hold the number of ranks."""


class LocalRank(NamedTuple):
    rank: int
    ranks: int


def local_rank(environ: Mapping[str, str]) -> LocalRank:
    present = [names for names in _LAUNCHERS.values() if environ.get(names[0])]
    if not present:
        wanted = ", ".join(f"{rank} ({launcher})" for launcher, (rank, *_) in _LAUNCHERS.items())
        raise UsageError(
            f"no rank variable is set: none of {wanted}; run this under one of those launchers, "
            "or set LOCAL_RANK and LOCAL_WORLD_SIZE yourself"
        )
    rank_name, count_name, *_ = present[0]
    rank = _number(environ, rank_name)
    # Scripts often copy an outer launcher's rank into LOCAL_RANK, and leave the count where it is.
    agreeing = [names for names in present if environ[names[0]] == environ[rank_name]]
    counts = [name for names in agreeing for name in names[1:] if environ.get(name)]
    if not counts:
        raise UsageError(
            f"{rank_name} is set but {count_name} is not, so the number of ranks on this host is unknown; "
            "run this under its launcher, or set LOCAL_RANK and LOCAL_WORLD_SIZE yourself"
        )
    ranks = (_slurm_tasks_here if counts[0].startswith("SLURM_") else _number)(environ, counts[0])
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
    """Slurm lists every node's count: `2(x3),1` is three nodes with two tasks, then a node with one."""
    text = environ[name]
    node = _number(environ, "SLURM_NODEID") if "," in text else 0
    for entry in text.split(","):
        if not (run := re.fullmatch(r"(\d{1,9})(?:\(x(\d{1,9})\))?", entry)):
            raise UsageError(f"{name}={text!r:.80} is malformed; srun writes it as in 2(x3),1")
        node -= int(run[2] or 1)
        if node < 0:
            return int(run[1])
    raise UsageError(f"SLURM_NODEID={environ.get('SLURM_NODEID')} is beyond {name}={text:.80}")
