"""What measuring energy costs: a window against its bare reads, and the sampler's share of a core.

The counters are files in /dev/shm, which are quicker to read than RAPL's, so the ratios are at their worst.
"""

from __future__ import annotations

import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil
from harness import Row, compare, own_state, report, timed
from resting import cpu_seconds

import hwlease
from hwlease._base import waits
from hwlease._base.children import DirectForker
from hwlease.engine.energy.job_meter import JobMeter
from hwlease.engine.energy.plan import plan
from hwlease.framework.discovery import discover_all
from hwlease.framework.manager import Plugins
from hwlease.framework.probe import ProbeCache
from hwlease.framework.probing import ReadOptions

WATCH_S = 15


@contextmanager
def sockets(count: int) -> Iterator[list[int]]:
    """Set up a fake host with a package and a DRAM zone for each socket. Yield the counters' descriptors."""
    with tempfile.TemporaryDirectory(prefix="hwlease-bench-", dir="/dev/shm") as root:
        fds = []
        for socket in range(count):
            for zone, name in ((f"{socket}", f"package-{socket}"), (f"{socket}:0", "dram")):
                folder = Path(root, f"sys/class/powercap/intel-rapl:{zone}")
                folder.mkdir(parents=True)
                (folder / "name").write_text(f"{name}\n")
                (folder / "max_energy_range_uj").write_text("262143328850\n")
                (folder / "energy_uj").write_text("123456789012\n")
                fds.append(os.open(folder / "energy_uj", os.O_RDONLY))
        try:
            with own_state(HWLEASE_SYSROOT=root, HWLEASE_PLUGINS="rapl"):
                yield fds
        finally:
            for fd in fds:
                os.close(fd)


def windows(count: int) -> Iterator[Row]:
    with sockets(count) as fds, hwlease.Meter() as meter:
        both_ends = fds * 2

        def bare() -> None:
            for fd in both_ends:
                os.pread(fd, 32, 0)

        def window() -> None:
            with meter.window("step"):
                pass

        def window_and_total() -> None:
            with meter.window("step") as step:
                pass
            assert step.total_j is not None

        for work, action, target in (
            ("a window", window, 3),
            ("a window and its total_j", window_and_total, None),
        ):
            yield compare(
                f"{work}, {len(fds)} counters",
                timed(action, 300),
                f"{len(both_ends)} bare preads",
                timed(bare, 300),
                target=target,
                rounds=41,
            )


def background(work: str) -> Row:
    """Measure the share of one core that this process and its probes use while the program sleeps."""
    time.sleep(1.5)  # Leave the cost of starting up and of the first readings out of the figure.
    processes = [psutil.Process(), *psutil.Process().children()]
    before_s = cpu_seconds(processes)
    time.sleep(WATCH_S)
    spent_s = cpu_seconds(processes) - before_s
    return Row(work, "one core", 100 * spent_s / WATCH_S, 0.1, "%", f"{spent_s * 1000:.3g} ms in {WATCH_S} s")


def measure() -> Iterator[Row]:
    yield from windows(1)
    yield from windows(2)
    with sockets(2):
        with hwlease.Meter():
            yield background("a Meter's sampling of 4 counters")
        plugins, forker = Plugins(dict(os.environ)), DirectForker()
        inventory = waits.run(discover_all(plugins, ProbeCache(forker), ReadOptions(sensors=True)))
        job = JobMeter(plan(plugins, inventory, [], True, []), ProbeCache(forker))
        job.start()
        yield background("a job's sampling of 4 counters, its probe included")
        # These counters never move, and only a meter that has kept reading them can say so.
        assert "did not move" in job.finish().missing[0]


if __name__ == "__main__":
    report(measure())
