"""Fixtures for the energy tests: a fake host with a RAPL zone, and control of the sampler's timing."""

import pytest

from engine.energy.rigs import SMALL_RANGE, Zone
from hwlease.engine.energy import totals


@pytest.fixture
def host(machine, monkeypatch):
    """A fake host that this process sees too, on which only RAPL is looked for."""
    machine.environ["HWLEASE_PLUGINS"] = "rapl"
    machine.enter(monkeypatch)
    return machine


@pytest.fixture
def package(host):
    return Zone(host, "intel-rapl:0", "package-0")


@pytest.fixture
def wrapping(host):
    return Zone(host, "intel-rapl:0", "package-0", SMALL_RANGE)


@pytest.fixture
def quick_sampling(monkeypatch):
    monkeypatch.setattr("hwlease_rapl.sensors.INTERVAL_S", 0.01)


@pytest.fixture
def suspend(monkeypatch):
    """`suspend(seconds)` moves the clock that counts suspended time, and not the one that does not."""

    def jump(seconds):
        earlier = totals.now
        monkeypatch.setattr(totals, "now", lambda: earlier() + seconds)

    return jump
