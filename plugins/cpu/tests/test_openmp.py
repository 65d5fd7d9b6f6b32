"""Warnings about the variables that make OpenMP pin threads itself."""

import pytest

from hwlease_cpu.openmp import binding_warnings


@pytest.mark.parametrize(
    ("name", "harmful", "harmless"),
    [
        ("GOMP_CPU_AFFINITY", "0-3", ""),
        ("KMP_AFFINITY", "explicit,proclist=[0,1]", "disabled"),
        ("OMP_PLACES", "{0:4}", "cores"),
        ("OMP_PROC_BIND", "true", "FALSE"),
    ],
)
def test_binding_variables_are_warned_about(name, harmful, harmless):
    [warning] = binding_warnings({name: harmful})
    assert warning.startswith(name)
    assert binding_warnings({name: harmless}) == []


def test_run_passes_the_warning_on(sim):
    done = sim.hwlease("run", "--cpus", "1", "--", "true", env={"OMP_PROC_BIND": "true"})
    assert done.stderr.count("OMP_PROC_BIND='true' narrows") == 1
