"""Runs hwlease's conformance suite on each of the AMD plugin's sources."""

from hwlease.testing import Conformance

from .hosts import Gpu, Kfd, metrics, partitions, row, smi_table


class TestSysfs(Conformance):
    """The conformance tests, on two whole cards and one with two partitions."""

    plugin = "hwlease_amd"

    def populate(self, host):
        with_counter = Gpu(0x45, files={"gpu_metrics": metrics((1, 3), count=7)})
        Kfd(host, with_counter, Gpu(0x25), *partitions(0x65, 2, "DPX")).link(0, 1)


class TestTool(Conformance):
    """The conformance tests, on a host that has only amd-smi."""

    plugin = "hwlease_amd"

    def populate(self, host):
        host.add_tool("amd-smi", smi_table([row(0, hip=1), row(1, hip=0)]))
