"""Fixtures that present the same fake cards through a stand-in library and through a fake hy-smi."""

import shutil
from dataclasses import dataclass, field
from pathlib import Path

import pytest

from support import REPOSITORY

SEPARATOR = "=" * 70
INVENTORY = "--showproductname --showbus --showmeminfo vram"


@dataclass
class Card:
    """A fake card. Memory is in MiB, `use` is a percentage, and `pids` maps each process to its MiB."""

    index: int
    bus: int
    name: str = "K100_AI"
    total: int = 65520
    used: int = 2
    use: int = 0
    watts: int = 71
    temp: int = 39
    pids: dict = field(default_factory=dict)

    @property
    def pci(self):
        return f"0000:{self.bus:02x}:00.0"

    @property
    def unique(self):
        return 0x00AB_0000_0000_0000 + self.bus


class SmiOutput:
    """Formats fake cards as hy-smi would print them."""

    Card = Card
    LAYOUTS = (
        "Temp AvgPwr Perf PwrCap VRAM% USE% Mode",
        "Temp AvgPwr Perf PwrCap VRAM% USE% Dec% Enc% Mode",
        "Temp AvgPwr SCLK MCLK Fan Perf PwrCap VRAM% USE%",
    )

    @staticmethod
    def with_banner(*sections):
        body = [line for section in sections for line in (SEPARATOR, *section, SEPARATOR)]
        return "\n".join(["", "==== System Management Interface ====", *body, "==== End of SMI Log ====", ""])

    def table(self, cards, label="HCU", layout=LAYOUTS[0]):
        rows = [f"{label}   {layout.replace('USE', label)}"]
        for card in cards:
            cells = {"Temp": f"{card.temp}.0C", "AvgPwr": f"{card.watts}.0W", "USE%": f"{card.use}.0%"}
            cells |= {"VRAM%": f"{100 * card.used // card.total}%", "PwrCap": "400.0W", "Mode": "Normal"}
            cells |= {"Perf": "auto", "SCLK": "1300Mhz", "MCLK": "900Mhz"}
            rows.append("   ".join([str(card.index), *(cells.get(name, "17.0%") for name in layout.split())]))
        return self.with_banner(rows)

    def fields(self, cards, flags=INVENTORY, label="HCU"):
        templates = {
            "--showproductname": ["Card Series:\t\t {0.name}", "Card Vendor:\t\t C-3000 IC Design Co., Ltd."],
            "--showbus": ["PCI Bus: {0.pci} --> SN: N/A --> OAM ID: 1"],
            "vram": ["vram Total Memory (MiB): {0.total}", "vram Total Used Memory (MiB): {0.used}"],
            "--showuniqueid": ["Unique ID: {0.unique:016x}"],
        }
        asked = [templates[flag] for flag in flags.split() if flag in templates]
        return self.with_banner(
            *(
                [f"{label}[{c.index}]\t\t: {line.format(c)}" for c in cards for line in lines]
                for lines in asked
            )
        )

    def pids(self, cards):
        lines = ["PIDs for KFD processes:", ""]
        for pid, (indices, mib) in processes_by_pid(cards).items():
            lines += [f"PID: {pid}", "\tPASID: 32770", "\tHCU Node(Include CPU sort): ['2'] "]
            lines += ["\tHCU Index: " + " ".join(f"['{n}']" for n in indices), f"\tVRAM USED(MiB): {mib}", ""]
        return self.with_banner(lines)

    def topology(self, cards, linked):
        def matrix(title, word):
            rows = [f"HCU[{a.index}]  " + "  ".join(word({a.index, b.index}) for b in cards) for a in cards]
            return [title, "        " + "  ".join(f"HCU[{card.index}]" for card in cards), *rows]

        def kind(pair):
            return "None" if len(pair) == 1 else "XGMI" if pair in linked else "PCIE"

        return self.with_banner(
            matrix("Hops between HCUs", lambda pair: "2"), matrix("Link Type between HCUs", kind)
        )


def processes_by_pid(cards):
    pids = dict.fromkeys(pid for card in cards for pid in card.pids)
    return {
        pid: ([card.index for card in cards if pid in card.pids], sum(c.pids.get(pid, 0) for c in cards))
        for pid in pids
    }


class FakeHygon:
    """A host with Hygon's driver and four cards. Each test installs the library, the tool or both.

    The cards' indices are not in PCI order, as in recorded output from a host with eight BW1100 cards.
    """

    def __init__(self, machine, compile_library):
        self.machine, self._compile = machine, compile_library
        self.cards = [Card(index, bus) for index, bus in enumerate((0x06, 0x2C, 0x15, 0xB9))]
        self.linked = [{0, 1}, {2, 3}]
        machine.add_file("/sys/module/hycu/version", "6.3.0")

    def install_tool(self, *only, name="hy-smi", folder=None):
        """Install the fake tool. If `only` lists argument strings, the tool rejects all other calls."""
        smi = SmiOutput()
        calls = {"": smi.table(self.cards), "--showpids": smi.pids(self.cards)}
        calls["--showtopo"] = smi.topology(self.cards, self.linked)
        for flags in (INVENTORY, "--showproductname", "--showbus", "--showmeminfo vram", "--showuniqueid"):
            calls[flags] = smi.fields(self.cards, flags)
        for flags in only or calls:
            self.machine.add_tool(f"{name} {flags}", calls[flags], folder=folder)

    def install_library(self, *flags, folder="/opt/hyhal/lib"):
        """Compile the stand-in library with these flags, install it, and make it report the cards."""
        source, headers = Path(__file__).with_name("rsmi_standin.c"), f"-I{REPOSITORY}/tests/toolkit"
        self.library = self.machine.add_file(f"{folder}/librocm_smi64.so")
        shutil.copy(self._compile(source, "librocm_smi64.so", headers, *flags), self.library)
        processes = processes_by_pid(self.cards)
        self.set_answers({"init 0": 0, "count": len(self.cards)})
        self.set_answers({"processes": " ".join(map(str, processes))})
        self.set_answers({f"size {pid}": mib << 20 for pid, (_, mib) in processes.items()})
        self.set_answers({f"cards {pid}": " ".join(map(str, on)) for pid, (on, _) in processes.items()})
        for card in self.cards:
            i = card.index
            self.set_answers({f"vendor {i}": 0x1D94, f"model {i}": 0x6210, f"name {i}": card.name})
            self.set_answers({f"pci {i}": card.bus << 8, f"unique {i}": card.unique, f"busy {i}": card.use})
            self.set_answers({f"total {i} 0": card.total << 20, f"used {i} 0": card.used << 20})
            self.set_answers({f"power {i} 0": card.watts * 10**6, f"temp {i} 0 0": card.temp * 1000})
            self.set_answers(
                {f"link {i} {j}": 2 if {i, j} in self.linked else 1 for j in range(len(self.cards))}
            )

    def set_answers(self, answers):
        """Set the results of library calls. A value such as "!3" makes the call fail with that status."""
        with self.library.with_name("answers").open("a") as file:
            file.writelines(f"{question}={answer}\n" for question, answer in answers.items())


@pytest.fixture
def hygon(machine, compile_library):
    return FakeHygon(machine, compile_library)


@pytest.fixture(scope="session")
def smi():
    return SmiOutput()
