"""Fixtures that give the clocks a fake time, and remove the variables that announce several ranks."""

import threading

import pytest

from hwlease.features.clocks import clock, group


class Time(threading.local):
    """A fake monotonic time. Each thread has its own, as each host of a distributed job does."""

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
