"""How long `hwlease lab usage` takes to add up a year of a busy lab."""

from __future__ import annotations

import json
import os
import random
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from harness import BIN, Row, command, own_state, report, timed

LEASES = int(os.environ.get("LEASES", "1000000"))
YEAR_S = 365 * 86400


def write_usage(path: Path) -> None:
    """Write a year of leases, in the form of the one in the file. One in 5 is nested in the next."""
    template, chance, now = json.loads(path.read_text()), random.Random(0), time.time()
    with path.open("w") as file:
        for number in range(LEASES):
            lease = {
                "id": f"{number:012x}",
                "ended": round(now - YEAR_S * (1 - number / LEASES), 3),
                "held_s": round(chance.uniform(1, 300), 3),
                "devices": chance.choice((0.25, 1, 2)),
            }
            parent = {"parent": f"{number + 1:012x}"} if number % 5 == 0 else {}
            print(json.dumps(template | lease | parent), file=file)


def measure() -> Iterator[Row]:
    with (
        tempfile.TemporaryDirectory(prefix="hwlease-bench-") as folder,
        own_state(HWLEASE_SIMULATE="1") as env,
    ):
        env["HWLEASE_LAB_DIR"] = folder
        for words in ("lab init", "run -- true"):
            subprocess.run([BIN / "hwlease", *words.split()], env=env, check=True, capture_output=True)
        [path] = Path(folder, "usage").iterdir()
        write_usage(path)

        def parse_every_line() -> None:
            with path.open("rb") as file:
                for line in file:
                    json.loads(line)

        usage, parse = command([BIN / "hwlease", "lab", "usage"], env), timed(parse_every_line)
        usage_s, parse_s = map(min, zip(*((usage(), parse()) for _ in range(3)), strict=True))
        detail = f"best of 3; {usage_s / parse_s:.2f} times the baseline's {parse_s:.2f} s"
        yield Row(f"lab usage, {LEASES:,} leases", "json.loads of each line", usage_s, 10, "s", detail)


if __name__ == "__main__":
    report(measure())
