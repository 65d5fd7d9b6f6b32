"""Runs hwlease's conformance suite on the MetaX plugin."""

from hwlease.testing import Conformance

from .conftest import FakeMetax


class TestMetax(Conformance):
    """The conformance tests, on a host whose fake mx-smi lists four cards."""

    plugin = "hwlease_metax"

    def populate(self, host):
        FakeMetax(host, compile_library=None).install_tool()
