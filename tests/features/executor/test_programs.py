"""Whole programs that use an executor: their `__main__`, their exit, and signals."""

import os
import signal
import sys

import pytest

from support import HWLEASE, until

UNGUARDED = """
import dataclasses, multiprocessing, os, pickle, sys
import hwlease, sibling

@dataclasses.dataclass
class Point:
    x: int

def square(point):
    return Point(point.x ** sibling.POWER)

def task(point):
    print("in", os.path.basename(os.getcwd()), os.environ["LATE"], os.getenv("PYTHONPATH"), sys.argv[1:])
    assert pickle.loads(pickle.dumps(point)) == point
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(square, (point,))

print("started", flush=True)
executor = hwlease.Executor()
os.chdir("elsewhere")
os.environ["LATE"] = "set"
future = executor.submit(task, Point(3))
future.add_done_callback(lambda _: print(future.result() == Point(9), bool(future.report.parent)))
if (pid := os.fork()) == 0:
    try:
        executor.submit(print)
    except hwlease.Error as error:
        executor.shutdown()
        sys.exit("forked" not in str(error))
assert os.waitpid(pid, 0)[1] == 0
del executor
"""

INTERRUPTED = """
import os, signal, sys, hwlease

def task():
    if sys.argv[1] == "stubborn":
        signal.signal(signal.SIGTERM, lambda *_: print("ignored"))
    print(os.getpid())
    while True:
        signal.pause()

executor = hwlease.Executor(devices=4)
futures = [executor.submit(task) for _ in range(3)]
if sys.argv[1] == "stubborn":
    with executor:
        print("in the block", file=sys.stderr)
        futures[0].result()
futures[0].result()
"""


def test_a_script_without_a_guard_or_a_shutdown_inside_a_lease(sim):
    (sim.folder / "code").mkdir()
    (sim.folder / "elsewhere").mkdir()
    (sim.folder / "code/sibling.py").write_text("POWER = 2")
    (sim.folder / "code/sweep.py").write_text(UNGUARDED)
    command = [HWLEASE, "run", "-q", "--", sys.executable, "code/sweep.py", "--fast"]
    done = sim.execute(command, env={"PYTHONPATH": "/kept", "PYTHONWARNINGS": "ignore:This process"})
    assert done.stdout.splitlines() == ["started", "in elsewhere set /kept ['--fast']", "True True"], (
        done.stderr
    )
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_the_tasks_end_with_the_program(sim, number):
    program = sim.start([sys.executable, "-c", INTERRUPTED, "plain"])
    worker = int(program.stdout.readline())
    program.send_signal(number)
    assert program.communicate()[0] == "" and program.returncode == -number
    until(lambda: not os.path.exists(f"/proc/{worker}"))


def test_ctrl_c_stops_the_tasks_and_a_second_one_kills_them(sim):
    program = sim.start([sys.executable, "-c", INTERRUPTED, "stubborn"])
    worker = int(program.stdout.readline())
    assert program.stderr.readline() == "in the block\n"
    program.send_signal(signal.SIGINT)
    assert program.stdout.readline() == "ignored\n"
    program.send_signal(signal.SIGINT)
    assert program.wait() == -signal.SIGINT and not os.path.exists(f"/proc/{worker}")
    assert "killing 1 task" in program.stderr.read()
