"""Dividing CPUs among ranks."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

import hwlease
from engine.placement.layouts import any_cpus, hybrid_cpus, make_cpus, places, write_sysfs
from hwlease._base.units import format_cpu_list
from hwlease.engine.affinity.partition import divide, divide_near

TWO_SOCKETS = make_cpus()
NODE = {node: set(members) for node, members in TWO_SOCKETS.numa.items()}


def as_cpu_lists(blocks):
    return [format_cpu_list(block) for block in blocks]


def test_partition_follows_cores_and_nodes_and_keeps_to_the_lease(machine, monkeypatch):
    write_sysfs(machine, TWO_SOCKETS)
    machine.enter(monkeypatch)
    assert as_cpu_lists(hwlease.partition(ranks=2)) == ["0-7,16-23", "8-15,24-31"]
    monkeypatch.setenv("HWLEASE_CPUS", "6-7,22-23")
    assert hwlease.partition(ranks=2) == [(6, 22), (7, 23)]


def test_isolated_cpus_go_only_to_ranks_that_would_have_none(machine, monkeypatch):
    write_sysfs(machine, make_cpus(packages=1, cores=8, threads=1))
    machine.add_file("/sys/devices/system/cpu/isolated", "4-7\n")
    machine.enter(monkeypatch)
    assert as_cpu_lists(hwlease.partition(ranks=2)) == ["0-1", "2-3"]
    assert as_cpu_lists(hwlease.partition(ranks=5)) == ["0", "1", "2", "3", "4"]
    monkeypatch.setenv("HWLEASE_CPUS", "4-7")
    assert as_cpu_lists(hwlease.partition(ranks=2)) == ["4-5", "6-7"]


def test_three_ranks_on_two_nodes_leave_cores_unused_to_stay_balanced():
    assert as_cpu_lists(divide(TWO_SOCKETS.layout, 3)) == ["0-3,16-19", "4-7,20-23", "8-12,24-28"]


def test_fewer_ranks_than_nodes_take_neighbouring_nodes():
    assert as_cpu_lists(divide(make_cpus(nodes=2, cores=4, threads=1).layout, 2)) == ["0-7", "8-15"]


def test_every_rank_gets_fast_and_slow_cores():
    assert as_cpu_lists(divide(hybrid_cpus().layout, 2)) == ["0-5,12-15", "6-11,16-19"]


@pytest.mark.parametrize("ranks", [0, -1, 1.5, "2", True, None])
def test_a_bad_number_of_ranks_is_named(ranks):
    with pytest.raises(ValueError, match="number of ranks must be a whole number above 0"):
        divide(TWO_SOCKETS.layout, ranks)


def test_more_ranks_than_cpus():
    with pytest.raises(ValueError, match=r"more ranks than CPUs: 33 ranks .* 32 CPUs \(0-31\)"):
        divide(TWO_SOCKETS.layout, 33)


def test_ranks_follow_their_devices():
    blocks = divide_near(TWO_SOCKETS.layout, [NODE[1], NODE[0], NODE[1]], use_all=False)
    assert as_cpu_lists(blocks) == ["8-11,24-27", "0-7,16-23", "12-15,28-31"]


def test_far_cpus_are_shared_out_only_on_request():
    near = [NODE[0], NODE[0]]
    assert as_cpu_lists(divide_near(TWO_SOCKETS.layout, near, use_all=False)) == ["0-3,16-19", "4-7,20-23"]
    assert divide_near(TWO_SOCKETS.layout, near, use_all=True)[0][:8] == (0, 1, 2, 3, 8, 9, 10, 11)


def test_a_rank_of_unknown_locality_does_not_displace_the_others():
    assert as_cpu_lists(divide_near(TWO_SOCKETS.layout, [set(), NODE[0]], False)) == [
        "8-15,24-31",
        "0-7,16-23",
    ]


def draw_allowed_cpus(cpus, data):
    excluded = data.draw(st.sets(st.integers(1, cpus.online)))
    return [cpu for cpu in cpus.layout if cpu.id not in excluded]


def assert_disjoint_within(blocks, own):
    given_out = [cpu for block in blocks for cpu in block]
    assert all(blocks)
    assert len(given_out) == len({cpu.id for cpu in own}.intersection(given_out))


@given(any_cpus, st.data())
def test_blocks_are_disjoint_balanced_whole_cores_on_one_node(cpus, data):
    own = draw_allowed_cpus(cpus, data)
    ranks = data.draw(st.integers(1, len(own)))
    blocks = divide(own, ranks)
    assert len(blocks) == ranks
    assert_disjoint_within(blocks, own)
    assert max(map(len, blocks)) - min(map(len, blocks)) <= cpus.online // cpus.cores
    if ranks <= len({cpu.core for cpu in own}):
        for block in blocks:
            cores = places(cpus, block, "core")
            assert set(block) == {cpu.id for cpu in own if cpu.core in cores}
    if ranks >= len({cpu.node for cpu in own}):
        assert all(len(places(cpus, block, "node")) == 1 for block in blocks)


@given(any_cpus, st.integers(1, 4))
def test_nothing_is_left_over_when_the_nodes_take_equally_many_ranks(cpus, per_node):
    ranks = min(per_node * len(cpus.nodes), cpus.cores)
    assert sum(map(len, divide(cpus.layout, ranks))) == cpus.online


@given(any_cpus, st.data(), st.booleans())
def test_blocks_near_devices_are_disjoint_whatever_the_localities(cpus, data, use_all):
    own = draw_allowed_cpus(cpus, data)
    localities = st.sampled_from([(), cpus.allowed, *cpus.numa.values()]).map(set)
    near = data.draw(st.lists(localities, min_size=1, max_size=min(8, len(own))))
    blocks = divide_near(own, near, use_all)
    assert len(blocks) == len(near)
    assert_disjoint_within(blocks, own)
