"""Runs hwlease's plugin conformance suite on the rapl plugin."""

from engine.energy.rigs import Zone
from hwlease.testing import Conformance


class TestRapl(Conformance):
    """The conformance suite on a host with one package zone and its DRAM zone."""

    plugin = "hwlease_rapl"

    def populate(self, host):
        Zone(host, "intel-rapl:0", "package-0")
        Zone(host, "intel-rapl:0:0", "dram")
