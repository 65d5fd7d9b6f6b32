"""Draw docs/trace.svg from the trace of a real job, whose two GPUs are those of a stand-in for NVML."""

from __future__ import annotations

import math
import os
import subprocess
import sys
import tempfile
import time
from importlib.metadata import files
from pathlib import Path

DOCS = Path(__file__).resolve().parent
STAND_IN = DOCS.parent / "plugins/cuda/tests/nvml_standin.c"
HWLEASE = Path(sys.executable).with_name("hwlease")

# Each phase has its seconds, and the utilization and GiB of both GPUs. The job loads a model, trains, saves a
# checkpoint from its first GPU, trains again, and hangs.
PHASES = (
    (8, (5, 14), (5, 14)),
    (36, (94, 62), (88, 55)),
    (12, (20, 68), (0, 55)),
    (34, (94, 62), (88, 55)),
    (600, (0, 62), (0, 55)),
)


def act_as_job() -> None:
    """Keep telling the stand-in what its GPUs show, as a training run's work would change them."""
    settings, joules, last = Path(os.environ["NVML_STANDIN"]), [0.0, 0.0], time.monotonic()
    for seconds, *gpus in PHASES:
        end = last + seconds
        while last < end:
            now, lines = time.monotonic(), ["all count 2"]
            for index, (load, gib) in enumerate(gpus):
                percent = round(load * (1 + 0.04 * math.sin(now / 2 + index)))
                joules[index] += (110 + 5.5 * percent) * (now - last)
                shown = {
                    "utilization": percent,
                    "used_mib": gib * 1024,
                    "energy_mj": int(joules[index] * 1000),
                }
                lines += [f"gpu{index} {key} {value}" for key, value in shown.items()]
            settings.with_suffix(".new").write_text("\n".join(lines) + "\n")
            settings.with_suffix(".new").replace(settings)
            last = now
            time.sleep(0.02)


def main() -> None:
    header = next(file.locate() for file in files("nvidia-nvml-dev") or () if file.name == "nvml.h")
    with tempfile.TemporaryDirectory() as folder:
        build = [
            "cc",
            "-shared",
            "-fPIC",
            f"-I{Path(header).parent}",
            "-o",
            "libnvidia-ml.so.1",
            str(STAND_IN),
        ]
        subprocess.run(build, cwd=folder, check=True)
        Path(folder, "nvml.txt").write_text("all count 2\nall energy_mj 0\n")
        env = {
            "HOME": folder,
            "HWLEASE_DIR": f"{folder}/store",
            "HWLEASE_PLUGINS": "cuda,watch",
            "LD_LIBRARY_PATH": folder,
            "NVML_STANDIN": f"{folder}/nvml.txt",
        }
        job = [sys.executable, str(Path(__file__).resolve()), "--job"]
        run = ["run", "-n", "2", "--idle-timeout", "30s", "--trace", "train.csv", "--", *job]
        subprocess.run([HWLEASE, *run], cwd=folder, env=env)
        plot = ["plot", "train.csv", "-o", str(DOCS / "trace.svg")]
        subprocess.run([HWLEASE, *plot], cwd=folder, env=env, check=True)


if __name__ == "__main__":
    act_as_job() if sys.argv[1:] == ["--job"] else main()
