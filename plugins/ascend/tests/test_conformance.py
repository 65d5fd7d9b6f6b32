"""Runs hwlease's plugin conformance suite on the ascend plugin."""

from pathlib import Path

import pytest

from hwlease.testing import Conformance

from . import servers


class TestAscend(Conformance):
    """The conformance suite on an A3 server that npu-smi or libdcmi reports."""

    plugin = "hwlease_ascend"

    @pytest.fixture(autouse=True)
    def keep_compiler(self, compile_library):
        self.compile = compile_library

    def populate(self, host):
        servers.install_tool(host, servers.server_a3())

    def populate_library(self, host):
        host.add_library("libdcmi.so", self.compile(Path(__file__).with_name("dcmi_standin.c"), "libdcmi.so"))
        answers = servers.answers(npus := servers.server_a3())
        lines = "".join(f"{key} {' '.join(map(str, values))}\n" for key, values in answers.items())
        host.environ["DCMI_ANSWERS"] = str(host.add_file("/dcmi-answers", lines))
        for npu in npus:
            host.add_file(f"/dev/davinci{npu.index}")
