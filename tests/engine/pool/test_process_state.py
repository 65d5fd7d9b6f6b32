"""A Pool in a program that is interrupted, has closed its streams, or has lost its working folder."""

import os
import sys
from pathlib import Path

import pytest

import hwlease


@pytest.mark.parametrize(
    "scenario",
    [
        "acquire",
        "try_acquire",
        "acquire_until_timeout",
        "acquire_async",
        "release",
        "use",
        "spawn",
        "release_with_a_job",
    ],
)
def test_a_keyboard_interrupt_at_any_line_leaves_nothing_claimed_or_queued(sim, scenario):
    done = sim.execute(
        [sys.executable, Path(__file__).with_name("interrupt_every_line.py"), scenario], timeout=180
    )
    assert done.returncode == 0, done.stderr
    assert int(done.stdout) > 20


CLOSED_STREAMS = """
import os, subprocess, hwlease
for fd in (0, 1, 2):
    os.close(fd)
pool = hwlease.Pool()
lease = pool.acquire(4)
job = lease.spawn(["sh", "-c", "echo dropped && read word && echo $word > heard"], stdin=subprocess.PIPE)
assert [os.open(os.devnull, os.O_RDWR) for _ in range(3)] == [0, 1, 2]
assert pool.try_acquire() is None
with job.stdin:
    job.stdin.write(b"hello\\n")
assert job.wait().exit_code == 0
"""


def test_closed_standard_streams_stay_free_for_the_program(sim):
    sim.python(CLOSED_STREAMS)
    assert (sim.folder / "heard").read_text() == "hello\n"


def test_a_deleted_working_folder_is_a_clear_error(sim, monkeypatch, tmp_path):
    sim.enter(monkeypatch)
    (folder := tmp_path / "gone").mkdir()
    monkeypatch.chdir(folder)
    os.rmdir(folder)
    with hwlease.Pool().acquire() as lease:
        with pytest.raises(hwlease.UsageError, match="working folder has been deleted"):
            lease.spawn(["true"])
        assert lease.spawn(["true"], cwd=tmp_path).wait().exit_code == 0
    monkeypatch.setenv("HWLEASE_DIR", "store")
    with pytest.raises(hwlease.UsageError, match="working folder has been deleted"):
        hwlease.Pool()
