"""Runs hwlease's conformance suite on the Cambricon plugin."""

from hwlease.testing import Conformance

from .fakes import FakeCnmon, board, chip


class TestCambricon(Conformance):
    """The conformance tests, on a host whose fake cnmon lists a single chip and a board with two."""

    plugin = "hwlease_cambricon"

    def populate(self, host):
        FakeCnmon(host).set_chips(chip(0x10), *board(0x39))
