"""Tests of the energy sensors."""

import os

import pytest

import hwlease_amd as plugin

from .hosts import Gpu, Kfd, apu, metrics, partitions, radeon, row, smi_table


def sensors(machine):
    return plugin.hwlease_energy(machine, plugin.hwlease_enumerate(machine))


def mi250(bus, watts):
    return Gpu(bus, device_id=0x7408, gfx=90010, watts=watts)


@pytest.mark.parametrize(("revision", "offset"), [(3, 24), (4, 24), (5, 88), (6, 16), (7, 24), (8, 24)])
def test_an_instincts_counter_is_read_where_its_version_has_it(machine, revision, offset):
    Kfd(machine, Gpu(3, files={"gpu_metrics": metrics((1, revision), offset, 10**12)}))
    [sensor] = sensors(machine)
    assert sensor.method == "counter"
    assert plugin.hwlease_read_energy(machine, [sensor])[sensor.id] * sensor.scale == pytest.approx(15.3e6)
    os.remove(machine.path("/sys/bus/pci/devices/0000:03:00.0/gpu_metrics"))
    assert plugin.hwlease_read_energy(machine, [sensor]) == {}


@pytest.mark.parametrize(
    "gpu",
    [
        radeon(3, files={"gpu_metrics": metrics((1, 3), count=5)}),
        Gpu(3, files={"gpu_metrics": metrics((1, 9), count=5)}),
        Gpu(3, files={"gpu_metrics": metrics((1, 3), count=0)}),
        Gpu(3, files={"gpu_metrics": metrics((1, 3), count=2**64 - 1)}),
        Gpu(3, files={"gpu_metrics": metrics((1, 3), count=5)[:27]}),
        Gpu(3, files={"hwmon/hwmon3/power1_average": None}),
        radeon(3, files={"power/runtime_status": "suspended"}),
    ],
    ids=["Radeon", "unknown version", "zero", "unsupported", "short", "no average", "asleep"],
)
def test_without_a_trusted_counter_hwmons_power_is_sampled(machine, gpu):
    Kfd(machine, gpu)
    [sensor] = sensors(machine)
    assert (sensor.method, int(machine.read(sensor.path)) * sensor.scale) == ("sampled", gpu.watts)


def test_one_sensor_covers_a_cards_partitions_or_both_dies_of_an_mi250(machine):
    dies = mi250(0xC1, 90), mi250(0xC6, 0), mi250(0xC9, 95), mi250(0xCE, 0)
    Kfd(machine, *partitions(0x25, 3), *dies)
    assert [sensor.devices for sensor in sensors(machine)] == [(0, 1, 2), (3, 4), (5, 6)]


def test_dies_of_different_modules_are_not_paired_in_a_container(machine):
    Kfd(machine, mi250(0xC1, 90), mi250(0xCE, 0))
    for bus in ("c1", "c6", "c9", "ce"):
        machine.add_file(f"/sys/bus/pci/drivers/amdgpu/0000:{bus}:00.0")
    assert [(sensor.devices, sensor.covers_unlisted) for sensor in sensors(machine)] == [((0,), True)]


@pytest.mark.parametrize("mode", ["QPX", "CPX"])
def test_a_container_with_some_partitions_does_not_have_the_sensor_to_itself(machine, mode):
    Kfd(machine, *partitions(0x25, 4, mode))
    assert not sensors(machine)[0].covers_unlisted
    os.remove(machine.path("/dev/dri/renderD128"))
    assert sensors(machine)[0].covers_unlisted


def test_an_apus_power_is_left_out_of_the_total_where_the_cpus_counter_has_it_too(machine):
    Kfd(machine, radeon(3), apu())
    assert [sensor.in_total for sensor in sensors(machine)] == [True, True]
    machine.add_file("/sys/class/powercap/intel-rapl:0/energy_uj", "5")
    assert [sensor.in_total for sensor in sensors(machine)] == [True, False]


def test_without_sysfs_one_call_of_the_tool_gives_every_cards_power(machine):
    powers = ("91/560 W", "0/0 W", "93/560 W", "0/0 W")
    rows = [
        row(index, name="AMD Instinct MI250X", mode="N/A", power=each) for index, each in enumerate(powers)
    ]
    machine.add_tool("amd-smi", smi_table(rows))
    found = sensors(machine)
    assert [sensor.devices for sensor in found] == [(0, 1), (2, 3)]
    assert list(plugin.hwlease_read_energy(machine, found).values()) == [91, 93]
    assert len(machine.calls) == 2
