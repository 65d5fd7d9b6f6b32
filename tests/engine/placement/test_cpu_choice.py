"""Which CPUs a request gets."""

import math

import attrs
import pytest
from hypothesis import given
from hypothesis import strategies as st

from engine.placement.layouts import any_cpus, hybrid_cpus, make_cpus, make_devices, places
from hwlease._base.units import format_cpu_list, parse_cpu_list
from hwlease.engine.placement.cpu_choice import auto_count, choose_cpus

TWO_SOCKETS = make_cpus()  # node 0 has 0-7,16-23 and node 1 has 8-15,24-31


def choose(count, nodes=(), *, cpus=TWO_SOCKETS, usable=None, taken=""):
    usable = set(parse_cpu_list(usable) if usable else cpus.allowed)
    choice = choose_cpus(cpus, usable, usable - set(parse_cpu_list(taken)), count, make_devices(nodes))
    return choice and (format_cpu_list(choice.cpus), choice.warning)


def test_whole_cores_near_the_device():
    assert choose(4, [0]) == ("6-7,22-23", None)


def test_a_devices_own_list_of_cpus_outranks_its_node():
    [device] = make_devices([1])
    everything = set(TWO_SOCKETS.allowed)
    near = attrs.evolve(device, near_cpus=[0, 16, 500])
    assert choose_cpus(TWO_SOCKETS, everything, everything, 2, [near]).cpus == (0, 16)


def test_devices_on_two_nodes_each_get_their_part():
    assert choose(8, [0, 1, 1, 1]) == ("7,13-15,23,29-31", None)


def test_the_other_half_of_a_leased_core_goes_last():
    assert choose(2, [0], taken="7") == ("6,22", None)
    assert choose(1, [0], taken="0-7")[0] == "15"
    assert choose(1, [0], taken="0-15") == ("23", None)


def test_the_tightest_l3_that_fits_is_used():
    cpus = make_cpus(packages=1, caches=3, cores=4, threads=1)
    assert choose(2, cpus=cpus, taken="0,4,5") == ("6-7", None)
    assert choose(3, cpus=cpus, taken="0,4,5") == ("1-3", None)
    assert choose(6, cpus=cpus, taken="0,4,5") == ("6-11", None)


def test_overflow_goes_to_the_same_package_and_gives_a_warning():
    chosen, warning = choose(6, [0], cpus=make_cpus(nodes=2, cores=4, threads=1))
    assert chosen == "0-3,6-7"
    assert "near the devices (0-3)" in warning
    assert "using 6-7" in warning


def test_fast_cores_go_first():
    assert choose(4, cpus=hybrid_cpus())[0] == "8-11"
    assert choose(14, cpus=hybrid_cpus())[0] == "0-11,18-19"


def test_isolated_cpus_go_after_distant_ones_and_after_shared_cores():
    cpus = attrs.evolve(TWO_SOCKETS, isolated=TWO_SOCKETS.numa[1])
    assert choose(2, cpus=cpus) == ("7,23", None)
    assert choose(2, [1], cpus=cpus, taken="0-7")[0] == "22-23"
    assert choose(4, [0, 1], cpus=cpus)[0] == "6-7,22-23"
    chosen, warning = choose(18, cpus=cpus)
    assert chosen == "0-7,15-23,31" and "isolated CPUs 15,31" in warning
    assert choose(2, cpus=cpus, usable="8-9") == ("8-9", None)


def test_auto_counts_isolated_cpus_only_if_there_are_no_others():
    cpus, devices = attrs.evolve(TWO_SOCKETS, isolated=[4, 5, 6, 7, 20, 21, 22, 23]), make_devices([0, 0])
    assert auto_count(cpus, set(cpus.allowed), [], []) == 24
    assert auto_count(cpus, set(cpus.allowed), devices[:1], devices) == 4
    assert auto_count(cpus, {4, 5}, [], []) == 2


def test_a_mask_that_leaves_a_whole_node_empty():
    """https://github.com/It4innovations/hyperqueue/issues/629"""
    assert choose(2, [1], usable="0-3,16-19") == (
        "3,19",
        "none of the CPUs near the devices (8-15,24-31) is allowed; using 3,19",
    )
    all_devices = make_devices([0, 0, 1, 1])
    assert auto_count(TWO_SOCKETS, {0, 1, 2, 3, 16, 17, 18, 19}, all_devices[3:], all_devices) == 2


def test_unknown_locality_gives_no_warning():
    assert choose(20, [None])[1] is None


def test_too_few_free_cpus_give_none():
    assert choose(3, usable="0-3", taken="1-2") is None


@pytest.mark.parametrize(
    ("all_devices", "own_indices", "expected"),
    [
        ([0, 0, 1, 1], [0], 8),
        ([0, 0, 1, 1], [0, 1, 2, 3], 32),
        ([0] * 8, [7], 2),
        ([0, 0, 0], [0], 4),
        ([0, 1, 1, 1, 1], [0, 1], 20),
        ([None] * 4, [0], 8),
        ([0] * 64, [0], 1),
        ([0, 1], [], 32),
    ],
)
def test_auto_is_an_even_part_in_whole_cores(all_devices, own_indices, expected):
    devices = make_devices(all_devices)
    assert (
        auto_count(TWO_SOCKETS, set(range(32)), [devices[index] for index in own_indices], devices)
        == expected
    )


def test_auto_leaves_the_other_devices_their_parts():
    all_devices, everything = make_devices([0, 1, 1, 1, 1]), set(range(32))
    chosen = choose_cpus(TWO_SOCKETS, everything, everything, 20, all_devices[:2], all_devices).cpus
    assert format_cpu_list(chosen) == "0-7,14-23,30-31"


@given(any_cpus, st.data())
def test_any_choice_is_free_complete_and_shares_no_core_needlessly(cpus, data):
    usable = set(cpus.allowed) - data.draw(st.sets(st.sampled_from(cpus.allowed)))
    taken = usable & data.draw(st.sets(st.sampled_from(cpus.allowed)))
    devices = make_devices(data.draw(st.lists(st.sampled_from([None, *cpus.nodes]), max_size=4)))
    count, free = data.draw(st.integers(1, cpus.online)), usable - taken
    choice = choose_cpus(cpus, usable, free, count, devices)
    if count > len(free):
        assert choice is None
        return
    assert len(choice.cpus) == len(free.intersection(choice.cpus)) == count
    leased_cores = places(cpus, taken, "core")
    unshared = [cpu for cpu in cpus.layout if cpu.id in free and cpu.core not in leased_cores]
    assert len(unshared) < count or leased_cores.isdisjoint(places(cpus, choice.cpus, "core"))


@given(any_cpus, st.data())
def test_a_choice_takes_the_fewest_cores_and_one_domain_where_it_fits(cpus, data):
    leased_cores = data.draw(st.sets(st.integers(1, cpus.cores)))
    free = {cpu.id for cpu in cpus.layout if cpu.core not in leased_cores}
    count = data.draw(st.integers(1, len(free)))
    chosen = choose_cpus(cpus, set(cpus.allowed), free, count, []).cpus
    assert len(places(cpus, chosen, "core")) == math.ceil(count * cpus.cores / cpus.online)
    for level in ("l3", "node", "package"):
        domains = [getattr(cpu, level) for cpu in cpus.layout if cpu.id in free]
        if max(map(domains.count, domains)) >= count:
            assert len(places(cpus, chosen, level)) == 1


@given(any_cpus, st.data())
def test_every_device_can_have_its_auto_part_at_once_and_near(cpus, data):
    cores_per_node = cpus.cores // len(cpus.nodes)
    nodes = [node for node in cpus.nodes for _ in range(data.draw(st.integers(0, cores_per_node)))]
    all_devices, usable = make_devices(nodes), set(cpus.allowed)
    free = set(usable)
    for device in all_devices:
        count = auto_count(cpus, usable, [device], all_devices)
        choice = choose_cpus(cpus, usable, free, count, [device], all_devices)
        assert places(cpus, choice.cpus, "node") == {device.numa_node}
        free -= set(choice.cpus)
