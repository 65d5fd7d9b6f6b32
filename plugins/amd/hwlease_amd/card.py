"""The files that the amdgpu driver keeps in a card's PCI folder. Any read of them may fail."""

from __future__ import annotations

import errno
from typing import NamedTuple

from hwlease import Host, toolkit

# These read errors do not mean that the card is faulty. A sleeping card answers EBUSY
# (nicolargo/glances#3590), and a model that lacks the sensor answers ENOTSUP (aristocratos/btop#1794).
_HARMLESS_ERRORS = (errno.ENOENT, errno.EBUSY, errno.ENOTSUP)
_LONGEST_METRICS = 4096


class Readings(NamedTuple):
    """A card's load, temperature and power, and the errors that came in their place."""

    utilization: int | None = None
    temperature_c: float | None = None
    power_w: float | None = None
    errors: tuple[str, ...] = ()


class Metrics(NamedTuple):
    """The binary file `gpu_metrics`, whose layout depends on its version."""

    version: tuple[int, int]
    content: bytes


def path(pci: str, name: str) -> str:
    return f"/sys/bus/pci/devices/{pci}/{name}"


def is_asleep(host: Host, pci: str) -> bool:
    """Return whether the card is powered down, in which case reading a sensor may wake it."""
    return host.read(path(pci, "power/runtime_status")) in ("suspended", "suspending", "resuming")


def compute_partition(host: Host, pci: str) -> str | None:
    """Return the mode in which the card's processors are divided into partitions, such as `CPX`.

    `SPX` means a single partition: the card could be divided, but is whole.
    """
    return _mode(host.read(path(pci, "current_compute_partition")))


def memory_partition(host: Host, pci: str) -> str | None:
    """Return the mode in which the card's memory is divided, such as `NPS4` for four NUMA domains."""
    return _mode(host.read(path(pci, "current_memory_partition")))


def _mode(text: str | None) -> str | None:
    return text if text and text != "UNKNOWN" else None


def memory_mib(host: Host, pci: str, name: str) -> int | None:
    """Return a memory figure, such as `vram_used`. `vram` is the card's memory, and `gtt` is host RAM."""
    return toolkit.mib(host.read(path(pci, f"mem_info_{name}")), "B")


def drives_display(host: Host, pci: str) -> bool:
    cards = host.find(path(pci, "drm"), r"card\d+")
    connectors = (connector for each in cards for connector in host.find(each, r"card\d+-.+"))
    return any(host.read(f"{connector}/enabled") == "enabled" for connector in connectors)


def readings(host: Host, pci: str) -> Readings:
    """Return the card's readings. A sleeping card has none, and is left asleep."""
    if is_asleep(host, pci):
        return Readings()
    errors: list[str] = []

    def first_number(files: list[str]) -> float | None:
        failures = []
        for file in files:
            # The file is opened directly because the error number is needed, and `host.read` hides it.
            try:
                with open(host.path(file), errors="replace") as stream:
                    if (value := toolkit.number(stream.read().strip("\0\n"))) is not None:
                        return value
            except OSError as error:
                if error.errno not in _HARMLESS_ERRORS:
                    failures.append(f"{file}: {error.strerror}")
        errors.extend(failures[:1])
        return None

    load = first_number([path(pci, "gpu_busy_percent")])
    # The first temperature file is usually for the chip's edge. The MI300 has no such sensor, so its first
    # file is for the chip's hottest spot.
    millidegrees = first_number(toolkit.hwmon_files(host, pci, r"temp\d_input"))
    microwatts = first_number(toolkit.hwmon_files(host, pci, "power1_(average|input)"))
    return Readings(
        utilization=round(load) if load is not None and 0 <= load <= 100 else None,
        temperature_c=None if millidegrees is None else millidegrees / 1000,
        power_w=toolkit.power_w(host, pci) if microwatts == 0 else toolkit.watts((microwatts or 0) / 1e6),
        # If the card went to sleep during the reads, older kernels have answered EPERM. A sleeping card is
        # not faulty, so its errors are dropped.
        errors=() if errors and is_asleep(host, pci) else tuple(errors),
    )


def metrics(host: Host, pci: str) -> Metrics | None:
    """Return the card's `gpu_metrics`, or None if it cannot be read."""
    try:
        with open(host.path(path(pci, "gpu_metrics")), "rb", buffering=0) as stream:
            content = stream.read(_LONGEST_METRICS)
    except OSError:
        return None
    # The header holds the size in two bytes, then the format, and then the format's revision.
    return Metrics((content[2], content[3]), content) if len(content) >= 4 else None
