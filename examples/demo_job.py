"""The job that demo.py runs: it counts primes with Numba for some seconds.

    demo_job.py SECONDS [--loader]

It does not import hwlease, because `hwlease run` sets up its devices, CPUs and thread count.
"""

from __future__ import annotations

import os
import subprocess
import sys
import time

import numba

BATCH = 200_000


@numba.njit(parallel=True, cache=True)  # type: ignore[untyped-decorator]
def count_primes(start: int, stop: int) -> int:
    count = 0
    for candidate in numba.prange(start, stop):
        divisor = 2
        while divisor * divisor <= candidate and candidate % divisor:
            divisor += 1
        count += divisor * divisor > candidate
    return count


def main(seconds: float, with_loader: bool) -> None:
    if with_loader:
        # Imitate a data loader that starts its own session. Killing the job's process group would miss this
        # process, but hwlease still ends it.
        subprocess.Popen(["sleep", "600"], start_new_session=True)
    primes, limit = count_primes(2, BATCH), BATCH
    devices, cpus = os.environ["SIM_VISIBLE_DEVICES"], ",".join(map(str, sorted(os.sched_getaffinity(0))))
    print(f"I see devices {devices} and CPUs {cpus}; Numba threads: {numba.get_num_threads()}", flush=True)
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        primes += count_primes(limit, limit + BATCH)
        limit += BATCH
    print(f"there are {primes:,} primes below {limit:,}")


if __name__ == "__main__":
    main(float(sys.argv[1]), "--loader" in sys.argv)
