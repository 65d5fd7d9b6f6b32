"""Runs hwlease's plugin conformance suite on the musa plugin."""

import ctypes
from pathlib import Path

import pytest

from hwlease.testing import Conformance

from . import servers

GPUS = [servers.Gpu(index) for index in range(3)]


class TestMusa(Conformance):
    """The conformance suite on a host with three cards that mthreads-gmi or libmtml reports."""

    plugin = "hwlease_musa"

    @pytest.fixture(autouse=True)
    def real_loader(self, binding, compile_library, monkeypatch):
        """Let the binding load libraries again, since the suite keeps the real ones out of its reach."""
        monkeypatch.setattr(binding, "CDLL", ctypes.CDLL)
        self.compile = compile_library

    def populate(self, host):
        servers.install_tool(host, GPUS)

    def populate_library(self, host):
        name = "libmtml.so.2"
        host.add_library(name, self.compile(Path(__file__).with_name("mtml_standin.c"), name))
        lines = "".join(f"{key} {status} {value}\n" for key, (status, value) in servers.answers(GPUS).items())
        host.environ["MTML_ANSWERS"] = str(host.add_file("/mtml-answers", lines))
        host.add_file("/dev/mtgpu.0")
