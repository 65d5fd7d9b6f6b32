"""The variables that size a job's thread pools."""

import pytest

from hwlease.engine.affinity.threads import thread_env
from hwlease.framework.manager import Plugins

POOLS = {
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "BLIS_NUM_THREADS",
    "NUMBA_NUM_THREADS",
    "NUMEXPR_NUM_THREADS",
    "POLARS_MAX_THREADS",
    "RAYON_NUM_THREADS",
}


@pytest.fixture
def job_environ(machine):
    """A function that returns a job's environment, given its number of CPUs and its inherited variables."""

    def start(cpus, **environ):
        return environ | thread_env(Plugins(machine.environ | {"HWLEASE_PLUGINS": "cpu"}), cpus, environ)[0]

    return start


def test_every_pool_is_sized_and_named(job_environ):
    environ = job_environ(8)
    assert {environ[name] for name in POOLS} == {"8"}
    assert set(environ["HWLEASE_THREAD_VARS"].split(",")) == POOLS


def test_the_quota_caps_them_rounding_up(machine, job_environ):
    machine.add_file("/proc/mounts", "none /cg cgroup2 rw 0 0\n")
    machine.add_file("/cg/cpu.max", "250000 100000\n")
    assert [job_environ(cpus)["OMP_NUM_THREADS"] for cpus in (2, 8)] == ["2", "3"]


def test_a_users_value_stays_through_nesting_and_ours_are_rewritten(job_environ):
    inner = job_environ(2, **job_environ(8, NUMBA_NUM_THREADS="8"))
    assert (inner["NUMBA_NUM_THREADS"], inner["MKL_NUM_THREADS"]) == ("8", "2")
    assert "NUMBA_NUM_THREADS" not in inner["HWLEASE_THREAD_VARS"]


def test_a_value_that_the_job_changed_becomes_the_users(job_environ):
    inner = job_environ(4, **job_environ(8) | {"RAYON_NUM_THREADS": "1"})
    assert (inner["RAYON_NUM_THREADS"], inner["POLARS_MAX_THREADS"]) == ("1", "4")


def test_libraries_that_fall_back_on_the_users_openmp_size_still_get_it(job_environ):
    environ = job_environ(8, OMP_NUM_THREADS="2,1")
    assert [environ[f"{pool}_NUM_THREADS"] for pool in ("OMP", "OPENBLAS", "NUMBA")] == ["2,1", "2", "8"]


def test_numexpr_stays_within_its_limit(job_environ):
    assert job_environ(96)["NUMEXPR_NUM_THREADS"] == "64"
    assert job_environ(96, NUMEXPR_MAX_THREADS="128")["NUMEXPR_NUM_THREADS"] == "96"


def test_the_core_alone_sets_none(machine):
    assert thread_env(Plugins(machine.environ | {"HWLEASE_PLUGINS": "-cpu"}), 2, {}) == ({}, [])
