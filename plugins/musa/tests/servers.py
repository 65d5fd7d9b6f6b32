"""Simulated Moore Threads servers. One description drives a fake mthreads-gmi and the libmtml stand-in."""

import json
from typing import NamedTuple


class Gpu(NamedTuple):
    """One simulated card. Memory is in MiB, and each process is a tuple of pid, name and MiB."""

    index: int
    name: str = "MTT S4000"
    used: int = 562
    total: int = 49152
    load: int = 3
    temperature: int = 47
    power: float = 101.25
    processes: tuple = ()

    @property
    def uuid(self):
        return f"{self.index}abcdef0-1111-2222-3333-444455556666"

    @property
    def bus(self):
        return f"00000000:{0x1A + 16 * self.index:02X}:00.0"


IDLE = [Gpu(index) for index in range(3)]
BUSY = [
    Gpu(0, "X10000", temperature=-2),
    Gpu(1, used=9000, processes=((77, "my job 2", 8000), (4242, "a|b", 5))),
    Gpu(2),
]
LAYOUTS = ("two lines", "three lines", "wide")

# Cards 0 and 1 share two MTLinks, and card 2 is on the other socket.
MATRIX = """\
      GPU0  GPU1  GPU2  NIC0  CPU Affinity  NUMA Affinity
GPU0  X     MT2   SYS   SPB   0-7           0
GPU1  MT2   X     SYS   MPB   0-7           0
GPU2  SYS   SYS   X     SYS   8-15          1
"""


def table(gpus, layout="three lines"):
    """Return the plain output of `mthreads-gmi` in one of the `LAYOUTS`."""
    rule, divider = "-" * 60, "+" + "-" * 58 + "+"
    height, has_perf = 2 if layout == "two lines" else 3, layout == "wide"
    lines = ["Mon Jan  5 09:30:00 2026", rule, "  mthreads-gmi:2.1.7   Driver Version:3.1.0-rc1-server", rule]
    lines += [
        "ID  Name  |PCIe  |%GPU  Mem",
        f"    Device Type {'Perf' if has_perf else ''} |Pcie Lane Width  |Temp  MPC Capable",
        "          |  ECC Mode",
    ][:height]
    for gpu in gpus:
        lines += [
            divider,
            f"{gpu.index}   {gpu.name}  |{gpu.bus}  |{gpu.load}%  {gpu.used}MiB({gpu.total}MiB)",
            f"    Physical {'N/A' if has_perf else ''} |16x(16x)  |{gpu.temperature}C  YES",
            "          |  EDC",
        ][: height + 1]
    rows = [f"{gpu.index}   {pid}   {name}   {mib}MiB" for gpu in gpus for pid, name, mib in gpu.processes]
    lines += [rule, "", rule, "Processes:", "ID  PID  Process name  GPU Memory", "   Usage", divider]
    return "\n".join([*lines, *(rows or ["   No running processes found"]), rule, ""])


def report(gpus):
    """Return the output of `mthreads-gmi -q --json`."""
    entries = [
        {
            "Index": str(gpu.index),
            "Product Name": gpu.name,
            "GPU UUID": gpu.uuid,
            "PCI": {"Bus ID": gpu.bus.lower()},
            "FB Memory Usage": {"Total": f"{gpu.total}MiB", "Used": f"{gpu.used}MiB"},
            "Utilization": {"Gpu": f"{gpu.load}%", "Memory": "99%"},
            "Temperature": {"GPU Current Temp": f"{gpu.temperature}C"},
            "Power Readings": {"Power Draw ": f"{gpu.power}W", "Current Power Limit": "450.00W"},
        }
        for gpu in gpus
    ]
    return json.dumps({"Attached GPUs": str(len(gpus)), "GPU": entries}, indent=1)


def install_tool(host, gpus):
    """Add a fake mthreads-gmi that reports these cards."""
    host.add_tool("mthreads-gmi", table(gpus))
    host.add_tool("mthreads-gmi -q --json", report(gpus))
    host.add_tool("mthreads-gmi topo -m", MATRIX)


def answers(gpus):
    """Return the stand-in's answers. A key is `call:card:argument`, and maps to a status and a value."""
    by_key = {"init:0:0": (0, 0), "count:0:0": (0, len(gpus)), "driver:0:0": (0, "3.1.0-rc1-server")}
    for gpu in gpus:
        values = dict.fromkeys(("open", "memory", "gpu"), 0) | {
            "name": gpu.name,
            "uuid": gpu.uuid,
            "pci": gpu.bus,
            "total": gpu.total << 20,
            "used": gpu.used << 20,
            "load": gpu.load,
            "temperature": gpu.temperature,
            "power": round(1000 * gpu.power),
        }
        by_key |= {f"{what}:{gpu.index}:0": (0, value) for what, value in values.items()}
    by_key |= {"level:0:1": (0, 2), "level:0:2": (0, 5), "level:1:2": (0, 5), "links:0:0": (0, 4)}
    # Card 0 has two links to card 1, one link that is down, and one to a card outside the container.
    for link, (state, peer) in enumerate([(1, (0, 1)), (1, (0, 1)), (0, (0, 2)), (1, (7, 0))]):
        by_key |= {f"state:0:{link}": (0, state), f"peer:0:{link}": peer}
    return by_key
