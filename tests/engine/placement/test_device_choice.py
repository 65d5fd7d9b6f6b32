"""Which devices a request gets."""

import itertools

import attrs
import pytest
from hypothesis import given
from hypothesis import strategies as st

from engine.placement.layouts import make_devices, nested_links
from hwlease import Device, Link
from hwlease.framework.device_choice import choose_devices, link_scores
from hwlease.toolkit import link_matrix
from support import CAPTURES, needs_captures


def chosen(count, free, links=()):
    devices = [Device(backend="acme", index=index, name="X1") for index in free]
    return indices(choose_devices([devices], count, link_scores(links)))


def indices(devices):
    return None if devices is None else [device.index for device in devices]


def test_without_links_the_highest_indices_are_taken_whatever_the_masks_order():
    assert chosen(2, [3, 0, 5, 1]) == [3, 5]


def test_too_few_devices_give_none_and_no_request_gives_nothing():
    assert chosen(3, [0, 1]) is None
    assert choose_devices([], 1, {}) is None
    assert choose_devices([], 0, {}) == ()


def test_a_linked_pair_beats_higher_indices():
    assert chosen(2, [0, 1, 3, 5, 7], nested_links(8, fabric=2, node=4)) == [0, 1]


def test_one_device_comes_from_a_pair_that_is_already_broken():
    assert chosen(1, [0, 2, 3, 4, 5, 6, 7], nested_links(8, fabric=2, node=4)) == [0]


def test_a_pair_leaves_the_only_whole_island_alone():
    assert chosen(2, [0, 1, 2, 4, 5, 6, 7], nested_links(8, fabric=4)) == [1, 2]


def test_more_lanes_win():
    links = [Link(backend="acme", a=a, b=a + 1, kind="fabric", lanes=lanes) for a, lanes in [(0, 4), (2, 2)]]
    assert chosen(2, range(4), links) == [0, 1]


def test_on_an_even_fabric_devices_of_one_node_are_kept_together():
    devices = make_devices([0, 0, 0, 0, 1])
    assert indices(choose_devices([devices], 2, link_scores(nested_links(8, fabric=8)))) == [2, 3]


def test_a_slice_comes_from_the_card_that_is_already_in_use():
    assert chosen(1, [0, 1, 1, 1], nested_links(2)) == [0]


def test_the_first_backend_with_enough_devices_is_used():
    groups = [make_devices([None], backend="first"), make_devices([None] * 4, backend="second")]
    assert [choose_devices(groups, count, {})[0].backend for count in (1, 2)] == ["first", "second"]


def test_models_are_never_mixed_and_an_odd_card_gets_no_preference():
    odd, alike = make_devices([0], name="Display"), make_devices([0, 0], first=1)
    scores = link_scores(nested_links(3, node=3))
    assert indices(choose_devices([odd, alike], 1, scores)) == [2]
    assert choose_devices([odd, alike], 3, scores) is None


def test_another_model_is_taken_before_a_fabric_is_broken_up():
    pair, single = make_devices([0, 0], first=2), make_devices([0], name="X2")
    assert indices(choose_devices([pair, single], 1, link_scores(nested_links(4, fabric=2)))) == [0]


def test_eight_of_sixty_four_are_the_one_whole_island():
    free = [index for index in range(64) if index % 8 or index == 16]
    assert chosen(8, free, nested_links(64, fabric=8, node=32)) == list(range(16, 24))
    assert chosen(8, range(64), nested_links(64, fabric=8, node=32)) == list(range(56, 64))


def greatest_strength(count, free, links):
    """Return the highest sum of link scores that any set of `count` free devices has."""
    scores = link_scores(links)["acme"]
    sets = itertools.combinations(free, count)
    return max(sum(scores[a][b] for a, b in itertools.combinations(members, 2)) for members in sets)


def strength(members, links):
    return greatest_strength(len(members), members, links)


@given(st.data(), st.sets(st.integers(0, 7), min_size=2))
def test_on_eight_devices_no_set_is_better_linked_whatever_the_wiring(data, free):
    kinds = st.sampled_from(["system", "node", "switch", "fabric"])
    links = [attrs.evolve(link, kind=data.draw(kinds)) for link in nested_links(8)]
    count = data.draw(st.integers(1, len(free)))
    assert strength(chosen(count, free, links), links) == greatest_strength(count, free, links)


@given(st.sets(st.integers(0, 15), min_size=10, max_size=12), st.sampled_from([2, 4, 8]), st.integers(3, 8))
def test_on_sixteen_devices_in_nested_groups_no_set_is_better_linked(free, island, count):
    links = nested_links(16, fabric=island, switch=4, node=8)
    assert strength(chosen(count, free, links), links) == greatest_strength(count, free, links)


def test_on_a_large_mesh_the_only_cycle_of_four_is_found():
    ring = [(index, (index + 1) % 32) for index in range(32)]
    links = [Link(backend="acme", a=a, b=b, kind="fabric") for a, b in [*ring, (9, 12)]]
    assert chosen(4, range(32), links) == [9, 10, 11, 12]


@given(st.sets(st.integers(0, 63), max_size=40), st.sampled_from([2, 4, 8, 16]), st.integers(1, 16))
def test_on_many_devices_a_request_that_fits_an_island_gets_one(taken, island, count):
    free = [index for index in range(64) if index not in taken]
    links = nested_links(64, fabric=island, node=32)
    members = chosen(count, free, links)
    assert len(set(members) - taken) == count
    assert members == chosen(count, reversed(free), links)
    if any(len(list(same)) >= count for _, same in itertools.groupby(free, lambda index: index // island)):
        assert len({member // island for member in members}) == 1


@needs_captures
@pytest.mark.parametrize(
    ("recording", "free", "count", "expected"),
    [
        ("topo-4x-nvlink-pairs-nic", [0, 1, 2], 2, [0, 1]),
        ("topo-4x-nvlink-pairs-nic", [1, 2, 3], 1, [1]),
        ("topo-5x-pcie-only-two-numa", range(5), 1, [0]),
        ("topo-5x-pcie-only-two-numa", range(4), 2, [1, 2]),
        ("topo-5x-pcie-only-two-numa", range(5), 4, [1, 2, 3, 4]),
        ("topo-h100-8x-nvswitch", range(8), 4, [4, 5, 6, 7]),
    ],
)
def test_choices_on_recorded_link_matrices(recording, free, count, expected):
    text = "".join(file.read_text() for file in (CAPTURES / "cuda" / recording).glob("*.txt"))
    links = [attrs.evolve(link, backend="acme") for link in link_matrix(text, "GPU", {"NV": "fabric"})]
    assert chosen(count, free, links) == expected
