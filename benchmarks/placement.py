"""Choosing 8 of 64 linked devices, and their CPUs among 512, and a range of 128 cores."""

from __future__ import annotations

import itertools
import random
import statistics
from collections.abc import Callable, Iterator

from harness import Row, report, timed

from hwlease import Cpu, Cpus, Device, Inventory, Link
from hwlease.engine.placement.availability import Availability
from hwlease.engine.placement.candidates import resolve
from hwlease.engine.placement.choice import place
from hwlease.engine.placement.cpu_choice import auto_count, choose_cpus
from hwlease.engine.placement.request import make_request
from hwlease.engine.store.model import NO_PARENT
from hwlease.framework.device_choice import choose_devices, link_scores
from hwlease.framework.manager import Plugins

CORES, NODES, DEVICES, REQUESTED = 256, 8, 64, 8
TARGET_MS = 5
RANGE_CORES, RANGE_TARGET_MS = 128, 10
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

    def choose() -> object:
        chosen = choose_devices([free_devices], REQUESTED, scores)
        assert chosen is not None
        return choose_cpus(cpus, usable, free, auto_count(cpus, usable, chosen, devices), chosen, devices)

    return choose


def range_placement(count: int, is_linked: bool) -> Callable[[], object]:
    """Return a function that asks a plugin for its ranges of `count` cores, and places a request on one."""
    backend, cores = "core_ranges", range(RANGE_CORES)
    plugins = Plugins({"HWLEASE_PLUGINS": backend}, [backend])
    devices = [Device(backend=backend, index=n, key=f"core-{n}", uuid=f"core-{n}", name="X1") for n in cores]
    links = [
        Link(backend=backend, a=a, b=b, kind="board" if a // 8 == b // 8 else "node")
        for a, b in itertools.combinations(cores if is_linked else (), 2)
    ]
    inventory = Inventory(
        devices=tuple(devices), cpus=make_cpus(), sensors=(), backends=(), links=tuple(links)
    )

    def choose() -> object:
        candidates = resolve(make_request(count), inventory, NO_PARENT, plugins)
        chosen = place(candidates, Availability(lambda _: 0, frozenset(), {}))
        assert chosen is not None
        return chosen

    return choose


def row(title: str, case: str, choose: Callable[[], object], target_ms: float) -> Row:
    times_ms = [timed(choose)() * 1000 for _ in range(ROUNDS)]
    detail = f"median of {ROUNDS}; best {min(times_ms):.3g} ms"
    return Row(title, case, statistics.median(times_ms), target_ms, "ms", detail)


def measure() -> Iterator[Row]:
    rng = random.Random(0)
    islands = make_links(lambda a, b: 4 if a // 8 == b // 8 else 0)
    cases = {
        "islands of 8, all free": placement(islands, set()),
        "islands of 8, a quarter leased": placement(islands, set(rng.sample(range(DEVICES), 16))),
        "one fabric, all free": placement(make_links(lambda a, b: 18), set()),
        "random links, all free": placement(make_links(lambda a, b: rng.randrange(4)), set()),
    }
    for case, choose in cases.items():
        yield row("place 8 of 64 devices, 512 CPUs", case, choose, TARGET_MS)
    for count, is_linked in ((4, False), (64, False), (4, True), (64, True)):
        case = f"{count} cores, {'every pair linked' if is_linked else 'no links'}"
        yield row("place a range of 128 cores", case, range_placement(count, is_linked), RANGE_TARGET_MS)


if __name__ == "__main__":
    report(measure())
