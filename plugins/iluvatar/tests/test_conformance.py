"""Runs hwlease's conformance suite on the Iluvatar plugin."""

from hwlease.testing import Conformance

from .fakes import board, chip, report, table


class TestIluvatar(Conformance):
    """The conformance tests, on a host whose fake ixsmi lists a two-chip board and a single chip."""

    plugin = "hwlease_iluvatar"

    def populate(self, host):
        chips = (*board(0x13), chip(0x40))
        host.add_tool("ixsmi", table(*chips))
        host.add_tool("ixsmi -q -x", report(*chips))
