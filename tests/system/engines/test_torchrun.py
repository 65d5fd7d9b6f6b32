"""The end-to-end example: a lease, torchrun, pinned ranks, a GlobalClock and a report."""

import json
import os
import re

import pytest

from support import HWLEASE, REPOSITORY
from system.engines.namespace import Namespace

pytestmark = pytest.mark.engines


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs a CPU for each of two ranks")
def test_the_example_trains_on_pinned_ranks_and_resumes(sim):
    run = [HWLEASE, "run", "-n", "2", "--cpus", "auto", "--report", "report.json", "--"]
    torchrun = ["torchrun", "--standalone", "--nproc-per-node", "2", "--no-python", "hwlease", "pin", "--"]
    example = ["python", REPOSITORY / "examples/torchrun_training.py", "--save-every", "0.1", "--steps"]
    # torchrun's store listens on every interface, so it runs in a namespace that has only loopback.
    with Namespace() as namespace:
        env = {"HWLEASE_SIMULATE": "2", "GLOO_SOCKET_IFNAME": "lo"}
        first, second = (
            sim.execute([*namespace.enter, *run, *torchrun, *example, steps], env=env) for steps in (200, 210)
        )
    assert (first.returncode, second.returncode) == (0, 0), first.stderr + second.stderr

    (device, cpus), (other_device, other_cpus) = re.findall(r"device (\S+), CPUs (\[.*\])", first.stdout)
    assert device != other_device and set(json.loads(cpus)).isdisjoint(json.loads(other_cpus))
    saves = re.findall(r"step (\d+): loss (\S+),", first.stdout)
    assert (saves[0][0], saves[-1][0]) == ("1", "200") and float(saves[-1][1]) < float(saves[0][1]) / 2
    assert re.findall(r"step (\d+)", second.stdout)[0] == "201"

    report = json.loads((sim.folder / "report.json").read_text())
    assert len(report["devices"]) == 2 and report["cpu_s"] > 0
    assert report["energy"]["total_j"] is None, "a simulated machine has no sensors to read"
