"""Processes whose mask was narrowed by a real OpenMP runtime, or by a stand-in for mpirun."""

import ctypes.util
import json
import shutil
import sys

import pytest

from hwlease._base.units import parse_cpu_list

needs_openmp = pytest.mark.skipif(not ctypes.util.find_library("gomp"), reason="needs GNU OpenMP")
LOAD_OPENMP = 'import ctypes; ctypes.CDLL("libgomp.so.1")'
ONLY_RANK = "OMPI_COMM_WORLD_LOCAL_RANK=0 OMPI_COMM_WORLD_LOCAL_SIZE=1"


@pytest.fixture
def taskset():
    return shutil.which("taskset") or pytest.skip("needs taskset")


@pytest.fixture
def run(sim, two_cpus, taskset):
    """`run(request, script)` runs a shell script as a job. The CPUs are `$A` and `$B`."""
    a, b = two_cpus

    def run(request, script, mask=f"{a},{b}", **env):
        command = [taskset, "-c", mask, "hwlease", "run", "-q", *request.split(), "--", "sh", "-c", script]
        done = sim.execute(command, env={"A": str(a), "B": str(b), "ON": f"{taskset} -c", **env})
        assert done.returncode == 0, done.stderr
        return [parse_cpu_list(json.loads(line)["cpus"]) for line in done.stdout.splitlines()]

    return run


@needs_openmp
def test_openmp_does_not_shrink_what_a_process_may_use(check):
    program = f"""
        {LOAD_OPENMP}
        assert masks() == {{(A,)}} and hwlease.partition(ranks=1) == [ALL]
        with hwlease.confine([B]):
            assert masks() == {{(B,)}}
        with hwlease.Pool().acquire(0, cpus=2, timeout=0) as lease:
            assert (lease.cpus, masks()) == (ALL, {{(A,)}})
        os.sched_setaffinity(0, [B])
        assert hwlease.partition(ranks=1) == [(B,)]
    """
    check(program, OMP_PROC_BIND="close", OMP_PLACES="threads")


@needs_openmp
@pytest.mark.parametrize("name", ["OMP_PLACES", "GOMP_CPU_AFFINITY"])
def test_confine_warns_if_openmp_would_bind_threads_elsewhere(check, name):
    program = f"""
        import warnings
        os.environ["{name}"] = "threads" if "{name}" == "OMP_PLACES" else f"{{A}} {{B}}"
        {LOAD_OPENMP}
        with warnings.catch_warnings(record=True) as caught, hwlease.confine([A]):
            [warning] = caught
        assert f"may bind its threads to CPUs {{B}};" in str(warning.message)
        assert warning.filename == "<string>"
    """
    check(program)


@needs_openmp
def test_cpus_that_only_variables_name_are_not_recovered(check):
    program = f"""
        os.sched_setaffinity(0, [A])
        os.environ.update(GOMP_CPU_AFFINITY=f"{{A}} {{B}}", HWLEASE_CPUS=f"{{A}},{{B}}")
        {LOAD_OPENMP}
        assert hwlease.partition(ranks=1) == [(A,)]
    """
    check(program, HWLEASE_ID="0123456789ab", LOCAL_RANK="0")


@needs_openmp
@pytest.mark.parametrize(("prefix", "expected"), [("", 2), ("$ON $B", 1)])
def test_the_child_of_a_narrowed_process_may_lease_what_its_parent_had(run, prefix, expected):
    nested = 'import os; os.system("hwlease run -q --wait 0 --cpus auto -- hwlease pin --dry-run")'
    script = f"{prefix} {sys.executable} -c '{LOAD_OPENMP}; {nested}'"
    [cpus] = run("--cpus 2", script, OMP_PROC_BIND="close", LOCAL_RANK="0", LOCAL_WORLD_SIZE="1")
    assert len(cpus) == expected


def test_a_bound_rank_gets_the_launchers_cpus_but_not_those_of_other_ranks(run, two_cpus):
    script = f"""
        {ONLY_RANK} $ON $A hwlease pin --dry-run
        {ONLY_RANK} sh -c '$ON $B hwlease pin --dry-run; exit'
        LOCAL_RANK=1 LOCAL_SIZE=2 hwlease pin -- env LOCAL_RANK=0 LOCAL_SIZE=1 hwlease pin --dry-run
    """
    bound_by_launcher, bound_by_its_own_script, pinned = run("--cpus 2", script)
    assert (bound_by_launcher, bound_by_its_own_script) == (tuple(two_cpus), (two_cpus[1],))
    assert len(pinned) == 1


@pytest.mark.parametrize("flags", ["--cpus 1", "-n 1"])
def test_a_rank_that_was_bound_outside_the_job_comes_back(run, two_cpus, flags):
    script = f"{ONLY_RANK} $ON $A hwlease pin --dry-run; exit"
    assert run(flags, script, mask=two_cpus[1]) == [(two_cpus[1],)]


def test_a_rank_that_has_the_whole_lease_is_not_said_to_be_bound(sim):
    open_mpi_4 = "OMPI_MCA_orte_bound_at_launch=1 OMPI_COMM_WORLD_LOCAL_RANK=0 OMPI_COMM_WORLD_LOCAL_SIZE=2"
    done = sim.hwlease("run", "-q", "--cpus", "1", "--", "sh", "-c", f"{open_mpi_4} hwlease pin -- true")
    assert "2 ranks share 1 CPU" in done.stderr and "already bound" not in done.stderr
