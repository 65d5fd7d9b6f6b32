"""Tests on tool output that was recorded on real machines."""

import hwlease_metax as plugin
from support import CAPTURES, needs_captures

pytestmark = needs_captures


def test_a_host_with_slices_gives_its_busy_cards_links_and_sensors(machine):
    case = CAPTURES / "metax" / "c550-8x-sgpu-slices-busy-topo"
    machine.add_tool("mx-smi", (case / "table.txt").read_text())
    machine.add_tool("mx-smi topo -m", (case / "topo.txt").read_text())

    devices = plugin.hwlease_enumerate(machine)
    links = plugin.hwlease_links(machine, devices)

    assert [device.index for device in devices if device.busy_reason] == [4, 5, 7]
    assert devices[4].pid_memory_mib == {852237: 2324}
    assert [(link.kind, link.lanes) for link in links] == [("fabric", 1)] * 28
    assert len(plugin.hwlease_energy(machine, devices)) == 8
