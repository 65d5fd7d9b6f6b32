"""Tests of `link_matrix`."""

import itertools

from hypothesis import given
from hypothesis import strategies as st

from hwlease.toolkit import link_matrix

MATRIX = """\
Some banner
\t\x1b[4mGPU0\tGPU1\tGPU4\tNIC0\tCPU Affinity\tGPU NUMA ID\x1b[0m
GPU0\t X \tAL18\tSYS\tPIX\t0-7\tN/A
GPU1\tAL18\t X \tETH\tPXB\t0-7\tN/A
GPU4\tSYS\tETH\t X \tSYS\t8-15\tN/A
NIC0\tPIX\tPXB\tSYS\t X

Legend:
  SYS = across sockets
"""


def parsed_links(text, label="GPU"):
    links = link_matrix(text, label, {"AL": "fabric"})
    return {(link.a, link.b): (link.kind, link.lanes, link.label) for link in links}


def test_indices_come_from_the_headings_and_unknown_words_are_ignored():
    assert parsed_links(MATRIX) == {(0, 1): ("fabric", 18, "AL18"), (0, 4): ("system", 1, "SYS")}


def test_numbers_may_stand_in_brackets():
    text = "      HCU[0] HCU[1]\nHCU[0] None   AL\nHCU[1] AL     None\nHCU[0] : Numa Node: 0\n"
    assert parsed_links(text, "[HD]CU") == {(0, 1): ("fabric", 1, "AL")}


def test_an_error_text_has_no_links():
    assert parsed_links("GPU0 has fallen off the bus\nGPU1 too\n") == {}


@given(st.data(), st.sampled_from([" ", "\t", "    "]), st.sampled_from(["\n", "\r\n"]))
def test_a_matrix_that_is_cut_short_gives_only_right_links(data, gap, newline):
    count = data.draw(st.integers(2, 12))
    word = st.sampled_from(["SYS", "NODE", "PHB", "PXB", "PIX", "AL", "AL2", "AL18"])
    words = {pair: data.draw(word) for pair in itertools.combinations(range(count), 2)}
    rows = [["", *(f"GPU{n}" for n in range(count))]]
    for a in range(count):
        rows.append([f"GPU{a}", *(words.get((min(a, b), max(a, b)), "X") for b in range(count))])
    text = "".join(gap.join(row) + newline for row in rows)

    assert {pair: link[2] for pair, link in parsed_links(text).items()} == words
    for end in range(0, len(text), 1 + len(text) // 40):
        assert parsed_links(text[:end]).items() <= parsed_links(text).items()
