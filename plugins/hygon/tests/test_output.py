"""Tests that the parsers give correct values or an error for truncated or differently spaced output."""

import re
from contextlib import suppress

from hypothesis import given
from hypothesis import strategies as st

from hwlease import DriverError
from hwlease_hygon import output

labels = st.sampled_from(["DCU", "HCU"])


def draw_cards(data, smi):
    pids = st.dictionaries(st.integers(1, 4_000_000), st.integers(0, 9000), max_size=2)
    indices = sorted(data.draw(st.sets(st.integers(0, 15), min_size=1, max_size=3)))
    numbers = {"used": st.integers(0, 65520), "use": st.integers(0, 100), "watts": st.integers(1, 1000)}
    return [
        data.draw(st.builds(smi.Card, st.just(i), st.integers(1, 255), pids=pids, **numbers)) for i in indices
    ]


def with_random_whitespace(data, text):
    gap, newline = data.draw(
        st.tuples(st.sampled_from([" ", "\t", "      "]), st.sampled_from(["\n", "\r\n"]))
    )
    return re.sub(r"[ \t]+", gap, text).replace("\n", newline)


def parse_prefixes(parse, text):
    """Yield the result of `parse` for every third prefix of the text, skipping those that it rejects."""
    for end in range(0, len(text), 3):
        with suppress(DriverError):
            yield parse(text[:end])


@given(st.data(), labels)
def test_the_table_is_parsed_whole_or_not_at_all(smi, data, label):
    cards = draw_cards(data, smi)
    text = with_random_whitespace(data, smi.table(cards, label, data.draw(st.sampled_from(smi.LAYOUTS))))

    whole = output.parse_table(text)

    assert {index: (row["avgpwr"], row["dcu%"]) for index, row in whole.items()} == {
        card.index: (f"{card.watts}.0W", f"{card.use}.0%") for card in cards
    }
    assert all(answer in ({}, whole) for answer in parse_prefixes(output.parse_table, text))


@given(st.data(), labels)
def test_truncated_fields_give_no_wrong_value(smi, data, label):
    cards = draw_cards(data, smi)[:2]
    text = with_random_whitespace(data, smi.fields(cards, label=label))

    whole = output.parse_fields(text)

    assert {i: (fields["pci bus"][:12], fields["vram total used memory"]) for i, fields in whole.items()} == {
        card.index: (card.pci, f"{card.used} MiB") for card in cards
    }
    for answer in filter(None, parse_prefixes(output.parse_fields, text)):
        assert answer.keys() == whole.keys()
        assert all(fields.items() <= whole[index].items() for index, fields in answer.items())


@given(st.data())
def test_a_truncated_process_list_gives_no_wrong_value(smi, data):
    cards = draw_cards(data, smi)
    text = with_random_whitespace(data, smi.pids(cards))

    whole = {process.pid: process for process in output.parse_processes(text)}

    for card in cards:
        assert {pid for pid, process in whole.items() if card.index in process.indices} == set(card.pids)
    for answer in parse_prefixes(output.parse_processes, text):
        for pid, indices, mib, _ in answer:
            assert indices in ([], whole[pid].indices) and mib in (None, whole[pid].memory_mib)


def test_a_process_may_list_its_cards_in_either_form_or_not_at_all():
    text = "PID: 1\n\tDCU Index: ['0', '12']\nPID: 2\n\tHCU Index: \n\tGPUID: ['7']\n"
    assert [process.indices for process in output.parse_processes(text)] == [[0, 12], []]
    assert output.parse_processes("No KFD PIDs currently running!\n") == []
