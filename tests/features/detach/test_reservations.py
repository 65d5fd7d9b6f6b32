"""`reserve`, and `--in`."""

import os
import signal

from hwlease.engine.jobs.device_use import JobProcesses, holders_inside
from hwlease.engine.pool import Store
from hwlease.records import Device
from support import HWLEASE

SAVES = "trap 'echo saving; read line < gate; echo saved; exit 0' TERM; echo running; sleep 100 & wait"


def test_jobs_and_batches_draw_on_a_reservations_devices_and_cpus(jobs, sim, two_cpus):
    held = jobs.submit("reserve", "--device", "1,3", "--cpus", "1", "--for", "1h", "--name", "pair")
    [cpu] = jobs.show(held)["cpus"].split(",")
    show = "import os; print(os.environ['HWLEASE_DEVICES'], *os.sched_getaffinity(0))"
    assert (
        sim.hwlease("run", "--in", "pair", "-n", "2", "--", "python", "-c", show).stdout
        == f"sim-1,sim-3 {cpu}\n"
    )
    assert sim.hwlease("batch", "--in", held, "-", input="true\n").returncode == 0
    assert [each["parent"] for each in jobs.history()] == [held, held]
    inside = sim.hold("--in", "pair")
    processes = JobProcesses(os.getpid(), lambda: holders_inside(Store(os.environ), held))
    device = Device(index=1, name="X", pids=(inside.pid,))
    assert holders_inside(Store(os.environ), held) == {inside.pid}
    assert processes.use_of(device).job_pids == (inside.pid,)


def test_when_the_time_is_up_the_jobs_inside_get_their_grace_and_no_more_start(jobs, sim):
    sim.environ["HWLEASE_SIMULATE"] = "1"
    held = jobs.submit("reserve", "--for", "1.5s")
    inside = jobs.run("--in", held, "--", "sh", "-c", SAVES)
    behind = sim.start([HWLEASE, "run", "--in", held, "--", "true"])
    jobs.until_logged(inside, "saving")
    assert (jobs.wait(held), behind.wait(), sim.granted()) == (0, 69, False)
    jobs.open_gate()
    assert jobs.wait(inside) == 124 and "saved" in jobs.ask("logs", inside)[1]
    assert jobs.ask("run", "--in", held, "--", "true")[0] == 2


def test_stopping_a_reservation_stops_the_jobs_inside_and_waits_for_them(jobs, sim):
    held = jobs.submit("reserve", "-n", "4", "--for", "1h")
    inside = jobs.run("--in", held, "--", "sh", "-c", SAVES)
    behind = jobs.run("--in", held, "-n", "4", "--", "true")
    jobs.until_logged(inside, "running")
    stop = sim.start([HWLEASE, "stop", held, "--reason", "going home"])
    jobs.until_logged(inside, "saving")
    assert stop.poll() is None
    jobs.open_gate()
    assert (stop.wait(), jobs.wait(inside), jobs.show(inside)["stop_reason"]) == (0, 143, "going home")
    assert (jobs.wait(behind), jobs.show(behind)["ended"]) == (69, "cancelled")


def test_a_reservation_that_waits_cannot_be_entered_and_ctrl_c_cancels_it(jobs, sim):
    sim.hold("-n", "4")
    reserve = sim.start([HWLEASE, "reserve", "--for", "1h", "--name", "later"])
    assert "waiting" in reserve.stderr.readline()
    status, message = jobs.ask("run", "--in", "later", "--", "true")
    assert status == 2 and "still waiting" in message
    reserve.send_signal(signal.SIGINT)
    assert (reserve.stdout.read(), reserve.wait()) == ("", -signal.SIGINT)
    assert (jobs.status()["waiting"], jobs.show("later")["ended"]) == ([], "cancelled")
