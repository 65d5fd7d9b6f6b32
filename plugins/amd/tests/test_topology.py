"""Tests of which GPUs are found in sysfs, and of their numbers, names and links."""

import os
from pathlib import Path

import pytest

import hwlease_amd as plugin
from hwlease import DriverError

from .hosts import MIB, NODES, Gpu, Kfd, apu, metrics, partitions, radeon


def test_a_card_has_its_identity_and_readings(machine, read):
    Kfd(machine, Gpu(0x45, load=3, files={"current_compute_partition": "SPX"}, properties={"domain": 0}))
    [card] = read()
    assert (card.name, card.pci, card.part) == ("AMD Instinct MI300X", "0000:45:00.0", None)
    assert (card.uuid, card.files) == ("GPU-0abc000000004500", ("/dev/dri/renderD128",))
    assert card.labels == {"architecture": "gfx942", "driver_version": "6.14.2", "compute_partition": "SPX"}
    assert (card.memory_total_mib, card.memory_used_mib, card.state) == (196592, 284, "free")
    assert (card.utilization, card.power_w, card.temperature_c) == (3, 137, 41.5)
    assert plugin.hwlease_detect(machine).priority == 40


def test_nodes_are_ordered_as_numbers_and_addresses_include_the_domain(machine, read):
    gpus = [Gpu(0x10 + position) for position in range(11)]
    gpus[0].properties["domain"], gpus[1].properties["domain"] = 1, None
    Kfd(machine, *gpus)
    assert [each.visible_id for each in read()] == [*map(str, range(1, 11)), "0"]
    assert read()[-1].pci == "0001:10:00.0"


@pytest.mark.parametrize("hidden", ["/dev/dri/renderD130", f"{NODES}/2/properties"])
def test_a_container_numbers_the_gpus_that_it_was_given_from_0(machine, read, hidden):
    Kfd(machine, Gpu(0x65), Gpu(0x45), Gpu(0x25))
    os.remove(machine.path(hidden))
    assert [(each.pci[5:7], each.index, each.visible_id) for each in read()] == [
        ("25", 0, "1"),
        ("65", 1, "0"),
    ]


def test_a_container_without_dev_kfd_has_no_backend_and_one_without_render_nodes_no_devices(machine):
    Kfd(machine, Gpu(0x65))
    machine.add_tool("amd-smi *", status=1)
    os.remove(machine.path("/dev/dri/renderD128"))
    assert plugin.hwlease_enumerate(machine) == []
    assert "--device /dev/dri" in machine.remarks[0]
    os.remove(machine.path("/dev/kfd"))
    assert plugin.hwlease_detect(machine) is None
    assert machine.calls == []


def test_hygons_cards_are_not_amds(machine, read):
    Kfd(machine, Gpu(0x25, properties={"vendor_id": 0x1D94}))
    machine.add_tool("amd-smi *", status=1)
    assert plugin.hwlease_detect(machine) is None
    Kfd(machine, Gpu(0x25, properties={"vendor_id": 0x1D94}), Gpu(0x45))
    assert [each.pci for each in read()] == ["0000:45:00.0"]


@pytest.mark.parametrize("sign", ["/sys/module/hycu", "/sys/module/hydcu", "/dev/mkfd", "/sys/module/nvidia"])
def test_a_tool_that_came_with_an_image_is_no_sign_beside_another_makers_driver(machine, sign):
    machine.add_tool("amd-smi *", folder="/opt/rocm/bin")
    assert plugin.hwlease_detect(machine)
    machine.add_file(sign)
    assert plugin.hwlease_detect(machine) is None


def test_a_node_that_cannot_be_located_fails_the_backend(machine):
    Kfd(machine, Gpu(0x25, properties={"location_id": None}))
    with pytest.raises(DriverError, match="lacks location_id"):
        plugin.hwlease_enumerate(machine)


def test_a_forbidden_render_node_fails_the_backend_unless_the_gpu_is_integrated(machine, monkeypatch):
    access = os.access
    monkeypatch.setattr(
        os, "access", lambda path, mode: access(path, mode) and not (mode and path.endswith("renderD128"))
    )
    Kfd(machine, apu())
    [integrated] = plugin.hwlease_enumerate(machine)
    assert integrated.healthy is False
    assert "`render`" in integrated.fault
    Kfd(machine, apu(), Gpu(0x25))
    with pytest.raises(DriverError, match="may not open /dev/dri/renderD128") as raised:
        plugin.hwlease_enumerate(machine)
    assert "`render`" in raised.value.fix


def test_partitions_have_their_cards_address_no_uuid_and_a_name_of_their_own(machine, read):
    Kfd(machine, *partitions(0x45, 3), Gpu(0x25))
    whole, *parts = read()
    assert [each.key for each in parts] == [f"0000:45:00.0/{number}" for number in range(3)]
    assert {(each.name, each.memory_total_mib, each.memory_group) for each in parts} == {
        (f"{whole.name} QPX", 49148, None)
    }
    assert [each.power_w for each in parts] == [137, None, None]


def test_partitions_are_recognised_without_their_cards_folder(machine, read):
    Kfd(machine, Gpu(0x45, partition=1), Gpu(0x45, partition=2))
    assert [each.key for each in read()] == ["0000:45:00.0/1", "0000:45:00.0/2"]


@pytest.mark.parametrize("given", [0, 2])
def test_a_container_with_one_partition_claims_it_under_the_hosts_name(machine, read, given):
    Kfd(machine, *partitions(0x45))
    for position in {0, 1, 2, 3} - {given}:
        os.remove(machine.path(f"{NODES}/{position + 1}/properties"))
    assert [(each.key, each.visible_id) for each in read()] == [(f"0000:45:00.0/{given}", "0")]


def test_virtual_functions_keep_their_function_numbers(machine, read):
    Kfd(machine, Gpu(0x45), Gpu(0x45, function=1), Gpu(0x65, function=3))
    assert [(each.pci[5:], each.part) for each in read()] == [
        ("45:00.0", None),
        ("45:00.1", None),
        ("65:00.3", None),
    ]


def test_partitions_that_each_report_the_whole_memory_share_it(machine, read):
    Kfd(machine, *partitions(0x45, 2, "DPX", total=196592))
    assert [each.memory_group for each in read()] == ["amd:0000:45:00.0"] * 2


def test_a_unique_id_that_two_cards_have_is_no_uuid(machine, read):
    Kfd(machine, *(radeon(bus, properties={"unique_id": 2**63}) for bus in (3, 7)))
    assert [each.key for each in read()] == ["0000:03:00.0", "0000:07:00.0"]


def test_names_come_from_libdrms_list_and_unlike_cards_differ_without_it(machine, read):
    Kfd(machine, radeon(3), radeon(5, files={"revision": "0xcc", "product_name": ""}), radeon(7, device_id=1))
    assert len({each.name for each in read()}) == 3
    assert read()[0].name == "AMD Radeon gfx1100 744c-c8"
    machine.add_file("/usr/share/libdrm/amdgpu.ids", "# id, revision, name\n1.0.0\n744C,\tCC,\tRadeon, Two\n")
    assert read()[1].name == "Radeon, Two"


@pytest.mark.parametrize(
    ("gpu", "is_integrated"),
    [
        (apu(), True),
        (apu(gfx=110501), True),
        (apu(gfx=130005, files={"gpu_metrics": metrics((3, 0))}), True),
        (radeon(3, properties={"unique_id": 0}), False),
        (Gpu(3, gfx=80003, files={"gpu_metrics": metrics((1, 0))}), False),
        (Gpu(3, device_id=0x74A0, properties={"cpu_cores_count": 24}), False),
    ],
    ids=["Raphael", "Strix Halo", "a later APU", "Radeon", "Polaris", "MI300A"],
)
def test_only_the_gpus_inside_ryzens_are_integrated(machine, read, gpu, is_integrated):
    Kfd(machine, gpu)
    assert read()[0].integrated is is_integrated


def test_an_apus_memory_is_the_larger_of_its_carve_out_and_the_hosts_ram(machine, read):
    large_carve_out = {"mem_info_vram_total": 98304 * MIB}
    Kfd(machine, apu(1), apu(2, total=98304, files=large_carve_out))
    assert [(each.memory_total_mib, each.memory_used_mib) for each in read()] == [(31000, 5120), (98304, 500)]


def test_xgmi_links_are_given_by_index_and_ranked(machine, read):
    kfd = Kfd(machine, Gpu(0x85), Gpu(0x65), *partitions(0x25, 2, "DPX"), Gpu(0xA5))
    kfd.link(0, 1, bandwidth=200000)
    kfd.link(1, 2, bandwidth=0)
    kfd.link(2, 3, bandwidth=0)
    kfd.link(0, 3, kind=2)
    kfd.link(0, -1)
    kfd.link(0, 4)
    Path(machine.path("/dev/dri/renderD136")).unlink()
    links = plugin.hwlease_links(machine, read())
    assert {(link.a, link.b): link.lanes for link in links} == {(2, 3): 4, (0, 2): 1, (0, 1): 2}
    assert {link.kind for link in links} == {"fabric"}


def test_a_recent_instinct_is_named_without_libdrms_list(machine, read):
    Kfd(machine, Gpu(0x11, device_id=0x75A3, gfx=90500))
    assert read()[0].name == "AMD Instinct MI355X"
