import sys

import cloudpickle
import pytest

import hwlease


@pytest.fixture
def pool(sim, monkeypatch, request):
    """A pool on two simulated devices, on which nothing may be left when the test ends."""
    sim.environ["HWLEASE_SIMULATE"] = "2x80G"
    sim.enter(monkeypatch)
    # A worker cannot import a test module, which pytest has loaded from its path.
    module = sys.modules[request.module.__name__]
    cloudpickle.register_pickle_by_value(module)
    pool = hwlease.Pool()
    yield pool
    cloudpickle.unregister_pickle_by_value(module)
    status = pool.status()
    assert not status.leases and not status.waiting
