"""Simulated Ascend servers. One description drives both a fake npu-smi and the stand-in for libdcmi."""

from itertools import product
from typing import NamedTuple

LINK_CODES = {"SYS": 1, "HCCS": 3, "SIO": 6, "HCCS_SW": 7, "UB": 8}
HEALTH_CODES = {"OK": 0, "Warning": 1, "Alarm": 2, "Critical": 3, "UNKNOWN": 0xFFFFFFFF}


class Npu(NamedTuple):
    """One simulated chip. Memory is in MiB, and each process is a tuple of pid, name and MiB."""

    name: str
    card: int
    slot: int
    logical: int
    index: int
    bus: int | None
    power: float | None
    used: int = 3100
    total: int = 65536
    load: int = 7
    temperature: int = 44
    health: str = "OK"
    processes: tuple = ()

    @property
    def die(self):
        return [0xA1B2C3D4, self.card, self.slot, 0, 0xFF]


def server_910b(cards=(0, 1, 2, 3)):
    return [Npu("910B3", card, 0, n, card, 0xC0 - 16 * card, 90.5 + card) for n, card in enumerate(cards)]


def server_a3(cards=(2, 3)):
    places = enumerate(product(cards, (0, 1)))
    return [
        Npu("Ascend910", card, slot, n, 2 * card + slot, 0x90 + n, None if slot else 170.5 + card)
        for n, (card, slot) in places
    ]


def server_duo():
    places = enumerate(product((768, 1024), (0, 1)))
    return [Npu("310P3", card, slot, n, n, card >> 8, None, 1400, 44000) for n, (card, slot) in places]


def server_310():
    return [Npu("310", 88, n, n, n, 0x50 + n, 9.5 + n, 2500, 8192) for n in range(4)]


def board_310b():
    return [Npu("310B1", 0, 0, 0, 0, None, None, 2000, 11000)]


def server_950(pci=True):
    return [Npu("Ascend950DT", n, 0, n, n, 0x20 + n if pci else None, 300.5, 5250, 98304) for n in range(2)]


SERVERS = {
    "910b": server_910b(),
    "910b-container": server_910b((2, 5)),
    "a3": server_a3(),
    "duo": server_duo(),
    "310": server_310(),
    "310b": board_310b(),
    "950": server_950(),
    "950-ub": server_950(pci=False),
}


def changed(npus, position, **fields):
    """Return a copy of the server in which the chip at `position` has these fields."""
    return [npu._replace(**fields) if n == position else npu for n, npu in enumerate(npus)]


def link(a, b):
    if a.name == "Ascend910":
        return "SIO" if a.card == b.card else "HCCS_SW"
    return "UB" if "950" in a.name else "HCCS" if a.card // 4 == b.card // 4 else "SYS"


def _row(*cells):
    return "| " + " | ".join(f"{cell:<18}" for cell in cells) + " |"


def info(npus, process_table=True, container_pids=False):
    """Return the output of `npu-smi info`, in the layout of the chips' family."""
    name = npus[0].name
    is_950, ddr = "950" in name, name.startswith("310")
    second_id = "Device" if ddr else "Phy-ID" if name == "Ascend910" else ""
    thin, thick = "+" + "-" * 30 + "+" + "-" * 40 + "+", "+" + "=" * 30 + "+" + "=" * 40 + "+"
    loads = f"{'NPU Util' if is_950 else 'AICore'}(%)  Memory-Usage(MB)  {'' if ddr else 'HBM-Usage(MB)'}"
    lines = [thin, _row("npu-smi 25.0.9    Version: 25.0.9"), thin]
    lines += [
        _row(
            "NPU ID | Name" if is_950 else "NPU  Name", "Health", "Power(W)  Temp(C)  Hugepages-Usage(page)"
        ),
        _row("  | " if is_950 else f"Chip  {second_id}", "Bus-Id", loads),
        thick,
    ]
    for npu in npus:
        power = npu.power or ("NA" if ddr else "-")
        bus = "NA" if npu.bus is None else f"0000:{npu.bus:02X}:00.0"
        ids = "  | " if is_950 else f"{npu.slot}  {npu.index if second_id else ''}"
        lines += [
            _row(
                f"{npu.card} {'|' if is_950 else ''} {npu.name}",
                npu.health,
                f"{power}  {npu.temperature}  0  / 0",
            ),
            _row(ids, bus, f"{npu.load}  {'' if ddr else '0  / 0'}  {npu.used:<5}/ {npu.total}"),
            thick,
        ]
    if process_table:
        headings = ("NPU ID" if is_950 else "NPU  Chip", "Process id", "Process name", "Process memory(MB)")
        extra_heading, extra_cell = (["Process id in container"], [12]) if container_pids else ([], [])
        lines += [thin, _row(*headings, *extra_heading), thick]
        for card in dict.fromkeys(npu.card for npu in npus):
            rows = [
                _row(card if is_950 else f"{card}  {npu.slot}", pid, job, mib, *extra_cell)
                for npu in npus
                if npu.card == card
                for pid, job, mib in npu.processes
            ]
            lines += [*(rows or [_row(f"No running processes found in NPU {card}")]), thick]
    return "\n".join(lines) + "\n"


def mapping(npus):
    """Return the output of `npu-smi info -m`."""
    rows = [("NPU ID", "Chip ID", "Chip Logic ID", "Chip Name")]
    for npu in npus:
        rows += [(npu.card, npu.slot, npu.logical, f"Ascend {npu.name}"), (npu.card, 9, "-", "Mcu")]
    return "".join("\t" + " ".join(f"{cell:<20}" for cell in row) + "\n" for row in rows)


def topology(npus):
    """Return the output of `npu-smi info -t topo`."""
    label = "Phy-ID" if npus[0].name == "Ascend910" else "NPU"
    lines = ["\t   " + "  ".join(f"{label}{npu.index}" for npu in npus) + "  NIC0  CPU Affinity"]
    for a in npus:
        words = ("X" if a == b else link(a, b) for b in npus)
        lines.append(f"{label}{a.index}  {'  '.join(words)}  SYS  0-23")
    return "\n".join(lines) + "\n"


def install_tool(host, npus):
    """Add a fake npu-smi that reports these chips."""
    host.add_tool("npu-smi info", info(npus))
    host.add_tool("npu-smi info -m", mapping(npus))
    host.add_tool("npu-smi info -t topo", topology(npus))
    for npu in npus:
        words = " ".join(f"{word:08X}" for word in npu.die)
        kind, slot = ("DDie ID : ", "") if "950" in npu.name else ("Die ID : V1, ", f"-c {npu.slot}")
        board = f"\tNDie ID : {'0000000A ' * 5}\n\t{kind}{words}\n"
        host.add_tool(f"npu-smi info -t board -i {npu.card} {slot}", board)


def answers(npus):
    """Return the stand-in's answers. A key is `call:card:chip`, and its list holds a status, then values."""
    cards = list(dict.fromkeys(npu.card for npu in npus))
    by_key = {"init:0:0": [0], "version:0:0": [0, "25.0.9"], "cards:0:0": [0, *cards]}
    for npu in npus:
        values = {
            "type": [0],
            "logical": [npu.logical],
            "name": [npu.name],
            "die": npu.die,
            "load": [npu.load],
            "temperature": [npu.temperature],
            "health": [HEALTH_CODES[npu.health]],
            "processes": [value for pid, _, mib in npu.processes for value in (pid, mib << 20)],
        }
        if npu.name.startswith("310"):
            values["ddr"] = [npu.total, npu.total - npu.used]
        else:
            values["hbm"] = [npu.total, npu.used]
            by_key |= {
                f"link:{10 * npu.card + npu.slot}:{10 * b.card + b.slot}": [0, LINK_CODES[link(npu, b)]]
                for b in npus
            }
        if npu.bus is not None:
            values["pcie"] = [npu.bus]
        # The library gives a power reading for the second chip of an A3 card, although npu-smi shows none.
        if npu.power or npu.name == "Ascend910":
            values["power"] = [round(10 * (npu.power or 166))]
        by_key |= {f"{what}:{npu.card}:{npu.slot}": [0, *value] for what, value in values.items()}
        by_key[f"chips:{npu.card}:0"] = [0, npu.slot + 1]
        by_key[f"physical:{npu.logical}:0"] = [0, npu.index]
    return by_key
