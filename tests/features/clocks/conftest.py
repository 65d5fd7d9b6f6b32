import threading

import pytest

from hwlease.features.clocks import clock, group


class Time(threading.local):
    """Each thread's own monotonic time, as each host has its own."""

    now = 0.0


@pytest.fixture
def time(monkeypatch):
    time = Time()
    monkeypatch.setattr(clock, "monotonic", lambda: time.now)
    return time


@pytest.fixture(autouse=True)
def no_launcher(monkeypatch):
    for variable in group._SIZE_VARIABLES:
        monkeypatch.delenv(variable, raising=False)
