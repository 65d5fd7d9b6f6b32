"""Runs hwlease's conformance suite on the MetaX plugin."""

import pytest

from hwlease.testing import Conformance

from .conftest import FakeMetax


class TestMetax(Conformance):
    """The conformance tests, on a host whose fake mx-smi or library lists four cards."""

    plugin = "hwlease_metax"

    @pytest.fixture(autouse=True)
    def keep_compiler(self, compile_library):
        self.compile = compile_library

    def populate(self, host):
        FakeMetax(host, compile_library=None).install_tool()

    def populate_library(self, host):
        FakeMetax(host, self.compile).install_library()
