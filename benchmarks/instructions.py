"""The instructions that a launch executes, beside the last release's. Unlike times, these counts repeat."""

from __future__ import annotations

import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

from harness import Row, own_state, report
from launch import build_stand_in

REPOSITORY = Path(__file__).resolve().parent.parent
TARGET = 1.10


def install(folder: Path) -> Path:
    """Install this checkout as users do, since an editable install adds work to every launch."""
    subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    projects = [REPOSITORY, *REPOSITORY.glob("plugins/*/")]
    subprocess.run([folder / "bin/pip", "install", "-q", *projects], check=True, stdout=sys.stderr)
    return folder / "bin/hwlease"


def count(program: Path, env: Mapping[str, str]) -> int:
    """Return the instructions of the launcher. A forked process starts from a copy of its parent's count."""
    launch = [str(program), "run", "-n", "1", "--", "true"]
    subprocess.run(launch, env=env, check=True, capture_output=True)  # This fills the cache of entry points.
    with tempfile.TemporaryDirectory() as folder:
        valgrind = ["valgrind", "--tool=cachegrind", "--cache-sim=no", f"--cachegrind-out-file={folder}/%p"]
        with subprocess.Popen([*valgrind, *launch], env=env, stderr=subprocess.DEVNULL) as process:
            if process.wait():
                raise subprocess.CalledProcessError(process.returncode, launch)
        return int(Path(folder, str(process.pid)).read_text().rpartition("summary:")[2])


def measure() -> Iterator[Row]:
    if not shutil.which("valgrind"):
        yield Row("instructions of a launch", "the last release", None, TARGET, detail="needs valgrind")
        return
    with tempfile.TemporaryDirectory() as folder:
        programs = install(Path(folder, "venv")), REPOSITORY / ".venv-release/bin/hwlease"
        build_stand_in(Path(folder))
        for host, variables in (
            ("simulator", {"HWLEASE_SIMULATE": "8"}),
            ("NVML", {"LD_LIBRARY_PATH": folder}),
        ):
            with own_state(PYTHONHASHSEED="0", **variables) as env:
                ours, theirs = (count(program, env) for program in programs)
            detail = f"{ours / 1e6:.1f} against {theirs / 1e6:.1f} million"
            yield Row(
                f"instructions of a launch, {host}", "the last release", ours / theirs, TARGET, detail=detail
            )


if __name__ == "__main__":
    report(measure())
