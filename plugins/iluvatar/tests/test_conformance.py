"""Runs hwlease's conformance suite on the Iluvatar plugin."""

from pathlib import Path

import pytest

from hwlease.testing import Conformance

from .fakes import FakeIxml, board, chip, report, table

CHIPS = (*board(0x13), chip(0x40))


class TestIluvatar(Conformance):
    """The conformance tests, on a host whose fake ixsmi or library lists a two-chip board and one chip."""

    plugin = "hwlease_iluvatar"

    @pytest.fixture(autouse=True)
    def keep_compiler(self, compile_library):
        self.compile = compile_library

    def populate(self, host):
        host.add_tool("ixsmi", table(*CHIPS))
        host.add_tool("ixsmi -q -x", report(*CHIPS))

    def populate_library(self, host):
        library = self.compile(Path(__file__).with_name("ixml_standin.c"), "libixml.so", "-Werror")
        FakeIxml(library, host).set_chips(*CHIPS)
