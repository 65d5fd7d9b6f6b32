"""Each test checks that hwlease avoids a bug reported against another tool, and links to the report."""

from pynvml import NVML_ERROR_NOT_SUPPORTED as UNSUPPORTED

from .servers import uuid

PRINT_VARIABLES = ("sh", "-c", "echo $CUDA_VISIBLE_DEVICES $CUDA_DEVICE_ORDER $HWLEASE_DEVICES")


def job_variables(machine, *request, **env):
    done = machine.ask("run", "--wait", "0", *request, "--", *PRINT_VARIABLES, env=env)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


def test_an_index_selects_the_gpu_that_nvidia_smi_lists_under_it(nvml, machine):
    """https://github.com/LostRuins/koboldcpp/issues/1023"""
    nvml.show({"name": "Tesla P40"}, {"name": "NVIDIA GeForce RTX 3090"})
    seen = job_variables(machine, "--device", "0", CUDA_DEVICE_ORDER="FASTEST_FIRST")
    assert seen == ["0", "PCI_BUS_ID", uuid(0)]


def test_mixed_models_get_integers_in_pci_order(nvml, machine):
    """https://github.com/gpustack/gpustack/issues/1633, https://github.com/vllm-project/vllm/issues/41848"""
    nvml.show({}, {"name": "Tesla T4"}, {})
    assert job_variables(machine, "-n", "2", "--backend", "NVIDIA") == [
        "0,2",
        "PCI_BUS_ID",
        f"{uuid(0)},{uuid(2)}",
    ]


def test_a_schedulers_uuids_are_accepted(nvml, machine):
    """https://github.com/deepspeedai/DeepSpeed/issues/5278"""
    seen = job_variables(machine, "-n", "2", CUDA_VISIBLE_DEVICES=f"{uuid(3)},GPU-a0000001")
    assert seen[0] == f"{uuid(3)},{uuid(1)}"


def test_a_lost_gpu_leaves_the_others_usable(nvml, machine):
    """https://github.com/rossumai/nvgpu/issues/6"""
    nvml.show({}, {"error": 15}, {})
    listed = [(each["index"], each["state"], each["fault"]) for each in machine.ls()["devices"]]
    assert listed == [(0, "free", None), (1, "unhealthy", "GPU is lost"), (2, "free", None)]
    assert job_variables(machine, "-n", "2")[0] == f"{uuid(0)},{uuid(2)}"


def test_a_gpu_with_no_memory_of_its_own_can_be_leased(nvml, machine):
    """https://github.com/kubernetes-sigs/dra-driver-nvidia-gpu/issues/1073"""
    memory = dict.fromkeys(("nvmlDeviceGetMemoryInfo", "nvmlDeviceGetMemoryInfo_v2"), UNSUPPORTED)
    nvml.show({"name": "NVIDIA GB10"} | memory)
    [gpu] = machine.dry_run()["devices"]
    assert (gpu["memory_total_mib"], gpu["memory_used_mib"]) == (None, None)


def test_a_version_mismatch_is_reported_as_a_driver_failure(nvml, machine):
    """https://github.com/anderskm/gputil/issues/55"""
    nvml.set("all", nvmlInitWithFlags=18)
    words = "Failed to initialize NVML: Driver/library version mismatch"
    machine.add_tool("nvidia-smi *", f"{words}\n", status=18)
    backend = machine.backend("cuda")
    assert (backend["status"], words in backend["detail"], "reboot" in backend["fix"]) == (
        "failed",
        True,
        True,
    )
    refused = machine.hwlease("run", "--", "true")
    assert (refused.returncode, "version mismatch" in refused.stderr) == (69, True)


FORK_SCRIPT = """
import os, hwlease, hwlease_cuda
host = hwlease.Host()
hwlease_cuda.hwlease_enumerate(host)
if os.fork() == 0:
    print(sum(gpu.healthy is True for gpu in hwlease_cuda.hwlease_enumerate(host)))
else:
    os.wait()
"""


def test_a_forked_child_still_finds_the_gpus(nvml, machine):
    """https://github.com/NVIDIA/cuCascade/pull/138"""
    assert machine.python(FORK_SCRIPT) == "8\n"
