from engine.energy.rigs import Zone
from hwlease.testing import Conformance


class TestRapl(Conformance):
    plugin = "hwlease_rapl"

    def populate(self, host):
        Zone(host, "intel-rapl:0", "package-0")
        Zone(host, "intel-rapl:0:0", "dram")
