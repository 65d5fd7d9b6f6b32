"""Regression tests for problems that users of other tools have reported in public."""

import pytest

import hwlease_iluvatar as iluvatar
from hwlease import DriverError
from lost_cards import start_measuring

from .fakes import chip, table


def test_the_error_for_a_library_too_new_for_the_driver_names_both_versions(ixml, machine):
    """https://github.com/gpustack/gpustack/issues/3256"""
    ixml.set_chips(init=18, library="4.2.0")
    machine.add_file("/sys/module/iluvatar/version", "3.1.0\n")
    with pytest.raises(DriverError, match=r"libixml 4\.2\.0, driver 3\.1\.0: .*version mismatch") as raised:
        iluvatar.hwlease_enumerate(machine)
    assert "matches" in raised.value.fix


@pytest.mark.parametrize(("driver", "kind"), [("4.2.0", "notes"), ("3.1.0", "warnings")])
def test_a_version_mismatch_alone_is_not_a_failure(machine, driver, kind):
    """https://github.com/gpustack/gpustack/issues/3256"""
    machine.add_tool("ixsmi", table(chip(1), library="4.0.0", driver=driver))
    backend = machine.backend("iluvatar")
    assert backend["status"] == "ok"
    assert f"the CoreX libraries are version 4.0.0, and the driver is {driver}" in backend[kind]


def test_a_failed_reading_does_not_affect_the_others(ixml, machine):
    """https://github.com/gpustack/runtime/pull/13"""
    ixml.set_chips(
        chip(1, ixmlDeviceGetHealth=3), chip(2, nvmlDeviceGetMemoryInfo=3, nvmlDeviceGetPowerUsage=999)
    )
    assert [
        (each.healthy, each.memory_total_mib, each.memory_used_mib, each.power_w, each.temperature_c)
        for each in iluvatar.hwlease_enumerate(machine)
    ] == [(None, 32768, 116, 37, 33), (True, None, None, None, 33)]


def test_a_job_gets_the_index_and_not_the_minor_number(ixml, machine):
    """https://github.com/gpustack/gpustack/issues/4997"""
    ixml.set_chips(chip(0x8A, minor=3))
    done = machine.hwlease("run", "--", "sh", "-c", "echo $CUDA_VISIBLE_DEVICES $CUDA_DEVICE_ORDER")
    assert done.stdout == "0 PCI_BUS_ID\n"


def test_a_lease_and_its_sensor_follow_a_card_whose_index_shifts(machine):
    """After a reset, a hung card is no longer listed, and the later cards get lower indices.

    This happened to a BI-V100 in dillonfzw/utils, house_clean_gpus_iluvatar.sh.
    """
    hung, held = chip(0x21, watts=65535, temperature=0), chip(0x25, watts=57)
    machine.add_tool("ixsmi", table(hung, held))
    machine.hold()
    read = start_measuring(machine, "iluvatar")
    machine.add_tool("ixsmi", table(held))
    assert read() == {"iluvatar:1": 57}
    assert [(each["index"], each["state"]) for each in machine.ls()["devices"]] == [(0, "leased")]
