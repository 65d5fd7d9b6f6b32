"""The variables that keep MPI and OpenMP on a job's CPUs."""

import os

import pytest

from hwlease.engine.affinity.binding import binding_env

OPEN_MPI_5 = "PRTE_MCA_hwloc_default_binding_policy"


def test_open_mpi_is_told_not_to_bind_unless_the_user_has_chosen(sim):
    assert sim.dry_run("--cpus", "1")["env"][OPEN_MPI_5] == "none"
    assert OPEN_MPI_5 not in binding_env([4], {OPEN_MPI_5: "core"})[0]


def test_open_mpi_may_bind_only_if_the_job_has_every_cpu_or_the_user_insists(monkeypatch):
    monkeypatch.setattr(os, "sysconf", {"SC_NPROCESSORS_ONLN": 2}.get)
    assert binding_env([1], {})[0].items() >= {("OMPI_MCA_rtc", "^hwloc"), ("PRTE_MCA_rtc", "^hwloc")}
    assert "OMPI_MCA_rtc" not in binding_env([0, 1], {})[0]
    assert "OMPI_MCA_rtc" not in binding_env([1], {"OMPI_MCA_rtc": "hwloc"})[0]


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("GOMP_CPU_AFFINITY", "0-3", None),
        ("GOMP_CPU_AFFINITY", "4 6-999999999", None),
        ("GOMP_CPU_AFFINITY", "8, 4-8:2", "8, 4-8:2"),
        ("KMP_AFFINITY", "norespect,compact", "respect,compact"),
        ("KMP_AFFINITY", "compact", "compact"),
    ],
)
def test_only_settings_that_would_leave_the_cpus_are_undone(name, value, expected):
    changes, warnings = binding_env([4, 6, 8], {name: value})
    assert changes.get(name, value) == expected
    assert [warning.partition("=")[0] for warning in warnings] == ([] if value == expected else [name])
