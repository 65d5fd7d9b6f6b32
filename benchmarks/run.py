"""Run the named benchmarks, or all, each in its own process. Print the results and save them as JSON."""

from __future__ import annotations

import compileall
import json
import os
import platform
import subprocess
import sys
from pathlib import Path

from harness import Row

HERE = Path(__file__).resolve().parent
BENCHMARKS = (
    "drivers",
    "launch",
    "instructions",
    "leasing",
    "resting",
    "watching",
    "detached",
    "placement",
    "energy",
    "batch",
    "executor",
    "history",
    "lab",
    "clocks",
    "affinity",
)
INTERPRETERS = {"clocks": str(HERE.parent / ".venv-engines/bin/python")}
RESULTS = HERE.parent / "build" / "benchmarks.json"


def main(names: list[str]) -> None:
    if unknown := set(names) - set(BENCHMARKS):
        sys.exit(f"there is no benchmark {min(unknown)!r}; choose among {', '.join(BENCHMARKS)}")
    # Compile our code as pip has compiled that of the tools that we compare with.
    for folder in ("core", "plugins"):
        compileall.compile_dir(HERE.parent / folder, quiet=1)
    rows = []
    for name in names or BENCHMARKS:
        done = subprocess.run(
            [INTERPRETERS.get(name, sys.executable), HERE / f"{name}.py", "--json"],
            stdout=subprocess.PIPE,
            check=True,
        )
        for line in done.stdout.splitlines():
            rows.append(json.loads(line))
            print(Row(**rows[-1]), flush=True)
    machine = {"python": platform.python_version(), "kernel": platform.release(), "cpus": os.cpu_count()}
    RESULTS.parent.mkdir(exist_ok=True)
    RESULTS.write_text(json.dumps({**machine, "rows": rows}, indent=1))
    print(f"saved as {os.path.relpath(RESULTS)}")


if __name__ == "__main__":
    main(sys.argv[1:])
