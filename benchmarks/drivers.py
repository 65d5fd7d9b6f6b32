"""How long cards stay idle because of the vendor's library or tool, and how often the tool is run."""

from __future__ import annotations

import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from harness import BIN, Row, command, own_state, report
from launch import build_stand_in

CARDS, SLOW_TOOL_S, REQUESTS = 8, 3, 20


@contextmanager
def host(tool_s: int | None) -> Iterator[dict[str, str]]:
    """Yield the variables of a new host whose nvidia-smi takes this long. With None, it has NVML instead."""
    with own_state(HWLEASE_PLUGINS="cuda") as env:
        folder = Path(env["HWLEASE_DIR"]).parent
        if tool_s is None:
            build_stand_in(folder)
            yield env | {"LD_LIBRARY_PATH": str(folder)}
            return
        # This is a link and not a copy, since /dev/shm may forbid running programs.
        (folder / "nvidia-smi").symlink_to(Path(__file__).resolve().with_name("nvidia_smi.sh"))
        yield env | {
            "PATH": f"{folder}:{env['PATH']}",
            "HWLEASE_NO_LIBRARIES": "1",
            "SMI_DELAY_S": str(tool_s),
            "SMI_CALLS": str(folder / "calls"),
        }


def sweep_s(jobs: int, job_s: int, tool_s: int | None) -> float:
    """Return how long a batch of sleeping jobs takes."""
    with host(tool_s) as env:
        file = Path(env["HWLEASE_DIR"]).with_name("jobs.txt")
        file.write_text(f"sleep {job_s}\n" * jobs)
        return command([BIN / "hwlease", "batch", file, "--logs", file.with_suffix(".logs")], env)()


def slow_tool(jobs: int, job_s: int) -> Row:
    slow_s, instant_s = sweep_s(jobs, job_s, SLOW_TOOL_S), sweep_s(jobs, job_s, 0)
    work = f"{jobs} jobs of {job_s} s on {CARDS} cards, {SLOW_TOOL_S} s tool"
    detail = f"{slow_s:.1f} s against {instant_s:.1f} s"
    return Row(work, "the same with an instant tool", slow_s / instant_s, 1.25, detail=detail)


def short_jobs(jobs: int, source: str, tool_s: int | None) -> Row:
    took_s, ideal_s = sweep_s(jobs, 1, tool_s), jobs / CARDS
    work = f"{jobs} jobs of 1 s on {CARDS} cards, {source}"
    return Row(work, f"the ideal {ideal_s:g} s", took_s / ideal_s, 1.15, detail=f"{took_s:.2f} s")


def requests_at_once() -> Row:
    with host(SLOW_TOOL_S) as env:
        run = [str(BIN / "hwlease"), "run", "-q", "--", "true"]
        launchers = [subprocess.Popen(run, env=env) for _ in range(REQUESTS)]
        statuses = [launcher.wait() for launcher in launchers]
        assert not any(statuses), statuses
        calls = Path(env["SMI_CALLS"]).read_text().splitlines()
    readings = sum(call.startswith("-q") for call in calls)
    work = f"readings for {REQUESTS} requests made at once, {SLOW_TOOL_S} s tool"
    detail = f"{len(calls)} calls in all, with those for links and power"
    return Row(work, f"{REQUESTS} requests", readings, 6, "readings", detail)


def measure() -> Iterator[Row]:
    yield slow_tool(jobs=40, job_s=10)
    yield short_jobs(64, "NVML", None)
    yield short_jobs(64, "instant tool", 0)
    yield requests_at_once()


if __name__ == "__main__":
    report(measure())
