"""Runs hwlease's plugin conformance suite on the cuda plugin."""

import pynvml
import pytest

from hwlease.testing import Conformance

from .servers import install_tool


@pytest.fixture(autouse=True)
def unloaded_binding(monkeypatch):
    """Make pynvml forget any library that an earlier test made it load."""
    monkeypatch.setattr(pynvml, "nvmlLib", None)


class TestCuda(Conformance):
    """The conformance suite on a host with two GPUs that nvidia-smi reports."""

    plugin = "hwlease_cuda"

    def populate(self, host):
        install_tool(host, {}, {})
        host.add_tool(
            "nvidia-smi --query-gpu=index,power.draw --format=csv,noheader,nounits", "0, 61\n1, 70\n"
        )
