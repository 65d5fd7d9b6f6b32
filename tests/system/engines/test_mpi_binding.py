"""Real MPI launchers that are told to bind ranks, in a lease that lacks the host's first core."""

import os
import shutil
from pathlib import Path

import pytest

from support import HWLEASE
from system.engines.launch import MPIEXEC
from system.engines.namespace import Namespace

pytestmark = [
    pytest.mark.engines,
    pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs a CPU outside the lease"),
]
LEASED = max(os.sched_getaffinity(0))
SHOW_MASK = [shutil.which("grep"), "Cpus_allowed_list", "/proc/self/status"]


@pytest.fixture
def run():
    """The words that run a command in a lease of one CPU. Both launchers listen on every interface."""
    with Namespace() as namespace:
        taskset = [shutil.which("taskset"), "-c", LEASED]
        yield [*namespace.enter, *taskset, HWLEASE, "run", "-q", "--cpus", "1", "--"]


@pytest.mark.parametrize(
    "flags", ["", "--bind-to core", "--bind-to socket", "--map-by slot:PE=2 --bind-to core"]
)
def test_open_mpi_keeps_its_ranks_in_the_lease(sim, run, flags):
    # The mpirun on PATH may be MPICH's.
    folder = Path(shutil.which("ompi_info") or pytest.skip("needs Open MPI")).parent
    mpirun = shutil.which("mpirun.openmpi", path=folder) or folder / "mpirun"
    command = [*run, mpirun, "--allow-run-as-root", "-n", "1", *flags.split(), *SHOW_MASK]
    done = sim.execute(command, env={"OMPI_MCA_plm_rsh_agent": "false"})
    assert done.stdout.split()[1:] == [str(LEASED)], done.stderr


def test_pin_brings_back_a_rank_that_mpich_has_bound(sim, run):
    done = sim.execute([*run, *MPIEXEC, "-n", "1", "-bind-to", "core", HWLEASE, "pin", "--", *SHOW_MASK])
    assert done.stdout.split()[1:] == [str(LEASED)], done.stderr


def test_a_rank_that_mpich_has_bound_outside_the_lease_is_named(sim, run):
    job = sim.start([*run, *MPIEXEC, "-n", "1", "-bind-to", "socket", "cat"])
    assert "warning: cat (pid" in job.stderr.readline()
    job.communicate()
    assert job.returncode == 0
