"""Fixtures that use a fake host as the core does, but in the test's own process."""

import json

import pytest

from hwlease.cli.commands import load_command
from hwlease.testing.harness import PluginHarness


@pytest.fixture
def read(machine):
    """`read(**variables)` returns the devices by index, with their keys and states filled in."""
    harness = PluginHarness("hwlease_amd", machine)
    return lambda **variables: sorted(harness.devices(variables), key=lambda device: device.index)


@pytest.fixture
def plan(machine, monkeypatch, capfd):
    """`plan(*request)` returns what `hwlease run --dry-run` prints for a request."""

    def dry_run(*request):
        machine.enter(monkeypatch)
        command = load_command("run")
        assert command.execute(command.parse([*request, "--dry-run", "--", "true"])) == 0
        return json.loads(capfd.readouterr().out)

    return dry_run
