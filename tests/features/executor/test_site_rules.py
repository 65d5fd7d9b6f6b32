"""Reused workers under a site's hooks."""

import pytest

from acme import install_plugin

SITE = """
import os
import hwlease

@hwlease.hookimpl
def hwlease_adjust_request(request):
    if (request.time_limit_s or 0) > 3600:
        raise hwlease.Unsatisfiable("an hour at most")
    return request.replace(time_limit_s=request.time_limit_s or 600)

@hwlease.hookimpl
def hwlease_adjust_devices(devices):
    return [each.replace(healthy=False) if os.path.exists(each.key) else each for each in devices][1:]
"""
START = """
import os, pathlib, time, hwlease
def executor(time_limit, **request):
    return hwlease.Executor(1, devices=1, **request, max_tasks_per_child=None, time_limit=time_limit)
"""


@pytest.fixture
def run(sim):
    install_plugin(sim, "site", SITE)
    return lambda program: sim.python(START + program)


@pytest.mark.parametrize(("limit_s", "processes"), [(60, 1), (1800, 2)])
def test_a_task_gets_its_whole_time_limit_although_the_sites_default_is_shorter(run, limit_s, processes):
    program = f"""
def task():
    return os.getpid(), hwlease.current_lease().until.timestamp() - time.time()
with executor({limit_s}, device_ids=1) as tasks:
    results = [each.result() for each in [tasks.submit(task), tasks.submit(task)]]
print(len(dict(results)), all(left_s > {limit_s} - 60 for _, left_s in results))
"""
    assert run(program) == f"{processes} True\n"


def test_a_limit_above_the_sites_is_refused(run):
    assert "an hour at most" in run("try: executor('5h')\nexcept hwlease.Unsatisfiable as e: print(e)")


def test_a_worker_leaves_a_device_that_the_site_takes_out_of_use(run):
    program = """
with executor(None, device_ids=[2, 3]) as tasks:
    def device():
        return tasks.submit(os.getenv, "HWLEASE_DEVICES").result()
    pathlib.Path(drained := device()).touch()
    while device() == drained:
        pass
print("moved")
"""
    assert run(program) == "moved\n"
