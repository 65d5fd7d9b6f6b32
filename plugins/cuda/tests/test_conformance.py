"""Runs hwlease's plugin conformance suite on the cuda plugin."""

import pynvml
import pytest

from hwlease.testing import Conformance

from .servers import POWER_QUERY, NvmlStandIn, install_tool


@pytest.fixture(autouse=True)
def unloaded_binding(monkeypatch):
    """Make pynvml forget any library that an earlier test made it load."""
    monkeypatch.setattr(pynvml, "nvmlLib", None)
    monkeypatch.setattr(pynvml, "_nvmlGetFunctionPointer_cache", {})


class TestCuda(Conformance):
    """The conformance suite on a host with two GPUs that nvidia-smi or NVML reports."""

    plugin = "hwlease_cuda"

    @pytest.fixture(autouse=True)
    def keep_request(self, request):
        self.request = request

    def populate_library(self, host):
        library = self.request.getfixturevalue("standin")
        NvmlStandIn(library, host).show({}, {})
        host.add_library("libnvidia-ml.so.1", library)
        host.add_file("/dev/nvidiactl")

    def populate(self, host):
        install_tool(host, {}, {})
        host.add_tool(
            POWER_QUERY,
            "0, 61\n1, 70\n",
        )
