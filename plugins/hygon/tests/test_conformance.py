"""Runs hwlease's conformance suite on the Hygon plugin."""

from hwlease.testing import Conformance

from .conftest import FakeHygon


class TestHygon(Conformance):
    """The conformance tests, on a host whose fake hy-smi lists four cards."""

    plugin = "hwlease_hygon"

    def populate(self, host):
        FakeHygon(host, compile_library=None).install_tool()
