"""Run many jobs from one program, giving each job one device, a time limit and a retry.

HWLEASE_SIMULATE=4 python examples/scheduler.py
"""

from __future__ import annotations

import asyncio
import sys

import hwlease

ATTEMPTS = 2


async def run_with_retries(pool: hwlease.Pool, name: str, command: list[str], time_limit: str) -> bool:
    """Run a command on one device up to `ATTEMPTS` times, and return whether it succeeded."""
    for attempt in range(1, ATTEMPTS + 1):
        # hwlease stops the job if it is still running when this block ends, or if this program dies.
        async with await pool.acquire_async(devices=1, name=name, time_limit=time_limit) as lease:
            report = await lease.spawn(command, grace="5s").wait_async()
        where = f"{name} on device {report.devices[0].index}"
        print(f"{where}, attempt {attempt}: {report.ended}, status {report.exit_code}, {report.wall_s:.1f} s")
        if report.ended == "exit" and report.exit_code == 0:
            return True
    return False


async def main(pool: hwlease.Pool) -> None:
    seeds = [
        run_with_retries(pool, f"seed-{n}", [sys.executable, "-c", "sum(range(10**6))"], "1m")
        for n in range(8)
    ]
    results = await asyncio.gather(*seeds, run_with_retries(pool, "hangs", ["sleep", "600"], "0.5s"))
    print(f"{sum(results)} succeeded, {results.count(False)} failed")


if __name__ == "__main__":
    asyncio.run(main(hwlease.Pool()))
