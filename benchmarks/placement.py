"""Choosing 8 of 64 linked devices, and their CPUs among 512."""

from __future__ import annotations

import itertools
import random
import statistics
from collections.abc import Callable, Iterator

from harness import Row, report, timed

from hwlease import Cpu, Cpus, Device, Link
from hwlease.engine.placement.cpu_choice import auto_count, choose_cpus
from hwlease.framework.device_choice import choose_devices, link_scores

CORES, NODES, DEVICES, REQUESTED = 256, 8, 64, 8
TARGET_MS = 5
ROUNDS = 101


def make_cpus() -> Cpus:
    layout = tuple(
        Cpu(id=cpu, core=core, package=core // 128, node=core // 32, l3=core - core % 8)
        for cpu in range(2 * CORES)
        for core in [cpu % CORES]
    )
    return Cpus(layout=layout, allowed=range(2 * CORES), nodes=range(NODES))


def make_links(lanes: Callable[[int, int], int]) -> list[Link]:
    return [
        Link(backend="acme", a=a, b=b, kind="fabric" if (n := lanes(a, b)) else "system", lanes=n or 1)
        for a, b in itertools.combinations(range(DEVICES), 2)
    ]


def placement(links: list[Link], leased: set[int]) -> Callable[[], object]:
    """Return a function that places a `--cpus auto` request while `leased` and a core for each are taken."""
    cpus, scores = make_cpus(), link_scores(links)
    devices = [
        Device(backend="acme", index=index, name="X1", numa_node=index // 8, near_cpus=cpus.numa[index // 8])
        for index in range(DEVICES)
    ]
    free_devices = [device for device in devices if device.index not in leased]
    usable = set(cpus.allowed)
    free = {cpu.id for cpu in cpus.layout if cpu.core % 4 or cpu.core // 4 not in leased}

    def place() -> object:
        chosen = choose_devices([free_devices], REQUESTED, scores)
        assert chosen is not None
        return choose_cpus(cpus, usable, free, auto_count(cpus, usable, chosen, devices), chosen, devices)

    return place


def measure() -> Iterator[Row]:
    rng = random.Random(0)
    islands = make_links(lambda a, b: 4 if a // 8 == b // 8 else 0)
    cases = {
        "islands of 8, all free": placement(islands, set()),
        "islands of 8, a quarter leased": placement(islands, set(rng.sample(range(DEVICES), 16))),
        "one fabric, all free": placement(make_links(lambda a, b: 18), set()),
        "random links, all free": placement(make_links(lambda a, b: rng.randrange(4)), set()),
    }
    for case, place in cases.items():
        times_ms = [timed(place)() * 1000 for _ in range(ROUNDS)]
        detail = f"median of {ROUNDS}; best {min(times_ms):.3g} ms"
        yield Row(
            "place 8 of 64 devices, 512 CPUs", case, statistics.median(times_ms), TARGET_MS, "ms", detail
        )


if __name__ == "__main__":
    report(measure())
