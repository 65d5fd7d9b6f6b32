"""Tests of `FakeHost`'s files, links and tools."""

import pytest

from hwlease import DriverError
from hwlease.testing import FakeHost


@pytest.fixture
def host(tmp_path):
    return FakeHost(tmp_path)


def test_files_and_links_are_the_hosts_own(host):
    host.add_file("/sys/devices/pci0/0000:3b:00.0/vendor", "0x1d1d\n")
    host.add_link("/sys/bus/pci/devices/0000:3b:00.0", "/sys/devices/pci0/0000:3b:00.0")
    assert host.pci_devices(0x1D1D) == ["0000:3b:00.0"]
    assert host.realpath("/sys/bus/pci/devices/0000:3b:00.0") == "/sys/devices/pci0/0000:3b:00.0"
    assert not host.exists("/etc/passwd")
    assert host.which("sh") is None


def test_a_tool_answers_only_the_calls_that_it_was_given(host):
    host.add_tool("x-smi -q 'a b'", "out $HOME\n", stderr="err\n", folder="/opt/x")
    assert host.run(["x-smi", "-q", "a b"], folders=["/opt/x"]) == ("out $HOME\n", "err\n", 0)
    with pytest.raises(DriverError, match="exited with 2: x-smi: invalid option: -L"):
        host.run(["x-smi", "-L"], folders=["/opt/x"])
    with pytest.raises(DriverError, match="not on PATH"):
        host.run(["x-smi"])
    assert host.calls == ["x-smi -q a b", "x-smi -L"]


def test_a_tool_can_fail_or_be_slow(host):
    host.add_tool("x-smi *", stderr="no driver", status=9)
    host.add_tool("x-smi --slow", delay_s=1)
    with pytest.raises(DriverError, match="exited with 9: no driver"):
        host.run(["x-smi", "anything"])
    with pytest.raises(DriverError, match="gave no answer"):
        host.run(["x-smi", "--slow"], timeout=0.05)
