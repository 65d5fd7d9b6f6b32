"""The time of whole commands, compared with similar tools and with importing the dependencies alone."""

from __future__ import annotations

import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from importlib.metadata import files
from pathlib import Path

from harness import BIN, Row, command, compare, own_state, report

ROUNDS = 30
STAND_IN = Path(__file__).parent.parent / "plugins/cuda/tests/nvml_standin.c"

RUN = [BIN / "hwlease", "run", "-n", "1", "--", "true"]
LS = [BIN / "hwlease", "ls", "--json"]
NVML_PAIRS = [
    (RUN, "nvisel -n 1", 1.0),
    (LS, "gpustat --json", 0.25),
    (LS, "gpustack-runtime detect --format json", 0.25),
]


def build_stand_in(folder: Path) -> None:
    """Compile a fake NVML library into `folder`, so that every tool sees the same cards."""
    header = next(file.locate() for file in files("nvidia-nvml-dev") or () if file.name == "nvml.h")
    library = folder / "libnvidia-ml.so.1"
    subprocess.run(
        ["cc", "-O2", "-shared", "-fPIC", f"-I{Path(header).parent}", "-o", library, STAND_IN], check=True
    )


def compare_with_peer(ours: Sequence[object], peer: str, target: float, env: Mapping[str, str]) -> Row:
    work = " ".join(map(str, ["hwlease", *ours[1:]])) + ", NVML"
    program, *arguments = peer.split()
    theirs = command([BIN / program, *arguments], env)
    try:
        theirs()
    except (OSError, subprocess.CalledProcessError) as error:
        return Row(work, peer, None, target, detail=f"{program} does not run here ({type(error).__name__})")
    return compare(work, command(ours, env), peer, theirs, target=target, rounds=ROUNDS, best=True)


def measure() -> Iterator[Row]:
    with own_state(GPUSTACK_RUNTIME_DETECT_NO_PCI_CHECK="1") as env:
        folder = Path(env["HWLEASE_DIR"]).parent
        build_stand_in(folder)
        for ours, peer, target in NVML_PAIRS:
            yield compare_with_peer(ours, peer, target, env | {"LD_LIBRARY_PATH": str(folder)})
    with own_state(HWLEASE_SIMULATE="8") as env:
        imports = "import pluggy, attrs, importlib_metadata, argparse"
        launch, bare = command(RUN, env), command([sys.executable, "-c", imports], env)
        yield compare(
            "hwlease run -n 1 -- true, simulator", launch, imports, bare, target=1.3, rounds=ROUNDS, best=True
        )


if __name__ == "__main__":
    report(measure())
