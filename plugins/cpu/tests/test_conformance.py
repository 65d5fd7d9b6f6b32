"""The conformance suite that every plugin must pass, run on the CPU plugin."""

from hwlease.testing import Conformance


class TestCpu(Conformance):
    plugin = "hwlease_cpu"

    def populate(self, host):
        host.add_file("/sys/devices/system/cpu/online", "0-3\n")
