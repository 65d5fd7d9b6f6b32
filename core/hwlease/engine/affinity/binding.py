"""The variables that stop MPI and OpenMP from binding a job's threads to CPUs that are not the job's."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Mapping

from hwlease._base.units import format_cpu_list

_NO_MPI_BINDING = {
    "PRTE_MCA_hwloc_default_binding_policy": "none",
    "OMPI_MCA_hwloc_base_binding_policy": "none",
}
"""The settings that make `--bind-to none` the default of Open MPI 5 and of Open MPI 4.

Otherwise mpirun binds rank 0 to the host's first core, whichever CPUs mpirun itself was pinned to.
"""
_IGNORE_MPI_BINDING = {"PRTE_MCA_rtc": "^hwloc", "OMPI_MCA_rtc": "^hwloc"}
"""The settings that switch off the component with which Open MPI 5 and Open MPI 4 bind ranks.

Ranks then stay on the job's CPUs even under `--bind-to core`. MPICH's mpiexec has no such setting, so the
keeper moves its ranks back. HWLOC_THISSYSTEM=0 would stop MPICH from binding, but with that variable Open MPI
4.1 and 5.0 refuse to start under `--bind-to core`, and hwloc tells every program that it has all CPUs.
"""


def binding_env(cpus: Collection[int], environ: Mapping[str, str]) -> tuple[dict[str, str | None], list[str]]:
    """Return the changes to `environ` that keep a job on its CPUs, and a warning for each setting undone.

    A value of None unsets a variable.
    """
    changes: dict[str, str | None] = {}
    if not any(map(environ.get, _NO_MPI_BINDING)):
        changes |= _NO_MPI_BINDING
    # No binding can take a rank off a lease that has all of the host's CPUs.
    if len(cpus) < os.sysconf("SC_NPROCESSORS_ONLN"):
        changes |= {name: value for name, value in _IGNORE_MPI_BINDING.items() if not environ.get(name)}
    undone: dict[str, str | None] = {}
    # GNU OpenMP keeps OMP_PLACES within the process's CPUs, but obeys GOMP_CPU_AFFINITY unchecked.
    if (listed := environ.get("GOMP_CPU_AFFINITY")) and not _is_within(listed, set(cpus)):
        undone["GOMP_CPU_AFFINITY"] = None
    if "norespect" in environ.get("KMP_AFFINITY", ""):
        undone["KMP_AFFINITY"] = environ["KMP_AFFINITY"].replace("norespect", "respect")
    warnings = [
        f"{name}={environ[name]!r:.60} would move OpenMP threads off CPUs {format_cpu_list(cpus)}, "
        f"so the job runs {f'with {value!r:.60}' if value else 'without it'}"
        for name, value in undone.items()
    ]
    return changes | undone, warnings


def _is_within(listed: str, cpus: set[int]) -> bool:
    """Return whether a list such as `0 3 8-15:2`, where 2 is a stride, names only these CPUs."""
    ranges = re.findall(r"(\d{1,9})(?:-(\d{1,9})(?::([1-9]\d{0,8}))?)?", listed)
    return all(
        cpu in cpus
        for low, high, stride in ranges
        for cpu in range(int(low), int(high or low) + 1, int(stride or 1))
    )
