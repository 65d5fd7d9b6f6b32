from pathlib import Path

from hwlease.testing import Conformance, FakeHost

LIST = """\
0, Acme X1, acme-7f3a91c2, 0000:3b:00.0, 12 MiB, 16384 MiB, []
1, Acme X1, acme-02be44d7, 0000:5e:00.0, 9210 MiB, 16384 MiB, [4242]
"""


class TestAcme(Conformance):
    plugin = "hwlease_acme"

    def populate(self, host: FakeHost) -> None:
        host.add_file("/dev/acme0")
        host.add_tool("acme-smi --list", LIST)
        host.add_tool("acme-smi --energy", "acme-7f3a91c2, 81250 mJ\nacme-02be44d7, 940100 mJ\n")


def test_a_card_with_a_process_is_busy(tmp_path: Path) -> None:
    host = FakeHost(tmp_path)
    host.add_tool("acme-smi --list", LIST)
    devices = host.discover(plugins=["hwlease_acme"]).devices
    assert [device.state for device in devices if device.backend == "acme"] == ["free", "busy"]
