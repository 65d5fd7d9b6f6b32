"""Tests of detection, and of reading cards through mthreads-gmi."""

import re

import attrs
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hwlease_musa as plugin
from hwlease import DriverError
from hwlease.framework.devices import why_busy
from hwlease_musa.report import parse_report
from hwlease_musa.table import parse_table
from support import CAPTURES, needs_captures

from .servers import BUSY, IDLE, LAYOUTS, Gpu, install_tool, report, table


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_is_read_from_the_plain_table_alone(machine, layout):
    machine.add_tool("mthreads-gmi", f"[W] no display\n{table(BUSY, layout)}2026-01-05 [W] update me\n")
    for device, gpu in zip(plugin.hwlease_enumerate(machine), BUSY, strict=True):
        assert (device.index, device.name, device.pci) == (gpu.index, gpu.name, gpu.bus[4:].lower())
        assert (device.memory_used_mib, device.memory_total_mib) == (gpu.used, gpu.total)
        assert (device.utilization, device.temperature_c) == (gpu.load, gpu.temperature)
        assert device.pid_memory_mib == {pid: mib for pid, _, mib in gpu.processes}
        assert (device.uuid, device.power_w, device.healthy) == (None, None, None)


def test_detection_needs_more_than_the_sdk(machine):
    machine.add_tool("mthreads-gmi *", folder="/usr/local/musa/bin")
    assert plugin.hwlease_detect(machine) is None
    machine.add_file("/sys/module/mtgpu/version")
    assert plugin.hwlease_detect(machine).evidence.endswith("mthreads-gmi")
    machine.add_file("/dev/mtgpu.12")
    assert plugin.hwlease_detect(machine).evidence == "/dev/mtgpu.12"


def test_the_json_report_is_enough_without_the_table(machine):
    machine.add_tool("mthreads-gmi -q --json", f"[W] no display\n{report(IDLE)}\n[W] bye")
    devices = plugin.hwlease_enumerate(machine)
    assert [(d.uuid, d.power_w) for d in devices] == [(gpu.uuid, gpu.power) for gpu in IDLE]
    assert any("invalid option" in remark for remark in machine.remarks)


def test_a_uuid_reported_for_another_pci_address_is_not_used(machine):
    install_tool(machine, IDLE)
    machine.add_tool("mthreads-gmi -q --json", report(IDLE).replace("1a:00.0", "99:00.0"))
    assert [device.uuid for device in plugin.hwlease_enumerate(machine)] == [None, IDLE[1].uuid, IDLE[2].uuid]


def test_a_card_with_no_readings_is_unhealthy():
    text = re.sub(r"999(%|MiB|C)", "N/A", table([Gpu(0, "N/A", 999, 999, 999, 999), Gpu(1)]))
    assert [(d.index, d.healthy, d.memory_total_mib) for d in parse_table(text)] == [
        (0, False, None),
        (1, None, 49152),
    ]


@pytest.mark.parametrize("warning", ["09:30:00 | WARN | update me\n", "2 warnings were logged\n"])
def test_a_warning_after_the_table_is_ignored(warning):
    assert parse_table(table(BUSY) + warning) == parse_table(table(BUSY))


def test_a_desktop_is_listed_and_leaves_its_card_free():
    desktop = ((900, "/usr/lib/xorg/Xorg", 700), (901, "/usr/sbin/slick-greeter", 9))
    job = (4242, "python", 2)
    cards = parse_table(table([Gpu(0, used=1400, processes=desktop), Gpu(1, processes=(*desktop, job))]))
    assert (cards[0].pids, list(map(why_busy, cards))) == ((900, 901), [None, "in use by pid 4242"])


def test_a_missing_process_table_is_accepted():
    assert parse_table(table(IDLE).partition("\n\n")[0]) == parse_table(table(IDLE))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (table(IDLE).replace("\n0   MTT", "\n?   MTT"), "not understood"),
        (table(IDLE).replace("\n1   MTT", "\n?   MTT"), "not understood"),
        (table(BUSY).replace("\n1   77", "\n5   77"), "card 5"),
        (table(IDLE).partition("2A:00")[0], "cut off"),
        ("Error: no permission", "no permission"),
    ],
    ids=["first row", "later row", "stray process", "cut", "error text"],
)
def test_a_row_that_cannot_be_parsed_is_an_error(machine, text, words):
    machine.add_tool("mthreads-gmi", text)
    with pytest.raises(DriverError, match=words) as failure:
        plugin.hwlease_enumerate(machine)
    assert failure.value.fix


@pytest.mark.parametrize("text", ['{"GPU": [7]}', '{"GPU": [{"Index": "N/A"}]}', '{"GPU": [' + "[" * 10**5])
def test_a_malformed_report_fails_clearly(text):
    with pytest.raises(DriverError, match="report"):
        parse_report(text)


def test_the_tool_is_not_run_again_after_a_timeout(machine):
    machine.environ["HWLEASE_PROBE_TIMEOUT"] = "0.1"
    machine.add_tool("mthreads-gmi *", delay_s=2)
    with pytest.raises(DriverError, match="gave no answer"):
        plugin.hwlease_enumerate(machine)
    assert len(machine.calls) <= 1


def test_the_tool_runs_once_for_each_reading_and_never_to_list_sensors(machine):
    install_tool(machine, IDLE)
    sensors = plugin.hwlease_energy(machine, plugin.hwlease_enumerate(machine))
    for power in (200.5, 300.5):
        machine.add_tool("mthreads-gmi -q --json", report([Gpu(0, power=power), Gpu(1, power=0)]))
        assert plugin.hwlease_read_energy(machine, sensors) == {"musa:0": power}
    assert machine.calls == ["mthreads-gmi", *["mthreads-gmi -q --json"] * 3]


@given(st.sampled_from(LAYOUTS), st.sampled_from(["\n", "\r\n", "  \n"]), st.randoms(use_true_random=True))
def test_spacing_and_line_ends_do_not_matter(layout, line_end, rng):
    for parse, text in ((parse_table, table(BUSY, layout)), (parse_report, report(BUSY))):
        respaced = re.sub(r" +", lambda _: " " * rng.randint(1, 5), text)
        assert parse(respaced.replace("\n", line_end)) == parse(text)


@pytest.mark.parametrize(
    ("parse", "text"),
    [(parse_report, report(BUSY)), *((parse_table, table(BUSY, layout)) for layout in LAYOUTS)],
    ids=["report", *LAYOUTS],
)
def test_output_cut_anywhere_gives_right_records_or_fails(parse, text):
    whole = parse(text)
    for end in range(len(text)):
        try:
            devices = parse(text[:end])
        except DriverError as error:
            assert "cut off" in str(error)
            continue
        for device, correct in zip(devices, whole, strict=False):
            assert device in (correct, attrs.evolve(correct, pids=(), pid_memory_mib={}))
        assert not devices or "|" not in text[:end].rpartition("\n")[2]


@needs_captures
def test_a_recorded_table_gives_each_process_its_memory():
    (device,) = parse_table((CAPTURES / "musa" / "s80-container-busy" / "table.txt").read_text())
    assert device.pid_memory_mib == {120: 2, 2022: 1333}


def test_containers_share_the_tool_even_if_it_is_not_on_path(machine):
    machine.add_tool("mthreads-gmi", folder="/usr/bin")
    assert plugin.hwlease_container_files(machine) == [machine.path("/usr/bin/mthreads-gmi")]


def test_readings_may_have_decimals_and_other_units():
    text = table([Gpu(0, used=1.5, total=48, load=97.25, temperature=47.5)]).replace("MiB", "GiB")
    (card,) = parse_table(text)
    assert (card.memory_used_mib, card.memory_total_mib) == (1536, 49152)
    assert (card.utilization, card.temperature_c) == (97, 47.5)


def test_a_warning_before_the_report_may_have_braces():
    assert parse_report(f"[W] cannot open {{log}}\n{report(IDLE)}") == parse_report(report(IDLE))
