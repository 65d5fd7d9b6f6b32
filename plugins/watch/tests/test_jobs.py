"""Real jobs on a made-up vendor's cards, whose tool changes its answer while they run."""

import json
import sys
import time

import pytest

from acme import PLUGIN, card, install_plugin
from host_pids import needs_host_pids
from support import HWLEASE, until

JOB = "echo $$ > pid; exec sleep 600"
# A short timeout makes the readings quick, and cannot stop a job while its card shows load.
QUICKLY = ("--idle-timeout", "0.4")


@pytest.fixture
def show(machine):
    """`show(*cards)` sets what the vendor's tool prints."""
    from_file = 'host.read(host.environ.get("ACME_CARDS", "/dev/acme"))'
    install_plugin(machine, "acme", PLUGIN.replace(from_file, 'host.run(["acme-smi"]).stdout'))
    machine.add_file("/dev/acme")
    machine.environ["HWLEASE_PLUGINS"] = "acme,watch"

    def show(*cards):
        machine.add_tool("acme-smi", json.dumps(cards))

    show(card(0, utilization=50), card(1))
    return show


def holding(index, pid, mib, **fields):
    return card(index, pids=[pid], pid_memory_mib={pid: mib}, memory_used_mib=mib, **fields)


def text_of(machine, pattern):
    return "".join(path.read_text() for path in machine.folder.glob(pattern))


def pid_of_job(machine):
    return int(until(lambda: text_of(machine, "pid")))


def start(machine, command, *flags):
    """Start `JOB` on card 0. Return the process, and a function that reads the job's report."""
    own_flag = ("--report", "out/results.jsonl") if command == "run" else ("--logs", "out", "--repeat", "1")
    (machine.folder / "out").mkdir()
    process = machine.start([HWLEASE, command, "--device", "0", *own_flag, *flags, "--", "sh", "-c", JOB])
    return process, lambda: json.loads(text_of(machine, "out/results.jsonl"))


@pytest.mark.parametrize("command", ["run", "batch"])
def test_a_job_is_traced_and_outlasts_an_outage_but_is_stopped_once_idle(machine, show, command):
    process, read_report = start(machine, command, *QUICKLY, "--trace", "t.csv")
    pid = pid_of_job(machine)
    show(holding(0, pid, 3072, utilization=90, power_w=300.5))
    until(lambda: ",acme:0,300.5,90,3072\n" in text_of(machine, "t*.csv"))
    machine.add_tool("acme-smi", status=9)
    until(lambda: text_of(machine, "t*.csv").count(",acme:0,,,\n") > 5)
    show(holding(0, pid, 1024, utilization=0))
    stderr, report = process.communicate()[1], read_report()
    assert (report["ended"], report["exit_code"], report["stop_reason"]) == ("stopped", 143, "idle for 0.4s")
    summary = report["plugins"]["watch"]
    assert summary["peak_device_memory_mib"] == 3072 and 0 < summary["mean_utilization"] < 90
    trace = text_of(machine, "t.csv" if command == "run" else f"t.{report['id']}.csv")
    assert trace.startswith("time_s,part,") and trace.endswith(",acme:0,,0,1024\n")
    assert "cannot judge whether the job is idle while the driver" in stderr + text_of(machine, "out/*.log")
    assert command == "batch" or "%, peak device memory 3 GiB, " in stderr


@needs_host_pids
@pytest.mark.parametrize("command", ["run", "batch"])
def test_enforce_stops_a_job(machine, show, command):
    process, read_report = start(machine, command, *QUICKLY, "--enforce", "--memory", "2G")
    pid = pid_of_job(machine)
    if command == "run":
        show(holding(0, pid, 3072, utilization=90))
        reason = "over its share of 2 GiB on acme:0, with 3 GiB"
    else:
        show(card(0, utilization=50), holding(1, pid, 500))
        reason = "on acme:1, which is outside its lease"
    assert process.wait() != 0 and read_report()["stop_reason"] == reason


@needs_host_pids
def test_a_spawned_job_gets_a_warning_and_a_summary(machine, show):
    program = f"""
import hwlease, json, sys
job = hwlease.Pool().acquire(device_ids=["0"], memory="2G").spawn(["sh", "-c", {JOB!r}])
sys.stdin.read()
job.stop()
print(json.dumps(job.wait().to_dict()))
"""
    process = machine.start([sys.executable, "-c", program])
    show(holding(0, pid_of_job(machine), 3072, utilization=50))
    assert process.stderr.readline().startswith("hwlease: watch: the job is over its share of 2 GiB")
    stdout, stderr = process.communicate()
    assert json.loads(stdout)["plugins"] == {
        "watch": {"mean_utilization": 50, "peak_device_memory_mib": 3072}
    }
    assert not stderr


def test_a_running_jobs_trace_is_not_overwritten(sim):
    sim.hold("--trace", "t.csv")
    until(lambda: text_of(sim, "t.csv"))
    done = sim.hwlease("run", "-n", "4", "--trace", "t.csv", "--", "true")
    assert done.returncode == 2 and "a running job is writing its trace there" in done.stderr


def test_ten_watched_jobs_cost_the_driver_no_more_calls_than_one(machine, show):
    show(*(card(index, utilization=0) for index in range(10)))
    machine.start([HWLEASE, "batch", "--repeat", "10", "--trace", "t.csv", "--", "sleep", "600"])

    def fewest_readings():
        counts = [path.read_text().count(",acme:") for path in machine.folder.glob("t.*.csv")]
        return min(counts) if len(counts) == 10 else 0

    until(fewest_readings)
    began, calls, readings = time.monotonic(), len(machine.calls), fewest_readings()
    until(lambda: fewest_readings() >= readings + 2)
    # One job asks at most every 0.47 s. A call may be under way at either end of the period.
    assert len(machine.calls) - calls <= (time.monotonic() - began) / 0.47 + 2
