"""Tests of calls that fail, and of boards whose numbers and memory differ from a server's."""

import pytest

import hwlease_ascend as plugin
from hwlease import DriverError
from hwlease.framework.devices import why_busy
from hwlease_ascend import library, table, tool
from lost_cards import start_measuring

from .servers import SERVERS, board_310b, changed, info, install_tool, mapping

FAILURES = [
    {"status": 1},
    {},
    {"stdout": "dcmi module initialize failed. ret is -8005\n", "status": 187},
    {"stdout": "Failed to query it.\n"},
]


@pytest.mark.parametrize("answer", [*FAILURES, {"stdout": mapping(SERVERS["910b"][:2])}])
def test_a_failed_map_fails_the_reading_instead_of_renumbering_chips(machine, answer):
    machine.add_tool("npu-smi info", info(SERVERS["910b"][1:]))
    machine.add_tool("npu-smi info -m", **answer)
    with pytest.raises(DriverError, match="npu-smi info -m"):
        tool.devices(machine)


@pytest.mark.parametrize("answer", FAILURES)
def test_a_failed_board_report_fails_the_reading_unless_the_chip_is_unhealthy(machine, answer):
    machine.add_tool("npu-smi info", info(board_310b()))
    machine.add_tool("npu-smi info -t board -i 0 -c 0", **answer)
    with pytest.raises(DriverError, match="-t board"):
        tool.devices(machine)
    machine.add_tool("npu-smi info", info(changed(board_310b(), 0, health="Critical")))
    assert [device.healthy for device in tool.devices(machine)] == [False]


@pytest.mark.parametrize("words", ["This command cannot be executed on a container.", "Permission denied"])
def test_a_board_report_that_will_never_work_is_done_without(machine, words):
    machine.add_tool("npu-smi info", info(board_310b()))
    machine.add_tool("npu-smi info -t board -i 0 -c 0", f"{words}\n", status=1)
    assert [(device.healthy, device.uuid) for device in tool.devices(machine)] == [(True, None)]


def test_two_boards_that_both_say_device_0_are_told_apart(machine, dcmi):
    boards = [board_310b()[0]._replace(card=card) for card in (0, 1)]
    dcmi(boards)
    install_tool(machine, boards)
    for source in (library, tool):
        assert [(d.index, d.visible_id) for d in source.devices(machine)] == [(0, "0"), (1, "1")]


@pytest.mark.parametrize(
    ("name", "bus", "busy"), [("310B1", None, False), ("310", None, False), ("310", 0x50, True)]
)
def test_used_memory_counts_on_a_card_but_not_where_it_is_the_hosts_ram(machine, dcmi, name, bus, busy):
    npus = changed(board_310b(), 0, name=name, bus=bus, used=9000)
    dcmi(npus)
    install_tool(machine, npus)
    assert [bool(why_busy(source.devices(machine)[0])) for source in (library, tool)] == [busy, busy]


@pytest.mark.parametrize(("status", "busy"), [(-8005, True), (-8002, True), (-8255, False)])
def test_a_loaded_chip_is_busy_if_its_process_query_fails(machine, dcmi, status, busy):
    dcmi(SERVERS["910b"], {"processes:1:0": [status]})
    assert [bool(why_busy(device)) for device in library.devices(machine)] == [False, busy, False, False]
    assert len(machine.remarks) == busy


def test_an_error_in_place_of_the_process_table_is_not_idleness(machine):
    machine.add_tool(
        "npu-smi info", info(SERVERS["910b"], process_table=False) + "Get process info failed.\n"
    )
    assert {device.pids_fault for device in tool.devices(machine)} == {"Get process info failed."}


def test_a_lone_chip_whose_readings_are_errors_is_unhealthy(machine, dcmi):
    npus = SERVERS["910b"][:1]
    dcmi(npus, {f"{call}:0:0": [-8006] for call in ("load", "power", "temperature")})
    install_tool(machine, changed(npus, 0, load="ERR", power="ERR", temperature="ERR"))
    assert [source.devices(machine)[0].healthy for source in (library, tool)] == [False, False]


@pytest.mark.parametrize(("server", "call"), [("910b", "pcie"), ("950-ub", "die")])
def test_a_chip_that_cannot_be_identified_is_unhealthy(machine, dcmi, server, call):
    dcmi(SERVERS[server][:2], {f"{call}:1:0": [-8006]})
    assert [device.healthy for device in library.devices(machine)] == [True, False]


@pytest.mark.parametrize(
    ("count", "nodes", "files"),
    [(2, (2, 5), [2, 5]), (2, (0, 1), []), (2, (2, 3, 5), []), (1, (12,), [12]), (1, (), [])],
)
def test_the_tool_names_a_node_only_where_there_is_no_doubt(machine, count, nodes, files):
    install_tool(machine, SERVERS["910b-container"][:count])
    for number in nodes:
        machine.add_file(f"/dev/davinci{number}")
    found = [file for device in tool.devices(machine) for file in device.files]
    assert found == [f"/dev/davinci{number}" for number in files]


def test_containers_share_the_library_and_the_tool(machine):
    paths = ("/usr/local/dcmi/libdcmi.so", "/usr/local/sbin/npu-smi")
    assert plugin.hwlease_container_files(machine) == []
    files = [str(machine.add_file(path)) for path in paths]
    assert plugin.hwlease_container_files(machine) == files


@pytest.mark.parametrize("source", ["library", "tool"])
def test_a_sensor_follows_its_card_when_an_earlier_card_drops_off_the_bus(machine, dcmi, source):
    """A 950 is numbered by its logical id. Other models have card ids, which do not change."""
    install = dcmi if source == "library" else lambda npus: install_tool(machine, npus)
    first, second = SERVERS["950"]
    install([first, second])
    read = start_measuring(machine, "ascend")
    install([first._replace(bus=second.bus, power=500)])
    assert read() == {"ascend:1": 500}


def test_a_table_that_ends_between_two_chips_is_asked_for_again(machine, monkeypatch):
    npus = SERVERS["910b"]
    machine.add_tool("npu-smi info", info(npus[:2], process_table=False))
    run = machine.run

    def run_and_recover(*arguments, **options):
        output = run(*arguments, **options)
        install_tool(machine, npus)
        return output

    monkeypatch.setattr(machine, "run", run_and_recover)
    assert [device.pids_fault for device in tool.devices(machine)] == [None] * len(npus)


@pytest.mark.parametrize(("version", "is_cut"), [("6.0.1", False), ("22.0.4", False), ("23.0.rc2", True)])
def test_only_a_release_from_23_on_must_list_its_processes(version, is_cut):
    text = info(SERVERS["910b"], process_table=False).replace("25.0.9", version)
    assert bool(table.parse_info(text)[0].process_fault) == is_cut
