"""Dividing CPUs among the ranks of a job. Pure, so that ranks agree without talking to one another."""

from __future__ import annotations

import operator
import os
from collections.abc import Iterable, Mapping, Sequence
from collections.abc import Set as AbstractSet
from itertools import islice

from hwlease._base.environ import original_environ
from hwlease._base.messages import plural
from hwlease._base.units import format_cpu_list, parse_cpu_list
from hwlease.errors import UsageError
from hwlease.framework.manager import Plugins
from hwlease.records import Cpu, Cpus

Core = list[Cpu]
Block = tuple[int, ...]


def partition(ranks: int) -> list[tuple[int, ...]]:
    """Divide this process's CPUs into `ranks` disjoint, balanced blocks of whole cores, along NUMA nodes.

    The CPUs are those of its lease, or else those it started with; `confine()` does not change the answer.
    """
    return divide(own_cpus(Plugins(original_environ()).cpus, os.environ), ranks)


def leased_cpus(environ: Mapping[str, str]) -> set[int]:
    """Return the CPUs of the lease that set this environment. The set is empty if it has none."""
    try:
        return set(parse_cpu_list(environ.get("HWLEASE_CPUS", "")))
    except UsageError as error:
        raise UsageError(f"HWLEASE_CPUS: {error}") from None


def own_cpus(cpus: Cpus, environ: Mapping[str, str]) -> list[Cpu]:
    """The allowed CPUs, cut down to the lease's if there is one."""
    allowed = set(cpus.allowed)
    own = allowed & leased_cpus(environ) or allowed
    return [cpu for cpu in cpus.layout if cpu.id in own]


def divide(cpus: Sequence[Cpu], ranks: int) -> list[Block]:
    """Blocks that differ by one core at most. Cores are split only when there are fewer than ranks.

    With a rank or more for each NUMA node no block spans two, and larger blocks are cut down to match the
    smallest, even if CPUs are then left over.
    """
    if isinstance(ranks, bool) or not hasattr(ranks, "__index__") or operator.index(ranks) < 1:
        raise UsageError(f"the number of ranks must be a whole number above 0, not {ranks!r:.80}")
    if ranks > len(cpus):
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
        return [_ids(block) for block in _deal(cores, ranks)]
    seats = zip(nodes.values(), _seats(list(nodes.values()), ranks), strict=True)
    blocks = [block for node, seated in seats if seated for block in _deal(node, seated)]
    largest = min(map(_size, blocks)) + max(map(len, cores))
    for block in blocks:
        while _size(block) > largest:
            block.pop()
    return [_ids(block) for block in blocks]


def divide_near(cpus: Sequence[Cpu], near: Sequence[AbstractSet[int]], use_all: bool) -> list[Block]:
    """A block for each rank, given the CPUs that are near its device (none where that is unknown).

    With `use_all`, the CPUs that are near no rank's device are shared out too.
    """
    ids = {cpu.id for cpu in cpus}
    ranks_at: dict[frozenset[int], list[int]] = {}
    for rank, locality in enumerate(near):
        ranks_at.setdefault(frozenset(ids & locality), []).append(rank)
    covered = frozenset().union(*ranks_at)
    overlap = sum(map(len, ranks_at)) > len(covered)
    if overlap or any(len(locality) < len(ranks) for locality, ranks in ranks_at.items()):
        return _matched(divide(cpus, len(near)), near)
    blocks: dict[int, Block] = {}
    for locality, ranks in ranks_at.items():
        blocks.update(
            zip(ranks, divide([cpu for cpu in cpus if cpu.id in locality], len(ranks)), strict=True)
        )
    extras = _deal(_cores(cpu for cpu in cpus if use_all and cpu.id not in covered), len(near))
    return [tuple(sorted(blocks[rank] + _ids(extra))) for rank, extra in enumerate(extras)]


def _matched(blocks: Sequence[Block], near: Sequence[AbstractSet[int]]) -> list[Block]:
    """The blocks in the ranks' order, a near one for as many as can have one."""
    left, given = list(blocks), {}
    for rank in sorted(range(len(near)), key=lambda rank: len(near[rank])):
        if block := next((block for block in left if not near[rank].isdisjoint(block)), None):
            given[rank] = block
            left.remove(block)
    return [given.get(rank) or left.pop(0) for rank in range(len(near))]


def _cores(cpus: Iterable[Cpu]) -> list[Core]:
    """In an order that keeps packages, nodes and L3 caches together."""
    cores: dict[int, Core] = {}
    for cpu in sorted(cpus, key=lambda cpu: (cpu.package or 0, cpu.node or 0, cpu.l3 or 0, cpu.core, cpu.id)):
        cores.setdefault(cpu.core, []).append(cpu)
    return list(cores.values())


def _seats(nodes: Sequence[Sequence[Core]], ranks: int) -> list[int]:
    """How many ranks each node takes, so that the smallest block is as large as it can be."""
    sizes, seats = [_size(node) for node in nodes], [0] * len(nodes)
    for _ in range(ranks):
        with_room = (place for place, node in enumerate(nodes) if seats[place] < len(node))
        seats[max(with_room, key=lambda place: (sizes[place] / (seats[place] + 1), -seats[place]))] += 1
    return seats


def _deal(cores: Sequence[Core], ranks: int) -> list[list[Core]]:
    """Runs of neighbouring cores, with each kind shared out evenly so that no rank has only slow ones."""
    kinds: dict[tuple[int, int], list[Core]] = {}
    for core in cores:
        kinds.setdefault((-len(core), core[0].kind), []).append(core)
    blocks: list[list[Core]] = [[] for _ in range(ranks)]
    for _, alike in sorted(kinds.items()):
        each, odd = divmod(len(alike), ranks)
        poorest = set(sorted(range(ranks), key=lambda rank: _size(blocks[rank]))[:odd])
        supply = iter(alike)
        for rank, block in enumerate(blocks):
            block += islice(supply, each + (rank in poorest))
    return blocks


def _size(cores: Iterable[Core]) -> int:
    return sum(map(len, cores))


def _ids(cores: Iterable[Core]) -> Block:
    return tuple(sorted(cpu.id for core in cores for cpu in core))
