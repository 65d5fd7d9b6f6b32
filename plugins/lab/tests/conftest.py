"""A machine with a lab, whose commands run in this process or as other users."""

from pathlib import Path

import pytest

import hwlease
from hwlease.cli.commands import load_command
from support import HWLEASE
from users import as_user


class Lab:
    """The lab of a fake machine that this process has entered."""

    def __init__(self, machine, capfd):
        self.machine, self._capfd = machine, capfd
        self.folder = Path(machine.path("/var/lib/hwlease"))

    def __call__(self, *arguments):
        """Run `hwlease lab` in this process, and return what it printed."""
        self._capfd.readouterr()
        command = load_command("lab")
        assert command.execute(command.parse(arguments)) == 0
        return self._capfd.readouterr()

    def as_user(self, uid, *arguments):
        return self.machine.execute([*as_user(self.machine, uid), HWLEASE, *arguments])

    def faults(self):
        """Return the fault of each unhealthy device, by its index."""
        return {each.index: each.fault for each in hwlease.discover().devices if each.healthy is False}


@pytest.fixture
def no_lab(sim, monkeypatch, capfd):
    """Four simulated devices, on a machine where `hwlease lab init` has not been run."""
    sim.environ["HWLEASE_PLUGINS"] = "lab"
    sim.enter(monkeypatch)
    for name in ("HWLEASE_LAB_DIR", "SUDO_USER"):
        monkeypatch.delenv(name, raising=False)
    return Lab(sim, capfd)


@pytest.fixture
def lab(no_lab):
    no_lab("init")
    return no_lab
