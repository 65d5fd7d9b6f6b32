"""`hwlease run` refuses a command that would leave its lease by selecting devices itself."""

import pytest


@pytest.mark.parametrize(
    "command",
    [
        ("env", "CUDA_VISIBLE_DEVICES=0", "touch", "ran"),
        ("make", "CUDA_VISIBLE_DEVICES=0", "ran"),
        ("sh", "-c", "SIM_VISIBLE_DEVICES=0,1 touch ran"),
        ("sh", "-c", "SIM_VISIBLE_DEVICES=$GPU touch ran"),
        ("deepspeed", "--num_gpus=2", "train.py"),
        ("accelerate", "launch", "--gpu_ids", "0,1", "train.py"),
    ],
)
def test_fixed_devices_are_refused(sim, command):
    sim.environ["GPU"] = "1"
    done = sim.hwlease("run", "--", *command)
    assert done.returncode == 2
    assert "overrides the lease" in done.stderr and "--device" in done.stderr
    assert not (sim.folder / "ran").exists()


def test_a_value_from_the_lease_or_one_that_hides_all_devices_is_allowed(sim):
    line = "export HIP_VISIBLE_DEVICES=$SIM_VISIBLE_DEVICES; echo $HIP_VISIBLE_DEVICES"
    done = sim.hwlease("run", "--device", "2", "--", "env", "CUDA_VISIBLE_DEVICES=", "sh", "-c", line)
    assert (done.returncode, done.stdout) == (0, "2\n")
