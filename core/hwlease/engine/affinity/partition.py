"""Dividing CPUs among the ranks of a job.

The result depends only on the CPUs and the number of ranks, so all ranks agree without communicating.
"""

from __future__ import annotations

import operator
import os
from collections.abc import Iterable, Mapping, Sequence
from collections.abc import Set as AbstractSet
from itertools import islice

from hwlease._base.environ import original_environ
from hwlease._base.messages import plural
from hwlease._base.units import format_cpu_list
from hwlease.engine.affinity.recovery import cpus_in_variable, recover_cpus
from hwlease.engine.placement.cpu_choice import without_isolated
from hwlease.errors import UsageError
from hwlease.framework.manager import Plugins
from hwlease.records import Cpu, Cpus

Core = list[Cpu]
"""The logical CPUs of one physical core."""
Block = tuple[int, ...]
"""The ids of the CPUs that one rank gets, in rising order."""


def partition(ranks: int) -> list[tuple[int, ...]]:
    """Divide this process's CPUs into disjoint, balanced blocks of whole cores that follow the NUMA nodes.

    The CPUs are those of its lease, or else those that it started with, so `confine()` does not change the
    answer. Cores are split only if there are fewer cores than ranks. Some CPUs may be left out to keep the
    blocks balanced, and isolated CPUs are used only if there are too few others.

    Args:
        ranks: How many blocks to make.

    Returns:
        One tuple of CPU ids for each rank, which can be passed to `confine()`.

    Raises:
        UsageError: `ranks` is not a whole number above 0, or is greater than the number of CPUs.
    """
    recover_cpus(environ := original_environ())
    return divide(cpus_for_ranks(Plugins(environ).cpus, os.environ, _checked_ranks(ranks)), ranks)


def leased_cpus(environ: Mapping[str, str]) -> set[int]:
    """Return the CPUs of the lease that set this environment. The set is empty if it has none."""
    return cpus_in_variable(environ, "HWLEASE_CPUS")


def cpus_for_ranks(cpus: Cpus, environ: Mapping[str, str], ranks: int) -> list[Cpu]:
    """Return the allowed CPUs that belong to the lease, or all allowed CPUs if none of them does.

    Of the isolated CPUs, only as many are included as it takes to have one CPU for each rank.
    """
    allowed = set(cpus.allowed)
    own = allowed & leased_cpus(environ) or allowed
    ordinary = without_isolated(cpus, own)
    wanted = {*ordinary, *sorted(own - ordinary)[: max(0, ranks - len(ordinary))]}
    return [cpu for cpu in cpus.layout if cpu.id in wanted]


def _checked_ranks(ranks: int) -> int:
    if isinstance(ranks, bool) or not hasattr(ranks, "__index__") or operator.index(ranks) < 1:
        raise UsageError(f"the number of ranks must be a whole number above 0, not {ranks!r:.80}")
    return ranks


def divide(cpus: Sequence[Cpu], ranks: int) -> list[Block]:
    """Return a block for each rank. The blocks differ in size by one core at most.

    Cores are split only if there are fewer cores than ranks. If there are at least as many ranks as NUMA
    nodes, no block spans two nodes. Larger blocks are then cut down to match the smallest, even if that
    leaves CPUs unused.
    """
    if _checked_ranks(ranks) > len(cpus):
        raise UsageError(
            f"more ranks than CPUs: {ranks} ranks cannot each have their own among "
            f"{plural(len(cpus), 'CPU')} ({format_cpu_list(cpu.id for cpu in cpus)}); "
            "start fewer ranks, or give the job more CPUs"
        )
    cores = _cores(cpus)
    if len(cores) < ranks:
        cores = [[cpu] for core in cores for cpu in core]
    nodes: dict[int | None, list[Core]] = {}
    for core in cores:
        nodes.setdefault(core[0].node, []).append(core)
    if ranks < len(nodes):
        return [_ids(block) for block in _split_cores(cores, ranks)]
    node_cores = list(nodes.values())
    blocks: list[list[Core]] = []
    for node, node_ranks in zip(node_cores, _ranks_per_node(node_cores, ranks), strict=True):
        if node_ranks:
            blocks += _split_cores(node, node_ranks)
    largest = min(map(_cpu_count, blocks)) + max(map(len, cores))
    for block in blocks:
        while _cpu_count(block) > largest:
            block.pop()
    return [_ids(block) for block in blocks]


def divide_near(cpus: Sequence[Cpu], near: Sequence[AbstractSet[int]], use_all: bool) -> list[Block]:
    """Return a block for each rank, as near to the rank's device as possible.

    `near` holds the CPUs near each rank's device, or an empty set where they are unknown. With `use_all`,
    the CPUs that are near no rank's device are divided among the ranks too.
    """
    ids = {cpu.id for cpu in cpus}
    ranks_at: dict[frozenset[int], list[int]] = {}
    for rank, locality in enumerate(near):
        ranks_at.setdefault(frozenset(ids & locality), []).append(rank)
    covered = frozenset().union(*ranks_at)
    overlap = sum(map(len, ranks_at)) > len(covered)
    if overlap or any(len(locality) < len(ranks) for locality, ranks in ranks_at.items()):
        # Some ranks' near CPUs overlap or are too few, so divide all CPUs and match the blocks afterwards.
        return _match_to_ranks(divide(cpus, len(near)), near)
    blocks: dict[int, Block] = {}
    for locality, ranks in ranks_at.items():
        blocks.update(
            zip(ranks, divide([cpu for cpu in cpus if cpu.id in locality], len(ranks)), strict=True)
        )
    extras = _split_cores(_cores(cpu for cpu in cpus if use_all and cpu.id not in covered), len(near))
    return [tuple(sorted(blocks[rank] + _ids(extra))) for rank, extra in enumerate(extras)]


def _match_to_ranks(blocks: Sequence[Block], near: Sequence[AbstractSet[int]]) -> list[Block]:
    """Return the blocks in rank order, giving each rank a block near its device if any is left.

    The ranks with the fewest near CPUs choose first.
    """
    left, given = list(blocks), {}
    for rank in sorted(range(len(near)), key=lambda rank: len(near[rank])):
        if block := next((block for block in left if not near[rank].isdisjoint(block)), None):
            given[rank] = block
            left.remove(block)
    return [given.get(rank) or left.pop(0) for rank in range(len(near))]


def _cores(cpus: Iterable[Cpu]) -> list[Core]:
    """Group CPUs into cores, in an order that keeps packages, nodes and L3 caches together."""
    cores: dict[int, Core] = {}
    for cpu in sorted(cpus, key=lambda cpu: (cpu.package or 0, cpu.node or 0, cpu.l3 or 0, cpu.core, cpu.id)):
        cores.setdefault(cpu.core, []).append(cpu)
    return list(cores.values())


def _ranks_per_node(nodes: Sequence[Sequence[Core]], ranks: int) -> list[int]:
    """Return how many ranks each node takes, so that the smallest block is as large as it can be."""
    sizes, counts = [_cpu_count(node) for node in nodes], [0] * len(nodes)
    for _ in range(ranks):
        not_full = (index for index, node in enumerate(nodes) if counts[index] < len(node))
        # The next rank goes where its block would be largest. In a tie, the node with fewer ranks takes it.
        best = max(not_full, key=lambda index: (sizes[index] / (counts[index] + 1), -counts[index]))
        counts[best] += 1
    return counts


def _split_cores(cores: Sequence[Core], ranks: int) -> list[list[Core]]:
    """Give each rank neighbouring cores. Each kind of core is split evenly, so none gets only slow cores."""
    kinds: dict[tuple[int, int], list[Core]] = {}
    for core in cores:
        kinds.setdefault((-len(core), core[0].kind), []).append(core)
    blocks: list[list[Core]] = [[] for _ in range(ranks)]
    for _, alike in sorted(kinds.items()):
        each, extra = divmod(len(alike), ranks)
        smallest = set(sorted(range(ranks), key=lambda rank: _cpu_count(blocks[rank]))[:extra])
        remaining = iter(alike)
        for rank, block in enumerate(blocks):
            block += islice(remaining, each + 1 if rank in smallest else each)
    return blocks


def _cpu_count(cores: Iterable[Core]) -> int:
    return sum(map(len, cores))


def _ids(cores: Iterable[Core]) -> Block:
    return tuple(sorted(cpu.id for core in cores for cpu in core))
