"""`discover()` on a host whose store cannot be used."""

import pytest

import hwlease
from acme import card, plug_in


@pytest.mark.parametrize("store", ["/dev/null", "/dev/null/store", "/proc/absent/store"])
def test_discover_needs_no_store(machine, monkeypatch, store):
    plug_in(machine, [card(1, pids=[1]), card(0)])
    machine.enter(monkeypatch)
    monkeypatch.syspath_prepend(machine.environ["PYTHONPATH"])
    monkeypatch.setenv("HWLEASE_DIR", store)
    monkeypatch.setenv("HWLEASE_ID", "0123456789ab")
    assert [(each.index, each.state) for each in hwlease.discover().devices] == [(0, "free"), (1, "busy")]
