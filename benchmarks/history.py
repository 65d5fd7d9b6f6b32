"""What `hwlease history` costs on a long history, beside parsing each of its lines with the json module."""

from __future__ import annotations

import json
import os
import random
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

from harness import BIN, Row, Trial, command, compare, own_state, report, timed

JOBS = int(os.environ.get("JOBS", "1000000"))
SECONDS_BETWEEN_JOBS = 30


def real_report(env: Mapping[str, str]) -> dict[str, object]:
    """Run a job on a simulated device, and return its report with a GPU's energy filled in."""
    subprocess.run([BIN / "hwlease", "run", "-q", "--", "true"], env=env, check=True)
    line: dict[str, object] = json.loads(Path(env["HWLEASE_HISTORY"]).read_text())
    sensor = {"id": "sim:0", "name": "Simulated", "joules": 5120.4, "in_total": True, "method": "counter"}
    sensors = [sensor | {"scope": "lease", "backend": "sim", "fault": None}]
    energy = {"total_j": 5120.4, "lease_j": 5120.4, "shared_j": None, "complete": False, "reason": None}
    return line | {"energy": energy | {"missing": ["CPU packages: no sensor found"], "sensors": sensors}}


def write_history(env: Mapping[str, str], count: int) -> None:
    """Write `count` jobs that end about now. One in 10 has failed, and one in 20 is nested in the next."""
    template, chance = real_report(env), random.Random(0)
    first_start = time.time() - count * SECONDS_BETWEEN_JOBS
    next_id = chance.randbytes(6).hex()
    with open(env["HWLEASE_HISTORY"], "w") as file:
        for number in range(count):
            own_id, next_id, is_nested = next_id, chance.randbytes(6).hex(), number % 20 == 0
            start = first_start + (number + is_nested) * SECONDS_BETWEEN_JOBS + is_nested
            job = {
                "id": own_id,
                "parent": next_id if is_nested else None,
                "name": f"sweep-{number // 1000}",
                "command": ["python", "train.py", "--seed", str(number)],
                "exit_code": int(chance.random() < 0.1),
                "started": time.strftime("%Y-%m-%dT%H:%M:%S+00:00", time.gmtime(start)),
                "wall_s": round(chance.uniform(1, 9) + (0 if is_nested else 10), 3),
            }
            print(json.dumps(template | job), file=file)


def measure() -> Iterator[Row]:
    with (
        tempfile.TemporaryDirectory(prefix="hwlease-bench-") as folder,
        own_state(HWLEASE_SIMULATE="1", HWLEASE_HISTORY=f"{folder}/history.jsonl") as env,
    ):
        env["XDG_CACHE_HOME"] = f"{folder}/cache"
        write_history(env, JOBS)

        def parse_every_line() -> None:
            with open(env["HWLEASE_HISTORY"], "rb") as file:
                for line in file:
                    json.loads(line)

        def without_cache(query: Trial) -> Trial:
            def trial() -> float:
                for saved in Path(folder).glob("cache/hwlease/history-*"):
                    shutil.rmtree(saved)
                return query()

            return trial

        # Parsing takes so long that it is timed once, and not in turn with each query.
        parsing_s = timed(parse_every_line)()
        with open(env["HWLEASE_HISTORY"]) as file:
            oldest_id = json.loads(file.readline())["id"]
        for words, is_first in (
            (f"show {oldest_id}", True),
            ("history --since 1d", True),
            ("history --since 1d --csv", True),
            ("history --name sweep-7 --json", True),
            ("history --failed", True),
            ("history", True),
            ("history", False),
            ("history --since 1d", False),
            ("history --name sweep-1*", False),
            ("history --failed", False),
        ):
            query = command([BIN / "hwlease", *words.split()], env)
            yield compare(
                f"{words}, {JOBS:,} jobs{', first query' if is_first else ''}",
                without_cache(query) if is_first else query,
                "json.loads of each line",
                lambda: parsing_s,
                target=None if is_first else 0.15,
                rounds=3,
                best=True,
            )


if __name__ == "__main__":
    report(measure())
