"""Tests that run whole jobs and meters on the NVML stand-in."""

import json

import pytest

from .servers import failing, install_tool, mig


@pytest.mark.parametrize("gpu", [{}, mig(1)], ids=["whole", "mig"])
def test_a_gpu_leased_through_nvml_cannot_be_leased_through_the_tool(nvml, machine, gpu):
    nvml.show(gpu)
    machine.hold()
    nvml.uninstall()
    install_tool(machine, gpu)
    assert machine.ask("run", "--wait", "0", "--", "true").returncode == 75


def test_doctor_warns_of_a_gpu_whose_processes_cannot_be_listed(nvml, machine):
    nvml.show({"utilization": 100, "used_mib": 900} | failing(4, "ComputeRunningProcesses_v3"))
    assert "processes of device 0 cannot be listed" in machine.ask("doctor").stdout
    assert machine.ask("run", "--wait", "0", "--", "true").returncode == 75


def test_a_job_is_warned_of_instances_that_it_will_not_see(nvml, machine):
    nvml.show(mig(1, 2))
    done = machine.hwlease("run", "-n", "2", "--", "true")
    assert done.returncode == 0
    assert "sees only one MIG instance" in done.stderr


def test_the_report_has_the_energy_of_the_leased_gpu(nvml, machine):
    report = machine.folder / "report.json"
    assert machine.hwlease("run", "--device", "3", "--report", report, "--", "true").returncode == 0
    [sensor] = json.loads(report.read_text())["energy"]["sensors"]
    assert (sensor["id"], sensor["method"], sensor["scope"]) == ("cuda:3", "counter", "lease")


METER_SCRIPT = """
import os, hwlease
with hwlease.Meter() as meter:
    for millijoules in (1_250_500, 40, 7_040):
        with meter.window("step") as window, open(os.environ["NVML_STANDIN"], "a") as standin:
            print("all energy_mj", millijoules, file=standin)
        print(window.total_j or 0)
"""


def test_a_meter_counts_joules_and_does_not_mistake_a_reset_for_a_wrap(nvml, machine):
    nvml.show({"energy_mj": 1_000_000})
    before, across, after = map(float, machine.python(METER_SCRIPT).split())
    assert (before, after) == pytest.approx((250.5, 7))
    assert 0 <= across <= 0.04
