"""Measuring with a vendor's plugin while a card drops off the bus."""

from hwlease import Host
from hwlease.framework.manager import Plugins
from hwlease.framework.probing import ReadOptions, read_backend


def start_measuring(machine, backend):
    """List a backend's sensors now, and return a function that reads them later, as a new probe would."""
    plugin = Plugins(machine.environ).loaded[backend]
    *_, reading = read_backend(plugin, Host(machine.environ), ReadOptions(sensors=True))
    return lambda: plugin.call("read_energy", dict, host=Host(machine.environ), sensors=reading.sensors)
