"""Tests of what the plugin reads from xpu-smi, alone and beside sysfs, and of a tool that fails."""

import json
from dataclasses import replace

import pytest

import hwlease_intel as plugin
from hwlease import DriverError
from hwlease.framework.devices import key_of, why_busy
from hwlease_intel import output

from .servers import INTEGRATED, Gpu, arcs, discovery, install_sysfs, install_tool, max_1550s, read, table

both_releases = pytest.mark.parametrize("release", [1, 2])


@both_releases
@pytest.mark.parametrize("has_sysfs", [True, False])
def test_the_tool_gives_names_memory_and_processes(machine, release, has_sysfs):
    idle, working, hidden_owner = arcs(3)
    cards = (
        replace(idle, processes=[(70, "xpu-smi", 206)], used_mib=240),
        replace(working, processes=[(80, "python 3", 5000)], used_mib=5040),
        replace(hidden_owner, used_mib=8192),
    )
    install_sysfs(machine, *cards if has_sysfs else ())
    install_tool(machine, *cards, release=release)
    devices = read(machine)
    assert {(device.name, device.memory_total_mib) for device in devices} == {(idle.name, 24480)}
    assert [device.memory_used_mib for device in devices] == [240, 5040, 8192]
    assert [device.pid_memory_mib for device in devices] == [{}, {80: 5000}, {}]
    assert [bool(why_busy(device)) for device in devices] == [False, True, True]


def test_release_2_takes_two_calls_for_any_number_of_cards(machine):
    install_tool(machine, *arcs(4), release=2)
    device = read(machine)[3]
    assert (device.utilization, device.temperature_c, device.power_w) == (7, 44, 61)
    assert machine.calls == ["xpu-smi discovery -j", "xpu-smi"]


@pytest.mark.parametrize("call", ["discovery", ""])
def test_one_text_form_is_enough_even_after_info_lines(machine, call):
    cards = max_1550s(1) + arcs(2)[1:] + [Gpu("0001:05:00.0", name="Intel(R) Arc(TM) A750 Graphics")]
    text = discovery(cards) if call else table(cards)
    machine.add_tool(f"xpu-smi {call}", f"[Info] No power domain {{0}}: N/A.\n{text}")
    assert [(each.name, each.pci, why_busy(each)) for each in read(machine)] == [
        (card.name, card.pci, None) for card in cards
    ]


@pytest.mark.parametrize(("readings", "watts"), [("N/A  N/A  N/A / 200W", None), ("61%  N/A  9W", 9)])
def test_neither_a_power_limit_nor_a_fan_is_taken_for_a_reading(readings, watts):
    (card,) = output.parse_table(table(arcs(1), readings)).cards
    assert (card.power_w, card.utilization, card.temperature_c) == (watts, 7, None)


def test_cards_are_matched_by_address_and_keep_their_keys_with_the_tool(machine):
    small, large = Gpu("0000:18:00.0", total_mib=8000), Gpu("0001:18:00.0")
    install_sysfs(machine, small, large)
    keys = [key_of(device) for device in read(machine)]
    install_tool(machine, large, small)
    first, second = read(machine)
    assert (first.memory_total_mib, second.memory_total_mib) == (8000, 24480)
    assert first.labels["uuid"] == second.labels["uuid"]
    assert [key_of(first), key_of(second)] == keys == [small.pci, large.pci]


def test_a_card_that_the_runtime_cannot_start_takes_no_number(machine):
    install_sysfs(machine, INTEGRATED, *arcs(2))
    install_tool(machine, arcs(2)[1])
    assert [(each.healthy, each.visible_id) for each in read(machine)] == [
        (None, "1"),
        (False, "9999"),
        (None, "0"),
    ]


def test_no_number_is_guessed_after_a_model_that_the_tool_omits(machine):
    first, second = arcs(2)
    install_sysfs(machine, replace(first, device_id=0xE20B), second)
    install_tool(machine, second)
    with pytest.raises(DriverError, match="numbers are unknown"):
        read(machine)


@pytest.mark.parametrize(("load", "is_busy"), [("7%", False), ("100%", True)])
@pytest.mark.parametrize("program", ["python3", "chrome"])
def test_a_desktops_small_program_or_browser_is_a_job_only_under_load(machine, program, load, is_busy):
    cards = arcs(1, used_mib=800, processes=[(50, "gnome-shell", 300), (51, program, 480)])
    machine.add_tool("xpu-smi discovery", discovery(cards))
    machine.add_tool("xpu-smi", table(cards).replace("7%  Default", f"{load}  Default"))
    assert bool(why_busy(read(machine)[0])) == is_busy


def test_an_integrated_gpu_is_not_busy_for_its_memory(machine):
    install_tool(machine, replace(INTEGRATED, used_mib=30100), release=2)
    (device,) = read(machine)
    assert (device.integrated, device.memory_used_mib, why_busy(device)) == (True, 30000, None)


def test_the_tool_is_run_without_the_inherited_masks(machine):
    script = machine.folder / "bin" / "xpu-smi"
    script.write_text('#!/bin/sh\necho "mask:$ZE_AFFINITY_MASK$ONEAPI_DEVICE_SELECTOR:"; exit 1\n')
    script.chmod(0o755)
    with pytest.raises(DriverError, match="mask::"):
        read(machine, ZE_AFFINITY_MASK="1", ONEAPI_DEVICE_SELECTOR="level_zero:0")


@pytest.mark.parametrize(
    ("stdout", "status", "words"),
    [
        ("Error: Level Zero Initialization Error\n", 0, "Initialization"),
        ('{"errno": 3, "error": "zeInit failed"}', 0, "zeInit failed"),
        ("No device discovered\n", 0, "No device discovered"),
        ("libze_loader.so.1: cannot open shared object file", 127, "libze_loader"),
        ('{"device_list": [{"device_id": 0, ', 0, "cut off"),
        ('{"device_list": [{"device_id": 0, "vendor_name": "Intel"}]}', 0, "without its id or PCI address"),
    ],
)
def test_a_tool_that_fails_gives_its_words_and_a_fix(machine, stdout, status, words):
    machine.add_tool("xpu-smi *", stdout, status=status)
    with pytest.raises(DriverError, match=words) as failure:
        read(machine)
    assert "xpu-smi discovery" in failure.value.fix


def test_a_tool_that_hangs_fails_the_backend_even_beside_sysfs(machine):
    install_sysfs(machine, *arcs(1))
    machine.add_tool("xpu-smi *", delay_s=30)
    with pytest.raises(DriverError, match="gave no answer"):
        read(machine, HWLEASE_PROBE_TIMEOUT="0.05")


@pytest.mark.parametrize("call", ["ps", "discovery -d 0 -j"])
def test_a_card_whose_use_cannot_be_read_is_not_taken_for_idle(machine, call):
    cards = [*arcs(1, used_mib=400), arcs(2)[1]]
    install_sysfs(machine, *cards)
    install_tool(machine, *cards)
    machine.add_tool(f"xpu-smi {call}", stderr="device lost", status=1)
    unknown, idle = map(why_busy, read(machine))
    assert "device lost" in unknown
    assert idle is None


@pytest.mark.parametrize("call", ["discovery -d 0 -j", "*"])
def test_a_tool_that_tells_no_cards_use_fails_the_backend_so_that_no_request_waits(machine, call):
    install_sysfs(machine, *arcs(1), INTEGRATED)
    if call != "*":
        install_tool(machine, *arcs(1), INTEGRATED)
    machine.add_tool(f"xpu-smi {call}", stderr="Permission denied", status=1)
    with pytest.raises(DriverError, match="Permission denied") as failure:
        read(machine)
    assert "off PATH" in failure.value.fix


def test_sysfs_is_enough_for_cards_that_the_tool_is_too_old_to_list(machine):
    install_sysfs(machine, *arcs(1))
    install_tool(machine)
    assert [why_busy(device) for device in read(machine)] == [None]


def test_the_tools_words_are_given_even_if_it_refuses_to_print_json(machine):
    machine.add_tool("xpu-smi discovery", "No device discovered\n")
    with pytest.raises(DriverError, match="No device discovered"):
        read(machine)


def test_a_table_that_is_cut_off_anywhere_loses_no_card_and_no_process():
    text = table(arcs(2, processes=[(80, "python", 500)])).rstrip()
    for length in range(text.index("v2"), len(text)):
        with pytest.raises(DriverError, match="cut off"):
            output.parse_table(text[:length])


def test_a_list_that_is_cut_off_within_a_border_is_refused():
    text = discovery(arcs(2))
    with pytest.raises(DriverError, match="cut off"):
        output.parse_discovery(text[: text.index("------+\n| 1")])


@pytest.mark.parametrize("at", [1, 2, -1])
def test_a_new_column_changes_nothing(at):
    def widened(text):
        rows = [line.split("|") for line in text.splitlines()]
        return "\n".join("|".join([*row[:at], " 55% ", *row[at:]] if row[3:] else row) for row in rows)

    cards = arcs(2)
    assert output.parse_discovery(widened(discovery(cards))) == output.parse_discovery(discovery(cards))
    assert output.parse_table(widened(table(cards))) == output.parse_table(table(cards))


def test_another_vendors_tool_of_the_same_name_lists_no_card(machine):
    machine.add_tool("xpu-smi", "+---+\n| XPU-SMI  Driver Version: 5 |\n| 0  P800 | 0000:03:00.0 |\n+---+\n")
    assert read(machine) == []


@pytest.mark.parametrize("form", ["json", "discovery", "table"])
def test_output_that_is_cut_off_anywhere_never_gives_a_wrong_card(form):
    cards = arcs(2, processes=[(80, "python", 5000)])
    listing = {"device_list": [{"device_id": 0, "device_name": "Intel", "pci_bdf_address": cards[0].pci}]}
    text = {"json": json.dumps(listing), "discovery": discovery(cards), "table": table(cards)}[form]

    def parse(text):
        return (
            getattr(output.parse_table(text), "cards", [])
            if form == "table"
            else output.parse_discovery(text)
        )

    whole = parse(text)
    for length in range(len(text)):
        try:
            found = parse(text[:length])
        except DriverError:
            continue
        assert found == whole[: len(found)]


@pytest.mark.parametrize("separator", ["  ", " | "])
def test_the_xe_links_of_tiles_are_added_up_for_their_cards(machine, separator):
    first, second, third = max_1550s(3)
    install_sysfs(machine, first, second, third)
    install_tool(machine, second, third)
    rows = [
        ["", "GPU 0/0", "GPU 0/1", "GPU 1/0", "GPU 1/1", "CPU Affinity"],
        ["GPU 0/0", "S", "MDF", "XL*", "XL8", "0-9"],
        ["GPU 0/1", "MDF", "S", "XL8", "XL*", "0-9"],
        ["GPU 1/0", "XL*", "XL8", "S", "MDF", "0-9"],
        ["GPU 1/1", "XL8", "XL*", "MDF", "S", "0-9"],
    ]
    machine.add_tool("xpu-smi topology -m", "".join(separator.join(row) + "\n" for row in rows))
    (link,) = plugin.hwlease_links(machine, read(machine))
    assert (link.a, link.b, link.kind, link.lanes) == (1, 2, "fabric", 16)


def test_a_card_that_one_of_two_answers_lacks_is_kept_and_is_free_only_if_its_use_is_known(machine):
    machine.add_tool("xpu-smi discovery", discovery(arcs(1)))
    machine.add_tool("xpu-smi", table(arcs(2)))
    assert [bool(why_busy(device)) for device in read(machine)] == [False, False]
    machine.add_tool("xpu-smi discovery", discovery(arcs(3)))
    assert [bool(why_busy(device)) for device in read(machine)] == [False, False, True]


def test_a_list_without_borders_gives_the_same_cards():
    text = discovery(arcs(2))
    plain = "".join(f"{line[2:].replace('|', ' ')}\r\n" for line in text.splitlines() if line[0] == "|")
    assert output.parse_discovery(plain) == output.parse_discovery(text)
    with pytest.raises(DriverError, match="cut off"):
        output.parse_discovery(plain[:-9])


def test_no_card_is_lost_if_a_warning_runs_into_the_json():
    listed = [{"device_id": n, "vendor_name": "Intel", "pci_bdf_address": f"0000:0{n}:00.0"} for n in (0, 1)]
    text = json.dumps({"device_list": listed}, indent=4)
    assert [card.number for card in output.parse_discovery(f"[Info] starting...{text}")] == [0, 1]
