"""A batch goes on through signals, shortages and an unread stderr, and says how each job ended."""

import fcntl
import os
import shutil
import signal
import sys

import pytest

from acme import card, plug_in
from support import until

SAVES_ON_USR1 = """
import signal, sys
signal.signal(signal.SIGUSR1, lambda *_: sys.exit(print("saved")))
with open("ready", "a") as file:
    print("ready", file=file)
signal.pause()
"""
# The first two calls of the function that the first argument names meet a shortage.
BATCH_WITH_SHORTAGES = """
import sys
from hwlease.cli.main import main
from hwlease.engine.pool import Job, Lease
from hwlease.errors import Shortage
from hwlease.features.batch import shortages as pauses

pauses._PAUSE_S = 0.01
name = sys.argv.pop(1)
owner, shortages = {"spawn": Lease, "poll": Job}[name], [1, 2]
original = getattr(owner, name)

def short(*arguments, **options):
    if shortages and shortages.pop():
        raise Shortage("no process to spare")
    return original(*arguments, **options)

setattr(owner, name, short)
main()
"""


def test_usr1_reaches_the_program_of_each_line(sweep):
    (sweep.folder / "train.py").write_text(SAVES_ON_USR1)
    train = f"{sys.executable} train.py"
    sweep.write(train, f"{train} > second; true", f"{train} | (read word; echo $word > third)")
    batch = sweep.start()
    until(lambda: len(sweep.lines("ready")) == 3)
    os.killpg(batch.pid, signal.SIGUSR1)
    assert batch.wait() == 0
    assert sweep.lines("second") == sweep.lines("third") == ["saved"]


def test_a_stopped_program_can_still_print_through_tee(sweep):
    (sweep.folder / "tee").symlink_to(shutil.which("tee"))
    on_term = f"echo >> saving; {sweep.wait_for_file('go')}; echo saved; exit"
    (sweep.folder / "train.sh").write_text(f"trap '{on_term}' TERM; echo began; sleep 100 & wait")
    sweep.write("PATH=$PATH:.; sh train.sh | tee out")
    batch = sweep.start()
    until(lambda: sweep.lines("out"))
    batch.terminate()
    until(lambda: sweep.lines("saving"))
    sweep.touch("go")
    assert batch.wait() == -signal.SIGTERM
    assert sweep.lines("out") == ["began", "saved"]


@pytest.mark.parametrize("step", ["spawn", "poll"])
def test_a_shortage_delays_jobs_and_fails_none(sweep, step):
    sweep.write("true", "echo b")
    done = sweep.machine.execute(
        [sys.executable, "-c", BATCH_WITH_SHORTAGES, step, "batch", "jobs.txt", "-j1"]
    )
    assert done.returncode == 0
    assert done.stderr.count("waiting: no process to spare") == done.stderr.count("job 1 started") == 1
    assert [(r["job"], r["attempt"], r["exit_code"]) for r in sweep.results()] == [(1, 1, 0), (2, 1, 0)]


def test_wait_limits_a_shortage(sweep):
    sweep.write("true")
    command = [sys.executable, "-c", BATCH_WITH_SHORTAGES, "spawn", "batch", "jobs.txt", "--wait", "0"]
    assert (sweep.machine.execute(command).returncode, sweep.results()) == (75, [])


@pytest.mark.parametrize("ending", ["read", "SIGTERM at the end", "SIGTERM during a job"])
def test_an_unread_stderr_holds_up_nothing(sweep, ending):
    read_end, write_end = os.pipe()
    os.write(write_end, b"\n" * fcntl.fcntl(write_end, fcntl.F_GETPIPE_SZ))
    sweep.write("true", "true", "sleep 100" if "during" in ending else "true")
    batch = sweep.start(stderr=write_end)
    os.close(write_end)
    with open(read_end) as stderr:
        until(lambda: len(sweep.results()) == (2 if "during" in ending else 3))
        if ending == "read":
            assert "3 jobs: 3 succeeded" in stderr.read()
            assert batch.wait() == 0
        else:
            batch.terminate()
            assert batch.wait() == -signal.SIGTERM


def test_abandoned_work_leftovers_and_fatal_signals_are_named(sweep):
    (sweep.folder / "launch.sh").write_text("(sleep 90; :) &")
    sweep.write("sh launch.sh", "kill -9 $$")
    done = sweep.run("-q")
    summary = done.stderr.partition("2 jobs: 0 succeeded, 2 failed")[2]
    assert "without a `wait`" in summary
    assert "job 1 left processes behind, which were ended: sh" in summary
    assert "job 2 was killed by SIGKILL" in summary


def test_a_deleted_current_folder_is_named(sweep):
    (gone := sweep.folder / "gone").mkdir()
    done = sweep.machine.hwlease(
        "batch", "--grid", "a=1", "--", "echo", "{a}", cwd=gone, preexec_fn=gone.rmdir
    )
    assert done.returncode == 2 and "the current folder has been deleted" in done.stderr


def test_a_sweep_sits_out_a_drivers_outage_and_says_why_while_its_own_jobs_run(sweep):
    del sweep.machine.environ["HWLEASE_SIMULATE"]
    plug_in(sweep.machine, [card(0), card(1)])
    # The last jobs outlast the ten seconds for which a slow reading may be reused.
    sweep.write(
        sweep.wait_for_file("end"), f": > began; {sweep.wait_for_file('go')}", *["[ -e end ] || sleep 1"] * 12
    )
    batch = sweep.start("-q")
    until(lambda: (sweep.folder / "began").exists())
    plug_in(sweep.machine, "Unknown Error")
    sweep.touch("go")
    sweep.read_until(batch, "waiting: the driver has failed (acme: Unknown Error)")
    plug_in(sweep.machine, [card(0), card(1)])
    sweep.touch("end")
    assert (batch.wait(), len(sweep.results())) == (0, 14)
