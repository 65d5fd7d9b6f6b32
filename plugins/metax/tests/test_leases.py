"""Tests that lease MetaX cards through the command line, with real locks."""

import pytest


@pytest.mark.parametrize("call", ["", "-L"], ids=["table, with no UUID", "list"])
def test_leases_made_through_the_library_and_the_tool_exclude_each_other(metax, machine, tmp_path, call):
    metax.set_gpu_count(2)
    metax.install_library()
    metax.install_tool(call)
    no_library = {"HWLEASE_SYSROOT": str(tmp_path / "bare")}

    machine.hold("--device", "1")
    assert machine.calls == []
    machine.hold("--wait", "0", env=no_library)

    refused = [machine.ask("run", "--wait", "0", "--", "true", env=env) for env in (None, no_library)]
    assert [done.returncode for done in refused] == [75, 75]


def test_slices_in_two_containers_do_not_block_each_other(machine, smi):
    for minor in (3, 4):
        machine.add_tool("mx-smi", smi.slices((minor, 0)) + smi.processes([]))
        machine.hold("--wait", "0")
    assert machine.ask("run", "--wait", "0", "--", "true").returncode == 75


def test_on_a_mixed_host_a_nested_lease_keeps_the_shared_variable(metax, machine):
    metax.install_library()
    machine.add_file("/dev/nvidiactl")
    machine.add_file("/dev/mkfd")
    show = 'echo "$MACA_VISIBLE_DEVICES/$CUDA_VISIBLE_DEVICES/${ROCR_VISIBLE_DEVICES-unset}"'
    inner = ["hwlease", "run", "--backend", "metax", "--device", "2", "--wait", "0", "--", "sh", "-c", show]
    done = machine.hwlease("run", "--backend", "metax", "--device", "1,2", "--", *inner)
    assert done.stdout == "2/2/\n", done.stderr
