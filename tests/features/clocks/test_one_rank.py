"""Tests of `LocalClock`, and of the other clocks when there is only one rank."""

import math
import subprocess
import sys
import time as real_time

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import hwlease
from hwlease import GlobalClock, LocalClock
from hwlease.compat import dreamer


def answers(clock, time, moments, skips=()):
    found = []
    for step, time.now in enumerate(moments):
        found.append(clock(step, step in skips))
    assert {type(answer) for answer in found} == {bool}
    return [int(answer) for answer in found]


@pytest.mark.parametrize(
    ("every", "first", "skips", "expected"),
    [
        (10, False, (), [0, 0, 1, 0, 1]),
        (10, True, (), [1, 0, 1, 0, 1]),
        (0, True, (), [0, 0, 0, 0, 0]),
        (-1, False, (), [1, 1, 1, 1, 1]),
        (-1, False, (0, 3), [0, 1, 1, 0, 1]),
        (math.inf, True, (), [1, 0, 0, 0, 0]),
        pytest.param(10, False, (2,), [0, 0, 0, 1, 0], id="a skipped tick stays due"),
        pytest.param(10, True, (0,), [0, 1, 0, 1, 0], id="a skipped call does not start the period"),
    ],
)
def test_answers(time, every, first, skips, expected):
    assert answers(LocalClock(every, first), time, [0, 9, 10, 19, 20], skips) == expected


def test_the_period_starts_at_the_first_call_and_a_long_pause_is_one_tick(time):
    assert answers(LocalClock(10), time, [100, 109, 500, 501, 509, 510]) == [0, 0, 1, 0, 0, 1]


def test_setting_the_date_does_not_move_a_clock(monkeypatch):
    clock = LocalClock(1000)
    clock()
    monkeypatch.setattr(real_time, "time", lambda: 1e12)
    assert clock() is False


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    every=st.sampled_from([-1, 0, 0.5, 3, math.inf]),
    first=st.booleans(),
    calls=st.lists(st.tuples(st.integers(0, 4), st.sampled_from([None, False, True, 0, 1])), max_size=20),
)
def test_one_rank_equals_a_local_clock_call_for_call(time, every, first, calls):
    local = LocalClock(every, first)
    others = [
        GlobalClock(every, first),
        GlobalClock(every, first, transport=lambda values, timeout: values),
        dreamer.GlobalClock(every, first),
    ]
    for pause, skip in calls:
        time.now += pause
        expected = local(skip=skip)
        assert all(other(skip=skip) is expected for other in others)


@pytest.mark.parametrize("kind", [LocalClock, GlobalClock])
@pytest.mark.parametrize("every", [None, [600], math.nan])
def test_a_period_must_be_a_number(kind, every):
    with pytest.raises(hwlease.UsageError, match="not a number of seconds"):
        kind(every)


@pytest.mark.parametrize("kind", [LocalClock, GlobalClock])
def test_a_period_may_be_a_duration(kind):
    assert kind("15 min").every == 900


@pytest.mark.parametrize("timeout", [None, 0, -1, math.inf, math.nan, "soon", "0s"])
def test_a_timeout_must_be_a_positive_finite_number(timeout):
    with pytest.raises(hwlease.UsageError, match="timeout="):
        GlobalClock(1, timeout=timeout)


@pytest.mark.parametrize("kind", [GlobalClock, dreamer.GlobalClock])
@pytest.mark.parametrize(
    "variable", ["WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"]
)
def test_several_ranks_and_no_transport_is_never_a_local_clock(monkeypatch, kind, variable):
    monkeypatch.setenv(variable, "4")
    with pytest.raises(hwlease.Error, match=f"{variable}=4 .*init_process_group.*mpi4py"):
        kind(10)


@pytest.mark.parametrize(
    "variables", [{"SLURM_NTASKS": "4"}, {"WORLD_SIZE": "1", "SLURM_STEP_NUM_TASKS": "4"}, {"WORLD_SIZE": ""}]
)
def test_a_batch_script_or_a_job_of_one_inside_a_larger_step_is_alone(monkeypatch, variables):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert GlobalClock(-1)() is True


@pytest.mark.parametrize(
    ("transport", "advice"), [("torch", "init_process_group"), ("mpi", "mpi4py"), ("nccl", "'torch', 'mpi'")]
)
def test_a_named_transport_must_be_known_and_initialised(transport, advice):
    with pytest.raises(hwlease.Error, match=advice):
        GlobalClock(1, transport=transport)


def test_clocks_need_nothing_of_linux_and_import_no_engine():
    program = """
import os, sys
for name in ("fcntl", "resource", "pwd", "grp", "termios", "ctypes"):
    sys.modules[name] = None
del os.fork, os.sched_getaffinity
import hwlease
from hwlease.compat import dreamer
dreamer.setup(True, 0, 1, 2222, "127.0.0.1:2222")
print(hwlease.LocalClock(-1)(), hwlease.GlobalClock(-1)(), dreamer.GlobalClock(0)())
print(sorted({"torch", "mpi4py", "portal", "numpy", "hwlease._base.linux"} & set(sys.modules)))
"""
    output = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert output.splitlines() == ["True True False", "[]"]
