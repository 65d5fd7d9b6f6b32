"""Runs hwlease's conformance suite on the Hygon plugin."""

import pytest

from hwlease.testing import Conformance

from .conftest import FakeHygon


class TestHygon(Conformance):
    """The conformance tests, on a host whose fake hy-smi or stand-in library lists four cards."""

    plugin = "hwlease_hygon"

    @pytest.fixture(autouse=True)
    def keep_compiler(self, compile_library):
        self.compile = compile_library

    def populate(self, host):
        FakeHygon(host, self.compile).install_tool()

    def populate_library(self, host):
        FakeHygon(host, self.compile).install_library()
