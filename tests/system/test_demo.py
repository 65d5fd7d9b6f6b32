"""`make demo`, in its hardest case: all the Numba jobs share one CPU."""

import os
import re
import sys

import pytest

from support import REPOSITORY


def test_the_demo_runs_every_step_and_leaves_the_users_store_and_history_alone(sim):
    pytest.importorskip("numba")
    holder = sim.hold("-n", "4")
    done = sim.execute(
        [sys.executable, REPOSITORY / "examples" / "demo.py"],
        env={"HWLEASE_ID": holder.lease_id, "XDG_STATE_HOME": str(sim.folder / "own-state")},
        preexec_fn=lambda: os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]),
        timeout=110,
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert re.findall(r"(?m)^(\d) +\w{12} +\S+ +(\S+)", done.stdout) == [("1", "eval"), ("2", "tune")]
    assert re.findall(r"pid \d+ +(running|gone)", done.stdout) == ["running", "running", "gone", "gone"]
    assert done.stdout.count("job exited with 0") == done.stdout.count("primes below") == 2
    assert "6 jobs: 6 succeeded" in done.stdout
    assert "9 jobs (1 failed)" in done.stdout
    assert not (sim.folder / "history.jsonl").exists()
    assert not (sim.folder / "own-state").exists()
