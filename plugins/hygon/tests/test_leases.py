"""Tests that lease Hygon cards through the command line, with real locks."""

import pytest

EX_TEMPFAIL = 75


@pytest.mark.parametrize("calls", [(), ("",)], ids=["tool", "plain table, with neither UUID nor address"])
def test_leases_made_through_the_library_and_the_tool_exclude_each_other(hygon, machine, tmp_path, calls):
    del hygon.cards[2:]
    hygon.install_library()
    hygon.install_tool(*calls)
    library, tool = {}, {"HWLEASE_SYSROOT": str(tmp_path / "root without the library")}

    machine.hold("--device", "0", env=library)
    machine.hold("--wait", "0", env=tool)

    assert len(machine.calls) > 0
    for reader in (library, tool):
        assert machine.ask("run", "--wait", "0", "--", "true", env=reader).returncode == EX_TEMPFAIL


def test_a_job_on_a_mixed_host_can_lease_again_inside_its_lease(hygon, machine):
    hygon.install_library()
    machine.add_file("/dev/nvidiactl")
    show = 'echo "$ROCR_VISIBLE_DEVICES/$HIP_VISIBLE_DEVICES/${CUDA_VISIBLE_DEVICES-unset}/$HWLEASE_DEVICES"'
    inner = ["hwlease", "run", "--backend", "hygon", "--device", "3", "--wait", "0", "--", "sh", "-c", show]

    done = machine.hwlease(
        "run", "--backend", "DCU", "--device", "2,3", "--", *inner, env={"ROCR_VISIBLE_DEVICES": "1,3,2"}
    )

    assert done.stdout == "1,3,2/1//GPU-00ab0000000000b9\n", done.stderr
