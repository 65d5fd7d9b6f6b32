"""A device that kills its jobs does not use up a sweep."""

import pytest

from support import HWLEASE, until

FAILS_ON_3 = "case $HWLEASE_DEVICES in *3*) exit 1; esac"


def devices_of(result):
    return [device["index"] for device in result["devices"]]


def test_a_bad_device_is_left_alone_before_any_job_has_succeeded(sweep):
    sweep.write(*[f"{FAILS_ON_3}; {sweep.wait_for_file('go')}"] * 30)
    batch = sweep.start("-q")
    until(lambda: len(sweep.results()) >= 3)
    sweep.touch("go")
    said = batch.communicate()[1]
    assert batch.returncode == 1 and "sim 3 may be faulty" in said and "--exclude sim-3" in said
    assert sum(result["exit_code"] for result in sweep.results()) <= 6


@pytest.mark.parametrize("flags", [["-j1"], ["-n3"], ["--memory", "50%"]], ids=str)
def test_retries_go_to_other_devices(sweep, flags):
    sweep.write(*[FAILS_ON_3] * 12)
    done = sweep.run("-q", "--retries", 3 if "-n3" in flags else 1, *flags)
    assert done.returncode == 0, done.stderr
    assert not any(f"sim {index} " in done.stderr for index in range(3))


@pytest.mark.parametrize(
    ("flags", "size"), [([], 1), (["--device", "3"], 1), (["--device", "2,3"], 2)], ids=str
)
def test_jobs_that_fail_everywhere_all_run_and_blame_no_device(sweep, flags, size):
    sweep.write(*["false"] * 7)
    done = sweep.run("-q", "--retries", 1, *flags)
    assert done.returncode == 1 and "sim" not in done.stderr
    assert [len(devices_of(result)) for result in sweep.results()] == [size] * 14


def test_a_retry_does_not_wait_for_another_users_devices(sweep):
    holder = sweep.machine.start([HWLEASE, "run", "-n3", "--", "sh", "-c", "echo held; read line"])
    holder.stdout.readline()
    sweep.write("[ -e tried ] || { : > tried; false; }")
    assert sweep.run("--retries", 1).returncode == 0
