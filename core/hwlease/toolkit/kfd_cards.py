"""Reading a card's sysfs files under AMD's driver (amdgpu), and under Hygon's, which is derived from it.

KFD is the compute part of both drivers, and hwmon is the kernel's interface to sensors.
"""

from __future__ import annotations

import re

from hwlease.host import PCI_DEVICES, Host
from hwlease.toolkit.values import number, watts


def hsa_uuid(unique_id: str | None) -> str | None:
    """Return a hexadecimal unique id as the runtime spells it (`GPU-` and 16 digits), or None if invalid.

    Two kinds of id are invalid. A GPU inside a CPU (an APU) reports 0, and Hygon's BW cards report a serial
    number of 14 characters (Bccccccs/generic_automation_v27_NS_RL100_PF_RULE_2,
    tests/test_starccm_gpu_preflight_hygon.py).
    """
    digits = re.fullmatch(r"(?:0x)?([0-9a-f]{15,16})", (unique_id or "").lower())
    return f"GPU-{digits[1]:0>16}" if digits and int(digits[1], 16) else None


def hwmon_files(host: Host, pci: str | None, pattern: str) -> list[str]:
    """Return the sorted paths of a card's hwmon files whose names match a regular expression."""
    folders = host.find(f"{PCI_DEVICES}/{pci}/hwmon", r"hwmon\d+") if pci else []
    return [path for folder in folders for path in host.find(folder, pattern)]


def power_file(host: Host, pci: str | None) -> str | None:
    """Return the hwmon file that gives a card's power in microwatts, or None if none is above 0."""
    paths = hwmon_files(host, pci, "power1_(average|input)")
    return next((path for path in paths if re.fullmatch(r"[1-9]\d*", host.read(path) or "")), None)


def power_w(host: Host, pci: str | None) -> float | None:
    """Return a card's power in watts from hwmon, or None if hwmon has no plausible reading."""
    path = power_file(host, pci)
    microwatts = number(host.read(path)) if path else None
    return watts((microwatts or 0) / 1e6)


def uncorrected_errors(host: Host, pci: str | None) -> int | None:
    """Return the count of uncorrected ECC errors in a card's memory, or None if it cannot be read."""
    counts = host.read(f"{PCI_DEVICES}/{pci}/ras/umc_err_count") if pci else None
    found = re.search(r"\bue:\s*(\d+)", counts or "")
    return int(found[1]) if found else None
