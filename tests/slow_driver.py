"""The acme vendor with a driver that counts its calls, and that is as slow as a test wants."""

from acme import PLUGIN, install_plugin, plug_in
from support import until

_ADDITIONS = """
import os, time
_acme = {'enumerate': hwlease_enumerate}

def _call(host, kind):
    with open(host.path("/calls"), "a") as log:
        print(kind, file=log)

@hwlease.hookimpl
def hwlease_enumerate(host):
    try:
        return _acme['enumerate'](host)
    finally:
        _call(host, "devices")
        if host.exists("/fail-once"):
            os.unlink(host.path("/fail-once"))
            raise hwlease.DriverError("a passing fault")
        time.sleep(float(host.read("/delay") or 0))
        while host.exists("/gate"):
            time.sleep(0.01)

@hwlease.hookimpl
def hwlease_links(host):
    _call(host, "links")
    if host.exists("/no-links"):
        raise hwlease.DriverError("no such call")
    return [hwlease.Link(a=0, b=1, kind="fabric")]
"""


class Driver:
    """A test's handle on the driver. A reading sees the cards as they are when it begins."""

    def __init__(self, machine, cards):
        self._machine = machine
        install_plugin(machine, "acme", PLUGIN + _ADDITIONS)
        machine.add_file("/calls", "")
        plug_in(machine, cards)

    def calls(self, kind="devices"):
        with open(self._machine.path("/calls")) as log:
            return log.read().split().count(kind)

    def hold_readings(self):
        self._gate = self._machine.add_file("/gate", "")

    def let_readings_end(self):
        self._gate.unlink()

    def start_held_reading(self, start):
        """Call `start`, and return its result once the reading that it causes has begun."""
        before = self.calls()
        self.hold_readings()
        started = start()
        until(lambda: self.calls() > before)
        return started
