"""Recovering the CPUs of a job's process that OpenMP or a rank's starter has bound.

A *starter* is a program that starts ranks, such as mpirun. `mpirun --bind-to core` binds a rank to a
core that may lie outside the lease. With OMP_PROC_BIND set, a program that has loaded OpenMP, such as
torchrun, starts all its children on one CPU. No variable records the CPUs that the process had before, so we
look at its ancestors. An affinity that the user has set inside the job, as with taskset, is left as it is.
"""

from __future__ import annotations

import os
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from hwlease._base import procfs
from hwlease._base.environ import cpus_are_remembered, openmp_binds, original_cpus, remember_cpus
from hwlease._base.openmp import gnu_places, loaded_runtimes
from hwlease._base.units import parse_cpu_list
from hwlease.engine.affinity.pinning import permitted_cpus
from hwlease.engine.affinity.ranks import rank_variables
from hwlease.engine.store.directory import Store
from hwlease.engine.store.nesting import ParentLookup
from hwlease.errors import Error, UsageError

RANK_CPUS = "HWLEASE_RANK_CPUS"
"""The variable with the CPUs that `pin` gave a rank. Recovery never goes beyond them."""


class _Ancestor(NamedTuple):
    """A process that this one descends from."""

    pid: int
    affinity: set[int]
    """The CPUs of its main thread."""
    environ: dict[str, str]
    """The variables that it started with."""


def recover_cpus(environ: Mapping[str, str]) -> bool:
    """Make `original_cpus()` answer as if no starter and no OpenMP had bound this process.

    Nothing changes outside a held lease, because nothing then shows that the process may use other CPUs
    than it has now. Returns whether the answer has changed.
    """
    if cpus_are_remembered() or not environ.get("HWLEASE_ID"):
        return False
    if not (rank_variables(environ) or openmp_binds(environ)):
        return False
    if (leased := _cpus_of_held_lease(environ)) is None:
        return False
    affinity = set(original_cpus())
    cpus = cpus_before_starter(environ, leased)
    if leased:
        cpus = cpus & leased or leased
    if cpus == affinity or (cpus := permitted_cpus(cpus)) in (affinity, set()):
        return False
    remember_cpus(tuple(sorted(cpus)))
    return True


def cpus_before_starter(environ: Mapping[str, str], leased: set[int]) -> set[int]:
    """Return the CPUs that this rank had before its starter or OpenMP bound it.

    The answer is the starter's CPUs, or `leased` if OpenMP has bound the starter too. It is this process's
    own CPUs if there is no starter, or if a process between the two, such as taskset, has chosen them.
    """
    cpus, ancestors = set(original_cpus()), _ancestors_in_job(environ.get("HWLEASE_ID"))
    may_be_narrowed = bool(leased) and openmp_binds(environ)
    if may_be_narrowed and loaded_runtimes() and not gnu_places(environ):
        return leased
    # Under `srun hwlease run`, the whole job has srun's rank variable, and srun is not a starter inside it.
    rank = rank_variables(environ) - rank_variables(ancestors[-1].environ if ancestors else {})
    for ancestor in ancestors:
        if rank and rank.isdisjoint(rank_variables(ancestor.environ)):
            # A starter outside the job, such as Slurm's daemon, may have CPUs that the job was never given.
            if leased or ancestor.environ.get("HWLEASE_ID") == environ.get("HWLEASE_ID"):
                cpus = ancestor.affinity
            rank = set()
        if ancestor.affinity != cpus:
            break
        # OpenMP binds the main thread to the first CPU that it may use. An ancestor on the lease's first CPU
        # is therefore assumed to have had the whole lease. Any other CPU was the user's choice.
        if may_be_narrowed and min(leased) in cpus and loaded_runtimes(ancestor.pid):
            return leased
    return cpus


def cpus_in_variable(environ: Mapping[str, str], name: str) -> set[int]:
    """Return the CPUs that a variable such as HWLEASE_CPUS lists. The set is empty if it is unset."""
    try:
        return set(parse_cpu_list(environ.get(name, "")))
    except UsageError as error:
        raise UsageError(f"{name}: {error}") from None


def _cpus_of_held_lease(environ: Mapping[str, str]) -> set[int] | None:
    """Return this process's part of its lease's CPUs, which is empty if the lease has only devices.

    Return None if no lease is held here, as when `sbatch` has copied the variables into a later job.
    """
    with suppress(Error, OSError):
        store = Store(environ)
        with store.claims() as claims:
            parents = ParentLookup(store, environ).find(claims)
        if parents.cpus:
            leased = cpus_in_variable(environ, "HWLEASE_CPUS").intersection(parents.cpus.grant.cpus)
            return leased & cpus_in_variable(environ, RANK_CPUS) or leased or None
        if parents.devices and RANK_CPUS not in environ:
            return set()
    return None


def _ancestors_in_job(lease_id: str | None) -> list[_Ancestor]:
    """Return the readable ancestors, parent first, up to the first that did not start in the lease."""
    found = []
    with suppress(OSError):
        for pid in procfs.ancestors(procfs.own_pid()):
            found.append(_read_ancestor(pid))
            if found[-1].environ.get("HWLEASE_ID") != lease_id:
                break
    return found


def _read_ancestor(pid: int) -> _Ancestor:
    with open(f"/proc/{pid}/environ", "rb") as file:
        entries = [entry.partition("=") for entry in os.fsdecode(file.read()).split("\0")]
    affinity = set(parse_cpu_list(procfs.status_field(pid, "Cpus_allowed_list")))
    return _Ancestor(pid, affinity, {name: value for name, _, value in entries})
