"""Runs hwlease's plugin conformance suite on the ascend plugin."""

from hwlease.testing import Conformance

from . import servers


class TestAscend(Conformance):
    """The conformance suite on an A3 server that npu-smi reports."""

    plugin = "hwlease_ascend"

    def populate(self, host):
        servers.install_tool(host, servers.server_a3())
