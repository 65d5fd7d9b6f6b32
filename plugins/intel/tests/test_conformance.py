"""Runs hwlease's conformance suite on the Intel plugin."""

from hwlease.testing import Conformance

from .servers import install_sysfs, install_tool, max_1550s


class TestIntel(Conformance):
    """The conformance tests, on a host with two cards of two tiles, in sysfs and in xpu-smi."""

    plugin = "hwlease_intel"

    def populate(self, host):
        install_sysfs(host, *max_1550s(2))
        install_tool(host, *max_1550s(2), release=2)
