"""Device lists in a plugin's own commands."""

import pytest

import hwlease
from acme import card, plug_in
from hwlease import toolkit


def test_entries_are_read_and_matched_as_for_the_device_flag(machine, monkeypatch):
    plug_in(machine, [card(0), card(1, pci="0000:3b:00.0"), card(2)])
    monkeypatch.syspath_prepend(machine.environ["PYTHONPATH"])
    machine.environ["HWLEASE_PLUGINS"] = "acme"
    inventory = machine.discover()
    entries = toolkit.device_entries(["Roadrunner:1-2", "3B:00.0, acme-00000000"])
    assert [device.index for each in entries for device in toolkit.find_devices(each, inventory)] == [
        1,
        2,
        1,
        0,
    ]
    with pytest.raises(hwlease.Unsatisfiable, match="no device 'cuda:0'; this host has acme:0-2"):
        toolkit.find_devices("cuda:0", inventory)
