"""Runs hwlease's plugin conformance suite on the musa plugin."""

from hwlease.testing import Conformance

from . import servers


class TestMusa(Conformance):
    """The conformance suite on a host with three cards that mthreads-gmi reports."""

    plugin = "hwlease_musa"

    def populate(self, host):
        servers.install_tool(host, [servers.Gpu(index) for index in range(3)])
