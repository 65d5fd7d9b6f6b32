"""`reserve`, and `--in`."""

import json
import os
import signal
import time
from datetime import datetime

import pytest

from hwlease.engine.jobs.device_use import JobProcesses, holders_inside
from hwlease.engine.jobs.report import Report, as_given_back
from hwlease.engine.pool import Store, describe_outcome
from hwlease.records import Device
from support import HWLEASE, until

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


def test_a_job_in_a_reservation_may_name_that_reservation_again(jobs, sim):
    jobs.submit("reserve", "-n", "2", "--for", "1h", "--name", "pair")
    inside = ["run", "--in", "pair", "--wait", "0", "--time-limit", "2h", "--"]
    done = sim.hwlease(*inside, HWLEASE, *inside, "echo", "ran")
    assert (done.returncode, done.stdout) == (0, "ran\n")
    assert "its time limit ends at" in done.stderr


def test_only_a_job_that_succeeded_is_said_to_be_given_back():
    report = {"ended": "exit", "stopped_by": "ada"}
    assert describe_outcome(report | {"exit_code": 0}) == "was given back"
    assert describe_outcome(report | {"exit_code": 69}) == "exited with 69"


def fill_a_brief_reservation(jobs, sim):
    """Return a reservation, a job that runs in it and one that waits. A slow machine gets a longer one."""
    for seconds in (1.5, 6, 24):
        deadline = time.monotonic() + seconds
        held = jobs.submit("reserve", "--for", f"{seconds}s")
        inside = sim.start([HWLEASE, "run", "--in", held, "--", "sh", "-c", SAVES])
        inside.stdout.readline()
        behind = sim.start([HWLEASE, "run", "--in", held, "--", "true"])
        behind.stderr.readline()
        if time.monotonic() < deadline:
            return held, inside, behind
        jobs.kill_everything()
    pytest.fail("three commands took over 24 s to start")


def test_when_the_time_is_up_the_jobs_inside_get_their_grace_and_no_more_start(jobs, sim):
    sim.environ["HWLEASE_SIMULATE"] = "1"
    held, inside, behind = fill_a_brief_reservation(jobs, sim)
    assert inside.stdout.readline() == "saving\n"
    assert (jobs.wait(held), behind.wait(), sim.granted()) == (0, 69, False)
    jobs.open_gate()
    assert (inside.stdout.readline(), inside.wait()) == ("saved\n", 124)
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
    assert (jobs.wait(held), jobs.show(held)["signal"], jobs.show(held)["stop_reason"]) == (
        0,
        None,
        "going home",
    )
    failed = json.loads(jobs.ask("history", "--failed", "--json")[1])["jobs"]
    assert {each["id"] for each in failed} == {inside, behind}
    assert "0 given back" in jobs.ask("history")[1] and "was given back" in jobs.ask("show", held)[1]


def test_a_reservation_that_another_user_or_a_watcher_stops_has_failed():
    for stopped_by in ("root", None):
        report = Report(command=("sleep",), user="ada", ended="stopped", exit_code=143, stopped_by=stopped_by)
        assert as_given_back(report) is report


@pytest.mark.parametrize(
    ("killed", "ended"),
    [("launcher", "launcher_died"), ("keeper", "keeper_died"), ("launcher keeper", "lost")],
)
def test_jobs_keep_their_devices_and_deadline_if_their_reservations_supervisors_are_killed(
    jobs, sim, killed, ended
):
    held = jobs.submit("reserve", "-n", "4", "--for", "1h")
    inside = jobs.run("--in", held, "--", *jobs.gated)
    jobs.until_logged(inside, "running")
    launcher, deadline = jobs.launcher(held), datetime.fromisoformat(jobs.show(held)["until"])
    [keeper] = until(lambda: [each for each in launcher.children() if each.children()], "the keeper's child")
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for name in killed.split():
            {"launcher": launcher, "keeper": keeper}[name].send_signal(number)
    assert jobs.wait(held) != 0 and jobs.show(held)["ended"] == ended
    until(lambda: sim.granted("-n", "3"), "the release of the idle devices")
    assert not sim.granted("-n", "4")
    [lease] = jobs.status()["leases"]
    assert (
        lease["id"] == inside
        and abs((datetime.fromisoformat(lease["until"]) - deadline).total_seconds()) < 60
    )
    assert (jobs.ask("stop", inside, "--reason", "mine")[0], jobs.wait(inside)) == (0, 143)
    assert jobs.show(inside)["stop_reason"] == "mine"


def test_a_reservation_that_waits_cannot_be_entered_and_ctrl_c_cancels_it(jobs, sim):
    sim.hold("-n", "4")
    reserve = sim.start([HWLEASE, "reserve", "--for", "1h", "--name", "later"])
    assert "waiting" in reserve.stderr.readline()
    status, message = jobs.ask("run", "--in", "later", "--", "true")
    assert status == 2 and "still waiting" in message
    reserve.send_signal(signal.SIGINT)
    assert (reserve.stdout.read(), reserve.wait()) == ("", -signal.SIGINT)
    assert (jobs.status()["waiting"], jobs.show("later")["ended"]) == ([], "cancelled")
