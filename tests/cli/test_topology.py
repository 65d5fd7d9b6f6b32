"""The tree and the link matrix that `hwlease ls --topology` draws."""

import io
from types import SimpleNamespace

import attrs
from rich.console import Console

from engine.placement.layouts import hybrid_cpus, make_cpus, make_devices, nested_links
from hwlease import Inventory
from hwlease.cli.views.topology import draw


def drawn(cpus, devices=(), links=(), leases=()):
    inventory = Inventory(devices=tuple(devices), cpus=cpus, sensors=(), backends=(), links=tuple(links))
    console = Console(file=io.StringIO(), width=200, color_system=None)
    draw(console, inventory, SimpleNamespace(leases=leases))
    return console.file.getvalue()


def lease(name, cpus=(), devices=()):
    return SimpleNamespace(id="1f", name=name, user="ada", cpus=cpus, devices=devices)


def test_the_tree_and_the_matrix_show_who_holds_what():
    cpus = attrs.evolve(make_cpus(cores=4), allowed=range(1, 16), nodes=[0, 1, 250])
    held = lease("train", cpus=(6, 7, 14, 15), devices=("acme-2",))
    assert drawn(cpus, make_devices([0, 0, 1, None]), nested_links(3, fabric=2), [held]) == (
        """\
2 packages, 8 cores, 16 CPUs
├── package 0
│   └── node 0
│       ├── 1 core, CPUs 0  not allowed
│       ├── 4 cores, CPUs 1-3,8-11  free
│       ├── acme 0, X1  free
│       └── acme 1, X1  free
├── package 1
│   └── node 1
│       ├── 2 cores, CPUs 4-5,12-13  free
│       ├── 2 cores, CPUs 6-7,14-15  held by train (ada)
│       └── acme 2, X1  held by train (ada)
├── node 250: no CPUs
└── acme 3, X1  free

Links between acme devices
      0     1     2
0     -  LINK   SYS
1  LINK     -   SYS
2   SYS   SYS     -

LINK: the vendor's fabric
SYS: across NUMA nodes
"""
    )


def test_kinds_of_core_and_l3_caches_are_told_apart():
    assert "8 slower cores, CPUs 12-19" in drawn(hybrid_cpus())
    assert "L3 #1: 2 cores, CPUs 2-3,6-7" in drawn(make_cpus(packages=1, caches=2, cores=2))


def test_a_large_host_and_odd_names_stay_plain_text_within_80_columns():
    leases = [lease(f"[red]\x1b[2J{'x' * 300}", range(0, 512, 2), ("acme-0",))] * 3
    text = drawn(make_cpus(cores=128), make_devices([0] * 64), nested_links(64, fabric=8), leases)
    assert max(map(len, text.splitlines())) <= 80
    assert "[red]" in text
    assert "\x1b" not in text
    assert text.count("LINK") == 64 * 7 + 1
