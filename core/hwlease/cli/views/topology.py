"""`hwlease ls --topology`: packages, nodes, cores and devices as a tree, and the links between devices."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

from rich.console import Console
from rich.text import Text
from rich.tree import Tree

from hwlease._base.messages import plural, printable, shortened
from hwlease._base.units import format_cpu_list
from hwlease.cli.views.inventory import label
from hwlease.cli.views.tables import STATE_STYLES
from hwlease.engine.pool import Status, near_cpus
from hwlease.framework.inventory import Inventory
from hwlease.records import Cpu, Device, Link, LinkKind

K = TypeVar("K")
T = TypeVar("T")

_MAX_WIDTH = 80
_LONGEST_NAME = 40
_LINK_LEGEND: dict[LinkKind, tuple[str, str]] = {
    "fabric": ("LINK", "the vendor's fabric"),
    "board": ("BRD", "on one board"),
    "switch": ("PIX", "through one PCIe switch"),
    "switches": ("PXB", "through several PCIe switches"),
    "bridge": ("PHB", "through a host bridge"),
    "node": ("NODE", "within a NUMA node"),
    "system": ("SYS", "across NUMA nodes"),
}
"""The default label and the explanation of each kind of link, from the best kind to the worst."""


def draw(console: Console, inventory: Inventory, status: Status) -> None:
    """Print the tree of CPUs and devices, and then a matrix of links for each backend that has any."""
    width = min(console.width, _MAX_WIDTH)
    console.print(_TreeBuilder(inventory, status).tree(), width=width)
    for backend, links in _grouped(inventory.links, lambda link: link.backend).items():
        for line in _matrix(backend, links, width):
            console.print(Text(line), width=width)


class _TreeBuilder:
    """Builds the tree. Each device goes under the smallest branch that has all of its nearby CPUs."""

    def __init__(self, inventory: Inventory, status: Status) -> None:
        self._cpus, self._allowed = inventory.cpus, set(inventory.cpus.allowed)
        self._undrawn = list(zip(inventory.devices, near_cpus(self._cpus, inventory.devices), strict=True))
        self._holders: dict[object, list[str]] = {}
        """The names of the leases that hold each CPU and device, by the CPU's id or the device's key."""
        for lease in status.leases:
            holder = _plain(lease.name or lease.id or "a lease without a record")
            holder += f" ({_plain(lease.user)})" if lease.user else ""
            for held in (*lease.cpus, *lease.devices):
                self._holders.setdefault(held, []).append(holder)

    def tree(self) -> Tree:
        cpus = self._cpus
        counts = (plural(cpus.packages, "package"), plural(cpus.cores, "core"), plural(cpus.online, "CPU"))
        quota = "" if cpus.quota is None else f", with a quota of {cpus.quota:g}"
        root = Tree(Text(", ".join(counts) + quota, "bold"))
        for package, members in _grouped(cpus.layout, lambda cpu: cpu.package).items():
            branch = root if package is None else root.add(Text(f"package {package}", "bold"))
            self._add_nodes(branch, members)
            if cpus.packages > 1:
                self._add_devices(branch, members)
        if nodes_without_cpus := [node for node, members in cpus.numa.items() if not members]:
            root.add(Text(f"node {format_cpu_list(nodes_without_cpus)}: no CPUs", "dim"))
        for device, _ in self._undrawn:
            root.add(self._device(device))
        return root

    def _add_nodes(self, package: Tree, cpus: Sequence[Cpu]) -> None:
        for node, members in _grouped(cpus, lambda cpu: cpu.node).items():
            branch = package if node is None else package.add(Text(f"node {node}", "bold"))
            caches = _grouped(members, lambda cpu: cpu.l3)
            for number, cache in enumerate(caches.values()):
                shown = len(caches) > 1 and cache[0].l3 is not None
                for line in self._cores(cache):
                    branch.add(Text(f"L3 #{number}: ") + line if shown else line)
            if node is not None:
                self._add_devices(branch, members)

    def _cores(self, cpus: Sequence[Cpu]) -> Iterator[Text]:
        """Yield one line for each group of cores that have the same kind and the same state or holders."""

        def kind_and_state(cpu: Cpu) -> tuple[int, str]:
            return cpu.kind, self._held_by(cpu.id) or ("free" if cpu.id in self._allowed else "not allowed")

        for (kind, state), alike in _grouped(cpus, kind_and_state).items():
            cores = plural(len({cpu.core for cpu in alike}), "slower core" if kind else "core")
            yield _line(f"{cores}, CPUs {format_cpu_list(cpu.id for cpu in alike)}", state)

    def _add_devices(self, branch: Tree, cpus: Sequence[Cpu]) -> None:
        """Add the devices that are not yet drawn and whose nearby online CPUs are all among `cpus`."""
        here, online = {cpu.id for cpu in cpus}, {cpu.id for cpu in self._cpus.layout}
        elsewhere = []
        for device, near in self._undrawn:
            if near & here and (near & online).issubset(here):
                branch.add(self._device(device))
            else:
                elsewhere.append((device, near))
        self._undrawn = elsewhere

    def _device(self, device: Device) -> Text:
        what = f"{_plain(label(device))}, {_plain(device.name)}"
        return _line(what, self._held_by(device.key) or device.state)

    def _held_by(self, what: int | str) -> str | None:
        return f"held by {', '.join(self._holders[what])}" if what in self._holders else None


def _line(what: str, state: str) -> Text:
    colour = STATE_STYLES.get("leased" if state.startswith("held") else state, "dim")
    return Text.assemble(what, "  ", (state, colour), overflow="fold")


def _matrix(backend: str, links: Sequence[Link], width: int) -> Iterator[str]:
    """Yield the lines of a backend's link matrix and its legend. A matrix that is too wide is split."""
    labels = {}
    for link in links:
        labels[link.a, link.b] = labels[link.b, link.a] = _link_label(link)
    cards = sorted({a for a, _ in labels})
    margin = len(str(cards[-1]))
    cell = 2 + max(margin, *map(len, labels.values()))
    columns = max(1, (width - margin) // cell)
    yield from ("", f"Links between {_plain(backend)} devices")
    for start in range(0, len(cards), columns):
        band = cards[start : start + columns]
        yield " " * margin + "".join(f"{b:>{cell}}" for b in band)
        for a in cards:
            yield f"{a:>{margin}}" + "".join(
                f"{labels.get((a, b), '-' if a == b else '?'):>{cell}}" for b in band
            )
        yield ""
    by_kind = _grouped(links, lambda link: link.kind)
    for kind, (_, meaning) in _LINK_LEGEND.items():
        if kind in by_kind:
            yield f"{', '.join(sorted({_link_label(link) for link in by_kind[kind]}))}: {meaning}"


def _link_label(link: Link) -> str:
    return _plain(link.label or _LINK_LEGEND[link.kind][0])


def _plain(text: object) -> str:
    return shortened(printable(str(text)), _LONGEST_NAME)


def _grouped(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    groups: dict[K, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups
