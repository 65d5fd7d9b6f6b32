"""Fake sensors on a fake host, whose readings a test sets."""

import ctypes
import json
import os
from pathlib import Path

from hwlease import Meter
from support import until

INTEL_RANGE = 262_143_328_850
AMD_RANGE = 65_532_610_987
DRAM_RANGE = 65_712_999_613
SMALL_RANGE = 262_000_000
"""A test can make this wrap at once. With a real range, that would take an impossible power."""
ACME = ["engine.energy.acme"]


class Zone:
    """A fake RAPL zone under /sys/class/powercap."""

    def __init__(self, host, zone_id, name, range_uj=INTEL_RANGE, start_uj=0):
        self.id, self.range_uj, self.raw = zone_id, range_uj, start_uj
        folder = f"/sys/class/powercap/{zone_id}"
        self.folder = host.add_file(f"{folder}/name", f"{name}\n").parent
        self.range_file = host.add_file(f"{folder}/max_energy_range_uj", f"{range_uj}\n")
        self.file = host.add_file(f"{folder}/energy_uj")
        self.show(self.raw)

    def advance(self, joules=0, uj=0):
        self.raw = (self.raw + joules * 1_000_000 + uj) % self.range_uj
        self.show(self.raw)

    def show(self, text):
        """Set the file's text with one write and no truncation, since sysfs never shows half a value."""
        with self.file.open("r+") as file:
            file.write(f"{text:<23}\n")

    def wait_until_sampled(self, meter):
        """Wait until the background thread of a Meter or JobMeter has read the current value.

        Asking a window would not do, because the window would read the counter itself.
        """
        sampler = meter._shared.current if isinstance(meter, Meter) else meter._sampler
        [total] = [each for each in sampler._totals if each.sensor.id == self.id]
        until(lambda: total.raw == self.raw, "the sampler")


class Acme:
    """Writes the files from which the plugin in acme.py takes its devices, sensors and readings."""

    def __init__(self, host, *sensors, devices=({"index": 0}, {"index": 1}), readings=None):
        devices = [{"uuid": f"acme-{device['index']}", **device} for device in devices]
        card = host.add_file("/acme/card.json", json.dumps({"devices": devices, "sensors": sensors}))
        self._folder = card.parent
        self.show(readings or {})

    def show(self, readings):
        """Set the raw values by sensor id, or make the driver "hang", "crash" or "raise"."""
        draft = self._folder / "draft"
        draft.write_text(json.dumps(readings))
        draft.replace(self._folder / "readings.json")

    @property
    def calls(self):
        """The pid and the sensor ids of each call of the hook."""
        log = self._folder / "calls"
        return [line.split() for line in log.read_text().splitlines()] if log.exists() else []


def counter(index, **fields):
    return {"id": f"acme:{index}", "method": "counter", "devices": [index], "interval_s": 60, **fields}


def power(index, **fields):
    return counter(index, **{"method": "sampled", "interval_s": 0.02, **fields})


def joules(energy):
    return {sensor.id: sensor.joules for sensor in energy.sensors}


def open_descriptors():
    return {fd.name for fd in Path("/proc/self/fd").iterdir() if os.path.exists(fd)}


def obey_file_modes():
    """Drop the capabilities that let root read a file of mode 0. Use this as a `preexec_fn`."""
    pr_capbset_drop, dac_override, dac_read_search = 24, 1, 2
    for capability in (dac_override, dac_read_search):
        ctypes.CDLL(None).prctl(pr_capbset_drop, capability, 0, 0, 0)
