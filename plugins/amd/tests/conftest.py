"""A fixture that reads a fake host as the core does, but in the test's own process."""

import pytest

from hwlease.testing.harness import PluginHarness


@pytest.fixture
def read(machine):
    """`read(**variables)` returns the devices by index, with their keys and states filled in."""
    harness = PluginHarness("hwlease_amd", machine)
    return lambda **variables: sorted(harness.devices(variables), key=lambda device: device.index)
