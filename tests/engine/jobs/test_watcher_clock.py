import os

import pytest

from hwlease.engine.jobs import watcher_clock
from hwlease.engine.jobs.watcher_clock import WatcherClock


class Process:
    now_s, is_asleep, cpu_s = 0.0, False, 0.0


@pytest.fixture
def process(monkeypatch):
    process = Process()
    monkeypatch.setattr(watcher_clock, "time", type("Time", (), {"monotonic": lambda: process.now_s}))
    monkeypatch.setattr(watcher_clock, "_read_activity", lambda _: (process.is_asleep, process.cpu_s))
    return process


@pytest.mark.parametrize(
    ("has_started", "ran_s", "is_asleep", "share_of_cpu", "expected_s"),
    [
        pytest.param(True, 60, True, 0, 0.25, id="sleeps in finish"),
        pytest.param(True, 60, False, 1, 0.25, id="spins in finish"),
        pytest.param(True, 60, False, 0.01, 2, id="waits for a CPU"),
        pytest.param(False, 0, True, 0, 0.25, id="sleeps at its start"),
        pytest.param(False, 0, False, 1, 0.25, id="spins at its start"),
        pytest.param(False, 60, False, 1, 0, id="has been stuck for long"),
    ],
)
def test_how_long_a_summary_is_waited_for(process, has_started, ran_s, is_asleep, share_of_cpu, expected_s):
    clock = WatcherClock()
    clock.note_call(pid=1)
    if has_started:
        clock.note_return()
    process.now_s, process.is_asleep = ran_s, is_asleep
    clock.note_end_of_job()
    while not clock.is_overdue_after(0.01):
        process.now_s += 0.01
        process.cpu_s += 0.01 * share_of_cpu
    assert process.now_s - ran_s == pytest.approx(expected_s, abs=0.02)


def test_a_running_process_is_not_asleep():
    before_s = sum(os.times()[:2])
    is_asleep, cpu_s = watcher_clock._read_activity(os.getpid())
    assert not is_asleep and before_s - 0.02 <= cpu_s <= sum(os.times()[:2]) + 0.02
