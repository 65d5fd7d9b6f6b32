"""Each test checks that hwlease avoids a bug reported against another tool, and names the report."""

import pytest

import hwlease_ascend as plugin

from .servers import info, install_tool, server_910b, server_a3

VARIABLE = "ASCEND_RT_VISIBLE_DEVICES"


def test_slots_with_a_gap_are_written_as_logical_ids(machine):
    """https://github.com/vllm-project/vllm-ascend/pull/10227"""
    machine.add_tool("npu-smi info", info(server_910b((0, 1, 3, 4))))
    assert machine.dry_run("-n", "4")["env"][VARIABLE] == "0,1,2,3"


def test_a_containers_logical_id_is_not_the_hosts_chip(machine):
    """https://github.com/vllm-project/vllm-ascend/pull/16256"""
    npus = server_910b(range(3, 8))
    install_tool(machine, npus)
    for npu in npus:
        machine.add_file(f"/sys/bus/pci/devices/0000:{npu.bus:02x}:00.0/numa_node", str(npu.card))
    (device,) = machine.dry_run(**{VARIABLE: "2"})["devices"]
    assert (device["index"], device["visible_id"], device["numa_node"]) == (5, "2", 5)


def test_no_id_beyond_the_runtimes_count_is_written(machine):
    """https://github.com/gpustack/gpustack/issues/3352"""
    install_tool(machine, server_910b((4, 6)))
    assert machine.dry_run("--device", "4")["env"][VARIABLE] == "0"
    refused = machine.hwlease("run", "--", "true", env={VARIABLE: "4"})
    assert refused.returncode == 69


def test_ids_always_ascend(machine):
    """https://github.com/agentscope-ai/Trinity-RFT/pull/618"""
    install_tool(machine, server_910b())
    plan = machine.dry_run("--device", "1,0")
    assert plan["env"][VARIABLE] == "0,1"
    assert [device["visible_id"] for device in plan["devices"]] == ["0", "1"]


def test_a_job_inside_a_mask_gets_the_masks_ids_and_its_devices_in_ordinal_order(machine):
    """https://github.com/verl-project/verl/pull/7507"""
    install_tool(machine, server_910b(range(8)))
    plan = machine.dry_run("--backend", "NPU", "--device", "7,5", **{VARIABLE: "4,5,6,7"})
    assert plan["env"][VARIABLE] == "5,7"
    assert plan["env"]["HWLEASE_DEVICES"] == "0000:70:00.0,0000:50:00.0"
    assert "ASCEND_VISIBLE_DEVICES" not in plan["env"]
    assert "TORCH_DEVICE_BACKEND_AUTOLOAD" not in plan["env"]


@pytest.mark.parametrize("code", [-8005, -8020])
def test_chips_held_by_another_container_fail_with_the_drivers_message(machine, dcmi, code):
    """https://github.com/vllm-project/vllm-ascend/issues/2698

    https://github.com/Ascend/cann-container-image/issues/46
    """
    dcmi(server_910b(), {"init:0:0": [code]})
    machine.add_tool("npu-smi *", f"dcmi could not start. ret is {code}\n", status=code % 256)
    listing = machine.ls()
    backend = next(backend for backend in listing["backends"] if backend["name"] == "ascend")
    assert (listing["devices"], backend["status"]) == ([], "failed")
    assert f"ret is {code}" in backend["detail"]
    assert "another container" in backend["fix"]


def test_chips_with_two_digit_numbers_are_found(machine):
    """An early version of Ray counted `/dev/davinci?`, which misses six of an A3's sixteen chips.

    See python/ray/_private/accelerators/npu.py in ray-project/ray at commit 32d29a38.
    """
    machine.add_file("/dev/davinci15")
    assert plugin.hwlease_detect(machine).evidence == "/dev/davinci15"
    machine.add_tool("npu-smi info", info(server_a3(range(8))))
    variables = plugin.hwlease_visible_env(plugin.hwlease_enumerate(machine)[::-1])
    assert variables == {VARIABLE: ",".join(map(str, range(16)))}
