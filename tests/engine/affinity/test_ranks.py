"""Reading a launcher's variables."""

import pytest

from hwlease import UsageError
from hwlease.engine.affinity.ranks import local_rank


def variables(text):
    return dict(word.split("=") for word in text.split())


@pytest.mark.parametrize(
    "environ",
    [
        "LOCAL_RANK=1 LOCAL_WORLD_SIZE=3",
        "LOCAL_RANK=1 LOCAL_SIZE=3",
        "OMPI_COMM_WORLD_LOCAL_RANK=1 OMPI_COMM_WORLD_LOCAL_SIZE=3",
        "MPI_LOCALRANKID=1 MPI_LOCALNRANKS=3",
        "SLURM_LOCALID=1 SLURM_STEP_TASKS_PER_NODE=3(x2) SLURM_TASKS_PER_NODE=8",
        "SLURM_LOCALID=1 SLURM_STEP_TASKS_PER_NODE=4(x2),3,2 SLURM_NODEID=2",
        "SLURM_LOCALID=1 SLURM_NTASKS_PER_NODE=3",
        "SLURM_LOCALID=0 SLURM_STEP_TASKS_PER_NODE=1 LOCAL_RANK=1 LOCAL_WORLD_SIZE=3",
        "SLURM_LOCALID=1 SLURM_STEP_TASKS_PER_NODE=3 LOCAL_RANK=1",
    ],
)
def test_each_launcher_and_the_innermost_of_several(environ):
    assert local_rank(variables(environ)) == (1, 3)


@pytest.mark.parametrize(
    ("environ", "cause"),
    [
        ("", r"no rank variable is set: none of LOCAL_RANK \(torchrun\)"),
        ("LOCAL_RANK=1", "LOCAL_RANK is set but LOCAL_WORLD_SIZE is not"),
        ("LOCAL_RANK=1 SLURM_LOCALID=0 SLURM_STEP_TASKS_PER_NODE=2", "LOCAL_WORLD_SIZE is not"),
        ("LOCAL_RANK=-1 LOCAL_WORLD_SIZE=2", "LOCAL_RANK='-1' is not a whole number"),
        ("LOCAL_RANK=0 LOCAL_WORLD_SIZE=two", "LOCAL_WORLD_SIZE='two' is not a whole number"),
        ("LOCAL_RANK=2 LOCAL_WORLD_SIZE=2", "LOCAL_RANK=2 is not below the 2 ranks"),
        ("SLURM_LOCALID=0 SLURM_STEP_TASKS_PER_NODE=2x3", "is malformed"),
        ("SLURM_LOCALID=0 SLURM_STEP_TASKS_PER_NODE=2,1", "SLURM_NODEID"),
        ("SLURM_LOCALID=0 SLURM_STEP_TASKS_PER_NODE=2,1 SLURM_NODEID=2", "SLURM_NODEID=2 is beyond"),
    ],
)
def test_missing_and_malformed_variables_are_named(environ, cause):
    with pytest.raises(UsageError, match=cause):
        local_rank(variables(environ))
