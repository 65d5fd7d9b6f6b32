"""`confine()` with Intel's OpenMP, which MKL uses, and which remembers the CPUs that it first found."""

import os
import sys
from pathlib import Path

import pytest

RUNTIME = Path(sys.prefix, "lib", "libiomp5.so")
pytestmark = [
    pytest.mark.engines,
    pytest.mark.skipif(not RUNTIME.exists(), reason="needs intel-openmp"),
    pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two CPUs"),
]
PRELUDE = f"""
import ctypes, os, warnings, hwlease
from hwlease.engine.affinity import threads
threads.thread_count = lambda *_: 2  # Two CPUs are too few to leave one out and keep two threads.
A, B = sorted(os.sched_getaffinity(0))[:2]
os.sched_setaffinity(0, [A, B])
runtime = ctypes.CDLL({str(RUNTIME)!r})
def masks_in_region(size=2):
    seen = []
    note = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda _: seen.append(os.sched_getaffinity(0)))
    runtime.GOMP_parallel(note, None, size, 0)
    return seen
"""


@pytest.mark.parametrize("start", ["masks_in_region(1)", "hwlease.confine([A]).restore()"])
def test_workers_follow_a_confinement_that_begins_after_the_runtime_has_started(machine, start):
    program = f"""
warnings.simplefilter("error")
{start}
with hwlease.confine([B]):
    assert masks_in_region() == [{{B}}, {{B}}]
assert masks_in_region() == [{{A, B}}, {{A, B}}]
"""
    machine.python(PRELUDE + program, env={"HWLEASE_PLUGINS": "cpu"})


def test_a_runtime_that_has_bound_its_threads_is_warned_of(machine):
    program = """
masks_in_region()
with warnings.catch_warnings(record=True) as caught, hwlease.confine([B]):
    [warning] = caught
assert f"may bind its threads to CPUs {A};" in str(warning.message)
"""
    machine.python(PRELUDE + program, env={"OMP_PROC_BIND": "close", "OMP_PLACES": "threads"})
