"""A batch's launchers and keepers are reused, and one job still cannot affect the next."""

import json
import sys

import psutil

from site_plugins import install_site, logged
from support import REPOSITORY, until


def run_one_at_a_time(sim, *lines):
    done = sim.hwlease(
        "batch", "-", "-j", "1", "-n", "4", "--grace", "0.2", "--logs", "logs", input="\n".join(lines)
    )
    results = [json.loads(line) for line in (sim.folder / "logs/results.jsonl").read_text().splitlines()]
    logs = [(sim.folder / "logs" / result["log"]).read_text() for result in results]
    return done, results, logs


def test_each_job_is_measured_alone(sim):
    burn = f'{sys.executable} -c "x = bytearray(200 << 20); sum(range(10**7))"; echo $PPID'
    _, (heavy, light), keepers = run_one_at_a_time(sim, burn, "echo $PPID")
    assert keepers[0] == keepers[1]
    assert (light["peak_rss_mib"] or 0) < 200 <= heavy["peak_rss_mib"]
    assert light["cpu_s"] < heavy["cpu_s"]


def test_a_later_job_that_kills_its_keeper_or_its_group_leaves_nothing_and_stops_nobody_else(sim):
    family = f"{sys.executable} {REPOSITORY}/tests/engine/jobs/family.py lock"
    start = f"sleep 90 | {family} stubborn | (read pids; kill -9"
    _, results, logs = run_one_at_a_time(
        sim, "true", f"{start} $PPID)", f"{family} check", f"{start} 0)", f"{family} check"
    )
    assert [result["exit_code"] for result in results] == [0, 125, 0, 137, 0], logs


COUNTER = """
@hookimpl
def hwlease_detect():
    return hwlease.Detection(priority=60, evidence="a test")

@hookimpl
def hwlease_enumerate():
    return [hwlease.Device(index=0, name="X", uuid="x-0")]

@hookimpl
def hwlease_visible_env():
    return {}

@hookimpl
def hwlease_energy():
    return [hwlease.Sensor(id="x", name="X", method="counter", devices=[0])]

@hookimpl
def hwlease_read_energy():
    log(pid=os.getpid())
    return {"x": os.path.getsize(os.environ["JOULES"])}
"""
PATIENT = """
from hwlease.engine.energy import job_meter, sensor_groups
from hwlease.engine.jobs import launcher
job_meter.START_TIMEOUT_S = job_meter.END_TIMEOUT_S = sensor_groups._FINISH_S = 600
launcher._KEEP_PROBES_S = {}
"""


def count_joules(machine, keep_s):
    """Install a card that has used as many joules as the file `joules` has bytes."""
    install_site(machine, COUNTER)
    (machine.folder / "site/sitecustomize.py").write_text(PATIENT.format(keep_s))
    (machine.folder / "joules").write_text(".")
    machine.environ["JOULES"] = str(machine.folder / "joules")


def test_one_probe_measures_the_energy_of_one_job_after_another(machine):
    count_joules(machine, keep_s=600)
    done = machine.hwlease("batch", "--grid", "n=aaa,b,cc", "--", "/bin/sh", "-c", "printf {n} >> joules")
    assert done.returncode == 0, done.stderr
    results = (machine.folder / "batch.logs/results.jsonl").read_text().splitlines()
    assert [json.loads(line)["energy"]["total_j"] for line in results] == [3, 1, 2]
    assert len({each["pid"] for each in logged(machine)}) < 3


def test_an_idle_launcher_lets_go_of_the_driver(machine):
    count_joules(machine, keep_s=0.01)
    program = "import hwlease; executor = hwlease.Executor(); print(executor.submit(int).result()); input()"
    assert machine.start([sys.executable, "-uc", program]).stdout.readline() == "0\n"
    probe = psutil.Process(logged(machine)[-1]["pid"])
    until(lambda: probe.status() == psutil.STATUS_ZOMBIE)


def test_idle_supervisors_exit_silently_with_the_batch(sim):
    # The supervisors hold the batch's stderr open, so this returns only when they have exited.
    done = sim.hwlease("batch", "-q", "--grid", "a=1,2,3", "--", "echo", "{a}")
    assert (done.returncode, done.stderr) == (0, "")
