"""Fixtures that present the same fake cards through a stand-in library and through a fake mx-smi."""

import shutil
from dataclasses import dataclass, field
from pathlib import Path

import pytest

from support import REPOSITORY


@dataclass
class Gpu:
    """A fake card. Memory is in MiB, `use` is a percentage, and `pids` maps each process to its MiB."""

    index: int
    pci: str
    name: str = "MXC500"
    board: int | None = None
    total: int = 65536
    used: int = 826
    use: int = 0
    watts: int = 57
    temp: int = 33
    state: str = "Available"
    slicing: str = "Disabled"
    pids: dict = field(default_factory=dict)

    @property
    def uuid(self):
        return f"GPU-{self.index:08x}-aaaa-bbbb-cccc-dddddddddddd"


def box(title, headings, groups):
    """Return one of mx-smi's boxes: the title, the headings, and each group of rows followed by a border."""

    def format_rows(rows):
        return ["| " + " | ".join(cell.ljust(22) for cell in row) + " |" for row in rows]

    border = "+" + "-" * 24 + "+" + "-" * 50 + "+"
    lines = [border, *format_rows([[title]]), "|" + "-" * 75 + "|"] if title else [border]
    lines += [*format_rows(headings), "|" + "=" * 24 + "+" + "=" * 50 + "|"]
    return "\n".join([*lines, *(line for group in groups for line in (*format_rows(group), border)), "", ""])


class SmiOutput:
    """Formats fake cards as mx-smi would print them."""

    Gpu = Gpu
    BANNER = "mx-smi  version: 2.3.0\n\n=== MetaX System Management Interface Log ===\nAttached GPUs : {}\n"
    # These are the headings and rows of the table in mx-smi 2.1.6, 2.1.12, 2.2.8 and 2.2.9, in that order.
    LAYOUTS = (
        (
            ("GPU NAME|Bus-id|GPU-Util", "Temp Power|Memory-Usage|"),
            ("{index} {name}|{pci}|{use}%", "{temp}C {watts}W|{used}/{total} MiB|"),
        ),
        (
            ("GPU NAME|Bus-id|GPU-Util", "Temp Pwr:Usage/Cap|Memory-Usage|"),
            ("{index} {name}|{pci}|{use}%", "{temp}C {watts}W / 350W|{used}/{total} MiB|"),
        ),
        (
            (
                "GPU NAME Persistence-M|Bus-id|GPU-Util sGPU-M",
                "Temp Pwr:Usage/Cap Perf|Memory-Usage|GPU-State",
            ),
            (
                "{index} {name} Off|{pci}|{use}% {slicing}",
                "{temp}C {watts}W / 350W P0|{used}/{total} MiB|{state}",
            ),
        ),
        (
            (
                "Board Name|GPU Persist-M|Bus-id|GPU-Util sGPU-M",
                "Pwr:Usage/Cap|Temp Perf|Memory-Usage|GPU-State",
            ),
            (
                "{board} {name}|{index} On|{pci}|{use}% {slicing}",
                "{watts}W / 350W|{temp}C P0|{used}/{total} MiB|{state}",
            ),
        ),
    )

    def table(self, gpus, layout=LAYOUTS[-1]):
        headings, rows = layout
        values = [vars(gpu) | {"board": gpu.index if gpu.board is None else gpu.board} for gpu in gpus]
        groups = [[row.format(**each).split("|") for row in rows] for each in values]
        card_box = box(
            "MX-SMI 2.3.0   Kernel Mode Driver Version: 3.4.4", [row.split("|") for row in headings], groups
        )
        return self.BANNER.format(len(gpus)) + card_box + self.processes(gpus)

    def processes(self, gpus):
        rows = [[f"{gpu.index}  {pid}  my job 2  {mib}"] for gpu in gpus for pid, mib in gpu.pids.items()]
        headings = [["Process:"], ["GPU  PID  Process Name  GPU Memory"], ["Usage(MiB)"]]
        return box(None, headings, [rows or [["no process found"]]])

    def slices(self, *slices):
        """Return the box of sGPU slices. Each slice is given as a pair of minor number and GPU index."""
        groups = [[[f"{minor:03} {gpu} 1 25%", "100/8192 MiB", "7%"]] for minor, gpu in slices]
        return box("Sliced GPU", [["Minor GPU sGPU-Id Compute", "Vram Quota", "sGPU-Util"]], groups)

    def listing(self, gpus):
        rows = [
            f"GPU#{gpu.index}   {gpu.name}   {gpu.pci}   {gpu.state} (UUID: {gpu.uuid})\n" for gpu in gpus
        ]
        return "mx-smi  version: 2.3.0\n" + "".join(rows)


class FakeMetax:
    """A host with four cards, linked in pairs. Each test installs the library, the tool or both."""

    def __init__(self, machine, compile_library):
        self.machine, self._compile = machine, compile_library
        self.set_gpu_count(4)
        machine.add_file("/dev/mxcd")

    def set_gpu_count(self, count):
        self.gpus = [Gpu(index, f"0000:{0x1A + index:02x}:00.0") for index in range(count)]

    def install_tool(self, *only, name="mx-smi", folder=None):
        """Install the fake tool. If `only` lists argument strings, the tool rejects all other calls."""
        smi, numbers = SmiOutput(), [gpu.index for gpu in self.gpus]
        matrix = [["", *(f"GPU{b}" for b in numbers)]]
        matrix += [[f"GPU{a}", *("MX" if a // 2 == b // 2 else "SYS" for b in numbers), "0"] for a in numbers]
        calls = {"": smi.table(self.gpus), "-L": smi.listing(self.gpus)}
        calls["--show-process"] = smi.processes(self.gpus)
        calls["topo -m"] = "".join("  ".join(row) + "\n" for row in matrix)
        for flags in only or calls:
            self.machine.add_tool(f"{name} {flags}", calls[flags], folder=folder)

    def install_library(self, *flags, folder="/opt/mxdriver/lib"):
        """Compile the stand-in library with these flags, install it, and make it report the cards."""
        self.library = self.machine.add_file(f"{folder}/libmxsml.so")
        include = f"-I{REPOSITORY}/tests/toolkit"
        shutil.copy(
            self._compile(Path(__file__).with_name("mxsml_standin.c"), "libmxsml.so", include, *flags),
            self.library,
        )
        self.set_answers(init=0, count=len(self.gpus))
        for gpu in self.gpus:
            self.set_answers(
                gpu.index,
                info=f"{gpu.pci.upper()} {gpu.uuid} 2 0 {gpu.name}",
                memory=f"{gpu.total << 10} {gpu.used << 10}",
                state=1,
                board=gpu.index if gpu.board is None else gpu.board,
                rails=f"{gpu.watts * 1000 - 1500} 1000 500",
                processes=" ".join(f"{pid},{mib << 20},{gpu.pci}" for pid, mib in gpu.pids.items()),
            )
            self.set_answers(gpu.index, 1, version="3.4.4")
            self.set_answers(gpu.index, 4, usage=gpu.use)
            self.set_answers(gpu.index, 0, temp=gpu.temp * 100)
            for other in self.gpus:
                self.set_answers(gpu.index, other.index, path=5 if gpu.index // 2 == other.index // 2 else 6)

    def set_answers(self, *arguments, **answers):
        """Set the results of library calls with these arguments. "!3" makes a call fail with status 3."""
        with self.library.with_name("answers").open("a") as file:
            for question, answer in answers.items():
                print(question, *arguments, end=f"={answer}\n", file=file)


@pytest.fixture
def metax(machine, compile_library):
    return FakeMetax(machine, compile_library)


@pytest.fixture(scope="session")
def smi():
    return SmiOutput()
