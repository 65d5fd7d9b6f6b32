"""Draw docs/watch.svg: one frame of `hwlease status --watch`, while real jobs hold simulated devices."""

from __future__ import annotations

import io
import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from rich.console import Console
from rich.terminal_theme import MONOKAI

import hwlease
from hwlease.cli.views.live import frame

REQUESTS = {
    "pretrain": "-n 4 --time-limit 8h",
    "finetune": "-n 2",
    "eval": "--memory 30G --time-limit 2h",
    "notebook": "--memory 16G",
    "ablation": "-n 4",
    "kernel-tests": "-n 2",
}

# Rich's own template loads a font from the web.
TEMPLATE = """\
<svg viewBox="0 0 {width} {height}" xmlns="http://www.w3.org/2000/svg" xml:space="preserve">
<style>
.{unique_id}-matrix, .{unique_id}-title {{ font-family: Menlo, "DejaVu Sans Mono", Consolas, monospace }}
.{unique_id}-matrix {{ font-size: {char_height}px }}
.{unique_id}-title {{ font-size: 18px }}
{styles}
</style>
<defs>{lines}</defs>
{chrome}
<g transform="translate({terminal_x}, {terminal_y})">
{backgrounds}
<g class="{unique_id}-matrix">{matrix}</g>
</g>
</svg>
"""


def job_names(pool: hwlease.Pool) -> list[str | None]:
    status = pool.status()
    return [lease.name for lease in status.leases] + [request.name for request in status.waiting]


def submit(pool: hwlease.Pool, name: str, request: str) -> subprocess.Popen[bytes]:
    """Start a job, and return its process once it holds its devices or is in the queue."""
    command = [sys.executable, "-m", "hwlease", "run", "-q", "--name", name, *request.split(), "--", "cat"]
    process = subprocess.Popen(command, stdin=subprocess.PIPE)
    while name not in job_names(pool):
        if process.poll() is not None:
            sys.exit(f"the job {name} ended with {process.returncode}")
        time.sleep(0.05)
    return process


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, ExitStack() as jobs:
        os.environ.pop("SIM_VISIBLE_DEVICES", None)
        os.environ.update(HWLEASE_SIMULATE="8x80G", HWLEASE_DIR=f"{folder}/store", HWLEASE_HISTORY="off")
        pool = hwlease.Pool()
        for name, request in REQUESTS.items():
            jobs.callback(jobs.enter_context(submit(pool, name, request)).terminate)
        console = Console(file=io.StringIO(), record=True, width=80, force_terminal=True)
        console.print(frame(console, pool.status(), hwlease.discover()))
    title = "hwlease status --watch (simulated devices)"
    picture = console.export_svg(title=title, theme=MONOKAI, code_format=TEMPLATE, unique_id="watch")
    Path(__file__).with_name("watch.svg").write_text(picture, encoding="utf-8")


if __name__ == "__main__":
    main()
