"""Tests that the parsers give correct records or an error for truncated or differently spaced output."""

import re
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hwlease import DriverError
from hwlease_metax import output

names = st.sampled_from(["MXC500", "MXC500 VF", "MetaX C600-A", "Mars X201", "MetaX 450W"])
whitespace_styles = st.tuples(st.sampled_from([" ", "\t", "    "]), st.sampled_from(["\n", "\r\n"]))


@st.composite
def gpu_fields(draw):
    """Draw the fields of one to three cards."""
    readings = {
        field: st.integers(1, maximum) for field, maximum in (("used", 65536), ("watts", 900), ("temp", 110))
    }
    readings |= {"use": st.integers(0, 100), "name": names, "board": st.integers(0, 7)}
    readings["pids"] = st.dictionaries(st.integers(1, 4_000_000), st.integers(0, 9000), max_size=2)
    indices = sorted(draw(st.sets(st.integers(0, 15), min_size=1, max_size=3)))
    return [
        {"index": i, "pci": f"0000:{i:x}c:00.0", **draw(st.fixed_dictionaries(readings))} for i in indices
    ]


def parse_whole_and_prefixes(parse, text, whitespace, step):
    """Change the text's whitespace, and return the results for all of it and for its accepted prefixes."""
    gap, newline = whitespace
    respaced, cut = re.sub(" +", gap, text).replace("\n", newline), []
    for end in range(0, len(respaced), step):
        with suppress(DriverError):
            cut.append(parse(respaced[:end]))
    return parse(respaced), filter(None, cut)


@given(gpu_fields(), st.integers(0, 3), whitespace_styles)
def test_a_whole_or_truncated_table_gives_no_wrong_record(smi, fields, layout, whitespace):
    gpus = [smi.Gpu(**each) for each in fields]

    whole, cut = parse_whole_and_prefixes(
        output.parse_table, smi.table(gpus, smi.LAYOUTS[layout]), whitespace, step=11
    )

    for (device, _), gpu in zip(whole.cards, gpus, strict=True):
        assert (device.index, device.name, device.pci) == (gpu.index, gpu.name, gpu.pci)
        assert (device.memory_used_mib, device.memory_total_mib) == (gpu.used, gpu.total)
        assert (device.utilization, device.power_w, device.temperature_c) == (gpu.use, gpu.watts, gpu.temp)
    sizes = {
        index: {each.pid: each.memory_mib for each in processes}
        for index, processes in whole.processes.items()
    }
    assert sizes == {gpu.index: gpu.pids for gpu in gpus if gpu.pids}
    for table in cut:
        assert table.cards == whole.cards[: len(table.cards)]
        assert table.attached == len(gpus), "the attached count must reveal that rows are missing"
        assert table.processes in ({}, whole.processes)


@given(gpu_fields(), whitespace_styles)
def test_a_whole_or_truncated_list_gives_no_wrong_record(smi, fields, whitespace):
    gpus = [smi.Gpu(**each) for each in fields]

    whole, cut = parse_whole_and_prefixes(output.parse_list, smi.listing(gpus), whitespace, step=1)

    assert [(each.index, each.name, each.pci, each.uuid, each.healthy) for each in whole] == [
        (gpu.index, gpu.name, gpu.pci, gpu.uuid, True) for gpu in gpus
    ]
    assert all(devices == whole[: len(devices)] for devices in cut)


@given(
    st.lists(st.tuples(st.integers(0, 127), st.integers(0, 15)), min_size=1, max_size=3), whitespace_styles
)
def test_a_whole_or_truncated_box_of_slices_gives_no_wrong_record(smi, slices, whitespace):
    whole, cut = parse_whole_and_prefixes(output.parse_table, smi.slices(*slices), whitespace, step=7)

    assert [(card.device.part, card.device.index) for card in whole.cards] == [
        (f"sgpu{minor:03}", gpu) for minor, gpu in slices
    ]
    assert all(table.cards == whole.cards[: len(table.cards)] for table in cut)


def test_a_blank_board_cell_continues_the_board_above(smi):
    gpus = [smi.Gpu(0, "0000:1a:00.0"), smi.Gpu(1, "0000:1b:00.0", name="", board="")]
    assert [(card.board, card.device.name) for card in output.parse_table(smi.table(gpus)).cards] == [
        (0, "MXC500")
    ] * 2


@pytest.mark.parametrize("start", ["G", "GPU#", "GPU#1 MXC"])
def test_a_list_that_ends_in_the_start_of_a_row_is_cut_off(smi, start):
    with pytest.raises(DriverError, match="cut off"):
        output.parse_list(smi.listing([smi.Gpu(0, "0000:1a:00.0")]) + start)


def test_an_unreadable_process_row_is_an_error(smi):
    text = smi.table([smi.Gpu(0, "0000:1a:00.0", pids={4242: 9})])
    with pytest.raises(DriverError, match="process row"):
        output.parse_table(text.replace("4242", "????"))
