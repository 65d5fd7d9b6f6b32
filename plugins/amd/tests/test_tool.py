"""Tests of reading amd-smi's table, on a host whose sysfs has no KFD topology."""

import pytest

import hwlease_amd as plugin
from hwlease import DriverError
from hwlease_amd import table

from .hosts import row, smi_table

NO_READINGS = {"load": "N/A", "temp": "N/A", "power": "N/A"}
CONSUMER = {"oam": "N/A", "mode": "N/A"}


@pytest.fixture
def listed(machine, read):
    """`listed(rows, ...)` returns the devices on a host whose tool prints that table."""

    def install_and_read(*arguments, **options):
        machine.add_tool("amd-smi", smi_table(*arguments, **options))
        return read()

    return install_and_read


def test_a_row_gives_a_device(machine, read):
    rows = [row(0, hip=1, name="...Instinct MI300X OAM", load="100 %", fan="51.76"), row(1, hip=0)]
    machine.add_tool("amd-smi", f"WARNING: not in group video\n{smi_table(rows)}Names may need root.\n")
    card = read()[0]
    assert (card.visible_id, card.name, card.pci) == ("1", "AMD Instinct MI300X OAM", "0000:11:00.0")
    assert (card.memory_total_mib, card.memory_used_mib, card.state) == (196592, 284, "free")
    assert (card.utilization, card.power_w, card.temperature_c) == (100, 137, 39)
    assert card.labels == {"driver_version": "6.14.2", "compute_partition": "SPX", "memory_partition": "NPS1"}
    assert machine.calls == ["amd-smi"]


def test_columns_are_found_by_their_headings():
    text = smi_table([row(0, uec="55 %  4")], ["0  9  a | b  1.0 MB  1023.9 M  2.0 GB  0.0  12 us"], "SDMA")
    report = table.parse(text.replace("Temp  UEC", "Temp  New  UEC"))
    assert (report.gpus[0]["uec"], report.gpus[0]["power-usage"]) == ("4", "137/750 W")
    assert (report.processes[0]["name"], report.processes[0]["vram_mem"]) == ("a | b", "1023.9 M")


@pytest.mark.parametrize(
    ("power", "watts"), [("N/A", None), ("N/A/0 W", None), ("0/0 W", None), ("12 W", 12), ("9.5/N/A W", 9.5)]
)
def test_power_is_read_in_each_of_its_forms(listed, power, watts):
    assert listed([row(0, power=power)])[0].power_w == watts


@pytest.mark.parametrize(
    ("printed", "hip_ids"), [((5, 2), ["1", "0"]), (("N/A",), ["0"]), ((1, "N/A"), ["1", "unknown-1"])]
)
def test_hips_numbers_have_no_gaps_and_are_never_guessed(listed, printed, hip_ids):
    devices = listed([row(index, hip=hip) for index, hip in enumerate(printed)])
    assert [each.visible_id for each in devices] == hip_ids
    assert [each.state == "unhealthy" for each in devices] == ["unknown" in each for each in hip_ids]


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        ([row(0, hip="N/A"), row(1, hip="N/A")], "which HIP device"),
        ([row(0), row(1, hip=0)], "which HIP device"),
        ([row(0, bdf="N/A")], "without its index or address"),
        ([row(0, fan="")], "do not fit"),
        ([], "amd-smi"),
    ],
)
def test_a_table_that_cannot_be_trusted_fails_the_backend(machine, rows, words):
    machine.add_tool("amd-smi", smi_table(rows))
    with pytest.raises(DriverError, match=words):
        plugin.hwlease_enumerate(machine)


def test_a_table_that_is_cut_off_anywhere_never_loses_a_gpu_or_a_process_silently():
    text = smi_table([row(0), row(1)], ["1  77  python  2.0 MB  0.5 GB  0.6 GB  N/A"]).rstrip()
    accepted = []
    for length in range(len(text)):
        try:
            accepted.append(table.parse(text[:length]))
        except DriverError:
            continue
    assert {(len(report.gpus), report.processes) for report in accepted if report} == {(2, None)}


def test_without_a_table_of_processes_only_a_plainly_idle_gpu_is_free(machine, read):
    text = smi_table([row(0), row(1, memory="800/196592 MB")])
    machine.add_tool("amd-smi", text[: text.index("+\n+") + 2])
    assert [each.state for each in read()] == ["free", "busy"]


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        ({"stderr": "ERROR:root:Driver not initialized\n", "status": 255}, "Driver not initialized"),
        ({"stdout": "usage: amd-smi [-h] ...\n"}, "usage: amd-smi"),
        ({"delay_s": 60}, "gave no answer"),
    ],
    ids=["no driver", "before ROCm 7", "hangs"],
)
def test_a_tool_that_fails_gives_its_words_and_a_fix(machine, answer, words):
    machine.add_tool("amd-smi", **answer)
    if "delay_s" in answer:
        machine.environ["HWLEASE_PROBE_TIMEOUT"] = "0.05"
    with pytest.raises(DriverError, match=words) as raised:
        plugin.hwlease_enumerate(machine)
    assert "amd-smi" in raised.value.fix


def test_gpuagent_makes_no_card_busy_but_a_small_job_does(listed):
    agent = [f"{index}  41  gpuagent  0.0 B  0.0 B  0.0 B  0.0 %" for index in (0, 1)]
    devices = listed([row(0), row(1)], [*agent, "1  77  N/A  2.0 MB  150.0 MB  152.0 MB  N/A"])
    assert [(each.state, each.pids) for each in devices] == [("free", (41,)), ("busy", (41, 77))]


def test_where_a_process_is_printed_under_every_card_the_cards_memory_decides(listed):
    rows = [row(index, memory=f"{used}/196592 MB") for index, used in enumerate((284, 5000, 5000))]
    devices = listed(rows, [f"{index}  77  python  8.0 MB  9.2 GB  9.4 GB  N/A" for index in range(3)])
    assert [(each.state, each.pid_memory_mib) for each in devices] == [
        ("free", {}),
        ("busy", {}),
        ("busy", {}),
    ]


def test_a_small_job_of_unknown_size_is_noticed_by_its_load(listed):
    rows = [row(index, memory="830/196592 MB", load=load) for index, load in enumerate(("0 %", "100 %"))]
    devices = listed(rows, [f"{index}  77  python  N/A  N/A  N/A  N/A" for index in range(2)])
    assert [each.state for each in devices] == ["free", "busy"]


def test_partitions_take_their_cards_address_and_name(listed):
    later = {"name": "N/A", **CONSUMER, **NO_READINGS}
    rows = [row(0, mode="DPX/NPS1"), row(1, bdf="0000:11:00.1", **later), row(2, bdf="0000:33:00.4")]
    assert [(each.key, each.name[13:], each.state, each.integrated) for each in listed(rows)] == [
        ("0000:11:00.0/0", "MI300X DPX", "free", False),
        ("0000:11:00.0/1", "MI300X DPX", "free", False),
        ("0000:33:00.4", "MI300X", "free", False),
    ]


def test_an_instinct_without_readings_is_unhealthy_but_a_radeon_is_asleep(listed):
    radeon = {"name": "AMD Radeon RX 7900 XTX", **CONSUMER}
    devices = listed([row(0), row(1, **NO_READINGS), row(2, **radeon), row(3, **radeon, **NO_READINGS)])
    assert [each.state for each in devices] == ["free", "unhealthy", "free", "free"]
    assert not any(each.integrated for each in devices)


def test_an_apu_is_told_from_a_card_of_the_same_name_and_only_its_processes_make_it_busy(listed):
    generic = {"name": "AMD Radeon Graphics", **CONSUMER}
    rows = [
        row(0, **generic, power="20/304 W", memory="60/16304 MB"),
        row(1, **generic, **NO_READINGS, memory="1900/2048 MB"),
        row(2, **generic, power="11 W", memory="7000/98304 MB"),
    ]
    devices = listed(rows, ["2  77  llama  30.0 GB  0.0 B  30.1 GB  N/A"])
    assert [(each.integrated, each.memory_total_mib, each.state) for each in devices] == [
        (False, 16304, "free"),
        (True, None, "free"),
        (True, 98304, "busy"),
    ]


def test_a_size_that_has_wrapped_around_does_not_fail_the_table(listed):
    """https://github.com/ROCm/TheRock/issues/1878"""
    devices = listed([row(0, memory="900/196592 MB")], ["0  77  python  2.0 MB  600.0 MB  16.0 EB  N/A"])
    assert [(each.state, each.pid_memory_mib) for each in devices] == [("busy", {77: 600})]


def test_the_first_partition_is_not_given_the_whole_cards_memory(listed):
    """https://github.com/ROCm/amdsmi/issues/132"""
    second = row(1, bdf="0000:11:00.1", memory="500/98296 MB", **CONSUMER, **NO_READINGS)
    devices = listed([row(0, mode="DPX/NPS1"), second, row(2)])
    assert [each.memory_total_mib for each in devices] == [98296, 98296, 196592]


def test_a_job_on_an_mi300a_counts_whichever_kind_of_memory_it_holds(listed):
    rows = [row(index, name="AMD Instinct MI300A", memory="20/131072 MB") for index in (0, 1)]
    devices = listed(rows, ["0  77  python  60.0 GB  0.0 B  60.0 GB  N/A"])
    assert [each.state for each in devices] == ["busy", "free"]


def test_a_name_that_is_shortened_within_its_family_is_restored(listed):
    names = ("...adeon 780M Graphics", "...stinct MI250X/MI250", "...RO W7900 Dual Slot")
    devices = listed([row(index, name=name) for index, name in enumerate(names)])
    assert [each.name for each in devices] == [
        "AMD Radeon 780M Graphics",
        "AMD Instinct MI250X/MI250",
        names[2],
    ]
