"""Tests of detection, and of reading chips through npu-smi."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

import hwlease_ascend as plugin
from hwlease import DriverError
from hwlease.framework.devices import why_busy
from hwlease_ascend import table, tool
from support import CAPTURES, needs_captures

from .servers import SERVERS, changed, info, install_tool, mapping, server_910b

BUSY = {name: changed(npus, len(npus) - 1, processes=[(4242, "a|b", 900)]) for name, npus in SERVERS.items()}


@pytest.mark.parametrize("server", SERVERS)
@pytest.mark.parametrize("container_pids", [False, True])
def test_each_layout_is_read_from_the_plain_table_alone(machine, server, container_pids):
    npus = BUSY[server]
    machine.add_tool("npu-smi info", info(npus, container_pids=container_pids))
    for device, npu in zip(plugin.hwlease_enumerate(machine), npus, strict=True):
        assert (device.index, device.visible_id, device.name) == (npu.index, str(npu.logical), npu.name)
        assert device.pci == (npu.bus and f"0000:{npu.bus:02x}:00.0")
        assert (device.memory_used_mib, device.memory_total_mib) == (npu.used, npu.total)
        assert (device.utilization, device.power_w, device.temperature_c) == (
            npu.load,
            npu.power,
            npu.temperature,
        )
        assert device.pid_memory_mib == {pid: mib for pid, _, mib in npu.processes}
        assert device.healthy and device.memory_used_mib < device.idle_memory_mib


def test_detection_needs_a_chip_or_the_tool(machine):
    machine.add_file("/usr/local/Ascend/ascend-toolkit/set_env.sh")
    machine.add_file("/dev/davinci_manager")
    machine.add_file("/sys/bus/pci/devices/0000:7d:00.0/vendor", "0x19e5")
    assert plugin.hwlease_detect(machine) is None
    machine.add_tool("npu-smi *", folder="/usr/local/sbin")
    assert plugin.hwlease_detect(machine).evidence.endswith("/usr/local/sbin/npu-smi")


def test_logical_ids_come_from_the_map_instead_of_the_tables_order(machine):
    install_tool(machine, [npu._replace(logical=3 - npu.logical) for npu in SERVERS["910b"]])
    assert [device.visible_id for device in tool.devices(machine)] == ["3", "2", "1", "0"]


def test_a_chip_that_only_the_map_lists_gets_a_warning(machine):
    install_tool(machine, SERVERS["910b"])
    machine.add_tool("npu-smi info", info(SERVERS["910b"][1:]))
    assert [device.visible_id for device in tool.devices(machine)] == ["1", "2", "3"]
    assert "only 3 of the 4 chips" in machine.remarks[0]


@pytest.mark.parametrize(
    ("npus", "parts"),
    [
        (SERVERS["duo"], ["0", "1", "0", "1"]),
        (SERVERS["duo"][:1], ["0"]),
        (SERVERS["a3"], [None] * 4),
        ([npu._replace(bus=0) for npu in SERVERS["910b-container"]], ["2.0", "5.0"]),
    ],
)
def test_chips_on_one_address_are_told_apart(machine, npus, parts):
    machine.add_tool("npu-smi info", info(npus))
    assert [device.part for device in tool.devices(machine)] == parts


def test_warnings_and_a_missing_process_table_are_accepted(machine):
    text = info(SERVERS["910b"], process_table=False)
    machine.add_tool("npu-smi info", f"DrvMngGetConsoleLogLevel failed.\n{text}[WARNING]Reinstall it.\n")
    assert len(tool.devices(machine)) == 4


def test_the_last_border_may_be_missing_only_where_there_is_no_process():
    idle, busy = (info(npus).rpartition("+=")[0].rpartition("\n")[0] for npus in (SERVERS["a3"], BUSY["a3"]))
    assert table.parse_info(idle) == table.parse_info(info(SERVERS["a3"]))
    with pytest.raises(DriverError, match="cut off"):
        table.parse_info(busy)


@pytest.mark.parametrize(("server", "state"), [("950", "free"), ("910b", "busy")])
def test_an_idle_950_holds_more_than_other_chips(machine, server, state):
    machine.add_tool("npu-smi info", info(changed(SERVERS[server], 0, used=5250)))
    assert ("busy" if why_busy(tool.devices(machine)[0]) else "free") == state


@pytest.mark.parametrize("server", ["910b", "310"])
@pytest.mark.parametrize("damage", [lambda row: "", lambda row: row.replace("| 7 ", "| ")])
def test_a_chip_with_an_unreadable_row_is_unhealthy_and_still_counts(machine, server, damage):
    lines = info(SERVERS[server]).splitlines()
    lines[10] = damage(lines[10])
    machine.add_tool("npu-smi info", "\n".join(lines))
    devices = tool.devices(machine)
    assert [(d.index, d.visible_id) for d in devices if d.healthy] == [(0, "0"), (2, "2"), (3, "3")]
    assert (devices[1].index, devices[1].healthy, devices[1].memory_total_mib) == (1, False, None)


@pytest.mark.parametrize(
    ("stdout", "status", "words"),
    [
        ("", 0, "printed nothing"),
        ("get card list failed", 0, "get card list failed"),
        (info(SERVERS["910b"]), 3, "exited with 3"),
        (info(SERVERS["910b"]).partition("B0:00")[0], 0, "cut off"),
        (info(SERVERS["910b"]).replace("Health", "State"), 0, "header that is not understood"),
        (info(BUSY["910b"]).replace("| 3  0 ", "| 8  0 "), 0, "fits no chip"),
    ],
    ids=["silent", "error text", "status", "cut", "header", "stray process"],
)
def test_a_broken_tool_fails_with_its_message_and_a_fix(machine, stdout, status, words):
    machine.add_tool("npu-smi info", stdout, status=status)
    with pytest.raises(DriverError, match=words) as failure:
        plugin.hwlease_enumerate(machine)
    assert "npu-smi info" in failure.value.fix


def test_the_tool_is_not_run_again_after_a_timeout(machine):
    machine.environ["HWLEASE_PROBE_TIMEOUT"] = "0.1"
    machine.add_tool("npu-smi *", delay_s=2)
    with pytest.raises(DriverError, match="gave no answer"):
        plugin.hwlease_enumerate(machine)
    assert len(machine.calls) <= 1


def test_a_server_without_cards_has_no_devices_and_no_error(machine):
    machine.add_tool("npu-smi info", "There is no NPU card on this server.\n")
    assert plugin.hwlease_enumerate(machine) == []


def test_the_tool_runs_without_the_inherited_mask(machine):
    script = machine.folder / "bin" / "npu-smi"
    script.write_text('#!/bin/sh\necho "mask ${ASCEND_RT_VISIBLE_DEVICES-unset}"')
    script.chmod(0o755)
    machine.environ["ASCEND_RT_VISIBLE_DEVICES"] = "1"
    with pytest.raises(DriverError, match="mask unset"):
        tool.devices(machine)


def test_the_tool_runs_once_for_each_reading_and_never_to_list_sensors(machine):
    install_tool(machine, SERVERS["a3"])
    devices = plugin.hwlease_enumerate(machine)
    before = machine.calls
    sensors = plugin.hwlease_energy(machine, devices)
    for power in (200.5, 300.5):
        machine.add_tool("npu-smi info", info(changed(SERVERS["a3"], 0, power=power)))
        assert plugin.hwlease_read_energy(machine, sensors) == {"ascend:2": power, "ascend:3": 173.5}
    assert machine.calls == [*before, "npu-smi info", "npu-smi info"]


def test_the_sensor_of_a_card_without_a_power_reading_has_a_fault(machine):
    install_tool(machine, SERVERS["duo"])
    sensors = plugin.hwlease_energy(machine, plugin.hwlease_enumerate(machine))
    assert [(s.devices, s.fault) for s in sensors] == [
        (pair, "the driver gives no power reading") for pair in [(0, 1), (2, 3)]
    ]


def respaced(text, rng):
    text = re.sub(r" +", lambda _: " " * rng.randint(1, 4), text)
    return text.replace("\n", rng.choice(["\n", "\r\n", " \n"]))


@given(st.sampled_from(list(BUSY.values())), st.randoms(use_true_random=True))
def test_spacing_and_line_ends_do_not_matter(npus, rng):
    assert table.parse_info(respaced(info(npus), rng)) == table.parse_info(info(npus))
    assert table.parse_map(respaced(mapping(npus), rng)) == {(n.card, n.slot): n.logical for n in npus}


@pytest.mark.parametrize("server", ["910b-container", "duo", "950"])
def test_a_table_cut_anywhere_gives_right_records_or_fails(server):
    text = info(BUSY[server])
    whole = table.parse_info(text)
    for end in range(len(text)):
        try:
            chips = table.parse_info(text[:end])
        except DriverError as error:
            assert "cut off" in str(error)
            continue
        assert all(
            chip == correct
            or (chip.process_fault and chip._replace(process_fault=None) == correct._replace(processes=()))
            for chip, correct in zip(chips, whole, strict=False)
        )
        last = text[:end].rpartition("\n")[2]
        assert not chips or last[:1] != "|" or "No running" in last


def test_a_map_cut_anywhere_gives_no_wrong_id():
    text = mapping(server_910b(range(12)))
    whole = table.parse_map(text).items()
    assert all(table.parse_map(text[:end]).items() <= whole for end in range(len(text)))


@needs_captures
def test_recorded_formats(machine):
    folder = CAPTURES / "ascend"
    reference, linked = folder / "910a-map-and-board-only", folder / "910b4-8x-busy-topo"
    assert table.parse_map((reference / "map.txt").read_text()) == {(n, 0): n for n in range(8)}
    assert table.parse_die((reference / "board-chip.txt").read_text()) == "-".join(n * 8 for n in "12345")
    machine.add_tool("npu-smi info", (linked / "info.txt").read_text())
    machine.add_tool("npu-smi info -t topo", (linked / "topo.txt").read_text())
    links = plugin.hwlease_links(machine, plugin.hwlease_enumerate(machine))
    assert [(link.kind, link.label) for link in links] == [("fabric", "HCCS")] * 28
